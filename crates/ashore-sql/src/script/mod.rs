//! The statements of one load, worked out before any of them runs. `plan` prints what `run` executes.

pub mod alter;
mod checks;
mod children;
mod deletes;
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
pub mod table;
#[cfg(test)]
#[cfg(all(feature = "duckdb", feature = "mssql", feature = "mysql", feature = "postgres", feature = "sqlite"))]
mod tests;
mod unique;

use ashore_core::destination::{Explanation, TableWrite, WriteOp};
use ashore_core::layout::TableColumn;
use ashore_core::model::{Check, Method};
use ashore_core::system::{Purpose, UPDATED_AT, UPDATED_BY};
use ashore_core::watermark::Scalar;
use ashore_core::window::Axis;
use ashore_core::{Error, Result, counted};

use crate::catalog::{LiveIndex, Relation};
use crate::commit::{Protocol, retired};
use crate::dialect::{Dialect, IndexKind};
use crate::driver::Bulk;
use crate::route::{self, Landing, Route, TableFacts};
use crate::staging::{Attempt, CleanupPolicy, Place, Scratch};
use crate::statement::{Binder, Statement, joined};

pub use scope::Scope;
pub use table::fill_name;

/// The number of connections for a large load, unless `write_options` sets `streams`.
const STREAMS: usize = 2;

/// What the reply to a step means.
#[derive(Debug, Clone)]
pub enum Role {
    Plain,
    /// Tries to take the load's claim.
    Claims,
    /// Inserts the rows of a pushed-down query.
    Pulls,
    Inserts,
    Updates,
    Deletes,
    /// Returns `DmlSyntax::count_inserts` before a merge, which is an `Updates` step that also inserts.
    BeforeMerge,
    /// Returns that count after the merge. The difference is the number of rows that the merge inserted.
    AfterMerge,
    /// Returns the number of rows that are about to be dropped.
    CountsDeleted,
    /// Returns a row if the `Deletes` step after it will delete any. It runs only for a load that has no rows.
    FindsReplaced,
    /// Returns the number of rows in staging, which must equal the number that was written.
    CountsStaged,
    /// Returns a row only if the load must fail with this error. The row's values are appended to the message.
    Guard(Error),
    /// Returns a row for each bad staged row: its number, and then the values to append to this error's message.
    Blames(Error),
    /// As `Guard`, but no values are appended.
    Refuses(Error),
    /// If the database refuses the statement, the load fails with this error instead of the database's.
    Tries(Error),
    /// Always fails. If the cause is a foreign key, the load fails with this error. See
    /// `Dialect::probe_hidden_children`.
    Probes(Error),
    /// Returns a row if the table keeps an old row for now, because another table of the load points at it.
    FindsKeptRows,
    /// Returns the old values of this column in the rows where the load is about to change it.
    Vacates(ashore_core::destination::Followed),
    /// Returns the least and the greatest value of the partition column in the rows that the load matches, as texts.
    /// In later steps, `marker` stands for the condition that the row `t` is between them.
    Prunes {
        marker: String,
        column: TableColumn,
    },
    /// Returns a number of rows. Unless it is 0, the user gets a notice with this text.
    Notes(String),
}

#[derive(Debug, Clone)]
pub struct Step {
    pub statement: Statement,
    pub role: Role,
    /// Whether the statement's last two bound values are the range of staged rows that it reads. Narrowing that range
    /// finds a bad row.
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

pub fn plain<T: Into<Statement>>(statements: impl IntoIterator<Item = T>) -> impl Iterator<Item = Step> {
    statements.into_iter().map(|statement| Role::Plain.of(statement))
}

/// The SQL of one table's load. The lists of steps are declared in the order in which they run.
#[derive(Debug, Clone)]
pub struct Script {
    pub route: Route,
    /// What readers of the table see during the load.
    pub readers: &'static str,
    /// The schemas that must exist first.
    pub schemas: Vec<String>,
    /// The staging table. Its last column is each row's place in the source.
    pub staging: Option<Relation>,
    /// The tables and folders that a failure would leave behind.
    pub scratch: Vec<Scratch>,

