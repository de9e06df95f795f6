//! Reads the views of `sys`.

use ashore_core::Result;
use ashore_core::layout::TableColumn;

use super::dialect::{not_null_filter, rename};
use super::{MsSqlDialect, types};
use crate::catalog::{ForeignKey, LiveIndex, LiveTable, Part, Phase, Relation, Replacement};
use crate::dialect::Dialect;
use crate::driver::{Driver, each};
use crate::statement::{Row, Statement, joined};
use crate::syntax::Syntax;

/// A query whose first bound value is the table's quoted name.
pub fn about(relation: &Relation, sql: &str) -> Statement {
    Statement::with_text(sql, [&*MsSqlDialect.table(relation)])
}

/// The table's columns. An alias type is reported as its underlying type.
const COLUMNS: &str = "SELECT c.name, CASE WHEN y.is_assembly_type = 1 THEN y.name WHEN y.is_user_defined = 0 AND \
    y.name <> 'sysname' THEN y.name ELSE TYPE_NAME(c.system_type_id) END, c.max_length, c.precision, c.scale, \
    c.collation_name, c.is_nullable, c.default_object_id, c.is_identity, \
    CASE WHEN c.is_computed = 1 OR c.generated_always_type > 0 OR c.system_type_id = 189 THEN 1 ELSE 0 END \
    FROM sys.columns AS c LEFT JOIN sys.types AS y ON y.user_type_id = c.user_type_id \
    WHERE c.object_id = OBJECT_ID(@P1) ORDER BY c.column_id";

/// The table's row-store and hash indexes, with a row for each column. An included column has the key ordinal 0, and so
/// comes first.
pub const INDEXES: &str = "SELECT i.name, COL_NAME(i.object_id, k.column_id), k.key_ordinal, i.is_unique, i.is_primary_key, \
    CASE WHEN i.has_filter = 1 THEN ISNULL(i.filter_definition, '(hidden)') END, i.ignore_dup_key, i.type_desc, i.is_unique_constraint, k.is_descending_key \
    FROM sys.indexes AS i JOIN sys.index_columns AS k ON k.object_id = i.object_id AND k.index_id = i.index_id \
    WHERE i.object_id = OBJECT_ID(@P1) AND i.type IN (1, 2, 7) AND i.is_disabled = 0 AND i.is_hypothetical = 0 \
    AND (k.key_ordinal > 0 OR k.is_included_column = 1) ORDER BY i.index_id, k.key_ordinal, k.index_column_id";

const CHILDREN: &str = "SELECT f.object_id, OBJECT_SCHEMA_NAME(f.parent_object_id), OBJECT_NAME(f.parent_object_id), \
    COL_NAME(k.parent_object_id, k.parent_column_id), COL_NAME(k.referenced_object_id, k.referenced_column_id), \
    CASE WHEN f.parent_object_id = f.referenced_object_id THEN 1 ELSE 0 END \
    FROM sys.foreign_keys AS f JOIN sys.foreign_key_columns AS k ON k.constraint_object_id = f.object_id \
    WHERE f.referenced_object_id = OBJECT_ID(@P1) AND f.is_disabled = 0 ORDER BY f.object_id, k.constraint_column_id";

/// One row about the table, by position: (0) is a view, (1) is temporal, (2) has triggers, (3) has foreign keys, (4)
/// the user may alter it, (5) is partitioned, (6) a foreign key points at it, (7) the user has VIEW DEFINITION.
const FACTS: &str = "SELECT OBJECTPROPERTY(OBJECT_ID(@P1), 'IsView'), \
    (SELECT temporal_type FROM sys.tables WHERE object_id = OBJECT_ID(@P1)), \
    (SELECT count(*) FROM sys.triggers WHERE parent_id = OBJECT_ID(@P1) AND is_disabled = 0), \
    (SELECT count(*) FROM sys.foreign_keys WHERE parent_object_id = OBJECT_ID(@P1)), \
    HAS_PERMS_BY_NAME(@P1, 'OBJECT', 'ALTER'), \
    (SELECT count(*) FROM sys.index_columns WHERE object_id = OBJECT_ID(@P1) AND partition_ordinal > 0), \
    OBJECTPROPERTY(OBJECT_ID(@P1), 'TableHasForeignRef'), HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'VIEW DEFINITION')";

/// The number of filter predicates on the table, as far as the user can see them.
const FILTERS: &str = "SELECT count(*) FROM sys.security_predicates AS p JOIN sys.security_policies AS y \
    ON y.object_id = p.object_id WHERE p.target_object_id = OBJECT_ID(@P1) AND p.predicate_type = 0 AND y.is_enabled = 1";

