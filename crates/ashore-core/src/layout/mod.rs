//! Matches a source's columns with a table's, and names the key, the window column and the indexes.

mod changes;
mod finder;

use std::collections::HashMap;

pub use changes::{Changes, Forced, NewColumn};
pub use finder::Finder;

use crate::limits::Limits;
use crate::model::{Column, Index, Model, NewColumns, Scd2Track, WriteMode};
use crate::modes::{key_columns, ranks_in_table, reloads_fully, replaces_windows, window_column};
use crate::names::{listed, shown};
use crate::source::{Shape, SourceColumn, collision};
use crate::system::{self, Purpose, VALID_FROM};
use crate::types::{ColumnType, StoredType, TypeName};
use crate::{Error, Result};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TableColumn {
    pub name: String,
    pub stored: StoredType,
    /// The quoted name of the collation, if it is not the type's default.
    pub collation: Option<String>,
    pub nullable: bool,
    /// Whether the table supplies a value when a row has none: a default or an identity.
    pub defaulted: bool,
    /// Whether the table computes the column, and accepts no value for it.
    pub generated: bool,
    /// Whether a value can be inserted and never updated.
    pub write_once: bool,
    /// Whether ashore chose the type. Text must then be spelt as inference wants it: `007` is no integer.
    pub inferred: bool,
    /// Whether the column is text only because it has had no value yet. The first values decide its type.
    pub undecided: bool,
}

impl TableColumn {
    /// A plain nullable column: no default, no collation, not generated and not inferred.
    pub fn new(name: String, stored: StoredType) -> Self {
        let [defaulted, generated, write_once, inferred, undecided] = [false; 5];
        Self { name, stored, collation: None, nullable: true, defaulted, generated, write_once, inferred, undecided }
    }
}

/// A column that a load writes.
#[derive(Debug, Clone)]
pub struct Written {
    /// The column's cleaned name in the source.
    pub source: String,
    pub column: TableColumn,
    /// Why a NULL in the column makes a bad row. `None` if NULL is allowed.
    pub required: Option<&'static str>,
    /// Whether text must be spelt as inference wants it.
    pub strict: bool,
    /// Whether the column has no type yet, so that its first value means that the source's types must be inferred
    /// again.
    pub awaits_type: bool,
    /// Whether the source has exactly this type, so that the values pass through without conversion.
    pub verbatim: bool,
    /// Whether a database that holds both source and table could copy every value unchanged.
    pub copies: bool,
    /// The type of the elements, if the source has SQL's arrays and the table takes JSON.
    pub elements: Option<ColumnType>,
    /// Whether the source has given the type, so that a value which does not fit is not a mistake of inference.
    pub is_typed: bool,
    pub purpose: Purpose,
}

/// How one load's columns meet the table's. Names are the table's own.
#[derive(Debug, Clone, Default)]
pub struct Layout {
    /// All columns of the table, as the load leaves them.
    pub columns: Vec<TableColumn>,
    /// The names of the columns that the load adds to an existing table.
    pub added: Vec<String>,
    /// The columns that the load widens, as they were before.
    pub widened: Vec<TableColumn>,
    pub written: Vec<Written>,
    /// Watermark columns that do not reach the table, and then `system::NULL_KEYS`. They follow the written ones in
    /// each batch.
    pub carried: Vec<Written>,
    /// The columns that the write mode matches rows by.
    pub keys: Vec<String>,
    /// The columns that are unique together: the key, or under `scd2` the key of a version.
    pub unique_key: Vec<String>,
    /// The primary key, if one is declared.
    pub primary_key: Vec<String>,
    pub window_column: Option<String>,
    /// The column that the load's window is a range of: the window column, or that of a replay's chunks.
    pub scope_column: Option<String>,
    pub watermark: Vec<String>,
    /// The `latest_data_columns`. An incoming row never replaces a row that is greater in these columns.
    pub latest: Vec<String>,
    /// The columns that an upsert leaves alone where a JSON record leaves them out, each with its `system::null_token`.
    pub omissible: Vec<(String, String)>,
    /// The columns in which a row must differ to be a new version. `None` if every row is a new version.
    pub tracked: Option<Vec<String>>,
    pub partitions: Vec<String>,
    /// Every index that the table must have besides `unique_key` and `primary_key`.
    pub indexes: Vec<Index>,
    /// The source table's other unique keys. See `copy_unique_keys`.
    pub copied_keys: Vec<Vec<String>>,
    pub notices: Vec<String>,
}

