//! An archiver that runs until it is stopped, as a member of the archive's group.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, ensure};
use metrics::{counter, gauge};
use tokio::sync::watch;

use super::progress::WatermarkClient;
use super::{Archiver, Overtaken, require_topics};
use crate::archive::commits::Advance;
use crate::archive::group_of;
use crate::clock::now;
use crate::kafka::{GroupConsumer, Inspector, Rotation, TopicError};
use crate::port::{Committed, Consumer, Extent, GroupEvent, Partition};
use crate::stage::lost_counter;
use crate::time::{Every, MINUTE, Millis, SECOND};

const NAP: Duration = Duration::from_millis(20);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
/// The others land their batches first.
const JOIN_WITHIN: Millis = 2 * MINUTE;

/// For each assigned partition, the oldest watermarks that the consumer has not reached, and their time.
type PendingWatermarks = BTreeMap<Partition, (Range<i64>, Millis)>;

impl Archiver {
    /// Shares the partitions with the archive's other archivers. After a failure it begins again where the archive ends.
    pub fn serve(mut self, is_stopping: &AtomicBool) {
        let failures = counter!("freshet_archive_failures_total");
        failures.increment(0);
        while !is_stopping.load(Ordering::Relaxed) {
            self.forget();
            match self.follow(is_stopping) {
                Ok(()) => {}
                Err(error) if error.is::<Overtaken>() => tracing::info!("{error}; reading on from there"),
                Err(error) => {
                    failures.increment(1);
                    tracing::warn!("{error:#}; trying again from where the archive ends");
                    std::thread::sleep(PAUSE_AFTER_FAILURE);
                }
            }
        }
    }

    fn follow(&mut self, is_stopping: &AtomicBool) -> anyhow::Result<()> {
        let (plan, began) = (Arc::clone(&self.plan), now().steady);
        let (mut rotation, inspector) = (Rotation::new(&plan), Inspector::new(&plan)?);
        let topics = inspector.source_topics(&plan).map_err(TopicError::from)?;
        // The other topics are archived meanwhile.
        if let Err(error) = require_topics(&topics, &inspector.held(&topics)?) {
            tracing::warn!("{error}");
        }
        let (mut has_joined, topics) = (topics.is_empty(), watch::Sender::new(topics));
        let (mut consumer, mut review) =
            (GroupConsumer::follow(&self.settings(), topics.subscribe())?, Every::new(SECOND));
        let (watermark_client, mut pending_watermarks) = (WatermarkClient::new(&plan)?, PendingWatermarks::new());
        let (watermark_period, mut next_watermark_ms) = ((self.options.every / 4).clamp(SECOND, MINUTE), began);
        while !is_stopping.load(Ordering::Relaxed) {
            has_joined |= self.follow_group(&mut consumer)?;
            let (most, mut taken) = (self.plan.kafka.max_poll_records, Ok(()));
            let polled = consumer.poll(most, |partition, records| {
                if taken.is_ok() {
                    taken = self.take(partition, records);
                }
            });
            taken?;
            self.report_gaps(|partition| consumer.extent(partition).first);
            let is_old = now().steady - self.batch_start_ms >= self.options.every;
            if !self.bases.is_empty() && now().steady >= next_watermark_ms {
                if self.refresh_watermarks(&watermark_client, &mut pending_watermarks) {
                    break;
                }
                // Measured from the response, so that requests which time out leave time for polling.
                next_watermark_ms = now().steady + watermark_period;
            }
            if is_old || polled < most || self.batch.is_full(self.options.size) {
                self.complete_watermarks(&consumer, &mut pending_watermarks);
            }
            if is_old || self.batch.is_full(self.options.size) {
                self.land_and_commit(&mut consumer)?;
            }
            if review.is_due(now().steady) {
                watermark_client.0.serve_log();
                self.review(&consumer, &inspector, &topics);
                let group = group_of(&plan, self.commits.archive());
                ensure!(
                    has_joined || now().steady - began < JOIN_WITHIN,
                    "cannot join the group `{group}`: grant what `freshet check --acls` prints"
                );
                if rotation.is_due() {
                    break;
                }
            }
            if polled < most {
                std::thread::sleep(NAP);
            }
        }
        self.land_and_commit(&mut consumer)
    }

