//! Matches a source's columns with a table's, and names the key, the window column and the indexes.

use std::collections::HashMap;

use crate::destination::Limits;
use crate::model::{ColumnNames, Index, Model, WriteMode};
use crate::names::{clean, fit, listed, shown};
use crate::source::{Shape, SourceColumn, collision};
use crate::types::{ColumnType, TypeName};
use crate::validate::{key_columns, reloads_fully, replaces_windows, window_column};
use crate::{Error, Result};

/// A type as one destination stores it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredType {
    pub ty: ColumnType,
    /// Its name in DDL.
    pub native: String,
    /// The built-in type under `native`, which differs for a domain.
    pub base: String,
    /// The DDL that makes the type in the table's schema, if the database does not have it yet.
    pub definition: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TableColumn {
    pub name: String,
    pub stored: StoredType,
    /// Quoted, when it is not the type's own.
    pub collation: Option<String>,
    pub nullable: bool,
    /// Whether the table has a value for it when a row has none: a default or an identity.
    pub defaulted: bool,
    /// Whether the table computes it, and takes no value for it.
    pub generated: bool,
    /// Whether a value can be inserted and never updated.
    pub write_once: bool,
    /// Whether ashore chose the type. Text must then be spelt as inference wants it: `007` is no integer.
    pub inferred: bool,
}

impl TableColumn {
    /// One that takes any value of its type, NULL too, and has no other trait.
    pub fn new(name: String, stored: StoredType) -> Self {
        let [defaulted, generated, write_once, inferred] = [false; 4];
        Self { name, stored, collation: None, nullable: true, defaulted, generated, write_once, inferred }
    }
}

/// A column of a table that is yet to be made.
#[derive(Debug)]
pub struct NewColumn {
    name: String,
    pub wanted: TypeName,
    nullable: bool,
    inferred: bool,
}

impl NewColumn {
    /// The declared columns, or else the source's.
    pub fn all(model: &Model, shape: &Shape, limits: &Limits) -> Result<Vec<Self>> {
        let (target, style) = (&model.target, model.transform.column_names);
        let keys: Vec<_> = key_columns(target).iter().map(|key| clean(key, style)).collect();
        let column = |name: &String, wanted, nullable: bool, inferred| Self {
            name: fit(name, "", limits.name_bytes),
            wanted,
            nullable: nullable && !keys.contains(name),
            inferred,
        };
        let count = if target.columns.is_empty() { shape.columns.len() } else { target.columns.len() };
        if count > limits.columns {
            let (product, limit) = (limits.product, limits.columns);
            return Err(Error::destination(format!(
                "the table would have {count} columns, and {product} allows {limit}"
            )));
        }
        if target.columns.is_empty() {
            let wanted = |source: &SourceColumn| match &source.native {
                Some(native) if native.product == limits.product => TypeName::Adopted(Box::new(native.clone())),
                _ => TypeName::Portable(source.ty.unwrap_or(ColumnType::TEXT)),
            };
            return Ok(shape.columns.iter().map(|source| column(&source.name, wanted(source), true, true)).collect());
        }
        let declared = target.columns.iter().map(|declared| {
            let (name, wanted) = (clean(&declared.name, style), TypeName::parse(&declared.data_type)?);
            Ok(column(&name, wanted, declared.nullable && !declared.primary_key, false))
        });
        declared.collect()
    }

    pub fn stored_as(self, stored: StoredType) -> TableColumn {
        TableColumn { nullable: self.nullable, inferred: self.inferred, ..TableColumn::new(self.name, stored) }
    }
}

/// A column that a load writes.
#[derive(Debug, Clone)]
pub struct Written {
    /// The source's cleaned name for it.
    pub source: String,
    pub column: TableColumn,
    /// Why a NULL in it is a bad row.
    pub required: Option<&'static str>,
    /// Whether text must be spelt as inference wants it.
    pub strict: bool,
    /// Whether the source has this very type, so that its values need no look.
    pub verbatim: bool,
    /// Whether the database that has both could copy every value unchanged.
    pub copies: bool,
}

