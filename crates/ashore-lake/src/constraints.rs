//! A table's CHECK constraints. They are written in Spark's SQL, and DataFusion evaluates them, so only the words and
//! operators that mean the same in both are taken.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_schema::{DataType, Schema, SchemaRef};
use ashore_core::names::shown;
use ashore_core::{Error, Result};
use datafusion::common::DFSchema;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::dialect::DatabricksDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

use crate::convert::{batch, conform};
use crate::field;
use crate::merge::comparable;
use crate::query::{check_operator_count, plain, quote, settings, translate};
use crate::table::TableSpec;

const KEYWORDS: [&str; 16] = [
    "and", "or", "not", "is", "null", "true", "false", "in", "between", "like", "case", "when", "then", "else", "end",
    "date",
];
const FUNCTIONS: [&str; 7] = ["abs", "char_length", "coalesce", "length", "lower", "trim", "upper"];
/// delta-rs writes a literal of one of these types as `'TEXT'::TYPE`.
const LITERAL_TYPES: [&str; 7] = ["date", "decimal", "numeric", "smallint", "int", "integer", "bigint"];

#[derive(Debug, Clone, PartialEq)]
pub struct Constraint {
    pub name: String,
    pub sql: String,
}

/// A constraint that is ready to be evaluated.
pub struct Check {
    constraint: Constraint,
    /// The columns that it reads.
    pub columns: SchemaRef,
    predicate: Arc<dyn PhysicalExpr>,
}

/// The constraint in DataFusion's SQL, and the positions of its columns. The error is the part that is not taken.
fn translated(sql: &str, schema: &Schema) -> Result<(String, Vec<usize>), String> {
    use Token::*;
    let mut tokens = Tokenizer::new(&DatabricksDialect {}, sql).tokenize().map_err(|_| sql.to_owned())?;
    tokens.retain(|token| !matches!(token, Whitespace(_)));
    let mut words = Vec::new();
    let mut columns = Vec::new();
    for (at, token) in tokens.iter().enumerate() {
        let next = tokens.get(at + 1);
        words.push(match token {
            Word(word) if at > 0 && tokens[at - 1] == Period => quote(&word.value),
            DoubleColon if at > 0 && matches!(tokens[at - 1], SingleQuotedString(_)) => token.to_string(),
            Word(word) if at > 0 && tokens[at - 1] == DoubleColon => {
                Some(word.value.to_lowercase()).filter(|ty| LITERAL_TYPES.contains(&&**ty)).ok_or(&word.value)?
            }
            Word(word) => {
                let lower = word.value.to_lowercase();
                let column = schema.fields().iter().position(|field| field.name().to_lowercase() == lower);
                let is_bare = word.quote_style.is_none();
                let is_call = next == Some(&LParen) && FUNCTIONS.contains(&&*lower);
                let is_column_named_date = lower == "date" && !matches!(next, Some(SingleQuotedString(_)));
                if is_bare && (is_call || (KEYWORDS.contains(&&*lower) && !is_column_named_date)) {
                    lower
                } else {
                    let column = column.filter(|_| next != Some(&LParen)).ok_or(&word.value)?;
                    columns.push(column);
                    quote(schema.field(column).name())
                }
            }
            // In Spark, a backslash escapes, and two quotes in a row join two strings.
            SingleQuotedString(text) | DoubleQuotedString(text)
                if !sql.contains('\\') && !text.contains(['\'', '"']) =>
            {
                format!("'{text}'")
            }
            DoubleEq => "=".to_owned(),
            Number(_, false)
            | Eq
            | Neq
            | Lt
            | Gt
            | LtEq
            | GtEq
            | Plus
            | Minus
            | Mul
            | Mod
            | LParen
            | RParen
            | Comma
            | Period => token.to_string(),
            _ => return Err(token.to_string()),
        });
    }
    columns.sort_unstable();
    columns.dedup();
    Ok((words.join(" "), columns))
}

impl Check {
    pub fn all(table_spec: &TableSpec) -> Result<Vec<Self>> {
        table_spec.features.constraints.iter().map(|constraint| Self::new(constraint, &table_spec.schema)).collect()
    }

