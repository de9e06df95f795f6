//! ashore's own tables, and the statements that read and write them.

use std::collections::BTreeMap;

use ashore_core::destination::{Committed, Load};
use ashore_core::resolve::Resolved;
use ashore_core::state::{FileMark, Receipt, Rows};
use ashore_core::types::ColumnType;
use ashore_core::window::Coverage;
use ashore_core::{Error, Result};

use crate::catalog::Relation;
use crate::dialect::Dialect;
use crate::driver::Driver;
use crate::statement::{Binder, Reply, Row, Statement, joined};

/// Format N is what the first N of these leave. One that has been released is never edited.
const MIGRATIONS: [fn(&Ledger) -> Vec<String>; 1] = [first_format];

fn first_format(ledger: &Ledger) -> Vec<String> {
    let column = |ty| format!("{} NOT NULL", ledger.dialect.stored_type(ty).native);
    let (text, integer) = (column(ColumnType::TEXT), column(ColumnType::BigInt));
    let now = format!("{} DEFAULT ({})", column(ColumnType::TimestampTz(6)), ledger.dialect.traits().clock);
    let table = format!("schema_name {text}, table_name {text}");
    let create = |name, columns: String| format!("CREATE TABLE {} ({columns})", ledger.table(name));
    vec![
        create(FORMAT, format!("version {integer} PRIMARY KEY")),
        create(
            "tables",
            format!(
                "{table}, catalog_name {text}, version {integer}, table_identity {text}, inferred_types {text}, \
                 PRIMARY KEY (schema_name, table_name)"
            ),
        ),
        create(
            "models",
            format!(
                "{table}, model {text}, version {integer}, coverage {text}, PRIMARY KEY (schema_name, table_name, model)"
            ),
        ),
        create(
            "files",
            format!(
                "{table}, model {text}, path {text}, location {text}, bytes {integer}, hash {text}, records {integer}, \
                 windowed {integer}, load_id {text}, PRIMARY KEY (schema_name, table_name, model, path)"
            ),
        ),
        create(
            "receipts",
            format!(
                "{table}, model {text}, load_id {text}, named {integer}, run_id {text}, version {integer}, covered {text}, \
                 rows_read {integer}, rows_inserted {integer}, rows_updated {integer}, rows_deleted {integer}, \
                 rows_rejected {integer}, committed_at {now}, PRIMARY KEY (schema_name, table_name, model, load_id)"
            ),
        ),
        create(
            "attempts",
            format!(
                "attempt_id {text} PRIMARY KEY, {table}, model {text}, load_id {text}, staging_schema {text}, \
                 staging_table {text}, kept {integer}, started_at {now}"
            ),
        ),
    ]
}

const FORMAT: &str = "ledger_format";

#[derive(Clone)]
pub struct Ledger {
    pub dialect: &'static dyn Dialect,
    pub schema: String,
}

/// A ledger that exists.
#[derive(Debug, Clone)]
pub struct Opened {
    /// Changes when the database is restored from a dump, as the identity of every table does.
    pub epoch: String,
    format: usize,
}

impl Opened {
    pub fn is_current(&self) -> bool {
        self.format == MIGRATIONS.len()
    }
}

impl Ledger {
    pub fn table(&self, name: &str) -> String {
        self.dialect.table(&Relation::new(&self.schema, name))
    }

    pub async fn open(&self, driver: &mut dyn Driver) -> Result<Option<Opened>> {
        let found = driver.one(self.dialect.find_table(&Relation::new(&self.schema, FORMAT))).await?;
        let Some(epoch) = found.rows.first().map(|row| row.text(0)) else { return Ok(None) };
        let format = driver.one(format!("SELECT max(version) FROM {}", self.table(FORMAT)).into()).await?.count();
        match usize::try_from(format) {
            Ok(format) if format <= MIGRATIONS.len() => Ok(Some(Opened { epoch, format })),
            _ => {
                let (schema, known) = (&self.schema, MIGRATIONS.len());
                let message =
                    format!("the ledger in {schema} has format {format}, and this ashore knows up to {known}");
                Err(Error::destination(message).with_hint("upgrade ashore"))
            }
        }
    }

    /// Creates the ledger or brings it to the current format. The caller holds the set-up lock.
    pub async fn migrate(&self, driver: &mut dyn Driver) -> Result<()> {
        let done = self.open(driver).await?.map_or(0, |opened| opened.format);
        for (number, migration) in (1..).zip(MIGRATIONS).skip(done) {
            let record = format!("INSERT INTO {} (version) VALUES ({number})", self.table(FORMAT));
            driver.run(&migration(self).into_iter().chain([record]).map(Statement::from).collect::<Vec<_>>()).await?;
        }
        Ok(())
    }
}

/// A table's row in the ledger. Locking it is what orders the commits to that table.
#[derive(Debug, Clone, Default)]
pub struct Head {
    /// Counts the commits.
    pub version: u64,
    /// `EPOCH:IDENTITY`, as of the last commit.
    pub identity: String,
    /// The columns whose types ashore chose, with those types.
    pub inferred: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Default)]
