//! `merge_overwrite`: drops the rows of the staged keys, or those that the watermark has read.
//!
//! A key may have any number of rows, so a bucket is not held: it is read once to sum up each key, and again to act.

use std::collections::HashMap;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use ashore_core::rules::{self, is_comparable};
use ashore_core::system::{CREATED_AT, Purpose};
use ashore_core::watermark::Key;
use ashore_core::{Error, Result, counted};

use super::join::{Bucket, Encoder, Join, Old};
use super::sides::showing;
use super::{Merge, numbers};
use crate::range::Range;

/// What is looked at in the rows of a key.
struct Rules {
    /// By which the table's rows of a key may be newer than the staged ones.
    ranks: Option<Encoder>,
    /// The table's rows in this range are not among those.
    unranked: Option<Range>,
    /// The load's window, which must not cut through a key.
    window: Option<Range>,
    later: Option<Range>,
    /// What the watermark has read, which must not either.
    read: Option<Range>,
    /// The columns that say how a row was created, from the time on.
    creation: Option<(Vec<String>, Encoder)>,
    /// What `replace_by_watermark` replaces, in any case. `None` if that is every row.
    replaced: Option<Range>,
}

/// The rows of one key on one side.
#[derive(Default)]
struct Side {
    rows: u64,
    newest: Option<Box<[u8]>>,
    /// How many have a watermark, and the least and the greatest.
    marked: u64,
    least: Option<Key>,
    most: Option<Key>,
}

#[derive(Default)]
struct Group {
    new: Side,
    old: Side,
    /// Of the table's rows.
    in_window: u64,
    has_later: bool,
    created: Option<Box<[u8]>>,
}

impl Group {
    fn is_outranked(&self) -> bool {
        self.old.newest > self.new.newest
    }

    /// A row that is read again shows that its group has not moved on as a whole. If the table has rows of that group
    /// from before the watermark and before all that have come, the source has them too, and this load lacks them.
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
    /// A row whose watermark has moved into the range has its old self outside it, which these columns find.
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
                let groups = self.sum_up(&bucket, &buckets.encoder, &rules)?;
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
                        self.note(Vec::new(), again.map(|row| numbers(&records)[row]).collect());
                    }
                }
            }
        }
        self.notices
            .extend((outside > 0).then(|| format!("{}: {}", rules::kept_outside(&keys), counted(outside, "row"))));
        match &rules.replaced {
            Some(range) => self.drop_range(range)?,
            None if by_watermark => self.drop_all(),
            None => {}
        }
        Ok(())
    }

    fn rules(&self, keys: &[String], has_identity: bool) -> Result<Rules> {
        let write = self.write;
        let layout = &self.write.layout;
        let encoder = |names: Vec<String>| (!names.is_empty()).then(|| Encoder::new(&self.schema, &names)).transpose();
        let mut created: Vec<_> =
            self.serving(|it| it == Purpose::Created).into_iter().filter(|it| !keys.contains(it)).collect();
        created.sort_by_key(|name| name != CREATED_AT);
        let creation = encoder(created.clone())?.filter(|_| created[0] == CREATED_AT).map(|encoder| (created, encoder));
        let mut rules =
            Rules { ranks: None, unranked: None, window: None, later: None, read: None, creation, replaced: None };
        let marked = layout.watermark.first().and_then(|name| layout.column(name)).zip(write.from.as_ref());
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
            (None, None) if write.from.is_some() => return Err(Error::internal("a watermark has no column")),
            (None, None) => None,
        };
        // The newest row of a key in the range gives way to a newer one that the table has outside it. A row in a chunk
        // that is still to come may be about to go.
        rules.unranked = write.rest.map(|rest| Range::of_load(write, rest)).transpose()?.or(rules.replaced.clone());
        if write.deduplicates && has_identity && rules.unranked.is_some() {
            rules.ranks = encoder(self.ranks())?;
        }
        Ok(rules)
    }

    /// The groups of the staged keys.
    fn sum_up(&self, bucket: &Bucket, keys: &Encoder, rules: &Rules) -> Result<Groups> {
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
                let (mark, Some(group)) = (marks.next().flatten(), groups.get_mut(key.data())) else { continue };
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

    /// Skips the staged groups that give way, and gives the others the time at which their key was created.
    fn take_groups(&mut self, bucket: &Bucket, (keys, groups): (&Encoder, &Groups), rules: &Rules) -> Result<()> {
        for records in bucket.new.batches() {
            let records = records?;
            let mut skipped = Vec::new();
            let mut is_made = Vec::new();
            let mut creations = Vec::new();
            for (row, key) in keys.encode(&records)?.iter().enumerate() {
                let group = groups.get(key.data()).ok_or_else(|| Error::internal("a key has no group"))?;
                let cut = match () {
                    () if group.is_outranked() => None,
                    () if (1..group.old.rows).contains(&group.in_window) => Some("the range"),
                    () => rules
                        .read
                        .as_ref()
                        .filter(|read| !group.has_later && group.is_cut_by(read))
                        .map(|_| "the watermark"),
                };
                if let Some(what) = cut {
                    return Err(showing(rules::cut_group(self.write, what), &records, row, &self.write.layout.keys));
                }
                let gives_way = group.is_outranked() || group.has_later;
                let created = group.created.as_ref().filter(|_| !gives_way);
                skipped.extend((gives_way || created.is_some()).then(|| numbers(&records)[row]));
                is_made.push(created.is_some());
                creations.extend(created);
            }
            self.note(skipped, Vec::new());
            if let Some((names, encoder)) = rules.creation.as_ref().filter(|_| !creations.is_empty()) {
                let (schema, mut arrays, _) = filter_record_batch(&records, &BooleanArray::from(is_made))?.into_parts();
                let parser = encoder.converter.parser();
                for (name, array) in
                    names.iter().zip(encoder.converter.convert_rows(creations.iter().map(|it| parser.parse(it)))?)
                {
                    arrays[schema.index_of(name)?] = array;
                }
                self.made.push(RecordBatch::try_new(schema, arrays)?)?;
            }
        }
        Ok(())
    }
}
