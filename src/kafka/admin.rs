//! Requests that describe and change one cluster's topics.

use std::collections::HashMap;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::metadata::Metadata;
use tokio::runtime::Handle;

use super::direct::Connection;
use super::offsets::REQUEST_TIMEOUT;
use super::{Inspector, Logging, Role, TopicError, settings};
use crate::config::{Cluster, Plan, Side, TokenSource};

/// Its calls block, so make them off the runtime's thread.
pub struct Admin {
    pub inspector: Inspector,
    way: Way,
    runtime: Handle,
}

enum Way {
    Library(AdminClient<Logging>),
    Direct(Cluster, TokenSource),
}

impl Admin {
    pub fn new(plan: &Plan, side: Side, runtime: Handle) -> anyhow::Result<Self> {
        let (config, cluster) = (settings(plan, Role::Inspector(side)), plan.kafka.cluster(side));
        let way = match &cluster.token {
            Some(token) => Way::Direct(cluster.clone(), token.clone()),
            None => Way::Library(super::client(&config, Logging)?),
        };
        Ok(Self { inspector: Inspector::with(&config)?, way, runtime })
    }

    /// Of one topic, or of all.
    pub(super) fn metadata(&self, topic: Option<&str>) -> Result<Metadata, TopicError> {
        self.inspector.serve_log();
        let metadata = self.inspector.0.fetch_metadata(topic, REQUEST_TIMEOUT);
        metadata.map_err(|error| TopicError::Unreachable(self.inspector.explain(&error)))
    }

    /// A topic's settings.
    pub(super) fn describe(&self, topic: &str) -> Result<HashMap<String, String>, TopicError> {
        let settings = match &self.way {
            Way::Direct(cluster, token) => {
                self.ask(cluster, token, topic, |broker| broker.describe(topic).map(Some))?
            }
            Way::Library(client) => {
                let described =
                    self.runtime.block_on(client.describe_configs(&[ResourceSpecifier::Topic(topic)], &options()))?;
                let entries = described.into_iter().flatten().flat_map(|resource| resource.entries);
                entries.filter_map(|entry| Some((entry.name, entry.value?))).collect()
            }
        };
        if settings.is_empty() {
            // A topic made a moment ago looks the same as one that we may not describe.
            return Err(TopicError::Unreachable(format!("`{topic}` has no settings that DescribeConfigs may read")));
        }
        Ok(settings)
    }

    /// `size` is its partitions and replicas. Returns the broker's verdict.
    pub(super) fn create_topic(
        &self,
        name: &str,
        size: (i32, i16),
        settings: &[(&str, &str)],
    ) -> Result<RDKafkaErrorCode, TopicError> {
        match &self.way {
            Way::Direct(cluster, token) => {
                self.ask(cluster, token, name, |broker| broker.create(name, size, settings).map(if_in_charge))
            }
            Way::Library(client) => {
                let mut topic = NewTopic::new(name, size.0, TopicReplication::Fixed(size.1.into()));
                topic.config = settings.to_vec();
                Ok(verdict(self.runtime.block_on(client.create_topics([&topic], &options()))?))
            }
        }
    }

    pub(super) fn delete_topic(&self, name: &str) -> Result<RDKafkaErrorCode, TopicError> {
        match &self.way {
            Way::Direct(cluster, token) => {
                self.ask(cluster, token, name, |broker| broker.delete_topic(name).map(if_in_charge))
            }
            Way::Library(client) => Ok(verdict(self.runtime.block_on(client.delete_topics(&[name], &options()))?)),
        }
    }

    pub(super) fn delete_group(&self, name: &str) -> Result<RDKafkaErrorCode, TopicError> {
        match &self.way {
            Way::Direct(cluster, token) => {
                self.ask(cluster, token, name, |broker| broker.delete_group(name).map(if_in_charge))
            }
            Way::Library(client) => Ok(verdict(self.runtime.block_on(client.delete_groups(&[name], &options()))?)),
        }
    }

    /// Tries each broker until one answers. `topic` only keeps the list of brokers from coming with all topics.
    fn ask<T>(
        &self,
        cluster: &Cluster,
        token: &TokenSource,
        topic: &str,
        request: impl Fn(&mut Connection) -> anyhow::Result<Option<T>>,
    ) -> Result<T, TopicError> {
        let mut failure = "no broker is in charge".to_owned();
        for broker in self.metadata(Some(topic))?.brokers() {
            let connection = Connection::open(cluster, token, (broker.host(), broker.port() as u16));
            match connection.and_then(|mut connection| request(&mut connection)) {
                Ok(Some(answer)) => return Ok(answer),
                Ok(None) => {}
                Err(error) => failure = format!("{}: {error:#}", broker.host()),
            }
        }
        Err(TopicError::Unreachable(failure))
    }
}

fn verdict(mut results: Vec<Result<String, (String, RDKafkaErrorCode)>>) -> RDKafkaErrorCode {
    results.pop().and_then(Result::err).map_or(RDKafkaErrorCode::NoError, |(_, code)| code)
}

fn if_in_charge(verdict: RDKafkaErrorCode) -> Option<RDKafkaErrorCode> {
    (!matches!(verdict, RDKafkaErrorCode::NotController | RDKafkaErrorCode::NotCoordinator)).then_some(verdict)
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT * 2)).operation_timeout(Some(REQUEST_TIMEOUT))
}
