//! Moves one attempt's rows. Reading, converting and writing overlap, through bounded channels.

mod bad_rows;
mod boundary;
mod diff;
mod keys;
mod landed;
mod observer;
mod pipeline;
mod row_sorter;
mod spans;
mod steps;
mod whole;
mod window_counts;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use ashore_core::conform::Conformer;
use ashore_core::destination::share::OpenPart;
use ashore_core::destination::{RefusedRow, TableWrite, Transaction, WriteOp};
use ashore_core::reject::Provenance;
use ashore_core::row_filter::RowStats;
use ashore_core::source::{Item, Origin};
use ashore_core::state::{DetectedFormat, FileMark, FileWindows};
use ashore_core::window::{Ranges, Window};
use ashore_core::{Error, Result, batch_bytes, blocking, blocking_if_large, counted, fault};
use bad_rows::BadRows;
pub use boundary::Boundary;
pub use diff::{Diff, Others};
use futures_util::stream::BoxStream;
pub use keys::{KeyBuffer, KeyPlan, KeysOf};
use landed::Landed;
pub use observer::{RowObserver, find_repeat};
use pipeline::{Piece, Pipeline, Stage};
pub use spans::Spans;
pub use steps::{Step, Steps};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
pub use whole::Recording;
pub use window_counts::WindowCounts;

use crate::job::{Job, WritePlan};
use crate::options::{Event, RunOptions};
use crate::planner::Work;

/// The result of a transfer: its counts, and what the source reported besides its rows.
#[derive(Default)]
pub struct Transferred {
    pub marks: Vec<FileMark>,
    pub notices: Vec<String>,
    pub formats: BTreeSet<DetectedFormat>,
    pub row_stats: RowStats,
    pub rows: u64,
    /// The number of rows that the transform dropped.
    pub left_out: u64,
    pub rejected: u64,
    pub observer: RowObserver,
    /// The last position that the source has reported.
    pub position: Option<String>,
    pub bad_rows: BadRows,
    /// The keys that the rows have given. See `KeysOf`.
    pub keys: KeyBuffer,
    /// Set if a row that has counted for the watermark may yet be rejected.
    landed: Option<Landed>,
}

