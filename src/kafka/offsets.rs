//! Questions about topics' offsets. These calls block.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::context::Witness;
use super::positions::offsets;
use super::{Runs, TopicError, looking};
use crate::config::{Plan, Side};
use crate::port::{Committed, Partition};

pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const COORDINATOR_RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// The list of all topics can be long, so patterns are matched against it only this often.
const MATCH_EVERY: Duration = Duration::from_secs(10);

/// A client that can ask about one cluster's topics, and read and set a group's offsets without joining it.
pub struct Inspector(pub BaseConsumer<Witness>, Mutex<Option<(Instant, Vec<String>)>>);

impl Inspector {
    /// On the source cluster.
    pub fn new(plan: &Plan) -> anyhow::Result<Self> {
        Self::with(&looking(plan, Side::Source))
    }

    pub fn with(config: &ClientConfig) -> anyhow::Result<Self> {
        Ok(Self(super::client(config, Witness::default())?, Mutex::default()))
    }

    /// Those that the config names, and those that match its patterns.
    pub fn source_topics(&self, plan: &Plan) -> KafkaResult<Vec<String>> {
        let mut known = self.1.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, topics)) = known.as_ref().filter(|(asked, _)| asked.elapsed() < MATCH_EVERY) {
            return Ok(topics.clone());
        }
        let mut topics: BTreeSet<_> = plan.source_topics().map(String::from).collect();
        if plan.has_topic_patterns() {
            let all = self.0.fetch_metadata(None, REQUEST_TIMEOUT)?;
            let names = all.topics().iter().map(|topic| topic.name());
            topics.extend(names.filter(|name| plan.source_of(name).is_some()).map(String::from));
        }
        Ok(known.insert((Instant::now(), Vec::from_iter(topics))).1.clone())
    }

    /// Every partition of the source topics, each with this offset.
    pub fn source_partitions(&self, plan: &Plan, offset: Offset) -> KafkaResult<TopicPartitionList> {
        self.serve_log();
        self.partitions_of(self.source_topics(plan)?, offset)
    }

    /// Every partition of these topics, each with this offset. A topic that does not exist has none.
    pub(super) fn partitions_of(
        &self,
        topics: impl IntoIterator<Item = impl AsRef<str>>,
        offset: Offset,
    ) -> KafkaResult<TopicPartitionList> {
        self.serve_log();
        let mut list = TopicPartitionList::new();
        for topic in topics {
            let topic = topic.as_ref();
            for found in self.0.fetch_metadata(Some(topic), REQUEST_TIMEOUT)?.topics() {
                if let Some(error) = found.error().map(Into::into).filter(|error| !super::topics::is_missing(*error)) {
                    return Err(KafkaError::MetadataFetch(error));
                }
                found
                    .partitions()
                    .iter()
                    .try_for_each(|partition| list.add_partition_offset(topic, partition.id(), offset))?;
            }
        }
        Ok(list)
    }

    /// The offsets that each partition of these topics holds. A topic that does not exist has no partitions.
    pub fn held(&self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Runs, TopicError> {
        self.ask_held(topics).map_err(|error| TopicError::Unreachable(self.explain(&error)))
    }

    fn ask_held(&self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> KafkaResult<Runs> {
        let mut all = self.partitions_of(topics, Offset::Invalid)?;
        let mut at = |offset| {
            all.set_all_offsets(offset)?;
            offsets(&self.resolve(all.clone())?)
        };
        let (firsts, ends) = (at(Offset::Beginning)?, at(Offset::End)?);
        let run = |(partition, end)| {
            let first = firsts.get(&partition).copied().unwrap_or(0);
            (partition, first..end)
        };
        Ok(ends.into_iter().map(run).collect())
    }

    /// `topic` only keeps the metadata request from listing all topics.
    pub fn fetch_cluster_id(&self, topic: &str) -> Result<String, TopicError> {
        self.partitions_of([topic], Offset::Invalid).map_err(|error| TopicError::Unreachable(self.explain(&error)))?;
        // A broker need not report one.
        Ok(self.0.client().fetch_cluster_id(REQUEST_TIMEOUT).unwrap_or_default())
    }

    /// A cluster elects the group's coordinator at the first such request, so a coordinator error is retried.
    pub(super) fn fetch_committed_offsets(&self, partitions: &TopicPartitionList) -> KafkaResult<TopicPartitionList> {
        use RDKafkaErrorCode::{CoordinatorLoadInProgress, CoordinatorNotAvailable, NotCoordinator};
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        loop {
            let result = self.0.committed_offsets(partitions.clone(), REQUEST_TIMEOUT);
            let code = result.as_ref().err().and_then(KafkaError::rdkafka_error_code);
            let is_transient =
                matches!(code, Some(NotCoordinator | CoordinatorNotAvailable | CoordinatorLoadInProgress));
            if !is_transient || Instant::now() >= deadline {
                return result;
            }
            std::thread::sleep(COORDINATOR_RETRY_INTERVAL);
        }
    }

    /// Returns the group's commits for those of `partitions` that have one.
    pub(super) fn fetch_commits(&self, partitions: TopicPartitionList) -> KafkaResult<BTreeMap<Partition, Committed>> {
        let mut commits = BTreeMap::new();
        let list = if partitions.count() == 0 { partitions } else { self.fetch_committed_offsets(&partitions)? };
        for element in list.elements() {
            element.error()?;
            if let Offset::Offset(offset) = element.offset() {
                let partition = Partition { topic: element.topic().into(), number: element.partition() };
                commits.insert(partition, Committed { offset, metadata: element.metadata().into() });
            }
        }
        Ok(commits)
    }

    /// Returns, for those of `partitions` that have one, the first offset whose timestamp is at least `time`.
    pub fn find_offsets_at<'p>(
        &self,
        partitions: impl IntoIterator<Item = &'p Partition>,
        time: crate::time::Millis,
    ) -> KafkaResult<BTreeMap<Partition, i64>> {
        let mut list = TopicPartitionList::new();
        for partition in partitions {
            list.add_partition_offset(&partition.topic, partition.number, Offset::Offset(time.max(0)))?;
        }
        offsets(&self.resolve(list)?)
    }

    /// Turns times, or `End` and `Beginning`, into offsets.
    pub fn resolve(&self, list: TopicPartitionList) -> KafkaResult<TopicPartitionList> {
        if list.count() == 0 { Ok(list) } else { self.0.offsets_for_times(list, REQUEST_TIMEOUT) }
    }

    /// The error of a call, with what kept the client from connecting. Records that have been fetched are dropped.
    pub fn explain(&self, error: &KafkaError) -> String {
        self.serve_log();
        self.0.context().take_failure().unwrap_or_else(|| error.to_string())
    }

    /// The library queues its log, and its calls for a token, until it is polled.
    pub fn serve_log(&self) {
        let mut served = None;
        while served.replace(self.0.context().calls()) != served {
            let _ = self.0.poll(Duration::ZERO);
        }
    }
}
