//! A SQL database as a destination.

use std::sync::Arc;

use ashore_core::calendar::Zone;
use ashore_core::destination::*;
use ashore_core::layout::{StoredType, TableColumn};
use ashore_core::model::{Method, Model, Staging, Target, WriteMode};
use ashore_core::names::prefix;
use ashore_core::operate::{Holding, Promotion};
use ashore_core::resolve::Resolved;
use ashore_core::schema::SchemaVersion;
use ashore_core::share::Sharing;
use ashore_core::state::{Address, Amendment, Failure, History};
use ashore_core::types::{ColumnType, TypeName};
use ashore_core::validate::{Problem, reloads_fully};
use ashore_core::window::Window;
use ashore_core::{Error, Result};
use ashore_store::Folder;
use async_trait::async_trait;

use crate::catalog::Relation;
use crate::dialect::Dialect;
use crate::driver::{Access, Bulk, Database, Driver};
use crate::ledger::{Entry, Ledger};
use crate::load::{SqlLoad, laid_out};
use crate::pool::{Pool, locked};
use crate::route::{Facts, replaces_table};
use crate::script::{Scope, Script, fill_name};
use crate::staging::{self, Attempt, Whose};
use crate::statement::{Statement, Value};
use crate::swap::{self, Owed};
use crate::view::{View, has_rows};
use crate::{admin, environments, history, inspect, promote, recreate, views};

/// The result of a future that has a connection in a transaction that only reads.
macro_rules! read {
    ($this:ident, $driver:ident, $work:expr) => {{
        let mut connection = $this.pool.begin(Access::Read).await?;
        let $driver = &mut *connection;
        let result = $work.await;
        $this.pool.give_back(connection).await;
        result
    }};
}

pub struct SqlDestination {
    pub(crate) pool: Arc<Pool>,
}

impl SqlDestination {
    pub fn new(database: impl Database + 'static) -> Self {
        Self { pool: Arc::new(Pool::new(Box::new(database))) }
    }

    fn entry(&self, table: &Resolved) -> Entry {
        Entry::new(self.pool.dialect(), table)
    }
}

/// Asks the database only what this load's script depends on, so that an append needs no right to read the table.
pub(crate) async fn script(
    driver: &mut dyn Driver,
    dialect: &dyn Dialect,
    load: &Load,
    view: &View,
    attempt: &Attempt,
) -> Result<(Script, Facts)> {
    let target = Relation::target(&load.table);
    let mut facts = Facts { table: view.table.clone(), is_made: view.is_made(), ..Facts::default() };
    if let Some(table) = &facts.table {
        if replaces_table(&load.target) && !table.is_view {
            facts.replacement = Some(driver.replacement(&target, &fill_name(dialect, load, true, attempt)).await?);
        } else if load.target.write_mode == WriteMode::UpsertNoDelete
            || load.overwrites()
            || reloads_fully(&load.target)
        {
            facts.has_rows = has_rows(driver, dialect, &target).await?;
        }
    }
    if let Some(replacement) = &facts.replacement {
        facts.remade = views::remake(driver, dialect, replacement, &load.views).await?;
    } else if dialect.traits().views_follow_tables && !load.layout.widened.is_empty() && !load.views.is_empty() {
        // The server itself refuses if another's view reads a column that is widened.
        let over = driver.replacement(&target, &target).await?;
        facts.remade = views::remake(driver, dialect, &over, &load.views).await?;
    }
    let schema = target.schema.as_deref().unwrap_or_default();
    if facts.table.is_none() || facts.replacement.as_ref().is_some_and(|it| it.uncopied.is_empty()) {
        facts.is_published = driver.would_publish(schema, &format!("the new table {}", load.table)).await?;
    }
    if matches!(&load.target.staging, Staging::Always(options) if options.logged.unwrap_or(options.keep_after_apply)) {
        driver.would_publish(&load.table.staging_schema, "each staging table that is logged").await?;
    }
    let is_indexed = facts.table.as_ref().is_some_and(|table| table.indexes.iter().any(|index| !index.primary));
    if dialect.traits().alters_by_copy && is_indexed && !load.layout.widened.is_empty() && facts.replacement.is_none() {
        facts.rebuild = Some(driver.replacement(&target, &target).await?);
    }
    let script = Script::new(dialect, load, &facts, attempt)?;
    if !script.makes_indexes {
        return Ok((script, facts));
    }
    let names = driver.one(dialect.find_names(&target, prefix(&dialect.physical(&target).name, 32))).await?;
    let kept = names.rows.iter().filter(|row| !(row.flag(1) && load.target.recreate_table));
    let parts = recreate::kept(load, &facts).into_iter().filter_map(|part| Some(part.index.clone()?.0));
    facts.taken_names = kept.map(|row| row.text(0)).chain(parts).collect();
    Ok((Script::new(dialect, load, &facts, attempt)?, facts))
}

