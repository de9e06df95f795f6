//! One model with its connectors: finds what is due, and turns a piece of it into a load.

mod check_connection;
mod column_checks;
mod deletes;
mod due;
mod file_windows;
mod guards;
mod history;
mod identity;
mod inference;
mod late;
mod layout;
mod marks;
mod migration;
mod plan;
mod prepare;
mod privacy;
mod reconcile;
mod replica;
mod reset;
mod revisions;
mod schema;
mod sorter;
mod spooled;
mod status;
mod steps;
mod table_rows;
mod upstream;

use std::collections::HashMap;
use std::sync::Arc;

use ashore_core::destination::share::Share;
use ashore_core::destination::{Defaults, Destination};
use ashore_core::model::{Caller, Materialization, Model};
use ashore_core::modes::{is_queryable, load_id};
use ashore_core::names::{listed, shown};
use ashore_core::resolve::{Environment, Resolved};
use ashore_core::secret::masked;
use ashore_core::source::{ColumnStats, Listing, Source};
use ashore_core::state::{FileMark, Lineage};
use ashore_core::template::Template;
use ashore_core::validate::query;
use ashore_core::window::{Ranges, Window};
use ashore_core::{Error, Result, new_id};
use ashore_sql::source::SharedSnapshot;
pub use guards::doubles_repeats;
pub use inference::{Assumptions, InferenceState};
use marks::Reach;
pub use plan::Planned;
pub use prepare::WritePlan;
pub use replica::{of_source, position_in};
pub use revisions::is_incremental;
use spooled::Spooled;
pub use upstream::{Readiness, Upstream};

use crate::connectors;
use crate::nested::{ListStore, with_lists};
use crate::planner::{Request, Rescan, TransactionHorizon};

pub struct Job<'a> {
    pub request: Request<'a>,
    pub source: Box<dyn Source>,
    /// Under `child_tables`, the lists that the source has taken out of its rows.
    pub lists: Arc<ListStore>,
    pub destination: Arc<dyn Destination>,
    /// Without the destination's defaults until `connect` has been called.
    pub table: Resolved,
    pub environment: Environment,
    pub run_id: String,
    /// The job's share of the memory limit.
    pub memory: usize,
    pub upstreams: Vec<Upstream<'a>>,
    /// The project's models.
    pub project: &'a [Model],
    /// The models that read this model's table by windows or by a watermark, directly or not.
    pub downstreams: Vec<&'a Model>,
    /// The views that read this model's table, directly or through other views, each with its upstreams.
    pub views: Vec<(&'a Model, Vec<Upstream<'a>>)>,
    /// The range of the last plan's windows.
    pub range: Option<Window>,
    /// Whether the model's query reads tables that the plan has yet to build, so that the source cannot be queried.
    awaits_upstream_tables: bool,
    /// Whether the job is only planned and not run, so that no attempt will show which types are too narrow.
    is_planned: bool,
    /// Whether the job only looks for a refusal, for `status`. It then reads no source except local files.
    is_status: bool,
    /// Whether the source's rows are only compared with the table's, and not loaded.
    pub is_verified: bool,
    /// The other fully reloaded models that foreign keys tie this one to, so that none commits without the others.
    pub tied_to: Vec<String>,
    /// Whether the job's next load commits together with those of other tables.
    pub is_joint: bool,
    /// The snapshot of the source that the job shares with the other tables of its copy.
    pub snapshot: Option<SharedSnapshot>,
    /// Set if the model reads its source's log.
    replica: Option<replica::Replica>,
    /// The other tables that are read from the same log.
    pub siblings: Vec<&'a Model>,
    /// Whether the table has been altered for the source's columns, as they were last described.
    has_migrated: bool,
    /// Whether a migration may have changed rows that are loaded, so that all must be read again.
    pub must_reread: bool,
    /// Whether a row without a watermark is bad.
    pub needs_watermarks: bool,
    /// An error that is known before the job starts, and that will fail it.
    pub obstacle: Option<Error>,
    /// For `status`, why the source could not say what the model needs of it. The model then has a placeholder key.
    pub source_error: Option<Error>,
    /// The source's statistics for the window column, fetched once a run.
    column_stats: Option<ColumnStats>,
    /// The rows of a source that cannot be asked for one window.
    pub spooled: Option<Spooled>,
    /// Set if the job is for a load that several writers feed.
    pub shared: Option<Shared>,
    /// The lineage that the job's loads store, as of the last plan.
    pub lineage: Option<Lineage>,
    /// The instance id of the source's server. `None` until it has been asked, and `Some(None)` if it has no id.
    instance: Option<Option<String>>,
    /// Whether the run has accepted a table that had changed.
    has_accepted: bool,
    /// Whether other models load the table too.
    is_shared: bool,
    /// The listing made when the state was last reconciled, kept until a plan takes it.
    listing: Option<Listing>,
    /// How many of the model's marks the next plan fetches.
    reach: Reach,
    /// If the last plan had only the marks that relate to its files, the hashes of those files.
    searched: Option<Vec<String>>,
    needs_all_marks: bool,
    /// The marks that the listed files had at the last plan, by their paths.
    marks: HashMap<String, FileMark>,
    /// Maps each file content that the table has, or that the run has read, to the path that it came from.
    contents: HashMap<(String, String), String>,
    horizon: TransactionHorizon,
    /// Set if an upstream has changed rows behind the watermark.
    rescan: Option<Rescan>,
    /// The upstreams' changes that a model without windows passes on.
    pub inherited: Ranges,
    /// Whether the source's rows with NULL in the window column have been dealt with.
    pub has_met_nulls: bool,
    /// What the user should know of changes to the state.
    pub notices: Vec<String>,
}