/// The declared columns, by the table's names for them.
type Declared<'a> = HashMap<String, &'a Column>;

impl Layout {
    /// `columns` has the table's columns, and also the shape's staging-only (`Purpose::Carried`) columns.
    pub fn new(
        model: &Model,
        scope_column: Option<&str>,
        shape: &Shape,
        columns: &[TableColumn],
        fills_nulls: bool,
        limits: &Limits,
    ) -> Result<Self> {
        let target = &model.target;
        let finder = Finder::new(columns, &model.transform, limits);
        let declared: Declared<'_> = (target.columns.iter())
            .filter(|declared| target.new_columns != NewColumns::Ignore || finder.meant(&declared.name).is_some())
            .map(|declared| Ok((finder.name("declared column", &declared.name)?, declared)))
            .collect::<Result<_>>()?;
        let mut layout = Self::default();
        layout.name_columns(model, scope_column, shape, &finder)?;
        layout.name_indexes(model, &finder)?;

        let mut taken: HashMap<String, &str> = HashMap::new();
        for source in shape.columns.iter().filter(|source| !source.is_spare || finder.find(&source.spelling).is_some())
        {
            let is_listed = |found: &&TableColumn| {
                target.columns.is_empty() || declared.contains_key(&found.name) || source.is_system(model)
            };
            let name = shown(&source.spelling);
            let Some(column) = finder.find(&source.spelling).filter(is_listed) else {
                if target.new_columns != NewColumns::Ignore || source.is_system(model) {
                    return Err(unknown_column(&source.spelling, columns, !target.columns.is_empty()));
                }
                layout.notices.push(format!("the column {name} is left out, since `new_columns` is `ignore`"));
                continue;
            };
            if let Some(other) = taken.insert(finder.folded(&column.name), &source.spelling) {
                let hint = "rename one in the source, or with `rename_columns`";
                return Err(collision(other, &source.spelling, &column.name).with_hint(hint));
            }
            if column.generated {
                layout
                    .notices
                    .push(format!("the table computes {}, so the source's values are not used", shown(&column.name)));
                continue;
            }
            let written = layout.write(source, column.clone(), &declared, fills_nulls, limits)?;
            if source.purpose == Purpose::Carried {
                layout.carried.push(written);
            } else {
                layout.written.push(written);
            }
        }
        let is_carried = |column: &&TableColumn| layout.carried.iter().any(|it| it.column.name == column.name);
        layout.columns = columns.iter().filter(|column| !is_carried(column)).cloned().collect();
        if let Some(Scd2Track::All) = target.scd2_track {
            let is_tracked = |it: &&Written| {
                it.purpose == Purpose::Data
                    && !layout.keys.contains(&it.column.name)
                    && !shape.effective.contains(&it.source)
            };
            layout.tracked = Some(layout.written.iter().filter(is_tracked).map(|it| it.column.name.clone()).collect());
        }
        layout.require_values(shape, &declared)?;
        Ok(layout)
    }

