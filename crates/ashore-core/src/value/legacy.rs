//! Times as Spark and Hive have written them.
//!
//! INT96 timestamps: read as nanoseconds they wrap outside the years 1677 to 2262, and
//! read as microseconds they lose digits, both without an error. So they are read both ways and compared.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, TimestampMicrosecondType, TimestampNanosecondType};
use arrow_array::{Array, ArrayRef, make_array};
use arrow_schema::{DataType, FieldRef, TimeUnit};

use super::text::nanos_in;

/// 1582-10-15, before which Spark's old calendar is the Julian one.
const GREGORIAN_DAY: i64 = -141_427;
/// 1900-01-01, before which Spark 2's time zones have other offsets.
const ZONED_DAY: i64 = -25_567;

/// What is wrong with a value that `OldCalendar` finds, and the way out.
pub const OLD_CALENDAR: [&str; 2] = [
    "Spark wrote it in its legacy calendar, in which so early a date is stored as another",
    "write the file again with spark.sql.parquet.datetimeRebaseModeInWrite and int96RebaseModeInWrite set to CORRECTED",
];

/// Which values of a Parquet file are in the calendar of Spark 2.
#[derive(Debug, Clone, Copy)]
pub struct OldCalendar {
    dates: bool,
    int96: bool,
    is_in_utc: bool,
}

impl OldCalendar {
    /// `footer` looks up a key in the file's metadata. The value may be empty.
    pub fn of<'a>(footer: impl Fn(&str) -> Option<&'a str>) -> Self {
        let key = |name: &str| footer(&format!("org.apache.spark.{name}"));
        let version = key("version").or(key("sql.parquet.row.metadata").map(|_| "2"));
        let is_before = |release| {
            version.is_some_and(|version| {
                let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
                (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) < release
            })
        };
        Self {
            dates: key("legacyDateTime").is_some() || is_before((3, 0)),
            int96: key("legacyINT96").is_some() || is_before((3, 1)),
            is_in_utc: key("timeZone").is_some_and(|zone| ["UTC", "Etc/UTC", "GMT", "Z"].contains(&zone)),
        }
    }

    /// The first row of a column that would be misread.
    pub fn first_misread(self, array: &ArrayRef, has_int96: bool) -> Option<usize> {
        let first = match array.data_type() {
            DataType::Date32 if self.dates => GREGORIAN_DAY,
            DataType::Timestamp(unit, zone) if if has_int96 { self.int96 } else { self.dates && zone.is_some() } => {
                let day = if self.is_in_utc { GREGORIAN_DAY } else { ZONED_DAY };
                day.saturating_mul(86_400_000_000_000 / nanos_in(*unit))
            }
            ty if ty.is_nested() && (self.dates || self.int96) => {
                let data = array.to_data();
                let children = data.child_data().iter().map(|child| make_array(child.clone()));
                return Some(row_of(array, children.filter_map(|child| self.first_misread(&child, has_int96)).min()?));
            }
            _ => return None,
        };
        let ticks = arrow_cast::cast(array, &DataType::Int64).ok()?;
        ticks.as_primitive::<Int64Type>().iter().position(|tick| tick.is_some_and(|tick| tick < first))
    }
}

/// The field with its INT96 leaves in this unit. `leaves` says of each leaf, in order, whether it is INT96.
pub fn in_unit(field: &FieldRef, unit: TimeUnit, leaves: &mut dyn Iterator<Item = bool>) -> FieldRef {
    let mut inner = |field: &FieldRef| in_unit(field, unit, leaves);
    let ty = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(inner).collect()),
        DataType::List(item) => DataType::List(inner(item)),
        DataType::LargeList(item) => DataType::LargeList(inner(item)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(inner(item), *size),
        DataType::Map(entries, is_sorted) => DataType::Map(inner(entries), *is_sorted),
        own => match (own, leaves.next()) {
            (DataType::Timestamp(_, zone), Some(true)) => DataType::Timestamp(unit, zone.clone()),
            _ => own.clone(),
        },
    };
    Arc::new(field.as_ref().clone().with_data_type(ty))
}

/// The first row of a column whose readings in microseconds and in nanoseconds differ.
pub fn first_loss(micros: &ArrayRef, nanos: &ArrayRef) -> Option<usize> {
    if let Some((micros, nanos)) =
        micros.as_primitive_opt::<TimestampMicrosecondType>().zip(nanos.as_primitive_opt::<TimestampNanosecondType>())
    {
        return micros.iter().zip(nanos).position(|(micros, nanos)| micros.map(|it| it.wrapping_mul(1000)) != nanos);
    }
    let own = micros.to_data();
    let other = nanos.to_data();
    let children = own.child_data().iter().zip(other.child_data());
    let item = children
        .filter_map(|(micros, nanos)| first_loss(&make_array(micros.clone()), &make_array(nanos.clone())))
        .min()?;
    Some(row_of(micros, item))
}

/// The row of a nested array that has this item of its children.
fn row_of(array: &ArrayRef, item: usize) -> usize {
    let own = array.to_data();
    match array.data_type() {
        DataType::List(_) | DataType::Map(..) => {
            own.buffer::<i32>(0).partition_point(|start| *start as usize <= item) - 1
        }
        DataType::LargeList(_) => own.buffer::<i64>(0).partition_point(|start| *start as usize <= item) - 1,
        DataType::FixedSizeList(_, size) => item / (*size).max(1) as usize,
        _ => item,
    }
}

/// Whether every value is in the range that nanoseconds can hold, so that the reading in nanoseconds has not wrapped.
pub fn fits_nanos(micros: &ArrayRef) -> bool {
    let fits = |micros: i64| micros.unsigned_abs() < i64::MAX.unsigned_abs() / 1000;
    match micros.as_primitive_opt::<TimestampMicrosecondType>() {
        Some(micros) => micros.iter().flatten().all(fits),
        None => micros.to_data().child_data().iter().all(|child| fits_nanos(&make_array(child.clone()))),
    }
}
