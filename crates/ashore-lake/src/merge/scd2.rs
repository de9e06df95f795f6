//! `scd2`: merges staged versions into the history of their key.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, Scalar as One, StringArray, new_null_array};
use arrow_row::{OwnedRow, Row, Rows};
use arrow_select::zip::zip;
use ashore_core::layout::TableColumn;
use ashore_core::system::{UPDATED_AT, UPDATED_BY};
use ashore_core::watermark::Scalar;
use ashore_core::window::Axis;
use ashore_core::{Result, rules};

use super::join::{Encoder, Join, Old};
use super::sides::{BuiltRow, Order, Sides, with_row_values};
use super::upsert::Update;
use super::{Merge, narrowed, numbers};
use crate::convert::converted;

/// A version as the load leaves it.
#[derive(Clone, Copy)]
struct Version<'a> {
    rows: BuiltRow,
    start: Row<'a>,
    end: Option<Row<'a>>,
    /// Whether the version is already in the table, and its period has changed.
    is_touched: bool,
}

/// The settings that all keys share.
struct History {
    /// The name of the column with the period's end.
    to: String,
    /// The name of the column that flags the current version.
    current: String,
    times: Encoder,
    /// NULL, as `times` encodes it.
    no_time: OwnedRow,
    /// Under `scd2_missing: close`, the candidate end times for an absent key, in order of preference.
    closings: Option<Vec<OwnedRow>>,
}

/// Merges the histories of one bucket's keys, and collects the result.
struct HistoryMerger<'a> {
    history: &'a History,
    /// The starts of the staged rows, and the starts and the ends of the table's.
    times: &'a [Rows; 3],
    newer: Order,
    update: Update,
    tracked: Option<Tracked>,
    built: Vec<Version<'a>>,
    skipped: Vec<usize>,
    late: Vec<usize>,
    updated: u64,
}

/// Compares rows in the tracked columns.
struct Tracked {
    new_with_new: Order,
    new_with_old: Order,
    /// For each tracked column: a comparator of staged rows, a comparator of a staged row with a table row, and the
    /// table's values if the column was added after older versions were loaded.
    each: Vec<(Order, Order, Option<ArrayRef>)>,
}

