//! Seeded behaviour events, for the demo, for `generate` and for benchmarks.

use std::collections::BTreeMap;

use apache_avro::writer::datum::GenericDatumWriter;
use apache_avro::{Schema, Uuid};
use prost::Message;
use serde::Serialize;

use crate::time::Millis;

pub const SCHEMA: &str = r#"{
  "namespace": "com.recommend.schema", "type": "record", "name": "UserBehaviorEvent",
  "fields": [
    {"name": "event_id", "type": "string"},
    {"name": "event_type", "type": "string"},
    {"name": "timestamp", "type": "long"},
    {"name": "user_id", "type": "string"},
    {"name": "device_id", "type": "string"},
    {"name": "page_id", "type": "string"},
    {"name": "item_id", "type": "string"},
    {"name": "extra", "type": {"type": "map", "values": "string"}, "default": {}},
    {"name": "server_time", "type": ["null", "long"], "default": null}
  ]
}"#;

const PROTO: &str = r#"syntax = "proto3";
package com.recommend.schema;
message UserBehaviorEvent {
  string event_id = 1;
  string event_type = 2;
  int64 timestamp = 3;
  string user_id = 4;
  string device_id = 5;
  string page_id = 6;
  string item_id = 7;
  map<string, string> extra = 8;
  optional int64 server_time = 9;
}
"#;

const JSON_SCHEMA: &str =
    r#"{"$schema": "http://json-schema.org/draft-07/schema#", "title": "UserBehaviorEvent", "type": "object"}"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Encoding {
    Avro,
    Protobuf,
    Json,
}

impl Encoding {
    pub fn schema(self) -> &'static str {
        match self {
            Self::Avro => SCHEMA,
            Self::Protobuf => PROTO,
            Self::Json => JSON_SCHEMA,
        }
    }
}

/// Each with the index of its topic: exposures, clicks, conversions.
const TYPES: [(&str, usize); 4] = [("item_exposure", 0), ("item_click", 1), ("add_to_cart", 2), ("order", 2)];
const PAGES: [&str; 4] = ["homepage_recommend", "search_results", "item_detail_related", "category_feed"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mix {
    /// As in production: 99% exposures, 1% clicks, and a few carts and orders
    Seed,
    /// 70% exposures, 22% clicks, 5% carts and 3% orders
    Rich,
}

#[derive(Serialize, Message)]
struct UserBehaviorEvent {
    #[prost(string)]
    event_id: String,
    #[prost(string)]
    event_type: String,
    #[prost(int64)]
    timestamp: Millis,
    #[prost(string)]
    user_id: String,
    #[prost(string)]
    device_id: String,
    #[prost(string)]
    page_id: String,
    #[prost(string)]
    item_id: String,
    #[prost(btree_map = "string, string")]
    extra: BTreeMap<String, String>,
    #[prost(int64, optional)]
    server_time: Option<Millis>,
}

#[derive(Clone, Debug, Default)]
pub struct Generated {
    pub topic: usize,
    pub key: String,
    pub value: Vec<u8>,
}

/// The same seed gives the same events, but for their times.
pub struct Traffic<'s> {
    writer: GenericDatumWriter<'s>,
    encoding: Encoding,
    frame: Vec<u8>,
    random: fastrand::Rng,
    shares: [u32; 4],
    users: u32,
    last: Option<Generated>,
}

impl<'s> Traffic<'s> {
    /// `schema` is [`SCHEMA`], which the registry knows as `schema_id`.
    pub fn new(schema: &'s Schema, schema_id: u32, mix: Mix, users: u32, seed: u64) -> anyhow::Result<Self> {
        Ok(Self {
            writer: GenericDatumWriter::builder(schema).build()?,
            encoding: Encoding::Avro,
            frame: crate::decode::frame(schema_id),
            random: fastrand::Rng::with_seed(seed),
            shares: if mix == Mix::Seed { [5_000, 50, 3, 2] } else { [70, 22, 5, 3] },
            users,
            last: None,
        })
    }

    /// The same events in another encoding. Without a `schema_id` they have no frame.
    pub fn encoded(self, encoding: Encoding, schema_id: Option<u32>) -> Self {
        let mut frame = schema_id.map(crate::decode::frame).unwrap_or_default();
        // The index of the file's first message.
        frame.extend(schema_id.filter(|_| encoding == Encoding::Protobuf).map(|_| 0));
        Self { encoding, frame, ..self }
    }

    /// One in a hundred is a copy of the one before.
    pub fn next(&mut self, now: Millis) -> anyhow::Result<&Generated> {
        let next = match self.last.take().filter(|_| self.random.u32(..100) == 0) {
            Some(copy) => copy,
            None => self.fresh(now)?,
        };
        Ok(self.last.insert(next))
    }

    fn fresh(&mut self, now: Millis) -> anyhow::Result<Generated> {
        let random = &mut self.random;
        // Zipf with a flat top: some users are very active, and none is a tenth of all traffic.
        let flat = (f64::from(self.users) / 1_000.0).max(10.0);
        let user = (flat * ((random.f64() * (f64::from(self.users) / flat).ln_1p()).exp() - 1.0)) as u32;
        let mut draw = random.u32(..self.shares.iter().sum::<u32>());
        let kind = self.shares.iter().position(|share| draw.checked_sub(*share).map(|rest| draw = rest).is_none());
        let (event_type, topic) = TYPES[kind.unwrap_or(0)];
        let detail = match topic {
            2 => ("price", format!("{}.{:02}", random.u32(1..900), random.u32(..100))),
            _ => ("duration_ms", random.u32(100..30_000).to_string()),
        };
        let event = UserBehaviorEvent {
            event_id: Uuid::from_u128(random.u128(..)).to_string(),
            event_type: event_type.into(),
            timestamp: now - random.i64(0..2_000),
            user_id: format!("user_{user}"),
            device_id: format!("device_{:08x}", user.wrapping_mul(0x9e37_79b1)),
            page_id: PAGES[random.usize(..PAGES.len())].into(),
            item_id: format!("sku_{}", random.u32(..100_000)),
            extra: [("position", random.u32(..20).to_string()), detail].map(|(key, value)| (key.into(), value)).into(),
            server_time: Some(now),
        };
        let mut value = self.frame.clone();
        match self.encoding {
            Encoding::Avro => _ = self.writer.write_ser(&mut value, &event)?,
            Encoding::Protobuf => event.encode(&mut value)?,
            Encoding::Json => serde_json::to_writer(&mut value, &event)?,
        }
        Ok(Generated { topic, key: event.user_id, value })
    }
}
