//! A key with many events. It keeps buckets in place of them, so an event costs the same however many came before.

use prefetch_index::prefetch_index;

use super::activity::Activity;
use super::buckets::Buckets;
use super::class::{Classes, Entry, Seen};
use super::ids::Ids;
use crate::feature::{Evaluation, View};
use crate::time::Millis;

/// Counting memory takes the longer the more there is, so it is done after this many events, or one for so many bytes.
const RECOUNT: usize = 256;

#[derive(Debug)]
pub(super) struct Hot {
    pub key: Box<[u8]>,
    pub key_hash: u64,
    columns: Vec<Buckets>,
    activity: Activity,
    /// After this, none of its ids matters.
    needed_until: Millis,
    bytes: usize,
    /// Events since `bytes` was counted.
    uncounted: usize,
}

impl Hot {
    pub fn new(key: &[u8], key_hash: u64, view: &View) -> Self {
        let columns = view.columns.iter().map(|column| Buckets::new(&view.features[column.feature])).collect();
        let activity = Activity::new(view);
        Self { key: key.into(), key_hash, columns, activity, needed_until: Millis::MIN, bytes: 0, uncounted: 0 }
    }

    #[inline]
    pub fn prefetch(&self) {
        prefetch_index(&self.key, 0);
        (0..self.columns.len()).for_each(|column| prefetch_index(&self.columns, column));
    }

    pub fn prefetch_buckets(&self) {
        self.columns.iter().for_each(Buckets::prefetch);
    }

    /// Stores the entry as the latest copy of its event.
    #[inline]
    pub fn record_id(&self, entry: &Entry<'_>, ids: &mut Ids, classes: &Classes, now: Millis) {
        let seen = Seen { time: entry.time, class: entry.class };
        ids.note(self.key_hash, entry.fingerprint, seen, classes.matters_at(now));
    }

    #[inline]
    pub fn add(&mut self, view: &View, classes: &Classes, entry: &Entry<'_>, now: Millis) {
        self.needed_until = self.needed_until.max(entry.time + classes.lifetime(entry.class));
        let mut is_activity = false;
        classes.points(entry, |feature, point| {
            let feature = &view.features[feature];
            is_activity |= feature.in_session;
            for column in feature.columns.clone() {
                self.columns[column].add(feature, &view.columns[column].window, point, now);
            }
        });
        if is_activity {
            self.activity.add(entry.time, now);
        }
        self.uncounted += 1;
        if self.bytes == 0 || self.uncounted >= RECOUNT.max(self.bytes / RECOUNT) {
            self.count_bytes();
        }
    }

    /// Returns the time after which nothing of the key matters.
    pub fn evaluate(&mut self, view: &View, at: Millis, evaluation: &mut Evaluation<'_>) -> Millis {
        let mut has_shrunk = false;
        evaluation.find_sessions(|| self.activity.newest_first());
        evaluation.gather(|column, reach, total| {
            has_shrunk |= self.columns[column].expire(reach);
            self.columns[column].gather(&view.columns[column].window, reach, at, total)
        });
        if has_shrunk {
            self.count_bytes();
        }
        self.needed_until
    }

    pub fn empty(&mut self, view: &View) {
        *self = Self { needed_until: self.needed_until, ..Self::new(&self.key, self.key_hash, view) };
        self.count_bytes();
    }

    fn count_bytes(&mut self) {
        let columns: usize = self.columns.iter().map(Buckets::bytes).sum();
        (self.bytes, self.uncounted) = (size_of::<Self>() + self.key.len() + self.activity.heap_bytes() + columns, 0);
    }

    pub fn heap_bytes(&self) -> usize {
        self.bytes
    }
}
