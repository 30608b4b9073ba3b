//! Events by a text of theirs, for `top` and `by`.
//!
//! When there are too many texts, the lighter half goes. As in Space-Saving, a newcomer is credited with the most that
//! it could have had before, so a text that becomes frequent late still gets in.

use std::cmp::Reverse;
use std::ops::Range;

use hashbrown::HashTable;
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use super::{Accumulator, Point};
use crate::feature::{Cell, Cells};
use crate::time::Millis;

/// Up to this many are found by a scan, and need no table.
const FEW: usize = 8;

/// How many texts are followed: more than are published, which keeps those accurate, and more than a log holds.
fn capacity(max_keys: usize) -> usize {
    4 * max_keys.max(128)
}

/// With texts of 16 bytes.
pub fn most_bytes(max_keys: usize, each: usize) -> usize {
    capacity(max_keys) * (size_of::<Group>() + 16 + 2 * size_of::<u32>() + each)
}

#[derive(Clone, Debug)]
pub struct Groups {
    max_keys: usize,
    /// What each group starts from, for `by`.
    blank: Option<Accumulator>,
    groups: Vec<Group>,
    texts: Vec<u8>,
    /// Indexes into `groups`, once they are more than [`FEW`].
    table: HashTable<u32>,
    /// No text that was dropped had more events. 0 while all are here.
    credit: u64,
}

#[derive(Clone, Debug)]
struct Group {
    hash: u64,
    text: Range<usize>,
    events: u64,
    credit: u64,
    latest: Millis,
    accumulator: Option<Accumulator>,
}

impl Groups {
    pub fn new(max_keys: usize, blank: Option<Accumulator>) -> Self {
        Self { max_keys, blank, groups: Vec::new(), texts: Vec::new(), table: HashTable::new(), credit: 0 }
    }

    pub fn add(&mut self, text: &[u8], point: &Point<'_>) {
        let group = self.group(xxh3_64(text), text);
        (group.events, group.latest) = (group.events + 1, group.latest.max(point.time));
        if let Some(accumulator) = &mut group.accumulator {
            accumulator.add(point);
        }
        if self.groups.len() >= capacity(self.max_keys) {
            self.drop_the_lighter();
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for more in &other.groups {
            let group = self.group(more.hash, other.text(more));
            (group.events, group.credit, group.latest) = (group.events + more.events, 0, group.latest.max(more.latest));
            if let (Some(accumulator), Some(more)) = (&mut group.accumulator, &more.accumulator) {
                accumulator.merge(more);
            }
        }
        self.credit = self.credit.max(other.credit);
    }

    pub fn trim(&mut self) {
        if self.groups.len() >= capacity(self.max_keys) {
            self.drop_the_lighter();
        }
        self.groups.iter_mut().filter_map(|group| group.accumulator.as_mut()).for_each(Accumulator::trim);
    }

    fn text(&self, group: &Group) -> &[u8] {
        &self.texts[group.text.clone()]
    }

    #[inline]
    fn group(&mut self, hash: u64, text: &[u8]) -> &mut Group {
        let is_it = |group: &Group| group.hash == hash && self.text(group) == text;
        let known = match self.groups.len() {
            ..=FEW => self.groups.iter().position(is_it),
            _ => self.table.find(hash, |index| is_it(&self.groups[*index as usize])).map(|index| *index as usize),
        };
        let index = known.unwrap_or(self.groups.len());
        if known.is_none() {
            let (text, accumulator) = (append(&mut self.texts, text), self.blank.clone());
            self.groups.push(Group { hash, text, events: 0, credit: self.credit, latest: Millis::MIN, accumulator });
            self.update_table();
        }
        &mut self.groups[index]
    }

    fn update_table(&mut self) {
        if self.groups.len() > FEW {
            let hash = |index: &u32| self.groups[*index as usize].hash;
            for index in self.table.len() as u32..self.groups.len() as u32 {
                self.table.insert_unique(hash(&index), index, hash);
            }
        }
    }

    #[cold]
    fn drop_the_lighter(&mut self) {
        let (kept, weight) = (capacity(self.max_keys) / 2, |group: &Group| group.events + group.credit);
        let rank = |group: &Group| Reverse((weight(group), group.events, group.hash));
        self.credit = self.credit.max(weight(self.groups.select_nth_unstable_by_key(kept, rank).1));
        self.groups.truncate(kept);
        self.groups.shrink_to(2 * kept);
        let mut texts = Vec::with_capacity(2 * self.groups.iter().map(|group| group.text.len()).sum::<usize>());
        self.groups.iter_mut().for_each(|group| group.text = append(&mut texts, &self.texts[group.text.clone()]));
        (self.texts, self.table) = (texts, HashTable::with_capacity(2 * kept));
        self.update_table();
    }

    /// Most events first, then the latest, then the lowest bytes.
    fn rank(&self, group: &Group) -> (Reverse<(u64, Millis)>, &[u8]) {
        (Reverse((group.events, group.latest)), self.text(group))
    }

    /// In no order.
    fn heaviest(&self, count: usize, cells: &mut Cells) -> SmallVec<[&Group; 32]> {
        cells.overflows += u64::from(self.credit > 0 || self.groups.len() > self.max_keys);
        let mut chosen: SmallVec<_> = self.groups.iter().collect();
        if chosen.len() > count {
            chosen.select_nth_unstable_by_key(count, |group: &&Group| self.rank(group));
            chosen.truncate(count);
        }
        chosen
    }

    pub fn top(&self, k: usize, cells: &mut Cells) -> Cell {
        let mut chosen = self.heaviest(k, cells);
        chosen.sort_unstable_by_key(|group| self.rank(group));
        cells.list(chosen.iter().map(|group| self.text(group)))
    }

    pub fn map(&self, cells: &mut Cells) -> Cell {
        let mut chosen = self.heaviest(self.max_keys, cells);
        chosen.sort_unstable_by_key(|group| self.text(group));
        let entries = chosen.iter().filter_map(|group| Some((self.text(group), group.accumulator.as_ref()?)));
        cells.map(entries, |accumulator, cells| accumulator.finish(cells, |cell, _| cell))
    }

    pub fn clear(&mut self, at: Millis) {
        self.blank.iter_mut().for_each(|blank| blank.clear(at));
        self.groups.clear();
        self.texts.clear();
        self.table.clear();
        self.credit = 0;
    }

    pub fn bytes(&self) -> usize {
        let accumulators = self.groups.iter().flat_map(|group| &group.accumulator).chain(&self.blank);
        let own = size_of::<Self>() + self.groups.capacity() * size_of::<Group>() + self.texts.capacity();
        own + self.table.allocation_size() + accumulators.map(Accumulator::heap_bytes).sum::<usize>()
    }
}

fn append(texts: &mut Vec<u8>, text: &[u8]) -> Range<usize> {
    texts.extend_from_slice(text);
    texts.len() - text.len()..texts.len()
}
