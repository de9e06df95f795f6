//! Keeps a load from changing tables that the role cannot see, where the database lets their foreign keys cascade.

use ashore_core::{Error, Result};

use super::{Context, Role, Script, Step, plain};
use crate::route::Landing;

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
    if table.children.is_empty() && !table.is_child {
        let error = Error::destination(format!("a table that the role cannot see points at {}", cx.load.table));
        script
            .prelude
            .splice(..0, cx.dialect.probe_keys(&name).map(|probe| Role::Probes(error.with_hint(HINT)).of(probe)));
        return Ok(());
    }
    let is_unchecked = cx.landing == Landing::DeleteByKey && super::parents::checks_at_the_end(cx);
    let (Some(off), Some(on), false) =
        (cx.dialect.set_key_checks(false), cx.dialect.set_key_checks(true), is_unchecked)
    else {
        return Ok(());
    };
    // A trigger would run twice, and the second time without the checks of its own writes.
    if table.has_triggers || table.may_have_hidden_triggers {
        let message = format!(
            "{} has foreign keys and may have triggers, and the role cannot see all that a delete would reach",
            cx.load.table
        );
        return Err(
            Error::destination(message).with_hint(format!("{HINT}; or if it has no trigger, GRANT TRIGGER on it"))
        );
    }
    // A first try, which is undone, fails if a key forbids the delete. The second sets off no cascade.
    let guarded = |step: Step| {
        if !deletes(&step) {
            return vec![step];
        }
        let trial =
            ["SAVEPOINT ashore_trial".into(), step.statement.clone(), "ROLLBACK TO SAVEPOINT ashore_trial".into()];
        plain(trial).chain(plain([&off])).chain([step]).chain(plain([&on])).collect()
    };
    for steps in [&mut script.open, &mut script.apply] {
        *steps = std::mem::take(steps).into_iter().flat_map(guarded).collect();
    }
    Ok(())
}
