//! The workers that are running, and what their recent reports say of each loop.

use std::collections::{BTreeMap, VecDeque};

use serde::Serialize;

use super::report::{LoopReport, PERIOD, Report};
use super::{Cause, Stage};
use crate::time::{Millis, SECOND};

/// A worker that has been silent for this long is gone.
const GONE_AFTER: Millis = 10 * SECOND;
const KEPT_REPORTS: usize = 5;
/// A cause outlasts its last report by this many, so that one which comes and goes is seen as lasting.
const LINGERING_REPORTS: usize = 3;
/// Without room for records for this share of its time, a loop is held back by what it writes to.
const BLOCKED: f64 = 0.5;

#[derive(Debug, Default)]
pub(super) struct Crew(BTreeMap<String, Member>);

#[derive(Debug, Default)]
struct Member {
    heard: Millis,
    /// The latest first.
    reports: VecDeque<Report>,
}

/// One loop of one worker.
#[derive(Debug)]
pub(super) struct Hand<'a> {
    pub worker: &'a str,
    pub partitions: &'a BTreeMap<String, Vec<i32>>,
    pub cause: Option<Cause>,
    /// Records a second and share of its time, once it has worked unhindered for long enough to tell.
    pub usual: Option<(f64, f64)>,
    /// Records a second, since it last caught up. Absent while it keeps up.
    pub while_behind: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct WorkerView {
    pub name: String,
    pub stages: Vec<Stage>,
    pub source_partitions: usize,
    pub shards: Vec<i32>,
    /// Of its busiest loop, or of its CPU limit if that is more.
    pub busy: f64,
    pub state_bytes: u64,
    /// At 1 it is near its memory budget.
    pub memory: f64,
    pub hindrances: Vec<String>,
}

impl Crew {
    pub fn hear(&mut self, time: Millis, report: Report) {
        if report.loops.is_empty() {
            self.0.remove(&report.worker);
        } else if report.span > 0 {
            let member = self.0.entry(report.worker.clone()).or_default();
            member.heard = time;
            member.reports.truncate(KEPT_REPORTS - 1);
            member.reports.push_front(report);
        }
    }

    pub fn drop_silent(&mut self, now: Millis) {
        self.0.retain(|_, member| now - member.heard <= GONE_AFTER);
    }

    pub fn hands(&self, stage: Stage) -> Vec<Hand<'_>> {
        let hands = self.0.values().flat_map(|member| {
            let loops = member.reports[0].loops.iter().enumerate();
            loops.filter(move |(_, each)| each.stage == stage).map(|(index, _)| member.hand(index))
        });
        hands.collect()
    }

    /// The most that a shard takes of a worker's room for state, on average over that worker's shards.
    pub fn memory_per_shard(&self) -> f64 {
        let per_shard = |report: &Report| match shards(report).len() {
            0 => 0.0,
            count => report.memory / count as f64,
        };
        // While shards move, one report can pair the state of before with the shards of after.
        let lasting = |member: &Member| member.reports.iter().take(2).map(per_shard).fold(f64::INFINITY, f64::min);
        self.0.values().map(lasting).fold(0.0, f64::max)
    }

    pub fn views(&self) -> Vec<WorkerView> {
        let view = |report: &Report| {
            let of = |stage| report.loops.iter().filter(move |each| each.stage == stage);
            let mut hindrances: Vec<_> = report.loops.iter().filter_map(|each| each.hindrance.clone()).collect();
            hindrances.dedup();
            WorkerView {
                name: report.worker.clone(),
                stages: Stage::ALL.into_iter().filter(|stage| of(*stage).next().is_some()).collect(),
                source_partitions: of(Stage::Ingest).flat_map(|each| each.partitions.values()).map(Vec::len).sum(),
                shards: shards(report),
                busy: report.loops.iter().map(|each| each.busy).fold(report.cpu, f64::max).min(1.0),
                state_bytes: report.state_bytes,
                memory: report.memory,
                hindrances,
            }
        };
        self.0.values().map(|member| view(&member.reports[0])).collect()
    }
}

fn shards(report: &Report) -> Vec<i32> {
    let compute = report.loops.iter().filter(|each| each.stage == Stage::Compute);
    let mut shards: Vec<_> = compute.flat_map(|each| each.partitions.values()).flatten().copied().collect();
    shards.sort_unstable();
    shards
}

fn cause(each: &LoopReport) -> Option<Cause> {
    match each.hindrance.as_deref() {
        Some("registry") => Some(Cause::RegistryFailing),
        Some("store") => Some(Cause::StoreSlow),
        Some("journal" | "no_broker_time") => Some(Cause::JournalSlow),
        Some("memory") => Some(Cause::OutOfMemory),
        Some("restoring") => Some(Cause::Restoring),
        Some("joining" | "stopping") => Some(Cause::Rebalancing),
        _ => (each.stage == Stage::Ingest && each.blocked > BLOCKED).then_some(Cause::JournalSlow),
    }
}

impl Member {
    fn hand(&self, index: usize) -> Hand<'_> {
        let (latest, own) = (&self.reports[0], &self.reports[0].loops[index]);
        let past = self.reports.iter().map_while(|report| Some((report, report.loops.get(index)?)));
        let recent = past.clone().take(LINGERING_REPORTS).filter_map(|(_, each)| cause(each));
        // A loop also reads nothing for a moment as it starts, or hands partitions over.
        let is_brief = recent.clone().filter(|cause| *cause == Cause::JournalSlow).count() < 2;
        let judged = |cause| if cause == Cause::JournalSlow && is_brief { Cause::Rebalancing } else { cause };
        // A loop that has just got partitions was idle before, and one that has lost some was busier.
        // And a restore takes CPU from all of the worker's loops.
        let is_restoring = |report: &Report| report.loops.iter().any(|each| cause(each) == Some(Cause::Restoring));
        let is_alike = |report, each: &LoopReport| {
            cause(each).is_none() && each.partitions == own.partitions && !is_restoring(report)
        };
        let alike = past.clone().take_while(|(report, each)| is_alike(report, each)).count();
        // A report gives the state at the end of its span, so the first after a change covers some time before it.
        let steady = past.take(if alike < self.reports.len() { alike.saturating_sub(1) } else { alike });
        // Where both stages share a process, ingest answers for its CPU.
        let owns_cpu = own.stage == Stage::Ingest || latest.loops.iter().all(|each| each.stage == own.stage);
        let measure = |reports: &mut dyn Iterator<Item = (&Report, &LoopReport)>, least: Millis| {
            let (mut span, mut read, mut busy, mut cpu) = (0.0, 0.0, 0.0, 0.0);
            for (report, each) in reports {
                let time = report.span as f64;
                (span, read) = (span + time, read + each.read as f64);
                (busy, cpu) = (busy + each.busy * time, cpu + if owns_cpu { report.cpu * time } else { 0.0 });
            }
            (span >= least as f64).then(|| (read * 1e3 / span, (busy.max(cpu) / span).clamp(0.0, 1.0)))
        };
        let mut behind = steady.clone().take_while(|(_, each)| each.behind).take(3);
        Hand {
            worker: &latest.worker,
            partitions: &own.partitions,
            cause: cause(own).map(judged).or_else(|| recent.map(judged).find(|cause| cause.is_dependency())),
            while_behind: measure(&mut behind, PERIOD / 2).map(|(rate, _)| rate),
            usual: measure(&mut steady.clone(), PERIOD * 3 / 2),
        }
    }
}
