//! Reads `information_schema`.

use ashore_core::Result;
use ashore_core::layout::TableColumn;

use super::{MySqlDialect, types};
use crate::catalog::{ForeignKey, LiveIndex, LiveTable, Relation, Replacement};
use crate::dialect::Dialect;
use crate::driver::{Driver, each};
use crate::statement::{Row, Statement};
use crate::syntax::Syntax;

pub const OF_TABLE: &str = "table_schema = ? AND table_name = ?";

/// A query whose first two values are the table's schema and name.
pub fn about(relation: &Relation, sql: impl Into<String>) -> Statement {
    Statement::with_text(sql, [relation.schema.as_deref().unwrap_or_default(), &relation.name])
}

fn triggers(relation: &Relation) -> Statement {
    let sql = "SELECT concat('trigger ', trigger_name) FROM information_schema.triggers \
               WHERE event_object_schema = ? AND event_object_table = ? ORDER BY 1";
    about(relation, sql)
}

fn own_keys(relation: &Relation) -> Statement {
    let names = "SELECT concat('the foreign key ', constraint_name) FROM information_schema.table_constraints";
    about(relation, format!("{names} WHERE {OF_TABLE} AND constraint_type = 'FOREIGN KEY' ORDER BY 1"))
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
         FROM information_schema.columns WHERE {OF_TABLE} ORDER BY ordinal_position"
    );
    let indexes = format!(
        "SELECT index_name, column_name, non_unique = 0 AND sub_part IS NULL FROM information_schema.statistics \
         WHERE {OF_TABLE} AND index_type IN ('BTREE', 'HASH') ORDER BY index_name, seq_in_index"
    );
    let children = "SELECT table_schema, table_name, constraint_name, column_name, referenced_column_name \
                    FROM information_schema.key_column_usage WHERE referenced_table_schema = ? \
                    AND referenced_table_name = ? ORDER BY 1, 2, 3, ordinal_position";
    let [columns, indexes, children] = [&*columns, &indexes, children].map(|sql| about(relation, sql));
    let [columns, indexes, children, triggers, own_keys] =
        each(driver, [columns, indexes, children, triggers(relation), own_keys(relation)]).await?;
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
    let is_view = found.text(1) == "VIEW";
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
        // A part that is an expression has no name.
        indexes: indexes.filter(|index| !index.columns.contains(&String::new())).collect(),
        may_index: !is_view,
        may_key: !is_view && !found.text(3).contains("partitioned"),
        ..LiveTable::default()
    }))
}

pub async fn replacement(driver: &mut dyn Driver, relation: &Relation, copy: &Relation) -> Result<Replacement> {
    let (table, copy_name) = (MySqlDialect.table(relation), MySqlDialect.table(copy));
    let views =
        "SELECT concat('view ', table_name) FROM information_schema.views WHERE locate(?, view_definition) ORDER BY 1";
    let facts =
        format!("SELECT table_comment, auto_increment, table_type FROM information_schema.tables WHERE {OF_TABLE}");
    let finds =
        [Statement::with_text(views, [&*table]), triggers(relation), own_keys(relation), about(relation, facts)];
    let [views, triggers, own_keys, mut facts] = each(driver, finds).await?;
    let children = describe(driver, relation).await?.into_iter().flat_map(|table| table.children);
    let children = children.filter(|key| !key.is_own).map(|key| format!("a foreign key of table {}", key.child.name));
    let facts = facts.rows.pop().unwrap_or_default();
    // The copy must not look like the table, so its comment gets a new ending.
    let comment = facts.text(0);
    let comment = comment.rsplit_once("ashore ").filter(|(_, id)| !id.contains(' ')).map_or(&*comment, |it| it.0);
    let comment =
        format!("{} ashore {}", comment.trim_end(), copy.name).trim_start().replace('\\', r"\\").replace('\'', "''");
    let next = facts.count(1).max(1);
    let history = (facts.text(2) == "SYSTEM VERSIONED").then(|| "its history".to_owned());
    Ok(Replacement {
        dependents: children.chain(views.rows.iter().map(|row| row.text(0))).collect(),
        uncopied: triggers.rows.iter().chain(&own_keys.rows).map(|row| row.text(0)).chain(history).collect(),
        create: vec![
            format!("CREATE TABLE {copy_name} LIKE {table}"),
            format!("ALTER TABLE {copy_name} COMMENT = '{comment}', AUTO_INCREMENT = {next}"),
        ],
        ..Replacement::default()
    })
}
