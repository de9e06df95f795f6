//! Brings the staged rows and the table's rows of each key together, in buckets that fit in memory.
//!
//! A file or a row group is not read if its bounds rule out every staged key. Otherwise its keys are read, and then the
//! other columns of just those rows whose key may be staged.

use std::collections::{BTreeSet, HashSet};

use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_row::{RowConverter, Rows, SortField};
use arrow_schema::{Schema, SchemaRef};
use ashore_core::Result;
use ashore_core::watermark::Key;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::upsert::number_set;
use super::{Merge, comparable, narrowed, numbers, with_numbers};
use crate::range::Range;
use crate::read::{Batches, Reader, pipe};
use crate::spool::{Spool, scatter, spools};
use crate::stats::{Stat, Stats, keys};

/// The most buckets that one pass fills. Each may have two files open.
const MAX_BUCKETS: u64 = 64;
/// The memory that a row takes in a bucket, besides its values.
const ROW_BYTES: u64 = 48;
/// The least size of the Bloom filter, so that a few keys match almost none of a large table's rows.
const MIN_WORDS: usize = 4096;
/// Up to this many staged values of a column are looked for one by one in a file's bounds.
const MAX_LISTED_VALUES: usize = 1000;

/// Encodes the values of some columns as bytes that compare as the values do. NULL sorts first.
pub struct Encoder {
    names: Vec<String>,
    pub converter: RowConverter,
}

impl Encoder {
    pub fn new(schema: &Schema, names: &[String]) -> Result<Self> {
        let field = |name: &String| Ok(SortField::new(schema.field_with_name(name)?.data_type().clone()));
        let converter = RowConverter::new(names.iter().map(field).collect::<Result<_>>()?)?;
        Ok(Self { names: names.to_vec(), converter })
    }

    pub fn arrays(&self, records: &RecordBatch) -> Vec<ArrayRef> {
        self.names.iter().filter_map(|name| records.column_by_name(name)).map(comparable).collect()
    }

    pub fn encode(&self, records: &RecordBatch) -> Result<Rows> {
        Ok(self.converter.convert_columns(&self.arrays(records))?)
    }

    fn hashes(&self, records: &RecordBatch, seed: u64) -> Result<Vec<u64>> {
        Ok(self.encode(records)?.iter().map(|row| xxh3_64_with_seed(row.data(), seed)).collect())
    }
}

/// Which of the table's rows a join takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Old {
    None,
    /// At least the rows that have a staged key.
    Matching,
    All,
}

pub struct Join<'a> {
    pub keys: &'a [String],
    /// The columns to read, which include the keys.
    pub columns: SchemaRef,
    pub old: Old,
    /// Rows outside this range are left out, on both sides.
    pub within: Option<&'a Range>,
}

/// The staged rows (`new`) and the table's rows (`old`) of some keys, with row numbers. Staged rows keep their order.
#[derive(Default)]
pub struct Bucket {
    pub new: Spool,
    pub old: Spool,
}

/// A summary of the staged keys, which rules out files, row groups and rows of the table.
struct KeyBloomFilter {
    /// The bits of a Bloom filter over the keys' hashes.
    words: Vec<u64>,
    /// The name and the values of each key column. `None` if the column's type has no bounds.
    columns: Vec<(String, Option<Values>)>,
}

/// The staged values of one key column.
#[derive(Default)]
struct Values {
    /// All distinct values, or only the minimum and the maximum once `are_many` is set.
    some: BTreeSet<Key>,
    are_many: bool,
    has_null: bool,
}

impl Values {
    /// Returns `None` if the array's type has no bounds.
    fn add(&mut self, array: &ArrayRef) -> Option<()> {
        let key = keys(array)?;
        self.has_null |= array.null_count() > 0;
        let all = (0..array.len()).filter_map(&*key);
        if self.are_many || array.len() > MAX_LISTED_VALUES {
            self.are_many = true;
            self.some.extend(all.clone().min().into_iter().chain(all.max()));
        } else {
            self.some.extend(all);
        }
        self.are_many |= self.some.len() > MAX_LISTED_VALUES;
        if self.are_many {
            self.some = [self.some.pop_first(), self.some.pop_last()].into_iter().flatten().collect();
        }
        Some(())
    }

