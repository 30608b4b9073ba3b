//! A config once it is known to be right.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use jiff::tz::TimeZone;
use prost_reflect::DescriptorPool;
use regex_lite::Regex;

use super::{Cluster, Endpoint, Login, Registry, Side, StoredState, Tls};
use crate::expr::Compiled;
use crate::feature::View;
use crate::ingest::Schedule;
use crate::time::{MINUTE, Millis};

/// An index into [`Plan::fields`].
pub type FieldId = usize;

pub const EVENT_ID: FieldId = 0;
pub const EVENT_TYPE: FieldId = 1;
pub const TIME: FieldId = 2;
pub const CLIENT_TIME: FieldId = 3;
pub const SKEWED: FieldId = 4;
pub(super) const BUILT_IN_FIELDS: [&str; 5] = ["event_id", "event_type", "time", "client_time", "skewed"];

/// How far `time` may be ahead of the clock, and `client_time` from `time`.
pub const MOST_SKEW: Millis = 5 * MINUTE;

#[derive(Clone, Debug)]
pub struct Plan {
    pub name: String,
    pub shards: u32,
    pub listen: SocketAddr,
    /// Bytes. The container's limit when there is none.
    pub memory: Option<u64>,
    pub names: Names,
    pub kafka: Kafka,
    pub registry: Option<Registry>,
    pub journal: Journal,
    pub scaling: crate::lag::Scaling,
    pub monitor: super::Monitor,
    /// How long after an event a copy of it is a duplicate.
    pub horizon: Millis,
    /// Every source's field names, after the built-in ones.
    pub fields: Vec<String>,
    pub sources: Vec<Source>,
    pub sampling: BTreeMap<String, Schedule>,
    pub views: Vec<Arc<View>>,
    pub sinks: Vec<Sink>,
    /// The digest of the one otherwise refused change that the user consents to.
    pub accept_change: Option<String>,
    /// Empty until it is loaded from the cluster.
    pub stored: StoredState,
}

impl Plan {
    /// Those that the config names. More may match its patterns.
    pub fn source_topics(&self) -> impl Iterator<Item = &str> {
        self.sources.iter().flat_map(|source| source.topics.iter().map(String::as_str))
    }

    /// The source that names the topic, or else the first with a pattern that matches it.
    pub fn source_of(&self, topic: &str) -> Option<usize> {
        let named = self.sources.iter().position(|source| source.topics.iter().any(|own| own == topic));
        let is_internal = self.names.has_topic(topic)
            || topic.strip_prefix(&self.name).is_some_and(|rest| rest.starts_with(".features."))
            || topic.starts_with("__");
        let matches = |source: &Source| !is_internal && source.patterns.iter().any(|pattern| pattern.is_match(topic));
        named.or_else(|| self.sources.iter().position(matches))
    }

    pub fn has_topic_patterns(&self) -> bool {
        self.sources.iter().any(|source| !source.patterns.is_empty())
    }

    /// Those that Kafka sinks write.
    pub fn feature_topics(&self) -> impl Iterator<Item = String> {
        self.sinks.iter().flat_map(move |sink| {
            sink.views.iter().filter_map(move |view| match &sink.target {
                Target::Kafka(topics) => Some(topics.of(&self.views[*view])),
                _ => None,
            })
        })
    }

    pub fn view_named(&self, name: &str) -> Result<usize, String> {
        let names = || self.views.iter().map(|view| view.name.as_str());
        let found = names().position(|own| own == name);
        found.ok_or_else(|| format!("there is no view `{name}`: {}", super::suggestion(name, names())))
    }

    /// How long the journal must keep a record for a new owner to restore every row.
    pub fn retention(&self) -> Millis {
        let kinds = self.views.iter().flat_map(|view| &view.kinds);
        kinds.map(|kind| kind.lifetime).max().unwrap_or(0) + MOST_SKEW + self.journal.outage
    }
}

#[derive(Clone, Debug)]
pub struct Names {
    pub ingest_group: String,
    pub compute_group: String,
    pub journal: String,
    pub dead_letters: String,
    pub status: String,
    /// Shared by the pipelines of a cluster, so that a replacement pipeline finds it.
    pub erasures: String,
}

