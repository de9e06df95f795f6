//! Reads typed values from a document, and keeps going after a mistake so that one pass finds them all.

use std::collections::HashSet;
use std::str::FromStr;

use ashore_core::names::nearest;
use ashore_core::options::{Kind, Options};
use ashore_core::secret::{is_credential, redact};
use ashore_core::{Cause, Error, Result};

use super::document::{GENERATED_FILE, Location, Mistakes, Node, Value};
use super::expand::expand;

#[derive(Default)]
pub struct Decoder {
    pub mistakes: Mistakes,
    /// Secrets from the project files, to be masked when an error quotes a line.
    pub secrets: Vec<String>,
    /// The variables that a connection takes a credential from.
    pub secret_variables: Vec<String>,
}

impl Decoder {
    pub fn report(&mut self, spot: &Location, error: Error) {
        self.mistakes.push((spot.clone(), error));
    }

    fn expected<T>(&mut self, node: &Node, what: &str) -> Option<T> {
        self.report(&node.spot, Error::usage(format!("expected {what}")));
        None
    }

    pub fn map(&mut self, node: &Node) -> bool {
        if !node.is_map() {
            self.expected::<()>(node, "keys with values");
        }
        node.is_map()
    }

    /// Reports every key that is not in `known`. Returns `false` if the node is not a map.
    pub fn keys(&mut self, node: &Node, known: &[&str]) -> bool {
        for entry in node.entries().iter().filter(|entry| !known.contains(&&*entry.key)) {
            let nearest = nearest(&entry.key, known.iter().copied()).unwrap_or_default();
            let error = Error::usage(format!("unknown key `{}`", redact(&entry.key).escape_debug()));
            self.report(
                &entry.spot,
                error
                    .with_hint(format!("the nearest known key is `{nearest}`; the keys here are {}", known.join(", "))),
            );
        }
        self.map(node)
    }

    pub fn text(&mut self, node: &Node) -> Option<String> {
        let Value::Text(text) = &*node.value else { return self.expected(node, "a single value") };
        expand(text, &node.spot.folder(), &|name| std::env::var(name).ok()).map_or_else(
            |error| {
                // The text as it is written still says which models it refers to.
                let written = error.is(Cause::Unset).then(|| text.clone());
                self.report(&node.spot, error);
                written
            },
            Some,
        )
    }

    /// Decodes a part that may use a variable which is not set. If it does, that is the part's own error, and not a
    /// mistake in the project. Its other mistakes are then left out, since they may follow from that one.
    pub fn part<T>(&mut self, decode: impl FnOnce(&mut Self) -> T) -> (T, Option<Error>) {
        let start = self.mistakes.len();
        let part = decode(self);
        if !self.mistakes[start..].iter().any(|(_, error)| error.is(Cause::Unset)) {
            return (part, None);
        }
        let unset = self.mistakes.split_off(start).into_iter().filter(|(_, error)| error.is(Cause::Unset));
        let unset = Vec::from_iter(unset.map(|(spot, error)| self.placed(&spot, error)));
        (part, Error::all(unset).err())
    }

    pub fn optional(&mut self, map: &Node, key: &str) -> Option<String> {
        self.text(map.get(key)?)
    }

