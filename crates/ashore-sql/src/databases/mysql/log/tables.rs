//! What the catalog says of a table, which the binary log does not: its columns' names and types, and its cascades.

use ashore_core::{ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::super::MySqlDialect;
use super::super::catalog::{OF_TABLE, about};
use super::statements::{cascades, quoted};
use crate::catalog::Relation;
use crate::source::Reader;
use crate::syntax::Syntax;

/// The types whose values are read from the log.
const TYPES: &str = "tinyint smallint mediumint int bigint float double decimal year date time datetime timestamp bit enum set char \
    varchar binary varbinary tinytext text mediumtext longtext tinyblob blob mediumblob longblob json geometry point linestring \
    polygon multipoint multilinestring multipolygon geometrycollection geomcollection";
const CHARSETS: [&str; 7] = ["", "binary", "ascii", "latin1", "utf8", "utf8mb3", "utf8mb4"];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: String,
    pub charset: String,
}

impl Column {
    /// The labels of an enum or a set.
    pub fn labels(&self) -> Vec<String> {
        let mut labels = Vec::new();
        let mut rest = &*self.ty;
        while let Some(start) = rest.find('\'') {
            let (label, after) = quoted(&rest[start..], '\'');
            labels.push(label);
            rest = after;
        }
        labels
    }

    fn is_readable(&self) -> bool {
        let word = self.ty.split(['(', ' ']).next().unwrap_or_default();
        // A comment marks a compressed column or an old format of times, and `?` a label that the catalog cannot spell.
        let is_odd = self.ty.ends_with("*/") || self.ty.contains('?');
        TYPES.split_whitespace().any(|known| known == word) && CHARSETS.contains(&&*self.charset) && !is_odd
    }
}

/// A table whose changes may cascade to another.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ancestor {
    pub relation: Relation,
    pub on_delete: bool,
    /// The places of the columns whose change cascades.
    pub on_update: Vec<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Table {
    pub relation: Relation,
    /// In the order of the log's rows.
    pub columns: Vec<Column>,
    /// The columns of each unique index, the primary key's first if it has one.
    pub keys: Vec<Vec<String>>,
    pub has_primary_key: bool,
    pub ancestors: Vec<Ancestor>,
    /// Why its changes cannot be read from the log.
    pub obstacle: Option<String>,
}

async fn columns(reader: &mut dyn Reader, relation: &Relation) -> Result<Vec<Column>> {
    let sql = format!(
        "SELECT column_name, column_type, character_set_name FROM information_schema.columns WHERE {OF_TABLE} ORDER BY ordinal_position"
    );
    let rows = reader.one(about(relation, sql)).await?.rows;
    Ok(rows.iter().map(|row| Column { name: row.text(0), ty: row.text(1), charset: row.text(2) }).collect())
}

/// The tables from which a change may cascade to this one, directly or not. SHOW CREATE TABLE needs fewer rights than
/// the catalog's list of foreign keys.
async fn ancestors(reader: &mut dyn Reader, relation: &Relation) -> Result<Vec<Ancestor>> {
    let mut found = Vec::new();
    let mut tables = vec![relation.clone()];
    let mut next = 0;
    while let Some(table) = tables.get(next).cloned() {
        next += 1;
        let reply = reader.one(format!("SHOW CREATE TABLE {}", MySqlDialect.table(&table)).into()).await?;
        let definition = reply.rows.first().map(|row| row.text(1)).unwrap_or_default();
        for cascade in cascades(&definition, table.schema.as_deref().unwrap_or_default()) {
            let theirs = columns(reader, &cascade.parent).await?;
            let place = |name: &String| theirs.iter().position(|it| it.name.eq_ignore_ascii_case(name));
            let on_update = cascade.on_update.iter().filter_map(place).collect();
            if !tables.contains(&cascade.parent) {
                tables.push(cascade.parent.clone());
            }
            found.push(Ancestor { relation: cascade.parent, on_delete: cascade.on_delete, on_update });
        }
    }
    Ok(found)
}

/// `None` if there is no such table.
pub async fn read(reader: &mut dyn Reader, relation: Relation) -> Result<Option<Table>> {
    let sql = format!("SELECT table_type, engine FROM information_schema.tables WHERE {OF_TABLE}");
    let Some(kind) = reader.one(about(&relation, sql)).await?.rows.pop() else { return Ok(None) };
    let columns = columns(reader, &relation).await?;
    let sql = format!(
        "SELECT index_name, column_name FROM information_schema.statistics WHERE {OF_TABLE} AND non_unique = 0 \
         ORDER BY index_name <> 'PRIMARY', index_name, seq_in_index"
    );
    let indexes = reader.one(about(&relation, sql)).await?.rows;
    let keys = indexes.chunk_by(|a, b| a.0[0] == b.0[0]).map(|rows| rows.iter().map(|row| row.text(1)).collect());
    let mut table = Table {
        keys: keys.collect(),
        has_primary_key: indexes.first().is_some_and(|row| row.text(0) == "PRIMARY"),
        obstacle: columns
            .iter()
            .find(|it| !it.is_readable())
            .map(|it| format!("ashore does not read the type of {} there", it.name)),
        ancestors: Vec::new(),
        relation,
        columns,
    };
    if kind.text(0) != "BASE TABLE" || kind.text(1) != "InnoDB" {
        table.obstacle = Some("it is not a plain InnoDB table".to_owned());
        return Ok(Some(table));
    }
    match ancestors(reader, &table.relation).await {
        Ok(ancestors) => table.ancestors = ancestors,
        Err(error) if error.kind() == ErrorKind::Transient => return Err(error),
        Err(_) => table.obstacle = Some("the role cannot see which foreign keys cascade to it".to_owned()),
    }
    Ok(Some(table))
}
