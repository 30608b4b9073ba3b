//! Knows every event that was sent, and holds the store to the promises in `docs/guarantees.md`.

mod changes;
mod losses;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use changes::Erasure;
use freshet::journal::{Entries, Entry, Layout, shard_of};
use freshet::port::{Body, Request, Version};
use freshet::sink::redis::Fencing;

use crate::fake::store::{Data, Row, RowId};
use crate::oracle::{Event, Oracle, Stored, View, differences};
use crate::pipeline::{self, Inputs, index_of};
use crate::releases::Release;

/// How far ahead of the true time a row may be computed: the clock error that a worker tolerates, and some drift.
pub const MOST_AHEAD: i64 = 5_200;
/// An event that ingest dropped for its age can count in a row of an earlier time than this before the present.
const LATELY: i64 = 4_000;

pub struct Judge {
    shards: u32,
    fencing: Fencing,
    /// Each is lent to one oracle after another.
    views: Vec<Option<View>>,
    keys: BTreeMap<RowId, Key>,
    layouts: BTreeMap<Vec<u8>, Layout>,
    erasures: Vec<Erasure>,
    /// None where the definitions never change. Else `views` only give events their keys.
    pub releases: Vec<Rc<Release>>,
    pub current: usize,
    /// By shard and view, as its latest request had it.
    withheld: BTreeMap<(u32, usize), Vec<String>>,
    excused: BTreeSet<RowId>,
    /// Whether Kafka has lost records, or ingest was made to skip some.
    pub has_losses: bool,
    /// Shards whose journal has lost records since the last recovery. Their offsets identify no events meanwhile.
    truncated_shards: BTreeSet<u32>,
}

#[derive(Default)]
struct Key {
    shard: u32,
    facts: Vec<Fact>,
    /// The version, offset and time of the latest write.
    latest: Option<(Version, i64, i64)>,
    /// The store has lost this row, and kept `_progress`.
    is_damaged: bool,
}

struct Fact {
    event: Rc<Event>,
    /// The source lost it without a trace, so it counts only if it has reached the journal.
    is_optional: bool,
    /// When the source got it.
    appended: i64,
    /// Of its first copy in the journal.
    offset: Option<i64>,
    /// Of the request that erases it.
    erased_at: Option<i64>,
    has_stopped_counting: bool,
}

impl Fact {
    fn is_input(&self, inputs: Inputs) -> bool {
        let is_excluded = inputs.excluded_item.is_some_and(|item| self.event.fields["item"] == item);
        !is_excluded && (self.offset.is_some() || !self.is_optional)
    }

    fn is_before(&self, offset: i64) -> bool {
        self.offset.is_some_and(|own| own < offset)
    }

    fn is_erased_before(&self, offset: i64) -> bool {
        self.erased_at.is_some_and(|own| own < offset)
    }
}

fn ask<'a, T>(
    view: &mut Option<View>,
    facts: impl IntoIterator<Item = &'a Fact>,
    question: impl FnOnce(&Oracle) -> T,
) -> T {
    let mut oracle = Oracle::new(view.take().unwrap());
    facts.into_iter().for_each(|fact| oracle.add(&fact.event));
    let answer = question(&oracle);
    *view = Some(oracle.view);
    answer
}

impl Judge {
    pub fn new(shards: u32, fencing: Fencing) -> Self {
        Self::of(pipeline::views(), shards, fencing)
    }

    pub fn of(views: Vec<View>, shards: u32, fencing: Fencing) -> Self {
        let views = views.into_iter().map(Some).collect();
        let (keys, layouts, erasures, releases, withheld, excused, truncated_shards) = Default::default();
        Self {
            shards,
            fencing,
            views,
            keys,
            layouts,
            erasures,
            releases,
            current: 0,
            withheld,
            excused,
            has_losses: false,
            truncated_shards,
        }
    }

