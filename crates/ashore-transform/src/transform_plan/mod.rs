//! A model's transform, worked out for one set of source columns.

mod scope;
mod slot;
mod steps;

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use arrow_array::BooleanArray;
use arrow_array::cast::AsArray;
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

/// What a recipe is made from, besides the source's columns.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub model: &'a Model,
    /// The cleaned name of the column that the load's window is of.
    pub scope: Option<&'a str>,
    /// The table's, which say how to read a source that has only text.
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
    /// The columns that it gives.
    pub shape: Shape,
    /// The slot of each.
    outputs: Vec<usize>,
    /// What a sieve looks at: the window's column or NULL, and then each of the watermark's, with their names.
    sifted: Vec<(String, usize)>,
    /// Whether the window's column is sifted as it comes, and may be another in the table.
    pub moves_windows: bool,
    /// The zone of that column as it comes, if the transform says so.
    pub zone: Option<Zone>,
    /// The columns to deduplicate by and then those that rank, and how many the first are.
    keys: (Vec<usize>, usize),
    filter: Option<usize>,
    /// The source's columns that it names.
    pub met: BTreeSet<String>,
    /// The slots that a load takes.
    sent: Vec<usize>,
    /// What to read for those.
    pub inputs: Vec<Wanted>,
    /// By their labels.
    files: HashMap<String, File>,
}

impl TransformPlan {
    /// An error names the key whose expression or column is wrong.
    pub fn new(context: Context<'_>, shape: &Shape) -> Result<Self> {
        steps::build(context, shape)
    }

    /// Gives one more column, which is read from the source as it is.
    pub fn pass_on(&mut self, wanted: Wanted, about: SourceColumn) {
        self.outputs.push(self.slots.len());
        self.slots.push(Slot { ty: Some(wanted.ty), op: Op::Spelt(wanted), title: String::new(), is_guessed: false });
        self.shape.columns.push(about);
    }

    /// Narrows it to the columns that this layout takes.
    pub fn bind<'f>(&mut self, layout: &Layout, source: &Shape, files: impl IntoIterator<Item = &'f File>) {
        let slots: HashMap<_, _> = self.shape.columns.iter().map(|column| &column.name).zip(&self.outputs).collect();
        let sent: Vec<_> =
            layout.sent().filter_map(|it| Some((**slots.get(&it.source)?, it.column.stored.ty))).collect();
        self.sent = sent.iter().map(|(slot, _)| *slot).collect();
        let sifted = self.sifted.iter().map(|(_, slot)| slot);
        let needed =
            needed(&self.slots, self.sent.iter().chain(sifted).chain(&self.keys.0).chain(&self.filter).copied());
        // A reader spells some values by where they are bound for: the table's column, or a hint's type.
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
        let first = source.columns.first().filter(|_| self.inputs.is_empty());
        self.inputs.extend(first.map(|column| Wanted::value(&column.name, ColumnType::TEXT)));
        self.files = files.into_iter().map(|file| (file.label.clone(), file.clone())).collect();
    }

    pub fn has_window(&self) -> bool {
        self.sifted.first().is_some_and(|(name, _)| !name.is_empty())
    }

    /// A batch whose one column is that of the window.
    pub fn window(&self, batch: &Batch) -> Result<Batch> {
        Frame::new(self, batch.clone()).get(&Vec::from_iter(self.sifted.first().map(|(_, slot)| *slot)))
    }

    /// The rows that the load takes. The sieve has its window at 0, and its markers after that.
    pub fn filter_rows(&self, batch: Batch, row_filter: &RowFilter) -> Result<(Batch, RowStats)> {
        let mut frame = Frame::new(self, batch);
        let sifted = frame.get(&self.sifted.iter().map(|(_, slot)| *slot).collect::<Vec<_>>())?;
        let mut row_filter = Cow::Borrowed(row_filter);
        let nulls = sifted.records.columns().first().and_then(|window| window.logical_nulls());
        if let Some(nulls) = nulls.filter(|_| row_filter.window.as_ref().is_some_and(|rule| rule.refuses_nulls)) {
            let strays = self.filtered(frame.batch.only(&BooleanArray::new(!nulls.inner(), None))?)?;
            if strays.records.num_rows() > 0 {
                return Err(windowless(&strays, &self.sifted[0].0));
            }
            row_filter.to_mut().window.iter_mut().for_each(|rule| rule.refuses_nulls = false);
        }
        let refuse = |(at, mismatch): (usize, _)| {
            unplaced(&sifted, at, &self.sifted[at].0, mismatch).because(Cause::TypeMismatch)
        };
        match row_filter.apply(&sifted.records).map_err(refuse)? {
            (Some(kept), row_stats) => Ok((frame.batch.only(&kept)?, row_stats)),
            (None, row_stats) => Ok((frame.batch, row_stats)),
        }
    }

    pub fn deduplicates(&self) -> bool {
        self.keys.1 > 0
    }

    pub fn keys(&self, batch: &Batch) -> Result<RowKeys> {
        let (slots, keys) = &self.keys;
        let values = Frame::new(self, batch.clone()).get(slots)?.records;
        let types = slots.iter().map(|slot| self.slots[*slot].ty.unwrap_or(ColumnType::TEXT));
        RowKeys::new(values.num_rows(), &values.columns().iter().cloned().zip(types).collect::<Vec<_>>(), *keys)
    }

    /// The rows that the filter keeps.
    pub fn filtered(&self, batch: Batch) -> Result<Batch> {
        let mut frame = Frame::new(self, batch);
        self.apply_filter(&mut frame).map(|_| frame.batch)
    }

    /// Gives which rows it has kept, unless they are all.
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

    /// Takes the steps after deduplication. Gives the layout's columns, and which rows those are unless they are all.
    pub fn finish(&self, batch: Batch) -> Result<(Batch, Option<BooleanArray>)> {
        let mut frame = Frame::new(self, batch);
        let kept = self.apply_filter(&mut frame)?;
        Ok((frame.get(&self.sent)?, kept))
    }
}
