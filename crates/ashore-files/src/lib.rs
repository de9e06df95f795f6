//! Finds and reads files for ashore: CSV, JSON Lines and Parquet.

mod blocks;
mod content;
mod csv;
mod dated;
mod format;
mod jobs;
mod jsonl;
mod listing;
mod parquet;
mod projection;
mod source;
mod survey;
mod text;

pub use source::FileSource;
