//! Writes YAML as a person would: on one line where that is short, and with quotes only where they are needed.

use serde_json::Value;

const WIDTH: usize = 110;

#[derive(Debug, Clone)]
pub enum Yaml {
    Scalar(String),
    List(Vec<Yaml>),
    Map(Map),
}

/// Keys in the order that they were set.
#[derive(Debug, Clone, Default)]
pub struct Map(pub Vec<(String, Yaml)>);

impl Map {
    /// An empty list or map is left out.
    pub fn set(&mut self, key: &str, value: impl Into<Yaml>) {
        match value.into() {
            Yaml::List(items) if items.is_empty() => {}
            Yaml::Map(map) if map.0.is_empty() => {}
            value => self.0.push((key.to_owned(), value)),
        }
    }

    pub fn set_some(&mut self, key: &str, value: Option<impl Into<Yaml>>) {
        value.into_iter().for_each(|value| self.set(key, value));
    }

    /// Sets the key to `true`, if `is_on`.
    pub fn flag(&mut self, key: &str, is_on: bool) {
        self.set_some(key, is_on.then_some(Value::Bool(true)));
    }

    /// Each entry on a line of its own, or on several.
    pub fn block(&self, indent: usize) -> String {
        let entry = |(key, value): &(String, Yaml)| {
            let start = format!("{:indent$}{}:", "", quoted(key));
            match value {
                Yaml::Map(map) if !value.fits(start.len()) => format!("{start}\n{}", map.block(indent + 2)),
                Yaml::List(items) if !value.fits(start.len()) => {
                    let item = |item: &Yaml| format!("{:indent$}  - {}\n", "", item.line());
                    format!("{start}\n{}", String::from_iter(items.iter().map(item)))
                }
                _ => format!("{start} {}\n", value.line()),
            }
        };
        self.0.iter().map(entry).collect()
    }
}

impl<const N: usize> From<[(&str, Yaml); N]> for Map {
    fn from(entries: [(&str, Yaml); N]) -> Self {
        Self(entries.into_iter().map(|(key, value)| (key.to_owned(), value)).collect())
    }
}

impl Yaml {
    fn fits(&self, start: usize) -> bool {
        start + self.line().len() < WIDTH
    }

    fn line(&self) -> String {
        let entry = |(key, value): &(String, Self)| format!("{}: {}", quoted(key), value.line());
        match self {
            Self::Scalar(text) => text.clone(),
            Self::List(items) => format!("[{}]", Vec::from_iter(items.iter().map(Self::line)).join(", ")),
            Self::Map(map) => format!("{{{}}}", Vec::from_iter(map.0.iter().map(entry)).join(", ")),
        }
    }
}

pub fn quoted(text: &str) -> String {
    let is_word = ["true", "false", "null", "yes", "no", "on", "off"].iter().any(|it| text.eq_ignore_ascii_case(it));
    let is_plain = text.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && !text.ends_with(' ')
        && text.chars().all(|c| c.is_alphanumeric() || " _-./".contains(c));
    if is_plain && !is_word { text.to_owned() } else { Value::from(text).to_string() }
}

impl From<&str> for Yaml {
    fn from(text: &str) -> Self {
        Self::Scalar(quoted(text))
    }
}

impl From<String> for Yaml {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<Map> for Yaml {
    fn from(map: Map) -> Self {
        Self::Map(map)
    }
}

impl<T: Into<Yaml>> From<Vec<T>> for Yaml {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl From<Value> for Yaml {
    fn from(value: Value) -> Self {
        match value {
            Value::String(text) => text.into(),
            Value::Array(items) => items.into(),
            Value::Object(map) => Self::Map(Map(map.into_iter().map(|(key, value)| (key, value.into())).collect())),
            other => Self::Scalar(other.to_string()),
        }
    }
}
