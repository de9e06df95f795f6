//! Hands ashore's own `tracing` events to a function.

use std::fmt::Debug;

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

struct Forward<F>(F);

impl<S: Subscriber, F: Fn(bool, String) + 'static> Layer<S> for Forward<F> {
    fn on_event(&self, event: &Event<'_>, _context: Context<'_, S>) {
        let mut message = String::new();
        event.record(&mut |_: &Field, value: &dyn Debug| message = format!("{value:?}"));
        self.0(*event.metadata().level() <= Level::WARN, message);
    }
}

/// `write` receives whether the event is a warning, and its message. Events below a warning are passed on only if
/// `is_verbose`. The events of dependencies are left out, since they may show credentials.
pub fn subscriber(is_verbose: bool, write: impl Fn(bool, String) + Send + Sync + 'static) -> impl Subscriber {
    let level = if is_verbose { LevelFilter::DEBUG } else { LevelFilter::WARN };
    tracing_subscriber::registry().with(Targets::new().with_target("ashore", level)).with(Forward(write))
}
