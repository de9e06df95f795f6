//! Promotion and rollback: swaps the names of tables, and their state with them, in one transaction.

use std::collections::HashMap;
use std::time::Duration;

use ashore_core::destination::{Continuity, check_count};
use ashore_core::model::Check;
use ashore_core::names::{fit, listed};
use ashore_core::operate::Promotion;
use ashore_core::resolve::Resolved;
use ashore_core::state::Receipt;
use ashore_core::{Cause, Error, ErrorKind, Result, fault, new_id, rules};
use async_trait::async_trait;

use crate::admin::record;
use crate::catalog::Relation;
use crate::dialect::Dialect;
use crate::driver::{Access, CommitFailure, Driver};
use crate::ledger::{Definition, Head, LedgerEntry};
use crate::pool::Pool;
use crate::snapshot::TableSnapshot;
use crate::statement::{Statement, joined};
use crate::wait::LockWait;

/// How often a promotion is retried after a deadlock or a lost connection.
const RETRIES: u32 = 20;

/// The objects that depend on a live table, and how to move them to the table that takes its name.
#[derive(Debug, Default)]
pub struct DependentObjects {
    /// The objects that would stay with the old table. They prevent the swap.
    pub obstacles: Vec<String>,
    /// The constraints that would stay with the old table. They prevent a promotion, but not a rollback.
    pub constraints: Vec<String>,
    /// The statements that take the locks that the renames will need.
    pub locks: Vec<String>,
    /// The statements that attach the remaining objects to the new table, after all renames.
    pub after: Vec<String>,
}

#[async_trait]
pub trait Renamer: Sync {
    async fn dependents(&self, driver: &mut dyn Driver, live: &Relation, new: &Relation) -> Result<DependentObjects>;

    /// Runs the statements of `DependentObjects::locks`, and locks these tables. It fails with `Cause::Locked` before
    /// its waiting could make a reader fail.
    async fn lock(&self, driver: &mut dyn Driver, locks: &[String], tables: &[Relation]) -> Result<()>;

    /// Renames a table, and the indexes that are named after it.
    async fn rename(&self, driver: &mut dyn Driver, from: &Relation, to: &Relation) -> Result<()>;
}

/// The new name of an index when its table is renamed from `from` to `to`. `None` if the index is not named after the
/// table.
pub fn follows(index: &str, from: &str, to: &str, limit: usize) -> Option<String> {
    let rest = index.strip_prefix(from).filter(|rest| rest.starts_with('_'))?;
    let (middle, ending) = rest.split_at(rest.rfind('_').unwrap_or_default());
    Some(fit(&format!("{to}{middle}"), ending, limit))
}

/// A table name, with a snapshot of the table and the ledger rows under that name.
struct Slot {
    relation: Relation,
    entry: LedgerEntry,
    snapshot: TableSnapshot,
}

impl Slot {
    async fn lock(driver: &mut dyn Driver, dialect: &'static dyn Dialect, table: &Resolved) -> Result<Self> {
        let relation = Relation::target(table);
        let entry = LedgerEntry::new(dialect, table);
        driver.run(&entry.lock_head()).await?;
        Ok(Self { snapshot: TableSnapshot::read(driver, &entry, &relation, "").await?, relation, entry })
    }

    fn exists(&self) -> bool {
        self.snapshot.table.is_some()
    }
}

struct Swap<'a> {
    promotion: &'a Promotion,
    live: Slot,
    kept: Slot,
    /// The table to promote. In a rollback, the temporary name that the kept table has during the swap.
    third: Slot,
}

