//! `{{ since }}`, `{{ until }}` and `{{ row.NAME }}` in the texts of a request.

use std::collections::BTreeMap;

use ashore_core::names::shown;
use ashore_core::source::Filter;
use ashore_core::types::ColumnType;
use ashore_core::watermark::Scalar;
use ashore_core::window::Axis;
use ashore_core::{Error, Result};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ZonedDateTime, civil};

/// `since` or `until`.
#[derive(Debug, Clone)]
pub struct Bound {
    /// As it is sent without a format.
    text: String,
    time: Option<ZonedDateTime>,
}

impl Bound {
    fn of_value(value: &Scalar) -> Self {
        let zoneless = || value.text.parse::<civil::DateTime>().ok();
        let in_utc = |time: civil::DateTime| time.to_zoned_datetime(TimeZone::UTC).ok();
        let (text, time) = match value.ty {
            ColumnType::TimestampTz(_) => {
                let time = value.text.parse::<Timestamp>().ok();
                (time.map(|it| it.to_string()), time.map(|it| it.to_zoned_datetime(TimeZone::UTC)))
            }
            ColumnType::Timestamp(_) => (zoneless().map(|it| it.to_string()), zoneless().and_then(in_utc)),
            ColumnType::Date => (None, zoneless().and_then(in_utc)),
            _ => (None, None),
        };
        Self { text: text.unwrap_or_else(|| value.text.clone()), time }
    }

    fn of_point(point: i64, axis: Axis, zone: &str) -> Self {
        match Timestamp::from_microsecond(point).ok().filter(|_| axis == Axis::Time) {
            Some(time) => Self { text: time.to_string(), time: time.in_tz(zone).ok() },
            None => Self { text: point.to_string(), time: None },
        }
    }
}

fn formatted(time: &ZonedDateTime, format: &str) -> Result<String> {
    match format {
        "unix" => Ok(time.timestamp().as_microsecond().div_euclid(1_000_000).to_string()),
        "unix_ms" => Ok(time.timestamp().as_microsecond().div_euclid(1000).to_string()),
        _ => jiff::fmt::strtime::format(format, time).ok().filter(|_| format.contains('%')).ok_or_else(|| {
            Error::usage(format!("{} is not a format of times", shown(format)))
                .with_hint("write one like %Y-%m-%d, or `unix` or `unix_ms`")
        }),
    }
}

/// What fills the placeholders.
#[derive(Debug, Clone, Default)]
pub struct Values {
    since: Option<Bound>,
    until: Option<Bound>,
    pub row: BTreeMap<String, String>,
}

enum Piece<'a> {
    Text(&'a str),
    /// Whether it is `until`, and its format.
    Bound(bool, Option<&'a str>),
    Field(&'a str),
}

fn pieces(text: &str) -> Result<Vec<Piece<'_>>> {
    let mut pieces = Vec::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("{{") {
        let unknown = || {
            Error::usage("`{{` does not start a placeholder here")
                .with_hint("write {{ since }}, {{ until }}, {{ since | %Y-%m-%d }} or {{ row.NAME }}")
        };
        let (inside, after) = after.split_once("}}").ok_or_else(unknown)?;
        let (name, format) = inside.split_once('|').map_or((inside, None), |(name, format)| (name, Some(format)));
        let format = format.map(|format| format.trim().trim_matches(['\'', '"']));
        let piece = match name.trim() {
            name @ ("since" | "until") => Piece::Bound(name == "until", format),
            name => Piece::Field(name.strip_prefix("row.").filter(|_| format.is_none()).ok_or_else(unknown)?),
        };
        pieces.extend([Piece::Text(before), piece]);
        rest = after;
    }
    pieces.push(Piece::Text(rest));
    Ok(pieces)
}

/// Whether the text is a bound, with at most an operator such as `>=` or `gte:`.
pub fn is_only_a_bound(text: &str) -> bool {
    let is_operator = |text: &str| text.chars().all(|c| c.is_alphanumeric() || "<>=:._-*".contains(c));
    matches!(pieces(text).as_deref(), Ok([Piece::Text(a), Piece::Bound(..), Piece::Text(b)]) if is_operator(a) && is_operator(b))
}

/// The placeholders that some texts use.
#[derive(Default)]
pub struct Uses {
    pub since: bool,
    pub until: bool,
    pub fields: Vec<String>,
}

impl Uses {
    pub fn add(&mut self, text: &str) -> Result<()> {
        for piece in pieces(text)? {
            match piece {
                Piece::Text(_) => {}
                Piece::Field(name) => self.fields.push(name.to_owned()),
                Piece::Bound(is_until, format) => {
                    format
                        .map(|format| formatted(&Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC), format))
                        .transpose()?;
                    *if is_until { &mut self.until } else { &mut self.since } = true;
                }
            }
        }
        Ok(())
    }
}

impl Values {
    /// Adjacent windows are asked for as one.
    pub fn of(filter: &Filter) -> Self {
        let (since, until) = match filter {
            Filter::All => (None, None),
            Filter::Newer(values) => (values.first().map(|(_, value)| Bound::of_value(value)), None),
            Filter::Windows { windows, zone, .. } => (
                windows.first().map(|first| Bound::of_point(first.since, first.axis, zone.name())),
                windows.last().map(|last| Bound::of_point(last.until, last.axis, zone.name())),
            ),
        };
        Self { since, until, row: BTreeMap::new() }
    }

    fn bound(&self, is_until: bool, format: Option<&str>) -> Result<Option<String>> {
        let Some(bound) = (if is_until { &self.until } else { &self.since }) else { return Ok(None) };
        let Some(format) = format else { return Ok(Some(bound.text.clone())) };
        let Some(time) = &bound.time else {
            let error = Error::usage(format!(
                "the format {} is for times, and {} is not one",
                shown(format),
                shown(&bound.text)
            ));
            let is_as_asked = format.starts_with("unix") && bound.text.parse::<f64>().is_ok();
            return if is_as_asked {
                Ok(Some(bound.text.clone()))
            } else {
                Err(error.with_hint("leave the format out"))
            };
        };
        let text = formatted(time, format)?;
        if is_until && text == formatted(&time.saturating_sub(SignedDuration::from_micros(1)), format)? {
            return Err(Error::usage(format!(
                "the format {} would cut the window short of {}",
                shown(format),
                bound.text
            ))
            .with_hint("use a finer format, or longer windows"));
        }
        Ok(Some(text))
    }

    /// The text with its placeholders filled, each through `escape`. `None` if it is a bound without a value yet.
    pub fn fill_with(&self, text: &str, escape: impl Fn(String) -> Result<String>) -> Result<Option<String>> {
        let fill = |piece| match piece {
            Piece::Text(text) => Ok(Some(text.to_owned())),
            Piece::Bound(is_until, format) => self.bound(is_until, format)?.map(&escape).transpose(),
            Piece::Field(name) => {
                let value = self.row.get(name).ok_or_else(|| {
                    Error::input(format!("a row of `for_each` has no value for {}", shown(name)))
                        .with_hint("check the name, or leave such rows out")
                })?;
                escape(value.clone()).map(Some)
            }
        };
        match pieces(text)?.into_iter().map(fill).collect::<Result<Option<String>>>()? {
            None if !is_only_a_bound(text) => Err(Error::usage(
                "`{{ since }}` has no value yet, and its text says more than that, so it cannot be left out",
            )
            .with_hint("give the watermark a `begin`")),
            filled => Ok(filled),
        }
    }

    pub fn fill(&self, text: &str) -> Result<Option<String>> {
        self.fill_with(text, Ok)
    }
}
