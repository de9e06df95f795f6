//! Finds the files that a path stands for.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::path::{Component, Path, PathBuf};

use ashore_core::model::Files;
use ashore_core::names::listed;
use ashore_core::secret::redact;
use ashore_core::source::{Change, File, Found};
use ashore_core::{Error, Result};

use crate::content::unreadable;
use crate::dated::{Date, has_parts};
use crate::format::by_extension;

pub const WILDCARDS: [char; 3] = ['*', '?', '['];

#[derive(Debug, Default)]
pub struct Listing {
    /// In name order, each as `Change::New`.
    pub files: Vec<Found>,
    pub notices: Vec<String>,
    /// Whether the path is a glob, so that finding nothing may be a typing mistake.
    pub is_glob: bool,
    /// Whether old date folders were left out.
    pub is_partial: bool,
}

/// The path with its base in front.
pub fn full_path(spec: &Files) -> PathBuf {
    spec.base.as_deref().unwrap_or(Path::new("")).join(&spec.path)
}

/// Date folders that end before `earliest` are not opened.
pub fn list(spec: &Files, earliest: Option<i64>) -> Result<Listing> {
    let (path, mut walk) =
        (full_path(spec), Walk { any_extension: spec.format.is_some(), earliest, ..Walk::default() });
    // A file that exists is taken as it is, even if its name has `[` or `*` in it.
    let is_glob = !path.exists() && (spec.path.contains(WILDCARDS) || spec.has_date_folders());
    match is_glob {
        true if spec.has_date_folders() => walk.dated(spec)?,
        true => walk.glob(spec)?,
        false => walk.named(path)?,
    }
    walk.follow_links()?;

    let absolute = |path: &Path| std::path::absolute(path).map(normalised).map_err(|error| failed(path, &error));
    let root = spec.root.as_deref().filter(|_| Path::new(&spec.path).is_relative()).map(absolute).transpose()?;
    let (mut files, mut seen) = (Vec::new(), HashSet::new());
    // A file that is there under its own name is listed by it, and not by a link that may move on.
    walk.files.sort_by_cached_key(|path| (path.ancestors().filter(|part| part.is_symlink()).count(), path.clone()));
    for path in walk.files {
        let location = fs::canonicalize(&path).map_err(|error| failed(&path, &error))?;
        let metadata = fs::metadata(&location).map_err(|error| failed(&path, &error))?;
        let name = absolute(&path)?;
        let name = root.as_ref().map_or_else(|| name.clone(), |root| relative(&name, root));
        let Some(name) = name.to_str().filter(|_| location.to_str().is_some()) else {
            return Err(Error::input(format!("the path {} is not UTF-8", path.display())).with_hint("rename the file"));
        };
        let name = name.replace(std::path::MAIN_SEPARATOR, "/");
        let label = if root.is_some() { name.clone() } else { path.display().to_string() };
        // A link to a file that is already listed would load it twice.
        if seen.insert(location.clone()) {
            let file = File { path: name, location, label, bytes: metadata.len(), modified: metadata.modified().ok() };
            let dated = walk.dates.get(&path).copied();
            files.push((path, Found { file, dated, change: Change::New, repeats: None }));
        }
    }
    files.sort_by(|(a, first), (b, second)| (first.dated, a).cmp(&(second.dated, b)));
    let files = files.into_iter().map(|(_, found)| found).collect();
    Ok(Listing { files, notices: walk.remarks.notices(), is_glob, is_partial: walk.is_partial })
}

fn failed(path: &Path, error: &io::Error) -> Error {
    unreadable(&redact(&path.display().to_string()), error)
}

/// What the user should know of the names that were met.
#[derive(Default)]
pub struct Remarks {
    passed_over: BTreeSet<String>,
    /// The first folder that is named like `year=2025`.
    partition: Option<String>,
}

impl Remarks {
    pub fn enter(&mut self, folder: &str) {
        self.partition = self.partition.take().or(folder.contains('=').then(|| folder.to_owned()));
    }

    pub fn pass_over(&mut self, name: &str) {
        if !is_hidden(name) && !["_SUCCESS", "_ashore"].contains(&name) {
            self.passed_over.insert(name.to_owned());
        }
    }

    pub fn notices(self) -> Vec<String> {
        let partition = self.partition.map(|name| format!("folder names such as {name} are not loaded as columns"));
        let passed_over =
            (!self.passed_over.is_empty()).then(|| format!("not taken for data files: {}", listed(&self.passed_over)));
        partition.into_iter().chain(passed_over).collect()
    }
}

#[derive(Default)]
struct Walk {
    any_extension: bool,
    files: Vec<PathBuf>,
    folders: HashSet<PathBuf>,
    /// Walked last, so that a folder that is there under its own name is listed by it.
    linked_folders: Vec<PathBuf>,
    remarks: Remarks,
    earliest: Option<i64>,
    is_partial: bool,
    /// The time that each file's date folders spell.
    dates: HashMap<PathBuf, i64>,
}

