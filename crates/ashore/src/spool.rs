//! A temporary file that holds a source's rows by window, so that files are read once however many windows they fill.
//!
//! The pieces of a window are chained through the file, last to first, so memory grows with windows and not with rows.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::{Arc, Mutex, PoisonError};

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, UInt64Type};
use arrow_array::{ArrayRef, BooleanArray, Int64Array, NullArray, RecordBatch, RecordBatchOptions, UInt64Array};
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{DataType, Field, Schema};
use ashore_core::Result;
use ashore_core::aside::no_room;
use ashore_core::source::{Batch, Origin};
use ashore_core::state::FileWindows;
use ashore_core::value::text::simplified;

/// Where a piece is, and which reading of which file it is from.
#[derive(Debug, Clone, Copy)]
pub struct Piece {
    pub slot: usize,
    start: u64,
    pub length: usize,
}

/// What turns a piece into a batch of a load.
pub struct Unpacking {
    pub has_lines: bool,
    /// For each column of the load, its place among the file's.
    pub places: Vec<Option<usize>>,
    /// If set, only the rows that are pending in it are taken.
    pub only: Option<FileWindows>,
}

#[derive(Default)]
struct Inner {
    file: Option<File>,
    end: u64,
    /// By the start of each window, where its last piece starts.
    last: BTreeMap<i64, u64>,
}

#[derive(Clone, Default)]
pub struct Spool(Arc<Mutex<Inner>>);

const NONE: u64 = u64::MAX;

/// The key of a piece's metadata that has its label, which for a workbook differs from sheet to sheet.
const LABEL: &str = "label";

/// The rows with their schema.
pub fn encode(records: &RecordBatch) -> Result<Vec<u8>> {
    let mut writer = StreamWriter::try_new(Vec::new(), records.schema_ref())?;
    writer.write(records)?;
    Ok(writer.into_inner()?)
}

pub fn decode(bytes: &[u8]) -> Result<RecordBatch> {
    Ok(StreamReader::try_new(bytes, None)?.next().ok_or_else(|| no_room("a piece is empty"))??)
}

impl Spool {
    fn with<T>(
        &self,
        work: impl FnOnce(&mut File, &mut u64, &mut BTreeMap<i64, u64>) -> std::io::Result<T>,
    ) -> Result<T> {
        let Inner { file, end, last } = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let file = match file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile().map_err(no_room)?),
        };
        work(file, end, last).map_err(no_room)
    }

    /// Keeps these rows of a batch under a window. `before` is the number of the file's records before the batch.
    pub fn put(
        &self,
        window: i64,
        slot: usize,
        batch: &Batch,
        points: &Int64Array,
        before: u64,
        rows: Vec<u64>,
    ) -> Result<()> {
        let numbers = UInt64Array::from_iter_values(rows.iter().map(|&row| batch.origin.number(row as usize)));
        let (records, rows) =
            (UInt64Array::from_iter_values(rows.iter().map(|row| before + row)), UInt64Array::from(rows));
        let own = batch.records.columns().iter().zip(batch.records.schema_ref().fields());
        // A view or a dictionary would bring all of the batch's values along.
        let own = own.map(|(array, field)| {
            Ok((simplified(&arrow_select::take::take(array, &rows, None)?)?, field.metadata().clone()))
        });
        let extra: [ArrayRef; 3] =
            [arrow_select::take::take(points, &rows, None)?, Arc::new(records), Arc::new(numbers)];
        let columns = extra.map(|array| Ok((array, Default::default()))).into_iter().chain(own);
        let (arrays, metadata): (Vec<_>, Vec<_>) = columns.collect::<Result<_>>()?;
        let fields = arrays
            .iter()
            .zip(metadata)
            .map(|(array, metadata)| Field::new("", array.data_type().clone(), true).with_metadata(metadata));
        let label = (LABEL.to_owned(), batch.origin.label().to_string());
        let schema = Schema::new_with_metadata(fields.collect::<Vec<_>>(), [label].into());
        let bytes = encode(&RecordBatch::try_new(Arc::new(schema), arrays)?)?;
        self.with(|file, end, last| {
            let header =
                [last.get(&window).copied().unwrap_or(NONE), slot as u64, bytes.len() as u64].map(u64::to_le_bytes);
            file.seek(SeekFrom::Start(*end))?;
            file.write_all(&[header.as_flattened(), &bytes].concat())?;
            last.insert(window, *end);
            *end += (size_of_val(&header) + bytes.len()) as u64;
            Ok(())
        })
    }

    /// The pieces of a window, in the order they were put.
    pub fn pieces(&self, window: i64) -> Result<Vec<Piece>> {
        self.with(|file, _, last| {
            let (mut pieces, mut at, mut header) =
                (Vec::new(), last.get(&window).copied().unwrap_or(NONE), [[0; 8]; 3]);
            while at != NONE {
                file.seek(SeekFrom::Start(at))?;
                file.read_exact(header.as_flattened_mut())?;
                let [previous, slot, length] = header.map(u64::from_le_bytes);
                pieces.push(Piece {
                    slot: slot as usize,
                    start: at + size_of_val(&header) as u64,
                    length: length as usize,
                });
                at = previous;
            }
            pieces.reverse();
            Ok(pieces)
        })
    }

    pub fn get(&self, piece: Piece, how: &Unpacking) -> Result<Batch> {
        let mut bytes = vec![0; piece.length];
        self.with(|file, _, _| file.seek(SeekFrom::Start(piece.start)).and_then(|_| file.read_exact(&mut bytes)))?;
        let mut all = decode(&bytes)?;
        if let Some(only) = &how.only {
            let (points, records) =
                (all.column(0).as_primitive::<Int64Type>(), all.column(1).as_primitive::<UInt64Type>());
            let pending =
                points.values().iter().zip(records.values()).map(|(point, record)| only.is_pending(*record, *point));
            all = arrow_select::filter::filter_record_batch(&all, &BooleanArray::from(pending.collect::<Vec<_>>()))?;
        }
        let column = |place: &Option<usize>| match place {
            Some(place) => (all.schema_ref().field(place + 3).clone(), all.column(place + 3).clone()),
            None => (Field::new("", DataType::Null, true), Arc::new(NullArray::new(all.num_rows())) as ArrayRef),
        };
        let (fields, arrays): (Vec<_>, Vec<_>) = how.places.iter().map(column).unzip();
        let options = RecordBatchOptions::new().with_row_count(Some(all.num_rows()));
        let label = all.schema_ref().metadata().get(LABEL).map_or("", String::as_str).into();
        let numbers = all.column(2).as_primitive::<UInt64Type>().values().to_vec();
        Ok(Batch {
            records: RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)?,
            origin: Origin::numbered(label, how.has_lines, numbers),
            bytes: 0,
        })
    }
}
