//! Sends rows, and waits until the brokers have them.

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use anyhow::Context;
use rdkafka::Message;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{DeliveryResult, Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, ProducerContext};

use super::STAMP_HEADER;
use crate::config::Plan;
use crate::kafka::{Role, client, logs_as_usual, settings};
use crate::port::Request;
use crate::sink::stamp;

const GLANCE: Duration = Duration::from_millis(1);

pub struct RowProducer {
    producer: BaseProducer<Reports>,
    reports: Receiver<KafkaResult<Place>>,
    unreported: usize,
    /// That of the request at hand, as far as the digest.
    stamp: Vec<u8>,
    shard: u32,
}

/// Where a record went.
pub struct Place {
    pub view: usize,
    pub shard: u32,
    pub offset: i64,
}

struct Reports(Sender<KafkaResult<Place>>);

logs_as_usual!(Reports);

impl ProducerContext for Reports {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, view: usize) {
        let _ = self.0.send(match result {
            Ok(record) => Ok(Place { view, shard: record.partition() as u32, offset: record.offset() }),
            Err((error, _)) => Err(error.clone()),
        });
    }
}

impl RowProducer {
    pub fn new(plan: &Plan) -> anyhow::Result<Self> {
        let (sender, reports) = mpsc::channel();
        let producer = client(&settings(plan, Role::Rows), Reports(sender))?;
        Ok(Self { producer, reports, unreported: 0, stamp: Vec::new(), shard: 0 })
    }

    /// The records that follow are this request's.
    pub fn begin(&mut self, request: &Request) {
        stamp::begin(&mut self.stamp, request, &stamp::version_text(request.version));
        self.shard = request.shard;
    }

    /// With no `row`, it is a tombstone.
    pub fn send(&mut self, to: (usize, &str), key: &[u8], digest: u64, row: Option<&[u8]>) -> anyhow::Result<()> {
        let ((view, topic), shared) = (to, self.stamp.len());
        self.stamp.extend_from_slice(&stamp::digest_text(digest));
        let headers = OwnedHeaders::new_with_capacity(1).insert(Header { key: STAMP_HEADER, value: Some(&self.stamp) });
        self.stamp.truncate(shared);
        let addressed = BaseRecord::with_opaque_to(topic, view).partition(self.shard as i32).key(key).headers(headers);
        let mut record = BaseRecord { payload: row, ..addressed };
        while let Err((error, refused)) = self.producer.send(record) {
            if error != KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull) {
                return Err(error).with_context(|| format!("the topic `{topic}` takes no rows"));
            }
            self.producer.poll(GLANCE);
            record = refused;
        }
        self.unreported += 1;
        Ok(())
    }

    /// Waits for the next report, if one is owed. Records time out, so it comes.
    pub fn delivered(&mut self) -> KafkaResult<Option<Place>> {
        if self.unreported == 0 {
            // The library's log comes the same way.
            self.producer.poll(Duration::ZERO);
            return Ok(None);
        }
        self.unreported -= 1;
        loop {
            match self.reports.try_recv() {
                Ok(report) => return report.map(Some),
                Err(_) => self.producer.poll(GLANCE),
            }
        }
    }
}