/// What the writers of one load and its commit must agree on.
#[derive(Clone)]
pub struct Shared {
    pub load_id: String,
    pub share: Share,
    /// The fingerprint of the columns that the writers send. `None` while the load is being begun.
    pub fingerprint: Option<u64>,
    /// Whether the load had been committed before it was begun, so that the writers have staged nothing.
    pub is_done: bool,
    /// The number of rows that the writers' transform has dropped.
    pub left_out: u64,
}

pub fn done_already(load_id: &str) -> String {
    format!("the load {} has been applied before", shown(load_id))
}

impl<'a> Job<'a> {
    pub fn new(
        mut request: Request<'a>,
        destination: Arc<dyn Destination>,
        environment: &Environment,
        run_id: &str,
        memory: usize,
        caller: Option<&Caller>,
    ) -> Result<Self> {
        let source = connectors::source(request.model, &|_| String::new(), caller)?;
        request.has_positions = source.has_positions();
        if request.has_positions && (request.model.watermark.is_some() || request.model.windows.is_some()) {
            let error = Error::usage("the source keeps its own position, so it takes no watermark and no windows");
            return Err(error.with_hint("remove them").context(&request.model.name));
        }
        let lists = Arc::<ListStore>::default();
        Ok(Self {
            source: with_lists(source, request.model, &lists),
            lists,
            table: Resolved::new(request.model, environment, &Defaults::default(), &destination.limits())?,
            needs_watermarks: request.appends(),
            request,
            destination,
            environment: environment.clone(),
            run_id: run_id.to_owned(),
            memory,
            upstreams: Vec::new(),
            range: None,
            awaits_upstream_tables: false,
            is_planned: false,
            tied_to: Vec::new(),
            is_joint: false,
            snapshot: None,
            replica: None,
            siblings: Vec::new(),
            has_migrated: false,
            must_reread: false,
            obstacle: None,
            source_error: None,
            column_stats: None,
            spooled: None,
            shared: None,
            project: &[],
            downstreams: Vec::new(),
            views: Vec::new(),
            is_status: false,
            is_verified: false,
            lineage: None,
            instance: None,
            has_accepted: false,
            is_shared: false,
            listing: None,
            reach: Reach::All,
            searched: None,
            needs_all_marks: false,
            marks: HashMap::new(),
            contents: HashMap::new(),
            horizon: TransactionHorizon::Clear,
            rescan: None,
            inherited: Ranges::default(),
            has_met_nulls: false,
            notices: Vec::new(),
        })
    }

    pub fn is_view(&self) -> bool {
        self.request.model.materialization == Materialization::View
    }

    /// Whether the source is a database or a function. Either can be asked for a range of rows.
    pub fn is_database(&self) -> bool {
        is_queryable(self.request.model)
    }

