//! SQLite, compiled in.

mod bulk;
mod catalog;
mod connect;
mod decimals;
mod dialect;
mod driver;
mod reader;
mod renamer;
mod types;

pub use connect::Sqlite;
pub use dialect::SqliteDialect;
