//! JSON Lines: one object a line. Numbers keep their digits, and nested values stay JSON.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::builder::{ArrayBuilder, StringBuilder};
use ashore_core::names::shown;
use ashore_core::source::{Batch, Origin};
use ashore_core::types::ColumnType;
use ashore_core::value::infer::{of_number, of_string};
use ashore_core::value::number::Number;
use ashore_core::{Error, Result};
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::blocks::Block;
use crate::content::Content;
use crate::format::BOM;
use crate::projection::Projection;
use crate::text::{Columns, TextFile};

pub struct JsonLinesFile {
    content: Content,
    start: u64,
}

impl JsonLinesFile {
    pub fn open(content: Content) -> Result<Self> {
        let start = if content.bytes(0, BOM.len())? == BOM { BOM.len() as u64 } else { 0 };
        Ok(Self { content, start })
    }

    fn objects<'a>(&'a self, block: &'a Block) -> Result<impl Iterator<Item = Result<(u64, Object<'a>)>>> {
        let lines = (block.first_line..).zip(block.text(&self.content.label, b'\n')?.split('\n'));
        Ok(lines.filter(|(_, text)| !text.trim_ascii().is_empty()).map(|(line, text)| {
            match serde_json::from_str(text) {
                Ok(object) => Ok((line, object)),
                Err(error) => {
                    let reason = error.to_string().replace(" at line 1 column ", " at character ");
                    Err(self
                        .refuse(line, &format!("{reason}: {}", shown(text)))
                        .with_hint("each line must be one JSON object"))
                }
            }
        }))
    }

    fn refuse(&self, line: u64, what: &str) -> Error {
        Error::bad_row(format!("{}, line {line}: {what}", self.content.label))
    }
}

impl TextFile for JsonLinesFile {
    fn content(&self) -> &Content {
        &self.content
    }

    fn framing(&self) -> (u64, u8) {
        (self.start, b'\n')
    }

    fn cut(&self, bytes: &[u8]) -> Option<usize> {
        memchr::memrchr(b'\n', bytes).map(|at| at + 1)
    }

    fn infer(&self, block: &Block) -> Result<Columns> {
        let (mut columns, mut places) = (Columns::new(), HashMap::new());
        for object in self.objects(block)? {
            for (Text(key), value) in object?.1.0 {
                let place = *places.entry(key).or_insert_with_key(|key| {
                    columns.push((key.to_string(), None));
                    columns.len() - 1
                });
                columns[place].1 = widen(columns[place].1, type_of(value.get()));
            }
        }
        Ok(columns)
    }

    fn parse(&self, block: &Block, projection: &Projection) -> Result<(Batch, Option<String>)> {
        let mut builders: Vec<_> = projection.types.iter().map(|_| StringBuilder::with_capacity(0, 0)).collect();
        let (mut lines, mut places) = (Vec::new(), HashMap::new());
        for object in self.objects(block)? {
            let (line, object) = object?;
            for (Text(key), value) in object.0 {
                let place = match places.get(&key) {
                    Some(&place) => place,
                    None => *places.entry(key.clone()).or_insert(projection.place(&key, &self.content)?),
                };
                let Some(place) = place else { continue };
                if builders[place].len() > lines.len() {
                    return Err(self.refuse(line, &format!("the key {} appears twice", shown(&key))));
                }
                let text = text_of(value.get(), projection.types[place]).map_err(|error| {
                    self.refuse(line, &format!("the value of {} is not text: {error}", shown(&key)))
                })?;
                builders[place].append_option(text);
            }
            lines.push(line);
            builders.iter_mut().filter(|builder| builder.len() < lines.len()).for_each(StringBuilder::append_null);
        }
        let arrays =
            builders.iter_mut().enumerate().map(|(at, builder)| (Some(at), Arc::new(builder.finish()) as ArrayRef));
        let records = projection.text_batch(lines.len(), arrays)?;
        let origin = Origin::Lines(self.content.label.clone(), lines);
        Ok((Batch { records, origin, bytes: block.bytes.len() as u64 }, None))
    }
}

/// As `ColumnType::widen`, but a column with any nested value is JSON.
pub fn widen(a: Option<ColumnType>, b: Option<ColumnType>) -> Option<ColumnType> {
    let either =
        |a, b| if a == ColumnType::Json || b == ColumnType::Json { ColumnType::Json } else { ColumnType::widen(a, b) };
    [a, b].into_iter().flatten().reduce(either)
}

fn type_of(json: &str) -> Option<ColumnType> {
    Some(match json.as_bytes().first()? {
        b'n' => return None,
        b't' | b'f' => ColumnType::Boolean,
        b'{' | b'[' => ColumnType::Json,
        b'"' => of_string(json.trim_matches('"')),
        _ => Number::parse(json).map_or(ColumnType::TEXT, |number| of_number(&number, json)),
    })
}

fn text_of(json: &str, ty: ColumnType) -> serde_json::Result<Option<Cow<'_, str>>> {
    Ok(match json.as_bytes().first() {
        Some(b'n') => None,
        _ if ty == ColumnType::Json => Some(json.into()),
        Some(b'"') => Some(serde_json::from_str::<Text<'_>>(json)?.0),
        // In CSV, `12E3` may be a code. Here it is known to be a number, so it gets a spelling that says so.
        _ if ty.is_number() && json.contains(['e', 'E']) => Some(Number::parse(json).map_or(json.into(), |number| {
            let mut plain = String::new();
            number.write_plain(&mut plain);
            if number.usual { json.into() } else { plain.into() }
        })),
        _ => Some(json.into()),
    })
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's entries in order, with the values still as JSON text.
struct Object<'a>(Vec<(Text<'a>, &'a RawValue)>);

impl<'a> Deserialize<'a> for Object<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Object(Vec::with_capacity(16)))
    }
}

impl<'a> Visitor<'a> for Object<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
