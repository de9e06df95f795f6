//! The upkeep of one table: merging small files, forgetting old versions, and deleting what nothing uses.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ashore_core::model::{Compression, Maintained, Maintenance, Target, WriteMode};
use ashore_core::resolve::Resolved;
use ashore_core::{Error, ErrorKind, Result, fault};

use crate::lake::{Lake, TRIES, busy};
use crate::read::{pipe, scan};
use crate::snapshot::TableSnapshot;
use crate::table::{Change, DataFile, Name, OWN};
use crate::write::{Writer, file_bytes};
use crate::{Stop, follow, segments, state};

pub const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

/// Maintains one table. After a failure, the report has both the error and what was done before it.
pub fn run(lake: &Lake, table: &Resolved, targets: &[Target], how: &Maintenance) -> Maintained {
    let mut report = Maintained::default();
    report.error = steps(lake, table, targets, how, &mut report).err();
    report
}

fn steps(lake: &Lake, table: &Resolved, targets: &[Target], how: &Maintenance, report: &mut Maintained) -> Result<()> {
    let name = lake.name_of(table);
    let snapshot = lake.snapshot(table)?;
    if snapshot.table_spec().is_none() {
        report.notices.push("the table does not exist".to_owned());
        return Ok(());
    }
    let usual = snapshot.table.retention()?.unwrap_or(WEEK).max(WEEK);
    if how.retain.is_some_and(|retain| retain < usual) && !how.force {
        let hint = "a reader or a load that is at work for longer would lose its files; if none is, pass --force";
        return Err(Error::usage(format!("--retain is shorter than {} hours", usual.as_secs() / 3600)).with_hint(hint));
    }
    snapshot.table.allow_writing(false)?;
    // A plain folder's readers would see rows twice, and its loaders would take the merged files for new ones.
    if !lake.format.is_folder() {
        let merges = |target: &Target| !matches!(target.write_mode, WriteMode::Append | WriteMode::RecreatePartition);
        let compression = targets.iter().find_map(|target| target.write_options.compression);
        compact(lake, &name, &snapshot, (how.dry_run, targets.iter().any(merges), compression), report)?;
    }
    // The symlink manifests must stop listing files before those are deleted.
    if !how.dry_run {
        for target in targets {
            follow::up(lake, table, target)?;
        }
        if let Some(retain) = how.retain {
            lake.open(&name)?.extend_retention(retain)?;
        }
    }

    let cutoff = SystemTime::now().checked_sub(how.retain.unwrap_or(usual)).unwrap_or(UNIX_EPOCH);
    vacuum(&lake.snapshot(table)?, cutoff, how, report)
}

/// After a run, expires the old versions of a table that is set up for that.
pub fn expire_overdue(lake: &Lake, table: &Resolved) -> Result<()> {
    let snapshot = lake.snapshot(table)?;
    let Some(cutoff) = snapshot.table.overdue_cutoff()? else { return Ok(()) };
    snapshot.table.allow_writing(false)?;
    match vacuum(&snapshot, cutoff, &Maintenance::default(), &mut Maintained::default()) {
        // Another writer came first, and the next run tries again.
        Err(error) if error.kind() == ErrorKind::Transient => Ok(()),
        result => result.map_err(|error| error.context("expiring old snapshots")),
    }
}

/// A file that is older than the cutoff and in no version cannot belong to a load that is about to commit.
fn vacuum(snapshot: &TableSnapshot, cutoff: SystemTime, how: &Maintenance, report: &mut Maintained) -> Result<()> {
    let Some(mut unused) = snapshot.table.expire(cutoff, how, report)? else { return Ok(()) };
    let ledgers = snapshot.state.earlier.iter().chain([&snapshot.state.number]).map(|number| state::file_name(*number));
    let last_loads = snapshot.state.models.values().filter_map(|model| model.progress.child_tables.last_load.as_ref());
    let lists = last_loads.map(|(id, _)| format!("{OWN}/{}", ashore_core::state::lists_file(id)));
    let needed: HashSet<_> = ledgers.chain(snapshot.state.owed_rejects.iter().cloned()).chain(lists).collect();
    let is_numbered = |name: &str| {
        ["state-", "rejects-", "shared-", "lists-"].iter().any(|start| name.starts_with(&format!("{OWN}/{start}")))
    };
    let own = snapshot.table.folder().list(OWN)?.into_iter();
    unused.extend(
        own.filter(|it| it.modified < cutoff && is_numbered(&it.name) && !needed.contains(&it.name)).map(|it| it.name),
    );
    report.files_removed = unused.len() as u64;
    if how.dry_run {
        return Ok(());
    }
    let needed: HashSet<_> = snapshot.state.segment_names().collect();
    for folder in snapshot.segment_folders() {
        let segments = folder.list("")?.into_iter().filter(|it| it.name.starts_with(segments::PREFIX));
        folder.delete(segments.filter(|it| it.modified < cutoff && !needed.contains(&it.name)).map(|it| it.name))?;
    }
    snapshot.table.folder().delete(unused)
}

/// Merges the small files of each partition that has several, and rewrites those with deleted rows, in one commit that
/// changes no row.
fn compact(
    lake: &Lake,
    name: &Name,
    snapshot: &TableSnapshot,
    (dry_run, is_merged, compression): (bool, bool, Option<Compression>),
    report: &mut Maintained,
) -> Result<()> {
    let Some(found) = snapshot.table.found() else { return Ok(()) };
    let files = snapshot.table.files()?;
    let merged_bytes = is_merged.then(|| files.iter().map(|file| file.bytes).sum());
    let least = file_bytes(&found.table_spec, merged_bytes) / 2;
    let mut small = BTreeMap::<_, Vec<DataFile>>::new();
    for file in files.into_iter().filter(|file| file.bytes < least || file.deletes.is_some()) {
        small.entry(file.place.clone()).or_default().push(file);
    }
    small.retain(|_, files| files.len() > 1 || files.iter().any(|file| file.deletes.is_some()));
    let count = small.values().map(|files| files.len() as u64).sum();
    if dry_run || count == 0 {
        report.files_compacted = count;
        return Ok(());
    }
    found.table_spec.check()?;
    let mut change = Change::new(found.table_spec.clone());
    for files in small.into_values() {
        let mut writer = Writer::new(snapshot.table.clone(), found.table_spec.clone(), Stop::default())?;
        // In a table without a ledger, a file that is named like a load's would suggest that the ledger was lost.
        writer.label = if found.state.is_none() { "compacted-" } else { "" };
        writer.merged_bytes = merged_bytes;
        writer.compression = compression;
        pipe(scan(files.clone(), found.table_spec.with_lineage(), |_, _| true), |records| writer.write(&records))?;
        change.added.extend(writer.finish()?);
        change.removed.extend(files);
    }
    ashore_store::runtime()?.block_on(fault::pause(fault::PREPARED));
    for _ in 0..TRIES {
        let now = lake.open(name)?;
        let files = now.files()?;
        let live: HashSet<_> = files.iter().map(DataFile::identity).collect();
        let is_same =
            now.found().is_some_and(|now| now.identity == found.identity && now.table_spec == found.table_spec);
        // The new files are left for a vacuum: an earlier try of this very commit may be what removed the old ones.
        if !is_same || !change.removed.iter().all(|file| live.contains(&file.identity())) {
            report.notices.push("nothing was compacted, since a load changed the same files meanwhile".to_owned());
            return Ok(());
        } else if now.is_current()? && now.commit(&change)? {
            report.files_compacted = count;
            report.files_written = change.added.len() as u64;
            return Ok(());
        }
    }
    Err(busy(name))
}
