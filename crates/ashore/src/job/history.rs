//! Protects history: the rows that a table has and its source no longer does. Only the user's consent may destroy them.

use std::collections::{HashMap, HashSet};

use ashore_core::destination::{Cell, RowSink, Snapshot};
use ashore_core::modes::{is_queryable, reloads_fully};
use ashore_core::names::listed;
use ashore_core::source::{Change, Found, Listing};
use ashore_core::state::Cursor;
use ashore_core::state::FileMark;
use ashore_core::system::{VALID_FROM, VALID_TO};
use ashore_core::{Error, ErrorKind, Result, counted};

use super::Job;
use crate::planner::{Past, spare_backups};

/// A sink for a query that returns a single number.
struct Count(u64);

impl RowSink for Count {
    fn columns(&mut self, _names: Vec<String>) -> Result<()> {
        Ok(())
    }

    fn row(&mut self, cells: Vec<Cell>) -> Result<()> {
        if let [Cell::Number(text) | Cell::Text(text)] = &cells[..] {
            self.0 = text.parse().unwrap_or_default();
        }
        Ok(())
    }
}

fn has_versions(snapshot: &Snapshot) -> bool {
    snapshot.precondition.columns.iter().flatten().any(|column| column.name == VALID_TO)
}

/// Describes the rows that came from files which are gone or were overwritten. `None` if there are none. A cumulative
/// file stands in for the files loaded before it, as long as it has at least as many rows as the table.
fn of_files(snapshot: &Snapshot, is_cumulative: bool, is_there: impl Fn(&FileMark) -> bool) -> Option<String> {
    let (there, gone): (Vec<_>, Vec<_>) = snapshot.state.files.iter().partition(|mark| is_there(mark));
    let last = snapshot.state.files.iter().max_by_key(|mark| mark.details.sequence);
    if is_cumulative && last.is_some_and(|last| is_there(last) && last.records >= snapshot.state.progress.rows) {
        return None;
    }
    let gone = gone.into_iter().filter(|mark| mark.records > 0);
    let rewritten = there.into_iter().filter(|mark| mark.details.was_rewritten);
    let names = listed(gone.chain(rewritten).map(|mark| &mark.path));
    (!names.is_empty()).then(|| format!("the rows of files that are gone or were overwritten: {names}"))
}

