//! From dirty slots to changed rows, and what the sinks' answers mean for those slots.

use super::Books;
use super::table::{DIRTY, FRESH, IN_FLIGHT, PASSED_OVER, Table, UNKNOWN, seconds};
use crate::feature::NO_ROW;
use crate::journal::key_hash;
use crate::ledger::Generation;
use crate::port::{Action, Change, Rows};
use crate::state::SlotId;
use crate::time::{Millis, SECOND};

/// One script call: a few milliseconds of Redis, during which its readers wait.
const ROWS_PER_REQUEST: usize = 128;
/// Fresh rows go first, but never starve the timers, on which commits wait.
const LEAST_SLOW: usize = 16;
const MOST_TEXT: usize = 1 << 20;
/// Freshness is measured on one row in this many.
const SAMPLE: usize = 16;
const PROBES: usize = 8;

/// A row in flight.
pub(super) struct Sent {
    id: SlotId,
    generation: Generation,
    since: u32,
}

impl Table {
    /// Evaluates some dirty slots. `None` if none of their rows has changed; more may be waiting.
    pub fn publish(&mut self, index: usize, time: Millis, books: &mut Books) -> Option<(Rows, Vec<Sent>)> {
        if !self.has_rows_ready() {
            return None;
        }
        let fresh = self.fresh.len().min(ROWS_PER_REQUEST - self.slow.len().min(LEAST_SLOW));
        let slow = self.slow.len().min(ROWS_PER_REQUEST - fresh);
        let turns: Vec<_> = self.fresh.drain(..fresh).chain(self.slow.drain(..slow)).collect();
        // As in the intake: the cache misses of all these slots overlap.
        turns.iter().for_each(|id| self.slots.prefetch(*id));
        turns.iter().for_each(|id| self.memory.prefetch_row(&self.slots[*id].history));

        let (mut rows, mut sent) = (self.rows(index, turns.len()), Vec::with_capacity(turns.len()));
        for id in turns {
            let slot = &mut self.slots[id];
            match (slot.is(DIRTY), slot.is(IN_FLIGHT)) {
                (false, _) => {}
                (true, true) => {
                    self.passed_over += usize::from(!slot.is(PASSED_OVER));
                    slot.flags |= PASSED_OVER;
                }
                (true, false) if rows.cells.text_bytes() > MOST_TEXT => self.fresh.push_front(id),
                (true, false) => {
                    let (generation, since) = (slot.generation, std::mem::take(&mut slot.since));
                    if self.write(id, time, &mut rows) {
                        sent.push(Sent { id, generation, since });
                    } else {
                        books.settle(generation);
                    }
                }
            }
        }
        if self.slow.is_empty() {
            self.slow.shrink_to(1 << 14);
        }
        (!sent.is_empty()).then_some((rows, sent))
    }

    /// Says whether the stored row must change.
    #[inline]
    fn write(&mut self, id: SlotId, time: Millis, rows: &mut Rows) -> bool {
        let slot = &mut self.slots[id];
        let (summary, needed_until) = self.memory.evaluate(&mut slot.history, time, slot.spread, &mut rows.cells);
        let (row, expires) = (summary.mark, seconds(summary.expires));
        let moved_expiry = (expires != slot.expires).then_some(summary.expires);
        let action = match (slot.digest, summary.digest) {
            // After a loss, a sink may hold a row of a key that the journal has no earlier event of.
            (NO_ROW, NO_ROW) if slot.evaluated != 0 || self.withheld.is_empty() => None,
            (_, NO_ROW) => Some(Action::Delete),
            (UNKNOWN | NO_ROW, _) => Some(Action::Whole { row, expires: Some(summary.expires) }),
            (base, digest) if base == digest => None,
            (base, _) => {
                let emptying = slot.filled & self.memory.evaluator().moved_since(Millis::from(slot.evaluated) * SECOND);
                Some(Action::Delta { row, changed: slot.changed | emptying, base, expires: moved_expiry })
            }
        };
        (slot.digest, slot.filled, slot.changed) = (summary.digest, summary.filled, 0);
        (slot.evaluated, slot.expires) = (seconds(time), expires);
        slot.flags = if action.is_some() { IN_FLIGHT } else { 0 };
        match action {
            Some(action) => {
                rows.changes.push(Change { key: rows.cells.text(slot.history.key()), digest: summary.digest, action })
            }
            None => rows.cells.rewind(row),
        }
        if summary.filled != 0 {
            self.set_timer(id, summary.due);
        } else if action.is_some() || needed_until >= time {
            self.set_timer(id, needed_until.max(time) + SECOND);
        } else {
            let hash = key_hash(slot.history.key());
            self.memory.close(self.slots.remove(hash, id).history);
        }
        action.is_some()
    }

    /// With no list of `mismatched` rows, the whole request failed.
    pub fn acknowledge(
        &mut self,
        sent: &[Sent],
        mismatched: Option<&[u32]>,
        time: Millis,
        books: &mut Books,
        mut fresh: impl FnMut(Millis),
    ) {
        let mut probes = 0;
        for (index, row) in sent.iter().enumerate() {
            let slot = &mut self.slots[row.id];
            let mut is_owed_a_turn = slot.is(PASSED_OVER);
            self.passed_over -= usize::from(is_owed_a_turn);
            slot.flags &= !(IN_FLIGHT | PASSED_OVER);
            if mismatched.is_some_and(|mismatched| !mismatched.contains(&(index as u32))) {
                books.settle(row.generation);
                self.fresh_rows += usize::from(row.since != 0);
                if row.since != 0 && self.fresh_rows % SAMPLE == 1 {
                    fresh(time - Millis::from((time as u32).wrapping_sub(row.since) as i32));
                }
                if probes < PROBES {
                    self.lately_stored.truncate(PROBES - 1);
                    self.lately_stored.insert(0, row.id);
                    probes += 1;
                }
            } else {
                // The older debt is the one that checkpoints must go on waiting for.
                if slot.is(DIRTY) {
                    books.settle(slot.generation);
                }
                (slot.generation, slot.digest, is_owed_a_turn) = (row.generation, UNKNOWN, true);
                slot.since = if row.since == 0 { slot.since } else { row.since };
                slot.flags |= DIRTY;
            }
            if is_owed_a_turn {
                if slot.is(FRESH) { &mut self.fresh } else { &mut self.slow }.push_back(row.id);
            }
        }
    }
}
