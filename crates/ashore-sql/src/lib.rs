//! One load protocol and one ledger for every SQL database.
//!
//! A database supplies a [`dialect::Dialect`] (SQL text, types, limits) and a [`driver::Driver`] (the wire). Routes,
//! write modes, staging and the commit are written once, over those two. To be a source it needs only a
//! [`syntax::Syntax`] and a [`source::Reader`].

mod admin;
pub mod catalog;
mod destination;
pub mod dialect;
pub mod driver;
mod environments;
mod history;
mod inspect;
mod ledger;
mod load;
pub mod phrases;
mod pool;
pub mod promote;
mod recreate;
mod rejects;
mod route;
mod script;
mod setup;
mod share;
pub mod source;
mod staging;
pub mod statement;
mod swap;
pub mod syntax;
pub mod tables;
#[cfg(any(feature = "adbc", feature = "mssql", feature = "mysql", feature = "postgres"))]
mod url;
pub mod values;
mod view;
mod views;
pub mod wait;
mod watched;

#[cfg(feature = "adbc")]
pub mod adbc;
#[cfg(feature = "duckdb")]
pub mod duckdb;
#[cfg(feature = "mssql")]
pub mod mssql;
#[cfg(feature = "mysql")]
pub mod mysql;
#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(feature = "sqlite")]
pub mod sqlite;

pub use destination::SqlDestination;
