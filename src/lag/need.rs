//! What one stage needs, and why it has lag.
//!
//! While workers keep up, the need is their busy time over the target. When one does not, it is reading as fast as it
//! can: that rate is a loop's capacity, and the need is what arrives, plus the backlog over the catch-up time, over that.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::crew::Hand;
use super::{Cause, Need, PartitionLag, Scaling, Stage, Trend};
use crate::time::{HOUR, Millis, SECOND};

/// A pool that keeps up grows only once it is this much too small.
const TOLERANCE: f64 = 1.1;
/// A pool is sized so that its fullest worker is at this share of its limit, and grows when that one is at the limit.
const HEADROOM: f64 = 0.85;
/// Compute holds rows back for up to 5 s to write them once, and commits after that.
const STORE_SLOW_AFTER: Millis = 9 * SECOND;
const MEMO_LASTS: Millis = HOUR;

/// The rate of an ingest loop that was reading as fast as it could. Batches grow with the load, so the busy time at a
/// lower rate understates it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Memo {
    pub rate: f64,
    pub time: Millis,
}

pub(super) struct Assessment {
    pub need: Need,
    pub cause: Cause,
    /// The partitions or workers that the cause is about.
    pub culprits: Vec<String>,
    /// Of one loop, if one is flat out.
    pub capacity: Option<f64>,
    /// How many times its present output the stage will give the next, once it is at its size.
    pub growth: f64,
}

pub(super) struct Evidence<'a> {
    pub stage: Stage,
    pub partitions: &'a [PartitionLag],
    pub hands: &'a [Hand<'a>],
    /// For each partition, an index into `hands`.
    pub owners: Vec<Option<usize>>,
}