/// Where a transfer's rows go.
pub enum Output<'a> {
    /// The table at this position in a load.
    Table(&'a mut dyn Transaction, usize),
    /// Anything that takes only good rows. Bad ones are counted, and not kept.
    Writer(&'a mut dyn RowWriter),
}

#[async_trait::async_trait]
pub trait RowWriter: Send {
    async fn write(&mut self, records: RecordBatch) -> Result<()>;
}

#[async_trait::async_trait]
impl RowWriter for Box<dyn OpenPart> {
    async fn write(&mut self, records: RecordBatch) -> Result<()> {
        OpenPart::write(&mut **self, records).await
    }
}

impl Transferred {
    async fn write(
        &mut self,
        output: &mut Output<'_>,
        write: &TableWrite,
        records: RecordBatch,
        provenance: Option<Provenance>,
    ) -> Result<()> {
        let first = self.rows;
        let count = records.num_rows();
        self.rows += count as u64;
        let (transaction, table) = match output {
            Output::Table(transaction, table) => (transaction, *table),
            Output::Writer(writer) => return writer.write(records).await,
        };
        let refusals = transaction.write(table, records).await?;
        let Some(provenance) = provenance else {
            return refusals.into_iter().next().map_or(Ok(()), |refusal| Err(refusal.error));
        };
        for refusal in refusals {
            let row = provenance.reject((refusal.number - first) as usize, refusal.error.message());
            self.bad_rows.refuse(write, row, &refusal)?;
        }
        if transaction.is_staged(table) { self.bad_rows.remember(&provenance, count) } else { Ok(()) }
    }

    /// Handles the staged rows that the destination has refused, and recomputes the watermark without the bad rows.
    pub async fn finish(&mut self, prepared: &WritePlan, refusals: Vec<RefusedRow>) -> Result<()> {
        self.bad_rows.refuse_staged(&prepared.write, refusals)?;
        let mut refused = std::mem::take(&mut self.bad_rows.refused);
        let Some(landed) = self.landed.take() else { return Ok(()) };
        if !landed.has_gaps && refused.is_empty() {
            return Ok(());
        }
        refused.sort_unstable();
        let good = blocking(move || landed.row_stats(&refused)).await?.extremes;
        for (at, own) in self.row_stats.extremes.iter_mut().enumerate() {
            let good = good.get(at).cloned().unwrap_or_default();
            own.latest = good.latest;
            own.greatest = good.greatest;
            // Rows that the table already had were left out, but they still reach the old watermark.
            if self.observer.drops_known && own.greatest.is_none() {
                own.greatest = prepared.watermarks.reached().cloned();
            }
        }
        Ok(())
    }
}

/// The window state of a file that a load has read whole, but has loaded only one window of.
fn windows_of(span: Option<Window>, loaded: Window) -> FileWindows {
    let pending = span.map(|span| (0, Ranges::from_iter([loaded]).gaps(span))).filter(|(_, rest)| !rest.is_empty());
    FileWindows { span, pending: Vec::from_iter(pending), is_untouched: false }
}

fn narrowed(Provenance { origin, raw }: Provenance, kept: &BooleanArray) -> Provenance {
    let rows = || kept.values().set_indices();
    Provenance {
        raw: rows().filter_map(|row| raw.get(row).cloned()).collect(),
        origin: Origin::numbered(
            origin.label().clone(),
            origin.has_lines(),
            rows().map(|row| origin.number(row)).collect(),
        ),
    }
}

pub type Items = BoxStream<'static, Result<Item>>;

/// Reads a load's rows, converts them and writes them to `output`. `ahead` is the source's stream, if reading has
/// already begun.
pub async fn transfer(
    job: &Job<'_>,
    work: &Work,
    prepared: &WritePlan,
    ahead: Option<Items>,
    mut observer: RowObserver,
    mut output: Output<'_>,
    options: &RunOptions,
) -> Result<Transferred> {
    let write = &prepared.write;
    let model = job.table.model.as_str();
    let total = (!work.parts.is_empty()).then(|| work.parts.iter().map(|part| part.bytes()).sum());
    options.emit(Event::LoadStarted {
        model,
        bytes: total,
        window: write.window.map(|window| window.to_string()).as_deref(),
    });
    let mut result = Transferred::default();
    if write.pushdown.is_some() || write.share.as_ref().is_some_and(|share| share.parts.is_some()) {
        result.left_out = job.shared.as_ref().map_or(0, |shared| shared.left_out);
        return Ok(result);
    }
    let conformer = Conformer::new(&write.layout, prepared.row_filter.clone(), job.destination.limits());
    let rereads = matches!(write.op, WriteOp::Replace(_)) && !write.is_full_reload;
    let items = match job.spooled.as_ref().zip(work.window()) {
        Some((spooled, window)) => {
            result.marks = spooled.marks.after(window);
            result.formats = spooled.formats.clone();
            spooled.read(work, &prepared.columns, work.again || work.takes_all || rereads)?
        }
        None => ahead.unwrap_or_else(|| job.read(prepared)),
    };
    let flattens = job.request.model.transform.has_paths;
    let items = if flattens { crate::nested::with_nested_nulls(items, &prepared.columns) } else { items };
    // The pipeline runs in its own task, so that the next batch is converted while this one is being written. The
    // channel holds one batch, which is three pieces.
    let (sender, mut pieces) = mpsc::channel(3);
    let is_counted_early = write.isolates_bad_rows || !prepared.steps.list.is_empty();
    let recounts = write.rejects.is_some() && is_counted_early && job.request.model.watermark.is_some();
    let pipeline = Arc::new(Pipeline {
        transform_plan: prepared.transform_plan.clone(),
        transform: ashore_core::privacy::transform_of(job.request.model),
        withholds_rows: ashore_core::privacy::hides_items(job.request.model),
        conformer,
        steps: prepared.steps.clone(),
        window: prepared.transform_plan.as_ref().map_or(&prepared.row_filter, |it| &it.1).window.clone(),
        columns: prepared.columns.clone(),
        rejects: write.rejects.is_some().then(|| prepared.assumptions.clone()),
        isolates_bad_rows: write.isolates_bad_rows,
        recounts,
        key_plan: prepared.key_plan.clone(),
        id_key: Some(write.layout.unique_key.clone())
            .filter(|key| job.request.model.target.child_tables && !key.is_empty()),
    });
    let mut landed = Landed::new(pipeline.clone());
    let pipeline = AbortOnDropHandle::new(tokio::spawn(pipeline.run(items, options.memory(), sender)));

    // `span` is the range of the file that is being read. `kept` is the observer's mask for the last `Piece::Rows`.
    let mut bytes = 0;
    let mut read = 0;
    let mut span = None::<Window>;
    let mut kept = None;
    let mut lacks_position = false;
    while let Some(piece) = pieces.recv().await {
        match piece {
            Piece::Read(size) => {
                bytes += size;
                lacks_position = job.request.has_positions;
            }
            Piece::Taken(taken, row_stats) => {
                read += taken;
                span = span.into_iter().chain(row_stats.span).reduce(Window::hull);
                result.row_stats.add(row_stats);
                options.emit(Event::Progress { model, rows: read, bytes });
            }
            Piece::Rows(mut records, mut provenance) => {
                if !observer.is_idle() {
                    let own = records.clone();
                    (kept, observer) =
                        blocking_if_large(batch_bytes(&own), move || Ok((observer.see(&own)?, observer))).await?;
                }
                if let Some(kept) = &kept {
                    records = filter_record_batch(&records, kept)?;
                    provenance = provenance.map(|it| narrowed(it, kept));
                }
                result.write(&mut output, write, records, provenance).await?;
                fault::pause(fault::WRITING).await;
            }
            Piece::Keys(keys) => result.keys.push(&keys)?,
            Piece::Landing(mut batch) => {
                if let Some(kept) = &kept {
                    batch = batch.only(kept)?;
                }
                landed.push(&batch)?;
            }
            Piece::Rejects(rejects, stage) => {
                result.rejected += rejects.len() as u64;
                if stage == Stage::Finishing {
                    landed.has_gaps = true;
                    read -= rejects.len() as u64;
                }
                if matches!(output, Output::Table(..)) {
                    result.bad_rows.reject(write, rejects, stage != Stage::Reading || job.spooled.is_none())?;
                }
            }
            Piece::Other(Item::Mark(mark)) => {
                let windows = write.window.map(|window| windows_of(span.take(), window));
                result.marks.push(FileMark { windows, ..*mark });
                observer.file += 1;
            }
            Piece::Other(Item::Position(position)) => {
                result.position = Some(position);
                lacks_position = false;
            }
            Piece::Other(Item::Notice(notice)) if result.notices.contains(&notice) => {}
            Piece::Other(Item::Notice(notice)) => result.notices.push(notice),
            Piece::Other(Item::DetectedFormat(format)) => {
                result.formats.insert(format);
            }
            Piece::Other(Item::Batch(_)) | Piece::ToHold(..) => {
                return Err(Error::internal("rows were not converted"));
            }
        }
    }
    // The channel also closes if the task fails, and that must not be mistaken for the end of the source.
    pipeline.await.map_err(|error| Error::internal(error.to_string()))??;
    if lacks_position {
        let error = Error::input("the source gave rows after its last position, so the next load would get them again");
        return Err(error.with_hint("a source with positions must end each read with one"));
    }
    result.landed = recounts.then_some(landed);
    result.left_out = read - result.rows;
    result.observer = observer;
    // A database filters out most old rows itself, so a count of the rest would mean nothing.
    if result.row_stats.passed_over > 0 && job.request.model.source.database().is_none() {
        result
            .notices
            .push(format!("passed over, older than the watermark: {}", counted(result.row_stats.passed_over, "row")));
    }
    Ok(result)
}
