//! The statements of one load, worked out before any of them runs. `plan` prints what `run` executes.

mod aliases;
mod alter;
mod cascades;
mod checks;
mod indexes;
mod merge;
mod omitted;
mod overlap;
mod overwrite;
mod parents;
mod ranks;
mod rows;
mod scd2;
mod scope;
mod table;
#[cfg(test)]
#[cfg(all(feature = "duckdb", feature = "mssql", feature = "mysql", feature = "postgres", feature = "sqlite"))]
mod tests;

use ashore_core::destination::{Explanation, Load};
use ashore_core::layout::TableColumn;
use ashore_core::model::{Check, Method, Staging, StagingOptions, WriteMode};
use ashore_core::system::Purpose;
use ashore_core::validate::rejects;
use ashore_core::{Error, Result, counted};

use crate::catalog::{LiveIndex, Relation};
use crate::dialect::{Dialect, IndexKind};
use crate::driver::Bulk;
use crate::route::{self, Facts, Landing, Route};
use crate::staging::{Attempt, Fate, Place, Scratch};
use crate::statement::{Binder, Statement, joined};
use crate::swap;

pub use scope::Scope;
pub use table::fill_name;

/// The connections of a large load, unless the target says.
const STREAMS: usize = 2;

/// What the reply to a step means.
#[derive(Debug, Clone)]
pub enum Role {
    Plain,
    /// It tries to take the load's claim.
    Claims,
    /// It brings the rows of a pushed-down query.
    Pulls,
    Inserts,
    Updates,
    Deletes,
    /// It gives a count of inserted rows, before a step that `Updates` and inserts too.
    BeforeMerge,
    /// It gives the same count after that.
    AfterMerge,
    /// It gives the number of rows that are about to be dropped.
    CountsDeleted,
    /// It gives the number of rows in staging, which must be the number that was written.
    CountsStaged,
    /// It gives a row only if the load must fail. The row's values follow the message.
    Guard(Error),
    /// It gives the number of each staged row that is bad, and the values that follow the message.
    Blames(Error),
    /// As `Guard`, with nothing to show.
    Refuses(Error),
    /// If the database refuses it, this is the error.
    Tries(Error),
    /// It always fails. Only a failure for a foreign key counts, as this error.
    Probes(Error),
    /// It gives a row if the load leaves one that it would have deleted.
    Spares,
    /// It gives the values of this column that the load's rows are about to lose.
    Vacates(ashore_core::destination::Followed),
    /// It gives a number of rows that the user should hear of, unless it is 0.
    Notes(String),
}

#[derive(Debug, Clone)]
pub struct Step {
    pub statement: Statement,
    pub role: Role,
    /// Whether its last two values are the range of the staged rows that it takes, so that a bad one can be found.
    pub is_ranged: bool,
}

impl Step {
    /// Whether its reply can fail the load.
    pub fn is_check(&self) -> bool {
        matches!(
            self.role,
            Role::Guard(_) | Role::Blames(_) | Role::Refuses(_) | Role::Tries(_) | Role::Probes(_) | Role::CountsStaged
        )
    }
}

impl Role {
    pub fn of(self, statement: impl Into<Statement>) -> Step {
        Step { statement: statement.into(), role: self, is_ranged: false }
    }
}

fn plain<T: Into<Statement>>(statements: impl IntoIterator<Item = T>) -> impl Iterator<Item = Step> {
    statements.into_iter().map(|statement| Role::Plain.of(statement))
}

#[derive(Debug, Clone)]
pub struct Script {
    pub route: Route,
    pub readers: &'static str,
    /// The schemas that must exist first.
    pub schemas: Vec<String>,
    /// Its last column is each row's place in the source.
    pub staging: Option<Relation>,
    /// What a failure would leave behind.
    pub scratch: Vec<Scratch>,
    /// Makes the tables among that, before the load's transaction.
    pub prelude: Vec<Step>,
    /// Before the first row.
    pub open: Vec<Step>,
    pub bulk: Bulk,
    /// The most connections that the bulk path may use.
    pub streams: usize,
    /// After each chunk of rows, if the bulk path feeds a table that is emptied as it goes.
    pub each_chunk: Vec<Step>,
    /// The DDL on the table where that commits, once all rows are staged.
    pub ahead: Vec<Step>,
    /// After the last row, before the ledger's head is locked: the slow work that blocks nobody.
    pub finish: Vec<Step>,
    /// Under that lock.
    pub apply: Vec<Step>,
    /// The user's, after that.
    pub checks: Vec<Step>,
    /// The indexes that cannot be made in the transaction, and follow it.
    pub after: Vec<(LiveIndex, Statement)>,
    /// Where DDL commits, what makes the views over a new table again once that has its name.
    pub views: Vec<Statement>,
    /// The new table, if it gets its name only after the commit.
    pub owed: Option<Relation>,
    /// Whether `open` acts on the rows that it sees, so that any other commit to the table since makes it wrong.
    pub exclusive: bool,
    /// Whether `open` already gives the table's name to a new table.
    pub replaces_at_once: bool,
    /// Whether `open` already changes its columns.
    pub alters_at_once: bool,
    pub makes_indexes: bool,
    /// What to do about a duplicate key, if the table has a unique index that is narrower than the load's key.
    pub duplicate_hint: Option<String>,
    pub notices: Vec<String>,
}

