//! libpq's password file, whose lines are `HOST:PORT:DATABASE:USER:PASSWORD`.

use std::path::Path;

/// Splits a line into its fields. A backslash escapes the next character. A field that is just `*` becomes `None`, and
/// matches anything.
fn fields(line: &str) -> Vec<Option<String>> {
    let mut fields = Vec::new();
    let mut field = String::new();
    let mut is_escaped = false;
    let mut chars = line.chars().chain([':']);
    while let Some(c) = chars.next() {
        match c {
            '\\' => {
                field.extend(chars.next());
                is_escaped = true;
            }
            ':' => {
                let is_any = field == "*" && !is_escaped && fields.len() < 4;
                fields.push(Some(std::mem::take(&mut field)).filter(|_| !is_any));
                is_escaped = false;
            }
            c => field.push(c),
        }
    }
    fields
}

fn find(text: &str, wanted: [&str; 4]) -> Option<String> {
    text.lines().filter(|line| !line.starts_with('#')).map(fields).find_map(|fields| {
        let matches = fields.iter().zip(wanted).all(|(field, wanted)| field.as_deref().is_none_or(|it| it == wanted));
        fields.get(4).filter(|_| matches)?.clone()
    })
}

/// The password for this host, port, database and user. As in libpq, a file that others may read is not used.
pub fn password(path: &Path, wanted: [&str; 4]) -> Option<String> {
    #[cfg(unix)]
    if std::os::unix::fs::PermissionsExt::mode(&path.metadata().ok()?.permissions()) & 0o077 != 0 {
        tracing::warn!("{} is not used, since others may read it; `chmod 600` mends that", path.display());
        return None;
    }
    find(&std::fs::read_to_string(path).ok()?, wanted)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_line_that_matches_has_the_password() {
        let text = "#db:*:*:*:no\nother:*:*:*:no\n\\*:*:*:*:no\nshort:line\ndb:5432:*:ann:a\\:b\\\\c\r\n*:*:*:*:*\n";
        assert_eq!(super::find(text, ["db", "5432", "app", "ann"]).unwrap(), "a:b\\c");
        assert_eq!(super::find(text, ["db", "5432", "app", "bob"]).unwrap(), "*");
    }
}