impl Job<'_> {
    async fn count(&self, sql: String) -> Result<u64> {
        let mut count = Count(0);
        self.destination.admin().query(&[sql], &mut count).await.map(|()| count.0)
    }

    /// Describes what a full refresh would lose. `None` if it would lose nothing.
    async fn history(&self, snapshot: &Snapshot) -> Result<Option<String>> {
        let model = self.request.original.unwrap_or(self.request.model);
        if snapshot.precondition.columns.is_none()
            || snapshot.contents.has_rows == Some(false)
            || reloads_fully(&model.target)
        {
            return Ok(None);
        }
        if has_versions(snapshot) {
            let versions = self.count(format!("SELECT count({VALID_TO}) FROM {}", self.name(None))).await?;
            return Ok(Some(match versions {
                0 => "any version that the source has changed or deleted since it was loaded".to_owned(),
                _ => counted(versions, "old version"),
            }));
        }
        if model.target.soft_delete {
            return Ok(Some("the rows that are marked as deleted".to_owned()));
        } else if let Some(input) = model.source.database().filter(|input| input.changes) {
            return Ok(input.logs_changes.then(|| "the changes that it has logged".to_owned()));
        } else if self.request.has_positions {
            return Ok(Some("the rows that the source has forgotten since they were loaded".to_owned()));
        } else if is_queryable(model) {
            return Ok(of_files(snapshot, false, |_| false));
        } else if !self.request.has_files()
            || snapshot.state.progress.files.has_other_rows
            || (snapshot.state.files.is_empty() && model.state)
        {
            return Ok(Some("any row that the source no longer has".to_owned()));
        }
        let Listing::Files { files, moves, .. } =
            self.source.list(Cursor::Files(&snapshot.state.files), &|_| None).await?
        else {
            return Ok(Some("the rows that came before".to_owned()));
        };
        let found = files.iter().filter(|found| !matches!(found.change, Change::New)).map(|found| &found.file.path);
        let there: HashSet<_> = found.chain(moves.iter().map(|(old, _)| old)).collect();
        let spare = spare_backups(&files, &snapshot.state.files);
        let is_there = |mark: &FileMark| there.contains(&mark.path) || spare.contains(&*mark.path);
        Ok(of_files(snapshot, self.request.is_cumulative(), is_there))
    }

    /// Compares the files of a full reload with the marks, if that could show a backup or a file that has grown.
    pub async fn recall(&self, files: &[Found], snapshot: &Snapshot) -> Result<Past> {
        let (request, marks) = (&self.request, &snapshot.state.files);
        let mut sizes_and_times = HashMap::<_, usize>::new();
        let clues = |bytes: u64, time: Option<i64>| [(Some(bytes), None), (None, time)];
        let listed = files.iter().flat_map(|found| clues(found.file.bytes, found.file.modified_micros()));
        listed.for_each(|clue| *sizes_and_times.entry(clue).or_default() += 1);
        let now = HashMap::<_, _>::from_iter(files.iter().map(|found| (&found.file.path, &found.file)));
        let may_have_backup = |mark: &FileMark| {
            let own = now.get(&mark.path).map(|file| clues(file.bytes, file.modified_micros()));
            let old = clues(mark.bytes, mark.details.modified);
            let is_elsewhere =
                |clue| sizes_and_times.get(clue) > Some(&own.iter().flatten().filter(|it| *it == clue).count());
            mark.details.backup_of.is_some() || (own.is_some_and(|own| own != old) && old.iter().any(is_elsewhere))
        };
        let is_needed = !marks.is_empty() && (request.original.is_some() || marks.iter().any(may_have_backup));
        if !is_needed || !request.merges() || !request.model.state || !reloads_fully(&request.model.target) {
            return Ok(Past::default());
        }
        let listing = self.source.list(Cursor::Files(marks), &|_| None).await?;
        // The source reads the files as its last listing found them.
        self.list(snapshot, true).await?;
        Ok(if let Listing::Files { files, .. } = listing { Past::new(files) } else { Past::default() })
    }

    pub(super) async fn check_refresh(&self, snapshot: &Snapshot) -> Result<()> {
        if self.request.original.is_none() || self.request.consent.drops_history {
            return Ok(());
        }
        let Some(history) = self.history(snapshot).await? else { return Ok(()) };
        let hint = format!("to lose that: {}", self.request.again_with("--full-refresh --drop-history"));
        Err(Error::state(format!("a full refresh would lose {history}"), hint))
    }

    /// Rewrites a refusal's hint so that the full refresh which it suggests will not itself be refused, and adds what
    /// starting again would lose.
    pub async fn advise(&self, error: Error) -> Error {
        let refresh = self.request.refresh();
        let rebuild = self.request.rebuild();
        let is_offered = |way: &&String| error.hint().is_some_and(|hint| hint.contains(*way));
        let Some(way) = [&refresh, &rebuild].into_iter().find(is_offered).filter(|_| error.kind() == ErrorKind::State)
        else {
            return error;
        };
        let Ok(snapshot) = self.destination.inspect(&self.table, true).await else { return error };
        let history = self.history(&snapshot).await.ok().flatten();
        // A model that is new to the table takes over from one other model, so that neighbour does not count.
        let advice = if *way == rebuild {
            rebuild.clone()
        } else if snapshot.neighbours.len() > usize::from(snapshot.precondition.version == 0) {
            format!("{rebuild}, for each model of the table")
        } else if history.is_some() {
            self.request.again_with("--full-refresh --drop-history")
        } else {
            return error;
        };
        let advice = advice + &history.map(|history| format!(", which loses {history}")).unwrap_or_default();
        error.reworded(|text| text.replace(way, &advice))
    }

    /// Describes the history that the live table has and the table built by `new` lacks. `None` if there is none.
    pub async fn history_beyond(&self, new: &Job<'_>) -> Result<Option<String>> {
        let live = self.destination.inspect(&self.table, true).await?;
        let built = new.destination.inspect(&new.table, true).await?;
        let is_reloaded = reloads_fully(&self.request.model.target);
        if built.precondition.columns.is_none() || live.contents.has_rows == Some(false) || is_reloaded {
            return Ok(None);
        }
        if has_versions(&live) {
            let by_start = |job: &Job<'_>| {
                let table = job.name(None);
                format!(
                    "(SELECT {VALID_FROM} AS f, count(*) AS n, count({VALID_TO}) AS ended FROM {table} GROUP BY {VALID_FROM})"
                )
            };
            let sql = match has_versions(&built) {
                true => format!(
                    "SELECT count(*) FROM {} AS l LEFT JOIN {} AS b ON l.f = b.f \
                     WHERE l.n > coalesce(b.n, 0) OR l.ended > b.ended",
                    by_start(self),
                    by_start(new)
                ),
                false => format!("SELECT count({VALID_TO}) FROM {}", self.name(None)),
            };
            if self.count(sql).await? > 0 {
                return Ok(Some("old versions".to_owned()));
            }
        }
        let known: HashSet<_> = built.state.files.iter().flat_map(|mark| [&*mark.path, mark.content_hash()]).collect();
        let is_there = |mark: &FileMark| known.contains(&*mark.path) || known.contains(mark.content_hash());
        Ok(of_files(&live, self.request.is_cumulative(), is_there))
    }
}
