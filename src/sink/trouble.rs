//! Telling of a sink's troubles without flooding the log.

use std::time::Duration;

use metrics::Counter;

use crate::clock::now;
use crate::time::{Every, Millis, SECOND};

pub const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);
pub const REMINDER: Millis = 10 * SECOND;

/// Counts a view's rows that a sink can never hold. To wait for one would stop its whole shard.
pub struct Unfit {
    counter: Counter,
    reminder: Every,
    message: String,
}

impl Unfit {
    pub fn new(sink: &'static str, view: &str, cause: &str) -> Self {
        let counter = metrics::counter!("freshet_unfit_rows_total", "sink" => sink, "view" => view.to_owned());
        let message = format!("the {sink} sink leaves out a row of the view `{view}`: {cause}");
        Self { counter, reminder: Every::new(REMINDER), message }
    }

    pub fn note(&mut self) {
        self.counter.increment(1);
        if self.reminder.is_due(now().steady) {
            tracing::warn!("{}", self.message);
        }
    }
}