pub struct ModelRow {
    pub model: String,
    /// The head's version at the model's last commit.
    pub version: u64,
    pub coverage: Coverage,
    pub has_files: bool,
}

/// The ledger's rows for one model and table.
#[derive(Clone)]
pub struct Entry {
    pub ledger: Ledger,
    schema: String,
    table: String,
    pub model: String,
}

impl Entry {
    pub fn new(dialect: &'static dyn Dialect, table: &Resolved) -> Self {
        // Two spellings of one table must not have two states.
        let folded =
            |name: &str| if dialect.traits().limits.case_sensitive { name.into() } else { name.to_ascii_lowercase() };
        let physical = dialect.physical(&Relation::target(table));
        Self {
            ledger: Ledger { dialect, schema: table.ledger_schema.clone() },
            schema: folded(&physical.schema.unwrap_or_default()),
            table: folded(&physical.name),
            model: folded(&table.model),
        }
    }

    /// The key of the claim on the model's loads, or on the whole table.
    pub fn claim_key(&self, whole_table: bool) -> u64 {
        let model = if whole_table { "" } else { &self.model };
        ashore_core::names::stable_hash(&["ashore", &self.schema, &self.table, model].join("\0"))
    }

    pub fn statement(&self, write: impl FnOnce(&mut Binder<'_>) -> String) -> Statement {
        Statement::build(self.ledger.dialect, write)
    }

    fn of_table(&self, bind: &mut Binder<'_>) -> String {
        format!("schema_name = {} AND table_name = {}", bind.text(&self.schema), bind.text(&self.table))
    }

    fn of_model(&self, bind: &mut Binder<'_>) -> String {
        format!("{} AND model = {}", self.of_table(bind), bind.text(&self.model))
    }

    /// The values of `schema_name, table_name, model`.
    pub fn key(&self, bind: &mut Binder<'_>) -> String {
        joined([&self.schema, &self.table, &self.model], ", ", |part| bind.text(part))
    }

    /// Also waits for a first commit that is still in flight, since the row it inserts conflicts with this one.
    pub fn lock_head(&self) -> Vec<Statement> {
        let lock = self.statement(|bind| {
            let (tables, schema, table) = (self.ledger.table("tables"), bind.text(&self.schema), bind.text(&self.table));
            format!(
                "INSERT INTO {tables} AS h (schema_name, table_name, catalog_name, version, table_identity, inferred_types) \
                 VALUES ({schema}, {table}, '', 0, '', '{{}}') \
                 ON CONFLICT (schema_name, table_name) DO UPDATE SET version = h.version"
            )
        });
        self.ledger.dialect.limit_stall().into_iter().chain([lock]).collect()
    }

    pub fn select_head(&self) -> Statement {
        let tables = self.ledger.table("tables");
        self.statement(|bind| {
            format!("SELECT version, table_identity, inferred_types FROM {tables} WHERE {}", self.of_table(bind))
        })
    }

    pub fn head(&self, reply: &Reply) -> Result<Head> {
        let Some(row) = reply.rows.first() else { return Ok(Head::default()) };
        Ok(Head { version: row.count(0), identity: row.text(1), inferred: self.json(row, 2)? })
    }

    pub fn select_models(&self) -> Statement {
        let (models, files) = (self.ledger.table("models"), self.ledger.table("files"));
        self.statement(|bind| {
            format!(
                "SELECT model, version, coverage, (SELECT 1 FROM {files} f WHERE f.schema_name = m.schema_name \
                 AND f.table_name = m.table_name AND f.model = m.model LIMIT 1) FROM {models} m WHERE {}",
                self.of_table(bind)
            )
        })
    }

    pub fn models(&self, reply: &Reply) -> Result<Vec<ModelRow>> {
        let model = |row: &Row| {
            Ok(ModelRow {
                model: row.text(0),
                version: row.count(1),
                coverage: self.json(row, 2)?,
                has_files: row.flag(3),
            })
        };
        reply.rows.iter().map(model).collect()
    }

    fn json<T: serde::de::DeserializeOwned>(&self, row: &Row, at: usize) -> Result<T> {
        serde_json::from_str(&row.text(at))
            .map_err(|error| Error::destination(format!("the ledger in {} is damaged: {error}", self.ledger.schema)))
    }

    pub async fn files(&self, driver: &mut dyn Driver) -> Result<Vec<FileMark>> {
        let files = self.ledger.table("files");
        let select = self.statement(|bind| {
            format!("SELECT path, location, bytes, hash, records, windowed FROM {files} WHERE {}", self.of_model(bind))
        });
        let mark = |row: &Row| FileMark {
            path: row.text(0),
            location: row.text(1),
            bytes: row.count(2),
            hash: row.text(3),
            records: row.count(4),
            windowed: row.flag(5),
        };
        Ok(driver.one(select).await?.rows.iter().map(mark).collect())
    }

    pub fn select_receipt(&self, load_id: &str) -> Statement {
        self.statement(|bind| {
            let (receipts, model, load_id) = (self.ledger.table("receipts"), self.of_model(bind), bind.text(load_id));
            format!(
                "SELECT version, rows_read, rows_inserted, rows_updated, rows_deleted, rows_rejected FROM {receipts} \
                 WHERE {model} AND load_id = {load_id}"
            )
        })
    }

    pub fn receipt(reply: &Reply) -> Option<Committed> {
        let (row, mut rows) = (reply.rows.first()?, Rows::default());
        [rows.read, rows.inserted, rows.updated, rows.deleted, rows.rejected] = [1, 2, 3, 4, 5].map(|at| row.count(at));
        Some(Committed { rows, version: row.count(0) })
    }

    /// Forgets what every model had loaded into a table that was dropped.
    pub fn void(&self) -> [Statement; 3] {
        ["models", "files", "receipts"].map(|name| {
            self.statement(|bind| format!("DELETE FROM {} WHERE {}", self.ledger.table(name), self.of_table(bind)))
        })
    }

    /// Everything that a commit writes to the ledger. `head` is the new one.
    pub fn record(&self, load: &Load, receipt: &Receipt, rows: Rows, head: &Head) -> Vec<Statement> {
        let table = |name| self.ledger.table(name);
        let json = |value: serde_json::Value| value.to_string();
        let mut statements = vec![
            self.statement(|bind| {
                let (catalog, version) = (bind.text(&load.table.catalog), bind.count(head.version));
                let (identity, inferred) =
                    (bind.text(&head.identity), bind.text(json(serde_json::json!(head.inferred))));
                format!(
                    "UPDATE {} SET catalog_name = {catalog}, version = {version}, table_identity = {identity}, \
                     inferred_types = {inferred} WHERE {}",
                    table("tables"),
                    self.of_table(bind)
                )
            }),
            self.statement(|bind| {
                let (key, version) = (self.key(bind), bind.count(head.version));
                format!(
                    "INSERT INTO {} (schema_name, table_name, model, version, coverage) VALUES ({key}, {version}, {}) \
                     ON CONFLICT (schema_name, table_name, model) \
                     DO UPDATE SET version = excluded.version, coverage = excluded.coverage",
                    table("models"),
                    bind.text(json(serde_json::json!(receipt.coverage)))
                )
            }),
            self.statement(|bind| {
                let covered = serde_json::json!({
                    "write_mode": load.target.write_mode.to_string(),
                    "full_reload": ashore_core::validate::reloads_fully(&load.target),
                    "window": load.window,
                    "files": receipt.files.len(),
                });
                let (key, texts) = (self.key(bind), [load.id.clone(), load.run_id.clone(), json(covered)]);
                let texts = joined(texts, ", ", |text| bind.text(text));
                let counts = [load.is_named.into(), head.version, rows.read, rows.inserted, rows.updated, rows.deleted, rows.rejected];
                format!(
                    "INSERT INTO {} (schema_name, table_name, model, load_id, run_id, covered, named, version, rows_read, \
                     rows_inserted, rows_updated, rows_deleted, rows_rejected) VALUES ({key}, {texts}, {})",
                    table("receipts"),
                    joined(counts, ", ", |count| bind.count(count))
                )
            }),
        ];
        if receipt.resets {
            // A load that was given an id is state too. Other receipts are history, and may still be needed to settle a commit.
            statements.insert(
                0,
                self.statement(|bind| {
                    format!("DELETE FROM {} WHERE {} AND named = 1", table("receipts"), self.of_model(bind))
                }),
            );
            statements
                .push(self.statement(|bind| format!("DELETE FROM {} WHERE {}", table("files"), self.of_model(bind))));
        }
        statements.extend(receipt.files.chunks(100).map(|marks| self.record_files(marks, &load.id)));
        statements
    }

    fn record_files(&self, marks: &[FileMark], load_id: &str) -> Statement {
        let changing = ["location", "hash", "load_id", "bytes", "records", "windowed"];
        self.statement(|bind| {
            let rows = joined(marks, ", ", |mark| {
                let (key, texts) = (self.key(bind), [&mark.path, &mark.location, &mark.hash, load_id]);
                let texts = joined(texts, ", ", |text| bind.text(text));
                let counts = joined([mark.bytes, mark.records, mark.windowed.into()], ", ", |count| bind.count(count));
                format!("({key}, {texts}, {counts})")
            });
            format!(
                "INSERT INTO {} (schema_name, table_name, model, path, {}) VALUES {rows} \
                 ON CONFLICT (schema_name, table_name, model, path) DO UPDATE SET {}",
                self.ledger.table("files"),
                changing.join(", "),
                joined(changing, ", ", |column| format!("{column} = excluded.{column}"))
            )
        })
    }
}
