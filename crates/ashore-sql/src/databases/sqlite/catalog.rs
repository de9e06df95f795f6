//! Reads SQLite's catalog.

use ashore_core::layout::TableColumn;

use rusqlite::{Connection, OptionalExtension, Result};

use super::dialect::MARK;
use super::driver::execute;
use super::{SqliteDialect, types};
use crate::catalog::{ForeignKey, LiveIndex, LiveTable, Part, Phase, Relation, Replacement, mentions};
use crate::dialect::Dialect;
use crate::statement::{Row, Statement};
use crate::syntax::Syntax;

fn rows(connection: &Connection, sql: &str, table: &str) -> Result<Vec<Row>> {
    Ok(execute(connection, &Statement::with_text(sql, [table]))?.rows)
}

pub fn describe(connection: &Connection, relation: &Relation) -> Result<Option<LiveTable>> {
    let Some(found) = execute(connection, &SqliteDialect.find_table(relation))?.rows.pop() else { return Ok(None) };
    let name = found.text(2);
    let is_view = found.text(1) == "view";
    let described = rows(
        connection,
        "SELECT name, type, \"notnull\", dflt_value IS NOT NULL, pk, hidden FROM pragma_table_xinfo(?1)",
        &name,
    )?;
    let mut primary: Vec<_> = described.iter().filter(|row| row.flag(4)).collect();
    primary.sort_by_key(|row| row.count(4));
    let column = |row: &Row| {
        // A lone INTEGER PRIMARY KEY is the row's id, which SQLite chooses when it is given none.
        let is_row_id = row.flag(4) && primary.len() == 1 && row.text(1).eq_ignore_ascii_case("integer");
        let collation = connection.column_metadata(None, &*name, &*row.text(0)).ok().and_then(|metadata| metadata.1);
        let collation = collation
            .map(|name| name.to_string_lossy().into_owned())
            .filter(|name| !name.eq_ignore_ascii_case("binary"));
        TableColumn {
            name: row.text(0),
            stored: types::described(row.text(1)),
            collation: collation.map(|name| SqliteDialect.quote(&name)),
            nullable: !row.flag(2) && !is_row_id,
            defaulted: row.flag(3) || is_row_id,
            generated: row.flag(5),
            write_once: false,
            inferred: false,
            undecided: false,
        }
    };
    let columns: Vec<_> = described.iter().map(column).collect();
    let primary: Vec<_> = primary.iter().map(|row| row.text(0)).collect();

    let sql = "SELECT (SELECT json_group_array(name ORDER BY seqno) FROM pragma_index_info(i.name)), \"unique\" \
               FROM pragma_index_list(?1) i WHERE NOT partial AND origin <> 'pk' ORDER BY name";
    let index = |row: &Row| LiveIndex { columns: row.names(0), unique: row.flag(1), primary: false };
    let mut indexes: Vec<_> = rows(connection, sql, &name)?.iter().map(index).collect();
    indexes.push(LiveIndex { columns: primary.clone(), unique: true, primary: true });
    // An expression has no column name, so an index on one has no columns here.
    indexes.retain(|index| !index.columns.is_empty());

    let sql = "SELECT t.name, json_group_array(k.\"from\" ORDER BY k.seq), json_group_array(k.\"to\" ORDER BY k.seq) \
               FROM sqlite_schema t, pragma_foreign_key_list(t.name) k \
               WHERE t.type = 'table' AND k.\"table\" = ?1 COLLATE NOCASE GROUP BY t.name, k.id";
    let own_spelling = |given: String| {
        columns.iter().map(|c| c.name.clone()).find(|own| own.eq_ignore_ascii_case(&given)).unwrap_or(given)
    };
    let key = |row: &Row| ForeignKey {
        child: Relation { schema: None, name: row.text(0) },
        columns: row.names(1),
        // A key that names no columns points at the primary key.
        parent_columns: Some(row.names(2))
            .filter(|names| !names.is_empty())
            .unwrap_or_else(|| primary.clone())
            .into_iter()
            .map(own_spelling)
            .collect(),
        is_own: row.text(0) == name,
    };
    Ok(Some(LiveTable {
        identity: found.text(0),
        is_view,
        refuses_bulk: is_view.then_some("the target is a view"),
        refuses_loads: None,
        has_triggers: !triggers(connection, &name)?.is_empty(),
        is_child: !rows(connection, "SELECT 1 FROM pragma_foreign_key_list(?1)", &name)?.is_empty(),
        children: rows(connection, sql, &name)?.iter().map(key).collect(),
        indexes,
        has_conflict_rule: !rows(
            connection,
            "SELECT 1 FROM sqlite_schema WHERE name = ?1 AND sql LIKE '%conflict%'",
            &name,
        )?
        .is_empty(),
        may_index: !is_view && !found.flag(3),
        may_key: !is_view && !found.flag(3),
        columns,
        ..LiveTable::default()
    }))
}