    fn may_be_in(&self, stat: &Stat) -> bool {
        let is_inside = match self.some.first().zip(self.some.last()) {
            Some((least, most)) if self.are_many => !stat.is_below(least) && !stat.is_above(most, false),
            _ => self.some.iter().any(|value| !stat.is_below(value) && !stat.is_above(value, false)),
        };
        is_inside || (self.has_null && stat.nulls != Some(0))
    }
}

impl KeyBloomFilter {
    fn bits(&self, hash: u64) -> (usize, u64) {
        let bits = [8, 14, 20, 26].into_iter().fold(0, |bits, shift| bits | 1 << (hash >> shift & 63));
        ((hash >> 32) as usize % self.words.len(), bits)
    }

    fn add(&mut self, records: &RecordBatch, hashes: &[u64]) {
        for hash in hashes {
            let (word, bits) = self.bits(*hash);
            self.words[word] |= bits;
        }
        for (name, values) in &mut self.columns {
            if values.as_mut().zip(records.column_by_name(name)).and_then(|(values, array)| values.add(array)).is_none()
            {
                *values = None;
            }
        }
    }

    fn may_have(&self, hash: u64) -> bool {
        let (word, bits) = self.bits(hash);
        self.words[word] & bits == bits
    }

    fn may_be_in(&self, stats: &Stats) -> bool {
        self.columns
            .iter()
            .all(|(name, values)| values.as_ref().zip(stats.get(name)).is_none_or(|(own, stat)| own.may_be_in(stat)))
    }
}

impl Merge<'_> {
    pub(super) fn join(&self, join: &Join<'_>) -> Result<Buckets> {
        self.join_rows(join, &Spool::default())
    }

    /// As `join`, where the keys that came without rows count as staged rows.
    pub(super) fn join_with_keys(&self, join: &Join<'_>) -> Result<Buckets> {
        self.join_rows(join, self.keys)
    }

    fn join_rows(&self, join: &Join<'_>, more: &Spool) -> Result<Buckets> {
        let encoder = Encoder::new(&self.schema, join.keys)?;
        let budget = self.write.memory as u64 / 8;
        let rows = self.staged.rows + self.built_rows() + more.rows;
        let has_old = join.old != Old::None && !self.files.is_empty();
        // The columns that no staged row has are added only when a bucket is read, since they may be thousands.
        let sent: HashSet<_> = self.write.layout.sent().map(|it| &it.column.name).chain(join.keys).collect();
        let names = join.columns.fields().iter().map(|field| field.name());
        let staged_columns = self.columns(names.filter(|name| self.built_rows() > 0 || sent.contains(name)))?;
        let share = self.staged.bytes * (staged_columns.fields().len() as u64 + 1) / (sent.len() as u64 + 1);
        let count =
            ((share + rows * ROW_BYTES) * (1 + u64::from(has_old)) * 5 / 4 / budget + 1).min(MAX_BUCKETS) as usize;
        let mut new = spools(count);
        let mut old = spools(count);
        let words = vec![0; if has_old { (rows / 4).min(budget / 8) as usize + MIN_WORDS } else { 1 }];
        let mut bloom_filter = KeyBloomFilter {
            words,
            columns: join.keys.iter().map(|name| (name.clone(), Some(Values::default()))).collect(),
        };
        let inside = |records: RecordBatch| match join.within {
            Some(range) => Ok(arrow_select::filter::filter_record_batch(&records, &range.holds(&records)?)?),
            None => Result::<_>::Ok(records),
        };
        pipe(
            Box::new(
                self.rows_to_write()
                    .chain(more.batches())
                    .map(|records| narrowed(&inside(narrowed(&records?, &join.columns)?)?, &staged_columns)),
            ),
            |records| {
                self.stop.check()?;
                let hashes = encoder.hashes(&records, 0)?;
                if has_old {
                    bloom_filter.add(&records, &hashes);
                }
                scatter(&records, hashes.into_iter().enumerate(), &mut new)
            },
        )?;

        let takes_all = join.old == Old::All;
        if has_old && (takes_all || new.iter().any(|spool| spool.rows > 0)) {
            let may_hold = |stats: &Stats, rows| {
                takes_all
                    || (bloom_filter.may_be_in(stats)
                        && join.within.is_none_or(|range| range.may_hold_any(stats, rows)))
            };
            let is_wanted = |hash: u64| takes_all || bloom_filter.may_have(hash);
            for at in (0..self.files.len()).filter(|at| may_hold(&self.files[*at].stats, self.files[*at].rows)) {
                let batches = self.candidates(at, join, &encoder, &may_hold, &is_wanted);
                pipe(batches?, |records| {
                    let records = inside(records)?;
                    let hashes = encoder.hashes(&records, 0)?.into_iter().enumerate();
                    scatter(&records, hashes.filter(|(_, hash)| is_wanted(*hash)), &mut old)
                })?;
            }
        }
        let rest = new.into_iter().zip(old).map(|(new, old)| (Bucket { new, old }, 1)).collect();
        Ok(Buckets {
            rest,
            encoder,
            budget,
            schema: with_numbers(&join.columns),
            staged_schema: with_numbers(&staged_columns),
        })
    }

    /// Reads the row groups of a file that may have a wanted key, without the rows that have been dropped.
    fn candidates(
        &self,
        file: usize,
        join: &Join<'_>,
        encoder: &Encoder,
        may_hold: &dyn Fn(&Stats, u64) -> bool,
        is_wanted: &dyn Fn(u64) -> bool,
    ) -> Result<Batches<'_>> {
        if self.empties(file)? {
            return Ok(Box::new(std::iter::empty()));
        }
        let reader = Reader::open(&self.files[file])?;
        let keys = self.columns(join.keys)?;
        let stated = self.columns(join.keys.iter().chain(join.within.map(|range| &range.column)))?;
        let mut groups = Vec::new();
        for group in reader.groups().filter(|group| may_hold(&reader.stats(*group, &stated), group.rows)) {
            // If the join needs only the keys, or all rows, reading the keys ahead would save nothing.
            if keys.fields().len() == join.columns.fields().len() || join.old == Old::All {
                groups.push((group, None));
                continue;
            }
            let mut wanted = Vec::new();
            for records in reader.read_numbered(group, &keys, 0, None)? {
                let records = self.stop.check().and(records)?;
                let rows = encoder.hashes(&records, 0)?.into_iter().zip(numbers(&records));
                wanted.extend(rows.filter(|(hash, _)| is_wanted(*hash)).map(|(_, position)| *position));
            }
            groups.push((group, Some(number_set(wanted))));
        }
        let columns = join.columns.clone();
        Ok(Box::new(
            groups
                .into_iter()
                .flat_map(move |(group, only)| self.surviving_rows((file, &reader, group), &columns, only.as_ref())),
        ))
    }
}

