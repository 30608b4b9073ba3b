//! Appends records to the journal from outside the workers' loops. These calls block.

use std::time::Duration;

use anyhow::{Context, ensure};

use crate::clock::now;
use crate::config::Plan;
use crate::ingest::Bounds;
use crate::kafka::{JournalProducer, Stamps};
use crate::port::Outgoing;
use crate::stage::Outbox;
use crate::time::{Millis, SECOND};

const DELIVERY_TIMEOUT: Millis = 60 * SECOND;
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(2);

pub struct JournalAppender {
    topic: String,
    shards: u32,
    outbox: Outbox<JournalProducer>,
    /// Records that the journal has not acknowledged.
    pending_count: usize,
}

impl JournalAppender {
    pub fn new(plan: &Plan) -> anyhow::Result<Self> {
        let outbox = Outbox::new(JournalProducer::new(plan, Stamps::Broker)?, plan.shards);
        Ok(Self { topic: plan.names.journal.clone(), shards: plan.shards, outbox, pending_count: 0 })
    }

    /// By the broker's clock, so that a wrong one here drops no event.
    pub fn read_clock(&mut self) -> anyhow::Result<Bounds> {
        self.wait_until(|_| true)
    }

    pub fn append(&mut self, shard: u32, bytes: Vec<u8>) -> anyhow::Result<()> {
        self.wait_until(|appender| !appender.outbox.is_full())?;
        self.pending_count += 1;
        self.outbox.send(Outgoing::Journal { shard, bytes }, Some(Default::default()), now());
        Ok(())
    }

    pub fn append_to_all(&mut self, record: &[u8]) -> anyhow::Result<()> {
        (0..self.shards).try_for_each(|shard| self.append(shard, record.into()))
    }

    /// Returns once the journal has every record that was appended.
    pub fn flush(&mut self) -> anyhow::Result<()> {
        self.wait_until(|appender| appender.pending_count == 0).map(drop)
    }

    fn wait_until(&mut self, is_met: impl Fn(&Self) -> bool) -> anyhow::Result<Bounds> {
        let mut last_delivery_time = now().steady;
        loop {
            let acknowledge = |_| (self.pending_count, last_delivery_time) = (self.pending_count - 1, now().steady);
            let reading =
                self.outbox.poll(now(), acknowledge).with_context(|| format!("cannot write to `{}`", self.topic))?;
            if let Some(reading) = reading.filter(|_| is_met(self)) {
                return Ok(reading.ingest);
            }
            ensure!(
                now().steady - last_delivery_time < DELIVERY_TIMEOUT,
                "the journal `{}` has taken no record for a minute: run `freshet check`, and then this command \
                 again; what is sent twice counts once",
                self.topic
            );
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}
