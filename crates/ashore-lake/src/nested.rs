//! Structs, lists and maps: their type names, and their values from the JSON text that a load brings.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, ListArray, MapArray, StringArray, StructArray};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, Fields};
use ashore_core::types::{ColumnType, Spelling};
use ashore_core::value::cast::TypeMismatch;
use ashore_core::value::json;
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::convert::convert;
use crate::field::WRITE_DEFAULT;
use crate::types::has_dynamic_scale;

pub fn list(element: Field) -> DataType {
    DataType::List(Arc::new(element.with_name("element")))
}

pub fn map(key: Field, value: Field) -> DataType {
    let both = vec![key.with_name("key").with_nullable(false), value.with_name("value")];
    DataType::Map(Arc::new(Field::new_struct("key_value", both, false)), false)
}

/// The parts of `text` between the commas that are outside all brackets.
fn parts(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    text.split(move |c| {
        depth += i32::from(matches!(c, '<' | '(')) - i32::from(matches!(c, '>' | ')'));
        c == ',' && depth == 0
    })
}

/// The field for a type such as `array<struct<id: bigint>>`. `leaf` makes the field for a portable type. `None` if a
/// part is no such type, or has a length or a scale that the format would not keep.
pub fn parse(name: &str, text: &str, leaf: &impl Fn(&str, ColumnType) -> Field) -> Option<Field> {
    let Some((kind, inner)) = text.trim().strip_suffix('>').and_then(|text| text.split_once('<')) else {
        let ty = ColumnType::named(&Spelling::new(text))?;
        let is_kept = !has_dynamic_scale(ty) && (matches!(ty, ColumnType::Decimal { .. }) || !text.contains('('));
        return is_kept.then(|| leaf(name, ty));
    };
    let member = |part: &str| part.split_once(':').and_then(|(name, ty)| parse(name.trim(), ty, leaf));
    let data_type = match (&*kind.trim().to_lowercase(), &Vec::from_iter(parts(inner))[..]) {
        ("array", [element]) => list(parse("", element, leaf)?),
        ("map", [key, value]) => {
            map(parse("", key, leaf).filter(|it| !it.data_type().is_nested())?, parse("", value, leaf)?)
        }
        ("struct", members) => {
            let members = members.iter().map(|part| member(part)).collect::<Option<Fields>>()?;
            let names = BTreeMap::from_iter(members.iter().map(|it| (it.name().to_lowercase(), ())));
            (names.len() == members.len() && !names.contains_key("")).then_some(DataType::Struct(members))?
        }
        _ => return None,
    };
    Some(Field::new(name, data_type, true))
}

type Values<'a> = [Option<&'a RawValue>];
type Reason = &'static str;

/// Converts JSON text to the nested type of `field`. A mismatch does not say which row it is in.
pub fn from_json(texts: &StringArray, field: &Field) -> Result<ArrayRef, TypeMismatch> {
    let parse = |text| json::check(text).and_then(|()| serde_json::from_str(text).map_err(|_| "it is not JSON"));
    let values = texts.iter().map(|text| text.map_or(Ok(None), parse)).collect::<Result<Vec<_>, _>>();
    values.and_then(|values| array(&values, field)).map_err(|why| TypeMismatch { row: 0, why })
}

fn each<'a, T: Deserialize<'a> + Default>(values: &Values<'a>, why: Reason) -> Result<Vec<T>, Reason> {
    let parse = |value: &'a RawValue| serde_json::from_str(value.get()).map_err(|_| why);
    values.iter().map(|value| value.map_or(Ok(T::default()), parse)).collect()
}

