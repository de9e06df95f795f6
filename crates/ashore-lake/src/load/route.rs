//! How a load reaches its table, and how `plan` tells of that.

use ashore_core::destination::{Explanation, Load};
use ashore_core::layout::same_set;
use ashore_core::model::{Check, Method, Staging, TableFormat, WriteMode};
use ashore_core::names::{listed, shown};
use ashore_core::types::ColumnType;
use ashore_core::validate::{rejects, reloads_fully};
use ashore_core::{Error, Result, counted, rules};

use crate::merge::unique_sets;
use crate::query::quote;
use crate::table::{Form, Partition};
use crate::types::{new_field, spelt};
use crate::view::View;

pub struct Route {
    /// Why the rows wait in a temporary file, if they do.
    pub stages: Option<&'static str>,
    /// The table as the load leaves it, unless a decimal turns out to need other places.
    pub form: Form,
    pub notices: Vec<String>,
}

fn needs_staging(load: &Load) -> Option<&'static str> {
    let mode = load.target.write_mode;
    let reasons = [
        (mode == WriteMode::Scd2, "the periods of versions are worked out there"),
        (mode == WriteMode::UpsertNoDelete || load.overwrites(), "the merge must match rows by their keys"),
        (load.overlap.is_some(), load.overlap.as_ref().map_or("", |overlap| overlap.reason())),
        (!load.layout.carried.is_empty(), "the watermark is not a column of the table"),
        (!unique_sets(load).is_empty(), "a lake has no unique index, so the keys are compared there"),
    ];
    reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
}

impl Route {
    pub fn new(format: TableFormat, load: &Load, view: &View) -> Result<Self> {
        let (layout, mut notices) = (&load.layout, Vec::new());
        view.table.allow_writing(false)?;
        let stages = match (&load.target.staging, needs_staging(load)) {
            (Staging::Always(_), _) => Some("the target always stages"),
            (Staging::Never, Some(reason)) => return Err(rules::needs_staging(reason)),
            (_, reason) => reason,
        };
        let old = view.form().filter(|_| !load.target.recreate_table);
        if let Some(column) = layout.written.iter().map(|it| &it.column).find(|it| it.stored.ty == ColumnType::Other) {
            return Err(Error::destination(format!(
                "ashore cannot write {}, which is {}",
                shown(&column.name),
                column.stored.native
            ))
            .with_hint("list it in `drop_columns`; an upsert then keeps its values"));
        }
        let field = |column: &ashore_core::layout::TableColumn| {
            let is_kept = layout.widened.iter().all(|widened| widened.name != column.name);
            let own = old.filter(|_| is_kept).and_then(|old| old.schema.field_with_name(&column.name).ok());
            own.cloned().unwrap_or_else(|| new_field(format, column))
        };
        let wanted = crate::folder::partitions(load)?;
        let names = |all: &[Partition]| all.iter().map(|it| it.column.clone()).collect::<Vec<_>>();
        let is_dated =
            |all: &[Partition]| format == TableFormat::Parquet && all.iter().any(|it| it.transform.is_some());
        let differs =
            |own: &&[Partition]| !same_set(&names(own), &names(&wanted)) || is_dated(own) != is_dated(&wanted);
        if let Some(own) = old.map(|old| &*old.partitions).filter(|_| !wanted.is_empty()).filter(differs) {
            let (layout, own) =
                (if is_dated(own) == is_dated(&wanted) { "" } else { ", in the layout that it has" }, names(own));
            let own = if own.is_empty() { "no column".to_owned() } else { listed(own) };
            notices.push(format!(
                "the table stays partitioned by {own}{layout}; a run with `recreate_table` (--recreate) changes that"
            ));
        }
        if load.target.indexes.iter().any(|index| !index.unique) {
            notices.push(
                "a lake has no indexes, so only those that are unique have an effect: they are checked".to_owned(),
            );
        }
        let form = view.table.form(layout.columns.iter().map(field).collect(), old.is_none().then_some(wanted))?;
        form.check().map(|()| Self { stages, form, notices })
    }

    pub fn explain(self, format: TableFormat, load: &Load, view: &View) -> Explanation {
        let table = crate::query::quoted(load.table.schema.as_deref(), &load.table.name);
        let column = |name: &str| {
            let field = self.form.schema.field_with_name(name).ok();
            field
                .map(|it| format!("{} {}{}", quote(name), spelt(it), if it.is_nullable() { "" } else { " NOT NULL" }))
                .unwrap_or_default()
        };
        let (layout, mut steps) = (&load.layout, Vec::new());
        if view.form().is_none() || load.target.recreate_table {
            let columns: Vec<_> = layout.columns.iter().map(|it| column(&it.name)).collect();
            let partitions: Vec<_> = self.form.partitions.iter().map(|it| quote(&it.column)).collect();
            let partitions = if partitions.is_empty() {
                String::new()
            } else {
                format!(" PARTITIONED BY ({})", partitions.join(", "))
            };
            let how = if view.form().is_some() { "REPLACE" } else { "CREATE" };
            steps.push(format!(
                "{how} TABLE {table} ({}){partitions} -- {format}, in {}",
                columns.join(", "),
                view.table.folder()
            ));
        }
        let cost =
            if format == ashore_core::model::TableFormat::Parquet { " -- every file is written again" } else { "" };
        steps.extend(layout.added.iter().map(|name| format!("ALTER TABLE {table} ADD COLUMN {}{cost}", column(name))));
        steps.extend(layout.widened.iter().map(|old| {
            let ty = layout.column(&old.name).map(|new| &*new.stored.native).unwrap_or_default();
            format!("ALTER TABLE {table} ALTER COLUMN {} -- for {ty}; every file is written again", column(&old.name))
        }));
        let keys = listed(&layout.keys);
        steps.push(match (load.replaced(), load.target.write_mode) {
            _ if reloads_fully(&load.target) => "-- writes the rows as new files, and removes all others".to_owned(),
            (Some(window), _) => {
                format!("-- writes the rows as new files, and rewrites or removes those with rows in {window}")
            }
            (_, WriteMode::Append) => "-- writes the rows as new files".to_owned(),
            _ if load.target.replace_by_watermark => {
                "-- rewrites or removes the files with rows that the watermark has read".to_owned()
            }
            _ => format!("-- matches rows by {keys}, and rewrites only the files in which one changes"),
        });
        steps.extend(unique_sets(load).into_iter().map(|set| format!("-- fails if two rows have one {}", listed(set))));
        steps.extend(load.checks.iter().filter_map(|check| match check {
            Check::MinRows(least) => Some(format!("-- fails with fewer than {}", counted(*least, "row"))),
            _ => None,
        }));
        steps.extend(rules::checks(load, &table, &quote).into_iter().map(|(_, sql)| sql));
        steps.extend(
            rejects(&load.target).then(|| "-- rejects commit with the load, and then go on to their table".to_owned()),
        );
        let readers = match format {
            TableFormat::Parquet => {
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