    /// Creates the scratch tables. It commits before the load's transaction begins.
    pub prelude: Vec<Step>,
    /// Runs before the first row.
    pub open: Vec<Step>,
    /// Where the rows are sent.
    pub bulk: Bulk,
    /// Where the keys that come without rows are sent. `None` if the load has no use for them.
    pub key_bulk: Option<Bulk>,
    /// The most connections that may send them.
    pub streams: usize,
    /// Runs after each chunk of rows, if they are sent to a table that is emptied as it goes.
    pub each_chunk: Vec<Step>,
    /// DDL on the target that commits at once. It runs when all rows are staged and counted.
    pub early_ddl: Vec<Step>,
    /// The slow work that blocks nobody. It runs after the last row, before the table's head row is locked.
    pub finish: Vec<Step>,
    /// Changes the target, under that lock.
    pub apply: Vec<Step>,
    /// In a joint load, deletes the old rows that other tables pointed at. It runs once all tables have been applied,
    /// children first.
    pub delete_orphans: Vec<Step>,
    /// The user's checks.
    pub checks: Vec<Step>,

    /// The new table, if it gets its name only after the commit.
    pub pending_rename: Option<Relation>,
    /// Makes the views over that table again, once it has its name.
    pub later_views: Vec<Statement>,
    /// The indexes that cannot be made in the transaction, and follow it.
    pub later_indexes: Vec<(LiveIndex, Statement)>,

    /// Whether `open` depends on the rows that it sees, so that any later commit to the table by another load is a
    /// conflict.
    pub exclusive: bool,
    /// Whether `open` already gives the table's name to a new table.
    pub replaces_at_once: bool,
    /// Whether `open` already changes the table's columns.
    pub alters_at_once: bool,
    pub makes_indexes: bool,
    /// The hint for a duplicate key error, if the table has a unique index that is narrower than the load's key.
    pub duplicate_hint: Option<String>,
    pub notices: Vec<String>,
}

/// What the parts of a script are written from.
pub struct Context<'a> {
    pub dialect: &'a dyn Dialect,
    pub protocol: &'static dyn Protocol,
    pub write: &'a TableWrite,
    pub facts: &'a TableFacts,
    pub landing: Landing,
    pub target: Relation,
    /// The table that gets the rows: the target, or the one that will take its name.
    pub filled: Relation,
    pub attempt: &'a Attempt,
}

