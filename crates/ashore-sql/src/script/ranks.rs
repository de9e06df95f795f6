//! Which of two rows for one key is the newer.

use ashore_core::layout::TableColumn;

use super::Context;

pub struct Ranks<'a> {
    cx: &'a Context<'a>,
    pub columns: Vec<&'a TableColumn>,
}

impl<'a> Ranks<'a> {
    /// Those that choose among a load's own rows.
    pub fn in_load(cx: &'a Context<'a>) -> Self {
        let layout = &cx.load.layout;
        Self { cx, columns: cx.sent(if layout.latest.is_empty() { &layout.watermark } else { &layout.latest }) }
    }

    /// Those that keep a row of the table from an older one.
    pub fn in_table(cx: &'a Context<'a>) -> Option<Self> {
        Some(Self { cx, columns: cx.sent(&cx.load.layout.latest) }).filter(|ranks| !ranks.columns.is_empty())
    }

    fn value(&self, prefix: &str, column: &TableColumn) -> String {
        self.cx.dialect.ordered(format!("{prefix}{}", self.cx.dialect.quote(&column.name)), column)
    }

    /// True when the first row is older than the second. NULL is the oldest value.
    pub fn is_older(&self, first: &str, second: &str) -> String {
        self.columns.iter().rev().fold("1 = 0".to_owned(), |tie, column| {
            let [a, b] = [first, second].map(|alias| self.value(&format!("{alias}."), column));
            format!("({a} < {b} OR ({a} IS NULL AND {b} IS NOT NULL) OR ({a} IS NOT DISTINCT FROM {b} AND {tie}))")
        })
    }

    /// The start of an ORDER BY, to which a last term must be added.
    pub fn newest_first(&self) -> String {
        self.columns.iter().map(|column| self.value("", column) + " DESC NULLS LAST, ").collect()
    }

    /// A query for the places of the staged rows whose rank among those of their key is `which`. The newest has 1, and
    /// of several such the last.
    pub fn places(&self, staging: &str, which: &str) -> String {
        let (cx, ordinal) = (self.cx, self.cx.dialect.quote(&self.cx.ordinal().name));
        let newest = self.newest_first();
        let keys = cx.list(&cx.load.layout.unique_key);
        let place = format!("row_number() OVER (PARTITION BY {keys} ORDER BY {newest}{ordinal} DESC)");
        format!("SELECT {ordinal} FROM (SELECT {ordinal}, {place} AS n FROM {staging}) AS r WHERE n {which}")
    }
}
