//! The facts about a database that change the protocol or the SQL, as data.

use ashore_core::destination::Limits;

use crate::commit::CommitStrategy;
use crate::statement::Statement;

/// The facts about a database that need no code.
#[derive(Debug, Clone, Copy)]
pub struct Capabilities {
    pub limits: Limits,
    /// Whether a new table is filled under another name and renamed in the commit. Where DDL blocks nobody who is
    /// not blocked anyway, it is made under its own.
    pub fills_under_temporary_name: bool,
    pub commit: CommitStrategy,
    /// Whether ALTER TABLE can change a table's identity, and two tables can have the same. That is so where the identity
    /// is the time at which a table was made.
    pub identity_is_a_time: bool,
    /// Whether a transaction can delete a row after it has deleted the rows that pointed at it.
    pub deletes_parent_after_child: bool,
    /// Set if foreign keys are checked row by row, and not at the end of a statement.
    pub key_checks: Option<KeyChecks>,
    /// Whether a table that has rows gets an index only after the commit.
    pub defers_indexes: bool,
    /// Whether a column changes its type only in a table without indexes, so that one with some is made anew.
    pub alters_by_copy: bool,
    /// Whether a primary key is part of CREATE TABLE, and has no name of its own.
    pub declares_primary_key: bool,
    /// Whether an index on a staging table can help.
    pub indexes_staging: bool,
    /// Without savepoints, the driver undoes statements in another way, and refused rows are looked for in staging.
    pub has_savepoints: bool,
    /// What follows the columns in CREATE TABLE.
    pub table_options: &'static str,
    /// Whether others may wait to read the rows and the tables that a transaction has written or made.
    pub blocks_readers: bool,
    /// Whether setting an indexed column, even to its own value, counts as deleting the row.
    pub updates_by_delete: bool,
    /// The function for the length of a text, where two that differ only by spaces at their end are equal.
    pub padded_length: Option<&'static str>,
    /// If several connections fill a table sooner than one.
    pub streaming: Option<Streaming>,
    /// Whether a table that is restored from a dump gets another identity.
    pub restore_changes_identity: bool,
    /// What every plan says.
    pub caveat: Option<&'static str>,
    /// After INSERT or UPDATE, so that a table's own rule for conflicts cannot drop or delete a row.
    pub fail_on_conflict: &'static str,
    /// Whether looking rows up in a table without an index takes a scan for each.
    pub joins_need_index: bool,
    /// Whether it has CREATE OR REPLACE VIEW.
    pub replaces_views: bool,
    /// Whether a view is tied to its tables, and not to their names.
    pub views_follow_tables: bool,
    /// The default of a column that records when a row was written.
    pub clock: &'static str,
    /// What readers see during a load that only changes rows.
    pub readers: &'static str,
    /// What they see when the table is emptied or dropped at the start of the load.
    pub readers_of_emptied: &'static str,
    /// What they see when its columns change.
    pub readers_of_altered: &'static str,
    /// What they see when it is swapped in the commit.
    pub readers_of_swapped: &'static str,
}

impl Capabilities {
    /// Those of a database with transactional DDL and standard SQL. `readers` is what they see in every case.
    pub const fn usual(limits: Limits, clock: &'static str, readers: &'static str) -> Self {
        Self {
            limits,
            fills_under_temporary_name: false,
            commit: CommitStrategy::Transactional,
            identity_is_a_time: false,
            deletes_parent_after_child: true,
            key_checks: None,
            defers_indexes: false,
            alters_by_copy: false,
            declares_primary_key: false,
            indexes_staging: true,
            has_savepoints: true,
            table_options: "",
            blocks_readers: false,
            updates_by_delete: false,
            padded_length: None,
            streaming: None,
            restore_changes_identity: false,
            caveat: None,
            fail_on_conflict: "",
            joins_need_index: false,
            replaces_views: false,
            views_follow_tables: false,
            clock,
            readers,
            readers_of_emptied: readers,
            readers_of_altered: readers,
            readers_of_swapped: readers,
        }
    }
}

/// The statements that switch the checks and the cascades of foreign keys off and on.
#[derive(Debug, Clone, Copy)]
pub struct KeyChecks {
    pub off: &'static str,
    pub on: &'static str,
    /// Ends a SELECT, to keep others from deleting the rows that it finds.
    pub share_lock: &'static str,
}

/// What it takes to fill one table over several connections.
#[derive(Debug, Clone, Copy)]
pub struct Streaming {
    /// Gives a row if a new table should have one stream.
    pub obstacles: &'static str,
    /// Lets a transaction wait for its first rows, as it would for later ones in the bulk path.
    pub patience: &'static str,
    /// Keeps others from altering this table.
    pub hold: fn(&str) -> String,
    /// What another connection starts with, for this table. It fails where it would wait.
    pub enter: fn(&str) -> Vec<Statement>,
    /// Gives the process and the id of each open transaction.
    pub all: &'static str,
    /// Gives each other process that has a snapshot of this database, as of the last `refresh`.
    pub readers: &'static str,
    pub refresh: &'static str,
}
