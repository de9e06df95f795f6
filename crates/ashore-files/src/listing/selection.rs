//! Decides which files in a folder or under a glob are data. A file that may hold rows is never skipped silently: it is
//! loaded, or the user has excluded it, or it is an error.

use std::collections::{BTreeMap, BTreeSet};

use ashore_core::model::Files;
use ashore_core::names::{listed, shown};
use ashore_core::{Error, Result};
use glob::{MatchOptions, Pattern};

use super::WILDCARDS;
use crate::archive;
use crate::format::by_extension;

/// The extensions of uploads in progress, checksums, markers, documents, pictures and scripts.
const OTHER_EXTENSIONS: &str = "tmp temp part partial filepart crdownload download inprogress _copying_ swp lock \
                                crc md5 sha1 sha256 sha512 sig asc done ok ready complete \
                                md rst pdf doc docx odt rtf ppt pptx png jpg jpeg gif svg webp bmp tif tiff ico heic \
                                py sh ini toml yaml yml";

/// The names of files that are not data, before any extension. `OTHER_STARTS` has prefixes of such names. Names that
/// start with `_` come from Spark, Hadoop and ashore.
const OTHER_NAMES: &str = "license licence changelog copying md5sums sha1sums sha256sums sha512sums checksum checksums \
                           thumbs _success _metadata _common_metadata _ashore";
const OTHER_STARTS: [&str; 3] = ["readme", "_started_", "_committed_"];

/// Where writers and systems keep unfinished output and their own records.
const OTHER_FOLDERS: &str = "_temporary _tmp _ashore _spark_metadata _delta_log _symlink_format_manifest _logs \
                             __MACOSX __pycache__ lost+found";

const BY_LEVEL: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: false };

/// The part of a path from its first wildcard on. It has no parts if the path is a folder.
pub struct Glob {
    pub parts: Vec<Pattern>,
    whole: Pattern,
}

fn pattern(text: &str) -> Result<Pattern> {
    Pattern::new(text).map_err(|error| Error::input(format!("{} is not a valid glob: {}", shown(text), error.msg)))
}

/// Parses one of the globs of `exclude`.
pub fn exclusion(text: &str) -> Result<Pattern> {
    pattern(text.strip_prefix("./").unwrap_or(text).trim_end_matches('/'))
}

impl Glob {
    pub fn new(parts: &[&str]) -> Result<Self> {
        Ok(Self {
            whole: pattern(&parts.join("/"))?,
            parts: parts.iter().map(|part| pattern(part)).collect::<Result<_>>()?,
        })
    }

    /// Whether a part of the glob matches the name and spells out its first character, as `_*` does for `_tmp`.
    fn asks_for(&self, name: &str) -> bool {
        self.parts.iter().any(|part| part.as_str().chars().next() == name.chars().next() && part.matches(name))
    }

    /// Whether the glob spells out how the names end, as `*.csv` does.
    fn has_ending(&self) -> bool {
        self.parts.last().is_some_and(|part| !part.as_str().ends_with('*'))
    }
}

/// Why a file that may hold rows is not loaded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SkipReason {
    Extension,
    Underscore,
    LetterCase,
}

impl SkipReason {
    fn error(self, files: &BTreeSet<String>) -> Error {
        let (why, way) = match self {
            Self::Extension => ("its extension is of no known format", "set `format` (--format)"),
            Self::Underscore => ("its name or its folder's starts with `_`", "rename it"),
            Self::LetterCase => {
                ("its extension differs from the glob's in letter case", "end the glob like *.[cC][sS][vV]")
            }
        };
        Error::input(format!("a file may hold rows, and would be left out since {why}: {}", listed(files)))
            .with_hint(format!("leave it out with `exclude` (--exclude); or to load it, {way}"))
    }
}

pub struct Selection {
    has_format: bool,
    exclude: Vec<Pattern>,
    /// The names that were skipped as not being data, for a notice.
    passed_over: BTreeSet<String>,
    /// The files that may hold rows but would be skipped. Any of them makes `finish` fail.
    suspect_files: BTreeMap<SkipReason, BTreeSet<String>>,
}

fn last_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Excel keeps a file named `~$...` beside each workbook that is open.
fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || name.starts_with("~$")
}

fn is_other_folder(name: &str) -> bool {
    (is_hidden(name) && name != ".") || OTHER_FOLDERS.split(' ').any(|other| other == name)
}

fn has_known_extension(name: &str) -> bool {
    by_extension(name).is_some() || archive::has_extension(name)
}

impl Selection {
    pub fn new(spec: &Files) -> Result<Self> {
        Ok(Self {
            has_format: spec.format.is_some(),
            exclude: spec.exclude.iter().map(|text| exclusion(text)).collect::<Result<_>>()?,
            passed_over: BTreeSet::new(),
            suspect_files: BTreeMap::new(),
        })
    }

    /// Whether a glob of `exclude` matches the path's last component, or its last few.
    pub fn is_excluded(&self, path: &str) -> bool {
        if self.exclude.is_empty() {
            return false;
        }
        let absolute = std::path::absolute(path).map(|path| path.to_string_lossy().into_owned()).unwrap_or_default();
        let endings = path.match_indices('/').map(|(at, _)| &path[at + 1..]).chain([path, &absolute]);
        self.exclude.iter().any(|glob| endings.clone().any(|ending| glob.matches_with(ending, BY_LEVEL)))
    }

