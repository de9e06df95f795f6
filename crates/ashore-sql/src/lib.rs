//! One load protocol and one ledger for every SQL database.
//!
//! A database supplies a [`dialect::Dialect`] (SQL text, types, limits) and a [`driver::Driver`] (the wire). Routes,
//! write modes, staging and the commit are written once, over those two.

pub mod catalog;
mod destination;
pub mod dialect;
pub mod driver;
mod ledger;
mod load;
mod pool;
mod route;
mod script;
mod staging;
pub mod statement;
mod view;

#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(feature = "sqlite")]
pub mod sqlite;

pub use destination::SqlDestination;
