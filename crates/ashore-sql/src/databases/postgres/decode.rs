//! Values in the binary form of COPY and of query results, decoded straight to Arrow.

use std::sync::Arc;

use arrow_array::builder::*;
use arrow_array::{ArrayRef, BinaryArray, Decimal128Array, StringArray};
use arrow_schema::DataType;
use ashore_core::types::ColumnType;
use tokio_postgres::types::Type;

use super::bulk::{EPOCH_DAYS, EPOCH_MICROS};

pub enum Column {
    Boolean(BooleanBuilder),
    SmallInt(Int16Builder),
    Integer(Int32Builder),
    BigInt(Int64Builder),
    Real(Float32Builder),
    Double(Float64Builder),
    Date(Date32Builder),
    Time(Time64MicrosecondBuilder),
    Timestamp(TimestampMicrosecondBuilder),
    Uuid(FixedSizeBinaryBuilder),
    Bytes(BinaryBuilder),
    /// The values, and the number of bytes to skip before each value's text: `jsonb` starts with a version byte.
    Text(BinaryBuilder, usize),
    /// The raw values, and the column's scale if it fits `Decimal128`. Decoding waits until the batch is complete,
    /// since one NaN makes the whole array text.
    Numeric(BinaryBuilder, Option<u8>),
}

impl Column {
    /// A builder for the type with this OID. `None` for a type that must be selected as text.
    pub fn new(oid: u32, ty: Option<ColumnType>) -> Option<Self> {
        Some(match Type::from_oid(oid)? {
            Type::BOOL => Self::Boolean(BooleanBuilder::new()),
            Type::INT2 => Self::SmallInt(Int16Builder::new()),
            Type::INT4 => Self::Integer(Int32Builder::new()),
            Type::INT8 => Self::BigInt(Int64Builder::new()),
            Type::FLOAT4 => Self::Real(Float32Builder::new()),
            Type::FLOAT8 => Self::Double(Float64Builder::new()),
            Type::DATE => Self::Date(Date32Builder::new()),
            Type::TIME => Self::Time(Time64MicrosecondBuilder::new()),
            Type::TIMESTAMP => Self::Timestamp(TimestampMicrosecondBuilder::new()),
            Type::TIMESTAMPTZ => Self::Timestamp(TimestampMicrosecondBuilder::new().with_timezone("+00:00")),
            Type::UUID => Self::Uuid(FixedSizeBinaryBuilder::new(16)),
            Type::BYTEA => Self::Bytes(BinaryBuilder::new()),
            Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::JSON => Self::Text(BinaryBuilder::new(), 0),
            Type::JSONB => Self::Text(BinaryBuilder::new(), 1),
            Type::NUMERIC => Self::Numeric(
                BinaryBuilder::new(),
                match ty {
                    Some(ColumnType::Decimal { precision: ..=38, scale: scale @ 0..=38 }) => Some(scale as u8),
                    _ => None,
                },
            ),
            _ => return None,
        })
    }

    /// Appends a value. `None` if the bytes are not a value of the type, or the value is out of Arrow's range.
    #[inline]
    pub fn push(&mut self, value: Option<&[u8]>) -> Option<()> {
        fn fixed<const N: usize, T>(value: Option<&[u8]>, read: impl Fn([u8; N]) -> Option<T>) -> Option<Option<T>> {
            value.map_or(Some(None), |bytes| read(bytes.try_into().ok()?).map(Some))
        }
        match self {
            Self::Boolean(to) => to.append_option(fixed(value, |[byte]| Some(byte != 0))?),
            Self::SmallInt(to) => to.append_option(fixed(value, |bytes| Some(i16::from_be_bytes(bytes)))?),
            Self::Integer(to) => to.append_option(fixed(value, |bytes| Some(i32::from_be_bytes(bytes)))?),
            Self::BigInt(to) => to.append_option(fixed(value, |bytes| Some(i64::from_be_bytes(bytes)))?),
            Self::Real(to) => to.append_option(fixed(value, |bytes| Some(f32::from_be_bytes(bytes)))?),
            Self::Double(to) => to.append_option(fixed(value, |bytes| Some(f64::from_be_bytes(bytes)))?),
            Self::Time(to) => to.append_option(fixed(value, |bytes| Some(i64::from_be_bytes(bytes)))?),
            // The ends of the integer range stand for infinity, so the epoch must not shift them.
            Self::Date(to) => to.append_option(fixed(value, |bytes| match i32::from_be_bytes(bytes) {
                end @ (i32::MIN | i32::MAX) => Some(end),
                days => days.checked_add(EPOCH_DAYS),
            })?),
            Self::Timestamp(to) => to.append_option(fixed(value, |bytes| match i64::from_be_bytes(bytes) {
                end @ (i64::MIN | i64::MAX) => Some(end),
                micros => micros.checked_add(EPOCH_MICROS).filter(|micros| *micros < i64::MAX),
            })?),
            Self::Uuid(to) => match value {
                Some(bytes) => to.append_value(bytes).ok()?,
                None => to.append_null(),
            },
            Self::Bytes(to) | Self::Numeric(to, _) => to.append_option(value),
            Self::Text(to, skipped) => to.append_option(value.map(|bytes| bytes.get(*skipped..).unwrap_or_default())),
        }
        Some(())
    }