#[async_trait]
impl Destination for SqlDestination {
    fn limits(&self) -> Limits {
        self.pool.dialect().traits().limits
    }

    fn likely_defaults(&self) -> Defaults {
        self.pool.database.likely_defaults()
    }

    fn quoted(&self, schema: Option<&str>, name: &str) -> String {
        self.pool.dialect().table(&Relation { schema: schema.map(str::to_owned), name: name.to_owned() })
    }

    fn problems(&self, model: &Model) -> Vec<Problem> {
        let (mut problems, product) = (idle_write_options(model, self.limits().product), self.limits().product);
        problems.retain(|it| !(it.key.ends_with(".streams") && self.pool.dialect().traits().streaming.is_some()));
        let (connection, bulk) = (&model.target.connection, Bulk::default());
        let error = connection.staging.as_ref().and_then(|staging| match self.pool.dialect().copy_files(&bulk, &[]) {
            None => Some(idle_staging(product)),
            Some(_) if model.target.method == Method::Insert => Some(
                Error::usage("`method` is `insert`, and the connection has a `staging_url`")
                    .with_hint("remove one of them"),
            ),
            Some(_) => laid_out(staging, [""; 5]).and(Folder::new(&staging.url, None)).err(),
        });
        problems.extend(error.map(|error| Problem { key: "target.connection".to_owned(), error }));
        problems
    }

    fn caveats(&self, load: &Load) -> Vec<String> {
        let traits = self.pool.dialect().traits();
        let alters = traits.ddl_commits && load.layout.alters() && !replaces_table(&load.target);
        let lasting =
            "the columns change just before the commit, and stay changed if a check or a constraint then fails";
        traits.caveat.into_iter().chain(alters.then_some(lasting)).map(str::to_owned).collect()
    }

    fn indexed_type(&self, ty: ColumnType, parts: [usize; 2]) -> Option<StoredType> {
        self.pool.dialect().indexed_type(ty, parts)
    }

    fn as_sharing(&self) -> Option<&dyn Sharing> {
        Some(self)
    }

    async fn has_load(&self, table: &Resolved, load_id: &str) -> Result<bool> {
        let (entry, target) = (self.entry(table), Relation::target(table));
        Ok(read!(self, driver, View::read(driver, &entry, &target, load_id))?.receipt.is_some())
    }

    async fn defaults(&self) -> Result<Defaults> {
        let mut driver = self.pool.take().await?;
        let defaults = driver.defaults().await?;
        self.pool.give_back(driver).await;
        Ok(defaults)
    }

    async fn inspect(&self, table: &Resolved, thorough: bool) -> Result<Snapshot> {
        let (entry, relation) = (self.entry(table), Relation::target(table));
        locked(&self.pool.known).remove(&entry.claim_key(None));
        if thorough {
            return read!(self, driver, inspect::thoroughly(driver, &entry, &relation));
        }
        Ok(read!(self, driver, View::read(driver, &entry, &relation, ""))?.snapshot(&entry))
    }

