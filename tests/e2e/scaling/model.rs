//! A pool as a fluid, second by second, watched by the product's tracker through offsets and reports alone.

use std::{collections::VecDeque, ops::Range, path::Path};

use freshet::{
    lag::{
        Picture, Position, Scaling, Stage, Tracker,
        report::{self, LoopReport, Report},
    },
    port::Partition,
};

use super::{Run, Sample};
use crate::support::jobs::SHOP;

/// 2027-03-01T00:00:00Z.
const START: i64 = 1_803_859_200_000;
/// An HPA's default.
const SYNC_SECONDS: u32 = 15;
const START_SECONDS: u32 = 20;
/// The share of a worker's CPU that it uses with nothing to do.
const OVERHEAD: f64 = 0.02;

/// The shop's config, with these lines under `[scaling]`.
pub fn rules(lines: &str) -> Result<Scaling, String> {
    let plan = freshet::config::parse(&format!("{SHOP}\n[scaling]\n{lines}"), Path::new("shop.toml"), &|_| None);
    plan.map(|plan| plan.scaling).map_err(|error| error.to_string())
}

#[derive(Default)]
struct Queue {
    /// The last stable offset.
    end: f64,
    /// Records from the first offset of an open transaction on.
    unstable_records: f64,
    read: f64,
    /// Its end at each second since the oldest unread record came.
    ends: VecDeque<(u32, f64)>,
}

#[derive(Default)]
struct Member {
    joins: u32,
    restored: u32,
    /// Since its last report.
    read: f64,
    has_caught_up: bool,
}

pub struct Model {
    /// Each source partition's part of the traffic.
    pub weights: Vec<f64>,
    pub shards: usize,
    /// Records a second for one worker.
    pub capacity: f64,
    pub restore_seconds: u32,
    /// All the state, in the rooms of one worker.
    pub state: f64,
    pub is_registry_down: bool,
    /// The indexes of the source partitions that have an open transaction.
    pub open_transactions: Range<usize>,
    pub second: u32,
    pub run: Run,
    pub picture: Option<Picture>,
    queues: Vec<Queue>,
    members: Vec<Member>,
    rules: Scaling,
    tracker: Tracker,
    /// What the status topic holds.
    point: Vec<u8>,
    reports: VecDeque<(i64, Report)>,
    random: fastrand::Rng,
}

impl Model {
    pub fn new(lines: &str, partitions: usize, capacity: f64) -> Self {
        let rules = rules(lines).unwrap();
        Self {
            weights: vec![1.0; partitions],
            shards: 16,
            capacity,
            restore_seconds: 10,
            state: 0.1,
            is_registry_down: false,
            open_transactions: 0..0,
            second: 0,
            run: Run::default(),
            picture: None,
            queues: (0..partitions).map(|_| Queue::default()).collect(),
            members: vec![Member::default()],
            tracker: Tracker::new(rules.clone()),
            rules,
            point: Vec::new(),
            reports: VecDeque::new(),
            random: fastrand::Rng::with_seed(crate::support::seed()),
        }
    }

    pub fn picture(&self) -> &Picture {
        self.picture.as_ref().unwrap()
    }

    /// The pool follows the monitor for this long, and the run of that time is returned.
    pub fn follow(&mut self, seconds: u32, rate: f64) -> Run {
        let from = self.second;
        (0..seconds).for_each(|_| self.tick(rate, |picture, _| picture.answer.desired_replicas));
        self.run.during(from.into()..f64::MAX)
    }

    pub fn restart_monitor(&mut self) {
        self.tracker = Tracker::new(self.rules.clone());
        self.reports.iter().for_each(|(time, report)| self.tracker.hear(*time, report.clone()));
        self.tracker.resume(report::decode(&self.point).as_ref());
    }

    /// `size` is given the pool's present one.
    pub fn tick(&mut self, rate: f64, size: impl FnOnce(&Picture, u32) -> u32) {
        let (second, total) = (self.second, self.weights.iter().sum::<f64>());
        let noisy = rate * (0.95 + self.random.f64() * 0.1);
        for (index, (queue, weight)) in self.queues.iter_mut().zip(&self.weights).enumerate() {
            queue.unstable_records += noisy * weight / total;
            if !self.open_transactions.contains(&index) {
                queue.end += std::mem::take(&mut queue.unstable_records);
            }
            queue.ends.push_back((second, queue.end));
        }
        // Commits come once a second, so that on average half a second's records are read and not committed.
        let before: Vec<_> = self.queues.iter().map(|queue| queue.read).collect();
        let live = self.members.iter().filter(|member| member.joins <= second).count();
        (0..live).for_each(|member| self.work(member, live));
        let committed = self.queues.iter().zip(before).map(|(queue, before)| (queue.read + before) / 2.0).collect();
        let mut lag = 0;
        for queue in &mut self.queues {
            while queue.ends.pop_front_if(|(_, end)| *end <= queue.read + 1e-3).is_some() {}
            lag = lag.max(queue.ends.front().map_or(0, |(then, _)| second - then + 1));
        }
        if second % 2 == 0 {
            self.look(live, committed);
        }
        if second % SYNC_SECONDS == 0 {
            let wanted = size(self.picture(), self.members.len() as u32) as usize;
            self.resize(wanted);
        }
        self.run.0.push(Sample { second: second.into(), rate, workers: self.members.len() as u32, lag: lag.into() });
        self.second += 1;
    }

