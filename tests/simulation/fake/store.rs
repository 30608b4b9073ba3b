//! Redis with `write.lua`. `contract.rs` holds the two to the same answers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use freshet::feature::{Cell, NO_ROW, View};
use freshet::port::{Action, Body, Request, Rows, Verdict, Version};
use freshet::sink::redis::Fencing;

use crate::oracle::Stored;
use crate::pipeline::index_of;

/// The view's place in [`crate::pipeline::VIEWS`], and the key. That of the empty row is empty.
pub type RowId = (usize, String);

#[derive(Clone, Debug, Default)]
pub struct Row {
    pub fields: Stored,
    pub version: Version,
    /// The epoch that wrote the fields.
    pub author: u64,
    pub offset: i64,
    pub as_of: i64,
    pub digest: u64,
    pub expires: Option<i64>,
}

impl Row {
    pub fn withheld(&self) -> Vec<String> {
        self.fields.get("_withheld").map(|names| serde_json::from_str(names).unwrap()).unwrap_or_default()
    }
}

/// What a replica copies.
#[derive(Clone, Default)]
pub struct Data {
    pub rows: BTreeMap<RowId, Row>,
    pub fences: BTreeMap<u32, Version>,
    pub progress: BTreeMap<u32, i64>,
}

pub struct Store {
    pub fencing: Fencing,
    pub data: Data,
    pub blindfold: Option<Blindfold>,
    /// Views that their definitions give only to another sink.
    pub unsent: Vec<Arc<View>>,
}

/// Makes checks pass whatever a row holds, so that the sweep cannot hide the failure of another rule.
#[derive(Default)]
pub struct Blindfold {
    /// The shards and epochs of former owners that claimed last. The lap that follows a claim must undo their writes.
    pub usurpers: BTreeSet<(u32, u64)>,
    /// Each row with an epoch in which that lap has passed it. In a large store, the next lap is an hour away.
    passed: BTreeSet<(RowId, u64)>,
}

impl Blindfold {
    fn overlooks(&mut self, id: RowId, row: Option<&Row>, request: &Request, matches: bool) -> bool {
        let lap = (id, request.version.epoch);
        let is_usurped = row.is_some_and(|row| self.usurpers.contains(&(request.shard, row.author)));
        let overlooks = matches || !is_usurped || self.passed.contains(&lap);
        self.passed.extend(overlooks.then_some(lap));
        overlooks
    }
}

/// One run of the script, which is all that is atomic: a whole request or, on a Cluster, one of its changes.
#[derive(Clone)]
pub struct Call {
    pub request: Arc<Request>,
    only: Option<usize>,
}

pub fn done() -> Verdict {
    Verdict::Done { mismatched: Vec::new() }
}

fn refusal(seen: Version, version: Version) -> Verdict {
    if seen.epoch > version.epoch { Verdict::Fenced { epoch: seen.epoch } } else { Verdict::Failed }
}

impl Store {
    pub fn new(fencing: Fencing) -> Self {
        Self { fencing, data: Data::default(), blindfold: None, unsent: Vec::new() }
    }

    pub fn calls(&self, request: &Arc<Request>) -> impl Iterator<Item = Call> + use<> {
        let (count, is_split) = match (&request.body, self.fencing) {
            (Body::Rows(rows), Fencing::PerRow) => (rows.changes.len(), true),
            _ => (1, false),
        };
        let request = Arc::clone(request);
        (0..count).map(move |index| Call { request: Arc::clone(&request), only: is_split.then_some(index) })
    }

    pub fn expire(&mut self, now: i64) {
        self.data.rows.retain(|_, row| row.expires.is_none_or(|expires| expires > now));
    }

    /// `observe` is given each row that is written or deleted, and whether there was one before.
    pub fn run(&mut self, call: &Call, now: i64, mut observe: impl FnMut(&RowId, bool, Option<&Row>)) -> Verdict {
        let request = &*call.request;
        if call.only.is_none() {
            let seen = self.data.fences.get(&request.shard).copied();
            if let Some(later) = seen.filter(|seen| *seen > request.version) {
                return refusal(later, request.version);
            }
            if self.fencing == Fencing::PerShard && seen < request.follows {
                return Verdict::Failed;
            }
            self.data.fences.insert(request.shard, request.version);
        }
        let rows = match &request.body {
            Body::Rows(rows) if self.unsent.iter().any(|view| Arc::ptr_eq(view, &rows.view)) => return done(),
            Body::Rows(rows) => rows,
            Body::Progress(through) => {
                self.data.progress.extend(through.map(|through| (request.shard, through)));
                return done();
            }
        };
        let mut mismatched = Vec::new();
        for index in call.only.map_or(0..rows.changes.len(), |index| index..index + 1) {
            let change = &rows.changes[index];
            let id =
                (index_of(&rows.view.name), String::from_utf8(rows.key(change).unwrap_or_default().into()).unwrap());
            let stored = self.data.rows.get_mut(&id);
            if let Some(later) = stored.as_ref().filter(|row| call.only.is_some() && row.version > request.version) {
                return refusal(later.version, request.version);
            }
            let digest = stored.as_ref().map_or(NO_ROW, |row| row.digest);
            match change.action {
                Action::Check => {
                    let matches = digest == change.digest;
                    let blindfold = self.blindfold.as_mut();
                    if !blindfold.map_or(matches, |fold| fold.overlooks(id, stored.as_deref(), request, matches)) {
                        mismatched.push(index as u32);
                    } else if let Some(row) =
                        stored.filter(|row| call.only.is_some() && row.version.epoch < request.version.epoch)
                    {
                        row.version = request.version;
                    }
                }
                Action::Delta { base, .. } if base != digest => mismatched.push(index as u32),
                _ => {
                    let before = self.data.rows.remove(&id);
                    let (existed, row) = (before.is_some(), changed(before, request, rows, index));
                    observe(&id, existed, row.as_ref());
                    self.data.rows.extend(row.filter(|row| row.expires.is_none_or(|at| at > now)).map(|row| (id, row)));
                }
            }
        }
        Verdict::Done { mismatched }
    }
}

fn changed(before: Option<Row>, request: &Request, rows: &Rows, index: usize) -> Option<Row> {
    let change = &rows.changes[index];
    let (mut fields, expires) = match (change.action, before) {
        (Action::Delta { expires, .. }, Some(before)) => (before.fields, expires.or(before.expires)),
        (Action::Whole { expires, .. } | Action::Delta { expires, .. }, _) => (Stored::new(), expires),
        _ => return None,
    };
    for (cell, datum) in rows.written(change.action) {
        let name = rows.view.cell_names().nth(cell).unwrap();
        match datum.cell {
            Cell::Absent => fields.remove(name),
            _ => fields
                .insert(name.into(), datum.with_text(&mut Vec::new(), |text| str::from_utf8(text).unwrap().into())),
        };
    }
    let withheld = rows.format_withheld().filter(|_| rows.key(change).is_none()).into_iter().flatten();
    fields.extend(["_withheld", "_withheld_details"].map(String::from).into_iter().zip(withheld));
    let Request { version, offset, as_of, .. } = *request;
    Some(Row { fields, version, author: version.epoch, offset, as_of, digest: change.digest, expires })
}
