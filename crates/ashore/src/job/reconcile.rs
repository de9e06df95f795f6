//! Updates a model's state for renames and moved files before a plan is made, and refuses changes that invalidate it.

use std::collections::{HashMap, HashSet};

use ashore_core::destination::{Continuity, OtherModel, Snapshot};
use ashore_core::modes::reloads_fully;
use ashore_core::source::{Change, Found, Listing};
use ashore_core::state::Cursor;
use ashore_core::state::{Amendment, Availability, FileMark, Lineage, Receipt, SourceIdentity};
use ashore_core::{Error, Result, counted, new_id};

use super::{Job, Readiness};
use crate::connectors::{is_local, same_database};
use crate::planner::{Similarity, is_alike, is_same_source, similarity};

/// How many times to try reconciling. Each amendment of the state, by this run or another, takes one more round.
const ROUNDS: usize = 20;

/// An amendment that is being built. Its changes are applied to the snapshot too, since a plan writes nothing.
#[derive(Default)]
struct Review {
    amendment: Amendment,
    is_needed: bool,
    notices: Vec<String>,
}

impl Review {
    fn note(&mut self, notice: String) {
        self.is_needed = true;
        self.notices.push(notice);
    }

    fn put(&mut self, snapshot: &mut Snapshot, marks: Vec<FileMark>) {
        let new: HashMap<_, _> = marks.iter().map(|mark| (&mark.path, mark)).collect();
        snapshot.state.files.retain(|mark| !new.contains_key(&mark.path));
        snapshot.state.files.extend(marks.iter().cloned());
        self.amendment.receipt.files.retain(|mark| !new.contains_key(&mark.path));
        self.amendment.receipt.files.extend(marks);
    }
}

