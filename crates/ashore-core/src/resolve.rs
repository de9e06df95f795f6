//! Turns a target and a run's suffixes into the names that are really used.

use std::fmt;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::limits::{Defaults, Limits};
use crate::model::{ColumnNames, Connection, Model};
use crate::names::{clean, fit, shown};
use crate::state::Address;
use crate::{Error, Result};

/// The schema of ashore's own tables, before any suffix.
pub const LEDGER_SCHEMA: &str = "z_ashore";

/// The ledger schema of a connection, before any suffix.
pub fn ledger_of(connection: &Connection) -> &str {
    connection.ledger_schema.as_deref().unwrap_or(LEDGER_SCHEMA)
}

/// What a run sets for all of its models.
#[derive(Debug, Clone)]
pub struct Environment {
    pub now: Timestamp,
    /// Overrides a target's own `schema_suffix`.
    pub schema_suffix: Option<String>,
    /// Overrides a target's own `suffix`.
    pub table_suffix: Option<String>,
    /// The staging schema of targets that name none.
    pub staging_schema: Option<String>,
}

/// A model's table, with suffixes and defaults applied. State belongs to one of these.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Resolved {
    pub model: String,
    pub catalog: String,
    /// `None` on a destination without schemas, when the target names none.
    pub schema: Option<String>,
    pub name: String,
    pub ledger_schema: String,
    pub staging_schema: String,
}

impl Resolved {
    pub fn new(model: &Model, environment: &Environment, defaults: &Defaults, limits: &Limits) -> Result<Self> {
        let target = &model.target;
        let mut name = target.name.clone().unwrap_or_else(|| model.name.clone());
        if let Some(suffix) = chosen(&environment.table_suffix, &target.suffix) {
            name = format!("{name}_{suffix}");
            if let Some(pattern) = &target.suffix_appendix {
                name = format!("{name}_{}", stamp(pattern, environment.now)?);
            }
        }

        let mut schema = target.schema.clone().or_else(|| defaults.schema.clone());
        let mut ledger_schema = ledger_of(&target.connection).to_owned();
        if let Some(mut suffix) = schema_suffix(model, environment) {
            if let Some(pattern) = &target.schema_suffix_appendix {
                suffix = format!("{suffix}_{}_", stamp(pattern, environment.now)?);
            }
            schema = Some(format!("{}_{suffix}", schema.as_deref().unwrap_or("main")));
            ledger_schema = fit(&format!("{ledger_schema}_{suffix}"), "", limits.name_bytes);
        }

        let mut staging_schema = match target.staging_schema.as_ref().or(environment.staging_schema.as_ref()) {
            Some(pattern) => pattern.replace("%s", schema.as_deref().unwrap_or("main")),
            None => ledger_schema.clone(),
        };
        if defaults.folds_names {
            for part in [&mut name, &mut ledger_schema, &mut staging_schema].into_iter().chain(&mut schema) {
                *part = part.to_lowercase();
            }
        }
        let chosen_names = [
            ("table", Some(&name)),
            ("schema", schema.as_ref()),
            ("ledger schema", Some(&ledger_schema)),
            ("staging schema", Some(&staging_schema)),
        ];
        for (what, name) in chosen_names {
            if let Some(name) = name.filter(|name| name.len() > limits.name_bytes) {
                let shown = shown(name);
                let bytes = name.len();
                let limit = limits.name_bytes;
                let message =
                    format!("the {what} name {shown} has {bytes} bytes, and {} allows {limit}", limits.product);
                return Err(Error::usage(message).with_hint("shorten the name or its suffix"));
            }
        }
        let is_reserved = |name: &String| name.to_ascii_lowercase().starts_with(LEDGER_SCHEMA);
        if is_reserved(schema.as_ref().unwrap_or(&name))
            || (is_reserved(&name) && schema.as_ref() == Some(&ledger_schema))
        {
            return Err(Error::usage(format!(
                "names that start with {LEDGER_SCHEMA} are kept for ashore's own tables"
            ))
            .with_hint("choose another schema"));
        }
        let catalog = target.catalog.clone().unwrap_or_else(|| defaults.catalog.clone());
        Ok(Self { model: model.name.clone(), catalog, schema, name, ledger_schema, staging_schema })
    }

