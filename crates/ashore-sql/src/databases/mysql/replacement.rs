//! Reads what is needed to replace a table or a view with another.

use ashore_core::Result;

use super::MySqlDialect;
use super::catalog::{OF_TABLE, ROW_ID, about, describe, triggers};
use super::rights::Rights;
use crate::catalog::{LiveIndex, LiveTable, Part, Phase, Relation, Replacement};
use crate::driver::{Driver, each};
use crate::statement::Statement;
use crate::syntax::Syntax;

/// From the output of SHOW CREATE VIEW: the text between CREATE and AS, and the CHECK OPTION that follows the query.
fn view_text(view: &str, shown: &str) -> Option<[String; 2]> {
    let (start, rest) = shown.strip_prefix("CREATE ")?.split_once(" SQL SECURITY ")?;
    let check = ["WITH CASCADED CHECK OPTION", "WITH LOCAL CHECK OPTION"].into_iter().find(|end| shown.ends_with(end));
    Some([
        format!("{start} SQL SECURITY {} VIEW {view}", rest.split(' ').next()?),
        check.unwrap_or_default().to_owned(),
    ])
}

/// The first quoted name in the text. The quotes are backticks, or double quotes under ANSI_QUOTES.
fn first_name(text: &str) -> String {
    let mut chars = text.chars().skip_while(|c| !['`', '"'].contains(c)).peekable();
    let quote = chars.next();
    std::iter::from_fn(|| chars.next().filter(|c| Some(*c) != quote || chars.next_if_eq(c).is_some())).collect()
}

/// Parses one line of SHOW CREATE TABLE into an index or a constraint. Constraint names are unique in the database, so
/// the new table cannot be given the old table's constraints while both exist.
fn part(line: &str, table: &LiveTable, copy: &str) -> Option<Part> {
    let line = line.trim().trim_end_matches(',');
    let (start, list) = line.split_once(" (")?;
    let name = &first_name(start);
    if line.starts_with(['`', '"']) {
        let title = format!("the CHECK on {name}");
        return (line.contains(" CHECK (") && !line.contains("(json_valid("))
            .then(|| Part::new(title, vec![name.to_owned()], None));
    } else if line.starts_with("CONSTRAINT") {
        let columns =
            table.columns.iter().map(|column| &column.name).filter(|name| crate::catalog::mentions(list, name));
        return Some(Part::new(format!("constraint {name}"), columns.cloned().collect(), None));
    } else if !start.contains("KEY") || line.contains(ROW_ID) {
        return None;
    }
    let is_listed = |index: &&LiveIndex| {
        let own = Vec::from_iter(index.columns.iter().map(|name| MySqlDialect.quote(name))).join(",");
        list.replace('"', "`").starts_with(&format!("{own})"))
    };
    let columns = table.indexes.iter().find(is_listed).map(|index| index.columns.clone()).unwrap_or_default();
    let primary = start.starts_with("PRIMARY");
    let index = LiveIndex { columns, unique: primary || start.starts_with("UNIQUE"), primary };
    Some(Part::of_index(name, index, Some(format!("ALTER TABLE {copy} ADD {line}")), &table.columns))
}

pub async fn read(driver: &mut dyn Driver, relation: &Relation, copy: &Relation, role: &str) -> Result<Replacement> {
    let name = MySqlDialect.table(relation);
    let copy_name = MySqlDialect.table(copy);
    let views =
        "SELECT table_schema, table_name FROM information_schema.views WHERE locate(?, view_definition) ORDER BY 1, 2";
    let facts = format!(
        "SELECT table_comment, auto_increment, table_type, create_options FROM information_schema.tables WHERE {OF_TABLE}"
    );
    let unread = "SELECT 1 FROM information_schema.views WHERE table_schema = ? AND view_definition = '' LIMIT 1";
    let finds = [
        Statement::with_text(views, [&*name]),
        triggers(relation),
        about(relation, facts),
        format!("SHOW CREATE TABLE {name}").into(),
        Statement::with_text(unread, [relation.schema.as_deref().unwrap_or_default()]),
    ];
    let [views, triggers, mut facts, mut shown, unread] = each(driver, finds).await?;
    let facts = facts.rows.pop().unwrap_or_default();
    let shown = shown.rows.pop().unwrap_or_default().text(1);
    let table = describe(driver, relation).await?.unwrap_or_default();
    let views = views.rows.iter().map(|row| Relation::new(&row.text(0), row.text(1))).collect();
    if table.is_view {
        return Ok(Replacement { views, view_text: view_text(&name, &shown), ..Replacement::default() });
    }
    let children =
        table.children.iter().filter(|key| !key.is_own).map(|key| format!("a foreign key of table {}", key.child.name));
    // The comment is the table's identity, so the copy's comment gets a new ending.
    let comment = facts.text(0);
    let own_comment =
        comment.rsplit_once("ashore ").filter(|(_, id)| !id.contains(' ')).map_or(&*comment, |it| it.0).trim_end();
    let comment = format!("{own_comment} ashore {}", copy.name).trim_start().replace('\\', r"\\").replace('\'', "''");
    let next = facts.count(1).max(1);
    let history = (facts.text(2) == "SYSTEM VERSIONED").then(|| "its history".to_owned());
    let keys = table.parents.iter().map(|key| format!("its foreign key to {}", key.child.name));

    let mut parts = Vec::from_iter(shown.lines().skip(1).filter_map(|line| part(line, &table, &copy_name)));
    parts.extend(table.columns.iter().filter_map(Part::of_filled));
    if facts.text(3).contains("partitioned") {
        parts.push(Part::new("its partitioning".to_owned(), Vec::new(), None));
    }
    if !own_comment.is_empty() {
        let set_comment = (Phase::AfterRows, format!("ALTER TABLE {copy_name} COMMENT = '{comment}'"));
        parts.push(Part::new("its comment".to_owned(), Vec::new(), Some(set_comment)));
    }
    let schema = MySqlDialect.quote(relation.schema.as_deref().unwrap_or_default());
    let sees_triggers = Rights::read(driver).await?.has("TRIGGER", relation);
    let mut lacking: Vec<&str> = Vec::new();
    if !sees_triggers {
        lacking.push("TRIGGER");
    }
    if !unread.rows.is_empty() {
        lacking.push("SHOW VIEW");
    }
    Ok(Replacement {
        dependents: children.collect(),
        views,
        lacks: (!lacking.is_empty()).then(|| format!("GRANT {} ON {schema}.* TO {role}", lacking.join(", "))),
        uncopied: triggers.rows.iter().map(|row| row.text(0)).chain(keys).chain(history).collect(),
        parts,
        create: vec![
            format!("CREATE TABLE {copy_name} LIKE {name}"),
            format!("ALTER TABLE {copy_name} COMMENT = '{comment}', AUTO_INCREMENT = {next}"),
        ],
        ..Replacement::default()
    })
}
