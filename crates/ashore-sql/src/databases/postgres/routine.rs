//! Wraps statements in a PL/pgSQL function. The server plans a function's statements once for each backend, as it would
//! a prepared statement, but a function also works through a pooler.

use ashore_core::names::stable_hash;

use super::PostgresDialect;
use super::user_types::literal;
use crate::catalog::Relation;
use crate::dialect::Routine;
use crate::statement::{Statement, Value, joined};
use crate::syntax::Syntax;

pub fn routine(schema: &str, statements: &[Statement]) -> Option<Routine> {
    let mut body = String::new();
    let mut values = Vec::new();
    for (at, statement) in statements.iter().enumerate() {
        let sql = renumbered(&statement.sql, values.len());
        body += &match sql.starts_with("SELECT") {
            true => format!("r{at} := ({sql}); "),
            false => format!("{sql}; GET DIAGNOSTICS r{at} = ROW_COUNT; "),
        };
        values.extend(statement.values.iter().cloned());
    }
    let ty = |value: &Value| match value {
        Value::Text(_) => Some("text"),
        Value::Integer(_) => Some("bigint"),
        _ => None,
    };
    let types = values.iter().map(ty).collect::<Option<Vec<_>>>()?.join(", ");
    // The name is a hash of the body, so two versions of ashore never call each other's function.
    let function = format!("commit_{:016x}", stable_hash(&format!("{types}{body}")));
    let name = PostgresDialect.table(&Relation::new(schema, &function));
    let results = joined(0..statements.len(), "", |at| format!(", OUT r{at} text"));
    let body = literal(&format!("BEGIN {body}END"));
    let create = format!("CREATE FUNCTION {name}({types}{results}) LANGUAGE plpgsql AS {body}");
    Some(Routine {
        find: Statement::with_text(
            "SELECT 1 FROM pg_proc WHERE proname = $1::name AND pronamespace = to_regnamespace($2) AND has_function_privilege(oid, 'EXECUTE')",
            [&*function, &PostgresDialect.quote(schema)],
        ),
        call: Statement {
            sql: format!("SELECT * FROM {name}({})", joined(1..=values.len(), ", ", |at| format!("${at}"))),
            values,
        },
        create: create.into(),
    })
}

/// Adds `offset` to the number of each placeholder. Quoted names and strings stay as they are.
fn renumbered(sql: &str, offset: usize) -> String {
    let mut out = String::new();
    let mut rest = sql;
    while let Some(at) = rest.find(['$', '"', '\'']) {
        let mark = &rest[at..=at];
        let after = &rest[at + 1..];
        out.push_str(&rest[..=at]);
        let length = match mark {
            "$" => after.find(|c: char| !c.is_ascii_digit()).unwrap_or(after.len()),
            _ => after.find(mark).map_or(after.len(), |end| end + 1),
        };
        match after[..length].parse::<usize>() {
            Ok(number) if mark == "$" => out.push_str(itoa::Buffer::new().format(number + offset)),
            _ => out.push_str(&after[..length]),
        }
        rest = &after[length..];
    }
    out + rest
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_placeholders_are_renumbered() {
        assert_eq!(
            super::renumbered("\"a$1\".\"b\"\"$2\" = $1 AND '$3' < $10", 5),
            "\"a$1\".\"b\"\"$2\" = $6 AND '$3' < $15"
        );
    }
}