/// How one load's columns meet the table's. Names are the table's own.
#[derive(Debug, Clone)]
pub struct Layout {
    /// All columns of the table.
    pub columns: Vec<TableColumn>,
    pub written: Vec<Written>,
    /// The columns that the write mode matches rows by.
    pub keys: Vec<String>,
    /// The primary key, if one is declared.
    pub primary_key: Vec<String>,
    pub window_column: Option<String>,
    /// The column that the load's window is a range of: the window column, or that of a replay's chunks.
    pub scope_column: Option<String>,
    /// Of several rows for one key, the greatest in these wins.
    pub watermark: Vec<String>,
    /// Every index that the table must have besides those two keys.
    pub indexes: Vec<Index>,
    pub notices: Vec<String>,
}

impl Layout {
    pub fn new(
        model: &Model,
        scope_column: Option<&str>,
        shape: &Shape,
        columns: Vec<TableColumn>,
        fills_nulls: bool,
        limits: &Limits,
    ) -> Result<Self> {
        let target = &model.target;
        let finder = Finder::new(&columns, model.transform.column_names, limits);
        let declared: HashMap<_, _> = (target.columns.iter())
            .map(|declared| Ok((finder.name("declared column", &declared.name)?, declared)))
            .collect::<Result<_>>()?;
        let flagged = |flag: fn(&crate::model::Column) -> bool| {
            finder.names("column", target.columns.iter().filter(|column| flag(column)).map(|column| &*column.name))
        };
        let keys = finder.names("key", key_columns(target))?;
        let primary_key = flagged(|column| column.primary_key)?;
        // A query that takes the bounds need not give the column that it applies them to.
        let window_column = match window_column(model) {
            Some(name) if finder.find(name).is_none() && scope_column.is_none() => None,
            name => name.map(|name| finder.name("window column", name)).transpose()?,
        };
        let scope_column = scope_column.map(|name| finder.name("window column", name)).transpose()?;
        let watermark = model.watermark.iter().flat_map(|watermark| &watermark.columns);
        let watermark = finder.names("watermark column", watermark.map(String::as_str))?;

        let mut indexes = Vec::new();
        let mut index = |columns: Vec<String>, unique: bool| {
            let index = Index { columns, unique };
            let is_key = unique && (same_set(&index.columns, &keys) || same_set(&index.columns, &primary_key));
            if !index.columns.is_empty() && !is_key && !indexes.contains(&index) {
                indexes.push(index);
            }
        };
        index(flagged(|column| column.unique)?, true);
        for wanted in &target.indexes {
            index(finder.names("index column", wanted.columns.iter().map(String::as_str))?, wanted.unique);
        }
        index(window_column.iter().cloned().collect(), false);
        index(finder.names("partition column", target.partition_columns.iter().map(|p| &*p.column))?, false);

        let (mut written, mut notices) = (Vec::new(), Vec::new());
        let mut taken: HashMap<String, &str> = HashMap::new();
        for source in
            shape.columns.iter().filter(|source| !source.only_earlier || finder.find(&source.spelling).is_some())
        {
            let found =
                finder.find(&source.spelling).filter(|found| declared.is_empty() || declared.contains_key(&found.name));
            let Some(column) = found else { return Err(unplaced(&source.spelling, &columns, !declared.is_empty())) };
            if let Some(other) = taken.insert(finder.folded(&column.name), &source.spelling) {
                return Err(collision(other, &source.spelling, &column.name));
            }
            if column.generated {
                notices
                    .push(format!("the table computes {}, so the source's values are not used", shown(&column.name)));
                continue;
            }
            let mut column = column.clone();
            if column.stored.ty == ColumnType::Any {
                (column.stored.ty, column.inferred) = (source.ty.unwrap_or(ColumnType::TEXT), true);
            }
            // SQLite stores every integer in 64 bits, but a declared range holds on every destination.
            if let Some(declared) = declared.get(&column.name)
                && let TypeName::Portable(ty) = TypeName::parse(&declared.data_type)?
                && ty.is_integer()
                && column.stored.native.eq_ignore_ascii_case(&ty.to_string())
            {
                column.stored.ty = ty;
            }
            let required = if keys.contains(&column.name) {
                Some("it is part of the key")
            } else {
                let declared_required = declared.get(&column.name).is_some_and(|declared| !declared.nullable);
                (declared_required || !(column.nullable || fills_nulls)).then_some("the column is NOT NULL")
            };
            let native = source.native.as_ref().filter(|native| native.product == limits.product);
            written.push(Written {
                source: source.name.clone(),
                required,
                strict: column.inferred && !source.declared,
                verbatim: native.is_some_and(|native| native.verbatim && native.stored.base == column.stored.base),
                copies: native.is_some_and(|native| copies(&native.stored, &column.stored)),
                column,
            });
        }

        let layout =
            Self { columns, written, keys, primary_key, window_column, scope_column, watermark, indexes, notices };
        let needed = layout.keys.iter().chain(&layout.scope_column).chain(&layout.watermark);
        let strict = declared.iter().filter(|(_, declared)| !declared.nullable).map(|(name, _)| name);
        let strict =
            strict.filter(|name| layout.column(name).is_some_and(|column| !column.defaulted && !column.generated));
        match needed.chain(strict).find(|name| layout.position(name).is_none()) {
            Some(name) if !shape.columns.is_empty() => {
                Err(Error::input(format!("the source has no values for the column {}, which needs them", shown(name)))
                    .with_hint(format!("it has {}", listed(shape.columns.iter().map(|column| &column.spelling)))))
            }
            _ => Ok(layout),
        }
    }

