//! The column type of an Arrow field.

use arrow_schema::{DataType, Field};

use super::{extension, json};
use crate::Result;
use crate::types::ColumnType;

impl ColumnType {
    /// The type that holds every value of this Arrow field. `None` for Arrow's `Null` type.
    pub fn from_arrow(field: &Field) -> Result<Option<Self>> {
        Self::at_depth(field, 0).map_err(|why| extension::refusal(field, &why))
    }

    fn at_depth(field: &Field, depth: usize) -> Result<Option<Self>, String> {
        let decimal = |precision: u8, scale: i8| match scale {
            0.. => Self::Decimal { precision: precision.max(scale.unsigned_abs()).into(), scale: scale.into() },
            _ => Self::Numeric,
        };
        if let Some(plain) = extension::plain_field(field).map_err(extension::reason)? {
            return Self::at_depth(&plain, depth);
        }
        let mut data_type = field.data_type();
        loop {
            data_type = match data_type {
                DataType::Dictionary(_, values) => values,
                DataType::RunEndEncoded(_, values) => values.data_type(),
                _ => break,
            }
        }
        let extension = field.extension_type_name();
        Ok(Some(match *data_type {
            DataType::Null => return Ok(None),
            DataType::Boolean => Self::Boolean,
            DataType::Int8 | DataType::UInt8 | DataType::Int16 => Self::SmallInt,
            DataType::UInt16 | DataType::Int32 => Self::Integer,
            DataType::UInt32 | DataType::Int64 => Self::BigInt,
            DataType::UInt64 => decimal(20, 0),
            DataType::Float16 | DataType::Float32 => Self::Real,
            DataType::Float64 => Self::Double,
            DataType::Decimal32(p, s)
            | DataType::Decimal64(p, s)
            | DataType::Decimal128(p, s)
            | DataType::Decimal256(p, s) => decimal(p, s),
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View if extension == Some("arrow.json") => Self::Json,
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => Self::TEXT,
            DataType::FixedSizeBinary(16) if extension == Some("arrow.uuid") => Self::Uuid,
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => {
                Self::Bytes
            }
            DataType::Date32 | DataType::Date64 => Self::Date,
            DataType::Time32(_) | DataType::Time64(_) => Self::Time(6),
            DataType::Timestamp(_, None) => Self::Timestamp(6),
            DataType::Timestamp(_, Some(_)) => Self::TimestampTz(6),
            DataType::Duration(_) | DataType::Interval(_) => Self::TEXT,
            _ if depth == json::DEPTH_LIMIT => return Err(json::TOO_DEEP.to_owned()),
            _ => {
                let children = json::children(data_type).ok_or_else(|| format!("it has the type {data_type}"))?;
                children.into_iter().try_for_each(|child| Self::at_depth(child, depth + 1).map(drop))?;
                Self::Json
            }
        }))
    }
}
