//! The tables that a model reads or waits for, and the windows that they are ready for.

use std::collections::HashMap;
use std::sync::Arc;

use ashore_core::Result;
use ashore_core::destination::{Defaults, Destination, ProjectView};
use ashore_core::model::Model;
use ashore_core::modes::reloads_fully;
use ashore_core::names::{dotted, listed};
use ashore_core::resolve::{Environment, Resolved, schema_suffix};
use ashore_core::schedule::begin_of;
use ashore_core::state::{Address, Availability, Progress};
use ashore_core::validate::query;
use ashore_core::window::{Ranges, Window};

use super::{Job, Planned};

#[derive(Clone)]
pub struct Upstream<'a> {
    /// The name as it is written in the model's SQL or in its `upstream` setting.
    pub name: String,
    /// `None` for another project's table.
    model: Option<&'a Model>,
    /// Whether the upstream is part of this run.
    is_selected: bool,
    /// The destinations that may hold the upstream's ledger, the likeliest first.
    destinations: Vec<Arc<dyn Destination>>,
    found: Option<(Arc<dyn Destination>, Address)>,
    /// Whether production's table stands in if the run's environment has none.
    pub defers: bool,
    /// The table's quoted name in the run's environment. Set only if production's table stands in for it.
    pub(super) own: Option<String>,
}

impl<'a> Upstream<'a> {
    pub fn new(
        name: String,
        model: Option<&'a Model>,
        is_selected: bool,
        destinations: Vec<Arc<dyn Destination>>,
    ) -> Self {
        Self { name, model, is_selected, destinations, found: None, defers: false, own: None }
    }

    /// The catalog in the name of another project's table.
    fn catalog(&self) -> Option<String> {
        dotted(&self.name).into_iter().next().filter(|_| self.model.is_none())
    }

    /// Finds the upstream's table. Under a table suffix, it takes the suffixed table only if that has been built or is
    /// about to be.
    pub(super) async fn locate(&mut self, downstream: &Model, environment: &Environment) -> Result<()> {
        let mut model = self.model.unwrap_or(downstream).clone();
        if self.model.is_none() {
            let mut parts = dotted(&self.name).split_off(1);
            model.target.name = parts.pop();
            model.target.schema = parts.pop();
            model.target.suffix = None;
        }
        if !self.look(&model, environment).await? && self.defers {
            let name = self.quoted();
            let own = self.found.take();
            let production = Environment { schema_suffix: None, table_suffix: None, ..environment.clone() };
            // The target's own suffix is production's, unless it is also the run's.
            let is_named =
                schema_suffix(&model, &production).is_some_and(|it| Some(it) != schema_suffix(&model, environment));
            let mut is_found = is_named && self.look(&model, &production).await?;
            model.target.schema_suffix = None;
            is_found = is_found || self.look(&model, &production).await?;
            if is_found {
                self.own = Some(name);
            } else {
                self.found = own;
            }
        }
        Ok(())
    }

    /// Sets `found` to the upstream's table in this environment. Returns whether that table has been built, or is about
    /// to be.
    async fn look(&mut self, model: &Model, environment: &Environment) -> Result<bool> {
        let unsuffixed = Environment { table_suffix: None, ..environment.clone() };
        let has_suffix = environment.table_suffix.as_ref().is_some_and(|suffix| !suffix.is_empty());
        let mut fallback = None;
        for destination in &self.destinations {
            let defaults =
                if self.model.is_some() { destination.catalog().defaults().await? } else { Defaults::default() };
            for environment in [environment, &unsuffixed].into_iter().skip(usize::from(!has_suffix)) {
                let table = Resolved::new(model, environment, &defaults, &destination.limits())?;
                let address = Address { model: self.model.map(|model| model.name.clone()), ..table.address() };
                let is_meant = self.is_selected
                    || destination
                        .catalog()
                        .published(&address)
                        .await?
                        .is_some_and(|it| self.catalog().is_none_or(|own| own == it.catalog));
                if is_meant {
                    self.found = Some((destination.clone(), address));
                    return Ok(true);
                } else if environment.table_suffix.is_none() {
                    fallback.get_or_insert((destination.clone(), address));
                }
            }
        }
        self.found = fallback;
        Ok(false)
    }

    /// The table as a source. `None` for another project's.
    pub(super) fn table(&self) -> Option<Result<Box<dyn ashore_core::source::Source>>> {
        let (_, at) = self.found.as_ref()?;
        Some(crate::connectors::loaded_table(&self.model?.target.connection, at.schema.as_deref(), &at.name))
    }

    pub(super) fn quoted(&self) -> String {
        self.found
            .as_ref()
            .map(|(destination, at)| destination.catalog().quoted(at.schema.as_deref(), &at.name))
            .unwrap_or_default()
    }
}

/// What each upstream is ready for. Its entry is `None` until it has been loaded, and then a list of range sets: it is
/// ready for a window that lies inside all of them.
#[derive(Debug, Default)]
pub struct Readiness {
    upstreams: Vec<(String, Option<Vec<Ranges>>)>,
    /// On each axis, the first range that an upstream lacks before its last window.
    pub gaps: Vec<Window>,
    /// The progress of each model that loads an upstream table, keyed by the table's name.
    pub progress: Vec<(String, Progress)>,
}

fn first_gap(ready: &Ranges, begin: Option<i64>) -> Option<Window> {
    let first = ready.iter().next()?;
    let last = ready.iter().next_back()?;
    ready.gaps(Window::new(last.axis, begin.unwrap_or(first.since), last.until)?).iter().next()
}

