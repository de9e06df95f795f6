//! The functions that take the place of DataFusion's own, where those would round, wrap or misread.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{Array, ArrayRef, StringArray, new_null_array};
use arrow_schema::DataType;
use ashore_core::calendar::{Zone, month_of, month_start};
use ashore_core::names::shown;
use ashore_core::types::ColumnType;
use ashore_core::value::cast::TypeMismatch;
use ashore_core::value::text::value_text;
use ashore_core::value::time::DAY;
use datafusion_common::arrow::compute::kernels::numeric;

use datafusion_common::{DataFusionError, Result};
use datafusion_expr::{
    ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::decimals::{self, QUOTIENT_PLACES, product_places, scale, wide};
use crate::convert::{self, operand_type, sql_cast};
use ashore_core::value::pattern::Pattern;

/// DataFusion's functions, keyed by name and by alias, except those that cast by Arrow's rules or read the clock.
pub static DATAFUSION_FUNCTIONS: LazyLock<HashMap<String, Arc<ScalarUDF>>> = LazyLock::new(|| {
    let is_barred = |name: &str| {
        name.starts_with("arrow_") || name.contains("cast_to") || ["current_time", "version"].contains(&name)
    };
    let all = datafusion_functions::all_default_functions().into_iter().filter(|function| !is_barred(function.name()));
    let named = |function: Arc<ScalarUDF>| {
        let names = function.aliases().iter().cloned().chain([function.name().to_owned()]);
        names.map(|name| (name, function.clone())).collect::<Vec<_>>()
    };
    all.flat_map(named).collect()
});

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Own {
    Cast(ColumnType),
    /// Gives NULL where `Cast` fails.
    TryCast(ColumnType),
    /// Integer arithmetic that fails where it would wrap.
    Checked(Operator),
    Multiply,
    Divide,
    /// `trunc`, of an exact number.
    Cut,
    AtTimeZone(String),
    /// Truncates a time to the start of a period of this many months. 0 means a week.
    Truncate(i64),
    Read(Pattern),
    Write(Pattern),
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function(Own, Signature);

fn failure(message: String) -> DataFusionError {
    DataFusionError::Execution(message)
}

impl Own {
    pub fn function(self) -> ScalarUDF {
        ScalarUDF::new_from_impl(Function(self, Signature::variadic_any(Volatility::Immutable)))
    }

    pub fn call<const N: usize>(self, arguments: [Expr; N]) -> Expr {
        self.function().call(arguments.into())
    }

    /// If the expression calls one of these functions, returns the function and its arguments.
    pub fn of(expr: &Expr) -> Option<(&Self, &[Expr])> {
        let Expr::ScalarFunction(call) = expr else { return None };
        Some((&call.func.inner().downcast_ref::<Function>()?.0, &call.args))
    }

    fn apply(&self, arrays: &[ArrayRef]) -> Result<ArrayRef> {
        let refuse = |what: String| {
            move |mismatch: TypeMismatch| {
                let value = value_text(&arrays[0], mismatch.row).unwrap_or_default();
                failure(format!("{} {what}: {}", shown(&value), mismatch.why))
            }
        };
        match (self, arrays) {
            (Self::Cast(ty), [array]) => sql_cast(array, *ty).map_err(refuse(format!("does not fit {ty}"))),
            (Self::TryCast(ty), [array]) => try_cast(array, *ty),
            (Self::Checked(Operator::Plus), [a, b]) => Ok(numeric::add(a, b)?),
            (Self::Checked(Operator::Minus), [a, b]) => Ok(numeric::sub(a, b)?),
            (Self::Checked(_), [a, b]) => Ok(numeric::mul(a, b)?),
            (Self::Multiply, [a, b]) => decimals::multiply(a, b),
            (Self::Divide, [a, b]) => decimals::divide(a, b),
            (Self::Cut, [a, places]) => decimals::truncate(a, places),
            (Self::AtTimeZone(name), [array]) => {
                let zone = Zone::parse(name).map_err(|error| failure(error.message().to_owned()))?;
                convert::at_time_zone(array, &zone).map_err(refuse(format!("has no place in {name}")))
            }
            (&Self::Truncate(months), [array]) => {
                let start = |micros: i64| match months {
                    // Day 4 since 1970 was a Monday.
                    0 => micros.wrapping_sub(micros.wrapping_sub(4 * DAY).rem_euclid(7 * DAY)),
                    _ => month_start(month_of(micros) / months * months).unwrap_or(micros),
                };
                let micros =
                    convert::arrow(array, &in_micros(array.data_type())).map_err(refuse("is no time".to_owned()))?;
                let starts =
                    micros.as_primitive::<TimestampMicrosecondType>().unary::<_, TimestampMicrosecondType>(start);
                Ok(Arc::new(starts.with_data_type(micros.data_type().clone())))
            }
            (Self::Read(pattern), [array]) => {
                convert::read(array, pattern).map_err(refuse("cannot be read".to_owned()))
            }
            (Self::Write(pattern), [array]) => {
                let micros = match array.data_type() {
                    DataType::Time64(_) => convert::arrow(array, &DataType::Int64)
                        .and_then(|micros| convert::arrow(&micros, &operand_type(ColumnType::Timestamp(6)))),
                    from @ DataType::Timestamp(..) => convert::arrow(array, &in_micros(from)),
                    _ => convert::instants(array, &Zone::UTC),
                };
                let micros = micros.map_err(refuse("cannot be written as a time".to_owned()))?;
                let texts = micros
                    .as_primitive::<TimestampMicrosecondType>()
                    .iter()
                    .map(|at| at.map(|at| pattern.write(at)).transpose());
                Ok(Arc::new(texts.collect::<Result<StringArray, _>>().map_err(|error| failure(error.to_string()))?))
            }
            _ => Err(failure("a function has the wrong number of arguments".to_owned())),
        }
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        "ashore"
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(match (&self.0, arguments.first()) {
            (Own::Cast(ty) | Own::TryCast(ty), _) => operand_type(*ty),
            (Own::Checked(_), first) => first.cloned().unwrap_or(DataType::Int64),
            (Own::Multiply, _) => {
                wide(arguments.first().zip(arguments.last()).map_or(0, |(a, b)| product_places(a, b)))
            }
            (Own::Divide, _) => wide(QUOTIENT_PLACES),
            (Own::Cut, first) => wide(first.map_or(0, scale)),
            (Own::AtTimeZone(_), Some(DataType::Timestamp(_, Some(_)))) => operand_type(ColumnType::Timestamp(6)),
            (Own::AtTimeZone(_), _) => operand_type(ColumnType::TimestampTz(6)),
            (Own::Truncate(_), time) => in_micros(time.unwrap_or(&DataType::Null)),
            (Own::Read(_) | Own::Write(_), _) => DataType::Utf8,
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let result = self.0.apply(&ColumnarValue::values_to_arrays(&call.args)?)?;
        match call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_))) {
            true => datafusion_common::ScalarValue::try_from_array(&result, 0).map(ColumnarValue::Scalar),
            false => Ok(ColumnarValue::Array(result)),
        }
    }
}

fn in_micros(time: &DataType) -> DataType {
    operand_type(if matches!(time, DataType::Timestamp(_, Some(_))) {
        ColumnType::TimestampTz(6)
    } else {
        ColumnType::Timestamp(6)
    })
}

fn try_cast(array: &ArrayRef, ty: ColumnType) -> Result<ArrayRef> {
    let half = array.len() / 2;
    let rows = array.len();
    match sql_cast(array, ty) {
        Ok(all) => Ok(all),
        Err(_) if rows <= 1 => Ok(new_null_array(&operand_type(ty), rows)),
        Err(_) => {
            let first = try_cast(&array.slice(0, half), ty)?;
            let second = try_cast(&array.slice(half, rows - half), ty)?;
            Ok(arrow_select::concat::concat(&[&first, &second])?)
        }
    }
}