impl Walk {
    /// A file or folder that the user's path names.
    fn named(&mut self, path: PathBuf) -> Result<()> {
        if fs::metadata(&path).map_err(|error| failed(&path, &error))?.is_dir() {
            if path.is_symlink() {
                self.linked_folders.push(path);
                return Ok(());
            }
            return self.folder(&path);
        }
        self.files.push(path);
        Ok(())
    }

    fn follow_links(&mut self) -> Result<()> {
        while let Some(link) = self.linked_folders.pop() {
            self.folder(&link)?;
        }
        Ok(())
    }

    /// Goes down the date folders a level at a time, and takes the rest of the path as a glob below each.
    fn dated(&mut self, spec: &Files) -> Result<()> {
        let parts: Vec<_> = Path::new(&spec.path).components().map(|part| part.as_os_str().to_string_lossy()).collect();
        let (fixed, wild) =
            parts.split_at(parts.iter().take_while(|part| !part.contains(WILDCARDS) && !has_parts(part)).count());
        let (levels, rest) = wild.split_at(wild.iter().rposition(|part| has_parts(part)).map_or(0, |last| last + 1));
        if levels.iter().any(|level| level == "**") {
            return Err(Error::input("`**` cannot come before a date folder").with_hint("write `*` for each level"));
        }
        let start = fixed.iter().fold(spec.base.clone().unwrap_or_default(), |start, part| start.join(&**part));
        let mut found = vec![(start, Date::default())];
        for (depth, level) in levels.iter().enumerate() {
            for (folder, date) in std::mem::take(&mut found) {
                refuse_lake(&folder)?;
                let entries = fs::read_dir(Path::new(".").join(&folder))
                    .and_then(|entries| entries.collect::<io::Result<Vec<_>>>());
                for name in entries.map_err(|error| failed(&folder, &error))?.iter().map(fs::DirEntry::file_name) {
                    let (path, name) = (folder.join(&name), name.to_string_lossy());
                    let is_last = depth + 1 == levels.len() && rest.is_empty();
                    match date.with(level, &name).filter(|_| is_last || path.is_dir()) {
                        _ if name.starts_with(['.', '_']) && name.get(..1) != level.get(..1) => {
                            self.remarks.pass_over(&name)
                        }
                        Some(date) if self.earliest.is_some_and(|earliest| date.is_before(earliest)) => {
                            self.is_partial = true
                        }
                        Some(date) => found.push((path, date)),
                        None if has_parts(level) && !is_last => self.remarks.pass_over(&name),
                        None => {}
                    }
                }
            }
        }
        for (path, date) in found {
            let before = self.files.len();
            if rest.is_empty() {
                self.named(path)?;
            } else if rest
                .iter()
                .take_while(|part| !part.contains(WILDCARDS))
                .fold(path.clone(), |path, part| path.join(&**part))
                .exists()
            {
                let mut below = Files::new(rest.join("/"));
                below.base = Some(path);
                if below.path.contains(WILDCARDS) { self.glob(&below)? } else { self.named(full_path(&below))? }
            }
            self.follow_links()?;
            self.dates.extend(self.files[before..].iter().filter_map(|file| Some((file.clone(), date.start()?))));
        }
        Ok(())
    }

    fn glob(&mut self, spec: &Files) -> Result<()> {
        let parts: Vec<_> = Path::new(&spec.path).components().map(|part| part.as_os_str().to_string_lossy()).collect();
        let (fixed, wild) = parts.split_at(parts.iter().take_while(|part| !part.contains(WILDCARDS)).count());
        let start = fixed.iter().fold(spec.base.clone().unwrap_or_default(), |start, part| start.join(&**part));
        fs::metadata(Path::new(".").join(&start)).map_err(|error| failed(&start, &error))?;
        start.ancestors().try_for_each(refuse_lake)?;
        let pattern = Path::new(&glob::Pattern::escape(&start.to_string_lossy())).join(wild.join("/"));
        let matches = glob::glob(&pattern.to_string_lossy())
            .map_err(|error| Error::input(format!("{} is not a valid glob: {}", redact(&spec.path), error.msg)))?;

        let depth = start.components().filter(|part| *part != Component::CurDir).count();
        'matches: for path in matches {
            let (path, mut folder) = (path.map_err(|error| failed(error.path(), error.error()))?, start.clone());
            for part in path.components().filter(|part| *part != Component::CurDir).skip(depth) {
                self.enter(&folder)?;
                folder.push(part);
                let name = part.as_os_str().to_string_lossy();
                if is_passed_over(&name, || folder.is_dir(), wild) {
                    self.remarks.pass_over(&name);
                    continue 'matches;
                }
            }
            self.named(path)?;
        }
        Ok(())
    }

    /// Looks at what a folder on the way to a file says about it.
    fn enter(&mut self, folder: &Path) -> Result<()> {
        refuse_lake(folder)?;
        self.remarks.enter(folder.file_name().and_then(OsStr::to_str).unwrap_or_default());
        Ok(())
    }

    fn folder(&mut self, folder: &Path) -> Result<()> {
        if !self.folders.insert(fs::canonicalize(folder).map_err(|error| failed(folder, &error))?) {
            return Ok(());
        }
        self.enter(folder)?;
        let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut entries: Vec<PathBuf> = entries.map_err(|error| failed(folder, &error))?;
        entries.sort();
        for path in entries {
            let name = path.file_name().map(OsStr::to_string_lossy).unwrap_or_default().into_owned();
            // Writers keep unfinished output and their own notes under names that start with `.` or `_`.
            let is_data = !is_hidden(&name) && !name.starts_with('_') && {
                let metadata = fs::metadata(&path).map_err(|error| failed(&path, &error))?;
                metadata.is_dir() || (metadata.is_file() && (self.any_extension || by_extension(&name).is_some()))
            };
            if !is_data {
                self.remarks.pass_over(&name);
            } else {
                self.named(path)?;
            }
        }
        Ok(())
    }
}

