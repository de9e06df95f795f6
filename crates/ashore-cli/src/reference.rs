//! Generates the manual's references and the project file's JSON Schema from the definitions of the flags and the keys.

use ashore::keys::PROJECT;
use ashore_core::options::{Key, Kind, Section};
use clap::{Arg, Command, CommandFactory};
use serde_json::{Map, Value, json};

use crate::args::Cli;

fn flags<'a>(all: impl Iterator<Item = &'a Arg>) -> String {
    let row = |flag: &Arg| {
        let value = flag.get_value_names().and_then(|names| names.first()).map(ToString::to_string);
        let value =
            flag.get_action().takes_values().then(|| value.unwrap_or_else(|| flag.get_id().as_str().to_uppercase()));
        let names = [flag.get_short().map(|it| format!("-{it},")), flag.get_long().map(|it| format!("--{it}")), value];
        let mut about = flag.get_help().map(ToString::to_string).unwrap_or_default().replace('*', "\\*");
        let words = Vec::from_iter(flag.get_possible_values().iter().map(|it| it.get_name().to_owned()));
        if flag.get_action().takes_values() {
            if !words.is_empty() {
                about += &format!(" [{}]", words.join(", "));
            }
            about.extend(flag.get_default_values().iter().map(|it| format!(" [default: {}]", it.display())));
        }
        about.extend(flag.get_env().map(|name| format!(" [variable: `{}`]", name.display())));
        let name = Vec::from_iter(names.into_iter().flatten()).join(" ");
        format!("| `{}` | {} |\n", name.replace('|', "\\|"), about.replace('|', "\\|"))
    };
    let rows: String = all.filter(|flag| !flag.is_hide_set()).map(row).collect();
    if rows.is_empty() { rows } else { format!("\n| Argument | Meaning |\n|---|---|\n{rows}") }
}

fn command(path: &str, own: &Command) -> String {
    let name = format!("{path} {}", own.get_name());
    let examples = own.get_after_help().map(ToString::to_string).unwrap_or_default();
    let examples: String = examples.lines().skip(1).map(|line| format!("{}\n", line.trim())).collect();
    let examples = if examples.is_empty() { examples } else { format!("\n```sh\n{examples}```\n") };
    let about = own.get_about().unwrap_or_default();
    let flags = flags(own.get_arguments());
    let below = own.get_subcommands().map(|it| command(&name, it));
    format!("\n## {name}\n\n{about}.\n{flags}{examples}{}", String::from_iter(below))
}

pub fn commands() -> String {
    let root = Cli::command();
    let all = root.get_subcommands().filter(|it| !it.is_hide_set()).map(|it| command("ashore", it));
    let start =
        "# Commands\n\nMade by `ashore reference commands`. The [reference](cli.md) has exit statuses and JSON output.";
    format!("{start}\n\n## For every command\n{}{}", flags(root.get_arguments()), String::from_iter(all))
}

/// Adds the sections in this kind, at any depth, to `all`, each once.
fn sections(kind: &'static Kind, all: &mut Vec<&'static Section>) {
    match kind {
        Kind::Block(section) if all.iter().all(|known| known.name != section.name) => {
            all.push(section);
            section.keys().for_each(|key| sections(&key.kind, all));
        }
        Kind::List(inner) | Kind::Map(inner) => sections(inner, all),
        Kind::Either(first, second) => [first, second].into_iter().for_each(|inner| sections(inner, all)),
        _ => {}
    }
}

fn all_sections() -> Vec<&'static Section> {
    let mut all = Vec::new();
    static ROOT: Kind = Kind::Block(&PROJECT);
    sections(&ROOT, &mut all);
    all
}

fn anchor(section: &Section) -> String {
    section.name.to_lowercase().replace(' ', "-")
}

