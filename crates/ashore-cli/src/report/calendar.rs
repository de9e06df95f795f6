//! Draws a model's windows by state: as a strip, and as a calendar in which each day shows its worst window's state.

use std::collections::BTreeMap;

use ashore::{Overview, Range};
use ashore_core::calendar::{Zone, civil};
use ashore_core::value::time::DAY;
use ashore_core::window::{Axis, Window};

use super::{State, escaped};

/// The calendar shows at most this many years, the most recent ones.
const YEARS: i64 = 6;
const CELL: i64 = 9;

/// The model's ranges of windows with their states. Those that need attention come last, so that they are drawn on top.
fn stretches(model: &Overview) -> Vec<(State, Window)> {
    let window = |range: &Range| {
        let [since, until] = [&range.since, &range.until].map(|text| Axis::parse(text, &Zone::UTC).ok());
        Window::new(since?.0, since?.1, until?.1)
    };
    let done = model.status.coverage.iter().map(|range| (State::Applied, range));
    let all = done.chain(model.status.windows.iter().map(|it| (State::of(it.state), &it.range)));
    let mut all = Vec::from_iter(all.filter_map(|(state, range)| Some((state, window(range)?))));
    all.sort_unstable();
    all
}

fn hull(model: &Overview) -> Option<Window> {
    stretches(model).into_iter().map(|(_, window)| window).reduce(Window::hull)
}

/// The time that all models' windows lie in.
pub fn span(models: &[Overview]) -> Option<Window> {
    models.iter().filter_map(hull).filter(|window| window.axis == Axis::Time).reduce(Window::hull)
}

/// Draws the windows as an SVG strip. Each range is at least two pixels wide, so that it stays visible.
pub fn strip(model: &Overview, span: Option<Window>, width: i64) -> String {
    let Some(span) = hull(model).map(|own| span.filter(|it| it.axis == own.axis).unwrap_or(own)) else {
        return String::new();
    };
    let x = |point: i64| {
        ((point as f64 - span.since as f64) / (span.until as f64 - span.since as f64) * width as f64) as i64
    };
    let bars = stretches(model)
        .into_iter()
        .map(|(state, it)| (state, x(it.since).min(width - 2), (x(it.until) - x(it.since)).max(2)));
    let mut bars = Vec::from_iter(bars);
    bars.dedup();
    let bar = |(state, x, length): (State, i64, i64)| {
        format!(r#"<path class="{}" d="M{x} 0h{length}v12h-{length}z"/>"#, state.name())
    };
    format!(
        r#"<svg width="{width}" height="12" role="img" aria-label="Windows by state">{}</svg>"#,
        String::from_iter(bars.into_iter().map(bar))
    )
}

fn year(number: i16, days: &[(i64, State)]) -> String {
    // The first of January 1970 was a Thursday, and weeks start on Monday.
    let first = days.first().map_or(0, |(day, _)| day + 1 - i64::from(civil(day * DAY).day_of_year()));
    let place = |day: i64| {
        (32 + ((day + 3).div_euclid(7) - (first + 3).div_euclid(7)) * CELL, 14 + (day + 3).rem_euclid(7) * CELL)
    };
    let path = |state: State| {
        let cells = days.iter().filter(|(_, own)| *own == state).map(|(day, _)| place(*day));
        let cells = String::from_iter(cells.map(|(x, y)| format!("M{x} {y}h8v8h-8z")));
        if cells.is_empty() {
            cells
        } else {
            format!(r#"<path class="{0}" d="{cells}"><title>{0}</title></path>"#, state.name())
        }
    };
    let starts = (first..first + 365).filter(|day| civil(day * DAY).day() == 1);
    let months =
        starts.map(|day| format!(r#"<text x="{}" y="10">{}</text>"#, place(day).0, civil(day * DAY).strftime("%b")));
    let months = String::from_iter(months);
    let paths = State::ALL.map(path).concat();
    format!(
        r#"<svg class="year" width="520" height="82" role="img" aria-label="Windows in {number}"><text y="24">{number}</text>{months}{paths}</svg>"#
    )
}

pub fn years(model: &Overview) -> String {
    let (Some(all), Some(zone)) = (hull(model), &model.zone) else { return String::new() };
    if all.axis == Axis::Integer {
        return format!("<h4>Windows from {} to {}</h4>{}", all.since, all.until, strip(model, None, 1040));
    }
    let day = |point: i64| zone.wall(point).div_euclid(DAY);
    let earliest = day(all.until - 1) - YEARS * 366;
    let mut days = BTreeMap::new();
    for (state, window) in stretches(model) {
        days.extend((day(window.since).max(earliest)..=day(window.until - 1)).map(|day| (day, state)));
    }
    let days = Vec::from_iter(days);
    let number = |day: &(i64, State)| civil(day.0 * DAY).year();
    let years = Vec::from_iter(days.chunk_by(|a, b| number(a) == number(b)).map(|days| year(number(&days[0]), days)));
    let years = years[years.len().saturating_sub(YEARS as usize)..].concat();
    format!(r#"<h4>Windows, by day in {}</h4><div class="row">{years}</div>"#, escaped(zone.name()))
}
