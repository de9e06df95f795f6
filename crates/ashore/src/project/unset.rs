//! The parts of a project that use a variable which is not set. Each fails only when it is needed.

use std::collections::{BTreeMap, HashSet};

use ashore_core::model::{Connection, Files, Input, Model, Target};
use ashore_core::validate::{tables, upstreams};
use ashore_core::{Error, Result};

#[derive(Debug, Clone, Default)]
pub struct Unset {
    pub connections: BTreeMap<String, Error>,
    pub models: BTreeMap<String, Stopped>,
    pub notify: Option<Error>,
}

#[derive(Debug, Clone)]
pub struct Stopped {
    pub error: Error,
    /// A valid model that takes this one's place in a job. That job fails with `error` before it connects.
    pub stand_in: Model,
    /// Whether the variable is not in the target, so that the table is known.
    pub has_table: bool,
}

impl Unset {
    pub fn add(&mut self, model: &Model, error: Error, has_table: bool) {
        let own = &model.target;
        let mut target =
            Target::new(if has_table { own.connection.clone() } else { Connection::new("sqlite:unknown") });
        if has_table {
            target.name.clone_from(&own.name);
            target.schema.clone_from(&own.schema);
            target.catalog.clone_from(&own.catalog);
            target.suffix.clone_from(&own.suffix);
            target.suffix_appendix.clone_from(&own.suffix_appendix);
            target.schema_suffix.clone_from(&own.schema_suffix);
            target.schema_suffix_appendix.clone_from(&own.schema_suffix_appendix);
        }
        let mut stand_in = Model::new(&model.name, Input::Files(Files::new("?")), target);
        stand_in.tags.clone_from(&model.tags);
        stand_in.freshness = model.freshness;
        self.models.insert(model.name.clone(), Stopped { error, stand_in, has_table });
    }

    /// Also stops the models that read a table which cannot be found without the variable.
    pub fn spread(&mut self, models: &[Model]) {
        let hides = |name: &String| {
            let (own, stopped) =
                self.models.iter().find(|(own, _)| name.split('.').next() == Some(own) || name == *own)?;
            let is_copy = models.iter().any(|model| model.name == *own && tables(model).is_some());
            (!stopped.has_table || is_copy).then(|| stopped.error.clone())
        };
        let others = models.iter().filter(|model| !self.models.contains_key(&model.name));
        let readers =
            Vec::from_iter(others.filter_map(|model| Some((model, upstreams(model).iter().find_map(hides)?))));
        readers.into_iter().for_each(|(model, error)| self.add(model, error, true));
    }

    /// Fails with each variable that is not set.
    pub fn check(&self) -> Result<()> {
        let all = self.connections.values().chain(self.models.values().map(|it| &it.error)).chain(&self.notify);
        let mut seen = HashSet::new();
        let each = all.flat_map(|error| [error].into_iter().chain(error.others())).map(Error::alone);
        Error::all(each.filter(|error| seen.insert(error.to_string())))
    }
}
