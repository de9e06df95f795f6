//! Moves one attempt's rows. Reading, converting and writing overlap, through bounded channels.

mod pump;

use std::sync::Arc;

use ashore_core::conform::Conformer;
use ashore_core::destination::OpenLoad;
use ashore_core::sieve::Tally;
use ashore_core::source::Item;
use ashore_core::state::FileMark;
use ashore_core::validate::rereads_windows;
use ashore_core::{Error, Result, counted, fault};
use ashore_transform::Deduplicator;
use futures_util::stream::BoxStream;
use pump::{Piece, Pump};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::job::{Job, Prepared, windowless};
use crate::options::{Event, RunOptions};
use crate::planner::Work;

/// What the source said besides its rows.
#[derive(Default)]
pub struct Transferred {
    pub marks: Vec<FileMark>,
    pub notices: Vec<String>,
    pub tally: Tally,
    pub rows: u64,
    /// The rows that the transform dropped.
    pub left_out: u64,
}

pub type Items = BoxStream<'static, Result<Item>>;

/// `ahead` is the load's rows, if reading them has begun already.
pub async fn transfer(
    job: &Job<'_>,
    work: &Work,
    prepared: &Prepared,
    ahead: Option<Items>,
    open: &mut dyn OpenLoad,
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
    if load.pushdown.is_some() {
        return Ok(result);
    }
    let conformer = Conformer::new(&load.layout, prepared.sieve.clone(), job.destination.limits());
    let items = match job.spooled.as_ref().zip(work.window()) {
        Some((spooled, window)) => {
            result.marks = spooled.marks.after(window);
            spooled.read(work, &prepared.columns, work.again || rereads_windows(&load.target))?
        }
        None => ahead
            .unwrap_or_else(|| job.source.read(&prepared.extent, &prepared.shape, &prepared.columns, &load.label())),
    };
    let deduplicator = prepared.recipe.as_ref().filter(|it| it.0.deduplicates());
    let deduplicator =
        deduplicator.map(|_| Deduplicator::new(options.memory(), job.request.model.transform.deduplicate_by_rank));
    // A task of its own, so that the next batches are made while this one is being written.
    let (sender, mut pieces) = mpsc::channel(1);
    let pump = Arc::new(Pump { recipe: prepared.recipe.clone(), conformer, sender });
    let pump = AbortOnDropHandle::new(tokio::spawn(pump.run(items, deduplicator)));

    let (mut bytes, mut read) = (0, 0);
    while let Some(piece) = pieces.recv().await {
        match piece {
            Piece::Rows { records, taken, tally, size } => {
                (bytes, read) = (bytes + size, read + taken);
                result.tally.add(tally);
                if let Some(records) = records {
                    result.rows += records.num_rows() as u64;
                    open.write(records).await?;
                    fault::pause(fault::WRITING).await;
                }
                options.emit(Event::Progress { model, rows: read, bytes });
            }
            Piece::Mark(mark) => result.marks.push(mark),
            Piece::Notice(notice) => result.notices.push(notice),
        }
    }
    // The channel also closes if the task fails, and that must not pass for the end of the source.
    pump.await.map_err(|error| Error::internal(error.to_string()))??;
    result.left_out = read - result.rows;
    result.notices.extend(windowless(result.tally.windowless));
    // A database passes over most such rows itself, so a count of the rest would say nothing.
    if result.tally.passed_over > 0 && !job.is_database() {
        result
            .notices
            .push(format!("passed over, older than the watermark: {}", counted(result.tally.passed_over, "row")));
    }
    Ok(result)
}
