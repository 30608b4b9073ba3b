//! Real Kafka brokers, and the clients that tests look at them with.

use std::{
    collections::HashSet,
    sync::{Arc, LazyLock, Mutex},
    time::Duration,
};

use anyhow::{Result, ensure};
use rdkafka::{
    ClientConfig, ClientContext, Offset, TopicPartitionList,
    admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication},
    client::DefaultClientContext,
    consumer::{BaseConsumer, CommitMode, Consumer},
    error::KafkaError,
    message::OwnedMessage,
    producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext},
};
use tempfile::TempDir;

use super::{
    PATIENCE, eventually,
    process::{Port, Process, launcher, scratch, tethered},
};

const REQUEST: Duration = Duration::from_secs(10);
/// So that a killed member of a group under the `consumer` protocol is missed soon.
const SHORT_SESSIONS: [&str; 4] = [
    "group.consumer.min.session.timeout.ms=10000",
    "group.consumer.session.timeout.ms=10000",
    "group.consumer.min.heartbeat.interval.ms=1000",
    "group.consumer.heartbeat.interval.ms=1000",
];

struct Broker {
    process: Mutex<Option<Process>>,
    port: Port,
    controller: Port,
    data: TempDir,
}

pub struct Kafka {
    admin: AdminClient<DefaultClientContext>,
    brokers: Vec<Broker>,
    settings: Vec<String>,
    pub bootstrap: String,
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

fn patiently() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE))
}

fn client_config(bootstrap: &str, settings: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    let usual = [("bootstrap.servers", bootstrap), ("reconnect.backoff.max.ms", "1000")];
    for (name, value) in usual.iter().chain(settings) {
        config.set(*name, *value);
    }
    config
}

impl Kafka {
    /// The broker of all the tests that do not stop it.
    pub fn shared() -> Arc<Self> {
        static SHARED: LazyLock<Arc<Kafka>> = LazyLock::new(|| Kafka::start(1));
        SHARED.clone()
    }

    pub fn start(brokers: usize) -> Arc<Self> {
        Self::start_with(brokers, Vec::new())
    }

    /// `settings` are for `tests/services/kafka`.
    pub fn start_with(brokers: usize, settings: Vec<String>) -> Arc<Self> {
        let broker =
            |_| Broker { process: None.into(), port: Port::reserve(), controller: Port::reserve(), data: scratch() };
        let brokers: Vec<_> = (0..brokers).map(broker).collect();
        let bootstrap = brokers.iter().map(|broker| broker.port.address()).collect::<Vec<_>>().join(",");
        let kafka = Self {
            admin: client_config(&bootstrap, &[("allow.auto.create.topics", "false")]).create().unwrap(),
            brokers,
            settings,
            bootstrap,
        };
        (0..kafka.brokers.len()).for_each(|index| kafka.launch(index));
        eventually(|| kafka.whole());
        Arc::new(kafka)
    }

    /// Starts a broker on the data that it had, and does not wait for it.
    pub fn launch(&self, index: usize) {
        let broker = &self.brokers[index];
        let controllers: Vec<_> = self.brokers.iter().map(|broker| broker.controller.number.to_string()).collect();
        let mut command = tethered(launcher("kafka"));
        command.arg(broker.data.path()).arg(broker.port.number.to_string()).arg(controllers.join(","));
        command.args(SHORT_SESSIONS).arg(format!("min.insync.replicas={}", self.brokers.len() / 2 + 1));
        command.args(&self.settings);
        // At these rates the optimising compiler costs more CPU than it saves.
        command.env("KAFKA_CLUSTER_ID", format!("freshet-test-{:08}w", self.brokers[0].port.number));
        command.env("NODE", (index + 1).to_string()).env("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1");
        *broker.process.lock().unwrap() = Some(Process::start(&format!("broker {index}"), command));
    }

    pub fn kill(&self, index: usize) {
        self.brokers[index].process.lock().unwrap().take();
    }

    /// Succeeds when every broker serves and every replica is in sync.
    pub fn whole(&self) -> Result<()> {
        for broker in &self.brokers {
            broker.process.lock().unwrap().as_mut().expect("the broker was killed").assert_running();
            std::net::TcpStream::connect(broker.port.address())?;
        }
        let cluster = self.admin.inner().fetch_metadata(None, REQUEST)?;
        ensure!(cluster.brokers().len() == self.brokers.len(), "a broker is missing");
        let mut partitions = cluster.topics().iter().flat_map(|topic| topic.partitions());
        ensure!(partitions.all(|p| p.leader() >= 0 && p.isr().len() == p.replicas().len()), "a replica is behind");
        Ok(())
    }

    pub fn create(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        let mut new = NewTopic::new(topic, partitions, TopicReplication::Fixed(self.brokers.len() as i32));
        new.config = settings.to_vec();
        block_on(self.admin.create_topics([&new], &patiently())).unwrap().remove(0).unwrap();
        self.expect_partitions(topic, partitions);
    }

