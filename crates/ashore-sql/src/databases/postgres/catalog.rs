//! Reads the Postgres catalog.

use ashore_core::layout::TableColumn;
use ashore_core::names::shown;
use ashore_core::types::{Spelling, StoredType};
use ashore_core::{Error, Result};

use super::publications::IS_SUBSCRIBED;
use super::{PostgresDialect, types};
use crate::catalog::{ForeignKey, LiveIndex, LiveTable, Part, Phase, Relation, Replacement};
use crate::driver::{Driver, each};
use crate::statement::{Row, Statement};
use crate::syntax::Syntax;

/// A FROM clause for the table with the schema `$1` and the name `$2`, under the alias `c`. It reads catalog rows, not
/// the server's name cache, so a query sees exactly what its snapshot does.
pub const TABLE: &str =
    "pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace AND n.nspname = $1::name AND c.relname = $2::name";

/// A statement that binds the table's schema to `$1`, its name to `$2`, and then the values in `more`.
pub fn about<'a>(relation: &'a Relation, sql: String, more: impl IntoIterator<Item = &'a str>) -> Statement {
    Statement::with_text(sql, [relation.schema.as_deref().unwrap_or("public"), &relation.name].into_iter().chain(more))
}

/// A lateral join that resolves a type through its domains to the base type: `b.name`, `b.is_enum` and `b.oid`.
pub fn base_type(oid: &str, modifier: &str) -> String {
    format!(
        "LATERAL (WITH RECURSIVE chain(oid, modifier) AS (SELECT {oid}, {modifier} UNION ALL \
         SELECT y.typbasetype, y.typtypmod FROM chain JOIN pg_type y ON y.oid = chain.oid AND y.typtype = 'd') \
         SELECT format_type(y.oid, modifier) AS name, y.typtype = 'e' AS is_enum, y.oid \
         FROM chain JOIN pg_type y ON y.oid = chain.oid AND y.typtype <> 'd') b"
    )
}

/// A subquery for the names of the table's columns that have these attribute numbers, as a JSON array.
pub fn names(table: &str, numbers: &str) -> String {
    format!(
        "(SELECT json_agg(attname ORDER BY place)::text FROM unnest({numbers}) WITH ORDINALITY u(number, place) \
         JOIN pg_attribute ON attrelid = {table} AND attnum = number)"
    )
}

/// Before 15.15, 16.11 and 17.7, MERGE could update the wrong version of a row that others were updating too.
const MERGE_IS_SOUND: &str = "current_setting('server_version_num')::int <@ ANY \
    (ARRAY[int4range(150015, 160000), int4range(160011, 170000), int4range(170007, NULL)])";

pub async fn describe(driver: &mut dyn Driver, relation: &Relation) -> Result<Option<LiveTable>> {
    let summary = format!(
        "SELECT c.oid::text, c.relkind::text, pg_has_role(c.relowner, 'USAGE'), c.relhasrules, c.relrowsecurity, \
         c.relhasindex, c.relhastriggers OR c.relhassubclass, \
         {MERGE_IS_SOUND} AND current_setting('track_counts')::bool, \
         (SELECT count(*) FROM pg_index WHERE indrelid = c.oid AND (indisunique OR indisexclusion)) FROM {TABLE}"
    );
    let columns = format!(
        "SELECT a.attname::text, format_type(a.atttypid, a.atttypmod), b.name, b.is_enum, NOT a.attnotnull, \
         a.atthasdef OR a.attidentity <> '', a.attgenerated <> '', \
         CASE WHEN a.attcollation NOT IN (0, 100) THEN a.attcollation::regcollation::text END, a.attidentity = 'a' \
         FROM {TABLE} JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped, {} ORDER BY a.attnum",
        base_type("a.atttypid", "a.atttypmod")
    );
    let [summary, columns] = each(driver, [summary, columns].map(|sql| about(relation, sql, []))).await?;
    let Some(summary) = summary.rows.first() else { return Ok(None) };
    let kind = summary.text(1);
    if !["r", "p", "v"].contains(&&*kind) {
        return Err(Error::destination(format!("{} exists, and is neither a table nor a view", shown(&relation.name)))
            .with_hint("load another table; a foreign table cannot commit together with the receipt"));
    }
    let column = |row: &Row| TableColumn {
        name: row.text(0),
        stored: types::described(row.text(1), row.text(2), row.flag(3)),
        collation: Some(row.text(7)).filter(|name| !name.is_empty()),
        nullable: row.flag(4),
        defaulted: row.flag(5),
        generated: row.flag(6),
        write_once: row.flag(8),
        inferred: false,
        undecided: false,
    };
    let obstacles = [
        (kind == "v", "the target is a view"),
        (summary.flag(3), "the table has rules"),
        (summary.flag(4), "the table has row security"),
    ];
    let mut table = LiveTable {
        identity: summary.text(0),
        columns: columns.rows.iter().map(column).collect(),
        is_view: kind == "v",
        refuses_bulk: obstacles.into_iter().find_map(|(applies, reason)| applies.then_some(reason)),
        may_index: summary.flag(2) && kind != "v",
        may_key: summary.flag(2) && kind == "r",
        ..LiveTable::default()
    };
    let is_plain = kind == "r" && table.refuses_bulk.is_none() && !summary.flag(6);
    table.merges = (is_plain && summary.flag(7)).then(|| summary.count(8) as usize);
    if summary.flag(5) {
        table.indexes = indexes(driver, relation).await?;
    }
    // Postgres implements foreign keys as triggers, so this flag covers them too.
    if summary.flag(6) {
        add_dependents(driver, relation, &mut table).await?;
    }
    if table.is_view || summary.flag(4) {
        table.hides_rows = !driver.one(about(relation, hiding_tables(), [])).await?.rows.is_empty();
    }
    if table.is_view || !table.children.is_empty() {
        table.unseen_children = unseen_children(driver, relation).await?;
    }
    Ok(Some(table))
}

