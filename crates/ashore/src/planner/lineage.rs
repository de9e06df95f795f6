//! Checks that a model's state still matches its source, its definition and its table.

use std::path::Path;

use ashore_core::destination::{Continuity, OtherModel, Snapshot};
use ashore_core::modes::{is_queryable, load_id, reloads_fully};
use ashore_core::names::listed;
use ashore_core::state::{DatabaseIdentity, Lineage, SourceIdentity, State};
use ashore_core::template::Piece;
use ashore_core::validate::query;
use ashore_core::{Error, Result, system};

use super::Request;
use super::definition::{KEYS, edits, is_alike};
use super::ways_out::change_hash;
use crate::options::Interface;

/// How likely it is that a model is the one that loaded the table under another name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Similarity {
    Other,
    Perhaps,
    Same,
}

fn is_same_database(old: &DatabaseIdentity, new: &DatabaseIdentity) -> bool {
    let both = |old: &Option<String>, new: &Option<String>| old.is_some() && old == new;
    // If the file system gives no file identity, the file's name has to be enough.
    let was = Path::new(&old.address);
    let is = Path::new(&new.address);
    let may_have_moved = new.instance.is_none() && was.is_absolute() && was.file_name() == is.file_name();
    old.address == new.address
        || both(&old.instance, &new.instance)
        || both(&old.relative_path, &new.relative_path)
        || (old.is_destination && new.is_destination)
        || (may_have_moved && !was.exists())
}

/// Whether a position in the old source is valid in the new one. A switch between a table and a query counts as the
/// same source, since it shows up as a change of definition.
pub fn is_same_source(old: &SourceIdentity, new: &SourceIdentity) -> bool {
    use SourceIdentity::{Database, Files, Function, Stream};
    match (old, new) {
        (Files { .. } | Stream, Files { .. } | Stream) => true,
        (Function { name: old }, Function { name: new }) => old.is_none() || new.is_none() || old == new,
        (Database(old), Database(new)) => {
            is_same_database(old, new) && (old.table == new.table || old.table.is_none() || new.table.is_none())
        }
        _ => false,
    }
}

fn title(source: &SourceIdentity) -> String {
    match source {
        SourceIdentity::Stream => "rows that were handed over".to_owned(),
        SourceIdentity::Files { .. } => "files".to_owned(),
        SourceIdentity::Function { name } => name.clone().unwrap_or_else(|| "a function".to_owned()),
        SourceIdentity::Database(DatabaseIdentity { address, table, .. }) => {
            format!("{} in {address}", table.as_deref().unwrap_or("a query"))
        }
    }
}

/// Whether a later run would skip rows because this state says that the table has them.
fn is_relied_on(state: &State) -> bool {
    state.progress.is_incremental() || !state.files.is_empty()
}

/// Compares the lineage `own` with that of another model of the table. `has_files_of` says whether this model's path
/// matches a file that the other model has loaded.
pub fn similarity(other: &OtherModel, own: &Lineage, has_files_of: bool) -> Similarity {
    use SourceIdentity::{Database, Files, Function, Stream};
    let Some(theirs) = &other.state.progress.lineage else {
        return match own.source {
            Files { .. } if has_files_of => Similarity::Same,
            Database(_) | Function { .. } if other.state.files.is_empty() => Similarity::Perhaps,
            _ => Similarity::Other,
        };
    };
    let is_sure = match (&theirs.source, &own.source) {
        (Files { .. }, Files { .. }) if theirs.source == own.source || has_files_of => true,
        (Files { .. } | Stream, _) => return Similarity::Other,
        (theirs, own) if !is_same_source(theirs, own) => return Similarity::Other,
        (Database(theirs), Database(own)) => theirs.table == own.table,
        (theirs, own) => theirs == own && !matches!(own, Function { name: None }),
    };
    if is_sure && is_alike(&theirs.definition, &own.definition) { Similarity::Same } else { Similarity::Perhaps }
}

