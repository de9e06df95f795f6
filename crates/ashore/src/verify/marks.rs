//! A mark is the summary of one row of the source or the table. Marks are sorted so that those of one key are adjacent.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::Field;
use ashore_core::Result;
use ashore_core::calendar::Zone;
use ashore_core::layout::TableColumn;
use ashore_core::names::prefix;
use ashore_core::row_filter::points;
use ashore_core::sorter::Sorter;
use ashore_core::spill::no_room;
use ashore_core::system::{DELETED_AT, IS_CURRENT};
use ashore_core::types::ColumnType;
use ashore_core::value::text::{uuid_writer, value_text};
use ashore_core::watermark::Key;
use ashore_core::window::Window;

use crate::digest::{column, row_hashes, sort_keys, write_key};

/// The window position of a row that is in no window.
pub const NO_WINDOW: u32 = u32::MAX;

/// How the rows of the source and the table are matched and compared. Columns are looked up in a batch by name.
#[derive(Clone, Default)]
pub struct Plan {
    pub compared: Vec<TableColumn>,
    /// The columns that rows are matched on. If there are none, rows match only if they are equal.
    pub keys: Vec<TableColumn>,
    /// The columns that identify a row in the report.
    pub shown: Vec<TableColumn>,
    /// Of the source's rows for one key, only the row that is greatest in these columns is compared.
    pub ranks: Vec<TableColumn>,
    /// Whether only the table's current rows count.
    pub is_history: bool,
    /// Whether the table's rows that are marked as deleted are left out.
    pub skips_deleted: bool,
    /// Whether the same key in two windows counts as two different keys.
    pub is_by_window: bool,
    /// Whether a key's row in a later window wins a tie.
    pub ranks_windows: bool,
    /// Whether all rows of a key in the window of its greatest row are compared, and not just that row.
    pub has_groups: bool,
    /// Whether the table keeps a key that the source no longer has.
    pub keeps_keys: bool,
    /// The stored watermark. A row beyond it is not due to be in the table yet.
    pub watermark: Vec<(TableColumn, Key)>,
    /// The window column and its time zone. `None` if all rows count as one window.
    pub scope: Option<(String, Zone)>,
    pub windows: Vec<Window>,
}

pub struct Mark<'a> {
    pub is_target: bool,
    pub is_pending: bool,
    pub window: u32,
    pub hash: u128,
    pub rank: &'a [u8],
    pub label: &'a [u8],
}

impl<'a> Mark<'a> {
    /// Decodes a mark. Returns the low half of its key's hash, and the mark. `None` if the bytes are truncated.
    pub fn read(bytes: &'a [u8]) -> Option<([u8; 8], Self)> {
        let (key, rest) = bytes.split_first_chunk()?;
        let (&[is_target, is_pending, length], rest) = rest.split_first_chunk()?;
        let (window, rest) = rest.split_first_chunk().map(|(own, rest)| (u32::from_le_bytes(*own), rest))?;
        let (hash, rest) = rest.split_first_chunk().map(|(own, rest)| (u128::from_le_bytes(*own), rest))?;
        let (label, rank) = rest.split_at_checked(length.into())?;
        Some((*key, Self { is_target: is_target == 1, is_pending: is_pending == 1, window, hash, rank, label }))
    }
}

pub struct Marks {
    pub plan: Plan,
    pub sorter: Sorter,
    /// How many reads of the source came before this one. Each is of a later window, which its rows may not show.
    pub read: u32,
    count: u64,
}

fn label(arrays: &[(&ArrayRef, bool)], row: usize) -> String {
    let text =
        |(array, is_uuid): &(&ArrayRef, bool)| match uuid_writer(array).filter(|_| *is_uuid && array.is_valid(row)) {
            Some(write) => {
                let mut text = String::new();
                write(row, &mut text);
                text
            }
            None => value_text(array, row).unwrap_or_else(|| "NULL".to_owned()),
        };
    Vec::from_iter(arrays.iter().map(text)).join(", ")
}