async fn indexes(driver: &mut dyn Driver, relation: &Relation) -> Result<Vec<LiveIndex>> {
    let sql = format!(
        "SELECT {}, i.indisunique, i.indisprimary FROM {TABLE} JOIN pg_index i ON i.indrelid = c.oid \
         WHERE i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL ORDER BY i.indexrelid",
        names("c.oid", "(i.indkey::int2[])[0:i.indnkeyatts - 1]")
    );
    let index = |row: &Row| LiveIndex { columns: row.names(0), unique: row.flag(1), primary: row.flag(2) };
    Ok(driver.one(about(relation, sql, [])).await?.rows.iter().map(index).collect())
}

async fn add_dependents(driver: &mut dyn Driver, relation: &Relation, table: &mut LiveTable) -> Result<()> {
    let family = "(WITH RECURSIVE family(oid) AS (SELECT c.oid UNION \
                  SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid) SELECT oid FROM family)";
    let flags = format!(
        "SELECT EXISTS (SELECT FROM pg_trigger WHERE tgrelid IN {family} AND NOT tgisinternal), \
         EXISTS (SELECT FROM pg_constraint WHERE conrelid IN {family} AND contype = 'f') FROM {TABLE}"
    );
    let children = format!(
        "SELECT DISTINCT s.nspname::text, o.relname::text, {}, {}, k.conrelid IN {family} \
         FROM {TABLE} JOIN pg_constraint k ON k.contype = 'f' AND k.confrelid IN {family} \
         JOIN pg_class o ON o.oid = k.conrelid JOIN pg_namespace s ON s.oid = o.relnamespace ORDER BY 1, 2, 3, 4",
        names("k.conrelid", "k.conkey"),
        names("k.confrelid", "k.confkey")
    );
    let [flags, children] = each(driver, [flags, children].map(|sql| about(relation, sql, []))).await?;
    let key = |row: &Row| ForeignKey {
        child: Relation::new(&row.text(0), row.text(1)),
        columns: row.names(2),
        parent_columns: row.names(3),
        is_own: row.flag(4),
    };
    (table.has_triggers, table.is_child) = flags.rows.first().map_or((false, false), |row| (row.flag(0), row.flag(1)));
    table.children = children.rows.iter().map(key).collect();
    Ok(())
}

/// A query that returns a row if row security may hide rows of the table, or of a table under the view. It returns none
/// if a policy shows the role all rows. A view that is not `security_invoker` reads as its owner.
fn hiding_tables() -> String {
    let applies = "p.polrelid = t.oid AND (0 = ANY (polroles) OR EXISTS (SELECT FROM unnest(polroles) r WHERE pg_has_role(who, r, 'USAGE')))";
    format!(
        "WITH RECURSIVE reached(oid, who) AS (SELECT c.oid, current_user COLLATE \"C\" FROM {TABLE} UNION \
         SELECT d.refobjid, CASE WHEN v.reloptions::text ~ 'security_invoker=(t|on|1|y)' THEN who ELSE pg_get_userbyid(v.relowner) END \
         FROM reached JOIN pg_class v USING (oid) JOIN pg_rewrite r ON r.ev_class = v.oid \
         JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid AND d.refclassid = 'pg_class'::regclass) \
         SELECT 1 FROM reached JOIN pg_class t USING (oid) JOIN pg_roles a ON a.rolname = who \
         WHERE t.relrowsecurity AND NOT (a.rolsuper OR a.rolbypassrls) \
         AND (t.relforcerowsecurity OR NOT pg_has_role(who, t.relowner, 'USAGE')) \
         AND (EXISTS (SELECT FROM pg_policy p WHERE {applies} AND NOT polpermissive AND polcmd <> 'a') \
         OR NOT EXISTS (SELECT FROM pg_policy p WHERE {applies} AND polcmd = '*' AND pg_get_expr(polqual, polrelid) = 'true'))"
    )
}