    pub fn note_sent(&mut self, event: &Event, appended: i64) {
        let event = Rc::new(event.clone());
        for (index, view) in self.views.iter().flatten().enumerate() {
            let is_read =
                view.features.iter().any(|feature| feature.events.is_empty() || feature.events.contains(&event.kind));
            let Some(name) = view.key_of(&event).filter(|_| is_read) else { continue };
            let shard = shard_of(name.as_bytes(), self.shards);
            let key = self.keys.entry((index, name)).or_insert_with(|| Key { shard, ..Key::default() });
            let event = Rc::clone(&event);
            let mut fact = Fact {
                event,
                is_optional: false,
                appended,
                offset: None,
                erased_at: None,
                has_stopped_counting: false,
            };
            self.erasures.iter().for_each(|erasure| erasure.apply(index, shard, &mut fact));
            key.facts.push(fact);
        }
    }

    pub fn note_journalled(&mut self, shard: u32, offset: i64, stamp: i64, record: &[u8]) {
        let mut entries = Entries::of(record).unwrap();
        while let Some(entry) = entries.read().unwrap() {
            if let Entry::Forget(request) = &entry {
                self.note_forget((shard, offset, stamp), request);
            }
            let Entry::Block(mut block) = entry else { continue };
            let layout = self.layouts.entry(block.layout.into()).or_insert_with(|| Layout::read(block.layout).unwrap());
            let view = index_of(&layout.view);
            while let Some(mut run) = block.next_run().unwrap() {
                while let Some(event) = run.next_event(&layout.strands[run.strand]).unwrap() {
                    let key = self.keys.get_mut(&(view, str::from_utf8(event.key).unwrap().into())).unwrap();
                    for fact in key.facts.iter_mut().filter(|fact| fact.event.time == event.time) {
                        fact.offset.get_or_insert(offset);
                    }
                }
            }
        }
    }

    /// The store has lost these rows, or gone back to older ones. `_progress` may have gone back with them.
    pub fn note_loss(&mut self, is_lost: impl Fn(&RowId) -> bool, progress_too: bool) {
        for (_, key) in self.keys.iter_mut().filter(|(id, _)| is_lost(id)) {
            (key.latest, key.is_damaged) = (None, key.is_damaged || !progress_too);
        }
    }

    pub fn note_healed(&mut self) {
        self.keys.values_mut().for_each(|key| key.is_damaged = false);
        self.truncated_shards.clear();
    }

    /// A row is always whole: exactly the oracle's for the offset and time that it names. It lacks nothing that the
    /// sources had before `promised`, the `_progress` written before it. And it never goes back.
    pub fn check_write(
        &mut self,
        id: &RowId,
        (replaces, row): (bool, Option<&Row>),
        request: &Request,
        promised: Option<i64>,
        now: i64,
    ) {
        let Request { version, offset, as_of, .. } = *request;
        assert!(as_of <= now + MOST_AHEAD, "{id:?} was computed {} ms ahead of the time", as_of - now);
        if id.1.is_empty() || self.truncated_shards.contains(&request.shard) {
            return;
        }
        let (mut own_view, inputs) = match &request.body {
            Body::Rows(rows) if !self.releases.is_empty() => self.find_writer(rows),
            _ => (None, Inputs::default()),
        };
        let view = if own_view.is_some() { &mut own_view } else { &mut self.views[id.0] };
        let key = self.keys.entry(id.clone()).or_insert_with(|| Key { shard: request.shard, ..Key::default() });
        // On a Cluster, a row's fence goes with the row.
        if let Some(latest) = key.latest.filter(|_| replaces || self.fencing == Fencing::PerShard) {
            let goes_on =
                version >= latest.0 && offset >= latest.1 && (version.epoch > latest.0.epoch || as_of >= latest.2);
            assert!(goes_on, "{id:?} went back from {latest:?} to {:?}", (version, offset, as_of));
        }
        key.latest = Some((version, offset, as_of));
        let promised = promised.filter(|_| as_of >= now - LATELY);
        let is_promised = |fact: &Fact| Some(fact.appended) < promised && !fact.is_optional;
        let is_due = |fact: &&Fact| fact.is_before(offset) || is_promised(fact);
        let faults = ask(
            view,
            key.facts.iter().filter(is_due).filter(|fact| fact.is_input(inputs) && !fact.is_erased_before(offset)),
            |oracle| match (row, oracle.has_row(&id.1, as_of)) {
                (Some(row), true) if row.expires.is_some() => differences(&oracle.row(&id.1, as_of), &row.fields),
                (None, false) => Vec::new(),
                (_, wanted) => vec![format!("it is {row:?}, and there should be a row that expires: {wanted}")],
            },
        );
        assert!(faults.is_empty(), "{id:?} is not the row of offset {offset} at {as_of}: {faults:?}");
    }

