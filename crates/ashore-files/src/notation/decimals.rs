//! Decimals that may be codes. As versions, `3.1` and `3.10` are two values, and as numbers they are one.

use std::collections::HashMap;

use ashore_core::state::Places;

/// How many different values are remembered, in all of a file's columns together.
const REMEMBERED: usize = 1 << 21;

/// The decimal places of a value such as `3.10`. `None` for a whole number, even one with zeros after its point.
#[inline]
pub fn places(text: &str) -> Option<Places> {
    let bytes = text.as_bytes();
    let point = bytes.iter().rposition(|byte| !byte.is_ascii_digit()).filter(|at| bytes[*at] == b'.')?;
    let fraction = &bytes[point + 1..];
    let own = Places { fewest: fraction.len(), most: fraction.len(), is_padded: fraction.ends_with(b"0") };
    fraction.iter().any(|digit| *digit != b'0').then_some(own)
}

/// How a column writes its decimals.
#[derive(Debug, Clone, Default)]
pub struct Decimals {
    places: Option<Places>,
    /// Each short value, in ten-thousandths, with its number of places.
    seen: HashMap<i64, usize>,
    /// A value that has had two spellings, with the places of both.
    clash: Option<(i64, [usize; 2])>,
}

impl Decimals {
    pub fn see(&mut self, text: &str) {
        let Some(own) = places(text) else { return };
        self.places = Some(self.places.map_or(own, |places| places.merge(own)));
        // No code is longer, and a float holds these exactly enough.
        if own.most <= 4
            && text.len() <= 12
            && let Ok(value) = text.parse::<f64>()
        {
            self.add((value * 10_000.0).round() as i64, own.most, usize::MAX);
        }
    }

    fn add(&mut self, value: i64, places: usize, room: usize) {
        match self.seen.get(&value) {
            Some(&other) if other != places => self.clash = self.clash.or(Some((value, [other, places]))),
            None if self.seen.len() < room => {
                self.seen.insert(value, places);
            }
            _ => {}
        }
    }

    /// Merges in the decimals of later values. `columns` is the number of columns in the file.
    pub fn merge(&mut self, other: Self, columns: usize) {
        self.places = [self.places, other.places].into_iter().flatten().reduce(Places::merge);
        self.clash = self.clash.or(other.clash);
        let mut values = Vec::from_iter(other.seen);
        // Which values fit under the limit must not depend on the order of a hash map.
        values.sort_unstable();
        for (value, places) in values {
            self.add(value, places, (REMEMBERED / columns.max(1)).min(1 << 16));
        }
    }

    /// The reason why a new column must be text, or `None` if it can be numeric. For a key, it is enough that one
    /// number could have two spellings.
    pub fn why_text(&self, is_key: bool) -> Option<String> {
        if let Some((value, places)) = self.clash {
            let [one, other] = places.map(|places| format!("{:.places$}", value as f64 / 10_000.0));
            return Some(format!("it has both {one} and {other}, which may be two codes"));
        }
        let is_mixed = is_key && self.places.is_some_and(Places::is_mixed);
        is_mixed.then(|| "it is a key whose last zeros may count, as in the version 3.10".to_owned())
    }
}
