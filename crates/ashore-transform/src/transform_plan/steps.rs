//! The steps of a transform, in their order.

use std::collections::HashMap;

use ashore_core::calendar::Zone;
use ashore_core::model::{Input, WriteMode};
use ashore_core::modes::{reads_changes, reloads_fully};
use ashore_core::names::{is_pattern, shown};
use ashore_core::privacy::is_private;
use ashore_core::source::{Aspect, File, Shape, SourceColumn, collision};
use ashore_core::system::{self, Purpose};
use ashore_core::types::{ColumnType, TypeName};
use ashore_core::validate::audit_author;
use ashore_core::watermark::order_type;
use ashore_core::{Error, ErrorKind, Result};

use super::scope::{Column, Scope, title};
use super::slot::{Constant, Op};
use super::{Context, TransformPlan};
use ashore_core::value::pattern::Pattern;

const INSTANT: ColumnType = ColumnType::TimestampTz(6);

pub fn build(context: Context<'_>, source: &Shape) -> Result<TransformPlan> {
    let mut scope = Scope::new(context, source);
    let transform = &context.model.transform;
    if transform.file_columns {
        scope.file_columns();
    }
    scope.value_rules()?;
    scope.hints()?;
    scope.hash_columns()?;
    let hinted = scope.columns.clone();
    for added in &transform.additional_columns {
        let (column, _) =
            scope.compute(&format!("the expression for {}", shown(&added.column)), &added.column, &added.expression)?;
        scope.set(column);
    }
    let distinct = scope.deduplication(hinted.clone())?;
    if let Some(sql) = &transform.filter {
        scope.filter(sql)?;
    }
    let effective = context.model.target.scd2_effective_column.as_ref().map(|sql| scope.valid_from(sql)).transpose()?;
    // A source of changes says itself when a row was deleted.
    let is_given = reads_changes(context.model) && source.column(system::DELETED_AT).is_some();
    if context.model.target.soft_delete && !is_given {
        scope.set_system(system::DELETED_AT, Constant::Null, INSTANT, Purpose::Data);
    }
    if let Some(author) = audit_author(context.model) {
        scope.set_system(system::CREATED_AT, Constant::Instant(context.now), INSTANT, Purpose::Created);
        scope.set_system(system::UPDATED_AT, Constant::Instant(context.now), INSTANT, Purpose::Stamp);
        scope.set_system(system::UPDATED_BY, Constant::Text(author), ColumnType::TEXT, Purpose::Stamp);
        scope.set_system(system::RUN_ID, Constant::Text(context.load_id.to_owned()), ColumnType::TEXT, Purpose::Stamp);
    }
    scope.partitions()?;
    if effective.is_some() {
        scope.periods();
    }
    let marked = scope.plan_row_filter(&hinted)?;
    scope.masks(effective.as_deref().unwrap_or_default())?;
    scope.select()?;
    scope.rename()?;
    scope.carry(marked);
    scope.finish(&distinct, &hinted, &effective.unwrap_or_default())
}

