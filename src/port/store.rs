//! Writing rows to a feature store.

use std::sync::Arc;

use crate::feature::{Cell, Cells, ColumnMask, Datum, Mark, View};
use crate::time::Millis;

/// Takes a shard's requests in order, and answers each once, in that order.
pub trait Sink {
    fn submit(&mut self, request: Arc<Request>);
    /// Nothing more is coming for now. A sink may hold requests back until then, to send them together.
    fn flush(&mut self) {}
    fn receipt(&mut self) -> Option<Receipt>;
}

/// Orders all the writes for one shard, whoever made them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub epoch: u64,
    pub sequence: u64,
}

#[derive(Debug)]
pub struct Request {
    pub shard: u32,
    pub version: Version,
    /// The request before this one. A store that has not seen it has lost writes, and must say so.
    pub follows: Option<Version>,
    /// The rows are those of the journal up to this offset, at the time `as_of`.
    pub offset: i64,
    pub as_of: Millis,
    pub body: Body,
}

#[derive(Debug)]
pub enum Body {
    Rows(Rows),
    /// The epoch ms up to which the shard's rows reflect the sources, when that is known.
    Progress(Option<Millis>),
}

#[derive(Debug)]
pub struct Rows {
    /// The view's index in the plan. One past those is of a view that was removed, and its rows are only deleted.
    pub index: usize,
    pub view: Arc<View>,
    pub cells: Cells,
    pub changes: Vec<Change>,
    /// The cells that are absent from every row, for want of history.
    pub withheld: Arc<[usize]>,
    /// Their causes and end times, as a JSON list of [`crate::journal::WithheldColumns`].
    pub withheld_details: Option<Arc<str>>,
    /// The names of cells that other definitions have written, and these lack.
    pub removed: Arc<[String]>,
}

#[derive(Clone, Copy, Debug)]
pub struct Change {
    /// Text, or absent for the view's empty row.
    pub key: Cell,
    /// Of the row once it is written.
    pub digest: u64,
    pub action: Action,
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    /// Replaces whatever is there. The empty row never expires.
    Whole {
        row: Mark,
        expires: Option<Millis>,
    },
    /// Only the cells that depend on `changed`, and only onto the row whose digest is `base`. `expires` is there if it moved.
    Delta {
        row: Mark,
        changed: ColumnMask,
        base: u64,
        expires: Option<Millis>,
    },
    Delete,
    /// Changes no value. It is a mismatch unless the stored row has the digest; if it has, no earlier epoch may write it.
    Check,
}

impl Rows {
    pub fn new(index: usize, view: &Arc<View>, capacity: usize) -> Self {
        let cells = Cells::with_capacity(capacity * view.width());
        let (withheld, withheld_details, removed) = Default::default();
        Self {
            index,
            view: Arc::clone(view),
            cells,
            changes: Vec::with_capacity(capacity),
            withheld,
            withheld_details,
            removed,
        }
    }

    /// Returns the empty row's `_withheld` and `_withheld_details`, if any cell is withheld.
    pub fn format_withheld(&self) -> Option<[String; 2]> {
        let details = self.withheld_details.as_deref()?;
        let names = self.withheld.iter().filter_map(|cell| self.view.cell_names().nth(*cell));
        Some([names.collect::<serde_json::Value>().to_string(), details.to_owned()])
    }

    /// `None` for the empty row.
    #[inline]
    pub fn key(&self, change: &Change) -> Option<&[u8]> {
        (change.key != Cell::Absent).then(|| self.cells.datum(change.key).bytes())
    }

    /// The cells that an action writes, each with its index in the row. An absent one is to be removed.
    #[inline]
    pub fn written(&self, action: Action) -> impl Iterator<Item = (usize, Datum<'_>)> + Clone {
        let (row, width, changed) = match action {
            Action::Whole { row, .. } => (row, self.view.width(), None),
            Action::Delta { row, changed, .. } => (row, self.view.width(), Some(changed)),
            Action::Delete | Action::Check => (Mark::default(), 0, None),
        };
        self.cells.row(row, width).enumerate().filter(move |(index, datum)| match changed {
            Some(changed) => self.view.depends[*index] & changed != 0,
            None => datum.cell != Cell::Absent,
        })
    }
}

/// A row as it is read back.
#[derive(Clone, Debug, Default)]
pub struct StoredRow {
    /// It is of the journal up to this offset, at the time `as_of`.
    pub offset: Option<i64>,
    pub as_of: Option<Millis>,
    /// For each of the view's cells; null where absent.
    pub values: Vec<serde_json::Value>,
    /// The names of its fields that are neither the view's nor ours.
    pub strangers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub shard: u32,
    pub version: Version,
    pub verdict: Verdict,
    /// The steady time at which the store answered. Nobody is woken for that.
    pub answered: Millis,
}

impl Request {
    pub fn receipt(&self, verdict: Verdict, answered: Millis) -> Receipt {
        Receipt { shard: self.shard, version: self.version, verdict, answered }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// All was done but the changes at these indexes, which met another row than they expected.
    Done { mismatched: Vec<u32> },
    /// Any of it may have been done, and the store may have lost earlier writes.
    Failed,
    /// A later owner, of this epoch, has written.
    Fenced { epoch: u64 },
}

impl Verdict {
    /// What an owner must conclude from two answers to the same request.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Fenced { epoch }, Self::Fenced { epoch: other }) => Self::Fenced { epoch: epoch.max(other) },
            (fenced @ Self::Fenced { .. }, _) | (_, fenced @ Self::Fenced { .. }) => fenced,
            (Self::Done { mut mismatched }, Self::Done { mismatched: more }) => {
                mismatched.extend(more);
                Self::Done { mismatched }
            }
            _ => Self::Failed,
        }
    }
}
