//! In Postgres, views and grants follow a table and not its name, so they must be moved to the new table.

use ashore_core::{Result, new_id};
use async_trait::async_trait;

use super::PostgresDialect;
use crate::catalog::Relation;
use crate::dialect::Dialect;
use crate::driver::Driver;
use crate::promote::{DependentObjects, Renamer, follows};
use crate::statement::{Statement, joined};
use crate::syntax::Syntax;

#[async_trait]
impl Renamer for PostgresDialect {
    async fn dependents(&self, driver: &mut dyn Driver, live: &Relation, new: &Relation) -> Result<DependentObjects> {
        let mut dependents = DependentObjects::default();
        let names = [live, new].map(|relation| self.table(relation));
        let sql = include_str!("dependents.sql").replace("$SUBSCRIBED", super::publications::IS_SUBSCRIBED);
        for row in driver.one(Statement::with_text(sql, names.iter().map(String::as_str))).await?.rows {
            match &*row.text(0) {
                "obstacle" => &mut dependents.obstacles,
                "constraint" => &mut dependents.constraints,
                "lock" => &mut dependents.locks,
                _ => &mut dependents.after,
            }
            .push(row.text(1));
        }
        Ok(dependents)
    }

    /// Readers take their locks in any order. So all locks are taken in one statement, which times out before the
    /// server would look for a deadlock and perhaps cancel a reader's query. A view is locked by replacing it with
    /// itself, since LOCK would also lock every table under it.
    async fn lock(&self, driver: &mut dyn Driver, locks: &[String], tables: &[Relation]) -> Result<()> {
        let limit = "SELECT set_config('statement_timeout', least(setting::int * 4 / 5, 800)::text, true) \
                     FROM pg_settings WHERE name = 'deadlock_timeout'";
        let views = joined(locks, "", |sql| format!("{sql}; "));
        let fence = new_id().replace('-', "_");
        let lock = format!(
            "DO $_{fence}$ BEGIN {views}LOCK TABLE {}; EXCEPTION WHEN query_canceled THEN \
             RAISE 'long queries or loads keep the tables locked' USING ERRCODE = 'lock_not_available'; END $_{fence}$",
            joined(tables, ", ", |table| self.table(table))
        );
        let statements = [limit.into(), lock.into(), "SET LOCAL statement_timeout = 0".into()];
        driver.try_briefly(&statements).await.map(drop)
    }

    async fn rename(&self, driver: &mut dyn Driver, from: &Relation, to: &Relation) -> Result<()> {
        let indexes =
            "SELECT relname::text FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = $1::regclass";
        for row in driver.one(Statement::with_text(indexes, [&*self.table(from)])).await?.rows {
            if let Some(name) = follows(&row.text(0), &from.name, &to.name, self.capabilities().limits.name_bytes)
                && driver.one(self.find_table(&to.sibling(&name))).await?.rows.is_empty()
            {
                driver.one(self.rename_index(from, &row.text(0), &name)).await?;
            }
        }
        driver.one(self.rename_table(from, &to.name)).await.map(drop)
    }
}
