//! A temporary file that holds a source's rows by window, so that files are read once however many windows they fill.
//!
//! The pieces of a window are chained through the file, last to first, so memory grows with windows and not with rows.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::{Arc, Mutex, PoisonError};

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, UInt64Type};
use arrow_array::{ArrayRef, BooleanArray, Int64Array, NullArray, RecordBatch, RecordBatchOptions, UInt64Array};
use arrow_schema::{DataType, Field, Schema};
use ashore_core::Result;
use ashore_core::source::{Batch, Origin};
use ashore_core::spill::{SpillFile, no_room};
use ashore_core::state::FileWindows;
use ashore_core::value::text::simplified;

/// The position of a piece (one stored batch) in the spool file. Its `slot` says which read of which source file it
/// came from.
#[derive(Debug, Clone, Copy)]
pub struct Piece {
    pub slot: usize,
    start: u64,
    pub length: usize,
}

/// The settings for turning a stored piece into a batch of a load.
pub struct Unpacking {
    pub has_lines: bool,
    /// For each column of the load, its position among the source file's columns. `None` becomes a column of NULLs.
    pub places: Vec<Option<usize>>,
    /// If set, only the rows that this record marks as pending are returned.
    pub only: Option<FileWindows>,
}

/// The pieces of a window are a chain in the file, so that memory does not grow with their number.
#[derive(Clone, Default)]
pub struct Spool {
    file: SpillFile,
    /// For each window, keyed by its start, the file offset of its last piece's link.
    last: Arc<Mutex<BTreeMap<i64, u64>>>,
}

/// The record that follows each piece: the offset of the previous link, and the piece's slot, start and length.
type Link = [[u8; 8]; 4];

const NONE: u64 = u64::MAX;

/// The metadata key for a piece's origin label, which for a workbook differs from sheet to sheet.
const LABEL: &str = "label";

impl Spool {
    /// Stores the given `rows` of a batch under a window. `before` is the number of the file's records before the
    /// batch.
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
        let records = UInt64Array::from_iter_values(rows.iter().map(|row| before + row));
        let rows = UInt64Array::from(rows);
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
        let piece = self.file.append_batch(&RecordBatch::try_new(Arc::new(schema), arrays)?)?;
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        let previous = last.get(&window).copied().unwrap_or(NONE);
        let link: Link = [previous, slot as u64, piece.start, piece.end - piece.start].map(u64::to_le_bytes);
        last.insert(window, self.file.append(link.as_flattened())?.start);
        Ok(())
    }

    /// The windows that have pieces, in order.
    pub fn windows(&self) -> Vec<i64> {
        self.last.lock().unwrap_or_else(PoisonError::into_inner).keys().copied().collect()
    }

    /// The pieces of a window, in the order they were put.
    pub fn pieces(&self, window: i64) -> Result<Vec<Piece>> {
        let mut at = self.last.lock().unwrap_or_else(PoisonError::into_inner).get(&window).copied().unwrap_or(NONE);
        let mut pieces = Vec::new();
        let mut link = Link::default();
        while at != NONE {
            let mut reader = self.file.reader(at..at + size_of::<Link>() as u64);
            reader.read_exact(link.as_flattened_mut()).map_err(no_room)?;
            let [previous, slot, start, length] = link.map(u64::from_le_bytes);
            pieces.push(Piece { slot: slot as usize, start, length: length as usize });
            at = previous;
        }
        pieces.reverse();
        Ok(pieces)
    }

    pub fn get(&self, piece: Piece, how: &Unpacking) -> Result<Batch> {
        let mut all = self.file.read_batch(piece.start..piece.start + piece.length as u64)?;
        if let Some(only) = &how.only {
            let points = all.column(0).as_primitive::<Int64Type>();
            let records = all.column(1).as_primitive::<UInt64Type>();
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
