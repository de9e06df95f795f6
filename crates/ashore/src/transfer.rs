//! Moves one attempt's rows. Reading, converting and writing overlap, through bounded channels.

use std::sync::Arc;

use ashore_core::conform::{Conformed, Conformer};
use ashore_core::destination::OpenLoad;
use ashore_core::sieve::Tally;
use ashore_core::source::Item;
use ashore_core::state::FileMark;
use ashore_core::validate::replaces_windows;
use ashore_core::{Error, Result, batch_bytes, blocking_if_large, counted, fault, parallelism};
use futures_util::stream::{BoxStream, StreamExt};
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
}

pub type Items = BoxStream<'static, Result<Item>>;

enum Piece {
    Rows(Conformed, u64),
    Mark(FileMark),
    Notice(String),
}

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
    let conformer = Arc::new(Conformer::new(&load.layout, prepared.sieve.clone(), job.destination.limits()));
    let items = match job.spooled.as_ref().zip(work.window()) {
        Some((spooled, window)) => {
            result.marks = spooled.marks.after(window);
            spooled.read(work, &prepared.columns, work.again || replaces_windows(&load.target))?
        }
        None => ahead
            .unwrap_or_else(|| job.source.read(&prepared.extent, &prepared.shape, &prepared.columns, &load.label())),
    };
    let convert = move |item: Result<Item>| {
        let conformer = conformer.clone();
        blocking_if_large(if let Ok(Item::Batch(batch)) = &item { batch_bytes(&batch.records) } else { 0 }, move || {
            match item? {
                Item::Batch(batch) => Ok(Piece::Rows(conformer.apply(&batch)?, batch.bytes)),
                Item::Mark(mark) => Ok(Piece::Mark(mark)),
                Item::Notice(notice) => Ok(Piece::Notice(notice)),
            }
        })
    };
    // A task of its own, so that the next batches are made while this one is being written.
    let (sender, mut pieces) = mpsc::channel(1);
    let pump = AbortOnDropHandle::new(tokio::spawn(async move {
        let mut converted = items.map(convert).buffered(parallelism());
        while let Some(piece) = converted.next().await {
            if sender.send(piece).await.is_err() {
                break;
            }
        }
    }));

    let mut bytes = 0;
    while let Some(piece) = pieces.recv().await {
        match piece? {
            Piece::Rows(conformed, size) => {
                result.rows += conformed.records.num_rows() as u64;
                bytes += size;
                result.tally.add(conformed.tally);
                open.write(conformed.records).await?;
                options.emit(Event::Progress { model, rows: result.rows, bytes });
                fault::pause(fault::WRITING).await;
            }
            Piece::Mark(mark) => result.marks.push(mark),
            Piece::Notice(notice) => result.notices.push(notice),
        }
    }
    // The channel also closes if the task dies, and that must not pass for the end of the source.
    pump.await.map_err(|error| Error::internal(error.to_string()))?;
    result.notices.extend(windowless(result.tally.windowless));
    // A database passes over most such rows itself, so a count of the rest would say nothing.
    if result.tally.passed_over > 0 && !job.is_database() {
        result
            .notices
            .push(format!("passed over, older than the watermark: {}", counted(result.tally.passed_over, "row")));
    }
    Ok(result)
}
