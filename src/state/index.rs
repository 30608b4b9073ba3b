//! Finds a key's slot. Slots never move, so queues and timers refer to them by number.

use std::ops::{Index, IndexMut};

use hashbrown::HashTable;
use prefetch_index::prefetch_index;

const CHUNK: usize = 256;

pub type SlotId = u32;

/// A bijection that lets every bit of the input reach every bit of the output.
#[inline]
pub(super) fn scramble(word: u64) -> u64 {
    let word = (word ^ (word >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    word ^ (word >> 29)
}

pub struct KeyIndex<Slot> {
    seed: u64,
    /// With 32 bits of each hash, so that growing the table reads no slot.
    table: HashTable<(u32, SlotId)>,
    /// In chunks, so that growing copies none.
    chunks: Vec<Box<[Slot; CHUNK]>>,
    end: SlotId,
    vacant: Vec<SlotId>,
}

#[inline]
fn widen(tag: u32) -> u64 {
    u64::from(tag).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl<Slot: Default> KeyIndex<Slot> {
    pub fn new(seed: u64) -> Self {
        Self { seed, table: HashTable::new(), chunks: Vec::new(), end: 0, vacant: Vec::new() }
    }

    #[inline]
    fn tag(&self, key_hash: u64) -> u32 {
        (scramble(key_hash ^ self.seed) >> 32) as u32
    }

    #[inline]
    pub fn find(&self, key_hash: u64, is_it: impl Fn(&Slot) -> bool) -> Option<SlotId> {
        let tag = self.tag(key_hash);
        self.table.find(widen(tag), |&(own, id)| own == tag && is_it(&self[id])).map(|(_, id)| *id)
    }

    #[inline]
    pub fn prefetch_entry(&self, key_hash: u64) {
        if let Some(entry) = self.table.iter_hash(widen(self.tag(key_hash))).next() {
            prefetch_index(std::slice::from_ref(entry), 0);
        }
    }

    /// Returns the slot that is likely the key's.
    #[inline]
    pub fn prefetch_slot(&self, key_hash: u64) -> Option<SlotId> {
        self.find(key_hash, |_| true).inspect(|id| self.prefetch(*id))
    }

    #[inline]
    pub fn prefetch(&self, id: SlotId) {
        prefetch_index(std::slice::from_ref(&self[id]), 0);
    }

    /// The key must not be there yet.
    #[inline]
    pub fn insert(&mut self, key_hash: u64, slot: Slot) -> SlotId {
        let id = self.vacant.pop().unwrap_or_else(|| {
            if self.end as usize == self.chunks.len() * CHUNK {
                self.chunks.push(Box::new(std::array::from_fn(|_| Slot::default())));
            }
            self.end += 1;
            self.end - 1
        });
        self[id] = slot;
        let tag = self.tag(key_hash);
        self.table.insert_unique(widen(tag), (tag, id), |(tag, _)| widen(*tag));
        id
    }

    /// Leaves a default slot, which a later key may take.
    pub fn remove(&mut self, key_hash: u64, id: SlotId) -> Slot {
        if let Ok(entry) = self.table.find_entry(widen(self.tag(key_hash)), |(_, own)| *own == id) {
            entry.remove();
            self.vacant.push(id);
        }
        std::mem::take(&mut self[id])
    }

    pub fn keys(&self) -> usize {
        self.table.len()
    }

    /// No slot has this number or a higher one.
    pub fn end(&self) -> SlotId {
        self.end
    }

    /// Without the vacant slots, which the next keys get for nothing.
    pub fn heap_bytes(&self) -> usize {
        self.table.allocation_size() + self.keys() * size_of::<Slot>()
    }
}

impl<Slot> Index<SlotId> for KeyIndex<Slot> {
    type Output = Slot;

    #[inline]
    fn index(&self, id: SlotId) -> &Slot {
        &self.chunks[id as usize / CHUNK][id as usize % CHUNK]
    }
}

impl<Slot> IndexMut<SlotId> for KeyIndex<Slot> {
    #[inline]
    fn index_mut(&mut self, id: SlotId) -> &mut Slot {
        &mut self.chunks[id as usize / CHUNK][id as usize % CHUNK]
    }
}
