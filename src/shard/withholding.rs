//! Applies a shard's coverage to its rows.

use std::sync::Arc;

use super::{Checkpoint, Shard};
use crate::coverage::Gap;
use crate::journal::{Account, GapCause, WithheldColumns};
use crate::time::Millis;

pub(super) struct Withholding {
    /// `None` until the first update, before which no row is evaluated.
    columns: Option<Arc<[WithheldColumns]>>,
    /// Unless the gaps change, `columns` is valid until this time.
    valid_until: Millis,
    /// Journal losses that were recorded before this offset have been reported to shard 0.
    reported_offset: i64,
    /// Losses that were recorded before this offset have caused a scan for orphan rows.
    scanned_offset: i64,
    orphan_scan: OrphanScan,
}

/// After a loss, the sinks may have rows of keys that the journal has no event of. Only a scan of the sinks finds them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OrphanScan {
    Complete,
    Needed,
    Requested { id: u64 },
}

impl Withholding {
    pub fn new(resume: &Checkpoint) -> Self {
        // Without a former owner's commit, the sinks may have rows of a deleted journal or of a replaced pipeline.
        let needs_scan = resume.has_orphan_rows || resume.timers == 0;
        Self {
            columns: None,
            valid_until: Millis::MIN,
            reported_offset: 0,
            scanned_offset: resume.offset,
            orphan_scan: if needs_scan { OrphanScan::Needed } else { OrphanScan::Complete },
        }
    }

    pub fn require_orphan_scan(&mut self) {
        self.orphan_scan = OrphanScan::Needed;
    }

    pub fn has_orphan_rows(&self) -> bool {
        self.orphan_scan != OrphanScan::Complete
    }
}

impl Shard {
    pub fn get_withheld_columns(&self) -> Arc<[WithheldColumns]> {
        self.withholding.columns.clone().unwrap_or_default()
    }

    pub fn count_withheld_cells(&self, view: usize) -> usize {
        self.tables[view].withheld.len()
    }

    /// Returns the id of a request for the shard's keys in the sinks, to be answered by [`Self::delete_orphan_rows`].
    pub fn take_orphan_scan_request(&mut self) -> Option<u64> {
        // Until the sinks have fenced the former owner, it can add rows.
        let has_raised_fence = self.is_serving() && self.acknowledged_epoch == self.version.epoch;
        let is_due = self.withholding.orphan_scan == OrphanScan::Needed && has_raised_fence;
        let id = is_due.then(|| self.random.u64(..))?;
        self.withholding.orphan_scan = OrphanScan::Requested { id };
        Some(id)
    }

    pub fn delete_orphan_rows(&mut self, id: u64, keys_by_view: &[Vec<Vec<u8>>]) {
        if self.withholding.orphan_scan == (OrphanScan::Requested { id }) {
            self.withholding.orphan_scan = OrphanScan::Complete;
            for (table, keys) in self.tables.iter_mut().zip(keys_by_view) {
                // It fails only for a key that is too long to be one of ours.
                keys.iter().for_each(|key| _ = table.delete_if_unknown(key, &mut self.ledger));
            }
        }
    }

    pub(super) fn update_withholding(&mut self) {
        if !self.coverage.take_change() && self.time < self.withholding.valid_until {
            return;
        }
        let columns = self.coverage.list_withheld_columns(self.time);
        for (index, table) in self.tables.iter_mut().enumerate().take(self.plan.views.len()) {
            let details: Vec<_> = columns.iter().filter(|group| group.view == table.view.name).collect();
            table.withheld_details =
                serde_json::to_string(&details).ok().filter(|_| !details.is_empty()).map(Into::into);
            // The repair scan after the claim corrects the rows of a former owner that withheld other cells.
            if table.withhold(&self.coverage.list_withheld_cells(index, self.time))
                && self.withholding.columns.is_some()
            {
                table.rewrite_all_rows(&mut self.ledger);
                self.second.hasten();
            }
        }
        self.withholding.valid_until = columns.iter().map(|group| group.until).min().unwrap_or(Millis::MAX);
        self.withholding.columns = Some(columns.into());
        self.handle_losses();
    }

    fn handle_losses(&mut self) {
        let list_gaps = |first_offset: i64| {
            let gaps = self.coverage.list_open_gaps(self.time).map(|(.., gap)| gap);
            gaps.filter(move |gap: &Gap| gap.offset >= first_offset && gap.cause != GapCause::OtherDefinitions)
        };
        // Only this shard knows of its journal's loss, and the owner of shard 0 lists the withheld columns.
        let journal_losses =
            list_gaps(self.withholding.reported_offset).filter(|gap| gap.cause == GapCause::JournalLoss);
        let newest_loss = journal_losses.map(|gap| gap.times.newest).max();
        if let Some(newest) = newest_loss.filter(|_| self.number != 0) {
            self.outgoing_records.push((0, Account::of_loss(newest).record()));
        }
        // A former owner may have read the records that the journal has lost, whatever their offsets.
        if newest_loss.is_some() || list_gaps(self.withholding.scanned_offset).next().is_some() {
            self.withholding.require_orphan_scan();
        }
        (self.withholding.reported_offset, self.withholding.scanned_offset) = (self.next_offset, self.next_offset);
    }
}
