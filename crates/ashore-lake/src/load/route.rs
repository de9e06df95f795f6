//! Whether a load is direct or staged, and how `plan` explains that.

use ashore_core::destination::{Deletes, Explanation, TableWrite, WriteOp};
use ashore_core::layout::same_set;
use ashore_core::model::{Check, Method, Staging, TableFormat};
use ashore_core::names::{listed, shown};
use ashore_core::{Error, Result, counted, rules};

use crate::constraints;
use crate::field::{self, UNKNOWN_DEFAULT, VARIANT, WRITE_DEFAULT};
use crate::merge::unique_sets;
use crate::query::quote;
use crate::snapshot::TableSnapshot;
use crate::table::{Partition, TableSpec};
use crate::types::{hive_type, new_field};

pub struct Route {
    /// Why the rows are staged in a temporary file. `None` for a direct load.
    pub stages: Option<&'static str>,
    /// The table's spec after the load, unless a decimal column turns out to need another scale.
    pub table_spec: TableSpec,
    pub notices: Vec<String>,
}

fn needs_staging(write: &TableWrite) -> Option<&'static str> {
    let mode = write.op;
    let reasons = [
        (mode == WriteOp::Scd2, "the periods of versions are worked out there"),
        (mode == WriteOp::Merge || write.overwrites(), "the merge must match rows by their keys"),
        (write.overlap.is_some(), write.overlap.as_ref().map_or("", |overlap| overlap.reason())),
        (!write.layout.carried.is_empty(), "the watermark is not a column of the table"),
        (!unique_sets(write).is_empty(), "a lake has no unique index, so the keys are compared there"),
    ];
    reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
}

impl Route {
    pub fn new(format: TableFormat, write: &TableWrite, snapshot: &TableSnapshot) -> Result<Self> {
        let layout = &write.layout;
        let mut notices = Vec::new();
        snapshot.table.allow_writing(false)?;
        let stages = match (&write.options.staging, needs_staging(write)) {
            (Staging::Always(_), _) => Some("the target always stages"),
            (Staging::Never, Some(reason)) => return Err(rules::needs_staging(reason)),
            (_, reason) => reason,
        };
        let old = snapshot.table_spec().filter(|_| !write.options.recreate_table);
        for own in old.into_iter().flat_map(|old| old.schema.fields()) {
            let name = shown(own.name());
            let is_written = layout.written.iter().any(|it| it.column.name == *own.name());
            if is_written && field::any(own, &|inner| field::has(inner, VARIANT)) {
                return Err(Error::destination(format!("ashore cannot write {name}, which is {}", hive_type(own)))
                    .with_hint("list it in `drop_columns`; an upsert then keeps its values"));
            } else if layout.widened.iter().any(|it| it.name == *own.name())
                && [UNKNOWN_DEFAULT, WRITE_DEFAULT].iter().any(|key| field::has(own, key))
            {
                return Err(Error::destination(format!(
                    "the column {name} needs a wider type, and would lose its default"
                ))
                .with_hint("change its type with the tool that gave it the default"));
            } else if !is_written && field::has(own, UNKNOWN_DEFAULT) {
                let message = format!("the source lacks the column {name}, whose default ashore cannot compute");
                return Err(Error::destination(message).with_hint("give it a value in `additional_columns`"));
            }
        }
        let field = |column: &ashore_core::layout::TableColumn| {
            let is_kept = layout.widened.iter().all(|widened| widened.name != column.name);
            let own = old.filter(|_| is_kept).and_then(|old| old.schema.field_with_name(&column.name).ok());
            own.cloned().unwrap_or_else(|| new_field(format, column))
        };
        let wanted = crate::folder::partitions(write)?;
        let names = |all: &[Partition]| all.iter().map(|it| it.column.clone()).collect::<Vec<_>>();
        let is_dated = |all: &[Partition]| format.is_folder() && all.iter().any(|it| it.transform.is_some());
        let differs =
            |own: &&[Partition]| !same_set(&names(own), &names(&wanted)) || is_dated(own) != is_dated(&wanted);
        if let Some(own) = old.map(|old| &*old.partitions).filter(|_| !wanted.is_empty()).filter(differs) {
            let layout = if is_dated(own) == is_dated(&wanted) { "" } else { ", in the layout that it has" };
            let own = names(own);
            let own = if own.is_empty() { "no column".to_owned() } else { listed(own) };
            notices.push(format!(
                "the table stays partitioned by {own}{layout}; a run with `recreate_table` (--recreate) changes that"
            ));
        }
        if write.options.has_plain_indexes {
            notices.push(
                "a lake has no indexes, so only those that are unique have an effect: they are checked".to_owned(),
            );
        }
        let mut table_spec =
            snapshot.table.table_spec(layout.columns.iter().map(field).collect(), old.is_none().then_some(wanted))?;
        if write.options.write_options.deletion_vectors && !table_spec.features.marks_deletes {
            table_spec.features.marks_deletes = true;
            if snapshot.table_spec().is_some() {
                notices.push("the table now marks its deleted rows, which each of its readers must support".to_owned());
            }
        }
        constraints::Check::all(&table_spec)?;
        table_spec.check().map(|()| Self { stages, table_spec, notices })
    }

