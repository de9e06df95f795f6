//! Sorts rows by a position that many of them share, through a temporary file. Rows with one position keep their order.

use arrow_array::Int64Array;
use arrow_schema::DataType;
use arrow_select::concat::concat_batches;
use ashore_core::source::{Batch, Origin};
use ashore_core::{Result, batch_bytes};

use crate::spool::{Spool, Unpacking};

/// The most bytes that are gathered before they are split by position.
const MOST_GATHERED: usize = 64 << 20;
/// About how many bytes a batch that goes on may have.
const BATCH_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct RowSorter {
    spool: Spool,
    columns: usize,
    /// Batches of one origin. Each alone might give a position only a row or two.
    gathered: Vec<Batch>,
    positions: Vec<Option<i64>>,
    bytes: usize,
    limit: usize,
}

impl RowSorter {
    pub fn new(memory: usize) -> Self {
        Self { limit: MOST_GATHERED.min(memory / 8), ..Self::default() }
    }

    /// A row without a position is left out.
    pub fn push(&mut self, batch: Batch, positions: Vec<Option<i64>>) -> Result<()> {
        let differs = |last: &Batch| {
            last.origin.label() != batch.origin.label() || last.records.schema_ref() != batch.records.schema_ref()
        };
        // Joined dictionaries may have more values than their keys can count.
        let mut fields = batch.records.schema_ref().flattened_fields().into_iter();
        let has_dictionary = fields.any(|field| matches!(field.data_type(), DataType::Dictionary(..)));
        if self.bytes > self.limit || has_dictionary || self.gathered.last().is_some_and(differs) {
            self.split()?;
        }
        self.columns = batch.records.num_columns();
        self.bytes += batch_bytes(&batch.records) + positions.len() * 48;
        self.positions.extend(positions);
        self.gathered.push(batch);
        Ok(())
    }

    fn split(&mut self) -> Result<()> {
        let gathered = std::mem::take(&mut self.gathered);
        let Some(Batch { records, origin, .. }) = gathered.first() else { return Ok(()) };
        let numbers = gathered.iter().flat_map(|it| (0..it.records.num_rows()).map(|row| it.origin.number(row)));
        let all = Batch {
            records: concat_batches(records.schema_ref(), gathered.iter().map(|batch| &batch.records))?,
            origin: Origin::numbered(origin.label().clone(), origin.has_lines(), numbers.collect()),
            bytes: 0,
        };
        drop(gathered);
        let points = Int64Array::new_null(self.positions.len());
        let most_rows = (points.len() * BATCH_BYTES / std::mem::take(&mut self.bytes).max(1)).max(1);
        let mut rows = Vec::from_iter(self.positions.drain(..).zip(0..).filter_map(|(at, row)| Some((at?, row))));
        rows.sort_unstable();
        // A piece's slot says whether its rows have lines.
        let slot = all.origin.has_lines().into();
        rows.chunk_by(|one, other| one.0 == other.0).flat_map(|rows| rows.chunks(most_rows)).try_for_each(|rows| {
            self.spool.put(rows[0].0, slot, &all, &points, 0, rows.iter().map(|(_, row)| *row).collect())
        })
    }

    pub fn finish(mut self) -> Result<impl Iterator<Item = Result<Batch>> + Send> {
        self.split()?;
        let Self { spool, columns, .. } = self;
        let own = spool.clone();
        let pieces = spool.windows().into_iter().flat_map(move |position| match own.pieces(position) {
            Ok(pieces) => pieces.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        });
        Ok(pieces.map(move |piece| {
            let (piece, places) = (piece?, (0..columns).map(Some).collect());
            spool.get(piece, &Unpacking { has_lines: piece.slot == 1, places, only: None })
        }))
    }
}
