//! The loops' metrics. They count in plain integers, and add them here once a batch.

use std::collections::BTreeMap;
use std::sync::Arc;

use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};

use super::{Board, Hindrance, Status};
use crate::config::Plan;
use crate::ingest::{Outcome, Reason, Rejection, Tally};
use crate::port::{Partition, Verdict};
use crate::shard::Counts;
use crate::time::{Every, Millis, SECOND};

/// A fault that lasts is logged this often.
const REMINDER: Millis = 10 * SECOND;

pub(super) struct TopicMeters {
    outcomes: [Counter; Outcome::NAMES.len()],
    skewed: Counter,
}

impl TopicMeters {
    pub fn new(topic: &Arc<str>) -> Self {
        lost_counter(topic).increment(0);
        let outcomes = Outcome::NAMES
            .map(|outcome| counter!("freshet_records_total", "topic" => Arc::clone(topic), "outcome" => outcome));
        Self { outcomes, skewed: counter!("freshet_skewed_total", "topic" => Arc::clone(topic)) }
    }

    pub fn add(&self, tally: Tally) {
        let counts = tally.outcomes.into_iter().zip(&self.outcomes).chain([(tally.skewed, &self.skewed)]);
        counts.filter(|(count, _)| *count > 0).for_each(|(count, counter)| counter.increment(count));
    }
}

pub(crate) fn lost_counter(topic: &Arc<str>) -> Counter {
    counter!("freshet_lost_records_total", "topic" => Arc::clone(topic))
}

pub(super) fn report_lost(partition: &Partition, records: i64) {
    if records > 0 {
        lost_counter(&partition.topic).increment(records as u64);
        tracing::error!(%partition, records, "records were deleted before they were read, so features may lack them: raise the topic's retention");
    }
}

/// Counts every dead letter, and logs a few.
#[derive(Default)]
pub(super) struct DeadLetterMeters(BTreeMap<(Arc<str>, Reason), (Counter, Every)>);

impl DeadLetterMeters {
    pub fn note(&mut self, partition: &Partition, offset: i64, rejection: &Rejection, steady: Millis) {
        let (reason, topic) = (rejection.reason.name(), || Arc::clone(&partition.topic));
        let (counter, reminder) = self.0.entry((topic(), rejection.reason)).or_insert_with(|| {
            (counter!("freshet_dead_letters_total", "topic" => topic(), "reason" => reason), Every::new(REMINDER))
        });
        counter.increment(1);
        if reminder.is_due(steady) {
            tracing::warn!(%partition, offset, reason, detail = rejection.detail, "set a record aside as a dead letter");
        }
    }
}

pub(super) struct ComputeMeters {
    /// By view: events, duplicates, bad numbers.
    views: Vec<[Counter; 3]>,
    pub counts: Vec<Counts>,
    /// By view.
    pub overflows: Vec<Counter>,
    /// By view.
    pub withheld: Vec<Gauge>,
    pub rows: Counter,
    pub repairs: Counter,
    pub freshness: Histogram,
    failures: Counter,
    refusals: Counter,
    /// Owned, restoring, healing.
    shards: [Gauge; 3],
    restore_left: Gauge,
}

impl ComputeMeters {
    pub fn new(plan: &Plan, thread: &str) -> Self {
        let names = ["freshet_events_total", "freshet_duplicates_total", "freshet_bad_numbers_total"];
        Self {
            views: plan
                .views
                .iter()
                .map(|view| names.map(|name| counter!(name, "view" => view.name.clone())))
                .collect(),
            counts: vec![Counts::default(); plan.views.len()],
            overflows: (plan.views.iter())
                .map(|view| counter!("freshet_max_keys_exceeded_total", "view" => view.name.clone()))
                .collect(),
            withheld: (plan.views.iter())
                .map(|view| gauge!("freshet_withheld_features", "thread" => thread.to_owned(), "view" => view.name.clone()))
                .collect(),
            rows: counter!("freshet_rows_written_total"),
            repairs: counter!("freshet_rows_repaired_total"),
            freshness: histogram!("freshet_freshness_seconds"),
            failures: counter!("freshet_sink_errors_total", "cause" => "failed"),
            refusals: counter!("freshet_sink_errors_total", "cause" => "fenced"),
            shards: ["owned", "restoring", "healing"]
                .map(|state| gauge!("freshet_shards", "thread" => thread.to_owned(), "state" => state)),
            restore_left: gauge!("freshet_restore_remaining_records", "thread" => thread.to_owned()),
        }
    }

    pub fn flush(&mut self) {
        for ([events, duplicates, bad_numbers], counts) in self.views.iter().zip(&mut self.counts) {
            let counts = std::mem::take(counts);
            events.increment(counts.events);
            duplicates.increment(counts.duplicates);
            bad_numbers.increment(counts.bad_numbers);
        }
    }

    pub fn set_shards(&self, owned: usize, restoring: usize, healing: usize, records_left: i64) {
        self.shards.iter().zip([owned, restoring, healing]).for_each(|(gauge, count)| gauge.set(count as f64));
        self.restore_left.set(records_left as f64);
    }

    pub fn note(&self, verdict: &Verdict) {
        match verdict {
            Verdict::Done { .. } => {}
            Verdict::Failed => self.failures.increment(1),
            Verdict::Fenced { .. } => self.refusals.increment(1),
        }
    }
}

/// Tells the board, the metrics and the log how a loop is doing.
pub(super) struct Reporter {
    pub name: Arc<str>,
    pub board: Arc<Board>,
    hindered: [Gauge; Hindrance::NAMES.len()],
    logged: Option<&'static str>,
    reminder: Every,
}

impl Reporter {
    pub fn new(name: &str, board: &Arc<Board>) -> Self {
        let name = Arc::<str>::from(name);
        let hindered =
            Hindrance::NAMES.map(|cause| gauge!("freshet_hindered", "thread" => Arc::clone(&name), "cause" => cause));
        Self {
            name,
            board: Arc::clone(board),
            hindered,
            logged: Some(Hindrance::Joining.name()),
            reminder: Every::new(REMINDER),
        }
    }

    pub fn report(&mut self, status: Status) {
        let (thread, cause) = (&*self.name, status.hindrance.as_ref().map(Hindrance::name));
        for (gauge, name) in self.hindered.iter().zip(Hindrance::NAMES) {
            gauge.set(u8::from(cause == Some(name)));
        }
        let has_changed = std::mem::replace(&mut self.logged, cause) != cause;
        if has_changed {
            self.reminder.hasten();
        }
        match &status.hindrance {
            None if has_changed => tracing::info!(thread, "working"),
            Some(hindrance) if self.reminder.is_due(status.beat) => match hindrance {
                Hindrance::Joining | Hindrance::NoBrokerTime | Hindrance::Restoring { .. } | Hindrance::Stopping => {
                    tracing::info!(thread, cause, "{hindrance}");
                }
                _ => tracing::warn!(thread, cause, "{hindrance}"),
            },
            _ => {}
        }
        self.board.post(&self.name, status);
    }
}
