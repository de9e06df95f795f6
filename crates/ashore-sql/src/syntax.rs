//! How one database spells names, values and comparisons. A database that is only a source needs this, and no
//! `Dialect`.

use ashore_core::types::ColumnType;

use crate::catalog::Relation;
use crate::statement::{Binder, Value, joined};

/// The SQL syntax that sources and destinations both need. The default of a method is standard SQL.
pub trait Syntax: Send + Sync {
    /// Quotes one identifier.
    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    /// The schema and the name under which the database stores a table. SQLite, for example, has no schemas, and makes
    /// the schema a prefix of the name.
    fn physical(&self, relation: &Relation) -> Relation {
        relation.clone()
    }

    /// The quoted physical name of a table or an index, qualified with its schema.
    fn table(&self, relation: &Relation) -> String {
        let Relation { schema, name } = self.physical(relation);
        joined(schema.iter().chain([&name]), ".", |part| self.quote(part))
    }

    /// The placeholder for the bound value at this position, counted from 1.
    fn placeholder(&self, position: usize) -> String;

    /// The value as part of the SQL, for a database that is sent no bound values.
    fn literal(&self, _value: &Value) -> Option<String> {
        None
    }

    /// Whether placeholders have no numbers, as with `?`, so that values are bound in the order in which they appear in
    /// the SQL.
    fn is_positional(&self) -> bool {
        false
    }

    /// Limits a query to its first row. The query starts with SELECT.
    fn first(&self, select: &str) -> String {
        format!("{select} LIMIT 1")
    }

    /// The clause after an ORDER BY that skips `skipped` rows and returns the next `count`. It starts with a space.
    fn page(&self, skipped: u64, count: u64) -> String {
        format!(" LIMIT {count} OFFSET {skipped}")
    }

    /// Binds a value of type `ty`, and returns the SQL expression for it. `text` is the value in ashore's own text
    /// form.
    fn typed(&self, bind: &mut Binder<'_>, text: &str, ty: ColumnType) -> String;

    /// Wraps a text expression so that it compares by its UTF-8 bytes, whatever its collation.
    fn bytewise(&self, text: &str) -> String;

    /// Wraps a comparison such as `at >= 5`, which bounds a column on one side only, if the database might otherwise
    /// miss rows.
    fn one_sided(&self, comparison: String) -> String {
        comparison
    }
}

/// A condition that is true if `column` is at or after the first bound, and before the second.
pub fn within(bind: &mut Binder<'_>, column: &str, (bounds, ty): &([String; 2], ColumnType)) -> String {
    let [since, until] = bounds.each_ref().map(|bound| bind.typed(bound, *ty));
    format!("{column} >= {since} AND {column} < {until}")
}
