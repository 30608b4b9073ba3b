//! librdkafka's settings for each job. The user's `properties` go on top.

use std::time::Duration;

use anyhow::anyhow;
use rdkafka::ClientConfig;
use rdkafka::admin::AdminClient;
use rdkafka::client::ClientContext;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, ProducerContext};

use super::token::Supply;
use crate::config::{Plan, Side};
use crate::credentials::conceal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A member of a stage's group, on one of the worker's threads.
    Ingest {
        thread: usize,
    },
    Compute {
        thread: usize,
    },
    Producer(Side),
    /// Writes a Kafka sink's topics.
    Rows,
    /// Reads them back, and joins no group.
    Follower,
    /// Asks about topics and offsets, and joins no group.
    Inspector(Side),
}

impl Role {
    fn side(self) -> Side {
        match self {
            Self::Ingest { .. } => Side::Source,
            Self::Compute { .. } | Self::Rows | Self::Follower => Side::Own,
            Self::Producer(side) | Self::Inspector(side) => side,
        }
    }
}

const TOKEN_SUPPLY: &str = "sasl.oauthbearer.config";

type Defaults = &'static [(&'static str, &'static str)];

const ALL: Defaults = &[
    ("client.id", "freshet"),
    ("enable.metrics.push", "false"),
    // A topic that the broker made would have its default settings.
    ("allow.auto.create.topics", "false"),
    ("socket.keepalive.enable", "true"),
    ("reconnect.backoff.max.ms", "2000"),
    // New partitions are unseen until the next refresh.
    ("topic.metadata.refresh.interval.ms", "10000"),
];

const MEMBER: Defaults = &[
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "earliest"),
    ("isolation.level", "read_committed"),
    ("check.crcs", "true"),
    // At its default of a second, a full queue stalls the fetcher long after it has emptied.
    ("fetch.queue.backoff.ms", "2"),
    ("fetch.error.backoff.ms", "100"),
    ("coordinator.query.interval.ms", "60000"),
];

/// Under the newer group protocol the broker sets these, and a client must not.
const CLASSIC_MEMBER: Defaults = &[
    ("partition.assignment.strategy", "cooperative-sticky"),
    ("session.timeout.ms", "15000"),
    // A member learns of a rebalance from a heartbeat.
    ("heartbeat.interval.ms", "500"),
];

/// The broker gathers records for a moment, which saves more CPU at a moderate rate than anything else. Small fetches
/// stay in the processor's cache until they are decoded.
const INGEST: Defaults = &[
    ("fetch.wait.max.ms", "65"),
    ("fetch.min.bytes", "262144"),
    ("fetch.max.bytes", "1572864"),
    ("max.partition.fetch.bytes", "786432"),
    ("queued.min.messages", "40000"),
    ("queued.max.messages.kbytes", "16384"),
];

/// A replay takes a long stretch of one shard at a time, so that its keys stay in the processor's cache.
const COMPUTE: Defaults = &[
    ("fetch.wait.max.ms", "100"),
    ("fetch.max.bytes", "8388608"),
    ("max.partition.fetch.bytes", "8388608"),
    ("queued.min.messages", "20000"),
    ("queued.max.messages.kbytes", "8192"),
];

/// Blocks are batches already.
const PRODUCER: Defaults = &[
    ("enable.idempotence", "true"),
    ("linger.ms", "0"),
    ("message.timeout.ms", "0"),
    ("message.max.bytes", "104857600"),
    ("batch.size", "524288"),
];

/// A row that cannot be delivered soon is better computed again.
const ROWS: Defaults = &[("linger.ms", "1"), ("message.timeout.ms", "10000")];

/// An offset that is out of range means that the topic was made again.
const FOLLOWER: Defaults = &[("auto.offset.reset", "error")];

