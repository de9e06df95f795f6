//! Puts one file's columns in the order that a load wants.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, NullArray, RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, Field, FieldRef, Schema};
use ashore_core::Result;
use ashore_core::model::ColumnNames;
use ashore_core::names::clean;
use ashore_core::source::{Shape, Wanted};
use ashore_core::types::ColumnType;

use crate::content::Content;

#[derive(Debug)]
pub struct Projection {
    style: ColumnNames,
    /// For each column of the source, its place in a batch, if it has one.
    places: HashMap<String, Option<usize>>,
    pub types: Vec<ColumnType>,
}

impl Projection {
    pub fn new(style: ColumnNames, shape: &Shape, wanted: &[Wanted]) -> Self {
        let mut places: HashMap<_, _> = shape.columns.iter().map(|column| (column.name.clone(), None)).collect();
        places.extend(wanted.iter().enumerate().map(|(at, wanted)| (wanted.name.clone(), Some(at))));
        Self { style, places, types: wanted.iter().map(|wanted| wanted.ty).collect() }
    }

    /// Where this column of the file goes. One that the file did not have when it was described means it has changed.
    pub fn place(&self, spelling: &str, content: &Content) -> Result<Option<usize>> {
        self.places.get(&clean(spelling, self.style)).copied().ok_or_else(|| content.changed())
    }

    /// A batch of these columns, with NULLs for the ones that the file lacks.
    pub fn batch(
        &self,
        rows: usize,
        columns: impl IntoIterator<Item = (Option<usize>, FieldRef, ArrayRef)>,
    ) -> Result<RecordBatch> {
        let lacking = Arc::new(Field::new("", DataType::Null, true));
        let mut fields = vec![lacking; self.types.len()];
        let mut arrays = vec![Arc::new(NullArray::new(rows)) as ArrayRef; self.types.len()];
        for (place, field, array) in columns {
            if let Some(place) = place {
                (fields[place], arrays[place]) = (field, array);
            }
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)?)
    }

    /// A batch of text columns.
    pub fn text_batch(
        &self,
        rows: usize,
        columns: impl IntoIterator<Item = (Option<usize>, ArrayRef)>,
    ) -> Result<RecordBatch> {
        let field = Arc::new(Field::new("", DataType::Utf8, true));
        self.batch(rows, columns.into_iter().map(|(place, array)| (place, field.clone(), array)))
    }
}