    /// Finds the table's full name.
    pub async fn locate(&mut self) -> Result<()> {
        self.obstacle.clone().map_or(Ok(()), Err)?;
        let model = self.request.model;
        let limits = self.destination.limits();
        let defaults = self.destination.catalog().defaults().await?;
        self.table = Resolved::new(model, &self.environment, &defaults, &limits)?;
        self.refuse_own_table(defaults.schema).await
    }

    /// Finds the names of the table and of its upstreams.
    pub async fn connect(&mut self) -> Result<()> {
        let model = self.request.model;
        self.locate().await?;
        for upstream in &mut self.upstreams {
            upstream.locate(model, &self.environment).await?;
        }
        let is_read = |it: &&Upstream<'_>| query(model).is_some_and(|query| query.refs().any(|name| name == it.name));
        if let Some(read) = self.upstreams.iter().filter(is_read).find(|it| it.own.is_some() && self.is_view()) {
            return Err(Error::usage(format!(
                "a view of production's {} could write to it, and keep it from being replaced",
                read.name
            ))
            .with_hint("select that model too, or leave the view out, so that production's is read"));
        }
        match &self.snapshot {
            _ if self.replica.is_some() || model.source.database().is_none() => {}
            Some(snapshot) => self.source = Box::new(connectors::table_source(model)?.sharing(snapshot.clone())),
            None => {
                self.source = with_lists(connectors::source(model, &|name| self.name(name), None)?, model, &self.lists)
            }
        }
        if let Some((input, parent)) = model.source.api().and_then(|input| Some((input, input.parent_model()?))) {
            let table = self.upstreams.iter().find(|it| it.name == parent).and_then(Upstream::table);
            let table = table.ok_or_else(|| {
                Error::usage(format!("`for_each` names {}, which is no model of the project", shown(parent)))
            })??;
            self.source = with_lists(ashore_api::rest_source(model, input, Some(table))?, model, &self.lists);
        }
        Ok(())
    }

    /// The quoted table name for the `ref` with this name, or for `this` if there is none.
    fn name(&self, name: Option<&str>) -> String {
        match self.upstreams.iter().find(|upstream| Some(&*upstream.name) == name) {
            Some(upstream) => upstream.quoted(),
            None => self.destination.catalog().quoted(self.table.schema.as_deref(), &self.table.name),
        }
    }

    /// Hides the values of the variables in the model's SQL, and in the SQL of the views that a load may recreate,
    /// and the values of private columns.
    pub fn masked(&self, text: &str) -> String {
        masked(
            &ashore_core::privacy::message(self.request.model, text),
            self.views.iter().map(|(view, _)| *view).chain([self.request.model]).flat_map(|model| &model.masks),
        )
    }

    pub fn hook(&self, sql: &str) -> Result<String> {
        Template::named(sql, |name| self.name(name))
    }

    /// Like `hook`, for SQL that may write. A `ref` never resolves to production's table.
    pub fn own_hook(&self, sql: &str) -> Result<String> {
        let own = |name: Option<&str>| self.upstreams.iter().find(|it| Some(&*it.name) == name)?.own.clone();
        Template::named(sql, |name| own(name).unwrap_or_else(|| self.name(name)))
    }

    /// A notice that names the upstreams which are read from production. `None` if there are none.
    pub fn deferred(&self) -> Option<String> {
        let names = listed(self.upstreams.iter().filter(|it| it.own.is_some()).map(|it| &it.name));
        (!names.is_empty()).then(|| format!("reads production for {names}"))
    }

    pub fn view_sql(&self) -> String {
        query(self.request.model).unwrap_or_default().with_names(|name| self.name(name)).sql(|_| String::new())
    }

    /// The id that the user gave the load, or a new one.
    pub fn load_id(&self) -> String {
        let shared = self.shared.as_ref().map(|shared| &*shared.load_id);
        shared.or(load_id(self.request.model)).map_or_else(new_id, str::to_owned)
    }

    pub fn can_reread(&self) -> bool {
        self.shared.is_some() || self.spooled.as_ref().is_some_and(Spooled::is_whole) || self.source.can_reread()
    }
}
