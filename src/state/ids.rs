//! The ids of a shard's hot keys. They are split over many tables, so that growing one never stalls the other keys.
//!
//! Nearly every id is new, and its place is in no cache. With linear probing that is one place, which can be fetched
//! ahead. A library's table has two, and tells of neither.

use prefetch_index::prefetch_index;

use super::class::{CLASS_BITS, Seen};
use super::index::scramble;
use crate::time::{Millis, TIME_BITS};

const TABLES: usize = 256;
const _: () = assert!(TIME_BITS + CLASS_BITS <= u64::BITS);
const IDS_A_LINE: usize = 64 / size_of::<Id>();

pub(super) struct Ids {
    seed: u64,
    /// None until a key is hot.
    tables: Vec<Table>,
    next_to_tidy: usize,
    bytes: usize,
}

#[derive(Clone, Copy, Default)]
struct Id {
    /// 0 in a vacant place.
    hash: u64,
    /// The fields of a [`Seen`], from the top.
    packed: u64,
}

impl Id {
    #[inline(always)]
    fn new(hash: u64, seen: Seen) -> Self {
        Self { hash, packed: (seen.time as u64) << CLASS_BITS | seen.class as u64 }
    }

    #[inline(always)]
    fn seen(self) -> Seen {
        Seen { time: (self.packed >> CLASS_BITS) as Millis, class: self.packed as usize % (1 << CLASS_BITS) }
    }
}

/// At most three quarters full.
#[derive(Default)]
struct Table {
    places: Box<[Id]>,
    taken: usize,
}

impl Table {
    #[inline(always)]
    fn home(&self, hash: u64) -> usize {
        ((u128::from(hash) * self.places.len() as u128) >> 64) as usize
    }

    /// Where the id is, or else the vacant place for it.
    #[inline(always)]
    fn place_of(&self, hash: u64) -> usize {
        let mut place = self.home(hash);
        while self.places.get(place).is_some_and(|id| id.hash != hash && id.hash != 0) {
            place = if place + 1 < self.places.len() { place + 1 } else { 0 };
        }
        place
    }

    fn ids(&self, matters: impl Fn(Seen) -> bool) -> impl Iterator<Item = &Id> {
        self.places.iter().filter(move |id| id.hash != 0 && matters(id.seen()))
    }

    /// Drops what has expired, and leaves it half full.
    #[cold]
    fn rebuild(&mut self, matters: impl Fn(Seen) -> bool, bytes: &mut usize) {
        let taken = self.ids(&matters).count();
        let old = std::mem::replace(self, Self { places: vec![Id::default(); 2 * taken + IDS_A_LINE].into(), taken });
        for id in old.ids(&matters) {
            self.places[self.place_of(id.hash)] = *id;
        }
        *bytes = *bytes + size_of_val(&*self.places) - size_of_val(&*old.places);
    }
}

impl Ids {
    pub fn new(seed: u64) -> Self {
        Self { seed, tables: Vec::new(), next_to_tidy: 0, bytes: 0 }
    }

    /// The id's hash, and the index of its table.
    #[inline]
    fn locate(&self, key_hash: u64, fingerprint: u64) -> (u64, usize) {
        let hash = scramble(fingerprint ^ scramble(key_hash ^ self.seed)).max(1);
        (hash, hash as usize % TABLES)
    }

    #[inline]
    pub fn prefetch(&self, key_hash: u64, fingerprint: u64) {
        let (hash, table) = self.locate(key_hash, fingerprint);
        if let Some(table) = self.tables.get(table) {
            prefetch_index(&table.places, table.home(hash));
            prefetch_index(&table.places, table.home(hash) + IDS_A_LINE);
        }
    }

    #[inline]
    pub fn latest(&self, key_hash: u64, fingerprint: u64) -> Option<Seen> {
        let (hash, table) = self.locate(key_hash, fingerprint);
        let table = self.tables.get(table)?;
        table.places.get(table.place_of(hash)).filter(|known| known.hash == hash).map(|known| known.seen())
    }

    /// Remembers a copy in place of those before it. To make room, it drops the ids of which none `matters`.
    #[inline]
    pub fn note(&mut self, key_hash: u64, fingerprint: u64, seen: Seen, matters: impl Fn(Seen) -> bool) {
        if self.tables.is_empty() {
            self.tables.resize_with(TABLES, Table::default);
        }
        let (hash, table) = self.locate(key_hash, fingerprint);
        let table = &mut self.tables[table];
        if 4 * table.taken >= 3 * table.places.len() {
            table.rebuild(matters, &mut self.bytes);
        }
        let before = std::mem::replace(&mut table.places[table.place_of(hash)], Id::new(hash, seen));
        table.taken += usize::from(before.hash == 0);
    }

    /// Shrinks the next table, if a third of its ids have expired.
    pub fn tidy(&mut self, matters: impl Fn(Seen) -> bool) {
        self.next_to_tidy = (self.next_to_tidy + 1) % TABLES;
        if let Some(table) = self.tables.get_mut(self.next_to_tidy)
            && 3 * table.ids(&matters).count() < 2 * table.taken
        {
            table.rebuild(matters, &mut self.bytes);
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.bytes
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn it_knows_what_a_map_knows_until_that_expires() {
        let (mut random, mut ids, mut known) = (fastrand::Rng::with_seed(1), Ids::new(2), HashMap::new());
        for _ in 0..200_000 {
            let (key, id, time) = (random.u64(..3), random.u64(..30_000), random.i64(0..1 << TIME_BITS));
            let seen = Seen { time, class: random.usize(..1 << CLASS_BITS) };
            assert_eq!(ids.latest(key, id), known.insert((key, id), seen));
            ids.note(key, id, seen, |_| true);
        }
        assert!((21..=33).contains(&(ids.heap_bytes() / known.len())));
        (0..TABLES).for_each(|_| ids.tidy(|_| false));
        assert_eq!(ids.heap_bytes(), TABLES * 64);
    }
}
