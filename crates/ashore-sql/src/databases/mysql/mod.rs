//! MySQL 8.0.17 and later, and MariaDB 10.6 and later.

mod activity;
mod bulk;
mod cascades;
mod catalog;
mod connect;
mod dialect;
mod driver;
mod feeder;
mod log;
mod reader;
mod replacement;
mod rights;
mod types;
mod validate_values;
mod wire;

pub use connect::MySql;
pub use dialect::MySqlDialect;
