//! The columns that a load must make, add or widen for a table to take its rows.

use std::collections::HashMap;

use super::{Finder, StoredType, TableColumn};
use crate::limits::Limits;
use crate::model::{Column, Model, NewColumns, TypeChanges};
use crate::modes::key_columns;
use crate::names::{clean, fit, shown};
use crate::source::{Shape, SourceColumn};
use crate::system::{Purpose, VALID_FROM, VALID_TO};
use crate::types::{ColumnType, TypeName};
use crate::{Error, Result};

/// For each table column, by name, the type that an earlier attempt has shown it to need.
pub type Forced = HashMap<String, ColumnType>;

/// A column that is yet to be made.
#[derive(Debug)]
pub struct NewColumn {
    pub name: String,
    pub wanted: TypeName,
    nullable: bool,
    inferred: bool,
    undecided: bool,
    /// Whether the column exists only in staging.
    pub is_carried: bool,
    /// A note for the user about the column's type.
    pub remark: Option<String>,
}

impl NewColumn {
    pub fn stored_as(self, stored: StoredType) -> TableColumn {
        let Self { name, nullable, inferred, undecided, .. } = self;
        TableColumn { nullable, inferred, undecided, ..TableColumn::new(name, stored) }
    }
}

pub struct Changes<'a> {
    pub model: &'a Model,
    /// The table's columns. Empty if the load creates the table.
    pub columns: &'a [TableColumn],
    pub forced: &'a Forced,
    pub limits: &'a Limits,
}

