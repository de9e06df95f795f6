//! `${VAR}`, `${VAR:-default}`, `${file:PATH}` and the secrets of a vault, inside a value. What they give is not expanded
//! again.

use std::path::Path;

use ashore_core::names::shown;
use ashore_core::secret::{Mask, mask, redact};
use ashore_core::{Cause, Error, ErrorKind, Result};
use ashore_store::vault;

fn insides(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices("${").filter_map(|(at, _)| Some(&text[at + 2..][..closing_brace(&text[at + 2..])?]))
}

fn name(inside: &str) -> &str {
    inside.split(":-").next().unwrap_or(inside)
}

/// The names of the variables that the text uses.
pub fn variables(text: &str) -> impl Iterator<Item = &str> {
    insides(text).map(name)
}

/// The secret values that the text expands to: those from files and vaults, from the `known` variables and from variables whose
/// names suggest a secret, and any value that contains a credential, as a URL may.
pub fn secrets(text: &str, folder: &Path, known: &[String]) -> Vec<String> {
    let words = ["file:", "aws:", "azure:", "pass", "pwd", "secret", "tok", "key", "cred", "url", "dsn"];
    let is_secret = |name: &str| {
        known.iter().any(|known| known == name) || words.iter().any(|word| name.to_ascii_lowercase().contains(word))
    };
    insides(text)
        .filter_map(|inside| Some((name(inside), lookup(inside, folder, &|name| std::env::var(name).ok()).ok()?)))
        .filter(|(name, value)| {
            value.len() >= 4 && (is_secret(name) || redact(value) != *value || value.starts_with("adbc:"))
        })
        .map(|(_, value)| value)
        .collect()
}

/// A mask for each variable and each file that the text uses.
pub fn masks(text: &str, folder: &Path) -> Vec<Mask> {
    let variable = |name: &str| std::env::var(name).ok();
    let one = |(at, _)| {
        let inside: &str = &text[at + 2..][..closing_brace(&text[at + 2..])?];
        let value = lookup(inside, folder, &variable).ok().filter(|value| !value.trim().is_empty())?;
        (!text[..at].ends_with('$')).then(|| mask(&expand(&text[..at], folder, &variable).unwrap_or_default(), &value))
    };
    text.match_indices("${").filter_map(one).collect()
}

/// The values of the variables that a URL has after its host.
pub fn values_below_host(text: &str, folder: &Path) -> Vec<String> {
    let variable = |name: &str| std::env::var(name).ok();
    let value = |(at, _)| {
        let before = expand(&text[..at], folder, &variable).ok()?;
        let inside = insides(&text[at..])
            .next()
            .filter(|_| before.split_once("://").is_some_and(|(_, rest)| rest.contains(['/', '?'])))?;
        lookup(inside, folder, &variable).ok()
    };
    text.match_indices("${").filter_map(value).collect()
}

pub fn expand(text: &str, folder: &Path, variable: &dyn Fn(&str) -> Option<String>) -> Result<String> {
    let mut out = String::new();
    let mut rest = text;
    while let Some(start) = rest.find("${") {
        let before = &rest[..start];
        let after = &rest[start + 2..];
        if let Some(before) = before.strip_suffix('$') {
            out.extend([before, "${"]);
            rest = after;
            continue;
        }
        let end = closing_brace(after).ok_or_else(malformed)?;
        out.extend([before, &lookup(&after[..end], folder, variable)?]);
        rest = &after[end + 1..];
    }
    Ok(out + rest)
}

fn unset(message: String) -> Error {
    Error::usage(message).because(Cause::Unset)
}

fn malformed() -> Error {
    Error::usage("`${` does not start a variable here").with_hint(
        "write ${VAR}, ${VAR:-default}, ${file:PATH}, ${aws:SECRET#KEY} or ${azure:VAULT/NAME}; $${ is a plain ${",
    )
}

/// The position of the `}` that closes a `${`. A default may nest variables, up to a depth that no real project
/// reaches.
fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 0;
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            b'{' if depth == 16 => return None,
            b'{' => depth += 1,
            b'}' if depth == 0 => return Some(at),
            b'}' => depth -= 1,
            _ => {}
        }
    }
    None
}

fn lookup(inside: &str, folder: &Path, variable: &dyn Fn(&str) -> Option<String>) -> Result<String> {
    if let Some(path) = inside.strip_prefix("file:") {
        let text = std::fs::read_to_string(folder.join(expand(path, folder, variable)?));
        let text = text.map_err(|error| unset(format!("cannot read {}: {error}", shown(path))))?;
        return Ok(text.trim_end_matches(['\r', '\n']).to_owned());
    }
    let vaults = [("aws:", vault::from_aws as fn(&str) -> _), ("azure:", vault::from_azure)];
    for (start, fetch) in vaults {
        if let Some(reference) = inside.strip_prefix(start).filter(|rest| !rest.starts_with('-')) {
            return fetch(&expand(reference, folder, variable)?).map_err(|error| {
                error
                    .context(format!("cannot read the secret {}", shown(reference)))
                    .with_kind(ErrorKind::Usage)
                    .because(Cause::Unset)
            });
        }
    }
    let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Err(malformed());
    }
    match (variable(name), default) {
        (Some(value), default) if !value.is_empty() || default.is_none() => Ok(value),
        (_, Some(default)) => expand(default, folder, variable),
        // The name is not shown: text that does not look like a variable's name may be part of a password.
        (_, None) if name.bytes().any(|byte| byte.is_ascii_lowercase()) => {
            Err(unset("a variable in this value is not set".to_owned())
                .with_hint("set it, or write $${ for a plain ${"))
        }
        (_, None) => Err(unset(format!("the variable {name} is not set"))
            .with_hint(format!("set it, or write ${{{name}:-default}}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_defaults_and_files_expand_once() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("secret"), "s3${A}\n").unwrap();
        let variable = |name: &str| {
            [("A", "${B}"), ("EMPTY", "")].iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string())
        };
        let expanded = |text| expand(text, folder.path(), &variable).ok();
        assert_eq!(expanded("x${A}y $5 $${A}").unwrap(), "x${B}y $5 ${A}");
        assert_eq!(expanded("${EMPTY:-d}|${EMPTY}|${B:-${A}}|${file:secret}").unwrap(), "d||${B}|s3${A}");
        for text in ["${B}", "${A", "${}", "${a b}", "${file:missing}"] {
            assert_eq!(expanded(text), None, "{text}");
        }
    }
}