    async fn published(&self, address: &Address) -> Result<Option<Published>> {
        let table = Resolved::at(address);
        let entry = self.entry(&table);
        let view = read!(self, driver, View::read(driver, &entry, &Relation::target(&table), ""))?;
        let meant = view.live_models().filter(|row| address.model.is_none() || row.model == entry.model);
        let progress: Vec<_> = meant.map(|row| row.progress.clone()).collect();
        let is_there = view.table.is_some() && Owed::of(&view.head).is_none();
        Ok((is_there && !progress.is_empty()).then_some(Published { catalog: view.head.catalog, progress }))
    }

    async fn history(&self, table: &Resolved, most: u64) -> Result<History> {
        read!(self, driver, history::read(driver, &self.entry(table), most))
    }

    async fn schemas(&self, table: &Resolved) -> Result<Vec<SchemaVersion>> {
        read!(self, driver, history::schemas(driver, &self.entry(table)))
    }

    async fn children(&self, table: &Resolved) -> Result<Vec<String>> {
        let keys =
            read!(self, driver, driver.describe(&Relation::target(table)))?.into_iter().flat_map(|it| it.children);
        Ok(keys.filter(|key| !key.is_own).map(|key| self.pool.dialect().table(&key.child)).collect())
    }

    async fn claimed(&self, table: &Resolved, windows: &[Option<Window>]) -> Result<Vec<bool>> {
        let entry = self.entry(table);
        let keys: Vec<_> =
            windows.iter().map(|window| entry.claim_key(*window)).chain([entry.table_claim_key()]).collect();
        let find = self.pool.dialect().find_claims(&keys);
        let held = read!(self, driver, driver.run(find.as_slice()))?.pop().unwrap_or_default().rows;
        let holds = |key: u64| held.iter().any(|row| row.0 == [Value::Integer(key.cast_signed())]);
        let makes_table = |window: &Option<Window>| window.is_none() && holds(entry.table_claim_key());
        Ok(windows
            .iter()
            .map(|window| !held.is_empty() && (holds(entry.claim_key(*window)) || makes_table(window)))
            .collect())
    }

    async fn has_rows_in(&self, table: &Resolved, column: &TableColumn, window: Window, zone: &Zone) -> Result<bool> {
        let (dialect, scope) = (self.pool.dialect(), Scope::of(column, window, zone, true)?);
        let select = Statement::build(dialect, |bind| {
            let (table, holds) = (dialect.table(&Relation::target(table)), scope.holds(dialect, "t", bind));
            dialect.first(&format!("SELECT 1 FROM {table} AS t WHERE {holds}"))
        });
        swap::finish(&self.pool, &self.entry(table), &Relation::target(table)).await?;
        Ok(!read!(self, driver, driver.one(select))?.rows.is_empty())
    }

    async fn stored_type(&self, table: &Resolved, wanted: &TypeName) -> Result<StoredType> {
        let schema = table.schema.as_deref().unwrap_or_default();
        match wanted {
            TypeName::Portable(ty) => Ok(self.pool.dialect().stored_type(*ty)),
            TypeName::Native(name) => read!(self, driver, driver.native_type(name)),
            TypeName::Adopted(native) => read!(self, driver, driver.adopt(native, schema)),
        }
    }

    async fn explain(&self, load: &Load) -> Result<Option<Explanation>> {
        let (dialect, attempt) = (self.pool.dialect(), Attempt::new(&load.run_id));
        read!(self, driver, async {
            let view = View::read(driver, &self.entry(&load.table), &Relation::target(&load.table), &load.id).await?;
            if view.receipt.is_some() {
                return Ok(None);
            } else if Owed::of(&view.head).is_some() {
                return Err(Error::destination(format!("{} has been loaded, and is yet to get its name", load.table))
                    .with_hint("`ashore gc` or the next run gives it that"));
            }
            Ok(Some(script(driver, dialect, load, &view, &attempt).await?.0.explain(dialect, load)))
        })
    }

