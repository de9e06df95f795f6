//! The data files of one version of a Delta table.

use std::collections::HashMap;

use arrow_array::cast::AsArray;
use ashore_core::{Error, Result};
use ashore_store::Folder;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::{Head, failed, locate, stats, vectors};
use crate::field::physical_name;
use crate::table::DataFile;

/// Leaves out the keys whose value is null, as the log does.
fn without_nulls(value: &mut Value) {
    if let Some(object) = value.as_object_mut() {
        object.retain(|_, value| !value.is_null());
    }
}

impl Head {
    /// The `add` action of each live file, with its path as the log spells it.
    pub fn adds(&self, folder: &Folder) -> Result<impl Iterator<Item = Result<Value>>> {
        let snapshot = self.log.snapshot().map_err(|error| failed(folder, &error))?;
        let batches = snapshot.add_actions_batches(false).map_err(|error| failed(folder, &error))?;
        let mut encoded_paths = HashMap::new();
        for paths in batches.iter().filter_map(|batch| batch.column_by_name("path")?.as_string_opt::<i32>()) {
            let both = |path: &str| (percent_decode_str(path).decode_utf8_lossy().into_owned(), path.to_owned());
            encoded_paths.extend(paths.iter().flatten().map(both));
        }
        Ok(Vec::from_iter(snapshot.log_data().iter()).into_iter().map(move |view| {
            #[allow(deprecated, reason = "nothing else gives a file's tags and row ids")]
            let add = view.add_action();
            let path = encoded_paths.get(&add.path).ok_or_else(|| Error::internal("a file has no path"))?;
            let mut add = serde_json::to_value(add).map_err(|error| Error::internal(error.to_string()))?;
            add["path"] = path.as_str().into();
            without_nulls(&mut add["deletionVector"]);
            without_nulls(&mut add);
            Ok(add)
        }))
    }

    fn file(&self, folder: &Folder, add: &Value) -> Result<DataFile> {
        let table_spec = &self.found.table_spec;
        let key = add["path"].as_str().unwrap_or_default();
        let location = locate(folder, &percent_decode_str(key).decode_utf8_lossy())?;
        let stats = stats::of_add(add);
        let bytes = add["size"].as_u64().unwrap_or_default();
        let mut file = DataFile::new(location, key.to_owned(), bytes, stats["numRecords"].as_u64())?;
        file.stats = stats::read(&stats, &table_spec.schema);
        file.deletes = add.get("deletionVector").map(|descriptor| vectors::deletes(folder, descriptor));
        file.lineage = add["baseRowId"].as_i64().zip(add["defaultRowCommitVersion"].as_i64());
        file.with_partition(table_spec, |name| {
            let name = physical_name(table_spec.schema.field_with_name(name).ok()?);
            let (_, value) =
                add["partitionValues"].as_object()?.iter().find(|(own, _)| own.eq_ignore_ascii_case(name))?;
            value.as_str().map(str::to_owned)
        })
    }

    pub fn files(&self, folder: &Folder) -> Result<Vec<DataFile>> {
        let mut files = Vec::new();
        for add in self.adds(folder)? {
            let add = add?;
            files.push((add["modificationTime"].as_i64(), self.file(folder, &add)?));
        }
        // The log gives the newest first, and a source's rows should come in the order they were written.
        files.sort_by(|(first, a), (second, b)| (first, &a.key).cmp(&(second, &b.key)));
        Ok(files.into_iter().map(|(_, file)| file).collect())
    }
}
