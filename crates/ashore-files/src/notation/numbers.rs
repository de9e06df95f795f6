//! Numbers with a decimal comma, with their digits in groups, or as accountants write them.

use ashore_core::value::number::Number;

fn is_separator(c: char, mark: char) -> bool {
    c != mark && matches!(c, ',' | '.' | ' ' | '\u{a0}' | '\u{202f}' | '\u{2009}' | '\'' | '’')
}

/// `-1.5` for `(1.5)` and for `1.5-`, and ASCII for full-width digits. `None` if the text has none of those.
pub fn ordinary(text: &str) -> Option<String> {
    if text.is_ascii() && !text.ends_with([')', '-']) {
        return None;
    }
    // The full-width forms are in the order of ASCII.
    let narrow = |c: char| match c {
        '（'..='９' => char::from((u32::from(c) - 0xfee0) as u8),
        _ => c,
    };
    let own = String::from_iter(text.chars().map(narrow));
    let in_brackets = own.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    // `1990-` is a span of years that has not ended.
    let before_minus =
        own.strip_suffix('-').filter(|rest| !rest.parse().is_ok_and(|year: u16| (1800..2100).contains(&year)));
    match in_brackets.or(before_minus) {
        Some(rest) if rest.starts_with(|c: char| c.is_ascii_digit()) && !rest.ends_with([')', '-']) => {
            Some(format!("-{rest}"))
        }
        _ => Some(own).filter(|own| own != text),
    }
}

/// The number with a decimal point and without group separators. `None` if the text is not a number with `mark` as its
/// decimal mark.
pub fn plain<'a>(text: &'a str, mark: char, out: &'a mut String) -> Option<&'a str> {
    if Number::parse(text).is_some_and(|_| mark == '.' || !text.contains('.')) {
        return Some(text);
    } else if let Some(ordinary) = ordinary(text) {
        *out = plain(&ordinary, mark, &mut String::new())?.to_owned();
        return Some(out);
    }
    let rest = text.strip_prefix(['-', '\u{2212}']);
    let sign = if rest.is_some() { "-" } else { "" };
    let rest = rest.unwrap_or(text);
    let (whole, fraction) = rest.split_once(mark).map_or((rest, None), |(whole, fraction)| (whole, Some(fraction)));
    out.clear();
    out.push_str(sign);
    match whole.chars().find(|c| !c.is_ascii_digit()) {
        None => out.push_str(whole),
        Some(separator) if is_separator(separator, mark) && has_groups(whole, separator) => {
            // With four groups it is more likely an IP address.
            if separator == '.' && fraction.is_none() && text.parse::<std::net::Ipv4Addr>().is_ok() {
                return None;
            }
            out.extend(whole.split(separator));
        }
        Some(_) => return None,
    }
    if let Some(fraction) = fraction {
        out.push('.');
        out.push_str(fraction);
    }
    Number::parse(out).map(|_| out.as_str())
}

/// Whether the digits are in groups of three, or, as in India, in groups of two before the last three.
fn has_groups(whole: &str, separator: char) -> bool {
    let mut groups = whole.split(separator);
    let first = groups.next().unwrap_or_default();
    let last = groups.next_back().unwrap_or_default();
    let fits = |size: usize| first.len() <= size && groups.clone().all(|group| group.len() == size);
    whole.chars().all(|c| c == separator || c.is_ascii_digit())
        && matches!(first.as_bytes(), [b'1'..=b'9', ..])
        && last.len() == 3
        && (fits(3) || (separator == ',' && fits(2)))
}

/// Whether the text is a number apart from a currency sign, a percent sign, brackets or a minus.
pub fn is_decorated(text: &str) -> bool {
    let bare = text.trim_matches(|c: char| c.is_whitespace() || "$€£¥₹%()-".contains(c));
    bare != text && ['.', ','].into_iter().any(|mark| plain(bare, mark, &mut String::new()).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mark_reads_only_what_is_well_formed_in_it() {
        for (text, with_point, with_comma) in [
            ("1234", Some("1234"), Some("1234")),
            ("1,234", Some("1234"), Some("1.234")),
            ("1.234", Some("1.234"), Some("1234")),
            ("0,234", None, Some("0.234")),
            ("0.234", Some("0.234"), None),
            ("1234,567", None, Some("1234.567")),
            ("-1.234.567,80", None, Some("-1234567.80")),
            ("\u{2212}1\u{a0}234,5", None, Some("-1234.5")),
            ("1'234.50", Some("1234.50"), None),
            ("12,34,567", Some("1234567"), None),
            ("1,5E+03", None, Some("1.5E+03")),
            ("192.168.100.200", None, None),
            ("1,23,4", None, None),
            ("1,234 567", None, None),
            ("(1.1)", Some("-1.1"), None),
            ("1.234,5-", None, Some("-1234.5")),
            ("－１２．５", Some("-12.5"), None),
            ("1990-", None, None),
            ("(-1)", None, None),
            ("1--", None, None),
            (",", None, None),
            ("--1", None, None),
        ] {
            assert_eq!(plain(text, '.', &mut String::new()), with_point, "{text}");
            assert_eq!(plain(text, ',', &mut String::new()), with_comma, "{text}");
        }
    }
}
