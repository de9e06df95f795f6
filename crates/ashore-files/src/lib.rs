//! Finds and reads files for ashore: CSV, JSON, Parquet, Arrow IPC and xlsx.

mod compression;
mod content;
mod csv;
mod dated;
mod describe;
mod format;
mod jobs;
mod json;
mod listing;
mod notation;
mod open;
mod projection;
mod remote;
mod settings;
mod source;
mod survey;
mod text;
mod typed;
mod xlsx;

pub use settings::{has_effect, problems};
pub use source::FileSource;
pub use survey::{Usage, is_on_disk};
