//! Gives a new column the type that it has in another Postgres database, which this one may lack.

use ashore_core::Result;
use ashore_core::types::{ColumnType, Native, Spelling, StoredType};

use super::catalog::base_type;
use super::{PostgresDialect, types};
use crate::catalog::Relation;
use crate::driver::Driver;
use crate::statement::{Statement, joined};
use crate::syntax::Syntax;

/// Picks the first that exists: the type of the same name, a domain's base type, or the enum in the table's schema.
/// Failing that, an enum is created in the table's schema, and any other type becomes text.
pub async fn adopt(driver: &mut dyn Driver, native: &Native, schema: &str) -> Result<StoredType> {
    let StoredType { native: name, base, .. } = &native.stored;
    let brackets = if base.ends_with("[]") { "[]" } else { "" };
    let local_enum =
        native.labels.as_ref().map(|(name, labels)| (PostgresDialect.table(&Relation::new(schema, name)), labels));
    let candidates =
        [Some(name.clone()), Some(base.clone()), local_enum.as_ref().map(|(name, _)| format!("{name}{brackets}"))];
    let sql = format!("SELECT b.oid <> t, b.name, b.is_enum FROM to_regtype($1) t, {}", base_type("t::oid", "-1"));
    for candidate in candidates.into_iter().flatten() {
        let Some(row) = driver.one(Statement::with_text(&sql, [&*candidate])).await?.rows.pop() else { continue };
        // A name with arguments is its own base type. A domain gets the base type that it has in this database, since
        // its values are checked against that.
        let base = if row.flag(0) { row.text(1) } else { candidate.clone() };
        let stored = types::described(candidate, base, row.flag(2));
        let is_same_kind = stored.ty == native.stored.ty
            || Spelling::new(&stored.base).words == Spelling::new(&native.stored.base).words;
        if is_same_kind {
            return Ok(stored);
        }
    }
    let Some((name, labels)) = local_enum else {
        let text = format!("text{brackets}");
        return Ok(if brackets.is_empty() {
            types::stored(ColumnType::TEXT)
        } else {
            types::described(text.clone(), text, false)
        });
    };
    // DDL takes no bound values. Several columns or concurrent runs may each try to create the type.
    let create = format!("CREATE TYPE {name} AS ENUM ({})", joined(labels, ", ", |label| literal(label)));
    let block = format!("BEGIN {create}; EXCEPTION WHEN duplicate_object THEN NULL; END");
    let stored = types::described(format!("{name}{brackets}"), format!("{name}{brackets}"), brackets.is_empty());
    Ok(StoredType { definition: Some(format!("DO {}", literal(&block))), ..stored })
}

/// A statement that gives an enum, or the enum of an array, the labels that it lacks. Each is put before the label that
/// follows it in `labels`. It does nothing to any other type.
pub fn add_labels(stored: &StoredType, labels: &[String]) -> String {
    let block = format!(
        "DECLARE own regtype; label text; next text; BEGIN \
 SELECT oid INTO own FROM pg_type WHERE typtype = 'e' AND to_regtype({}) IN (oid, typarray); \
 FOREACH label IN ARRAY ARRAY[{}]::text[] LOOP \
 IF own IS NOT NULL AND NOT EXISTS (SELECT FROM pg_enum WHERE enumtypid = own AND enumlabel = label) THEN \
 EXECUTE format('ALTER TYPE %s ADD VALUE IF NOT EXISTS %L', own, label) || coalesce(' BEFORE ' || quote_literal(next), ''); \
 END IF; next := label; END LOOP; END",
        literal(&stored.base),
        joined(labels.iter().rev(), ", ", |label| literal(label))
    );
    format!("DO {}", literal(&block))
}

/// A string literal that means the same under either setting of `standard_conforming_strings`.
pub fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}
