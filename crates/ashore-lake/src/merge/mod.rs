//! The write modes. Each decides which staged rows are added and which of the table's rows are dropped. None writes a
//! file.
//!
//! Every row has a number. For a staged row it is the position in the load. For a table row it combines the index
//! of its file with its position in the file. A merge's result is sets of row numbers, plus the few rows that it builds
//! from parts of others.

mod append;
mod built;
mod deletes;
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
use crate::read::{Batches, Group, Reader, flattened};
use crate::spool::Spool;
use crate::table::DataFile;

/// How many low bits of a table row's number hold its position in its file.
const ROW_BITS: u32 = 40;
/// The number of a built row that takes nothing from a staged row.
const NO_STAGED_ROW: u64 = u64::MAX;
/// The number of the first key that came without a row. All staged rows are below it.
pub const FIRST_KEY: u64 = 1 << 62;

/// The row number column, which is the last of a numbered batch. Its empty name cannot clash with a table's column.
fn number_field() -> Field {
    Field::new("", DataType::UInt64, true)
}

pub fn numbered(records: &RecordBatch, first: u64) -> Result<RecordBatch> {
    let numbers: ArrayRef = Arc::new(UInt64Array::from_iter_values(first..first + records.num_rows() as u64));
    let fields = records.schema_ref().fields().iter().cloned().chain([number_field().into()]);
    let arrays = records.columns().iter().cloned().chain([numbers]).collect();
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields.collect::<Vec<_>>())), arrays)?)
}

pub fn numbers(records: &RecordBatch) -> &[u64] {
    let last = records.columns().last().and_then(|array| array.as_primitive_opt::<UInt64Type>());
    last.map_or(&[], |numbers| numbers.values())
}

/// The rows of a numbered batch whose numbers are not in `gone`.
pub fn without(records: RecordBatch, gone: &RoaringTreemap) -> Result<RecordBatch> {
    if gone.is_empty() {
        return Ok(records);
    }
    let kept: Vec<bool> = numbers(&records).iter().map(|number| !gone.contains(*number)).collect();
    Ok(filter_record_batch(&records, &BooleanArray::from(kept))?)
}

/// The sets of columns whose uniqueness the load must check, because its write mode does not guarantee it.
pub fn unique_sets(write: &TableWrite) -> Vec<&[String]> {
    let layout = &write.layout;
    let mut sets = Vec::<&[String]>::new();
    let is_merged = matches!(write.op, WriteOp::Merge | WriteOp::Scd2);
    let indexes = layout.indexes.iter().filter(|index| index.unique).map(|index| &index.columns);
    for set in [&layout.unique_key, &layout.primary_key].into_iter().chain(indexes) {
        let is_guaranteed = (is_merged && same_set(set, &layout.unique_key)) || sets.iter().any(|it| same_set(it, set));
        if !set.is_empty() && !is_guaranteed {
            sets.push(set);
        }
    }
    sets
}

pub struct Merge<'a> {
    write: &'a TableWrite,
    /// The table's columns after the load, followed by those that the load only carries. All are nullable here.
    schema: SchemaRef,
    /// The table's files that take part in the merge. A full reload has none.
    files: &'a [DataFile],
    /// The load's rows, with row numbers.
    staged: &'a Spool,
    stop: &'a Stop,
    /// The keys of `Transaction::write_keys`, numbered from `FIRST_KEY`.
    keys: &'a Spool,
    /// The staged rows that are not written as they are: they are left out, or replaced by a built row.
    skipped: RoaringTreemap,
    /// The table's rows that are deleted or replaced.
    dropped: RoaringTreemap,
    /// The dropped rows that a written row is a new version of.
    replaced: RoaringTreemap,
    /// The new rows that the merge has built from staged rows.
    built: Spool,
    /// The new versions of replaced rows that the merge has built.
    updates: Spool,
    /// Whether every new version of a row must be in `updates`. Otherwise a staged row may stand for it.
    tracks_rows: bool,
    updated: u64,
    soft_deleted: u64,
    /// The staged rows that are left out before the write mode runs: bad rows, and those that a staging table that
    /// upserts would have overwritten.
    pub collapsed: RoaringTreemap,
    /// The error of each bad staged row, by row number. If there is any, the rest of the result is invalid.
    pub bad_rows: BTreeMap<u64, Error>,
    pub notices: Vec<String>,
    /// See `TableWrite::followed`.
    pub vacated: Vec<ashore_core::window::Window>,
}