    pub fn explain(self, format: TableFormat, write: &TableWrite, snapshot: &TableSnapshot) -> Explanation {
        let table = crate::query::quoted(write.table.schema.as_deref(), &write.table.name);
        let column = |name: &str| {
            let field = self.table_spec.schema.field_with_name(name).ok();
            field
                .map(|it| {
                    format!("{} {}{}", quote(name), hive_type(it), if it.is_nullable() { "" } else { " NOT NULL" })
                })
                .unwrap_or_default()
        };
        let layout = &write.layout;
        let mut steps = Vec::new();
        if snapshot.table_spec().is_none() || write.options.recreate_table {
            let columns: Vec<_> = layout.columns.iter().map(|it| column(&it.name)).collect();
            let partitions: Vec<_> = self.table_spec.partitions.iter().map(|it| quote(&it.column)).collect();
            let partitions = if partitions.is_empty() {
                String::new()
            } else {
                format!(" PARTITIONED BY ({})", partitions.join(", "))
            };
            let how = if snapshot.table_spec().is_some() { "REPLACE" } else { "CREATE" };
            steps.push(format!(
                "{how} TABLE {table} ({}){partitions} -- {format}, in {}",
                columns.join(", "),
                snapshot.table.folder()
            ));
        }
        let cost = if format.is_folder() { " -- every file is written again" } else { "" };
        steps.extend(layout.added.iter().map(|name| format!("ALTER TABLE {table} ADD COLUMN {}{cost}", column(name))));
        steps.extend(layout.widened.iter().map(|old| {
            let ty = layout.column(&old.name).map(|new| &*new.stored.native).unwrap_or_default();
            format!("ALTER TABLE {table} ALTER COLUMN {} -- for {ty}; every file is written again", column(&old.name))
        }));
        let keys = listed(&layout.keys);
        steps.push(match (write.replaced(), write.op) {
            _ if write.is_full_reload => "-- writes the rows as new files, and removes all others".to_owned(),
            (Some(window), _) => {
                format!("-- writes the rows as new files, and rewrites or removes those with rows in {window}")
            }
            (_, WriteOp::Append) => "-- writes the rows as new files".to_owned(),
            _ if write.replaces_from_watermark() => {
                "-- rewrites or removes the files with rows that the watermark has read".to_owned()
            }
            _ if self.table_spec.features.marks_deletes => {
                format!("-- matches rows by {keys}, and marks those that change as deleted in their files")
            }
            _ => format!("-- matches rows by {keys}, and rewrites only the files in which one changes"),
        });
        match write.deletes {
            Deletes::None => {}
            Deletes::Missing { .. } => steps.push("-- deletes the keys that the source lacks".to_owned()),
            Deletes::Listed { .. } => {
                steps.push("-- deletes or closes the keys that the source has deleted".to_owned())
            }
        }
        steps
            .extend(unique_sets(write).into_iter().map(|set| format!("-- fails if two rows have one {}", listed(set))));
        steps.extend(write.checks.iter().filter_map(|check| match check {
            Check::MinRows(least) => Some(format!("-- fails with fewer than {}", counted(*least, "row"))),
            _ => None,
        }));
        steps.extend(rules::checks(write, &table, &quote).into_iter().map(|(_, sql)| sql));
        if write.rejects.is_some() {
            steps.push("-- rejects commit with the load, and then go on to their table".to_owned());
        }
        let readers = match format {
            _ if format.is_folder() => {
                "a plain folder cannot give readers an atomic view: each file appears whole, but for a moment they may see \
                 part of the load, or its rows beside those that it replaces"
            }
            _ => "readers see the table's last version until the commit, and are never blocked",
        };
        let reason = self.stages.unwrap_or("nobody sees new files before the commit");
        Explanation::new(
            if self.stages.is_some() { "staged" } else { "direct" },
            Method::Bulk,
            reason.to_owned(),
            readers,
            steps,
        )
    }
}