/// What the parts of a script are written from.
struct Context<'a> {
    dialect: &'a dyn Dialect,
    load: &'a Load,
    facts: &'a Facts,
    landing: Landing,
    target: Relation,
    /// The table that gets the rows: the target, or the one that will take its name.
    filled: Relation,
    attempt: &'a Attempt,
}

impl Context<'_> {
    fn list<'n>(&self, names: impl IntoIterator<Item = &'n String>) -> String {
        joined(names, ", ", |name| self.dialect.quote(name))
    }

    fn quoted<'n>(&self, names: impl IntoIterator<Item = &'n String>) -> Vec<String> {
        names.into_iter().map(|name| self.dialect.quote(name)).collect()
    }

    /// True when a row of `table` has the values that `alias` has in these columns.
    fn among(&self, alias: &str, columns: &[String], table: &str) -> String {
        self.dialect.among(alias, &self.quoted(columns), table)
    }

    /// Deletes the staged rows whose places a query gives.
    fn delete_places(&self, staging: &str, select: &str) -> String {
        self.dialect.delete_found(staging, &self.quoted([&self.ordinal().name]), select)
    }

    /// An index of a staging table, as far as it can have one and gain by it.
    fn staging_index(&self, table: &Relation, prefix: &str, mut columns: Vec<&TableColumn>) -> Option<String> {
        columns
            .retain(|column| self.dialect.traits().indexes_staging && self.dialect.can_index(column, IndexKind::Plain));
        let name = self.attempt.name(prefix);
        (!columns.is_empty()).then(|| self.dialect.create_index(table, &name, &columns, IndexKind::Plain))
    }

    fn written(&self) -> impl Iterator<Item = &TableColumn> {
        self.load.layout.written.iter().map(|written| &written.column)
    }

    /// The columns of these names that the load has values for.
    fn sent<'n>(&self, names: impl IntoIterator<Item = &'n String>) -> Vec<&TableColumn> {
        let sent = |name: &String| self.load.layout.sent().map(|it| &it.column).find(|column| column.name == *name);
        names.into_iter().filter_map(sent).collect()
    }

    fn serving(&self, is_meant: impl Fn(Purpose) -> bool) -> Vec<&TableColumn> {
        self.load.layout.written.iter().filter(|it| is_meant(it.purpose)).map(|it| &it.column).collect()
    }

    fn as_text<'n>(&self, alias: &str, columns: impl IntoIterator<Item = &'n String>) -> String {
        joined(columns, ", ", |name| self.dialect.text_of(&format!("{alias}.{}", self.dialect.quote(name))))
    }

    /// A step that takes the staged rows `s` into the table. `write` gives its SQL, and calls its second argument for the
    /// end of its conditions, after binding all of its own values.
    fn taking(
        &self,
        role: Role,
        write: impl FnOnce(&mut Binder<'_>, &dyn Fn(&mut Binder<'_>) -> Option<String>) -> String,
    ) -> Step {
        let ordinal = self.dialect.quote(&self.ordinal().name);
        let range = |bind: &mut Binder<'_>| {
            self.load
                .traces
                .then(|| format!("s.{ordinal} >= {} AND s.{ordinal} < {}", bind.count(0u64), bind.count(0u64)))
        };
        Step { is_ranged: self.load.traces, ..role.of(Statement::build(self.dialect, |bind| write(bind, &range))) }
    }

    /// The column that numbers staged rows.
    fn ordinal(&self) -> TableColumn {
        crate::staging::ordinal(self.dialect, self.load)
    }
}

