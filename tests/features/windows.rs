//! Random views and histories against the oracle. `SEED` and `CASES` choose which, and how many.

use fastrand::Rng;

use crate::oracle::Oracle;
use crate::random;
use crate::rig::{HOUR, NEVER_HOT, Rig, START};

const STEPS: usize = 120;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

fn check(rig: &Rig, oracle: &Oracle) {
    let faults = oracle.faults(&rig.rows(0), rig.now..=rig.now);
    assert!(faults.is_empty(), "at {}: {}", rig.now, faults.join("\n"));
    for (key, row) in &rig.store[0] {
        assert!(row.expires > rig.now || !oracle.has_row(key, rig.now), "{key} expired early, at {}", row.expires);
    }
}

/// Says which case it was, if the test fails.
struct Case(u64, String);

impl Drop for Case {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("SEED={} CASES=1 repeats this:\n{}", self.0, self.1);
        }
    }
}

/// Returns the digest and the expiry of every row at every step.
fn run(seed: u64, hot_after: usize) -> Vec<(u64, i64)> {
    let mut random = Rng::with_seed(seed);
    let (config, view) = random::view(&mut random);
    let (mut rig, mut oracle) = (Rig::new(&config, hot_after, START), Oracle::new(view));
    let (_case, mut sent, mut seen) = (Case(seed, config), Vec::new(), Vec::new());
    for _ in 0..STEPS {
        let already = sent.len();
        for _ in 0..random::pick(&mut random, &[0, 0, 1, 1, 2, 8]) {
            sent.push(random::event(&mut random, rig.now, &sent));
        }
        rig.send(&sent[already..]);
        sent[already..].iter().for_each(|event| oracle.add(event));
        if random.u8(..12) == 0 {
            rig.restart(random::span(&mut random));
        }
        let pause = if random.bool() { 0 } else { random::span(&mut random) };
        rig.settle_at(rig.now + pause);
        check(&rig, &oracle);
        seen.extend(rig.store[0].values().map(|row| (row.digest, row.expires)));
    }
    for _ in 0..30 {
        rig.settle_at(rig.now + random.i64(HOUR * 2..HOUR * 3));
        check(&rig, &oracle);
    }
    assert_eq!((rig.store[0].len(), rig.shard.size().keys), (0, 0), "rows and keys are left after every window");
    seen
}

#[test]
fn logs_buckets_and_keys_that_turn_hot_give_the_oracles_rows_and_the_same_digests() {
    let first = setting("SEED", 0);
    for seed in first..first + setting("CASES", 150) {
        let [logs, buckets, turning] = [NEVER_HOT, 0, 3].map(|hot_after| run(seed, hot_after));
        let differing = |other: &[_]| logs.iter().zip(other).filter(|(ours, theirs)| ours != theirs).count();
        assert_eq!([differing(&buckets), differing(&turning)], [0; 2], "SEED={seed}, of {} rows", logs.len());
    }
}