    /// Records a skipped name for the notice, unless the name is too common to be worth a mention.
    pub fn pass_over(&mut self, name: &str) {
        let is_usual = ["_SUCCESS", "_ashore", "__MACOSX", ".DS_Store", ".git"].contains(&name)
            || ["~$", "._", ".~"].iter().any(|start| name.starts_with(start))
            || (name.starts_with('.') && name.ends_with(".crc"));
        if !is_usual {
            self.passed_over.insert(name.to_owned());
        }
    }

    pub fn skips_folder(&mut self, name: &str, glob: &Glob) -> bool {
        let skips = is_other_folder(name) && !glob.asks_for(name);
        if skips {
            self.pass_over(name);
        }
        skips
    }

    /// Like `skips_folder`, while walking down date folders. `level` is the pattern that `path` has to match.
    pub fn skips_level(&mut self, path: &str, level: &str) -> bool {
        let name = last_name(path);
        if self.is_excluded(path) {
            return true;
        }
        let skips = is_other_folder(name) && name.get(..1) != level.get(..1);
        if skips {
            self.pass_over(name);
        }
        skips
    }

    /// Whether a file's name shows that it is not data. `is_matched` is true if the glob matches the file itself, and
    /// false if the path only names a folder that the file is in.
    pub fn holds_no_rows(&self, name: &str, glob: &Glob, is_matched: bool) -> bool {
        let lower = name.to_ascii_lowercase();
        let extension = lower.rsplit_once('.').map(|(_, extension)| extension);
        let is_other_name = OTHER_NAMES.split(' ').any(|other| lower.split('.').next() == Some(other))
            || OTHER_STARTS.iter().any(|start| lower.starts_with(start));
        let starts_other = is_hidden(name) || (is_other_name && !has_known_extension(name));
        let ends_other = OTHER_EXTENSIONS.split(' ').any(|other| Some(other) == extension);
        (starts_other && !(is_matched && glob.asks_for(name))) || (ends_other && !(is_matched && glob.has_ending()))
    }

    /// Whether to load a file that is not excluded. `below` is its path from where the search began.
    pub fn takes(&mut self, label: &str, below: &str, glob: &Glob, is_matched: bool, is_empty: bool) -> bool {
        let name = last_name(below);
        let is_known = has_known_extension(name);
        if self.holds_no_rows(name, glob, is_matched) || (is_empty && !is_known && !(is_matched && glob.has_ending())) {
            self.pass_over(name);
            return false;
        }
        // Spark would skip a name that starts with `_`, and a shell would not.
        let is_set_aside = |name: &str| name.starts_with('_') && !name.contains('=') && !glob.asks_for(name);
        let is_in_folder_set_aside = below.rsplit('/').skip(1).any(is_set_aside);
        let reason = if is_in_folder_set_aside || (is_set_aside(name) && !(is_matched && is_known)) {
            SkipReason::Underscore
        } else if !is_known && !is_matched && !self.has_format {
            SkipReason::Extension
        } else {
            return true;
        };
        self.suspect_files.entry(reason).or_default().insert(label.to_owned());
        false
    }

    /// Like `takes`, for an object whose own name has matched the last of these date levels.
    pub fn takes_dated(&mut self, label: &str, levels: &[&str], is_empty: bool) -> bool {
        Glob::new(levels).is_ok_and(|glob| self.takes(label, last_name(label), &glob, true, is_empty))
    }

    /// Like `takes`, for a file from a flat list of everything below `start`, as in an object store or an archive.
    pub fn takes_listed(&mut self, start: &str, below: &str, glob: &Glob, is_empty: bool) -> bool {
        let label = format!("{start}/{below}");
        let folders = Vec::from_iter(below.match_indices('/').map(|(end, _)| &below[..end]));
        let matches = |path: &str| glob.whole.matches_with(path, BY_LEVEL);
        let is_matched = matches(below);
        let is_selected = glob.parts.is_empty() || is_matched || folders.iter().any(|folder| matches(folder));
        let differs_in_case =
            below.rsplit_once('.').is_some_and(|(stem, end)| matches(&format!("{stem}.{}", other_case(end))));
        if !is_selected && !differs_in_case {
            return false;
        }
        for folder in folders {
            if self.is_excluded(&format!("{start}/{folder}")) || self.skips_folder(last_name(folder), glob) {
                return false;
            }
        }
        if !is_selected {
            self.note_mismatch(&label, glob);
        }
        is_selected && !self.is_excluded(&label) && self.takes(&label, below, glob, is_matched, is_empty)
    }

    /// Records a file that the glob's last level misses only by the letter case of its extension. `*.csv` is hardly
    /// meant to leave out `SALES.CSV`.
    pub fn note_mismatch(&mut self, label: &str, glob: &Glob) {
        let name = last_name(label);
        let Some(((stem, extension), last)) = name.rsplit_once('.').zip(glob.parts.last()) else { return };
        let differs_in_case =
            last.as_str().contains(WILDCARDS) && last.matches(&format!("{stem}.{}", other_case(extension)));
        if differs_in_case && !is_hidden(name) && !self.is_excluded(label) {
            self.suspect_files.entry(SkipReason::LetterCase).or_default().insert(label.to_owned());
        }
    }

    /// Returns the notices about skipped names. Fails if a file that may hold rows would be skipped.
    pub fn finish(self) -> Result<Vec<String>> {
        Error::all(self.suspect_files.iter().map(|(reason, files)| reason.error(files)))?;
        let notice = format!("not taken for data files: {}", listed(&self.passed_over));
        Ok(if self.passed_over.is_empty() { Vec::new() } else { vec![notice] })
    }
}

fn other_case(text: &str) -> String {
    if text.contains(|c: char| c.is_ascii_uppercase()) { text.to_ascii_lowercase() } else { text.to_ascii_uppercase() }
}
