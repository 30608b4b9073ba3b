//! What a shard remembers of one view's keys: which events count, and which ids it has seen.
//!
//! Copies of an event share its key, so a key's one small log serves both. Only a hot key needs more.

mod activity;
mod buckets;
mod class;
mod erase;
mod filter;
mod hot;
mod ids;
mod index;
mod log;
mod partial;
pub mod size;

use std::sync::Arc;

use bumpalo::Bump;
use class::{Classes, Entry};
use hot::Hot;
use ids::Ids;
pub use index::{KeyIndex, SlotId};
use log::Log;
use partial::Gap;

use crate::config::FieldId;
use crate::feature::{Cells, Evaluator, Span, Spread, Summary, View};
use crate::journal::{Event, key_hash};
use crate::time::Millis;
use crate::value::Value;
use crate::wire::Malformed;

/// Entries past which scanning a key's log costs more than keeping buckets.
pub const HOT_AFTER: usize = 256;

/// One key's events.
#[derive(Debug)]
pub struct History(Form);

#[derive(Debug)]
enum Form {
    Log(Log),
    Hot(Box<Hot>),
}

impl Default for History {
    fn default() -> Self {
        Self(Form::Log(Log::default()))
    }
}

impl History {
    #[inline]
    pub fn key(&self) -> &[u8] {
        match &self.0 {
            Form::Log(log) => log.key(),
            Form::Hot(hot) => &hot.key,
        }
    }

