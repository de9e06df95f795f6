//! Extracts the rows from JSON documents that keep them in an array under a path of keys, as API pages do.

use ashore_core::names::shown;
use ashore_core::{Error, Result};

use super::object::unquoted;
use crate::content::{Content, Scratch};
use crate::text::{Stream, Text};

/// The most bytes of a key that are kept. No key of a path is longer.
const KEY_BYTES: usize = 4096;

/// Writes the rows of all documents in the text as one JSON array, keeping each row on its original line. The documents
/// either follow each other or are the items of an array.
pub fn rows(text: &Text, path: &[String]) -> Result<Content> {
    let mut stream = Stream::new(text, text.content.len)?;
    let mut file = Scratch::new(&text.content.label)?;
    let mut scanner = Scanner { path, line: 1, out: b"[".to_vec(), ..Scanner::default() };
    let mut bytes = Vec::new();
    let refuse = |line: u64, what: Fault| {
        let label = &text.content.label;
        let path = shown(&path.join("."));
        let (what, hint) = match what {
            Fault::Missing => {
                (format!("the document has no array at {path}"), "check `records` (--records), and what the file holds")
            }
            Fault::Malformed => ("the JSON is malformed, or ends early".to_owned(), "fetch the file again"),
        };
        Error::input(format!("{label}, line {line}: {what}")).with_hint(hint)
    };
    while stream.fill(&mut bytes)? {
        for byte in bytes.drain(..) {
            scanner.take(byte).map_err(|what| refuse(scanner.line, what))?;
        }
        file.write(&std::mem::take(&mut scanner.out))?;
    }
    if scanner.depth > 0 || scanner.string.is_some() || scanner.is_in_list {
        return Err(refuse(scanner.line, Fault::Malformed));
    }
    file.write(b"]")?;
    file.finish()
}

enum Fault {
    Missing,
    Malformed,
}

#[derive(Default)]
struct Scanner<'a> {
    path: &'a [String],
    line: u64,
    /// Whether the scanner is inside an array of documents.
    is_in_list: bool,
    /// How many objects and arrays of the document are open, and how many of them are on the path.
    depth: usize,
    on_path: usize,
    /// `None` outside a string. Inside one, whether the last byte was an escaping backslash.
    string: Option<bool>,
    /// The last string of the innermost object on the path, with its quotes.
    key: Vec<u8>,
    /// Whether the value that starts next is on the path.
    is_wanted: bool,
    has_found: bool,
    /// Whether any row has been written, and whether a row of the current array has.
    has_rows: bool,
    has_own_rows: bool,
    out: Vec<u8>,
}

impl Scanner<'_> {
    fn is_in_rows(&self) -> bool {
        self.on_path > self.path.len()
    }

    fn take(&mut self, byte: u8) -> Result<(), Fault> {
        let was_in_rows = self.is_in_rows();
        let is_space = self.string.is_none() && byte.is_ascii_whitespace();
        self.line += u64::from(byte == b'\n');
        match self.string {
            Some(false) if byte == b'"' => self.string = None,
            Some(is_escaped) => self.string = Some(!is_escaped && byte == b'\\'),
            None if is_space => {}
            None => self.structure(byte)?,
        }
        if was_in_rows && self.is_in_rows() {
            if !is_space && !self.has_own_rows {
                if self.has_rows {
                    self.out.push(b',');
                }
                self.has_rows = true;
                self.has_own_rows = true;
            }
            self.out.push(byte);
        } else if byte == b'\n' {
            self.out.push(byte);
        } else if self.depth == self.on_path && (self.string.is_some() || byte == b'"') && self.key.len() < KEY_BYTES {
            self.key.push(byte);
        }
        Ok(())
    }

    /// Handles a byte that is outside strings and is not white space.
    fn structure(&mut self, byte: u8) -> Result<(), Fault> {
        let is_wanted = std::mem::take(&mut self.is_wanted);
        match (byte, self.depth) {
            (b'{', 0) => {
                self.depth = 1;
                self.on_path = 1;
                self.has_found = false;
            }
            (b'[', 0) if !self.is_in_list => self.is_in_list = true,
            (b']', 0) if self.is_in_list => self.is_in_list = false,
            (b',', 0) if self.is_in_list => {}
            (_, 0) => return Err(Fault::Malformed),
            (b'"', _) => {
                self.string = Some(false);
                self.key.clear();
            }
            (b':', _) if self.depth == self.on_path && !self.is_in_rows() => {
                let key =
                    std::str::from_utf8(&self.key).ok().filter(|key| key.len() >= 2).and_then(|key| unquoted(key).ok());
                self.is_wanted = key.is_some_and(|key| key == self.path[self.depth - 1]);
            }
            (b'{' | b'[', _) => {
                if is_wanted && (byte == b'[') == (self.depth == self.path.len()) {
                    self.on_path += 1;
                    self.has_found |= byte == b'[';
                    self.has_own_rows = false;
                }
                self.depth += 1;
            }
            (b'}' | b']', _) => {
                self.depth -= 1;
                self.on_path = self.on_path.min(self.depth);
                if self.depth == 0 && !self.has_found {
                    return Err(Fault::Missing);
                }
            }
            _ => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(text: &str) -> String {
        let text = Text::derived(Content::spool(text.as_bytes(), "x").unwrap());
        match rows(&text, &["data".into(), "items".into()]) {
            Ok(rows) => String::from_utf8(rows.bytes(0, 1000).unwrap()).unwrap(),
            Err(error) => error.message().to_owned(),
        }
    }

    #[test]
    fn only_the_array_at_the_path_is_taken_from_each_document() {
        let page = r#"{"items": [0], "x": {"data": {"items": [0]}}, "s": "\"data\\", "d\u0061ta": {"items": [{"items": "]"}], "z": []}}"#;
        assert_eq!(found(page), r#"[{"items": "]"}]"#);
        assert_eq!(
            found(&format!("{page}\n{{\"data\":{{\"items\":[]}}}}\n{page}")),
            "[{\"items\": \"]\"}\n\n,{\"items\": \"]\"}]"
        );
        assert_eq!(found(&format!("[{page},{page}]")), r#"[{"items": "]"},{"items": "]"}]"#);
        for bad in [r#"{"error": 429}"#, r#"{"data": {"items": null}}"#, r#"{"data": [{"items": []}]}"#] {
            assert_eq!(found(&format!("{page}\n{bad}")), "x, line 2: the document has no array at \"data.items\"");
        }
        assert_eq!(found(&page[..page.len() - 1]), "x, line 1: the JSON is malformed, or ends early");
    }
}