/// The options of a view that ALTER VIEW drops unless it repeats them.
const VIEW_OPTIONS: &str = "SELECT 'its SCHEMABINDING' WHERE OBJECTPROPERTY(OBJECT_ID(@P1), 'IsSchemaBound') = 1 \
    UNION ALL SELECT 'its ENCRYPTION' WHERE OBJECTPROPERTY(OBJECT_ID(@P1), 'IsEncrypted') = 1 \
    UNION ALL SELECT 'its CHECK OPTION' FROM sys.views WHERE object_id = OBJECT_ID(@P1) AND with_check_option = 1";

const VIEWS: &str = "SELECT DISTINCT SCHEMA_NAME(o.schema_id), o.name FROM sys.dm_sql_referencing_entities(@P1, 'OBJECT') AS r \
    JOIN sys.objects AS o ON o.object_id = r.referencing_id WHERE o.type = 'V' ORDER BY 1, 2";

/// The features of a table that neither SELECT INTO nor `replacement` gives to its copy.
const UNCOPIED: &str = "SELECT CONCAT('the constraint or trigger ', name) FROM sys.objects \
    WHERE parent_object_id = OBJECT_ID(@P1) AND type NOT IN ('PK', 'UQ') \
    UNION ALL SELECT CONCAT('the index ', name) FROM sys.indexes WHERE object_id = OBJECT_ID(@P1) \
    AND (type NOT IN (0, 1, 2) OR is_disabled = 1 OR ignore_dup_key = 1) \
    UNION ALL SELECT CONCAT('what is special about the column ', name) FROM sys.columns WHERE object_id = OBJECT_ID(@P1) \
    AND (is_computed = 1 OR is_identity = 1 OR generated_always_type > 0 OR is_masked = 1 OR is_sparse = 1) \
    UNION ALL SELECT 'its grants' WHERE EXISTS (SELECT 1 FROM sys.database_permissions \
    WHERE class = 1 AND major_id = OBJECT_ID(@P1)) \
    UNION ALL SELECT 'its change tracking' FROM sys.change_tracking_tables WHERE object_id = OBJECT_ID(@P1) \
    UNION ALL SELECT 'its change data capture' FROM sys.tables WHERE object_id = OBJECT_ID(@P1) AND is_tracked_by_cdc = 1 \
    UNION ALL SELECT 'its partitions or compression' WHERE EXISTS (SELECT 1 FROM sys.partitions \
    WHERE object_id = OBJECT_ID(@P1) AND (partition_number > 1 OR data_compression > 0)) ORDER BY 1";

const DEPENDENTS: &str = "SELECT CONCAT('the security policy ', OBJECT_NAME(object_id)) FROM sys.security_predicates \
    WHERE target_object_id = OBJECT_ID(@P1) \
    UNION SELECT CONCAT('a foreign key of table ', OBJECT_NAME(parent_object_id)) FROM sys.foreign_keys \
    WHERE referenced_object_id = OBJECT_ID(@P1) AND parent_object_id <> referenced_object_id ORDER BY 1";

fn column(row: &Row) -> TableColumn {
    let name = types::spelt(&row.text(1), row.count(2).cast_signed(), row.count(3), row.count(4));
    TableColumn {
        collation: Some(row.text(5)).filter(|name| !name.is_empty()),
        nullable: row.flag(6),
        defaulted: row.flag(7) || row.flag(8),
        write_once: row.flag(8),
        generated: row.flag(9),
        ..TableColumn::new(row.text(0), types::named(&name))
    }
}

fn groups(rows: &[Row]) -> impl Iterator<Item = &[Row]> {
    rows.chunk_by(|a, b| a.0.first() == b.0.first())
}

/// The indexes in the rows of `INDEXES`. A filtered index is left out, unless its filter only excludes keys with a
/// NULL.
pub fn indexes(rows: &[Row]) -> impl Iterator<Item = LiveIndex> {
    groups(rows).filter_map(|rows| {
        let columns: Vec<_> = rows.iter().filter(|row| row.flag(2)).map(|row| row.text(1)).collect();
        let is_whole = [String::new(), not_null_filter(&columns)].contains(&rows[0].text(5));
        is_whole.then(|| LiveIndex { columns, unique: rows[0].flag(3), primary: rows[0].flag(4) })
    })
}

