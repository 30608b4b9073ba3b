//! A small key's events, sorted by time in one allocation with the key itself.
//!
//! It is read from the newest end, so each entry ends with its head:
//! `key (payload [length of a long payload] fingerprint head)* room filter`. The head packs time, class and the
//! payload's length. The filter spares a new event the scan for its id, and a late one is put in its place only when
//! the row is next made. So a replay's cost per event does not grow with the log.

use prefetch_index::prefetch_index;

use super::class::{CLASS_BITS, Entry};
use super::filter;
use crate::time::{Millis, TIME_BITS};
use crate::wire::Malformed;

pub(super) const MOST_ENTRIES: usize = UNSORTED as usize - 2;
const UNSORTED: u16 = 1 << 15;
/// A late event is moved back past this many entries at once, and no further.
const NEAR: usize = 4;

const FINGERPRINT: usize = 7;
pub(super) const TAIL: usize = FINGERPRINT + 8;
const LENGTH_BITS: u32 = 10;
const _: () = assert!(TIME_BITS + CLASS_BITS + LENGTH_BITS <= u64::BITS);
/// In the head, it says that the real length comes in four bytes of its own.
const LONG: usize = (1 << LENGTH_BITS) - 1;

#[derive(Debug, Default)]
pub(super) struct Log {
    bytes: Box<[u8]>,
    used: u32,
    key_length: u16,
    /// Of entries, with the [`UNSORTED`] bit.
    count: u16,
}

impl Log {
    pub fn new(key: &[u8]) -> Result<Self, Malformed> {
        let key_length = u16::try_from(key.len()).map_err(|_| Malformed::Range)?;
        let mut log = Self { bytes: Box::default(), used: key_length.into(), key_length, count: 0 };
        log.resize(key.len() + TAIL);
        log.bytes[..key.len()].copy_from_slice(key);
        Ok(log)
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        &self.bytes[..usize::from(self.key_length)]
    }

    pub fn len(&self) -> usize {
        (self.count & !UNSORTED).into()
    }

    fn is_sorted(&self) -> bool {
        self.count & UNSORTED == 0
    }

    /// Where the filter begins.
    #[inline]
    fn room(&self) -> usize {
        self.bytes.len() - filter::size_within(self.bytes.len())
    }

    pub fn heap_bytes(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn prefetch(&self, fingerprint: u64) {
        let (used, room) = (self.used as usize, self.room());
        // The key, the newest entries, the room for the next, and the filter's word or else the middle of a short log.
        let judge = if room < self.bytes.len() {
            room + filter::word_at(self.bytes.len() - room, fingerprint)
        } else {
            used / 2
        };
        for place in [0, used.saturating_sub(48), used.saturating_sub(1), used + 2 * TAIL, judge] {
            prefetch_index(&self.bytes, place);
        }
    }

    #[inline]
    pub fn prefetch_entries(&self) {
        (0..self.used as usize + 63).step_by(64).for_each(|place| prefetch_index(&self.bytes, place));
    }

    /// Newest first, after [`Self::sort`].
    #[inline]
    pub fn entries(&self) -> Backwards<'_> {
        Backwards(&self.bytes[usize::from(self.key_length)..self.used as usize])
    }

    /// The time of the event's latest copy.
    #[inline]
    pub fn latest_copy(&self, fingerprint: u64) -> Option<Millis> {
        if !filter::may_hold(&self.bytes[self.room()..], fingerprint) {
            return None;
        }
        self.entries().filter(|entry| entry.fingerprint == fingerprint).map(|entry| entry.time).max()
    }

    #[inline]
    pub fn insert(&mut self, entry: &Entry<'_>) {
        let mut older = self.entries();
        let (end, mut place, mut passed) = (older.0.len(), older.0.len(), 0);
        while self.is_sorted() && passed <= NEAR && older.next().is_some_and(|other| other.time > entry.time) {
            (place, passed) = (older.0.len(), passed + 1);
        }
        if passed > NEAR {
            place = end;
            self.count |= UNSORTED;
        }
        let (place, used, length) = (usize::from(self.key_length) + place, self.used as usize, entry.payload.len());
        let size = length + if length >= LONG { 4 } else { 0 } + TAIL;
        if used + size > self.room() {
            self.resize(used + size + used / 8);
        }
        if place < used {
            self.bytes.copy_within(place..used, place + size);
        }
        let (payload, rest) = self.bytes[place..place + size].split_at_mut(length);
        let (long, tail) = rest.split_at_mut(rest.len() - TAIL);
        if length > 0 {
            payload.copy_from_slice(entry.payload);
        }
        if length >= LONG {
            long.copy_from_slice(&(length as u32).to_le_bytes());
        }
        let head = ((entry.time as u64) << CLASS_BITS | entry.class as u64) << LENGTH_BITS | length.min(LONG) as u64;
        tail[..FINGERPRINT].copy_from_slice(&entry.fingerprint.to_le_bytes()[..FINGERPRINT]);
        tail[FINGERPRINT..].copy_from_slice(&head.to_le_bytes());
        self.used += size as u32;
        self.count += 1;
        let room = self.room();
        filter::add(&mut self.bytes[room..], entry.fingerprint);
    }

