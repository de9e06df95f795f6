//! The rules that a model must keep, whether it comes from a project file, flags or a program.

mod changes;
mod incremental;
mod keyed;
mod nested;
mod rules;
mod sql;
mod transform;

pub use rules::Role;

use std::collections::HashMap;

pub use sql::{query, tables, upstreams};
pub use transform::{audit_author, needs_types, shapes_rows};

use crate::model::{Files, Model, ReplaceStrategy, Staging, StagingOptions, WriteMode};
use crate::modes::*;
use crate::names::{clean, shown};
use crate::resolve::stamp;
use crate::system;
use crate::types::TypeName;
use crate::value::pattern::Pattern;
use crate::{Error, Problem};

/// Whether the user's query or function gets a window's bounds, and does the filtering.
pub fn takes_bounds(model: &Model) -> bool {
    (calls_function(model) && model.source.api().is_none()) || query(model).is_some_and(|query| query.has_bounds())
}

/// Every rule that the model breaks.
pub fn problems(model: &Model) -> Vec<Problem> {
    let mut check = Check { model, found: Vec::new() };
    check.names();
    check.columns();
    check.mode();
    check.keyed();
    check.changes();
    check.child_tables();
    check.tap();
    check.transform();
    check.checks();
    check.windows();
    check.watermark();
    check.sql();
    check.schedule();
    if let Staging::Always(options) = &model.target.staging {
        check.staging(options);
    }
    if let Some(files) = model.source.files() {
        check.files(files);
    }
    check.found
}

struct Check<'a> {
    model: &'a Model,
    found: Vec<Problem>,
}

