//! One view's keys in one shard: their histories, their timers, and which of their rows must be written.

use std::collections::VecDeque;
use std::sync::Arc;

use super::agenda::Agenda;
use super::erasure::Erasures;
use super::{Books, Sample, Size};
use crate::feature::{ColumnMask, Spread, View};
use crate::journal::key_hash;
use crate::ledger::Generation;
use crate::port::Rows;
use crate::state::{History, KeyIndex, Memory, SlotId};
use crate::time::{Millis, SECOND};
use crate::wire::{Malformed, same};

/// The digest of a stored row that may be anything. The next write of it is whole.
pub(super) const UNKNOWN: u64 = 0;
/// Timers wait while this many rows do, so that a burst of them costs no memory.
const MOST_WAITING: usize = 8_192;
/// Held rows are released in steps of this many milliseconds.
const HOLD_STEP: Millis = 32;

/// Times are in epoch seconds, where every edge falls.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Slot {
    pub history: History,
    /// Of the row that the sinks hold, or will once the write in flight is done.
    pub digest: u64,
    /// The columns that events have touched since the last write.
    pub changed: ColumnMask,
    /// The columns that counted something at the last write.
    pub filled: ColumnMask,
    pub evaluated: u32,
    pub expires: u32,
    /// 0 when there is none. Other entries of the agenda for this slot are stale.
    pub timer: u32,
    /// The low bits of when the source got the oldest event that the row lacks; 0 when there is none.
    pub since: u32,
    pub spread: Spread,
    /// What its checkpoints wait on, while it is dirty.
    pub generation: Generation,
    pub flags: u8,
}

/// The row must be evaluated.
pub(super) const DIRTY: u8 = 1;
/// It is in the queue of fresh rows.
pub(super) const FRESH: u8 = 2;
pub(super) const IN_FLIGHT: u8 = 4;
/// Its turn came while it was in flight.
pub(super) const PASSED_OVER: u8 = 8;

