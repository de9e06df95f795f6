//! Says which of a load's rows are the newer, where the order of its files does not: a file that grew has lines from
//! before and after other files, a backup is an older version of its original, and files that are read again together
//! may have come in different loads.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use ashore_core::model::{Model, WriteMode};
use ashore_core::modes::{adds_up_files, reloads_fully};
use ashore_core::source::{Change, File, split_sheet_label};
use ashore_core::state::{FileMark, Stretch};
use ashore_core::{Error, Result};

use super::inversions::Inversion;
use super::{Order, Request, change_hash};

/// One of a load's files, with what the ledger knows of its age.
pub struct Arrival<'a> {
    pub(super) file: &'a File,
    /// When its last lines arrived. The greatest number if they are new.
    sequence: u64,
    stretches: Vec<Stretch>,
    /// See `FileDetails::load`. `None` if the file is new.
    pub load: Option<u64>,
    /// Whether only its name gives it its place, and no earlier run.
    pub is_new: bool,
    pub has_grown: bool,
}

impl<'a> Arrival<'a> {
    /// For a file that is read whole.
    pub fn new(file: &'a File, change: &'a Change) -> Self {
        let (sequence, stretches) = match change {
            Change::Unchanged(FileMark { details, .. }) => (details.sequence, details.stretches.clone()),
            Change::Grown(mark) => (u64::MAX, mark.stretches_after_growth(u64::MAX)),
            Change::New | Change::Changed => (u64::MAX, Vec::new()),
        };
        let load = if let Change::Unchanged(mark) = change { Some(mark.details.load) } else { None };
        let is_new = match change {
            // The first window's commit records a file, and a later window may still meet the others' keys.
            Change::Unchanged(mark) => mark.windows.iter().any(|it| it.unloaded().next().is_some()),
            Change::Grown(_) => false,
            Change::New | Change::Changed => true,
        };
        Self { file, sequence, stretches, load, is_new, has_grown: matches!(change, Change::Grown(_)) }
    }

    /// In a window, a file that has changed replaces its own rows, and still adds to those of the files it came with.
    pub fn keep_load(&mut self, mark: Option<&FileMark>) {
        self.load = self.load.or(mark.map(|mark| mark.details.load));
    }
}

/// Where one file's rows come in a load.
#[derive(Debug, Default)]
pub struct Standing {
    /// Each stretch with its place. One without a place is not loaded again.
    stretches: Vec<(Stretch, Option<u32>)>,
    /// The place of the lines after those.
    place: u32,
    /// The error for a line of the first stretch, if that has lines of several ages.
    too_old: Option<Error>,
    /// A number that it shares with the other versions of the same file, and a greater one for a newer version.
    pub version: [u32; 2],
    /// A number that it shares with the files that came with it.
    pub load: u32,
    pub inversion: Option<Inversion>,
    backup_of: Option<String>,
}

impl Standing {
    /// A row wins over those with a lower place. `None` if it must be left out.
    pub fn place(&self, line: u64) -> Result<Option<u32>> {
        let at = self.stretches.partition_point(|(stretch, _)| stretch.last_line < line);
        let place = self.stretches.get(at).map_or(Some(self.place), |(_, place)| *place);
        match &self.too_old {
            Some(error) if at == 0 && place.is_some() => Err(error.clone()),
            _ => Ok(place),
        }
    }
}

#[derive(Debug, Default)]
pub struct Precedence {
    /// By label. Empty if the order of the files says all.
    files: HashMap<String, Standing>,
    /// Whether the rows must be put in the order of their places.
    pub reorders: bool,
    /// Whether a key's rows in one file replace its rows in an older version of that file.
    pub has_versions: bool,
    /// The ways out, if the files came in different loads, so that it is not known if their rows for one key add up.
    pub loads_hint: Option<String>,
    /// Whether a file is older than one before it.
    pub has_inversion: bool,
}

impl Precedence {
    /// For the label of a file, or of one of its sheets.
    pub fn of(&self, label: &str) -> Option<&Standing> {
        self.files.get(label).or_else(|| self.files.get(split_sheet_label(label)?.0))
    }

    /// Whether the load keeps a key's rows from only one of the two files.
    pub fn are_versions(&self, files: [&File; 2]) -> bool {
        let [one, other] = files.map(|file| self.files.get(&file.label).map(|standing| standing.version));
        one.zip(other).is_some_and(|(one, other)| one[0] == other[0] && one[1] != other[1])
    }

    pub fn backup_of(&self, file: &File) -> Option<String> {
        self.files.get(&file.label)?.backup_of.clone()
    }

