//! What the threads of one worker tell each other.

use std::fmt;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use dashmap::DashMap;

use crate::journal::WithheldColumns;
use crate::port::Survey;
use crate::shard::Size;
use crate::time::Millis;

type KeysByView = Vec<Vec<Vec<u8>>>;

#[derive(Debug, Default)]
pub struct Board {
    /// By the loop's name.
    loops: DashMap<Arc<str>, Status>,
    survey: Mutex<Option<Arc<Survey>>>,
    survey_request: (Mutex<bool>, Condvar),
    /// By shard: the id of a request to list its keys in the sinks.
    pub orphan_scan_requests: DashMap<u32, u64>,
    /// By shard: the request's id, and the response.
    pub stored_keys: DashMap<u32, (u64, KeysByView)>,
}

#[derive(Clone, Debug, Default)]
pub struct Status {
    /// The steady time of the loop's latest report.
    pub beat: Millis,
    pub hindrance: Option<Hindrance>,
    pub size: Size,
    /// Records that its partitions hold and it has not read.
    pub backlog: i64,
    /// The least progress of its shards, when that of each is known.
    pub progress: Option<Millis>,
    /// Empty unless the loop owns shard 0.
    pub withheld: Arc<[WithheldColumns]>,
}

/// Why a loop is not doing all of its work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hindrance {
    Joining,
    /// No answer from the broker has told its time yet.
    NoBrokerTime,
    Clock {
        ahead_by: Millis,
    },
    Restoring {
        shards: usize,
        records_left: i64,
    },
    Memory {
        needed: u64,
        budget: u64,
    },
    Stopping,
    Registry,
    Journal,
    Store,
}

impl Hindrance {
    pub const NAMES: [&str; 9] =
        ["joining", "no_broker_time", "clock", "restoring", "memory", "stopping", "registry", "journal", "store"];

    pub fn name(&self) -> &'static str {
        Self::NAMES[match self {
            Self::Joining => 0,
            Self::NoBrokerTime => 1,
            Self::Clock { .. } => 2,
            Self::Restoring { .. } => 3,
            Self::Memory { .. } => 4,
            Self::Stopping => 5,
            Self::Registry => 6,
            Self::Journal => 7,
            Self::Store => 8,
        }]
    }

    /// A dependency that is down leaves the worker ready: another worker would do no better.
    pub fn makes_unready(&self) -> bool {
        !matches!(self, Self::Registry | Self::Journal | Self::Store)
    }
}

impl fmt::Display for Hindrance {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Joining => write!(out, "has not joined its consumer group"),
            Self::NoBrokerTime => write!(out, "has not yet been able to write to the journal"),
            Self::Clock { ahead_by } => {
                let (seconds, way) = (ahead_by.abs() / 1_000, if *ahead_by > 0 { "ahead of" } else { "behind" });
                write!(out, "its clock is {seconds} s {way} the broker's, so timers are held: set both by NTP")
            }
            Self::Restoring { shards, records_left } => {
                write!(out, "restoring {shards} shards, with {records_left} journal records to go")
            }
            Self::Memory { needed, budget } => write!(
                out,
                "has stopped reading the journal: its shards need about {} of memory and it has {}; add workers or raise `memory`",
                bytesize::ByteSize(*needed),
                bytesize::ByteSize(*budget)
            ),
            Self::Stopping => write!(out, "stopping"),
            Self::Registry => write!(out, "records are waiting for the schema registry"),
            Self::Journal => write!(out, "the journal is not taking records"),
            Self::Store => write!(out, "a sink is not taking rows"),
        }
    }
}

impl Board {
    pub fn post(&self, name: &Arc<str>, status: Status) {
        self.loops.insert(Arc::clone(name), status);
    }

    /// By name.
    pub fn statuses(&self) -> Vec<(Arc<str>, Status)> {
        let mut statuses: Vec<_> =
            self.loops.iter().map(|entry| (Arc::clone(entry.key()), entry.value().clone())).collect();
        statuses.sort_by(|left, right| left.0.cmp(&right.0));
        statuses
    }

    /// The state of all the loops but one.
    pub fn size_without(&self, name: &str) -> Size {
        self.loops.iter().filter(|entry| **entry.key() != *name).map(|entry| entry.size).sum()
    }

    pub fn post_survey(&self, survey: Survey) {
        *self.survey.lock().unwrap_or_else(PoisonError::into_inner) = Some(Arc::new(survey));
    }

    pub fn request_survey(&self) {
        *self.survey_request.0.lock().unwrap_or_else(PoisonError::into_inner) = true;
        self.survey_request.1.notify_one();
    }

    /// Blocks until [`Self::request_survey`] is called, or for `timeout`.
    pub fn wait_for_survey_request(&self, timeout: Duration) {
        let (is_requested, condition) = &self.survey_request;
        let is_requested = is_requested.lock().unwrap_or_else(PoisonError::into_inner);
        let result = condition.wait_timeout_while(is_requested, timeout, |is_requested| !*is_requested);
        *result.unwrap_or_else(PoisonError::into_inner).0 = false;
    }

    pub fn survey(&self) -> Option<Arc<Survey>> {
        self.survey.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
