//! What a role may do, and so what `information_schema` shows it. SHOW GRANTS includes its active roles.

use ashore_core::Result;

use super::MySqlDialect;
use crate::catalog::Relation;
use crate::driver::Driver;
use crate::syntax::Syntax;

pub struct Rights(Vec<String>);

/// Matches a name against a LIKE pattern, which is what a database name in a grant is.
fn is_like(pattern: &[u8], name: &[u8]) -> bool {
    match (pattern, name) {
        ([], _) => name.is_empty(),
        ([b'%', rest @ ..], _) => (0..=name.len()).any(|at| is_like(rest, &name[at..])),
        ([b'_', rest @ ..], [_, name @ ..]) => is_like(rest, name),
        ([b'\\', wanted, rest @ ..] | [wanted, rest @ ..], [own, name @ ..]) => wanted == own && is_like(rest, name),
        _ => false,
    }
}

impl Rights {
    pub async fn read(driver: &mut dyn Driver) -> Result<Self> {
        Ok(Self(driver.one("SHOW GRANTS".into()).await?.rows.iter().map(|row| row.text(0)).collect()))
    }

    /// The scopes on which the role has this privilege, such as `*.*` or `db.table`, without quotes.
    fn scopes(&self, privilege: &str) -> impl Iterator<Item = String> {
        self.0.iter().filter_map(move |line| {
            let (privileges, rest) = line.strip_prefix("GRANT ")?.split_once(" ON ")?;
            let has_it = privileges.split(',').any(|own| ["ALL PRIVILEGES", privilege].contains(&own.trim()));
            Some(rest.split_once(" TO ").filter(|_| has_it)?.0.replace(['`', '"'], ""))
        })
    }

    pub fn sees_all_foreign_keys(&self) -> bool {
        self.scopes("REFERENCES").any(|scope| scope == "*.*") && !self.0.iter().any(|line| line.starts_with("REVOKE "))
    }

    pub fn has(&self, privilege: &str, table: &Relation) -> bool {
        let schema = table.schema.as_deref().unwrap_or_default();
        self.scopes(privilege).any(|scope| match scope.strip_suffix(".*") {
            Some(pattern) => pattern == "*" || is_like(pattern.as_bytes(), schema.as_bytes()),
            None => scope == format!("{schema}.{}", table.name),
        })
    }
}

/// All the privileges that a load may need in a database.
const LOAD_PRIVILEGES: &str = "SELECT, INSERT, UPDATE, DELETE, CREATE, DROP, ALTER, INDEX";

/// See `Dialect::grant`.
pub fn grant(message: &str, sql: &str, role: &str, only_reads: bool) -> Option<String> {
    if let Some((_, database)) = message.split_once(" to database '") {
        let database = MySqlDialect.quote(database.strip_suffix('\'')?);
        let privileges = if only_reads { "SELECT" } else { LOAD_PRIVILEGES };
        let other_way = if database.starts_with("`z_ashore") {
            "; or set `ledger_schema` (--ledger-schema) to a database of the role's"
        } else {
            ""
        };
        return Some(format!("GRANT {privileges} ON {database}.* TO {role}{other_way}"));
    }
    // A recreated view keeps its definer, which takes one of these privileges.
    if let Some(privilege) = ["SET_ANY_DEFINER", "SET_USER_ID", "SET USER"].into_iter().find(|it| message.contains(it))
    {
        return Some(format!("GRANT {privilege} ON *.* TO {role}"));
    }
    let (privileges, rest) = message.split_once(" command denied to user ")?;
    let table = rest.rsplit_once(" table ")?.1.replace(['`', '\''], "");
    // MySQL's message omits the table's database, so it is taken from the SQL.
    let database = table
        .split_once('.')
        .map(|(database, _)| database)
        .or_else(|| sql.split_once(&format!("`.`{table}`"))?.0.rsplit('`').next())?;
    Some(format!("GRANT {privileges} ON {}.* TO {role}", MySqlDialect.quote(database)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_privilege_holds_by_pattern_and_not_by_column() {
        let lines =
            ["GRANT SELECT, TRIGGER ON `app\\_%`.* TO `r`@`%`", "GRANT REFERENCES (`a`), ALTER ON `b`.`t` TO `r`@`%`"];
        let rights = Rights(lines.map(str::to_owned).into());
        let has = |privilege, schema| rights.has(privilege, &Relation::new(schema, "t"));
        assert_eq!(
            [has("TRIGGER", "app_1"), has("TRIGGER", "appx1"), has("ALTER", "b"), has("REFERENCES", "b")],
            [true, false, true, false]
        );
    }
}
