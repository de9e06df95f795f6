//! The lists in a model's state that grow with its age: its loaded files, and the ids of its named loads.
//!
//! The newest entries are in the ledger file. Older ones are in immutable segment files, each more than twice as large
//! as the next. So a commit usually writes no segment, and an entry is rewritten only a logarithmic number of times.
//! Like the ledger, each segment has a copy outside the table.

use std::collections::{BTreeSet, HashSet};

use ashore_core::state::FileMark;
use ashore_core::{Error, Result, new_id};
use ashore_store::Folder;
use serde::{Deserialize, Serialize};

use crate::snapshot::TableSnapshot;
use crate::state::{self, ModelState, State};
use crate::table::OWN;

/// The most entries of a model that stay in the ledger file.
const RECENT: usize = 64;
pub const PREFIX: &str = "segment-";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Segment {
    pub name: String,
    pub entries: usize,
    pub has_files: bool,
    pub has_named: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Entries {
    pub files: Vec<FileMark>,
    /// The ids that the user has given the model's loads.
    pub named: BTreeSet<String>,
    /// The paths whose marks in older segments no longer count.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub forgotten: BTreeSet<String>,
}

impl Entries {
    fn len(&self) -> usize {
        self.files.len() + self.named.len() + self.forgotten.len()
    }

    /// Adds later entries. Each mark replaces any with the same path.
    pub fn extend(&mut self, later: Self) {
        let replaced: HashSet<_> = later.files.iter().map(|mark| &mark.path).chain(&later.forgotten).collect();
        self.files.retain(|mark| !replaced.contains(&mark.path));
        self.files.extend(later.files);
        self.named.extend(later.named);
        self.forgotten.extend(later.forgotten);
    }
}

impl State {
    /// The names of the segment files that this ledger file, or one of the few before it, refers to.
    pub fn segment_names(&self) -> impl Iterator<Item = &String> {
        let live = self.models.values().flat_map(|model| &model.segments).map(|segment| &segment.name);
        live.chain(self.retired.iter().map(|(_, name)| name))
    }
}

impl TableSnapshot {
    /// The folders that hold each segment.
    pub fn segment_folders(&self) -> Vec<Folder> {
        [self.table.folder().join(OWN)].into_iter().chain(self.sidecar.clone()).collect()
    }

    fn segment(&self, segment: &Segment) -> Result<Entries> {
        for folder in self.segment_folders() {
            if let Some(entries) = state::read(&folder, &segment.name)? {
                return Ok(entries);
            }
        }
        let file = self.table.folder().join(OWN).join(&segment.name);
        if !self.table.is_current()? {
            return Err(Error::transient(format!("other runs have replaced {file}")).with_hint("run again"));
        }
        Err(state::missing(&file))
    }

    /// The model's recent entries, together with those of the segments that `is_wanted` picks.
    pub fn entries(&self, model: &ModelState, is_wanted: fn(&Segment) -> bool) -> Result<Entries> {
        let mut all = Entries::default();
        for segment in model.segments.iter().filter(|segment| is_wanted(segment)) {
            all.extend(self.segment(segment)?);
        }
        all.extend(model.recent.clone());
        Ok(all)
    }

    /// Moves each model's recent entries to a segment, if they are too many. Returns the names of the new files.
    pub fn write_segments(&self, state: &mut State) -> Result<Vec<String>> {
        let mut written = Vec::new();
        for model in state.models.values_mut().filter(|model| model.recent.len() > RECENT) {
            let mut entries = std::mem::take(&mut model.recent);
            while let Some(last) = model.segments.pop_if(|last| last.entries <= 2 * entries.len()) {
                let later = std::mem::replace(&mut entries, self.segment(&last)?);
                entries.extend(later);
                state.retired.push((state.version, last.name));
            }
            if model.segments.is_empty() {
                entries.forgotten.clear();
            }
            let name = format!("{PREFIX}{}.json", new_id());
            let bytes = state::encode(&entries)?;
            self.segment_folders().iter().try_for_each(|folder| folder.write(&name, bytes.clone()))?;
            model.segments.push(Segment {
                name: name.clone(),
                entries: entries.len(),
                has_files: entries.files.len() + entries.forgotten.len() > 0,
                has_named: !entries.named.is_empty(),
            });
            written.push(name);
        }
        Ok(written)
    }

    /// Puts back each segment that something has deleted from one of its folders.
    pub fn restore_segments(&self) -> Result<()> {
        for segment in self.live_models().flat_map(|(_, model)| &model.segments) {
            for folder in self.segment_folders() {
                if folder.look(&segment.name)?.is_none() {
                    self.table.allow_writing(false)?;
                    folder.write(&segment.name, state::encode(&self.segment(segment)?)?)?;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use ashore_core::model::Connection;
    use ashore_core::state::Receipt;

    use super::*;
    use crate::lake::Lake;
    use crate::state::Past;

    #[test]
    fn segments_give_the_same_marks_as_one_list_and_stay_few() {
        let folder = tempfile::tempdir().unwrap();
        let lake = Lake::new(&Connection::new(format!("parquet:{}", folder.path().display()))).unwrap();
        let snapshot = TableSnapshot::without_ledger(lake.open(&lake.name(None, "t")).unwrap());
        let mut random = fastrand::Rng::with_seed(1);
        let mut state = State::default();
        let mut expected = BTreeMap::new();
        for bytes in 0..400 {
            let mut paths =
                |most| BTreeSet::from_iter((0..random.usize(..most)).map(|_| random.u32(..900).to_string()));
            let (location, hash, records, windows, details) = Default::default();
            let mark = FileMark { path: String::new(), location, bytes, hash, records, windows, details };
            let files = paths(9).into_iter().map(|path| FileMark { path, ..mark.clone() }).collect();
            let receipt =
                Receipt { resets: bytes == 150, forgets: Vec::from_iter(paths(3)), files, ..Receipt::default() };
            expected.retain(|path, _| !receipt.resets && !receipt.forgets.contains(path));
            expected.extend(receipt.files.iter().map(|mark| (mark.path.clone(), bytes)));
            state = state.next();
            state.record(Past::default(), &receipt);
            snapshot.write_segments(&mut state).unwrap();

            let model = &state.models[""];
            assert!(model.segments.len() <= 5 && model.recent.len() <= RECENT);
            if bytes % 20 == 0 {
                let marks = snapshot.entries(model, |segment| segment.has_files).unwrap().files;
                assert_eq!(marks.len(), expected.len());
                assert_eq!(BTreeMap::from_iter(marks.into_iter().map(|mark| (mark.path, mark.bytes))), expected);
            }
        }
    }
}