    fn name_columns(&mut self, model: &Model, scope: Option<&str>, shape: &Shape, finder: &Finder<'_>) -> Result<()> {
        let target = &model.target;
        let transform = &model.transform;
        // A source without columns has no rows, so no transform has run to say what it would add or carry.
        let names = |role: &str, names: &[String]| {
            let known = names.iter().filter(|name| !shape.columns.is_empty() || finder.meant(name).is_some());
            finder.names(role, known.map(String::as_str))
        };
        self.keys = finder.names("key", key_columns(target))?;
        if target.keys_include_partitions {
            let flagged = target.columns.iter().filter(|column| column.partition_on).map(|column| &*column.name);
            for name in
                finder.names("partition column", target.partition_columns.iter().map(|p| &*p.column).chain(flagged))?
            {
                if !self.keys.contains(&name) {
                    self.keys.push(name);
                }
            }
        }
        // A query that takes the window's bounds need not return the column that it applies them to.
        self.window_column = match window_column(model) {
            Some(name) if finder.meant(name).is_none() && scope.is_none() => None,
            name => name.map(|name| finder.name("window column", name)).transpose()?,
        };
        let mut is_scope_carried = false;
        for (at, name) in model.watermark.iter().flat_map(|watermark| &watermark.columns).enumerate() {
            let carried = shape.column(&system::carried(at)).map(|column| column.name.clone());
            let is_absent = carried.is_some() || (shape.columns.is_empty() && finder.meant(name).is_none());
            is_scope_carried |=
                is_absent && scope.is_some_and(|scope| transform.is_same(transform.name_before_rename(name), scope));
            self.watermark.extend(names("watermark column", &[carried.unwrap_or_else(|| name.clone())])?);
        }
        self.scope_column =
            scope.filter(|_| !is_scope_carried).map(|name| finder.name("window column", name)).transpose()?;
        if ranks_in_table(target) {
            self.latest = names("`latest_data_columns` column", &transform.latest_data_columns)?;
        }
        if let Some(Scd2Track::Columns(columns)) = &target.scd2_track {
            self.tracked = Some(names("tracked column", columns)?);
        }
        Ok(())
    }

    fn name_indexes(&mut self, model: &Model, finder: &Finder<'_>) -> Result<()> {
        let target = &model.target;
        let is_scd2 = target.write_mode == WriteMode::Scd2;
        let period = finder.names("column", is_scd2.then_some(VALID_FROM))?;
        // Columns that are declared unique are unique per `scd2` version, and per partition if that is part of the key.
        let own_key = finder.names("key", key_columns(target))?;
        let key = self.keys.clone();
        let unique = |columns: Vec<String>| {
            let mut columns =
                if same_set(&columns, &own_key) && !same_set(&columns, &key) { key.clone() } else { columns };
            columns.extend(
                period
                    .iter()
                    .filter(|name| !columns.is_empty() && !columns.contains(name))
                    .cloned()
                    .collect::<Vec<_>>(),
            );
            columns
        };
        let flagged = |flag: fn(&Column) -> bool| {
            finder
                .names("column", target.columns.iter().filter(|column| flag(column)).map(|column| &*column.name))
                .map(unique)
        };
        self.primary_key = flagged(|column| column.primary_key)?;
        // A key of the source is not copied to the table if one of its columns does not reach the table.
        let carried = |key: &Vec<String>| finder.names("key", key.iter().map(String::as_str)).unwrap_or_default();
        if self.primary_key.is_empty() {
            self.primary_key = unique(carried(&target.carried.primary_key));
        }
        let has_groups = target.write_mode == WriteMode::MergeOverwrite;
        self.unique_key = if has_groups { Vec::new() } else { unique(key.clone()) };

        let mut wanted = vec![(flagged(|column| column.unique)?, true)];
        self.copied_keys = target.carried.unique_keys.iter().map(carried).filter(|key| !key.is_empty()).collect();
        for index in &target.indexes {
            wanted.push((finder.names("index column", index.columns.iter().map(String::as_str))?, index.unique));
        }
        let is_indexed =
            self.primary_key.starts_with(&key) || wanted.iter().any(|(columns, _)| columns.starts_with(&key));
        if has_groups && !is_indexed {
            wanted.push((key.clone(), false));
        }
        wanted.push((self.window_column.iter().cloned().collect(), false));
        self.partitions = finder.names("partition column", target.partition_columns.iter().map(|p| &*p.column))?;
        wanted.push((self.partitions.clone(), false));
        for (columns, unique) in wanted {
            let is_key = unique && (same_set(&columns, &self.unique_key) || same_set(&columns, &self.primary_key));
            let index = Index { columns, unique };
            if !index.columns.is_empty() && !is_key && !self.indexes.contains(&index) {
                self.indexes.push(index);
            }
        }
        Ok(())
    }

