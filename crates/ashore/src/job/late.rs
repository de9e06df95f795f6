//! Asks a source database whether rows may still come behind those that it has.

use std::collections::BTreeMap;
use std::time::Duration;

use ashore_core::Result;
use ashore_core::destination::Snapshot;
use ashore_core::model::Staging;
use ashore_core::modes::{calls_function, reloads_fully};
use ashore_core::row_filter::points;
use ashore_core::source::{Depth, Filter, Item, OpenTransactions, ReadRequest, Shape, Wanted};
use ashore_core::state::Progress;
use ashore_core::types::{ColumnType, Spelling};
use ashore_core::validate::{query, takes_bounds};
use ashore_core::value::time::DAY;
use ashore_core::window::{Axis, Window};
use futures_util::TryStreamExt;

use super::Job;
use crate::planner::{Redo, Remedies, TransactionHorizon, summarises};

const HOUR: i64 = DAY / 24;

/// How far the last time zone is behind UTC.
const FARTHEST_ZONE: i64 = 12 * HOUR;

/// The pauses, in milliseconds, in which the usual short transactions end.
const PAUSES: [u64; 3] = [20, 80, 200];

impl Job<'_> {
    /// Those that are open now, and still are a moment later.
    pub(super) async fn open_transactions(&self) -> Result<OpenTransactions> {
        if self.is_early || self.request.replay.is_some() || !self.request.uses_position() {
            return Ok(OpenTransactions::Impossible);
        }
        let mut open = self.source.open_transactions().await?;
        for pause in PAUSES {
            let OpenTransactions::Listed(left) = &open else { break };
            if left.is_empty() {
                break;
            }
            tokio::time::sleep(Duration::from_millis(pause)).await;
            if let now @ OpenTransactions::Listed(_) = self.source.open_transactions().await? {
                open = OpenTransactions::Listed(now.among(left));
            }
        }
        Ok(open)
    }

    /// The values come first: a transaction that begins after the list was made gets greater ones.
    pub(super) async fn horizon(&self, progress: &Progress) -> Result<TransactionHorizon> {
        let model = self.request.model;
        let mut greatest = BTreeMap::new();
        let is_asked = model.source.database().is_some() && !self.is_early && self.request.replay.is_none();
        let Some(watermark) = model.watermark.as_ref().filter(|_| is_asked) else {
            return Ok(TransactionHorizon::Clear);
        };
        for name in watermark.columns.iter().map(|name| self.request.cleaned(name)) {
            greatest.extend(self.source.greatest(&name).await?.map(|value| (name, value.text)));
        }
        let all = self.open_transactions().await?;
        let awaited = progress.watermark.pending.as_ref().map(|it| all.among(&it.transactions)).unwrap_or_default();
        Ok(match all {
            OpenTransactions::Impossible => TransactionHorizon::Clear,
            OpenTransactions::Hidden => TransactionHorizon::Hidden,
            OpenTransactions::Listed(open) => TransactionHorizon::Listed { greatest, open, awaited },
        })
    }

    /// A function is asked only for the one window, and a database once for the whole run.
    async fn describe_window(&self, column: &str, window: Window) -> Result<Shape> {
        let windows = vec![self.range.filter(|_| !calls_function(self.request.model)).unwrap_or(window)];
        let filter =
            Filter::Windows { column: column.to_owned(), windows, zone: self.request.zone(), with_nulls: false };
        self.source.describe(&ReadRequest { filter, ..ReadRequest::default() }, Depth::Names).await
    }

    /// A function is asked only if neither the table nor the model says. If it has no rows, it may have dates.
    async fn window_type(&self, column: &str, window: Window, snapshot: &Snapshot) -> Result<Option<ColumnType>> {
        let model = self.request.model;
        let is_it = |name: &str| self.request.cleaned(name) == column;
        let is_called = calls_function(model);
        let stored = snapshot.precondition.columns.iter().flatten().find(|own| is_it(&own.name) && !own.undecided);
        let declared = model.target.columns.iter().map(|it| (&it.name, &it.data_type));
        let mut declared = declared.chain(model.transform.schema_hints.iter().map(|it| (&it.column, &it.data_type)));
        let declared = declared.find(|(name, _)| is_it(name)).and_then(|(_, ty)| ColumnType::named(&Spelling::new(ty)));
        if let Some(ty) = stored.map(|own| own.stored.ty).or(declared).filter(|_| is_called) {
            return Ok(Some(ty));
        }
        let shape = self.describe_window(column, window).await?;
        let is_unknown = is_called && shape.columns.is_empty() && snapshot.precondition.columns.is_none();
        Ok(shape.column(column).and_then(|own| own.ty).or(is_unknown.then_some(ColumnType::Date)))
    }

    /// The column's greatest value in the range. The search ends at one that is `enough`.
    async fn latest_value(&self, column: &str, ty: ColumnType, range: Window, enough: i64) -> Result<Option<i64>> {
        let zone = self.request.zone();
        let shape = self.describe_window(column, range).await?;
        let mut latest = None;
        let filter =
            Filter::Windows { column: column.to_owned(), windows: vec![range], zone: zone.clone(), with_nulls: false };
        let read_request = ReadRequest { filter, ..ReadRequest::default() };
        let label = format!("ashore {}", self.table.model);
        let mut items = self.source.read(&read_request, &shape, &[Wanted::value(column, ty)], &label);
        while latest < Some(enough)
            && let Some(item) = items.try_next().await?
        {
            let Item::Batch(batch) = item else { continue };
            // A value that has no place in time fails the load of its window.
            let points = points((batch.records.column(0), batch.records.schema_ref().field(0)), Axis::Time, &zone);
            latest = latest.max(points.iter().flatten().flatten().filter(|point| range.holds(*point)).max());
        }
        Ok(latest)
    }

    /// Finds until when the source is complete, if that bears on the last window that is due. Says why it is not.
    pub(super) async fn settle(
        &mut self,
        last: Window,
        open: &OpenTransactions,
        snapshot: &Snapshot,
    ) -> Result<Option<&'static str>> {
        let request = &self.request;
        let model = self.request.model;
        let clock = self.request.delayed_clock();
        let Some(column) = request.scope_column().filter(|_| last.axis == Axis::Time && !self.is_early) else {
            return Ok(None);
        };
        // An upstream says itself what it is ready for, and what it has changed since.
        let guesses = request.covers()
            && (!reloads_fully(&model.target) || request.original.is_some())
            && request.replay.is_none()
            && self.upstreams.is_empty()
            && model.windows.as_ref().is_none_or(|windows| windows.delay.is_none());
        let has_zone = model.windows.as_ref().is_some_and(|windows| windows.timezone.is_some())
            || model.transform.convert_timestamp_ntz.is_some();
        let earliest = if guesses && !has_zone && !calls_function(model) { clock - FARTHEST_ZONE } else { clock };
        let mut settled = (guesses && *open == OpenTransactions::Hidden).then_some((
            clock - HOUR,
            "the source does not show its open transactions, so a window waits for an hour; `windows.delay` (--delay) sets that",
        ));
        if last.until > request.midnight(earliest) {
            let ty = self.window_type(&column, last, snapshot).await?;
            self.request.goes_by_days = ty == Some(ColumnType::Date);
            let start = if self.request.goes_by_days { self.request.midnight(earliest) } else { earliest };
            let is_local =
                |ty: &ColumnType| !matches!(ty, ColumnType::TimestampTz(_)) && earliest < clock && last.until > start;
            if let Some(ty) = ty.filter(is_local) {
                let range = Window { axis: Axis::Time, since: start, until: clock + 1 };
                let until = self.latest_value(&column, ty, range, last.until).await?.unwrap_or(start).max(earliest);
                let why = "the column has no time zone, so a window waits for a later value, or for 12 hours; \
                           set `windows.timezone`, or `windows.delay` (--delay)";
                settled = settled.into_iter().chain([(until, why)]).min();
            }
        }
        self.request.settled = settled.map(|(until, _)| until);
        Ok(settled.map(|(_, why)| why))
    }

    /// What an append can do about a window that is done.
    pub(super) async fn remedies(&self, window: Window) -> Result<Remedies> {
        let model = self.request.model;
        let column = self.request.scope_column().unwrap_or_default();
        if !self.request.appends() || self.is_shared || model.target.external_deletes {
            return Ok(Remedies::default());
        }
        let can_replace = !takes_bounds(model)
            || self.is_early
            || self.describe_window(&column, window).await?.column(&column).is_some();
        // A late row changes a summary's rows. Any other source may have purged rows that the table is to keep.
        let is_summary = !model.transform.deduplicate_columns.is_empty()
            || query(model).is_some_and(|query| summarises(&query.sql(|_| String::new())));
        let late = match is_summary {
            true => Some(Redo::Replace),
            false => Some(Redo::TopUp).filter(|_| !matches!(model.target.staging, Staging::Never)),
        };
        Ok(Remedies { late: late.filter(|_| can_replace), can_replace })
    }
}
