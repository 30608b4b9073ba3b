//! The first text and the last `k`, by time and then id.

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::{Id, Point};
use crate::time::Millis;

/// Time, id and text, which sort in that order.
type Rank<'a> = (Millis, Id<'a>, &'a [u8]);

#[derive(Clone, Debug)]
struct Item {
    time: Millis,
    id: SmallVec<[u8; 40]>,
    text: SmallVec<[u8; 40]>,
}

impl Item {
    #[inline]
    fn new((time, id, text): Rank<'_>) -> Self {
        Self { time, id: SmallVec::from_slice(id.0), text: SmallVec::from_slice(text) }
    }

    #[inline]
    fn rank(&self) -> Rank<'_> {
        (self.time, Id(&self.id), &self.text)
    }

    fn heap_bytes(&self) -> usize {
        [&self.id, &self.text].into_iter().filter(|bytes| bytes.spilled()).map(SmallVec::capacity).sum()
    }
}

pub fn most_bytes(k: usize) -> usize {
    size_of::<Recent>() + k * size_of::<Item>()
}

#[derive(Clone, Debug)]
pub struct Recent {
    k: usize,
    distinct: bool,
    /// Newest first. A log adds at the back, and a bucket at the front.
    items: VecDeque<Item>,
}

impl Recent {
    pub fn new(k: usize, distinct: bool) -> Self {
        Self { k, distinct, items: VecDeque::with_capacity(k.min(4)) }
    }

    #[inline(always)]
    pub fn add(&mut self, point: &Point<'_>) {
        if !self.is_too_old(point.time) {
            self.insert((point.time, point.id, point.text()));
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for item in &other.items {
            if self.is_too_old(item.time) {
                break;
            }
            self.insert(item.rank());
        }
    }

    #[inline(always)]
    fn is_too_old(&self, time: Millis) -> bool {
        self.items.len() == self.k && self.items.back().is_some_and(|oldest| time < oldest.time)
    }

    fn insert(&mut self, rank @ (time, _, text): Rank<'_>) {
        let place = match self.items.back() {
            Some(oldest) if oldest.time <= time => {
                if self.items[0].time < time {
                    0
                } else {
                    self.items.partition_point(|item| item.rank() > rank)
                }
            }
            _ => self.items.len(),
        };
        if self.distinct {
            match self.items.iter().position(|item| *item.text == *text) {
                Some(repeat) if repeat < place => return,
                Some(repeat) => drop(self.items.remove(repeat)),
                None => {}
            }
        }
        if place < self.k {
            if self.items.len() == self.k {
                self.items.pop_back();
            }
            match place {
                _ if place == self.items.len() => self.items.push_back(Item::new(rank)),
                0 => self.items.push_front(Item::new(rank)),
                _ => self.items.insert(place, Item::new(rank)),
            }
        }
    }

    pub fn texts(&self) -> impl Iterator<Item = &[u8]> {
        self.items.iter().map(|item| &*item.text)
    }

    #[inline]
    pub fn clear(&mut self) {
        if !self.items.is_empty() {
            self.items.clear();
        }
    }

    pub fn bytes(&self) -> usize {
        most_bytes(self.items.capacity()) + self.items.iter().map(Item::heap_bytes).sum::<usize>()
    }
}

#[derive(Clone, Debug, Default)]
pub struct First(Option<Item>);

impl First {
    pub fn add(&mut self, point: &Point<'_>) {
        self.offer((point.time, point.id, point.text()));
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|item| self.offer(item.rank()));
    }

    fn offer(&mut self, rank: Rank<'_>) {
        if self.0.as_ref().is_none_or(|first| rank < first.rank()) {
            self.0 = Some(Item::new(rank));
        }
    }

    pub fn text(&self) -> Option<&[u8]> {
        self.0.as_ref().map(|item| &*item.text)
    }

    pub fn clear(&mut self) {
        self.0 = None;
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.0.as_ref().map_or(0, Item::heap_bytes)
    }
}