    pub fn required<'a>(&mut self, map: &'a Node, key: &str) -> Option<&'a Node> {
        if map.get(key).is_none() {
            self.report(&map.spot, Error::usage(format!("`{key}` is missing")));
        }
        map.get(key)
    }

    pub fn required_text(&mut self, map: &Node, key: &str) -> Option<String> {
        self.required(map, key).and_then(|node| self.text(node))
    }

    pub fn parsed<T>(&mut self, map: &Node, key: &str, parse: impl FnOnce(&str) -> Result<T>) -> Option<T> {
        let node = map.get(key)?;
        parse(&self.text(node)?).map_err(|error| self.report(&node.spot, error.context(format!("`{key}`")))).ok()
    }

    pub fn word<T: FromStr<Err = Error>>(&mut self, map: &Node, key: &str) -> Option<T> {
        self.parsed(map, key, str::parse)
    }

    /// `what` is the kind of number, for the message.
    pub fn number<T: FromStr>(&mut self, map: &Node, key: &str, what: &str) -> Option<T> {
        self.parsed(map, key, |text| text.parse().map_err(|_| Error::usage(format!("expected {what}"))))
    }

    pub fn flag(&mut self, map: &Node, key: &str) -> Option<bool> {
        self.parsed(map, key, |text| {
            text.to_ascii_lowercase().parse().map_err(|_| Error::usage("expected true or false"))
        })
    }

    /// The items of a list. One item may stand without brackets.
    pub fn list<T>(&mut self, map: &Node, key: &str, mut item: impl FnMut(&mut Self, &Node) -> Option<T>) -> Vec<T> {
        let nodes = map.get(key).map_or(&[][..], |node| {
            if let Value::List(nodes) = &*node.value { nodes } else { std::slice::from_ref(node) }
        });
        nodes.iter().filter_map(|node| item(self, node)).collect()
    }

    /// Sets each field of `options` that the map has a plain key for.
    pub fn options<T: Options>(&mut self, map: &Node, options: &mut T) {
        for key in T::KEYS.keys().filter(|key| key.check.is_some()) {
            let Some(entry) = map.entry(key.name) else { continue };
            let texts = match (map.get(key.name), key.kind) {
                (None, _) => None,
                (Some(_), Kind::List(_)) => Some(self.list(map, key.name, Self::item)),
                (Some(node), _) => match self.text(node) {
                    Some(text) => Some(vec![text]),
                    None => continue,
                },
            };
            let checked = texts.as_deref().map_or(Ok(()), |texts| key.validate(texts));
            if let Err(error) = checked.and_then(|()| options.set(key.name, texts.as_deref())) {
                self.report(&entry.node.spot, error.context(format!("`{}`", key.name)));
            }
        }
    }

    /// The text of an item in a list.
    fn item(&mut self, node: &Node) -> Option<String> {
        if matches!(*node.value, Value::Null) {
            let error = Error::usage("this is YAML's null, and not a word").with_hint("put quotes around it");
            self.report(&node.spot, error);
            return None;
        }
        self.text(node)
    }

    /// All mistakes as one error, in file order, each with its line.
    pub fn finish(mut self) -> Result<()> {
        self.mistakes.sort_by_key(|(spot, _)| (spot.file.path.clone(), spot.line, spot.column));
        // A mistake under `defaults` is found once for every model.
        let mut seen = HashSet::new();
        self.mistakes.retain(|(spot, error)| {
            seen.insert((spot.file.path.clone(), spot.line, spot.column, error.message().to_owned()))
        });
        Error::all(self.mistakes.iter().map(|(spot, error)| self.placed(spot, error.clone())))
    }

    fn placed(&self, spot: &Location, error: Error) -> Error {
        if error.place().is_some() {
            return error;
        }
        let line = spot.file.text.lines().nth(spot.line.saturating_sub(1)).unwrap_or_default();
        if spot.file.path.ends_with(GENERATED_FILE) {
            // The user has never seen this generated text, so name the key on the line instead of quoting the line.
            let key = line.trim_start().strip_prefix('"').and_then(|rest| Some(rest.split_once("\":")?.0));
            let key = key.filter(|key| !error.message().contains('`') && !key.contains([':', '@']));
            return match key {
                Some(key) => error.context(format!("`{key}`")),
                None => error,
            };
        }
        // A value may stand on the line after its key.
        let key = spot.file.text.lines().nth(spot.line.wrapping_sub(2)).filter(|it| it.trim_end().ends_with(':'));
        let is_secret = key.is_some_and(|key| is_credential(key.trim_end().trim_end_matches(':')));
        let secrets = self.secrets.iter().filter(|secret| !secret.is_empty());
        let line = secrets.fold(redact(if is_secret { "***" } else { line }), |line, it| line.replace(it, "***"));
        error.at(spot.file.path.display().to_string(), spot.line, spot.column, line)
    }
}
