//! Where both groups are in their topics, asked of the brokers alone. These calls block.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::{Inspector, looking};
use crate::config::{Plan, Side, Start};
use crate::journal::{Entries, Entry};
use crate::lag::{Position, Stage};
use crate::port::Partition;

/// For all the oldest records together. One that has not come by then has no known age.
const FETCH_WITHIN: Duration = Duration::from_millis(1_500);

/// Little more than the one record that is wanted.
const PEEKING: [(&str, &str); 5] = [
    ("fetch.wait.max.ms", "10"),
    ("fetch.min.bytes", "1"),
    ("max.partition.fetch.bytes", "65536"),
    ("queued.min.messages", "100"),
    ("enable.partition.eof", "true"),
];

/// Reads one stage's offsets, and never joins its group.
pub struct Surveyor {
    stage: Stage,
    brokers: String,
    inspector: Inspector,
    /// A `read_uncommitted` client, which sees past an open transaction. `None` for the journal, which has none.
    uncommitted_client: Option<Inspector>,
    /// Runs of offsets that are known to hold no work, so that no look reads them again.
    idle: HashMap<Partition, std::ops::Range<i64>>,
}

impl Surveyor {
    pub fn new(plan: &Plan, stage: Stage) -> anyhow::Result<Self> {
        let side = if stage == Stage::Ingest { Side::Source } else { Side::Own };
        let (mut config, cluster) = (looking(plan, side), plan.kafka.cluster(side));
        config.remove("fetch.message.max.bytes");
        for (key, value) in PEEKING {
            config.set(key, value);
        }
        let inspector = Inspector::with(&config)?;
        config.set("isolation.level", "read_uncommitted");
        let uncommitted_client = (stage == Stage::Ingest).then(|| Inspector::with(&config)).transpose()?;
        Ok(Self { stage, brokers: cluster.brokers.clone(), inspector, uncommitted_client, idle: HashMap::new() })
    }

    pub fn explain(&self, error: &KafkaError) -> anyhow::Error {
        let (brokers, cause) = (&self.brokers, self.inspector.explain(error));
        anyhow::anyhow!(
            "no answer from Kafka at {brokers} ({cause}): check `brokers`, the security settings and the ACLs"
        )
    }

    /// A journal that has not been made yet has no partitions.
    pub fn positions(&self, plan: &Plan) -> KafkaResult<Vec<Position>> {
        let partitions = match self.stage {
            Stage::Ingest => self.inspector.source_partitions(plan, Offset::Invalid)?,
            Stage::Compute => self.inspector.partitions_of([&plan.names.journal], Offset::Invalid)?,
        };
        if partitions.count() == 0 {
            return Ok(Vec::new());
        }
        let at = |offset| {
            let mut list = partitions.clone();
            list.set_all_offsets(offset)?;
            offsets(&self.inspector.resolve(list)?)
        };
        // Commits come before ends, so that none is ahead of its end.
        let committed = offsets(&self.inspector.fetch_committed_offsets(&partitions)?)?;
        let firsts = at(Offset::Beginning)?;
        // High watermarks are requested before last stable offsets, so that only an open transaction puts them higher.
        let high_watermarks = self.fetch_high_watermarks(plan, &partitions)?;
        let stable_ends = at(Offset::End)?;
        let ends = high_watermarks.unwrap_or_else(|| stable_ends.clone());
        let is_new = self.stage == Stage::Ingest && committed.is_empty();
        let starts = match plan.kafka.start {
            Start::Latest if is_new => stable_ends.clone(),
            Start::At(time) if is_new => at(Offset::Offset(time.max(0)))?,
            _ => firsts.clone(),
        };
        if ends.len().min(stable_ends.len()).min(firsts.len()) < partitions.count() {
            return Err(KafkaError::OffsetFetch(rdkafka::error::RDKafkaErrorCode::OffsetNotAvailable));
        }
        let position = |(partition, end): (Partition, i64)| {
            let first = firsts.get(&partition).map_or(0, |first| end.min(*first));
            let stable_end = stable_ends.get(&partition).map_or(end, |stable_end| end.min(*stable_end));
            let (next, deleted) = match committed.get(&partition) {
                // The topic was made again, and a worker would read it whole.
                Some(committed) if *committed > end => (first, 0),
                Some(committed) => (first.max(*committed), (first - committed).max(0)),
                None => (starts.get(&partition).map_or(stable_end, |start| end.min(*start)), 0),
            };
            Position {
                stage: self.stage,
                partition,
                next,
                // An offset reset can commit past the last stable offset.
                stable_end: stable_end.max(next),
                end,
                first_unread: next,
                stamped: None,
                transaction_timestamp: None,
                deleted,
            }
        };
        Ok(ends.into_iter().map(position).collect())
    }

    /// Returns `None` for the journal, whose high watermarks equal its last stable offsets.
    fn fetch_high_watermarks(
        &self,
        plan: &Plan,
        partitions: &TopicPartitionList,
    ) -> KafkaResult<Option<BTreeMap<Partition, i64>>> {
        let Some(client) = &self.uncommitted_client else { return Ok(None) };
        // Refreshes this client's metadata cache, which may lack a partition that was just added.
        client.partitions_of(self.inspector.source_topics(plan)?, Offset::Invalid)?;
        let mut request = partitions.clone();
        request.set_all_offsets(Offset::End)?;
        offsets(&client.resolve(request)?).map(Some)
    }

