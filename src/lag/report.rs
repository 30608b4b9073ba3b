//! What workers and the monitor write to the status topic: one JSON object a record, with its version as `v`.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Decision, Memo, Stage};
use crate::journal::WithheldColumns;
use crate::time::{Millis, SECOND};

const VERSION: u32 = 1;

/// How often a worker reports, and the monitor looks.
pub const PERIOD: Millis = 2 * SECOND;

/// Records, by outcome or by reason.
pub type Counts = BTreeMap<String, u64>;

/// What one worker did since its report before. One without loops says that the worker has left.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub worker: String,
    pub span: Millis,
    /// The share of its CPU limit that the process used.
    pub cpu: f64,
    pub loops: Vec<LoopReport>,
    pub state_bytes: u64,
    /// Its state, as a share of what it can hold before it is near its memory budget.
    pub memory: f64,
    pub outcomes: Counts,
    pub dead_letters: Counts,
    /// Reported by the owner of shard 0, which learns of the gaps of every shard.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<WithheldColumns>,
    /// The feature digest of the worker's definitions.
    #[serde(default)]
    pub definitions: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoopReport {
    pub stage: Stage,
    /// By topic.
    pub partitions: BTreeMap<String, Vec<i32>>,
    pub read: u64,
    /// The share of the span in which it worked, or waited for a CPU.
    pub busy: f64,
    /// The share in which it had no room for more records.
    pub blocked: f64,
    /// Whether it never caught up with its partitions.
    pub behind: bool,
    /// As the label of `freshet_hindered`.
    pub hindrance: Option<String>,
}

/// One look of the monitor's: what its charts show, and all that a successor needs to give the same answers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Point {
    pub time: Millis,
    /// By [`Stage`].
    pub lag_seconds: [f64; 2],
    /// Source records a second.
    pub arriving: Option<f64>,
    pub done: Option<f64>,
    pub workers: usize,
    /// Since the point before.
    pub outcomes: Counts,
    pub dead_letters: Counts,
    /// By [`super::Pool`].
    pub decisions: [Decision; 3],
    pub capacity: Option<Memo>,
    /// The last known list, for a successor that starts while no worker owns shard 0.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<WithheldColumns>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    v: u32,
    #[serde(flatten)]
    body: T,
}

pub fn encode(body: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Versioned { v: VERSION, body }).unwrap_or_default()
}

/// `None` for another version's record, or for any other bytes.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    serde_json::from_slice::<Versioned<T>>(bytes).ok().filter(|record| record.v == VERSION).map(|record| record.body)
}

pub fn add_counts(sum: &mut Counts, more: &Counts) {
    for (name, count) in more {
        let total = sum.entry(name.clone()).or_default();
        *total = total.saturating_add(*count);
    }
}
