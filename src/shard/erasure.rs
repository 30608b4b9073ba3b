//! Forgotten keys. All that the journal had of one before the request is erased, and no event up to its time counts after.

use std::collections::VecDeque;

use hashbrown::{HashMap, HashSet};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::Books;
use super::table::{Table, UNKNOWN, Urgency};
use crate::config::Plan;
use crate::feature::ColumnMask;
use crate::journal::{Event, Forget, key_hash, shard_of};
use crate::state::SlotId;
use crate::time::{HOUR, Millis};
use crate::value::split;
use crate::wire::Malformed;

#[derive(Default)]
pub(super) struct Erasures {
    groups: Vec<Group>,
    /// Whether some subject's keys are still to be searched for.
    is_searching: bool,
    tidy_at: Millis,
    /// Copies that lack a field and are stamped ahead of the journal's time: each one's key hash, fingerprint and time.
    /// A request would not cover them by time, and a fuller copy would then pass for what they still owe.
    ahead: VecDeque<(u64, u64, Millis)>,
    /// Those of them that were erased, with their times.
    barred: HashMap<(u64, u64), Millis>,
}

/// The requests that named the same fields.
struct Group {
    /// Where those are in the view's key.
    places: Vec<usize>,
    is_whole_key: bool,
    /// By [`subject_of`], with the latest time that is erased.
    subjects: HashMap<u128, Millis>,
    /// Subjects that are a part of keys, until one search has found the keys of all. Each has the hashes of those that
    /// are erased already, because an event came for them first.
    sought: HashMap<u128, HashSet<u64>>,
}

/// A hash of some of the parts of a key that has `width` of them.
fn subject_of(key: &[u8], width: usize, places: &[usize]) -> u128 {
    let unescaped;
    let parts: SmallVec<[&[u8]; 4]> = match width {
        1 => [key].into_iter().collect(),
        _ if !key.contains(&b'\\') => key.split(|byte| *byte == b'|').collect(),
        _ => {
            unescaped = split(key);
            unescaped.iter().map(Vec::as_slice).collect()
        }
    };
    let chosen = places.iter().map(|place| parts.get(*place).copied().unwrap_or_default());
    chosen.fold(0, |hash, part| xxh3_128_with_seed(part, hash as u64) ^ hash.rotate_left(1))
}

impl Group {
    /// `key` is one of a request's, and has only the group's fields.
    fn hash_subject(&self, key: &[u8]) -> u128 {
        subject_of(key, self.places.len(), &SmallVec::<[_; 4]>::from_iter(0..self.places.len()))
    }
}

impl Erasures {
    pub fn note_partial_copy(&mut self, event: &Event<'_>, key_hash: u64, journalled: Millis) {
        while self.ahead.pop_front_if(|(.., time)| *time <= journalled).is_some() {}
        if event.time > journalled {
            self.ahead.push_back((key_hash, event.fingerprint, event.time));
        }
    }

    /// Drops the requests that no event can matter to any more.
    pub fn tidy(&mut self, now: Millis, lifetime: Millis) {
        if now >= self.tidy_at && !self.is_searching {
            self.tidy_at = now + lifetime.min(HOUR);
            self.barred.retain(|_, time| *time + lifetime >= now);
            self.groups.retain_mut(|group| {
                group.subjects.retain(|_, until| *until + lifetime >= now);
                group.subjects.shrink_to_fit();
                !group.subjects.is_empty()
            });
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.groups.iter().map(|group| group.subjects.allocation_size()).sum()
    }
}

impl Table {
    /// Keeps the request's events up to `until` from counting. If it applies to this view, returns the index of its
    /// group and the keys that may be in this shard.
    pub fn add_erasure<'k>(
        &mut self,
        (plan, shard): (&Plan, u32),
        request: &Forget<'k>,
        until: Millis,
    ) -> Option<(usize, Vec<&'k [u8]>)> {
        let find_index = |name: &&str| self.view.key.iter().position(|field| plan.fields[*field] == *name);
        let places = request.fields.iter().map(find_index).collect::<Option<Vec<_>>>()?;
        let groups = &mut self.erasures.groups;
        let index = groups.iter().position(|group| group.places == places).unwrap_or_else(|| {
            let is_whole_key = places.iter().copied().eq(0..self.view.key.len());
            groups.push(Group { places, is_whole_key, subjects: HashMap::new(), sought: HashMap::new() });
            groups.len() - 1
        });
        let group = &mut groups[index];
        let may_be_here = |key: &&[u8]| !key.is_empty() && (!group.is_whole_key || shard_of(key, plan.shards) == shard);
        let keys: Vec<_> = request.keys.iter().copied().filter(may_be_here).collect();
        for key in &keys {
            let known = group.subjects.entry(group.hash_subject(key)).or_insert(until);
            *known = until.max(*known);
        }
        Some((index, keys))
    }