    pub fn finish(self) -> Option<ArrayRef> {
        Some(match self {
            Self::Boolean(mut values) => Arc::new(values.finish()),
            Self::SmallInt(mut values) => Arc::new(values.finish()),
            Self::Integer(mut values) => Arc::new(values.finish()),
            Self::BigInt(mut values) => Arc::new(values.finish()),
            Self::Real(mut values) => Arc::new(values.finish()),
            Self::Double(mut values) => Arc::new(values.finish()),
            Self::Date(mut values) => Arc::new(values.finish()),
            Self::Time(mut values) => Arc::new(values.finish()),
            Self::Timestamp(mut values) => Arc::new(values.finish()),
            Self::Uuid(mut values) => Arc::new(values.finish()),
            Self::Bytes(mut values) => Arc::new(values.finish()),
            Self::Text(mut values, _) => Arc::new(StringArray::try_from_binary(values.finish()).ok()?),
            Self::Numeric(mut values, scale) => return numerics(&values.finish(), scale),
        })
    }
}

/// Decodes raw numerics to `Decimal128` if all of them fit it at this scale, and to text otherwise.
fn numerics(values: &BinaryArray, scale: Option<u8>) -> Option<ArrayRef> {
    if let Some(scale) = scale {
        let scaled =
            values.iter().map(|value| value.map_or(Some(None), |bytes| Numeric::new(bytes)?.scaled(scale).map(Some)));
        if let Some(scaled) = scaled.collect::<Option<Decimal128Array>>() {
            return Some(Arc::new(scaled.with_data_type(DataType::Decimal128(38, scale as i8))));
        }
    }
    let mut texts = StringBuilder::new();
    let mut text = String::new();
    for value in values {
        text.clear();
        if let Some(bytes) = value {
            Numeric::new(bytes)?.write(&mut text);
        }
        texts.append_option(value.map(|_| &text));
    }
    Some(Arc::new(texts.finish()))
}

/// A `numeric` in its binary form: digits in groups of four, the power of 10,000 of the first group (`weight`), a sign,
/// and the number of digits to show after the point (`scale`).
struct Numeric<'a> {
    groups: &'a [[u8; 2]],
    weight: i32,
    sign: u16,
    scale: u16,
}

impl<'a> Numeric<'a> {
    fn new(bytes: &'a [u8]) -> Option<Self> {
        let ([_, weight, sign, scale, groups @ ..], []) = bytes.as_chunks() else { return None };
        let sign = u16::from_be_bytes(*sign);
        let scale = u16::from_be_bytes(*scale);
        Some(Self { groups, weight: i16::from_be_bytes(*weight).into(), sign, scale })
    }

    /// The group at this power of 10,000.
    fn group(&self, power: i32) -> u16 {
        usize::try_from(self.weight - power)
            .ok()
            .and_then(|at| self.groups.get(at))
            .map_or(0, |group| u16::from_be_bytes(*group))
    }

    /// The value in units of its last decimal place. `None` unless it is finite, has exactly this scale, and fits 128
    /// bits.
    fn scaled(&self, scale: u8) -> Option<i128> {
        if self.sign > 0x4000 || self.scale != u16::from(scale) {
            return None;
        }
        let whole_groups = i32::from(scale / 4);
        let rest = u32::from(scale % 4);
        let push = |value: i128, power| value.checked_mul(10_000)?.checked_add(self.group(power).into());
        let value = (-whole_groups..=self.weight).rev().try_fold(0, push)?;
        let last = self.group(-whole_groups - 1) / 10u16.pow(4 - rest);
        let value = value.checked_mul(10i128.pow(rest))?.checked_add(last.into())?;
        Some(if self.sign == 0 { value } else { -value })
    }

    fn write(&self, out: &mut String) {
        let names = [(0xC000, "NaN"), (0xD000, "Infinity"), (0xF000, "-Infinity")];
        if let Some((_, name)) = names.iter().find(|(sign, _)| *sign == self.sign) {
            return out.push_str(name);
        }
        let digits =
            |power: i32| [1000, 100, 10, 1].map(|unit| char::from(b'0' + (self.group(power) / unit % 10) as u8));
        if self.sign != 0 {
            out.push('-');
        }
        let start = out.len();
        out.extend((0..=self.weight).rev().flat_map(digits).skip_while(|digit| *digit == '0'));
        if out.len() == start {
            out.push('0');
        }
        if self.scale > 0 {
            out.push('.');
        }
        out.extend((1..).flat_map(|power: i32| digits(-power)).take(self.scale.into()));
    }
}
