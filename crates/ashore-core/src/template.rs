//! The `{{ ... }}` in a model's SQL.

use crate::names::shown;
use crate::{Error, Result};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Piece {
    Text(String),
    Since,
    Until,
    /// A `ref` with its model's name, or `this` as `None`. The flag says whether it stands inside a string.
    Name(Option<String>, bool),
}

#[derive(Debug, Clone, Default)]
pub struct Template(pub Vec<Piece>);

impl Template {
    /// Comments are left alone, and so are other braces in a string, such as those of an array.
    pub fn parse(sql: &str) -> Result<Self> {
        let mut pieces = Vec::new();
        let mut text = String::new();
        let mut rest = sql;
        let mut closer = None;
        // The length of `text` without trailing spaces, comments and semicolons, which a subquery cannot end in.
        let mut end = 0;
        while let Some(c) = rest.chars().next() {
            let comment =
                [("--", "\n"), ("/*", "*/")].into_iter().find(|(start, _)| rest.starts_with(start) && closer.is_none());
            let length = match comment {
                Some((_, end)) => rest[2..].find(end).map_or(rest.len(), |at| at + 2 + end.len()),
                None if rest.starts_with("$$") => 2,
                None => c.len_utf8(),
            };
            if let Some((inside, after)) = rest.strip_prefix("{{").and_then(|rest| rest.split_once("}}")) {
                match placeholder(inside.trim(), closer == Some('\'')) {
                    Some(piece) => {
                        rest = after;
                        if closer == Some('\'') && matches!(piece, Piece::Since | Piece::Until) {
                            // Quotes around a bound are a habit from tools that paste it into the text.
                            rest = after.strip_prefix('\'').filter(|_| text.ends_with('\'')).ok_or_else(|| {
                                Error::usage(
                                    "`{{ since }}` and `{{ until }}` are values, and cannot be part of a string",
                                )
                            })?;
                            text.pop();
                            closer = None;
                            // Drop a type before the quotes too, as in `date '...'`. The value has its own type.
                            let word = text
                                .trim_end()
                                .rsplit(|c: char| !c.is_alphanumeric() && c != '_')
                                .next()
                                .unwrap_or_default();
                            if ["date", "timestamp", "timestamptz"].iter().any(|ty| word.eq_ignore_ascii_case(ty)) {
                                text.truncate(text.trim_end().len() - word.len());
                            }
                        }
                        pieces.extend([Piece::Text(std::mem::take(&mut text)), piece]);
                        end = 0;
                        continue;
                    }
                    None if closer.is_none() => {
                        return Err(Error::usage(format!("{} is not a placeholder", shown(inside.trim())))
                            .with_hint("there are {{ ref('model') }}, {{ this }}, {{ since }} and {{ until }}"));
                    }
                    None => {}
                }
            }
            match closer {
                None if matches!(c, '\'' | '"' | '`') => closer = Some(c),
                None if c == '$' && length == 2 => closer = Some(c),
                Some(end) if end == c && (c != '$' || length == 2) => closer = None,
                _ => {}
            }
            text.push_str(&rest[..length]);
            rest = &rest[length..];
            if comment.is_none() && c != ';' && !c.is_whitespace() {
                end = text.len();
            }
        }
        pieces.push(Piece::Text(text[..end].to_owned()));
        Ok(Self(pieces))
    }

    pub fn refs(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| if let Piece::Name(name, _) = piece { name.as_deref() } else { None })
    }

    pub fn has_bounds(&self) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::Since | Piece::Until))
    }

    /// Replaces each `ref` with the text that `quoted` gives for its name, and `this` with the text for `None`.
    #[must_use]
    pub fn with_names(mut self, quoted: impl Fn(Option<&str>) -> String) -> Self {
        for piece in &mut self.0 {
            if let Piece::Name(name, in_string) = piece {
                let name = quoted(name.as_deref());
                *piece = Piece::Text(if *in_string { name.replace('\'', "''") } else { name });
            }
        }
        self
    }

    /// Parses the SQL, fills in its names as `with_names` does, and returns it as text.
    pub fn named(sql: &str, quoted: impl Fn(Option<&str>) -> String) -> Result<String> {
        Ok(Self::parse(sql)?.with_names(quoted).sql(|_| String::new()))
    }

    /// The SQL text, after `with_names`. `bound(0)` gives the text for `since`, and `bound(1)` the text for `until`.
    pub fn sql(&self, mut bound: impl FnMut(usize) -> String) -> String {
        let text = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Since => bound(0),
            Piece::Until => bound(1),
            Piece::Name(..) => String::new(),
        };
        self.0.iter().map(text).collect()
    }
}

fn placeholder(inside: &str, in_string: bool) -> Option<Piece> {
    Some(match inside {
        "since" => Piece::Since,
        "until" => Piece::Until,
        "this" => Piece::Name(None, in_string),
        _ => {
            let argument = inside.strip_prefix("ref")?.trim_start().strip_prefix('(')?.strip_suffix(')')?.trim();
            let name = ['\'', '"'].into_iter().find_map(|quote| argument.strip_prefix(quote)?.strip_suffix(quote))?;
            Piece::Name(Some(name.to_owned()), in_string)
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(sql: &str) -> Option<String> {
        let template = Template::parse(sql).ok()?.with_names(|name| format!("<{}>", name.unwrap_or("it's")));
        Some(template.sql(|at| format!("${at}")))
    }

    #[test]
    fn placeholders_expand_outside_comments_and_other_braces_stay() {
        for (sql, expected) in [
            ("from {{ref('a')}}, {{ ref( \"b c\" ) }};\n", "from <a>, <b c>"),
            ("x >= {{ since }} and x < '{{ until }}' and y = 'z'", "x >= $0 and x < $1 and y = 'z'"),
            ("'{{1,2},{3,4}}', '{{ this }}'", "'{{1,2},{3,4}}', '<it''s>'"),
            ("-- it's {{ since }}\n{{ this }} /* {{ x }} */ y; -- z", "-- it's {{ since }}\n<it's> /* {{ x }} */ y"),
            ("$$it's$$, x > DATE '{{ since }}'", "$$it's$$, x > $0"),
        ] {
            assert_eq!(expanded(sql).unwrap(), expected);
        }
        for sql in ["{{ source('a') }}", "{{ ref(a) }}", "'{{ since }} 00:00'"] {
            assert_eq!(expanded(sql), None, "{sql}");
        }
    }
}
