//! What the judge knows of changing definitions and forgotten users.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::rc::Rc;

use freshet::journal::{Forget, shard_of};
use freshet::port::{Request, Rows};
use freshet::sink::redis::Fencing;

use super::{Fact, Judge, LATELY, ask};
use crate::fake::store::{Data, RowId};
use crate::oracle::{View, differences};
use crate::pipeline::{Inputs, VIEWS, index_of};
use crate::releases::{Release, widest_views};

/// A request to forget a user, in one shard's journal.
pub(super) struct Erasure {
    shard: u32,
    offset: i64,
    until: i64,
    user: String,
}

impl Erasure {
    pub(super) fn apply(&self, view: usize, shard: u32, fact: &mut Fact) {
        let is_named = VIEWS[view].1.contains(&"user") && fact.event.text("user").as_ref() == Some(&self.user);
        if is_named && shard == self.shard && (fact.offset.is_some() || fact.event.time <= self.until) {
            fact.erased_at.get_or_insert(self.offset);
        }
    }
}

fn withheld(rows: &Rows) -> Vec<String> {
    rows.withheld.iter().map(|cell| rows.view.cell_names().nth(*cell).unwrap().into()).collect()
}

impl Judge {
    pub fn of_releases(releases: Vec<Rc<Release>>, shards: u32, fencing: Fencing) -> Self {
        Self { releases, ..Self::of(widest_views(), shards, fencing) }
    }

    pub(super) fn note_forget(&mut self, (shard, offset, until): (u32, i64, i64), request: &Forget) {
        for user in &request.keys {
            let erasure = Erasure { shard, offset, until, user: str::from_utf8(user).unwrap().into() };
            for ((view, _), key) in &mut self.keys {
                key.facts.iter_mut().for_each(|fact| erasure.apply(*view, key.shard, fact));
            }
            self.erasures.push(erasure);
        }
    }

    /// Unless records were lost, a column that every release has lacks no history.
    pub fn check_withholding(&mut self, request: &Request, rows: &Rows, now: i64) {
        let (view, withheld) = (index_of(&rows.view.name), withheld(rows));
        for name in withheld.iter().filter(|_| request.as_of >= now - LATELY && !self.has_losses) {
            let columns = self.releases.iter().take(1).flat_map(|release| &release.columns);
            let mut own = columns.filter(|column| column.0 == view && column.1 == *name);
            let is_in_all = own.any(|column| self.releases.iter().all(|release| release.columns.contains(column)));
            let details = &rows.withheld_details;
            assert!(
                !is_in_all && !self.releases.is_empty(),
                "{name} is withheld, though no release has changed it: {details:?}"
            );
        }
        self.withheld.insert((request.shard, view), withheld);
    }

    /// Returns the definitions that `rows` must match. A view that was removed has no features.
    pub(super) fn find_writer(&self, rows: &Rows) -> (Option<View>, Inputs) {
        let release = self.releases.iter().find(|release| release.has_made(rows));
        let view = release.and_then(|release| release.view_without(index_of(&rows.view.name), &withheld(rows)));
        let view = view.unwrap_or_else(|| View::new("removed", &["user"], Vec::new()));
        (Some(view), release.map(|release| release.inputs).unwrap_or_default())
    }

    /// Whether the current release gives the store this view.
    pub fn is_stored(&self, view: usize) -> bool {
        let release = &self.releases[self.current];
        release.views[view].is_some() && release.elsewhere != Some(view)
    }

    /// Nothing is promised of a row that only other definitions keep, if it comes back after it was deleted.
    pub fn excuse(&mut self, is_excused: impl Fn(&RowId) -> bool) {
        let empty_rows = (0..VIEWS.len()).map(|view| (view, String::new()));
        self.excused.extend(self.keys.keys().cloned().chain(empty_rows).filter(is_excused));
    }

    /// As [`Self::faults`], once only the current release runs.
    pub(super) fn faults_after_changes(&self, data: &Data, read: &RangeInclusive<i64>) -> Vec<String> {
        let (release, mut faults) = (&self.releases[self.current], Vec::new());
        for view in (0..VIEWS.len()).filter(|view| release.views[*view].is_none() || self.is_stored(*view)) {
            // Only the journal has the keys of a removed view.
            let is_unknown = self.has_losses && release.views[view].is_none();
            let was_unsent = is_unknown || self.releases.iter().any(|release| release.elsewhere == Some(view));
            let empty = data.rows.get(&(view, String::new()));
            let listed = empty.map(|row| row.withheld()).unwrap_or_default();
            let ids: BTreeSet<_> = self.keys.keys().chain(data.rows.keys()).filter(|id| id.0 == view).collect();
            faults.extend((self.is_stored(view) && empty.is_none()).then(|| "there is no empty row".into()));
            for id in ids {
                let stored = data.rows.get(id).map(|row| &row.fields);
                let may_be_left = was_unsent || self.excused.contains(id);
                let judge = |withheld: &[String]| {
                    let mut view = release.view_without(view, withheld);
                    if view.is_none() {
                        return Vec::from_iter(stored.filter(|_| !may_be_left).map(|_| "its view was removed".into()));
                    }
                    let facts = self.keys.get(id).into_iter().flat_map(|key| &key.facts);
                    ask(
                        &mut view,
                        facts.filter(|fact| fact.is_input(release.inputs) && fact.erased_at.is_none()),
                        |oracle| match stored {
                            Some(stored) if id.1.is_empty() => differences(&oracle.row("", *read.end()), stored),
                            Some(_) if may_be_left && !oracle.has_row(&id.1, *read.end()) => Vec::new(),
                            _ => oracle.faults_of(&id.1, stored, read),
                        },
                    )
                };
                // A writer that dies can leave its account in some shards only. Its events are then read again.
                let own =
                    self.withheld.get(&(shard_of(id.1.as_bytes(), self.shards), view)).filter(|_| !id.1.is_empty());
                let wrong = judge(&listed);
                if !wrong.is_empty() && own.is_none_or(|own| !judge(own).is_empty()) {
                    faults.push(format!("{id:?}, with {listed:?} withheld: {wrong:?}"));
                }
            }
        }
        faults
    }
}
