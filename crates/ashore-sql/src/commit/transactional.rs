//! The commit of a database whose DDL is part of a transaction.

use ashore_core::Result;
use async_trait::async_trait;

use super::{Protocol, TableDdl};
use crate::catalog::Relation;
use crate::load::SqlTransaction;
use crate::script::table::{MissingIndexes, NewTable};
use crate::script::{Context, Role, Script, Step, alter, plain};
use crate::staging::CleanupPolicy;

pub struct Transactional;

fn change_table(cx: &Context<'_>, script: &mut Script) -> Result<TableDdl> {
    let mut ddl = TableDdl::default();
    let indexes = MissingIndexes::of(cx, script);
    let alterations = alter::steps(cx, &mut script.notices)?;
    if script.route.staged {
        script.apply.extend(alterations);
    } else {
        ddl.before_rows = alterations;
    }
    script.apply.extend(indexes.for_merge(cx));
    ddl.last = if cx.dialect.capabilities().defers_indexes { indexes.defer(cx, script) } else { indexes.others(cx) };
    Ok(ddl)
}

fn make_table(cx: &Context<'_>, script: &mut Script) -> Result<TableDdl> {
    let has_temporary_name = cx.filled != cx.target;
    let mut table = NewTable::of(cx, false);
    let mut ddl = TableDdl::default();
    if !table.retire_old.is_empty() {
        table.retire_old.push(Role::Plain.of(format!("DROP TABLE {}", cx.dialect.table(&cx.target))));
    }
    if has_temporary_name {
        ddl.last.append(&mut table.retire_old);
        ddl.last.push(Role::Plain.of(cx.dialect.rename_table(&cx.filled, &cx.target.name)));
    }
    for (at, index) in table.indexes.iter().enumerate() {
        let name = if has_temporary_name { format!("{}_{at}", cx.filled.name) } else { index.name.clone() };
        // DuckDB would detect a duplicate only in the commit, and a commit that fails that way garbles the text of
        // later rows.
        if cx.dialect.capabilities().defers_indexes {
            table.index.extend(index.guard(cx));
        }
        table.index.push(Role::Plain.of(index.create(cx, &cx.filled, &name)));
        if has_temporary_name {
            ddl.last.push(Role::Plain.of(cx.dialect.rename_index(&cx.target, &name, &index.name)));
        }
    }
    ddl.last.append(&mut table.after_rename);
    ddl.last.extend(plain(&cx.facts.remade.after));

    let mut create = std::mem::take(&mut table.retire_old);
    create.extend(table.before_rows(cx));
    create.extend(alter::steps(cx, &mut script.notices)?);
    ddl.after_rows = table.index;
    if cx.dialect.capabilities().blocks_readers && has_temporary_name {
        // An uncommitted new table would block everybody who lists the database's tables, so it is committed first.
        script.prelude = create;
        script.leaves(cx.filled.clone(), CleanupPolicy::Settled);
    } else {
        ddl.before_rows = create;
    }
    Ok(ddl)
}

#[async_trait]
impl Protocol for Transactional {
    fn uses_temporary_name(&self, may_be_in_place: bool) -> bool {
        !may_be_in_place
    }

    fn can_die_between_ddl(&self) -> bool {
        false
    }

    fn place_table_ddl(&self, cx: &Context<'_>, script: &mut Script) -> Result<TableDdl> {
        if cx.landing.makes_table() { make_table(cx, script) } else { change_table(cx, script) }
    }

    fn place_scratch_ddl(&self, script: &mut Script, usual: fn(&mut Script) -> &mut Vec<Step>, ddl: Option<String>) {
        usual(script).extend(plain(ddl));
    }

    fn drop_scratch(&self, cx: &Context<'_>, _script: &mut Script, table: Relation) -> Option<Step> {
        Some(Role::Plain.of(format!("DROP TABLE {}", cx.dialect.table(&table))))
    }

    fn name_at_checks<'c>(&self, cx: &'c Context<'_>) -> &'c Relation {
        &cx.target
    }

    /// A staging table commits together with its row in `attempts`, so the clean-up knows every one that exists.
    async fn commit_prelude(&self, transaction: &mut SqlTransaction, has_set_up: bool) -> Result<bool> {
        if !has_set_up && !transaction.has_prelude() {
            return Ok(false);
        }
        transaction.register_scratch().await?;
        transaction.run_preludes().await?;
        transaction.publish().await?;
        Ok(true)
    }
}
