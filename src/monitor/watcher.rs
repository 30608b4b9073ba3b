//! One look at the brokers and the status topic after another. Its calls block.

use std::mem::replace;
use std::sync::Arc;

use anyhow::ensure;

use crate::clock::now;
use crate::config::Plan;
use crate::kafka::{StatusReader, Surveyor, TopicError, close_aside};
use crate::lag::report::Point;
use crate::lag::{Picture, Stage, Tracker};
use crate::time::{Millis, SECOND};

/// Enough of the workers' reports to know their rates at once.
const REPLAYED_REPORTS: Millis = 15 * SECOND;

pub struct Watcher {
    plan: Arc<Plan>,
    surveyors: [Surveyor; 2],
    status: StatusReader,
    is_following: bool,
    tracker: Tracker,
    /// How far back the points of earlier monitors are wanted.
    reach: Millis,
}

pub struct Look {
    pub picture: Picture,
    /// Those of earlier monitors, the first time that they can be read.
    pub past: Vec<Point>,
    /// Absent until there is a status topic.
    pub point: Option<Point>,
    /// Why the picture has lag, but can say nothing true of the workers.
    pub blind: Option<String>,
}

impl Watcher {
    pub fn new(plan: &Arc<Plan>, reach: Millis) -> anyhow::Result<Self> {
        Ok(Self {
            plan: Arc::clone(plan),
            surveyors: [Surveyor::new(plan, Stage::Ingest)?, Surveyor::new(plan, Stage::Compute)?],
            status: StatusReader::new(plan)?,
            is_following: false,
            tracker: Tracker::new(plan.scaling.clone()),
            reach,
        })
    }

    /// Makes its clients again, and keeps what it has learned.
    pub fn reconnect(&mut self) -> anyhow::Result<()> {
        let Self { surveyors, status, .. } = Self::new(&self.plan, self.reach)?;
        if self.is_following {
            status.follow_reports()?;
        }
        close_aside((replace(&mut self.surveyors, surveyors), replace(&mut self.status, status)));
        Ok(())
    }

    pub fn look(&mut self) -> anyhow::Result<Look> {
        let plan = Arc::clone(&self.plan);
        let [ingest, compute] = &mut self.surveyors;
        let mut sources = ingest.positions(&plan).map_err(|error| ingest.explain(&error))?;
        ensure!(!sources.is_empty(), "none of the source topics exists: create them, or correct `topics`");
        let (mut shards, time) = (compute.positions(&plan).map_err(|error| compute.explain(&error))?, now().wall);
        let old = sources.iter_mut().filter(|source| !self.tracker.is_recent(&source.partition, source.next, time));
        ingest.find_oldest(old).map_err(|error| ingest.explain(&error))?;
        ingest.fetch_transaction_timestamps(&mut sources).map_err(|error| ingest.explain(&error))?;
        compute.find_oldest(shards.iter_mut()).map_err(|error| compute.explain(&error))?;

        let (past, failure) = match self.follow(time) {
            Ok(past) => (past, None),
            Err(error) => (Vec::new(), Some(format!("cannot be read ({error})"))),
        };
        // Before the first worker there is no journal either, and nothing to report.
        let failure = failure.or((!self.is_following && !shards.is_empty()).then(|| "is missing".into()));
        let blind = failure.map(|failure| {
            format!(
                "the workers report through the topic `{}`, which {failure}: `freshet check` says what to do",
                plan.names.status
            )
        });
        let lacks_journal = shards.is_empty();
        sources.append(&mut shards);
        let (picture, point) = self.tracker.look(time, &sources);
        // A worker makes the journal before it first reports.
        let is_lost = lacks_journal && !picture.workers.is_empty();
        let blind = blind.or_else(|| is_lost.then(|| TopicError::JournalLost(plan.names.journal.clone()).to_string()));
        Ok(Look { picture, past, point: self.is_following.then_some(point), blind })
    }

    fn follow(&mut self, time: Millis) -> rdkafka::error::KafkaResult<Vec<Point>> {
        if self.is_following {
            // By our own clock, so that a worker is not taken for gone when that differs from the broker's.
            self.status.new_reports().into_iter().for_each(|report| self.tracker.hear(time, report));
            return Ok(Vec::new());
        }
        if !self.status.exists()? {
            return Ok(Vec::new());
        }
        let past = self.status.points(time - self.reach)?;
        for (written, report) in self.status.reports(time - REPLAYED_REPORTS)? {
            self.tracker.hear(written.min(time), report);
        }
        self.tracker.resume(past.last());
        self.is_following = true;
        Ok(past)
    }
}
