//! Chooses the rows of a batch that a load takes. A source may filter loosely, or not at all: this is exact.

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, BooleanArray, Int64Array, RecordBatch};
use arrow_schema::{DataType, Field};

use crate::calendar::Zone;
use crate::types::ColumnType;
use crate::value::cast::{Misfit, cast};
use crate::value::text::simplified;
use crate::value::time::{DAY, Moment};
use crate::watermark::{Keys, Scalar};
use crate::window::{Axis, Window};

#[derive(Debug, Clone, Default)]
pub struct Sieve {
    pub window: Option<WindowRule>,
    pub markers: Vec<Marker>,
    /// Whether a NULL in a watermark column is a bad row. If not, such a row is always taken.
    pub refuses_nulls: bool,
}

#[derive(Debug, Clone)]
pub struct WindowRule {
    /// The column's position.
    pub at: usize,
    pub window: Window,
    pub zone: Zone,
    /// Whether the source was asked for just this window, so that a row outside it is a bad row.
    pub strict: bool,
}

/// A watermark column.
#[derive(Debug, Clone)]
pub struct Marker {
    pub at: usize,
    /// Its order type.
    pub ty: ColumnType,
    /// The least value that makes a row new. `None` if any does.
    pub from: Option<Scalar>,
}

/// What a sieve saw besides the rows that it kept.
#[derive(Debug, Clone, Default)]
pub struct Tally {
    /// Rows left out because their window column is NULL.
    pub windowless: u64,
    /// Rows left out because they are older than the watermark.
    pub passed_over: u64,
    /// Of each watermark column, among the rows that were kept.
    pub greatest: Vec<Option<Scalar>>,
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        self.windowless += other.windowless;
        self.passed_over += other.passed_over;
        self.greatest.resize(other.greatest.len().max(self.greatest.len()), None);
        for (greatest, other) in self.greatest.iter_mut().zip(other.greatest) {
            *greatest = [greatest.take(), other].into_iter().flatten().reduce(Scalar::max);
        }
    }
}

impl Sieve {
    /// Which rows to keep, or `None` for all. An error has the position of its column.
    pub fn apply(&self, records: &RecordBatch) -> Result<(Option<BooleanArray>, Tally), (usize, Misfit)> {
        let mut tally = Tally::default();
        if self.window.is_none() && self.markers.is_empty() {
            return Ok((None, tally));
        }
        let column = |at: usize| (records.column(at), records.schema_ref().field(at));
        let mut inside = vec![true; records.num_rows()];
        if let Some(WindowRule { at, window, zone, strict }) = &self.window {
            let points = points(column(*at), window.axis, zone).map_err(|misfit| (*at, misfit))?;
            inside = points.iter().map(|point| point.is_some_and(|point| window.holds(point))).collect();
            tally.windowless = points.null_count() as u64;
            if let Some(row) = (0..inside.len()).find(|&row| *strict && !inside[row] && points.is_valid(row)) {
                return Err((*at, Misfit { row, why: "it came with a window that it is not in" }));
            }
        }

        let mut kept = if self.markers.is_empty() { inside.clone() } else { vec![false; inside.len()] };
        for &Marker { at, ty, ref from } in &self.markers {
            let (array, field) = column(at);
            let array = cast(array, field, ty, false).map_err(|misfit| (at, misfit))?;
            let keys = Keys::new(&array, ty).ok_or((at, Misfit { row: 0, why: "its values have no order" }))?;
            let mut greatest = None;
            for row in (0..inside.len()).filter(|&row| inside[row]) {
                match keys.get(row).map_err(|misfit| (at, misfit))? {
                    None if self.refuses_nulls => {
                        return Err((at, Misfit { row, why: "under `append` every row needs a watermark" }));
                    }
                    None => kept[row] = true,
                    Some(key) if from.as_ref().is_some_and(|from| key < from.key) => {}
                    Some(key) => (kept[row], greatest) = (true, greatest.max(Some((key, row)))),
                }
            }
            tally.greatest.push(greatest.map(|(key, row)| keys.scalar(row, key)));
        }
        tally.passed_over = inside.iter().zip(&kept).filter(|(inside, kept)| **inside && !**kept).count() as u64;
        Ok((kept.contains(&false).then(|| kept.into()), tally))
    }
}

/// Each value's place on the axis. A date stands for its midnight, and a zoneless value is in `zone`.
pub fn points((array, field): (&ArrayRef, &Field), axis: Axis, zone: &Zone) -> Result<Int64Array, Misfit> {
    let unplaced = |row| Misfit { row, why: "a window of time needs a date or a timestamp" };
    let counts = |ty| {
        let values = arrow_cast::cast(&cast(array, field, ty, false)?, &DataType::Int64).map_err(|_| unplaced(0))?;
        Ok(values.as_primitive::<Int64Type>().clone())
    };
    match (axis, array.data_type()) {
        (Axis::Integer, _) => counts(ColumnType::BigInt),
        (_, DataType::Timestamp(_, Some(_))) => counts(ColumnType::TimestampTz(6)),
        (_, DataType::Timestamp(_, None) | DataType::Date64) => {
            Ok(counts(ColumnType::Timestamp(6))?.unary(|wall| zone.instant(wall)))
        }
        (_, DataType::Date32) => Ok(counts(ColumnType::Date)?.unary(|day: i64| zone.instant(day.wrapping_mul(DAY)))),
        _ => {
            let text = cast(&simplified(array).map_err(|_| unplaced(0))?, field, ColumnType::TEXT, false)?;
            let point = |moment: Moment| if moment.has_offset { moment.micros } else { zone.instant(moment.micros) };
            let values = text.as_string::<i32>().iter().enumerate();
            values
                .map(|(row, value)| {
                    value.map(|it| Moment::parse(it.trim_ascii()).map(point).ok_or(unplaced(row))).transpose()
                })
                .collect()
        }
    }
}
