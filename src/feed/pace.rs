//! How fast to feed the journal. Live events queue behind what is fed, so it is no faster than compute commits.

use std::collections::VecDeque;
use std::ops::Range;

use crate::time::{Millis, SECOND};

pub(super) const LOOK_EVERY: Millis = 500;
/// An idle shard commits a record within about two seconds.
const BEHIND_AFTER: Millis = 3 * SECOND;
/// A shard that commits nothing for this long has no worker, or no store, and so no live events to hold up.
const UNSERVED_AFTER: Millis = 30 * SECOND;
/// The same, if it has not been seen to commit at all.
const UNSERVED_AT_FIRST: Millis = 6 * SECOND;
/// Initial rates, in bytes a millisecond. An import can take its time; `reprocess` must match ingest from the start.
pub const IMPORT_RATE: f64 = 1_000.0;
pub const REPROCESS_RATE: f64 = 100_000.0;
const LEAST_RATE: f64 = 50.0;
const GROWTH: f64 = 1.05;
/// Commits tell of a queue only seconds later, so the rate stops growing at the first sign of one.
const GROWS_BELOW: Millis = 1_500;
/// What may be sent at once after a pause.
const BURST: Millis = 100;

pub(super) struct Pace {
    rate: f64,
    /// When what has been admitted would all be out, at that rate.
    busy_until: f64,
    /// Whether the rate has held anything back since the last look.
    has_held_back: bool,
    state: State,
    shards: Vec<Shard>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    KeepingUp,
    Behind,
    Unserved,
}

struct Shard {
    committed: i64,
    served_until: Millis,
    /// Ends that were seen and are not committed yet, each with when it was seen.
    ends: VecDeque<(i64, Millis)>,
}

impl Pace {
    pub fn new(initial_rate: f64) -> Self {
        let (state, shards) = (State::KeepingUp, Vec::new());
        Self { rate: initial_rate, busy_until: 0.0, has_held_back: false, state, shards }
    }

    /// Says whether so many bytes may be sent now, and if so counts them.
    pub fn admit(&mut self, bytes: usize, steady: Millis) -> bool {
        match self.state {
            State::Unserved => true,
            State::Behind => false,
            State::KeepingUp if self.busy_until > steady as f64 => {
                self.has_held_back = true;
                false
            }
            State::KeepingUp => {
                self.busy_until = self.busy_until.max((steady - BURST) as f64) + bytes as f64 / self.rate;
                true
            }
        }
    }

    /// Takes each shard's offsets from compute's commit to the journal's end. None, if they are not known.
    pub fn observe(&mut self, unread: Vec<Range<i64>>, steady: Millis) {
        for (index, unread) in unread.into_iter().enumerate() {
            if index == self.shards.len() {
                let served_until = steady + UNSERVED_AT_FIRST;
                self.shards.push(Shard { committed: unread.start, served_until, ends: VecDeque::new() });
            }
            let shard = &mut self.shards[index];
            if std::mem::replace(&mut shard.committed, unread.start) != unread.start {
                shard.served_until = steady + UNSERVED_AFTER;
            }
            shard.ends.push_back((unread.end, steady));
            shard.ends.retain(|(end, _)| *end > unread.start);
        }
        let served = self.shards.iter().filter(|shard| shard.served_until > steady);
        let lag = served.map(|shard| shard.ends.front().map_or(0, |(_, seen)| steady - seen)).max();
        let state = match lag {
            None if !self.shards.is_empty() => State::Unserved,
            Some(lag) if lag >= BEHIND_AFTER => State::Behind,
            _ => State::KeepingUp,
        };
        match (self.state, state) {
            (State::KeepingUp, State::Behind) => self.rate = (self.rate / 2.0).max(LEAST_RATE),
            (_, State::KeepingUp) if self.has_held_back && lag < Some(GROWS_BELOW) => self.rate *= GROWTH,
            _ => {}
        }
        (self.state, self.has_held_back) = (state, false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::MINUTE;

    /// Feeds one shard for five minutes, in records of a kilobyte. Compute does `capacity` of them a millisecond, and
    /// commits what it had done a second before. Returns how many were fed, and the most that ever waited.
    fn feed(capacity: f64) -> (i64, f64) {
        let (mut pace, mut end, mut done, mut most_waiting) = (Pace::new(IMPORT_RATE), 0, 0.0, 0.0_f64);
        let (mut sealed, mut committed) = (0, 0);
        for steady in 0..5 * MINUTE {
            if steady % SECOND == 0 {
                committed = std::mem::replace(&mut sealed, done as i64);
            }
            if steady % LOOK_EVERY == 0 {
                pace.observe(std::iter::once(committed..end).collect(), steady);
            }
            end += (0..200).take_while(|_| pace.admit(1_000, steady)).count() as i64;
            done = (done + capacity).min(end as f64);
            most_waiting = most_waiting.max(end as f64 - done);
        }
        (end, most_waiting)
    }

    #[test]
    fn it_uses_most_of_what_compute_can_do_and_keeps_the_queue_short() {
        for capacity in [0.8, 3.0, 30.0] {
            let (fed, most_waiting) = feed(capacity);
            assert!(fed as f64 > 0.7 * capacity * (5 * MINUTE) as f64, "{fed} at {capacity}");
            assert!(most_waiting / capacity < (4 * SECOND) as f64, "{most_waiting} at {capacity}");
        }
    }

    #[test]
    fn with_no_worker_nothing_is_held_back_for_long() {
        assert!(feed(0.0).0 > 200 * (5 * MINUTE - 10 * SECOND));
    }
}
