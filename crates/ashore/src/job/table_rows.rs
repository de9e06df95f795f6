//! Reads a model's own table as a source, in the types that a load sends.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray, new_null_array};
use arrow_schema::{DataType, Field};
use arrow_select::filter::filter_record_batch;
use ashore_core::Result;
use ashore_core::destination::{TableWrite, WriteOp};
use ashore_core::row_filter::{Marker, RowFilter, WindowRule};
use ashore_core::source::{Depth, Filter, Item, ReadRequest, Source, Wanted};
use ashore_core::system::IS_CURRENT;
use ashore_core::types::ColumnType;
use ashore_core::value::cast::cast;
use ashore_core::value::text::value_text;
use ashore_core::watermark::Scalar;
use ashore_core::window::Window;
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};

use super::Job;
use crate::connectors;

/// Casts the array to `ty`, or to text if some value does not fit. No load wrote such a value, so it must compare as
/// different.
fn in_type(array: &ArrayRef, field: &Field, ty: ColumnType) -> ArrayRef {
    let one = |row| match cast(&array.slice(row, 1), field, ty, false) {
        Ok(value) => value_text(&value, 0),
        Err(_) => value_text(array, row),
    };
    cast(array, field, ty, false).unwrap_or_else(|_| Arc::new(StringArray::from_iter((0..array.len()).map(one))))
}

impl Job<'_> {
    pub fn own_table(&self) -> Result<Box<dyn Source>> {
        connectors::loaded_table(&self.request.model.target.connection, self.table.schema.as_deref(), &self.table.name)
    }

    /// Reads the table's rows in `window`, or else those from the watermark value `from` on, or else all rows.
    pub async fn read_range(
        &self,
        write: &TableWrite,
        window: Option<Window>,
        from: Option<Scalar>,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let layout = &write.layout;
        let zone = write.zone.clone();
        let window = window.zip(layout.scope_column.clone());
        let from = from.zip(layout.watermark.first().cloned());
        let (filter, column) = match (window, from) {
            (Some((window, column)), _) => {
                (Filter::Windows { column: column.clone(), windows: vec![window], zone, with_nulls: false }, column)
            }
            (None, Some((from, column))) => (Filter::Newer(vec![(column.clone(), from)]), column),
            (None, None) => return self.read_table(write, Filter::All).await,
        };
        let batches = self.read_table(write, filter.clone()).await?;
        let exact = move |records: Result<RecordBatch>| {
            let records = records?;
            let mut row_filter = RowFilter::default();
            let at = records.schema_ref().index_of(&column)?;
            match filter.clone() {
                Filter::Windows { windows, zone, .. } => {
                    row_filter.window =
                        Some(WindowRule { at, window: windows[0], zone, strict: false, refuses_nulls: false });
                }
                Filter::Newer(bounds) => {
                    let marker = |(_, from): (_, Scalar)| Marker { at, ty: from.ty, from: Some(from), now: 0 };
                    row_filter.markers.extend(bounds.into_iter().map(marker));
                }
                Filter::All => {}
            }
            match row_filter.apply(&records) {
                Ok((Some(kept), _)) => Ok(filter_record_batch(&records, &kept)?),
                _ => Ok(records),
            }
        };
        Ok(batches.map(exact).boxed())
    }

    /// Reads the table's rows, with the columns that the load writes. A column that the load would add is NULL.
    pub async fn read_table(
        &self,
        write: &TableWrite,
        filter: Filter,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let layout = &write.layout;
        let source = self.own_table()?;
        let written = layout.written.iter().filter(|it| !layout.added.contains(&it.column.name));
        let mut wanted = Vec::from_iter(written.map(|it| (it.column.name.clone(), it.column.stored.ty, it.verbatim)));
        if write.op == WriteOp::Scd2 && wanted.iter().all(|(name, ..)| name != IS_CURRENT) {
            wanted.push((IS_CURRENT.to_owned(), ColumnType::Boolean, false));
        }
        let columns = Vec::from_iter(wanted.iter().map(|(name, ty, _)| Wanted::value(name, *ty)));
        let lacking = Vec::from_iter(layout.added.iter().filter(|name| layout.position(name).is_some()).cloned());
        let read_request = ReadRequest { filter, ..ReadRequest::default() };
        let items =
            source.read(&read_request, &source.describe(&read_request, Depth::Names).await?, &columns, &write.label());
        let typed = move |item| {
            let Item::Batch(batch) = item else { return Ok(None) };
            let own = wanted.iter().zip(batch.records.schema_ref().fields()).zip(batch.records.columns());
            let own = own.map(|(((name, ty, is_verbatim), field), array)| {
                (name, if *is_verbatim { array.clone() } else { in_type(array, field, *ty) })
            });
            let rows = batch.records.num_rows();
            let nulls = lacking.iter().map(|name| (name, new_null_array(&DataType::Utf8, rows)));
            let all = own.chain(nulls).map(|(name, array)| (Field::new(name, array.data_type().clone(), true), array));
            ashore_core::batches::records(rows, all).map(Some)
        };
        Ok(items.try_filter_map(move |item| std::future::ready(typed(item))).boxed())
    }
}