impl<'a> Merge<'a> {
    /// Runs the load's write mode. `refused` has the staged rows that are already known to be bad.
    pub fn run(
        write: &'a TableWrite,
        (schema, tracks_rows): (SchemaRef, bool),
        (files, staged, keys): (&'a [DataFile], &'a Spool, &'a Spool),
        refused: &RoaringTreemap,
        stop: &'a Stop,
    ) -> Result<Self> {
        let (dropped, replaced, built, updates, updated, collapsed, bad_rows, notices) = Default::default();
        let skipped = refused.clone();
        let mut this = Self {
            write,
            schema,
            files,
            staged,
            keys,
            stop,
            skipped,
            soft_deleted: 0,
            dropped,
            replaced,
            built,
            updates,
            tracks_rows,
            updated,
            collapsed,
            bad_rows,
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
        if let Some(overlap) = &write.overlap {
            this.skip_present(overlap)?;
        }
        for followed in write.followed.iter().filter(|followed| !followed.only_deletes) {
            this.find_vacated(followed)?;
        }
        match write.op {
            WriteOp::Merge => {
                let gone = this.find_deleted()?;
                this.upsert(true)?;
                this.delete(gone)?;
            }
            WriteOp::Scd2 => this.merge_history()?,
            _ if write.overwrites() => this.overwrite()?,
            _ => {
                if let Some(window) = write.replaced() {
                    this.drop_range(&Range::of_load(write, window)?)?;
                }
            }
        }
        if this.bad_rows.is_empty() {
            this.mark_duplicates(&unique_sets(write))?;
        }
        Ok(this)
    }

    /// The merge's row counts. `read` is not set, and rows that bypassed staging are not counted.
    pub fn rows(&self) -> Rows {
        let mut rows = Rows::default();
        rows.inserted = self.staged.rows - self.skipped.len() + self.built_rows() - self.replaced.len();
        rows.updated = self.updated;
        rows.deleted = self.dropped.len() - self.replaced.len() + self.soft_deleted;
        rows
    }

    fn built_rows(&self) -> u64 {
        self.built.rows + self.updates.rows
    }

    /// The staged rows that are not skipped, and then the built rows that replace none.
    fn inserts(&self) -> Batches<'_> {
        Box::new(self.staged.batches().map(|records| without(records?, &self.skipped)).chain(self.built.batches()))
    }

    pub fn rows_to_write(&self) -> Batches<'_> {
        Box::new(self.inserts().chain(self.updates.batches()))
    }

    /// The changed rows, by the words of Delta's change feed. The merge must track rows.
    pub fn changes(&self) -> [(&'static str, Batches<'_>); 4] {
        [
            ("insert", self.inserts()),
            ("delete", self.table_rows(&self.dropped - &self.replaced)),
            ("update_preimage", self.table_rows(self.replaced.clone())),
            ("update_postimage", Box::new(self.updates.batches())),
        ]
    }

    fn numbers_of(&self, file: usize) -> std::ops::Range<u64> {
        let first = (file as u64) << ROW_BITS;
        first..first + self.files[file].rows
    }

    /// How many rows of this file are deleted or replaced.
    pub fn dropped_from(&self, file: usize) -> u64 {
        let numbers = self.numbers_of(file);
        let below = |number: u64| number.checked_sub(1).map_or(0, |it| self.dropped.rank(it));
        below(numbers.end) - below(numbers.start)
    }

    /// The positions in this file of the rows that are deleted or replaced.
    pub fn dropped_positions(&self, file: usize) -> RoaringTreemap {
        positions(&self.dropped, file)
    }

    /// Whether the merge has dropped every row that the file had left.
    pub fn empties(&self, file: usize) -> Result<bool> {
        let dropped = self.dropped_from(file);
        Ok(dropped > 0 && dropped == self.files[file].live_rows()?)
    }

