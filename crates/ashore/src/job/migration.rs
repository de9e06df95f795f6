//! Makes a copied table follow its source's migrations: renamed columns, dropped constraints, and enums that grow.

use ashore_core::destination::Snapshot;
use ashore_core::layout::Finder;
use ashore_core::model::{DatabaseRows, Model, NewColumns, WriteMode};
use ashore_core::modes::{key_columns, mirrors, reads_changes, window_column};
use ashore_core::names::{clean, fit, shown};
use ashore_core::privacy::is_private;
use ashore_core::source::{Depth, ReadRequest, Shape};
use ashore_core::state::{Alteration, Amendment, KnownColumn, Lineage, Receipt};
use ashore_core::system;
use ashore_core::{Error, Result};
use ashore_sql::catalog::mentions;

use super::Job;
use crate::planner::{KEYS, change_hash};

/// Whether the model's table is meant to stay equal to a table of the source, whatever becomes of its columns.
fn is_replica(model: &Model) -> bool {
    model.target.carried.is_copy || mirrors(&model.target) || reads_changes(model)
}

/// Whether the model's settings name this column of the source.
fn names(model: &Model, column: &str) -> bool {
    let transform = &model.transform;
    let listed =
        [&transform.select_columns, &transform.drop_columns, &transform.deduplicate_columns].into_iter().flatten();
    let mut listed = listed
        .chain(transform.rename_columns.iter().map(|(old, _)| old))
        .chain(transform.schema_hints.iter().map(|hint| &hint.column))
        .chain(model.watermark.iter().flat_map(|watermark| &watermark.columns))
        .chain(model.target.columns.iter().map(|declared| &declared.name))
        .chain(model.target.partition_columns.iter().map(|partition| &partition.column))
        .map(String::as_str)
        .chain(window_column(model));
    let mut expressions = transform.additional_columns.iter().map(|added| &added.expression).chain(&transform.filter);
    let mut of_rules = transform.rule_names().filter(|(_, name)| transform.covers(name, column));
    listed.any(|name| transform.is_same(name, column))
        || of_rules.next().is_some()
        || expressions.any(|sql| mentions(sql, column))
}

/// The earlier state of a column: the one with its id, or without ids, the one with its name.
fn earlier<'k>(known: &'k [KnownColumn], column: &KnownColumn) -> Option<&'k KnownColumn> {
    let table = |column: &KnownColumn| column.id.as_ref().and_then(|id| Some(id.split_once('.')?.0.to_owned()));
    match known.first().is_some_and(|first| first.id.is_some() && table(first) == table(column)) {
        true => known.iter().find(|old| old.id == column.id),
        false => known.iter().find(|old| old.name == column.name),
    }
}

