//! Shows a run's events as they happen. Each running model has a bar, which is drawn only when standard error is a
//! terminal.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use ashore::Event;
use indicatif::{HumanCount, MultiProgress, ProgressBar, ProgressStyle};
use serde_json::json;

use crate::log::{Level, printable};
use crate::output::Output;

pub fn listener(output: Output) -> impl Fn(Event<'_>) + Send + Sync {
    let screen = MultiProgress::new();
    let bars = Mutex::new(HashMap::<String, ProgressBar>::new());
    let has_bars = !screen.is_hidden() && !output.log.is_json && output.log.level <= Level::Info;
    move |event| {
        let mut bars = bars.lock().unwrap_or_else(PoisonError::into_inner);
        if let Event::LoadStarted { model, bytes, window, .. } = event {
            let text = format!("loading{}", window.map(|window| format!(" {window}")).unwrap_or_default());
            screen.suspend(|| {
                output.log.write(Level::Debug, Some(model), &text, json!({"window": window, "bytes": bytes}))
            });
        }
        match event {
            Event::LoadStarted { model, bytes, window, .. } if has_bars => {
                let bar = bars.entry(model.to_owned()).or_insert_with(|| screen.add(ProgressBar::no_length()));
                start(bar, window.map_or_else(|| model.to_owned(), |window| format!("{model} {window}")), bytes);
            }
            Event::Progress { model, rows, bytes, .. } => {
                let Some(bar) = bars.get(model) else { return };
                let rate = rows as f64 / bar.elapsed().as_secs_f64().max(0.001);
                bar.set_message(format!("{} rows, {}/s", HumanCount(rows), HumanCount(rate as u64)));
                bar.set_position(bytes);
            }
            Event::Notice { model, text, .. } => screen.suspend(|| output.notice(model, text)),
            Event::ModelEnded { report, .. } => {
                if let Some(bar) = bars.remove(&report.model) {
                    bar.finish_and_clear();
                }
                screen.suspend(|| output.model_ended(report));
            }
            _ => {}
        }
    }
}

fn start(bar: &ProgressBar, title: String, bytes: Option<u64>) {
    let template =
        if bytes.is_some() { "{prefix} {bar:24} {percent:>3}% {msg}, {eta} left" } else { "{prefix} {spinner} {msg}" };
    bar.set_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()));
    bar.reset();
    bar.set_length(bytes.unwrap_or(u64::MAX));
    bar.set_prefix(printable(&title));
    bar.set_message("0 rows");
    bar.enable_steady_tick(Duration::from_millis(100));
}