impl Check<'_> {
    /// Records a problem with `key` if `broken` is true.
    fn refuse(&mut self, broken: bool, key: &str, message: &str, hint: &str) {
        if broken {
            self.add(key, Error::usage(message).with_hint(hint));
        }
    }

    fn add(&mut self, key: &str, error: Error) {
        self.found.push(Problem { key: key.to_owned(), error });
    }

    fn name(&mut self, key: &str, name: &str) {
        self.refuse(name.is_empty() || name.contains('\0'), key, "a name is empty or holds a NUL", "give it a name");
    }

    fn names(&mut self) {
        let target = &self.model.target;
        self.name("", &self.model.name);
        self.refuse(
            target.table_names.is_some() && tables(self.model).is_none(),
            "target.table_names",
            "`table_names` applies only to many `tables`",
            "give the table a `name`",
        );
        for tag in &self.model.tags {
            let is_tag = !tag.is_empty() && tag.chars().all(crate::tags::is_tag_character);
            self.refuse(
                !is_tag,
                "tags",
                &format!("{} cannot be a tag", shown(tag)),
                "use letters, digits and _ - . / =",
            );
        }
        let is_unusable =
            load_id(self.model).is_some_and(|id| id.trim().is_empty() || id.len() > 500 || id.contains('\0'));
        self.refuse(is_unusable, "source.load_id", "a load id must be 1 to 500 bytes of text", "is a variable unset?");
        for (key, name) in [
            ("target.name", &target.name),
            ("target.schema", &target.schema),
            ("target.catalog", &target.catalog),
            ("target.staging_schema", &target.staging_schema),
        ] {
            if let Some(name) = name {
                self.name(key, name);
            }
        }
        for (key, pattern) in [
            ("target.suffix_appendix", &target.suffix_appendix),
            ("target.schema_suffix_appendix", &target.schema_suffix_appendix),
        ] {
            if let Some(Err(error)) = pattern.as_ref().map(|pattern| stamp(pattern, jiff::Timestamp::UNIX_EPOCH)) {
                self.add(key, error);
            }
        }
    }

    fn columns(&mut self) {
        let target = &self.model.target;
        let transform = &self.model.transform;
        let cleaned = |name: &str| clean(transform.name_after_rename(name), transform.naming());
        let mut declared = HashMap::new();
        for (at, column) in target.columns.iter().enumerate() {
            let key = format!("target.columns.{at}");
            self.name(&key, &column.name);
            if let Some(earlier) = declared.insert(cleaned(&column.name), &column.name) {
                let message = format!("columns {} and {} get the same name", shown(earlier), shown(&column.name));
                self.add(&key, Error::usage(message).with_hint("rename one, or set `column_names: preserve`"));
            }
            if let Err(error) = TypeName::parse(&column.data_type) {
                self.add(&format!("{key}.type"), error);
            }
        }
        let flagged: Vec<_> = target.columns.iter().filter(|column| column.partition_on).collect();
        self.refuse(flagged.len() > 1, "target.columns", "several columns have `partition_on`", "keep it on one");
        if let (Some(windows), [column]) = (&self.model.windows, flagged.as_slice()) {
            let differ = cleaned(&windows.column) != cleaned(&column.name);
            self.refuse(differ, "windows.column", "this is not the `partition_on` column", "name the same column");
        }

        let mut lists = vec![("target.keys".to_owned(), target.keys.iter().collect::<Vec<_>>())];
        lists.push((
            "windows.column".to_owned(),
            self.model.windows.iter().filter(|_| !self.takes_bounds()).map(|windows| &windows.column).collect(),
        ));
        lists.push((
            "source.watermark.columns".to_owned(),
            self.model.watermark.iter().flat_map(|watermark| &watermark.columns).collect(),
        ));
        lists.push((
            "target.partition_columns".to_owned(),
            target.partition_columns.iter().map(|p| &p.column).collect(),
        ));
        for (at, index) in target.indexes.iter().enumerate() {
            let key = format!("target.indexes.{at}");
            self.refuse(index.columns.is_empty(), &key, "an index has no columns", "list them under `columns`");
            lists.push((key, index.columns.iter().collect()));
        }
        for (key, names) in lists {
            let cleaned: Vec<_> = names.iter().map(|name| cleaned(name)).collect();
            for (at, name) in names.iter().enumerate() {
                let may_be_absent = key == "source.watermark.columns" && self.is_dropped(name);
                let is_known = declared.contains_key(&cleaned[at]) || system::columns(self.model).contains(&&***name);
                let unknown = !declared.is_empty() && !is_known && !may_be_absent;
                let shown = shown(name);
                let twice = cleaned[..at].contains(&cleaned[at]);
                self.refuse(unknown, &key, &format!("{shown} is not in `columns`"), "`columns` is the whole list");
                self.refuse(twice, &key, &format!("{shown} is listed twice"), "list it once");
            }
        }
    }

    fn mode(&mut self) {
        let model = self.model;
        let target = &self.model.target;
        self.refuse(
            target.truncate_table && target.recreate_table,
            "target.recreate_table",
            "`truncate_table` and `recreate_table` are both set",
            "the first keeps the table's shape and the second resets it; choose one",
        );
        self.refuse(
            target.replace_strategy.is_some() && !reloads_fully(target),
            "target.replace_strategy",
            "`replace_strategy` applies only to a full reload",
            "set `truncate_table` (--truncate) or `recreate_table` (--recreate) as well",
        );
        self.refuse(
            target.max_rejects.is_some() && !rejects(target),
            "target.max_rejects",
            "`max_rejects` has no effect, since a bad row fails its load",
            "set `on_bad_row: reject` (--on-bad-row) as well",
        );
        self.refuse(
            target.allow_duplicates && !keeps_repeats(target) && !adds_up_files(model),
            "target.allow_duplicates",
            &format!("`allow_duplicates` has no effect under `{}`", target.write_mode),
            "remove it",
        );
        self.refuse(
            is_windowed(model) && window_column(model).is_none(),
            "target.write_mode",
            "`recreate_partition` needs a window column",
            "set `windows: {column: NAME}` (--window-column), or mark a column `partition_on`",
        );
    }

    fn staging(&mut self, options: &StagingOptions) {
        let target = &self.model.target;
        if let Some(prefix) = &options.table_prefix {
            self.name("target.staging.table_prefix", prefix);
        }
        self.refuse(
            !matches!(options.write_mode, WriteMode::Append | WriteMode::UpsertNoDelete),
            "target.staging.write_mode",
            &format!("a staging table cannot be written with `{}`", options.write_mode),
            "use `append` or `upsert_no_delete`",
        );
        self.refuse(
            options.write_mode == WriteMode::UpsertNoDelete && key_columns(target).is_empty(),
            "target.staging.write_mode",
            "an upsert into staging needs a key",
            "set the target's `keys`",
        );
        self.refuse(
            options.write_mode == WriteMode::UpsertNoDelete && target.write_mode == WriteMode::MergeOverwrite,
            "target.staging.write_mode",
            "an upsert into staging would keep one row of each key's group",
            "use `append`",
        );
        self.refuse(
            options.keep_after_apply && options.logged == Some(false),
            "target.staging.logged",
            "a kept staging table is always logged",
            "remove `logged: false`",
        );
        self.refuse(
            target.replace_strategy == Some(ReplaceStrategy::Truncate),
            "target.replace_strategy",
            "the `truncate` strategy uses no staging, and this target always stages",
            "use `from_staging`, or `staging: auto`",
        );
    }

    fn files(&mut self, files: &Files) {
        self.refuse(files.path.is_empty(), "source.path", "the path is empty", "name a file, a folder or a glob");
        let target = &self.model.target;
        let reads_all = replaces_windows(target) || reloads_fully(target) || target.replace_by_watermark;
        let stdin = files.is_stdin().then_some("the source is standard input");
        let whole = stdin.or(reads_all.then_some("each load reads all the files that it needs"));
        let windowed = is_windowed(self.model).then_some("each load is one window");
        let stateless = (!self.model.state).then_some("the model keeps no state");
        let undated = (!files.has_date_folders()).then_some("the source has neither a watermark nor date folders");
        let hints = self.model.transform.schema_hints.iter().filter_map(|hint| hint.format.as_ref());
        let mut patterns = hints.chain(&files.read_options.date_format);
        let has_short_years = patterns.any(|text| Pattern::new(text).is_ok_and(|pattern| pattern.has_short_year()));
        let no_short_years = (!has_short_years).then_some("no `date_format` has a year of two digits, as %d/%m/%y has");
        for (key, set, why) in [
            ("files_per_load", files.files_per_load.is_some(), whole.or(windowed)),
            ("lookback", files.lookback.is_some(), undated.or(stateless)),
            ("on_changed_file", files.on_changed_file.is_some(), whole.or(stateless)),
            ("min_age", files.min_age.is_some(), stdin),
            ("exclude", !files.exclude.is_empty(), stdin),
            ("read_options.first_year", files.read_options.first_year.is_some(), no_short_years),
            ("load_id", files.load_id.is_some(), stdin.is_none().then_some("files are known by path and content")),
        ] {
            if let Some(why) = why {
                self.refuse(set, &format!("source.{key}"), &format!("`{key}` has no effect, since {why}"), "remove it");
            }
        }
    }
}
