//! Runs the steps of a load's script and its bulk path, and counts what they did.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use ashore_core::share::{self, Share};
use ashore_core::window::{Axis, Window};
use ashore_core::{Cause, Error, ErrorKind, Result, counted};

use super::SqlLoad;
use crate::script::{Role, Script, Step};
use crate::statement::{Reply, Statement, Value, joined};

impl SqlLoad {
    /// Runs the script's first steps, unless that is done. They may wait for a lock, so they are not part of `begin`,
    /// where a cancelled load could not stop them. They also take locks, so they wait for the source's first row.
    pub(super) async fn start(&mut self) -> Result<()> {
        let steps = std::mem::take(&mut self.script.open);
        self.run(&steps).await
    }

    /// Runs steps in as few round trips as their checks allow: nothing is sent after a check that may fail. It stops
    /// after one that blames a row.
    pub(super) async fn run(&mut self, steps: &[Step]) -> Result<()> {
        for group in steps.split_inclusive(|step| step.is_check() || step.is_ranged) {
            match group.split_last() {
                _ if !self.bad.blamed.is_empty() => break,
                Some((last, others)) if last.is_ranged => {
                    self.run_group(others).await?;
                    self.run_ranged(last).await?;
                }
                _ => self.run_group(group).await?,
            }
        }
        Ok(())
    }

    pub(super) async fn run_group(&mut self, group: &[Step]) -> Result<()> {
        let result = self.driver.run(&statements(group)).await;
        if let ([Step { role: Role::Probes(own), .. }], Err(error)) = (group, &result) {
            return match error.kind() {
                _ if error.is(Cause::MissingParent) => Err(own.clone()),
                ErrorKind::Transient => Err(error.clone()),
                _ => Ok(()),
            };
        }
        let replies = result.map_err(|error| match group {
            [Step { role: Role::Tries(own), .. }] if error.kind() == ErrorKind::Destination => own.clone(),
            _ => explained(&self.script, error),
        })?;
        self.note(group, replies)
    }

    fn note(&mut self, steps: &[Step], replies: Vec<Reply>) -> Result<()> {
        let mut before_merge = 0;
        for (step, reply) in steps.iter().zip(replies) {
            match (&step.role, reply.rows.first()) {
                (Role::Claims, _) if reply.count() != 1 => {
                    return Err(Error::transient("another run has the load's claim").because(Cause::Overtaken));
                }
                (Role::Pulls, _) => {
                    if let Some(written) = self.load.share.as_ref().map(Share::rows).filter(|it| *it != reply.affected)
                    {
                        return Err(share::lost(reply.affected, written));
                    }
                    self.rows.read += reply.affected;
                    self.rows.inserted += if self.script.staging.is_none() { reply.affected } else { 0 };
                }
                (Role::Notes(text), _) if reply.count() > 0 => {
                    self.script.notices.push(format!("{text}: {}", counted(reply.count(), "row")));
                }
                (Role::Inserts, _) => self.rows.inserted += reply.affected,
                (Role::Updates, _) => self.rows.updated += reply.affected,
                (Role::BeforeMerge, _) => before_merge = reply.count(),
                (Role::AfterMerge, _) => {
                    let inserted = reply.count().saturating_sub(before_merge).min(self.rows.updated);
                    (self.rows.inserted, self.rows.updated) =
                        (self.rows.inserted + inserted, self.rows.updated - inserted);
                }
                (Role::Deletes, _) => self.rows.deleted += reply.affected,
                (Role::CountsDeleted, _) => self.rows.deleted += reply.count(),
                (Role::CountsStaged, _) if reply.count() != self.rows.read => {
                    return Err(self.lost_rows(reply.count(), self.rows.read));
                }
                (Role::Refuses(error), Some(_)) => return Err(error.clone()),
                (Role::Guard(error), Some(row)) => return Err(explained(&self.script, showing(error, &row.0))),
                (Role::Vacates(followed), _) => {
                    let points = reply.rows.iter().filter_map(|row| Axis::parse(&row.text(0), &followed.zone).ok());
                    self.vacated.extend(points.map(|(axis, point)| Window::at(axis, point)));
                }
                (Role::Spares, Some(_)) => self.has_spared = true,
                (Role::Blames(error), _) => {
                    self.bad.blamed.extend(reply.rows.iter().map(|row| (row.count(0), showing(error, &row.0[1..]))));
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn lost_rows(&self, held: u64, written: u64) -> Error {
        Error::destination(format!("the staging table holds {held} rows, and {written} were written to it"))
            .with_hint("something else changed it; run again")
    }

    pub(super) async fn end_bulk(&mut self) -> Result<()> {
        let sent = std::mem::take(&mut self.in_flight);
        if sent == 0 {
            return Ok(());
        }
        let taken = match &self.shipment {
            Some(shipment) => {
                let copy = self.pool.dialect().copy_files(&self.script.bulk, &shipment.finish().await?);
                self.driver.run(copy.as_slice()).await.map(|replies| replies.iter().map(|reply| reply.affected).sum())
            }
            None => self.end_streams().await,
        };
        let taken = taken.map_err(|error| explained(&self.script, error))?;
        if self.script.staging.is_none() {
            self.rows.inserted += taken;
        } else if taken != sent {
            return Err(self.lost_rows(taken, sent));
        }
        self.run(&self.script.each_chunk.clone()).await
    }

    pub(super) async fn send(&mut self, mut records: RecordBatch) -> Result<()> {
        let (count, dialect) = (records.num_rows() as u64, self.pool.dialect());
        records.columns().iter().zip(&self.script.bulk.columns).try_for_each(|(values, it)| dialect.vet(values, it))?;
        if self.shipment.is_some() || self.script.open.iter().any(Step::is_check) {
            self.start().await?;
        }
        if self.script.staging.is_some() {
            let places = Int64Array::from_iter_values((1..=count).map(|row| (self.rows.read + row).cast_signed()));
            let arrays = records.columns().iter().cloned().chain([Arc::new(places) as ArrayRef]);
            records =
                RecordBatch::try_from_iter(self.script.bulk.columns.iter().map(|column| &column.name).zip(arrays))?;
        }
        if let Some(shipment) = &self.shipment {
            shipment.write(records).await?;
        } else {
            self.stream(records).await?;
        }
        self.rows.read += count;
        self.in_flight += count;
        Ok(())
    }

    /// Sends rows over the load's own connection.
    pub(super) async fn write_own(&mut self, records: RecordBatch) -> Result<()> {
        let first = std::mem::take(&mut self.script.open);
        let replies = self.driver.write_bulk(&statements(&first), &self.script.bulk, records).await;
        self.note(&first, replies.map_err(|error| explained(&self.script, error))?)
    }
}

/// The error, with these values after its message.
fn showing(error: &Error, values: &[Value]) -> Error {
    let values = joined(values.iter().take(20), ", ", ToString::to_string);
    error.clone().ending(&format!(": {values}"))
}

pub fn statements(steps: &[Step]) -> Vec<Statement> {
    steps.iter().map(|step| step.statement.clone()).collect()
}

/// A duplicate key in an upsert that went direct is no failure: staging will keep the last row of each key.
pub fn explained(script: &Script, error: Error) -> Error {
    let hint = script.duplicate_hint.as_ref().filter(|_| error.is(Cause::DuplicateKey));
    let error = hint.into_iter().fold(error, Error::with_hint);
    if script.bulk.detects_duplicates && error.is(Cause::DuplicateKey) {
        error.because(Cause::NeedsStaging)
    } else {
        error
    }
}
