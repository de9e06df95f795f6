//! The steps that shape rows between a source and a table.
//!
//! A [`TransformPlan`] is a model's transform for one set of source columns. DataFusion plans and evaluates the SQL
//! expressions in it, and a plan without expressions never calls DataFusion.

#[cfg_attr(not(feature = "expressions"), allow(dead_code))]
mod convert;
mod deduplicate;
#[cfg_attr(not(feature = "expressions"), path = "no_expression.rs")]
mod expression;
mod rules;
mod transform_plan;

use ashore_core::Error;
use ashore_core::Problem;
use ashore_core::model::Model;
pub use deduplicate::{Deduplicator, RowKeys, Ties};
pub use rules::key_fingerprint;
pub use transform_plan::{Context, TransformPlan};

/// A way in which an expression can read a column.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum View {
    Value,
    /// As text, spelt as in the source, unless the source uses a notation such as `1.234,5`.
    Text,
    /// As text, spelt as in the source whatever the notation, for a pattern to parse.
    Spelling,
    /// As text that can be cast: a value in its source's notation is written in ashore's.
    Plain,
}

impl View {
    const ALL: [Self; 4] = [Self::Value, Self::Text, Self::Spelling, Self::Plain];
}

/// A row that an expression has no value for, and why.
#[derive(Debug)]
struct Failure(usize, String);

/// What is wrong with the model's expressions and formats, as far as that shows without the source's columns.
pub fn problems(model: &Model) -> Vec<Problem> {
    let transform = &model.transform;
    let target = &model.target;
    let mut found = Vec::new();
    let mut add = |key: String, error: Option<Error>| found.extend(error.map(|error| Problem { key, error }));
    let parse = |sql: &str| expression::Parsed::new(sql).err();
    for (at, hint) in transform.schema_hints.iter().enumerate() {
        add(
            format!("transform.schema_hints.{at}.format"),
            hint.format.as_deref().and_then(|it| ashore_core::value::pattern::Pattern::new(it).err()),
        );
    }
    for (at, rule) in transform.value_rules.iter().enumerate() {
        add(format!("transform.value_rules.{at}.pattern"), rules::value_rule(rule).err());
    }
    for (at, column) in transform.additional_columns.iter().enumerate() {
        add(format!("transform.additional_columns.{at}.expression"), parse(&column.expression));
    }
    add("transform.filter".to_owned(), transform.filter.as_deref().and_then(parse));
    // It may be a column's name as the source spells it, with spaces.
    let is_name = |text: &&str| text.chars().all(|c| c.is_alphanumeric() || " _-.".contains(c));
    add(
        "target.scd2_effective_column".to_owned(),
        target.scd2_effective_column.as_deref().filter(|it| !is_name(it)).and_then(parse),
    );
    for (at, column) in target.partition_columns.iter().enumerate() {
        add(format!("target.partition_columns.{at}.expression"), column.expression.as_deref().and_then(parse));
    }
    found
}
