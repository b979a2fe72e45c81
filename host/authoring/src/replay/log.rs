//! Collecting what policies log.

use std::fmt::Debug;
use std::sync::mpsc::{Sender, channel};

use serde::Serialize;
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

#[derive(Debug, Default, Serialize)]
pub(super) struct Line {
    /// The kind of the policy that logged it.
    pub(super) by: String,
    pub(super) level: String,
    pub(super) message: String,
}

/// Also returns what policies have logged on this thread meanwhile.
pub(super) fn collect<T>(work: impl FnOnce() -> T) -> (T, Vec<Line>) {
    let (sender, lines) = channel();
    let outcome = tracing::subscriber::with_default(tracing_subscriber::registry().with(Collector(sender)), work);
    (outcome, lines.try_iter().collect())
}

struct Collector(Sender<Line>);

impl<S: Subscriber> Layer<S> for Collector {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if event.metadata().target().starts_with("apportion_runtime") {
            let mut line = Line { level: event.metadata().level().as_str().to_lowercase(), ..Line::default() };
            event.record(&mut line);
            let _ = self.0.send(line);
        }
    }
}

impl Visit for Line {
    fn record_str(&mut self, field: &Field, value: &str) {
        if field.name() == "kind" {
            self.by = value.to_owned();
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        if field.name() == "message" {
            self.message = format!("{value:?}");
        }
    }
}