impl Marks {
    pub fn new(plan: Plan, memory: usize) -> Self {
        Self { plan, sorter: Sorter::new(memory / 2), read: 0, count: 0 }
    }

    fn windows(&self, records: &RecordBatch) -> Result<Vec<u32>> {
        let windows = &self.plan.windows;
        let rows = records.num_rows();
        let Some(((name, zone), first)) = self.plan.scope.as_ref().zip(windows.first()) else {
            return Ok(vec![0; rows]);
        };
        let place = |point: Option<i64>| {
            let at = windows.partition_point(|window| Some(window.until) <= point);
            windows.get(at).zip(point).filter(|(window, point)| window.holds(*point)).map_or(NO_WINDOW, |_| at as u32)
        };
        let array = column(records, name)?;
        let field = Field::new("", array.data_type().clone(), true);
        let one = |row| points((&array.slice(row, 1), &field), first.axis, zone).ok()?.iter().next()?;
        Ok(match points((array, &field), first.axis, zone) {
            Ok(points) => points.iter().map(place).collect(),
            Err(_) => (0..rows).map(one).map(place).collect(),
        })
    }

    pub fn add(&mut self, records: &RecordBatch, is_target: bool) -> Result<()> {
        let plan = &self.plan;
        let windows = self.windows(records)?;
        let rows = row_hashes(records, &plan.compared)?;
        let mut own = if plan.keys.is_empty() { rows.clone() } else { row_hashes(records, &plan.keys)? };
        if plan.is_by_window {
            own.iter_mut().zip(&windows).for_each(|(key, window)| *key ^= u128::from(*window));
        }
        let ranks =
            plan.ranks.iter().filter(|_| !is_target).map(|it| sort_keys(records, it)).collect::<Result<Vec<_>>>()?;
        let current = records
            .column_by_name(IS_CURRENT)
            .filter(|_| is_target && plan.is_history)
            .and_then(|it| it.as_boolean_opt());
        let deleted_at = records.column_by_name(DELETED_AT).filter(|_| is_target && plan.skips_deleted);
        let marked =
            plan.watermark.iter().filter(|_| !is_target).map(|(it, stored)| Ok((sort_keys(records, it)?, stored)));
        let marked = marked.collect::<Result<Vec<_>>>()?;
        let shown = plan.shown.iter().map(|it| Ok((column(records, &it.name)?, it.stored.ty == ColumnType::Uuid)));
        let shown = shown.collect::<Result<Vec<_>>>()?;
        let mut rank = Vec::new();
        for (row, window) in windows.into_iter().enumerate() {
            // A table row with a key is compared even outside all windows, since the source may have that key in any
            // window.
            let is_outside = window == NO_WINDOW && (!is_target || plan.keys.is_empty() || plan.is_by_window);
            let is_ended = current.is_some_and(|it| it.is_null(row) || !it.value(row));
            if is_outside || is_ended || deleted_at.is_some_and(|it| it.is_valid(row)) {
                continue;
            }
            self.count += 1;
            rank.clear();
            ranks.iter().for_each(|keys| write_key(keys[row].as_ref(), &mut rank));
            if !plan.keys.is_empty() && !is_target {
                rank.extend(if plan.ranks_windows { window.max(self.read) } else { 0 }.to_be_bytes());
                rank.extend(if plan.has_groups { 0 } else { self.count }.to_be_bytes());
            }
            let is_pending = marked.iter().any(|(keys, stored)| keys[row].as_ref() > Some(*stored));
            let label = label(&shown, row);
            let label = prefix(&label, 120).as_bytes();
            let key = (own[row] as u64).to_le_bytes();
            let flags = [is_target.into(), is_pending.into(), label.len() as u8];
            let parts = [&key[..], &flags, &window.to_le_bytes(), &rows[row].to_le_bytes(), label, &rank];
            self.sorter.push((own[row] >> 64) as u64, &parts).map_err(no_room)?;
        }
        Ok(())
    }
}
