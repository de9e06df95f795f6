//! Postgres 13 and later.

mod bulk;
mod catalog;
mod connect;
mod decode;
mod dialect;
mod driver;
mod grants;
mod legacy_certificate;
mod log;
mod passfile;
mod pending;
mod publications;
mod reader;
mod renamer;
mod routine;
mod tls;
mod types;
mod user_types;
mod wire;

pub use connect::Postgres;
pub use dialect::PostgresDialect;
