//! Aliases for columns whose names differ only in a symbol, such as `3P` and `3P%`, since name cleaning drops symbols.

use std::collections::{BTreeMap, HashMap};

use ashore_core::names::{Naming, clean};

/// The word that replaces each symbol. Existing tables have these words in their column names.
const SYMBOLS: [(char, &str); 15] = [
    ('%', "pct"),
    ('@', "at"),
    ('#', "num"),
    ('$', "dollar"),
    ('€', "euro"),
    ('£', "pound"),
    ('+', "plus"),
    ('&', "and"),
    ('<', "lt"),
    ('>', "gt"),
    ('=', "eq"),
    ('*', "star"),
    ('?', "question"),
    ('/', "per"),
    ('°', "deg"),
];

/// The name with a word in place of each symbol. `None` if the name has no symbol.
fn spelt_out(name: &str) -> Option<String> {
    let word = |c: char| SYMBOLS.iter().find(|(symbol, _)| *symbol == c).map(|(_, word)| format!(" {word} "));
    let spelt = || name.chars().map(|c| word(c).unwrap_or_else(|| c.to_string())).collect();
    name.chars().any(|c| word(c).is_some()).then(spelt)
}

/// Returns an alias for each of one file's column names that needs one.
///
/// `known` maps each name with a symbol to the name it has been loaded under, and this file's names are added to it. A
/// name therefore keeps its column, whichever other names the next file has.
pub fn assign(names: &[&str], naming: Naming, known: &mut BTreeMap<String, String>) -> BTreeMap<String, String> {
    let mut groups = HashMap::<_, Vec<&str>>::new();
    for &name in names.iter().filter(|name| known.get(**name).is_none_or(|alias| alias == **name)) {
        groups.entry(clean(name, naming)).or_default().push(name);
    }
    for group in groups.into_values().filter(|group| group.len() > 1) {
        let loaded = group.iter().filter(|name| known.contains_key(**name)).min();
        let plain = Vec::from_iter(group.iter().filter(|name| spelt_out(name).is_none()));
        // Names that differ only in letter case and spaces may be the same column. The user must decide that.
        if plain.len() > 1 {
            continue;
        }
        let keeper = loaded.or(plain.first().copied());
        for name in group.iter().filter(|name| Some(*name) != keeper) {
            known.insert((*name).to_owned(), spelt_out(name).unwrap_or_else(|| format!("{name} 2")));
        }
    }
    // `Amount €` is a different column from an earlier file's `Amount $`, while `Amount ($)` is the same one.
    let words = |name: &str| spelt_out(name).map(|spelt| clean(&spelt, naming));
    let unknown = Vec::from_iter(names.iter().filter(|name| !known.contains_key(**name) && spelt_out(name).is_some()));
    if !unknown.is_empty() {
        let plain = known.iter().filter(|(name, alias)| name == alias);
        let loaded: HashMap<_, _> = plain.map(|(name, _)| (clean(name, naming), words(name))).collect();
        for name in unknown {
            if loaded.get(&clean(name, naming)).is_some_and(|other| *other != words(name)) {
                known.extend(spelt_out(name).map(|alias| ((*name).to_owned(), alias)));
            }
        }
    }
    let mut aliases = BTreeMap::new();
    for &name in names {
        match known.get(name) {
            Some(alias) if alias != name => {
                aliases.insert(name.to_owned(), alias.clone());
            }
            None if spelt_out(name).is_some() => {
                known.insert(name.to_owned(), name.to_owned());
            }
            _ => {}
        }
    }
    aliases
}

#[cfg(test)]
mod tests {
    use ashore_core::model::ColumnNames;

    use super::*;

    /// The cleaned names of each file, when they are loaded one after another.
    fn loaded(files: &[&str]) -> Vec<String> {
        let (naming, mut known) = (ColumnNames::Lower.into(), BTreeMap::new());
        let file = |header: &&str| {
            let names = Vec::from_iter(header.split(','));
            let aliases = assign(&names, naming, &mut known);
            let name = |name: &&str| clean(aliases.get(*name).map_or(name, String::as_str), naming);
            Vec::from_iter(names.iter().map(name)).join(",")
        };
        files.iter().map(file).collect()
    }

    #[test]
    fn a_name_keeps_its_column_in_any_company() {
        assert_eq!(loaded(&["3P,3P%", "3P%,3P", "3P%"]), ["_3p,_3p_pct", "_3p_pct,_3p", "_3p_pct"]);
        assert_eq!(loaded(&["@id", "id,@id", "id"]), ["id", "id_2,id", "id_2"]);
        assert_eq!(loaded(&["Amount $", "Amount €", "Amount ($)"]), ["amount", "amount_euro", "amount"]);
        assert_eq!(loaded(&["id", "@id,id"]), ["id", "at_id,id"]);
        assert_eq!(loaded(&["n#,n%,Growth %,a b,A_B"]), ["n_num,n_pct,growth,a_b,a_b"]);
    }
}
