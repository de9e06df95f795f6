//! Asks a source database whether late rows may still arrive behind those that it has.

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

/// How far the westernmost time zone is behind UTC.
const FARTHEST_ZONE: i64 = 12 * HOUR;

/// How long to wait, in milliseconds, between checks for open transactions. Ordinary short ones end in that time.
const PAUSES: [u64; 3] = [20, 80, 200];

impl Job<'_> {
    /// The source's transactions that are open, and are still open after a short wait.
    pub(super) async fn open_transactions(&self) -> Result<OpenTransactions> {
        if self.awaits_upstream_tables || self.request.replay.is_some() || !self.request.uses_position() {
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

    /// Reads each watermark column's greatest value, then lists the open transactions. The order matters: a transaction
    /// that begins after the list was made gets greater values.
    pub(super) async fn horizon(&self, progress: &Progress) -> Result<TransactionHorizon> {
        let model = self.request.model;
        let mut greatest = BTreeMap::new();
        let is_queryable =
            model.source.database().is_some() && !self.awaits_upstream_tables && self.request.replay.is_none();
        let Some(watermark) = model.watermark.as_ref().filter(|_| is_queryable) else {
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

    /// Describes the source's columns. A function is asked only for `window`, and a database for the run's whole range.
    async fn describe_window(&self, column: &str, window: Window) -> Result<Shape> {
        let windows = vec![self.range.filter(|_| !calls_function(self.request.model)).unwrap_or(window)];
        let filter =
            Filter::Windows { column: column.to_owned(), windows, zone: self.request.zone(), with_nulls: false };
        self.source.describe(&ReadRequest { filter, ..ReadRequest::default() }, Depth::Names).await
    }

    /// The type of the window column. A function is called only if neither the table nor the model gives the type. If
    /// it returns no rows and there is no table, the column is assumed to be a date.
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

    /// The column's greatest value in the range. The search stops early at a value of at least `enough`.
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
            // A value that is not a time is ignored here. It fails the load of its window later.
            let points = points((batch.records.column(0), batch.records.schema_ref().field(0)), Axis::Time, &zone);
            latest = latest.max(points.iter().flatten().flatten().filter(|point| range.holds(*point)).max());
        }
        Ok(latest)
    }

    /// Sets `Request::settled` to the time up to which the source is complete, if that matters to the last due window.
    /// Returns the reason why later times are not complete, or `None` if it has set no such limit.
    pub(super) async fn find_settled_time(
        &mut self,
        last: Window,
        open: &OpenTransactions,
        snapshot: &Snapshot,
    ) -> Result<Option<&'static str>> {
        let request = &self.request;
        let model = self.request.model;
        let clock = self.request.delayed_clock();
        let Some(column) = request.scope_column().filter(|_| last.axis == Axis::Time && !self.awaits_upstream_tables)
        else {
            return Ok(None);
        };
        // There is no need to guess for an upstream, whose ledger says what it is ready for and what it has changed.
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

    /// Finds the ways in which an append can redo a window that is done.
    pub(super) async fn remedies(&self, window: Window) -> Result<Remedies> {
        let model = self.request.model;
        let column = self.request.scope_column().unwrap_or_default();
        if !self.request.appends() || self.is_shared || model.target.external_deletes {
            return Ok(Remedies::default());
        }
        let can_replace = !takes_bounds(model)
            || self.awaits_upstream_tables
            || self.describe_window(&column, window).await?.column(&column).is_some();
        // A late row changes an aggregate's rows, so its window is replaced. Any other source may have purged rows that
        // the table must keep, so its window is only topped up.
        let is_summary = !model.transform.deduplicate_columns.is_empty()
            || query(model).is_some_and(|query| summarises(&query.sql(|_| String::new())));
        let late = if is_summary {
            Some(Redo::Replace)
        } else if matches!(model.target.staging, Staging::Never) {
            None
        } else {
            Some(Redo::TopUp)
        };
        Ok(Remedies { late: late.filter(|_| can_replace), can_replace })
    }
}
