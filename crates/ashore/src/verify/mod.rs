//! Compares a table with what its source gives now, after the model's transform.
//!
//! The source's rows go through the same pipeline as in a load, but not to the destination. The table's rows are read
//! like a source's, and converted to the same types.

mod children;
mod compare;
mod marks;

use arrow_array::RecordBatch;
use ashore_core::destination::{Snapshot, TableWrite};
use ashore_core::layout::{TableColumn, Written};
use ashore_core::model::{Model, WriteMode};
use ashore_core::modes::{is_windowed, matches_keys, reads_changes, reloads_fully};
use ashore_core::names::listed;
use ashore_core::source::{Change, Depth, Filter, Found, Listing, Part};
use ashore_core::system::{Purpose, VALID_FROM};
use ashore_core::types::ColumnType;
use ashore_core::validate::takes_bounds;
use ashore_core::watermark::{Scalar, order_type};
use ashore_core::window::Window;
use ashore_core::{Error, Result, blocking, counted};
use async_trait::async_trait;
use futures_util::TryStreamExt;
use marks::{Marks, Plan};
use serde::Serialize;

use crate::RunOptions;
use crate::digest::Sum;
use crate::job::{InferenceState, Job, WritePlan};
use crate::planner::{Arrival, Order, Work, spare_backups};
use crate::transfer::{Output, RowObserver, RowWriter, transfer};

/// How a model's table compares with its source.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Verification {
    /// The model's name.
    pub model: String,
    /// Its table, with suffixes.
    pub table: String,
    /// How many windows were compared. A model without windows has one.
    pub windows: u64,
    /// The source's rows that should be in the table.
    pub source: Side,
    /// The table's rows that they were compared with.
    pub target: Side,
    /// The windows that differ. After a repair, those that still do.
    pub differences: Vec<Difference>,
    /// The windows that differed before a repair.
    pub repaired: Vec<Difference>,
    /// The source's rows beyond the watermark, which the next run loads.
    pub pending: u64,
    /// The table's rows whose keys the source does not have, in a write mode that keeps those.
    pub kept: u64,
    /// What the user should know.
    pub notices: Vec<String>,
    /// Whether the source has one key in several windows.
    #[serde(skip)]
    pub(crate) has_versions: bool,
    #[serde(skip)]
    pub(crate) files: FileFindings,
}

/// The verification of one of several models.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Verified {
    /// What was found. After an error, it has only the model's name.
    #[serde(flatten)]
    pub verification: Verification,
    /// Why the model could not be verified or repaired.
    #[serde(flatten, serialize_with = "ashore_core::error_fields")]
    pub error: Option<Error>,
}

/// How a source's files differ from the ledger's record of them.
#[derive(Debug, Clone, Default)]
pub struct FileFindings {
    pub has_no_record: bool,
    pub has_several: bool,
    pub has_new: bool,
    /// Whether a file has been rewritten, or has grown by rows that are not all loaded.
    pub has_changed: bool,
    pub has_gone: bool,
}

/// The row count and checksum of one side of a comparison: the source or the table.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Side {
    /// The number of rows.
    pub rows: u64,
    /// The sum of their hashes. It is comparable only within one verification.
    pub checksum: String,
}

/// A window in which source and table differ.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// `None` for a model without windows. For a difference in a child table, the name of that table.
    pub window: Option<String>,
    /// The source's rows in it.
    pub source: Side,
    /// The table's rows in it.
    pub target: Side,
    /// Rows that the table lacks. Without a key, a changed row is one that is missing and one that is extra.
    pub missing: u64,
    /// Rows that only the table has.
    pub extra: u64,
    /// Keys that both sides have, with different values.
    pub changed: u64,
    /// The keys of a few rows that differ. Without a key, those rows' first columns.
    pub keys: Vec<String>,
    #[serde(skip)]
    pub(crate) range: Option<Window>,
}

fn side(sum: Sum) -> Side {
    Side { rows: sum.rows, checksum: format!("{:032x}", sum.hash) }
}

