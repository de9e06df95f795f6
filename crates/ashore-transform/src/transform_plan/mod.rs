//! A model's transform, worked out for one set of source columns.

mod rules;
mod scope;
mod slot;
mod steps;

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BooleanArray, UInt32Array};
use ashore_core::calendar::Zone;
use ashore_core::conform::{unplaced, windowless};
use ashore_core::destination::Limits;
use ashore_core::layout::{Layout, TableColumn};
use ashore_core::model::Model;
use ashore_core::row_filter::{RowFilter, RowStats};
use ashore_core::source::{Batch, File, Shape, SourceColumn, Wanted};
use ashore_core::types::ColumnType;
use ashore_core::{Cause, Error, Result};
use slot::{Frame, Op, Slot, needed};

use crate::RowKeys;

/// What a transform plan is built from, besides the source's columns.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub model: &'a Model,
    /// The cleaned name of the column that the load's window is of.
    pub scope: Option<&'a str>,
    /// The table's columns, whose types say how to read a source that has only text.
    pub columns: &'a [TableColumn],
    pub limits: &'a Limits,
    /// The columns that the source is known to have had.
    pub met: &'a [String],
    pub load_id: &'a str,
    pub now: i64,
    /// Whether a type that turns out too narrow can be mended by reading again.
    pub can_reread: bool,
}

#[derive(Default)]
pub struct TransformPlan {
    slots: Vec<Slot>,
    /// The plan's output columns.
    pub shape: Shape,
    /// The slot of each output column.
    outputs: Vec<usize>,
    /// The name and the slot of each column that the row filter reads: the window column (or a NULL column with an
    /// empty name), and then each watermark column.
    row_filter_columns: Vec<(String, usize)>,
    /// Whether rows are filtered on the source's value of the window column, which the transform may then change.
    pub moves_windows: bool,
    /// The time zone of the source's values in that column, if the transform sets one.
    pub zone: Option<Zone>,
    /// The slots of the deduplication keys followed by those of the ranking columns, and the number of keys.
    keys: (Vec<usize>, usize),
    filter: Option<usize>,
    /// The source columns that the transform refers to.
    pub met: BTreeSet<String>,
    /// The source columns whose values the table does not get. See `ashore_core::privacy`.
    pub private: BTreeSet<String>,
    /// The slots of the columns that are sent to the destination.
    sent: Vec<usize>,
    /// The source columns that must be read to compute the needed slots.
    pub inputs: Vec<Wanted>,
    /// The load's files, keyed by label.
    files: HashMap<String, File>,
}

impl TransformPlan {
    /// An error names the key whose expression or column is wrong.
    pub fn new(context: Context<'_>, shape: &Shape) -> Result<Self> {
        steps::build(context, shape)
    }

    /// Whether a slot's values come from a private column.
    fn is_private(&self, slot: usize) -> bool {
        let is_private = |slot: &Slot| match &slot.op {
            Op::Input(name) | Op::Spelt(Wanted { name, .. }) => self.private.contains(name),
            _ => false,
        };
        needed(&self.slots, [slot]).into_iter().zip(&self.slots).any(|(is_needed, slot)| is_needed && is_private(slot))
    }

    /// Adds an output column that is read from the source unchanged.
    pub fn pass_on(&mut self, wanted: Wanted, about: SourceColumn) {
        self.outputs.push(self.slots.len());
        self.slots.push(Slot { ty: Some(wanted.ty), op: Op::Spelt(wanted), title: String::new(), is_guessed: false });
        self.shape.columns.push(about);
    }

