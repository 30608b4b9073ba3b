//! A whole day at full scale, on the model. It is the ingest pool of a split deployment, so nothing is restored.

use std::f64::consts::TAU;

use super::{Run, ThresholdRule, model::Model, plot};

const CAPACITY: f64 = 100_000.0;
const PARTITIONS: u32 = 96;
const HOUR: f64 = 3_600.0;
const SALES: [f64; 2] = [12.0 * HOUR, 19.0 * HOUR];
const SALE: f64 = 2.6 * HOUR;

/// From 30,000 records a second at night to 100,000 in the evening, and ten times that from one second to the next.
fn rate(second: f64) -> f64 {
    let usual = 65_000.0 - 35_000.0 * ((second / HOUR - 5.0) / 24.0 * TAU).cos();
    usual * if SALES.iter().any(|start| (*start..start + SALE).contains(&second)) { 10.0 } else { 1.0 }
}

/// Under the rule of lag over this many seconds of one worker's work, or else under ours.
fn day(threshold: Option<f64>) -> Run {
    let mut model = Model::new("", PARTITIONS as usize, CAPACITY);
    (model.shards, model.restore_seconds) = (32, 0);
    let mut rule = threshold.map(|seconds| ThresholdRule::new(seconds * CAPACITY, PARTITIONS, 300.0));
    for second in (0..86_400).map(f64::from) {
        model.tick(rate(second), |picture, current| match &mut rule {
            Some(rule) => rule.size(second, picture.stages[0].records as f64, current),
            None => picture.answer.desired_replicas,
        });
    }
    model.run
}

#[test]
fn a_day_with_two_sales_has_lag_only_at_their_starts() {
    let run = day(None);
    assert!(run.total(|sample| sample.rate) > 19e9);
    for start in SALES {
        let sizes = run.during(start..start + 300.0).sizes();
        assert!(sizes.is_sorted() && sizes.len() <= 3, "{sizes:?}");
    }
    let is_early = |second: f64| SALES.iter().any(|start| (*start..start + 300.0).contains(&second));
    assert!(run.0.iter().all(|sample| sample.lag < 5.0 || is_early(sample.second)), "{}", run.summary());
    let needed = run.total(|sample| (sample.rate / CAPACITY / 0.7).ceil());
    assert!(run.total(|sample| sample.workers.into()) < needed * 1.15, "{}", run.summary());
    assert!(run.sizes().len() < 20, "{:?}", run.sizes());
}

#[test]
#[ignore = "tests/closed-loop runs it"]
fn compare() {
    let runs = [None, Some(5.0), Some(1.0), Some(30.0)].map(|threshold| {
        let run = day(threshold);
        println!("threshold of {threshold:?} seconds of one worker's work: {}", run.summary());
        run
    });
    println!("{:.1} billion records", runs[0].total(|sample| sample.rate) / 1e9);
    plot::save("scaling-day.svg", ("hours", HOUR), &runs[0], &runs[1]);
}
