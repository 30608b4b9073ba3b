//! The last known list of withheld columns, from the reports of the owner of shard 0.

use serde::Serialize;

use super::Stage;
use super::report::{LoopReport, Report};
use crate::journal::WithheldColumns;
use crate::time::Millis;

/// Withheld columns, with the texts of their cause.
#[derive(Clone, Debug, Serialize)]
pub struct WithheldStatus {
    #[serde(flatten)]
    pub entry: WithheldColumns,
    pub description: &'static str,
    pub hint: &'static str,
}

/// `None` until a report or an earlier monitor has provided a list.
#[derive(Debug, Default)]
pub(super) struct WithheldTracker(Option<Vec<WithheldColumns>>);

impl WithheldTracker {
    /// Replaces the list if `report` comes from the owner of shard 0.
    pub fn record_report(&mut self, report: &Report) {
        let owns_shard_zero = |loop_report: &&LoopReport| {
            loop_report.stage == Stage::Compute && loop_report.partitions.values().any(|shards| shards.contains(&0))
        };
        let Some(owner) = report.loops.iter().find(owns_shard_zero) else { return };
        // An owner that is restoring the shard, or releasing it, may report an empty list because it has no state.
        let is_in_handover = matches!(owner.hindrance.as_deref(), Some("restoring" | "joining" | "stopping"));
        if !is_in_handover || !report.withheld.is_empty() {
            self.0 = Some(report.withheld.clone());
        }
    }

    /// Adopts an earlier monitor's `entries`, unless a report has already provided a list.
    pub fn restore_entries(&mut self, entries: &[WithheldColumns]) {
        self.0.get_or_insert_with(|| entries.to_vec());
    }

    /// Returns the entries whose `until` is after `now`, in ascending order of `until`.
    pub fn get_active_entries(&self, now: Millis) -> Vec<WithheldColumns> {
        let mut entries: Vec<_> = self.0.iter().flatten().filter(|entry| entry.until > now).cloned().collect();
        entries.sort_by_key(|entry| entry.until);
        entries
    }
}

impl From<WithheldColumns> for WithheldStatus {
    fn from(entry: WithheldColumns) -> Self {
        Self { description: entry.cause.description(), hint: entry.cause.hint(), entry }
    }
}