    /// Narrows the plan to the columns that this layout sends, and works out which source columns to read.
    pub fn bind<'f>(&mut self, layout: &Layout, source: &Shape, files: impl IntoIterator<Item = &'f File>) {
        let slots: HashMap<_, _> = self.shape.columns.iter().map(|column| &column.name).zip(&self.outputs).collect();
        let sent: Vec<_> =
            layout.sent().filter_map(|it| Some((**slots.get(&it.source)?, it.column.stored.ty))).collect();
        self.sent = sent.iter().map(|(slot, _)| *slot).collect();
        let row_filter_columns = self.row_filter_columns.iter().map(|(_, slot)| slot);
        let needed = needed(
            &self.slots,
            self.sent.iter().chain(row_filter_columns).chain(&self.keys.0).chain(&self.filter).copied(),
        );
        // A reader formats some values according to their target type: that of the table's column, or of a hint.
        let hinted = self.slots.iter().filter_map(|slot| match slot.op {
            Op::Cast(of) | Op::Instants(of, _) if slot.ty != Some(ColumnType::TEXT) => Some((of, slot.ty?)),
            _ => None,
        });
        let bound: HashMap<_, _> = hinted.chain(sent).collect();
        let inputs =
            self.slots.iter().enumerate().filter(|(at, _)| needed[*at]).filter_map(|(at, slot)| match &slot.op {
                Op::Input(name) => {
                    Some(Wanted::value(name, bound.get(&at).copied().or(slot.ty).unwrap_or(ColumnType::TEXT)))
                }
                Op::Spelt(wanted) => Some(wanted.clone()),
                _ => None,
            });
        self.inputs = inputs.collect();
        // The rows must be counted even if none of their values is used.
        if self.inputs.is_empty()
            && let Some(column) = source.columns.first()
        {
            self.inputs.push(Wanted::value(&column.name, ColumnType::TEXT));
        }
        self.files = files.into_iter().map(|file| (file.label.clone(), file.clone())).collect();
    }

    /// As `bind`, for a layout of only the key's columns. The plan then serves only `finish` and `unfiltered`. It keeps
    /// its `filter` expression only if `filters` is set.
    pub fn bind_keys<'f>(
        &mut self,
        layout: &Layout,
        source: &Shape,
        files: impl IntoIterator<Item = &'f File>,
        filters: bool,
    ) {
        self.row_filter_columns.clear();
        self.keys = Default::default();
        if !filters {
            self.filter = None;
        }
        self.bind(layout, source, files);
    }

    /// As `finish`, for all rows of the batch.
    pub fn unfiltered(&self, batch: Batch) -> Result<Batch> {
        Frame::new(self, batch).get(&self.sent)
    }

    pub fn has_window(&self) -> bool {
        self.row_filter_columns.first().is_some_and(|(name, _)| !name.is_empty())
    }

    /// Returns a batch with only the window column.
    pub fn window(&self, batch: &Batch) -> Result<Batch> {
        Frame::new(self, batch.clone()).get(&Vec::from_iter(self.row_filter_columns.first().map(|(_, slot)| *slot)))
    }

    /// Applies the row filter, and returns the rows that pass and their stats. The filter finds the window column at
    /// position 0, and the watermark columns after it.
    pub fn filter_rows(&self, batch: Batch, row_filter: &RowFilter) -> Result<(Batch, RowStats)> {
        let mut frame = Frame::new(self, batch);
        let row_filter_columns =
            frame.get(&self.row_filter_columns.iter().map(|(_, slot)| *slot).collect::<Vec<_>>())?;
        let mut row_filter = Cow::Borrowed(row_filter);
        let nulls = row_filter_columns.records.columns().first().and_then(|window| window.logical_nulls());
        if let Some(nulls) = nulls.filter(|_| row_filter.window.as_ref().is_some_and(|rule| rule.refuses_nulls)) {
            let strays = self.filtered(frame.batch.only(&BooleanArray::new(!nulls.inner(), None))?)?;
            if strays.records.num_rows() > 0 {
                return Err(windowless(&strays, &self.row_filter_columns[0].0));
            }
            if let Some(rule) = &mut row_filter.to_mut().window {
                rule.refuses_nulls = false;
            }
        }
        let refuse = |(at, mismatch): (usize, _)| {
            unplaced(&row_filter_columns, at, &self.row_filter_columns[at].0, mismatch).because(Cause::TypeMismatch)
        };
        match row_filter.apply(&row_filter_columns.records).map_err(refuse)? {
            (Some(kept), row_stats) => Ok((frame.batch.only(&kept)?, row_stats)),
            (None, row_stats) => Ok((frame.batch, row_stats)),
        }
    }

    /// The keys for deduplication. Rows of different `windows` have different keys.
    pub fn keys(&self, batch: &Batch, windows: Option<Vec<u32>>) -> Result<RowKeys> {
        let (slots, keys) = &self.keys;
        let values = Frame::new(self, batch.clone()).get(slots)?.records;
        let types = slots.iter().map(|slot| self.slots[*slot].ty.unwrap_or(ColumnType::TEXT));
        let window = windows.map(|windows| (Arc::new(UInt32Array::from(windows)) as ArrayRef, ColumnType::BigInt));
        let keys = keys + usize::from(window.is_some());
        let columns = Vec::from_iter(window.into_iter().chain(values.columns().iter().cloned().zip(types)));
        RowKeys::new(values.num_rows(), &columns, keys)
    }

    /// The rows that the transform's `filter` expression keeps.
    pub fn filtered(&self, batch: Batch) -> Result<Batch> {
        let mut frame = Frame::new(self, batch);
        self.apply_filter(&mut frame).map(|_| frame.batch)
    }

    /// Applies the `filter` expression to the frame. Returns the mask of the kept rows, or `None` if all are kept.
    fn apply_filter(&self, frame: &mut Frame<'_>) -> Result<Option<BooleanArray>> {
        let Some(filter) = self.filter else { return Ok(None) };
        let values = frame.get(&[filter])?.records;
        let holds = values.column(0).as_boolean_opt().ok_or_else(|| Error::internal("a filter gave no booleans"))?;
        if holds.true_count() == holds.len() {
            return Ok(None);
        }
        let kept = holds.iter().map(|holds| Some(holds == Some(true))).collect();
        frame.keep(&kept).map(|()| Some(kept))
    }

    /// Runs the steps after deduplication. Returns the layout's columns, and the mask of the rows that `filter` kept,
    /// or `None` if it kept all.
    pub fn finish(&self, batch: Batch) -> Result<(Batch, Option<BooleanArray>)> {
        let mut frame = Frame::new(self, batch);
        let kept = self.apply_filter(&mut frame)?;
        Ok((frame.get(&self.sent)?, kept))
    }
}
