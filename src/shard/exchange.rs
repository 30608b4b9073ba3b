//! What a shard asks of the sinks, and what it makes of their answers.

use super::publish::Sent;
use super::{Phase, Shard, sweep};
use crate::port::{Action, Body, Change, Receipt, Request, Verdict, Version};
use crate::time::Millis;

/// A request that the sinks have not answered yet.
pub(super) struct Flight {
    version: Version,
    purpose: Purpose,
}

enum Purpose {
    Rows { table: usize, sent: Vec<Sent> },
    Sweep(sweep::Batch),
    EmptyRow { table: usize },
    Upkeep,
}

impl Shard {
    /// The next thing to send to the sinks, if there is one.
    pub fn request(&mut self, steady: Millis) -> Option<Request> {
        if !self.is_serving() {
            return None;
        }
        let (body, purpose) = self.upkeep().or_else(|| self.changed_rows()).or_else(|| self.checks(steady))?;
        self.version.sequence += 1;
        let (version, follows) = (self.version, self.follows.replace(self.version));
        self.flights.push_back(Flight { version, purpose });
        Some(Request { shard: self.number, version, follows, offset: self.next_offset, as_of: self.time, body })
    }

    /// Sent every second, it also raises the fence and finds out whether the store has lost writes.
    fn upkeep(&mut self) -> Option<(Body, Purpose)> {
        if let Some(index) = self.owes_empty_rows.checked_sub(1) {
            self.owes_empty_rows = index;
            let table = &mut self.tables[index];
            let mut rows = table.rows(index, 1);
            let (row, digest) = table.memory.evaluator().empty_row(&mut rows.cells);
            let action =
                if index < self.plan.views.len() { Action::Whole { row, expires: None } } else { Action::Delete };
            rows.changes.push(Change { key: Default::default(), digest, action });
            return Some((Body::Rows(rows), Purpose::EmptyRow { table: index }));
        }
        std::mem::take(&mut self.owes_progress).then_some((Body::Progress(self.safe_progress), Purpose::Upkeep))
    }

    fn changed_rows(&mut self) -> Option<(Body, Purpose)> {
        for _ in 0..self.tables.len() {
            self.next_table = (self.next_table + 1) % self.tables.len();
            let table = self.next_table;
            if let Some((rows, sent)) = self.tables[table].publish(table, self.time, &mut self.ledger) {
                return Some((Body::Rows(rows), Purpose::Rows { table, sent }));
            }
        }
        self.release();
        None
    }

    fn checks(&mut self, steady: Millis) -> Option<(Body, Purpose)> {
        // The sweep skips a row in flight. One from before the doubt may be stored and then lost, or written over by
        // another owner, and no later request would find that out.
        if self.flights.front().is_some_and(|flight| flight.version <= self.doubted) {
            return None;
        }
        let (rows, batch) = self.sweep.next(&mut self.tables, self.time, steady)?;
        Some((Body::Rows(rows), Purpose::Sweep(batch)))
    }

    /// `fresh` is given the source append times of a sample of the rows now stored. Returns how many rows the store
    /// did not hold as they were last written.
    pub fn acknowledge(&mut self, receipt: &Receipt, fresh: impl FnMut(Millis)) -> usize {
        let Some(flight) = self.flights.pop_front_if(|flight| flight.version == receipt.version) else { return 0 };
        let mismatched = match &receipt.verdict {
            Verdict::Done { mismatched } => Some(mismatched.as_slice()),
            Verdict::Failed | Verdict::Fenced { .. } => None,
        };
        let mut has_lost_writes = mismatched.is_none();
        if mismatched.is_some() {
            self.acknowledged_epoch = receipt.version.epoch;
        }
        match flight.purpose {
            Purpose::Rows { table, sent } => {
                self.tables[table].acknowledge(&sent, mismatched, self.time, &mut self.ledger, fresh)
            }
            Purpose::Sweep(batch) => {
                has_lost_writes |= self.sweep.acknowledge(&batch, mismatched, &mut self.tables, &mut self.ledger)
            }
            Purpose::EmptyRow { table } => self.tables[table].has_sent_empty_row |= mismatched.is_some(),
            Purpose::Upkeep => {}
        }
        let mismatches = mismatched.map_or(0, <[u32]>::len);
        if has_lost_writes {
            self.doubt_the_store();
        } else if mismatches > 0 {
            self.sweep.hurry();
        }
        if let Verdict::Fenced { epoch } = receipt.verdict {
            self.refused_for = self.refused_for.max(epoch);
            if self.is_serving() && receipt.version.epoch == self.version.epoch {
                self.phase = Phase::Fenced { proof: None };
            }
        }
        self.release();
        mismatches
    }
}
