//! `merge_overwrite`: drops the rows of the staged keys, or those that the watermark has read.
//!
//! A key may have any number of rows, so a bucket is not held in memory. It is read once to summarize each key, and
//! again to apply the result.

use std::collections::HashMap;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use ashore_core::rules::{self, is_comparable};
use ashore_core::system::{CREATED_AT, Purpose};
use ashore_core::watermark::Key;
use ashore_core::{Error, Result, counted};

use super::join::{Bucket, Encoder, Join, Old};
use super::sides::with_row_values;
use super::{Merge, numbers};
use crate::range::Range;

/// The ranges and columns that decide what happens to the rows of a key.
struct Rules {
    /// Encodes the columns by which the table's rows of a key may be newer than the staged ones.
    ranks: Option<Encoder>,
    /// The table's rows in this range never count as newer.
    unranked: Option<Range>,
    /// The load's window. The table's rows of a key must be all inside it or all outside it.
    window: Option<Range>,
    later: Option<Range>,
    /// The range that the watermark has read, which must not split the rows of a key either.
    read: Option<Range>,
    /// The audit columns that record a row's creation, with `CREATED_AT` first, and their encoder.
    creation: Option<(Vec<String>, Encoder)>,
    /// The range that `replace_by_watermark` replaces, whatever the keys. In that mode, `None` means every row.
    replaced: Option<Range>,
}

/// A summary of one key's staged rows, or of its rows in the table.
#[derive(Default)]
struct Side {
    rows: u64,
    newest: Option<Box<[u8]>>,
    /// How many of the rows have a watermark. `least` and `most` are the range of those watermarks.
    marked: u64,
    least: Option<Key>,
    most: Option<Key>,
}

#[derive(Default)]
struct Group {
    new: Side,
    old: Side,
    /// How many of the table's rows are in the load's window.
    in_window: u64,
    has_later: bool,
    created: Option<Box<[u8]>>,
}

impl Group {
    fn is_outranked(&self) -> bool {
        self.old.newest > self.new.newest
    }

    /// Whether the watermark range `read` covers only some of this key's rows. If a row is read again, the key's rows
    /// have not all moved to a later watermark. So if the table has rows of the key that are older than both the
    /// watermark and all incoming rows, the source still has them, and this load lacks them.
    fn is_cut_by(&self, read: &Range) -> bool {
        let new = &self.new;
        let old = &self.old;
        let is_old = new.least.as_ref().zip(old.most.as_ref()).is_some_and(|(new, old)| new <= old)
            || (old.marked < old.rows && new.marked < new.rows);
        let is_whole = new.least.is_some() && new.least == new.most && new.marked >= old.rows;
        let has_oldest = new.least.is_some() && new.least <= old.least;
        old.least.is_some() && !read.has(old.least.as_ref()) && is_old && !is_whole && !has_oldest
    }
}

type Groups = HashMap<Box<[u8]>, Group>;

fn holds(range: &Option<Range>, records: &RecordBatch) -> Result<impl Fn(usize) -> bool + use<>> {
    let found = range.as_ref().map(|range| range.holds(records)).transpose()?;
    Ok(move |row| found.as_ref().is_some_and(|found| found.value(row)))
}

