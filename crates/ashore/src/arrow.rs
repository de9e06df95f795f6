//! The calling program's Arrow batches as a source.

use std::sync::Arc;

use arrow_array::{ArrayRef, NullArray, RecordBatch};
use arrow_schema::{DataType, Field, Schema};
use ashore_core::batches::pieces;
use ashore_core::model::ArrowInput;
use ashore_core::names::{Naming, clean};
use ashore_core::source::{
    Aspect, Batch, Depth, Folders, Item, Listing, Origin, ReadRequest, Shape, Source, SourceColumn, Wanted,
};
use ashore_core::state::Cursor;
use ashore_core::system::NULL_KEYS;
use ashore_core::types::ColumnType;
use ashore_core::value::cast::cast;
use ashore_core::value::extension::plain_records;
use ashore_core::{Error, Result, blocking};
use async_trait::async_trait;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};

const LABEL: &str = "the Arrow stream";

pub struct ArrowSource {
    input: ArrowInput,
    style: Naming,
}

impl ArrowSource {
    pub fn new(input: ArrowInput, style: Naming) -> Self {
        Self { input, style }
    }

    fn flat_schema(&self) -> Result<arrow_schema::SchemaRef> {
        Ok(flat(RecordBatch::new_empty(self.input.schema().clone()), self.style)?.schema())
    }
}

/// The batch, with its structs flattened if names are paths.
pub fn flat(records: RecordBatch, style: Naming) -> Result<RecordBatch> {
    if style.has_paths { ashore_files::flattened(&records) } else { Ok(records) }
}

/// The position in the schema of each of these columns.
pub fn places(schema: &Schema, columns: &[Wanted], style: Naming) -> Vec<Option<usize>> {
    let names: Vec<_> = schema.fields().iter().map(|field| clean(field.name(), style)).collect();
    let place = |wanted: &Wanted| match wanted.aspect {
        Aspect::NullKeys => schema.index_of(NULL_KEYS).ok(),
        _ => names.iter().position(|name| *name == wanted.name),
    };
    columns.iter().map(place).collect()
}

/// The columns at these positions. A position of `None` gives a column of NULLs.
pub fn projected(records: &RecordBatch, places: &[Option<usize>]) -> Result<RecordBatch> {
    let column = |place: &Option<usize>| match *place {
        Some(place) => (records.schema_ref().field(place).clone(), records.column(place).clone()),
        None => (Field::new("", DataType::Null, true), Arc::new(NullArray::new(records.num_rows())) as ArrayRef),
    };
    ashore_core::batches::records(records.num_rows(), places.iter().map(column))
}

#[async_trait]
impl Source for ArrowSource {
    async fn list(&self, _cursor: Cursor<'_>, _folders: Folders<'_>) -> Result<Listing> {
        Ok(Listing::Stream)
    }

    async fn describe(&self, _request: &ReadRequest, _depth: Depth) -> Result<Shape> {
        let schema = self.flat_schema()?;
        let columns = schema.fields().iter().map(|field| Ok((field.name().clone(), ColumnType::from_arrow(field)?)));
        let mut shape = Shape::default();
        shape.add(LABEL, true, self.style, columns.collect::<Result<Vec<_>>>()?)?;
        // A stream cannot be read twice, so the first batch decides whether a column has long decimals.
        let is_wide = |column: &SourceColumn| {
            matches!(column.ty, Some(ColumnType::Numeric | ColumnType::Decimal { precision: 16.., .. }))
        };
        let input = self.input.clone();
        let style = self.style;
        if shape.columns.iter().any(is_wide)
            && let Some(first) = blocking(move || input.peek().map(|first| flat(first, style)).transpose()).await?
        {
            for (column, (field, array)) in
                shape.columns.iter_mut().zip(first.schema_ref().fields().iter().zip(first.columns()))
            {
                column.has_long_decimals =
                    is_wide(column) && cast(array, field, ColumnType::ShortNumeric, false).is_err();
            }
        }
        Ok(shape)
    }

    fn read(
        &self,
        _request: &ReadRequest,
        _shape: &Shape,
        columns: &[Wanted],
        _label: &str,
    ) -> BoxStream<'static, Result<Item>> {
        let schema = self.input.schema().clone();
        let style = self.style;
        let places = match self.flat_schema() {
            Ok(flat) => places(&flat, columns, style),
            Err(error) => return stream::iter([Err(error)]).boxed(),
        };
        let Some(reader) = self.input.take() else {
            let error = Error::input(format!("{LABEL} has already been read"))
                .with_hint("make a new `ArrowInput` for each run");
            return stream::iter([Err(error)]).boxed();
        };
        let batches = stream::try_unfold(reader, |mut reader| {
            blocking(move || match reader.next().transpose() {
                Ok(records) => Ok(records.map(|records| (records, reader))),
                Err(error) => Err(Error::input(format!("{LABEL} failed: {error}"))),
            })
        });
        let label = Arc::<str>::from(LABEL);
        let mut before = 0;
        let items = batches.map(move |records| {
            let records = records?;
            if !records.schema_ref().fields().iter().map(|f| f.name()).eq(schema.fields().iter().map(|f| f.name())) {
                return Err(Error::input(format!("{LABEL} has a batch with other columns than its schema")));
            }
            let items = pieces(plain_records(projected(&flat(records, style)?, &places)?)?).map(|records| {
                let origin = Origin::Rows(label.clone(), before);
                before += records.num_rows() as u64;
                Ok(Item::Batch(Batch { records, origin, bytes: 0 }))
            });
            Ok(stream::iter(items.collect::<Vec<_>>()))
        });
        items.try_flatten().boxed()
    }

    fn can_reread(&self) -> bool {
        false
    }
}
