//! Postgres 13 and later.

mod bulk;
mod catalog;
mod connect;
mod dialect;
mod driver;
mod tls;
mod types;

pub use connect::Postgres;
pub use dialect::PostgresDialect;