/// The tables that a delete would cascade into, but whose affected rows ashore cannot find: a view hides which rows of
/// its tables are deleted, and row security hides the rows of a child table.
async fn unseen_children(driver: &mut dyn Driver, relation: &Relation) -> Result<Vec<String>> {
    let sql = format!(
        "WITH RECURSIVE reached(oid, by_view) AS (SELECT c.oid, c.relkind = 'v' FROM {TABLE} UNION \
         SELECT below.oid, by_view FROM reached, LATERAL (SELECT inhrelid FROM pg_inherits WHERE inhparent = reached.oid UNION \
         SELECT d.refobjid FROM pg_rewrite r JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid \
         WHERE r.ev_class = reached.oid AND d.refclassid = 'pg_class'::regclass) below(oid)) \
         SELECT DISTINCT k.conrelid::regclass::text FROM reached JOIN pg_constraint k ON k.confrelid = reached.oid \
         WHERE k.confdeltype NOT IN ('a', 'r') AND (by_view OR row_security_active(k.conrelid)) ORDER BY 1"
    );
    Ok(driver.one(about(relation, sql, [])).await?.rows.iter().map(|row| row.text(0)).collect())
}

pub async fn replacement(driver: &mut dyn Driver, relation: &Relation, copy: &Relation) -> Result<Replacement> {
    let sql = include_str!("replacement.sql").replace("$TABLE", TABLE).replace("$SUBSCRIBED", IS_SUBSCRIBED);
    let quoted = PostgresDialect.table(copy);
    let mut replacement = Replacement::default();
    for row in driver.one(about(relation, sql, [&*quoted, &copy.name])).await?.rows {
        let text = row.text(1);
        let title = row.text(2);
        let (list, phase) = match &*row.text(0) {
            "view" => {
                replacement.views.push(Relation::new(&title, text));
                continue;
            }
            "head" => {
                replacement.view_text = Some([text, String::new()]);
                continue;
            }
            "dependent" => (Some(&mut replacement.dependents), None),
            "uncopied" => (Some(&mut replacement.uncopied), None),
            "create" => (Some(&mut replacement.create), None),
            "inherited" => (Some(&mut replacement.inherited), None),
            "index" => (Some(&mut replacement.index), Some(Phase::AfterRows)),
            "before_drop" => (Some(&mut replacement.before_drop), Some(Phase::BeforeDrop)),
            "after_rename" => (Some(&mut replacement.after_rename), Some(Phase::AfterRename)),
            "like" => (None, Some(Phase::BeforeRows)),
            _ => (None, None),
        };
        if let Some(list) = list {
            list.push(text.clone());
        }
        if !title.is_empty() {
            let index = LiveIndex { columns: row.names(5), unique: row.flag(6), primary: row.flag(7) };
            let index = Some((row.text(4), index)).filter(|(name, _)| !name.is_empty());
            replacement.parts.push(Part {
                title,
                columns: row.names(3),
                index,
                statement: phase.map(|phase| (phase, text)),
            });
        }
    }
    Ok(replacement)
}

/// Looks up a type by name. The caller has checked that `name` has the form of a type name.
pub async fn native_type(driver: &mut dyn Driver, name: &str) -> Result<StoredType> {
    let sql =
        format!("SELECT format_type(t, NULL), b.name, b.is_enum FROM to_regtype($1) t, {}", base_type("t::oid", "-1"));
    let found = driver
        .one(Statement::with_text(sql, [name]))
        .await
        .map_err(|error| error.context(format!("the type {}", shown(name))))?;
    let row = found.rows.first().ok_or_else(|| {
        Error::destination(format!("Postgres has no type {}", shown(name)))
            .with_hint("use a portable type such as bigint or text")
    })?;
    // The catalog's name has no arguments, so they are put back for the types that take them.
    let base = match (&*row.text(0), Spelling::new(name).numbers().as_deref()) {
        ("character", Some([])) if !name.eq_ignore_ascii_case("bpchar") => "character(1)".to_owned(),
        (known @ ("character" | "character varying" | "numeric"), Some([_, ..])) => {
            format!("{known}({}", name.split_once('(').unwrap_or_default().1)
        }
        ("real" | "double precision", _) => row.text(1),
        _ if name.contains('(') => name.to_owned(),
        _ => row.text(1),
    };
    Ok(types::described(name.to_owned(), base, row.flag(2)))
}
