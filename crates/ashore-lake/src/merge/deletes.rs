//! The keys that a merge deletes.

use arrow_array::{Array, BooleanArray, RecordBatch};
use ashore_core::Result;
use ashore_core::destination::{Deletes, Followed};
use ashore_core::row_filter::points;
use ashore_core::rules;
use ashore_core::system::DELETED_AT;
use ashore_core::window::Window;
use roaring::RoaringTreemap;

use super::join::{Join, Old};
use super::{FIRST_KEY, Merge, NO_STAGED_ROW, numbers};

impl Merge<'_> {
    /// Finds the table's rows that the load deletes. It must run before the upsert, which skips unchanged rows.
    pub(super) fn find_deleted(&mut self) -> Result<RoaringTreemap> {
        let write = self.write;
        let mut gone = RoaringTreemap::new();
        let is_listed = match write.deletes {
            Deletes::Missing { .. } => false,
            Deletes::Listed { .. } if self.keys.rows > 0 => true,
            _ => return Ok(gone),
        };
        let keys = &write.layout.unique_key;
        let deleted_at = write.options.soft_delete.then(|| DELETED_AT.to_owned());
        let columns = self.columns(keys.iter().chain(&deleted_at).chain(write.followed.iter().map(|it| &it.column)))?;
        let old = if is_listed { Old::Matching } else { Old::All };
        let mut buckets = self.join_with_keys(&Join { keys, columns, old, within: None })?;
        while let Some(sides) = buckets.next_whole()? {
            self.stop.check()?;
            let new_numbers = numbers(&sides.new);
            let marks = deleted_at.as_ref().and_then(|name| sides.old.column_by_name(name));
            let is_live = |row: &&usize| marks.is_none_or(|marks| marks.is_null(**row));
            let mut rows = Vec::new();
            for [new, old] in sides.groups() {
                if new.iter().any(|row| new_numbers[*row] < FIRST_KEY) {
                    continue;
                }
                let mut live = old.iter().filter(is_live).peekable();
                let has_key = !new.is_empty();
                if has_key == is_listed {
                    rows.extend(live);
                } else if has_key && live.peek().is_none() && write.deletes == (Deletes::Missing { expects_keys: true })
                {
                    return Err(rules::missed_key());
                }
            }
            gone.extend(rows.iter().map(|row: &usize| numbers(&sides.old)[*row]));
            for Followed { column, axis, zone, .. } in &write.followed {
                let at = sides.old.schema_ref().index_of(column)?;
                let Ok(points) = points((sides.old.column(at), sides.old.schema_ref().field(at)), *axis, zone) else {
                    continue;
                };
                let placed = rows.iter().filter(|row| points.is_valid(**row));
                self.vacated.extend(placed.map(|row| Window::at(*axis, points.value(*row))));
            }
        }
        Ok(gone)
    }

    /// Drops these rows of the table. Under `soft_delete` they are written again, with their mark.
    pub(super) fn delete(&mut self, gone: RoaringTreemap) -> Result<()> {
        if self.write.options.soft_delete {
            for records in self.table_rows(gone.clone()) {
                self.push_updates(self.marked_as_deleted(records?)?)?;
            }
            self.replaced |= &gone;
            self.soft_deleted = gone.len();
        }
        self.dropped |= gone;
        Ok(())
    }

    fn marked_as_deleted(&self, records: RecordBatch) -> Result<RecordBatch> {
        let all = BooleanArray::from(vec![true; records.num_rows()]);
        let mut stamps = self.audit_stamps();
        stamps.extend(self.write.layout.column(DELETED_AT).map(|column| (column, self.now(column))));
        let (schema, mut arrays, rows) = self.stamped(records, &stamps, &all)?.into_parts();
        arrays.pop();
        arrays.push(std::sync::Arc::new(arrow_array::UInt64Array::from_value(NO_STAGED_ROW, rows)));
        Ok(RecordBatch::try_new(schema, arrays)?)
    }
}
