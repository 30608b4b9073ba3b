//! Compares the offsets that an archiver has read with those in Kafka, and records the result as coverage.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rdkafka::consumer::Consumer;

use super::Archiver;
use crate::archive::commits::Advance;
use crate::clock::now;
use crate::config::{Plan, Side};
use crate::kafka::{Inspector, Runs, TopicError, looking};
use crate::port::{Extent, Partition};
use crate::stage::lost_counter;
use crate::time::Millis;

const METADATA_TIMEOUT: Duration = Duration::from_secs(5);

/// The log start offset and high watermark of every source partition, requested after `time_ms`.
pub(super) struct Watermarks {
    pub time_ms: Millis,
    pub offsets: Runs,
}

/// Unlike a `read_committed` client's end offsets, this client's include open transactions and what follows them.
pub(super) struct WatermarkClient(pub Inspector);

/// Offsets for which the consumer returned no record: transaction markers, aborted records or deleted records.
pub(super) struct OffsetGap {
    pub partition: Partition,
    /// `None` if nothing of the partition was archived before.
    pub start: Option<i64>,
    pub end: i64,
    /// The Kafka timestamp of the record at `end`, if there is one.
    pub next_timestamp: Option<Millis>,
}

impl WatermarkClient {
    pub fn new(plan: &Plan) -> anyhow::Result<Self> {
        Inspector::with(looking(plan, Side::Source).set("isolation.level", "read_uncommitted")).map(Self)
    }

    pub fn fetch_watermarks(&self, plan: &Plan) -> Result<Watermarks, TopicError> {
        let time_ms = now().wall;
        let mut topics: BTreeSet<_> = plan.source_topics().map(String::from).collect();
        // `Inspector::source_topics` is cached, so it can omit a topic that was created before `time_ms`.
        if plan.has_topic_patterns() {
            let metadata = self.0.0.fetch_metadata(None, METADATA_TIMEOUT)?;
            let names = metadata.topics().iter().map(|topic| topic.name());
            topics.extend(names.filter(|name| plan.source_of(name).is_some()).map(String::from));
        }
        Ok(Watermarks { time_ms, offsets: self.0.held(topics)? })
    }
}

impl Archiver {
    /// The offset after what is committed or in the batch.
    pub(super) fn get_next_offset(&self, partition: &Partition) -> Option<i64> {
        self.advances.get(partition).map(|advance| advance.to).or_else(|| self.bases.get(partition)?.next)
    }

    pub(super) fn set_next_offset(&mut self, partition: &Partition, offset: i64) {
        if let Some(&from) = self.bases.get(partition) {
            self.advances.insert(partition.clone(), Advance { from, to: offset });
        }
    }

    /// Includes the partitions of other archivers, so that one which nobody reports on prevents coverage.
    pub(super) fn record_partition_counts(&mut self, watermarks: &Watermarks) {
        let known_topics = self.commits.list_covered_topics().filter(|name| self.plan.source_of(name).is_some());
        let mut counts: BTreeMap<_, _> = known_topics.map(|name| (name, 0)).collect();
        // Partitions are sorted, so the last of each topic wins.
        counts.extend(watermarks.offsets.keys().map(|partition| (&*partition.topic, partition.number + 1)));
        for (name, count) in counts {
            self.coverage.get_topic_mut(name).record_partition_count(count, watermarks.time_ms);
        }
        let patterns = self.plan.sources.iter().flat_map(|source| &source.patterns);
        self.coverage.patterns.extend(patterns.map(|pattern| (pattern.as_str().into(), watermarks.time_ms)));
    }

    pub(super) fn record_truncation(&mut self, partition: &Partition) {
        tracing::error!(%partition, "the topic was recreated or truncated: archiving it from its log start offset");
        self.coverage.get_topic_mut(&partition.topic).record_gap(now().wall);
    }

    /// Call this once the consumer has returned every record below `end`, and then call `report_gaps`.
    /// The position moves past trailing markers and deleted records, so that they are not detected as a gap again.
    pub(super) fn skip_to_end(&mut self, partition: &Partition, end: i64) {
        let start = self.get_next_offset(partition);
        if start.unwrap_or(0) < end {
            self.gaps.push(OffsetGap { partition: partition.clone(), start, end, next_timestamp: None });
            self.set_next_offset(partition, end);
        }
    }

    /// `get_log_start` returns a partition's log start offset as of the read, or later.
    pub(super) fn report_gaps(&mut self, get_log_start: impl Fn(&Partition) -> Option<i64>) {
        for OffsetGap { partition, start, end, next_timestamp } in self.gaps.drain(..) {
            let first = get_log_start(&partition);
            let records = Extent { first, ..Extent::default() }.count_missing(start.unwrap_or(0)..end);
            if records > 0 || first.is_none() {
                let now_ms = now().wall;
                self.coverage.get_topic_mut(&partition.topic).record_gap(next_timestamp.unwrap_or(now_ms).min(now_ms));
            }
            if records > 0 && start.is_some() {
                lost_counter(&partition.topic).increment(records as u64);
                tracing::error!(%partition, records, "records were deleted before they were archived: raise the topic's retention");
            }
        }
    }
}
