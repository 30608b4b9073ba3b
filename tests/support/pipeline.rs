//! One pipeline under test, seen from outside: its config, its topics and its rows.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    thread,
};

use anyhow::{Result, ensure};
use rdkafka::{message::OwnedMessage, producer::BaseRecord};
use serde_json::{Value, json};

use super::{
    eventually, jobs,
    kafka::{Kafka, Producer},
    now,
    process::Port,
    registry::Registry,
    store::Store,
    throughout,
    traffic::{Record, Traffic},
    worker::{Ended, Worker, freshet},
};
use crate::oracle::{Aggregate, Feature, Oracle, Stored, View};

/// As in real clusters, the topics differ in partition count, codec and partitioner.
const TOPICS: [(&str, i32, &str, &str); 4] = [
    ("exposure", 6, "snappy", "murmur2_random"),
    ("click", 3, "zstd", "consistent_random"),
    ("conversion", 2, "lz4", "random"),
    ("custom", 1, "gzip", "random"),
];

/// The job of `config/shop.toml` under a name of its own. Change `config` and `oracles` together, before any traffic.
pub struct Pipeline {
    pub name: String,
    pub config: Value,
    /// One for each view.
    pub oracles: Vec<Oracle>,
    pub traffic: Traffic,
    producers: HashMap<&'static str, Producer>,
    pub store: Store,
    pub kafka: Arc<Kafka>,
}

impl Pipeline {
    pub fn new() -> Self {
        Self::on(Kafka::shared(), Store::standalone())
    }

    pub fn on(kafka: Arc<Kafka>, store: Store) -> Self {
        let name = format!("t{:010x}", fastrand::u64(..1 << 40));
        let mut producers = HashMap::new();
        for (topic, partitions, codec, partitioner) in TOPICS {
            kafka.create(&format!("{name}_{topic}"), partitions, &[]);
            producers.insert(topic, kafka.producer(&[("compression.type", codec), ("partitioner", partitioner)]));
        }
        let mut config = jobs::shop_config();
        config["name"] = json!(name);
        config["kafka"]["brokers"] = json!(kafka.bootstrap);
        config["registry"]["url"] = json!(Registry::shared().url);
        config["source"][0]["topics"] = json!(TOPICS.map(|(topic, ..)| format!("{name}_{topic}")));
        config["sink"] = json!([store.sink()]);
        let oracles = vec![Oracle::new(jobs::shop_view())];
        Self { name, config, oracles, traffic: Traffic::new(500), producers, store, kafka }
    }

    /// Replaces the features with one count.
    pub fn counting_clicks(mut self, windows: &[&str]) -> Self {
        let feature = json!({ "name": "clicks", "aggregate": "count", "events": ["item_click"], "windows": windows });
        self.config["view"][0]["feature"] = json!([feature]);
        self.config.as_object_mut().unwrap().remove("sampling");
        let feature = Feature::new("clicks", Aggregate::Count, &["item_click"], windows);
        self.oracles = vec![Oracle::new(View::new("user", &["user_id"], vec![feature]))];
        self
    }

    /// Adds a feature to the first view: as the config has it, and as the oracle does.
    pub fn add_feature(&mut self, declared: Value, feature: Feature) {
        self.config["view"][0]["feature"].as_array_mut().unwrap().push(declared);
        self.oracles[0].view.features.push(feature);
    }

    /// Under this group protocol, and with sessions so short that a dead worker is missed soon.
    pub fn with_protocol(mut self, protocol: &str) -> Self {
        self.config["kafka"]["properties"] = match protocol {
            "classic" => json!({ "session.timeout.ms": "6000", "heartbeat.interval.ms": "1000" }),
            _ => json!({}),
        };
        self.config["kafka"]["properties"]["group.protocol"] = json!(protocol);
        self
    }

    /// `topic` is `exposure`, `click`, `conversion` or `custom`.
    pub fn topic(&self, topic: &str) -> String {
        format!("{}_{topic}", self.name)
    }

    pub fn sources(&self) -> Vec<String> {
        serde_json::from_value(self.config["source"][0]["topics"].clone()).unwrap()
    }

    /// The name of a group or an internal topic, such as `ingest` or `journal`.
    pub fn own(&self, name: &str) -> String {
        format!("{}.{name}", self.name)
    }

    /// The Redis key of a user's row.
    pub fn key(&self, user: &str) -> String {
        format!("{}:user:{user}", self.name)
    }

    pub fn start(&self) -> Worker {
        self.start_with(&[])
    }

    pub fn start_with(&self, options: &[&str]) -> Worker {
        Worker::start(&[&["run"], options].concat(), self.config.clone())
    }

    /// Runs a command to its end.
    pub fn command(&self, words: &[&str]) -> Ended {
        let (mut config, port) = (self.config.clone(), Port::reserve());
        config["listen"] = port.address().into();
        freshet(words, Some(&toml::to_string(&config).unwrap()))
    }

