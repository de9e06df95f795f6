//! Shows a run's events as they happen. The bar is drawn only when standard error is a terminal.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use ashore::Event;
use indicatif::{HumanCount, ProgressBar, ProgressStyle};

use crate::output::Output;

pub fn listener(output: Output) -> impl Fn(Event<'_>) + Send + Sync {
    let current = Mutex::new(ProgressBar::hidden());
    move |event| {
        let mut bar = current.lock().unwrap_or_else(PoisonError::into_inner);
        match event {
            Event::LoadStarted { model, bytes, .. } => {
                bar.finish_and_clear();
                *bar = start(model, bytes);
            }
            Event::Progress { rows, bytes, .. } => {
                let rate = rows as f64 / bar.elapsed().as_secs_f64().max(0.001);
                bar.set_message(format!("{} rows, {}/s", HumanCount(rows), HumanCount(rate as u64)));
                bar.set_position(bytes);
            }
            Event::Notice { model, text, .. } => bar.suspend(|| output.notice(model, text)),
            Event::ModelEnded { report, .. } => {
                bar.finish_and_clear();
                output.model_ended(report);
            }
            _ => {}
        }
    }
}

fn start(model: &str, bytes: Option<u64>) -> ProgressBar {
    let (bar, template) = match bytes {
        Some(bytes) => (ProgressBar::new(bytes), "{prefix} {bar:24} {percent:>3}% {msg}, {eta} left"),
        None => (ProgressBar::new_spinner(), "{prefix} {spinner} {msg}"),
    };
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = bar.with_style(style).with_prefix(model.to_owned()).with_message("0 rows");
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar
}