    /// Takes a request that was appended at `until`. With `is_news`, the sinks may not have acted on it yet.
    pub fn forget(
        &mut self,
        shard: (&Plan, u32),
        request: &Forget<'_>,
        until: Millis,
        is_news: bool,
        books: &mut Books,
    ) -> Result<(), Malformed> {
        let Some((index, keys)) = self.add_erasure(shard, request, until) else { return Ok(()) };
        for key in keys {
            let group = &mut self.erasures.groups[index];
            if !group.is_whole_key {
                group.sought.insert(group.hash_subject(key), HashSet::new());
                self.erasures.is_searching = true;
                continue;
            }
            match self.find(key, key_hash(key)) {
                Some(id) => self.erase(id, books),
                // A sink can hold a row that we know nothing of, as one that other definitions kept.
                None if is_news => {
                    let id = self.open(key, key_hash(key), UNKNOWN)?;
                    self.erase(id, books);
                }
                None => {}
            }
        }
        Ok(())
    }

    fn erase(&mut self, id: SlotId, books: &mut Books) {
        let slot = &mut self.slots[id];
        let (hash, Erasures { ahead, barred, .. }) = (key_hash(slot.history.key()), &mut self.erasures);
        barred.extend(ahead.iter().filter(|copy| copy.0 == hash).map(|(_, id, time)| ((hash, *id), *time)));
        self.memory.erase(&mut slot.history);
        slot.changed = ColumnMask::MAX;
        self.mark_dirty(id, Urgency::Fresh, books);
    }

    /// Erases the key, if a search for it is still owed. Returns the latest time that is erased of it.
    pub fn catch_up_on_erasures(&mut self, key: &[u8], hash: u64, books: &mut Books) -> Option<Millis> {
        let (mut until, mut is_owed) = (None, false);
        for group in &mut self.erasures.groups {
            let subject = subject_of(key, self.view.key.len(), &group.places);
            let Some(own) = group.subjects.get(&subject) else { continue };
            until = until.max(Some(*own));
            is_owed |= group.sought.get_mut(&subject).is_some_and(|erased| erased.insert(hash));
        }
        if is_owed && let Some(id) = self.find(key, hash) {
            self.erase(id, books);
        }
        until
    }

    #[inline]
    pub fn takes_every_key(&self) -> bool {
        self.erasures.groups.is_empty() && self.erasures.barred.is_empty() && self.sample.is_none()
    }

    #[inline(never)]
    pub fn is_erased(&mut self, event: &Event<'_>, hash: u64, books: &mut Books) -> bool {
        self.catch_up_on_erasures(event.key, hash, books).is_some_and(|until| event.time <= until)
            || self.erasures.barred.contains_key(&(hash, event.fingerprint))
    }

    /// One pass over the keys serves all the requests since the last, and so all those of a replay.
    pub fn search_for_forgotten(&mut self, books: &mut Books) {
        if !std::mem::take(&mut self.erasures.is_searching) {
            return;
        }
        let mut key = Vec::new();
        for id in 0..self.slots.end() {
            self.slots[id].history.key().clone_into(&mut key);
            if !key.is_empty() {
                self.catch_up_on_erasures(&key, key_hash(&key), books);
            }
        }
        self.erasures.groups.iter_mut().for_each(|group| group.sought = HashMap::new());
    }
}
