//! Reads a source in key order, one chunk per statement, inside one snapshot.
//!
//! Each chunk's last key is looked up first, and the chunk is all rows up to it. So a key that repeats makes a chunk
//! longer, and loses no row at its edge.

use ashore_core::source::Filter;
use ashore_core::{Error, Result};

use super::select::Select;
use super::{BatchSink, DbColumn, Reader, Rows};
use crate::statement::{Binder, Value, joined};

pub async fn read(
    reader: &mut dyn Reader,
    select: &Select<'_>,
    filter: &Filter,
    columns: &[DbColumn],
    rows: u64,
    sink: &mut BatchSink,
) -> Result<()> {
    let mut keys = match &select.spec.rows {
        Rows::Table(relation) => reader.primary_key(relation).await?,
        Rows::Query(_) => Vec::new(),
    };
    if keys.is_empty() {
        let own = select.spec.keys.iter().map(|key| Ok(select.spec.find(select.columns, key)?.name.clone()));
        keys = own.collect::<Result<_>>()?;
    }
    if keys.is_empty() {
        return Err(Error::input("`chunk_rows` needs a key, and the source has no primary key")
            .with_hint("set the target's `keys`, or remove `chunk_rows`"));
    }
    let values: Vec<_> = keys.iter().map(|key| select.value(key)).collect();
    let known = joined(&values, " AND ", |value| format!("{value} IS NOT NULL"));
    let order = format!(" ORDER BY {}", values.join(", "));
    let mut after: Option<Vec<Value>> = None;
    loop {
        let between = |bind: &mut Binder<'_>, last: Option<&[Value]>| {
            let mut conditions = vec![known.clone()];
            conditions.extend(after.as_ref().map(|after| beyond(bind, select, &keys, after, ">")));
            conditions.extend(last.map(|last| beyond(bind, select, &keys, last, "<=")));
            conditions
        };
        let find = select.keys(
            filter,
            &keys,
            &|bind| between(bind, None),
            &format!("{order}{}", select.syntax.page((rows - 1).min(i64::MAX as u64), 1)),
        )?;
        // A key that does not round-trip exactly would never advance, so the remaining rows are then read as one chunk.
        let last = reader.key(find).await?.filter(|last| Some(last) != after.as_ref());
        let chunk = select.rows(filter, columns, &|bind| between(bind, last.as_deref()), &order)?;
        reader.stream(&chunk, columns, sink).await?;
        after = last;
        if after.is_none() {
            return reader
                .stream(&select.rows(filter, columns, &|_| vec![format!("NOT ({known})")], "")?, columns, sink)
                .await;
        }
    }
}

/// Compares keys column by column, in a form whose first column any database can look up in an index.
fn beyond(bind: &mut Binder<'_>, select: &Select<'_>, names: &[String], key: &[Value], operator: &str) -> String {
    let (Some((name, names)), Some((part, key))) = (names.split_first(), key.split_first()) else {
        return String::new();
    };
    let column = select.columns.iter().find(|column| column.name == *name).cloned().unwrap_or_default();
    let mut compare = |operator: &str| {
        format!("{} {operator} {}", select.value(name), select.syntax.key_bound(bind.value(part.clone()), &column))
    };
    if names.is_empty() {
        return compare(operator);
    }
    let strictly = &operator[..1];
    let reaches = compare(&format!("{strictly}="));
    let passes = compare(strictly);
    format!("{reaches} AND ({passes} OR ({}))", beyond(bind, select, names, key, operator))
}
