//! SQLite's views refer to tables by name, as long as `legacy_alter_table` keeps a rename from rewriting them.

use ashore_core::Result;
use async_trait::async_trait;

use super::SqliteDialect;
use crate::catalog::{Relation, mentions};
use crate::dialect::Dialect;
use crate::driver::Driver;
use crate::promote::{DependentObjects, Renamer, follows};
use crate::statement::Statement;
use crate::syntax::Syntax;

#[async_trait]
impl Renamer for SqliteDialect {
    async fn dependents(&self, driver: &mut dyn Driver, live: &Relation, new: &Relation) -> Result<DependentObjects> {
        let names = [live, new].map(|relation| self.physical(relation).name);
        let mut dependents = DependentObjects::default();
        let old = driver.describe(live).await?.unwrap_or_default();
        let children = old.children.iter().filter(|key| !key.is_own);
        dependents.obstacles.extend(children.map(|key| format!("a foreign key of table {}", key.child.name)));
        let lacking = Statement::with_text(include_str!("dependents.sql"), names.iter().map(String::as_str));
        for row in driver.one(lacking).await?.rows {
            if row.text(0) == "obstacle" {
                dependents.obstacles.push(row.text(1));
            } else {
                dependents.constraints.push(row.text(1));
            }
        }
        // Each view that works before the swap must still work after it.
        for row in driver.one("SELECT name, sql FROM sqlite_schema WHERE type = 'view'".into()).await?.rows {
            let probe = format!("SELECT 1 FROM {} WHERE 0", self.quote(&row.text(0)));
            let sql = row.text(1);
            if driver.one(probe.clone().into()).await.is_err() {
                continue;
            }
            dependents.after.push(probe);
            // SQLite takes a double-quoted name that is no longer a column for a string, so those columns are probed
            // too.
            let quoted = old.columns.iter().map(|column| self.quote(&column.name));
            let quoted = quoted.filter(|column| mentions(&sql, &names[0]) && mentions(&sql, column));
            dependents
                .after
                .extend(quoted.map(|column| format!("SELECT t.{column} FROM {} t WHERE 0", self.table(live))));
        }
        Ok(dependents)
    }

    async fn lock(&self, driver: &mut dyn Driver, _locks: &[String], _tables: &[Relation]) -> Result<()> {
        driver.one("PRAGMA legacy_alter_table = ON".into()).await.map(drop)
    }

    /// An index cannot be renamed, so it is made again.
    async fn rename(&self, driver: &mut dyn Driver, from: &Relation, to: &Relation) -> Result<()> {
        let [old, new] = [from, to].map(|relation| self.physical(relation).name);
        driver.one(self.rename_table(from, &new)).await?;
        let indexes = "SELECT name, sql FROM sqlite_schema WHERE type = 'index' AND tbl_name = ?1 COLLATE NOCASE AND sql NOT NULL";
        for row in driver.one(Statement::with_text(indexes, [&*new])).await?.rows {
            let index = row.text(0);
            let sql = row.text(1);
            let Some(name) = follows(&index, &old, &new, usize::MAX) else { continue };
            let is_taken = Statement::with_text("SELECT 1 FROM sqlite_schema WHERE name = ?1 COLLATE NOCASE", [&*name]);
            let parts = sql.split_once("INDEX ").and_then(|(start, rest)| {
                Some((start, rest.strip_prefix(&self.quote(&index)).or(rest.strip_prefix(&index))?))
            });
            if let Some((start, rest)) = parts
                && driver.one(is_taken).await?.rows.is_empty()
            {
                let steps =
                    [format!("DROP INDEX {}", self.quote(&index)), format!("{start}INDEX {}{rest}", self.quote(&name))];
                driver.run(&steps.map(Statement::from)).await?;
            }
        }
        Ok(())
    }
}
