//! Finds a table's column by any spelling of its name.

use std::collections::HashMap;

use super::TableColumn;
use crate::limits::Limits;
use crate::model::Transform;
use crate::names::{clean, fit, listed, shown};
use crate::{Error, Result};

pub struct Finder<'a> {
    columns: &'a [TableColumn],
    exact: HashMap<&'a str, &'a TableColumn>,
    /// The columns by their cleaned names. `None` where two columns clean to one name.
    cleaned: HashMap<String, Option<&'a TableColumn>>,
    transform: &'a Transform,
    limits: &'a Limits,
}

impl<'a> Finder<'a> {
    pub fn new(columns: &'a [TableColumn], transform: &'a Transform, limits: &'a Limits) -> Self {
        let exact = columns.iter().map(|column| (column.name.as_str(), column)).collect();
        let mut finder = Self { columns, exact, cleaned: HashMap::new(), transform, limits };
        for column in columns {
            let name = finder.folded(&clean(&column.name, transform.naming()));
            finder.cleaned.entry(name).and_modify(|found| *found = None).or_insert(Some(column));
        }
        finder
    }

    pub fn folded(&self, name: &str) -> String {
        if self.limits.case_sensitive { name.to_owned() } else { name.to_ascii_lowercase() }
    }

    pub fn find(&self, name: &str) -> Option<&'a TableColumn> {
        let cleaned = clean(name, self.transform.naming());
        let exact = self.exact.get(name).or_else(|| self.exact.get(&*fit(&cleaned, "", self.limits.name_bytes)));
        exact.copied().or_else(|| *self.cleaned.get(&self.folded(&cleaned))?)
    }

    /// Finds the column for a name in the model, which may be its name before `rename_columns`.
    pub fn meant(&self, name: &str) -> Option<&'a TableColumn> {
        self.find(self.transform.name_after_rename(name))
    }

    /// The table's name for a column that the model names. `role` describes the column in the error if there is none.
    pub fn name(&self, role: &str, name: &str) -> Result<String> {
        self.meant(name).map(|column| column.name.clone()).ok_or_else(|| {
            Error::destination(format!("the {role} {} is not a column of the table", shown(name)))
                .with_hint(format!("its columns are {}", listed(self.columns.iter().map(|column| &column.name))))
        })
    }

    pub fn names<'n>(&self, role: &str, names: impl IntoIterator<Item = &'n str>) -> Result<Vec<String>> {
        names.into_iter().map(|name| self.name(role, name)).collect()
    }
}
