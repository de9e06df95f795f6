//! Variant values. A rewritten file keeps their bytes, and a source or a query gives them as JSON.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, StructArray};
use arrow_schema::extension::EXTENSION_TYPE_NAME_KEY;
use arrow_schema::{ArrowError, DataType, Field, Fields, Schema, SchemaRef};
use parquet_variant_compute::{VariantArray, unshred_variant, variant_to_json};

use crate::field::{self, VARIANT};

fn members() -> Fields {
    ["metadata", "value"].map(|name| Field::new(name, DataType::Binary, false)).to_vec().into()
}

#[cfg(any(feature = "delta", feature = "iceberg"))]
pub fn field(name: &str, nullable: bool) -> Field {
    field::with(Field::new(name, DataType::Struct(members()), nullable), VARIANT, "")
}

/// The schema that reads each variant as JSON text.
pub fn as_json(schema: &Schema) -> SchemaRef {
    let mut as_text = |own: Field| match field::has(&own, VARIANT) {
        true => field::with(own.with_data_type(DataType::Utf8), EXTENSION_TYPE_NAME_KEY, "arrow.json"),
        false => own,
    };
    Arc::new(Schema::new(Vec::from_iter(schema.fields().iter().map(|own| field::changed(own, &mut as_text)))))
}

/// Converts the variants of a file, which may be shredded into typed columns, to `ty`: their plain form or JSON.
pub fn convert(array: &ArrayRef, ty: &DataType) -> Result<ArrayRef, ArrowError> {
    // The crate panics on some values that are not valid.
    let convert = std::panic::AssertUnwindSafe(|| {
        let whole = unshred_variant(&VariantArray::try_new(array)?)?;
        let parts = [whole.metadata_column(), whole.value_column()].map(|it| arrow_cast::cast(it, &DataType::Binary));
        let parts = parts.into_iter().collect::<Result<_, _>>()?;
        let plain: ArrayRef = Arc::new(StructArray::try_new(members(), parts, whole.nulls().cloned())?);
        Ok(if *ty == DataType::Utf8 { Arc::new(variant_to_json(&plain)?) } else { plain })
    });
    match array.as_struct_opt() {
        Some(_) => std::panic::catch_unwind(convert).unwrap_or(Err(ArrowError::CastError("a damaged variant".into()))),
        None => Err(ArrowError::CastError(format!("{} is no variant", array.data_type()))),
    }
}
