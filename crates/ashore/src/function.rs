//! A function of the calling program as a source. Its batches may differ in their columns and types, so all are
//! collected before the load begins. That also keeps a slow function out of the load's transaction.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow_array::cast::AsArray;
use arrow_array::{Int64Array, RecordBatch, StringArray};
use arrow_schema::{Field, SchemaRef};
use ashore_core::batches::pieces;
use ashore_core::conform::unplaced;
use ashore_core::model::{Call, Caller, Function, SPARSE_KEY, TYPE_KEY};
use ashore_core::names::{Naming, clean, shown};
use ashore_core::row_filter::points;
use ashore_core::source::{
    Batch, Depth, Filter, Folders, Item, Listing, Origin, ReadRequest, Seen, Shape, Source, Wanted,
};
use ashore_core::state::Cursor;
use ashore_core::system::{NULL_KEYS, null_token};
use ashore_core::types::{ColumnType, Spelling};
use ashore_core::value::cast::TypeMismatch;
use ashore_core::value::extension::plain_records;
use ashore_core::window::{Axis, Window};
use ashore_core::{Error, Result, blocking};
use async_trait::async_trait;
use futures_util::stream::{self, BoxStream, StreamExt};

use crate::arrow::{flat, places, projected};
use crate::spool::{Spool, Unpacking};

pub const NEEDS_PYTHON: (&str, &str) = (
    "the source is a Python function",
    "run the project with the Python package, or with the command that it installs",
);

pub struct FunctionSource {
    function: Function,
    caller: Option<Caller>,
    style: Naming,
    /// The rows that `describe` collected last, with the calls that produced them as the cache key.
    last: Mutex<Option<(String, Arc<Collected>)>>,
    /// Whether reading has begun on data that the caller passed in. A partly consumed iterator cannot be read again.
    is_consumed: AtomicBool,
}

#[derive(Default)]
struct Collected {
    shape: Shape,
    /// The batches, if they are in memory anyway.
    held: Vec<Batch>,
    /// Otherwise, copies of the batches, since a function may reuse one buffer. A piece's slot is an index into
    /// `schemas`.
    spool: Option<Spool>,
    schemas: Vec<SchemaRef>,
    rows: u64,
    /// For each cleaned column name, the column's type in a batch where it had only NULLs.
    empty_types: HashMap<String, ColumnType>,
}

fn type_of(field: &Field) -> Result<Option<ColumnType>> {
    match field.metadata().get(TYPE_KEY) {
        Some(name) => Ok(ColumnType::named(&Spelling::new(name))),
        None => ColumnType::from_arrow(field),
    }
}

/// A batch made from dicts has a last column that lists the keys which each dict sets to `None`, each followed by a
/// NUL. This replaces those names with their null tokens. Other batches are returned unchanged.
fn with_null_tokens(records: RecordBatch, style: Naming) -> Result<RecordBatch> {
    let schema = records.schema();
    let mut columns = records.columns().to_vec();
    let keys = columns.pop().filter(|_| schema.metadata().contains_key(SPARSE_KEY));
    let Some(keys) = keys.as_ref().and_then(|keys| keys.as_string_opt::<i32>()) else { return Ok(records) };
    let mut known = HashMap::new();
    let tokens = keys.iter().flatten().map(|names| {
        let tokens = || String::from_iter(names.split_terminator('\0').map(|name| null_token(&clean(name, style))));
        Some(known.entry(names).or_insert_with(tokens).clone())
    });
    columns.push(Arc::new(StringArray::from_iter(tokens)));
    Ok(RecordBatch::try_new(schema, columns)?)
}

