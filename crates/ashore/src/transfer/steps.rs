//! The steps that must see all of a load's rows before any can go on. Each holds the rows back, on disk if need be.

use std::sync::Arc;

use arrow_array::{Int64Array, RecordBatch};
use ashore_core::layout::{Layout, TableColumn};
use ashore_core::source::Batch;
use ashore_core::window::Window;
use ashore_core::{Error, Result};
use ashore_transform::{Deduplicator, RowKeys, Ties};

use crate::digest::{row_hashes, sort_keys, write_key};
use crate::planner::Precedence;
use crate::spool::{Spool, Unpacking};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// Orders the rows by window, and then by when they arrived, so that the last row of a key is its newest.
    Sort,
    /// The transform's deduplication, within each window.
    Deduplicate(Ties),
    /// Of a key's rows in a file and its backups, keeps those of the newest version, within each window.
    KeepLastVersion,
    /// Of a key's rows, keeps those of its last window.
    KeepLastWindow,
}

/// A load's steps, with what they go by.
#[derive(Default)]
pub struct Steps {
    pub list: Vec<Step>,
    /// The windows, if the load must end as a load of each in turn would.
    pub windows: Vec<Window>,
    precedence: Arc<Precedence>,
    keys: Vec<TableColumn>,
    latest: Vec<TableColumn>,
}

/// What a step needs to know of each row of a batch.
pub enum Labels {
    /// The position in the order. A row without one is left out.
    Positions(Vec<Option<i64>>),
    Keys(RowKeys),
}

impl Steps {
    pub fn new(list: Vec<Step>, windows: Vec<Window>, precedence: Arc<Precedence>, layout: &Layout) -> Self {
        let sent = |names: &[String]| {
            let column = |name: &String| Some(layout.sent().find(|it| it.column.name == *name)?.column.clone());
            names.iter().filter_map(column).collect()
        };
        Self { list, windows, precedence, keys: sent(&layout.keys), latest: sent(&layout.latest) }
    }

    /// The number of the window that each point is in.
    pub fn numbers(&self, points: &Int64Array) -> Vec<u32> {
        points.values().iter().map(|point| self.windows.partition_point(|it| it.until <= *point) as u32).collect()
    }

    pub fn positions(&self, Batch { origin, .. }: &Batch, windows: &[u32]) -> Result<Labels> {
        let standing = self.precedence.of(origin.label()).filter(|_| self.precedence.reorders);
        let position = |(row, window): (usize, &u32)| {
            let place = standing.map_or(Ok(Some(0)), |standing| standing.place(origin.number(row)))?;
            Ok(place.map(|place| i64::from(*window) << 32 | i64::from(place)))
        };
        windows.iter().enumerate().map(position).collect::<Result<_>>().map(Labels::Positions)
    }

    /// The keys for a step that keeps one group of rows of each key. `records` are the rows of the file `label`, as
    /// the table gets them.
    pub fn groups(&self, step: Step, label: &str, records: &RecordBatch, windows: &[u32]) -> Result<Labels> {
        let [family, version] = self.precedence.of(label).map(|standing| standing.version).unwrap_or_default();
        let latest = self.latest.iter().map(|column| sort_keys(records, column)).collect::<Result<Vec<_>>>()?;
        let (mut keys, mut key, mut rank) = (RowKeys::default(), Vec::new(), Vec::new());
        for (row, (hash, window)) in row_hashes(records, &self.keys)?.into_iter().zip(windows).enumerate() {
            key.clear();
            key.extend(hash.to_be_bytes());
            rank.clear();
            latest.iter().for_each(|column| write_key(column[row].as_ref(), &mut rank));
            if step == Step::KeepLastVersion {
                key.extend([family, *window].into_iter().flat_map(u32::to_be_bytes));
            }
            keys.push_grouped(&key, &rank, if step == Step::KeepLastVersion { version } else { *window });
        }
        Ok(Labels::Keys(keys))
    }
}

/// The rows that one step is holding back.
pub enum Held {
    /// With the number of the rows' columns.
    Spool(Spool, usize),
    Deduplicator(Box<Deduplicator>),
}

impl Held {
    pub fn new(step: Step, memory: usize) -> Self {
        let ties = match step {
            Step::Sort => return Self::Spool(Spool::default(), 0),
            Step::Deduplicate(ties) => ties,
            Step::KeepLastVersion | Step::KeepLastWindow => Ties::Group,
        };
        Self::Deduplicator(Box::new(Deduplicator::new(memory, ties)))
    }

    pub fn push(&mut self, batch: Batch, labels: Labels) -> Result<()> {
        match (self, labels) {
            (Self::Deduplicator(deduplicator), Labels::Keys(keys)) => deduplicator.push(batch, &keys),
            (Self::Spool(spool, width), Labels::Positions(positions)) => {
                *width = batch.records.num_columns();
                let points = Int64Array::new_null(positions.len());
                let mut rows = Vec::from_iter(positions.into_iter().zip(0..).filter_map(|(at, row)| Some((at?, row))));
                rows.sort_unstable();
                rows.chunk_by(|one, other| one.0 == other.0).try_for_each(|rows| {
                    let slot = batch.origin.has_lines().into();
                    spool.put(rows[0].0, slot, &batch, &points, 0, rows.iter().map(|(_, row)| *row).collect())
                })
            }
            _ => Err(Error::internal("rows were labelled for another step")),
        }
    }

    /// The rows that go on.
    pub fn finish(self) -> Result<Box<dyn Iterator<Item = Result<Batch>> + Send>> {
        let (spool, width) = match self {
            Self::Deduplicator(deduplicator) => return Ok(Box::new(deduplicator.finish()?)),
            Self::Spool(spool, width) => (spool, width),
        };
        let own = spool.clone();
        let pieces = spool.windows().into_iter().flat_map(move |position| match own.pieces(position) {
            Ok(pieces) => pieces.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        });
        Ok(Box::new(pieces.map(move |piece| {
            let piece = piece?;
            spool.get(
                piece,
                &Unpacking { has_lines: piece.slot == 1, places: (0..width).map(Some).collect(), only: None },
            )
        })))
    }
}
