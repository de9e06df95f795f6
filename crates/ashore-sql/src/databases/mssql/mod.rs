//! SQL Server 2016 and later, and Azure SQL.

mod ado;
mod bulk;
mod catalog;
mod connect;
mod dialect;
mod driver;
mod reader;
mod sign_in;
mod types;
mod wire;

pub use connect::MsSql;
pub use dialect::MsSqlDialect;