    fn work(&mut self, index: usize, live: usize) {
        let member = &mut self.members[index];
        // A restore takes half of the CPU.
        let cpu = if (member.joins..member.restored).contains(&self.second) { 0.5 } else { 1.0 };
        let mut left = if self.is_registry_down { 0.0 } else { self.capacity * cpu };
        let mut own: Vec<_> = self.queues.iter_mut().skip(index).step_by(live).collect();
        own.sort_by(|one, other| (one.end - one.read).total_cmp(&(other.end - other.read)));
        for (sharing, queue) in (1..=own.len()).rev().zip(own) {
            let read = (queue.end - queue.read).min(left / sharing as f64);
            (queue.read, member.read, left) = (queue.read + read, member.read + read, left - read);
        }
        member.has_caught_up |= left > 1.0;
    }

    fn resize(&mut self, wanted: usize) {
        let (joins, heard) = (self.second + START_SECONDS, START + i64::from(self.second) * 1_000);
        if wanted < self.members.len() {
            for gone in wanted..self.members.len() {
                self.hear(heard, Report { worker: format!("w{gone:03}"), ..Report::default() });
            }
            self.members.iter_mut().for_each(|member| member.restored = self.second + self.restore_seconds);
        }
        self.members.resize_with(wanted, || Member {
            joins,
            restored: joins + self.restore_seconds,
            ..Member::default()
        });
    }

    fn hear(&mut self, time: i64, report: Report) {
        while self.reports.pop_front_if(|(written, _)| time - *written > 15_000).is_some() {}
        self.reports.push_back((time, report.clone()));
        self.tracker.hear(time, report);
    }

    fn look(&mut self, live: usize, committed: Vec<f64>) {
        let time = START + i64::from(self.second) * 1_000;
        for index in 0..live {
            let member = &mut self.members[index];
            let (read, behind) = (std::mem::take(&mut member.read), !std::mem::take(&mut member.has_caught_up));
            let busy = (OVERHEAD + (1.0 - OVERHEAD) * read / 2.0 / self.capacity).min(1.0);
            let own = |count: usize| (index as i32..count as i32).step_by(live).collect::<Vec<_>>();
            let ingest = LoopReport {
                stage: Stage::Ingest,
                partitions: [("events".into(), own(self.queues.len()))].into(),
                read: read as u64,
                busy: busy / 2.0,
                blocked: 0.0,
                behind,
                hindrance: self.is_registry_down.then(|| "registry".into()),
            };
            let compute = LoopReport {
                stage: Stage::Compute,
                partitions: [("journal".into(), own(self.shards))].into(),
                behind: false,
                hindrance: (self.second < member.restored).then(|| "restoring".into()),
                ..ingest.clone()
            };
            let memory = self.state * own(self.shards).len() as f64 / self.shards as f64;
            let (worker, loops) = (format!("w{index:03}"), vec![ingest, compute]);
            self.hear(time, Report { worker, span: 2_000, cpu: busy, loops, memory, ..Report::default() });
        }
        let position = |stage, topic: &str, number: usize, offsets: [f64; 3]| {
            let partition = Partition { topic: topic.into(), number: number as i32 };
            let [next, stable_end, end] = offsets.map(|offset| offset as i64);
            Position {
                stage,
                partition,
                next,
                stable_end,
                end,
                first_unread: next,
                stamped: None,
                transaction_timestamp: None,
                deleted: 0,
            }
        };
        let sources = self.queues.iter().zip(committed).enumerate();
        let sources = sources.map(|(number, (queue, next))| {
            position(Stage::Ingest, "events", number, [next, queue.end, queue.end + queue.unstable_records])
        });
        let blocks = f64::from(self.second) * 50.0;
        let shards = (0..self.shards).map(|number| position(Stage::Compute, "journal", number, [blocks; 3]));
        let (picture, point) = self.tracker.look(time, &sources.chain(shards).collect::<Vec<_>>());
        (self.picture, self.point) = (Some(picture), report::encode(&point));
    }
}