impl Job<'_> {
    fn reads_table(&self) -> bool {
        let model = self.request.model;
        let is_table = model.source.database().is_some_and(|input| matches!(input.rows, DatabaseRows::Table(_)));
        is_table && model.state && (self.replica.is_some() || !self.request.has_positions)
    }

    /// What the state keeps of the source's columns: all for a replica, and otherwise only the enums.
    pub fn known_columns(&self, shape: &Shape) -> Vec<KnownColumn> {
        let model = self.request.model;
        let own = shape.columns.iter().filter(|it| self.reads_table() && !system::columns(model).contains(&&*it.name));
        let known = own.filter(|it| it.purpose.is_data()).map(|column| KnownColumn {
            name: column.spelling.clone(),
            id: column.id.clone(),
            data_type: column.native.as_ref().map(|native| native.stored.native.clone()).unwrap_or_default(),
            labels: column.native.iter().flat_map(|native| &native.labels).flat_map(|it| it.1.clone()).collect(),
            is_required: column.is_required.unwrap_or_else(|| model.target.carried.not_null.contains(&column.spelling)),
        });
        known.filter(|column| is_replica(model) || !column.labels.is_empty()).collect()
    }

    async fn source_columns(&self) -> Result<Vec<KnownColumn>> {
        Ok(self.known_columns(&self.source.describe(&ReadRequest::default(), Depth::Names).await?))
    }

    /// If the model's key differs from the stored one only because the source has renamed its columns, gives the stored
    /// lineage the new key. Returns whether it has.
    pub(super) async fn follow_renamed_key(&self, snapshot: &mut Snapshot, own: &Lineage) -> Result<bool> {
        let progress = &mut snapshot.state.progress;
        let has_ids = progress.source_columns.iter().any(|column| column.id.is_some());
        let (Some(stored), Some(keys)) = (&mut progress.lineage, own.definition.get(KEYS)) else { return Ok(false) };
        if !has_ids || !self.reads_table() || stored.definition.get(KEYS) == Some(keys) {
            return Ok(false);
        }
        let mut model = self.request.original.unwrap_or(self.request.model).clone();
        for column in self.source_columns().await? {
            let Some(old) = earlier(&progress.source_columns, &column) else { continue };
            let keys = model.target.keys.iter_mut().filter(|key| model.transform.is_same(key, &column.name));
            keys.for_each(|key| key.clone_from(&old.name));
        }
        let was_same = crate::planner::definition(&model, &str::to_owned).get(KEYS) == stored.definition.get(KEYS);
        if was_same {
            stored.definition.insert(KEYS.to_owned(), keys.clone());
        }
        Ok(was_same)
    }

    /// Whether somebody has dropped a column from the table that the model loads, and that the next load adds again.
    pub(super) fn has_lost_column(&self, snapshot: &Snapshot) -> bool {
        let model = self.request.model;
        let takes_all = model.transform.select_columns.is_empty() && model.target.new_columns == NewColumns::Add;
        let Some(columns) = snapshot.precondition.columns.as_ref().filter(|_| takes_all && is_replica(model)) else {
            return false;
        };
        let limits = self.destination.limits();
        let finder = Finder::new(columns, &model.transform, &limits);
        snapshot
            .state
            .progress
            .source_columns
            .iter()
            .any(|it| !names(model, &it.name) && finder.find(&it.name).is_none())
    }

    /// Alters the table for what has become of the source's columns. Returns `true` if the snapshot is then out of
    /// date. It also sets `must_reread`.
    pub async fn migrate(&mut self, snapshot: &mut Snapshot) -> Result<bool> {
        let model = self.request.model;
        let can_follow = self.reads_table() && !model.target.recreate_table && !self.awaits_upstream_tables;
        let Some(columns) = snapshot.precondition.columns.clone().filter(|_| can_follow) else { return Ok(false) };
        let now = self.source_columns().await?;
        let limits = self.destination.limits();
        let finder = Finder::new(&columns, &model.transform, &limits);
        let landed = |name: &str| finder.find(model.transform.name_after_rename(name));
        let stored = snapshot.state.progress.source_columns.clone();
        let mut known = stored.clone();
        let mut alterations = Vec::new();
        let mut notices = Vec::new();
        // The table's columns that have a required column of the source, by the names that they have now.
        let mut required = Vec::new();
        self.must_reread = self.has_lost_column(snapshot);
        let has_ids = now.iter().any(|it| it.id.is_some() && stored.iter().any(|old| old.id == it.id));
        for column in &now {
            let old = earlier(&stored, column);
            let mut own = landed(&column.name).map(|own| own.name.clone());
            // Without ids, a new column may be any that has gone.
            if old.is_none() && is_replica(model) && !has_ids {
                let mut gone = stored.iter().filter(|old| now.iter().all(|it| it.name != old.name));
                gone.try_for_each(|old| self.refuse_named(&old.name, &column.name))?;
            }
            // A column that comes back has none of the values that the table kept for it.
            self.must_reread |= old.is_none() && own.is_some() && is_replica(model) && !stored.is_empty();
            if let Some(old) = old.filter(|old| old.name != column.name && is_replica(model)) {
                self.refuse_named(&old.name, &column.name)?;
                match landed(&old.name).map(|from| &from.name) {
                    Some(from) if own.is_none() && snapshot.contents.is_made && !names(model, &column.name) => {
                        let to = fit(&clean(&column.name, model.transform.naming()), "", limits.name_bytes);
                        notices.push(format!(
                            "the column {} is renamed to {}, as in the source",
                            shown(from),
                            shown(&to)
                        ));
                        alterations.push(Alteration::Rename { from: from.clone(), to: to.clone() });
                        known.iter_mut().filter(|it| it.id == old.id).for_each(|it| it.name.clone_from(&column.name));
                        required.extend(column.is_required.then(|| from.clone()));
                        own = Some(to);
                    }
                    from => self.must_reread |= from != own.as_ref(),
                }
            }
            let is_other = |old: &KnownColumn| {
                old.data_type != column.data_type || old.labels.iter().any(|label| !column.labels.contains(label))
            };
            // The log shows what became of the rows, and a watermark does not.
            self.must_reread |=
                self.replica.is_none() && is_replica(model) && !stored.is_empty() && old.is_none_or(is_other);
            let Some(own) = own else { continue };
            if !column.labels.is_empty() && old.is_none_or(|old| old.labels != column.labels) {
                alterations.push(Alteration::AddLabels { column: own.clone(), labels: column.labels.clone() });
            }
            required.extend(column.is_required.then_some(own));
        }

        // Only a constraint that came from the source goes with it.
        let was_copied = |name: &String| {
            let is_it = |old: &KnownColumn| old.is_required && landed(&old.name).is_some_and(|it| it.name == *name);
            model.target.carried.is_copy && (stored.is_empty() || stored.iter().any(is_it))
        };
        let mut keys = Vec::from_iter(key_columns(&model.target));
        keys.extend(model.target.carried.primary_key.iter().map(String::as_str));
        keys.extend(model.target.columns.iter().filter(|it| !it.nullable).map(|it| &*it.name));
        for column in columns.iter().filter(|it| !it.nullable && !required.contains(&it.name) && was_copied(&it.name)) {
            let is_key = keys.iter().any(|key| landed(key).is_some_and(|own| own.name == column.name));
            if !is_key && !system::columns(model).contains(&&*column.name) {
                notices.push(format!("the column {} may be NULL now, as in the source", shown(&column.name)));
                alterations.insert(0, Alteration::AllowNull(column.name.clone()));
            }
        }
        if alterations.is_empty() || !snapshot.contents.is_made || self.has_migrated {
            return Ok(false);
        }
        snapshot.state.progress.source_columns = known;
        if self.is_planned {
            preview(snapshot, &alterations);
        } else if !self.alter(snapshot, alterations).await? {
            return Ok(true);
        }
        self.has_migrated = true;
        self.notices.append(&mut notices);
        Ok(!self.is_planned)
    }

    /// Refuses a renamed column that the model still calls by its old name. A column that it drops would otherwise
    /// reach the table under the new one.
    fn refuse_named(&self, old: &str, new: &str) -> Result<()> {
        let model = self.request.model;
        let hash = change_hash(&(old, new));
        // Another rule may name the new column, and hide less.
        let transform = &model.transform;
        let is_exposed = is_private(transform, old) && !is_private(transform, new);
        if (!is_exposed && (!names(model, old) || names(model, new))) || self.request.accepts(&hash) {
            return Ok(());
        }
        Err(Error::state(
            format!(
                "the source's column {} seems to be {} now, and the model has the old name",
                shown(old),
                shown(new)
            ),
            format!("write the new name in the model; if it means another column: {}", self.request.keep_state(&hash)),
        ))
    }

    async fn alter(&self, snapshot: &Snapshot, alterations: Vec<Alteration>) -> Result<bool> {
        let receipt = Receipt { progress: snapshot.state.progress.clone(), ..Receipt::default() };
        let amendment =
            Amendment { version: snapshot.precondition.version, alterations, receipt, ..Amendment::default() };
        self.destination.admin().amend(&self.table, &self.run_id, &amendment).await
    }

    /// After a duplicate key, gives up the unique indexes that were copied from the source. They can refuse rows that
    /// the source has: it may have dropped one, reused the value of a row that the table keeps, or swapped two values.
    /// `own` has the sets of columns that the model itself makes unique. Returns `false` if that cannot help.
    pub async fn relax_unique_keys(&self, snapshot: &Snapshot, own: Vec<Vec<String>>) -> Result<bool> {
        let target = &self.request.model.target;
        let is_copy =
            target.carried.is_copy && snapshot.contents.is_made && self.destination.admin().as_lake().is_none();
        if !is_copy || self.request.appends_whole() || target.write_mode == WriteMode::Scd2 {
            return Ok(false);
        }
        self.alter(snapshot, vec![Alteration::RelaxUnique { except: own }]).await.map(|_| true)
    }
}

/// Gives the snapshot the columns that the table would have, for a plan.
fn preview(snapshot: &mut Snapshot, alterations: &[Alteration]) {
    for column in snapshot.precondition.columns.iter_mut().flatten() {
        for alteration in alterations {
            match alteration {
                Alteration::Rename { from, to } if *from == column.name => column.name.clone_from(to),
                Alteration::AllowNull(name) if *name == column.name => column.nullable = true,
                _ => {}
            }
        }
    }
}
