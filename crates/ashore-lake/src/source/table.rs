//! Reads a table, without the files and row groups that have no row of the window or the watermark.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray};
use arrow_schema::{DataType, Field};
use arrow_select::filter::filter_record_batch;
use ashore_core::batches::records;
use ashore_core::layout::TableColumn;
use ashore_core::source::{Filter, ReadRequest};
use ashore_core::types::ColumnType;
use ashore_core::value::text::value_text;
use ashore_core::{Error, ErrorKind, Result, blocking};
use futures_util::{StreamExt, stream};

use super::groups::Groups;
use super::{Column, LakeSource, Records, picked};
use crate::lake::Lake;
use crate::range::Range;
use crate::read::{Batches, scan};
use crate::snapshot::TableSnapshot;
use crate::stats::Stats;
use crate::table::{FoundBy, Name};
use crate::types::stored;

/// Opens the table and lists its columns, with the types that the ledger remembers where it has them.
pub fn open(lake: &Lake, name: &Name) -> Result<(TableSnapshot, Vec<Column>)> {
    // A table may have been shared without its ledger, and its rows can be read without that.
    let snapshot = match lake.snapshot_by_name(name, None) {
        Err(error) if error.kind() == ErrorKind::Destination => TableSnapshot::without_ledger(lake.open(name)?),
        snapshot => snapshot?,
    };
    let columns = snapshot.columns().ok_or_else(|| {
        Error::destination(format!("there is none in {}", name.folder)).with_hint(match name.found_by {
            FoundBy::SourceLocation => "give the table's own folder, or name a table of this lake (--source-table)",
            _ => "a table is at BASE/SCHEMA/NAME, and the default schema is main; give any other by its location",
        })
    })?;
    let column = |it: TableColumn| {
        let ty = if it.stored.ty == ColumnType::Other { ColumnType::Json } else { it.stored.ty };
        (it.name, Some(ty).filter(|_| !it.undecided))
    };
    Ok((snapshot, columns.into_iter().map(column).collect()))
}

impl LakeSource {
    /// The filter as ranges. A row is wanted if it is in any of them. If the list is empty, all rows are wanted.
    pub(super) fn ranges(&self, columns: &[Column], filter: &Filter) -> Result<Vec<Range>> {
        let column = |name: &str| {
            self.find(columns, name).map(|(name, ty)| ty.map(|ty| TableColumn::new(name.clone(), stored(ty))))
        };
        let ranges: Result<Vec<_>> = match filter {
            Filter::All | Filter::Windows { with_nulls: true, .. } => Ok(Vec::new()),
            Filter::Windows { column: name, windows, zone, .. } => {
                let both = column(name)?.zip(windows.iter().copied().reduce(|all, window| all.hull(window)));
                Ok(vec![
                    both.map(|(column, window)| Range::window(&column, window, zone))
                        .transpose()
                        .map_err(|it| it.with_kind(ErrorKind::Source))?,
                ])
            }
            Filter::Newer(all) => {
                let comparable = |it: &TableColumn, from| {
                    ashore_core::rules::is_comparable(it, from) && from.counter_length().is_none()
                };
                all.iter()
                    .map(|(name, from)| {
                        column(name)?.filter(|it| comparable(it, from)).map(|it| Range::newer(&it, from)).transpose()
                    })
                    .collect()
            }
        };
        Ok(ranges?.into_iter().collect::<Option<_>>().unwrap_or_default())
    }

    pub(super) fn read_table(&self, name: &Name, request: &ReadRequest, wanted: &[String]) -> Result<Records> {
        let (snapshot, columns) = open(&self.lake, name)?;
        let ranges = Arc::new(self.ranges(&columns, &request.filter)?);
        let table_spec = snapshot.table_spec().ok_or_else(|| Error::internal("a table has no columns"))?;
        let names = wanted.iter().chain(&request.group_by).map(|name| Ok(&self.find(&columns, name)?.0));
        let names = names.chain(ranges.iter().map(|it| Ok(&it.column)));
        let places = names.map(|name: Result<_>| Ok(table_spec.schema.index_of(name?)?)).collect::<Result<Vec<_>>>()?;
        let schema = crate::variant::as_json(&table_spec.schema.project(&places)?);
        let own = Vec::from_iter(0..wanted.len());
        let is_grouped = !request.group_by.is_empty() && !ranges.is_empty();
        let bounds = ranges.clone();
        let may_hold =
            move |stats: &Stats, rows| bounds.is_empty() || bounds.iter().any(|it| it.may_hold_any(stats, rows));
        let mut batches: Batches<'static> =
            Box::new(scan(snapshot.table.files()?, schema.clone(), may_hold).map(move |records| match &ranges[..] {
                [range] => records.and_then(|all| Ok(filter_record_batch(&all, &range.holds(&all)?)?)),
                _ => records,
            }));
        if is_grouped {
            let mut groups = Groups::new((own.len()..own.len() + request.group_by.len()).collect());
            batches.try_for_each(|records| groups.add(&records?))?;
            let all = scan(snapshot.table.files()?, schema, |_: &Stats, _| true);
            batches = Box::new(all.map(move |records| groups.rows_among(&records?)));
        }
        let batches = batches.map(move |records| picked(&records?, &own));
        let is_numeric = |name: &String| Ok(self.find(&columns, name)?.1 == Some(ColumnType::Numeric));
        let are_numeric = wanted.iter().map(is_numeric).collect::<Result<Vec<_>>>()?;
        let batches = batches.map(move |records| unpadded(&records?, &are_numeric));
        let next = |mut batches: Batches<'static>| {
            blocking(move || Ok(batches.next().transpose()?.map(|records| (records, batches))))
        };
        Ok(stream::try_unfold(Box::new(batches) as _, next).boxed())
    }
}

/// Turns `numeric` columns into text without trailing zeros. The lake's fixed scale added those to the values.
fn unpadded(all: &RecordBatch, are_numeric: &[bool]) -> Result<RecordBatch> {
    let column = |((field, array), is_numeric): ((&Arc<Field>, &ArrayRef), &bool)| match field.data_type() {
        DataType::Decimal128(_, 1..) if *is_numeric => {
            let text = |row| Some(value_text(array, row)?.trim_end_matches('0').trim_end_matches('.').to_owned());
            let texts: StringArray = (0..array.len()).map(text).collect();
            (Field::new(field.name(), DataType::Utf8, true), Arc::new(texts) as ArrayRef)
        }
        _ => (Field::clone(field), array.clone()),
    };
    records(all.num_rows(), all.schema_ref().fields().iter().zip(all.columns()).zip(are_numeric).map(column))
}
