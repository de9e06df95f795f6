//! `scd2`: merges staged versions into the history of their key.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, Scalar as One, StringArray, new_null_array};
use arrow_row::{OwnedRow, Row, Rows};
use arrow_select::zip::zip;
use ashore_core::destination::Deletes;
use ashore_core::layout::TableColumn;
use ashore_core::system::{UPDATED_AT, UPDATED_BY};
use ashore_core::watermark::Scalar;
use ashore_core::window::Axis;
use ashore_core::{Result, rules};

use super::join::{Encoder, Join, Old};
use super::sides::{BuiltRow, Order, Sides, with_row_values};
use super::upsert::{Update, number_set};
use super::{FIRST_KEY, Merge, narrowed, numbers};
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
    /// See `Deletes::Listed::all_at`.
    all_closed_at: Vec<OwnedRow>,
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

    /// The run's time, as text for this column.
    pub(super) fn now(&self, column: &TableColumn) -> String {
        self.clock(column).unwrap_or_else(|| Axis::Time.text(self.write.now))
    }

    /// The audit columns of a row that is closed or marked as deleted, each with its new value.
    pub(super) fn audit_stamps(&self) -> Vec<(&TableColumn, String)> {
        let Some(author) = &self.write.author else { return Vec::new() };
        let layout = &self.write.layout;
        let updated_at = layout.column(UPDATED_AT).map(|it| (it, self.now(it)));
        updated_at.into_iter().chain(layout.column(UPDATED_BY).map(|it| (it, author.clone()))).collect()
    }

    /// Gives these columns their values, in the chosen rows.
    pub(super) fn stamped(
        &self,
        records: RecordBatch,
        stamps: &[(&TableColumn, String)],
        chosen: &BooleanArray,
    ) -> Result<RecordBatch> {
        let (schema, mut arrays, _) = records.into_parts();
        for (column, text) in stamps {
            let at = schema.index_of(&column.name)?;
            arrays[at] = zip(chosen, &One::new(self.constant(&column.name, text)?), &arrays[at])?;
        }
        Ok(RecordBatch::try_new(schema, arrays)?)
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
        let mut all_closed_at = Vec::new();
        if let Deletes::Listed { all_at } = &self.write.deletes {
            for micros in all_at {
                all_closed_at.push(time(self.constant(&from.name, &Axis::Time.exact_text(*micros))?)?);
            }
        }
        Ok((
            History { to: to.name.clone(), current: current.name.clone(), times, no_time, closings, all_closed_at },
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
        let old =
            if history.closings.is_some() || !history.all_closed_at.is_empty() { Old::All } else { Old::Matching };
        let mut buckets =
            self.join_with_keys(&Join { keys: &layout.keys, columns: self.schema.clone(), old, within: None })?;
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
            let new_numbers = numbers(&sides.new);
            for [new, old] in sides.groups() {
                // A key's rows keep their order, and so come before its closings.
                let (rows, closings) = new.split_at(new.partition_point(|row| new_numbers[*row] < FIRST_KEY));
                merger.merge_key(rows, closings, old);
            }
            let old_numbers = numbers(&sides.old);
            for &row in &merger.late {
                self.bad_rows.insert(
                    new_numbers[row],
                    with_row_values(rules::late_version(self.write), &sides.new, row, &layout.unique_key),
                );
            }
            let dropped: Vec<_> = merger.built.iter().filter_map(|it| Some(old_numbers[it.rows.old?])).collect();
            self.updated += merger.updated;
            self.replaced |= number_set(dropped.clone());
            self.mark_rows(merger.skipped.iter().map(|row| new_numbers[*row]).collect(), dropped);
            let finish =
                |this: &Self, records, versions: &[Version<'_>]| this.with_periods(records, versions, &history);
            self.build((&sides, &merger.update.values), &merger.built, |version| version.rows, finish)?;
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
        self.stamped(RecordBatch::try_new(schema, arrays)?, &self.audit_stamps(), &flags(|version| version.is_touched))
    }
}

impl<'a> HistoryMerger<'a> {
    /// Merges the staged rows `all` of one key, and the times of its `closings`, into its versions `old` in the table.
    fn merge_key(&mut self, all: &[usize], closings: &[usize], old: &[usize]) {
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
        let closings = closings.iter().map(|row| starts.row(*row));
        let mut closed_at = Vec::from_iter(closings.chain(self.history.all_closed_at.iter().map(OwnedRow::row)));
        closed_at.retain(|time| new.binary_search_by_key(time, |row| starts.row(*row)).is_err());
        closed_at.sort();

        self.follow_snapshot(&new, &mut versions);
        self.mark_late_rows(&new, &versions);
        for version in &mut versions {
            let same = new.binary_search_by_key(&version.start, |row| starts.row(*row)).ok().map(|at| new[at]);
            version.rows.new = same.filter(|row| version.rows.old.is_some_and(|old| self.update.applies(*row, old)));
            self.updated += u64::from(version.rows.new.is_some());
        }
        // A correction may have given a version its first value in a column that was added.
        self.mark_late_rows(&new, &versions);
        let fresh = self.fresh(&new, &versions, &closed_at);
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
            let closing = closed_at.get(closed_at.partition_point(|time| *time <= version.start)).copied();
            let next = next.into_iter().chain(closing).min();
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
    fn fresh(&self, new: &[usize], versions: &[Version<'a>], closed_at: &[Row<'a>]) -> Vec<usize> {
        let start = |row: usize| self.times[0].row(row);
        let is_fresh = |&(at, &row): &(usize, &usize)| {
            let before = &versions[..versions.partition_point(|version| version.start <= start(row))];
            let Some(tracked) = &self.tracked else { return before.last().is_none_or(|last| last.start != start(row)) };
            let previous = at.checked_sub(1).map(|at| new[at]);
            let last_closing = closed_at[..closed_at.partition_point(|time| *time < start(row))].last();
            let is_unchanged = match versions.last() {
                Some(last) if last.start >= start(row) => true,
                _ if last_closing.is_some_and(|closing| previous.is_none_or(|it| start(it) < *closing)) => false,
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