impl Job<'_> {
    /// Inspects the table, amends the state until it matches, and returns the resulting snapshot.
    pub(super) async fn reconciled(&mut self, readiness: &Readiness) -> Result<Snapshot> {
        for _ in 0..ROUNDS {
            self.listing = None;
            let mut snapshot = Box::pin(self.inspect()).await?;
            let mut review = Review::default();
            self.review(&mut snapshot, &mut review, readiness).await?;
            if !review.is_needed || self.is_planned {
                self.notices.append(&mut review.notices);
                return Ok(snapshot);
            }
            review.amendment.version = snapshot.precondition.version;
            review.amendment.receipt.progress = snapshot.state.progress;
            if self.destination.admin().amend(&self.table, &self.run_id, &review.amendment).await? {
                self.has_accepted |= review.amendment.accepts_table;
                self.notices.append(&mut review.notices);
            }
        }
        Err(Error::transient("another run keeps changing the model's state").with_hint("run again"))
    }

    /// Writes a plan's amendment to the ledger. Returns `false` without writing if the job is only planned, or if a
    /// lake has no table yet to keep the state in.
    pub(super) async fn amend(&self, snapshot: &Snapshot, receipt: Receipt) -> Result<bool> {
        if self.is_planned || (snapshot.precondition.columns.is_none() && self.destination.admin().as_lake().is_some())
        {
            return Ok(false);
        }
        let amendment = Amendment { version: snapshot.precondition.version, receipt, ..Amendment::default() };
        self.destination.admin().amend(&self.table, &self.run_id, &amendment).await.map(|_| true)
    }

    async fn review(&mut self, snapshot: &mut Snapshot, review: &mut Review, readiness: &Readiness) -> Result<()> {
        let mut own = self.own_lineage();
        let keeps_state = self.request.model.state;
        let is_other = |state: &ashore_core::state::State| {
            state.progress.lineage.as_ref().is_some_and(|stored| !is_same_source(&stored.source, &own.source))
        };
        if is_other(&snapshot.state)
            || (snapshot.precondition.version == 0 && snapshot.others.iter().any(|it| is_other(&it.state)))
        {
            self.add_instance(&mut own).await?;
        }
        if let Some(former) = &snapshot.contents.renamed_from {
            review.note(format!("the table was {former} before, and has brought its state along"));
        }
        if keeps_state && snapshot.precondition.version == 0 {
            self.take_over(snapshot, review, &own).await?;
        }
        self.review_table(snapshot, review)?;
        review.is_needed |= self.follow_renamed_key(snapshot, &own).await?;
        if let Some(change) = self.request.check_lineage(snapshot, &own)? {
            review.note(format!("the state is kept, although {change}"));
            self.accept(snapshot, &own);
        }
        if self.request.has_files() && (!self.is_status || is_local(self.request.model)) {
            self.follow_moves(snapshot, review).await?;
        }
        if keeps_state && !reloads_fully(&self.request.model.target) {
            self.adopt(snapshot, review, &own);
        }
        review.is_needed |= self.follow_upstreams(&mut snapshot.state.progress, readiness);

        self.lineage = self.request.lineage_after(&snapshot.state, &own);
        self.is_shared = !snapshot.others.is_empty();
        let is_first = snapshot.state.progress.availability.is_none() && !self.is_shared;
        snapshot.state.progress.files.has_other_rows |= is_first && snapshot.contents.has_rows == Some(true);
        // A plan by windows may list the files again.
        let listed = match self.listing.as_ref().filter(|_| self.request.schedule.is_none()) {
            Some(Listing::Files { files, .. }) => Some(HashSet::<_>::from_iter(files.iter().map(|it| &it.file.path))),
            _ => None,
        };
        let marks = snapshot.state.files.iter().filter(|it| listed.as_ref().is_none_or(|all| all.contains(&it.path)));
        self.marks = marks.map(|mark| (mark.path.clone(), mark.clone())).collect();
        let is_twin = |other: &&OtherModel| {
            other.state.progress.lineage.as_ref().is_none_or(|theirs| is_alike(&theirs.definition, &own.definition))
        };
        let twins = snapshot.others.iter().filter(is_twin).flat_map(|other| self.request.known(&other.state));
        let is_checked = self.request.original.into_iter().chain([self.request.model]).any(super::doubles_repeats);
        let loaded = twins.chain(self.request.known(&snapshot.state)).filter(|mark| is_checked && mark.records > 0);
        self.contents =
            loaded.flat_map(|mark| super::guards::contents(mark).map(|it| (it, mark.path.clone()))).collect();
        Ok(())
    }

    /// If this model is new to the table, gives it the state that it had under an earlier name.
    async fn take_over(&self, snapshot: &mut Snapshot, review: &mut Review, own: &Lineage) -> Result<()> {
        let model = self.request.model;
        let mut best = None;
        let is_sibling = |name: &str| {
            let table =
                |model: &ashore_core::model::Model| model.target.name.clone().unwrap_or_else(|| model.name.clone());
            self.project.iter().any(|other| {
                other.name == name
                    && table(other).eq_ignore_ascii_case(&table(model))
                    && same_database(&other.target.connection, &model.target.connection)
            })
        };
        for (at, other) in snapshot.others.iter().enumerate() {
            if other.state.progress.availability.is_some() && !is_sibling(&other.name) {
                best = best.max(Some((similarity(other, own, self.finds_files_of(other).await?), at)));
            }
        }
        let Some((similarity, at)) = best.filter(|(similarity, _)| *similarity != Similarity::Other) else {
            return Ok(());
        };
        let other = &snapshot.others[at];
        if similarity == Similarity::Perhaps && !self.request.check_successor(other)? {
            return Ok(());
        }
        let other = snapshot.others.remove(at);
        snapshot.neighbours.retain(|name| *name != other.name);
        review.note(format!("it goes on from the state of the model {}", other.name));
        snapshot.state = other.state;
        review.amendment.takes_over = Some((other.name, other.version));
        if similarity == Similarity::Perhaps && !reloads_fully(&model.target) {
            self.accept(snapshot, own);
        }
        Ok(())
    }

    async fn finds_files_of(&self, other: &OtherModel) -> Result<bool> {
        let marks = &other.state.files;
        if marks.is_empty() || !self.request.has_files() || (self.is_status && !is_local(self.request.model)) {
            return Ok(false);
        }
        let Listing::Files { files, .. } = self.source.list(Cursor::Files(marks), &|_| None).await? else {
            return Ok(false);
        };
        let locations: HashSet<_> = marks.iter().map(|mark| &*mark.location).collect();
        Ok(files.iter().any(|found| match &found.change {
            Change::Unchanged(mark) | Change::Grown(mark) => mark.records > 0,
            _ => found.file.location.to_str().is_some_and(|location| locations.contains(location)),
        }))
    }

    fn review_table(&self, snapshot: &mut Snapshot, review: &mut Review) -> Result<()> {
        let damage = self.request.damage(snapshot).filter(|_| !self.has_accepted);
        if let Some(damage) = &damage {
            self.request.check_damage(snapshot, damage)?;
            review.note(format!("the state is kept, although {damage}"));
            let contents = &snapshot.contents;
            let progress = &mut snapshot.state.progress;
            progress.rows = contents.count.unwrap_or(match contents.has_rows {
                Some(true) => progress.rows.max(1),
                Some(false) => 0,
                None => progress.rows,
            });
        }
        let is_copy = snapshot.precondition.continuity == Continuity::Replaced
            && !reloads_fully(&self.request.model.target)
            && snapshot.state.progress.availability.is_some();
        review.amendment.accepts_table = damage.is_some() || (is_copy && !self.has_accepted);
        review.is_needed |= review.amendment.accepts_table;
        Ok(())
    }

    /// Records that the state belongs to the current source and definition. The rows at the watermark may then look
    /// different, so their hashes are dropped.
    fn accept(&self, snapshot: &mut Snapshot, own: &Lineage) {
        let model = self.request.model;
        let progress = &mut snapshot.state.progress;
        progress.lineage = Some(own.clone());
        progress.watermark.boundary_rows = None;
        if !matches!(own.source, SourceIdentity::Files { .. }) || self.request.is_cumulative() {
            let columns = model.watermark.iter().flat_map(|watermark| &watermark.columns);
            progress.watermark.tied = columns.map(|name| model.transform.name_after_rename(name).to_owned()).collect();
        }
    }

    async fn follow_moves(&mut self, snapshot: &mut Snapshot, review: &mut Review) -> Result<()> {
        let listing = match self.listing.take() {
            Some(listing) => listing,
            None => self.list(snapshot, self.request.model.target.replace_by_watermark).await?,
        };
        if let Listing::Files { files, moves, .. } = &listing
            && !moves.is_empty()
        {
            let (old, new): (Vec<_>, Vec<_>) = moves.iter().cloned().unzip();
            let listed: HashSet<_> = files.iter().map(|found| &found.file.path).collect();
            let listed = moves.iter().filter(|(_, mark)| listed.contains(&mark.path));
            let (copied, moved): (Vec<_>, Vec<_>) = listed.partition(|(old, mark)| *old == mark.path);
            review.is_needed = true;
            for (count, what) in [(moved.len(), "moved"), (copied.len(), "copied")] {
                let notice = format!("{what}, and not loaded again: {}", counted(count, "file"));
                review.notices.extend((count > 0).then_some(notice));
            }
            let gone: HashSet<_> = old.iter().collect();
            snapshot.state.files.retain(|mark| !gone.contains(&mark.path));
            review.put(snapshot, new);
            review.amendment.receipt.forgets = old;
        }
        self.listing = Some(listing);
        Ok(())
    }

    /// Assumes that a state without a lineage, as in ledger format 1, belongs to the current source and definition.
    fn adopt(&self, snapshot: &mut Snapshot, review: &mut Review, own: &Lineage) {
        let lineage = self.request.lineage_after(&snapshot.state, own);
        let progress = &mut snapshot.state.progress;
        if matches!(progress.availability, None | Some(Availability::Upstreams(_)))
            || progress.lineage.is_some()
            || lineage.is_none()
            || snapshot.precondition.columns.is_none()
        {
            return;
        }
        progress.lineage = lineage;
        review.is_needed = true;
        review.amendment.accepts_table = true;
        progress.rows = progress.rows.max((snapshot.contents.has_rows != Some(false)).into());
        if progress.revisions.last.epoch.is_empty() {
            progress.revisions.last.epoch = new_id();
        }
        let Some(Listing::Files { files, .. }) = &self.listing else { return };
        let timed = |found: &Found| {
            let Change::Unchanged(mark) = &found.change else { return None };
            let mut mark = mark.clone();
            mark.details.modified = found.file.modified_micros();
            Some(mark)
        };
        review.put(snapshot, files.iter().filter_map(timed).collect());
    }
}
