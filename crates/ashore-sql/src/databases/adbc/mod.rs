//! Any database that has an ADBC driver, as a source. The driver is loaded at run time.

mod source;
pub(crate) mod wire;

pub use source::Adbc;
