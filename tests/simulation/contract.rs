//! The simulation cannot run `write.lua`. So the requests of simulated runs go to the fake store and, through the real
//! sink, to a real Redis, and both must answer and end up alike.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use freshet::config::Plan;
use freshet::port::{Action, Body, Request, Sink, Verdict};
use freshet::sink::Sinks;
use freshet::sink::redis::Fencing;
use tokio::runtime::Runtime;

use crate::fake::store::{Data, RowId, Store, done};
use crate::oracle::Stored;
use crate::pipeline::plan_with_store;
use crate::seeded::{run, world_of};
use crate::support::process::Port;
use crate::support::redis::Redis;
use crate::support::{PATIENCE, eventually, seed};

/// At least this many runs are replayed, and more until all of [`CASES`] have come up.
const RUNS: u64 = 12;
const CASES: [&str; 9] =
    ["whole", "delta", "delete", "check", "progress", "delta mismatched", "check mismatched", "failed", "fenced"];

struct Pair {
    plan: Arc<Plan>,
    fake: Store,
    real: redis::Connection,
    sink: Sinks,
    runtime: Runtime,
}

impl Pair {
    fn new(redis: &Redis, fencing: Fencing) -> Self {
        let plan = plan_with_store(1, &redis.url());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let sink = Sinks::connect(&plan, runtime.handle());
        Self { plan, fake: Store::new(fencing), real: redis.connect().unwrap(), sink, runtime }
    }

    fn key(&self, (view, key): &RowId) -> String {
        format!("sim:{}{}{key}", self.plan.views[*view].name, if key.is_empty() { "" } else { ":" })
    }

    fn send(&mut self, request: &Arc<Request>) -> Verdict {
        let verdicts = self.fake.calls(request).map(|call| self.fake.run(&call, 0, |_, _, _| {}));
        let verdict = verdicts.fold(done(), Verdict::and);
        self.sink.submit(Arc::clone(request));
        self.sink.flush();
        let started = Instant::now();
        let receipt = self.runtime.block_on(async {
            loop {
                if let Some(receipt) = self.sink.receipt() {
                    return receipt;
                }
                assert!(started.elapsed() < PATIENCE, "the sink does not answer");
                tokio::time::sleep(Duration::ZERO).await;
            }
        });
        assert_eq!((receipt.version, &receipt.verdict), (request.version, &verdict), "{request:?}");
        verdict
    }

    fn flush(&mut self) {
        self.fake.data = Data::default();
        redis::cmd("FLUSHALL").exec(&mut self.real).unwrap();
    }

    fn evict(&mut self, random: &mut fastrand::Rng) {
        if let Some(id) = random.choice(self.fake.data.rows.keys()).cloned() {
            redis::cmd("DEL").arg(self.key(&id)).exec(&mut self.real).unwrap();
            self.fake.data.rows.remove(&id);
        }
    }

    fn compare(&mut self) {
        let mut fake = BTreeMap::new();
        for (id, row) in &self.fake.data.rows {
            let (epoch, sequence) = (row.version.epoch, row.version.sequence);
            let version = format!("1:{epoch:011x}{sequence:010x}:{:x}:{:012x}", row.offset, row.digest);
            let mut fields = row.fields.clone();
            fields.extend([("_v".into(), version), ("_as_of".into(), row.as_of.to_string())]);
            fake.insert(self.key(id), (fields, row.expires.unwrap_or(-1)));
        }
        let progress: Stored =
            self.fake.data.progress.iter().map(|(shard, at)| (shard.to_string(), at.to_string())).collect();
        fake.extend((!progress.is_empty()).then_some(("sim:_progress".into(), (progress, -1))));

        let keys: Vec<String> = redis::cmd("KEYS").arg("*").query(&mut self.real).unwrap();
        let read = |key: String| {
            let hash = redis::pipe().hgetall(&key).cmd("PEXPIRETIME").arg(&key).query(&mut self.real).unwrap();
            (key, hash)
        };
        let real: BTreeMap<_, (Stored, i64)> =
            keys.into_iter().filter(|key| !key.contains(":_fence")).map(read).collect();
        assert_eq!(real, fake);
    }
}

fn cases_of(request: &Request, verdict: &Verdict) -> Vec<&'static str> {
    match (verdict, &request.body) {
        (Verdict::Failed, _) => vec!["failed"],
        (Verdict::Fenced { .. }, _) => vec!["fenced"],
        (_, Body::Progress(_)) => vec!["progress"],
        (Verdict::Done { mismatched }, Body::Rows(rows)) => (rows.changes.iter().zip(0..))
            .map(|(change, index)| match (change.action, mismatched.contains(&index)) {
                (Action::Whole { .. }, _) => "whole",
                (Action::Delete, _) => "delete",
                (Action::Delta { .. }, false) => "delta",
                (Action::Delta { .. }, true) => "delta mismatched",
                (Action::Check, false) => "check",
                (Action::Check, true) => "check mismatched",
            })
            .collect(),
    }
}

fn replay_runs(redis: &Redis, fencing: Fencing) {
    let (mut pair, mut random) = (Pair::new(redis, fencing), fastrand::Rng::with_seed(seed()));
    let mut missing = BTreeSet::from(CASES);
    for number in 0..20 * RUNS {
        let mut world = world_of(seed() + number);
        world.tape = Some(Vec::new());
        run(&mut world);
        let mut tape = world.tape.unwrap();
        // Some requests come again, long after.
        for _ in 0..tape.len() / 20 {
            let place = random.usize(1..tape.len());
            tape.insert(place, Arc::clone(&tape[random.usize(..place)]));
        }
        pair.flush();
        for request in tape {
            let verdict = pair.send(&request);
            cases_of(&request, &verdict).iter().for_each(|case| _ = missing.remove(case));
            match random.u8(..200) {
                0 => pair.flush(),
                1..=8 => pair.evict(&mut random),
                9..=60 => pair.compare(),
                _ => {}
            }
        }
        pair.compare();
        if number >= RUNS && missing.is_empty() {
            return;
        }
    }
    panic!("no request was a case of {missing:?}");
}

#[test]
fn the_fake_store_does_as_one_redis_does() {
    replay_runs(&Redis::start(&[]), Fencing::PerShard);
}

#[test]
fn the_fake_store_does_as_a_cluster_does() {
    let bus = Port::reserve();
    let port = bus.number.to_string();
    let redis =
        Redis::start(&["--cluster-enabled", "yes", "--cluster-port", &port, "--cluster-announce-ip", "127.0.0.1"]);
    redis.run(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    eventually(|| {
        ensure!(redis.ask::<String>(&["CLUSTER", "INFO"])?.contains("cluster_state:ok"));
        Ok(())
    });
    replay_runs(&redis, Fencing::PerRow);
}