impl Request<'_> {
    /// Whether the load reads by, or advances, a watermark, windows or the source's own position.
    pub fn uses_position(&self) -> bool {
        self.model.watermark.is_some() || self.covers() || self.has_positions
    }

    /// Whether the load appends all rows of a table, a query or a function.
    pub fn appends_whole(&self) -> bool {
        let model = self.model;
        let reads_itself = || query(model).is_some_and(|it| it.0.iter().any(|it| matches!(it, Piece::Name(None, _))));
        let is_whole = model.watermark.is_none() && self.schedule.is_none() && load_id(model).is_none();
        self.appends() && is_queryable(model) && is_whole && !self.has_positions && !reads_itself()
    }

    /// Whether a first load appends from the source's start to a table that has rows with audit columns.
    fn may_repeat_other_tool(&self, snapshot: &Snapshot) -> bool {
        let model = self.model;
        let state = &snapshot.state;
        let is_first = !is_relied_on(state) && state.progress.rows == 0 && snapshot.others.is_empty();
        let has_start = model.windows.is_some() || model.watermark.as_ref().is_some_and(|it| !it.begin.is_empty());
        let is_audited = snapshot.precondition.columns.iter().flatten().any(|it| it.name == system::CREATED_AT);
        let is_filled = snapshot.contents.has_rows == Some(true) && !snapshot.contents.is_made;
        let repeats = self.appends() && !self.allows_duplicates() && !has_start;
        repeats && is_first && is_filled && is_audited
    }

    /// Describes what was done to the table outside ashore. `None` if nothing has invalidated the state.
    pub fn damage(&self, snapshot: &Snapshot) -> Option<String> {
        let target = &self.model.target;
        let contents = &snapshot.contents;
        let state = &snapshot.state;
        let reads_all = self.repairs || (self.reload && !self.command.has_range);
        if reloads_fully(target) {
            return None;
        }
        let own = Some(state).filter(|_| self.model.state && !reads_all);
        let relying =
            || own.into_iter().chain(snapshot.others.iter().map(|it| &it.state)).filter(|it| is_relied_on(it));
        let loaded: u64 = state.progress.rows + snapshot.others.iter().map(|it| it.state.progress.rows).sum::<u64>();
        let is_whole = contents.has_only_gained && contents.count == Some(loaded);
        let is_replaced = snapshot.precondition.continuity == Continuity::Replaced && relying().next().is_some();
        let decides = own.is_some() && (self.uses_position() || self.has_files() || self.appends_whole());
        let what = if contents.is_orphaned && decides {
            "the table was made by ashore and has rows, and the ledger knows nothing of them, as after a restore without the ledger"
        } else if decides && self.may_repeat_other_tool(snapshot) {
            "another tool has filled the table, as its audit columns show, and this load would append its rows again"
        } else if contents.is_rolled_back && (decides || relying().next().is_some()) {
            "the table was put back to an earlier version, and lacks rows that the ledger has as loaded"
        } else if contents.has_rows == Some(false)
            && !target.external_deletes
            && relying().any(|it| it.progress.rows > 0)
        {
            "the table is empty, although the ledger has rows as loaded"
        } else if is_replaced && contents.may_be_altered && is_whole {
            return None;
        } else if is_replaced && contents.may_be_altered {
            "the table was altered, or another table has taken this one's name, as after a restore, and may lack rows that the ledger has as loaded"
        } else if is_replaced {
            "another table has taken this one's name, as after a restore, and may lack rows that the ledger has as loaded"
        } else {
            return None;
        };
        Some(what.to_owned())
    }

    /// Fails unless the user has accepted the damage.
    pub fn check_damage(&self, snapshot: &Snapshot, damage: &str) -> Result<()> {
        let hash = change_hash(&(damage, snapshot.precondition.version));
        if self.accepts(&hash) {
            return Ok(());
        }
        let keeps = match snapshot.contents.is_orphaned || self.may_repeat_other_tool(snapshot) {
            true => "to load everything on top of its rows",
            false => "to go on without the missing rows",
        };
        let mut hint = format!("to load it anew: {}; {keeps}: {}", self.refresh(), self.keep_state(&hash));
        if snapshot.contents.has_rows == Some(false) {
            let key = self.setting("--external-deletes", "target.external_deletes: true");
            hint += &format!("; if others drain it: {key}");
        }
        Err(Error::state(damage, hint))
    }

    /// Fails if the state came from another source or definition. If the user has accepted the change, returns a
    /// description of it. `None` if no change matters.
    pub fn check_lineage(&self, snapshot: &Snapshot, own: &Lineage) -> Result<Option<String>> {
        let state = &snapshot.state;
        let is_stream = own.source == SourceIdentity::Stream;
        let has_rows = state.progress.rows > 0 && snapshot.contents.has_rows != Some(false);
        let is_snapshot = self.appends_whole() && self.allows_duplicates();
        let is_free = !self.model.state || reloads_fully(&self.model.target) || is_snapshot;
        let Some(stored) = state.progress.lineage.as_ref().filter(|_| !is_free && (has_rows || is_relied_on(state)))
        else {
            return Ok(None);
        };
        let mut anew = self.refresh();
        let (what, hash) = if is_same_source(&stored.source, &own.source) {
            let is_same_path = !matches!(own.source, SourceIdentity::Files { .. }) || stored.source == own.source;
            let has_column = |name: &str| {
                snapshot.precondition.columns.iter().flatten().any(|it| self.model.transform.covers(name, &it.name))
            };
            // A mask may be for a column that has another name in the table, or for a child table's.
            let is_masked = |names: &str| {
                let transform = &self.model.transform;
                let is_meant = |own: &str| {
                    names.lines().all(|name| {
                        [own, transform.name_before_rename(own)].iter().any(|it| transform.covers(name, it))
                    })
                };
                self.model.target.child_tables
                    || snapshot.precondition.columns.iter().flatten().any(|it| is_meant(&it.name))
            };
            let mut edits = edits(&stored.definition, &own.definition, is_same_path, [&has_column, &is_masked]);
            // Naming the sheet that was read all along changes nothing.
            let sheet = self.model.read_options().and_then(|options| options.sheet.as_ref());
            if sheet.is_some() && sheet == state.progress.files.detected.sheet.as_ref() {
                edits.retain(|key| key != "`sheet`");
            }
            if edits.is_empty() || is_stream || stored.source == SourceIdentity::Stream {
                return Ok(None);
            } else if edits.iter().any(|edit| *edit == format!("`{KEYS}`") || edit.starts_with("`masking_rules`")) {
                // A mask may change the column's type, and a refresh would leave the true values in old versions.
                anew = self.rebuild();
            }
            let hash = change_hash(
                &[stored, own].map(|it| Vec::from_iter(it.definition.iter().filter(|it| it.0 != "values"))),
            );
            (format!("the table's rows were loaded before a change of {}", listed(edits)), hash)
        } else {
            let was_asked = matches!(stored.source, SourceIdentity::Database(_) | SourceIdentity::Function { .. });
            let misleads = self.uses_position() && state.progress.is_incremental();
            let may_double = self.appends_whole() && was_asked && has_rows;
            if !misleads && !may_double {
                return Ok(None);
            }
            let [old, new] = [stored, own].map(|lineage| title(&lineage.source));
            (format!("the table's rows were loaded from {old}, and the source is now {new}"), change_hash(&(old, new)))
        };
        if self.accepts(&hash) {
            return Ok(Some(what));
        }
        let beside = match self.command.interface {
            Interface::Load { .. } => self.again_with("--model NAME"),
            _ => "give it a model of its own".to_owned(),
        };
        let keeps = if self.appends_whole() { self.allow_duplicates() } else { self.keep_state(&hash) };
        let hint = format!(
            "to load the table anew: {anew}; to leave its rows as they are and go on: {keeps}; \
             for a second source of the table: {beside}"
        );
        Err(Error::state(what, hint))
    }

    /// The lineage to store after a load. A load that uses no position keeps the stored lineage if that says which
    /// source the stored position belongs to.
    pub fn lineage_after(&self, state: &State, own: &Lineage) -> Option<Lineage> {
        let stored = state.progress.lineage.as_ref();
        let is_same = stored.is_some_and(|stored| is_same_source(&stored.source, &own.source));
        let is_plain =
            !is_queryable(self.model) && own.definition.keys().all(|part| part == KEYS || part.starts_with("read"));
        let keeps = if reloads_fully(&self.model.target) {
            false
        } else if own.source == SourceIdentity::Stream && is_same {
            true
        } else if is_same || self.uses_position() {
            false
        } else {
            state.progress.is_incremental() || (is_plain && stored.is_some())
        };
        if keeps { stored.cloned() } else { Some(own.clone()) }
    }

    /// Refuses to append a whole source to a table that already has that source's rows.
    pub fn check_whole(&self, snapshot: &Snapshot) -> Result<()> {
        let progress = &snapshot.state.progress;
        let was_asked = progress.lineage.as_ref().is_none_or(|lineage| {
            matches!(lineage.source, SourceIdentity::Database(_) | SourceIdentity::Function { .. })
        });
        let has_rows = progress.rows > 0 && snapshot.contents.has_rows != Some(false);
        let is_meant = !self.model.state || self.reload || self.allows_duplicates();
        if !(self.appends_whole() && was_asked && has_rows) || is_meant {
            return Ok(());
        }
        let hint = format!(
            "to replace the rows: {}; to append them again: {}; to take only new ones, give it a watermark or upsert by a key",
            self.refresh(),
            self.allow_duplicates()
        );
        Err(Error::state(
            "the table has this source's rows already, and appending all of it again would double them",
            hint,
        ))
    }

    /// Decides whether this model, which may be `other` under a new name, takes over the state of `other`. Fails if the
    /// user has to choose.
    pub fn check_successor(&self, other: &OtherModel) -> Result<bool> {
        let hash = change_hash(&(&other.name, &self.model.name));
        // If the user has named the model of this load, it is a separate model with its own rows.
        let is_named = matches!(self.command.interface, Interface::Load { names_model: true });
        let replaces_all =
            self.original.is_some() || (reloads_fully(&self.model.target) && other.state.progress.lineage.is_some());
        if is_named || replaces_all || self.accepts(&hash) {
            return Ok(!is_named);
        }
        let beside = match self.command.interface {
            Interface::Load { .. } => self.again_with("--model NAME"),
            _ => format!("{} and then {}", self.command("reset", ""), self.command("run", "")),
        };
        let message = format!("the table was loaded by the model {}, which may have had the same rows", other.name);
        let hint = format!(
            "if this is that model, to go on from its state: {}; to load the table anew: {}; if it has other rows: {beside}",
            self.keep_state(&hash),
            self.refresh()
        );
        Err(Error::state(message, hint))
    }
}