    fn write(
        &self,
        source: &SourceColumn,
        mut column: TableColumn,
        declared: &Declared<'_>,
        fills_nulls: bool,
        limits: &Limits,
    ) -> Result<Written> {
        if column.stored.ty == ColumnType::Any {
            column.stored.ty = source.ty.unwrap_or(ColumnType::TEXT);
            column.inferred = true;
        }
        // SQLite stores every integer in 64 bits, and DuckDB every text alike, but a declared range holds everywhere.
        if let Some(declared) = declared.get(&column.name)
            && let TypeName::Portable(ty) = TypeName::parse(&declared.data_type)?
            && match (ty, column.stored.ty) {
                (ColumnType::Text(_), ColumnType::Text(None))
                | (ColumnType::Time(_), ColumnType::Time(6))
                | (ColumnType::Timestamp(_), ColumnType::Timestamp(6))
                | (ColumnType::TimestampTz(_), ColumnType::TimestampTz(6)) => !limits.keeps_lengths,
                _ => ty.is_integer() && column.stored.native.eq_ignore_ascii_case(&ty.to_string()),
            }
        {
            column.stored.ty = ty;
        }
        let required = if self.keys.contains(&column.name) {
            Some("it is part of the key")
        } else if self.unique_key.contains(&column.name) {
            Some("`scd2_effective_column` must give each row a time")
        } else {
            let declared_required = declared.get(&column.name).is_some_and(|declared| !declared.nullable);
            (declared_required || !(column.nullable || fills_nulls)).then_some("the column is NOT NULL")
        };
        let native = source.native.as_ref().filter(|native| native.product == limits.product);
        Ok(Written {
            source: source.name.clone(),
            required,
            strict: column.inferred && !source.declared,
            awaits_type: column.undecided && source.untyped,
            verbatim: native.is_some_and(|native| native.verbatim && native.stored.base == column.stored.base),
            copies: native.is_some_and(|native| copies(&native.stored, &column.stored)),
            elements: source.elements().filter(|_| column.stored.takes_json()),
            is_typed: !source.untyped,
            purpose: source.purpose,
            column,
        })
    }

    /// Fails if the source lacks a column that the load needs: a key, window, watermark, ranking, tracked or NOT NULL
    /// column.
    fn require_values(&self, shape: &Shape, declared: &Declared<'_>) -> Result<()> {
        let needed = self.keys.iter().chain(&self.scope_column).chain(&self.watermark).chain(&self.latest);

        let tracked = self.tracked.iter().flatten();
        let strict = declared.iter().filter(|(_, declared)| !declared.nullable).map(|(name, _)| name);
        let strict =
            strict.filter(|name| self.column(name).is_some_and(|column| !column.defaulted && !column.generated));
        match needed.chain(tracked).chain(strict).find(|name| self.sent().all(|it| it.column.name != **name)) {
            Some(name) if !shape.columns.is_empty() => {
                Err(Error::input(format!("the source has no values for the column {}, which needs them", shown(name)))
                    .with_hint(format!("it has {}", listed(shape.columns.iter().map(|column| &column.spelling)))))
            }
            _ => Ok(()),
        }
    }

    /// Adds the source table's unique keys to the indexes. It is for a load that makes the table: a later load may drop
    /// such an index, which must then stay away.
    pub fn copy_unique_keys(&mut self) {
        for columns in std::mem::take(&mut self.copied_keys) {
            let is_key = same_set(&columns, &self.unique_key) || same_set(&columns, &self.primary_key);
            let index = Index { columns, unique: true };
            if !is_key && !self.indexes.contains(&index) {
                self.indexes.push(index);
            }
        }
    }

    /// The columns of each key and index.
    pub fn indexed(&self) -> impl Iterator<Item = &Vec<String>> {
        [&self.keys, &self.unique_key, &self.primary_key].into_iter().chain(self.indexes.iter().map(|it| &it.columns))
    }