    /// A load writes NULL for a column that only some of its files have. Alone, such a file would have left the old
    /// value or given the default, and a table must not depend on which files happened to arrive together.
    pub fn refuse_uneven_files(&self, shape: &Shape, model: &Model, has_table: bool) -> Result<()> {
        let replaces = replaces_windows(&model.target) || reloads_fully(&model.target);
        let upserts = model.target.write_mode == WriteMode::UpsertNoDelete;
        for source in shape.columns.iter().filter(|source| source.lacking_in.is_some()) {
            let file = match self.written.iter().find(|written| written.source == source.name) {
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

    /// Where this column is among the written ones.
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

fn unplaced(name: &str, columns: &[TableColumn], declared: bool) -> Error {
    let (lacking, hint) = match declared {
        true => ("`columns` does not list", "declare it, or remove it from the source".to_owned()),
        false => {
            let names = listed(columns.iter().map(|column| &column.name));
            ("the table lacks", format!("add it to the table, or reload with --recreate; the table has {names}"))
        }
    };
    Error::input(format!("the source has the column {}, which {lacking}", shown(name))).with_hint(hint)
}

/// Finds a table's column by any spelling of its name.
struct Finder<'a> {
    columns: &'a [TableColumn],
    exact: HashMap<&'a str, &'a TableColumn>,
    /// `None` where two columns clean to one name.
    cleaned: HashMap<String, Option<&'a TableColumn>>,
    style: ColumnNames,
    limits: &'a Limits,
}

impl<'a> Finder<'a> {
    fn new(columns: &'a [TableColumn], style: ColumnNames, limits: &'a Limits) -> Self {
        let exact = columns.iter().map(|column| (column.name.as_str(), column)).collect();
        let mut finder = Self { columns, exact, cleaned: HashMap::new(), style, limits };
        for column in columns {
            let name = finder.folded(&clean(&column.name, style));
            finder.cleaned.entry(name).and_modify(|found| *found = None).or_insert(Some(column));
        }
        finder
    }

    fn folded(&self, name: &str) -> String {
        if self.limits.case_sensitive { name.to_owned() } else { name.to_ascii_lowercase() }
    }

    fn find(&self, name: &str) -> Option<&'a TableColumn> {
        let cleaned = clean(name, self.style);
        let exact = self.exact.get(name).or_else(|| self.exact.get(&*fit(&cleaned, "", self.limits.name_bytes)));
        exact.copied().or_else(|| *self.cleaned.get(&self.folded(&cleaned))?)
    }

    fn name(&self, role: &str, name: &str) -> Result<String> {
        self.find(name).map(|column| column.name.clone()).ok_or_else(|| {
            Error::destination(format!("the {role} {} is not a column of the table", shown(name)))
                .with_hint(format!("its columns are {}", listed(self.columns.iter().map(|column| &column.name))))
        })
    }

    fn names<'n>(&self, role: &str, names: impl IntoIterator<Item = &'n str>) -> Result<Vec<String>> {
        names.into_iter().map(|name| self.name(role, name)).collect()
    }
}