    async fn begin(&self, load: &Load) -> Result<Begin> {
        SqlLoad::begin(self.pool.clone(), load.clone()).await
    }

    async fn settle(&self, load: &Load) -> Result<Option<Committed>> {
        let (entry, mut driver) = (Entry::new(self.pool.dialect(), &load.table), self.pool.begin(Access::Write).await?);
        let mut receipt = None;
        if entry.ledger.open(&mut *driver).await?.is_some() {
            // The attempt held the head when it sent its commit. Once the lock is ours, that transaction is over.
            let statements: Vec<_> = entry.lock_head().into_iter().chain([entry.select_receipt(&load.id)]).collect();
            receipt = driver.run(&statements).await?.last().and_then(Entry::receipt);
        }
        self.pool.give_back(driver).await;
        Ok(receipt.map(Committed::settled))
    }

    async fn follow_up(&self, table: &Resolved, _target: &Target) -> Result<()> {
        let entry = self.entry(table);
        swap::finish(&self.pool, &entry, &Relation::target(table)).await?;
        locked(&self.pool.setbacks).get(&entry.table_claim_key()).cloned().map_or(Ok(()), Err)
    }

    async fn replace_view(&self, view: &ViewLoad) -> Result<()> {
        admin::replace_view(&self.pool, view).await
    }

    async fn amend(&self, table: &Resolved, run_id: &str, amendment: &Amendment) -> Result<bool> {
        admin::amend(&self.pool, table, run_id, amendment).await
    }

    async fn drop_table(&self, table: &Resolved) -> Result<bool> {
        admin::drop_table(&self.pool, table).await
    }

    async fn promote(&self, promotions: &[Promotion], run_id: &str) -> Result<Vec<String>> {
        promote::all(&self.pool, promotions, run_id).await
    }

    async fn ledgers(&self) -> Result<Vec<String>> {
        let found = read!(self, driver, driver.one(self.pool.dialect().list_ledgers()))?;
        Ok(found.rows.iter().map(|row| row.text(0)).collect())
    }

    async fn holdings(&self, ledger_schema: &str, production: &str) -> Result<Vec<Holding>> {
        let ledger = Ledger { dialect: self.pool.dialect(), schema: ledger_schema.to_owned() };
        let mut all = async { read!(self, driver, environments::holdings(driver, &ledger)) }.await?;
        for holding in all.iter_mut().filter(|holding| holding.is_own) {
            let ledger_schema = production.to_owned();
            let production = Address { ledger_schema, model: None, ..holding.table.address() };
            holding.is_own = self.published(&production).await?.is_none();
        }
        Ok(all)
    }

    async fn drop_ledger(&self, ledger_schema: &str, schemas: &[String]) -> Result<()> {
        let ledger = Ledger { dialect: self.pool.dialect(), schema: ledger_schema.to_owned() };
        environments::drop_ledger(&self.pool, &ledger, schemas).await
    }

    async fn record_failures(&self, table: &Resolved, failures: &[Failure], sets_up: bool) -> Result<()> {
        let entry = self.entry(table);
        if !sets_up && read!(self, driver, entry.ledger.open(driver))?.is_none() {
            return Ok(());
        }
        history::record(&self.pool, &entry, failures).await
    }

    async fn clean(&self, ledger_schema: &str) -> Result<Cleaned> {
        staging::clean(
            &self.pool,
            &Ledger { dialect: self.pool.dialect(), schema: ledger_schema.to_owned() },
            Whose::Any,
        )
        .await
    }

    async fn query(&self, sql: &[String], sink: &mut dyn RowSink) -> Result<()> {
        // The user's SQL may change the session, so its connection is not used again.
        let mut driver = self.pool.take().await?;
        for sql in sql {
            driver.query(sql, sink).await?;
        }
        Ok(())
    }
}
