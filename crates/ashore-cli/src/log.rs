//! What goes to standard error, apart from progress bars: as text, or as one JSON object a line.

use std::io::{IsTerminal, Write};

use ashore::{Error, Place};
use ashore_core::names::prefix;
use serde_json::{Value, json};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Debug,
    Info,
    Note,
    Error,
}

#[derive(Debug, Clone, Copy)]
pub struct Log {
    pub is_json: bool,
    /// The lowest level that is written.
    pub level: Level,
}

/// Escapes control characters. Names and values come from files and servers, and must not control the terminal.
pub fn printable(text: &str) -> String {
    let acts = |c: char| c.is_control() && !matches!(c, '\n' | '\t');
    text.chars().map(|c| if acts(c) { format!("\\u{:04x}", c as u32) } else { c.to_string() }).collect()
}

pub fn raw(text: impl std::fmt::Display) {
    labelled("", text);
}

// A reader that has gone away is no reason to fail a load that has committed.
fn labelled(label: &str, text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "{label}{}", printable(&text.to_string()));
}

impl Log {
    /// `fields` are extra fields for a JSON line. In text format `Info` is skipped, since standard output shows it.
    pub fn write(self, level: Level, model: Option<&str>, message: &str, mut fields: Value) {
        let (name, colour) = [("debug", 2), ("info", 0), ("note", 33), ("error", 31)][level as usize];
        if level < self.level {
            return;
        }
        if self.is_json {
            fields["time"] = jiff::Timestamp::now().to_string().into();
            fields["level"] = name.into();
            fields["model"] = model.into();
            fields["message"] = message.into();
            raw(fields);
        } else if level != Level::Info {
            let is_plain =
                std::env::var_os("NO_COLOR").is_some_and(|it| !it.is_empty()) || !std::io::stderr().is_terminal();
            let name = if is_plain { name.to_owned() } else { format!("\x1b[{colour}m{name}\x1b[0m") };
            labelled(&name, format_args!(": {}{message}", model.map(|model| format!("{model}: ")).unwrap_or_default()));
        }
    }

    /// The one place that prints errors.
    pub fn error(self, model: Option<&str>, error: &Error) {
        for error in [error].into_iter().chain(error.others()) {
            let fields = json!({"kind": error.kind(), "hint": error.hint(), "place": error.place()});
            self.write(Level::Error, model, error.message(), fields);
            if !self.is_json {
                if let Some(place) = error.place() {
                    quote(place);
                }
                if let Some(hint) = error.hint() {
                    raw(format_args!("  hint: {hint}"));
                }
            }
        }
    }
}

fn quote(place: &Place) {
    let Place { file, line, column, text, .. } = place;
    let margin = " ".repeat(place.line.to_string().len());
    // A JSON project may be one long line.
    let skipped = if *column > 100 && text.chars().count() > *column { column - 40 } else { 0 };
    let text: String = text.chars().skip(skipped).map(|c| if c.is_control() { ' ' } else { c }).collect();
    let text = prefix(&text, 160);
    let indent = column.saturating_sub(1 + skipped);
    let indent = " ".repeat(indent.min(text.chars().count()));
    raw(format_args!("{margin} --> {file}:{line}:{column}\n {line} | {text}\n {margin} | {indent}^"));
}