impl Merge<'_> {
    /// Under `replace_by_watermark`, the columns that identify a row, if there are any. If an update moves a row into
    /// the replaced range, its old version is still in the table, outside that range, and these columns find it.
    pub(super) fn identity(&self) -> Option<Vec<String>> {
        let identity = [self.declared_key(), &self.write.source_key].into_iter().find(|it| !it.is_empty());
        identity.filter(|_| self.write.replaces_from_watermark()).map(<[_]>::to_vec)
    }

    pub(super) fn overwrite(&mut self) -> Result<()> {
        let write = self.write;
        let by_watermark = self.write.replaces_from_watermark();
        let identity = self.identity();
        let keys = identity.clone().unwrap_or_else(|| write.layout.keys.clone());
        if self.files.is_empty() {
            return Ok(());
        }
        let rules = self.rules(&keys, identity.is_some())?;
        let mut outside = 0;
        if !keys.is_empty() && self.staged.rows > 0 {
            let ranges =
                [&rules.unranked, &rules.window, &rules.later, &rules.read, &rules.replaced].into_iter().flatten();
            let ranks = self.ranks();
            let needed = keys.iter().chain(ranges.map(|range| &range.column));
            let columns =
                if rules.creation.is_some() { self.schema.clone() } else { self.columns(needed.chain(&ranks))? };
            let mut buckets = self.join(&Join { keys: &keys, columns, old: Old::Matching, within: None })?;
            while let Some(bucket) = buckets.next()? {
                let groups = self.summarize(&bucket, &buckets.encoder, &rules)?;
                self.take_groups(&bucket, (&buckets.encoder, &groups), &rules)?;
                for records in bucket.old.batches() {
                    let records = records?;
                    let encoded = buckets.encoder.encode(&records)?;
                    let is_replaced = holds(&rules.replaced, &records)?;
                    let comes_again = |row: &usize| {
                        groups.get(encoded.row(*row).data()).is_some_and(|it| !it.is_outranked() && !it.has_later)
                    };
                    let again = (0..records.num_rows()).filter(comes_again);
                    if by_watermark && identity.is_none() {
                        outside += again.filter(|row| rules.replaced.is_some() && !is_replaced(*row)).count();
                    } else {
                        self.mark_rows(Vec::new(), again.map(|row| numbers(&records)[row]).collect());
                    }
                }
            }
        }
        if outside > 0 {
            self.notices.push(format!("{}: {}", rules::kept_outside(&keys), counted(outside, "row")));
        }
        match &rules.replaced {
            Some(range) => self.drop_range(range)?,
            None if by_watermark => self.drop_all()?,
            None => {}
        }
        Ok(())
    }

    fn rules(&self, keys: &[String], has_identity: bool) -> Result<Rules> {
        let write = self.write;
        let layout = &self.write.layout;
        let encoder = |names: Vec<String>| (!names.is_empty()).then(|| Encoder::new(&self.schema, &names)).transpose();
        let mut created: Vec<_> =
            self.columns_for(|it| it == Purpose::Created).into_iter().filter(|it| !keys.contains(it)).collect();
        created.sort_by_key(|name| name != CREATED_AT);
        let creation = encoder(created.clone())?.filter(|_| created[0] == CREATED_AT).map(|encoder| (created, encoder));
        let mut rules =
            Rules { ranks: None, unranked: None, window: None, later: None, read: None, creation, replaced: None };
        let marked = layout.watermark.first().and_then(|name| layout.column(name)).zip(write.watermark_start.as_ref());
        if !write.replaces_from_watermark() {
            rules.ranks = encoder(self.sent(&layout.latest))?;
            rules.window = write.window.and_then(|it| Range::of_load(write, it).ok());
            rules.later = self.later();
            let marked = marked.filter(|(column, from)| {
                layout.watermark.len() == 1
                    && (from.ty.is_moment() || from.ty.is_number())
                    && is_comparable(column, from)
            });
            rules.read = marked.map(|(column, from)| Range::newer(column, from)).transpose()?;
            return Ok(rules);
        }
        rules.replaced = match (write.replaced(), marked) {
            (Some(window), _) => Some(Range::of_load(write, window)?),
            (None, Some((column, from))) if is_comparable(column, from) => Some(Range::newer(column, from)?),
            (None, Some((column, from))) => return Err(rules::incomparable(column, from)),
            (None, None) if write.watermark_start.is_some() => {
                return Err(Error::internal("a watermark has no column"));
            }
            (None, None) => None,
        };
        // An incoming row is skipped if the table has a newer row of its key outside the replaced range. Rows in the
        // run's later chunks do not count, since they may be about to be deleted.
        rules.unranked =
            write.remaining_range.map(|rest| Range::of_load(write, rest)).transpose()?.or(rules.replaced.clone());
        if write.deduplicates && has_identity && rules.unranked.is_some() {
            rules.ranks = encoder(self.ranks())?;
        }
        Ok(rules)
    }

    /// Summarizes the staged rows and the table's rows of each staged key.
    fn summarize(&self, bucket: &Bucket, keys: &Encoder, rules: &Rules) -> Result<Groups> {
        let mut groups = Groups::new();
        for (records, is_old) in
            bucket.new.batches().map(|it| (it, false)).chain(bucket.old.batches().map(|it| (it, true)))
        {
            let records = self.stop.check().and(records)?;
            let ranks = rules.ranks.as_ref().map(|it| it.encode(&records)).transpose()?;
            let created = rules.creation.as_ref().filter(|_| is_old).map(|(_, it)| it.encode(&records)).transpose()?;
            let mut marks =
                rules.read.as_ref().map(|read| read.keys(&records)).transpose()?.unwrap_or_default().into_iter();
            let is_unranked = holds(&rules.unranked, &records)?;
            let in_window = holds(&rules.window, &records)?;
            let is_later = holds(&rules.later, &records)?;
            for (row, key) in keys.encode(&records)?.iter().enumerate() {
                if !is_old && !groups.contains_key(key.data()) {
                    groups.insert(key.data().into(), Group::default());
                }
                let mark = marks.next().flatten();
                let Some(group) = groups.get_mut(key.data()) else { continue };
                let side = if is_old { &mut group.old } else { &mut group.new };
                side.rows += 1;
                side.marked += u64::from(mark.is_some());
                side.least = [side.least.take(), mark.clone()].into_iter().flatten().min();
                side.most = side.most.take().max(mark);
                let rank = ranks.as_ref().filter(|_| !(is_old && is_unranked(row))).map(|ranks| ranks.row(row).data());
                if rank > side.newest.as_deref() {
                    side.newest = rank.map(Into::into);
                }
                group.in_window += u64::from(is_old && in_window(row));
                group.has_later |= is_old && is_later(row);
                let has_time = || records.column_by_name(CREATED_AT).is_some_and(|times| times.is_valid(row));
                if let Some(own) = created.as_ref().filter(|_| has_time()).map(|created| created.row(row).data())
                    && group.created.as_deref().is_none_or(|first| own < first)
                {
                    group.created = Some(own.into());
                }
            }
        }
        Ok(groups)
    }

    /// Skips the staged rows of each key for which the table has newer rows. The other staged rows inherit the creation
    /// columns of their key. Fails if the window or the watermark splits a key.
    fn take_groups(&mut self, bucket: &Bucket, (keys, groups): (&Encoder, &Groups), rules: &Rules) -> Result<()> {
        for records in bucket.new.batches() {
            let records = records?;
            let mut skipped = Vec::new();
            let mut is_built = Vec::new();
            let mut creations = Vec::new();
            for (row, key) in keys.encode(&records)?.iter().enumerate() {
                let group = groups.get(key.data()).ok_or_else(|| Error::internal("a key has no group"))?;
                let cut = if group.is_outranked() {
                    None
                } else if (1..group.old.rows).contains(&group.in_window) {
                    Some("the range")
                } else if !group.has_later && rules.read.as_ref().is_some_and(|read| group.is_cut_by(read)) {
                    Some("the watermark")
                } else {
                    None
                };
                if let Some(what) = cut {
                    return Err(with_row_values(
                        rules::cut_group(self.write, what),
                        &records,
                        row,
                        &self.write.layout.keys,
                    ));
                }
                let gives_way = group.is_outranked() || group.has_later;
                let created = group.created.as_ref().filter(|_| !gives_way);
                if gives_way || created.is_some() {
                    skipped.push(numbers(&records)[row]);
                }
                is_built.push(created.is_some());
                creations.extend(created);
            }
            self.mark_rows(skipped, Vec::new());
            if !creations.is_empty()
                && let Some((names, encoder)) = &rules.creation
            {
                let (schema, mut arrays, _) =
                    filter_record_batch(&records, &BooleanArray::from(is_built))?.into_parts();
                let parser = encoder.converter.parser();
                for (name, array) in
                    names.iter().zip(encoder.converter.convert_rows(creations.iter().map(|it| parser.parse(it)))?)
                {
                    arrays[schema.index_of(name)?] = array;
                }
                self.built.push(RecordBatch::try_new(schema, arrays)?)?;
            }
        }
        Ok(())
    }
}