pub fn settings(plan: &Plan, role: Role) -> ClientConfig {
    let mut config = ClientConfig::new();
    let cluster = plan.kafka.cluster(role.side());
    let properties = &cluster.properties;
    let is_classic = properties.get("group.protocol").is_none_or(|protocol| protocol.0.eq_ignore_ascii_case("classic"));
    let classic = if is_classic { CLASSIC_MEMBER } else { &[] };
    let (defaults, member): (&[Defaults], _) = match role {
        Role::Ingest { thread } => (&[ALL, MEMBER, classic, INGEST], Some((&plan.names.ingest_group, thread))),
        Role::Compute { thread } => (&[ALL, MEMBER, classic, COMPUTE], Some((&plan.names.compute_group, thread))),
        Role::Producer(_) => (&[ALL, PRODUCER], None),
        Role::Rows => (&[ALL, PRODUCER, ROWS], None),
        Role::Follower => (&[ALL, MEMBER, COMPUTE, FOLLOWER], None),
        Role::Inspector(_) => (&[ALL, MEMBER], None),
    };
    for (key, value) in defaults.iter().copied().flatten() {
        // A setting has several names, and which of two wins is chance.
        if !ALIASES.iter().any(|(name, alias)| name == key && properties.contains_key(*alias)) {
            config.set(*key, *value);
        }
    }
    for (key, value) in properties {
        config.set(key, &value.0);
    }
    if role == Role::Follower {
        config.set("enable.partition.eof", "true");
    }
    config.remove("group.instance.id");
    if let Some((group, thread)) = member {
        config.set("group.id", group);
        // Each thread is a member, and static members need names of their own.
        if let Some(instance) = properties.get("group.instance.id") {
            config.set("group.instance.id", format!("{}-{thread}", instance.0));
        }
    }
    config.set("bootstrap.servers", &cluster.brokers);
    // OpenSSL is linked in, and its own place for CAs is not the system's.
    let names_ca = properties.keys().any(|key| key.starts_with("ssl.ca."))
        || ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().any(|name| std::env::var_os(name).is_some());
    if cluster.uses_tls() && !names_ca {
        config.set("ssl.ca.location", "probe");
    }
    if let Some(token) = &cluster.token {
        config.set(TOKEN_SUPPLY, Supply::of(token).0);
    }
    config.set_log_level(if properties.contains_key("debug") {
        RDKafkaLogLevel::Debug
    } else {
        RDKafkaLogLevel::Warning
    });
    config
}

/// For a client that looks at one cluster. It names a group that it may use there, and never joins it.
pub fn looking(plan: &Plan, side: Side) -> ClientConfig {
    let mut config = settings(plan, Role::Inspector(side));
    config.set("group.id", if side == Side::Source { &plan.names.ingest_group } else { &plan.names.compute_group });
    config
}

const ALIASES: [(&str, &str); 3] = [
    ("max.partition.fetch.bytes", "fetch.message.max.bytes"),
    ("linger.ms", "queue.buffering.max.ms"),
    ("message.timeout.ms", "delivery.timeout.ms"),
];

/// A client asks for its token when it is polled, and cannot connect before it has one.
pub trait Polled {
    fn poll_once(&self);
}

impl<C: ConsumerContext> Polled for BaseConsumer<C> {
    fn poll_once(&self) {
        let _ = self.poll(Duration::ZERO);
    }
}

impl<C: ProducerContext> Polled for BaseProducer<C> {
    fn poll_once(&self) {
        self.poll(Duration::ZERO);
    }
}

/// It never gets a token. [`super::Admin`] works with one.
impl<C: ClientContext> Polled for AdminClient<C> {
    fn poll_once(&self) {}
}

/// The context must log as usual, and a client that lives long must be polled, or it gets no new tokens.
pub fn client<C: ClientContext, T: FromClientConfigAndContext<C> + Polled>(
    config: &ClientConfig,
    context: C,
) -> anyhow::Result<T> {
    let client: T = config.create_with_context(context).map_err(explain)?;
    if config.get(TOKEN_SUPPLY).is_some() {
        // Lines of its log may be queued before the question.
        (0..64).for_each(|_| client.poll_once());
    }
    Ok(client)
}

/// Connects to nothing.
pub fn check_properties(plan: &Plan) -> anyhow::Result<()> {
    [Role::Ingest { thread: 0 }, Role::Compute { thread: 0 }].into_iter().try_for_each(|role| {
        let made = settings(plan, role).create_native_config();
        made.map(drop).map_err(|error| explain(error).context(plan.kafka.cluster(role.side()).table))
    })
}

/// The library's own message repeats the setting's value, which may be a secret.
pub(super) fn explain(error: KafkaError) -> anyhow::Error {
    let remedy = "librdkafka's CONFIGURATION.md lists the settings";
    match error {
        KafkaError::ClientConfig(_, cause, key, value) => {
            anyhow!("`{key}` in `properties` is refused: {}; {remedy}", conceal(&cause, [&*format!("\"{value}\"")]))
        }
        KafkaError::ClientCreation(cause) => anyhow!("Kafka's `properties` are refused: {cause}; {remedy}"),
        other => other.into(),
    }
}
