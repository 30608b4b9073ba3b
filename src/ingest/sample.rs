//! Which events to keep. The verdict is a function of the id, so every copy gets the same one on every worker.

use crate::time::Millis;

#[derive(Clone, Debug)]
pub struct Schedule {
    /// By rising `from`. The first has no beginning.
    steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug)]
struct Step {
    from: Millis,
    rate: f64,
    /// The rate times 2^64.
    threshold: u128,
    weight: f64,
}

impl Schedule {
    /// Each step is the event time from which a rate holds.
    pub fn new(steps: &[(Millis, f64)]) -> Self {
        let step = |&(from, rate): &(Millis, f64)| Step {
            from,
            rate,
            threshold: (rate * 2f64.powi(64)).ceil() as u128,
            weight: 1.0 / rate,
        };
        Self { steps: steps.iter().map(step).collect() }
    }

    /// The argument of [`Self::new`].
    pub fn list_steps(&self) -> Vec<(Millis, f64)> {
        self.steps.iter().map(|step| (step.from, step.rate)).collect()
    }

    pub fn drops_any(&self) -> bool {
        self.steps.iter().any(|step| step.weight > 1.0)
    }

    /// The share that is kept at this event time.
    pub fn rate(&self, time: Millis) -> f64 {
        self.step(time).map_or(1.0, |step| step.rate)
    }

    /// 0 for an event that is dropped. `id_hash` is `xxh3_64` of its id.
    #[inline]
    pub fn weight(&self, id_hash: u64, time: Millis) -> f64 {
        self.step(time).map_or(1.0, |step| if u128::from(id_hash) < step.threshold { step.weight } else { 0.0 })
    }

    /// Whether a copy stamped up to `horizon` later or earlier could be kept, the rate being another there.
    #[inline]
    pub fn may_keep_a_copy(&self, id_hash: u64, time: Millis, horizon: Millis) -> bool {
        self.steps.windows(2).any(|pair| {
            pair[1].from.abs_diff(time) <= horizon as u64
                && u128::from(id_hash) < pair[0].threshold.max(pair[1].threshold)
        })
    }

    #[inline]
    fn step(&self, time: Millis) -> Option<&Step> {
        self.steps.iter().rfind(|step| step.from <= time)
    }
}