    #[inline]
    pub fn is_hot(&self) -> bool {
        matches!(self.0, Form::Hot(_))
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        match &self.0 {
            Form::Log(log) => log.heap_bytes(),
            Form::Hot(hot) => hot.heap_bytes(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Counted { bad_number: bool },
    Duplicate,
}

/// What all the histories of one view share.
pub struct Memory {
    view: Arc<View>,
    classes: Classes,
    ids: Ids,
    gaps: Vec<Gap>,
    evaluator: Evaluator,
    hot_after: usize,
    history_bytes: usize,
    payload: Vec<u8>,
}

impl Memory {
    /// `seed` keeps the places of ids in their tables unknown to those who choose the ids.
    pub fn new(view: &Arc<View>, hot_after: usize, seed: u64) -> Self {
        Self {
            view: Arc::clone(view),
            classes: Classes::new(view),
            ids: Ids::new(seed),
            gaps: Vec::new(),
            evaluator: Evaluator::new(Arc::clone(view)),
            hot_after: hot_after.min(log::MOST_ENTRIES),
            history_bytes: 0,
            payload: Vec::new(),
        }
    }

    pub fn open(&mut self, key: &[u8]) -> Result<History, Malformed> {
        let history = History(Form::Log(Log::new(key)?));
        self.history_bytes += history.heap_bytes();
        Ok(history)
    }

    pub fn close(&mut self, history: History) {
        self.history_bytes -= history.heap_bytes();
    }

    /// `field` reads the event's fields, and `now` is the time before which nothing will be asked again.
    #[inline]
    pub fn admit<'a>(
        &mut self,
        history: &mut History,
        kind: usize,
        event: &Event<'_>,
        field: impl Fn(FieldId) -> Value<'a>,
        arena: &'a Bump,
        now: Millis,
    ) -> Result<Admission, Malformed> {
        self.admit_without(history, (kind, &[]), event, field, arena, now)
    }

    /// Stores only the id of an erased event, so that no copy of it counts.
    #[cold]
    pub fn admit_erased(
        &mut self,
        history: &mut History,
        kind: usize,
        event: &Event<'_>,
        arena: &Bump,
        now: Millis,
    ) -> Result<Admission, Malformed> {
        let all_features = smallvec::SmallVec::<[_; 32]>::from_iter(0..self.view.features.len());
        self.admit_without(history, (kind, &all_features), event, |_| Value::None, arena, now)
    }

    #[inline(always)]
    fn latest_copy(&self, history: &History, fingerprint: u64) -> Option<Millis> {
        match &history.0 {
            Form::Log(log) => log.latest_copy(fingerprint),
            Form::Hot(hot) => self.ids.latest(hot.key_hash, fingerprint).map(|seen| seen.time),
        }
    }

    /// The event does not count in the `excluded` features.
    #[inline(always)]
    fn admit_without<'a>(
        &mut self,
        history: &mut History,
        (kind, excluded): (usize, &[usize]),
        event: &Event<'_>,
        field: impl Fn(FieldId) -> Value<'a>,
        arena: &'a Bump,
        now: Millis,
    ) -> Result<Admission, Malformed> {
        if let Form::Log(log) = &history.0
            && log.len() >= self.hot_after
        {
            let hot = self.heat(log, now);
            self.history_bytes = self.history_bytes + hot.heap_bytes() - log.heap_bytes();
            history.0 = Form::Hot(Box::new(hot));
        }
        let (time, fingerprint) = (event.time, event.fingerprint);
        let latest = self.latest_copy(history, fingerprint);
        if latest.is_some_and(|latest| time <= latest) {
            return Ok(Admission::Duplicate);
        }
        // A later copy counts nowhere, but the horizon runs from it.
        let is_duplicate = latest.is_some_and(|latest| time <= latest + self.view.horizon);
        let class = self.classes.intern(kind, (!is_duplicate).then_some(event.weight), excluded)?;
        let bytes_before = history.heap_bytes();
        self.payload.clear();
        let bad_number = self.classes.write_payload(class, &field, arena, &mut self.payload);
        let entry = Entry { time, class, fingerprint, payload: &self.payload };
        match &mut history.0 {
            Form::Log(log) => log.insert(&entry),
            Form::Hot(hot) => {
                hot.record_id(&entry, &mut self.ids, &self.classes, now);
                hot.add(&self.view, &self.classes, &entry, now);
            }
        }
        self.history_bytes = self.history_bytes + history.heap_bytes() - bytes_before;
        Ok(if is_duplicate { Admission::Duplicate } else { Admission::Counted { bad_number } })
    }

    /// Has the memory fetched that admitting an event with this fingerprint will read.
    #[inline]
    pub fn prefetch(&self, history: &History, fingerprint: u64) {
        match &history.0 {
            Form::Log(log) => log.prefetch(fingerprint),
            Form::Hot(hot) => {
                hot.prefetch();
                self.ids.prefetch(hot.key_hash, fingerprint);
            }
        }
    }

    /// The same, for making its row.
    #[inline]
    pub fn prefetch_row(&self, history: &History) {
        match &history.0 {
            Form::Log(log) => log.prefetch_entries(),
            Form::Hot(hot) => hot.prefetch_buckets(),
        }
    }

    #[cold]
    fn heat(&mut self, log: &Log, now: Millis) -> Hot {
        let mut hot = Hot::new(log.key(), key_hash(log.key()), &self.view);
        for entry in log.entries() {
            self.ids.prefetch(hot.key_hash, entry.fingerprint);
            hot.add(&self.view, &self.classes, &entry, now);
        }
        for entry in log.entries() {
            if self.ids.latest(hot.key_hash, entry.fingerprint).is_none_or(|latest| latest.time < entry.time) {
                hot.record_id(&entry, &mut self.ids, &self.classes, now);
            }
        }
        hot
    }

    /// Adds the key's row at `at` to `cells`, and drops what can no longer matter: `at` must not go back.
    /// Also returns the time after which nothing of the key matters.
    #[inline]
    pub fn evaluate(
        &mut self,
        history: &mut History,
        at: Millis,
        spread: Spread,
        cells: &mut Cells,
    ) -> (Summary, Millis) {
        let bytes_before = history.heap_bytes();
        let mut evaluation = self.evaluator.begin(at, spread, cells);
        let needed_until = match &mut history.0 {
            Form::Hot(hot) => hot.evaluate(&self.view, at, &mut evaluation),
            Form::Log(log) => {
                log.sort(&mut self.payload);
                let activity = || log.entries().filter(|entry| self.classes.is_activity(entry));
                evaluation.find_sessions(|| activity().map(|entry| Span::at(entry.time)));
                let (mut first_to_go, mut last_to_go) = (Millis::MAX, Millis::MIN);
                for entry in log.entries() {
                    let goes = entry.time + self.classes.lifetime(entry.class);
                    (first_to_go, last_to_go) = (first_to_go.min(goes), last_to_go.max(goes));
                    if evaluation.reaches(entry.time) {
                        self.classes.points(&entry, |feature, point| evaluation.add(feature, point));
                    }
                }
                if first_to_go < at {
                    log.retain(|entry| entry.time + self.classes.lifetime(entry.class) >= at);
                }
                last_to_go
            }
        };
        self.history_bytes = self.history_bytes + history.heap_bytes() - bytes_before;
        (evaluation.finish(), needed_until)
    }

    pub fn evaluator(&mut self) -> &mut Evaluator {
        &mut self.evaluator
    }

    /// Drops the expired ids of hot keys, a small share at each call.
    pub fn tidy(&mut self, now: Millis) {
        self.ids.tidy(self.classes.matters_at(now));
        self.gaps.retain(|gap| gap.until >= now);
    }

    /// Logs and buckets.
    pub fn history_bytes(&self) -> usize {
        self.history_bytes
    }

    /// The ids of hot keys.
    pub fn id_bytes(&self) -> usize {
        self.ids.heap_bytes()
    }
}
