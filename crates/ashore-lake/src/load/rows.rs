//! Takes a load's rows: refuses those that the format cannot hold, and writes or stages the others.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit};
use arrow_select::filter::filter_record_batch;
use ashore_core::destination::{RefusedRow, TableWrite, WriteOp};
use ashore_core::model::TableFormat;
use ashore_core::names::shown;
use ashore_core::system::{VALID_FROM, VALID_TO};
use ashore_core::value::text::value_text;
use ashore_core::{Error, Result};

use super::Attempt;
use super::digits::{self, Digits};
use crate::constraints::Check;
use crate::convert::{conform, convert};
use crate::merge::{FIRST_KEY, numbered};
use crate::partition::{LONGEST_LEVEL, MISSING, level};
use crate::read::scan;
use crate::table::{TableSpec, discard};
use crate::types::has_dynamic_scale;
use crate::write::Writer;

/// The rows that cannot be stored, each with its error.
pub fn mismatches(
    (write, format, table_spec): (&TableWrite, TableFormat, &TableSpec),
    records: &RecordBatch,
    (schema, checks): (&Schema, &[Check]),
) -> Result<BTreeMap<usize, Error>> {
    let mut found = BTreeMap::new();
    let options = &write.options.write_options;
    let needs_full_folder_names = format.is_folder() || options.generate_manifest || options.register_symlink_table;
    for (written, array) in write.layout.sent().zip(records.columns()) {
        let field = schema.field_with_name(&written.column.name)?;
        let mut refuse = |row: usize, why: &str, hint: &str| {
            let name = shown(field.name());
            let value = shown(&value_text(array, row).unwrap_or_default());
            found.entry(row).or_insert_with(|| {
                Error::refusal(format!("column {name}: {value} does not fit: {why}")).with_hint(hint)
            });
        };
        if has_dynamic_scale(written.column.stored.ty) {
            digits::mismatches(array)
                .for_each(|(row, why)| refuse(row, why, "declare the column as text, or as double"));
        } else if is_narrower_than_its_portable_type(field.data_type()) && convert(array, field).is_err() {
            let narrow =
                (0..array.len()).filter_map(|row| Some((row, convert(&array.slice(row, 1), field).err()?.why)));
            narrow.for_each(|(row, why)| refuse(row, why, "mend the value, or give the column a type that holds it"));
        }
        let is_folder =
            table_spec.omits_partition_columns && table_spec.partitions.iter().any(|it| it.column == *field.name());
        for (row, text) in array.as_string_opt::<i32>().filter(|_| is_folder).into_iter().flatten().enumerate() {
            if text.is_some_and(|text| text.is_empty() || text == MISSING) {
                refuse(
                    row,
                    "in a partition column it would be read as NULL",
                    "make it NULL with `nullif`, or partition by another column",
                );
            } else if needs_full_folder_names
                && text.is_some_and(|it| 3 * (it.len() + field.name().len()) > LONGEST_LEVEL)
                && level(field.name(), text, false).trim_end_matches('/').len() > LONGEST_LEVEL
            {
                refuse(row, "it is too long for the name of a folder", "partition by another column");
            }
        }
    }
    for check in checks {
        // A merge may take the other columns from the table's row. The writer checks the rows that result.
        let is_sent = |field: &FieldRef| records.column_by_name(field.name()).is_some();
        let is_known = check.columns.fields().iter().all(is_sent) && write.layout.omissible.is_empty();
        if is_known || !matches!(write.op, WriteOp::Merge | WriteOp::Scd2) {
            let one_by_one = |_| {
                let is_broken = |row: &usize| check.violations(&records.slice(*row, 1)).is_ok_and(|it| !it.is_empty());
                (0..records.num_rows()).filter(is_broken).collect()
            };
            for row in check.violations(records).unwrap_or_else(one_by_one) {
                found.entry(row).or_insert_with(|| check.error());
            }
        }
    }
    Ok(found)
}

fn is_narrower_than_its_portable_type(ty: &DataType) -> bool {
    ty.is_nested()
        || matches!(ty, DataType::Int8 | DataType::FixedSizeBinary(_) | DataType::Timestamp(TimeUnit::Nanosecond, _))
}

impl Attempt {
    /// The table's columns and its hidden ones, followed by those that the load only carries. All are nullable here.
    pub(super) fn schema(&self) -> SchemaRef {
        let columns = self.table_spec.with_lineage();
        let fields = columns.fields().iter().map(|field| &**field).chain(&self.carried);
        Arc::new(Schema::new(fields.map(|field| field.clone().with_nullable(true)).collect::<Vec<_>>()))
    }

