//! The tables of a schema with their constraints, for a copy of them all.

use ashore_core::Result;
use ashore_core::resolve::LEDGER_SCHEMA;

use crate::catalog::{LiveTable, Relation};
use crate::driver::{Access, Database, Driver};
use crate::watched::Watched;

#[derive(Debug, Clone)]
pub struct SourceTable {
    pub relation: Relation,
    pub is_view: bool,
    /// Empty if only reading the table shows them.
    pub columns: Vec<String>,
    pub primary_key: Vec<String>,
    pub unique_keys: Vec<Vec<String>>,
    pub not_null: Vec<String>,
    /// The names of the other tables that have a foreign key to it.
    pub children: Vec<String>,
    /// Where tables inherit: the table's id, followed by the ids of the tables whose rows it includes.
    pub family: Vec<u64>,
}

impl SourceTable {
    pub fn plain(relation: Relation) -> Self {
        let (columns, primary_key, unique_keys, not_null, children, family) = Default::default();
        Self { relation, is_view: false, columns, primary_key, unique_keys, not_null, children, family }
    }

    fn of(relation: Relation, table: LiveTable) -> Self {
        let keys =
            |primary| table.indexes.iter().filter(move |index| (index.unique || primary) && index.primary == primary);
        // An outer join can give NULL in a view's column that says it has none.
        let required = table.columns.iter().filter(|column| !column.nullable && !table.is_view);
        let children = table.children.iter().filter(|key| !key.is_own);
        Self {
            is_view: table.is_view,
            columns: table.columns.iter().map(|column| column.name.clone()).collect(),
            primary_key: keys(true).flat_map(|index| index.columns.clone()).collect(),
            unique_keys: keys(false).map(|index| index.columns.clone()).collect(),
            not_null: required.map(|column| column.name.clone()).collect(),
            children: children.map(|key| key.child.name.clone()).collect(),
            ..Self::plain(relation)
        }
    }
}

/// Whether the name is one that ashore gives a table of its own.
pub fn is_own(name: &str) -> bool {
    name.starts_with(LEDGER_SCHEMA) || name.starts_with("_ashore_")
}

/// Chooses among the tables of a schema, by their names.
pub type Wanted<'a> = &'a (dyn Fn(&str) -> bool + Sync);

/// The wanted tables and views in `schema`, or else in the connection's default schema, sorted by name.
pub async fn list(database: &dyn Database, schema: Option<&str>, wanted: Wanted<'_>) -> Result<Vec<SourceTable>> {
    let mut driver = Watched::new(database.connect().await?, database.dialect());
    let mut tables = Vec::new();
    let schema = schema.map(str::to_owned).or(driver.defaults().await?.schema);
    driver.begin(Access::Read).await?;
    let mut found = driver.one(database.dialect().list_tables(schema.as_deref())).await?.rows;
    found.sort_by_key(|row| row.text(0));
    for row in found.iter().filter(|row| !is_own(&row.text(0)) && wanted(&row.text(0))) {
        let relation = Relation { schema: schema.clone(), name: row.text(0) };
        let table = match if row.flag(1) { driver.describe(&relation).await? } else { None } {
            Some(table) => SourceTable::of(relation, table),
            // It is a materialized view or a foreign table.
            None => SourceTable { is_view: true, ..SourceTable::plain(relation) },
        };
        tables.push(SourceTable { family: row.names(2).iter().filter_map(|id| id.parse().ok()).collect(), ..table });
    }
    driver.rollback().await;
    Ok(tables)
}