impl Script {
    pub fn new(dialect: &dyn Dialect, load: &Load, facts: &Facts, attempt: &Attempt) -> Result<Self> {
        let route = route::choose(dialect, load, facts)?;
        let (landing, target, traits) = (route.landing, Relation::target(&load.table), dialect.traits());
        // A subscriber knows a table by its name.
        let filled = if landing.makes_table() && !(landing == Landing::Create && facts.is_published) {
            fill_name(dialect, load, facts.table.is_some(), attempt)
        } else {
            target.clone()
        };
        let replaces_at_once = landing.makes_table() && filled == target;
        let cx = Context { dialect, load, facts, landing, target, filled, attempt };
        let readers = match landing {
            Landing::Recreate | Landing::Swap if !replaces_at_once => traits.readers_of_swapped,
            Landing::Recreate | Landing::Swap | Landing::Truncate => traits.readers_of_emptied,
            _ if load.layout.alters() => traits.readers_of_altered,
            _ => traits.readers,
        };
        let upserts = load.target.write_mode == WriteMode::UpsertNoDelete;
        let bulk = Bulk {
            relation: cx.filled.clone(),
            table: dialect.table(&cx.filled),
            columns: cx.written().cloned().collect(),
            keys: load.layout.keys.iter().chain(&load.layout.unique_key).cloned().collect(),
            is_new: landing.makes_table() && !load.traces,
            detects_duplicates: upserts,
            overrules_table: facts.table.as_ref().is_some_and(|table| table.has_conflict_rule),
            inserts: load.target.method == Method::Insert,
            insists: load.target.method == Method::Bulk,
        };
        let acts_at_once = !route.staged && !landing.makes_table() && (landing != Landing::Keep || upserts);
        let alters_at_once = load.layout.alters() && !route.staged && !traits.ddl_commits;
        let mut script = Self {
            readers,
            schemas: load.table.schema.iter().filter(|_| landing == Landing::Create).cloned().collect(),
            staging: None,
            scratch: Vec::new(),
            prelude: Vec::new(),
            ahead: Vec::new(),
            after: Vec::new(),
            views: Vec::new(),
            owed: None,
            open: Vec::new(),
            bulk,
            streams: 1,
            each_chunk: Vec::new(),
            finish: Vec::new(),
            apply: Vec::new(),
            checks: checks::steps(&cx),
            exclusive: acts_at_once || replaces_at_once || alters_at_once,
            replaces_at_once,
            alters_at_once,
            makes_indexes: !indexes::missing(&cx).is_empty(),
            duplicate_hint: indexes::too_narrow(&cx),
            notices: Vec::new(),
            route,
        };

        let mut table = table::steps(&cx, script.route.staged);
        // A row that breaks a unique index can be found only if that is there first.
        table.create.extend(table.index.drain(..if load.traces { table.index.len() } else { 0 }));
        (script.open, script.apply, script.notices) = (table.create, table.before_merge, table.notices);
        let altering = alter::steps(&cx, &mut script.notices)?;
        if script.route.staged && !landing.makes_table() {
            script.apply.splice(..0, altering);
        } else {
            script.open.extend(altering);
        }
        script.after = table.after_commit;
        if traits.ddl_commits {
            script.ahead = std::mem::take(&mut script.apply);
            // What would refuse one change is looked for before any is made.
            script.ahead.sort_by_key(|step| !matches!(step.role, Role::Refuses(_)));
            script.prelude = script.open.drain(..).chain(table.index.drain(..)).collect();
        }
        if traits.blocks_readers && cx.filled != cx.target {
            // Nobody could list the database's tables while the new one is not committed.
            script.prelude = std::mem::take(&mut script.open);
            script.leaves(cx.filled.clone(), Fate::Settled);
        }
        if traits.ddl_commits && landing.makes_table() {
            script.leaves(cx.filled.clone(), Fate::Settled);
            script.leaves(swap::retired(&cx.filled), Fate::Removed);
            script.owed = Some(cx.filled.clone());
        }
        if script.route.staged {
            // The old table stays until its source has been read.
            script.finish = std::mem::take(&mut script.open);
            let options = match &load.target.staging {
                Staging::Always(options) => options.clone(),
                _ => StagingOptions::default(),
            };
            let (finish, apply) = (script.finish.len(), script.apply.len());
            rows::staged(&cx, &options, &mut script)?;
            let merging = script.each_chunk.iter_mut().chain(&mut script.finish[finish..]);
            for step in merging.chain(&mut script.apply[apply..]).filter(|_| traits.confuses_aliases) {
                step.statement.sql = aliases::lengthened(&step.statement.sql);
            }
        } else {
            // From here on the load holds locks on rows that a rival may need. Between statements it waits for its source,
            // which the server could not tell from a stall.
            let holds_locks = (!landing.makes_table() || replaces_at_once) && !script.bulk.inserts && !load.traces;
            script.open.splice(..0, plain(dialect.limit_stall().filter(|_| holds_locks)));
            // A merge goes direct only into an empty table.
            if !load.overwrites() {
                script.open.extend(rows::clear(&cx, &Scope::replaced(load)?));
            }
        }
        if let Some(pushdown) = &load.pushdown {
            let pull = rows::pull(&cx, pushdown, &script);
            script.open.extend(pull.into_iter().chain(std::mem::take(&mut script.each_chunk)));
        }
        script.finish.extend(table.index);
        script.apply.extend(table.take_over);
        cascades::prevent(&cx, &mut script)?;
        if traits.ddl_commits {
            script.views.extend(facts.remade.after.iter().map(Statement::from));
        }
        if script.may_stream(&cx) {
            script.streams = load.target.write_options.streams.map_or(STREAMS, Into::into);
        }
        Ok(script)
    }