    fn new(constraint: &Constraint, schema: &Schema) -> Result<Self> {
        let refuse = |why: String| {
            let Constraint { name, sql } = constraint;
            Error::destination(format!("ashore cannot check the table's constraint {name} ({sql}): {why}"))
                .with_hint("write the constraint more simply, or drop it and give the model a `checks` query")
        };
        let (sql, places) =
            translated(&constraint.sql, schema).map_err(|part| refuse(format!("it has {}", shown(&part))))?;
        check_operator_count(&sql)?;
        let columns = plain(&schema.project(&places)?);
        // Spark compares a float with a decimal as doubles, and DataFusion as decimals.
        let has = |test: fn(&DataType) -> bool| {
            columns.fields().iter().any(|own| field::any(own, &|it| test(it.data_type())))
        };
        let has_floats = has(DataType::is_floating);
        if has_floats && has(|ty| matches!(ty, DataType::Decimal128(..))) {
            return Err(refuse("it has both floats and decimals".to_owned()));
        }
        let mut settings = settings();
        settings.options_mut().sql_parser.parse_float_as_decimal = !has_floats;
        let context = SessionContext::new_with_config(settings);
        let plan = || {
            let columns = DFSchema::try_from(columns.clone())?;
            context.create_physical_expr(context.parse_sql_expr(&sql, &columns)?, &columns)
        };
        let predicate = plan().map_err(|error| refuse(translate(error).to_string()))?;
        if predicate.data_type(&columns).ok() != Some(DataType::Boolean) {
            return Err(refuse("it is no condition".to_owned()));
        }
        Ok(Self { constraint: constraint.clone(), columns, predicate })
    }

    /// The rows for which the constraint is not true. Unlike a database, Delta refuses NULL too.
    pub fn violations(&self, records: &RecordBatch) -> Result<Vec<usize>> {
        let rows = records.num_rows();
        let arrays = conform(records, &self.columns)?.columns().iter().map(comparable).collect();
        let result = self.predicate.evaluate(&batch(&self.columns, arrays, rows)?).and_then(|it| it.into_array(rows));
        let result = result.map_err(|error| translate(error).context(&self.constraint.name))?;
        Ok((0..rows).filter(|row| result.is_null(*row) || !result.as_boolean().value(*row)).collect())
    }

    pub fn error(&self) -> Error {
        let Constraint { name, sql } = &self.constraint;
        Error::refusal(format!("the row breaks the table's constraint {name} ({sql})")).with_hint("mend the row")
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::{ArrayRef, Float64Array, Int64Array, StringArray};

    use super::*;

    #[test]
    fn a_constraint_means_what_it_does_in_spark_or_is_refused() {
        let records = RecordBatch::try_from_iter([
            ("Id", Arc::new(Int64Array::from(vec![Some(1), Some(-3), None])) as ArrayRef),
            ("f", Arc::new(Float64Array::from(vec![-0.0, 1.0 + f64::EPSILON, 1e300])) as ArrayRef),
            ("date", Arc::new(StringArray::from(vec!["date", "öö", "b"])) as ArrayRef),
        ])
        .unwrap();
        let broken = |sql: &str| {
            let constraint = Constraint { name: "c".to_owned(), sql: sql.to_owned() };
            Check::new(&constraint, records.schema_ref()).ok().map(|check| check.violations(&records).unwrap())
        };
        for (sql, rows) in [
            ("id > 0", &[1, 2][..]),
            ("id > '0.50'::decimal(6, 2)", &[1, 2]),
            ("f >= 0.0 AND f <= 1.0", &[1, 2]),
            ("`ID` IS NULL OR id BETWEEN - 3 AND 0.5", &[0]),
            ("date == \"date\"", &[1, 2]),
            ("length(date) <= 2 and date NOT IN ('b')", &[0, 2]),
        ] {
            assert_eq!(broken(sql).as_deref(), Some(rows), "{sql}");
        }
        for sql in ["id / 2 > 0", "date rlike 'a'", "date like 'a\\_'", "other > 0", "id + 1", "round(id) > 0"] {
            assert_eq!(broken(sql), None, "{sql}");
        }
    }
}
