//! A bin's items by key and time. One that is too large for memory is sorted in runs, which are then merged.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::path::Path;

use super::spool::{Bins, Chunk, Spool};
use crate::journal::key_hash;
use crate::time::{Millis, TIME_BITS};
use crate::wire::{Input, Output};

const PLACE_BITS: u32 = 32;
const HASH_SHIFT: u32 = TIME_BITS + PLACE_BITS;

/// An event of a key, or a question about it. Items sort by their fields.
#[derive(Clone, Copy, Debug, Default)]
pub struct Item<'a> {
    pub key: &'a [u8],
    pub time: Millis,
    /// Where it stood in the input.
    pub origin: u64,
    pub body: &'a [u8],
}

/// An item starts with its time, its key's length, its origin and its body's length.
const HEAD: usize = 6 + 2 + 8 + 4;

impl<'a> Item<'a> {
    #[inline(always)]
    pub fn add_to(&self, spool: &mut Spool, bin: usize) {
        let out = spool.room(bin, self.length());
        out.put_fixed::<8>(self.time as u64 | (self.key.len() as u64) << 48);
        out.put_fixed::<8>(self.origin);
        out.put_fixed::<4>(self.body.len() as u64);
        out.extend_from_slice(self.key);
        out.extend_from_slice(self.body);
    }

    #[inline(always)]
    fn length(&self) -> usize {
        HEAD + self.key.len() + self.body.len()
    }

    /// From bytes that [`Self::add_to`] wrote.
    #[inline(always)]
    fn at(bytes: &'a [u8], place: usize) -> Self {
        let (head, rest) = bytes[place..].split_at(HEAD);
        let word = |start: usize| Input(&head[start..]).fixed::<8>().unwrap_or_default();
        let (key, rest) = rest.split_at((word(0) >> 48) as usize);
        Self { key, time: (word(0) << 16 >> 16) as Millis, origin: word(8), body: &rest[..(word(12) >> 32) as usize] }
    }
}

#[inline(always)]
fn place_of(rank: u128) -> usize {
    rank as u32 as usize
}

/// Keys sort by this first. A bin is chosen by the hash's other end.
#[inline]
pub fn key_rank(key: &[u8]) -> u64 {
    key_hash(key) >> (HASH_SHIFT - u64::BITS)
}

/// Reused from bin to bin.
pub struct Sorted<'f> {
    most_bytes: usize,
    folder: &'f Path,
    bytes: Vec<u8>,
    /// For each item, its key's rank, its time and its place in `bytes`.
    ranks: Vec<u128>,
    next: usize,
    /// In place of those, for a large bin.
    runs: BinaryHeap<Reverse<Run>>,
}

impl<'f> Sorted<'f> {
    pub fn new(memory: usize, folder: &'f Path) -> Self {
        // The ranks take up to as much as the items.
        let most_bytes = (memory / 2).min(1 << (PLACE_BITS - 1));
        Self { most_bytes, folder, bytes: Vec::new(), ranks: Vec::new(), next: 0, runs: BinaryHeap::new() }
    }

    pub fn load(&mut self, bin: Vec<Chunk>) -> anyhow::Result<()> {
        let (mut chunks, mut runs) = (bin.into_iter().peekable(), Vec::new());
        self.runs.clear();
        loop {
            self.bytes.clear();
            while let Some(chunk) = chunks.next_if(|_| self.bytes.len() <= self.most_bytes) {
                chunk.append_to(&mut self.bytes)?;
            }
            self.sort();
            if chunks.peek().is_none() && runs.is_empty() {
                return Ok(());
            }
            runs.push(self.write_run()?);
            if chunks.peek().is_none() {
                break;
            }
        }
        self.ranks.clear();
        for (number, chunks) in runs.into_iter().enumerate() {
            let mut run = Run { chunks: chunks.into_iter(), bytes: Vec::new(), start: 0, end: 0, rank: 0, number };
            if run.advance()? {
                self.runs.push(Reverse(run));
            }
        }
        Ok(())
    }

    fn sort(&mut self) {
        let (bytes, mut place) = (&self.bytes, 0);
        self.ranks.clear();
        while place < bytes.len() {
            let item = Item::at(bytes, place);
            let (key, time) = (u128::from(key_rank(item.key)), item.time as u128);
            self.ranks.push(key << HASH_SHIFT | time << PLACE_BITS | place as u128);
            place += item.length();
        }
        self.ranks.sort_unstable();
        // That leaves out of order only keys with the same rank, and items with the same time.
        for group in self.ranks.chunk_by_mut(|left, right| left >> HASH_SHIFT == right >> HASH_SHIFT) {
            let order = |rank: &u128| {
                let item = Item::at(bytes, place_of(*rank));
                (item.key, item.time, item.origin)
            };
            if group.len() > 1 && !group.is_sorted_by_key(order) {
                group.sort_by_key(order);
            }
        }
        self.next = 0;
    }

    fn write_run(&self) -> anyhow::Result<Vec<Chunk>> {
        let mut run = Spool::new(1, self.most_bytes.min(1 << 18), self.folder);
        for rank in &self.ranks {
            Item::at(&self.bytes, place_of(*rank)).add_to(&mut run, 0);
            run.spill_if_full()?;
        }
        Ok(Bins::gather([run]).take(0))
    }

    /// The next item, with its key's rank.
    #[inline(always)]
    pub fn peek(&self) -> Option<(u64, Item<'_>)> {
        match self.ranks.get(self.next) {
            Some(rank) => Some(((rank >> HASH_SHIFT) as u64, Item::at(&self.bytes, place_of(*rank)))),
            None => self.runs.peek().map(|Reverse(run)| (run.rank, run.item())),
        }
    }

    #[inline(always)]
    pub fn advance(&mut self) -> anyhow::Result<()> {
        self.next += 1;
        if self.runs.is_empty() { Ok(()) } else { self.advance_runs() }
    }

    fn advance_runs(&mut self) -> anyhow::Result<()> {
        if let Some(mut first) = self.runs.peek_mut()
            && !first.0.advance()?
        {
            PeekMut::pop(first);
        }
        Ok(())
    }
}

struct Run {
    chunks: std::vec::IntoIter<Chunk>,
    /// One chunk, and where in it the next item is.
    bytes: Vec<u8>,
    start: usize,
    end: usize,
    rank: u64,
    number: usize,
}

impl Run {
    fn item(&self) -> Item<'_> {
        Item::at(&self.bytes, self.start)
    }

    /// Says whether it has another item.
    fn advance(&mut self) -> anyhow::Result<bool> {
        if self.end == self.bytes.len() {
            let Some(chunk) = self.chunks.next() else { return Ok(false) };
            self.bytes.clear();
            chunk.append_to(&mut self.bytes)?;
            self.end = 0;
        }
        let item = Item::at(&self.bytes, self.end);
        (self.rank, self.start, self.end) = (key_rank(item.key), self.end, self.end + item.length());
        Ok(true)
    }
}

impl Ord for Run {
    fn cmp(&self, other: &Self) -> Ordering {
        let [left, right] = [self, other].map(|run| (run.rank, run.item(), run.number));
        let [left, right] = [left, right].map(|(rank, item, number)| (rank, item.key, item.time, item.origin, number));
        left.cmp(&right)
    }
}

impl PartialOrd for Run {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Run {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Run {}