impl Collected {
    fn describe(&mut self, records: &RecordBatch, label: &str, style: Naming) -> Result<()> {
        let schema = records.schema_ref();
        let mut columns = Vec::new();
        let null_keys = records.column_by_name(NULL_KEYS).and_then(|keys| keys.as_string_opt::<i32>());
        for (field, array) in schema.fields().iter().zip(records.columns()).filter(|it| it.0.name() != NULL_KEYS) {
            // pandas takes a column of only missing values for one of floats.
            let ty = type_of(field)?;
            let has_values = array.logical_null_count() < array.len();
            if let Some(ty) = ty.filter(|_| !has_values) {
                self.empty_types.entry(clean(field.name(), style)).or_insert(ty);
            }
            let known = self.shape.column(&clean(field.name(), style)).and_then(|column| column.ty);
            if known.zip(ty).is_some_and(|(a, b)| has_values && (a == ColumnType::Bytes) != (b == ColumnType::Bytes)) {
                let name = shown(field.name());
                return Err(Error::bad_row(format!(
                    "{label}, column {name}: bytes cannot be among values of other types"
                )));
            }
            let token = null_token(&clean(field.name(), style));
            let explicit = || null_keys.iter().flat_map(|keys| keys.iter().flatten()).filter(|it| it.contains(&token));
            let is_sparse = null_keys.is_some()
                && array.logical_null_count() > 0
                && array.logical_null_count() > explicit().count();
            columns.push(Seen { is_sparse, ..Seen::from((field.name().clone(), ty.filter(|_| has_values))) });
        }
        if records.num_rows() > 0 {
            let names = columns.iter().map(|column| clean(&column.spelling, style)).collect();
            self.shape.note_rows(label, names, null_keys.is_some());
        }
        self.shape.add(label, records.num_rows() > 0 && !schema.metadata().contains_key(SPARSE_KEY), style, columns)
    }

    fn keep(&mut self, batch: Batch, is_in_memory: bool) -> Result<()> {
        let rows = batch.records.num_rows();
        let schema = batch.records.schema();
        self.rows += rows as u64;
        if is_in_memory {
            self.held.push(batch);
            return Ok(());
        }
        let slot = self.schemas.iter().rposition(|known| *known == schema).unwrap_or_else(|| {
            self.schemas.push(schema);
            self.schemas.len() - 1
        });
        let all = (0..rows as u64).collect();
        self.spool.get_or_insert_default().put(0, slot, &batch, &Int64Array::new_null(rows), 0, all)
    }

    fn finish(mut self) -> Self {
        for column in &mut self.shape.columns {
            column.ty = column.ty.or(self.empty_types.get(&column.name).copied());
            // Text must still be spelt as a column's inferred type wants it.
            column.declared = column.ty.is_some_and(|ty| ty != ColumnType::TEXT);
        }
        self
    }
}

/// Fails if the function returned a row outside the window that it was called for. The load's row filter checks rows
/// against all of its windows together, so it would not notice a row that is returned once for each window.
fn refuse_rows_outside_window(batch: &Batch, filter: &Filter, window: Window, style: Naming) -> Result<()> {
    let (Filter::Windows { column, zone, .. }, schema) = (filter, batch.records.schema_ref()) else { return Ok(()) };
    let Some(at) = schema.fields().iter().position(|field| clean(field.name(), style) == *column) else {
        return Ok(());
    };
    // Values that are not yet times or integers are not checked, since a transform may convert them.
    let points = points((batch.records.column(at), schema.field(at)), window.axis, zone).into_iter();
    let stray = points.filter_map(|all| all.iter().position(|it| it.is_some_and(|point| !window.holds(point)))).next();
    let why = "it came with a window that it is not in";
    stray.map_or(Ok(()), |row| Err(unplaced(batch, at, column, TypeMismatch { row, why })))
}

impl FunctionSource {
    pub fn new(function: Function, caller: Option<Caller>, style: Naming) -> Self {
        Self { function, caller, style, last: Mutex::default(), is_consumed: AtomicBool::new(false) }
    }

    fn last(&self) -> MutexGuard<'_, Option<(String, Arc<Collected>)>> {
        self.last.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn label(&self) -> Arc<str> {
        if self.function.is_given { "the data".into() } else { "the function's data".into() }
    }

