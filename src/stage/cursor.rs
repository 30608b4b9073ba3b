//! Where ingest is in one source partition.

use std::collections::VecDeque;

use super::continuity::Continuity;
use super::meters::TopicMeters;
use super::source_commit::SourceCommit;
use crate::journal::SourceRange;
use crate::port::{Committed, Extent, OwnedRecord};
use crate::time::Millis;

const MAX_GOAL_COUNT: usize = 256;

pub(super) struct Cursor {
    /// Tells this assignment of the partition from an earlier one.
    pub tenure: u64,
    pub source: usize,
    pub meters: TopicMeters,
    pub continuity: Continuity,
    /// The monotonic time of the assignment, or of the latest reset.
    pub started_at: Millis,
    /// A monotonic time, and an offset that had been reached by then. No later end offset may be lower.
    reached: (Millis, i64),
    /// Records whose schema is not known yet, in order. Later ones are read meanwhile.
    pub waiting: Vec<OwnedRecord>,
    /// Where the partition ended at times that have not been caught up with.
    goals: VecDeque<(Millis, i64)>,
    through: Option<Millis>,
    /// The generation and the end of the range in the latest account.
    reported: Option<(u64, i64)>,
}

/// A cursor's state at a checkpoint.
pub(super) struct CursorCheckpoint {
    pub range: SourceRange,
    pub generation: u64,
    /// Whether no earlier checkpoint had this range's end.
    pub is_new: bool,
    pub committed: Committed,
    /// Every record that the partition had at this time precedes the committed offset.
    pub through: Option<Millis>,
}

impl Cursor {
    pub fn new(
        tenure: u64,
        source: usize,
        meters: TopicMeters,
        committed: Option<&Committed>,
        started_at: Millis,
    ) -> Self {
        let (continuity, waiting, goals) = (Continuity::new(committed), Vec::new(), VecDeque::new());
        let reached = (started_at, continuity.next_offset().unwrap_or(0));
        Self { tenure, source, meters, continuity, started_at, reached, waiting, goals, through: None, reported: None }
    }

    /// Call it when the consumer has been rewound to the partition's beginning.
    pub fn reset(&mut self, broker_time: Millis, monotonic_time: Millis) {
        self.continuity.reset(broker_time);
        self.goals.clear();
        (self.started_at, self.reached) = (monotonic_time, (monotonic_time, 0));
    }

    /// Detects a truncation from an end offset that was requested at the monotonic time `requested_at`.
    pub fn check_end_offset(&mut self, end_offset: i64, requested_at: Millis, now: Millis) {
        if requested_at > self.reached.0 {
            self.continuity.needs_reset |= end_offset < self.reached.1;
            self.reached = (now, self.continuity.next_offset().unwrap_or(0));
        }
    }

    pub fn backlog(&self, extent: Extent) -> i64 {
        extent.end.zip(self.continuity.next_offset().or(extent.first)).map_or(0, |(end, next)| (end - next).max(0))
    }

    /// Records that the partition's end offset was at most `end_offset` at `time`. Progress advances to `time` once that
    /// offset is processed.
    pub fn record_end_offset(&mut self, time: Millis, end_offset: i64) {
        if self.goals.len() >= MAX_GOAL_COUNT {
            self.goals = self.goals.iter().copied().step_by(2).collect();
        }
        self.goals.push_back((time, end_offset));
    }

    /// Returns `None` while it is unknown whether records are missing.
    pub fn take_checkpoint(&mut self, partition: i32) -> Option<CursorCheckpoint> {
        let ((from, start), generation) = (self.continuity.get_range_start()?, self.continuity.generation());
        let offset = self.waiting.first().map(|record| record.offset).or(self.continuity.next_offset())?;
        while let Some((time, _)) = self.goals.pop_front_if(|(_, end_offset)| *end_offset <= offset) {
            self.through = Some(time);
        }
        let range = SourceRange { partition, from, to: offset.max(from), start };
        let last_record = self.continuity.last_record().filter(|last| last.offset < offset);
        Some(CursorCheckpoint {
            range,
            generation,
            is_new: self.reported.replace((generation, range.to)) != Some((generation, range.to)),
            committed: SourceCommit::from_worker(last_record).to_committed(offset),
            through: self.through,
        })
    }
}
