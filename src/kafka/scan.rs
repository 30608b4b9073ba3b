//! Reads given runs of offsets to their ends, outside any group. These calls block.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use rdkafka::ClientConfig;

use super::GroupConsumer;
use super::fetch::Fetched;
use crate::port::{Consumer, Extent, Partition, Record};

const POLL: usize = 1_000;
const NAP: Duration = Duration::from_millis(20);
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);

pub type Runs = BTreeMap<Partition, Range<i64>>;

pub struct Scan {
    consumer: GroupConsumer,
    open: Runs,
    moved: Instant,
}

impl Scan {
    /// Make it on the thread that will use it. The config must name a group, which is neither joined nor changed.
    pub fn new(config: &ClientConfig, mut runs: Runs) -> anyhow::Result<Self> {
        runs.retain(|_, run| !run.is_empty());
        let consumer = GroupConsumer::alone(config, runs.iter().map(|(partition, run)| (partition, run.start)))?;
        Ok(Self { consumer, open: runs, moved: Instant::now() })
    }

    /// Visits the next records, a run from one partition at a time. Says whether there may be more.
    pub fn next(
        &mut self,
        mut visit: impl FnMut(&Partition, &[Fetched]) -> anyhow::Result<()>,
    ) -> anyhow::Result<bool> {
        self.consumer.event()?;
        let (mut result, asked) = (Ok(()), Instant::now());
        let polled = self.consumer.poll(POLL, |partition, records| {
            let Some(run) = self.open.get(partition).filter(|_| result.is_ok()) else { return };
            let wanted = &records[..records.partition_point(|record| record.offset() < run.end)];
            if !wanted.is_empty() {
                result = visit(partition, wanted);
                self.moved = Instant::now();
            }
        });
        result?;
        let (before, consumer, mut corrupt) = (self.open.len(), &self.consumer, None);
        // The position also passes the transaction markers, which no record shows.
        let is_over = |partition: &Partition, run: &mut Range<i64>| {
            let extent = consumer.extent(partition);
            corrupt = corrupt
                .take()
                .or(extent.corrupt.filter(|offset| *offset < run.end).map(|offset| (partition.clone(), offset)));
            extent.position.max(extent.first) >= Some(run.end)
        };
        for (partition, _) in self.open.extract_if(.., is_over) {
            consumer.pause(&partition)?;
        }
        if let Some((partition, offset)) = corrupt {
            bail!(
                "the batch at offset {offset} of {partition} is corrupt: make a healthy replica the partition's leader, or delete the records up to the next batch"
            );
        }
        if let Some(partition) = self.open.keys().next().filter(|_| self.open.len() == before) {
            ensure!(
                asked.saturating_duration_since(self.moved) < GIVE_UP_AFTER,
                "Kafka has given no record of {partition} for a minute: run `freshet check`"
            );
            if polled == 0 {
                std::thread::park_timeout(NAP);
            }
        }
        Ok(!self.open.is_empty())
    }

    /// Stops reading `partition` before the end of its range.
    pub fn close_partition(&mut self, partition: &Partition) -> anyhow::Result<()> {
        Ok(self.open.remove(partition).map_or(Ok(()), |_| self.consumer.pause(partition))?)
    }

    pub fn extent(&self, partition: &Partition) -> Extent {
        self.consumer.extent(partition)
    }

    pub fn finish(mut self, mut visit: impl FnMut(&Partition, &[Fetched]) -> anyhow::Result<()>) -> anyhow::Result<()> {
        while self.next(&mut visit)? {}
        Ok(())
    }
}