    /// The calls to make for this filter. If there are several windows, each call comes with its window.
    fn calls(&self, filter: &Filter) -> Vec<(Call, Option<Window>)> {
        let function = Function { flattens: self.style.has_paths, ..self.function.clone() };
        let call = |bounds, zone| Call { function: function.clone(), bounds, zone };
        match filter {
            Filter::Windows { windows, zone, .. } if !self.function.is_given => {
                Vec::from_iter(windows.iter().map(|it| {
                    let ty = if it.axis == Axis::Time { ColumnType::TimestampTz(6) } else { ColumnType::BigInt };
                    let bounds = [it.since, it.until].map(|bound| Some((it.axis.exact_text(bound), ty)));
                    (call(bounds, Some(zone.name().to_owned())), (windows.len() > 1).then_some(*it))
                }))
            }
            Filter::Newer(values) => {
                vec![(call([values.first().map(|(_, from)| (from.text.clone(), from.ty)), None], None), None)]
            }
            _ => vec![(call([None, None], None), None)],
        }
    }
}

#[async_trait]
impl Source for FunctionSource {
    async fn list(&self, _cursor: Cursor<'_>, _folders: Folders<'_>) -> Result<Listing> {
        Ok(if self.function.is_given { Listing::Stream } else { Listing::Queryable })
    }

    async fn describe(&self, read_request: &ReadRequest, _depth: Depth) -> Result<Shape> {
        let calls = self.calls(&read_request.filter);
        let filter = read_request.filter.clone();
        let key = format!("{calls:?}");
        if let Some((_, collected)) = self.last().as_ref().filter(|(known, _)| *known == key) {
            return Ok(collected.shape.clone());
        }
        if self.is_consumed.swap(self.function.is_given, Ordering::Relaxed) {
            return Err(Error::input("the data has already been read in part"));
        }
        *self.last() = None;
        let caller = self.caller.clone().ok_or_else(|| Error::usage(NEEDS_PYTHON.0).with_hint(NEEDS_PYTHON.1))?;
        let label = self.label();
        let style = self.style;
        let is_in_memory = self.function.is_in_memory;
        let collect = move || {
            let mut all = Collected::default();
            for (call, window) in calls {
                for records in caller(call)? {
                    let records = with_null_tokens(plain_records(flat(records?, style)?)?, style)?;
                    all.describe(&records, &label, style)?;
                    for records in pieces(records) {
                        let batch = Batch { records, origin: Origin::Rows(label.clone(), all.rows), bytes: 0 };
                        if let Some(window) = window {
                            refuse_rows_outside_window(&batch, &filter, window, style)?;
                        }
                        all.keep(batch, is_in_memory)?;
                    }
                }
            }
            Ok(Arc::new(all.finish()))
        };
        let collected = blocking(collect).await?;
        Ok(self.last().insert((key, collected)).1.shape.clone())
    }

    fn read(
        &self,
        _request: &ReadRequest,
        _shape: &Shape,
        columns: &[Wanted],
        _: &str,
    ) -> BoxStream<'static, Result<Item>> {
        let failed = |error| stream::iter([Err(error)]).boxed();
        let Some((_, all)) = self.last().clone() else {
            return failed(Error::internal("a function was read before it was described"));
        };
        let pieces = match all.spool.as_ref().map_or(Ok(Vec::new()), |spool| spool.pieces(0)) {
            Ok(pieces) => pieces,
            Err(error) => return failed(error),
        };
        let style = self.style;
        let columns = columns.to_vec();
        let unpacking = |schema: &SchemaRef| {
            let places = places(schema, &columns, style);
            Arc::new(Unpacking { has_lines: false, places, only: None })
        };
        let unpackings = Vec::from_iter(all.schemas.iter().map(unpacking));
        let spool = all.spool.clone().unwrap_or_default();
        let spooled = stream::iter(pieces).then(move |piece| {
            let spool = spool.clone();
            let unpacking = unpackings[piece.slot].clone();
            blocking(move || spool.get(piece, &unpacking))
        });
        let held = stream::iter(0..all.held.len()).map(move |at| {
            let Batch { records, origin, .. } = &all.held[at];
            let records = projected(records, &places(records.schema_ref(), &columns, style))?;
            Ok(Batch { records, origin: origin.clone(), bytes: 0 })
        });
        held.chain(spooled).map(|batch| batch.map(Item::Batch)).boxed()
    }

    fn clear_row_cache(&self) {
        if !self.function.is_given {
            *self.last() = None;
        }
    }

    fn can_reread(&self) -> bool {
        !self.is_consumed.load(Ordering::Relaxed) || self.last().is_some()
    }
}
