//! Words for true, for false, and for a value that is missing.

/// True and false in English, as Postgres exports them, and as Excel does in other languages.
const PAIRS: [[&str; 2]; 11] = [
    ["true", "false"],
    ["yes", "no"],
    ["t", "f"],
    ["y", "n"],
    ["wahr", "falsch"],
    ["vrai", "faux"],
    ["verdadero", "falso"],
    ["verdadeiro", "falso"],
    ["vero", "falso"],
    ["waar", "onwaar"],
    ["sant", "falskt"],
];

/// A bit for each position that the word has in the flattened `PAIRS`. Zero if it is not a boolean word.
pub fn truth_bits(text: &str) -> u32 {
    let words = PAIRS.as_flattened().iter().enumerate();
    words.filter(|(_, word)| text.eq_ignore_ascii_case(word)).fold(0, |bits, (at, _)| bits | 1 << at)
}

pub fn truth(text: &str) -> Option<bool> {
    Some(truth_bits(text)).filter(|bits| *bits != 0).map(|bits| bits.trailing_zeros() % 2 == 0)
}

/// Whether a column with these words (as from `truth_bits`) is boolean. `NO` alone may be Norway, and `F` female, so a
/// word other than `true` and `false` counts only together with its opposite.
pub fn are_booleans(bits: u32) -> bool {
    let whole_pairs = (0..PAIRS.len()).map(|pair| 3 << (2 * pair)).filter(|both| bits & both == *both);
    let falso = if whole_pairs.clone().any(|both| both & truth_bits("falso") != 0) { truth_bits("falso") } else { 0 };
    bits & !whole_pairs.fold(3 | falso, |all, both| all | both) == 0
}

/// Whether the text is a word for a missing number, date or boolean.
pub fn is_missing(text: &str) -> bool {
    text == r"\N" || ["na", "n/a", "#n/a", "null"].iter().any(|word| text.eq_ignore_ascii_case(word))
}
