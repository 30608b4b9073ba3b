//! Lag and its trend, from the recent history of each partition's offsets.

use std::collections::{BTreeMap, VecDeque};

use serde::Serialize;

use super::{Stage, report::PERIOD};
use crate::port::Partition;
use crate::time::{Millis, SECOND};

/// Offsets are committed every second, so a record that has waited for this long is not simply on its way.
const BEHIND_AFTER: Millis = 3_500;
const RATE_WINDOW: Millis = 10 * SECOND;
/// Short enough to lie wholly within a spike by the time that its first record is behind.
const ARRIVAL_WINDOW: Millis = BEHIND_AFTER;
/// A transaction that has been open for this long blocks its partition. A shorter one only adds to the lag. The samples
/// reach back by `RATE_WINDOW`, so a longer threshold could not be measured.
const TRANSACTION_THRESHOLD: Millis = RATE_WINDOW;

/// What the brokers say of one partition.
#[derive(Clone, Debug)]
pub struct Position {
    pub stage: Stage,
    pub partition: Partition,
    /// Where a worker would begin: the committed offset, or else the configured start, and never before the first record.
    pub next: i64,
    /// The last stable offset, at which a `read_committed` consumer stops. In `next..=end`, and less than `end` only
    /// while a transaction is open.
    pub stable_end: i64,
    /// The high watermark.
    pub end: i64,
    /// The first offset from `next` on that is work, unlike a transaction marker or a progress mark. `stable_end` if
    /// none is.
    pub first_unread: i64,
    /// That record's timestamp, if it was looked up.
    pub stamped: Option<Millis>,
    /// The timestamp of the record at `stable_end`, if a transaction is open and the record was fetched.
    pub transaction_timestamp: Option<Millis>,
    /// Records past the committed offset that retention has taken.
    pub deleted: i64,
}

#[derive(Clone, Debug, Serialize)]
pub struct PartitionLag {
    pub topic: String,
    pub partition: i32,
    pub records: i64,
    /// Unknown when the oldest record could not be fetched, and was there before we looked.
    pub seconds: Option<f64>,
    /// For how long it has had lag and no commit.
    pub stalled_seconds: f64,
    pub deleted_unread: i64,
    /// Records a second.
    pub arriving: Option<f64>,
    pub done: Option<f64>,
    pub trend: Trend,
    pub worker: Option<String>,
    /// The first offset of the open transaction that blocks this partition.
    pub open_transaction_offset: Option<i64>,
    /// How long its oldest readable record has waited at least, by our own clock: producers may stamp records as they
    /// like.
    #[serde(skip)]
    pub waited: Millis,
    /// The part of `records` below the last stable offset.
    #[serde(skip)]
    pub readable_records: i64,
    /// The part of `arriving` that became readable.
    #[serde(skip)]
    pub readable_arrival_rate: Option<f64>,
    /// `readable_arrival_rate` over `ARRIVAL_WINDOW`.
    #[serde(skip)]
    pub arriving_now: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Trend {
    /// There is lag, and too little history to judge it by.
    Unknown,
    CaughtUp,
    Recovering,
    FallingBehind,
    Stalled,
}

impl PartitionLag {
    pub fn is_behind(&self) -> bool {
        self.waited >= BEHIND_AFTER
    }