fn in_words(kind: &Kind) -> String {
    match kind {
        Kind::Text => "text".to_owned(),
        Kind::Json => "any value".to_owned(),
        Kind::Boolean => "true or false".to_owned(),
        Kind::Number => "number".to_owned(),
        Kind::Word(words) => Vec::from_iter(words.iter().map(|word| format!("`{word}`"))).join(", "),
        Kind::Block(section) => format!("[{}](#{})", section.name.to_lowercase(), anchor(section)),
        Kind::List(inner) => format!("list of {}", in_words(inner)),
        Kind::Map(inner) => format!("by name, {}", in_words(inner)),
        Kind::Either(first, second) => format!("{}, or {}", in_words(first), in_words(second)),
    }
}

pub fn project() -> String {
    let row = |key: &Key| {
        let more = if key.see.is_empty() { String::new() } else { format!(" ([more]({}))", key.see) };
        format!("| `{}` | {} | {} | {}{more} |\n", key.name, in_words(&key.kind), key.default, key.meaning())
    };
    let table = |section: &Section| {
        let rows: String = section.keys().map(row).collect();
        format!("\n## {}\n\n| Key | Value | Default | Meaning |\n|---|---|---|---|\n{rows}", section.name)
    };
    let start = "# Keys of the project file\n\nMade by `ashore reference project`. The [reference](project-file.md) has the file's syntax.";
    format!("{start}\n{}", String::from_iter(all_sections().into_iter().map(table)))
}

/// The JSON Schema of a value. Any value may be null or come from a variable, and a word may have any letter case.
fn shape(kind: &Kind) -> Value {
    let any_case = |word: &&str| String::from_iter(word.chars().map(|c| format!("[{c}{}]", c.to_ascii_uppercase())));
    let spelt = |words: &[&str]| format!("\\$\\{{|^({})$", Vec::from_iter(words.iter().map(any_case)).join("|"));
    match kind {
        Kind::Json => json!({}),
        Kind::Text => json!({"type": ["string", "number", "boolean", "null"]}),
        Kind::Boolean => json!({"type": ["boolean", "string", "null"], "pattern": spelt(&["true", "false"])}),
        Kind::Number => json!({"type": ["integer", "string", "null"], "pattern": "\\$\\{|^[0-9]+$"}),
        Kind::Word(words) => json!({"anyOf": [{"enum": words}, {"type": ["string", "null"], "pattern": spelt(words)}]}),
        Kind::Block(section) => json!({"$ref": format!("#/definitions/{}", anchor(section))}),
        Kind::List(inner) => json!({"anyOf": [{"type": "array", "items": shape(inner)}, shape(inner)]}),
        Kind::Map(inner) => json!({"type": ["object", "null"], "additionalProperties": shape(inner)}),
        Kind::Either(first, second) => json!({"anyOf": [shape(first), shape(second)]}),
    }
}

/// Strips the links from Markdown, since an editor cannot follow links into the manual.
fn plain(markdown: &str) -> String {
    let mut pieces = markdown.split("](");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, piece| text + piece.split_once(')').map_or(piece, |it| it.1)).replace('[', "")
}

pub fn schema() -> String {
    let property = |key: &Key| {
        let default = if key.default.is_empty() { String::new() } else { format!(". Default: {}", key.default) };
        let mut own =
            if let Kind::Block(_) = key.kind { json!({"allOf": [shape(&key.kind)]}) } else { shape(&key.kind) };
        own["description"] = plain(&format!("{}{default}", key.meaning())).into();
        (key.name.to_owned(), own)
    };
    let definition = |section: &Section| {
        let properties = Map::from_iter(section.keys().map(property));
        (anchor(section), json!({"type": ["object", "null"], "additionalProperties": false, "properties": properties}))
    };
    let whole = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "An ashore project",
        "allOf": [shape(&Kind::Block(&PROJECT))],
        "definitions": Map::from_iter(all_sections().into_iter().map(definition)),
    });
    format!("{whole:#}\n")
}
