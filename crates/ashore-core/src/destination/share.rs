//! A load that several writers feed. Each writer stages its rows separately, and one commit applies the rows of the
//! writers that it is given.

use std::time::Duration;

use async_trait::async_trait;

use arrow_array::RecordBatch;

use super::TableWrite;
use crate::layout::Layout;
use crate::names::{listed, stable_hash};
use crate::resolve::Resolved;
use crate::{Error, Result};

/// How long staged rows are safe from clean-up after the last writer has started.
pub const LEASE: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug, Clone)]
pub struct Share {
    /// A unique id of letters and digits.
    pub id: String,
    /// The most writers that may be at work at a time.
    pub most_writers: Option<u32>,
    /// Set only for the commit: the id and the row count of each writer whose rows are to be applied.
    pub parts: Option<Vec<(i64, u64)>>,
}

impl Share {
    pub fn of(write: &TableWrite) -> Result<&Self> {
        write.share.as_ref().ok_or_else(|| Error::internal("a load that is not shared got a writer"))
    }

    /// The total row count of `parts`.
    pub fn rows(&self) -> u64 {
        self.parts.iter().flatten().map(|(_, rows)| rows).sum()
    }
}

/// What a destination needs for several writers. The commit is an ordinary load whose `Share::parts` is set.
#[async_trait]
pub trait Sharing: Send + Sync {
    /// Makes the place where the writers stage.
    async fn open_share(&self, write: &TableWrite) -> Result<()>;

    /// Starts one writer's attempt. The id `writer` is new for each attempt.
    async fn begin_part(&self, write: &TableWrite, writer: i64) -> Result<Box<dyn OpenPart>>;

    /// Removes what has been staged, except anything that a commit may have made part of the table.
    async fn release_share(&self, table: &Resolved, id: &str) -> Result<()>;
}

/// One writer's attempt. Dropping it abandons it.
#[async_trait]
pub trait OpenPart: Send {
    /// As `Transaction::write`. A row that the destination refuses is an error.
    async fn write(&mut self, records: RecordBatch) -> Result<()>;

    /// Makes the staged rows durable, so that they outlast the writer's process.
    async fn finish(self: Box<Self>) -> Result<()>;
}

/// A hash that is equal for two layouts that send the same columns in the same types.
pub fn fingerprint(layout: &Layout) -> u64 {
    stable_hash(&format!("{:?}", Vec::from_iter(layout.sent().map(|it| (&it.column.name, it.column.stored.ty)))))
}

/// The error for different rows of one key that tie for newest. The caller appends the key's values.
pub fn tie(write: &TableWrite) -> Error {
    let key = listed(&write.layout.unique_key);
    Error::bad_row(format!("several writers have no order, and rows that differ tie for newest with this {key}"))
        .with_hint("deduplicate the rows first, or set `latest_data_columns` to columns that tell them apart")
}

/// The error for staging that has another number of rows than the writers wrote.
pub fn lost(held: u64, written: u64) -> Error {
    Error::destination(format!("staging holds {held} rows of the writers, and they wrote {written}"))
        .with_hint("a server crash or a clean-up has taken them; run again")
}

/// The error for a shared load whose staging no longer exists.
pub fn gone() -> Error {
    Error::destination("the load's staging is gone")
        .with_hint("the load has ended, or its lease has run out; run again")
}
