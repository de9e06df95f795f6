//! The commands that get past a refusal, and whether the user has already given one.

use ashore_core::names::stable_hash;

use super::Request;
use crate::options::{Interface, RunOptions};

/// What the user has allowed for this run.
#[derive(Debug, Clone, Copy, Default)]
pub struct Consent {
    pub keeps_state: bool,
    pub drops_history: bool,
    pub duplicates: bool,
    pub empty: bool,
}

/// How the user started the run, so that a hint can show the command to run next.
#[derive(Debug, Clone, Default)]
pub struct Command {
    pub interface: Interface,
    /// The flags that choose the project and its tables, each after a space.
    place: String,
    /// The flags that only `run` takes, each after a space.
    run: String,
    /// The flags of the ways out that this run already has.
    taken: Vec<&'static str>,
    pub has_range: bool,
    /// For a child table, the name of its root's model.
    pub root: Option<String>,
}

/// Quotes `word`, if needed, so that a POSIX shell reads it as one word.
fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-./:+=,@".contains(c);
    match !word.is_empty() && word.chars().all(is_plain) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

impl Command {
    pub fn new(options: &RunOptions) -> Self {
        let flags = |valued: &[(&str, Option<&String>)], plain: &[(&str, bool)]| {
            let valued = valued.iter().filter_map(|(flag, value)| {
                value.filter(|value| !value.is_empty()).map(|value| format!(" {flag} {}", quoted(value)))
            });
            String::from_iter(valued.chain(plain.iter().filter(|it| it.1).map(|(flag, _)| format!(" {flag}"))))
        };
        let project = if let Interface::Project(path) = &options.interface { path.as_ref() } else { None };
        let place = [
            ("-p", project),
            ("--schema-suffix", options.schema_suffix.as_ref()),
            ("--table-suffix", options.table_suffix.as_ref()),
        ];
        let range = [("--since", options.since.as_ref()), ("--until", options.until.as_ref())];
        let ways_out = [
            ("--full-refresh", options.full_refresh),
            ("--drop-history", options.drop_history),
            ("--keep-state", options.keep_state),
            ("--allow-duplicates", options.allow_duplicates),
            ("--allow-empty", options.allow_empty),
        ];
        Self {
            root: None,
            taken: ways_out.into_iter().filter_map(|(flag, is_taken)| is_taken.then_some(flag)).collect(),
            interface: options.interface.clone(),
            place: flags(&place, &[("--production", options.production)]),
            run: flags(&range, &[("--latest", options.latest), ("--defer", options.defer)]),
            has_range: options.has_range(),
        }
    }
}

/// The hash that a refusal prints for `keep_state`.
pub fn change_hash(change: &impl std::fmt::Debug) -> String {
    format!("{:012x}", stable_hash(&format!("{change:?}")) >> 16)
}

impl Request<'_> {
    /// The command for another verb on this model.
    pub fn command(&self, verb: &str, flags: &str) -> String {
        let own = if verb == "run" { &*self.command.run } else { "" };
        let name = self.command.root.as_ref().unwrap_or(&self.model.name);
        let line = format!("ashore {verb} {}{}{own} {flags}", quoted(name), self.command.place);
        format!("`{}`", line.trim_end())
    }

    /// Describes how to repeat this run with more flags.
    pub fn again_with(&self, flags: &str) -> String {
        let taken = &self.command.taken;
        let new = Vec::from_iter(flags.split(' ').filter(|flag| !taken.contains(flag)));
        let flags = if new.is_empty() { flags.to_owned() } else { new.join(" ") };
        match self.command.interface {
            Interface::Project(_) => self.command("run", &[&taken[..], &new].concat().join(" ")),
            Interface::Load { .. } => format!("the same command with `{flags}`"),
            Interface::Python => {
                let argument = |flag: &str| format!("{}=True", flag.trim_start_matches('-').replace('-', "_"));
                format!("the same call with `{}`", Vec::from_iter(flags.split(' ').map(argument)).join(", "))
            }
        }
    }

    /// Describes how to repeat this run with `flag`. In a project, it also offers the equivalent `key`.
    pub fn flag_or_key(&self, flag: &str, key: &str) -> String {
        match self.command.interface {
            Interface::Project(_) => format!("{}, or set `{key}` in the model", self.again_with(flag)),
            _ => self.again_with(flag),
        }
    }

    /// Describes how to change a setting that has a flag only in `ashore load`, and a key elsewhere.
    pub fn setting(&self, flag: &str, key: &str) -> String {
        match self.command.interface {
            Interface::Load { .. } => self.again_with(flag),
            _ => format!("set `{key}` in the model"),
        }
    }

    /// Describes how to do a full refresh. `Job::advise` completes the text, since only a look at the table and the
    /// files shows whether history would be lost.
    pub fn refresh(&self) -> String {
        self.again_with("--full-refresh")
    }

    /// Describes how to drop the table and load it again. A full refresh is not enough if the table's keys must change,
    /// or if other models load the table too.
    pub fn rebuild(&self) -> String {
        match self.command.interface {
            Interface::Project(_) => format!("{} and then {}", self.command("drop", "--yes"), self.command("run", "")),
            _ => "drop the table, and do the same again".to_owned(),
        }
    }

    pub fn keep_state(&self, hash: &str) -> String {
        self.flag_or_key("--keep-state", &format!("keep_state: {hash}"))
    }

    pub fn accepts(&self, hash: &str) -> bool {
        self.consent.keeps_state || self.model.keep_state.iter().any(|own| own == hash)
    }

    pub fn allow_duplicates(&self) -> String {
        self.flag_or_key("--allow-duplicates", "target.allow_duplicates: true")
    }

    pub fn allows_duplicates(&self) -> bool {
        self.consent.duplicates || self.model.target.allow_duplicates
    }

    pub fn allows_empty(&self) -> bool {
        self.consent.empty || self.model.target.allow_empty
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_stays_one_word() {
        assert_eq!(super::quoted("sales.orders"), "sales.orders");
        assert_eq!(super::quoted("it's; $(x)"), r"'it'\''s; $(x)'");
    }
}
