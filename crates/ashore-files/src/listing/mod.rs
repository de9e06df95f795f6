//! Finds the files that a path stands for.

mod local;
mod objects;
mod selection;

use std::path::{Path, PathBuf};

use ashore_core::model::Files;
use ashore_core::source::{File, Found};
use ashore_core::{Error, Result};
pub use selection::exclusion;
use selection::{Glob, Selection};

use crate::archive::{self, Archive};
use crate::content::Content;
use crate::dated::has_parts;
use crate::format::by_extension;
use crate::open::{Entry, Opener};
use crate::{partitions, remote};

pub const WILDCARDS: [char; 3] = ['*', '?', '['];

#[derive(Debug, Default)]
pub struct FileList {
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

/// Lists the source's files, with zip archives replaced by their members. Date folders that end before `earliest` are
/// not opened.
pub fn list(spec: &Files, opener: &Opener, earliest: Option<i64>) -> Result<FileList> {
    let find = |spec: &Files| {
        let mut selection = Selection::new(spec)?;
        let listing = match remote::url(spec) {
            _ if let Some(web) = &opener.web => FileList { files: web.found(), ..FileList::default() },
            Some(url) => objects::list(&url, &mut selection, earliest)?,
            None => local::list(spec, &mut selection, earliest)?,
        };
        Ok::<_, Error>((listing, selection))
    };
    // In `a.zip/*.csv`, the end of the path picks members, unless `a.zip` is a folder.
    let parts = if opener.web.is_some() || full_path(spec).exists() {
        Vec::new()
    } else {
        Vec::from_iter(spec.path.split('/'))
    };
    let end = parts.iter().position(|part| archive::has_extension(part)).map_or(parts.len(), |at| at + 1);
    let (outer, mut inner) = parts.split_at(end);
    let mut found = None;
    if !inner.is_empty() && !inner.iter().any(|part| has_parts(part)) {
        let mut archives = spec.clone();
        archives.path = outer.join("/");
        let (listing, selection) = find(&archives)?;
        if listing.files.iter().all(|found| archive::has_extension(&found.file.path)) {
            found = Some((listing, selection));
        }
    }
    if found.is_none() {
        inner = &[];
    }
    let (mut listing, mut selection) = found.map_or_else(|| find(spec), Ok)?;

    let glob = Glob::new(inner)?;
    let is_alone = listing.files.len() == 1 && !listing.is_glob;
    for found in std::mem::take(&mut listing.files) {
        let file = &found.file;
        let may_be_archive = archive::has_extension(&file.path) || (is_alone && by_extension(&file.path).is_none());
        let archive = if may_be_archive { Archive::of_files(opener.content(file)?)? } else { None };
        let Some(archive) = archive else {
            listing.files.push(found);
            continue;
        };
        for (name, bytes) in members(&archive, &file.label, &glob, &mut selection)? {
            listing.files.push(Found { file: member(file, name, bytes), ..found.clone() });
        }
    }
    listing.is_glob |= !inner.is_empty();
    Ok(FileList { notices: selection.finish()?, ..listing })
}

/// The files that came through a pipe (one file, or the members of a zip archive), and notices about them.
pub fn piped(spec: &Files, content: Content) -> Result<(Vec<Entry>, Vec<String>)> {
    let Some(mut archive) = Archive::of_files(content.clone())? else {
        return Ok((vec![Entry::Spooled(content)], Vec::new()));
    };
    let mut selection = Selection::new(spec)?;
    let members = members(&archive, &content.label, &Glob::new(&[])?, &mut selection)?;
    if let Some((name, _)) = members.iter().find(|(name, _)| !partitions::folders(name).is_empty()) {
        return Err(Error::input(format!("{}/{name} is in a partition folder", content.label))
            .with_hint("save the archive as a file, and load that"));
    }
    let notices = selection.finish()?;
    Ok((members.iter().map(|(name, _)| archive.unpack(name).map(Entry::Spooled)).collect::<Result<_>>()?, notices))
}

/// The name and size of each member to load, selected by the same rules as the files of a folder.
fn members(archive: &Archive, label: &str, glob: &Glob, selection: &mut Selection) -> Result<Vec<(String, u64)>> {
    let mut members = archive.members()?;
    // An archive of one file is only that file compressed, whatever its name.
    let any = Glob::new(&["**", "*"])?;
    let glob = if members.len() == 1 && glob.parts.is_empty() { &any } else { glob };
    members.retain(|(name, bytes)| selection.takes_listed(label, name, glob, *bytes == 0));
    Ok(members)
}

fn member(archive: &File, name: String, bytes: u64) -> File {
    File {
        path: format!("{}/{name}", archive.path),
        location: format!("{}/{name}", archive.location.display()).into(),
        label: format!("{}/{name}", archive.label),
        partitions: [archive.partitions.clone(), partitions::folders(&name)].concat(),
        member: Some(name),
        bytes,
        modified: archive.modified,
    }
}

/// Fails if the folder is a Delta or Iceberg table. `names` lists one of its subfolders.
fn refuse_table(label: &str, names: impl Fn(&str) -> Result<Vec<String>>) -> Result<()> {
    let (kind, scheme) = if !names("_delta_log")?.is_empty() {
        ("a Delta", "delta")
    } else if names("metadata")?.iter().any(|name| name.ends_with(".metadata.json")) {
        ("an Iceberg", "iceberg")
    } else {
        return Ok(());
    };
    Err(Error::input(format!("{label} is {kind} table")).with_hint(format!(
        "its files include deleted rows, so read BASE/SCHEMA/NAME as `{scheme}:BASE --source-table SCHEMA.NAME`"
    )))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use ashore_core::model::ColumnNames;

    use super::*;
    use crate::settings::Settings;

    fn names(folder: &Path, path: &str) -> Vec<String> {
        let mut spec = Files::new(path);
        (spec.base, spec.root) = (Some(folder.into()), Some(folder.into()));
        list(&spec, &Opener::new(Settings::new(&spec, ColumnNames::Lower.into(), false).unwrap()), None)
            .unwrap()
            .files
            .into_iter()
            .map(|found| found.file.path)
            .collect()
    }

    #[test]
    fn folders_and_globs_give_each_data_file_once_in_name_order() {
        let temporary = tempfile::Builder::new().prefix(".odd[1]").tempdir().unwrap();
        let folder = temporary.path();
        for name in
            ["in/b.csv", "in/a.CSV", "in/x[1].csv", "in/.c.csv", "in/README.txt", "in/sub/d.jsonl", "in/_tmp/e.csv"]
        {
            fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
            fs::write(folder.join(name), "a\n").unwrap();
        }
        #[cfg(unix)]
        for (link, to) in [("in/0_latest.csv", "b.csv"), ("in/sub/up", "..")] {
            std::os::unix::fs::symlink(to, folder.join(link)).unwrap();
        }
        assert_eq!(names(folder, "./in"), ["in/a.CSV", "in/b.csv", "in/sub/d.jsonl", "in/x[1].csv"]);
        assert_eq!(names(folder, "in/[!a]*.csv"), ["in/b.csv", "in/x[1].csv"]);
        assert_eq!(names(folder, "in/**/*.jsonl"), ["in/sub/d.jsonl"]);
        assert_eq!(names(folder, "./in/*/*.csv"), [""; 0]);
        assert_eq!(names(folder, "in/_*/*.csv"), ["in/_tmp/e.csv"]);
        assert_eq!(names(folder, "in/x[1].csv"), ["in/x[1].csv"]);
        assert_eq!(names(&folder.join("in/sub"), "../b.*"), ["../b.csv"]);
    }
}