pub struct Buckets {
    /// The remaining buckets, each with the hash seed that would split it. The seed is 0 if splitting did not help.
    rest: Vec<(Bucket, u64)>,
    pub encoder: Encoder,
    budget: u64,
    /// The schema of the buckets' batches.
    pub schema: SchemaRef,
    /// The part of that schema in which the staged rows are spooled.
    pub staged_schema: SchemaRef,
}

impl Buckets {
    /// The next bucket. It fits the memory budget, unless the rows of a single key exceed that.
    pub fn next(&mut self) -> Result<Option<Bucket>> {
        let size = |it: &Bucket| it.new.bytes + it.old.bytes + (it.new.rows + it.old.rows) * ROW_BYTES;
        while let Some((mut bucket, seed)) = self.rest.pop() {
            if size(&bucket) == 0 {
                continue;
            } else if size(&bucket) <= self.budget || seed == 0 {
                bucket.new.widened_to = Some(self.schema.clone());
                return Ok(Some(bucket));
            }
            let count = (size(&bucket) * 5 / 4 / self.budget + 1).clamp(4, MAX_BUCKETS) as usize;
            let split = |spool: &Spool| {
                let mut parts = spools(count);
                for records in spool.batches() {
                    let records = records?;
                    scatter(&records, self.encoder.hashes(&records, seed)?.into_iter().enumerate(), &mut parts)?;
                }
                Result::<_>::Ok(parts)
            };
            let parts = split(&bucket.new)?.into_iter().zip(split(&bucket.old)?).map(|(new, old)| Bucket { new, old });
            let rows = bucket.new.rows + bucket.old.rows;
            let is_stuck = |part: &Bucket| part.new.rows + part.old.rows == rows;
            for part in parts {
                let next_seed = if is_stuck(&part) { 0 } else { seed + 1 };
                self.rest.push((part, next_seed));
            }
        }
        Ok(None)
    }
}
