//! Compares one shard's stored rows with its journal, while its owner goes on writing.
//!
//! A row must be what the journal gave at the offset and time that it names. An unchanged row is not written again, so
//! one that names an offset before the owner's commit must also still be right at that commit. Take the commit first,
//! then the rows, and the journal's end last.

mod compare;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use compare::Recomputed;
use hashbrown::HashSet;
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Checkpoint, Shard};
use crate::config::{MOST_SKEW, Plan};
use crate::feature::{Cells, View};
use crate::journal::{Unreadable, key_hash};
use crate::port::StoredRow;
use crate::time::Millis;

/// Some keys, by their hashes.
#[derive(Clone, Debug)]
pub enum Sample {
    /// Those whose [`Sample::rank`] is at most `last`.
    Share {
        seed: u64,
        last: u64,
    },
    Only(Arc<HashSet<u64>>),
}

impl Sample {
    pub fn rank(seed: u64, key_hash: u64) -> u64 {
        xxh3_64_with_seed(&key_hash.to_le_bytes(), seed)
    }

    pub fn has(&self, key_hash: u64) -> bool {
        match self {
            Self::Share { seed, last } => Self::rank(*seed, key_hash) <= *last,
            Self::Only(hashes) => hashes.contains(&key_hash),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub view: usize,
    pub key: Vec<u8>,
    pub fault: Fault,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It is not what was written. Each text is of one field.
    Changed(Vec<String>),
    /// It was right once, and a later write is not there.
    Stale(Vec<String>),
    Missing,
    Surplus,
}

/// A view's index, and a key.
type RowId = (usize, Vec<u8>);

struct Subject {
    row: StoredRow,
    /// What is wrong with it at its own offset and time, once that is known.
    as_written: Option<Option<Fault>>,
    /// The columns that no later state agrees with so far.
    outdated: Vec<usize>,
    /// Whether it is a later state as a whole. Retention may have taken the events that made the earlier one.
    is_current: bool,
}

pub struct Audit {
    shard: Shard,
    commit: Checkpoint,
    now: Millis,
    subjects: BTreeMap<RowId, Subject>,
    /// The rows whose offsets are still to come, the first last.
    waiting: Vec<(i64, RowId)>,
    /// The keys that should have had a row at the commit, and have none. Unknown until the commit is reached.
    lacking: Option<Vec<RowId>>,
    cells: Cells,
}

/// The times before a commit's that a row's columns may still show, earliest first.
fn trailing_times(view: &View, timers: Millis) -> BTreeSet<Millis> {
    view.columns.iter().map(|column| timers - column.window.grace()).chain([timers]).collect()
}

impl Audit {
    /// `samples` has one for each view, and `rows` all that are stored of those keys. `now` is after they were read.
    pub fn new(
        (plan, shard): (&Arc<Plan>, u32),
        samples: &[Sample],
        commit: Checkpoint,
        rows: impl IntoIterator<Item = (RowId, StoredRow)>,
        now: Millis,
    ) -> Self {
        let trailing = plan.views.iter().flat_map(|view| trailing_times(view, commit.timers));
        let (mut earliest, mut subjects, mut waiting) = (trailing.min().unwrap_or(0), BTreeMap::new(), Vec::new());
        for (id, mut row) in rows {
            row.as_of.take_if(|as_of| !(0..now + MOST_SKEW).contains(as_of));
            if let Some((offset, as_of)) = row.offset.zip(row.as_of) {
                earliest = earliest.min(as_of);
                waiting.push((offset, id.clone()));
            }
            subjects.insert(id, Subject { row, as_written: None, outdated: Vec::new(), is_current: false });
        }
        waiting.sort_unstable_by(|left, right| right.cmp(left));
        let mut shard = Shard::reader(plan, shard, earliest.max(0));
        shard.tables.iter_mut().zip(samples).for_each(|(table, sample)| table.sample = Some(sample.clone()));
        Self { shard, now: now.max(commit.timers), commit, subjects, waiting, lacking: None, cells: Cells::default() }
    }

    pub fn read(&mut self, offset: i64, appended: Millis, record: &[u8]) -> Result<(), Unreadable> {
        self.reach(offset);
        self.shard.replay(offset, appended, record)
    }

    /// Every record before this offset has been read.
    fn reach(&mut self, offset: i64) {
        if self.lacking.is_none() && self.commit.offset <= offset {
            self.judge_as_written(self.commit.offset);
            self.judge_at_commit();
        }
        self.judge_as_written(offset);
    }

    /// A key's times must not go back.
    fn recompute(&mut self, (view, key): &RowId, at: Millis) -> Recomputed {
        let (table, hash) = (&mut self.shard.tables[*view], key_hash(key));
        table.withhold(&self.shard.coverage.list_withheld_cells(*view, at));
        table.catch_up_on_erasures(key, hash, &mut self.shard.ledger);
        let overflows = self.cells.overflows;
        let (mark, exists) = match table.find(key, hash).map(|id| &mut table.slots[id]) {
            Some(slot) => {
                let (summary, _) = table.memory.evaluate(&mut slot.history, at, slot.spread, &mut self.cells);
                (summary.mark, summary.filled != 0)
            }
            None => (table.memory.evaluator().empty_row(&mut self.cells).0, false),
        };
        let values = self.cells.row(mark, table.view.width()).map(|datum| json!(datum)).collect();
        self.cells.rewind(mark);
        Recomputed { exists, values, has_overflowed: self.cells.overflows > overflows }
    }

    fn judge_as_written(&mut self, offset: i64) {
        while let Some((_, id)) = self.waiting.pop_if(|(own, _)| *own <= offset) {
            let right = self.recompute(&id, self.subjects[&id].row.as_of.unwrap_or(0));
            let Some(subject) = self.subjects.get_mut(&id) else { continue };
            let differences = right.differences(&self.shard.tables[id.0].view, &subject.row.values);
            let changed = (!differences.is_empty()).then_some(Fault::Changed(differences));
            subject.as_written = Some(if right.exists { changed } else { Some(Fault::Surplus) });
        }
    }

    fn judge_at_commit(&mut self) {
        let timers = self.commit.timers;
        let mut subjects = std::mem::take(&mut self.subjects);
        let is_older =
            |subject: &Subject| subject.as_written.is_some() && subject.row.offset < Some(self.commit.offset);
        for (id, subject) in subjects.iter_mut().filter(|(_, subject)| is_older(subject)).collect::<Vec<_>>() {
            let view = Arc::clone(&self.shard.tables[id.0].view);
            subject.outdated = (0..view.columns.len()).collect();
            for at in trailing_times(&view, timers) {
                let right = self.recompute(id, at.max(subject.row.as_of.unwrap_or(0)));
                subject.compare(&view, &right, |column| at >= timers - view.columns[column].window.grace());
            }
        }
        self.subjects = subjects;

        let mut lacking = Vec::new();
        for (view, table) in self.shard.tables.iter().enumerate() {
            let ids = (0..table.slots.end()).map(|id| (view, table.slots[id].history.key().to_vec()));
            lacking.extend(ids.filter(|id| !id.1.is_empty() && !self.subjects.contains_key(id)));
        }
        lacking.retain(|id| [timers, self.now].into_iter().all(|at| self.recompute(id, at).exists));
        self.lacking = Some(lacking);
    }

    /// Call it after the record before `end`.
    pub fn finish(mut self, end: i64) -> Vec<Finding> {
        self.reach(end);
        let mut findings = Vec::new();
        for id in self.lacking.take().unwrap_or_default() {
            if self.recompute(&id, self.now).exists {
                findings.push(Finding { view: id.0, key: id.1, fault: Fault::Missing });
            }
        }
        for (id, mut subject) in std::mem::take(&mut self.subjects) {
            let right = self.recompute(&id, self.now.max(subject.row.as_of.unwrap_or(0)));
            let view = &self.shard.tables[id.0].view;
            subject.compare(view, &right, |_| true);
            findings.extend(subject.verdict(view, &right).map(|fault| Finding { view: id.0, key: id.1, fault }));
        }
        findings
    }
}

impl Subject {
    /// With a later state, which the columns that `may_show` it are allowed to.
    fn compare(&mut self, view: &View, right: &Recomputed, may_show: impl Fn(usize) -> bool) {
        let stored = &self.row.values;
        let agrees = |cell: usize| right.exists && right.agrees_in(view, stored, cell);
        self.is_current |= (0..view.columns.len()).all(&may_show) && (0..view.width()).all(agrees);
        self.outdated.retain(|column| !(may_show(*column) && agrees(*column)));
    }

    fn verdict(self, view: &View, latest: &Recomputed) -> Option<Fault> {
        let strangers = self.row.strangers.iter().map(|name| format!("{name} is no feature of the view"));
        match self.as_written {
            _ if !self.row.strangers.is_empty() && latest.exists => Some(Fault::Changed(strangers.collect())),
            None if !latest.exists => Some(Fault::Surplus),
            None => Some(Fault::Changed(vec!["it names no offset and time that the journal has".into()])),
            _ if self.is_current => None,
            Some(None) if self.outdated.is_empty() => None,
            Some(None) if !latest.exists => Some(Fault::Surplus),
            Some(None) => Some(Fault::Stale(latest.differences(view, &self.row.values))),
            Some(fault) => fault,
        }
    }
}