fn triggers(connection: &Connection, table: &str) -> Result<Vec<String>> {
    let sql = format!(
        "SELECT name FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = ?1 COLLATE NOCASE AND name NOT GLOB '{MARK}*'"
    );
    Ok(rows(connection, &sql, table)?.iter().map(|row| format!("trigger {}", row.text(0))).collect())
}

/// The table's indexes, keys, defaults and foreign keys. Only an index with its own CREATE statement can be recreated.
fn parts(connection: &Connection, name: &str, table: &LiveTable) -> Result<Vec<Part>> {
    let sql = "SELECT iif(origin = 'c', i.name, ''), (SELECT json_group_array(name ORDER BY seqno) FROM pragma_index_info(i.name) \
               WHERE NOT partial), \"unique\", s.sql FROM pragma_index_list(?1) i JOIN sqlite_schema s ON s.name = i.name \
               WHERE origin <> 'pk' ORDER BY i.name";
    let index = |row: &Row| {
        let index = LiveIndex { columns: row.names(1), unique: row.flag(2), primary: false };
        Part::of_index(&row.text(0), index, Some(row.text(3)).filter(|sql| !sql.is_empty()), &table.columns)
    };
    let mut parts: Vec<_> = rows(connection, sql, name)?.iter().map(index).collect();
    let primary = table.indexes.iter().filter(|index| index.primary);
    parts.extend(primary.map(|key| Part::of_index("", key.clone(), None, &table.columns)));
    let sql = "SELECT 'what fills the column ', name FROM pragma_table_xinfo(?1) WHERE dflt_value IS NOT NULL OR hidden \
               UNION SELECT 'its foreign key on ', \"from\" FROM pragma_foreign_key_list(?1)";
    parts.extend(
        rows(connection, sql, name)?.iter().map(|row| Part::new(row.text(0) + &row.text(1), vec![row.text(1)], None)),
    );
    Ok(parts)
}

pub fn replacement(connection: &Connection, relation: &Relation) -> Result<Replacement> {
    let name = SqliteDialect.physical(relation).name;
    let table = describe(connection, relation)?.unwrap_or_default();
    let mut replacement = Replacement::default();
    let children = table.children.iter().filter(|key| !key.is_own);
    replacement.dependents.extend(children.map(|key| format!("a foreign key of table {}", key.child.name)));
    if !table.is_view {
        replacement.uncopied = triggers(connection, &name)?;
        replacement.parts = parts(connection, &name, &table)?;
    }
    let sql =
        "SELECT type, name, sql, tbl_name = ?1 COLLATE NOCASE FROM sqlite_schema WHERE sql IS NOT NULL ORDER BY name";
    for row in rows(connection, sql, &name)? {
        let own_name = row.text(1);
        let sql = row.text(2);
        match (&*row.text(0), row.flag(3)) {
            ("table", true) => {
                let has_check = sql.to_ascii_uppercase().split_whitespace().collect::<String>().contains("CHECK(")
                    && mentions(&sql, "check");
                if mentions(&sql, "autoincrement") {
                    let primary = table.indexes.iter().filter(|index| index.primary);
                    let columns = primary.flat_map(|index| index.columns.clone()).collect();
                    replacement.parts.push(Part::new("its AUTOINCREMENT".to_owned(), columns, None));
                }
                if has_check {
                    replacement.parts.push(Part::new("its CHECK".to_owned(), Vec::new(), None));
                }
                replacement.create.push(sql);
            }
            ("index", true) => replacement.index.push(sql),
            ("trigger", true) if table.is_view => {
                replacement.parts.push(Part::new(own_name, Vec::new(), Some((Phase::AfterRename, sql))));
            }
            // SQLite keeps no list of what a view reads, so its text is searched for the name.
            ("view", false) if mentions(&sql, &name) => {
                replacement.views.push(Relation { schema: None, name: own_name })
            }
            ("trigger", false) if mentions(&sql, &name) => replacement.dependents.push(format!("trigger {own_name}")),
            _ => {}
        }
    }
    // AUTOINCREMENT promises that no id is used twice, and dropping the table forgets the last one.
    if connection.table_exists(None, "sqlite_sequence")? {
        let sql = "SELECT 'INSERT INTO sqlite_sequence VALUES (' || quote(name) || ', ' || quote(seq) || ')' \
                   FROM sqlite_sequence WHERE name = ?1 COLLATE NOCASE";
        replacement.create.extend(connection.query_row(sql, [&name], |row| row.get::<_, String>(0)).optional()?);
    }
    Ok(replacement)
}