/// Receives the source's rows in place of a destination, and the table's rows too.
struct Reader {
    marks: Option<Marks>,
    rejected: u64,
}

impl Reader {
    async fn add(&mut self, records: RecordBatch, is_target: bool) -> Result<()> {
        let mut marks = self.marks.take().ok_or_else(|| Error::internal("rows came after a failure"))?;
        self.marks = Some(blocking(move || marks.add(&records, is_target).map(|()| marks)).await?);
        Ok(())
    }
}

#[async_trait]
impl RowWriter for Reader {
    async fn write(&mut self, records: RecordBatch) -> Result<()> {
        self.add(records, false).await
    }
}

/// Whether the table keeps, for each key, only the rows that were loaded last.
pub fn is_keyed(model: &Model) -> bool {
    matches_keys(&model.target)
        && !(model.target.write_mode == WriteMode::MergeOverwrite && reloads_fully(&model.target))
}

/// Whether a key's newer rows replace its older ones across loads, and not only within one load.
pub fn is_merged(model: &Model) -> bool {
    is_keyed(model) && !matches!(model.target.write_mode, WriteMode::Append | WriteMode::RecreatePartition)
}

pub fn has_hooks(model: &Model) -> bool {
    !model.before.is_empty() || !model.after.is_empty()
}

/// Whether a column is compared. A value of a type that ashore does not know is formatted by the database, so only a
/// source of the same kind gives the same text.
fn is_comparable(written: &Written) -> bool {
    written.purpose == Purpose::Data && (written.column.stored.ty != ColumnType::Other || written.copies)
}