    /// The columns of each batch.
    pub fn sent(&self) -> impl Iterator<Item = &Written> {
        self.written.iter().chain(&self.carried)
    }

    /// The written columns of `unique_key`, in its order.
    pub fn key_columns(&self) -> Vec<Written> {
        self.unique_key.iter().filter_map(|name| Some(self.written[self.position(name)?].clone())).collect()
    }

    pub fn carries_null_keys(&self) -> bool {
        self.carried.iter().any(|it| it.column.name == system::NULL_KEYS)
    }

    /// Whether the load gives a column of an existing table its first type.
    pub fn chooses_types(&self) -> bool {
        !self.added.is_empty() || self.widened.iter().any(|column| column.undecided)
    }

    /// Whether the load changes the columns of an existing table.
    pub fn alters(&self) -> bool {
        !self.added.is_empty() || !self.widened.is_empty()
    }

    /// Fails if the result would depend on which files happened to arrive together. A load writes NULL for a column
    /// that only some of its files have, whereas such a file alone would have left the old value or got the default.
    /// `omits` says that such a file leaves the `omissible` columns alone.
    pub fn refuse_uneven_files(&self, shape: &Shape, model: &Model, has_table: bool, omits: bool) -> Result<()> {
        let replaces = replaces_windows(&model.target) || reloads_fully(&model.target);
        let upserts =
            matches!(model.target.write_mode, WriteMode::UpsertNoDelete | WriteMode::Mirror | WriteMode::Scd2);
        let is_omissible = |name: &String| self.omissible.iter().any(|(own, _)| own == name);
        for source in shape.columns.iter().filter(|source| source.lacking_in.is_some()) {
            let file = match self.written.iter().find(|written| written.source == source.name) {
                Some(Written { column, .. }) if omits && !column.defaulted && is_omissible(&column.name) => continue,
                // The table's rows have no value in a new column to lose.
                Some(written) if upserts && self.added.contains(&written.column.name) => &source.dropped_in,
                Some(written) if written.column.defaulted || (upserts && has_table && !replaces) => &source.lacking_in,
                // With no old rows, only a row of an earlier file can be overwritten.
                Some(_) if upserts => &source.dropped_in,
                _ => continue,
            };
            if let Some(file) = file {
                let name = shown(&source.spelling);
                let error = Error::input(format!(
                    "{file} lacks the column {name}, which another file has, and would set it to NULL"
                ));
                return Err(error.with_hint(match replaces {
                    true => "give the files the same columns",
                    false => {
                        "set `files_per_load` (--files-per-load) to 1, so that each file writes only its own columns"
                    }
                }));
            }
        }
        Ok(())
    }

    pub fn column(&self, name: &str) -> Option<&TableColumn> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// The position of this column in `written`.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.written.iter().position(|written| written.column.name == name)
    }
}

/// Whether the second type holds every value of the first as it is.
fn copies(from: &StoredType, to: &StoredType) -> bool {
    use ColumnType::*;
    match (from.ty, to.ty) {
        (a, b) if a == b && from.base == to.base => true,
        (SmallInt | Integer | BigInt | Decimal { .. }, Numeric) => to.base == "numeric",
        (SmallInt, Integer | BigInt) | (Integer, BigInt) => true,
        (Text(_), Text(None)) => from.base.starts_with("character varying") && to.base == "text",
        _ => false,
    }
}

pub fn same_set(a: &[String], b: &[String]) -> bool {
    a.len() == b.len() && a.iter().all(|name| b.contains(name))
}

fn unknown_column(name: &str, columns: &[TableColumn], declared: bool) -> Error {
    let (lacking, hint) = match declared {
        true => (
            "`columns` does not list",
            "declare it, list it in `drop_columns`, or set `new_columns: ignore`".to_owned(),
        ),
        false => {
            let names = listed(columns.iter().map(|column| &column.name));
            (
                "the table lacks",
                format!("add it to the table, or set `new_columns` to `add` or `ignore`; the table has {names}"),
            )
        }
    };
    Error::input(format!("the source has the column {}, which {lacking}", shown(name))).with_hint(hint)
}