impl Names {
    pub fn has_topic(&self, topic: &str) -> bool {
        [&self.journal, &self.dead_letters, &self.status, &self.erasures].iter().any(|ours| *ours == topic)
    }
}

#[derive(Clone, Debug)]
pub struct Kafka {
    pub source: Cluster,
    /// Only if our own topics are on another.
    pub own: Option<Cluster>,
    pub max_poll_records: usize,
    pub start: Start,
    pub create_topics: bool,
}

impl Kafka {
    pub fn cluster(&self, side: Side) -> &Cluster {
        self.own.as_ref().filter(|_| side == Side::Own).unwrap_or(&self.source)
    }

    /// One for each cluster.
    pub fn sides(&self) -> impl Iterator<Item = Side> {
        [Side::Source].into_iter().chain(self.own.as_ref().map(|_| Side::Own))
    }
}

/// Where a new ingest group begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Earliest,
    Latest,
    At(Millis),
}

#[derive(Clone, Debug)]
pub struct Journal {
    /// The longest time without a worker that loses nothing.
    pub outage: Millis,
    /// The least time between two blocks for one shard.
    pub linger: Millis,
}

#[derive(Clone, Debug)]
pub struct Source {
    pub topics: Vec<String>,
    pub patterns: Vec<Regex>,
    pub format: Format,
    pub descriptors: Option<Descriptors>,
    /// From a field's path to the name of the Protobuf message that it holds.
    pub embedded: BTreeMap<String, String>,
    /// The list whose elements are the events, where a record is a batch.
    pub each: Option<RecordPath>,
    pub aliases: BTreeMap<String, String>,
    pub timezone: Option<TimeZone>,
    pub filter: Option<Compiled>,
    /// By [`FieldId`].
    pub fields: Vec<Option<Origin>>,
    pub emits: Vec<Emit>,
}

impl Source {
    /// Returns the topic names and the patterns, as the config has them.
    pub fn list_subscriptions(&self) -> impl Iterator<Item = String> {
        self.topics.iter().cloned().chain(self.patterns.iter().map(ToString::to_string))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Format {
    Registry,
    Json,
    Protobuf { message: String },
}

#[derive(Clone, Debug)]
pub enum Descriptors {
    File(DescriptorPool),
    /// The header's value names a file in the folder.
    Versions {
        header: String,
        folder: PathBuf,
    },
}

/// A rule that makes more events of a source's event.
#[derive(Clone, Debug)]
pub struct Emit {
    pub filter: Option<Compiled>,
    pub each: Option<RecordPath>,
    pub event_type: String,
    /// The other fields are inherited.
    pub fields: Vec<(FieldId, Origin)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RecordPath {
    pub path: String,
    /// Whether it starts at the whole record even within an `each`.
    pub from_batch: bool,
}

/// Where a field's value comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    Path(RecordPath),
    Timestamp,
    Key,
    Topic,
    Header(String),
    Text(String),
    First(Vec<Origin>),
    Join(Vec<Origin>),
    /// A time, and its zone.
    Zoned(Box<[Origin; 2]>),
}

#[derive(Clone, Debug)]
pub struct Sink {
    /// Indexes into [`Plan::views`].
    pub views: Vec<usize>,
    pub target: Target,
}

#[derive(Clone, Debug)]
pub enum Target {
    Redis(Redis),
    Feast(Redis, Feast),
    Kafka(Topics),
}

#[derive(Clone, Debug)]
pub struct Feast {
    pub project: String,
    pub key_types: BTreeMap<String, KeyType>,
}

impl Feast {
    pub fn key_type(&self, field: &str) -> KeyType {
        self.key_types.get(field).copied().unwrap_or(KeyType::String)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum KeyType {
    String,
    Int64,
}

/// Where a Kafka sink writes.
#[derive(Clone, Debug)]
pub struct Topics {
    pub prefix: String,
}

impl Topics {
    pub fn of(&self, view: &View) -> String {
        format!("{}.features.{}", self.prefix, view.name)
    }
}

#[derive(Clone, Debug)]
pub struct Redis {
    /// The server, some nodes of a Cluster, or the Sentinels.
    pub urls: Vec<Endpoint>,
    /// The name that Sentinels know the server by.
    pub master: Option<String>,
    /// For the servers. Sentinels take the one in their URL.
    pub login: Login,
    pub tls: Tls,
    pub prefix: String,
}
