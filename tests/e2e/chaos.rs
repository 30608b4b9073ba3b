//! Three brokers, three workers and Redis under a Sentinel, through a seeded schedule of faults under traffic.

use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::json;

use crate::{
    oracle::{Aggregate, Feature},
    support::{
        eventually, from_env, kafka::Kafka, pipeline::Pipeline, seed, store::Store, traffic::Traffic, worker::Worker,
    },
};

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillWorker,
    PauseWorker,
    KillBroker,
    FailOverRedis,
}

struct Chaos {
    workers: [Worker; 3],
    pipeline: Pipeline,
    random: Rng,
    started: Instant,
}

impl Chaos {
    fn start() -> Self {
        let mut random = Rng::with_seed(seed());
        let protocol = random.choice(["classic", "consumer"]).unwrap();
        println!("SEED={}, the {protocol} group protocol", seed());
        let mut pipeline = Pipeline::on(Kafka::start(3), Store::sentinel()).with_protocol(protocol);
        pipeline.traffic = Traffic::new(3_000);
        // So that timers fire all the time.
        pipeline.add_feature(
            json!({ "name": "taps", "aggregate": "count", "events": ["item_click"], "windows": ["20s"] }),
            Feature::new("taps", Aggregate::Count, &["item_click"], &["20s"]),
        );
        let workers = [(); 3].map(|()| pipeline.start()).map(Worker::ready);
        Self { workers, pipeline, random, started: Instant::now() }
    }

    fn say(&self, what: &str) {
        println!("{:5} s  {what}", self.started.elapsed().as_secs());
    }

    /// Faults overlap: all begin, one after another, and then all end. Then the rows must become right.
    fn round(&mut self) {
        let mut faults = [Fault::KillWorker, Fault::PauseWorker, Fault::KillBroker, Fault::FailOverRedis];
        self.random.shuffle(&mut faults);
        let paused = self.random.usize(..3);
        let (killed, broker) = ((paused + self.random.usize(1..3)) % 3, self.random.usize(..3));
        let (master, stale) = (self.pipeline.store.masters()[0], self.random.bool());
        if stale {
            self.say("cut off the Redis replica");
            self.pipeline.store.cut_off_replica(master);
        }

        for fault in faults {
            self.traffic();
            match fault {
                Fault::KillWorker => {
                    self.say(&format!("kill -9 worker {killed}"));
                    self.workers[killed].process.signal("KILL");
                }
                Fault::PauseWorker => {
                    self.say(&format!("SIGSTOP worker {paused}"));
                    self.workers[paused].process.signal("STOP");
                }
                Fault::KillBroker => {
                    self.say(&format!("kill -9 broker {broker}"));
                    self.pipeline.kafka.kill(broker);
                }
                Fault::FailOverRedis => {
                    self.say("kill -9 the Redis master");
                    self.pipeline.store.nodes[master].kill();
                    self.pipeline.store.promote_replica(master);
                }
            }
        }

        self.random.shuffle(&mut faults);
        for fault in faults {
            self.traffic();
            self.say(&format!("end {fault:?}"));
            match fault {
                Fault::KillWorker => self.workers[killed] = self.pipeline.start(),
                Fault::PauseWorker => self.workers[paused].process.signal("CONT"),
                Fault::KillBroker => self.pipeline.kafka.launch(broker),
                Fault::FailOverRedis => self.pipeline.store.rejoin(master),
            }
        }
        self.traffic();
        self.settle();
    }

    fn traffic(&mut self) {
        self.pipeline.keep_sending(self.random.u64(1..8));
        self.pipeline.assert_whole_rows();
    }

    fn settle(&mut self) {
        eventually(|| self.pipeline.kafka.whole());
        self.pipeline.expect_progress();
        self.pipeline.expect_rows();
        self.pipeline.expect_committed();
        self.workers.iter_mut().for_each(Worker::expect_ready);
        self.say(&format!("all {} rows are right", self.pipeline.rows().len()));
    }
}

/// Runs whole rounds, of about a minute each, until the time has passed.
fn chaos(length: Duration) {
    let mut chaos = Chaos::start();
    chaos.round();
    while chaos.started.elapsed() < length {
        chaos.round();
    }
    assert_eq!(chaos.pipeline.dead_letters().len(), 0);
    chaos.workers.into_iter().for_each(|worker| drop(worker.stop()));
}

#[test]
fn one_round() {
    chaos(Duration::ZERO);
}

#[test]
#[ignore = "tests/chaos runs it"]
fn many_rounds() {
    chaos(Duration::from_secs_f64(60.0 * from_env("MINUTES", 20.0)));
}
