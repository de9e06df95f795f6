//! Under `flatten`, an object that is null sets all of its columns to NULL, where an upsert keeps those of a missing one.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{RecordBatch, StringArray};
use ashore_core::destination::Snapshot;
use ashore_core::model::Model;
use ashore_core::source::{Aspect, Item, Shape, SourceColumn, Wanted};
use ashore_core::system::null_token;
use futures_util::StreamExt;

use crate::transfer::Items;

/// The names of the objects that a column is inside.
pub fn objects(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices("__").map(|(at, _)| &name[..at]).filter(|object| !object.is_empty())
}

/// Adds the table's columns that the records lack because an object is only ever null in them.
pub fn add_columns_of_null_objects(model: &Model, shape: &mut Shape, snapshot: &Snapshot) {
    for stored in snapshot.precondition.columns.iter().flatten().filter(|_| model.transform.has_paths) {
        let name = model.transform.name_before_rename(&stored.name);
        if shape.has_records && shape.column(name).is_none() && objects(name).any(|it| shape.column(it).is_some()) {
            let spare = SourceColumn { is_spare: true, is_sparse: true, is_never_kept: false, ..super::column(name) };
            shape.columns.push(spare);
        }
    }
}

/// Keeps an object that is only ever null, where it is not flattened, from becoming a column itself.
pub fn spare_null_objects(model: &Model, shape: &mut Shape) {
    let flattened = shape.columns.iter().flat_map(|it| objects(&it.name)).filter(|_| model.transform.has_paths);
    let flattened: HashSet<String> = flattened.map(str::to_owned).collect();
    shape.columns.iter_mut().for_each(|it| it.is_spare |= it.ty.is_none() && flattened.contains(&it.name));
}

/// Adds the columns of each null object to its record's null keys.
pub fn with_nested_nulls(items: Items, columns: &[Wanted]) -> Items {
    let pairs = columns.iter().flat_map(|it| objects(&it.name).map(|object| [object, &it.name].map(null_token)));
    let pairs = Vec::from_iter(pairs);
    let Some(at) = columns.iter().position(|it| it.aspect == Aspect::NullKeys).filter(|_| !pairs.is_empty()) else {
        return items;
    };
    let extend = move |mut item| {
        if let Item::Batch(batch) = &mut item
            && let Some(null_keys) = batch.records.column(at).as_string_opt::<i32>()
        {
            let extended = |keys: &str| {
                let inner = pairs.iter().filter(|[object, _]| keys.contains(object)).map(|[_, own]| &**own);
                String::from_iter(inner.chain([keys]))
            };
            let mut columns = batch.records.columns().to_vec();
            columns[at] = Arc::new(StringArray::from_iter(null_keys.iter().map(|keys| keys.map(extended))));
            batch.records = RecordBatch::try_new(batch.records.schema(), columns)?;
        }
        Ok(item)
    };
    items.map(move |item| item.and_then(&extend)).boxed()
}
