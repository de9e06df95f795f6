//! The write modes. Each decides which staged rows land and which of the table's go, and none writes a file.
//!
//! A row has a number: its place in the load, or that of its file and its place there. Sets of those are the result,
//! with the few rows that are made of parts of others.

mod append;
mod join;
mod omitted;
mod overwrite;
mod scd2;
mod sides;
#[cfg(test)]
mod tests;
mod upsert;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type, UInt64Type};
use arrow_array::{ArrayRef, BooleanArray, RecordBatch, UInt64Array};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use arrow_select::filter::filter_record_batch;
use ashore_core::destination::{TableWrite, WriteOp};
use ashore_core::layout::same_set;
use ashore_core::state::Rows;
use ashore_core::system::Purpose;
use ashore_core::{Error, Result};
use roaring::RoaringTreemap;

use crate::Stop;
use crate::convert::conform;
use crate::range::Range;
use crate::read::{Batches, Reader, flattened};
use crate::spool::Spool;
use crate::table::DataFile;

/// The bits of a table row's number that are its place in its file.
const ROW_BITS: u32 = 40;
/// The number of a made row that no staged one is behind.
const NOBODY: u64 = u64::MAX;

/// The last column of a numbered batch. No column of a table has an empty name.
pub fn number_field() -> Field {
    Field::new("", DataType::UInt64, true)
}

pub fn numbered(records: &RecordBatch, first: u64) -> Result<RecordBatch> {
    let numbers: ArrayRef = Arc::new(UInt64Array::from_iter_values(first..first + records.num_rows() as u64));
    let fields = records.schema_ref().fields().iter().cloned().chain([number_field().into()]);
    let arrays = records.columns().iter().cloned().chain([numbers]).collect();
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields.collect::<Vec<_>>())), arrays)?)
}

fn numbers(records: &RecordBatch) -> &[u64] {
    let last = records.columns().last().and_then(|array| array.as_primitive_opt::<UInt64Type>());
    last.map_or(&[], |numbers| numbers.values())
}

/// The rows of a numbered batch that are not among these.
pub fn without(records: RecordBatch, gone: &RoaringTreemap) -> Result<RecordBatch> {
    if gone.is_empty() {
        return Ok(records);
    }
    let kept: Vec<bool> = numbers(&records).iter().map(|number| !gone.contains(*number)).collect();
    Ok(filter_record_batch(&records, &BooleanArray::from(kept))?)
}

/// The sets of columns in which a load must find that no two rows are equal, since its mode does not see to that.
pub fn unique_sets(write: &TableWrite) -> Vec<&[String]> {
    let layout = &write.layout;
    let mut sets = Vec::<&[String]>::new();
    let is_merged = matches!(write.op, WriteOp::Merge | WriteOp::Scd2);
    let indexes = layout.indexes.iter().filter(|index| index.unique).map(|index| &index.columns);
    for set in [&layout.unique_key, &layout.primary_key].into_iter().chain(indexes) {
        let is_seen_to = (is_merged && same_set(set, &layout.unique_key)) || sets.iter().any(|it| same_set(it, set));
        if !set.is_empty() && !is_seen_to {
            sets.push(set);
        }
    }
    sets
}

pub struct Merge<'a> {
    write: &'a TableWrite,
    /// The table's columns as the load leaves them, and then the carried ones. All may be NULL.
    schema: SchemaRef,
    /// Those whose rows take part. A full reload has none.
    files: &'a [DataFile],
    /// Numbered.
    staged: &'a Spool,
    stop: &'a Stop,
    /// The staged rows that do not land as they are.
    skipped: RoaringTreemap,
    /// The table's rows that do not stay as they are.
    dropped: RoaringTreemap,
    made: Spool,
    /// How many of the rows that land are a new form of one that was dropped.
    replacing: u64,
    updated: u64,
    /// The staged rows that are left out before the mode sees them, as a staging table that upserts would lack them.
    pub collapsed: RoaringTreemap,
    /// The staged rows that are bad. Unless there is none, the result is void.
    pub blamed: BTreeMap<u64, Error>,
    pub notices: Vec<String>,
    /// See `TableWrite::followed`.
    pub vacated: Vec<ashore_core::window::Window>,
}

impl<'a> Merge<'a> {
    /// `refused` are staged rows that have been found bad before.
    pub fn run(
        write: &'a TableWrite,
        schema: SchemaRef,
        (files, staged): (&'a [DataFile], &'a Spool),
        refused: &RoaringTreemap,
        stop: &'a Stop,
    ) -> Result<Self> {
        let (dropped, made, replacing, updated, collapsed, blamed, notices) = Default::default();
        let skipped = refused.clone();
        let mut this = Self {
            write,
            schema,
            files,
            staged,
            stop,
            skipped,
            dropped,
            made,
            replacing,
            updated,
            collapsed,
            blamed,
            notices,
            vacated: Vec::new(),
        };
        if write.upserts_into_staging() && write.layout.omissible.is_empty() {
            this.upsert(false)?;
        }
        if write.share.is_some() && matches!(write.op, WriteOp::Merge | WriteOp::Scd2) {
            this.refuse_ties()?;
        }
        this.collapsed = this.skipped.clone();
        write.overlap.iter().try_for_each(|overlap| this.skip_present(overlap))?;
        write.followed.iter().try_for_each(|followed| this.find_vacated(followed))?;
        match write.op {
            WriteOp::Merge => this.upsert(true)?,
            WriteOp::Scd2 => this.cut_history()?,
            _ if write.overwrites() => this.overwrite()?,
            _ => write.replaced().iter().try_for_each(|window| this.drop_range(&Range::of_load(write, *window)?))?,
        }
        if this.blamed.is_empty() {
            this.blame_duplicates(&unique_sets(write))?;
        }
        Ok(this)
    }

