//! One reply as a page: its rows, and what it says of other pages.

use std::collections::HashMap;

use ashore_core::names::{listed, shown};
use ashore_core::{Error, Result};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::client::{Client, Reply};

/// The JSON at a dotted path. A key may have dots, and `-1` is the last item of a list.
pub fn find<'a>(json: &'a str, path: &str) -> Option<&'a str> {
    if path.is_empty() || path == "." {
        return Some(json);
    } else if json.starts_with('[') {
        let (index, rest) = path.split_once('.').unwrap_or((path, ""));
        let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
        let item = if index == "-1" { items.last() } else { items.get(index.parse::<usize>().ok()?) };
        return find(item?.get(), rest);
    }
    let entries: HashMap<String, &RawValue> = serde_json::from_str(json).ok()?;
    let mut splits = path.match_indices('.').map(|(at, _)| (&path[..at], &path[at + 1..])).chain([(path, "")]).rev();
    splits.find_map(|(key, rest)| find(entries.get(key)?.get(), rest))
}

/// The text of a string, and the JSON of any other value. `None` for null.
pub fn text_of(json: &str) -> Option<String> {
    serde_json::from_str(json).unwrap_or_else(|_| Some(json.to_owned()))
}

pub struct Page<'a> {
    reply: &'a Reply,
    pub rows: Vec<&'a str>,
    /// The reply's JSON with only its last row.
    envelope: String,
    /// What the reply has besides its rows, by dotted path.
    pub others: Vec<(String, Value)>,
}

fn leaves(path: &str, value: &Value, all: &mut Vec<(String, Value)>) {
    for (key, value) in value.as_object().into_iter().flatten() {
        let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
        leaves(&path, value, all);
        all.push((path, value.clone()));
    }
}

pub fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_f64() > Some(0.0),
        Value::String(text) => !["", "0", "false"].contains(&&**text),
        Value::Array(items) => !items.is_empty(),
        Value::Object(entries) => entries.values().any(is_set),
    }
}

/// Whether the reply has something under one of these keys, or says that it is no success.
fn has_error(others: &[(String, Value)], keys: &[&str]) -> bool {
    others.iter().any(|(path, value)| {
        (keys.contains(&&**path) && is_set(value)) || (["ok", "success"].contains(&&**path) && *value == false)
    })
}

/// The paths of the lists in a reply's object.
fn lists(json: &str, of_objects: bool) -> Vec<String> {
    let mut all = Vec::new();
    leaves("", &serde_json::from_str(json).unwrap_or_default(), &mut all);
    let is_list = |value: &Value| {
        value.as_array().is_some_and(|items| items.first().is_none_or(|it| it.is_object() || !of_objects))
    };
    all.into_iter().filter(|(_, value)| is_list(value)).map(|(path, _)| path).collect()
}