    pub(super) fn write(&mut self, mut records: RecordBatch) -> Result<Vec<RefusedRow>> {
        if records.num_rows() == 0 {
            return Ok(Vec::new());
        } else if records.num_columns() == 0 {
            return Err(Error::input("the source has rows, but no column that the table takes"));
        }
        let bad =
            mismatches((&self.write, self.lake.format, &self.table_spec), &records, (&self.schema(), &self.checks))?;
        let count = records.num_rows();
        let mut refused = Vec::new();
        for (row, error) in &bad {
            if !self.write.isolates_bad_rows {
                return Err(error.clone());
            }
            let number = self.written + *row as u64;
            self.refused_at_once.push(number);
            refused.push(RefusedRow { number, error: error.clone() });
        }
        if !bad.is_empty() {
            records = filter_record_batch(
                &records,
                &BooleanArray::from((0..count).map(|row| !bad.contains_key(&row)).collect::<Vec<_>>()),
            )?;
        }
        self.written += count as u64;

        let write = self.write.clone();
        for (written, array) in
            write.layout.sent().zip(records.columns()).filter(|(it, _)| has_dynamic_scale(it.column.stored.ty))
        {
            self.digits.entry(written.column.name.clone()).or_default().observe(array);
            self.adjust_scale(&written.column.name)?;
        }
        if !self.stages {
            self.direct_rows += records.num_rows() as u64;
            self.writer()?.write(&records)?;
            return Ok(refused);
        }
        let schema = self.schema();
        let own = records.schema_ref().fields().iter().map(|field| schema.index_of(field.name()));
        let own = Arc::new(schema.project(&own.collect::<Result<Vec<_>, _>>()?)?);
        self.staged.push(numbered(&conform(&records, &own)?, self.staged.rows)?)?;
        Ok(refused)
    }

    pub(super) fn write_keys(&mut self, keys: &RecordBatch) -> Result<()> {
        let schema = self.schema();
        let own = keys.schema_ref().fields().iter().map(|field| schema.index_of(field.name()));
        let own = Arc::new(schema.project(&own.collect::<Result<Vec<_>, _>>()?)?);
        // A key that does not fit the table's type is the key of none of its rows.
        let fitting = match conform(keys, &own) {
            Ok(all) => vec![all],
            Err(_) => (0..keys.num_rows()).filter_map(|row| conform(&keys.slice(row, 1), &own).ok()).collect(),
        };
        fitting.iter().try_for_each(|keys| self.keys.push(numbered(keys, FIRST_KEY + self.keys.rows)?))
    }

    fn writer(&mut self) -> Result<&mut Writer> {
        Ok(match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(Writer::checked(
                self.initial_snapshot.table.clone(),
                self.table_spec.clone(),
                &self.write,
                self.stop.clone(),
            )?),
        })
    }

    /// Counts the digits of the table's existing values in this column, once, and returns the column's digits so far.
    pub(super) fn observe_table(&mut self, name: &str) -> Result<Digits> {
        let files = self.existing_files(&self.initial_snapshot)?;
        let old =
            self.initial_snapshot.table_spec().and_then(|table_spec| table_spec.schema.field_with_name(name).ok());
        let digits = self.digits.entry(name.to_owned()).or_default();
        if !digits.knows_table
            && let Some(old) = old
        {
            digits.knows_table = true;
            for records in scan(files, Arc::new(Schema::new(vec![old.clone()])), |_, _| true) {
                digits.observe(self.stop.check().and(records)?.column(0));
            }
        }
        Ok(*digits)
    }

    /// Changes the scale of a `numeric` column if the values seen so far do not fit.
    pub(super) fn adjust_scale(&mut self, name: &str) -> Result<()> {
        if self
            .digits
            .get(name)
            .is_none_or(|digits| self.schema().field_with_name(name).is_ok_and(|it| digits.fit(it.data_type())))
        {
            return Ok(());
        }
        let data_type = self.observe_table(name)?.data_type().map_err(|(whole, places)| {
            Error::bad_row(format!(
                "column {}: its values need {whole} digits before the point and {places} after it, and a decimal in a lake has 38",
                shown(name)
            ))
            .with_hint("declare the column as text, or as double")
        })?;
        let retyped = |field: &Field| {
            // Under `scd2`, one version ends where the next starts, so both columns need the same type.
            let is_meant = field.name() == name
                || (name == VALID_FROM && field.name() == VALID_TO && self.write.op == WriteOp::Scd2);
            if is_meant { field.clone().with_data_type(data_type.clone()) } else { field.clone() }
        };
        self.carried = self.carried.iter().map(retyped).collect();
        let table_spec = self.initial_snapshot.table.table_spec(
            self.table_spec.schema.fields().iter().map(|it| retyped(it)).collect(),
            Some(self.table_spec.partitions.clone()),
        )?;
        let table_spec = TableSpec { features: self.table_spec.features.clone(), ..table_spec };
        if table_spec != self.table_spec {
            if let Some(writer) = self.writer.take() {
                self.outdated.extend(writer.finish()?);
            }
            self.checks = Check::all(&table_spec)?;
            self.table_spec = table_spec;
        }
        Ok(())
    }

    /// Closes the direct files after the last row. Files from before a change of scale are rewritten first.
    pub(super) fn finish(&mut self) -> Result<()> {
        for records in scan(self.outdated.clone(), self.table_spec.schema.clone(), |_, _| true) {
            self.writer()?.write(&records?)?;
        }
        discard(&std::mem::take(&mut self.outdated));
        if let Some(writer) = self.writer.take() {
            self.direct.extend(writer.finish()?);
        }
        Ok(())
    }
}
