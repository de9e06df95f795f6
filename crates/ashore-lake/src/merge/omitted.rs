//! An upsert of JSON records that omit fields. An omitted field keeps its value, as if each record were loaded alone.

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_select::interleave::interleave;
use ashore_core::Result;
use ashore_core::system::NULL_KEYS;

use super::sides::{Order, Sides};

/// Fills in the `omissible` columns that a staged row omits. The value comes from the newest staged row of the same key
/// that has one, or else from the table's row. `newer` compares two staged rows, and `latest` compares a staged row
/// with a table row.
pub fn fill(sides: &mut Sides, omissible: &[(String, String)], [newer, latest]: [&Order; 2]) -> Result<()> {
    let Some(null_keys) = sides.new.column_by_name(NULL_KEYS).and_then(|keys| keys.as_string_opt::<i32>()) else {
        return Ok(());
    };
    let mut arrays = sides.new.columns().to_vec();
    for (name, token) in omissible {
        let at = sides.new.schema_ref().index_of(name)?;
        let own = sides.new.column(at);
        let is_omitted =
            |row: usize| own.is_null(row) && null_keys.is_valid(row) && !null_keys.value(row).contains(token);
        // For each staged row, the side and the row that its value comes from.
        let mut origins = Vec::from_iter((0..own.len()).map(|row| (0, row)));
        for [new, old] in sides.groups() {
            let gives = |row: &&usize| !is_omitted(**row) && old.iter().all(|old| latest.of(**row, *old).is_ge());
            let given = new.iter().filter(gives).max_by(|first, second| newer.of(**first, **second));
            if let Some(origin) = given.map(|row| (0, *row)).or(old.first().map(|row| (1, *row))) {
                new.iter().filter(|row| is_omitted(**row)).for_each(|row| origins[*row] = origin);
            }
        }
        arrays[at] = interleave(&[own as &dyn Array, sides.old.column(at)], &origins)?;
    }
    sides.new = RecordBatch::try_new(sides.new.schema(), arrays)?;
    Ok(())
}
