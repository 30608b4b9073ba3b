//! From what a pool needs now, and the answer before, to the next answer.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Cause;
use crate::time::{Millis, SECOND, format_duration, format_time};

/// Workers that are busier than the target, but keep up, must stay so for this long before the pool grows.
const GROW_DELAY: Millis = 15 * SECOND;
/// After growing, workers hand partitions over and read less than they can.
const SETTLING: Millis = 10 * SECOND;

/// A Deployment: one whose workers run both stages, or one stage's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Pool {
    Both,
    Ingest,
    Compute,
}

#[derive(Clone, Debug)]
pub struct Scaling {
    /// By [`Pool`].
    pub limits: [Limits; 3],
    pub catch_up: Millis,
    pub scale_down_delay: Millis,
    pub target_busy: f64,
    pub floors: Vec<Floor>,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub min: u32,
    pub max: u32,
}

#[derive(Clone, Debug)]
pub struct Floor {
    pub during: Range<Millis>,
    pub replicas: u32,
    /// `None` for every pool.
    pub pool: Option<Pool>,
}

/// The gap between `least` and `wanted` is what keeps the pool from flapping.
#[derive(Clone, Debug)]
pub struct Need {
    /// With fewer workers, the pool must grow.
    pub least: u32,
    /// The size to grow or shrink to.
    pub wanted: u32,
    /// Whether lag is building up meanwhile.
    pub is_urgent: bool,
    /// Why the two counts mean nothing now.
    pub hold: Option<Cause>,
    /// Why they may be too low: some workers cannot do their work.
    pub keep: Option<Cause>,
    pub running: u32,
    pub reason: String,
}

/// An answer, with all that the next one depends on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub replicas: u32,
    #[serde(skip)]
    pub reason: String,
    /// Whether it has ever rested on a measured rate.
    is_measured: bool,
    grown: Millis,
    short_since: Option<Millis>,
    spare: Option<Spare>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Spare {
    since: Millis,
    /// The most that was wanted in the later half of the delay. The earlier half still has the tail of the spike.
    peak: u32,
}

impl Need {
    /// For workers that run both stages.
    pub(super) fn and(&self, other: &Self) -> Self {
        let larger = if (other.wanted, other.is_urgent) > (self.wanted, self.is_urgent) { other } else { self };
        let shortest = if other.least > self.least { other } else { self };
        let first = |own: Option<Cause>, other: Option<Cause>| own.into_iter().chain(other).min();
        // A stage that is behind need not wait for the other to be measured.
        let is_urgent = shortest.is_urgent && shortest.hold.is_none();
        let hold = first(self.hold, other.hold);
        Self {
            least: shortest.least,
            is_urgent,
            hold: hold.filter(|cause| *cause != Cause::Measuring || !is_urgent),
            keep: first(first(self.keep, other.keep), hold),
            running: self.running.max(other.running),
            ..larger.clone()
        }
    }
}

impl Scaling {
    /// `memory` is the least and the wanted number of workers for the pool's state.
    pub fn decide(
        &self,
        pool: Pool,
        need: &Need,
        memory: (u32, u32),
        before: Option<&Decision>,
        now: Millis,
    ) -> Decision {
        let Limits { min, max } = self.limits[pool as usize];
        let floors =
            self.floors.iter().filter(|floor| floor.during.contains(&now) && floor.pool.is_none_or(|own| own == pool));
        let scheduled = floors.max_by_key(|floor| floor.replicas);
        let floor = scheduled.map_or(min, |floor| floor.replicas.max(min));
        let mut next = before.cloned().unwrap_or(Decision { replicas: need.running, ..Decision::default() });
        let (current, wanted) = (next.replicas, need.wanted.max(memory.1).max(floor));

        next.reason = match need.hold {
            Some(cause) => {
                // A restarted monitor measures for a few seconds, and must not lose its place in the delay for that.
                if cause != Cause::Measuring {
                    (next.short_since, next.spare) = (None, None);
                }
                format!("holding: {}", cause.meaning())
            }
            None if !next.is_measured && need.keep.is_none() => {
                (next.replicas, next.is_measured) = (wanted, true);
                need.reason.clone()
            }
            None => self.adjust(&mut next, need, wanted, now),
        };
        if next.replicas < memory.0 {
            next.replicas = memory.1;
        }
        if next.replicas == memory.1 && memory.1 > need.wanted.max(1) {
            next.reason = format!("state needs the memory of {} workers", memory.1);
        }
        if next.replicas <= floor && floor > need.wanted.max(memory.1) {
            next.reason = match scheduled.filter(|scheduled| scheduled.replicas > min) {
                Some(scheduled) => format!("a floor is scheduled until {}", format_time(scheduled.during.end)),
                None => format!("at `min_replicas`; {}", next.reason),
            };
        }
        if next.replicas > max {
            next.reason = format!("at `max_replicas`; {}", next.reason);
        }
        next.replicas = next.replicas.max(floor).min(max);
        if next.replicas > current {
            (next.grown, next.short_since, next.spare) = (now, None, None);
        }
        next
    }

    /// Returns the reason.
    fn adjust(&self, next: &mut Decision, need: &Need, wanted: u32, now: Millis) -> String {
        let (current, reason) = (next.replicas, &need.reason);
        let (short_since, spare) = (next.short_since.take(), next.spare.take());
        if need.least > current {
            if now - next.grown < SETTLING {
                return format!("holding: {}", Cause::Rebalancing.meaning());
            }
            // The backlog grows until the new workers are there, and asking for one more each time would help nobody.
            let is_arriving = need.running < current && now - next.grown < self.catch_up;
            if is_arriving && need.least * 2 < current * 3 {
                return format!("waiting for {} workers to start; {reason}", current - need.running);
            }
            let since = *next.short_since.insert(short_since.unwrap_or(now));
            if need.is_urgent || now - since >= GROW_DELAY {
                next.replicas = wanted;
            }
        } else if let Some(cause) = need.keep {
            return format!("holding: {}", cause.meaning());
        } else if wanted < current {
            let Spare { since, peak } = spare.unwrap_or(Spare { since: now, peak: wanted });
            let left = since + self.scale_down_delay - now;
            let peak = if left > self.scale_down_delay / 2 { wanted } else { peak.max(wanted) };
            if left > 0 {
                next.spare = Some(Spare { since, peak });
                let left = format_duration((left + SECOND - 1) / SECOND * SECOND);
                return format!("shrinking to {peak} in {left}, if this lasts: {reason}");
            }
            next.replicas = peak;
        }
        reason.clone()
    }
}