    /// The sequence number and the stretches of a file, once the load has applied its rows under the numbers after
    /// `before`. `None` if the files are simply numbered in turn.
    pub fn numbered(&self, file: &File, before: u64) -> Option<(u64, Vec<Stretch>)> {
        let own = self.files.get(&file.label).filter(|_| self.reorders)?;
        let number = |place: u32| before + 1 + u64::from(place);
        let stretches = own.stretches.iter().map(|(stretch, place)| Stretch {
            sequence: place.map_or(stretch.sequence, number),
            last_line: stretch.last_line,
        });
        Some((number(own.place), stretches.collect()))
    }
}

/// Gives the stretches and the files their places. Each stretch goes after the files that arrived before it, as far as
/// the order of a series allows. Returns whether that differs from the order of the files.
fn place(arrivals: &[Arrival<'_>], standings: &mut [Standing], order: &Order, since: u64) -> bool {
    let mut oldest_from = Vec::from_iter(arrivals.iter().map(|it| it.sequence));
    (1..arrivals.len()).rev().for_each(|at| oldest_from[at - 1] = oldest_from[at - 1].min(oldest_from[at]));
    let mut all = Vec::new();
    let mut leaves_out = false;
    for (at, arrival) in arrivals.iter().enumerate() {
        for (nth, stretch) in arrival.stretches.iter().enumerate() {
            standings[at].stretches.push((*stretch, None));
            let next = oldest_from.partition_point(|oldest| *oldest < stretch.sequence).min(at);
            leaves_out |= stretch.sequence < since;
            all.extend((stretch.sequence >= since).then_some((next, stretch.sequence, at, nth)));
        }
        all.push((at, u64::MAX, at, usize::MAX));
    }
    all.sort_unstable();
    let ranked =
        |at: usize| Some(&*arrivals[at].file.path).filter(|path| order.age(path).is_some()).unwrap_or_default();
    let all = order.arrange(all.into_iter().map(|(_, _, at, nth)| (ranked(at), at, nth)).collect(), |it| it.0);
    for (&(_, at, nth), place) in all.iter().zip(0..) {
        match standings[at].stretches.get_mut(nth) {
            Some((_, own)) => *own = Some(place),
            None => standings[at].place = place,
        }
    }
    leaves_out || !all.is_sorted_by_key(|(_, at, _)| at)
}

/// Numbers the items in the order in which their values first occur, from 0.
fn numbered<T: Eq + Hash>(items: impl Iterator<Item = T>) -> Vec<u32> {
    let mut numbers = HashMap::new();
    let number = |item| {
        let count = numbers.len() as u32;
        *numbers.entry(item).or_insert(count)
    };
    items.map(number).collect()
}

/// Numbers the versions of each file. Returns whether any file has several.
fn number_versions(arrivals: &[Arrival<'_>], standings: &mut [Standing], order: &Order) -> bool {
    let mut families = HashMap::<_, Vec<_>>::new();
    for (at, Arrival { file, .. }) in arrivals.iter().enumerate() {
        let backup_of = order.backup_of(&file.path);
        families.entry(backup_of.unwrap_or(&file.path)).or_default().push((backup_of.is_none(), file.modified, at));
    }
    let count = families.len();
    for (mut versions, family) in families.into_values().zip(0..) {
        versions.sort_unstable();
        versions.into_iter().zip(0..).for_each(|((.., at), age)| standings[at].version = [family, age]);
    }
    count < arrivals.len()
}

impl Request<'_> {
    /// Whether the lines that a file gains are loaded alone, and nothing but their arrival says that they are newer.
    pub fn keeps_stretches(&self) -> bool {
        self.model.target.write_mode == WriteMode::UpsertNoDelete && !self.ranks_by_value()
    }

    /// Whether only the runs that files were due in decide if their rows for a key add up or replace each other.
    pub fn keeps_loads(&self) -> bool {
        let Model { source, target, .. } = self.original.unwrap_or(self.model);
        target.write_mode == WriteMode::MergeOverwrite
            && !reloads_fully(target)
            && !target.replace_by_watermark
            && !self.is_cumulative()
            && source.files().is_some_and(|it| it.files_per_load.is_none())
    }

    /// Under `merge_overwrite`, numbers the loads that the files came in, and gives the ways out if a key has rows in
    /// several. The pieces of one export count as one load. Where a load reads all files, those of a series do not.
    fn loads(&self, order: &Order, arrivals: &[Arrival<'_>]) -> Option<(Vec<u32>, String)> {
        let reads_all = adds_up_files(self.original.unwrap_or(self.model));
        let hint = match reads_all {
            true if self.adds_within_a_load() && !self.allows_duplicates() => format!(
                "to have a later file replace a key's rows, load without windows and without a full reload; \
                 to have them add up: {}",
                self.allow_duplicates()
            ),
            false if self.keeps_loads() && self.schedule.is_none() => {
                "to have a later file replace a key's rows, set `files_per_load` (--files-per-load) to 1; \
                 to have them add up, set it to more than the number of files"
                    .to_owned()
            }
            _ => return None,
        };
        let mut exports = HashMap::new();
        let loads = numbered(arrivals.iter().map(|&Arrival { file, load, .. }| {
            let rank = order.age(&file.path);
            let dated = rank.filter(|it| it.piece.is_some()).map(|it| (it.series, Some(it.export())));
            let export = dated.or(order.export(&file.path).map(|series| (series, None)));
            let load = export.map_or(load, |export| *exports.entry(export).or_insert(load));
            (load.filter(|_| self.keeps_loads()), rank.filter(|_| reads_all).map(|it| it.export()))
        }));
        loads.contains(&1).then_some((loads, hint))
    }

    /// For a load of these files, in this order. It leaves out the stretches that arrived before `since`.
    pub fn precedence(&self, order: &Order, mut arrivals: Vec<Arrival<'_>>, since: u64) -> Arc<Precedence> {
        if !self.keeps_stretches() {
            arrivals.iter_mut().for_each(|arrival| arrival.stretches.clear());
        }
        let is_plain = |it: &Arrival<'_>| it.stretches.is_empty() && order.backup_of(&it.file.path).is_none();
        let (loads, loads_hint) = self.loads(order, &arrivals).unzip();
        let inversions = self.inversions(order, &arrivals);
        if loads.is_none() && inversions.is_empty() && arrivals.iter().all(is_plain) {
            return Arc::default();
        }
        let hash = change_hash(&"stretches");
        let standing = |arrival: &Arrival<'_>| Standing {
            too_old: (arrival.stretches.len() >= Stretch::MOST && !self.accepts(&hash)).then(|| {
                let (label, most) = (&arrival.file.label, Stretch::MOST);
                Error::state(
                    format!("{label} has grown {most} times between other files, and its first lines could undo those"),
                    format!("set `latest_data_columns`; if the files share no keys: {}", self.keep_state(&hash)),
                )
            }),
            backup_of: order.backup_of(&arrival.file.path).cloned(),
            ..Standing::default()
        };
        let mut standings = Vec::from_iter(arrivals.iter().map(standing));
        let reorders = place(&arrivals, &mut standings, order, since);
        let has_versions = self.model.target.write_mode == WriteMode::MergeOverwrite
            && number_versions(&arrivals, &mut standings, order);
        standings.iter_mut().zip(loads.into_iter().flatten()).for_each(|(standing, load)| standing.load = load);
        let has_inversion = !inversions.is_empty();
        standings.iter_mut().zip(inversions).for_each(|(standing, inversion)| standing.inversion = inversion);
        let files = arrivals.iter().map(|arrival| arrival.file.label.clone()).zip(standings).collect();
        Arc::new(Precedence { files, reorders, has_versions, loads_hint, has_inversion })
    }
}

#[cfg(test)]
mod tests {
    use ashore_core::ErrorKind;

    use super::*;
    use crate::memory::Memory;
    use crate::{Project, RunOptions};

    #[test]
    fn lines_that_have_lost_their_age_are_refused() {
        let mut mark = FileMark::default();
        for line in 1..=Stretch::MOST as u64 + 1 {
            mark.details.stretches = mark.stretches_after_growth(2 * line);
            (mark.details.last_line, mark.details.sequence) = (line, 2 * line);
        }
        let change = Change::Grown(mark);
        let (path, label) = ("log".to_owned(), "log".to_owned());
        let file =
            File { path, label, location: "log".into(), member: None, partitions: vec![], bytes: 0, modified: None };
        let mut model = Memory::new().model("items");
        model.target.write_mode = WriteMode::UpsertNoDelete;
        model.target.keys = vec!["id".to_owned()];
        let project = Project::new([model]).unwrap();
        let mut request = project.runnable(&RunOptions::default()).unwrap().remove(0).request;
        let place = |request: &Request<'_>, line| {
            let precedence = request.precedence(&Order::new(&[], &[]), vec![Arrival::new(&file, &change)], 0);
            precedence.of("log").unwrap().place(line).map_err(|error| error.kind())
        };
        assert_eq!([2, 3].map(|line| place(&request, line)), [Err(ErrorKind::State), Ok(Some(1))]);
        request.consent.keeps_state = true;
        assert_eq!(place(&request, 2), Ok(Some(0)));
    }
}
