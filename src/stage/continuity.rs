//! Tracks whether the records that ingest reads from a source partition follow each other without a gap.

use std::ops::Range;

use super::source_commit::{RecordFingerprint, SourceCommit};
use crate::journal::{GapCause, RangeStart};
use crate::port::{Committed, Extent, Record};
use crate::time::Millis;

pub(crate) struct Continuity {
    /// The offset after the last one read. Without a commit, it is unknown until the broker responds.
    next_offset: Option<i64>,
    /// The first offset that the journal has no acknowledged account of, and what precedes it. Unknown until a record
    /// has been read or the partition is known to have none, unless a worker's commit says.
    range_start: Option<(i64, RangeStart)>,
    /// Increases at each discontinuity, so that the acknowledgement of an earlier range does not hide it.
    generation: u64,
    /// The commit that reading began from. It is the default after a reset.
    commit: (i64, SourceCommit),
    last_record: Option<RecordFingerprint>,
    /// False until the commit's last record has been fetched again, or is known to be deleted.
    is_verified: bool,
    /// Skipped offsets that are not classified yet, each with the timestamp of the record after them.
    skipped: Vec<(Range<i64>, Option<Millis>)>,
    /// The partition was recreated or truncated. Records are dropped until [`Self::reset`].
    pub needs_reset: bool,
    /// The time of a reset whose account is not acknowledged yet.
    reset_at: Option<Millis>,
}

impl Continuity {
    pub fn new(committed: Option<&Committed>) -> Self {
        let (next_offset, commit) =
            committed.map(|committed| (committed.offset, SourceCommit::from_committed(committed))).unzip();
        let commit = commit.unwrap_or_default();
        let start = if commit.is_accounted_for() { RangeStart::Continued } else { RangeStart::Committed };
        Self {
            next_offset,
            range_start: next_offset
                .filter(|offset| *offset > 0 && commit.is_from_worker())
                .map(|offset| (offset, start)),
            generation: 0,
            commit: (next_offset.unwrap_or(0), commit),
            last_record: commit.last_record,
            is_verified: commit.last_record.is_none(),
            skipped: Vec::new(),
            needs_reset: false,
            reset_at: None,
        }
    }

