//! The connection strings of ADO.NET and ODBC, which the Azure portal hands out.

use std::collections::BTreeMap;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

/// Options that ashore ignores, since they configure another client's pool or behaviour.
const IGNORED_OPTIONS: [&str; 8] = [
    "driver",
    "persistsecurityinfo",
    "multipleactiveresultsets",
    "pooling",
    "applicationname",
    "commandtimeout",
    "connectretrycount",
    "connectretryinterval",
];

/// Options that ashore ignores when they have these values, since they ask for what it does anyway.
const DEFAULT_OPTIONS: [(&str, &str); 3] =
    [("integratedsecurity", "false"), ("multisubnetfailover", "false"), ("applicationintent", "readwrite")];

/// Parses the value at the start of the text, and returns it with the rest of the text. In a value in quotes or braces,
/// the closing character is escaped by doubling it. `None` if the value is malformed.
fn value(text: &str) -> Option<(String, &str)> {
    let Some(end) = text.chars().next().and_then(|start| "\"'{".find(start)).map(|at| ['"', '\'', '}'][at]) else {
        let (parsed, rest) = text.split_once(';').unwrap_or((text, ""));
        return Some((parsed.trim_end().to_owned(), rest));
    };
    let mut parsed = String::new();
    let mut rest = &text[1..];
    loop {
        let (piece, after) = rest.split_once(end)?;
        parsed.push_str(piece);
        match after.strip_prefix(end) {
            Some(after) => rest = after,
            None => {
                return Some((parsed, after.trim_start())).filter(|(_, rest)| rest.is_empty() || rest.starts_with(';'));
            }
        }
        parsed.push(end);
    }
}

/// Converts a connection string to an `mssql://` URL. `None` if it is malformed.
pub fn to_url(mut text: &str) -> Option<String> {
    let mut pairs = BTreeMap::new();
    while !text.trim_matches([';', ' ']).is_empty() {
        let (key, rest) = text.trim_start_matches([';', ' ']).split_once('=').filter(|(key, _)| !key.contains(';'))?;
        let (parsed, rest) = value(rest.trim_start())?;
        pairs.insert(key.to_lowercase().replace(' ', ""), parsed);
        text = rest;
    }
    pairs.retain(|key, value| {
        !IGNORED_OPTIONS.contains(&&**key) && !DEFAULT_OPTIONS.contains(&(key, &value.to_lowercase()))
    });
    let encoded = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
    let mut take = |keys: &[&str]| keys.iter().find_map(|key| pairs.remove(*key));
    let server = take(&["server", "datasource"])?.trim_start_matches("tcp:").replace(',', ":").replace(' ', "");
    let [user, password, database] = [["userid", "uid"], ["password", "pwd"], ["initialcatalog", "database"]]
        .map(|keys| encoded(&take(&keys).unwrap_or_default()));
    let option = |(key, value): (&String, &String)| {
        format!("{}={}", key.replace("connectiontimeout", "connecttimeout"), encoded(value))
    };
    Some(format!(
        "mssql://{user}:{password}@{server}/{database}?{}",
        Vec::from_iter(pairs.iter().map(option)).join("&")
    ))
}

#[cfg(test)]
mod tests {
    use super::to_url;

    #[test]
    fn a_password_keeps_every_character() {
        for (given, encoded) in
            [("abc=", "abc%3D"), ("a{b}'ä", "a%7Bb%7D%27%C3%A4"), (r#""a;""b""#, "a%3B%22b"), ("{a}};}", "a%7D%3B")]
        {
            let url = to_url(&format!("Server=tcp:h, 1;UID=u; Password={given} ;Integrated Security=False;"));
            assert_eq!(url.unwrap(), format!("mssql://u:{encoded}@h:1/?"));
        }
        assert_eq!([to_url("Server=h;Password='a'b"), to_url("Server=h;Password=a;b;Encrypt=no")], [None, None]);
    }
}