    /// Every event from before a shard's `_progress` is in its row, for as long as it counts.
    pub fn check_progress(&mut self, data: &Data, now: i64) {
        for (id, key) in self.keys.iter_mut().filter(|(_, key)| !key.is_damaged && self.releases.is_empty()) {
            let Some(progress) = data.progress.get(&key.shard) else { continue };
            let (row, view) = (data.rows.get(id), &mut self.views[id.0]);
            for index in 0..key.facts.len() {
                let fact = &key.facts[index];
                if fact.appended >= *progress
                    || fact.has_stopped_counting
                    || fact.erased_at.is_some()
                    || row.is_some_and(|row| fact.is_before(row.offset))
                {
                    continue;
                }
                if !ask(view, [fact], |oracle| oracle.has_row(&id.1, now + MOST_AHEAD)) {
                    key.facts[index].has_stopped_counting = true;
                    continue;
                }
                // An event that changes no value causes no write.
                let is_unchanged = |row: &Row| {
                    let mut ends = key
                        .facts
                        .iter()
                        .flat_map(|other| [other.offset, other.erased_at])
                        .flatten()
                        .filter(|end| fact.is_before(end + 1));
                    ends.any(|end| {
                        let counts = |other: &&Fact| other.is_before(end + 1) && !other.is_erased_before(end + 1);
                        ask(view, key.facts.iter().filter(counts), |oracle| {
                            let mut times = (row.as_of..=now + MOST_AHEAD + 1_000).step_by(1_000);
                            times.any(|at| differences(&oracle.row(&id.1, at), &row.fields).is_empty())
                        })
                    })
                };
                let (event, offset) = (&fact.event, fact.offset);
                assert!(
                    row.is_some_and(is_unchanged),
                    "_progress is {progress}, but {id:?} lacks {event:?}, at offset {offset:?} of the journal: {row:?}"
                );
            }
        }
    }

    /// How the store differs from the oracle's rows for all that was sent.
    pub fn faults(&mut self, data: &Data, read: std::ops::RangeInclusive<i64>) -> Vec<String> {
        if !self.releases.is_empty() {
            return self.faults_after_changes(data, &read);
        }
        let mut faults = Vec::new();
        for (index, view) in self.views.iter_mut().enumerate() {
            let rows = data.rows.iter().filter(|(id, _)| id.0 == index);
            let mut stored: BTreeMap<String, Stored> =
                rows.map(|(id, row)| (id.1.clone(), row.fields.clone())).collect();
            let facts = self.keys.iter().filter(|(id, _)| id.0 == index).flat_map(|(_, key)| &key.facts);
            ask(view, facts.filter(|fact| fact.erased_at.is_none()), |oracle| {
                let empty = stored.remove("").map(|empty| differences(&oracle.row("", *read.end()), &empty));
                faults.extend(empty.unwrap_or_else(|| vec!["there is no empty row".into()]));
                faults.extend(oracle.faults(&stored, read.clone()));
            });
        }
        faults
    }
}
