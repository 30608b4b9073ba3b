//! Reads a features topic back: the partitions of the shards that are being written.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::STAMP_HEADER;
use super::mirror::Mirror;
use crate::config::Plan;
use crate::feature::NO_ROW;
use crate::kafka::{Logging, Role, client, settings};
use crate::port::Version;
use crate::sink::stamp;

/// A shard that is served sends a request every second. After this long without one, it has moved.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);
/// Writes wait no longer than this for the reading.
const SLICE: Duration = Duration::from_millis(20);

pub struct Follower {
    pub topic: String,
    consumer: BaseConsumer<Logging>,
    partitions: HashMap<u32, Followed>,
}

pub struct Followed {
    pub mirror: Mirror,
    pub since: Instant,
    /// Whether the reading has ever reached the end.
    pub is_loaded: bool,
    used: Instant,
    next_offset: i64,
    /// The offset after our own last record.
    written: i64,
}

impl Followed {
    /// Whether the mirror has all that was there before us, and all that we wrote.
    pub fn is_current(&self) -> bool {
        self.is_loaded && self.next_offset >= self.written
    }
}

/// The topic was cut back or made again, so no mirror of it can be trusted.
#[derive(Debug, thiserror::Error)]
#[error("the topic `{0}` has lost records, and all its rows will be checked")]
pub struct Lost(String);

pub fn partition(topic: &str, shard: u32) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, shard as i32, Offset::Beginning)?;
    Ok(list)
}

pub fn consumer(plan: &Plan) -> anyhow::Result<BaseConsumer<Logging>> {
    // It never joins the group, but the library wants one.
    client(settings(plan, Role::Follower).set("group.id", &plan.names.compute_group), Logging)
}

impl Follower {
    pub fn new(plan: &Plan, topic: String) -> anyhow::Result<Self> {
        Ok(Self { topic, consumer: consumer(plan)?, partitions: HashMap::new() })
    }

    /// Starts on the shard's partition, if it has not yet.
    pub fn follow(&mut self, shard: u32) -> KafkaResult<&mut Followed> {
        if !self.partitions.contains_key(&shard) {
            self.consumer.incremental_assign(&partition(&self.topic, shard)?)?;
        }
        let used = Instant::now();
        let followed = self.partitions.entry(shard).or_insert_with(|| Followed {
            mirror: Mirror::default(),
            since: used,
            is_loaded: false,
            used,
            next_offset: 0,
            written: 0,
        });
        followed.used = used;
        Ok(followed)
    }

    /// Our own records come in order.
    pub fn note_written(&mut self, shard: u32, offset: i64) -> Result<(), Lost> {
        let Some(followed) = self.partitions.get_mut(&shard) else { return Ok(()) };
        if offset < followed.written.max(followed.next_offset) {
            return Err(Lost(self.topic.clone()));
        }
        followed.written = offset + 1;
        Ok(())
    }

    /// Reads for a moment. Says whether there may be more.
    pub fn read(&mut self, mut wait: Duration) -> anyhow::Result<bool> {
        for (shard, _) in self.partitions.extract_if(|_, followed| followed.used.elapsed() > FORGOTTEN_AFTER) {
            self.consumer.incremental_unassign(&partition(&self.topic, shard)?)?;
        }
        let started = Instant::now();
        while started.elapsed() < SLICE {
            match self.consumer.poll(std::mem::take(&mut wait)) {
                None => return Ok(false),
                Some(Ok(record)) => {
                    let Some(followed) = self.partitions.get_mut(&(record.partition() as u32)) else { continue };
                    anyhow::ensure!(record.offset() >= followed.next_offset, Lost(self.topic.clone()));
                    followed.next_offset = record.offset() + 1;
                    let (version, digest) = stamp_of(&record);
                    followed.mirror.read(record.key().unwrap_or_default(), version, digest);
                }
                Some(Err(KafkaError::PartitionEOF(shard))) => {
                    self.partitions.entry(shard as u32).and_modify(|followed| followed.is_loaded = true);
                }
                Some(Err(error)) if is_passing(&error) => {}
                Some(Err(error)) => anyhow::bail!("cannot read the topic `{}` back: {error}", self.topic),
            }
        }
        Ok(true)
    }
}

/// The library connects again by itself, and goes on where it was.
fn is_passing(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{AllBrokersDown, BrokerTransportFailure, OperationTimedOut, Resolve};
    matches!(error.rdkafka_error_code(), Some(AllBrokersDown | BrokerTransportFailure | OperationTimedOut | Resolve))
}

pub fn stamp_text<'r>(record: &'r BorrowedMessage<'_>) -> Option<&'r [u8]> {
    record.headers()?.try_get(0).filter(|header| header.key == STAMP_HEADER)?.value
}

fn stamp_of(record: &BorrowedMessage<'_>) -> (Version, u64) {
    let foreign = (Version::default(), if record.payload().is_some() { 0 } else { NO_ROW });
    stamp_text(record).and_then(stamp::parse).unwrap_or(foreign)
}