impl Job<'_> {
    /// A load of the files that have been loaded.
    async fn loaded_files(&self, snapshot: &Snapshot, result: &mut Verification) -> Result<Work> {
        let work = self.request.shared();
        let Listing::Files { mut files, .. } = self.list(snapshot, true).await? else { return Ok(work) };
        let known = self.request.known(&snapshot.state);
        let spare = spare_backups(&files, known);
        files.retain(|found| !spare.contains(&*found.file.path));
        let (new, mut old): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|it| matches!(it.change, Change::New) && !known.is_empty());
        let gone = known.iter().filter(|mark| !spare.contains(&mark.path)).count().saturating_sub(old.len());
        let changed = old.iter().filter(|it| matches!(it.change, Change::Grown(_) | Change::Changed)).count();
        let is_partly_loaded = |found: &Found| match &found.change {
            Change::Unchanged(mark) => mark.windows.iter().flat_map(|it| &it.pending).any(|(first, _)| *first > 0),
            _ => false,
        };
        result.files = FileFindings {
            has_no_record: known.is_empty(),
            has_several: old.len() > 1,
            has_new: !new.is_empty(),
            has_changed: changed > 0 || old.iter().any(is_partly_loaded),
            has_gone: gone > 0,
        };
        let counts = [
            (new.len(), "left out, since no run has loaded them"),
            (changed, "changed since they were loaded"),
            (gone, "loaded, and gone since"),
        ];
        let notices = counts.into_iter().filter(|(count, _)| *count > 0);
        result.notices.extend(notices.map(|(count, what)| format!("{what}: {}", counted(count, "file"))));
        old.sort_by_key(
            |found| if let Change::Unchanged(mark) = &found.change { mark.details.sequence } else { u64::MAX },
        );
        let mut order = Order::new(&old, known);
        if self.request.merges() {
            self.recall(&old, snapshot).await?.recall_backups(&mut old);
            order = order.with_backups(&old, &snapshot.state.files);
        }
        let mut old = order.arrange(old, |found| &found.file.path);
        if self.request.takes_snapshots() || (self.request.is_cumulative() && !self.request.merges()) {
            old.drain(..old.len().saturating_sub(1));
        }
        let mut request = self.request.clone();
        request.consent.keeps_state = true;
        let precedence =
            request.precedence(&order, old.iter().map(|it| Arrival::new(&it.file, &it.change)).collect(), 0);
        Ok(Work {
            parts: old.into_iter().map(|found| Part { file: found.file, after: None }).collect(),
            precedence,
            ..work
        })
    }

    fn plan_for(&self, write: &TableWrite, snapshot: &Snapshot, windows: Vec<Window>) -> Plan {
        let model = self.request.model;
        let layout = &write.layout;
        let sent = |names: &[String]| -> Vec<TableColumn> {
            names
                .iter()
                .filter_map(|name| Some(layout.sent().find(|it| it.column.name == *name)?.column.clone()))
                .collect()
        };
        let is_tracked =
            |name: &String| layout.tracked.as_ref().is_none_or(|all| all.contains(name) || layout.keys.contains(name));
        let compared = layout.written.iter().filter(|it| is_comparable(it) && is_tracked(&it.column.name));
        let compared = Vec::from_iter(compared.map(|written| written.column.clone()));
        let mode = model.target.write_mode;
        let keys = sent(&layout.keys);
        let period = sent(&Vec::from_iter((mode == WriteMode::Scd2).then(|| VALID_FROM.to_owned())));
        let has_groups = mode == WriteMode::MergeOverwrite;
        let latest = sent(if layout.latest.is_empty() { &layout.watermark } else { &layout.latest });
        let stored = |(name, own): (&String, TableColumn)| {
            let text = snapshot.state.progress.watermark.values.get(&self.request.cleaned(name))?;
            Scalar::parse(text, order_type(own.stored.ty)?).ok().map(|stored| (own, stored.key))
        };
        let marked = model.watermark.iter().flat_map(|it| &it.columns).zip(sent(&layout.watermark));
        let ranks =
            period.into_iter().chain(latest.into_iter().filter(|_| !has_groups || is_windowed(model))).collect();
        let scope = layout.scope_column.clone().filter(|name| !windows.is_empty() && layout.position(name).is_some());
        let ends_missing_keys = self.request.takes_snapshots() || (reads_changes(model) && mode == WriteMode::Scd2);
        Plan {
            shown: if keys.is_empty() { compared.iter().take(3).cloned().collect() } else { keys.clone() },
            keys: if is_keyed(model) { keys } else { Vec::new() },
            ranks: if is_keyed(model) { ranks } else { Default::default() },
            is_history: mode == WriteMode::Scd2,
            is_by_window: is_windowed(model) && !is_merged(model),
            keeps_keys: is_merged(model) && !reloads_fully(&model.target) && !ends_missing_keys,
            skips_deleted: model.target.soft_delete,
            watermark: marked.filter_map(stored).collect(),
            scope: scope.map(|name| (name, write.zone.clone())),
            ranks_windows: !reloads_fully(&model.target),
            compared,
            has_groups,
            windows,
        }
    }

    async fn read_source(&self, work: &Work, snapshot: &Snapshot) -> Result<Option<WritePlan>> {
        let prepared = self.prepare(work, &[], snapshot, &InferenceState::new(Depth::Full), &self.load_id()).await?;
        Ok(prepared.filter(|it| !it.write.layout.written.is_empty()).map(|mut prepared| {
            prepared.write.pushdown = None;
            prepared
        }))
    }

    /// The request must ask for a reload, so that a watermark starts at its beginning.
    pub async fn verify(&mut self, options: &RunOptions) -> Result<Verification> {
        self.connect().await?;
        self.is_verified = true;
        self.lists.keeps_all.store(true, std::sync::atomic::Ordering::Relaxed);
        self.request.has_positions = false;
        let model = self.request.model;
        let snapshot = self.destination.inspect(&self.table, true).await?;
        let mut result =
            Verification { model: model.name.clone(), table: self.table.to_string(), ..Default::default() };
        if snapshot.precondition.columns.is_none() {
            return Err(Error::destination(format!("{} does not exist", self.table)).with_hint("run the model first"));
        } else if !snapshot.neighbours.is_empty() {
            let others = listed(&snapshot.neighbours);
            return Err(Error::usage(format!(
                "the table is also loaded by {others}, whose rows cannot be told from this model's"
            )));
        }
        let schedule = self.request.schedule.as_ref();
        let windows =
            schedule.map_or(Ok(Vec::new()), |schedule| schedule.cut(&snapshot.state.progress.windows.coverage))?;
        if windows.is_empty() && is_windowed(model) {
            return Err(Error::destination("no window of the model is done").with_hint("run it first"));
        }
        let all = self.loaded_files(&snapshot, &mut result).await?;
        let is_by_window =
            takes_bounds(model) || (is_windowed(model) && !model.transform.deduplicate_columns.is_empty());
        let works: Vec<Vec<Window>> = match is_by_window && !windows.is_empty() {
            true => windows.iter().map(|window| vec![*window]).collect(),
            false if all.precedence.has_versions => vec![windows.clone()],
            false => vec![Vec::from_iter(windows.iter().copied().reduce(Window::hull))],
        };

        let mut reader = Reader { marks: None, rejected: 0 };
        let mut first = None::<TableWrite>;
        for (own, at) in works.into_iter().zip(0..) {
            let work = Work { windows: own, ..all.clone() };
            let Some(prepared) = self.read_source(&work, &snapshot).await? else { continue };
            let write = first.get_or_insert_with(|| prepared.write.clone());
            if !prepared.write.layout.sent().map(|it| &it.column).eq(write.layout.sent().map(|it| &it.column)) {
                return Err(Error::input("the source has other columns in some windows than in others"));
            }
            reader
                .marks
                .get_or_insert_with(|| Marks::new(self.plan_for(write, &snapshot, windows.clone()), self.memory))
                .read = at;
            let output = Output::Writer(&mut reader);
            let read = transfer(self, &work, &prepared, None, RowObserver::default(), output, options).await?;
            reader.rejected += read.rejected;
        }
        let write = first.ok_or_else(|| Error::input("the source is empty, and has no columns to compare"))?;
        let mut batches = self.read_table(&write, Filter::All).await?;
        while let Some(records) = batches.try_next().await? {
            reader.add(records, true).await?;
        }
        let of_children =
            if model.target.child_tables { self.verify_children(&snapshot, options).await? } else { Vec::new() };
        if self.destination.inspect(&self.table, false).await?.precondition.version != snapshot.precondition.version {
            return Err(Error::transient("a run has loaded the table meanwhile").with_hint("verify again"));
        }

        let marks = reader.marks.ok_or_else(|| Error::internal("no row was marked"))?;
        let windows = if marks.plan.scope.is_some() { windows } else { Vec::new() };
        let outcome = blocking(move || compare::compare(marks)).await?;
        let mut sums = [Sum::default(); 2];
        for (at, counts) in outcome.windows {
            sums.iter_mut().zip(counts.sums).for_each(|(all, own)| all.add(own));
            let range = windows.get(at as usize).copied();
            let [source, target] = counts.sums.map(side);
            let compare::Counts { missing, extra, changed, keys, .. } = counts;
            let window = range.map(|window| window.to_string());
            if !keys.is_empty() {
                result.differences.push(Difference { window, source, target, missing, extra, changed, keys, range });
            }
        }
        result.differences.extend(of_children);
        [result.source, result.target] = sums.map(side);
        result.windows = windows.len().max(1) as u64;
        result.pending = outcome.pending;
        result.kept = outcome.kept;
        result.has_versions = outcome.has_versions;
        let unseen = write.layout.written.iter().filter(|it| it.purpose.is_data() && !is_comparable(it));
        let unseen = listed(unseen.map(|it| &it.column.name));
        if !unseen.is_empty() {
            result.notices.push(format!("not compared: {unseen}"));
        }
        let lacking = listed(&write.layout.added);
        if !lacking.is_empty() {
            result.notices.push(format!("not in the table, and taken as NULL: {lacking}"));
        }
        if has_hooks(model) && !result.differences.is_empty() {
            result.notices.push("the model's hooks were not run, and may explain this".to_owned());
        }
        if reader.rejected > 0 {
            result.notices.push(format!("left out as bad: {}", counted(reader.rejected, "row")));
        }
        Ok(result)
    }
}