impl Changes<'_> {
    /// The columns to create: the declared ones, or else the source's, that the table lacks. A new table gets every
    /// column of `whole`. An existing table gets those of `shape`, with types that hold the values of `whole`.
    pub fn new_columns(&self, shape: &Shape, whole: &Shape) -> Result<Vec<NewColumn>> {
        let target = &self.model.target;
        let finder = Finder::new(self.columns, &self.model.transform, self.limits);
        let is_new = self.columns.is_empty();
        let mut new = Vec::new();
        let adds = is_new || target.new_columns == NewColumns::Add;
        for declared in target.columns.iter().filter(|declared| adds && finder.meant(&declared.name).is_none()) {
            new.push(self.declared(declared, whole)?);
        }
        for source in &whole.columns {
            let is_wanted = match (source.purpose, source.is_system(self.model)) {
                (Purpose::Carried, _) => shape.column(&source.name).is_some(),
                (_, true) => adds && new.iter().all(|declared| declared.name != source.name),
                _ => {
                    let has_it = if is_new { Some(source) } else { shape.column(&source.name) };
                    adds && target.columns.is_empty() && has_it.is_some_and(|it| !it.is_spare)
                }
            };
            if is_wanted && finder.find(&source.spelling).is_none() {
                new.push(self.of_source(source));
            }
        }
        let count = self.columns.len() + new.iter().filter(|column| !column.is_carried).count();
        if count > self.limits.columns {
            let product = self.limits.product;
            let limit = self.limits.columns;
            return Err(Error::destination(format!(
                "the table would have {count} columns, and {product} allows {limit}"
            )));
        }
        let transform = &self.model.transform;
        // The source may have dropped a constraint since its tables were listed.
        let is_required = |name: &&String| {
            whole.columns.iter().all(|column| column.spelling != **name || column.is_required != Some(false))
        };
        let required = target.carried.not_null.iter().filter(is_required);
        let keys = key_columns(target).into_iter().chain(required.map(String::as_str));
        let keys: Vec<_> = keys.map(|key| self.fitted(transform.name_after_rename(key))).collect();
        for column in &mut new {
            let is_key =
                keys.contains(&column.name) || (column.name == VALID_FROM && target.scd2_effective_column.is_some());
            // A column that is added to an existing table is nullable, since the old rows get NULL in it.
            column.nullable = !is_new || (column.nullable && !is_key);
        }
        Ok(new)
    }

    /// The type that is forced on a column. `__valid_to` takes that of `__valid_from`, so that the two have one type.
    fn forced(&self, name: &str) -> Option<ColumnType> {
        self.forced.get(if name == VALID_TO { VALID_FROM } else { name }).copied()
    }

    /// The type, limited to the decimals that the destination has. `old` is the column's current type.
    fn bounded(&self, ty: ColumnType, name: &str, old: Option<ColumnType>) -> ColumnType {
        self.limits.decimals.map_or(ty, |most| ty.bounded(most, old.into_iter().chain(self.forced(name))))
    }

    /// The type to ask the destination for. Under `Limits::short_decimals`, decimals are stored as numbers, or as text
    /// if `is_long` is set.
    fn wanted(&self, ty: ColumnType, is_long: bool) -> TypeName {
        match ty {
            _ if is_long || !self.limits.short_decimals => TypeName::Portable(ty),
            ColumnType::Numeric => TypeName::Portable(ColumnType::ShortNumeric),
            ColumnType::Decimal { precision: 16.., .. } => TypeName::Native(ty.to_string().to_uppercase()),
            _ => TypeName::Portable(ty),
        }
    }

    /// Whether the column's values are known to have too many digits for a short decimal, and so must be stored as
    /// text.
    fn is_long(&self, name: &str, source: Option<&SourceColumn>) -> bool {
        let is_known = |it: &SourceColumn| it.has_long_decimals || (it.untyped && it.ty == Some(ColumnType::Numeric));
        self.limits.short_decimals && (self.forced(name) == Some(ColumnType::Numeric) || source.is_some_and(is_known))
    }

    fn may_become_text(&self, column: &TableColumn) -> bool {
        column.undecided || self.model.target.type_changes == TypeChanges::WidenToText
    }

    /// What to ask the destination for, to give an outgrown column this type.
    pub fn widened(&self, column: &TableColumn, ty: ColumnType) -> TypeName {
        let is_text = column.stored.ty.is_number() && column.stored.base == "TEXT";
        self.wanted(ty, is_text || (self.may_become_text(column) && self.is_long(&column.name, None)))
    }

    fn fitted(&self, name: &str) -> String {
        fit(&clean(name, self.model.transform.naming()), "", self.limits.name_bytes)
    }

    fn declared(&self, declared: &Column, whole: &Shape) -> Result<NewColumn> {
        let name = self.fitted(self.model.transform.name_after_rename(&declared.name));
        let wanted = match TypeName::parse(&declared.data_type)? {
            TypeName::Portable(ty) => self.wanted(ty, self.is_long(&name, whole.column(&name))),
            native => native,
        };
        Ok(NewColumn {
            name,
            wanted,
            nullable: declared.nullable && !declared.primary_key,
            inferred: false,
            undecided: false,
            is_carried: false,
            remark: None,
        })
    }

    fn of_source(&self, source: &SourceColumn) -> NewColumn {
        let name = fit(&source.name, "", self.limits.name_bytes);
        let forced = self.forced(&name);
        let is_long = self.is_long(&name, Some(source));
        let portable = |ty| self.wanted(self.bounded(ty, &name, None), is_long);
        let is_listed = |it: &ColumnType| it.is_integer() || matches!(it, ColumnType::Text(_) | ColumnType::Boolean);
        let element = source.elements().filter(|element| self.limits.has_lists && is_listed(element));
        let wanted = match (&source.native, forced, source.ty) {
            (.., Some(own @ ColumnType::Decimal { .. })) if is_long => portable(own),
            (_, Some(forced), own) => portable(own.and_then(|own| forced.wider(own)).unwrap_or(forced)),
            (Some(native), ..) if native.product == self.limits.product => TypeName::Adopted(Box::new(native.clone())),
            _ if let Some(element) = element => TypeName::Native(format!("{element}[]")),
            (.., own) => portable(own.unwrap_or(ColumnType::TEXT)),
        };
        let is_outgrown = forced == Some(ColumnType::TEXT) && !source.untyped;
        let outgrown = is_outgrown
            .then(|| format!("the column {} is text, since no other type holds all of its values", shown(&name)));
        NewColumn {
            name,
            wanted,
            nullable: true,
            inferred: !source.fixed,
            undecided: source.ty.is_none() && source.native.is_none(),
            is_carried: source.purpose == Purpose::Carried,
            remark: source.remark.clone().filter(|_| source.untyped).or(outgrown),
        }
    }

    /// The inferred columns that need another type, each with that type. The source has either outgrown such a column,
    /// or brings its first values.
    pub fn outgrown<'a>(&'a self, shape: &Shape, whole: &Shape) -> Vec<(&'a TableColumn, ColumnType)> {
        let finder = Finder::new(self.columns, &self.model.transform, self.limits);
        let declared: Vec<_> = self.model.target.columns.iter().filter_map(|it| finder.meant(&it.name)).collect();
        let outgrown = |source: &SourceColumn| {
            let column = finder.find(&source.spelling).filter(|it| it.inferred && !declared.contains(it))?;
            if column.undecided {
                return match (
                    source.ty.and(whole.column(&source.name).unwrap_or(source).ty)?,
                    self.forced(&column.name),
                ) {
                    (_, Some(ColumnType::TEXT)) | (ColumnType::Other, _) => Some((column, ColumnType::TEXT)),
                    (own, forced) => Some((column, forced.and_then(|forced| own.wider(forced)).unwrap_or(own))),
                };
            }
            let ty = column.stored.ty;
            // Text is inferred as one of a few wide types, which says nothing about a table column of any other type.
            let is_informative =
                !source.untyped || matches!(ty, ColumnType::BigInt | ColumnType::ShortNumeric | ColumnType::Date);
            let forced =
                self.forced(&column.name).filter(|_| !column.stored.is_short() || self.may_become_text(column));
            let needs = source.ty.filter(|_| is_informative).into_iter().chain(forced);
            Some((column, needs.fold(ty, |ty, other| ty.wider(other).unwrap_or(ty)))).filter(|(_, wider)| *wider != ty)
        };
        let bounded = |(column, ty): (&'a TableColumn, _)| {
            let TableColumn { name, stored, .. } = column;
            Some((column, self.bounded(ty, name, Some(stored.ty))))
                .filter(|(_, ty)| column.undecided || *ty != stored.ty)
        };
        shape.columns.iter().filter_map(outgrown).filter_map(bounded).collect()
    }

    /// Fails if the model does not let this column get this type.
    pub fn allow(&self, column: &TableColumn, wider: &StoredType) -> Result<()> {
        if self.model.target.type_changes != TypeChanges::Error || column.undecided {
            return Ok(());
        }
        let name = shown(&column.name);
        let [old, new] = [&column.stored, wider].map(|it| it.native.to_lowercase());
        Err(Error::input(format!("the column {name} is {old}, the source needs {new}, and `type_changes` is `error`"))
            .with_hint("alter the column, mend the source, or set `type_changes: widen`"))
    }
}
