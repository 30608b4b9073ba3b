//! Healing: goes round all the rows, slowly, and has those written again that the store does not hold as it should.

use super::Books;
use super::table::{DIRTY, IN_FLIGHT, Table, UNKNOWN, Urgency};
use crate::port::{Action, Change, Rows};
use crate::state::SlotId;
use crate::time::{HOUR, Millis, SECOND};

/// Rows checked in a second by all the shards together, at most. Each may lead to a write.
const FASTEST: usize = 100_000;
const MOST_PER_REQUEST: usize = 500;
/// A lap with nothing to suspect takes at most this long.
const LAP: Millis = HOUR;
const LEAST_PER_SECOND: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    lap: u64,
    table: usize,
    slot: SlotId,
}

pub(super) struct Sweep {
    /// This shard's share of [`FASTEST`].
    fastest: usize,
    /// Everything before this has been checked, or is in flight.
    place: Place,
    hurry_until: Place,
    doubt_until: Option<Place>,
    is_in_flight: bool,
    next_at: Millis,
}

/// Checks in flight.
pub(super) struct Batch {
    table: usize,
    ids: Vec<SlotId>,
    /// The first of `ids` are rows that were stored lately.
    probes: usize,
}

impl Sweep {
    pub fn new(shards: u32) -> Self {
        let (place, fastest) = (Place::default(), (FASTEST / shards as usize).max(LEAST_PER_SECOND));
        Self { fastest, place, hurry_until: place, doubt_until: None, is_in_flight: false, next_at: 0 }
    }

    /// Goes fast for one lap from here.
    pub fn hurry(&mut self) {
        if !self.is_hurried() {
            self.next_at = 0;
        }
        self.hurry_until = Place { lap: self.place.lap + 1, ..self.place };
    }

    /// As [`Self::hurry`], and no row is trusted until that lap is over.
    pub fn doubt(&mut self) {
        self.hurry();
        self.doubt_until = Some(self.hurry_until);
    }

    pub fn is_hurried(&self) -> bool {
        self.place < self.hurry_until
    }

    pub fn is_in_doubt(&self) -> bool {
        self.doubt_until.is_some()
    }

    pub fn next(&mut self, tables: &mut [Table], time: Millis, steady: Millis) -> Option<(Rows, Batch)> {
        if self.is_in_flight || steady < self.next_at {
            return None;
        }
        let index = self.place.table;
        let is_hurried = self.is_hurried();
        let calm = (tables.iter().map(|table| table.slots.end() as usize).sum::<usize>() / (LAP / SECOND) as usize)
            .max(LEAST_PER_SECOND);
        let rate = if is_hurried { self.fastest } else { calm.min(self.fastest) };
        let (count, table) = ((if is_hurried { rate / 10 } else { rate }).min(MOST_PER_REQUEST), &mut tables[index]);
        if table.slow.len() > MOST_PER_REQUEST {
            return None;
        }
        self.next_at = steady + count as Millis * SECOND / rate as Millis;

        let mut rows = table.rows(index, 0);
        let mut ids = std::mem::take(&mut table.lately_stored);
        ids.retain(|id| table.slots[*id].digest != UNKNOWN && table.check(*id, time, &mut rows));
        let (probes, end) = (ids.len(), table.slots.end().min(self.place.slot + count as SlotId));
        ids.extend((self.place.slot..end).filter(|id| table.check(*id, time, &mut rows)));
        self.place = match (end < table.slots.end(), index + 1 < tables.len()) {
            (true, _) => Place { slot: end, ..self.place },
            (false, true) => Place { table: index + 1, slot: 0, ..self.place },
            (false, false) => Place { lap: self.place.lap + 1, table: 0, slot: 0 },
        };
        self.is_in_flight = !ids.is_empty();
        if !self.is_in_flight {
            self.doubt_until.take_if(|until| *until <= self.place);
        }
        self.is_in_flight.then_some((rows, Batch { table: index, ids, probes }))
    }

    /// With no list of `mismatched` rows, the request failed. Says whether the store has lost recent writes.
    pub fn acknowledge(
        &mut self,
        batch: &Batch,
        mismatched: Option<&[u32]>,
        tables: &mut [Table],
        books: &mut Books,
    ) -> bool {
        self.is_in_flight = false;
        let (Some(mismatched), table) = (mismatched, &mut tables[batch.table]) else { return true };
        for id in mismatched.iter().filter_map(|index| batch.ids.get(*index as usize)) {
            if !table.slots[*id].is_vacant() {
                table.slots[*id].digest = UNKNOWN;
                table.mark_dirty(*id, Urgency::Slow, books);
            }
        }
        self.doubt_until.take_if(|until| *until <= self.place);
        mismatched.iter().any(|index| (*index as usize) < batch.probes)
    }
}

impl Table {
    /// Adds a check of the slot's row, unless a write will tell as much.
    fn check(&mut self, id: SlotId, time: Millis, rows: &mut Rows) -> bool {
        let slot = &mut self.slots[id];
        if slot.is_vacant() || slot.is(IN_FLIGHT) || (slot.is(DIRTY) && slot.digest == UNKNOWN) {
            return false;
        }
        let mut digest = slot.digest;
        // A former owner wrote it. The digest depends on the values and the expiry alone, so the row can be checked all the same.
        if digest == UNKNOWN {
            let (summary, _) = self.memory.evaluate(&mut slot.history, time, slot.spread, &mut rows.cells);
            rows.cells.rewind(summary.mark);
            digest = summary.digest;
        }
        rows.changes.push(Change { key: rows.cells.text(slot.history.key()), digest, action: Action::Check });
        true
    }
}