    pub fn is_blocked_by_transaction(&self) -> bool {
        self.open_transaction_offset.is_some()
    }
}

impl Trend {
    /// `rates` are those of arrival and of commits.
    pub(super) fn of(records: i64, is_behind: bool, rates: Option<(f64, f64)>) -> Self {
        match rates {
            None if records > 0 => Self::Unknown,
            Some((_, 0.0)) if is_behind => Self::Stalled,
            Some((arriving, done)) if is_behind && done > arriving => Self::Recovering,
            Some(_) if is_behind => Self::FallingBehind,
            _ => Self::CaughtUp,
        }
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::CaughtUp => "caught up",
            Self::Recovering => "recovering",
            Self::FallingBehind => "falling behind",
            Self::Stalled => "stalled",
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Sample {
    time: Millis,
    next: i64,
    stable_end: i64,
    end: i64,
}

#[derive(Debug, Default)]
struct Series {
    samples: VecDeque<Sample>,
    /// When a commit last moved, or nothing was unread.
    moved: Millis,
    /// When the last stable offset last advanced, or no transaction was open.
    stable_end_moved: Millis,
}

#[derive(Debug, Default)]
pub(super) struct History(BTreeMap<Partition, Series>);

impl History {
    /// Whether this offset was still to come a moment ago, which tells its record's age without a fetch.
    pub fn is_recent(&self, partition: &Partition, offset: i64, now: Millis) -> bool {
        let mut samples = self.0.get(partition).into_iter().flat_map(|series| &series.samples);
        samples.any(|sample| sample.end <= offset && now - sample.time <= PERIOD + SECOND)
    }

    pub fn observe(&mut self, now: Millis, positions: &[Position]) -> Vec<PartitionLag> {
        let mut known = std::mem::take(&mut self.0);
        let observe = |position: &Position| {
            let mut series = known.remove(&position.partition).unwrap_or_default();
            let lag = series.observe(now, position);
            self.0.insert(position.partition.clone(), series);
            lag
        };
        positions.iter().map(observe).collect()
    }
}

impl Series {
    fn observe(&mut self, now: Millis, position: &Position) -> PartitionLag {
        let &Position { next, stable_end, end, first_unread, .. } = position;
        // After a rewind, a topic made again, or a time in which we saw nothing, the past says nothing of the present.
        let follows = |last: &Sample| {
            last.next <= next
                && last.stable_end <= stable_end
                && last.end <= end
                && (0..RATE_WINDOW).contains(&(now - last.time))
        };
        if !self.samples.back().is_some_and(follows) {
            self.samples.clear();
        }
        let records = if first_unread < end { end - next } else { 0 };
        let readable_records = if first_unread < stable_end { stable_end - next } else { 0 };
        if readable_records == 0 || self.samples.back().is_none_or(|last| last.next < next) {
            self.moved = now;
        }
        if stable_end == end || self.samples.back().is_none_or(|last| last.stable_end < stable_end) {
            self.stable_end_moved = now;
        }
        self.samples.push_back(Sample { time: now, next, stable_end, end });
        while self.samples.get(1).is_some_and(|second| now - second.time >= RATE_WINDOW) {
            self.samples.pop_front();
        }

        // The wait counts from when a record became readable, so that the workers are not behind after each transaction.
        let (readable_index, waited) = self.find_first_sample(now, |sample| sample.stable_end > first_unread);
        let stalled = if readable_index == 0 { now - self.moved } else { waited.min(now - self.moved) };
        let get_rate = |old: &Sample, count: i64| count as f64 / ((now - old.time) as f64 / 1e3);
        // The last stable offset jumps when a transaction ends, which is not an arrival.
        let get_readable_rate = |old: &Sample| get_rate(old, (end - old.end).min(stable_end - old.stable_end));
        let mut old_enough = self.samples.iter().filter(|sample| now - sample.time >= ARRIVAL_WINDOW);
        let oldest_sample = old_enough.clone().next();
        let rates = oldest_sample.map(|old| (get_rate(old, end - old.end), get_rate(old, next - old.next)));
        let trend = Trend::of(records, waited >= BEHIND_AFTER, rates);

        // Aborted records whose marker lies past `stable_end` look like a backlog in which no record can be fetched.
        let has_backlog = waited >= BEHIND_AFTER && (trend != Trend::Stalled || position.stamped.is_some());
        let is_blocked = !has_backlog && self.has_long_transaction(now, position);
        let stalled = if is_blocked { now - self.stable_end_moved } else { stalled };
        let transaction_timestamp = position.transaction_timestamp.filter(|_| is_blocked || readable_records == 0);
        let (arrival_index, min_age) = self.find_first_sample(now, |sample| sample.end > first_unread);
        let age = match (position.stamped.or(transaction_timestamp), arrival_index.checked_sub(1)) {
            _ if records == 0 => Some(0),
            (Some(stamped), _) => {
                Some(now.saturating_sub(stamped).max(min_age).max(if is_blocked { stalled } else { 1 }))
            }
            (None, Some(before)) => Some((now - self.arrival(before, first_unread)).max(1)),
            (None, None) => Some(min_age.max(stalled)).filter(|age| *age > 0),
        };
        PartitionLag {
            topic: position.partition.topic.to_string(),
            partition: position.partition.number,
            records,
            seconds: age.map(|age| age as f64 / 1e3),
            stalled_seconds: stalled as f64 / 1e3,
            deleted_unread: position.deleted,
            arriving: rates.map(|(arriving, _)| arriving),
            done: rates.map(|(_, done)| done),
            trend: if is_blocked { Trend::Stalled } else { trend },
            worker: None,
            open_transaction_offset: is_blocked.then_some(stable_end),
            waited: if is_blocked { 0 } else { waited },
            readable_records,
            readable_arrival_rate: oldest_sample.map(get_readable_rate),
            arriving_now: old_enough.next_back().map_or(0.0, get_readable_rate),
        }
    }

    /// Returns the index and the age of the first sample that satisfies `predicate`, which must hold for every later
    /// sample too. If none does, returns the sample count and 0.
    fn find_first_sample(&self, now: Millis, predicate: impl Fn(&Sample) -> bool) -> (usize, Millis) {
        let index = self.samples.partition_point(|sample| !predicate(sample));
        (index, self.samples.get(index).map_or(0, |sample| now - sample.time))
    }

    /// Whether the record at `position.stable_end` has been unreadable for `TRANSACTION_THRESHOLD`. Producers choose
    /// timestamps, so the record's counts only if the transaction was already open at the first sample.
    fn has_long_transaction(&self, now: Millis, position: &Position) -> bool {
        let (index, observed_age) = self.find_first_sample(now, |sample| sample.end > position.stable_end);
        let has_old_timestamp = position
            .transaction_timestamp
            .is_some_and(|timestamp| now.saturating_sub(timestamp) >= TRANSACTION_THRESHOLD);
        observed_age >= TRANSACTION_THRESHOLD || (index == 0 && observed_age >= BEHIND_AFTER && has_old_timestamp)
    }

    /// When `offset` came, if records came evenly between the sample `before` and the next.
    fn arrival(&self, before: usize, offset: i64) -> Millis {
        let (before, after) = (self.samples[before], self.samples[before + 1]);
        let share = (offset - before.end) as f64 / (after.end - before.end) as f64;
        before.time + ((after.time - before.time) as f64 * share) as Millis
    }
}