impl Context<'_> {
    fn is_warehouse(&self) -> bool {
        self.dialect.capabilities().is_warehouse()
    }

    fn list<'n>(&self, names: impl IntoIterator<Item = &'n String>) -> String {
        joined(names, ", ", |name| self.dialect.quote(name))
    }

    fn quoted<'n>(&self, names: impl IntoIterator<Item = &'n String>) -> Vec<String> {
        names.into_iter().map(|name| self.dialect.quote(name)).collect()
    }

    /// True when a row of `table` has the values that `alias` has in these columns.
    pub fn among(&self, alias: &str, columns: &[String], table: &str) -> String {
        self.dialect.among(alias, &self.quoted(columns), table)
    }

    /// A DELETE of the staged rows whose row numbers `select` returns.
    fn delete_places(&self, staging: &str, select: &str) -> String {
        self.dialect.delete_found(staging, &self.quoted([&self.ordinal().name]), select)
    }

    /// The DDL for an index on a staging table, over those of the columns that can be indexed. `None` if there are
    /// none, or if an index would not help.
    fn staging_index(&self, table: &Relation, prefix: &str, mut columns: Vec<&TableColumn>) -> Option<String> {
        columns.retain(|column| {
            self.dialect.capabilities().indexes_staging && self.dialect.can_index(column, IndexKind::Plain)
        });
        let name = self.attempt.name(prefix);
        (!columns.is_empty()).then(|| self.dialect.create_index(table, &name, &columns, IndexKind::Plain))
    }

    fn written(&self) -> impl Iterator<Item = &TableColumn> {
        self.write.layout.written.iter().map(|written| &written.column)
    }

    /// The columns of these names that the load has values for.
    fn sent<'n>(&self, names: impl IntoIterator<Item = &'n String>) -> Vec<&TableColumn> {
        let sent = |name: &String| self.write.layout.sent().map(|it| &it.column).find(|column| column.name == *name);
        names.into_iter().filter_map(sent).collect()
    }

    fn serving(&self, is_meant: impl Fn(Purpose) -> bool) -> Vec<&TableColumn> {
        self.write.layout.written.iter().filter(|it| is_meant(it.purpose)).map(|it| &it.column).collect()
    }

    pub fn as_text<'n>(&self, alias: &str, columns: impl IntoIterator<Item = &'n String>) -> String {
        joined(columns, ", ", |name| self.dialect.text_of(&format!("{alias}.{}", self.dialect.quote(name))))
    }

    /// A step that moves the staged rows `s` into the table. `write` returns its SQL. After binding all of its own
    /// values, `write` must call its second argument, which returns the condition on the range of rows if bad rows are
    /// isolated.
    fn taking(
        &self,
        role: Role,
        write: impl FnOnce(&mut Binder<'_>, &dyn Fn(&mut Binder<'_>) -> Option<String>) -> String,
    ) -> Step {
        let ordinal = self.dialect.quote(&self.ordinal().name);
        // A warehouse refuses no single row.
        let is_ranged = self.write.isolates_bad_rows && !self.is_warehouse();
        let range = |bind: &mut Binder<'_>| {
            is_ranged.then(|| format!("s.{ordinal} >= {} AND s.{ordinal} < {}", bind.count(0u64), bind.count(0u64)))
        };
        Step { is_ranged, ..role.of(Statement::build(self.dialect, |bind| write(bind, &range))) }
    }

    /// The run's time as text in the column's type. `None` unless the column has dates or timestamps.
    fn clock(&self, column: &TableColumn) -> Option<String> {
        let ty = Some(column.stored.ty).filter(|ty| ty.is_moment())?;
        Scalar::parse(&Axis::Time.text(self.write.now), ty).ok().map(|now| now.text)
    }

    /// The run's time, bound as a value of this column.
    fn now(&self, column: &TableColumn, bind: &mut Binder<'_>) -> String {
        bind.typed(&self.clock(column).unwrap_or_else(|| Axis::Time.text(self.write.now)), column.stored.ty)
    }

    /// The assignments to the audit columns of a row that is closed or marked as deleted. It keeps the id of the load
    /// that wrote its values.
    fn touch(&self, bind: &mut Binder<'_>) -> Vec<(String, String)> {
        let Some(author) = &self.write.author else { return Vec::new() };
        let column = |name: &str| self.write.layout.column(name).filter(|column| !column.generated);
        let mut set = Vec::from_iter(column(UPDATED_AT).map(|it| (self.dialect.quote(&it.name), self.now(it, bind))));
        set.extend(column(UPDATED_BY).map(|it| (self.dialect.quote(&it.name), bind.typed(author, it.stored.ty))));
        set
    }

    /// The column that numbers staged rows.
    fn ordinal(&self) -> TableColumn {
        crate::staging::ordinal(self.dialect, self.write)
    }
}

impl Script {
    pub fn new(dialect: &dyn Dialect, write: &TableWrite, facts: &TableFacts, attempt: &Attempt) -> Result<Self> {
        let route = route::choose(dialect, write, facts)?;
        let landing = route.landing;
        let target = Relation::target(&write.table);
        // A replication subscriber knows a table by its name, so a published table is created under its final name.
        let is_copied = dialect.capabilities().is_warehouse() && facts.rebuild.is_some();
        let filled = if is_copied || (landing.makes_table() && !(landing == Landing::Create && facts.is_published)) {
            fill_name(dialect, write, facts.table.is_some(), attempt)
        } else {
            target.clone()
        };
        // The copy has the table's rows, so the load changes it as it would the table.
        let target = if is_copied { filled.clone() } else { target };
        let protocol = dialect.capabilities().commit.protocol();
        let cx = Context { dialect, protocol, write, facts, landing, target, filled, attempt };

        let mut script = Self::without_steps(&cx, route);
        let ddl = protocol.place_table_ddl(&cx, &mut script)?;
        if script.route.staged {
            // The old table stays until its source has been read.
            script.finish = ddl.before_rows;
            script.apply.extend(ddl.first);
            rows::staged(&cx, &mut script)?;
        } else {
            rows::direct(&cx, ddl.before_rows, &mut script)?;
        }
        if let Some(pushdown) = &write.pushdown {
            script.open.extend(rows::pull(&cx, pushdown, &script));
            script.open.append(&mut script.each_chunk);
        }
        script.finish.extend(ddl.after_rows);
        script.last_steps().extend(unique::checks(&cx).into_iter().chain(ddl.last));
        script.checks = checks::steps(&cx);
        script.guard_deletes(&cx)?;
        script.prepare_to_delete(&cx);
        if script.may_stream(&cx) {
            script.streams = write.options.write_options.streams.map_or(STREAMS, Into::into);
        }
        Ok(script)
    }

