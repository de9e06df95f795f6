//! Options that are declared once.
//!
//! A field in `options!` is at once a field of a library struct, a key of the project file, a row of the key
//! reference and of the JSON Schema, and, if it asks for one, a flag of `ashore load`. Its doc comment serves them all.

use std::num::NonZeroUsize;

use crate::{Error, Result};

/// The keys of one kind of block in the project file.
pub struct Section {
    pub name: &'static str,
    /// Includes an entry with an empty name for each field that is not a key.
    pub entries: &'static [Key],
}

impl Section {
    pub fn keys(&self) -> impl Iterator<Item = &'static Key> + use<> {
        self.entries.iter().filter(|key| !key.name.is_empty())
    }

    pub fn names(&self) -> Vec<&'static str> {
        self.keys().map(|key| key.name).collect()
    }
}

#[derive(Clone, Copy)]
pub enum Kind {
    /// Any JSON value.
    Json,
    Text,
    Boolean,
    Number,
    Word(&'static [&'static str]),
    Block(&'static Section),
    /// One item may stand without brackets.
    List(&'static Kind),
    /// A map whose keys the user chooses.
    Map(&'static Kind),
    Either(&'static Kind, &'static Kind),
}

pub const TEXTS: Kind = Kind::List(&Kind::Text);

/// Checks a value, given as its text or the texts of its items.
type Check = fn(&[String]) -> Result<()>;

#[derive(Clone, Copy)]
pub struct Key {
    pub name: &'static str,
    pub kind: Kind,
    /// In Markdown, like `about`.
    pub default: &'static str,
    pub about: &'static str,
    /// A link from the key reference to the page that says more.
    pub see: &'static str,
    /// For a number, what an error says was expected.
    pub expects: &'static str,
    /// Set if `Options::set` can take the value. Other keys are read by code of their own.
    pub check: Option<Check>,
    pub flag: Option<Flag>,
}

/// How a key is written as a flag of `ashore load`.
#[derive(Clone, Copy)]
pub struct Flag {
    /// Empty for the key's name with hyphens.
    pub name: &'static str,
    /// What the help calls its value. Empty if it takes none.
    pub value: &'static str,
    /// Whether it means `true` without a value.
    pub may_be_bare: bool,
    /// Whether the value may start with a hyphen, and keeps the spaces around its items.
    pub is_verbatim: bool,
    /// The id of an argument that the flag requires, or empty.
    pub requires: &'static str,
    /// The id of an argument that the flag conflicts with, or empty.
    pub excludes: &'static str,
}

pub const fn flag(value: &'static str) -> Flag {
    Flag { name: "", value, may_be_bare: false, is_verbatim: false, requires: "", excludes: "" }
}

/// A key that `Options::set` does not handle, and that has its own parsing code.
pub const fn key(name: &'static str, kind: Kind, default: &'static str, about: &'static str) -> Key {
    Key { name, kind, default, about, see: "", expects: "", check: None, flag: None }
}

impl Key {
    /// The key of a field of this type.
    pub const fn of<T: OptionValue>(name: &'static str, default: &'static str, about: &'static str) -> Self {
        Self { check: Some(|texts| T::parse(texts).map(drop)), ..key(name, T::KIND, default, about) }
    }

    pub const fn kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    pub const fn see(self, see: &'static str) -> Self {
        Self { see, ..self }
    }

    pub const fn expects(self, expects: &'static str) -> Self {
        Self { expects, ..self }
    }

    pub const fn flag(self, flag: Flag) -> Self {
        Self { flag: Some(flag), ..self }
    }

    /// The key's description, without a final full stop.
    pub fn meaning(&self) -> &'static str {
        self.about.trim().trim_end_matches('.')
    }

    /// Fails unless these texts are a value of the key.
    pub fn validate(&self, texts: &[String]) -> Result<()> {
        match self.check.map_or(Ok(()), |check| check(texts)) {
            Err(_) if !self.expects.is_empty() => Err(Error::usage(format!("expected {}", self.expects))),
            result => result,
        }
    }
}

/// A type that an option can have.
pub trait OptionValue: Sized {
    const KIND: Kind;

    /// A list gets the text of each item, and any other type gets one text.
    fn parse(texts: &[String]) -> Result<Self>;

    /// What `null` in the project file stands for. `None` leaves the default.
    fn null() -> Option<Self> {
        None
    }
}

impl OptionValue for String {
    const KIND: Kind = Kind::Text;

    fn parse(texts: &[String]) -> Result<Self> {
        Ok(texts.concat())
    }
}

impl OptionValue for Vec<String> {
    const KIND: Kind = TEXTS;

    fn parse(texts: &[String]) -> Result<Self> {
        Ok(texts.to_vec())
    }
}

impl OptionValue for bool {
    const KIND: Kind = Kind::Boolean;

    fn parse(texts: &[String]) -> Result<Self> {
        texts.concat().to_ascii_lowercase().parse().map_err(|_| Error::usage("expected true or false"))
    }
}

impl<T: OptionValue> OptionValue for Option<T> {
    const KIND: Kind = T::KIND;

    fn parse(texts: &[String]) -> Result<Self> {
        T::parse(texts).map(Some)
    }

    fn null() -> Option<Self> {
        Some(None)
    }
}

macro_rules! numbers {
    ($($ty:ty),*) => {$(
        impl OptionValue for $ty {
            const KIND: Kind = Kind::Number;

            fn parse(texts: &[String]) -> Result<Self> {
                texts.concat().parse().map_err(|_| Error::usage("expected a number"))
            }
        }
    )*};
}

numbers!(u16, u32, u64, NonZeroUsize);

/// A struct that `options!` has declared.
pub trait Options {
    const KEYS: Section;

    /// Sets a field whose key has a `check`. `None` stands for `null`.
    fn set(&mut self, name: &str, texts: Option<&[String]>) -> Result<()>;
}

/// Declares a struct of options. Each field ends in one of these:
///
/// - `=> key`: a key of the field's name, whose type is an [`OptionValue`];
/// - `=> custom`: the same, but read by code of its own, and with its `.kind(..)`;
/// - `=> hidden`: no key, and hidden from the library's documentation.
///
/// Then come `default "TEXT"`, and any of `Key`'s methods. `also` lists keys that have no field.
macro_rules! options {
    (
        $(#[$attribute:meta])*
        pub struct $name:ident as $title:literal $(also [$($extra:expr),* $(,)?])? {$(
            $(#[doc = $doc:literal])*
            $(#[doc($hidden:ident)])?
            pub $field:ident: $ty:ty => $how:ident $(default $default:literal)? $(.$method:ident($argument:expr))*,
        )*}
    ) => {
        $(#[$attribute])*
        pub struct $name {$(
            $(#[doc = $doc])*
            $(#[doc = concat!("\n\nDefault: ", $default, ".")])?
            $(#[doc($hidden)])?
            pub $field: $ty,
        )*}

        #[doc(hidden)]
        impl $crate::options::Options for $name {
            const KEYS: $crate::options::Section = $crate::options::Section {
                name: $title,
                entries: &[
                    $($crate::options::options!(@$how stringify!($field), $ty, concat!($($default)?), concat!($($doc),*))
                        $(.$method($argument))*,)*
                    $($($extra,)*)?
                ],
            };

            fn set(&mut self, name: &str, texts: Option<&[String]>) -> $crate::Result<()> {
                $($crate::options::options!(@set $how, name == stringify!($field), self.$field, texts);)*
                Err($crate::Error::internal(format!("{name} is no plain option")))
            }
        }
    };
    (@key $name:expr, $ty:ty, $default:expr, $doc:expr) => { $crate::options::Key::of::<$ty>($name, $default, $doc) };
    (@custom $name:expr, $ty:ty, $default:expr, $doc:expr) => {
        $crate::options::key($name, $crate::options::Kind::Text, $default, $doc)
    };
    (@hidden $($rest:tt)*) => { $crate::options::key("", $crate::options::Kind::Text, "", "") };
    (@set key, $is_meant:expr, $field:expr, $texts:expr) => {
        if $is_meant {
            let value = $texts.map($crate::options::OptionValue::parse).transpose()?;
            if let Some(value) = value.or_else($crate::options::OptionValue::null) {
                $field = value;
            }
            return Ok(());
        }
    };
    (@set $($rest:tt)*) => {};
}

pub(crate) use options;
