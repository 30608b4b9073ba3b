//! Finds and deletes a pipeline's groups and topics. These calls block.

use anyhow::{anyhow, bail};
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use tokio::runtime::Handle;

use super::offsets::REQUEST_TIMEOUT;
use super::positions::offsets;
use super::topics::is_missing;
use super::{Admin, Inspector, TopicError, looking};
use crate::config::{Plan, Side};

/// For one cluster.
pub struct Remover {
    config: ClientConfig,
    admin: Admin,
    pub inspector: Inspector,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupState {
    /// It has committed nothing, if it exists at all.
    Blank,
    Idle,
    InUse,
}

impl Remover {
    pub fn new(plan: &Plan, side: Side, runtime: &Handle) -> anyhow::Result<Self> {
        let mut config = looking(plan, side);
        config.remove("group.protocol").remove("group.remote.assignor");
        Ok(Self { admin: Admin::new(plan, side, runtime.clone())?, inspector: Inspector::with(&config)?, config })
    }

    pub fn groups(&self) -> Result<Vec<String>, TopicError> {
        let list = self.inspector.0.fetch_group_list(None, REQUEST_TIMEOUT);
        let list = list.map_err(|error| TopicError::Unreachable(self.inspector.explain(&error)))?;
        Ok(list.groups().iter().map(|group| group.name().to_owned()).collect())
    }

    /// The library cannot list the members of a group under the newer protocol. But under either, a broker lets a
    /// stranger commit only to a group without members: so this commits again what is committed already.
    pub fn state_of(&self, group: &str, topics: &[String]) -> Result<GroupState, TopicError> {
        let (stranger, mut asked) =
            (Inspector::with(self.config.clone().set("group.id", group))?, TopicPartitionList::new());
        for partition in self.inspector.held(topics)?.keys() {
            asked.add_partition(&partition.topic, partition.number);
        }
        if asked.count() == 0 {
            return Ok(GroupState::Blank);
        }
        let (committed, mut again) = (stranger.fetch_committed_offsets(&asked)?, TopicPartitionList::new());
        let Some((partition, offset)) = offsets(&committed)?.pop_first() else { return Ok(GroupState::Blank) };
        let mut element = again.add_partition(&partition.topic, partition.number);
        element.set_offset(Offset::Offset(offset))?;
        let found = committed.find_partition(&partition.topic, partition.number);
        found.iter().for_each(|found| element.set_metadata(found.metadata()));
        match stranger.0.commit(&again, CommitMode::Sync) {
            Ok(()) => Ok(GroupState::Idle),
            Err(KafkaError::ConsumerCommit(
                RDKafkaErrorCode::UnknownMemberId | RDKafkaErrorCode::RebalanceInProgress,
            )) => Ok(GroupState::InUse),
            Err(error) => Err(anyhow!("cannot tell whether the group `{group}` is in use: {error}").into()),
        }
    }

    pub fn delete_group(&self, group: &str) -> anyhow::Result<()> {
        match self.admin.delete_group(group)? {
            RDKafkaErrorCode::NoError | RDKafkaErrorCode::GroupIdNotFound => Ok(()),
            RDKafkaErrorCode::NonEmptyGroup => bail!("the group `{group}` has members: stop them first"),
            code => bail!("cannot delete the group `{group}` ({code}): it takes the right to Delete it"),
        }
    }

    pub fn delete_topic(&self, topic: &str) -> anyhow::Result<()> {
        match self.admin.delete_topic(topic)? {
            code if code == RDKafkaErrorCode::NoError || is_missing(code) => Ok(()),
            code => bail!("cannot delete the topic `{topic}` ({code}): it takes the right to Delete it"),
        }
    }
}
