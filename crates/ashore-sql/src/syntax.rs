//! How one database spells names, values and comparisons. A source needs no more of its dialect than this.

use ashore_core::calendar::Zone;
use ashore_core::types::ColumnType;
use ashore_core::value::time::{write_date, write_timestamp};
use ashore_core::window::Window;

use crate::catalog::Relation;
use crate::statement::{Binder, joined};

/// A method with a body gives standard SQL.
pub trait Syntax: Send + Sync {
    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    /// The schema and the name that the database knows a table by.
    fn physical(&self, relation: &Relation) -> Relation {
        relation.clone()
    }

    /// The quoted name of a table, or of an index beside one.
    fn table(&self, relation: &Relation) -> String {
        let Relation { schema, name } = self.physical(relation);
        joined(schema.iter().chain([&name]), ".", |part| self.quote(part))
    }

    /// For the value at this position, from 1.
    fn placeholder(&self, position: usize) -> String;

    /// Binds a value of this type, given as ashore writes it.
    fn typed(&self, bind: &mut Binder<'_>, text: &str, ty: ColumnType) -> String;

    /// Text that compares by its UTF-8 bytes, whatever its collation.
    fn bytewise(&self, text: &str) -> String;
}

/// The two ends of a window as values of a column's type, and the type to bind them as.
pub fn window_bounds(window: Window, zone: &Zone, ty: ColumnType) -> Option<([String; 2], ColumnType)> {
    let range = window.in_units_of(ty, zone)?;
    let bounds = [range.start, range.end].map(|bound| {
        let mut text = String::new();
        match ty {
            ColumnType::Date => write_date(bound, &mut text),
            ColumnType::Timestamp(_) => write_timestamp(i128::from(bound) * 1000, false, &mut text),
            ColumnType::TimestampTz(_) => write_timestamp(i128::from(bound) * 1000, true, &mut text),
            _ => text = bound.to_string(),
        }
        text
    });
    Some((bounds, if ty.is_moment() { ty } else { ColumnType::BigInt }))
}

/// True when the column is within these bounds, the second left out.
pub fn within(bind: &mut Binder<'_>, column: &str, (bounds, ty): &([String; 2], ColumnType)) -> String {
    let [since, until] = bounds.each_ref().map(|bound| bind.typed(bound, *ty));
    format!("{column} >= {since} AND {column} < {until}")
}