    /// Adds the `accept_change` line that `check` demands.
    #[track_caller]
    pub fn accept_change(&mut self) {
        let result = self.command(&["check", "--json"]);
        let change_plan: Value = serde_json::from_str(&result.stdout).unwrap();
        assert!(result.code == Some(1) && change_plan["accept_change"].is_string(), "{change_plan}");
        self.config["accept_change"] = change_plan["accept_change"].clone();
    }

    /// Produces the records, tells the oracles of them, and returns once Kafka has them.
    pub fn send(&mut self, records: impl IntoIterator<Item = Record>) {
        self.queue(records);
        self.flush();
    }

    /// As `send`, but does not wait for Kafka.
    pub fn queue(&mut self, records: impl IntoIterator<Item = Record>) {
        for record in records {
            self.produce(&record);
            self.note(&record);
        }
    }

    /// Neither tells the oracles nor waits for Kafka.
    pub fn produce(&self, record: &Record) {
        let (topic, bytes) = (self.topic(record.topic()), record.bytes());
        self.producers[record.topic()].send(BaseRecord::to(&topic).key(record.user.as_bytes()).payload(&bytes[..]));
    }

    /// Tells the oracles of a record that went some other way.
    pub fn note(&mut self, record: &Record) {
        let event = record.event();
        self.oracles.iter_mut().for_each(|oracle| oracle.add(&event));
    }

    pub fn flush(&self) {
        self.producers.values().for_each(Producer::flush);
    }

    /// Produces any record as it is. The oracles are not told.
    pub fn send_raw(&self, record: BaseRecord<[u8], [u8]>) {
        self.producers["click"].send(record);
        self.flush();
    }

    pub fn send_traffic(&mut self, count: usize) {
        let records = self.traffic.some(count);
        self.send(records);
    }

    /// About 300 events a second. It does not wait for Kafka, which may be down.
    pub fn keep_sending(&mut self, seconds: u64) {
        throughout(seconds, || {
            let records = self.traffic.some(60);
            self.queue(records);
        });
    }

    pub fn rows_of(&self, view: &str) -> Result<BTreeMap<String, Stored>> {
        self.store.hashes(&format!("{}:{view}:", self.name))
    }

    pub fn rows(&self) -> BTreeMap<String, Stored> {
        eventually(|| self.rows_of("user"))
    }

    /// One field of a user's row.
    pub fn value(&self, user: &str, field: &str) -> Option<String> {
        self.rows().get(user)?.get(field).cloned()
    }

    /// The hash at `NAME:SUFFIX`; empty when there is none.
    pub fn hash(&self, suffix: &str) -> Stored {
        eventually(|| self.store.hashes(&format!("{}:{suffix}", self.name))).remove("").unwrap_or_default()
    }

    /// Succeeds when every row of every view is the oracle's.
    pub fn check_rows(&self) -> Result<()> {
        for oracle in &self.oracles {
            let (before, rows) = (now(), self.rows_of(&oracle.view.name)?);
            let faults = oracle.faults(&rows, before..=now());
            let some = faults[..faults.len().min(12)].join("\n");
            ensure!(faults.is_empty(), "{} faults in view {}:\n{some}", faults.len(), oracle.view.name);
        }
        Ok(())
    }

    #[track_caller]
    pub fn expect_rows(&self) {
        self.flush();
        eventually(|| self.check_rows());
    }

    /// No row lacks a field that even the empty row has. Holds at every moment, whatever has failed.
    #[track_caller]
    pub fn assert_whole_rows(&self) {
        let empty = self.oracles[0].row("", now());
        for (key, row) in self.rows() {
            let mut names = empty.keys().map(String::as_str).chain(["_v", "_as_of"]);
            assert!(names.all(|name| row.contains_key(name)), "part of a row for {key}: {row:?}");
        }
    }

    /// Source records past the ingest group's committed offsets.
    pub fn unread(&self) -> i64 {
        self.kafka.unread(&self.own("ingest"), &self.sources())
    }

    #[track_caller]
    pub fn expect_committed(&self) {
        self.flush();
        eventually(|| {
            let unread = self.unread();
            ensure!(unread == 0, "{unread} source records are past the committed offsets");
            Ok(())
        });
    }

    /// Epoch ms up to which the rows of every shard reflect the sources.
    pub fn progress(&self) -> Result<i64> {
        let marks = self.hash("_progress");
        ensure!(marks.len() == self.config["shards"], "not one mark for each shard: {marks:?}");
        Ok(marks.values().map(|mark| mark.parse().unwrap()).min().unwrap())
    }

    /// Waits until the pipeline says that its rows reflect all that has been sent.
    #[track_caller]
    pub fn expect_progress(&self) {
        self.flush();
        let sent = now();
        eventually(|| {
            let progress = self.progress()?;
            ensure!(progress > sent, "progress is {} ms short", sent - progress);
            Ok(())
        });
    }

    pub fn dead_letters(&self) -> Vec<OwnedMessage> {
        self.kafka.read(&self.own("dead-letters"))
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("--- pipeline {}, SEED={}", self.name, super::seed());
        }
    }
}