impl Swap<'_> {
    fn incoming(&self) -> &Slot {
        if self.promotion.from.is_some() { &self.third } else { &self.kept }
    }

    /// Whether no table takes the place of the live one.
    fn retires(&self) -> bool {
        self.promotion.is_child && !self.incoming().exists()
    }

    /// The renames as `[from, to]`, in an order in which each new name is free.
    fn moves(&self) -> Vec<[&Slot; 2]> {
        let first = self.promotion.from.is_none().then_some([&self.kept, &self.third]);
        first.into_iter().chain([[&self.live, &self.kept], [&self.third, &self.live]]).collect()
    }

    fn refusal(&self) -> Option<Error> {
        let Self { live, kept, .. } = self;
        let new = self.incoming();
        let table = &self.promotion.live;
        let name = &new.relation.name;
        let is_ours =
            |slot: &Slot| slot.snapshot.continuity == Continuity::Intact && !slot.snapshot.head.identity.is_empty();
        let neighbours = [live, new].map(|slot| slot.snapshot.neighbours(&slot.entry)).concat();
        let (message, hint) = match self.promotion.from {
            _ if self.retires() && (!kept.exists() || is_ours(kept)) => return None,
            None if !new.exists() || !is_ours(new) => {
                (format!("no promotion has kept a table for {table}"), "promote one first")
            }
            Some(_) if new.relation == kept.relation => {
                (format!("{name} is the table that a promotion has kept"), "use --rollback")
            }
            Some(_) if !new.exists() || !is_ours(new) || new.snapshot.model(&new.entry).is_none() => {
                (format!("the model has not loaded {name}"), "run it with that --table-suffix first")
            }
            _ if kept.exists() && !is_ours(kept) => {
                (format!("{} is in the way, and no promotion has kept it", kept.relation.name), "rename or drop it")
            }
            _ if [live, new].iter().any(|slot| slot.snapshot.table.as_ref().is_some_and(|table| table.is_view)) => {
                (format!("{table} or {name} is a view"), "promote the tables under it")
            }
            _ if !neighbours.is_empty() => (
                format!("{table} is also loaded by {}", listed(neighbours)),
                "a table that models share cannot be promoted",
            ),
            _ => return None,
        };
        Some(Error::destination(message).with_hint(hint))
    }

    async fn check(&self, driver: &mut dyn Driver, dialect: &dyn Dialect) -> Result<()> {
        let checks = &self.promotion.checks;
        let table = dialect.table(&self.incoming().relation);
        let failed = |error: Error| error.context(&self.incoming().relation.name).with_hint("nothing was promoted");
        if checks.iter().any(|check| matches!(check, Check::MinRows(_))) {
            let rows = driver.one(format!("SELECT count(*) FROM {table}").into()).await?.count();
            check_count(checks, rows).map_err(failed)?;
        }
        for (error, rows) in rules::checks_of(checks, &[], &table, &|name| dialect.quote(name)) {
            if let Some(row) = driver.one(dialect.sample(&rows).into()).await?.rows.first() {
                return Err(failed(
                    error.ending(&format!(": {}", joined(row.0.iter().take(20), ", ", ToString::to_string))),
                ));
            }
        }
        Ok(())
    }

    /// The statements that update the ledger. Every head and model gets a version that none of them has had, so an open
    /// load goes stale.
    async fn state(&self, driver: &mut dyn Driver, run_id: &str) -> Result<Vec<Statement>> {
        let Self { live, kept, third, .. } = self;
        let new = self.incoming();
        let version = [live, kept, third].iter().map(|slot| slot.snapshot.head.version).max().unwrap_or_default() + 1;
        let mut statements = if self.promotion.from.is_some() { &kept.entry } else { &third.entry }.forget();
        statements.extend(live.snapshot.voiding(&live.entry));
        statements.extend(self.moves().into_iter().flat_map(|[from, to]| from.entry.hand_over(&to.entry)));
        // A live table that ashore had never loaded gets an identity too, so that it is known as the kept one.
        let dialect = live.entry.ledger.dialect;
        let mut old = Head::default();
        if let Some(mut found) = driver.one(dialect.find_table(&kept.relation)).await?.rows.pop() {
            if let Some(mark) = dialect.mark_table(&kept.relation, &new_id(), "").filter(|_| found.text(0).is_empty()) {
                let mut replies = driver.run(&[mark, dialect.find_table(&kept.relation)]).await?;
                found = replies.pop().and_then(|mut reply| reply.rows.pop()).unwrap_or_default();
            }
            let made = live.snapshot.is_made();
            old = Head { identity: live.snapshot.identity(&found.text(0)), made, ..live.snapshot.head.clone() };
        }
        let heads = [(third, Head::default()), (kept, old), (live, new.snapshot.head.clone())];
        // A rename may move the time of a table's creation.
        let renamed = |head| Head { version, definition: Definition::Unknown, ..head };
        statements.extend(heads.map(|(slot, head)| slot.entry.set_head(&renamed(head))));
        let kind = if self.promotion.from.is_some() { "promote" } else { "rollback" };
        let id = new_id();
        let progress = new.snapshot.progress(&new.entry);
        statements.extend(live.entry.record(record(kind, &id, run_id), &Receipt::default(), &progress, version));
        Ok(statements)
    }
}

/// The tables that have passed their checks, by name, each with its version at that time.
type Passed = HashMap<String, u64>;

