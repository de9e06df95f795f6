//! Moves one attempt's rows. Reading, converting and writing overlap, through bounded channels.

mod boundary;
mod diff;
mod landed;
mod pump;
mod spans;
mod watch;
mod whole;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::BooleanArray;
use arrow_select::filter::filter_record_batch;
use ashore_core::conform::Conformer;
use ashore_core::destination::Intake;
use ashore_core::model::Input;
use ashore_core::reject::Provenance;
use ashore_core::sieve::Tally;
use ashore_core::source::{Item, Origin};
use ashore_core::state::{FileMark, FileWindows, Habit};
use ashore_core::validate::{rejects, rereads_windows};
use ashore_core::window::{Ranges, Window};
use ashore_core::{Error, Result, batch_bytes, blocking, blocking_if_large, counted, fault};
use ashore_transform::Deduplicator;
pub use boundary::Boundary;
pub use diff::{Diff, Others};
use futures_util::stream::BoxStream;
use landed::Landed;
use pump::{Piece, Pump, Stage};
pub use spans::Spans;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
pub use watch::{Watch, find_repeat};
pub use whole::read_whole;

use crate::job::{Job, Prepared};
use crate::options::{Event, RunOptions};
use crate::planner::Work;

/// What the source said besides its rows.
#[derive(Default)]
pub struct Transferred {
    pub marks: Vec<FileMark>,
    pub notices: Vec<String>,
    pub habits: BTreeSet<Habit>,
    pub tally: Tally,
    pub rows: u64,
    /// The rows that the transform dropped.
    pub left_out: u64,
    pub rejected: u64,
    pub watch: Watch,
}

/// For a file that a load has read whole, and has taken one window of.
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

/// `ahead` is the load's rows, if reading them has begun already.
pub async fn transfer(
    job: &Job<'_>,
    work: &Work,
    prepared: &Prepared,
    ahead: Option<Items>,
    mut watch: Watch,
    open: &mut dyn Intake,
    options: &RunOptions,
) -> Result<Transferred> {
    let (load, model) = (&prepared.load, job.table.model.as_str());
    let total = (!work.parts.is_empty()).then(|| work.parts.iter().map(|part| part.bytes()).sum());
    options.emit(Event::LoadStarted {
        model,
        bytes: total,
        window: load.window.map(|window| window.to_string()).as_deref(),
    });
    let mut result = Transferred::default();
    if load.pushdown.is_some() || load.share.as_ref().is_some_and(|share| share.parts.is_some()) {
        result.left_out = job.shared.as_ref().map_or(0, |shared| shared.left_out);
        return Ok(result);
    }
    let conformer = Conformer::new(&load.layout, prepared.sieve.clone(), job.destination.limits());
    let items = match job.spooled.as_ref().zip(work.window()) {
        Some((spooled, window)) => {
            (result.marks, result.habits) = (spooled.marks.after(window), spooled.habits.clone());
            spooled.read(work, &prepared.columns, work.again || work.takes_all || rereads_windows(&load.target))?
        }
        None => ahead.unwrap_or_else(|| job.read(prepared)),
    };
    let deduplicator = prepared.recipe.as_ref().filter(|it| it.0.deduplicates());
    let deduplicator =
        deduplicator.map(|_| Deduplicator::new(options.memory(), job.request.model.transform.deduplicate_by_rank));
    // A task of its own, so that the next batch is made while this one is being written. A batch is three pieces.
    let (sender, mut pieces) = mpsc::channel(3);
    let is_counted_early = load.traces || deduplicator.is_some();
    let recounts = rejects(&load.target) && is_counted_early && job.request.model.watermark.is_some();
    let pump = Arc::new(Pump {
        recipe: prepared.recipe.clone(),
        conformer,
        columns: prepared.columns.clone(),
        rejects: rejects(&load.target).then(|| prepared.doubts.clone()),
        traces: load.traces,
        recounts,
    });
    let mut landed = Landed::new(pump.clone());
    let pump = AbortOnDropHandle::new(tokio::spawn(pump.run(items, deduplicator, sender)));

    // The span is that of the file that is being read, and the mask that of the last rows.
    let (mut bytes, mut read, mut span, mut kept) = (0, 0, None::<Window>, None);
    while let Some(piece) = pieces.recv().await {
        match piece {
            Piece::Read(size) => bytes += size,
            Piece::Taken(taken, tally) => {
                read += taken;
                span = span.into_iter().chain(tally.span).reduce(Window::hull);
                result.tally.add(tally);
                options.emit(Event::Progress { model, rows: read, bytes });
            }
            Piece::Rows(mut records, mut provenance) => {
                if !watch.is_idle() {
                    let own = records.clone();
                    (kept, watch) = blocking_if_large(batch_bytes(&own), move || Ok((watch.see(&own)?, watch))).await?;
                }
                if let Some(kept) = &kept {
                    (records, provenance) =
                        (filter_record_batch(&records, kept)?, provenance.map(|it| narrowed(it, kept)));
                }
                result.rows += records.num_rows() as u64;
                open.write(records, provenance).await?;
                fault::pause(fault::WRITING).await;
            }
            Piece::Landing(batch) => landed.push(&kept.iter().try_fold(batch, |batch, kept| batch.only(kept))?)?,
            Piece::Rejects(rejects, stage) => {
                result.rejected += rejects.len() as u64;
                landed.has_gaps |= stage == Stage::Finishing;
                read -= if stage == Stage::Finishing { rejects.len() as u64 } else { 0 };
                open.reject(rejects, stage != Stage::Reading || job.spooled.is_none())?;
            }
            Piece::Other(Item::Mark(mark)) => {
                let windows = load.window.map(|window| windows_of(span.take(), window));
                result.marks.push(FileMark { windows, ..mark });
                watch.file += 1;
            }
            Piece::Other(Item::Notice(notice)) if result.notices.contains(&notice) => {}
            Piece::Other(Item::Notice(notice)) => result.notices.push(notice),
            Piece::Other(Item::Habit(habit)) => drop(result.habits.insert(habit)),
            Piece::Other(Item::Batch(_)) | Piece::Aside(..) => return Err(Error::internal("rows were not converted")),
        }
    }
    // The channel also closes if the task fails, and that must not pass for the end of the source.
    pump.await.map_err(|error| Error::internal(error.to_string()))??;
    let refused = if recounts { open.refused().await? } else { Vec::new() };
    if recounts && (landed.has_gaps || !refused.is_empty()) {
        let landed = blocking(move || landed.tally(&refused)).await?.extremes;
        // The rows that the table had already are as far as ever.
        let keeps = |at: usize| watch.drops_known && landed.get(at).is_none_or(|own| own.greatest.is_none());
        for (at, own) in result.tally.extremes.iter_mut().enumerate() {
            let landed = landed.get(at).cloned().unwrap_or_default();
            own.latest = landed.latest;
            own.greatest = if keeps(at) { prepared.watermarks.reached().cloned() } else { landed.greatest };
        }
    }
    (result.left_out, result.watch) = (read - result.rows, watch);
    // A database passes over most such rows itself, so a count of the rest would say nothing.
    if result.tally.passed_over > 0 && !matches!(job.request.model.source, Input::Database(_)) {
        result
            .notices
            .push(format!("passed over, older than the watermark: {}", counted(result.tally.passed_over, "row")));
    }
    Ok(result)
}
