//! Real workers on real Kafka, each capped by a cgroup, started and stopped as a policy says.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::mpsc,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};

use super::{Run, Sample, ThresholdRule, plot};
use crate::support::{
    eventually, from_env, now,
    pipeline::Pipeline,
    traffic::{Traffic, event},
    worker::Worker,
};

const SPIKE: std::ops::Range<f64> = 20.0..110.0;
const END: f64 = 170.0;
const SCALE_DOWN_DELAY: f64 = 30.0;
/// An HPA's 15 s, shortened like the other delays.
const SYNC: f64 = 3.0;
const PARTITIONS: u32 = 12;
const ONE_FRESH_IN: usize = 30;

/// A CPU quota, as Kubernetes sets for a container's limit.
struct Quota(PathBuf);

impl Quota {
    fn on(worker: &Worker) -> Self {
        let (process, micros) = (worker.process.id(), from_env("MILLICORES", 45) * 100);
        let (root, file) = if Path::new("/sys/fs/cgroup/cpu/cpu.cfs_quota_us").exists() {
            ("/sys/fs/cgroup/cpu", "cpu.cfs_quota_us")
        } else {
            ("/sys/fs/cgroup", "cpu.max")
        };
        let quota = Self(Path::new(root).join(format!("freshet-test-{process}")));
        fs::create_dir(&quota.0).expect("making a cgroup needs root");
        fs::write(quota.0.join(file), micros.to_string()).unwrap();
        fs::write(quota.0.join("cgroup.procs"), process.to_string()).unwrap();
        quota
    }

    fn lift(&self, worker: &Worker) {
        fs::write(self.0.with_file_name("cgroup.procs"), worker.process.id().to_string()).unwrap();
    }
}

