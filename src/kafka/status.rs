//! The status topic, through which workers report to the monitor, and a monitor to its successor.
//!
//! Features do not depend on it: a record that cannot be delivered soon is dropped.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::DeliveryResult;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer, ProducerContext};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::context::logs_as_usual;
use super::offsets::REQUEST_TIMEOUT;
use super::{Inspector, Role, settings};
use crate::config::{Plan, Side};
use crate::lag::report::{Point, Report, decode, encode};
use crate::time::Millis;

/// Each has a partition, so that a monitor can read an hour of points without an hour of reports.
const REPORTS: i32 = 0;
const POINTS: i32 = 1;
pub(super) const PARTITIONS: u32 = 2;

pub struct StatusWriter {
    producer: BaseProducer<Complaints>,
    topic: String,
}

/// Logs the first failure of a run of them.
#[derive(Default)]
struct Complaints {
    is_failing: AtomicBool,
}

logs_as_usual!(Complaints);

impl Complaints {
    fn note(&self, failure: Option<&KafkaError>) {
        if let (false, Some(error)) = (self.is_failing.swap(failure.is_some(), Ordering::Relaxed), failure) {
            tracing::warn!(%error, "cannot write to the status topic, which autoscaling needs: `freshet check` says why");
        }
    }
}

impl ProducerContext for Complaints {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        self.note(result.as_ref().err().map(|(error, _)| error));
    }
}

impl StatusWriter {
    pub fn new(plan: &Plan) -> anyhow::Result<Self> {
        let mut config = settings(plan, Role::Producer(Side::Own));
        config.remove("delivery.timeout.ms").set("message.timeout.ms", "5000");
        config.remove("queue.buffering.max.ms").set("linger.ms", "0").set("enable.idempotence", "false");
        Ok(Self { producer: super::client(&config, Complaints::default())?, topic: plan.names.status.clone() })
    }

    pub fn report(&self, report: &Report) {
        self.send(REPORTS, &encode(report));
    }

    pub fn point(&self, point: &Point) {
        self.send(POINTS, &encode(point));
    }

    fn send(&self, partition: i32, bytes: &[u8]) {
        self.is_delivered();
        if let Err((error, _)) =
            self.producer.send(BaseRecord::<(), _>::to(&self.topic).partition(partition).payload(bytes))
        {
            self.producer.context().note(Some(&error));
        }
    }

    /// Whether all that was sent has been answered.
    pub fn is_delivered(&self) -> bool {
        (0..self.producer.in_flight_count()).for_each(|_| self.producer.poll(Duration::ZERO));
        self.producer.in_flight_count() == 0
    }
}

/// Its calls block.
pub struct StatusReader {
    inspector: Inspector,
    topic: String,
}

impl StatusReader {
    pub fn new(plan: &Plan) -> anyhow::Result<Self> {
        let mut config = super::looking(plan, Side::Own);
        config.set("enable.partition.eof", "true");
        config.set("fetch.min.bytes", "1").set("fetch.wait.max.ms", "100");
        Ok(Self { inspector: Inspector::with(&config)?, topic: plan.names.status.clone() })
    }

    pub fn exists(&self) -> KafkaResult<bool> {
        Ok(self.inspector.partitions_of([&self.topic], Offset::Invalid)?.count() >= PARTITIONS as usize)
    }

    /// Those written since a time. If there are none, the last one before it.
    pub fn points(&self, since: Millis) -> KafkaResult<Vec<Point>> {
        Ok(self.replay(POINTS, since)?.iter().filter_map(|(_, bytes)| decode(bytes)).collect())
    }

    /// Those written since a time, each with its own. [`Self::new_reports`] goes on from there.
    pub fn reports(&self, since: Millis) -> KafkaResult<Vec<(Millis, Report)>> {
        Ok(self.replay(REPORTS, since)?.iter().filter_map(|(time, bytes)| Some((*time, decode(bytes)?))).collect())
    }

    /// Has [`Self::new_reports`] begin with the next one. It does not wait for the brokers.
    pub fn follow_reports(&self) -> KafkaResult<()> {
        let mut end = TopicPartitionList::new();
        end.add_partition_offset(&self.topic, REPORTS, Offset::End)?;
        self.inspector.0.assign(&end)
    }

    pub fn new_reports(&self) -> Vec<Report> {
        // A poll that serves a log line returns nothing, though records may follow.
        let (mut reports, mut misses) = (Vec::new(), 0);
        while misses < 8 {
            match self.inspector.0.poll(Duration::ZERO) {
                Some(Ok(message)) => reports.extend(message.payload().and_then(decode::<Report>)),
                Some(Err(KafkaError::PartitionEOF(_))) => {}
                Some(Err(_)) | None => misses += 1,
            }
        }
        reports
    }

    fn replay(&self, partition: i32, since: Millis) -> KafkaResult<Vec<(Millis, Vec<u8>)>> {
        let (consumer, mut start) = (&self.inspector.0, TopicPartitionList::new());
        start.add_partition_offset(&self.topic, partition, Offset::Offset(since.max(0)))?;
        let mut start = self.inspector.resolve(start)?;
        if !matches!(start.elements().first().map(|element| element.offset()), Some(Offset::Offset(_))) {
            start.set_all_offsets(Offset::OffsetTail(1))?;
        }
        consumer.assign(&start)?;
        let mut records = Vec::new();
        loop {
            match consumer
                .poll(REQUEST_TIMEOUT)
                .ok_or(KafkaError::MessageConsumption(RDKafkaErrorCode::OperationTimedOut))?
            {
                Err(KafkaError::PartitionEOF(ended)) if ended == partition => return Ok(records),
                Err(KafkaError::PartitionEOF(_)) => {}
                polled => {
                    let message = polled?;
                    let bytes = message.payload().unwrap_or_default().to_vec();
                    records.push((message.timestamp().to_millis().unwrap_or(0), bytes));
                }
            }
        }
    }
}
