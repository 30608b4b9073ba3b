//! Checks that the source offsets in successive accounts are contiguous.
//!
//! Ingest commits an offset only after every shard has an account that reaches it. A range that starts past all earlier
//! ones therefore means missing records: either the writer never read them, or this shard's journal lost them.

use std::collections::BTreeMap;

use crate::journal::{GapCause, RangeStart, SourceRange};
use crate::time::Millis;

#[derive(Clone, Default)]
pub(super) struct SourcePositions {
    /// By topic and partition.
    positions: BTreeMap<String, BTreeMap<i32, Position>>,
    /// Retention has deleted the journal's first accounts, so an unknown partition may have been read before.
    pub lacks_journal_start: bool,
}

#[derive(Clone, Copy, Default)]
struct Position {
    next_offset: i64,
    /// The append time of the account that reached `next_offset`.
    advanced_at: Millis,
    /// The timestamp of the record at offset 0, if an account has reported it.
    first_timestamp: Option<Millis>,
    /// The timestamp of the latest reset, which its writer repeats until the account is acknowledged.
    reset_at: Millis,
}

impl SourcePositions {
    /// Returns the cause and the newest event time of each gap that `ranges` reveal.
    pub fn apply_ranges(&mut self, topic: &str, ranges: &[SourceRange], appended: Millis) -> Vec<(GapCause, Millis)> {
        if !self.positions.contains_key(topic) {
            self.positions.insert(topic.into(), BTreeMap::new());
        }
        let Some(positions) = self.positions.get_mut(topic) else { return Vec::new() };
        let gaps = ranges.iter().filter_map(|range| {
            let is_inherited = self.lacks_journal_start && range.start == RangeStart::Continued;
            let initial = Position {
                next_offset: if is_inherited { range.from } else { 0 },
                advanced_at: appended,
                ..Position::default()
            };
            positions.entry(range.partition).or_insert(initial).apply_range(range, appended)
        });
        gaps.collect()
    }
}

impl Position {
    fn apply_range(&mut self, range: &SourceRange, appended: Millis) -> Option<(GapCause, Millis)> {
        let is_ahead = range.from > self.next_offset;
        let gap = match range.start {
            RangeStart::Committed => None,
            RangeStart::Continued => is_ahead.then_some((GapCause::JournalLoss, appended)),
            RangeStart::Discontinuous { cause: GapCause::SourceReset, timestamp } => {
                (timestamp != self.reset_at).then_some((GapCause::SourceReset, timestamp))
            }
            RangeStart::Discontinuous { cause, timestamp } if is_ahead => Some((cause, timestamp)),
            // Kafka deletes a topic's commits with it. After expired commits, offset 0 would be the same record as before.
            RangeStart::Discontinuous { timestamp, .. } => {
                let is_newer = timestamp > self.first_timestamp.unwrap_or(self.advanced_at);
                (range.from == 0 && self.next_offset > 0 && is_newer).then_some((GapCause::SourceReset, timestamp))
            }
        };
        if let Some((GapCause::SourceReset, reset_at)) = gap {
            *self = Self { reset_at, ..Self::default() };
        }
        if range.to > self.next_offset {
            (self.next_offset, self.advanced_at) = (range.to, appended);
            if let (0, RangeStart::Discontinuous { cause, timestamp }) = (range.from, range.start)
                && cause != GapCause::SourceReset
            {
                self.first_timestamp = Some(timestamp);
            }
        }
        gap
    }
}
