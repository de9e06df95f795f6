//! The commands that get out of a refusal, and whether the user has given one.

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

/// How the run was asked for.
#[derive(Debug, Clone, Default)]
pub struct Command {
    pub interface: Interface,
    /// The flags that choose the project and its tables, each after a space.
    place: String,
    /// Those that only `run` takes.
    run: String,
    /// The ways out that it has taken already.
    taken: Vec<&'static str>,
    pub has_range: bool,
}

/// As one word of a POSIX shell.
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
            taken: ways_out.into_iter().filter_map(|(flag, is_taken)| is_taken.then_some(flag)).collect(),
            interface: options.interface.clone(),
            place: flags(&place, &[("--production", options.production)]),
            run: flags(&range, &[("--latest", options.latest), ("--defer", options.defer)]),
            has_range: options.has_range(),
        }
    }
}

/// What a refusal prints for `keep_state`.
pub fn change_hash(change: &impl std::fmt::Debug) -> String {
    format!("{:012x}", stable_hash(&format!("{change:?}")) >> 16)
}

impl Request<'_> {
    /// The command for another verb on this model.
    pub fn command(&self, verb: &str, flags: &str) -> String {
        let own = if verb == "run" { &*self.command.run } else { "" };
        let line = format!("ashore {verb} {}{}{own} {flags}", quoted(&self.model.name), self.command.place);
        format!("`{}`", line.trim_end())
    }

    /// This run again, with more flags.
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

    /// A flag of this run, and in a project the key that stands for it.
    pub fn flag_or_key(&self, flag: &str, key: &str) -> String {
        match self.command.interface {
            Interface::Project(_) => format!("{}, or set `{key}` in the model", self.again_with(flag)),
            _ => self.again_with(flag),
        }
    }

    /// A setting that only `ashore load` has a flag for.
    pub fn setting(&self, flag: &str, key: &str) -> String {
        match self.command.interface {
            Interface::Load { .. } => self.again_with(flag),
            _ => format!("set `{key}` in the model"),
        }
    }

    /// `Job::advise` completes it, since only a look at the table and the files shows whether history is at stake.
    pub fn refresh(&self) -> String {
        self.again_with("--full-refresh")
    }

    /// For a table that a refresh cannot mend, since it keeps the table's keys or others load it too.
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
