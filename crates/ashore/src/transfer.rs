//! Moves one attempt's rows. Reading, converting and writing overlap, through bounded channels.

use std::sync::Arc;

use ashore_core::conform::{Conformed, Conformer};
use ashore_core::destination::OpenLoad;
use ashore_core::source::{Item, Wanted};
use ashore_core::state::FileMark;
use ashore_core::{Error, Result, blocking, counted, fault, parallelism};
use futures_util::StreamExt;
use tokio::sync::mpsc;

use crate::job::{Job, Prepared};
use crate::options::{Event, RunOptions};
use crate::planner::Work;

/// What the source said besides its rows.
#[derive(Default)]
pub struct Transferred {
    pub marks: Vec<FileMark>,
    pub notices: Vec<String>,
}

enum Piece {
    Rows(Conformed, u64),
    Mark(FileMark),
    Notice(String),
}

pub async fn transfer(
    job: &Job<'_>,
    work: &Work,
    prepared: &Prepared,
    open: &mut dyn OpenLoad,
    options: &RunOptions,
) -> Result<Transferred> {
    let (load, model) = (&prepared.load, job.table.model.as_str());
    let conformer = Arc::new(Conformer::new(&load.layout, load.window, job.destination.limits())?);
    let wanted =
        load.layout.written.iter().map(|written| Wanted { name: written.source.clone(), ty: written.column.stored.ty });
    let items = job.source.read(&work.parts, &prepared.shape, &wanted.collect::<Vec<_>>());
    let convert = move |item: Result<Item>| {
        let conformer = conformer.clone();
        blocking(move || match item? {
            Item::Batch(batch) => Ok(Piece::Rows(conformer.apply(&batch)?, batch.bytes)),
            Item::Mark(mark) => Ok(Piece::Mark(mark)),
            Item::Notice(notice) => Ok(Piece::Notice(notice)),
        })
    };
    // A task of its own, so that the next batches are made while this one is being written.
    let (sender, mut pieces) = mpsc::channel(1);
    let pump = tokio::spawn(async move {
        let mut converted = items.map(convert).buffered(parallelism());
        while let Some(piece) = converted.next().await {
            if sender.send(piece).await.is_err() {
                break;
            }
        }
    });

    let total = (!work.parts.is_empty()).then(|| work.parts.iter().map(|part| part.bytes()).sum());
    options.emit(Event::LoadStarted { model, bytes: total });
    let (mut result, mut rows, mut bytes, mut windowless) = (Transferred::default(), 0, 0, 0);
    while let Some(piece) = pieces.recv().await {
        match piece? {
            Piece::Rows(conformed, size) => {
                rows += conformed.records.num_rows() as u64;
                (bytes, windowless) = (bytes + size, windowless + conformed.windowless);
                open.write(conformed.records).await?;
                options.emit(Event::Progress { model, rows, bytes });
                fault::pause(fault::WRITING).await;
            }
            Piece::Mark(mark) => result.marks.push(mark),
            Piece::Notice(notice) => result.notices.push(notice),
        }
    }
    // The channel also closes if the task dies, and that must not pass for the end of the source.
    pump.await.map_err(|error| Error::internal(error.to_string()))?;
    if windowless > 0 {
        result.notices.push(format!("left out, with NULL in the window column: {}", counted(windowless, "row")));
    }
    Ok(result)
}