    fn without_steps(cx: &Context<'_>, route: Route) -> Self {
        let Context { dialect, write, facts, landing, .. } = *cx;
        let capabilities = dialect.capabilities();
        let replaces_at_once = landing.makes_table() && cx.filled == cx.target;
        let readers = match landing {
            Landing::Recreate | Landing::Swap if !replaces_at_once => capabilities.readers_of_swapped,
            Landing::Recreate | Landing::Swap | Landing::Truncate => capabilities.readers_of_emptied,
            _ if write.layout.alters() => capabilities.readers_of_altered,
            _ => capabilities.readers,
        };
        let upserts = write.op == WriteOp::Merge;
        let bulk = Bulk {
            relation: cx.filled.clone(),
            table: dialect.table(&cx.filled),
            columns: cx.written().cloned().collect(),
            keys: write.layout.keys.iter().chain(&write.layout.unique_key).cloned().collect(),
            is_new: landing.makes_table() && !write.isolates_bad_rows,
            detects_duplicates: upserts,
            overrides_conflict_rule: facts.table.as_ref().is_some_and(|table| table.has_conflict_rule),
            inserts: write.options.method == Method::Insert,
            requires_bulk_protocol: write.options.method == Method::Bulk,
            folder: None,
        };
        let acts_at_once = !route.staged && !landing.makes_table() && (landing != Landing::Keep || upserts);
        let alters_at_once =
            write.layout.alters() && !route.staged && cx.protocol.reason_to_stage_alterations().is_none();
        Self {
            route,
            readers,
            schemas: if landing == Landing::Create { Vec::from_iter(write.table.schema.clone()) } else { Vec::new() },
            staging: None,
            scratch: Vec::new(),
            prelude: Vec::new(),
            open: Vec::new(),
            bulk,
            key_bulk: None,
            streams: 1,
            each_chunk: Vec::new(),
            early_ddl: Vec::new(),
            finish: Vec::new(),
            apply: Vec::new(),
            delete_orphans: Vec::new(),
            checks: Vec::new(),
            pending_rename: None,
            later_views: Vec::new(),
            later_indexes: Vec::new(),
            exclusive: acts_at_once || replaces_at_once || alters_at_once,
            replaces_at_once,
            alters_at_once,
            makes_indexes: !indexes::missing(cx).is_empty(),
            duplicate_hint: indexes::too_narrow(cx),
            notices: Vec::new(),
        }
    }

    /// The last list of steps that changes the table's rows.
    fn last_steps(&mut self) -> &mut Vec<Step> {
        if self.delete_orphans.is_empty() { &mut self.apply } else { &mut self.delete_orphans }
    }

    /// Lets the dialect refuse a load that removes rows, where that could reach tables which the role cannot see.
    fn guard_deletes(&mut self, cx: &Context<'_>) -> Result<()> {
        let Some(table) = &cx.facts.table else { return Ok(()) };
        let truncate = cx.dialect.truncate(&cx.dialect.table(&cx.target));
        let deletes = |step: &Step| matches!(step.role, Role::Deletes) || step.statement.sql == truncate;
        let removes_rows =
            cx.landing.makes_table() || self.open.iter().chain(&self.apply).chain(&self.delete_orphans).any(deletes);
        if removes_rows && let Some((probe, error)) = cx.dialect.probe_hidden_children(table, &cx.write.table)? {
            self.prelude.insert(0, Role::Probes(error).of(probe));
        }
        Ok(())
    }

