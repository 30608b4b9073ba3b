//! Lag, its cause, and how many workers to run: a function of the brokers' offsets, the workers' reports and the time.

mod cause;
mod crew;
mod need;
mod offsets;
mod policy;
pub mod report;
mod withheld;

pub use cause::Cause;
use crew::Crew;
pub use crew::WorkerView;
pub use need::Memo;
use need::{Assessment, Evidence};
use offsets::History;
pub use offsets::{PartitionLag, Position, Trend};
pub use policy::{Decision, Floor, Limits, Need, Pool, Scaling};
use report::{Counts, Point, Report, add_counts};
use serde::{Deserialize, Serialize};
pub use withheld::WithheldStatus;
use withheld::WithheldTracker;

use crate::port::Partition;
use crate::time::Millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Ingest,
    Compute,
}

impl Stage {
    pub const ALL: [Self; 2] = [Self::Ingest, Self::Compute];

    pub fn name(self) -> &'static str {
        ["ingest", "compute"][self as usize]
    }

    pub fn pool(self) -> Pool {
        [Pool::Ingest, Pool::Compute][self as usize]
    }
}

/// All that is known at one time.
#[derive(Clone, Debug, Serialize)]
pub struct Picture {
    pub time: Millis,
    /// For a pool whose workers run both stages.
    #[serde(flatten)]
    pub answer: Answer,
    pub stages: [StageLag; 2],
    pub workers: Vec<WorkerView>,
    /// In ascending order of `until`.
    pub withheld: Vec<WithheldStatus>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Answer {
    pub desired_replicas: u32,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct StageLag {
    pub stage: Stage,
    pub records: i64,
    /// Of the oldest record whose age is known.
    pub seconds: f64,
    /// Records a second.
    pub arriving: Option<f64>,
    pub done: Option<f64>,
    pub trend: Trend,
    pub catch_up_seconds: Option<f64>,
    pub cause: Cause,
    pub diagnosis: String,
    pub workers: u32,
    /// For a pool of this stage alone.
    #[serde(flatten)]
    pub answer: Answer,
    pub partitions: Vec<PartitionLag>,
}

pub struct Tracker {
    rules: Scaling,
    history: History,
    crew: Crew,
    withheld: WithheldTracker,
    decisions: Option<[Decision; 3]>,
    capacity: Option<Memo>,
    /// Since the last look.
    outcomes: Counts,
    dead_letters: Counts,
}

impl Tracker {
    pub fn new(rules: Scaling) -> Self {
        let (history, crew, withheld, outcomes, dead_letters) = Default::default();
        Self { rules, history, crew, withheld, decisions: None, capacity: None, outcomes, dead_letters }
    }

    /// Goes on from an earlier monitor's last point, which has counted the reports heard so far. Whatever was decided
    /// without the workers' reports is forgotten.
    pub fn resume(&mut self, point: Option<&Point>) {
        self.decisions = point.map(|point| point.decisions.clone());
        if let Some(point) = point {
            (self.capacity, self.outcomes, self.dead_letters) = (point.capacity, Counts::new(), Counts::new());
            self.withheld.restore_entries(&point.withheld);
        }
    }

    pub fn hear(&mut self, time: Millis, report: Report) {
        add_counts(&mut self.outcomes, &report.outcomes);
        add_counts(&mut self.dead_letters, &report.dead_letters);
        self.withheld.record_report(&report);
        self.crew.hear(time, report);
    }

    /// Whether the age of the record at this offset is known without fetching it.
    pub fn is_recent(&self, partition: &Partition, offset: i64, now: Millis) -> bool {
        self.history.is_recent(partition, offset, now)
    }

    pub fn look(&mut self, now: Millis, positions: &[Position]) -> (Picture, Point) {
        self.crew.drop_silent(now);
        let mut lags = [Vec::new(), Vec::new()];
        for (lag, position) in self.history.observe(now, positions).into_iter().zip(positions) {
            lags[position.stage as usize].push(lag);
        }
        let [sources, shards] = lags;
        let memory = need::for_memory(shards.len(), self.crew.memory_per_shard());
        let (mut ingest, of_ingest) = self.stage(Stage::Ingest, sources, 1.0, now);
        let (mut compute, of_compute) = self.stage(Stage::Compute, shards, of_ingest.growth, now);
        self.capacity = of_ingest.capacity.map(|rate| Memo { rate, time: now }).or(self.capacity);

        let decide = |pool: Pool, need: &Need, memory| {
            self.rules.decide(pool, need, memory, self.decisions.as_ref().map(|before| &before[pool as usize]), now)
        };
        let decisions = [
            decide(Pool::Both, &of_ingest.need.and(&of_compute.need), memory),
            decide(Pool::Ingest, &of_ingest.need, (0, 0)),
            decide(Pool::Compute, &of_compute.need, memory),
        ];
        let answer;
        [answer, ingest.answer, compute.answer] =
            decisions.clone().map(|decision| Answer { desired_replicas: decision.replicas, reason: decision.reason });
        self.decisions = Some(decisions.clone());
        let workers = self.crew.views();
        let point = Point {
            time: now,
            lag_seconds: [ingest.seconds, compute.seconds],
            arriving: ingest.arriving.map(f64::round),
            done: ingest.done.map(f64::round),
            workers: workers.len(),
            outcomes: std::mem::take(&mut self.outcomes),
            dead_letters: std::mem::take(&mut self.dead_letters),
            decisions,
            capacity: self.capacity,
            withheld: self.withheld.get_active_entries(now),
        };
        let withheld = point.withheld.iter().cloned().map(WithheldStatus::from).collect();
        (Picture { time: now, answer, stages: [ingest, compute], workers, withheld }, point)
    }

    fn stage(
        &self,
        stage: Stage,
        mut partitions: Vec<PartitionLag>,
        upstream: f64,
        now: Millis,
    ) -> (StageLag, Assessment) {
        let rates_of = |lags: &mut dyn Iterator<Item = &PartitionLag>| {
            lags.filter_map(|lag| lag.arriving.zip(lag.done)).reduce(|sum, rates| (sum.0 + rates.0, sum.1 + rates.1))
        };
        let (records, rates) = (partitions.iter().map(|lag| lag.records).sum(), rates_of(&mut partitions.iter()));
        // Those that keep up would hide what becomes of those that do not.
        let behind = || partitions.iter().filter(|lag| lag.is_behind());
        let trend = Trend::of(records, behind().next().is_some(), rates_of(&mut behind()).or(rates));
        let is_blocked = partitions.iter().any(PartitionLag::is_blocked_by_transaction);
        let catch_up = |(arriving, done)| behind().map(|lag| lag.records as f64).sum::<f64>() / (done - arriving);
        let catch_up_seconds =
            rates_of(&mut behind()).filter(|_| trend == Trend::Recovering && !is_blocked).map(catch_up);

        let hands = self.crew.hands(stage);
        let evidence = Evidence::new(stage, &partitions, &hands);
        let assessment =
            evidence.assess(&self.rules, trend, upstream, self.capacity.filter(|_| stage == Stage::Ingest), now);
        let trend = if is_blocked && behind().next().is_none() { Trend::Stalled } else { trend };
        for (owner, lag) in evidence.owners.into_iter().zip(&mut partitions) {
            lag.worker = owner.map(|owner| hands[owner].worker.to_owned());
        }
        let lag = StageLag {
            stage,
            records,
            seconds: partitions.iter().filter_map(|lag| lag.seconds).fold(0.0, f64::max),
            arriving: rates.map(|(arriving, _)| arriving),
            done: rates.map(|(_, done)| done),
            trend,
            catch_up_seconds,
            cause: assessment.cause,
            diagnosis: diagnosis(&assessment),
            workers: assessment.need.running,
            answer: Answer { desired_replicas: 0, reason: String::new() },
            partitions,
        };
        (lag, assessment)
    }
}

fn diagnosis(Assessment { cause, culprits, need, .. }: &Assessment) -> String {
    let detail = match culprits.len() {
        0 if *cause == Cause::TooFewWorkers => format!(" ({} running, {} needed)", need.running, need.wanted),
        0 => String::new(),
        1..=3 => format!(" ({})", culprits.join(", ")),
        count => format!(" ({} and {} more)", culprits[..2].join(", "), count - 2),
    };
    format!("{}{detail}. {}", cause.meaning(), cause.advice()).trim_end().to_owned()
}