pub async fn describe(driver: &mut dyn Driver, relation: &Relation) -> Result<Option<LiveTable>> {
    let Some(found) = driver.one(MsSqlDialect.find_table(relation)).await?.rows.pop() else { return Ok(None) };
    let [columns, keys, children, mut facts, filters] =
        each(driver, [COLUMNS, INDEXES, CHILDREN, FACTS, FILTERS].map(|sql| about(relation, sql))).await?;
    let facts = facts.rows.pop().unwrap_or_default();
    let drops_duplicates = keys.rows.iter().any(|row| row.flag(6));
    let key = |rows: &[Row]| ForeignKey {
        child: Relation::new(&rows[0].text(1), rows[0].text(2)),
        columns: rows.iter().map(|row| row.text(3)).collect(),
        parent_columns: rows.iter().map(|row| row.text(4)).collect(),
        is_own: rows[0].flag(5),
    };
    let reasons = [
        (facts.flag(0), "the target is a view"),
        (facts.flag(1), "the target is a temporal table"),
        (drops_duplicates, "an index of the table has IGNORE_DUP_KEY"),
    ];
    let may_index = facts.flag(4) && !facts.flag(0);
    Ok(Some(LiveTable {
        identity: found.text(0),
        columns: columns.rows.iter().map(column).collect(),
        is_view: facts.flag(0),
        refuses_bulk: reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason)),
        has_triggers: facts.flag(2),
        has_conflict_rule: drops_duplicates,
        is_child: facts.flag(3),
        children: groups(&children.rows).map(key).collect(),
        unseen_children: Vec::from_iter(
            (facts.flag(6) && !facts.flag(7))
                .then(|| "tables that the user may need VIEW DEFINITION on the database to see".to_owned()),
        ),
        hides_rows: filters.count() > 0 || !facts.flag(7),
        indexes: indexes(&keys.rows).collect(),
        may_index,
        may_key: may_index && !facts.flag(5),
        ..LiveTable::default()
    }))
}

pub async fn replacement(
    driver: &mut dyn Driver,
    relation: &Relation,
    copy: &Relation,
    role: &str,
) -> Result<Replacement> {
    let [dependents, views, mut facts] =
        each(driver, [DEPENDENTS, VIEWS, FACTS].map(|sql| about(relation, sql))).await?;
    let facts = facts.rows.pop().unwrap_or_default();
    let uncopied_sql = if facts.flag(0) { VIEW_OPTIONS } else { UNCOPIED };
    let [uncopied, keys] = each(driver, [uncopied_sql, INDEXES].map(|sql| about(relation, sql))).await?;
    let dialect = MsSqlDialect;
    let table = MsSqlDialect.table(relation);
    let filled = MsSqlDialect.table(copy);
    let mut replacement = Replacement {
        dependents: dependents.rows.iter().map(|row| row.text(0)).collect(),
        views: views.rows.iter().map(|row| Relation::new(&row.text(0), row.text(1))).collect(),
        lacks: (!facts.flag(7)).then(|| format!("GRANT VIEW DEFINITION TO {role}")),
        uncopied: uncopied.rows.iter().map(|row| row.text(0)).collect(),
        create: vec![format!("SELECT TOP (0) * INTO {filled} FROM {table}")],
        ..Replacement::default()
    };
    let is_view = facts.flag(0);
    if is_view {
        return Ok(replacement);
    }
    for (at, rows) in groups(&keys.rows).enumerate() {
        let index = &rows[0];
        let name = dialect.quote(&format!("{}_own{at}", copy.name));
        let [key, included] = [true, false].map(|is_key| {
            let part = |row: &Row| dialect.quote(&row.text(1)) + if row.flag(9) { " DESC" } else { "" };
            joined(rows.iter().filter(|row| row.flag(2) == is_key), ", ", part)
        });
        let optional = |text: String, around: fn(String) -> String| if text.is_empty() { text } else { around(text) };
        let rest =
            optional(included, |it| format!(" INCLUDE ({it})")) + &optional(index.text(5), |it| format!(" WHERE {it}"));
        let kind = index.text(7);
        let unique = if index.flag(3) { "UNIQUE " } else { "" };
        let create = match (index.flag(4), index.flag(8)) {
            (true, _) => format!("ALTER TABLE {filled} ADD CONSTRAINT {name} PRIMARY KEY {kind} ({key})"),
            (_, true) => format!("ALTER TABLE {filled} ADD CONSTRAINT {name} UNIQUE {kind} ({key})"),
            _ => format!("CREATE {unique}{kind} INDEX {name} ON {filled} ({key}){rest}"),
        };
        let renamed = rename(&format!("{table}.{name}"), &index.text(0), "INDEX");
        let plain =
            indexes(rows).next().unwrap_or(LiveIndex { columns: Vec::new(), unique: index.flag(3), primary: false });
        let part = Part {
            columns: rows.iter().map(|row| row.text(1)).collect(),
            ..Part::of_index(&index.text(0), plain, None, &[])
        };
        for statement in [(Phase::AfterRows, create.clone()), (Phase::AfterRename, renamed.clone())] {
            replacement.parts.push(Part { statement: Some(statement), ..part.clone() });
        }
        replacement.index.push(create);
        replacement.after_rename.push(renamed);
    }
    Ok(replacement)
}