    /// Without the rows that were read, and those that did not come through staging.
    pub fn rows(&self) -> Rows {
        let mut rows = Rows::default();
        rows.inserted = self.staged.rows - self.skipped.len() + self.made.rows - self.replacing;
        rows.updated = self.updated;
        rows.deleted = self.dropped.len() - self.replacing;
        rows
    }

    /// The rows that the table gets.
    pub fn landing(&self) -> Batches<'_> {
        Box::new(self.staged.batches().map(|records| without(records?, &self.skipped)).chain(self.made.batches()))
    }

    fn numbers_of(&self, file: usize) -> std::ops::Range<u64> {
        let first = (file as u64) << ROW_BITS;
        first..first + self.files[file].rows
    }

    /// How many rows of this file do not stay as they are.
    pub fn dropped_from(&self, file: usize) -> u64 {
        let numbers = self.numbers_of(file);
        let below = |number: u64| number.checked_sub(1).map_or(0, |it| self.dropped.rank(it));
        below(numbers.end) - below(numbers.start)
    }

    /// The others.
    pub fn kept(&self, file: usize, schema: &SchemaRef) -> Batches<'_> {
        if self.dropped_from(file) == self.files[file].rows {
            return Box::new(std::iter::empty());
        }
        let first = self.numbers_of(file).start;
        let schema = schema.clone();
        flattened(Reader::open(&self.files[file]).map(|reader| -> Batches<'_> {
            Box::new(
                reader.groups().flat_map(move |group| self.staying(reader.read(group, &schema), first + group.first)),
            )
        }))
    }

    /// Numbers the rows of a file from `first`, and gives those that have not been dropped.
    fn staying(
        &self,
        batches: Result<Batches<'static>>,
        mut first: u64,
    ) -> impl Iterator<Item = Result<RecordBatch>> + use<'_, 'a> {
        flattened(batches).map(move |records| {
            self.stop.check()?;
            let records = numbered(&records?, first)?;
            first += records.num_rows() as u64;
            without(records, &self.dropped)
        })
    }

    /// These columns, each once.
    fn columns<'n>(&self, names: impl IntoIterator<Item = &'n String>) -> Result<SchemaRef> {
        let mut places = Vec::new();
        for name in names {
            let at = self.schema.index_of(name)?;
            places.extend((!places.contains(&at)).then_some(at));
        }
        Ok(self.schema.project(&places)?.into())
    }

    /// The columns that the load writes for such a purpose.
    fn serving(&self, is_meant: impl Fn(Purpose) -> bool) -> Vec<String> {
        self.write.layout.written.iter().filter(|it| is_meant(it.purpose)).map(|it| it.column.name.clone()).collect()
    }

    /// Those that choose among a load's own rows for one key.
    fn ranks(&self) -> Vec<String> {
        let layout = &self.write.layout;
        self.sent(if layout.latest.is_empty() { &layout.watermark } else { &layout.latest })
    }

    /// Those of these that the load has values for.
    fn sent(&self, names: &[String]) -> Vec<String> {
        names.iter().filter(|name| self.write.layout.sent().any(|it| it.column.name == **name)).cloned().collect()
    }

    /// The rows of windows after the load's own, if a merge is to leave those alone.
    fn later(&self) -> Option<Range> {
        Range::of_load(self.write, self.write.keeps_rows_after?).ok().map(Range::later)
    }

    fn drop_range(&mut self, range: &Range) -> Result<()> {
        let schema = self.columns([&range.column])?;
        for (at, file) in self.files.iter().enumerate().filter(|(_, it)| range.may_hold_any(&it.stats, it.rows)) {
            if range.holds_all(&file.stats) {
                self.dropped.insert_range(self.numbers_of(at));
                continue;
            }
            let reader = Reader::open(file)?;
            let mut found = RoaringTreemap::new();
            for group in reader.groups().filter(|it| range.may_hold_any(&reader.stats(*it, &schema), it.rows)) {
                for records in self.staying(reader.read(group, &schema), self.numbers_of(at).start + group.first) {
                    let records = records?;
                    found.extend(range.holds(&records)?.values().set_indices().map(|row| numbers(&records)[row]));
                }
            }
            self.dropped |= found;
        }
        Ok(())
    }

    fn drop_all(&mut self) {
        for file in 0..self.files.len() {
            self.dropped.insert_range(self.numbers_of(file));
        }
    }
}

/// The values as a database compares them: Arrow tells -0 from 0, and one NaN from another.
fn comparable(array: &ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::Float32 => Arc::new(
            array
                .as_primitive::<Float32Type>()
                .unary::<_, Float32Type>(|it| if it.is_nan() { f32::NAN } else { it + 0.0 }),
        ),
        DataType::Float64 => Arc::new(
            array
                .as_primitive::<Float64Type>()
                .unary::<_, Float64Type>(|it| if it.is_nan() { f64::NAN } else { it + 0.0 }),
        ),
        _ => array.clone(),
    }
}

/// A batch with these columns, and its numbers.
fn narrowed(records: &RecordBatch, columns: &Schema) -> Result<RecordBatch> {
    conform(records, &with_numbers(columns))
}

fn with_numbers(columns: &Schema) -> SchemaRef {
    Arc::new(Schema::new(columns.fields().iter().cloned().chain([number_field().into()]).collect::<Vec<_>>()))
}
