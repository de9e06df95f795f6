//! Splits SQL of any dialect into tokens, so that comments, layout and letter case do not count as changes.

/// What starts a comment or a quoted token, and what ends it.
const ENCLOSED: [(&str, &str); 7] =
    [("--", "\n"), ("/*", "*/"), ("'", "'"), ("\"", "\""), ("`", "`"), ("$$", "$$"), ("{{", "}}")];

/// `table` maps the model named in a `ref` to its table.
pub fn tokens(mut sql: &str, table: &dyn Fn(&str) -> String) -> Vec<String> {
    let mut tokens = Vec::new();
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    while let Some(first) = sql.chars().next() {
        let enclosed = ENCLOSED.into_iter().find(|(start, _)| sql.starts_with(start));
        let length = match enclosed {
            Some((start, end)) => sql[start.len()..].find(end).map_or(sql.len(), |at| start.len() + at + end.len()),
            None if is_word(first) => sql.find(|c| !is_word(c)).unwrap_or(sql.len()),
            None => first.len_utf8(),
        };
        let (token, rest) = sql.split_at(length);
        tokens.extend(match enclosed {
            Some(("--" | "/*", _)) => None,
            Some(("{{", _)) => Some(token.split(['\'', '"']).nth(1).map_or_else(|| token.replace(' ', ""), table)),
            Some(_) => Some(token.to_owned()),
            None => (!first.is_whitespace() && first != ';').then(|| token.to_lowercase()),
        });
        sql = rest;
    }
    tokens
}

/// Whether a row of the query's result may depend on several rows of its tables, as in an aggregate.
pub fn summarises(sql: &str) -> bool {
    let words = ["group", "distinct", "over", "limit", "top", "count", "sum", "avg", "min", "max"];
    tokens(sql, &str::to_owned).iter().any(|token| words.contains(&&**token))
}

/// Splits a query into its tokens without the select lists, and the items of those lists, each with its position. A
/// list stays in the query if adding an item to it could change which rows the query returns.
pub fn without_columns(tokens: &[String]) -> (Vec<String>, Vec<String>) {
    let follows_by = |is_it: fn(&str) -> bool| tokens.windows(2).any(|pair| pair[0] == "by" && is_it(&pair[1]));
    let has_sets = tokens.iter().any(|token| ["union", "except", "intersect"].contains(&&**token));
    if has_sets || follows_by(|token| token == "all") {
        return (tokens.to_vec(), Vec::new());
    }
    let has_ordinals = follows_by(|token| token.parse::<u32>().is_ok());
    let mut rest = Vec::new();
    let mut items = Vec::new();
    let mut at = 0;
    while let Some(token) = tokens.get(at) {
        rest.push(token.clone());
        at += 1;
        if token == "select" && tokens.get(at).is_some_and(|next| next != "distinct") {
            for (position, item) in select_list(&tokens[at..]).into_iter().enumerate() {
                let position = if has_ordinals { position } else { 0 };
                items.push(format!("{} {position} {}", rest.len(), item.join(" ")));
                at += item.len();
                at += usize::from(tokens.get(at).is_some_and(|next| next == ","));
            }
        }
    }
    (rest, items)
}

fn select_list(tokens: &[String]) -> Vec<&[String]> {
    let mut items = Vec::new();
    let mut start = 0;
    let mut depth = 0;
    let mut end = tokens.len();
    for (at, token) in tokens.iter().enumerate() {
        match &**token {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" if depth > 0 => depth -= 1,
            "," if depth == 0 => {
                items.push(&tokens[start..at]);
                start = at + 1;
            }
            "from" if at > 0 && tokens[at - 1] == "distinct" => {}
            ")" | "from" | "where" if depth == 0 => {
                end = at;
                break;
            }
            _ => {}
        }
    }
    items.push(&tokens[start..end]);
    items
}

#[cfg(test)]
mod tests {
    use super::*;

    fn only_adds_columns(old: &str, new: &str) -> bool {
        let [old, new] = [old, new].map(|sql| without_columns(&tokens(sql, &str::to_owned)));
        old.0 == new.0 && old.1.iter().all(|item| new.1.contains(item))
    }

    #[test]
    fn comments_layout_and_added_columns_are_no_change() {
        for (old, new) in [
            ("select a,b from t where a>1", "-- why\nSELECT a, /* b, */ b\n  FROM t\n WHERE a > 1;"),
            ("select a from {{ref('t')}}", "select c, a, f(a, b) as d from {{ ref(\"t\") }}"),
            ("with x as (select a from t) select a from x", "with x as (select a, b from t) select a, b from x"),
            ("select a, sum(b) from t group by 1", "select a, sum(b), max(c) from t group by 1"),
            ("select a is distinct from b from t", "select a is distinct from b, c from t"),
        ] {
            assert!(only_adds_columns(old, new), "{new}");
        }
    }

    #[test]
    fn other_rows_or_values_are_a_change() {
        for (old, new) in [
            ("select a from t where a > 1", "select a from t"),
            ("select a * 2 as b from t", "select a * 3 as b from t"),
            ("select a, b from t", "select a from t"),
            ("select a from t where b = 'x -- y'", "select a from t where b = 'X -- y'"),
            ("select distinct a from t", "select distinct a, b from t"),
            ("select a, sum(b) from t group by 1", "select c, a, sum(b) from t group by 1"),
            ("select a, sum(b) from t group by all", "select a, sum(b), c from t group by all"),
            ("select a, b from t union all select a, b from u", "select a, b from t union all select b, a from u"),
        ] {
            assert!(!only_adds_columns(old, new), "{new}");
        }
    }
}