    fn may_stream(&self, cx: &Context<'_>) -> bool {
        // A default may number the rows in their order, or tie the table to the old one's sequence.
        let old = cx.facts.table.iter().flat_map(|table| &table.columns);
        let has_defaults = cx.load.layout.columns.iter().chain(old).any(|column| column.defaulted);
        // The table has the schema's default grants until it gets its name.
        let mut last = cx.facts.replacement.iter().flat_map(|it| &it.after_rename);
        let is_aside = cx.filled != cx.target && !has_defaults && !last.any(|sql| sql.starts_with("REVOKE"));
        let is_plain =
            !self.bulk.inserts && !cx.load.traces && cx.load.pushdown.is_none() && self.each_chunk.is_empty();
        cx.dialect.traits().streaming.is_some() && is_plain && (self.route.staged || is_aside)
    }

    fn leaves(&mut self, table: Relation, fate: Fate) {
        self.scratch.push(Scratch { place: Place::Table(table), fate });
    }

    /// Where to put DDL that only this load sees, and that could wait for the last row.
    fn private(&mut self, cx: &Context<'_>) -> &mut Vec<Step> {
        if cx.dialect.traits().ddl_commits { &mut self.prelude } else { &mut self.finish }
    }

    /// The step that drops a table which is made and used within the load. Where DDL commits, that is left to clean-up.
    fn discard(&mut self, cx: &Context<'_>, table: Relation) -> Option<Step> {
        if cx.dialect.traits().ddl_commits {
            self.leaves(table, Fate::Removed);
            return None;
        }
        Some(Role::Plain.of(format!("DROP TABLE {}", cx.dialect.table(&table))))
    }

    pub fn explain(self, dialect: &dyn Dialect, load: &Load) -> Explanation {
        let text = |steps: Vec<Step>| steps.into_iter().map(|step| step.statement.to_string());
        let types = load.layout.columns.iter().filter_map(|column| column.stored.definition.clone());
        let streams = (self.streams > 1).then(|| format!("-- a large load uses up to {} connections", self.streams));
        let shipped =
            load.target.connection.staging.as_ref().and_then(|_| dialect.copy_files(&self.bulk, &["FILE".into()]));
        let bulk =
            load.pushdown.is_none().then(|| shipped.map_or_else(|| dialect.bulk_text(&self.bulk), |it| it.to_string()));
        let after = [self.each_chunk, self.ahead, self.finish, self.apply, self.checks].into_iter().flat_map(text);
        let replaced = self.owed.as_ref().filter(|_| self.route.landing != Landing::Create).map(swap::retired);
        let rename = self.owed.map(|new| dialect.exchange(&new, &Relation::target(&load.table), replaced.as_ref()));
        let last = rename
            .into_iter()
            .chain(self.views.iter().map(ToString::to_string))
            .chain(self.after.iter().map(|(_, create)| create.to_string()));
        let last = last.map(|statement| format!("{statement} -- after the commit"));
        let counts = load.checks.iter().filter_map(|check| match check {
            Check::MinRows(least) => Some(format!("-- fails with fewer than {}", counted(*least, "row"))),
            _ => None,
        });
        let rejects =
            rejects(&load.target).then(|| format!("{} -- unless it exists", crate::rejects::create(dialect, load)));
        let first = types.chain(text(self.prelude)).chain(text(self.open));
        let statements =
            first.chain(bulk).chain(streams).chain(counts).chain(after).chain(rejects).chain(last).collect();
        let method = match load.pushdown {
            Some(_) => Method::Pushdown,
            None if self.bulk.inserts => Method::Insert,
            None => Method::Bulk,
        };
        let route = if self.route.staged { "staged" } else { "direct" };
        Explanation::new(route, method, self.route.reason, self.readers, statements)
    }
}
