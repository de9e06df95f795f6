//! The language that selects models by their tags.

use crate::{Error, Result};

/// A tag or a group, with its prefixes.
#[derive(Debug)]
struct Term<T> {
    negated: bool,
    reloads: bool,
    of: T,
}

/// An AND of ORs: each inner list must have a tag that holds.
type Group = Vec<Vec<Term<String>>>;

/// A list of groups. A model is selected if any group matches its tags.
#[derive(Debug)]
pub struct Selector(Vec<Term<Group>>);

impl Selector {
    pub fn parse(text: &str) -> Result<Self> {
        let mut parser = Parser { text, rest: text.trim_start() };
        if !text.contains('[') {
            let tag = parser.term(Parser::tag)?;
            return match parser.rest {
                "" => Ok(Self(vec![Term { negated: false, reloads: false, of: vec![vec![tag]] }])),
                _ => Err(parser.expected("nothing more: several tags go in brackets")),
            };
        }
        let mut groups = Vec::new();
        while !parser.rest.is_empty() {
            let start = parser.rest;
            let group = parser.term(Parser::group)?;
            if group.negated && group.of.iter().flatten().any(|tag| tag.reloads) {
                return Err(
                    Parser { rest: start, ..parser }.expected("`r:` before the negated group, and not inside it")
                );
            }
            groups.push(group);
        }
        Ok(Self(groups))
    }

    /// `None` if a model with these tags is not selected, and otherwise whether it is reloaded.
    pub fn select(&self, tags: &[String]) -> Option<bool> {
        let holds = |tag: &&Term<String>| tags.iter().any(|own| own.to_lowercase() == tag.of) != tag.negated;
        let matches =
            |group: &&Term<Group>| group.of.iter().all(|any| any.iter().any(|tag| holds(&tag))) != group.negated;
        let reloads =
            |group: &Term<Group>| group.reloads || group.of.iter().flatten().filter(holds).any(|tag| tag.reloads);
        self.0.iter().filter(matches).map(reloads).max()
    }
}

pub fn is_tag_character(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '-' | '.' | '/' | '=')
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
}

impl Parser<'_> {
    /// Consumes `start` and the spaces after it. Returns `false` if the rest does not begin with `start`.
    fn take(&mut self, start: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(start) else { return false };
        self.rest = rest.trim_start();
        true
    }

    fn expected(&self, what: &str) -> Error {
        let column = self.text[..self.text.len() - self.rest.len()].chars().count() + 1;
        Error::usage(format!("in the tags, expected {what}"))
            .with_hint("write [a & b] for both, [a|b] or [a][b] for either, and not: or r: before a tag or a group")
            .at("--tags".to_owned(), 1, column, self.text.to_owned())
    }

    fn term<T>(&mut self, inner: fn(&mut Self) -> Result<T>) -> Result<Term<T>> {
        let reloads = self.take("r:");
        let negated = self.take("not:");
        Ok(Term { negated, reloads: reloads || self.take("r:"), of: inner(self)? })
    }

    fn tag(&mut self) -> Result<String> {
        let (tag, rest) = self.rest.split_at(self.rest.find(|c| !is_tag_character(c)).unwrap_or(self.rest.len()));
        if tag.is_empty() {
            return Err(self.expected("a tag"));
        }
        self.rest = rest.trim_start();
        Ok(tag.to_lowercase())
    }

    fn group(&mut self) -> Result<Group> {
        if !self.take("[") {
            return Err(self.expected("`[`"));
        }
        let mut all = Vec::new();
        let mut any = Vec::new();
        loop {
            any.push(self.term(Self::tag)?);
            if self.take("|") {
                continue;
            }
            all.push(std::mem::take(&mut any));
            if self.take("]") {
                return Ok(all);
            } else if !self.take("&") {
                return Err(self.expected("`&`, `|` or `]`"));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expressions_select_and_reload() {
        for (text, tags, expected) in [
            ("a", "a b", Some(false)),
            ("not:a", "a b", None),
            ("[a & b]", "a", None),
            ("[A & b]", "a B", Some(false)),
            ("[a|b & c]", "a", None),
            ("[a|b & c]", "a c", Some(false)),
            ("[a][b]", "b", Some(false)),
            ("not:[a & b]", "a", Some(false)),
            ("[all & not:a]", "all a", None),
            ("r:[a] [b]", "b", Some(false)),
            ("r:[a] [b]", "a b", Some(true)),
            ("[r:a|b]", "b", Some(false)),
            ("[r:a|b]", "a", Some(true)),
            ("r:not:s.t", "s", Some(true)),
        ] {
            let tags: Vec<_> = tags.split(' ').map(str::to_owned).collect();
            assert_eq!(Selector::parse(text).unwrap().select(&tags), expected, "{text}");
        }
    }

    #[test]
    fn anything_else_is_an_error_at_its_place() {
        for (text, column) in [
            ("[ops]&[hr]", 6),
            ("[hr][ops", 9),
            ("[sales &]", 9),
            ("a b", 3),
            ("a,b", 2),
            ("[]", 2),
            ("[a]b", 4),
            ("[[a]]", 2),
            ("not:[r:a]", 1),
        ] {
            assert_eq!(Selector::parse(text).unwrap_err().place().unwrap().column, column, "{text}");
        }
    }
}