fn array(values: &Values<'_>, field: &Field) -> Result<ArrayRef, Reason> {
    type Object<'a> = BTreeMap<String, Option<&'a RawValue>>;
    const NO_OBJECT: Reason = "it has another value where the type has an object";
    let nulls = Some(NullBuffer::from_iter(values.iter().map(Option::is_some)));
    let required = |_| "it has no value for a field that is NOT NULL";
    Ok(match field.data_type() {
        DataType::List(item) => {
            let lists: Vec<Vec<_>> = each(values, "it has another value where the type has a list")?;
            let offsets = OffsetBuffer::from_lengths(lists.iter().map(Vec::len));
            Arc::new(ListArray::try_new(item.clone(), offsets, array(&lists.concat(), item)?, nulls).map_err(required)?)
        }
        DataType::Struct(fields) => {
            let mut objects: Vec<Object<'_>> = each(values, NO_OBJECT)?;
            let mut members = Vec::new();
            for member in fields {
                let default = member.metadata().get(WRITE_DEFAULT).and_then(|text| to_raw_value(text).ok());
                let values =
                    objects.iter_mut().map(|object| object.remove(member.name()).unwrap_or(default.as_deref()));
                let values = Vec::from_iter(values);
                members.push(array(&values, member)?);
            }
            if objects.iter().flat_map(Object::values).any(Option::is_some) {
                return Err("it has a key that the struct lacks");
            }
            Arc::new(StructArray::try_new_with_length(fields.clone(), members, nulls, values.len()).map_err(required)?)
        }
        DataType::Map(entry, sorted) => {
            let DataType::Struct(both) = entry.data_type() else { return Err(NO_OBJECT) };
            let objects: Vec<Object<'_>> = each(values, NO_OBJECT)?;
            let keys = leaves(objects.iter().flat_map(Object::keys).map(Some).collect(), &both[0])?;
            let offsets = OffsetBuffer::from_lengths(objects.iter().map(Object::len));
            if *both[0].data_type() != DataType::Utf8 && has_repeated_keys(&keys, &offsets) {
                return Err("two of its keys stand for one value");
            }
            let items = array(&Vec::from_iter(objects.iter().flat_map(Object::values).copied()), &both[1])?;
            let entries = StructArray::try_new(both.clone(), vec![keys, items], None).map_err(required)?;
            Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, *sorted).map_err(required)?)
        }
        _ => {
            let text = |value: &RawValue| match value.get().starts_with('"') {
                true => serde_json::from_str::<String>(value.get()).map_err(|_| "it has text that is not Unicode"),
                false => Ok(value.get().to_owned()),
            };
            leaves(values.iter().map(|value| value.map(text).transpose()).collect::<Result<_, _>>()?, field)?
        }
    })
}

fn leaves(texts: StringArray, field: &Field) -> Result<ArrayRef, Reason> {
    convert(&(Arc::new(texts) as ArrayRef), field).map_err(|mismatch| mismatch.why)
}

/// Whether a map has one key twice, as `"1"` and `"01"` give for integer keys.
fn has_repeated_keys(keys: &ArrayRef, offsets: &OffsetBuffer<i32>) -> bool {
    offsets.windows(2).any(|ends| {
        let texts = (ends[0]..ends[1]).map(|at| ashore_core::value::text::value_text(keys, at as usize));
        texts.collect::<std::collections::HashSet<_>>().len() < (ends[1] - ends[0]) as usize
    })
}

#[cfg(test)]
mod tests {
    use ashore_core::model::TableFormat;

    use super::*;
    use crate::types::{hive_type, plain_field};

    fn parsed(text: &str) -> Option<Field> {
        parse("c", text, &|name, ty| plain_field(TableFormat::Delta, name, ty))
    }

    #[test]
    fn a_type_is_read_whole_or_not_at_all() {
        let field = parsed("STRUCT<a: int, B:array<map<text, decimal(5, 2)>>>").unwrap();
        assert_eq!(hive_type(&field), "struct<a:int,B:array<map<string,decimal(5,2)>>>");
        for text in ["array<>", "struct<>", "struct<a:int,A:int>", "map<int>", "array<numeric>", "array<varchar(3)>"] {
            assert!(parsed(text).is_none(), "{text}");
        }
    }

    #[test]
    fn json_fits_only_when_nothing_is_lost() {
        let field = parsed("struct<n: decimal(30,2), l: array<date>, m: map<int, text>>").unwrap();
        let stored = |text: &str| {
            let array = from_json(&StringArray::from(vec![Some(text), None]), &field).ok()?;
            Some(json::to_json(&array, &field).unwrap().value(0).to_owned())
        };
        let whole = r#"{"n": 1234567890123456789012345.60, "l": ["2025-01-31", null], "m": {"1": "\""}}"#;
        assert_eq!(stored(whole).unwrap(), whole);
        assert_eq!(stored(r#"{"l": [], "other": null}"#).unwrap(), r#"{"n": null, "l": [], "m": null}"#);
        for text in [r#"{"n": 0.001}"#, r#"{"x": 1}"#, r#"{"l": {}}"#, "[]", "{", r#"{"m": {"1": "", "01": ""}}"#] {
            assert_eq!(stored(text), None, "{text}");
        }
    }
}