impl Slot {
    #[inline]
    pub fn is(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    pub fn is_vacant(&self) -> bool {
        self.history.key().is_empty()
    }
}

#[inline]
pub(super) fn seconds(time: Millis) -> u32 {
    (time / SECOND).clamp(0, u32::MAX.into()) as u32
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Urgency {
    /// A new event: it goes first.
    Fresh,
    /// A timer, a repair or a restore.
    Slow,
    /// Not before this steady time, so that more events can join it.
    After(Millis),
}

pub(super) struct Table {
    pub view: Arc<View>,
    pub memory: Memory,
    pub slots: KeyIndex<Slot>,
    timers: Agenda,
    /// A slot can be in several of these three. It is written when its first turn comes.
    pub fresh: VecDeque<SlotId>,
    pub slow: VecDeque<SlotId>,
    held: Agenda,
    /// How many slots wait for their write in flight.
    pub passed_over: usize,
    /// How many rows with a new event have been stored.
    pub fresh_rows: usize,
    /// The rows stored last, which a failover loses first.
    pub lately_stored: Vec<SlotId>,
    /// Whether the sinks have taken a write of the empty row, or its deletion.
    pub has_sent_empty_row: bool,
    /// As [`crate::port::Rows`] has these three.
    pub withheld: Arc<[usize]>,
    pub withheld_details: Option<Arc<str>>,
    pub removed: Arc<[String]>,
    pub erasures: Erasures,
    /// The only keys that an audit wants.
    pub sample: Option<Sample>,
}

impl Table {
    pub fn new(view: &Arc<View>, hot_after: usize, seed: u64) -> Self {
        Self {
            view: Arc::clone(view),
            memory: Memory::new(view, hot_after, seed),
            slots: KeyIndex::new(seed),
            timers: Agenda::default(),
            fresh: VecDeque::new(),
            slow: VecDeque::new(),
            held: Agenda::default(),
            passed_over: 0,
            fresh_rows: 0,
            lately_stored: Vec::new(),
            has_sent_empty_row: false,
            withheld: Arc::default(),
            withheld_details: None,
            removed: Arc::default(),
            erasures: Erasures::default(),
            sample: None,
        }
    }

    #[inline(always)]
    pub fn find(&self, key: &[u8], hash: u64) -> Option<SlotId> {
        self.slots.find(hash, |slot| same(slot.history.key(), key))
    }

    /// For a key that has no slot. `digest` is of the row that the sinks hold.
    #[inline(always)]
    pub fn open(&mut self, key: &[u8], hash: u64, digest: u64) -> Result<SlotId, Malformed> {
        let (history, spread) = (self.memory.open(key)?, Spread((hash >> 48) as u16));
        Ok(self.slots.insert(hash, Slot { history, spread, digest, ..Slot::default() }))
    }

    /// Deletes the stored row of `key`, unless the key has a slot.
    pub fn delete_if_unknown(&mut self, key: &[u8], books: &mut Books) -> Result<(), Malformed> {
        let hash = key_hash(key);
        if !key.is_empty() && self.find(key, hash).is_none() {
            let id = self.open(key, hash, UNKNOWN)?;
            self.mark_dirty(id, Urgency::Slow, books);
        }
        Ok(())
    }

    /// Returns whether `cells` differ from those that were withheld before.
    pub fn withhold(&mut self, cells: &[usize]) -> bool {
        let has_changed = *self.withheld != *cells;
        if has_changed {
            self.withheld = cells.into();
            self.memory.evaluator().withhold(cells);
        }
        has_changed
    }

    pub fn rewrite_all_rows(&mut self, books: &mut Books) {
        for id in 0..self.slots.end() {
            if !self.slots[id].is_vacant() {
                self.slots[id].changed = ColumnMask::MAX;
                self.mark_dirty(id, Urgency::Slow, books);
            }
        }
    }

    pub fn tidy(&mut self, time: Millis) {
        self.memory.tidy(time);
        self.erasures.tidy(time, self.view.kinds.iter().map(|kind| kind.lifetime).max().unwrap_or(0));
    }

    #[inline]
    pub fn mark_dirty(&mut self, id: SlotId, urgency: Urgency, books: &mut Books) {
        let slot = &mut self.slots[id];
        let was_dirty = slot.is(DIRTY);
        if !was_dirty {
            slot.flags |= DIRTY;
            slot.generation = books.charge();
        }
        match urgency {
            Urgency::Fresh if !slot.is(FRESH) => {
                slot.flags |= FRESH;
                self.fresh.push_back(id);
            }
            Urgency::Slow if !was_dirty => self.slow.push_back(id),
            Urgency::After(time) if !was_dirty => self.held.push(time - time % HOLD_STEP, id),
            _ => {}
        }
    }

    /// An earlier timer stays: it fires, changes nothing, and sets the next.
    #[inline]
    pub fn set_timer(&mut self, id: SlotId, due: Millis) {
        let (slot, due) = (&mut self.slots[id], seconds(due).max(1));
        if slot.timer == 0 || due < slot.timer {
            slot.timer = due;
            self.timers.push(Millis::from(due) * SECOND, id);
        }
    }

    /// Returns the time through which all timers have fired.
    pub fn fire_timers(&mut self, time: Millis, books: &mut Books) -> Millis {
        for _ in self.slow.len()..MOST_WAITING {
            let Some((due, id)) = self.timers.pop(time) else { break };
            if self.slots[id].timer == seconds(due) {
                self.slots[id].timer = 0;
                self.mark_dirty(id, Urgency::Slow, books);
            }
        }
        self.timers.first().map_or(time, |next| time.min(next - 1))
    }

    /// Lets go the rows that are held until `by` at the latest.
    pub fn release_held(&mut self, by: Millis) {
        while let Some((_, id)) = self.held.pop(by) {
            self.slow.push_back(id);
        }
    }

    pub fn has_rows_ready(&self) -> bool {
        !self.fresh.is_empty() || !self.slow.is_empty()
    }

    pub fn forget_stored_rows(&mut self) {
        (0..self.slots.end()).for_each(|id| self.slots[id].digest = UNKNOWN);
    }

    /// With no change yet. `index` is this table's.
    pub fn rows(&self, index: usize, capacity: usize) -> Rows {
        Rows {
            withheld: self.withheld.clone(),
            withheld_details: self.withheld_details.clone(),
            removed: self.removed.clone(),
            ..Rows::new(index, &self.view, capacity)
        }
    }

    pub fn size(&self) -> Size {
        let queues = (self.fresh.capacity() + self.slow.capacity()) * size_of::<SlotId>() + self.held.heap_bytes();
        let window_bytes = self.slots.heap_bytes() + self.memory.history_bytes() + self.timers.heap_bytes() + queues;
        Size { keys: self.slots.keys(), window_bytes, id_bytes: self.memory.id_bytes() + self.erasures.heap_bytes() }
    }
}
