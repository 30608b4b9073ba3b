//! A loop's producer, with what its deliveries tell: how much is unacknowledged, and the broker's time.

use super::Hindrance;
use super::clock::{BrokerClock, Reading};
use crate::journal;
use crate::ledger::Generation;
use crate::port::{Outgoing, Producer, Ticket};
use crate::time::{Every, Millis, Now, SECOND};

/// With this much unacknowledged, ingest stops reading.
const MOST_BYTES: usize = 8 << 20;
const TICK: Millis = 10 * SECOND;
const STALLED_AFTER: Millis = 5 * SECOND;

pub(crate) struct Outbox<P> {
    producer: P,
    shards: u32,
    unacknowledged: usize,
    /// When a delivery last came, or nothing was owed.
    moved: Millis,
    clock: BrokerClock,
    tick: Every,
    /// While the clock is in doubt.
    early_tick: Every,
    ticks: u32,
}

impl<P: Producer> Outbox<P> {
    pub fn new(producer: P, shards: u32) -> Self {
        Self {
            producer,
            shards,
            unacknowledged: 0,
            moved: 0,
            clock: BrokerClock::default(),
            tick: Every::new(TICK),
            early_tick: Every::new(SECOND),
            ticks: 0,
        }
    }

    pub fn send(&mut self, record: Outgoing, generation: Option<Generation>, now: Now) {
        let bytes = match &record {
            Outgoing::Journal { bytes, .. } => bytes.len() + 256,
            Outgoing::DeadLetter(letter) => letter.bytes(),
        };
        self.unacknowledged += bytes;
        self.producer.send(record, Ticket { generation, sent: now.steady, bytes });
    }

    /// A copy for each shard, with a generation for each.
    pub fn send_to_all(&mut self, record: &[u8], mut generation: impl FnMut() -> Option<Generation>, now: Now) {
        (0..self.shards)
            .for_each(|shard| self.send(Outgoing::Journal { shard, bytes: record.into() }, generation(), now));
    }

    /// Takes in the deliveries, and reads the clock. There is no reading until the first delivery.
    pub fn poll(&mut self, now: Now, mut settle: impl FnMut(Generation)) -> anyhow::Result<Option<Reading>> {
        if self.unacknowledged == 0 {
            self.moved = now.steady;
        }
        while let Some(delivery) = self.producer.delivered()? {
            (self.unacknowledged, self.moved) = (self.unacknowledged - delivery.ticket.bytes, now.steady);
            delivery.ticket.generation.map(&mut settle);
            if let Some(appended) = delivery.appended {
                self.clock.observe(appended, delivery.ticket.sent, now.steady);
            }
        }
        if self.unacknowledged == 0 && !self.clock.is_sure(now) && self.early_tick.is_due(now.steady) {
            self.tick.hasten();
        }
        if self.tick.is_due(now.steady) && !self.is_full() {
            // Shard after shard, so that one without a leader does not stop the clock.
            self.ticks = (self.ticks + 1) % self.shards;
            self.send(Outgoing::Journal { shard: self.ticks, bytes: journal::tick() }, None, now);
        }
        Ok(self.clock.read(now))
    }

    pub fn is_empty(&self) -> bool {
        self.unacknowledged == 0
    }

    pub fn is_full(&self) -> bool {
        self.unacknowledged >= MOST_BYTES
    }

    pub fn hindrance(&self, now: Now) -> Option<Hindrance> {
        match self.clock.read(now) {
            None => Some(Hindrance::NoBrokerTime),
            Some(Reading { error: Some(ahead_by), .. }) => Some(Hindrance::Clock { ahead_by }),
            Some(_) => (now.steady - self.moved > STALLED_AFTER).then_some(Hindrance::Journal),
        }
    }
}
