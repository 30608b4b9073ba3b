//! Slots, by the time when something is to be done with them.

use std::collections::BTreeMap;

use crate::state::SlotId;
use crate::time::Millis;

#[derive(Default)]
pub(super) struct Agenda {
    times: BTreeMap<Millis, Vec<SlotId>>,
    entries: usize,
}

impl Agenda {
    #[inline]
    pub fn push(&mut self, time: Millis, slot: SlotId) {
        self.times.entry(time).or_default().push(slot);
        self.entries += 1;
    }

    #[inline]
    pub fn pop(&mut self, by: Millis) -> Option<(Millis, SlotId)> {
        let mut first = self.times.first_entry().filter(|first| *first.key() <= by)?;
        let due = (*first.key(), first.get_mut().pop()?);
        if first.get().is_empty() {
            first.remove();
        }
        self.entries -= 1;
        Some(due)
    }

    pub fn first(&self) -> Option<Millis> {
        self.times.first_key_value().map(|(time, _)| *time)
    }

    /// Vectors are on average two thirds full.
    pub fn heap_bytes(&self) -> usize {
        self.entries * size_of::<SlotId>() * 3 / 2 + self.times.len() * 64
    }
}
