//! Products, quotients and truncation of exact numbers. No result depends on the scale that its operands come in.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Decimal256Type;
use arrow_array::{ArrayRef, Decimal256Array};
use arrow_schema::DataType;
use datafusion_common::arrow::datatypes::i256;
use datafusion_common::{DataFusionError, Result, exec_err};
use num_bigint::{BigInt, Sign};

pub const QUOTIENT_PLACES: i8 = 20;
/// The most decimal places of a product. That is enough for two quotients, and leaves 36 digits before the point.
const PRODUCT_PLACES: i8 = 40;

pub fn scale(ty: &DataType) -> i8 {
    match *ty {
        DataType::Decimal32(_, scale)
        | DataType::Decimal64(_, scale)
        | DataType::Decimal128(_, scale)
        | DataType::Decimal256(_, scale) => scale,
        _ => 0,
    }
}

pub fn wide(scale: i8) -> DataType {
    DataType::Decimal256(76, scale)
}

pub fn product_places(a: &DataType, b: &DataType) -> i8 {
    scale(a).saturating_add(scale(b)).min(PRODUCT_PLACES)
}

fn too_large() -> DataFusionError {
    DataFusionError::Execution("a result needs more than the 76 digits that an expression has".to_owned())
}

fn unscaled(array: &ArrayRef) -> Result<Decimal256Array> {
    let array = crate::convert::arrow(array, &wide(scale(array.data_type()))).map_err(|_| too_large())?;
    Ok(array.as_primitive::<Decimal256Type>().clone())
}

/// A shift of the decimal point: the powers of ten to multiply and to divide by, and the same pair as `i128` if it
/// fits.
struct Shift([BigInt; 2], Option<[i128; 2]>);

impl Shift {
    fn new(places: i32) -> Self {
        let [up, down] = [places, -places].map(|places| places.max(0).unsigned_abs());
        Self(
            [up, down].map(|power| BigInt::from(10).pow(power)),
            10i128.checked_pow(up).zip(10i128.checked_pow(down)).map(Into::into),
        )
    }

    /// `a * b / c`, shifted, and rounded half away from zero.
    fn apply(&self, [a, b, c]: [i256; 3]) -> Result<i256> {
        let short = || {
            let [up, down] = self.1?;
            let over = a.to_i128()?.checked_mul(b.to_i128()?)?.checked_mul(up)?;
            let under = c.to_i128()?.checked_mul(down)?;
            let half = if over < 0 { -(under.checked_abs()? / 2) } else { under.checked_abs()? / 2 };
            over.checked_add(half)?.checked_div(under)
        };
        if c == i256::ZERO {
            return exec_err!("it divides by zero; `nullif(x, 0)` makes that NULL");
        } else if let Some(result) = short() {
            return Ok(i256::from_i128(result));
        }
        let [a, b, c] = [a, b, c].map(|value| BigInt::from_signed_bytes_le(&value.to_le_bytes()));
        let over = a * b * &self.0[0];
        let under = c * &self.0[1];
        let result = (&over
            + BigInt::from_biguint(
                if over.sign() == Sign::Minus { Sign::Minus } else { Sign::Plus },
                under.magnitude() / 2u8,
            ))
            / under;
        let mut bytes = [if result.sign() == Sign::Minus { u8::MAX } else { 0 }; 32];
        let own = result.to_signed_bytes_le();
        bytes.get_mut(..own.len()).filter(|_| result.bits() <= 252).ok_or_else(too_large)?.copy_from_slice(&own);
        Ok(i256::from_le_bytes(bytes))
    }
}

fn combine(a: &ArrayRef, b: &ArrayRef, places: i8, work: impl Fn(i256, i256) -> Result<i256>) -> Result<ArrayRef> {
    let a = unscaled(a)?;
    let b = unscaled(b)?;
    let results: Decimal256Array =
        a.iter().zip(&b).map(|(a, b)| a.zip(b).map(|(a, b)| work(a, b)).transpose()).collect::<Result<_>>()?;
    Ok(Arc::new(results.with_data_type(wide(places))))
}

pub fn multiply(a: &ArrayRef, b: &ArrayRef) -> Result<ArrayRef> {
    let places = product_places(a.data_type(), b.data_type());
    let shift = Shift::new(i32::from(places) - i32::from(scale(a.data_type())) - i32::from(scale(b.data_type())));
    combine(a, b, places, |a, b| shift.apply([a, b, i256::ONE]))
}

pub fn divide(a: &ArrayRef, b: &ArrayRef) -> Result<ArrayRef> {
    let shift =
        Shift::new(i32::from(QUOTIENT_PLACES) + i32::from(scale(b.data_type())) - i32::from(scale(a.data_type())));
    combine(a, b, QUOTIENT_PLACES, |a, b| shift.apply([a, i256::ONE, b]))
}

/// Cuts the digits after this many places.
pub fn truncate(a: &ArrayRef, places: &ArrayRef) -> Result<ArrayRef> {
    let own = scale(a.data_type());
    combine(a, places, own, |a, places| {
        let cut = i128::from(own).saturating_sub(places.as_i128()).clamp(0, 77) as u32;
        Ok(i256::from(10).checked_pow(cut).map_or(i256::ZERO, |unit| a.wrapping_sub(a.wrapping_rem(unit))))
    })
}
