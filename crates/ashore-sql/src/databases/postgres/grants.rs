//! Suggests the GRANT that fixes a permission error.

use super::PostgresDialect;
use crate::syntax::Syntax;

/// The quoted name of a table, with its schema. The server's message omits the schema, so it is taken from the SQL.
fn qualified(name: &str, sql: &str) -> String {
    let quoted = PostgresDialect.quote(name);
    let schema = [format!(".{quoted}"), format!(".{name}")].into_iter().find_map(|end| {
        let before = sql.split_once(&end)?.0;
        let start = match before.strip_suffix('"') {
            Some(inside) => inside.rfind('"')?,
            None => before.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_').len(),
        };
        Some(format!("{}.", &before[start..]))
    });
    schema.unwrap_or_default() + &quoted
}

/// See `Dialect::grant`. Only English server messages are recognised.
pub fn grant(message: &str, sql: &str, role: &str, only_reads: bool) -> Option<String> {
    let message = message.split("; ").next()?;
    if let Some((_, name)) = message.strip_prefix("must be owner of ").and_then(|rest| rest.split_once(' ')) {
        return Some(format!("ALTER TABLE {} OWNER TO {role}", qualified(name, sql)));
    }
    if let Some(owner) =
        ["must be member of role ", "must be able to SET ROLE "].iter().find_map(|start| message.strip_prefix(start))
    {
        return Some(format!("GRANT {owner} TO {role}"));
    }
    let (kind, name) = message
        .strip_prefix("permission denied for ")?
        .replace("materialized ", "")
        .split_once(' ')
        .map(|(kind, name)| (kind.to_owned(), name.trim_matches('"').to_owned()))?;
    let quoted = PostgresDialect.quote(&name);
    let what = match &*kind {
        "schema" if only_reads || !sql.contains("CREATE ") => format!("USAGE ON SCHEMA {quoted}"),
        "schema" => format!("USAGE, CREATE ON SCHEMA {quoted}"),
        "database" if sql.contains("CREATE SCHEMA") => {
            let grant = format!("GRANT CREATE ON DATABASE {quoted} TO {role}");
            let schema = sql.rsplit_once(" EXISTS ")?.1;
            return Some(format!("CREATE SCHEMA {schema} AUTHORIZATION {role}; or: {grant}"));
        }
        "sequence" => format!("USAGE, SELECT ON SEQUENCE {}", qualified(&name, sql)),
        "table" | "view" if only_reads => format!("SELECT ON {}", qualified(&name, sql)),
        "table" | "view" => {
            let truncate = if sql.contains("TRUNCATE ") { ", TRUNCATE" } else { "" };
            format!("SELECT, INSERT, UPDATE, DELETE{truncate} ON {}", qualified(&name, sql))
        }
        _ => return None,
    };
    Some(format!("GRANT {what} TO {role}"))
}
