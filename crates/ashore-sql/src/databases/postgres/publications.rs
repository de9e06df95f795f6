//! Logical replication. A subscriber halts at the first row of a table that it does not have.

use ashore_core::{Error, Result};

use crate::driver::Driver;
use crate::statement::Statement;

/// An SQL condition that is true if any subscriber reads this database's publications.
pub const IS_SUBSCRIBED: &str =
    "EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database() AND plugin = 'pgoutput')";

/// See `Driver::would_publish`.
pub async fn would_publish(driver: &mut dyn Driver, schema: &str, what: &str, is_allowed: bool) -> Result<bool> {
    // A publication of a whole schema is found through `pg_depend`, since `pg_publication_namespace` exists only from
    // Postgres 15 on.
    let sql = format!(
        "SELECT pubname::text, {IS_SUBSCRIBED} FROM pg_publication p WHERE puballtables OR p.oid IN (\
         SELECT own.refobjid FROM pg_namespace n JOIN pg_depend d ON (d.refclassid, d.refobjid) = ('pg_namespace'::regclass, n.oid) \
         JOIN pg_depend own ON (own.classid, own.objid) = (d.classid, d.objid) AND own.refclassid = 'pg_publication'::regclass \
         WHERE n.nspname = $1::name)"
    );
    match driver.one(Statement::with_text(sql, [schema])).await?.rows.first() {
        Some(row) if row.flag(1) && !is_allowed => Err(Error::destination(format!(
            "the publication {} would take {what}, and a subscriber that lacks it would halt",
            row.text(0)
        ))
        .with_hint(
            "if its subscribers have such tables or make them themselves, add `allow_published=true` to the URL; \
             or use a schema that is not published",
        )),
        found => Ok(found.is_some()),
    }
}