    /// The rows of this file that stay as they are.
    pub fn kept(&self, file: usize, schema: &SchemaRef) -> Batches<'_> {
        let schema = schema.clone();
        flattened(self.empties(file).and_then(|is_emptied| -> Result<Batches<'_>> {
            if is_emptied {
                return Ok(Box::new(std::iter::empty()));
            }
            let reader = Reader::open(&self.files[file])?;
            Ok(Box::new(
                reader.groups().flat_map(move |group| self.surviving_rows((file, &reader, group), &schema, None)),
            ))
        }))
    }

    /// The numbered rows of a row group that have not been dropped. See `Reader::read_numbered` for `only`.
    fn surviving_rows(
        &self,
        (file, reader, group): (usize, &Reader, Group),
        schema: &Schema,
        only: Option<&RoaringTreemap>,
    ) -> impl Iterator<Item = Result<RecordBatch>> + use<'_, 'a> {
        let batches = flattened(reader.read_numbered(group, schema, self.numbers_of(file).start, only));
        batches.map(|records| without(self.stop.check().and(records)?, &self.dropped))
    }

    /// The table's rows that have these numbers.
    fn table_rows(&self, numbers: RoaringTreemap) -> Batches<'a> {
        let Self { files, stop, .. } = *self;
        let schema = self.schema.clone();
        let of_file = move |file: usize| -> Result<Batches<'a>> {
            let only = positions(&numbers, file);
            if only.is_empty() {
                return Ok(Box::new(std::iter::empty()));
            }
            let reader = Reader::open(&files[file])?;
            let schema = schema.clone();
            Ok(Box::new(
                reader.groups().flat_map(move |group| flattened(reader.read_numbered(group, &schema, 0, Some(&only)))),
            ))
        };
        Box::new(
            (0..files.len()).flat_map(move |file| flattened(of_file(file))).map(|records| stop.check().and(records)),
        )
    }

    /// A schema of the named columns, without duplicates.
    fn columns<'n>(&self, names: impl IntoIterator<Item = &'n String>) -> Result<SchemaRef> {
        let mut places = Vec::new();
        for name in names {
            let at = self.schema.index_of(name)?;
            if !places.contains(&at) {
                places.push(at);
            }
        }
        Ok(self.schema.project(&places)?.into())
    }

    /// The names of the written columns whose purpose satisfies `is_meant`.
    fn columns_for(&self, is_meant: impl Fn(Purpose) -> bool) -> Vec<String> {
        self.write.layout.written.iter().filter(|it| is_meant(it.purpose)).map(|it| it.column.name.clone()).collect()
    }

    /// The columns that decide which of the load's rows for one key is the newest.
    fn ranks(&self) -> Vec<String> {
        let layout = &self.write.layout;
        self.sent(if layout.latest.is_empty() { &layout.watermark } else { &layout.latest })
    }

    /// The columns among `names` that the load has values for.
    fn sent(&self, names: &[String]) -> Vec<String> {
        names.iter().filter(|name| self.write.layout.sent().any(|it| it.column.name == **name)).cloned().collect()
    }

    /// The range after the window `keeps_rows_after`, whose rows a merge must leave alone. `None` if there is no such
    /// range.
    fn later(&self) -> Option<Range> {
        Range::of_load(self.write, self.write.keeps_rows_after?).ok().map(Range::later)
    }

    fn drop_range(&mut self, range: &Range) -> Result<()> {
        let schema = self.columns([&range.column])?;
        for (at, file) in self.files.iter().enumerate().filter(|(_, it)| range.may_hold_any(&it.stats, it.rows)) {
            if range.holds_all(&file.stats) {
                self.drop_file(at)?;
                continue;
            }
            let reader = Reader::open(file)?;
            let mut found = RoaringTreemap::new();
            for group in reader.groups().filter(|it| range.may_hold_any(&reader.stats(*it, &schema), it.rows)) {
                for records in self.surviving_rows((at, &reader, group), &schema, None) {
                    let records = records?;
                    found.extend(range.holds(&records)?.values().set_indices().map(|row| numbers(&records)[row]));
                }
            }
            self.dropped |= found;
        }
        Ok(())
    }

    fn drop_file(&mut self, file: usize) -> Result<()> {
        let numbers = self.numbers_of(file);
        self.dropped.insert_range(numbers.clone());
        for position in self.files[file].deleted()?.iter() {
            self.dropped.remove(numbers.start + position);
        }
        Ok(())
    }

    fn drop_all(&mut self) -> Result<()> {
        (0..self.files.len()).try_for_each(|file| self.drop_file(file))
    }
}

/// The positions in one file of the table rows that have these numbers.
fn positions(numbers: &RoaringTreemap, file: usize) -> RoaringTreemap {
    const SHIFT: u32 = ROW_BITS - 32;
    let own = numbers.bitmaps().filter(|(high, _)| (high >> SHIFT) as usize == file);
    RoaringTreemap::from_bitmaps(own.map(|(high, low)| (high & ((1 << SHIFT) - 1), low.clone())))
}

/// Normalizes floats so that they compare as in a database. Arrow tells -0 from 0, and one NaN from another.
pub fn comparable(array: &ArrayRef) -> ArrayRef {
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

/// Projects a numbered batch to these columns and its row numbers.
fn narrowed(records: &RecordBatch, columns: &Schema) -> Result<RecordBatch> {
    conform(records, &with_numbers(columns))
}

pub fn with_numbers(columns: &Schema) -> SchemaRef {
    Arc::new(Schema::new(columns.fields().iter().cloned().chain([number_field().into()]).collect::<Vec<_>>()))
}