impl<'a> Evidence<'a> {
    pub fn new(stage: Stage, partitions: &'a [PartitionLag], hands: &'a [Hand<'a>]) -> Self {
        let mut owners = HashMap::new();
        for (index, hand) in hands.iter().enumerate() {
            for (topic, numbers) in hand.partitions {
                owners.extend(numbers.iter().map(|number| ((topic.as_str(), *number), index)));
            }
        }
        let owners = partitions.iter().map(|lag| owners.get(&(lag.topic.as_str(), lag.partition)).copied()).collect();
        Self { stage, partitions, hands, owners }
    }

    /// `upstream` is the growth of the stage before.
    pub fn assess(&self, rules: &Scaling, trend: Trend, upstream: f64, memo: Option<Memo>, now: Millis) -> Assessment {
        let mut waited = vec![None; self.hands.len()];
        for (lag, owner) in self.owned().filter(|(lag, _)| lag.is_behind()) {
            waited[owner] = waited[owner].max(Some(lag.waited));
        }
        let causes: Vec<_> = self.hands.iter().zip(&waited).map(|(hand, waited)| self.cause(hand, *waited)).collect();
        let free = || (0..self.hands.len()).filter(|index| causes[*index].is_none());
        let flat_out = free().filter_map(|index| waited[index].and(self.hands[index].while_behind));
        let capacity = mean(flat_out.filter(|rate| *rate > 0.0));
        let usual = free().filter_map(|index| self.hands[index].usual);
        let (rate, busy) = usual.fold((0.0, 0.0), |sum, (rate, busy)| (sum.0 + rate, sum.1 + busy));
        // More workers do nothing for a partition whose loop waits for a dependency.
        let is_free =
            |owner: &Option<usize>| owner.is_none_or(|owner| causes[owner].is_none_or(|cause| !cause.is_dependency()));
        let counted = self.partitions.iter().zip(&self.owners).filter(|(_, owner)| is_free(owner)).map(|(lag, _)| lag);

        let (loops, growth) = match capacity {
            Some(capacity) => {
                let loops = Loops::to_catch_up(rules, counted.clone(), upstream, capacity);
                let output = free().filter_map(|index| self.hands[index].rate()).sum::<f64>();
                (loops, (loops.wanted * rules.target_busy * capacity / output).max(1.0))
            }
            None => {
                let memo = memo.filter(|memo| now - memo.time < MEMO_LASTS && memo.rate > 0.0);
                // What they read beyond what arrives is the end of a backlog, and will not last.
                let lasting = (counted.clone().filter_map(|lag| lag.arriving).sum::<f64>() / rate).min(1.0);
                let load = memo.map_or(busy, |memo| busy.min(rate / memo.rate)) * lasting * upstream;
                (Loops { load, least: load / rules.target_busy / TOLERANCE, wanted: load / rules.target_busy }, 1.0)
            }
        };
        let workers = self.hands.iter().map(|hand| hand.worker).collect::<BTreeSet<_>>().len();
        let threads = (self.hands.len() as f64 / workers.max(1) as f64).max(1.0);
        let active = counted.filter(|lag| lag.readable_arrival_rate.is_some_and(|rate| rate > 0.0)).count();
        let size = |loops: f64, load: f64| {
            let loops = loops.max(fewest(active, load / active as f64).into()).min(self.partitions.len() as f64);
            (loops / threads).ceil() as u32
        };
        let is_measured = self.partitions.iter().any(|lag| lag.arriving.is_some())
            && (capacity.is_some() || free().all(|index| self.hands[index].usual.is_some()));
        let worst = causes.iter().flatten().min().copied();
        let hold = (workers == 0)
            .then_some(Cause::NoWorker)
            .or(causes.contains(&Some(Cause::Restoring)).then_some(Cause::Restoring));
        let least = size(loops.least, loops.load);
        // Kafka deals partitions out by count. Only another worker makes it deal again.
        let is_uneven =
            least <= workers as u32 && free().any(|index| waited[index].is_some() && self.is_overloaded(index));
        let for_balance = if is_uneven { size((workers + 1) as f64 * threads, 0.0) } else { 0 };
        let need = Need {
            least: least.max(for_balance),
            wanted: size(loops.wanted, loops.load / HEADROOM).max(for_balance),
            is_urgent: !is_uneven && (capacity.is_some() || upstream > TOLERANCE),
            hold: hold.or((!is_measured).then_some(Cause::Measuring)),
            keep: worst,
            running: workers as u32,
            reason: match capacity {
                _ if is_uneven => format!("a thread of {} has more than its share of the traffic", self.stage.name()),
                Some(capacity) => format!(
                    "{} is behind, and at {capacity:.0} records a second for each thread it needs {:.1} threads",
                    self.stage.name(),
                    loops.wanted
                ),
                None => {
                    format!(
                        "{} needs {:.1} threads at {:.0}% busy",
                        self.stage.name(),
                        loops.wanted,
                        rules.target_busy * 100.0
                    )
                }
            },
        };
        let (cause, culprits) = match worst.filter(|cause| *cause != Cause::Rebalancing || trend != Trend::CaughtUp) {
            _ if workers == 0 => (Cause::NoWorker, Vec::new()),
            Some(worst) => {
                let hindered = self.hands.iter().zip(&causes).filter(|(_, cause)| **cause == Some(worst));
                (worst, hindered.map(|(hand, _)| hand.worker.to_owned()).collect::<BTreeSet<_>>().into_iter().collect())
            }
            None => self.diagnose(trend, capacity, &need),
        };
        Assessment { need, cause, culprits, capacity, growth }
    }

    fn owned(&self) -> impl Iterator<Item = (&PartitionLag, usize)> {
        self.partitions.iter().zip(&self.owners).filter_map(|(lag, owner)| Some((lag, (*owner)?)))
    }

    /// Whether a loop gets more than it can read, and would not if its partitions were split up.
    fn is_overloaded(&self, hand: usize) -> bool {
        let rates = self.owned().filter(|(_, owner)| *owner == hand).filter_map(|(lag, _)| lag.readable_arrival_rate);
        let (sum, most) = rates.fold((0.0, 0.0), |(sum, most), rate| (sum + rate, rate.max(most)));
        self.hands[hand].while_behind.is_some_and(|rate| most < rate && rate < sum)
    }

    /// A compute loop that has read everything, has time to spare, and yet does not commit, is waiting for a sink.
    fn cause(&self, hand: &Hand<'_>, waited: Option<Millis>) -> Option<Cause> {
        let has_time = hand.while_behind.is_none() && hand.usual.is_some_and(|(_, busy)| busy < HEADROOM);
        let awaits_store = self.stage == Stage::Compute && has_time && waited >= Some(STORE_SLOW_AFTER);
        hand.cause.or(awaits_store.then_some(Cause::StoreSlow))
    }

    /// For a stage whose loops report no trouble.
    fn diagnose(&self, trend: Trend, capacity: Option<f64>, need: &Need) -> (Cause, Vec<String>) {
        let behind = |test: &dyn Fn(&PartitionLag) -> bool| -> Vec<_> {
            let found = self.partitions.iter().filter(|lag| lag.is_behind() && test(lag));
            found.map(format_partition).collect()
        };
        let hot = behind(&|lag| capacity.is_some_and(|capacity| lag.arriving_now > capacity));
        let cause = match trend {
            Trend::CaughtUp => Cause::Healthy,
            Trend::Unknown => Cause::Measuring,
            _ if hot.len() * 2 > self.partitions.len() => Cause::TooFewPartitions,
            _ if !hot.is_empty() => return (Cause::HotPartition, hot),
            _ if capacity.is_some() && need.least > need.running && need.is_urgent => Cause::TooFewWorkers,
            _ if capacity.is_some() && !need.is_urgent => return (Cause::Uneven, behind(&|_| true)),
            Trend::Recovering => Cause::CatchingUp,
            _ if need.hold.is_some() || self.owners.contains(&None) => Cause::Rebalancing,
            Trend::Stalled => return (Cause::Stalled, behind(&|lag| lag.trend == Trend::Stalled)),
            Trend::FallingBehind => Cause::Measuring,
        };
        let blocked_partitions: Vec<_> =
            self.partitions.iter().filter(|lag| lag.is_blocked_by_transaction()).map(format_partition).collect();
        match cause {
            Cause::Healthy | Cause::CatchingUp | Cause::Measuring if !blocked_partitions.is_empty() => {
                (Cause::OpenTransaction, blocked_partitions)
            }
            _ => (cause, Vec::new()),
        }
    }
}

/// Counts of loops, in fractions.
#[derive(Clone, Copy, Default)]
struct Loops {
    /// That read what arrives, with no time to spare.
    load: f64,
    least: f64,
    wanted: f64,
}

impl Loops {
    /// The spare time of a pool at its target goes to the backlog that builds up while it starts, so `least` has none.
    fn to_catch_up<'a>(
        rules: &Scaling,
        lags: impl Iterator<Item = &'a PartitionLag>,
        upstream: f64,
        capacity: f64,
    ) -> Self {
        lags.fold(Self::default(), |sum, lag| {
            let arriving = lag.arriving_now * upstream / capacity;
            let backlog = if lag.is_behind() {
                lag.readable_records as f64 * 1e3 / rules.catch_up as f64 / capacity
            } else {
                0.0
            };
            // One loop reads a partition, however much it holds.
            Self {
                load: sum.load + arriving.min(1.0),
                least: sum.least + (arriving + backlog).min(1.0),
                wanted: sum.wanted + (arriving / rules.target_busy + backlog).min(1.0),
            }
        })
    }
}

impl Hand<'_> {
    fn rate(&self) -> Option<f64> {
        self.while_behind.or(self.usual.map(|(rate, _)| rate))
    }
}

fn format_partition(lag: &PartitionLag) -> String {
    format!("{}[{}]", lag.topic, lag.partition)
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

/// The fewest holders for `parts` that cannot be split, each of which takes `share` of one, so that none is full.
fn fewest(parts: usize, share: f64) -> u32 {
    let each = ((1.0 / share).ceil() - 1.0).clamp(1.0, u32::MAX.into()) as usize;
    parts.div_ceil(each.max(1)) as u32
}

/// The workers below which one is near its memory budget, and those that leave it room to grow.
pub(super) fn for_memory(shards: usize, share: f64) -> (u32, u32) {
    (fewest(shards, share), fewest(shards, share / HEADROOM))
}