    fn prepare_to_delete(&mut self, cx: &Context<'_>) {
        let has_unique_index = cx.facts.table.iter().flat_map(|table| &table.indexes).any(|index| index.unique);
        let Some(column) = cx.written().next().filter(|_| has_unique_index && !cx.landing.makes_table()) else {
            return;
        };
        let table = cx.dialect.table(&cx.target);
        for steps in [&mut self.open, &mut self.apply] {
            if let Some(at) = steps.iter().position(|step| matches!(step.role, Role::Deletes)) {
                steps.splice(at..at, plain(cx.dialect.prepare_to_delete(&table, &cx.dialect.quote(&column.name))));
            }
        }
    }

    fn may_stream(&self, cx: &Context<'_>) -> bool {
        // A default may number the rows in their order, or tie the table to the old one's sequence.
        let old = cx.facts.table.iter().flat_map(|table| &table.columns);
        let has_defaults = cx.write.layout.columns.iter().chain(old).any(|column| column.defaulted);
        // Until it is renamed, the new table has the schema's default grants, which may be wider than the old table's.
        let mut last = cx.facts.replacement.iter().flat_map(|it| &it.after_rename);
        let has_temporary_name = cx.filled != cx.target && !has_defaults && !last.any(|sql| sql.starts_with("REVOKE"));
        let is_plain = !self.bulk.inserts
            && !cx.write.isolates_bad_rows
            && cx.write.pushdown.is_none()
            && self.each_chunk.is_empty();
        cx.dialect.capabilities().streaming.is_some()
            && is_plain
            && !cx.write.is_joint
            && (self.route.staged || has_temporary_name)
    }

    /// Notes a table that a failure would leave behind.
    pub fn leaves(&mut self, table: Relation, cleanup: CleanupPolicy) {
        self.scratch.push(Scratch { place: Place::Table(table), cleanup });
    }

    pub fn explain(self, dialect: &dyn Dialect, write: &TableWrite) -> Explanation {
        let text = |steps: Vec<Step>| steps.into_iter().map(|step| step.statement.to_string());
        let mut statements: Vec<_> =
            write.layout.columns.iter().filter_map(|column| column.stored.definition.clone()).collect();
        statements.extend(text(self.prelude));
        statements.extend(text(self.open));
        if write.pushdown.is_none() {
            let copy =
                write.options.staged_files.as_ref().and_then(|_| dialect.copy_files(&self.bulk, &["FILE".into()]));
            statements.push(copy.map_or_else(|| dialect.bulk_text(&self.bulk), |copy| copy.to_string()));
        }
        statements.extend(self.key_bulk.iter().map(|bulk| dialect.bulk_text(bulk)));
        if self.streams > 1 {
            statements.push(format!("-- a large load uses up to {} connections", self.streams));
        }
        for check in &write.checks {
            if let Check::MinRows(least) = check {
                statements.push(format!("-- fails with fewer than {}", counted(*least, "row")));
            }
        }
        statements.extend([self.each_chunk, self.early_ddl, self.finish, self.apply].into_iter().flat_map(text));
        if !self.delete_orphans.is_empty() {
            statements.push("-- once the tables that point at this one have their new rows:".to_owned());
        }
        statements.extend([self.delete_orphans, self.checks].into_iter().flat_map(text));
        if write.rejects.is_some() {
            statements.push(format!("{} -- unless it exists", crate::rejects::create(dialect, write)));
        }

        let mut later = Vec::new();
        if let Some(new) = &self.pending_rename {
            let old = (self.route.landing != Landing::Create).then(|| retired(new));
            later.push(dialect.swap_tables(new, &Relation::target(&write.table), old.as_ref()));
        }
        later.extend(self.later_views.iter().map(ToString::to_string));
        later.extend(self.later_indexes.iter().map(|(_, create)| create.to_string()));
        statements.extend(later.into_iter().map(|statement| format!("{statement} -- after the commit")));

        let method = match write.pushdown {
            Some(_) => Method::Pushdown,
            None if self.bulk.inserts => Method::Insert,
            None => Method::Bulk,
        };
        let route = if self.route.staged { "staged" } else { "direct" };
        let mut explanation = Explanation::new(route, method, self.route.reason, self.readers, statements);
        let capabilities = dialect.capabilities();
        let caveats = capabilities.caveat.into_iter().chain(capabilities.commit.protocol().caveat(write));
        explanation.caveats = caveats.map(str::to_owned).collect();
        explanation
    }
}