impl Merge<'_> {
    /// The value of a column for this text, in the column's type.
    fn constant(&self, name: &str, text: &str) -> Result<ArrayRef> {
        converted(&(Arc::new(StringArray::from(vec![text])) as ArrayRef), self.schema.field_with_name(name)?)
    }

    /// The run's time, as text in the column's type. `None` unless the column has dates or timestamps.
    fn clock(&self, column: &TableColumn) -> Option<String> {
        let ty = Some(column.stored.ty).filter(|ty| ty.is_moment())?;
        Scalar::parse(&Axis::Time.text(self.write.now), ty).ok().map(|now| now.text)
    }

    /// The shared settings, and the name of the column with the period's start.
    fn history(&self) -> Result<(History, String)> {
        let [from, to, current] = rules::period(self.write)?;
        let times = Encoder::new(&self.schema, std::slice::from_ref(&from.name))?;
        let time =
            |array: ArrayRef| Ok::<_, ashore_core::Error>(times.converter.convert_columns(&[array])?.row(0).owned());
        let no_time = time(new_null_array(self.schema.field_with_name(&from.name)?.data_type(), 1))?;
        let mut closings = (self.write.options.closes_missing_keys).then(Vec::new);
        if let Some(closings) = &mut closings {
            let columns = self.columns([&from.name])?;
            let mut ends = Vec::new();
            for records in self.rows_to_write() {
                let starts = times.encode(&narrowed(&records?, &columns)?)?;
                ends.extend(starts.iter().min().into_iter().chain(starts.iter().max()).map(|time| time.owned()));
            }
            // A key that the snapshot lacks ends at the snapshot's time, if all rows have one, and else at the run's.
            let is_shared = !to.stored.ty.is_moment() || ends.iter().min() == ends.iter().max();
            if is_shared {
                closings.extend(ends.into_iter().max());
            }
            closings.extend(self.clock(to).map(|now| time(self.constant(&from.name, &now)?)).transpose()?);
        }
        Ok((
            History { to: to.name.clone(), current: current.name.clone(), times, no_time, closings },
            from.name.clone(),
        ))
    }

    fn tracked(&self, sides: &Sides) -> Result<Option<Tracked>> {
        let Some(names) = self.write.layout.tracked.as_ref().map(|tracked| self.sent(tracked)) else { return Ok(None) };
        let orders = |names: &[String]| {
            Ok::<_, ashore_core::Error>((
                Order::new(&sides.new, &sides.new, names)?,
                Order::new(&sides.new, &sides.old, names)?,
            ))
        };
        let one = |name: &String| {
            let (with_new, with_old) = orders(std::slice::from_ref(name))?;
            Ok((
                with_new,
                with_old,
                sides.old.column_by_name(name).filter(|_| self.write.added_later.contains(name)).cloned(),
            ))
        };
        let (new_with_new, new_with_old) = orders(&names)?;
        Ok(Some(Tracked { new_with_new, new_with_old, each: names.iter().map(one).collect::<Result<_>>()? }))
    }

    pub(super) fn merge_history(&mut self) -> Result<()> {
        let (history, from) = self.history()?;
        let layout = &self.write.layout;
        let old = if history.closings.is_some() { Old::All } else { Old::Matching };
        let mut buckets = self.join(&Join { keys: &layout.keys, columns: self.schema.clone(), old, within: None })?;
        while let Some(sides) = buckets.next_whole()? {
            self.stop.check()?;
            let ends = converted(
                sides.old.column(sides.old.schema_ref().index_of(&history.to)?),
                self.schema.field_with_name(&from)?,
            )?;
            let times = [
                history.times.encode(&sides.new)?,
                history.times.encode(&sides.old)?,
                history.times.converter.convert_columns(&[super::comparable(&ends)])?,
            ];
            let newer = Order::new(&sides.new, &sides.new, &self.ranks())?;
            let update = self.update(&sides)?;
            let tracked = self.tracked(&sides)?;
            let (built, skipped, late, updated) = Default::default();
            let mut merger = HistoryMerger {
                history: &history,
                times: &times,
                newer,
                update,
                tracked,
                built,
                skipped,
                late,
                updated,
            };
            sides.groups().for_each(|[new, old]| merger.merge_key(new, old));

            let new_numbers = numbers(&sides.new);
            let old_numbers = numbers(&sides.old);
            for &row in &merger.late {
                self.bad_rows.insert(
                    new_numbers[row],
                    with_row_values(rules::late_version(self.write), &sides.new, row, &layout.unique_key),
                );
            }
            let dropped: Vec<_> = merger.built.iter().filter_map(|it| Some(old_numbers[it.rows.old?])).collect();
            self.updated += merger.updated;
            self.replacing += dropped.len() as u64;
            self.mark_rows(merger.skipped.iter().map(|row| new_numbers[*row]).collect(), dropped);
            for versions in merger.built.chunks(4096) {
                let records =
                    sides.build(&versions.iter().map(|it| it.rows).collect::<Vec<_>>(), &merger.update.values)?;
                self.built.push(self.with_periods(records, versions, &history)?)?;
            }
        }
        Ok(())
    }

    /// Sets the period's end, the current flag and the audit columns of built rows. A version whose period changes
    /// keeps the id of the load that brought it.
    fn with_periods(&self, records: RecordBatch, versions: &[Version<'_>], history: &History) -> Result<RecordBatch> {
        let (schema, mut arrays, _) = records.into_parts();
        let flags = |flag: fn(&Version<'_>) -> bool| BooleanArray::from(versions.iter().map(flag).collect::<Vec<_>>());
        let mut set = |name: &str, change: &dyn Fn(&ArrayRef) -> Result<ArrayRef>| {
            let at = schema.index_of(name)?;
            change(&arrays[at]).map(|array| arrays[at] = array)
        };
        let ends =
            history.times.converter.convert_rows(versions.iter().map(|it| it.end.unwrap_or(history.no_time.row())))?;
        set(&history.to, &|_| converted(&ends[0], schema.field_with_name(&history.to)?))?;
        let is_current: ArrayRef = Arc::new(flags(|version| version.end.is_none()));
        set(&history.current, &|own| Ok(arrow_cast::cast(&is_current, own.data_type())?))?;
        if let Some(author) = &self.write.author {
            let now = |column| self.clock(column).unwrap_or_else(|| Axis::Time.text(self.write.now));
            let layout = &self.write.layout;
            let stamps = [
                layout.column(UPDATED_AT).map(|it| (it, now(it))),
                layout.column(UPDATED_BY).map(|it| (it, author.clone())),
            ];
            for (column, text) in stamps.into_iter().flatten() {
                let value = One::new(self.constant(&column.name, &text)?);
                set(&column.name, &|own| Ok(zip(&flags(|version| version.is_touched), &value, own)?))?;
            }
        }
        Ok(RecordBatch::try_new(schema, arrays)?)
    }
}

impl<'a> HistoryMerger<'a> {
    /// Merges the staged rows `all` of one key into the key's versions `old` in the table.
    fn merge_key(&mut self, all: &[usize], old: &[usize]) {
        let [starts, old_starts, old_ends] = self.times;
        let version = |row: &usize| {
            let end = Some(old_ends.row(*row)).filter(|end| *end != self.history.no_time.row());
            Version {
                rows: BuiltRow { old: Some(*row), new: None },
                start: old_starts.row(*row),
                end,
                is_touched: false,
            }
        };
        let mut versions: Vec<_> = old.iter().map(version).collect();
        versions.sort_by_key(|version| version.start);
        // Of the staged rows with the same start, keep the newest, and of equally new ones the last.
        let mut new = all.to_vec();
        new.sort_by(|a, b| starts.row(*a).cmp(&starts.row(*b)).then(self.newer.of(*b, *a)).then(b.cmp(a)));
        new.dedup_by_key(|row| starts.row(*row));

        self.follow_snapshot(&new, &mut versions);
        self.mark_late_rows(&new, &versions);
        for version in &mut versions {
            let same = new.binary_search_by_key(&version.start, |row| starts.row(*row)).ok().map(|at| new[at]);
            version.rows.new = same.filter(|row| version.rows.old.is_some_and(|old| self.update.applies(*row, old)));
            self.updated += u64::from(version.rows.new.is_some());
        }
        // A correction may have given a version its first value in a column that was added.
        self.mark_late_rows(&new, &versions);
        let fresh = self.fresh(&new, &versions);
        self.skipped.extend(all.iter().filter(|row| {
            fresh.binary_search_by_key(&starts.row(**row), |it| starts.row(*it)).map(|at| fresh[at]) != Ok(**row)
        }));

        let staged = |row: &usize| Version {
            rows: BuiltRow { old: None, new: Some(*row) },
            start: starts.row(*row),
            end: None,
            is_touched: false,
        };
        versions.extend(fresh.iter().map(staged));
        versions.sort_by_key(|version| version.start);
        for (at, mut version) in versions.iter().copied().enumerate() {
            let next = versions.get(at + 1).map(|next| next.start).filter(|_| !fresh.is_empty());
            if let Some(next) = next.filter(|next| version.end.is_none_or(|end| end > *next)) {
                version.end = Some(next);
                version.is_touched = version.rows.old.is_some();
                self.updated += u64::from(version.is_touched);
            }
            match version.rows {
                // A staged row that becomes the current version is written as it is.
                BuiltRow { old: None, .. } if version.end.is_none() => {}
                BuiltRow { new: None, .. } if !version.is_touched => {}
                BuiltRow { old, new } => {
                    if old.is_none() {
                        self.skipped.extend(new);
                    }
                    self.built.push(version);
                }
            }
        }
    }

    /// Under `scd2_missing: close`, closes a key that the load lacks. No period ends before it starts. If a closed key
    /// comes back with no time after its closing, no later version can start, so its last version is reopened.
    fn follow_snapshot(&mut self, new: &[usize], versions: &mut [Version<'a>]) {
        let Some(closings) = &self.history.closings else { return };
        let count = versions.len();
        let newest = new.last().map(|row| self.times[0].row(*row));
        for (version, number) in versions.iter_mut().zip(1..) {
            version.end = match (version.end, newest) {
                (None, None) => {
                    Some(closings.iter().map(OwnedRow::row).find(|end| *end > version.start).unwrap_or(version.start))
                }
                (Some(end), Some(newest)) if number == count && !(newest >= end && newest > version.start) => None,
                _ => continue,
            };
            version.is_touched = true;
            self.updated += 1;
        }
    }

    /// Under `scd2_track`, marks a row as late if it is older than its key's last version and differs from the version
    /// in force at its time. Rows that made no version are not stored, so the end of such a row's period is unknown.
    fn mark_late_rows(&mut self, new: &[usize], versions: &[Version<'a>]) {
        let Some((tracked, last)) = self.tracked.as_ref().zip(versions.last()) else { return };
        for (&row, start) in
            new.iter().map(|row| (row, self.times[0].row(*row))).filter(|(_, start)| *start < last.start)
        {
            let in_force = versions[..versions.partition_point(|version| version.start <= start)].last();
            // A version from before a column was added does not know its value there.
            let is_equal = |version: &Version<'_>| {
                tracked.each.iter().all(|(with_new, with_old, added)| match (version.rows.new, version.rows.old) {
                    (Some(correction), _) => with_new.of(row, correction).is_eq(),
                    (_, old) => old.is_some_and(|old| {
                        with_old.of(row, old).is_eq() || added.as_ref().is_some_and(|it| it.is_null(old))
                    }),
                })
            };
            if !in_force.is_some_and(|it| (it.end.is_some_and(|end| end > start) || it.start == start) && is_equal(it))
            {
                self.late.push(row);
            }
        }
    }

    /// The staged rows that start a new version, in order of time. Under `scd2_track`, a row starts none if it is late
    /// or equals the row before it. The first row after a closed period always starts one.
    fn fresh(&self, new: &[usize], versions: &[Version<'a>]) -> Vec<usize> {
        let start = |row: usize| self.times[0].row(row);
        let is_fresh = |&(at, &row): &(usize, &usize)| {
            let before = &versions[..versions.partition_point(|version| version.start <= start(row))];
            let Some(tracked) = &self.tracked else { return before.last().is_none_or(|last| last.start != start(row)) };
            let previous = at.checked_sub(1).map(|at| new[at]);
            let is_unchanged = match versions.last() {
                Some(last) if last.start >= start(row) => true,
                Some(last)
                    if last.end.is_some_and(|end| {
                        end <= start(row) && previous.is_none_or(|it| start(it) < end || start(it) == last.start)
                    }) =>
                {
                    false
                }
                Some(last) if previous.is_none_or(|previous| start(previous) < last.start) => {
                    last.rows.old.is_some_and(|old| tracked.new_with_old.of(row, old).is_eq())
                }
                _ => previous.is_some_and(|previous| tracked.new_with_new.of(row, previous).is_eq()),
            };
            !is_unchanged
        };
        new.iter().enumerate().filter(is_fresh).map(|(_, row)| *row).collect()
    }
}
