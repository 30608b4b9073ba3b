//! One column of a hot key: an accumulator for each stretch of time that has events.

use std::collections::VecDeque;
use std::ops::Range;

use prefetch_index::prefetch_index;

use crate::feature::{Accumulator, Feature, Point, Reach, Span, Window};
use crate::time::Millis;

#[derive(Debug)]
pub(super) struct Buckets {
    /// Oldest first.
    all: VecDeque<Bucket>,
    /// The merge of the counted buckets but the newest. They seldom change, so most rows take two merges.
    settled: Accumulator,
    /// While that is right: the start of its first bucket, and the hop that its ages are counted from.
    settled_for: Option<(Millis, Millis)>,
}

#[derive(Debug)]
struct Bucket {
    times: Range<Millis>,
    accumulator: Accumulator,
}

impl Buckets {
    pub fn new(feature: &Feature) -> Self {
        Self { all: VecDeque::new(), settled: feature.accumulator(), settled_for: None }
    }

    pub fn prefetch(&self) {
        for bucket in [self.all.front(), self.all.back()].into_iter().flatten() {
            prefetch_index(std::slice::from_ref(bucket), 0);
        }
    }

    #[inline]
    pub fn add(&mut self, feature: &Feature, window: &Window, point: &Point<'_>, now: Millis) {
        match self.all.back_mut() {
            Some(newest) if newest.times.contains(&point.time) => newest.accumulator.add(point),
            _ => self.add_elsewhere(feature, window, point, now),
        }
    }

    #[inline(never)]
    fn add_elsewhere(&mut self, feature: &Feature, window: &Window, point: &Point<'_>, now: Millis) {
        if window.edge(point.time) <= now {
            return;
        }
        let place = self.all.partition_point(|bucket| bucket.times.end <= point.time);
        if self.all.get(place).is_none_or(|bucket| bucket.times.start > point.time) {
            let (times, mut accumulator) = (window.bucket(point.time), feature.accumulator());
            accumulator.clear(times.start);
            self.all.insert(place, Bucket { times, accumulator });
        }
        self.all[place].accumulator.add(point);
        self.settled_for = None;
    }

    /// Drops the buckets that can never count again, and says whether there were any.
    pub fn expire(&mut self, reach: &Reach) -> bool {
        let expired = self.all.partition_point(|bucket| bucket.times.end <= reach.earliest);
        self.all.drain(..expired).len() > 0
    }

    /// Merges what counts into `total`.
    pub fn gather(&mut self, window: &Window, reach: &Reach, at: Millis, total: &mut Accumulator) -> Span {
        let first = self.all.partition_point(|bucket| bucket.times.end <= reach.start);
        let (Some(oldest), Some(newest)) = (self.all.get(first), self.all.back()) else { return Span::EMPTY };
        let wanted = Some((oldest.times.start, if window.ticks { window.floor(at) } else { 0 }));
        if self.settled_for != wanted {
            self.settled_for = wanted;
            self.settled.clear(at);
            self.all.range(first..).rev().skip(1).for_each(|bucket| self.settled.merge(&bucket.accumulator));
            self.settled.trim();
        }
        total.merge(&newest.accumulator);
        total.merge(&self.settled);
        Span { oldest: oldest.times.start, newest: newest.times.start }
    }

    pub fn bytes(&self) -> usize {
        let accumulators = self.all.iter().map(|bucket| &bucket.accumulator).chain([&self.settled]);
        let inner: usize = accumulators.map(Accumulator::heap_bytes).sum();
        size_of::<Self>() + self.all.capacity() * size_of::<Bucket>() + inner
    }

    /// About the most that they take.
    pub fn most_bytes(feature: &Feature, window: &Window) -> usize {
        let accumulator = feature.aggregate.most_bytes(feature.by.as_ref().map(|by| by.max_keys));
        (window.most_buckets() + 1) * (size_of::<Range<Millis>>() + accumulator)
    }
}
