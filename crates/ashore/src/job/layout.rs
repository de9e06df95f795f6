//! Works out how a source's columns become the table's: the transform plan, and the columns to add or widen.

use ashore_core::destination::{Precondition, Snapshot};
use ashore_core::layout::{Changes, Finder, Forced, Layout, TableColumn, Written};
use ashore_core::model::{Model, NewColumns, WriteMode};
use ashore_core::modes::{key_columns, rejects, replaces_windows};
use ashore_core::names::{clean, shown};
use ashore_core::source::{Aspect, Depth, File, Listing, Part, ReadRequest, Shape, SourceColumn, Wanted};
use ashore_core::state::Cursor;
use ashore_core::system::{self, NULL_KEYS, Purpose, null_token};
use ashore_core::types::{ColumnType, Spelling, TypeName};
use ashore_core::validate::{needs_types, shapes_rows, takes_bounds};
use ashore_core::{ErrorKind, Result};
use ashore_transform::{Context, TransformPlan};

use super::Job;
use super::column_checks::{
    refuse_aliased, refuse_unrelated_files, refuse_unrelated_header, require_columns, required,
};
use crate::connectors;

/// How many of a source's files `check` looks at.
const EXAMINED: usize = 100;

/// What a layout is made from.
#[derive(Clone, Copy)]
pub struct LayoutInput<'a> {
    pub shape: &'a Shape,
    /// The combined shape of all due loads, whose values a new column must be able to hold.
    pub whole: Option<&'a Shape>,
    pub snapshot: &'a Snapshot,
    /// The column that the load's window is over.
    pub scope: Option<&'a str>,
    pub forced: &'a Forced,
    pub files: &'a [&'a File],
    /// More columns that the source is known to have.
    pub met: &'a [String],
    pub load_id: &'a str,
    /// Whether the rows are read into the spool, where a window may combine them with the rows of other files.
    pub is_spooled: bool,
    /// Whether the rows of the files are sorted into each other, so that a file must leave alone a column that it lacks.
    pub is_sorted: bool,
}

impl LayoutInput<'_> {
    fn may_omit(&self, column: &SourceColumn) -> bool {
        self.shape.may_omit(column) || (self.is_sorted && column.lacking_in.is_some())
    }
}

pub struct LayoutPlan {
    pub layout: Layout,
    /// `None` if the rows need no transform.
    pub transform_plan: Option<TransformPlan>,
    /// The columns to read from the source.
    pub columns: Vec<Wanted>,
}

