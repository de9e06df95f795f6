//! Makes a table follow its source's migrations.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Field, Schema};
use ashore_core::state::Alteration;
use ashore_core::{Error, Result};

use crate::Stop;
use crate::constraints::Check;
use crate::read::scan;
use crate::snapshot::TableSnapshot;
use crate::state::State;
use crate::table::{Change, TableSpec};
use crate::write::Writer;

/// The change that makes these alterations to a table with this spec. A rename writes every file again, since the
/// files have the columns' names. A lake has neither enums nor indexes.
pub fn altered(
    snapshot: &TableSnapshot,
    old: TableSpec,
    alterations: &[Alteration],
    state: &mut State,
) -> Result<Change> {
    let mut fields: Vec<Field> = old.schema.fields().iter().map(|field| (**field).clone()).collect();
    let mut is_renamed = false;
    for alteration in alterations {
        match alteration {
            Alteration::Rename { from, to } if fields.iter().all(|field| field.name() != to) => {
                let Some(field) = fields.iter_mut().find(|field| field.name() == from) else { continue };
                *field = field.clone().with_name(to);
                is_renamed = true;
                if let Some(remembered) = state.columns.remove(from) {
                    state.columns.insert(to.clone(), remembered);
                }
            }
            Alteration::AllowNull(name) => {
                fields.iter_mut().filter(|field| field.name() == name).for_each(|field| field.set_nullable(true));
            }
            _ => {}
        }
    }
    let schema = Arc::new(Schema::new(fields.clone()));
    let mut change = Change::new(old.clone());
    if schema.fields() != old.schema.fields() {
        change.table_spec = snapshot.table.table_spec(fields, None)?;
    }
    if is_renamed
        && (change.table_spec.features.constraints != old.features.constraints
            || Check::all(&change.table_spec).is_err())
    {
        return Err(Error::destination("the source has renamed a column that one of the table's constraints may read")
            .with_hint("drop that constraint, and add it again after the run"));
    }
    snapshot.table.allow_writing(is_renamed)?;
    if is_renamed {
        change.removed = snapshot.table.files()?;
        let mut writer = Writer::new(snapshot.table.clone(), change.table_spec.clone(), Stop::default())?;
        let schema = TableSpec { schema, ..old.clone() }.with_lineage();
        for records in scan(change.removed.clone(), old.with_lineage(), |_, _| true) {
            writer.write(&RecordBatch::try_new(schema.clone(), records?.columns().to_vec())?)?;
        }
        change.added = writer.finish()?;
    }
    Ok(change)
}