impl Drop for Quota {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

fn start_capped(config: &Value) -> (Worker, Quota) {
    let worker = Worker::start(&["run"], config.clone());
    let quota = Quota::on(&worker);
    (worker, quota)
}

fn usual_rate() -> f64 {
    from_env("RATE", 28_000.0)
}

fn rate(second: f64) -> f64 {
    usual_rate() * if SPIKE.contains(&second) { 10.0 } else { 1.0 }
}

/// As in real traffic, most records count in no row. Those are the same few again and again, which costs this test little.
fn send_traffic(pipeline: &mut Pipeline, began: Instant) {
    let producer = pipeline.kafka.producer(&[
        ("compression.type", "snappy"),
        ("linger.ms", "20"),
        ("queue.buffering.max.messages", "0"),
    ]);
    let partitions = pipeline
        .sources()
        .into_iter()
        .flat_map(|topic| (0..pipeline.kafka.partitions(&topic)).map(move |number| (topic.clone(), number)));
    let partitions: Vec<_> = partitions.collect();
    let scrolls: Vec<_> = (0..1_009).map(|user| event("scroll", user, now()).bytes()).collect();
    let mut bulk = partitions.iter().cycle().zip(scrolls.iter().cycle());
    let (mut owed, mut last) = (0.0, 0.0);
    while last < END {
        sleep(Duration::from_millis(100));
        let second = began.elapsed().as_secs_f64();
        assert!(second - last < 3.0, "the machine is too busy to send the traffic on time");
        owed += rate(second) * (second - std::mem::replace(&mut last, second));
        let records = pipeline.traffic.some(owed as usize / ONE_FRESH_IN);
        owed -= (records.len() * ONE_FRESH_IN) as f64;
        for ((topic, number), bytes) in bulk.by_ref().take(records.len() * (ONE_FRESH_IN - 1)) {
            producer
                .0
                .send(BaseRecord::<(), _>::to(topic).partition(*number).payload(bytes))
                .map_err(|(error, _)| error)
                .unwrap();
        }
        pipeline.queue(records);
        producer.flush();
    }
}

/// `size` is given the second, the answer of `/scale` and the pool's size.
fn drive(mut size: impl FnMut(f64, &Value, u32) -> u32) -> Run {
    let mut pipeline = Pipeline::new();
    pipeline.traffic = Traffic::new(50_000);
    pipeline.config["scaling"] = json!({ "catch_up": "30s", "scale_down_delay": format!("{SCALE_DOWN_DELAY}s") });
    let config = pipeline.config.clone();
    let mut pool = vec![start_capped(&config)];
    pipeline.send_traffic(100);
    pipeline.expect_rows();
    let monitor = Worker::start(&["monitor"], config.clone()).ready();
    let (began, mut run, mut synced) = (Instant::now(), Run::default(), 0.0);
    thread::scope(|scope| {
        let traffic = scope.spawn(|| send_traffic(&mut pipeline, began));
        let (retire, retired) = mpsc::channel::<(Worker, Quota)>();
        scope.spawn(|| retired.into_iter().for_each(|(mut worker, _quota)| assert!(worker.process.wait().success())));
        while !traffic.is_finished() {
            sleep(Duration::from_secs(1));
            let (answer, second) = (eventually(|| monitor.json("/scale")), began.elapsed().as_secs_f64());
            let lags = ["ingest", "compute"].map(|stage| answer["stages"][stage]["lag_seconds"].as_f64().unwrap());
            if second >= synced + SYNC {
                synced += SYNC;
                let wanted = size(second, &answer, pool.len() as u32) as usize;
                println!(
                    "{second:3.0} s  lag {:4.1} s, {:4.1} s  {wanted:2} workers  /scale: {}",
                    lags[0], lags[1], answer["reason"]
                );
                let leaving = pool.split_off(wanted.min(pool.len()));
                pool.resize_with(wanted, || start_capped(&config));
                for (mut worker, quota) in leaving {
                    worker.process.signal("TERM");
                    retire.send((worker, quota)).unwrap();
                }
            }
            run.0.push(Sample { second, rate: rate(second), workers: pool.len() as u32, lag: lags[0].max(lags[1]) });
        }
    });
    println!("{}; sizes {:?}", run.summary(), run.sizes());
    // Comparing rows is no part of the race.
    pool.iter().for_each(|(worker, quota)| quota.lift(worker));
    pipeline.expect_progress();
    pipeline.expect_rows();
    run
}

/// Keeps the run, and draws the figure once there is one of each policy.
fn keep(policy: &str, run: &Run) {
    let file = |policy: &str| Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("closed-loop-{policy}.json"));
    fs::write(file(policy), serde_json::to_vec(run).unwrap()).unwrap();
    let read = |policy| serde_json::from_slice(&fs::read(file(policy)).ok()?).ok();
    if let Some((ours, threshold)) = read("freshet").zip(read("threshold")) {
        plot::save("scaling-loop.svg", ("seconds", 1.0), &ours, &threshold);
    }
}

#[test]
#[ignore = "tests/closed-loop runs it"]
fn freshet() {
    let run = drive(|_, answer, _| answer["desired_replicas"].as_u64().unwrap() as u32);
    keep("freshet", &run);
    let sizes = run.sizes();
    let peak = sizes.iter().position(|size| Some(size) == sizes.iter().max()).unwrap();
    assert!(sizes[peak] >= 3, "the spike is too small to show anything: raise RATE, or lower MILLICORES");
    assert!(peak <= 2, "it took over two steps");
    assert!(sizes[..=peak].is_sorted() && sizes[peak..].iter().rev().is_sorted(), "it flapped");
    assert!(run.during(SPIKE.end - 15.0..SPIKE.end).peak_lag() < 5.0, "lag did not come back down");
    assert!(sizes.last() <= Some(&2), "it did not shrink");
}

#[test]
#[ignore = "tests/closed-loop runs it"]
fn threshold() {
    let mut rule = ThresholdRule::new(from_env("THRESHOLD", 5.0 * usual_rate()), PARTITIONS, SCALE_DOWN_DELAY);
    let run = drive(|second, answer, size| {
        rule.size(second, answer["stages"]["ingest"]["lag_records"].as_f64().unwrap(), size)
    });
    keep("threshold", &run);
}