impl Job<'_> {
    /// Whether the source's values decide any type.
    pub(super) fn infers(&self, precondition: &Precondition) -> bool {
        let model = self.request.model;
        let filters_rows = self.request.schedule.is_some() || model.watermark.is_some();
        needs_types(model)
            || match precondition.columns.as_ref().filter(|_| !model.target.recreate_table) {
                // Unless rows are filtered, an all-NULL column is left to the attempt, which stops at its first value.
                Some(columns) => columns
                    .iter()
                    .any(|column| column.stored.ty == ColumnType::Any || (column.undecided && filters_rows)),
                None => model.target.columns.is_empty(),
            }
    }

    /// The cleaned source names of the key columns whose types are inferred from their values.
    pub(super) fn inferred_keys(&self, snapshot: &Snapshot) -> Vec<String> {
        let Model { transform, target, .. } = self.request.model;
        let limits = self.destination.limits();
        let existing = snapshot.precondition.columns.as_deref().filter(|_| !target.recreate_table).unwrap_or_default();
        let finder = Finder::new(existing, transform, &limits);
        let is_inferred = |name: &&str| {
            let is_hinted = transform.hint_of(name).is_some();
            let column = finder.find(transform.name_after_rename(name));
            !is_hinted && column.map_or(target.columns.is_empty(), |column| column.inferred)
        };
        let keys = key_columns(target).into_iter().map(|key| transform.name_before_rename(key));
        let keys = keys.chain(transform.deduplicate_columns.iter().map(String::as_str));
        keys.filter(is_inferred).map(|name| clean(name, transform.naming())).collect()
    }

    /// Plans the transform. `None` if the model has none, or if the source has no columns and so no rows.
    pub(super) fn transform_plan(
        &self,
        given: &LayoutInput<'_>,
        shape: &Shape,
        columns: &[TableColumn],
        met: &[String],
    ) -> Result<Option<TransformPlan>> {
        let model = self.request.model;
        let limits = &self.destination.limits();
        let scope = given.scope;
        let load_id = given.load_id;
        let now = self.request.clock();
        let can_reread = self.can_reread();
        let context = Context { model, scope, columns, limits, met, load_id, now, can_reread };
        (shapes_rows(model) && !shape.columns.is_empty()).then(|| TransformPlan::new(context, shape)).transpose()
    }

    /// Maps the source's columns to the table's. `None` if there is no table, and nothing to create one from.
    pub(super) async fn lay_out(&self, given: LayoutInput<'_>) -> Result<Option<LayoutPlan>> {
        let model = self.request.model;
        let limits = self.destination.limits();
        let precondition = &given.snapshot.precondition;
        let existing = precondition.columns.as_deref().filter(|_| !model.target.recreate_table).unwrap_or_default();
        refuse_aliased(model, given.shape)?;
        crate::nested::check_rules(model, given.shape, given.snapshot)?;
        let mut met: Vec<_> = given.snapshot.state.progress.met.iter().chain(given.met).cloned().collect();
        // Ignore errors here: a later file that does not fit the transform fails its own load.
        let of_whole = given.whole.and_then(|whole| self.transform_plan(&given, whole, existing, &met).ok().flatten());
        met.extend(of_whole.iter().flat_map(|transform_plan| transform_plan.met.clone()));
        let mut transform_plan = self.transform_plan(&given, given.shape, existing, &met)?;
        if !self.is_verified {
            self.check_private_columns(given.whole.unwrap_or(given.shape), given.snapshot, &met)?;
        }

        if transform_plan.is_none() && model.target.new_columns == NewColumns::Add {
            let finder = Finder::new(existing, &model.transform, &limits);
            refuse_unrelated_files(given.shape, &finder, model)?;
            refuse_unrelated_header(given.shape, &finder, existing)?;
        }

        let shape = transform_plan.as_ref().map_or(given.shape, |transform_plan| &transform_plan.shape);
        let whole = of_whole
            .as_ref()
            .map(|transform_plan| &transform_plan.shape)
            .or(given.whole.filter(|_| !shapes_rows(model)))
            .unwrap_or(shape);
        let changes = Changes { model, columns: existing, forced: given.forced, limits: &limits };
        let mut columns = existing.to_vec();
        let mut changed = Layout::default();
        // Only a transform that has run knows the types of its columns.
        if !whole.columns.is_empty() || system::columns(model).is_empty() {
            self.widen(&changes, [shape, whole], &mut columns, &mut changed).await?;
            self.add(&changes, [shape, whole], &mut columns, &mut changed).await?;
        }
        match &precondition.columns {
            // An empty source has no columns to recreate the table with, so the table keeps its old ones.
            Some(old) if columns.is_empty() => columns.clone_from(old),
            None if columns.is_empty() => return Ok(None),
            _ if given.whole.is_some() => transform_plan = self.transform_plan(&given, given.shape, &columns, &met)?,
            _ => {}
        }

        let with_null_keys = self.carry_null_keys(&given, transform_plan.as_mut(), &mut columns).await?;
        // A query that takes the window's bounds need not return the window column, unless rows are deleted by that
        // column.
        let is_given =
            |name: &&str| transform_plan.as_ref().map_or(given.shape.column(name).is_some(), TransformPlan::has_window);
        let may_lack = takes_bounds(model) && !replaces_windows(&model.target);
        let scope = given.scope.filter(|name| is_given(name) || !may_lack);
        let shape = transform_plan.as_ref().map(|it| &it.shape).or(with_null_keys.as_ref()).unwrap_or(given.shape);
        let fills_nulls = precondition.fills_nulls && !existing.is_empty();
        let lay_out = |columns: &[TableColumn]| {
            let mut layout = Layout::new(model, scope, shape, columns, fills_nulls, &limits)?;
            if existing.is_empty() {
                layout.copy_unique_keys();
            }
            Result::<_>::Ok(layout)
        };
        let mut layout = lay_out(&columns)?;
        if self.fit_indexed(&layout, existing, &mut columns, &mut changed) {
            layout = lay_out(&columns)?;
        }
        layout.added = changed.added;
        layout.widened = changed.widened;
        layout.notices.extend(changed.notices);
        layout.notices.extend(transform_plan.iter().flat_map(|transform_plan| transform_plan.shape.notices.clone()));

        if let Some(transform_plan) = &mut transform_plan {
            transform_plan.bind(&layout, given.shape, given.files.iter().copied());
        }
        let own = layout.written.iter().chain(layout.carried.iter().filter(|it| it.source != NULL_KEYS));
        let own = own.map(|it| Wanted::value(&it.source, it.column.stored.ty));
        let own = own.chain(with_null_keys.is_some().then(|| Wanted::text("", Aspect::NullKeys)));
        let mut columns =
            transform_plan.as_ref().map_or_else(|| own.collect(), |transform_plan| transform_plan.inputs.clone());
        if rejects(&model.target) && !self.is_database() {
            columns.extend([Aspect::Record, Aspect::Fault].map(|aspect| Wanted::text("", aspect)));
        }
        if with_null_keys.is_some() {
            layout.omissible = omissible(model, &given, &layout);
        }
        Ok(Some(LayoutPlan { layout, transform_plan, columns }))
    }

    /// Under an upsert, adds the column that tells a JSON null from a missing key. Returns the shape with that column,
    /// or `None` if it is not needed.
    async fn carry_null_keys(
        &self,
        given: &LayoutInput<'_>,
        transform_plan: Option<&mut TransformPlan>,
        columns: &mut Vec<TableColumn>,
    ) -> Result<Option<Shape>> {
        let model = self.request.model;
        let mut shape = given.shape.clone();
        let is_needed = (given.is_spooled && shape.has_records) || shape.columns.iter().any(|it| given.may_omit(it));
        if !is_needed || model.target.write_mode != WriteMode::UpsertNoDelete {
            return Ok(None);
        }
        let name = NULL_KEYS.to_owned();
        let ty = ColumnType::TEXT;
        columns.push(TableColumn::new(
            name.clone(),
            self.destination.catalog().stored_type(&self.table, &TypeName::Portable(ty)).await?,
        ));
        let about = SourceColumn {
            spelling: name.clone(),
            name,
            ty: Some(ty),
            purpose: Purpose::Carried,
            ..SourceColumn::default()
        };
        if let Some(transform_plan) = transform_plan {
            transform_plan.pass_on(Wanted::text("", Aspect::NullKeys), about.clone());
        }
        shape.columns.push(about);
        Ok(Some(shape))
    }

    /// Gives indexable types to the new and widened columns of keys and indexes. Returns whether any type has changed.
    fn fit_indexed(
        &self,
        layout: &Layout,
        existing: &[TableColumn],
        columns: &mut [TableColumn],
        changed: &mut Layout,
    ) -> bool {
        let is_wide = |name: &&String| {
            layout.column(name).is_some_and(|it| matches!(it.stored.ty, ColumnType::Text(_) | ColumnType::Bytes))
        };
        let counted =
            |names: &Vec<String>| [true, false].map(|wide| names.iter().filter(|it| is_wide(it) == wide).count());
        let mut has_changed = false;
        let declares = !self.request.model.target.columns.is_empty();
        // A length that the user has declared is kept.
        for column in columns.iter_mut().filter(|it| !(declares && matches!(it.stored.ty, ColumnType::Text(Some(_))))) {
            let old = existing.iter().find(|old| old.name == column.name);
            let parts = layout.indexed().filter(|names| names.contains(&column.name)).map(counted).max();
            let fitted = parts.and_then(|parts| self.destination.catalog().indexed_type(column.stored.ty, parts));
            if let Some(fitted) = fitted.filter(|_| old.is_none_or(|old| old.stored != column.stored)) {
                changed.widened.retain(|old| old.name != column.name || old.stored != fitted);
                column.stored = fitted;
                has_changed = true;
            }
        }
        has_changed
    }

    async fn widen(
        &self,
        changes: &Changes<'_>,
        [shape, whole]: [&Shape; 2],
        columns: &mut [TableColumn],
        changed: &mut Layout,
    ) -> Result<()> {
        let stored = async |ty| self.destination.catalog().stored_type(&self.table, &ty).await;
        for (old, ty) in changes.outgrown(shape, whole) {
            // A domain, an enum or a padded text type has rules beyond its values, and cannot be widened.
            let is_plain = stored(TypeName::Portable(old.stored.ty)).await?.native == old.stored.native
                || ColumnType::named(&Spelling::new(&old.stored.native)).is_some();
            let wider = stored(changes.widened(old, ty)).await?;
            let Some(column) = columns.iter_mut().find(|it| it.name == old.name) else { continue };
            column.undecided = false;
            if old.undecided && changes.forced.get(&old.name) == Some(&ColumnType::TEXT) {
                changed.notices.push(format!(
                    "the column {} cannot get the type of its first values, and stays text",
                    shown(&old.name)
                ));
            }
            if is_plain && wider.ty != old.stored.ty {
                changes.allow(old, &wider)?;
                changed.widened.push(old.clone());
                column.stored = wider;
            }
        }
        Ok(())
    }

    async fn add(
        &self,
        changes: &Changes<'_>,
        [shape, whole]: [&Shape; 2],
        columns: &mut Vec<TableColumn>,
        changed: &mut Layout,
    ) -> Result<()> {
        for column in changes.new_columns(shape, whole)? {
            let stored = self.destination.catalog().stored_type(&self.table, &column.wanted).await?;
            if let TypeName::Adopted(native) = &column.wanted
                && native.labels.is_none()
                && native.stored.native != stored.native
            {
                let name = shown(&column.name);
                let lacking = &native.stored.native;
                let taken = &stored.native;
                changed.notices.push(format!("the destination has no type {lacking}, so the column {name} is {taken}"));
            }
            if matches!(column.wanted, TypeName::Portable(ty) if ty.is_number()) && stored.base == "TEXT" {
                let name = shown(&column.name);
                changed.notices.push(format!("the column {name} needs more digits than SQLite's numbers have, so it is text, and compares as text"));
            }
            changed.notices.extend(column.remark.clone());
            if !changes.columns.is_empty() && !column.is_carried {
                changed.added.push(column.name.clone());
            }
            columns.push(column.stored_as(stored));
        }
        Ok(())
    }

    /// Fails if the model does not match the columns of the source's last files. It reads only local files.
    pub async fn examine(&self, snapshot: &Snapshot) -> Result<()> {
        let model = self.request.model;
        if !connectors::is_local(model) || (!shapes_rows(model) && required(model).next().is_none()) {
            return Ok(());
        }
        // Missing or broken files are not a mistake in the project, so they are not reported here.
        let files = match self.source.list(Cursor::Start, &|_| None).await {
            Ok(Listing::Files { files, .. }) => files,
            _ => Vec::new(),
        };
        let parts =
            files.into_iter().rev().take(EXAMINED).map(|found| Part { file: found.file, after: None }).collect();
        let depth = if needs_types(model) { Depth::Sample } else { Depth::Names };
        let Ok(mut shape) = self.source.describe(&ReadRequest { parts, ..ReadRequest::default() }, depth).await else {
            return Ok(());
        };
        shape.columns.iter_mut().for_each(|column| column.lacking_in = None);
        let scope = self.request.scope_column();
        let forced = &Forced::default();
        let given = LayoutInput {
            shape: &shape,
            whole: None,
            snapshot,
            scope: scope.as_deref(),
            forced,
            files: &[],
            met: &[],
            load_id: "",
            is_spooled: false,
            is_sorted: false,
        };
        let columns = snapshot.precondition.columns.as_deref().unwrap_or_default();
        let transform_plan = self.transform_plan(&given, &shape, columns, &snapshot.state.progress.met);
        let transform_plan = transform_plan.map_err(|error| error.with_kind(ErrorKind::Usage))?;
        require_columns(model, transform_plan.as_ref().map_or(&shape, |transform_plan| &transform_plan.shape))
    }
}

/// See `Layout::omissible`.
fn omissible(model: &Model, given: &LayoutInput<'_>, layout: &Layout) -> Vec<(String, String)> {
    let transform = &model.transform;
    let token = |written: &Written| {
        let source = given.shape.column(&clean(transform.name_before_rename(&written.source), transform.naming()))?;
        let is_computed = transform.additional_columns.iter().any(|it| transform.is_same(&it.column, &source.name));
        let is_free = written.purpose.is_data() && !is_computed && !layout.keys.contains(&written.column.name);
        (is_free && given.may_omit(source)).then(|| (written.column.name.clone(), null_token(&source.name)))
    };
    layout.written.iter().filter_map(token).collect()
}
