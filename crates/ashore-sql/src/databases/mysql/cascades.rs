//! Refuses a load whose deletes could cascade into a table that the role cannot see.

use ashore_core::resolve::Resolved;
use ashore_core::{Error, Result};

use crate::catalog::LiveTable;

const HINT: &str = "as an administrator, run: GRANT REFERENCES ON *.* TO the role, and GRANT SELECT on any table that points at this one";

/// See `Dialect::probe_hidden_children`.
pub fn probe(table: &LiveTable, name: &Resolved, quoted: &str) -> Result<Option<(String, Error)>> {
    if !table.may_have_hidden_children {
        return Ok(None);
    }
    // The probe cannot tell a foreign key that the role sees from a hidden one.
    if table.is_child || !table.children.is_empty() {
        let message = format!("a table that the role cannot see may point at {name}, and the load deletes rows");
        return Err(Error::destination(message).with_hint(HINT));
    }
    // This statement always fails: the server never changes an engine in place, and there is no such column. But it
    // checks foreign keys first, so its error shows whether there are any.
    let probe = format!("ALTER TABLE {quoted} ENGINE = MEMORY, ALGORITHM = INPLACE, DROP COLUMN __ashore_nothing");
    let error = Error::destination(format!("a table that the role cannot see points at {name}")).with_hint(HINT);
    Ok(Some((probe, error)))
}
