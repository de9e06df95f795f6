//! The settings that decide which rows an API or a tap gives, so that an edit of one is noticed.

use ashore_core::model::{Endpoint, Input, Model, NextPage, Parent};
use ashore_core::secret::{is_credential, redact};
use serde_json::Value;

use crate::template::is_only_a_bound;

const PAGE_SIZES: &str = "limit perpage pagesize size count top first maxresults batchsize";
const CREDENTIALS: &str = "key apikey xapikey accesskey privatekey appid auth authorization cookie sig signature";

/// Whether a setting only signs in, or only sizes the pages.
fn leaves_rows_alone(name: &str, is_paged: bool) -> bool {
    let word = String::from_iter(name.chars().filter(char::is_ascii_alphanumeric)).to_ascii_lowercase();
    let is_among = |words: &str| words.split(' ').any(|it| it == word);
    is_credential(name) || is_among(CREDENTIALS) || (is_paged && is_among(PAGE_SIZES))
}

fn scalars(name: &str, value: &Value) -> Vec<(String, String)> {
    match value {
        Value::Object(entries) => entries.iter().flat_map(|(name, item)| scalars(name, item)).collect(),
        Value::Array(items) => items.iter().flat_map(|item| scalars(name, item)).collect(),
        other => vec![(name.to_owned(), other.as_str().map_or_else(|| other.to_string(), str::to_owned))],
    }
}

type Text<'a> = &'a dyn Fn(&str) -> String;

fn lines(pairs: &[(String, String)], is_paged: bool, written: Text<'_>) -> String {
    let counts = |(name, value): &&(String, String)| !leaves_rows_alone(name, is_paged) && !is_only_a_bound(value);
    let line = |(name, value): &(String, String)| format!("{name} {}", written(value));
    let mut lines = Vec::from_iter(pairs.iter().filter(counts).map(line));
    lines.sort();
    lines.join("\n")
}

fn of_endpoint(endpoint: &Endpoint, written: Text<'_>) -> Vec<(&'static str, String)> {
    let pages = match endpoint.pagination.as_ref().map(|it| &it.next) {
        None | Some(NextPage::None) => String::new(),
        Some(NextPage::Number { first, .. }) => format!("from {first}"),
        _ => "all".to_owned(),
    };
    let lines = |pairs| lines(pairs, !pages.is_empty(), written);
    let body = Vec::from_iter(endpoint.body.iter().flat_map(|body| scalars("", body)));
    vec![
        ("endpoint", written(&endpoint.path)),
        ("params", lines(&endpoint.params)),
        ("headers", lines(&endpoint.headers)),
        ("body", lines(&body)),
        ("records", endpoint.records.clone().unwrap_or_default()),
        ("pagination", pages.clone()),
    ]
}

/// Each such setting with its text. `written` undoes the variables in a text, and `table` gives a model's table.
pub fn definition(model: &Model, written: Text<'_>, table: Text<'_>) -> Vec<(&'static str, String)> {
    match &model.source {
        Input::Api(input) => {
            let for_each = input.for_each.as_ref().map(|for_each| {
                let mut parts = match &for_each.parent {
                    Parent::Endpoint(endpoint) => of_endpoint(endpoint, written).into_iter().map(|it| it.1).collect(),
                    _ => Vec::from_iter(input.parent_model().map(table)),
                };
                parts.extend(for_each.columns.iter().map(|(column, field)| format!("{column} {field}")));
                ("for_each", parts.join("\n"))
            });
            of_endpoint(&input.endpoint, written).into_iter().chain(for_each).collect()
        }
        Input::Singer(input) => vec![
            ("config", lines(&scalars("", &input.config), true, &|text| redact(&written(text)))),
            ("replication_key", input.replication_key.clone().unwrap_or_default()),
        ],
        _ => Vec::new(),
    }
}