    pub fn next_offset(&self) -> Option<i64> {
        self.next_offset
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn last_record(&self) -> Option<RecordFingerprint> {
        self.last_record
    }

    /// `None` while it is unknown whether records are missing.
    pub fn get_range_start(&self) -> Option<(i64, RangeStart)> {
        self.range_start.filter(|_| self.is_verified && !self.needs_reset)
    }

    /// Takes a run of polled records and returns those to process. If [`Self::has_unclassified_gaps`] afterwards, call
    /// [`Self::classify_gaps`] before anything else.
    #[inline]
    pub fn accept_records<'r, R: Record>(&mut self, mut records: &'r [R]) -> &'r [R] {
        if !std::mem::replace(&mut self.is_verified, true)
            && records.first().map(RecordFingerprint::from_record) == self.last_record
        {
            records = &records[1..];
        }
        let (Some(first), Some(last), false) = (records.first(), records.last(), self.needs_reset) else { return &[] };
        let is_contiguous =
            self.next_offset == Some(first.offset()) && last.offset() - first.offset() < records.len() as i64;
        if is_contiguous && last.offset() >= first.offset() && self.range_start.is_some() && first.offset() > 0 {
            self.next_offset = Some(last.offset() + 1);
        } else {
            records = &records[..records.iter().take_while(|record| self.accept_record(*record)).count()];
        }
        self.last_record = records.last().map(RecordFingerprint::from_record).or(self.last_record);
        records
    }

    fn accept_record(&mut self, record: &impl Record) -> bool {
        let expected_offset = self.next_offset.unwrap_or(0);
        self.needs_reset = record.offset() < expected_offset;
        if expected_offset == 0 {
            // The journal identifies the topic by the timestamp of its first record.
            self.range_start = None;
        }
        if record.offset() > expected_offset || (self.range_start.is_none() && self.skipped.is_empty()) {
            self.skipped.push((expected_offset..record.offset(), record.timestamp()));
        }
        self.next_offset = Some(expected_offset.max(record.offset() + 1));
        !self.needs_reset
    }

    pub fn has_unclassified_gaps(&self) -> bool {
        !self.skipped.is_empty()
    }

    /// Distinguishes lost records from transaction markers and compaction. Returns how many were lost after a commit or
    /// a record that was read. The broker's time is at most `now`.
    pub fn classify_gaps(&mut self, extent: Extent, now: Millis) -> i64 {
        let mut lost_count = 0;
        for (offsets, timestamp) in std::mem::take(&mut self.skipped) {
            let missing_count = extent.count_missing(offsets.clone());
            let from = if missing_count > 0 { offsets.end } else { offsets.start };
            let timestamp =
                if from == 0 { timestamp.unwrap_or(0) } else { timestamp.map_or(now, |time| time.min(now)) };
            let (cause, timestamp) = match (self.reset_at, self.commit.1.skipped_until) {
                _ if missing_count == 0 && self.range_start.is_some() => continue,
                (Some(reset_at), _) => (GapCause::SourceReset, reset_at),
                _ if missing_count > 0 => (GapCause::SourceLoss, timestamp),
                (_, Some(skipped_until)) if from > 0 && from == self.commit.0 => {
                    (GapCause::SourceSkipped, skipped_until)
                }
                _ if extent.first >= Some(from) => (GapCause::SourceLoss, timestamp),
                _ => (GapCause::SourceSkipped, timestamp),
            };
            lost_count += if offsets.start > 0 { missing_count } else { 0 };
            self.range_start = Some((from, RangeStart::Discontinuous { cause, timestamp }));
            self.generation += 1;
        }
        lost_count
    }

    /// With nothing left to poll: advances past transaction markers and deleted records. Returns how many were deleted.
    pub fn advance_to_position(&mut self, extent: Extent) -> i64 {
        let Some(next_offset) = self.next_offset else { return 0 };
        let position = extent.position.filter(|position| Some(*position) <= extent.end);
        self.is_verified |= extent.first.max(position) > self.last_record.map(|last| last.offset);
        let deleted_count = extent.first.map_or(0, |first| (first - next_offset).max(0));
        if deleted_count > 0 {
            (self.next_offset, self.range_start) = (extent.first, None);
        } else if self.range_start.is_some() {
            self.next_offset = self.next_offset.max(position);
        }
        deleted_count
    }

    /// Takes an end offset that was requested after reading began, at the broker's time `time` or later. The broker's
    /// time is at most `now`.
    pub fn apply_end_offset(&mut self, end_offset: i64, extent: Extent, time: Millis, now: Millis) {
        let next_offset = self.next_offset.unwrap_or(0);
        let position = [extent.first, extent.position]
            .into_iter()
            .flatten()
            .filter(|offset| *offset <= end_offset)
            .fold(next_offset, i64::max);
        if self.range_start.is_none() && position >= end_offset {
            self.skipped.push((next_offset..position, Some(if position == 0 { time } else { now })));
            self.next_offset = Some(position);
            self.classify_gaps(extent, now);
        }
    }

    /// Call it when the consumer has been rewound to the partition's beginning. The broker's time is at most `now`.
    pub fn reset(&mut self, now: Millis) {
        *self = Self { generation: self.generation + 1, reset_at: Some(now), ..Self::new(None) };
    }

    /// Every shard has an account that reaches `offset`, from when [`Self::generation`] was `generation`.
    pub fn acknowledge(&mut self, generation: u64, offset: i64) {
        if generation == self.generation && self.range_start.is_some() && offset > 0 {
            (self.range_start, self.reset_at) = (Some((offset, RangeStart::Continued)), None);
        }
    }
}