    /// `scratch` is reused between calls.
    #[inline]
    pub fn sort(&mut self, scratch: &mut Vec<u8>) {
        if self.is_sorted() {
            return;
        }
        let region = usize::from(self.key_length)..self.used as usize;
        scratch.clear();
        scratch.extend_from_slice(&self.bytes[region.clone()]);
        let (mut entries, mut places) = (Backwards(scratch), smallvec::SmallVec::<[_; 64]>::with_capacity(self.len()));
        let mut end = scratch.len();
        while let Some(entry) = entries.next() {
            places.push((entry.time, entries.0.len() as u32, end as u32));
            end = entries.0.len();
        }
        places.sort_unstable();
        let mut at = region.start;
        for (_, start, end) in places {
            let entry = &scratch[start as usize..end as usize];
            self.bytes[at..at + entry.len()].copy_from_slice(entry);
            at += entry.len();
        }
        self.count &= !UNSORTED;
    }

    pub fn retain(&mut self, keep: impl Fn(&Entry<'_>) -> bool) {
        let (first, used) = (usize::from(self.key_length), self.used as usize);
        // Kept entries gather at the newest end, and then move down together.
        let (mut unread, mut kept) = (used, used);
        loop {
            let mut entries = Backwards(&self.bytes[first..unread]);
            let Some(is_kept) = entries.next().map(|entry| keep(&entry)) else { break };
            let start = first + entries.0.len();
            if is_kept {
                kept -= unread - start;
                self.bytes.copy_within(start..unread, kept);
            } else {
                self.count -= 1;
            }
            unread = start;
        }
        self.bytes.copy_within(kept..used, first);
        let used = first + used - kept;
        self.used = used as u32;
        if used + used / 2 < self.bytes.len() {
            self.resize(used + used / 8);
        } else {
            self.fill_filter();
        }
    }

    /// Takes all of the size class that the allocator would give anyway: four to each power of two.
    fn resize(&mut self, needed: usize) {
        let class_of = |size: usize| size.next_multiple_of((size.next_power_of_two() / 8).max(16));
        let mut size = class_of(needed);
        while size - filter::size_within(size) < needed {
            size = class_of(size + 1);
        }
        let mut bytes = Vec::with_capacity(size);
        bytes.extend_from_slice(self.bytes.get(..self.used as usize).unwrap_or_default());
        bytes.resize(size, 0);
        self.bytes = bytes.into();
        self.fill_filter();
    }

    fn fill_filter(&mut self) {
        let room = self.room();
        let (entries, words) = self.bytes.split_at_mut(room);
        if !words.is_empty() {
            words.fill(0);
            Backwards(&entries[usize::from(self.key_length)..self.used as usize])
                .for_each(|entry| filter::add(words, entry.fingerprint));
        }
    }
}

pub(super) struct Backwards<'a>(&'a [u8]);

impl<'a> Iterator for Backwards<'a> {
    type Item = Entry<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Entry<'a>> {
        let (mut rest, tail) = self.0.split_last_chunk::<TAIL>()?;
        let head = u64::from_le_bytes(*tail.last_chunk()?);
        let mut length = head as usize & LONG;
        if length == LONG {
            let (before, long) = rest.split_last_chunk()?;
            (rest, length) = (before, u32::from_le_bytes(*long) as usize);
        }
        let (rest, payload) = rest.split_at_checked(rest.len().wrapping_sub(length))?;
        self.0 = rest;
        Some(Entry {
            time: (head >> (CLASS_BITS + LENGTH_BITS)) as Millis,
            class: (head >> LENGTH_BITS) as usize & ((1 << CLASS_BITS) - 1),
            fingerprint: u64::from_le_bytes(*tail.first_chunk()?) << 8 >> 8,
            payload,
        })
    }
}
