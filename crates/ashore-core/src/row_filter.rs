//! Chooses the rows of a batch that a load takes. A source may filter loosely or not at all, but this filter is exact.

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, BooleanArray, Int64Array, RecordBatch};
use arrow_schema::{DataType, Field};

use crate::calendar::Zone;
use crate::types::ColumnType;
use crate::value::cast::{TypeMismatch, cast};
use crate::value::text::simplified;
use crate::value::time::{DAY, Moment};
use crate::watermark::{Key, Keys, Scalar, is_after};
use crate::window::{Axis, Window};

#[derive(Debug, Clone, Default)]
pub struct RowFilter {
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
    /// Whether a row with NULL in the column is a bad row. If not, it is left out.
    pub refuses_nulls: bool,
}

/// Why a NULL in the window column makes a bad row.
pub const IN_NO_WINDOW: &str = "the row is then in no window";

/// A watermark column.
#[derive(Debug, Clone)]
pub struct Marker {
    /// The column's position.
    pub at: usize,
    /// The type in which the column's values are compared. See `watermark::order_type`.
    pub ty: ColumnType,
    /// The least value that makes a row new. `None` if every row is new.
    pub from: Option<Scalar>,
    /// The run's clock. A row with a later time is taken, and does not move the watermark.
    pub now: i64,
}

/// What a row filter has observed in the rows that it was given.
#[derive(Debug, Clone, Default)]
pub struct RowStats {
    /// The smallest window that holds all values of the window column, including those of rows that were left out.
    pub span: Option<Window>,
    /// Rows left out because they are older than the watermark.
    pub passed_over: u64,
    /// Whether one of those rows has a longer text than the watermark, as `INV-10` has, which sorts before `INV-9`.
    pub has_longer_text: bool,
    /// The extremes of each watermark column, among the rows that were kept.
    pub extremes: Vec<Extremes>,
}

#[derive(Debug, Clone, Default)]
pub struct Extremes {
    pub least: Option<Scalar>,
    /// The greatest value that is not in the future.
    pub latest: Option<Scalar>,
    pub greatest: Option<Scalar>,
}

impl Extremes {
    fn add(&mut self, other: Self) {
        let both = |own: &mut Option<Scalar>, other| [own.take(), other].into_iter().flatten();
        self.least = both(&mut self.least, other.least).reduce(Scalar::min);
        self.latest = both(&mut self.latest, other.latest).reduce(Scalar::max);
        self.greatest = both(&mut self.greatest, other.greatest).reduce(Scalar::max);
    }
}

impl RowStats {
    pub fn add(&mut self, other: Self) {
        self.span = [self.span, other.span].into_iter().flatten().reduce(Window::hull);
        self.passed_over += other.passed_over;
        self.has_longer_text |= other.has_longer_text;
        self.extremes.resize_with(other.extremes.len().max(self.extremes.len()), Extremes::default);
        for (own, other) in self.extremes.iter_mut().zip(other.extremes) {
            own.add(other);
        }
    }
}

impl RowFilter {
    /// Returns which rows to keep (`None` for all), and the row stats. An error comes with the position of its column.
    pub fn apply(&self, records: &RecordBatch) -> Result<(Option<BooleanArray>, RowStats), (usize, TypeMismatch)> {
        let mut row_stats = RowStats::default();
        if self.window.is_none() && self.markers.is_empty() {
            return Ok((None, row_stats));
        }
        let column = |at: usize| (records.column(at), records.schema_ref().field(at));
        let mut inside = vec![true; records.num_rows()];
        if let Some(WindowRule { at, window, zone, strict, refuses_nulls }) = &self.window {
            let points = points(column(*at), window.axis, zone).map_err(|mismatch| (*at, mismatch))?;
            inside = points.iter().map(|point| point.is_some_and(|point| window.holds(point))).collect();
            row_stats.span = points.iter().flatten().map(|point| Window::at(window.axis, point)).reduce(Window::hull);
            if *strict && let Some(row) = (0..inside.len()).find(|&row| !inside[row] && points.is_valid(row)) {
                return Err((*at, TypeMismatch { row, why: "it came with a window that it is not in" }));
            }
            if *refuses_nulls && let Some(row) = (0..inside.len()).find(|&row| points.is_null(row)) {
                return Err((*at, TypeMismatch { row, why: IN_NO_WINDOW }));
            }
        }

        let mut kept = if self.markers.is_empty() { inside.clone() } else { vec![false; inside.len()] };
        for &Marker { at, ty, ref from, now } in &self.markers {
            let (array, field) = column(at);
            let array = cast(array, field, ty, false).map_err(|mismatch| (at, mismatch))?;
            let keys = Keys::new(&array, ty).ok_or((at, TypeMismatch { row: 0, why: "its values have no order" }))?;
            let counter_length = from.as_ref().and_then(Scalar::counter_length);
            let is_future = is_after(now, ty);
            let mut least = None::<(Key, usize)>;
            let mut latest = None;
            let mut future = None;
            for row in (0..inside.len()).filter(|&row| inside[row]) {
                match keys.get(row).map_err(|mismatch| (at, mismatch))? {
                    None if self.refuses_nulls => {
                        return Err((at, TypeMismatch { row, why: "under `append` every row needs a watermark" }));
                    }
                    None => kept[row] = true,
                    Some(key) if from.as_ref().is_some_and(|from| key < from.key) => {
                        if let (Key::Text(text), Some(length)) = (&key, counter_length) {
                            row_stats.has_longer_text |= text.trim_end_matches(' ').chars().count() > length;
                        }
                    }
                    Some(key) => {
                        kept[row] = true;
                        if least.as_ref().is_none_or(|(least, _)| key < *least) {
                            least = Some((key.clone(), row));
                        }
                        let greatest = if is_future(&key) { &mut future } else { &mut latest };
                        *greatest = greatest.take().max(Some((key, row)));
                    }
                }
            }
            let greatest = future.max(latest.clone());
            let [least, latest, greatest] =
                [least, latest, greatest].map(|it| it.map(|(key, row)| keys.scalar(row, key)));
            row_stats.extremes.push(Extremes { least, latest, greatest });
        }
        row_stats.passed_over = inside.iter().zip(&kept).filter(|(inside, kept)| **inside && !**kept).count() as u64;
        Ok((kept.contains(&false).then(|| kept.into()), row_stats))
    }
}

/// Each value's place on the axis. A date stands for its midnight, and a zoneless value is in `zone`.
pub fn points((array, field): (&ArrayRef, &Field), axis: Axis, zone: &Zone) -> Result<Int64Array, TypeMismatch> {
    let unplaced = |row| TypeMismatch { row, why: "a window of time needs a date or a timestamp" };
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