    pub fn delete(&self, topic: &str) {
        block_on(self.admin.delete_topics(&[topic], &patiently())).unwrap().remove(0).unwrap();
        self.expect_partitions(topic, 0);
    }

    /// The group must have no members.
    pub fn delete_group(&self, group: &str) {
        eventually(|| {
            let result = block_on(self.admin.delete_groups(&[group], &patiently()))?.remove(0);
            ensure!(result.is_ok(), "{result:?}");
            Ok(())
        });
    }

    /// Returns the first log segment of the topic's partition 0, on the first broker.
    pub fn get_segment_path(&self, topic: &str) -> std::path::PathBuf {
        self.brokers[0].data.path().join(format!("logs/{topic}-0/{:020}.log", 0))
    }

    pub fn grow(&self, topic: &str, partitions: i32) {
        let new = NewPartitions::new(topic, partitions as usize);
        block_on(self.admin.create_partitions([&new], &patiently())).unwrap().remove(0).unwrap();
        self.expect_partitions(topic, partitions);
    }

    fn expect_partitions(&self, topic: &str, count: i32) {
        eventually(|| {
            ensure!(self.partitions(topic) == count, "{topic} should have {count} partitions");
            Ok(())
        });
    }

    /// 0 for a topic that does not exist.
    pub fn partitions(&self, topic: &str) -> i32 {
        eventually(
            || Ok(self.admin.inner().fetch_metadata(Some(topic), REQUEST)?.topics()[0].partitions().len() as i32),
        )
    }

    pub fn delete_records(&self, topic: &str, partition: i32, before: i64) {
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(topic, partition, Offset::Offset(before)).unwrap();
        block_on(self.admin.delete_records(&offsets, &patiently())).unwrap().elements()[0].error().unwrap();
    }

    fn consumer(&self, group: &str) -> BaseConsumer {
        let settings = [("group.id", group), ("enable.auto.commit", "false"), ("enable.partition.eof", "true")];
        client_config(&self.bootstrap, &settings).create().unwrap()
    }

    fn all_at(&self, topics: &[String], offset: Offset) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for topic in topics {
            (0..self.partitions(topic)).for_each(|number| list.add_partition_offset(topic, number, offset).unwrap());
        }
        list
    }

    /// How many records lie past the group's committed offsets.
    pub fn unread(&self, group: &str, topics: &[String]) -> i64 {
        let consumer = self.consumer(group);
        eventually(|| {
            let mut unread = 0;
            for place in consumer.committed_offsets(self.all_at(topics, Offset::Invalid), REQUEST)?.elements() {
                place.error()?;
                let (start, end) = consumer.fetch_watermarks(place.topic(), place.partition(), REQUEST)?;
                unread += end - place.offset().to_raw().unwrap().max(start);
            }
            Ok(unread)
        })
    }

    /// The group must have no members.
    pub fn rewind(&self, group: &str, topics: &[String]) {
        let consumer = self.consumer(group);
        eventually(|| Ok(consumer.commit(&self.all_at(topics, Offset::Offset(0)), CommitMode::Sync)?));
    }

    pub fn read(&self, topic: &str) -> Vec<OwnedMessage> {
        let (consumer, starts) = (self.consumer("reader"), self.all_at(&[topic.into()], Offset::Beginning));
        consumer.assign(&starts).unwrap();
        let (mut ended, mut messages) = (HashSet::new(), Vec::new());
        while ended.len() < starts.count() {
            match consumer.poll(PATIENCE).expect("the topic should have an end") {
                Err(KafkaError::PartitionEOF(partition)) => drop(ended.insert(partition)),
                message => messages.push(message.unwrap().detach()),
            }
        }
        messages
    }

    pub fn producer(&self, settings: &[(&str, &str)]) -> Producer {
        let mut config = client_config(&self.bootstrap, settings);
        Producer(config.set("enable.idempotence", "true").create_with_context(Failures::default()).unwrap())
    }
}

#[derive(Default)]
pub struct Failures(Mutex<Vec<KafkaError>>);

impl ClientContext for Failures {}

impl ProducerContext for Failures {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, (): ()) {
        self.0.lock().unwrap().extend(result.as_ref().err().map(|(error, _)| error.clone()));
    }
}

pub struct Producer(pub BaseProducer<Failures>);

impl Producer {
    pub fn send(&self, record: BaseRecord<[u8], [u8]>) {
        if self.0.in_flight_count() > 50_000 {
            self.flush();
        }
        self.0.send(record).map_err(|(error, _)| error).unwrap();
        self.0.poll(Duration::ZERO);
    }

    /// Returns once Kafka has all that was sent.
    pub fn flush(&self) {
        // Ends at the latest when the records time out, which is a failure.
        while self.0.in_flight_count() > 0 {
            self.0.poll(Duration::from_millis(5));
        }
        assert_eq!(self.0.context().0.lock().unwrap().first(), None, "Kafka did not take a test's record");
    }
}