    /// Sets `transaction_timestamp` in each position that has an open transaction, from the record at `stable_end`.
    pub fn fetch_transaction_timestamps(&self, positions: &mut [Position]) -> KafkaResult<()> {
        let Some(consumer) = self.uncommitted_client.as_ref().map(|client| &client.0) else { return Ok(()) };
        let (mut pending, mut assignment) = (BTreeMap::new(), TopicPartitionList::new());
        for position in positions.iter_mut().filter(|position| position.stable_end < position.end) {
            let Partition { topic, number } = &position.partition;
            assignment.add_partition_offset(topic, *number, Offset::Offset(position.stable_end))?;
            pending.insert(position.partition.clone(), position);
        }
        if pending.is_empty() {
            return Ok(());
        }
        consumer.incremental_assign(&assignment)?;
        let deadline = Instant::now() + FETCH_WITHIN;
        while !pending.is_empty()
            && let Some(timeout) = deadline.checked_duration_since(Instant::now())
        {
            let Some(Ok(message)) = consumer.poll(timeout) else { continue };
            let partition = Partition { topic: message.topic().into(), number: message.partition() };
            if let Some(position) = pending.remove(&partition) {
                position.transaction_timestamp = message.timestamp().to_millis();
                let mut finished = TopicPartitionList::new();
                finished.add_partition(&partition.topic, partition.number);
                consumer.incremental_unassign(&finished)?;
            }
        }
        consumer.incremental_unassign(&consumer.assignment()?)
    }

    /// Fetches each partition's oldest record that is work, and fills in its offset and time.
    pub fn find_oldest<'a>(&mut self, positions: impl Iterator<Item = &'a mut Position>) -> KafkaResult<()> {
        let (mut open, mut starts) = (BTreeMap::new(), TopicPartitionList::new());
        for position in positions {
            let idle = self.idle.get(&position.partition);
            if let Some(idle) = idle.filter(|idle| idle.contains(&position.next) && idle.end <= position.stable_end) {
                position.first_unread = idle.end;
            }
            if position.first_unread < position.stable_end {
                let Partition { topic, number } = &position.partition;
                starts.add_partition_offset(topic, *number, Offset::Offset(position.first_unread))?;
                open.insert(position.partition.clone(), position);
            }
        }
        let (consumer, deadline) = (&self.inspector.0, Instant::now() + FETCH_WITHIN);
        consumer.incremental_assign(&starts)?;
        while !open.is_empty()
            && let Some(polled) = deadline.checked_duration_since(Instant::now()).and_then(|left| consumer.poll(left))
        {
            let mut done = Vec::new();
            match polled {
                Ok(message) => {
                    let partition = Partition { topic: message.topic().into(), number: message.partition() };
                    let Some(position) = open.get_mut(&partition) else { continue };
                    let is_work = self.stage == Stage::Ingest || is_work(message.payload().unwrap_or_default());
                    position.first_unread = position.stable_end.min(message.offset() + i64::from(!is_work));
                    position.stamped = message.timestamp().to_millis().filter(|_| is_work);
                    done.extend((is_work || position.first_unread == position.stable_end).then_some(partition));
                }
                // The error names no topic, but the consumer's position has passed the markers that end the partition.
                Err(KafkaError::PartitionEOF(number)) => {
                    let reached = offsets(&consumer.position()?).unwrap_or_default();
                    for (partition, position) in open.iter_mut().filter(|(partition, _)| partition.number == number) {
                        if reached.get(partition).is_some_and(|reached| *reached >= position.stable_end) {
                            position.first_unread = position.stable_end;
                            done.push(partition.clone());
                        }
                    }
                }
                Err(error) => tracing::debug!(target: "kafka", %error),
            }
            let mut finished = TopicPartitionList::new();
            for (partition, position) in done.iter().filter_map(|partition| open.remove_entry(partition)) {
                finished.add_partition(&partition.topic, partition.number);
                self.idle.insert(partition, position.next..position.first_unread);
            }
            if finished.count() > 0 {
                consumer.incremental_unassign(&finished)?;
            }
        }
        self.idle
            .extend(open.into_iter().map(|(partition, position)| (partition, position.next..position.first_unread)));
        consumer.incremental_unassign(&consumer.assignment()?)
    }
}

/// Marks, claims, rosters and clock ticks reach the journal also while nothing happens.
fn is_work(record: &[u8]) -> bool {
    let Ok(mut entries) = Entries::of(record) else { return true };
    std::iter::from_fn(|| entries.read().transpose()).any(|entry| {
        !matches!(
            entry,
            Ok(Entry::Mark(_) | Entry::Claim(_) | Entry::Roster(_) | Entry::Manifest(_) | Entry::Account(_))
        )
    })
}

/// Without the partitions that have none.
pub(super) fn offsets(list: &TopicPartitionList) -> KafkaResult<BTreeMap<Partition, i64>> {
    let mut offsets = BTreeMap::new();
    for element in list.elements() {
        element.error()?;
        if let Offset::Offset(offset) = element.offset() {
            offsets.insert(Partition { topic: element.topic().into(), number: element.partition() }, offset);
        }
    }
    Ok(offsets)
}
