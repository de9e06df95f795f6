//! Groups the files that are due into batches, one for each load.

use std::collections::{HashMap, HashSet};

use ashore_core::model::{Files, WriteMode};
use ashore_core::source::Part;

use super::rank::{counter_in, date_in};
use super::{Order, Request};

/// What the batches depend on, apart from the model.
pub struct Grouping<'a> {
    pub order: &'a Order,
    /// The paths of the files that have changed.
    pub changed: &'a HashSet<&'a str>,
    /// See `Arrival::load`.
    pub load: &'a dyn Fn(&Part) -> Option<u64>,
    /// Whether files of different loads must stay apart.
    pub repeats_loads: bool,
    /// Whether `files_per_load` counts only where it changes the rows.
    pub prefers_one: bool,
}

/// What a file's name says of its age, in terms that hold across series.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Stamp {
    Date(Vec<u128>),
    Counter(u128),
}

fn stamp(order: &Order, part: &Part) -> Option<Stamp> {
    let path = &part.file.path;
    let counter = || order.age(path).map_or_else(|| counter_in(path), |rank| rank.place.first().copied());
    date_in(path).map(Stamp::Date).or_else(|| counter().map(Stamp::Counter))
}

impl Grouping<'_> {
    /// Whether two files are of one date or counter in different series, or were loaded together.
    fn belong_together(&self, one: &Part, other: &Part) -> bool {
        let ranks = self.order.age(&one.file.path).zip(self.order.age(&other.file.path));
        let load = (self.load)(one).filter(|load| *load > 0);
        ranks.is_none_or(|(one, other)| one.series != other.series)
            && (stamp(self.order, one).is_some_and(|own| Some(own) == stamp(self.order, other))
                || (load.is_some() && load == (self.load)(other)))
    }
}

/// Sorts the files that have a date among themselves, and likewise those whose series has a counter in common with
/// another. Counters that never meet may have nothing to do with each other. A file without a series may be a
/// correction, so it moves only to join a file that comes after it.
fn sort_by_stamp(parts: &mut [Part], order: &Order) {
    let mut stamps = Vec::from_iter(parts.iter().map(|part| stamp(order, part)));
    let mut later = HashSet::new();
    for (part, stamp) in parts.iter().zip(&mut stamps).rev() {
        if order.age(&part.file.path).is_some() {
            later.insert(stamp.clone());
        } else if !later.contains(stamp) {
            *stamp = None;
        }
    }
    let series = Vec::from_iter(parts.iter().enumerate().map(|(at, it)| {
        // A file without a series is one of its own.
        order.age(&it.file.path).map(|rank| rank.series).ok_or(at)
    }));
    let mut first = HashMap::new();
    let mut linked = HashSet::<&_>::new();
    for (stamp, own) in stamps.iter().zip(&series) {
        let other = *first.entry(stamp).or_insert(own);
        linked.extend([own, other].into_iter().filter(|_| own != other));
    }
    for by_date in [true, false] {
        let slots = Vec::from_iter((0..parts.len()).filter(|at| match stamps[*at] {
            Some(Stamp::Date(_)) => by_date,
            Some(Stamp::Counter(_)) => !by_date && linked.contains(&series[*at]),
            None => false,
        }));
        let mut sorted = Vec::from_iter(slots.iter().map(|at| (&stamps[*at], parts[*at].clone())));
        sorted.sort_by_key(|(stamp, _)| *stamp);
        slots.into_iter().zip(sorted).for_each(|(at, (_, part))| parts[at] = part);
    }
    // Within a series, its own order holds.
    let arranged = order.arrange(parts.to_vec(), |part| &part.file.path);
    parts.clone_from_slice(&arranged);
}

impl Request<'_> {
    /// Where each file of a series is a load, puts those of one date or counter side by side, as they would have come.
    /// Otherwise `us_1.csv` would follow `eu_2.csv`, and replace the rows that `eu_1.csv` has for the same key.
    pub(super) fn interleave(&self, parts: &mut [Part], order: &Order, load: &dyn Fn(&Part) -> Option<u64>) {
        let has_backups = |parts: &[Part]| parts.iter().any(|part| order.backup_of(&part.file.path).is_some());
        if self.keeps_loads() && self.schedule.is_none() {
            let runs = parts.chunk_by_mut(|one, other| load(one) == load(other));
            runs.filter(|parts| !has_backups(parts)).for_each(|parts| sort_by_stamp(parts, order));
        }
    }

    pub(super) fn batches<'p>(&self, spec: &Files, parts: &'p [Part], grouping: &Grouping<'_>) -> Vec<&'p [Part]> {
        let Grouping { order, changed, load, repeats_loads, prefers_one } = *grouping;
        let size = if self.goes_file_by_file() { Some(1) } else { spec.files_per_load.map(|size| size.get()) };
        // A file in a later load replaces all rows of a key, whereas a file in the same load adds to them.
        let replaces = self.model.target.write_mode == WriteMode::MergeOverwrite && size.is_none();
        let is_only_for_speed = !self.goes_file_by_file() && self.model.target.write_mode != WriteMode::MergeOverwrite;
        let size = size.filter(|_| !(prefers_one && is_only_for_speed));
        // New files, appended lines and changed files are checked differently against the watermark and the table, so
        // they go into separate loads.
        let kind = |part: &Part| (part.after.is_some() && self.appends(), changed.contains(&*part.file.path));
        let series = |part: &Part| order.age(&part.file.path).map(|it| (it.series, it.export())).filter(|_| replaces);
        let original = |part: &Part| order.original_of(&part.file.path).filter(|_| replaces);
        let mut batches = Vec::new();
        let mut start = 0;
        let mut met = HashMap::new();
        let mut originals = HashSet::new();
        for (at, part) in parts.iter().enumerate() {
            // Backups have loads of their own, with one state of each file.
            let [own, first] = [part, &parts[start]].map(original);
            let is_other_state = own.is_some() != first.is_some() || own.is_some_and(|it| originals.contains(it));
            let is_other = is_other_state || (self.marks_rows() && kind(part) != kind(&parts[start]));
            let is_other = is_other || (repeats_loads && load(part) != load(&parts[start]));
            let is_full = is_other || Some(at - start) == size;
            if is_full || series(part).is_some_and(|(series, export)| met.get(&series).is_some_and(|it| *it != export))
            {
                let goes_along = |other: &&Part| !is_full && grouping.belong_together(other, part);
                let end = at - parts[start..at].iter().rev().take_while(goes_along).count();
                batches.push(&parts[start..end]);
                start = end;
                met = parts[start..at].iter().filter_map(series).collect();
                originals = parts[start..at].iter().filter_map(original).collect();
            }
            met.extend(series(part));
            originals.extend(own);
        }
        if start < parts.len() {
            batches.push(&parts[start..]);
        }
        batches
    }
}
