//! Identifies a model's source, regardless of the credentials used to reach it.

use std::path::Path;
use std::time::UNIX_EPOCH;

use ashore_core::model::{Connection, DatabaseInput, DatabaseRows, Input};
use ashore_core::names::{stable_hash, table_name};
use ashore_core::secret::redact;
use ashore_core::state::{DatabaseIdentity, Lineage, SourceIdentity};
use ashore_core::{Error, Result};
use ashore_sql::source::Address;

use super::Job;
use crate::connectors;
use crate::planner::definition;

/// The prefix of the name that the Python package gives to a function passed in by a program.
const UNNAMED: &str = "__given__:";

/// Does not resolve symbolic links: a link that is pointed at each new snapshot stands for one source.
fn absolute(path: &Path) -> String {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned()).to_string_lossy().into_owned()
}

fn has_same_address(a: &Connection, b: &Connection) -> bool {
    let real = |connection| {
        let (Some(Address::File(path)), own) = (connectors::address(connection), address(connection)) else {
            return address(connection);
        };
        path.canonicalize().ok().map(|path| absolute(&path)).or(own)
    };
    real(a).is_some() && real(a) == real(b)
}

pub(super) fn address(connection: &Connection) -> Option<String> {
    Some(match connectors::address(connection)? {
        Address::Server(address) => address,
        Address::File(path) => absolute(&path),
    })
}

/// An identity that survives a rename: the inode number and the creation time. The inode number alone is not enough,
/// since that of a deleted file is reused.
#[cfg(unix)]
fn file_instance(path: &Path) -> Option<String> {
    use std::os::unix::fs::MetadataExt;
    let metadata = path.metadata().ok()?;
    Some(format!("{} {}", metadata.ino(), metadata.created().ok()?.duration_since(UNIX_EPOCH).ok()?.as_nanos()))
}

#[cfg(not(unix))]
fn file_instance(_path: &Path) -> Option<String> {
    None
}

impl Job<'_> {
    fn database_identity(&self, input: &DatabaseInput) -> DatabaseIdentity {
        let own = &input.connection;
        let target = &self.request.model.target.connection;
        let file = connectors::address(own).and_then(|it| if let Address::File(path) = it { Some(path) } else { None });
        let relative = file.as_ref().zip(own.base.as_ref()).and_then(|(path, base)| path.strip_prefix(base).ok());
        let table = match &input.rows {
            DatabaseRows::Table(name) => table_name(name).ok(),
            DatabaseRows::Location(location) => Some((None, location.clone())),
            _ => None,
        };
        let usual = connectors::destination(own).ok().and_then(|it| it.catalog().likely_defaults().schema);
        DatabaseIdentity {
            address: address(own).unwrap_or_default(),
            relative_path: relative.map(|path| path.to_string_lossy().into_owned()),
            instance: file.as_deref().and_then(file_instance),
            is_destination: has_same_address(own, target),
            table: table.map(|(schema, name)| match schema.filter(|schema| Some(schema) != usual.as_ref()) {
                Some(schema) => format!("{schema}.{name}"),
                None => name,
            }),
        }
    }

    /// The model's current source and definition. It contacts no server, so `add_instance` must add a server's
    /// instance.
    pub(super) fn own_lineage(&self) -> Lineage {
        let model = self.request.original.unwrap_or(self.request.model);
        let source = match &model.source {
            Input::Files(files) if !files.is_stdin() => {
                let path = files.base.clone().unwrap_or_default().join(&files.path);
                let is_remote = path.to_string_lossy().contains("://");
                let path = if is_remote { redact(&path.to_string_lossy()) } else { absolute(&path) };
                SourceIdentity::Files { path_hash: format!("{:016x}", stable_hash(&path)) }
            }
            Input::Function(function) if !function.is_given => {
                SourceIdentity::Function { name: Some(function.name.clone()).filter(|it| !it.starts_with(UNNAMED)) }
            }
            Input::Api(input) => {
                // A path may have a secret in it.
                let name = |url: url::Url| {
                    format!(
                        "{} (path {:04x})",
                        url.origin().ascii_serialization(),
                        stable_hash(url.path().trim_end_matches('/')) >> 48
                    )
                };
                SourceIdentity::Function { name: ashore_store::web::parse(&input.connection.url).ok().map(name) }
            }
            Input::Singer(input) => {
                SourceIdentity::Function { name: Some(format!("the tap's stream {}", input.stream)) }
            }
            Input::Database(input) => SourceIdentity::Database(self.database_identity(input)),
            _ => SourceIdentity::Stream,
        };
        let table = |name: &str| {
            let upstream = self.project.iter().find(|model| model.name == name);
            upstream.and_then(|model| model.target.name.clone()).unwrap_or_else(|| name.to_owned())
        };
        Lineage { source, definition: definition(model, &table) }
    }

    /// Adds the source server's instance id to the lineage. The server is asked once a run.
    pub(super) async fn add_instance(&mut self, lineage: &mut Lineage) -> Result<()> {
        if let SourceIdentity::Database(identity @ DatabaseIdentity { instance: None, .. }) = &mut lineage.source {
            if self.instance.is_none() {
                self.instance = Some(self.source.instance().await?);
            }
            identity.instance = self.instance.clone().flatten();
        }
        Ok(())
    }

    /// Fails if the source table is the target, even if the two are reached by different URLs.
    pub(super) async fn refuse_own_table(&self, usual_schema: Option<String>) -> Result<()> {
        let model = self.request.model;
        let limits = self.destination.limits();
        let Input::Database(DatabaseInput { connection, rows: DatabaseRows::Table(name), .. }) = &model.source else {
            return Ok(());
        };
        let (schema, name) = table_name(name)?;
        let target = &model.target.connection;
        let is_same = |a: &str, b: &str| a == b || (!limits.case_sensitive && a.eq_ignore_ascii_case(b));
        let mut usual_schema = usual_schema;
        if !is_same(&name, &self.table.name) {
            return Ok(());
        } else if !connectors::same_database(connection, target) {
            if !is_one_database(connection, target).await {
                return Ok(());
            }
            // Another user may have another default schema.
            usual_schema = connectors::destination(connection)?.catalog().defaults().await?.schema;
        }
        match is_same(&self.destination.catalog().quoted(schema.or(usual_schema).as_deref(), &name), &self.name(None)) {
            true => Err(Error::usage(format!("{} is both the source and the target", self.table))
                .with_hint("name another table")),
            false => Ok(()),
        }
    }
}

/// Whether two connections reach the same database. A server that does not answer gives `false`, and fails the load
/// later.
async fn is_one_database(a: &Connection, b: &Connection) -> bool {
    if has_same_address(a, b) {
        return true;
    }
    let instance = async |connection: &Connection| connectors::instance(connection).await.ok().flatten();
    connectors::may_be_same(a, b)
        && match instance(a).await {
            Some(own) => Some(own) == instance(b).await,
            None => false,
        }
}