    /// Returns whether a partition was truncated. The consumer's position is then invalid, so it must be recreated.
    fn refresh_watermarks(&mut self, client: &WatermarkClient, pending: &mut PendingWatermarks) -> bool {
        let watermarks = match client.fetch_watermarks(&self.plan) {
            Ok(watermarks) => watermarks,
            Err(error) => {
                tracing::warn!(%error, "cannot fetch the high watermarks, so the archive's coverage does not advance");
                return false;
            }
        };
        self.record_partition_counts(&watermarks);
        let mut is_truncated = false;
        for (partition, offsets) in watermarks.offsets {
            if !self.bases.contains_key(&partition) {
                continue;
            }
            if self.get_next_offset(&partition) > Some(offsets.end) {
                self.record_truncation(&partition);
                self.set_next_offset(&partition, offsets.start);
                is_truncated = true;
            } else if pending.get(&partition).is_none_or(|(earlier, _)| earlier.end > offsets.end) {
                pending.insert(partition, (offsets, watermarks.time_ms));
            }
        }
        is_truncated
    }

    /// Advances the coverage of each partition whose pending high watermark the consumer has reached.
    fn complete_watermarks(&mut self, consumer: &GroupConsumer, pending: &mut PendingWatermarks) {
        pending.retain(|partition, (offsets, time_ms)| {
            if !self.bases.contains_key(partition) {
                return false;
            }
            let extent = consumer.extent(partition);
            let position = extent.position.max(self.get_next_offset(partition)).max(Some(offsets.start));
            if position < Some(offsets.end) {
                return true;
            }
            self.skip_to_end(partition, offsets.end);
            self.report_gaps(|_| extent.first.max(Some(offsets.start)));
            self.coverage.get_topic_mut(&partition.topic).record_end(partition.number, *time_ms);
            false
        });
    }

    /// Says whether the group has answered with an assignment, if only an empty one.
    fn follow_group(&mut self, consumer: &mut GroupConsumer) -> anyhow::Result<bool> {
        let mut was_assigned = false;
        loop {
            let mut caught_up = None;
            let event = consumer.event_starting(|partition, _| {
                caught_up.get_or_insert_with(|| self.runtime.block_on(self.commits.catch_up()));
                self.commits.position(partition).next
            })?;
            caught_up.transpose().context("cannot read the archive's commits")?;
            match event {
                None => return Ok(was_assigned),
                Some(GroupEvent::Committed { .. }) => {}
                Some(GroupEvent::Assigned(partitions)) => {
                    tracing::info!(partitions = partitions.len(), "was assigned source partitions");
                    was_assigned = true;
                    for (partition, _) in partitions {
                        lost_counter(&partition.topic).increment(0);
                        self.bases.insert(partition.clone(), self.commits.position(&partition));
                    }
                }
                Some(GroupEvent::Revoked { partitions, .. }) => {
                    self.land_and_commit(consumer)?;
                    self.bases.retain(|partition, _| !partitions.contains(partition));
                    consumer.release();
                }
            }
        }
    }

    fn review(&self, consumer: &GroupConsumer, inspector: &Inspector, topics: &watch::Sender<Vec<String>>) {
        inspector.serve_log();
        if let Some(matched) = inspector.source_topics(&self.plan).ok().filter(|new| *new != *topics.borrow()) {
            topics.send_replace(matched);
        }
        let unread = |extent: Extent| Some((extent.end? - extent.position?).max(0));
        let lag: i64 = self.bases.keys().filter_map(|partition| unread(consumer.extent(partition))).sum();
        gauge!("freshet_archive_unread_records").set(lag as f64);
        gauge!("freshet_archive_held_records").set(self.batch_record_count as f64);
    }

    /// The group's offsets are only for tools that show lag.
    fn land_and_commit(&mut self, consumer: &mut GroupConsumer) -> anyhow::Result<()> {
        let committed = |advance: Advance| Committed { offset: advance.to, metadata: String::new() };
        let commits: Vec<_> =
            self.land()?.into_iter().map(|(partition, advance)| (partition, committed(advance))).collect();
        if !commits.is_empty() {
            consumer.commit(&commits);
        }
        Ok(())
    }
}
