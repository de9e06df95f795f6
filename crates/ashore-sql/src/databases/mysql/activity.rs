//! What the server shows of another connection of the same role.

use ashore_core::Result;

use crate::driver::Driver;
use crate::statement::{Statement, joined};
use crate::wait::Activity;

/// The connections that hold the table that a session waits for. It needs MySQL's `performance_schema`, and the right
/// to read that.
const HOLDERS: &str = "SELECT DISTINCT holder.processlist_id, holder.processlist_user FROM performance_schema.threads own \
    JOIN performance_schema.metadata_locks w ON w.owner_thread_id = own.thread_id AND w.lock_status = 'PENDING' \
    JOIN performance_schema.metadata_locks h ON h.object_schema = w.object_schema AND h.object_name = w.object_name \
    AND h.lock_status = 'GRANTED' AND h.owner_thread_id <> own.thread_id \
    JOIN performance_schema.threads holder ON holder.thread_id = h.owner_thread_id WHERE own.processlist_id = ?";

/// The oldest connections with an open transaction, any of which may hold the lock. It needs the PROCESS privilege.
const SUSPECTS: &str = "SELECT p.id, p.user FROM information_schema.innodb_trx x \
    JOIN information_schema.processlist p ON p.id = x.trx_mysql_thread_id WHERE p.id <> ? ORDER BY x.trx_started LIMIT 3";

pub async fn of(driver: &mut dyn Driver, session: &str) -> Result<Activity> {
    let sql = "SELECT command, lower(state) FROM information_schema.processlist WHERE id = ?";
    let Some(process) = driver.one(Statement::with_text(sql, [session])).await?.rows.pop() else {
        return Ok(Activity::Silent);
    };
    let state = process.text(1);
    if process.text(0) == "Sleep" || [" net", " client"].iter().any(|end| state.ends_with(end)) {
        return Ok(Activity::Silent);
    } else if state == "user lock" {
        // The wait is bounded, since the server disconnects a run that stalls in its commit.
        return Ok(Activity::BlockedByAnotherLoad { holder: "another run's commit".to_owned() });
    } else if !(state.starts_with("waiting for") && state.ends_with("lock")) {
        return Ok(Activity::Working);
    }
    for (sql, start, between) in [(HOLDERS, "", ", "), (SUSPECTS, "what may be ", " or ")] {
        let rows = driver.one(Statement::with_text(sql, [session])).await.unwrap_or_default().rows;
        if !rows.is_empty() {
            let holders = joined(&rows, between, |row| format!("connection {} ({})", row.count(0), row.text(1)));
            return Ok(Activity::Blocked { holder: format!("{start}{holders}") });
        }
    }
    Ok(Activity::Blocked { holder: "another connection, which the role needs PROCESS to see".to_owned() })
}
