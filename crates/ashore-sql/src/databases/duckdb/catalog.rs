//! Reads DuckDB's catalog.

use ashore_core::Result;
use ashore_core::layout::TableColumn;

use super::{DuckDbDialect, types};
use crate::catalog::{ForeignKey, LiveIndex, LiveTable, Part, Phase, Relation, Replacement, mentions};
use crate::dialect::Dialect;
use crate::driver::{Driver, each};
use crate::statement::{Row, Statement};
use crate::syntax::Syntax;

/// An SQL condition: the catalog's `column` equals the name bound to placeholder number `place`. DuckDB ignores the
/// case of ASCII letters only.
pub fn is_named(column: &str, place: usize) -> String {
    let folded = |text: &str| format!("translate({text}, 'ABCDEFGHIJKLMNOPQRSTUVWXYZ', 'abcdefghijklmnopqrstuvwxyz')");
    format!("{} = {}", folded(column), folded(&format!("${place}")))
}

pub fn in_schema() -> String {
    format!("database_name = current_database() AND {}", is_named("schema_name", 1))
}

/// A query for the rows of `select` that are in the relation's schema, and whose `column` is the relation's name.
pub fn about(relation: &Relation, select: &str, column: &str, order: &str) -> Statement {
    let sql = format!("{select} WHERE {} AND {} ORDER BY {order}", in_schema(), is_named(column, 2));
    Statement::with_text(sql, [relation.schema.as_deref().unwrap_or("main"), &relation.name])
}

pub fn columns(relation: &Relation) -> Statement {
    let select =
        "SELECT column_name, data_type, is_nullable, column_default IS NOT NULL, comment FROM duckdb_columns()";
    about(relation, select, "table_name", "column_index")
}

fn indexes(relation: &Relation) -> Statement {
    about(relation, "SELECT sql, is_unique, index_name FROM duckdb_indexes()", "table_name", "index_name")
}

/// Splits the first bracketed list in the SQL at its commas. Each part is returned twice: as it is written, and without
/// what it has in quotes or nested brackets.
fn parts(sql: &str) -> Vec<(String, String)> {
    let mut parts = Vec::<(String, String)>::new();
    let mut depth = 0;
    let mut quote = None;
    for c in sql.chars() {
        let is_plain = quote.is_none();
        match c {
            '"' | '\'' if is_plain => quote = Some(c),
            _ if !is_plain => quote = quote.filter(|quote| *quote != c),
            '(' | '[' => depth += 1,
            ')' if depth == 1 => break,
            ')' | ']' => depth -= 1,
            _ => {}
        }
        if is_plain && depth == 1 && matches!(c, '(' | ',') {
            parts.push(Default::default());
        } else if let Some((whole, bare)) = parts.last_mut() {
            whole.push(c);
            if is_plain && depth == 1 {
                bare.push(c);
            }
        }
    }
    parts
}

/// The column that a name in DDL refers to, whether that name is quoted or not.
fn named(columns: &[TableColumn], name: &str) -> Option<String> {
    let is_it = |own: &&String| [own, &DuckDbDialect.quote(own)].iter().any(|it| it.eq_ignore_ascii_case(name.trim()));
    columns.iter().map(|column| &column.name).find(is_it).cloned()
}

/// The index in a row of `indexes`. `None` for an index on an expression.
fn index_of(row: &Row, columns: &[TableColumn]) -> Option<LiveIndex> {
    let columns = parts(&row.text(0)).iter().map(|(name, _)| named(columns, name)).collect::<Option<_>>()?;
    Some(LiveIndex { columns, unique: row.flag(1), primary: false })
}

pub async fn describe(driver: &mut dyn Driver, relation: &Relation) -> Result<Option<LiveTable>> {
    let Some(found) = driver.one(DuckDbDialect.find_table(relation)).await?.rows.pop() else { return Ok(None) };
    let select = "SELECT constraint_type, constraint_column_names, referenced_column_names, table_name FROM duckdb_constraints()";
    let [own, theirs] =
        ["table_name", "referenced_table"].map(|column| about(relation, select, column, "constraint_name"));
    let [columns, indexes, own, theirs] = each(driver, [columns(relation), indexes(relation), own, theirs]).await?;
    let is_view = found.flag(1);
    // Only the table's DDL shows generated columns and collations.
    let definitions = if is_view { Vec::new() } else { parts(&found.text(2)) };
    let column = |(at, row): (usize, &Row)| {
        let bare = definitions.get(at).map_or("", |(_, bare)| bare);
        TableColumn {
            collation: bare
                .split_once(" COLLATE ")
                .and_then(|(_, rest)| rest.split(' ').next())
                .filter(|it| !it.starts_with('"'))
                .map(Into::into),
            nullable: row.flag(2),
            defaulted: row.flag(3),
            generated: bare.contains(" GENERATED ALWAYS "),
            ..TableColumn::new(row.text(0), types::described(row.text(1)))
        }
    };
    let columns: Vec<_> = columns.rows.iter().enumerate().map(column).collect();
    let keys = own.rows.iter().filter(|row| ["PRIMARY KEY", "UNIQUE"].contains(&&*row.text(0)));
    let keys = keys.map(|row| LiveIndex { columns: row.names(1), unique: true, primary: row.text(0) != "UNIQUE" });
    let child = |row: &Row| ForeignKey {
        child: relation.sibling(row.text(3)),
        columns: row.names(1),
        parent_columns: row.names(2).into_iter().map(|name| named(&columns, &name).unwrap_or(name)).collect(),
        is_own: row.text(3).eq_ignore_ascii_case(&relation.name),
    };
    Ok(Some(LiveTable {
        identity: found.text(0),
        is_view,
        refuses_loads: is_view.then_some("it is a view, and DuckDB writes through none"),
        is_child: own.rows.iter().any(|row| row.text(0) == "FOREIGN KEY"),
        children: theirs.rows.iter().map(child).collect(),
        indexes: keys.chain(indexes.rows.iter().filter_map(|row| index_of(row, &columns))).collect(),
        may_index: !is_view,
        may_key: !is_view,
        columns,
        ..LiveTable::default()
    }))
}

