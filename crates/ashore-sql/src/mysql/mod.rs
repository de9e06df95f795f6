//! MySQL and MariaDB, as a source.

mod connect;
mod dialect;
mod reader;
mod types;

pub use connect::MySql;
