//! Reads `information_schema`.

use ashore_core::Result;
use ashore_core::layout::TableColumn;

use super::rights::Rights;
use super::{MySqlDialect, types};
use crate::catalog::{ForeignKey, LiveIndex, LiveTable, Relation};
use crate::dialect::Dialect;
use crate::driver::{Driver, each};
use crate::statement::{Row, Statement};
use crate::syntax::Syntax;

/// The invisible primary key of a table that has no other, on a server that insists on one.
pub const ROW_ID: &str = "__ashore_id";

pub const OF_TABLE: &str = "table_schema = ? AND table_name = ?";

/// A query whose first two bound values are the table's schema and name.
pub fn about(relation: &Relation, sql: impl Into<String>) -> Statement {
    Statement::with_text(sql, [relation.schema.as_deref().unwrap_or_default(), &relation.name])
}

pub fn triggers(relation: &Relation) -> Statement {
    let sql = "SELECT concat('trigger ', trigger_name) FROM information_schema.triggers \
               WHERE event_object_schema = ? AND event_object_table = ? ORDER BY 1";
    about(relation, sql)
}

/// A query for the foreign keys by which the table points at its parents.
fn own_keys(relation: &Relation) -> Statement {
    let sql = format!(
        "SELECT referenced_table_schema, referenced_table_name, constraint_name, column_name, referenced_column_name \
         FROM information_schema.key_column_usage WHERE {OF_TABLE} AND referenced_table_name IS NOT NULL \
         ORDER BY 1, 2, 3, ordinal_position"
    );
    about(relation, sql)
}

fn column(row: &Row) -> TableColumn {
    TableColumn {
        collation: Some(row.text(3)).filter(|name| !name.is_empty()).map(|name| MySqlDialect.quote(&name)),
        nullable: row.flag(4),
        defaulted: row.flag(5),
        generated: row.flag(6),
        ..TableColumn::new(row.text(0), types::in_catalog(&row.text(1), &row.text(2)))
    }
}

pub async fn describe(driver: &mut dyn Driver, relation: &Relation) -> Result<Option<LiveTable>> {
    let Some(found) = driver.one(MySqlDialect.find_table(relation)).await?.rows.pop() else { return Ok(None) };
    let columns = format!(
        "SELECT column_name, column_type, column_comment, collation_name, is_nullable = 'YES', \
         column_default <> 'NULL' OR extra LIKE '%auto_increment%', generation_expression <> '' \
         FROM information_schema.columns WHERE {OF_TABLE} AND column_name <> '{ROW_ID}' ORDER BY ordinal_position"
    );
    let indexes = format!(
        "SELECT index_name, column_name, non_unique = 0 AND sub_part IS NULL FROM information_schema.statistics \
         WHERE {OF_TABLE} AND index_type IN ('BTREE', 'HASH') ORDER BY index_name, seq_in_index"
    );
    let children = "SELECT table_schema, table_name, constraint_name, column_name, referenced_column_name \
                    FROM information_schema.key_column_usage WHERE referenced_table_schema = ? \
                    AND referenced_table_name = ? ORDER BY 1, 2, 3, ordinal_position";
    let [columns, indexes, children] = [&*columns, &indexes, children].map(|sql| about(relation, sql));
    let needs_key = "SELECT 0 /*!80013 + @@sql_require_primary_key */".into();
    let [columns, indexes, children, triggers, own_keys, needs_key] =
        each(driver, [columns, indexes, children, triggers(relation), own_keys(relation), needs_key]).await?;
    // A server with `sql_require_primary_key` refuses every ALTER of an older table that has no primary key.
    let is_frozen = needs_key.count() > 0 && indexes.rows.iter().all(|row| row.text(0) != "PRIMARY");
    let texts = |rows: &[Row], at| rows.iter().map(|row| row.text(at)).collect::<Vec<_>>();
    let index = |rows: &[Row]| LiveIndex {
        columns: texts(rows, 1),
        unique: rows.iter().all(|row| row.flag(2)),
        primary: rows[0].text(0) == "PRIMARY",
    };
    let indexes = indexes.rows.chunk_by(|a, b| a.0[0] == b.0[0]).map(index);
    let key = |rows: &[Row]| {
        let child = Relation::new(&rows[0].text(0), rows[0].text(1));
        ForeignKey { is_own: child == *relation, child, columns: texts(rows, 3), parent_columns: texts(rows, 4) }
    };
    // Indexes on expressions, whose parts have no column name, are left out. So is the one on `ROW_ID`.
    let indexes =
        Vec::from_iter(indexes.filter(|index| index.columns.iter().all(|name| !["", ROW_ID].contains(&&**name))));
    let is_view = found.text(1) == "VIEW";
    // A foreign key needs an index on its parent table, and a view hides the indexes of its tables.
    let may_be_parent = is_view || !indexes.is_empty();
    let can_roll_back = is_view || ["InnoDB", "ROCKSDB"].contains(&&*found.text(2));
    Ok(Some(LiveTable {
        identity: found.text(0),
        created: (!is_view).then(|| found.text(5)),
        columns: columns.rows.iter().map(column).collect(),
        is_view,
        refuses_bulk: is_view.then_some("the target is a view"),
        refuses_loads: (!can_roll_back).then_some("its engine is not InnoDB, and could not roll a load back"),
        has_triggers: !triggers.rows.is_empty(),
        is_child: !own_keys.rows.is_empty(),
        children: children.rows.chunk_by(|a, b| a.0[..3] == b.0[..3]).map(key).collect(),
        parents: own_keys.rows.chunk_by(|a, b| a.0[..3] == b.0[..3]).map(key).collect(),
        may_have_hidden_children: may_be_parent && !Rights::read(driver).await?.sees_all_foreign_keys(),
        indexes,
        may_index: !is_view && !is_frozen,
        may_key: !is_view && !is_frozen && !found.text(3).contains("partitioned"),
        ..LiveTable::default()
    }))
}
