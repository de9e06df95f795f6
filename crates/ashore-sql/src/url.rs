//! Takes a server's URL apart. A password may have any character in it but `?`, which must be percent-encoded.

use percent_encoding::percent_decode_str;

/// The parts of a URL. All except `hosts` are percent-decoded.
pub struct Url<'a> {
    pub user: String,
    pub password: String,
    pub hosts: &'a str,
    pub database: String,
    pub options: Vec<(String, String)>,
}

impl<'a> Url<'a> {
    /// An error says what is wrong, and repeats no part of the URL.
    pub fn parse(url: &'a str) -> Result<Self, &'static str> {
        let rest = url.split_once("://").ok_or("must have `//` after the colon")?.1;
        let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (user_info, address) = address.rsplit_once('@').unwrap_or(("", address));
        let (hosts, database) = address.split_once('/').unwrap_or((address, ""));
        let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));

        let mut options = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            // A `?` in a password puts the rest of the password here, so a key is accepted, and may be shown in a
            // message, only if it looks like an option's name.
            let is_name = |key: &str| key.bytes().all(|byte| byte.is_ascii_lowercase() || matches!(byte, b'_' | b'-'));
            let pair = pair.split_once('=').filter(|(key, _)| is_name(key));
            let (key, value) = pair.filter(|_| !query.contains('@') || address.contains('/')).ok_or("is malformed")?;
            options.push((key.to_owned(), decoded(value)));
        }
        Ok(Self { user: decoded(user), password: decoded(password), hosts, database: decoded(database), options })
    }
}

/// One host, which is the local one if none is given, and its port.
#[cfg(any(feature = "mssql", feature = "mysql"))]
pub fn host_and_port(hosts: &str, usual: u16) -> Result<(&str, u16), &'static str> {
    let (host, port) = match hosts.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
        Some((host, port)) => (host, port.parse().map_err(|_| "has a port that is not a number")?),
        None => (hosts, usual),
    };
    Ok((if host.is_empty() { "localhost" } else { host.trim_matches(['[', ']']) }, port))
}

/// The two parts of `SCHEME:FILE?OPTION=VALUE`, with the options decoded. `None` if one has no value.
#[cfg(feature = "adbc")]
pub fn file_and_options(url: &str) -> Option<(&str, Vec<(String, String)>)> {
    let rest = url.split_once(':').map(|(_, rest)| rest.strip_prefix("//").unwrap_or(rest))?;
    let (file, query) = rest.split_once('?').unwrap_or((rest, ""));
    let option = |pair: &str| pair.split_once('=').map(|(key, value)| (decoded(key), decoded(value)));
    Some((file, query.split('&').filter(|pair| !pair.is_empty()).map(option).collect::<Option<_>>()?))
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
