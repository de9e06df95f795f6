//! Reads a table of a `Memory`.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use ashore_core::Result;
use ashore_core::model::DatabaseRows;
use ashore_core::names::Naming;
use ashore_core::source::{Batch, ColumnStats, Depth, Item, Origin, ReadRequest, Shape, Source, Wanted};
use ashore_core::state::Cursor;
use ashore_core::types::ColumnType;
use ashore_core::window::Axis;
use async_trait::async_trait;
use futures_util::stream::{self, BoxStream, StreamExt};

use super::{Memory, Row};
use crate::SourceSpec;

pub struct MemorySource {
    memory: Memory,
    table: String,
    naming: Naming,
}

impl MemorySource {
    pub fn new(spec: &SourceSpec<'_>) -> Self {
        let DatabaseRows::Table(table) = &spec.input.rows else { panic!("a memory has no SQL") };
        Self { memory: Memory::at(&spec.input.connection), table: table.clone(), naming: spec.model.transform.naming() }
    }

    fn rows(&self) -> Vec<Row> {
        self.memory.lock().source.get(&self.table).cloned().unwrap_or_default()
    }
}

#[async_trait]
impl Source for MemorySource {
    async fn describe(&self, _request: &ReadRequest, _depth: Depth) -> Result<Shape> {
        let mut shape = Shape::default();
        let columns = ["id", "value"].map(|name| (name.to_owned(), Some(ColumnType::BigInt)));
        shape.add(&self.table, true, self.naming, columns)?;
        Ok(shape)
    }

    /// It ignores the request's filter, since a source may give more rows than are asked for.
    fn read(&self, request: &ReadRequest, _: &Shape, columns: &[Wanted], _: &str) -> BoxStream<'static, Result<Item>> {
        let rows = self.rows();
        let skipped = request.after.as_ref().map_or(0, |position| position.parse().unwrap());
        let column = |wanted: &Wanted| {
            let values = rows[skipped..].iter().map(|(id, value)| if wanted.name == "id" { *id } else { *value });
            (wanted.name.clone(), Arc::new(Int64Array::from_iter_values(values)) as ArrayRef)
        };
        let records = RecordBatch::try_from_iter(columns.iter().map(column)).unwrap();
        let origin = Origin::Rows(self.table.as_str().into(), skipped as u64);
        let mut items = vec![Item::Batch(Batch { records, origin, bytes: 0 })];
        if self.has_positions() && self.table != "log_without_end" {
            items.push(Item::Position(rows.len().to_string()));
        }
        stream::iter(items).map(Ok).boxed()
    }

    fn has_positions(&self) -> bool {
        self.table.starts_with("log")
    }

    async fn acknowledge(&self, cursor: Cursor<'_>) -> Result<()> {
        if let Cursor::Position(position) = cursor {
            self.memory.lock().acknowledged.push(position.to_owned());
        }
        Ok(())
    }

    /// Windows and watermarks are of `id`.
    async fn column_stats(&self, _column: &str, _axis: Axis, _counts: bool) -> Result<ColumnStats> {
        Ok(ColumnStats { nulls: 0, greatest: self.rows().iter().map(|(id, _)| *id).max() })
    }
}
