//! The steps that must see all of a load's rows before any can go on. Each holds the rows back, on disk if need be.

use std::sync::Arc;

use arrow_array::{Int64Array, RecordBatch};
use ashore_core::layout::{Layout, TableColumn};
use ashore_core::source::Batch;
use ashore_core::window::Window;
use ashore_core::{Error, Result};
use ashore_transform::{Deduplicator, RowKeys, Ties};

use super::row_sorter::RowSorter;
use crate::digest::{row_hashes, sort_keys, write_key};
use crate::planner::Precedence;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// Orders the rows by window, and then by when they arrived, so that the last row of a key is its newest.
    Sort,
    /// Fails if a file that is older than one before it shares a key with that one, within a window.
    CheckOrder,
    /// The transform's deduplication, within each window.
    Deduplicate(Ties),
    /// Of a key's rows in the versions of a file, keeps those of the newest, within each window. See `Precedence`.
    KeepLastVersion,
    /// Fails if a key has rows in files that came in different loads, within a window.
    CheckLoads,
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
        let numbers =
            self.precedence.of(label).map(|it| (it.version, it.load, it.inversion.as_ref().map_or(0, |it| it.group)));
        let ([family, version], load, inversion) = numbers.unwrap_or_default();
        let latest = self.latest.iter().map(|column| sort_keys(records, column)).collect::<Result<Vec<_>>>()?;
        let (mut keys, mut key, mut rank) = (RowKeys::default(), Vec::new(), Vec::new());
        for (row, (hash, window)) in row_hashes(records, &self.keys)?.into_iter().zip(windows).enumerate() {
            key.clear();
            key.extend(hash.to_be_bytes());
            rank.clear();
            latest.iter().for_each(|column| write_key(column[row].as_ref(), &mut rank));
            if step == Step::KeepLastVersion {
                key.extend(family.to_be_bytes());
            } else if step == Step::CheckOrder {
                // The files that have no part in an inversion meet only each other.
                key.push(u8::from(inversion > 0));
            }
            if step != Step::KeepLastWindow {
                key.extend(window.to_be_bytes());
            }
            let group = match step {
                Step::KeepLastVersion => version,
                Step::CheckLoads => load,
                Step::CheckOrder => inversion,
                _ => *window,
            };
            keys.push_grouped(&key, &rank, group);
        }
        Ok(Labels::Keys(keys))
    }

    pub fn hold(&self, step: Step, memory: usize) -> Held {
        let deduplicator = |ties| Box::new(Deduplicator::new(memory, ties));
        match step {
            Step::Sort => Held::Sorter(RowSorter::new(memory)),
            Step::Deduplicate(ties) => Held::Deduplicator(deduplicator(ties)),
            Step::KeepLastVersion | Step::KeepLastWindow => Held::Deduplicator(deduplicator(Ties::Group)),
            Step::CheckOrder | Step::CheckLoads => {
                let check = Check { step, precedence: self.precedence.clone(), counts: Vec::new() };
                Held::Check(deduplicator(Ties::Group), check)
            }
        }
    }
}

/// The rows that one step is holding back.
pub enum Held {
    Sorter(RowSorter),
    Deduplicator(Box<Deduplicator>),
    Check(Box<Deduplicator>, Check),
}

impl Held {
    pub fn push(&mut self, batch: Batch, labels: Labels) -> Result<()> {
        match (self, labels) {
            (Self::Deduplicator(deduplicator), Labels::Keys(keys)) => deduplicator.push(batch, &keys),
            (Self::Check(deduplicator, check), Labels::Keys(keys)) => {
                check.counts.push(batch.records.num_rows());
                deduplicator.push(batch, &keys)
            }
            (Self::Sorter(sorter), Labels::Positions(positions)) => sorter.push(batch, positions),
            _ => Err(Error::internal("rows were labelled for another step")),
        }
    }

    /// The rows that go on.
    pub fn finish(self) -> Result<Box<dyn Iterator<Item = Result<Batch>> + Send>> {
        Ok(match self {
            Self::Deduplicator(deduplicator) => Box::new(deduplicator.finish()?),
            Self::Check(deduplicator, check) => {
                Box::new(deduplicator.finish()?.enumerate().map(move |(nth, batch)| check.whole(nth, batch?)))
            }
            Self::Sorter(sorter) => Box::new(sorter.finish()?),
        })
    }
}

/// A step that must keep all of its rows.
pub struct Check {
    step: Step,
    precedence: Arc<Precedence>,
    /// The number of rows in each batch.
    counts: Vec<usize>,
}

impl Check {
    fn whole(&self, nth: usize, batch: Batch) -> Result<Batch> {
        if self.counts.get(nth) == Some(&batch.records.num_rows()) {
            return Ok(batch);
        }
        let label = batch.origin.label();
        let inversion = self.precedence.of(label).and_then(|it| it.inversion.as_ref());
        Err(inversion.filter(|_| self.step == Step::CheckOrder).map(|it| it.error.clone()).unwrap_or_else(|| {
            Error::state(
                format!("{label} shares a key with a newer or an older file, and one load would keep the rows of both"),
                self.precedence.loads_hint.clone().unwrap_or_default(),
            )
        }))
    }
}
