//! The SQL of MySQL and MariaDB.

use ashore_core::types::ColumnType;
use ashore_core::value::time::Moment;
use ashore_core::window::Axis;

use crate::source::{DbColumn, SourceSyntax};
use crate::statement::{Binder, Value};
use crate::syntax::Syntax;

pub struct MySqlDialect;

impl Syntax for MySqlDialect {
    fn quote(&self, name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }

    fn placeholder(&self, _position: usize) -> String {
        "?".to_owned()
    }

    /// Text that is compared with a number would be read as a float, so each value is cast.
    fn typed(&self, bind: &mut Binder<'_>, text: &str, ty: ColumnType) -> String {
        let mut cast = |text: &str, name: &str| format!("CAST({} AS {name})", bind.text(text));
        match (ty, text.parse(), text.parse()) {
            (_, Ok(integer), _) if ty.is_integer() => bind.value(Value::Integer(integer)),
            (ColumnType::Real | ColumnType::Double, _, Ok(real)) => bind.value(Value::Real(real)),
            _ if ty.is_number() => {
                cast(text, &format!("DECIMAL(65, {})", text.split_once('.').map_or(0, |(_, it)| it.len())))
            }
            _ if ty.is_moment() && Moment::parse(text).is_none() => {
                cast(if text.contains("BC") { "0001-01-01" } else { "9999-12-31 23:59:59.999999" }, "DATETIME(6)")
            }
            (ColumnType::Date, ..) => cast(text, "DATE"),
            _ if ty.is_moment() => cast(text.trim_end_matches("+00:00"), "DATETIME(6)"),
            (ColumnType::Time(_), ..) => cast(text, "TIME(6)"),
            (ColumnType::Bytes, ..) => format!("UNHEX({})", bind.text(text.trim_start_matches("\\x"))),
            _ => bind.text(text),
        }
    }

    fn bytewise(&self, text: &str) -> String {
        format!("CAST(CONVERT({text} USING utf8mb4) AS BINARY)")
    }
}

impl SourceSyntax for MySqlDialect {
    fn drops_inner_order(&self) -> bool {
        true
    }

    /// A zero date is before every window.
    fn stray(&self, value: &str, column: &DbColumn, _axis: Axis) -> Option<String> {
        column.ty.is_some_and(ColumnType::is_moment).then(|| format!("{value} < '0001-01-01'"))
    }
}
