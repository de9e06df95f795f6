//! Values for a column of arrays. A server that parses an array rounds its elements, so each is checked here first.

use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_array::{Array, ArrayRef, StringArray};
use serde_json::value::RawValue;

use super::cast::TypeMismatch;
use super::json;
use super::number::Number;
use super::parse::parse;
use super::text::{uuid_writer, writer};
use crate::types::ColumnType;

const NO_ARRAY: &str = "it is not an array such as [1, 2] or {1,2}";

/// Parsed arrays. `frame` has their brackets and commas, with `?` for each element, and `elements` has the elements.
#[derive(Default)]
struct Parts {
    frame: String,
    elements: StringBuilder,
}

impl Parts {
    fn element(&mut self, text: Option<&str>) {
        self.frame.push('?');
        self.elements.append_option(text);
    }

    fn json(&mut self, text: &str, element: ColumnType) -> Option<()> {
        self.frame.push('{');
        for (at, item) in serde_json::from_str::<Vec<&RawValue>>(text).ok()?.into_iter().map(RawValue::get).enumerate()
        {
            if at > 0 {
                self.frame.push(',');
            }
            match item.as_bytes().first()? {
                b'n' => self.element(None),
                _ if element == ColumnType::Json => self.element(Some(item)),
                b'[' => self.json(item, element)?,
                b'"' => self.element(Some(&serde_json::from_str::<String>(item).ok()?)),
                _ => self.element(Some(item)),
            }
        }
        self.frame.push('}');
        Some(())
    }

    /// Parses a SQL array literal, which may start with its bounds: `[0:1]={a,"b c"}`. `None` if it is malformed.
    fn literal(&mut self, text: &str) -> Option<()> {
        let (bounds, rest) = text.split_at(text.find('{')?);
        if !bounds.chars().all(|c| c.is_ascii_digit() || "[]:=- ".contains(c)) {
            return None;
        }
        self.frame.push_str(bounds);
        let mut chars = rest.chars();
        let mut item = String::new();
        // How much of the item is safe from trimming, if any of it was quoted or escaped.
        let mut kept = None;
        while let Some(c) = chars.next() {
            match c {
                '{' | '}' | ',' => {
                    item.truncate(item.trim_ascii_end().len().max(kept.unwrap_or(0)));
                    if kept.is_some() || !item.is_empty() {
                        self.element(Some(&*item).filter(|item| kept.is_some() || !item.eq_ignore_ascii_case("null")));
                    }
                    item = String::new();
                    kept = None;
                    self.frame.push(c);
                    continue;
                }
                '"' => loop {
                    match chars.next()? {
                        '"' => break,
                        '\\' => item.push(chars.next()?),
                        c => item.push(c),
                    }
                },
                '\\' => item.push(chars.next()?),
                _ => {
                    if !c.is_ascii_whitespace() || !item.is_empty() {
                        item.push(c);
                    }
                    continue;
                }
            }
            kept = Some(item.len());
        }
        (item.is_empty() && kept.is_none()).then_some(())
    }
}

/// Converts JSON arrays and SQL array literals to SQL array literals whose elements fit this type. The server checks
/// their dimensions.
pub fn literals(text: &StringArray, element: ColumnType) -> Result<ArrayRef, TypeMismatch> {
    let mut parts = Parts::default();
    let mut ends = Vec::new();
    let mut unread = None;
    for (row, value) in text.iter().enumerate() {
        let read = match value.map(str::trim_ascii) {
            None => Ok(()),
            Some(value) if value.ends_with(']') => {
                json::check(value).and_then(|()| parts.json(value, element).ok_or(NO_ARRAY))
            }
            // Only the server knows what separates the elements of its own types.
            Some(value) if element == ColumnType::Other => {
                parts.frame.push('=');
                parts.frame.push_str(value);
                Ok(())
            }
            Some(value) => parts.literal(value).ok_or(NO_ARRAY),
        };
        if let Err(why) = read {
            unread = Some(TypeMismatch { row, why });
            break;
        }
        ends.push((parts.frame.len(), arrow_array::builder::ArrayBuilder::len(&parts.elements)));
    }
    let elements = parse(&parts.elements.finish(), element, false)
        .map_err(|TypeMismatch { row, why }| TypeMismatch { row: ends.partition_point(|(_, end)| *end <= row), why })?;
    if let Some(mismatch) = unread {
        return Err(mismatch);
    }

    let write = if element == ColumnType::Uuid { uuid_writer(&elements) } else { writer(&elements) };
    let write = write.ok_or(TypeMismatch { row: 0, why: NO_ARRAY })?;
    let mut builder = StringBuilder::new();
    let mut start = 0;
    let mut next = 0;
    for (row, (end, _)) in ends.into_iter().enumerate() {
        let frame = &parts.frame[start..end];
        start = end;
        let mut out = String::new();
        if let Some(own) = frame.strip_prefix('=').filter(|_| element == ColumnType::Other) {
            builder.append_value(own);
            continue;
        }
        for c in frame.chars() {
            if c != '?' {
                out.push(c);
                continue;
            }
            if elements.is_valid(next) {
                let mut item = String::new();
                write(next, &mut item);
                out.extend(["\"", &item.replace('\\', r"\\").replace('"', "\\\""), "\""]);
            } else {
                out.push_str("NULL");
            }
            next += 1;
        }
        builder.append_option(text.is_valid(row).then_some(out));
    }
    Ok(Arc::new(builder.finish()))
}

