//! The rules of a model's SQL: its query, its hooks, and being a view.

use super::{Check, is_windowed};
use crate::model::{
    self, DatabaseRows, Input, Materialization, Method, Model, NewColumns, Staging, Tables, Transform, TypeChanges,
    WriteMode,
};
use crate::names::table_name;
use crate::template::{Piece, Template};

/// The model's query, if it has one that parses.
pub fn query(model: &Model) -> Option<Template> {
    let input = model.source.database()?;
    let DatabaseRows::Query(sql) = &input.rows else { return None };
    Template::parse(sql).ok()
}

/// The patterns of the tables that the model copies, if it copies many.
pub fn tables(model: &Model) -> Option<&Tables> {
    match &model.source {
        Input::Database(model::DatabaseInput { rows: DatabaseRows::Tables(tables), .. }) => Some(tables),
        _ => None,
    }
}

/// The names of everything that the model declares as upstream, or refers to in its query, its hooks or its checks.
pub fn upstreams(model: &Model) -> Vec<String> {
    let checks =
        model.checks.iter().filter_map(|check| if let model::Check::Sql(sql) = check { Some(sql) } else { None });
    let hooks = model.before.iter().chain(&model.after).chain(checks).filter_map(|sql| Template::parse(sql).ok());
    let mut names = model.upstream.clone();
    names.extend(model.source.api().and_then(|input| input.parent_model()).map(str::to_owned));
    if let Some(query) = query(model) {
        names.extend(query.refs().map(str::to_owned));
    }
    for hook in hooks {
        names.extend(hook.refs().filter(|name| *name != model.name).map(str::to_owned));
    }
    names.sort();
    names.dedup();
    names
}

impl Check<'_> {
    pub(super) fn takes_bounds(&self) -> bool {
        super::takes_bounds(self.model)
    }

    pub(super) fn sql(&mut self) {
        let model = self.model;
        for (key, sql) in [("before", &model.before), ("after", &model.after)] {
            for hook in sql {
                match Template::parse(hook) {
                    Ok(hook) => self.refuse(
                        hook.has_bounds(),
                        key,
                        "a hook runs once a run, and has no `since` or `until`",
                        "remove them",
                    ),
                    Err(error) => self.add(key, error),
                }
            }
        }
        if let Some(input) = model.source.database() {
            match &input.rows {
                DatabaseRows::Table(name) => match table_name(name) {
                    Ok((schema, name)) => {
                        if let Some(schema) = &schema {
                            self.name("source.table", schema);
                        }
                        self.name("source.table", &name);
                    }
                    Err(error) => self.add("source.table", error),
                },
                DatabaseRows::Location(_) => {}
                DatabaseRows::Query(sql) => self.query(sql),
                DatabaseRows::Tables(tables) => self.tables(tables),
            }
        }
        if model.materialization == Materialization::View {
            self.view();
        }
    }

    pub(super) fn checks(&mut self) {
        for (at, check) in self.model.checks.iter().enumerate() {
            let key = &format!("checks.{at}");
            match check {
                model::Check::MinRows(_) => {}
                model::Check::NotNull(columns) | model::Check::Unique(columns) => {
                    self.refuse(columns.is_empty(), key, "the check names no column", "list them");
                }
                model::Check::Sql(sql) => {
                    self.refuse(
                        sql.trim().is_empty() || sql.contains('\0'),
                        key,
                        "the query is empty or holds a NUL",
                        "write a SELECT",
                    );
                    match Template::parse(sql) {
                        Ok(query) => self.refuse(
                            query.has_bounds(),
                            key,
                            "a check sees the whole table, and has no `since` or `until`",
                            "remove them",
                        ),
                        Err(error) => self.add(key, error),
                    }
                }
            }
        }
    }

    fn tables(&mut self, tables: &Tables) {
        let key = "source.tables";
        let target = &self.model.target;
        self.refuse(tables.include.is_empty(), key, "no table is included", "list patterns such as `public.*`");
        for pattern in tables.include.iter().chain(&tables.exclude) {
            match table_name(pattern) {
                Ok((schema, _)) => {
                    let has_wildcard = schema.is_some_and(|schema| schema.contains(['*', '?']));
                    self.refuse(has_wildcard, key, "a pattern has a wildcard in its schema", "list each schema");
                }
                Err(error) => self.add(key, error),
            }
        }
        let keeps = "each of many tables keeps its own name and columns";
        self.refuse(target.name.is_some(), "target.name", keeps, "remove `name`; `schema` says where they go");
        self.refuse(!target.columns.is_empty(), "target.columns", keeps, "give that table a model of its own");
    }

    fn query(&mut self, sql: &str) {
        let key = "source.query";
        let query = match Template::parse(sql) {
            Ok(query) => query,
            Err(error) => {
                self.add(key, error);
                return;
            }
        };
        self.refuse(
            sql.trim().is_empty() || sql.contains('\0'),
            key,
            "the query is empty or holds a NUL",
            "write a SELECT",
        );
        let has = |piece| query.0.contains(&piece);
        self.refuse(
            has(Piece::Since) != has(Piece::Until),
            key,
            "a query takes both `{{ since }}` and `{{ until }}`, or neither",
            "without them, ashore adds the filter itself",
        );
        self.refuse(
            query.has_bounds() && self.model.windows.is_none() && !is_windowed(self.model),
            key,
            "`{{ since }}` and `{{ until }}` are the bounds of a window, and the model has none",
            "set `windows`; a watermark's filter is added by ashore",
        );
    }

    fn view(&mut self) {
        let model = self.model;
        let target = &self.model.target;
        let chunks = model.source.database().is_some_and(|input| input.chunk_rows.is_some());
        self.refuse(query(model).is_none(), "materialization", "a view needs a query", "set `source.query`");
        for (key, set) in [
            ("target.write_mode", target.write_mode != WriteMode::Append),
            ("target.staging", !matches!(target.staging, Staging::Auto)),
            ("target.truncate_table", target.truncate_table),
            ("target.recreate_table", target.recreate_table),
            ("target.keys", !target.keys.is_empty()),
            ("target.columns", !target.columns.is_empty()),
            ("target.indexes", !target.indexes.is_empty()),
            ("target.partition_columns", !target.partition_columns.is_empty()),
            ("target.method", target.method != Method::Auto),
            ("target.new_columns", target.new_columns != NewColumns::Add),
            ("target.type_changes", target.type_changes != TypeChanges::Widen),
            ("target.on_bad_row", super::rejects(target)),
            ("transform", model.transform != Transform::default()),
            ("checks", !model.checks.is_empty()),
            ("windows", model.windows.is_some()),
            ("source.watermark", model.watermark.is_some()),
            ("source.chunk_rows", chunks),
            ("state", !model.state),
        ] {
            let name = key.rsplit('.').next().unwrap_or(key);
            self.refuse(set, key, &format!("a view holds no rows, so it cannot have `{name}`"), "remove it");
        }
    }
}
