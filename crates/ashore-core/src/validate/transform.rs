//! The rules of the transform's steps that can be checked without parsing SQL or reading the source.

use super::{Check, key_columns, matches_keys, ranks_in_table, reloads_fully, window_column};
use crate::calendar::Zone;
use crate::model::{Model, Scd2Track, Transform, WriteMode};
use crate::modes::mirrors;
use crate::names::shown;
use crate::types::{ColumnType, TypeName};
use crate::{Error, system};

fn has_expression(model: &Model) -> bool {
    let transform = &model.transform;
    let target = &model.target;
    !transform.additional_columns.is_empty()
        || transform.filter.is_some()
        || target.scd2_effective_column.is_some()
        || target.partition_columns.iter().any(|column| column.expression.is_some())
}

/// Whether anything happens to the rows between source and table, besides the cleaning of names.
pub fn shapes_rows(model: &Model) -> bool {
    let Transform { column_names, has_paths, latest_data_columns, optional_names, .. } = model.transform.clone();
    model.transform
        != Transform { column_names, has_paths, latest_data_columns, optional_names, ..Transform::default() }
        || has_expression(model)
        || model.target.soft_delete
}

/// Whether the transform can depend on the types of the source's columns.
pub fn needs_types(model: &Model) -> bool {
    let transform = &model.transform;
    let may_carry =
        model.watermark.is_some() && !(transform.select_columns.is_empty() && transform.drop_columns.is_empty());
    has_expression(model)
        || transform.convert_timestamp_ntz.is_some()
        || !transform.deduplicate_columns.is_empty()
        || !(transform.value_rules.is_empty()
            && transform.hash_columns.is_empty()
            && transform.masking_rules.is_empty())
        || may_carry
}

/// The value of `__updated_by`, if the table gets audit columns.
pub fn audit_author(model: &Model) -> Option<String> {
    model.transform.audit_columns.then(|| model.transform.audit_author.clone().unwrap_or_else(|| "ashore".to_owned()))
}

