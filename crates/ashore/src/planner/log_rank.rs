//! Orders rotated logs, whose counters may run backwards and whose newest file has no number.

use std::collections::HashMap;

use ashore_core::state::Rotation;
use ashore_files::{Rotated, plain_path};

use super::rank::Rank;

/// The place of a log that is still written, after all that were rotated from it.
pub const LIVE: [u128; 1] = [u128::MAX];

/// The path of the live log, which is beside the rotated one or else one folder up.
fn live_path(beside: &str, times: &HashMap<&str, i64>) -> String {
    let above = beside.rsplit_once('/').map(|(folder, name)| {
        let parent = folder.rfind('/').map_or("", |at| &folder[..=at]);
        format!("{parent}{name}")
    });
    above
        .filter(|above| !times.contains_key(beside) && times.contains_key(&**above))
        .unwrap_or_else(|| beside.to_owned())
}

/// Ranks the files that are rotated logs, given each path's modification time. They are known by a number after the
/// extension, or by a rotation that a run has seen.
pub fn rank_logs(ranks: &mut HashMap<String, Rank>, times: &HashMap<&str, i64>, seen: &HashMap<&str, Rotation>) {
    let mut logs = HashMap::<_, Vec<_>>::new();
    for (path, time) in times {
        if let Some(name) = Rotated::of(path).filter(|name| name.is_suffix || !seen.is_empty()) {
            logs.entry(live_path(&name.live, times)).or_default().push((*path, *time, name));
        }
    }
    let first = ranks.values().map(|rank| rank.series + 1).max().unwrap_or(0);
    for ((live, files), mut series) in logs.into_iter().zip(first..) {
        let has_seen = |what| files.iter().any(|(path, ..)| seen.get(path) == Some(&what));
        let has_suffixes = files.iter().all(|(.., name)| name.is_suffix);
        let is_certain = has_seen(Rotation::Numbered) || has_seen(Rotation::Shifted);
        if !has_suffixes && !is_certain {
            continue;
        }
        let has_counters = files.iter().all(|(.., name)| name.number.len() <= 3);
        let may_run_backwards = has_counters && (has_suffixes || has_seen(Rotation::Shifted));
        let mut named = Vec::from_iter(files.iter().map(|(path, ..)| ranks.get(*path).map(|rank| rank.series)));
        named.dedup();
        match named[..] {
            [Some(own)] if !may_run_backwards => series = own,
            [_, _, ..] if !may_run_backwards => continue,
            _ => ranks.extend(files.iter().map(|(path, time, name)| {
                let place = vec![time.abs_diff(i64::MIN).into(), name.number.parse().unwrap_or(0)];
                ((*path).to_owned(), Rank { series, place, piece: None })
            })),
        }
        // A second download gets a counter too, and is the newer file. A log may be compressed at any later time.
        let is_newest = |own: &i64| files.iter().all(|(path, time, _)| time <= own || plain_path(path) != *path);
        if times.get(&*live).is_some_and(|time| is_certain || is_newest(time)) {
            ranks.insert(live, Rank { series, place: LIVE.into(), piece: None });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::rank::{arrange, ranks};
    use super::*;

    /// Expects the files, each with its modification time, to load in this order. The first has the rotation.
    #[track_caller]
    fn expect_order(files: &[(&str, i64)], rotation: Option<Rotation>) {
        let paths = Vec::from_iter(files.iter().map(|(path, _)| *path));
        let mut ranks = ranks(paths.iter().copied());
        rank_logs(
            &mut ranks,
            &files.iter().copied().collect(),
            &rotation.map(|it| (paths[0], it)).into_iter().collect(),
        );
        let mut by_name = paths.clone();
        by_name.sort_unstable();
        assert_eq!(arrange(by_name, &ranks, |path| path), paths);
    }

    #[test]
    fn logs_load_from_the_oldest() {
        expect_order(&[("app.log.10.gz", 1), ("old/app.log.2", 2), ("app.log.1", 3), ("app.log", 3)], None);
        expect_order(&[("app.log.2", 1), ("app.log.1", 2)], None);
        expect_order(&[("app.log.1.gz", 2), ("app.log", 1)], None);
        expect_order(&[("app.log-20250101", 2), ("app.log-20250102", 1), ("app.log", 3)], None);
        expect_order(&[("app_2.csv", 1), ("app_1.csv", 2), ("app.csv", 3)], Some(Rotation::Shifted));
        expect_order(&[("app_1.csv", 2), ("app_2.csv", 1), ("app.csv", 3)], Some(Rotation::Numbered));
    }

    #[test]
    fn other_files_load_by_name() {
        expect_order(&[("o.csv", 3), ("o_1.csv", 2), ("o_2.csv", 1)], None);
        expect_order(&[("o.csv.001", 2), ("o.csv.002", 1)], None);
        expect_order(&[("o.csv", 1), ("o.csv.1", 2)], None);
    }
}
