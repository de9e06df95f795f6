//! Forgets or sets a model's state, and leaves its rows alone.

use ashore_core::destination::Snapshot;
use ashore_core::model::Watermark;
use ashore_core::modes::{is_windowed, key_columns};
use ashore_core::names::{listed, shown};
use ashore_core::schedule::Schedule;
use ashore_core::state::{Amendment, Availability, Changes, FileWindows, Progress, Receipt};
use ashore_core::watermark::{Scalar, order_type};
use ashore_core::window::{Ranges, Window};
use ashore_core::{Error, Result};

use super::Job;
use crate::Reset;
use crate::report::Changed;

impl Job<'_> {
    pub async fn reset(mut self, reset: &Reset) -> Result<Changed> {
        let model = self.request.model;
        let has_range = reset.since.is_some() || reset.until.is_some();
        let refuse = |what: &str| {
            Err(Error::usage(format!("{} has no {what}", model.name))
                .with_hint("without flags, `reset` forgets all of its state"))
        };
        if has_range && !is_windowed(model) {
            return refuse("windows for --since and --until to apply to");
        } else if !reset.watermark.is_empty() && model.watermark.is_none() {
            return refuse("watermark");
        } else if self.is_view() {
            return Err(Error::usage(format!("{} is a view, which has no state", model.name)));
        }
        self.locate().await?;
        loop {
            let snapshot = self.destination.inspect(&self.table, true).await?;
            let (mut receipt, mut notices) = match &model.watermark {
                _ if has_range => self.forget_range(reset, &snapshot)?,
                Some(watermark) => self.set_watermark(watermark, &reset.watermark, &snapshot)?,
                None => (Receipt { resets: true, ..Receipt::default() }, vec!["its state is forgotten".to_owned()]),
            };
            let warning = match model.watermark {
                None => Some("the next run appends those rows again, unless you delete them from the table first"),
                Some(_) => key_columns(&model.target).is_empty().then_some(
                    "without a key, the next run appends again any row that has changed since it was loaded",
                ),
            };
            if self.request.appends()
                && snapshot.precondition.columns.is_some()
                && let Some(warning) = warning
            {
                notices.push(warning.to_owned());
            }
            // The user has said where the model stands, for whichever source and table it has now.
            let progress = &mut receipt.progress;
            progress.child_tables.clone_from(&snapshot.state.progress.child_tables);
            let accepts_table = progress.windows.coverage.is_empty();
            if accepts_table {
                progress.lineage = progress.availability.as_ref().map(|_| self.own_lineage());
                if snapshot.contents.has_rows == Some(false) {
                    progress.rows = 0;
                }
            }
            let version = snapshot.precondition.version;
            let amendment = Amendment {
                version,
                is_reset: true,
                takes_over: None,
                accepts_table,
                alterations: Vec::new(),
                receipt,
            };
            if self.destination.admin().amend(&self.table, &self.run_id, &amendment).await? {
                return Ok(Changed { model: model.name.clone(), table: self.table.to_string(), notices });
            }
        }
    }

    fn forget_range(&self, reset: &Reset, snapshot: &Snapshot) -> Result<(Receipt, Vec<String>)> {
        let own = self.request.schedule.as_ref();
        let mut asked =
            Schedule { zone: self.request.zone(), axis: own.and_then(|own| own.axis), ..Schedule::default() };
        asked.narrow(reset.since.as_deref(), reset.until.as_deref())?;
        let range = asked
            .axis
            .and_then(|axis| Window::new(axis, asked.since.unwrap_or(i64::MIN), asked.until.unwrap_or(i64::MAX)));
        let range = range.ok_or_else(|| Error::usage("the range is empty"))?;
        let mut receipt = Receipt { progress: snapshot.state.progress.clone(), ..Receipt::default() };
        let forgotten: Ranges = receipt.progress.windows.coverage.within(range).collect();
        receipt.progress.windows.coverage.remove(range);
        receipt.progress.windows.stale.remove(range);
        receipt.progress.windows.set_provisional(range, &Default::default());
        if !forgotten.is_empty() {
            receipt.progress.revisions.add(&Changes { revised: forgotten.clone(), ..Changes::default() });
        }
        for mut mark in snapshot.state.files.iter().cloned() {
            let windows = mark
                .windows
                .get_or_insert(FileWindows { span: Some(range.axis.everything()), ..FileWindows::default() });
            if let Some(again) = windows.span.and_then(|span| span.common(range)) {
                windows.pending.push((0, Ranges::from_iter([again])));
                receipt.files.push(mark);
            }
        }
        let notice = match forgotten.is_empty() {
            true => "no window in that range was done".to_owned(),
            false => format!("forgotten: {}", listed(forgotten.iter().map(|range| range.to_string()))),
        };
        Ok((receipt, vec![notice]))
    }

    /// Sets the watermark to `values`, or forgets all state if there are none. Either way an append still remembers the
    /// greatest value that the table has. Returns the receipt to write, and notices for the user.
    fn set_watermark(
        &self,
        watermark: &Watermark,
        values: &[String],
        snapshot: &Snapshot,
    ) -> Result<(Receipt, Vec<String>)> {
        let names = watermark.columns.iter().map(|name| self.request.cleaned(name));
        let before = &snapshot.state.progress;
        let names: Vec<_> = names.collect();
        let mut progress = if values.is_empty() { Progress::default() } else { before.clone() };
        let ty = |name: &str| {
            let column = snapshot
                .precondition
                .columns
                .iter()
                .flatten()
                .find(|column| self.request.cleaned(&column.name) == name);
            order_type(column?.stored.ty)
        };
        for value in values {
            let named = value
                .split_once('=')
                .map(|(name, value)| (self.request.cleaned(name), value))
                .filter(|(name, _)| names.contains(name));
            let (name, value) = named
                .or_else(|| Some((names.first().filter(|_| names.len() == 1)?.clone(), value)))
                .ok_or_else(|| {
                    Error::usage(format!("{} does not say which of {} it is for", shown(value), listed(&names)))
                        .with_hint("write --watermark COLUMN=VALUE, once for each column to set")
                })?;
            let value = ty(&name)
                .map_or_else(|| Ok(value.to_owned()), |ty| Scalar::parse(value, ty).map(|value| value.text))?;
            progress.watermark.values.insert(name, value);
        }
        if self.request.appends()
            && let Some(name) = names.first()
            && let Some(ty) = ty(name)
        {
            let reached = before
                .watermark
                .values
                .get(name)
                .into_iter()
                .chain(before.watermark.ahead.iter().filter(|_| before.watermark.columns.iter().all(|own| own == name)))
                .filter_map(|text| Scalar::parse(text, ty).ok());
            progress.watermark.ahead = reached.reduce(Scalar::max).map(|reached| reached.text);
        }
        progress.watermark.pending = None;
        progress.watermark.boundary_rows = None;
        progress.watermark.is_from_source = false;
        // Until the model has run again, its downstreams cannot rely on it.
        progress.availability = progress.availability.map(|_| Availability::Within(vec![Ranges::default()]));
        let notice = match values {
            [] => "its state is forgotten".to_owned(),
            _ => format!(
                "the watermark is {}",
                listed(progress.watermark.values.iter().map(|(name, value)| format!("{name} = {value}")))
            ),
        };
        Ok((Receipt { resets: true, progress, ..Receipt::default() }, vec![notice]))
    }

    pub async fn drop_table(mut self) -> Result<Changed> {
        self.locate().await?;
        let snapshot = self.destination.inspect(&self.table, false).await?;
        let slot = self.leave_feed(&snapshot).await?;
        let mut children = Vec::new();
        for model in self.child_models(&snapshot).iter().rev() {
            let child = self.child_job(model).await?;
            if self.destination.admin().drop_table(&child.table).await? {
                children.insert(0, child.table.to_string());
            }
        }
        let neighbours = snapshot.neighbours;
        let mut notices = vec![match self.destination.admin().drop_table(&self.table).await? {
            true => "dropped, with its state".to_owned(),
            false => "there was nothing to drop".to_owned(),
        }];
        notices.extend(slot);
        notices.extend((!children.is_empty()).then(|| format!("dropped its child tables {}", listed(children))));
        if !neighbours.is_empty() {
            notices.push(format!("also loaded by {}, whose state is gone too", listed(neighbours)));
        }
        Ok(Changed { model: self.table.model.clone(), table: self.table.to_string(), notices })
    }
}
