//! The files of a Delta table's change data feed.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray};
use arrow_schema::{DataType, Field, Schema};
use ashore_core::Result;

use super::Attempt;
use crate::convert::conform;
use crate::merge::Merge;
use crate::read::{pipe, scan};
use crate::table::{DataFile, Features, TableSpec};
use crate::write::Writer;

pub const FOLDER: &str = "_change_data/";

impl Attempt {
    /// Writes every row that the load changes. Readers of the feed then ignore the commit's other files.
    pub(super) fn write_feed(&self, merge: &Merge<'_>) -> Result<Vec<DataFile>> {
        let columns = &self.table_spec.schema;
        let kind = Arc::new(Field::new("_change_type", DataType::Utf8, true));
        let schema = Arc::new(Schema::new(Vec::from_iter(columns.fields().iter().cloned().chain([kind]))));
        let table_spec = TableSpec { schema: schema.clone(), features: Features::default(), ..self.table_spec.clone() };
        let mut writer = Writer::new(self.initial_snapshot.table.clone(), table_spec, self.stop.clone())?;
        writer.subfolder = FOLDER;
        let direct = ("insert", scan(self.direct.clone(), columns.clone(), |_, _| true));
        for (kind, batches) in merge.changes().into_iter().chain([direct]) {
            pipe(batches, |records| {
                let (_, mut arrays, rows) = conform(&records, columns)?.into_parts();
                arrays.push(Arc::new(StringArray::new_repeated(kind, rows)) as ArrayRef);
                writer.write(&RecordBatch::try_new(schema.clone(), arrays)?)
            })?;
        }
        writer.finish()
    }
}
