//! Reads rows back from a features topic, a whole partition at a time.

use std::collections::hash_map::{Entry, HashMap};
use std::time::Duration;

use anyhow::{Context, bail};
use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use rdkafka::Message;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use serde_json::Value as Json;

use super::follower;
use crate::config::Plan;
use crate::registry::Client;

const PATIENCE: Duration = Duration::from_secs(10);

/// What compaction will leave of a key.
pub struct LastRecord {
    pub stamp: Vec<u8>,
    /// None in a tombstone.
    pub value: Option<Vec<u8>>,
}

/// By key. `keep` says what to keep of a record, if anything.
pub async fn last_records<T: Send + 'static>(
    plan: &Plan,
    (topic, shard): (&str, u32),
    keep: impl Fn(&[u8], LastRecord) -> Option<T> + Send + 'static,
) -> anyhow::Result<HashMap<Vec<u8>, T>> {
    let (consumer, mut last) = (follower::consumer(plan)?, HashMap::new());
    consumer.assign(&follower::partition(topic, shard)?)?;
    let read = tokio::task::spawn_blocking(move || {
        loop {
            let record = match consumer.poll(PATIENCE).context("no answer from Kafka")? {
                Err(KafkaError::PartitionEOF(_)) => return anyhow::Ok(last),
                record => record?,
            };
            let (key, stamp) = (record.key().unwrap_or_default(), follower::stamp_text(&record).unwrap_or_default());
            match keep(key, LastRecord { stamp: stamp.into(), value: record.payload().map(Vec::from) }) {
                Some(kept) => last.insert(key.to_vec(), kept),
                None => last.remove(key),
            };
        }
    });
    read.await?.with_context(|| format!("cannot read the topic `{topic}`: try `freshet check`"))
}

/// Asks the registry for each schema once.
#[derive(Default)]
pub struct RowDecoder(HashMap<u32, Schema>);

impl RowDecoder {
    pub async fn decode(&mut self, plan: &Plan, value: &[u8]) -> anyhow::Result<Json> {
        let Some(([0, id @ ..], mut body)) = value.split_first_chunk::<5>() else { bail!("its record is not ours") };
        let schema = match self.0.entry(u32::from_be_bytes(*id)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let text = Client::new(plan)?.text_of(*unknown.key()).await?;
                unknown.insert(Schema::parse_str(&text)?)
            }
        };
        Ok(GenericDatumReader::builder(schema).build()?.read_value(&mut body)?.try_into()?)
    }
}