/// A wildcard passes over what a folder would, unless the pattern itself spells out the `.` or the `_`.
pub fn is_passed_over(name: &str, is_folder: impl Fn() -> bool, pattern: &[impl AsRef<str>]) -> bool {
    let asks = |part: &str| part.get(..1) == name.get(..1) && glob::Pattern::new(part).is_ok_and(|it| it.matches(name));
    let is_odd = is_hidden(name) || (name.starts_with('_') && (by_extension(name).is_none() || is_folder()));
    is_odd && !pattern.iter().any(|part| asks(part.as_ref()))
}

/// Excel keeps a file named `~$...` beside each workbook that is open.
pub fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || name.starts_with("~$")
}

/// Fails if the folder is a table's. `names` gives those in one of its folders.
pub fn refuse_table(label: &str, names: impl Fn(&str) -> Result<Vec<String>>) -> Result<()> {
    let (kind, scheme) = match () {
        () if !names("_delta_log")?.is_empty() => ("a Delta", "delta"),
        () if names("metadata")?.iter().any(|name| name.ends_with(".metadata.json")) => ("an Iceberg", "iceberg"),
        () => return Ok(()),
    };
    Err(Error::input(format!("{label} is {kind} table")).with_hint(format!(
        "its files include deleted rows, so read BASE/SCHEMA/NAME as `{scheme}:BASE --source-table SCHEMA.NAME`"
    )))
}

fn refuse_lake(folder: &Path) -> Result<()> {
    refuse_table(&Path::new(".").join(folder).display().to_string(), |name| {
        let entries = fs::read_dir(folder.join(name)).into_iter().flatten().flatten();
        Ok(entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect())
    })
}

/// Removes `.` and `..` without following links.
fn normalised(path: PathBuf) -> PathBuf {
    let mut result = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if result.file_name().is_some() => drop(result.pop()),
            other => result.push(other),
        }
    }
    result
}

fn relative(path: &Path, root: &Path) -> PathBuf {
    let shared = path.components().zip(root.components()).take_while(|(a, b)| a == b).count();
    root.components().skip(shared).map(|_| Component::ParentDir).chain(path.components().skip(shared)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(folder: &Path, path: &str) -> Vec<String> {
        let mut spec = Files::new(path);
        (spec.base, spec.root) = (Some(folder.into()), Some(folder.into()));
        list(&spec, None).unwrap().files.into_iter().map(|found| found.file.path).collect()
    }

    #[test]
    fn folders_and_globs_give_each_data_file_once_in_name_order() {
        let temporary = tempfile::Builder::new().prefix(".odd[1]").tempdir().unwrap();
        let folder = temporary.path();
        for name in
            ["in/b.csv", "in/a.CSV", "in/x[1].csv", "in/.c.csv", "in/notes.txt", "in/sub/d.jsonl", "in/_tmp/e.csv"]
        {
            fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
            fs::write(folder.join(name), "a\n").unwrap();
        }
        #[cfg(unix)]
        for (link, to) in [("in/0_latest.csv", "b.csv"), ("in/sub/up", "..")] {
            std::os::unix::fs::symlink(to, folder.join(link)).unwrap();
        }
        assert_eq!(names(folder, "./in"), ["in/a.CSV", "in/b.csv", "in/sub/d.jsonl", "in/x[1].csv"]);
        assert_eq!(names(folder, "in/*.csv"), ["in/b.csv", "in/x[1].csv"]);
        assert_eq!(names(folder, "./in/*/*.csv"), [""; 0]);
        assert_eq!(names(folder, "in/_*/*.csv"), ["in/_tmp/e.csv"]);
        assert_eq!(names(folder, "in/x[1].csv"), ["in/x[1].csv"]);
        assert_eq!(names(&folder.join("in/sub"), "../b.*"), ["../b.csv"]);
    }
}
