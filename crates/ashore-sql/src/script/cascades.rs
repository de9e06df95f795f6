//! Refuses a load whose deletes could cascade into a table that the role cannot see.

use ashore_core::{Error, Result};

use super::{Context, Role, Script, Step};

const HINT: &str = "as an administrator, run: GRANT REFERENCES ON *.* TO the role, and GRANT SELECT on any table that points at this one";

pub fn prevent(cx: &Context<'_>, script: &mut Script) -> Result<()> {
    let Some(table) = cx.facts.table.as_ref().filter(|table| table.may_have_hidden_children) else { return Ok(()) };
    let name = cx.dialect.table(&cx.target);
    let truncate = cx.dialect.truncate(&name);
    let deletes = |step: &Step| matches!(step.role, Role::Deletes) || step.statement.sql == truncate;
    if !cx.landing.makes_table() && !script.open.iter().chain(&script.apply).any(deletes) {
        return Ok(());
    }
    // The probe cannot tell a key that the role sees from one that it does not.
    if table.is_child || !table.children.is_empty() {
        let message =
            format!("a table that the role cannot see may point at {}, and the load deletes rows", cx.load.table);
        return Err(Error::destination(message).with_hint(HINT));
    }
    let error =
        Error::destination(format!("a table that the role cannot see points at {}", cx.load.table)).with_hint(HINT);
    script.prelude.splice(..0, cx.dialect.probe_keys(&name).map(|probe| Role::Probes(error).of(probe)));
    Ok(())
}
