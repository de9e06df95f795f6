//! Options that are one of a few words.

/// Declares an enum that users spell as a word, in any letter case. The first word of a variant is its name.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $word:literal $(| $alias:literal)*,)+ }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name { $($(#[$about])* $variant,)+ }

        impl $name {
            #[doc(hidden)]
            pub const WORDS: &[&str] = &[$($word, $($alias,)*)+];
        }

        #[doc(hidden)]
        impl $crate::options::OptionValue for $name {
            const KIND: $crate::options::Kind = $crate::options::Kind::Word(Self::WORDS);

            fn parse(texts: &[String]) -> $crate::Result<Self> {
                texts.concat().parse()
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(match self { $(Self::$variant => $word,)+ })
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Error;

            fn from_str(word: &str) -> $crate::Result<Self> {
                match word.to_ascii_lowercase().as_str() {
                    $($word $(| $alias)* => Ok(Self::$variant),)+
                    _ => Err($crate::Error::usage(format!("expected one of {}", [$($word),+].join(", ")))),
                }
            }
        }
    };
}

pub(crate) use words;