/// A comment without the ending that gives its table an identity.
pub fn unmarked(comment: &str) -> &str {
    comment.rsplit_once("ashore ").filter(|(_, id)| !id.contains(' ')).map_or(comment, |(own, _)| own.trim_end())
}

pub fn comment_on(what: &str, comment: &str) -> String {
    format!("COMMENT ON {what} IS '{}'", comment.replace('\'', "''"))
}

pub async fn replacement(driver: &mut dyn Driver, relation: &Relation) -> Result<Replacement> {
    let views = "SELECT view_name, sql, schema_name FROM duckdb_views() WHERE database_name = current_database() AND NOT internal ORDER BY 1";
    let [mut found, columns, indexes, views] =
        each(driver, [DuckDbDialect.find_table(relation), columns(relation), indexes(relation), views.into()]).await?;
    let found = found.rows.pop().unwrap_or_default();
    let table = DuckDbDialect.table(relation);
    let live = describe(driver, relation).await?.unwrap_or_default();
    let select = "SELECT constraint_type, constraint_column_names FROM duckdb_constraints()";
    let constraints = driver.one(about(relation, select, "table_name", "constraint_name")).await?.rows;
    let children =
        live.children.iter().filter(|key| !key.is_own).map(|key| format!("a foreign key of table {}", key.child.name));
    // DuckDB keeps no list of what a view reads, so its text is searched for the name.
    let reads_it = |row: &&Row| {
        let sql = row.text(1);
        let schema = relation.schema.as_deref().unwrap_or("main");
        let is_near = ["main", &row.text(2)].iter().any(|near| near.eq_ignore_ascii_case(schema));
        sql.split_once(" AS ").is_some_and(|(_, it)| mentions(it, &relation.name) && (is_near || mentions(it, schema)))
    };
    let of_column =
        |row: &Row| (format!("COLUMN {table}.{}", DuckDbDialect.quote(&row.text(0))), row.text(4), vec![row.text(0)]);
    let whole = (
        format!("{} {table}", if live.is_view { "VIEW" } else { "TABLE" }),
        unmarked(&found.text(4)).to_owned(),
        Vec::new(),
    );
    // A replaced view may have other columns, so the comments of its columns are not kept.
    let comments = columns.rows.iter().filter(|_| !live.is_view).map(of_column).chain([whole]);
    let comments = comments.filter(|(_, text, _)| !text.is_empty());
    let comments = Vec::from_iter(comments.map(|(what, text, columns)| (comment_on(&what, &text), columns)));
    let mut parts = Vec::from_iter(comments.iter().map(|(sql, columns)| {
        Part::new("a comment".to_owned(), columns.clone(), Some((Phase::BeforeRows, sql.clone())))
    }));
    parts.extend(live.columns.iter().filter(|_| !live.is_view).filter_map(Part::of_filled));
    parts.extend(constraints.iter().filter_map(|row| {
        let key = |primary| LiveIndex { columns: row.names(1), unique: true, primary };
        match &*row.text(0) {
            "NOT NULL" => None,
            kind @ ("PRIMARY KEY" | "UNIQUE") => Some(Part::of_index("", key(kind != "UNIQUE"), None, &live.columns)),
            kind => Some(Part::new(format!("its {kind} on {}", row.names(1).join(", ")), row.names(1), None)),
        }
    }));
    parts.extend(indexes.rows.iter().map(|row| {
        let plain = index_of(row, &live.columns).unwrap_or(LiveIndex {
            columns: Vec::new(),
            unique: row.flag(1),
            primary: false,
        });
        Part::of_index(&row.text(2), plain, Some(row.text(0)), &live.columns)
    }));
    Ok(Replacement {
        dependents: children.collect(),
        views: views.rows.iter().filter(reads_it).map(|row| Relation::new(&row.text(2), row.text(0))).collect(),
        parts,
        create: [found.text(2)].into_iter().chain(comments.into_iter().map(|(sql, _)| sql)).collect(),
        index: indexes.rows.iter().map(|row| row.text(0)).collect(),
        ..Replacement::default()
    })
}
