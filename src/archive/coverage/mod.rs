//! The part of a commit that determines the range of event times for which the archive has every event.
//!
//! An archiver accumulates a [`SourceCoverage`] with each batch, and the batch's commit merges it into the previous one.

mod file_counts;
mod read;
mod without_raw;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::time::Millis;
use file_counts::FileCounts;
pub use read::{ArchiveCoverage, read_coverage};
pub(super) use without_raw::{FieldMapping, RowsWithoutRaw};

/// Per topic.
const MAX_FIELD_MAPPINGS: usize = 8;

/// A release that does not record coverage drops this from its commits, so it always describes consecutive commits.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Coverage {
    /// The files of earlier commits are not in `file_counts`.
    first_commit: u64,
    file_counts: FileCounts,
    pub sources: SourceCoverage,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
pub(super) struct SourceCoverage {
    pub topics: BTreeMap<String, TopicCoverage>,
    /// For each topic pattern, the latest time at which all matching topics were added to `topics`.
    pub patterns: BTreeMap<String, Millis>,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
pub(super) struct TopicCoverage {
    /// Records before this time may be missing from some partition.
    pub start: Millis,
    /// The partition count at `listed_at`. It is 0 for a deleted topic.
    pub partition_count: i32,
    pub listed_at: Millis,
    /// By partition: every record that was appended before this time is committed.
    pub ends: BTreeMap<i32, Millis>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub without_raw: Vec<RowsWithoutRaw>,
}

impl Coverage {
    /// `archived_topics` have records in commits without coverage, so they may have gaps until `now_ms`.
    pub fn new<'t>(first_commit: u64, archived_topics: impl Iterator<Item = &'t String>, now_ms: Millis) -> Self {
        let mut sources = SourceCoverage::default();
        archived_topics.for_each(|topic| sources.get_topic_mut(topic).record_gap(now_ms));
        Self { first_commit, file_counts: FileCounts::default(), sources }
    }

    /// `file_hours` has the start of the hour of each file of the commit.
    pub fn add_commit(&mut self, update: &SourceCoverage, file_hours: impl Iterator<Item = Millis>) {
        self.file_counts.add_files(file_hours);
        for (name, topic) in &update.topics {
            self.sources.get_topic_mut(name).merge_update(topic);
        }
        for (pattern, listed_at) in &update.patterns {
            raise_to(self.sources.patterns.entry(pattern.clone()).or_default(), *listed_at);
        }
    }
}

impl SourceCoverage {
    pub fn get_topic_mut(&mut self, name: &str) -> &mut TopicCoverage {
        self.topics.entry(name.to_owned()).or_default()
    }
}

impl TopicCoverage {
    /// Records up to and including `time_ms` may be missing.
    pub fn record_gap(&mut self, time_ms: Millis) {
        raise_to(&mut self.start, time_ms.saturating_add(1));
    }

    pub fn record_end(&mut self, partition_number: i32, time_ms: Millis) {
        raise_to(self.ends.entry(partition_number).or_default(), time_ms);
    }

    /// A partition disappears, or appears a second time, only if the topic was deleted.
    pub fn record_partition_count(&mut self, partition_count: i32, listed_at: Millis) {
        if listed_at <= self.listed_at {
            return;
        }
        let has_reappeared = partition_count > self.partition_count && self.ends.contains_key(&self.partition_count);
        if partition_count < self.partition_count || has_reappeared {
            self.record_gap(listed_at);
        }
        (self.partition_count, self.listed_at) = (partition_count, listed_at);
    }

    /// Past [`MAX_FIELD_MAPPINGS`], the rows of the oldest mapping count as missing.
    pub fn record_rows_without_raw(&mut self, rows: &RowsWithoutRaw) {
        match self.without_raw.iter_mut().find(|existing| existing.mapping == rows.mapping) {
            Some(existing) => {
                existing.event_types.extend(rows.event_types.iter().cloned());
                raise_to(&mut existing.max_time, rows.max_time);
            }
            None => self.without_raw.push(rows.clone()),
        }
        self.without_raw.sort_by_key(|rows| rows.max_time);
        if self.without_raw.len() > MAX_FIELD_MAPPINGS {
            let evicted = self.without_raw.remove(0);
            self.record_gap(evicted.max_time);
        }
    }

    fn merge_update(&mut self, update: &Self) {
        raise_to(&mut self.start, update.start);
        self.record_partition_count(update.partition_count, update.listed_at);
        update.ends.iter().for_each(|(number, end)| self.record_end(*number, *end));
        update.without_raw.iter().for_each(|rows| self.record_rows_without_raw(rows));
    }
}

fn raise_to(time_ms: &mut Millis, min_time_ms: Millis) {
    *time_ms = min_time_ms.max(*time_ms);
}

#[cfg(test)]
mod tests;
