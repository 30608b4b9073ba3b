//! The parts of a [`Plan`] that determine what is served, as text that is stored and compared with later configs.
//!
//! These texts are a stored format: two releases must give the same config the same [`Definitions`].

mod column;
mod inputs;

pub use column::{ColumnDefinition, EventRequirement, ViewDefinition};
pub use inputs::{Inputs, RateSteps, SourceDefinition, SourceRule, find_rate_differences};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Plan, Redis, Sink, Target};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definitions {
    pub inputs: Inputs,
    pub views: Vec<ViewDefinition>,
    pub sinks: Vec<SinkDefinition>,
}

/// Contains no credentials.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SinkDefinition {
    /// The type, the prefix and the Feast project.
    pub namespace: String,
    /// The addresses of a Redis, or its Sentinel master's name. Empty for a Kafka sink.
    pub servers: Vec<String>,
    pub views: Vec<String>,
}

impl Definitions {
    pub fn from_plan(plan: &Plan) -> Self {
        Self {
            inputs: Inputs::from_plan(plan),
            views: plan.views.iter().map(|view| ViewDefinition::from_view(plan, view)).collect(),
            sinks: plan.sinks.iter().map(|sink| SinkDefinition::from_sink(plan, sink)).collect(),
        }
    }

    pub fn compute_digest(&self) -> String {
        compute_digest(self)
    }

    /// Ignores the sinks, which do not affect what a worker writes to the journal.
    pub fn compute_feature_digest(&self) -> String {
        compute_digest(&(&self.inputs, &self.views))
    }

    pub fn find_view(&self, name: &str) -> Option<&ViewDefinition> {
        self.views.iter().find(|view| view.name == name)
    }
}

/// Returns 16 hexadecimal digits.
pub fn compute_digest(value: &impl Serialize) -> String {
    format!("{:016x}", xxh3_64(&serde_json::to_vec(value).unwrap_or_default()))
}

impl SinkDefinition {
    pub fn from_sink(plan: &Plan, sink: &Sink) -> Self {
        let (namespace, servers) = match &sink.target {
            Target::Redis(redis) => (format!("redis sink with prefix `{}`", redis.prefix), list_servers(redis)),
            Target::Feast(redis, feast) => (
                format!("feast sink with prefix `{}` and project `{}`", redis.prefix, feast.project),
                list_servers(redis),
            ),
            Target::Kafka(topics) => (format!("kafka sink with prefix `{}`", topics.prefix), Vec::new()),
        };
        Self { namespace, servers, views: sink.views.iter().map(|view| plan.views[*view].name.clone()).collect() }
    }

    /// Whether both name the same keys or topics. One common server suffices, since seed lists change.
    pub fn has_same_target(&self, other: &Self) -> bool {
        self.namespace == other.namespace
            && (self.servers.is_empty() || self.servers.iter().any(|server| other.servers.contains(server)))
    }
}

impl std::fmt::Display for SinkDefinition {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "the {}", self.namespace)?;
        self.servers.first().map_or(Ok(()), |server| write!(formatter, " at {server}"))
    }
}

/// Returns `HOST:PORT/DATABASE` for each URL, followed by `#MASTER` behind Sentinels.
fn list_servers(redis: &Redis) -> Vec<String> {
    let master = redis.master.as_ref().map(|name| format!("#{name}")).unwrap_or_default();
    let servers = redis.urls.iter().map(|endpoint| {
        let url = endpoint.with_credentials();
        let database = url.path().trim_matches('/').parse::<u32>().unwrap_or(0);
        format!("{}:{}/{database}{master}", url.host_str().unwrap_or_default(), url.port().unwrap_or(6379))
    });
    servers.collect()
}
