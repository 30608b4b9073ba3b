//! The scaling policy in a closed loop: on a model of a pool, and with `tests/closed-loop` on real workers.

mod closed_loop;
mod day;
mod model;
mod plot;
mod policy;

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

/// What a pool did, as seen at one time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Sample {
    second: f64,
    rate: f64,
    workers: u32,
    lag: f64,
}

#[derive(Default, Serialize, Deserialize)]
struct Run(Vec<Sample>);

impl Run {
    fn during(&self, seconds: std::ops::Range<f64>) -> Self {
        Self(self.0.iter().copied().filter(|sample| seconds.contains(&sample.second)).collect())
    }

    /// Each size that the pool had, in order.
    fn sizes(&self) -> Vec<u32> {
        let mut sizes: Vec<_> = self.0.iter().map(|sample| sample.workers).collect();
        sizes.dedup();
        sizes
    }

    fn peak_lag(&self) -> f64 {
        self.0.iter().map(|sample| sample.lag).reduce(f64::max).expect("there should be samples")
    }

    fn total(&self, of: impl Fn(&Sample) -> f64) -> f64 {
        self.0.windows(2).map(|pair| of(&pair[0]) * (pair[1].second - pair[0].second)).sum()
    }

    fn summary(&self) -> String {
        format!(
            "{:.0} worker-seconds, peak lag {:.0} s, {:.0} s with lag over 5 s, {} resizes",
            self.total(|sample| sample.workers.into()),
            self.peak_lag(),
            self.total(|sample| f64::from(sample.lag > 5.0)),
            self.sizes().len() - 1
        )
    }
}

/// What KEDA's Kafka scaler does: lag over a threshold, through an HPA with its default tolerance and growth limit.
struct ThresholdRule {
    threshold: f64,
    partitions: u32,
    /// The HPA shrinks to the most that it has wanted for this long.
    window: f64,
    wanted: VecDeque<(f64, u32)>,
}

impl ThresholdRule {
    fn new(threshold: f64, partitions: u32, window: f64) -> Self {
        Self { threshold, partitions, window, wanted: VecDeque::new() }
    }

    fn size(&mut self, second: f64, lag: f64, current: u32) -> u32 {
        let exact = lag / self.threshold;
        let is_close = (exact / f64::from(current) - 1.0).abs() <= 0.1;
        let wanted = if is_close { current } else { (exact.ceil() as u32).clamp(1, self.partitions) };
        self.wanted.push_back((second, wanted));
        self.wanted.retain(|(then, _)| second - then <= self.window);
        let lately = self.wanted.iter().map(|(_, wanted)| *wanted).max().unwrap();
        if wanted > current { wanted.min((current * 2).max(current + 4)) } else { lately.min(current) }
    }
}