impl Scope<'_> {
    fn file_columns(&mut self) {
        let name = |file: &File| Constant::Text(file.path.rsplit('/').next().unwrap_or_default().to_owned());
        let modified = |file: &File| {
            let time = file.modified.and_then(|time| jiff::Timestamp::try_from(time).ok());
            time.map_or(Constant::Null, |time| Constant::Instant(time.as_microsecond()))
        };
        self.set_system(system::FILE_NAME, Constant::OfFile(name), ColumnType::TEXT, Purpose::Stamp);
        self.set_system(
            system::FILE_PATH,
            Constant::OfFile(|file| Constant::Text(file.path.clone())),
            ColumnType::TEXT,
            Purpose::Stamp,
        );
        self.set_system(system::FILE_MODIFIED, Constant::OfFile(modified), INSTANT, Purpose::Stamp);
        if system::has_sheet_column(self.context.model) {
            self.set_system(system::SHEET, Constant::Sheet, ColumnType::TEXT, Purpose::Stamp);
        }
    }

    /// Replaces the values of the column at `at` with those of `slot`.
    pub(super) fn convert(&mut self, at: usize, slot: usize, fixed: bool) {
        let Column { about, is_own, .. } = self.columns[at].clone();
        let ty = self.transform_plan.slots[slot].ty;
        self.columns[at] = Column {
            about: SourceColumn { ty, fixed, declared: true, untyped: false, native: None, ..about },
            slot,
            is_own,
        };
    }

    fn hints(&mut self) -> Result<()> {
        let transform = &self.context.model.transform;
        let zone = transform.convert_timestamp_ntz.as_deref().map(Zone::parse).transpose()?;
        let mut hinted = Vec::new();
        for hint in &transform.schema_hints {
            if is_pattern(&hint.column) && self.position(&hint.column).is_none() {
                let is_own = |at: &usize| transform.hint_of(&self.columns[*at].about.spelling) == Some(hint);
                hinted.extend(self.matching(&hint.column).into_iter().filter(is_own).map(|at| (at, hint)));
            } else {
                hinted.extend(self.find("`schema_hints`", &hint.column)?.map(|at| (at, hint)));
            }
        }
        for (at, hint) in hinted {
            let TypeName::Portable(ty) = TypeName::parse(&hint.data_type)? else { continue };
            let mut slot = self.columns[at].slot;
            let title = title(if is_pattern(&hint.column) { &self.columns[at].about.spelling } else { &hint.column });
            if hint.format.is_some() || matches!(ty, ColumnType::Text(_)) {
                slot = self.spelt(slot, Aspect::Spelling, Some(ty));
            }
            if let Some(format) = &hint.format {
                let first_year = self.context.model.read_options().and_then(|options| options.first_year);
                slot = self.add(
                    Op::Read(slot, Pattern::new(format)?.with_first_year(first_year)),
                    &title,
                    Some(ty),
                    false,
                );
            }
            if let (Some(zone), ColumnType::TimestampTz(_)) = (&zone, ty) {
                slot = self.add(Op::Instants(slot, zone.clone()), &title, Some(ty), false);
            }
            slot = self.add(Op::Cast(slot), &title, Some(ty), false);
            self.convert(at, slot, true);
        }
        for (at, zone) in (0..self.columns.len()).zip(zone.iter().cycle()) {
            let Column { about, slot, .. } = self.columns[at].clone();
            // Text with offsets may have values without.
            if matches!(
                (self.transform_plan.slots[slot].ty, about.untyped),
                (Some(ColumnType::Timestamp(_)), _) | (Some(ColumnType::TimestampTz(_)), true)
            ) {
                let instants = self.derive(slot, Op::Instants(slot, zone.clone()), Some(INSTANT));
                self.convert(at, instants, about.fixed);
            }
        }
        Ok(())
    }

    /// Plans the deduplication. Returns the slots of the columns that form a unique key afterwards, if any do.
    fn deduplication(&mut self, hinted: Vec<Column>) -> Result<Vec<usize>> {
        let model = self.context.model;
        let transform = &self.context.model.transform;
        if transform.deduplicate_columns.is_empty() {
            return Ok(Vec::new());
        }
        // Deduplication sees the columns as the hints left them, plus the new columns that later expressions add.
        let later = std::mem::replace(&mut self.columns, hinted);
        let added: Vec<_> =
            later.iter().filter(|column| self.position(&column.about.spelling).is_none()).cloned().collect();
        self.columns.extend(added);
        let watermark =
            model.watermark.iter().flat_map(|it| &it.columns).filter(|_| transform.latest_data_columns.is_empty());
        let keys = transform.deduplicate_columns.iter().map(|name| ("`deduplicate_columns`", name));
        let latest = transform.latest_data_columns.iter().map(|name| ("`latest_data_columns`", name));
        let mut slots = Vec::new();
        for (key, name) in keys.chain(latest).chain(watermark.map(|name| ("the watermark", name))) {
            let column = self
                .values(key, if self.position(name).is_some() { name } else { transform.name_before_rename(name) })?;
            // If an expression later converts this text to a time or a number, rank by the converted value, not the
            // text.
            let is_text = |slot: usize| matches!(self.transform_plan.slots[slot].ty, Some(ColumnType::Text(_)));
            let is_rank = slots.len() >= transform.deduplicate_columns.len();
            let read = later
                .iter()
                .find(|it| is_rank && it.about.name == column.about.name && is_text(column.slot) && !is_text(it.slot));
            let slot = read.unwrap_or(&column).slot;
            let ty = self.transform_plan.slots[slot].ty.map(|ty| order_type(ty).unwrap_or(ty));
            let typed = self.derive(
                slot,
                if ty.is_some_and(ColumnType::is_moment) { Op::Operand(slot) } else { Op::Cast(slot) },
                ty,
            );
            self.transform_plan.keys.0.push(typed);
            slots.push(slot);
        }
        self.transform_plan.keys.1 = transform.deduplicate_columns.len();
        self.columns = later;
        slots.truncate(if transform.deduplicate_by_rank { 0 } else { self.transform_plan.keys.1 });
        Ok(slots)
    }

    fn filter(&mut self, sql: &str) -> Result<()> {
        let slot = self.compute("`filter`", "filter", sql)?.0.slot;
        if let Some(ty) = self.transform_plan.slots[slot].ty.filter(|ty| *ty != ColumnType::Boolean) {
            return Err(Error::usage(format!("`filter`: it gives {ty}, and not true or false"))
                .with_hint("compare it with something"));
        }
        self.transform_plan.filter = Some(self.derive(slot, Op::Cast(slot), Some(ColumnType::Boolean)));
        Ok(())
    }

    /// Adds the scd2 column `__valid_from`. Returns the slots of the columns that it is computed from.
    fn valid_from(&mut self, sql: &str) -> Result<Vec<usize>> {
        let key = "`scd2_effective_column`";
        let is_name = self.columns.iter().any(|column| column.about.spelling.eq_ignore_ascii_case(sql));
        let sql = if is_name { format!("\"{}\"", sql.replace('"', "\"\"")) } else { sql.to_owned() };
        let (Column { about, slot, .. }, reads) = self.compute(key, system::VALID_FROM, &sql)?;
        let ty = match if about.untyped { self.transform_plan.slots[slot].ty } else { about.ty } {
            // Text is cast to a time anyway, so that the error names the row whose value is not one.
            Some(ColumnType::Text(_)) => {
                Some(self.table_type(system::VALID_FROM).map_or(ColumnType::Timestamp(6), |(ty, _)| ty))
            }
            Some(ty) if ty.is_moment() || ty.is_number() => Some(ty),
            None => None,
            Some(ty) => {
                return Err(Error::usage(format!("{key}: it gives {ty}, and not a date, a timestamp or a number")));
            }
        };
        let about =
            SourceColumn { ty, native: None, lacking_in: None, dropped_in: None, purpose: Purpose::Period, ..about };
        self.set(Column { about, slot, is_own: false });
        Ok(reads.iter().map(|column| column.slot).collect())
    }

    /// Adds the scd2 columns that mark each incoming version as current. The merge closes the versions that are not.
    fn periods(&mut self) {
        if let Some(from) = self.position(system::VALID_FROM).map(|at| self.columns[at].about.clone()) {
            let slot = self.add(Op::Constant(Constant::Null), "", from.ty, false);
            let about =
                SourceColumn { name: system::VALID_TO.to_owned(), spelling: system::VALID_TO.to_owned(), ..from };
            self.set(Column { about, slot, is_own: false });
        }
        self.set_system(system::IS_CURRENT, Constant::True, ColumnType::Boolean, Purpose::Period);
    }

    fn partitions(&mut self) -> Result<()> {
        for partition in &self.context.model.target.partition_columns {
            let Some(sql) = &partition.expression else { continue };
            let (mut column, reads) =
                self.compute(&format!("the expression for {}", shown(&partition.column)), &partition.column, sql)?;
            // A column that is derived from an audit column changes with it, and so does not count as a changed row
            // either.
            let is_audit = |it: &Column| {
                matches!(it.about.purpose, Purpose::Created | Purpose::Stamp)
                    && !system::FILE.contains(&&*it.about.name)
            };
            if reads.iter().any(is_audit) {
                let stays = reads.iter().all(|it| it.about.purpose == Purpose::Created);
                column.about.purpose = if stays { Purpose::Created } else { Purpose::Stamp };
            }
            self.set(column);
        }
        Ok(())
    }

    /// Chooses the columns that the row filter reads, and returns the watermark's columns. A database selects rows by
    /// its own values, so its columns are filtered before the transform. A file's columns are filtered as transformed.
    fn plan_row_filter(&mut self, hinted: &[Column]) -> Result<Vec<Column>> {
        let model = self.context.model;
        let mut marked = Vec::new();
        let raw = |scope: &Self, name: &str| {
            let place = scope.source.columns.iter().position(|column| column.name == scope.cleaned(name));
            place.filter(|_| matches!(model.source, Input::Database(_)))
        };
        let window = self.context.scope.and_then(|name| Some((name, self.columns[self.position(name)?].slot)));
        let (name, last) = window.unwrap_or_else(|| ("", self.add(Op::Constant(Constant::Null), "", None, false)));
        let slot = window.and_then(|_| raw(self, name)).unwrap_or(last);
        self.transform_plan.row_filter_columns.push((name.to_owned(), slot));
        self.transform_plan.moves_windows = slot != last;
        let is_instant = |slot: usize| matches!(self.transform_plan.slots[slot].ty, Some(ColumnType::TimestampTz(_)));
        if slot != last && !is_instant(slot) && is_instant(hinted[slot].slot) {
            self.transform_plan.zone = model.transform.convert_timestamp_ntz.as_deref().map(Zone::parse).transpose()?;
        }

        let compares = model.target.replace_by_watermark
            || (model.target.write_mode == WriteMode::Append && !reloads_fully(&model.target));
        for name in
            model.watermark.iter().flat_map(|it| &it.columns).map(|name| model.transform.name_before_rename(name))
        {
            let column = self.values("the watermark", name)?;
            let slot = raw(self, name).unwrap_or(column.slot);
            let types = [slot, column.slot].map(|slot| self.transform_plan.slots[slot].ty);
            let why = match types {
                [Some(ColumnType::Text(_)), Some(ty)] if ty.is_number() => {
                    Some("is text in the database, where 10 comes before 9")
                }
                [Some(own), Some(ty)] if model.target.replace_by_watermark && order_type(own) != order_type(ty) => {
                    Some("says which of the table's rows are replaced, so it must keep its type")
                }
                _ => (slot != column.slot && !column.is_own && compares)
                    .then_some("is compared with the table's, so no expression may replace it"),
            };
            if let Some(why) = why {
                return Err(Error::usage(format!("the watermark column {} {why}", shown(name)))
                    .with_hint("convert it in a query"));
            }
            self.transform_plan.row_filter_columns.push((name.to_owned(), slot));
            marked.push(column);
        }
        Ok(marked)
    }

    fn select(&mut self) -> Result<()> {
        let model = self.context.model;
        let transform = &self.context.model.transform;
        let system = system::columns(model);
        let mut found = |key, names: &[String]| {
            let mut places = Vec::new();
            for name in names {
                // The name of a flattened object stands for all of its columns.
                let start = format!("{}__", self.cleaned(name));
                let is_inner = |at: &usize| transform.has_paths && self.columns[*at].about.name.starts_with(&start);
                let inner = Vec::from_iter((0..self.columns.len()).filter(is_inner));
                places.extend(if inner.is_empty() { self.find(key, name)? } else { self.position(name) });
                places.extend(inner);
            }
            Ok::<_, Error>(places)
        };
        let mut order = found("`select_columns`", &transform.select_columns)?;
        let dropped = self.chosen("drop_columns", &transform.drop_columns)?;
        let mut partitions = model.target.partition_columns.iter().map(|it| transform.name_before_rename(&it.column));
        let partitions: Vec<_> = partitions.by_ref().filter_map(|name| self.position(name)).collect();
        let is_kept =
            |at: &usize| partitions.contains(at) || (transform.select_columns.is_empty() && !dropped.contains(at));
        order.extend((0..self.columns.len()).filter(is_kept));
        let last: Vec<_> = system.iter().filter_map(|name| self.position(name)).collect();
        order.retain(|at| !last.contains(at));
        let mut columns: Vec<_> = self.columns.drain(..).map(Some).collect();
        self.columns = order.into_iter().chain(last).filter_map(|at| columns[at].take()).collect();
        Ok(())
    }

    fn rename(&mut self) -> Result<()> {
        let renames = &self.context.model.transform.rename_columns;
        let places = renames.iter().map(|(old, _)| self.find("`rename_columns`", old)).collect::<Result<Vec<_>>>()?;
        for (at, (_, new)) in places.into_iter().zip(renames).filter_map(|(at, names)| Some((at?, names))) {
            self.columns[at].about.name = self.cleaned(new);
            self.columns[at].about.spelling = new.clone();
        }
        let mut seen = HashMap::new();
        for SourceColumn { name, spelling, .. } in self.columns.iter().map(|column| &column.about) {
            if let Some(other) = seen.insert(name, spelling) {
                let error = collision(other, spelling, name).with_kind(ErrorKind::Usage).context("`rename_columns`");
                return Err(error.with_hint("drop or rename the other too"));
            }
        }
        Ok(())
    }

    /// A watermark column that does not reach the table goes to staging, where it ranks the rows of a key.
    fn carry(&mut self, marked: Vec<Column>) {
        let transform = &self.context.model.transform;
        for (at, Column { about, slot, .. }) in marked.into_iter().enumerate() {
            let landed = self.position(transform.name_after_rename(&about.spelling));
            if landed.is_none_or(|at| self.columns[at].slot != slot) {
                // The type must hold the values of earlier files too, one of which is the stored watermark.
                let ty = match about.ty {
                    Some(ty) if about.untyped && ty.is_number() => Some(ColumnType::Numeric),
                    Some(ColumnType::Date) if about.untyped => Some(ColumnType::Timestamp(6)),
                    ty => ty,
                };
                let name = system::carried(at);
                let about =
                    SourceColumn { spelling: name.clone(), name, ty, native: None, purpose: Purpose::Carried, ..about };
                self.columns.push(Column { about, slot, is_own: false });
            }
        }
    }

    fn finish(self, distinct: &[usize], hinted: &[Column], effective: &[usize]) -> Result<TransformPlan> {
        let Self { mut transform_plan, columns, source, context, .. } = self;
        let is_private = |column: &&SourceColumn| {
            let is_system = system::columns(context.model).contains(&&*column.name);
            !is_system && [&column.name, &column.spelling].iter().any(|it| is_private(&context.model.transform, it))
        };
        transform_plan.private = source.columns.iter().filter(is_private).map(|column| column.name.clone()).collect();
        let name = |slot: usize| {
            columns.iter().find(|it| it.slot == slot && it.about.purpose.is_data()).map(|it| it.about.name.clone())
        };
        let primary = source.primary_key.iter().filter_map(|key| hinted.iter().find(|it| it.about.name == *key));
        let mut keys = [distinct.to_vec(), primary.map(|column| column.slot).collect()].into_iter();
        let key =
            keys.find_map(|key| key.into_iter().map(name).collect::<Option<Vec<_>>>().filter(|key| !key.is_empty()));
        transform_plan.shape.primary_key = key.unwrap_or_default();
        let is_effective = |it: &&Column| effective.contains(&it.slot);
        transform_plan.shape.effective = columns.iter().filter(is_effective).map(|it| it.about.name.clone()).collect();
        (transform_plan.shape.columns, transform_plan.outputs) =
            columns.into_iter().map(|column| (column.about, column.slot)).unzip();
        Ok(transform_plan)
    }
}