async fn attempt(
    driver: &mut dyn Driver,
    (dialect, renamer): (&'static dyn Dialect, &dyn Renamer),
    promotions: &[&Promotion],
    run_id: &str,
    passed: &mut Passed,
) -> Result<Vec<String>> {
    let limit = dialect.capabilities().limits.name_bytes;
    let mut swaps = Vec::new();
    for &promotion in promotions {
        let live = &promotion.live;
        let kept = promotion.kept(limit);
        if LedgerEntry::new(dialect, live).ledger.open(driver).await?.is_none() {
            return Err(Error::destination(format!("nothing has been loaded beside {live}")));
        }
        let passing = || Resolved { name: fit(&live.name, "__swapping", limit), ..live.clone() };
        let third = promotion.from.clone().unwrap_or_else(passing);
        let live = Slot::lock(driver, dialect, live).await?;
        let kept = Slot::lock(driver, dialect, &kept).await?;
        let swap = Swap { promotion, live, kept, third: Slot::lock(driver, dialect, &third).await? };
        if let Some(error) = swap.refusal() {
            return Err(error);
        }
        swaps.push(swap);
    }
    // One table's check may read another.
    let versions =
        Passed::from_iter(swaps.iter().map(|it| (it.promotion.live.to_string(), it.incoming().snapshot.head.version)));
    let mut dependents = DependentObjects::default();
    for swap in &swaps {
        if *passed != versions {
            swap.check(driver, dialect).await?;
        }
        if swap.live.exists() && !swap.retires() {
            let mut own = renamer.dependents(driver, &swap.live.relation, &swap.incoming().relation).await?;
            if swap.promotion.from.is_some() {
                own.obstacles.extend(own.constraints);
            }
            if !own.obstacles.is_empty() {
                let message =
                    format!("these would stay with the old {}: {}", swap.promotion.live, listed(own.obstacles));
                return Err(Error::destination(message)
                    .with_hint("give the new table the same first, drop them, or reload with `truncate_table`"));
            }
            dependents.locks.extend(own.locks);
            dependents.after.extend(own.after);
        }
    }
    *passed = versions;
    let slots = swaps.iter().flat_map(|swap| [&swap.live, &swap.kept, &swap.third]).filter(|slot| slot.exists());
    renamer.lock(driver, &dependents.locks, &Vec::from_iter(slots.map(|slot| slot.relation.clone()))).await?;

    let mut notices = Vec::new();
    for swap in &swaps {
        let live = &swap.promotion.live;
        let kept = swap.promotion.kept(limit);
        if swap.promotion.from.is_some() && swap.kept.exists() {
            let dependents = driver.replacement(&swap.kept.relation, &swap.kept.relation).await?.users();
            if !dependents.is_empty() {
                let message = format!("cannot drop {kept}: other objects depend on it: {}", listed(dependents));
                return Err(Error::destination(message).with_hint("drop them first"));
            }
            driver.one(format!("DROP TABLE {}", dialect.table(&swap.kept.relation)).into()).await?;
        }
        for [from, to] in swap.moves() {
            let is_there = if from.relation == swap.live.relation { swap.live.exists() } else { !swap.retires() };
            if is_there {
                renamer.rename(driver, &from.relation, &to.relation).await?;
            }
        }
        let state = swap.state(driver, run_id).await?;
        driver.run(&state).await?;
        let old = if swap.live.exists() { format!(", and the old table is {kept}") } else { String::new() };
        notices.push(match &swap.promotion.from {
            _ if swap.retires() => format!("{live} has no successor{old}"),
            None if swap.live.exists() => format!("{live} and {kept} have changed places"),
            from => format!("{} is now {live}{old}", from.as_ref().unwrap_or(&kept)),
        });
    }
    let hint = "nothing was promoted; a view needs the tables and columns that it reads, in the types that they had";
    let after = Vec::from_iter(dependents.after.into_iter().map(Statement::from));
    driver.run(&after).await.map_err(|error| error.context("a view or a grant cannot follow").with_hint(hint))?;
    fault::pause(fault::APPLIED).await;
    Ok(notices)
}

pub async fn all(pool: &Pool, promotions: &[Promotion], run_id: &str) -> Result<Vec<String>> {
    let dialect = pool.dialect();
    let renamer = dialect.renamer().map_err(|why| rules::cannot_promote(dialect.capabilities().limits.product, why))?;
    let mut sorted = Vec::from_iter(promotions);
    let mut passed = Passed::new();
    let mut failures = 0;
    let mut wait = LockWait::new(pool.database.timeouts().lock);
    sorted.sort_by_key(|promotion| promotion.live.to_string());
    loop {
        // A rename may change the session, so the connection is not used again.
        let mut driver = pool.begin(Access::Write).await?;
        match attempt(&mut *driver, (dialect, renamer), &sorted, run_id, &mut passed).await {
            Ok(notices) => {
                return driver.commit().await.map(|()| notices).map_err(|failure| match failure {
                    CommitFailure::Refused(error) => error,
                    CommitFailure::Unknown(error) => (error.with_kind(ErrorKind::Unsettled))
                        .context("cannot tell whether the tables have changed places")
                        .with_hint("they have if `ashore status` shows it among the last loads"),
                });
            }
            Err(error) => {
                driver.rollback().await;
                if error.is(Cause::Locked) {
                    wait.still_held_by(error.hint().unwrap_or_default())?;
                } else if error.kind() == ErrorKind::Transient && failures < RETRIES {
                    failures += 1;
                } else {
                    return Err(error);
                }
            }
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