/// Converts SQL array literals to JSON. Under `is_flat`, an array of several dimensions does not fit.
pub fn as_json(text: &StringArray, element: ColumnType, is_flat: bool) -> Result<ArrayRef, TypeMismatch> {
    let item = |text: Option<&str>| match (text, element) {
        (None, _) => "null".to_owned(),
        (Some(text), ColumnType::Boolean) => (text == "t").to_string(),
        (Some(text), ColumnType::Json) => text.to_owned(),
        (Some(text), _) if element.is_number() && Number::parse(text).is_some() => text.to_owned(),
        (Some(text), _) => serde_json::Value::from(text).to_string(),
    };
    let list = |value: &str| {
        let mut parts = Parts::default();
        parts.literal(value).ok_or(NO_ARRAY)?;
        if !parts.frame.starts_with('{') {
            return Err("a list starts at 1");
        } else if is_flat && parts.frame.starts_with("{{") {
            return Err("it has several dimensions");
        }
        let frame = parts.frame.replace('{', "[").replace('}', "]");
        let elements = parts.elements.finish();
        let items = elements.iter().map(item).chain([String::new()]);
        Ok(frame.split('?').zip(items).map(|(before, item)| before.to_owned() + &item).collect::<String>())
    };
    let lists = text
        .iter()
        .enumerate()
        .map(|(row, value)| value.map(list).transpose().map_err(|why| TypeMismatch { row, why }));
    Ok(Arc::new(lists.collect::<Result<StringArray, _>>()?))
}

#[cfg(test)]
mod tests {
    use arrow_array::cast::AsArray;

    use super::*;

    fn literal(text: &str, element: ColumnType) -> Result<String, usize> {
        let arrays = literals(&StringArray::from(vec![Some("[]"), None, Some(text)]), element);
        arrays.map(|arrays| arrays.as_string::<i32>().value(2).to_owned()).map_err(|mismatch| mismatch.row)
    }

    #[test]
    fn both_forms_give_the_same_elements() {
        for text in [r#"["a b", null, "NULL", "", "\"?\\"]"#, r#" { a b ,null, "NULL","",\"?\\} "#] {
            assert_eq!(literal(text, ColumnType::TEXT).unwrap(), r#"{"a b",NULL,"NULL","","\"?\\"}"#);
        }
        assert_eq!(literal("[[1, 2], [3, 4e1]]", ColumnType::Integer).unwrap(), r#"{{"1","2"},{"3","40"}}"#);
        assert_eq!(literal("[0:1]={1,2}", ColumnType::Integer).unwrap(), r#"[0:1]={"1","2"}"#);
        assert_eq!(literal(r#"[["a"]]"#, ColumnType::Json).unwrap(), r#"{"[\"a\"]"}"#);
        assert_eq!(literal("{(1,1),(0,0);?}", ColumnType::Other).unwrap(), "{(1,1),(0,0);?}");
    }

    #[test]
    fn an_element_that_would_change_names_its_row() {
        for text in ["[1.005]", "{1.5,1.005}", "1", "{\"1}", "[1"] {
            assert_eq!(literal(text, ColumnType::Decimal { precision: 5, scale: 2 }), Err(2), "{text}");
        }
    }
}
