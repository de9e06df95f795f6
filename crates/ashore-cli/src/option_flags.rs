//! The flags of `ashore load` that are declared with the options which they set.

use std::marker::PhantomData;

use ashore::Result;
use ashore_core::options::{Flag, Key, Kind, Options};
use clap::{Arg, ArgAction, ArgGroup, ArgMatches, Args, Command, FromArgMatches};

/// The flags that were given for one options struct. They form an argument group named after the struct's section.
pub struct OptionFlags<T> {
    given: Vec<(&'static str, Vec<String>)>,
    options: PhantomData<T>,
}

fn flags<T: Options>() -> impl Iterator<Item = (&'static Key, Flag)> {
    T::KEYS.keys().filter_map(|key| Some((key, key.flag?)))
}

fn help(key: &Key, flag: Flag) -> String {
    let mut help = key.meaning().to_owned();
    if let Kind::Word(words) = key.kind {
        help += &format!(" [{}]", words.join(", "));
    }
    if !key.default.is_empty() && !flag.value.is_empty() {
        help += &format!(" [default: {}]", key.default);
    }
    help.replace('`', "")
}

fn argument(key: &'static Key, flag: Flag) -> Arg {
    let long = if flag.name.is_empty() { key.name.replace('_', "-") } else { flag.name.to_owned() };
    let mut argument = Arg::new(key.name).long(&*long.leak()).help(help(key, flag));
    if !flag.requires.is_empty() {
        argument = argument.requires(flag.requires);
    }
    if !flag.excludes.is_empty() {
        argument = argument.conflicts_with(flag.excludes);
    }
    if flag.value.is_empty() {
        return argument.action(ArgAction::SetTrue);
    }
    if flag.may_be_bare {
        argument = argument.num_args(0..=1).default_missing_value("true");
    }
    let is_list = matches!(key.kind, Kind::List(_));
    if is_list {
        argument = argument.action(ArgAction::Append).value_delimiter(',');
    }
    let parse = move |text: &str| {
        let text = if is_list && !flag.is_verbatim { text.trim() } else { text }.to_owned();
        key.validate(std::slice::from_ref(&text)).map(|()| text)
    };
    argument.value_name(flag.value).allow_hyphen_values(flag.is_verbatim).value_parser(parse)
}

impl<T: Options> OptionFlags<T> {
    /// Whether any flag is on the command line. One that takes no value is `false` if it is not.
    pub fn is_given(&self) -> bool {
        let is_switch = |name: &str| flags::<T>().any(|(key, flag)| key.name == name && flag.value.is_empty());
        self.given.iter().any(|(name, texts)| !is_switch(name) || texts != &["false"])
    }

    pub fn apply(&self, options: &mut T) -> Result<()> {
        self.given.iter().try_for_each(|(name, texts)| options.set(name, Some(texts)))
    }
}

impl<T: Options> Args for OptionFlags<T> {
    fn augment_args(command: Command) -> Command {
        let group = ArgGroup::new(T::KEYS.name).multiple(true).args(flags::<T>().map(|(key, _)| key.name));
        command.args(flags::<T>().map(|(key, flag)| argument(key, flag))).group(group)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<T: Options> FromArgMatches for OptionFlags<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = Vec::new();
        for (key, flag) in flags::<T>() {
            if flag.value.is_empty() {
                given.push((key.name, vec![matches.get_flag(key.name).to_string()]));
            } else if let Some(texts) = matches.get_many::<String>(key.name) {
                given.push((key.name, texts.cloned().collect()));
            }
        }
        Ok(Self { given, options: PhantomData })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
