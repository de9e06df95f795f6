//! `+model` and `model+`, which select a model's upstreams or its downstreams too.

use std::borrow::Cow;

use ashore_core::validate::upstreams;

use super::Project;
use crate::RunOptions;

/// Whether the name is that of this model, or of one of the tables that it stands for.
fn is_of(name: &str, model: &str) -> bool {
    name.strip_prefix(model).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

impl Project {
    /// The options, with each name that has a `+` replaced by the models that it selects.
    pub(super) fn with_relatives<'o>(&self, options: &'o RunOptions) -> Cow<'o, RunOptions> {
        let has_plus = |name: &String| name.trim_matches('+') != name && self.models.iter().all(|it| it.name != *name);
        if !options.models.iter().any(has_plus) {
            return Cow::Borrowed(options);
        }
        let mut all = Vec::new();
        for name in &options.models {
            let own = if has_plus(name) { name.trim_matches('+') } else { name };
            all.push(own.to_owned());
            // The models are in order, so one pass finds every generation.
            if has_plus(name) && name.starts_with('+') {
                let mut found = vec![own.to_owned()];
                for model in self.models.iter().rev() {
                    if found.iter().any(|name| is_of(name, &model.name)) {
                        found.extend(upstreams(model));
                    }
                }
                all.extend(found.into_iter().filter(|name| self.models.iter().any(|it| is_of(name, &it.name))));
            }
            if has_plus(name) && name.ends_with('+') {
                let mut found = vec![own.to_owned()];
                for model in &self.models {
                    let is_read = |name: &String| found.iter().any(|it| is_of(name, it) || is_of(it, name));
                    if upstreams(model).iter().any(is_read) {
                        found.push(model.name.clone());
                    }
                }
                all.extend(found);
            }
        }
        all.sort();
        all.dedup();
        let mut options = options.clone();
        options.models = all;
        Cow::Owned(options)
    }
}