    /// The table at an address, with only the fields that are needed to find it in a ledger.
    pub fn at(address: &Address) -> Self {
        let Address { ledger_schema, schema, name, model } = address.clone();
        let (catalog, staging_schema) = Default::default();
        Self { model: model.unwrap_or_default(), catalog, schema, name, ledger_schema, staging_schema }
    }

    pub fn address(&self) -> Address {
        let Self { ledger_schema, schema, name, model, .. } = self.clone();
        Address { ledger_schema, schema, name, model: Some(model) }
    }

    /// `catalog.schema.name`.
    pub fn full_name(&self) -> String {
        format!("{}.{self}", self.catalog)
    }
}

impl fmt::Display for Resolved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(schema) = &self.schema {
            write!(f, "{schema}.")?;
        }
        f.write_str(&self.name)
    }
}

/// The cleaned schema suffix that applies to this model, without its stamp.
pub fn schema_suffix(model: &Model, environment: &Environment) -> Option<String> {
    chosen(&environment.schema_suffix, &model.target.schema_suffix)
}

/// The run's suffix, or else the target's own, cleaned. An empty suffix counts as none, since that is how a scheduler
/// passes an unset variable.
fn chosen(run: &Option<String>, own: &Option<String>) -> Option<String> {
    [run, own].into_iter().flatten().find(|suffix| !suffix.is_empty()).map(|suffix| clean(suffix, ColumnNames::Lower))
}

/// The clock, in UTC, written by a `strftime` pattern.
pub fn stamp(pattern: &str, now: Timestamp) -> Result<String> {
    let hint = "write a strftime pattern such as %g%V or %Y%m%d, or null for no stamp";
    match jiff::fmt::strtime::format(pattern, &now.to_zoned_datetime(TimeZone::UTC)) {
        Ok(stamp) if !stamp.is_empty() && !stamp.contains('\0') => Ok(stamp),
        _ => Err(Error::usage(format!("{} is not a pattern for a stamp", shown(pattern))).with_hint(hint)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Files, Input, Target};

    fn resolve(now: &str, change: impl FnOnce(&mut Target)) -> Result<Resolved> {
        let mut model = Model::new("customers", Input::Files(Files::new("x")), Target::new(Connection::new("x:")));
        model.target.schema = Some("warehouse".into());
        change(&mut model.target);
        let now = format!("{now}T12:00:00Z").parse().unwrap();
        let environment = Environment { now, schema_suffix: None, table_suffix: None, staging_schema: None };
        let limits = Limits::new("it", 63, 9);
        Resolved::new(&model, &environment, &Defaults::new("db".into(), None), &limits)
    }

    #[test]
    fn stamps_follow_the_iso_week_year() {
        for (day, stamp) in [("2024-12-30", "2501"), ("2027-01-01", "2653")] {
            let table = resolve(day, |target| target.schema_suffix = Some("PR1".into())).unwrap();
            assert_eq!(table.full_name(), format!("db.warehouse_pr1_{stamp}_.customers"));
            assert_eq!(table.ledger_schema, format!("z_ashore_pr1_{stamp}_"));
        }
    }

    #[test]
    fn a_null_appendix_leaves_the_stamp_out_and_a_table_suffix_takes_one() {
        let table = resolve("2026-04-01", |target| {
            (target.schema_suffix, target.schema_suffix_appendix) = (Some("pr123".into()), None);
            (target.suffix, target.suffix_appendix) = (Some("v2".into()), Some("%g%V".into()));
            target.staging_schema = Some("stg_%s".into());
        })
        .unwrap();
        assert_eq!(table.to_string(), "warehouse_pr123.customers_v2_2614");
        assert_eq!((&*table.ledger_schema, &*table.staging_schema), ("z_ashore_pr123", "stg_warehouse_pr123"));
    }

    #[test]
    fn the_limit_on_names_counts_bytes() {
        assert!(resolve("2026-04-01", |target| target.name = Some("ö".repeat(31))).is_ok());
        assert!(resolve("2026-04-01", |target| target.name = Some("ö".repeat(32))).is_err());
    }
}
