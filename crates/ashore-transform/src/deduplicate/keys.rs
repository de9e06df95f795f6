//! Encodes rows as bytes that compare and sort as their values do, with NULL first.
//!
//! No value's encoding is a prefix of another's, so columns can be concatenated, and inverting the bytes reverses the
//! order.

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;
use ashore_core::types::ColumnType;
use ashore_core::value::number::Number;
use ashore_core::value::text::nanos_in;
use ashore_core::{Error, Result};

/// The key and the rank of each row of a batch.
#[derive(Default)]
pub struct RowKeys {
    pub(super) bytes: Vec<u8>,
    /// Where each row's key ends, and where its rank does. The newest rank sorts first.
    pub(super) ends: Vec<(usize, usize)>,
}

type Encoder = Box<dyn Fn(usize, &mut Vec<u8>)>;

impl RowKeys {
    /// Each array must be the result of `cast` to its type. The first `keys` columns are the key, and the rest the
    /// rank.
    pub(crate) fn new(rows: usize, columns: &[(ArrayRef, ColumnType)], keys: usize) -> Result<Self> {
        let encoders =
            columns.iter().map(|(array, ty)| Ok((array, encoder(array, *ty)?))).collect::<Result<Vec<_>>>()?;
        let mut this = Self::default();
        let (key, rank) = encoders.split_at(keys);
        for row in 0..rows {
            let [key_end, end] = [key, rank].map(|columns| {
                for (array, encode) in columns {
                    this.bytes.push(array.is_valid(row).into());
                    if array.is_valid(row) {
                        encode(row, &mut this.bytes);
                    }
                }
                this.bytes.len()
            });
            invert(&mut this.bytes[key_end..]);
            this.ends.push((key_end, end));
        }
        Ok(this)
    }

    /// Adds a row that is in a group. No key or rank may be a prefix of another. Of equal ranks, the greater group's is
    /// the newer.
    pub fn push_grouped(&mut self, key: &[u8], rank: &[u8], group: u32) {
        self.bytes.extend(key);
        let key_end = self.bytes.len();
        self.bytes.extend(rank.iter().chain(&group.to_be_bytes()));
        invert(&mut self.bytes[key_end..]);
        self.ends.push((key_end, self.bytes.len()));
    }
}

fn invert(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = !*byte);
}

fn integer(value: i64, out: &mut Vec<u8>) {
    out.extend((value ^ i64::MIN).to_be_bytes());
}

fn encoder(array: &ArrayRef, ty: ColumnType) -> Result<Encoder> {
    let converted = |to| arrow_cast::cast(array, &to).map_err(Error::from);
    Ok(match array.data_type() {
        from if from.is_floating() => {
            let values = converted(DataType::Float64)?.as_primitive::<Float64Type>().clone();
            Box::new(move |row, out| {
                let value = values.value(row);
                let magnitude = if value.is_nan() { i64::MAX } else { value.abs().to_bits().cast_signed() };
                integer(if value < 0.0 { -magnitude } else { magnitude }, out);
            })
        }
        // The unit can differ between batches, since only a batch that needs nanoseconds has them.
        DataType::Timestamp(unit, _) => {
            let values = converted(DataType::Int64)?.as_primitive::<Int64Type>().clone();
            let nanos = i128::from(nanos_in(*unit));
            Box::new(move |row, out| {
                out.extend_from_slice(&((i128::from(values.value(row)) * nanos) ^ (1 << 79)).to_be_bytes()[6..])
            })
        }
        from if from.is_integer() || from.is_temporal() || *from == DataType::Boolean => {
            let values = converted(DataType::Int64)?.as_primitive::<Int64Type>().clone();
            Box::new(move |row, out| integer(values.value(row), out))
        }
        _ if ty.is_number() => {
            let values = crate::convert::text(array)
                .map_err(|mismatch| Error::internal(mismatch.why))?
                .as_string::<i32>()
                .clone();
            Box::new(move |row, out| decimal(values.value(row), out))
        }
        _ => {
            let values = converted(DataType::Binary)?.as_binary::<i32>().clone();
            Box::new(move |row, out| {
                for piece in values.value(row).split_inclusive(|byte| *byte == 0) {
                    out.extend_from_slice(piece);
                    if piece.ends_with(&[0]) {
                        out.push(1);
                    }
                }
                out.extend([0, 0]);
            })
        }
    })
}

fn decimal(text: &str, out: &mut Vec<u8>) {
    let Some(number) = Number::parse(text) else {
        return out.push(match text {
            "-Infinity" => 0,
            "Infinity" => 4,
            _ => 5,
        });
    };
    let Some((place, _)) = number.reach() else { return out.push(2) };
    out.push(if number.negative { 1 } else { 3 });
    let start = out.len();
    integer(place, out);
    out.extend(number.significant_digits().chain([0]));
    if number.negative {
        invert(&mut out[start..]);
    }
}