impl<'a> Page<'a> {
    /// `usual` has the `keys` of the first page, if this is a later one.
    pub fn new(client: &Client, reply: &'a Reply, records: Option<&str>, usual: Option<&[String]>) -> Result<Self> {
        let refuse = |what: String| Error::input(format!("{} {what}", ashore_store::web::shown(&reply.url)));
        if reply.status == 204 {
            return Ok(Self { reply, rows: Vec::new(), envelope: String::new(), others: Vec::new() });
        }
        let body = reply.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&reply.body);
        let json = serde_json::from_slice::<&RawValue>(body).map(RawValue::get).map_err(|error| {
            refuse(format!("answered with something other than JSON ({error}): {}", client.excerpt(reply)))
                .with_hint("check the URL and the sign-in; a file is loaded by its URL in `path`")
        })?;
        let has_no_rows = || {
            let found = lists(json, false);
            let hint = if found.is_empty() {
                "check `records`".to_owned()
            } else {
                format!("the reply has lists at {}", listed(found))
            };
            refuse(format!("has no rows at {}: {}", shown(records.unwrap_or(".")), client.excerpt(reply)))
                .with_hint(hint)
        };
        // Some servers leave an empty list out, or give null for it. Others answer so when they fail.
        let Some(part) = find(json, records.unwrap_or_default()).filter(|part| *part != "null") else {
            let mut others = Vec::new();
            leaves("", &serde_json::from_str(json).unwrap_or_default(), &mut others);
            let is_null = find(json, records.unwrap_or_default()).is_some();
            let is_usual = |(path, _): &(String, Value)| usual.map_or(is_null, |usual| usual.contains(path));
            let has_failed = has_error(&others, &["error", "errors", "message", "msg", "detail"]);
            return match json.starts_with('{') && others.iter().all(is_usual) && !has_failed {
                true => Ok(Self { reply, rows: Vec::new(), envelope: json.to_owned(), others }),
                false => Err(has_no_rows()),
            };
        };
        let rows = match part.as_bytes().first() {
            Some(b'[') => serde_json::from_str::<Vec<&RawValue>>(part)
                .unwrap_or_default()
                .into_iter()
                .map(RawValue::get)
                .collect(),

            // An object may be the row, or may have the rows, or may say what has gone wrong.
            Some(b'{') if records.is_some_and(|path| path == "." || lists(part, true).is_empty()) => vec![part],
            Some(b'{') if records.is_none() => {
                let found = lists(part, true);
                let hint = found.first().map(|path| format!("set `records: {path}`; or ")).unwrap_or_default();
                return Err(refuse(format!("answered with an object, and not a list: {}", client.excerpt(reply)))
                    .with_hint(format!("{hint}if the object is one row, set `records: .`")));
            }
            Some(b'{') if records.is_some_and(|path| path.ends_with('.')) => vec![part],
            Some(b'{') => {
                let path = records.unwrap_or_default();
                return Err(refuse(format!("has an object at {}, with lists in it", shown(path))).with_hint(format!(
                    "set `records` to a list, such as {path}.{}; or if the object is one row, to `{path}.`",
                    lists(part, true)[0]
                )));
            }
            _ => return Err(has_no_rows()),
        };
        let start = part.as_ptr().addr() - json.as_ptr().addr();
        let envelope = format!("{}[{}]{}", &json[..start], rows.last().unwrap_or(&""), &json[start + part.len()..]);
        let mut others = Vec::new();
        leaves("", &serde_json::from_str(&envelope).unwrap_or_default(), &mut others);
        let is_other = |name: &&str| records.is_none_or(|records| records.split('.').next() != Some(name));
        if has_error(&others, &Vec::from_iter(["error", "errors"].into_iter().filter(is_other))) {
            return Err(
                refuse(format!("answered with an error: {}", client.excerpt(reply))).with_hint("check the request")
            );
        }
        Ok(Self { reply, rows, envelope, others })
    }

    /// The JSON at a path of the reply, or of a header if the path is `header:NAME`.
    pub fn json(&self, path: &str) -> Option<String> {
        match path.strip_prefix("header:") {
            Some(name) => self.reply.header(name.trim()).map(|text| Value::from(text).to_string()),
            None => find(&self.envelope, path).map(str::to_owned),
        }
    }

    /// As `json`, as a text that is not empty.
    pub fn text(&self, path: &str) -> Option<String> {
        text_of(&self.json(path)?).filter(|text| !text.is_empty())
    }

    /// The target of the `Link` header whose relation is `next`.
    pub fn link(&self) -> Option<&'a str> {
        let headers =
            self.reply.headers.get_all("link").into_iter().filter_map(|value| str::from_utf8(value.as_bytes()).ok());
        headers.flat_map(|header| header.split('<')).find_map(|link| {
            let (target, parameters) = link.split_once('>')?;
            let is_next = |(name, value): (&str, &str)| {
                name.trim().eq_ignore_ascii_case("rel")
                    && value.split([' ', '"', '\'', ',']).any(|it| it.eq_ignore_ascii_case("next"))
            };
            parameters.split(';').filter_map(|it| it.split_once('=')).any(is_next).then_some(target)
        })
    }

    /// The paths of what the reply has besides its rows.
    pub fn keys(&self) -> Vec<String> {
        self.others.iter().map(|(path, _)| path.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::find;

    #[test]
    fn a_path_has_keys_with_dots_and_places_in_lists() {
        let json =
            r#"{"@odata.nextLink": "a", "data": [{"id": 1}, {"id": 18446744073709551616}], "meta": {"next": null}}"#;
        let found =
            ["@odata.nextLink", "data.-1.id", "data.0.id", "meta.next", "meta.last"].map(|path| find(json, path));
        assert_eq!(found, [Some("\"a\""), Some("18446744073709551616"), Some("1"), Some("null"), None]);
    }
}