impl Readiness {
    /// The upstreams that a load must wait for. `window` is `None` for a load that has no window.
    pub fn blockers(&self, window: Option<Window>) -> impl Iterator<Item = &String> {
        // Windows of time say nothing about windows of integers.
        let allows = move |ranges: &Ranges| {
            window.is_none_or(|it| ranges.covers(it) || ranges.iter().any(|own| own.axis != it.axis))
        };
        self.upstreams
            .iter()
            .filter(move |(_, ready)| !ready.as_ref().is_some_and(|all| all.iter().all(allows)))
            .map(|(name, _)| name)
    }

    /// The upstreams are ready for the windows inside all of these.
    pub fn ready(&self) -> Vec<Ranges> {
        let mut all: Vec<Ranges> = Vec::new();
        for ranges in self.upstreams.iter().flat_map(|(_, ready)| ready.iter().flatten()) {
            if !all.contains(ranges) {
                all.push(ranges.clone());
            }
        }
        all
    }

    pub fn blocks(&self, window: Option<Window>) -> bool {
        self.blockers(window).next().is_some()
    }

    pub fn notice(&self, window: Option<Window>) -> String {
        let from = window.map(|window| format!(", from {window}")).unwrap_or_default();
        format!("waiting for {}{from}", listed(self.blockers(window)))
    }
}

impl Job<'_> {
    /// Finds what the upstreams are ready for. `planned` has what the earlier models of a plan would load.
    pub async fn readiness(&self, planned: &HashMap<String, Planned>) -> Result<Readiness> {
        let mut readiness = Readiness::default();
        for upstream in &self.upstreams {
            let Some((destination, address)) = &upstream.found else { continue };
            let mut ready = Some(Vec::new());
            let mut queue = vec![address.clone()];
            let mut seen = Vec::new();
            // The project may have changed the upstream's `begin` since its last load.
            let mut own_begin = upstream.model.and_then(begin_of);
            let mut gaps = Vec::new();
            while let Some(address) = queue.pop() {
                let begin = own_begin.take();
                if let Some(planned) = address.model.as_ref().and_then(|model| planned.get(model)) {
                    gaps.extend(planned.iter().filter_map(|ranges| first_gap(ranges, begin)));
                    if let Some(all) = &mut ready {
                        all.extend(planned.clone());
                    }
                    continue;
                }
                let catalog = upstream.catalog().filter(|_| seen.is_empty());
                let published = destination
                    .catalog()
                    .published(&address)
                    .await?
                    .filter(|it| catalog.is_none_or(|own| own == it.catalog));
                if published.is_none() {
                    ready = None;
                }
                let table = Resolved::at(&address).to_string();
                seen.push(address);
                for (at, progress) in published.into_iter().flat_map(|published| published.progress).enumerate() {
                    readiness
                        .progress
                        .push((if at == 0 { table.clone() } else { format!("{table} {at}") }, progress.clone()));
                    let ranges = match progress.availability {
                        Some(Availability::Coverage) => vec![progress.windows.coverage],
                        Some(Availability::Within(all)) => all,
                        Some(Availability::Upstreams(under)) => {
                            queue.extend(under.into_iter().filter(|it| !seen.contains(it)));
                            continue;
                        }
                        None => {
                            ready = None;
                            continue;
                        }
                    };
                    gaps.extend(ranges.iter().filter_map(|ranges| first_gap(ranges, begin.or(progress.windows.begin))));
                    gaps.extend(progress.lacked);
                    if let Some(all) = &mut ready {
                        all.extend(ranges);
                    }
                }
            }
            readiness.upstreams.push(match gaps.iter().find(|gap| ready.is_some() && self.would_pass(**gap)) {
                Some(gap) => (format!("{} to fill its gap {gap}", upstream.name), None),
                None => (upstream.name.clone(), ready),
            });
            readiness.gaps.extend(gaps);
        }
        readiness.gaps.sort_by_key(|gap| (gap.axis, gap.since));
        readiness.gaps.dedup_by_key(|gap| gap.axis);
        Ok(readiness)
    }

    /// Whether this model reads by a watermark, or by windows on another axis than the gap's. It would then move past
    /// the gap, and never read the rows that later fill it.
    fn would_pass(&self, gap: Window) -> bool {
        let model = self.request.model;
        let is_across = self.request.schedule.as_ref().and_then(|it| it.axis).is_some_and(|axis| axis != gap.axis);
        let moves_on = (model.watermark.is_some() || is_across) && model.state && !reloads_fully(&model.target);
        moves_on && self.is_database() && self.request.replay.is_none()
    }

    /// See `TableWrite::views`.
    pub async fn project_views(&self) -> Result<Vec<ProjectView>> {
        let mut all = Vec::new();
        for (model, upstreams) in &self.views {
            let defaults = self.destination.catalog().defaults().await?;
            let mut upstreams = upstreams.clone();
            let table = Resolved::new(model, &self.environment, &defaults, &self.destination.limits())?;
            for upstream in &mut upstreams {
                upstream.locate(model, &self.environment).await?;
            }
            let name = |name: Option<&str>| match upstreams.iter().find(|upstream| Some(&*upstream.name) == name) {
                Some(upstream) => upstream.quoted(),
                None => self.destination.catalog().quoted(table.schema.as_deref(), &table.name),
            };
            let sql = query(model).unwrap_or_default().with_names(name).sql(|_| String::new());
            all.push(ProjectView { table, sql });
        }
        Ok(all)
    }

    /// The addresses of the upstreams in the same destination. A view's own ledger can answer only for those.
    pub fn addresses(&self) -> Vec<Address> {
        let found = self.upstreams.iter().filter_map(|upstream| upstream.found.as_ref());
        found
            .filter(|(destination, _)| Arc::ptr_eq(destination, &self.destination))
            .map(|(_, address)| address.clone())
            .collect()
    }
}
