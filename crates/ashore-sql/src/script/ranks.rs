//! Which of two rows for one key is the newer.

use ashore_core::layout::TableColumn;
use ashore_core::system::Purpose;

use super::Context;
use crate::dml::alike;

pub struct Ranks<'a> {
    cx: &'a Context<'a>,
    pub columns: Vec<&'a TableColumn>,
}

impl<'a> Ranks<'a> {
    /// The columns that decide which of a load's own rows is the newest.
    pub fn in_load(cx: &'a Context<'a>) -> Self {
        let layout = &cx.write.layout;
        Self { cx, columns: cx.sent(if layout.latest.is_empty() { &layout.watermark } else { &layout.latest }) }
    }

    /// The columns that keep a row of the table from being overwritten by an older one. `None` if there are none.
    pub fn in_table(cx: &'a Context<'a>) -> Option<Self> {
        Some(Self { cx, columns: cx.sent(&cx.write.layout.latest) }).filter(|ranks| !ranks.columns.is_empty())
    }

    fn value(&self, prefix: &str, column: &TableColumn) -> String {
        self.cx.dialect.ordered(format!("{prefix}{}", self.cx.dialect.quote(&column.name)), column)
    }

    /// True when the first row is older than the second. NULL is the oldest value.
    pub fn is_older(&self, first: &str, second: &str) -> String {
        self.columns.iter().rev().fold("1 = 0".to_owned(), |tie, column| {
            let [a, b] = [first, second].map(|alias| self.value(&format!("{alias}."), column));
            let is_same = format!("{a} = {b} OR ({a} IS NULL AND {b} IS NULL)");
            format!("({a} < {b} OR ({a} IS NULL AND {b} IS NOT NULL) OR (({is_same}) AND {tie}))")
        })
    }

    /// The start of an ORDER BY, to which a last term must be added.
    pub fn newest_first(&self) -> String {
        self.columns
            .iter()
            .map(|column| format!("{} {}, ", self.value("", column), self.cx.dialect.descending()))
            .collect()
    }

    /// An expression for a staged row's rank among the rows of its key. The newest has rank 1, and a tie goes to the
    /// row that was staged last.
    pub fn rank(&self) -> String {
        let keys = self.cx.list(&self.cx.write.layout.unique_key);
        let ordinal = self.cx.list([&self.cx.ordinal().name]);
        format!("row_number() OVER (PARTITION BY {keys} ORDER BY {}{ordinal} DESC)", self.newest_first())
    }

    /// A query for a key whose newest staged rows differ.
    pub fn ties(&self, staging: &str) -> String {
        let cx = self.cx;
        let key = &self.cx.write.layout.unique_key;
        let keys = cx.list(key);
        let values = cx.dialect.row_text("s", &cx.serving(Purpose::is_data));
        let rank = match self.newest_first().strip_suffix(", ") {
            Some(order) => format!("rank() OVER (PARTITION BY {keys} ORDER BY {order})"),
            None => "1".to_owned(),
        };
        // Most keys have only one row, and their values need not be compared.
        let repeated = format!("(SELECT {keys} FROM {staging} GROUP BY {keys} HAVING count(*) > 1) AS u");
        cx.dialect.first(&format!(
            "SELECT {} FROM (SELECT {keys}, {values} AS __ashore_x, {rank} AS __ashore_n FROM {staging} AS s \
             WHERE EXISTS (SELECT 1 FROM {repeated} WHERE {})) AS r \
             WHERE __ashore_n = 1 GROUP BY {keys} HAVING count(DISTINCT __ashore_x) > 1",
            cx.as_text("r", key),
            alike("s", "u", &cx.quoted(key))
        ))
    }

    /// A query for the row numbers of the staged rows that are not the newest of their key.
    pub fn losers(&self, staging: &str) -> String {
        let ordinal = self.cx.dialect.quote(&self.cx.ordinal().name);
        format!(
            "SELECT {ordinal} FROM (SELECT {ordinal}, {} AS __ashore_n FROM {staging}) AS r WHERE __ashore_n > 1",
            self.rank()
        )
    }
}