impl Check<'_> {
    /// Whether `select_columns` or `drop_columns` keeps this column from the table.
    pub(super) fn is_dropped(&self, name: &str) -> bool {
        let transform = &self.model.transform;
        let is_it =
            |other: &str| transform.is_same(transform.name_before_rename(other), transform.name_before_rename(name));
        let stays = system::columns(self.model).contains(&name)
            || self.model.target.partition_columns.iter().any(|it| is_it(&it.column));
        let has =
            |names: &[String]| names.iter().any(|other| transform.covers(other, transform.name_before_rename(name)));
        !stays
            && (has(&transform.drop_columns)
                || !(transform.select_columns.is_empty() || has(&transform.select_columns)))
    }

    pub(super) fn transform(&mut self) {
        let model = self.model;
        let transform = &self.model.transform;
        if let Some(Err(error)) = transform.convert_timestamp_ntz.as_deref().map(Zone::parse) {
            self.add("transform.convert_timestamp_ntz", error);
        }
        let has_files = model.source.files().is_some_and(|files| !files.is_stdin());
        let deduplicates = !transform.deduplicate_columns.is_empty();
        let has_latest = !transform.latest_data_columns.is_empty();
        for (key, has_no_effect, why) in [
            ("file_columns", transform.file_columns && !has_files, "the source is not made of files"),
            ("audit_author", transform.audit_author.is_some() && !transform.audit_columns, "`audit_columns` is off"),
            (
                "deduplicate_by_rank",
                transform.deduplicate_by_rank && !deduplicates,
                "there are no `deduplicate_columns`",
            ),
            (
                "deduplicate_by_rank",
                transform.deduplicate_by_rank && !has_latest && model.watermark.is_none(),
                "neither `latest_data_columns` nor a watermark ranks the rows",
            ),
            (
                "latest_data_columns",
                has_latest && !deduplicates && (!matches_keys(&model.target) || mirrors(&model.target)),
                "no step chooses among the rows of a key",
            ),
        ] {
            self.refuse(
                has_no_effect,
                &format!("transform.{key}"),
                &format!("`{key}` has no effect, since {why}"),
                "remove it",
            );
        }
        self.refuse(
            !transform.select_columns.is_empty() && !transform.drop_columns.is_empty(),
            "transform.drop_columns",
            "`select_columns` and `drop_columns` are both set",
            "keep one of the two",
        );
        self.hints();
        self.rules();
        self.new_names();
        self.needed_columns();
    }

    fn hints(&mut self) {
        let transform = &self.model.transform;
        for (at, hint) in transform.schema_hints.iter().enumerate() {
            let key = format!("transform.schema_hints.{at}");
            let is_twice =
                transform.schema_hints[..at].iter().any(|other| transform.is_same(&other.column, &hint.column));
            self.refuse(is_twice, &key, &format!("{} has two hints", shown(&hint.column)), "keep one");
            match TypeName::parse(&hint.data_type) {
                Ok(TypeName::Portable(ty)) => self.refuse(
                    hint.format.is_some() && !ty.is_moment() && !matches!(ty, ColumnType::Time(_)),
                    &format!("{key}.format"),
                    "`format` applies only to dates and times",
                    "remove it",
                ),
                Ok(_) => {
                    let error = Error::usage(format!("{} is not a portable type", shown(&hint.data_type)));
                    self.add(
                        &format!("{key}.type"),
                        error.with_hint("a destination's own type goes in the target's `columns`"),
                    );
                }
                Err(error) => self.add(&format!("{key}.type"), error),
            }
        }
    }

    fn new_names(&mut self) {
        let transform = &self.model.transform;
        let system = system::columns(self.model);
        let additional = transform.additional_columns.iter().map(|it| ("transform.additional_columns", &it.column));
        let partitions = self.model.target.partition_columns.iter().filter(|it| it.expression.is_some());
        let renamed = transform.rename_columns.iter().flat_map(|(old, new)| [old, new]);
        for (key, name) in additional
            .chain(transform.hash_columns.iter().map(|it| ("transform.hash_columns", &it.target_column)))
            .chain(partitions.map(|it| ("target.partition_columns", &it.column)))
            .chain(renamed.map(|name| ("transform.rename_columns", name)))
        {
            self.name(key, name);
            let message = format!("{} is a system column, which only ashore sets", shown(name));
            self.refuse(system.contains(&&**name), key, &message, "use another name");
        }
        for (at, (old, _)) in transform.rename_columns.iter().enumerate() {
            let is_twice = transform.rename_columns[..at].iter().any(|(other, _)| transform.is_same(other, old));
            self.refuse(is_twice, "transform.rename_columns", &format!("{} is renamed twice", shown(old)), "keep one");
        }
    }

    /// Checks that the columns which the load itself needs reach the table, and are named unambiguously.
    fn needed_columns(&mut self) {
        let model = self.model;
        let transform = &self.model.transform;
        let target = &self.model.target;
        let watermark: Vec<_> = model.watermark.iter().flat_map(|it| &it.columns).map(String::as_str).collect();
        let appends = target.write_mode == WriteMode::Append && !reloads_fully(target);
        let compares = appends || target.replace_by_watermark;
        let mut needed: Vec<_> = key_columns(target).into_iter().map(|name| ("a key column", name, true)).collect();
        needed.extend(window_column(model).map(|name| ("the window column", name, true)));
        needed.extend(watermark.iter().map(|name| ("the watermark column", *name, compares)));
        let latest = transform.latest_data_columns.iter();
        needed.extend(latest.map(|name| ("one of `latest_data_columns`", &**name, ranks_in_table(target))));
        if let Some(Scd2Track::Columns(columns)) = &target.scd2_track {
            needed.extend(columns.iter().map(|name| ("a tracked column", &**name, true)));
        }
        let key = if transform.drop_columns.is_empty() { "transform.select_columns" } else { "transform.drop_columns" };
        for (role, name, must_land) in needed {
            let message = format!("{} is {role}, so it must reach the table", shown(name));
            self.refuse(must_land && self.is_dropped(name), key, &message, "keep it");
            let is_new = transform
                .rename_columns
                .iter()
                .any(|(old, new)| transform.is_same(new, name) && !transform.is_same(old, name));
            let is_old = transform.rename_columns.iter().any(|(old, _)| transform.is_same(old, name));
            let message = format!("{} is {role}, and is one column's old name and another's new one", shown(name));
            self.refuse(is_new && is_old, "transform.rename_columns", &message, "give the second a name of its own");
        }

        let is_it =
            |a: &str, b: &str| transform.is_same(transform.name_before_rename(a), transform.name_before_rename(b));
        let leads =
            transform.latest_data_columns.first().zip(watermark.first()).is_none_or(|(own, name)| is_it(own, name));
        self.refuse(
            appends && !transform.deduplicate_columns.is_empty() && !leads,
            "transform.latest_data_columns",
            "the next run reads the rows at the watermark again, and would append those that lost to an older one",
            "put the watermark column first, or upsert",
        );
        if model.source.database().is_some() {
            for name in watermark.into_iter().chain(window_column(model).filter(|_| !self.takes_bounds())) {
                let has_format = transform.schema_hints.iter().any(|it| it.format.is_some() && is_it(&it.column, name));
                let message = format!("the database filters by {} as it has it, without the `format`", shown(name));
                self.refuse(has_format, "transform.schema_hints", &message, "convert the column in a query");
            }
        }
    }
}
