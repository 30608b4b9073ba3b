//! A member of a consumer group, whose rebalances the loop answers in its own time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use tokio::sync::watch;

use super::context::logs_as_usual;
use super::fetch::{Fetched, Fetcher};
use crate::port::{Commit, Committed, Consumer, Extent, GroupEvent, Partition, Record};
use crate::stage::SourceCommit;

const ASK_FOR: Duration = Duration::from_secs(2);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(200);

/// Where an assigned partition is read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reads {
    FromCommitted,
    FromBeginning,
}

pub struct GroupConsumer {
    fetcher: Fetcher<Group>,
    reads: Reads,
    /// The topics to read, where those can change.
    subscription: Option<watch::Receiver<Vec<String>>>,
    /// So that a run of records gets its topic without an allocation.
    topics: BTreeSet<Arc<str>>,
    /// Revoked, and not yet released.
    revoked: Option<TopicPartitionList>,
    ask_at: Instant,
    /// By partition: the offset of the latest batch that failed its CRC check.
    corrupt_offsets: BTreeMap<Partition, i64>,
}

#[derive(Default)]
struct Group {
    news: Mutex<VecDeque<News>>,
    is_closing: AtomicBool,
}

enum News {
    Assign(TopicPartitionList),
    Revoke { partitions: TopicPartitionList, lost: bool },
    Committed { accepted: bool },
}

impl Group {
    fn news(&self) -> MutexGuard<'_, VecDeque<News>> {
        self.news.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

logs_as_usual!(Group);

impl ConsumerContext for Group {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, kind: RDKafkaRespErr, partitions: &mut TopicPartitionList) {
        let is_assignment = kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        if self.is_closing.load(Ordering::Relaxed) {
            return change_assignment(consumer, is_assignment, partitions);
        }
        let (partitions, lost) = (partitions.clone(), consumer.assignment_lost());
        self.news().push_back(if is_assignment { News::Assign(partitions) } else { News::Revoke { partitions, lost } });
    }

    fn commit_callback(&self, result: KafkaResult<()>, offsets: &TopicPartitionList) {
        let result = result.and_then(|()| offsets.elements().iter().try_for_each(|partition| partition.error()));
        if let Err(error) = &result {
            tracing::warn!(%error, "a commit was not accepted; the next one covers it");
        }
        self.news().push_back(News::Committed { accepted: result.is_ok() });
    }
}

fn change_assignment(consumer: &BaseConsumer<Group>, is_assignment: bool, partitions: &TopicPartitionList) {
    let changed = match (consumer.rebalance_protocol(), is_assignment) {
        (RebalanceProtocol::Cooperative, true) => consumer.incremental_assign(partitions),
        (RebalanceProtocol::Cooperative, false) => consumer.incremental_unassign(partitions),
        (_, true) => consumer.assign(partitions),
        (_, false) => consumer.unassign(),
    };
    if let Err(error) = changed {
        tracing::warn!(%error, "could not follow a rebalance");
    }
}

impl GroupConsumer {
    /// Make it on the thread that will use it: that is the one it wakes.
    pub fn join(config: &ClientConfig, topics: &[&str], reads: Reads) -> anyhow::Result<Self> {
        let fetcher = Fetcher::new(super::client(config, Group::default())?);
        if !topics.is_empty() {
            fetcher.consumer.subscribe(topics)?;
        }
        let (topics, corrupt_offsets) = Default::default();
        Ok(Self { fetcher, reads, subscription: None, topics, revoked: None, ask_at: Instant::now(), corrupt_offsets })
    }

    /// Joins once there are topics, and follows their changes. The library's own patterns would take in our topics,
    /// and mean other things under the two group protocols.
    pub fn follow(config: &ClientConfig, mut topics: watch::Receiver<Vec<String>>) -> anyhow::Result<Self> {
        topics.mark_changed();
        let mut consumer = Self::join(config, &[], Reads::FromCommitted)?;
        consumer.subscription = Some(topics);
        Ok(consumer)
    }

    /// Reads these partitions from these offsets, and joins no group.
    pub(super) fn alone<'p>(
        config: &ClientConfig,
        starts: impl Iterator<Item = (&'p Partition, i64)>,
    ) -> anyhow::Result<Self> {
        let (consumer, mut list) = (Self::join(config, &[], Reads::FromBeginning)?, TopicPartitionList::new());
        for (partition, start) in starts {
            consumer.fetcher.forward(partition);
            list.add_partition_offset(&partition.topic, partition.number, Offset::Offset(start))?;
        }
        consumer.fetcher.consumer.assign(&list)?;
        Ok(consumer)
    }

    pub(super) fn pause(&self, partition: &Partition) -> KafkaResult<()> {
        let mut list = TopicPartitionList::with_capacity(1);
        list.add_partition(&partition.topic, partition.number);
        self.fetcher.consumer.pause(&list)
    }

    fn subscribe_anew(&mut self) -> KafkaResult<()> {
        let changed = self.subscription.as_mut().filter(|topics| topics.has_changed().unwrap_or(false));
        let Some(topics) = changed.map(|topics| topics.borrow_and_update().clone()) else { return Ok(()) };
        let topics: Vec<_> = topics.iter().map(String::as_str).collect();
        if topics.is_empty() { Ok(()) } else { self.fetcher.consumer.subscribe(&topics) }
    }

    fn partition(topics: &mut BTreeSet<Arc<str>>, topic: &str, number: i32) -> Partition {
        let topic = topics.get(topic).cloned().unwrap_or_else(|| {
            let topic = Arc::<str>::from(topic);
            topics.insert(Arc::clone(&topic));
            topic
        });
        Partition { topic, number }
    }

    fn serve_events(&self) -> anyhow::Result<()> {
        let consumer = &self.fetcher.consumer;
        // At least once, which also tells the library that the loop is alive.
        loop {
            match consumer.poll(Duration::ZERO) {
                Some(Ok(_)) => bail!("a record came by another way than its partition's queue"),
                Some(Err(KafkaError::MessageConsumptionFatal(code))) => {
                    let reason = consumer.client().fatal_error().map(|(_, reason)| reason).unwrap_or_default();
                    bail!("Kafka has shut this consumer out: {code} {reason}");
                }
                Some(Err(error)) => tracing::debug!(target: "kafka", %error),
                None => {}
            }
            if !self.fetcher.has_events() {
                return Ok(());
            }
        }
    }

    /// The next event. `start` turns an assigned partition's commit into the offset to read from, or into
    /// `None` for its beginning.
    pub fn event_starting(
        &mut self,
        start: impl FnMut(&Partition, Option<&Committed>) -> Option<i64>,
    ) -> anyhow::Result<Option<GroupEvent>> {
        self.subscribe_anew()?;
        self.serve_events()?;
        if self.revoked.is_some() || Instant::now() < self.ask_at {
            return Ok(None);
        }
        let group = Arc::clone(self.fetcher.consumer.context());
        let Some(news) = group.news().pop_front() else { return Ok(None) };
        Ok(match news {
            News::Committed { accepted } => Some(GroupEvent::Committed { accepted }),
            News::Revoke { partitions: list, lost } => {
                let elements = list.elements();
                let partitions = elements
                    .iter()
                    .map(|each| Self::partition(&mut self.topics, each.topic(), each.partition()))
                    .collect();
                self.revoked = Some(list);
                Some(GroupEvent::Revoked { partitions, lost })
            }
            News::Assign(partitions) => match self.accept(&partitions, start) {
                Ok(assigned) => Some(assigned),
                Err(error) => {
                    tracing::warn!(%error, "cannot read the group's committed offsets yet");
                    group.news().push_front(News::Assign(partitions));
                    self.ask_at = Instant::now() + ASK_AGAIN_AFTER;
                    None
                }
            },
        })
    }

    fn accept(
        &mut self,
        partitions: &TopicPartitionList,
        mut start: impl FnMut(&Partition, Option<&Committed>) -> Option<i64>,
    ) -> KafkaResult<GroupEvent> {
        let consumer = &self.fetcher.consumer;
        let found = if partitions.count() > 0 {
            consumer.committed_offsets(partitions.clone(), ASK_FOR)?
        } else {
            partitions.clone()
        };
        let (mut assigned, mut starts) = (Vec::new(), TopicPartitionList::new());
        for element in found.elements() {
            element.error()?;
            let offset = element.offset().to_raw().filter(|offset| *offset >= 0);
            let committed = offset.map(|offset| Committed { offset, metadata: element.metadata().to_owned() });
            let partition = Self::partition(&mut self.topics, element.topic(), element.partition());
            let start = start(&partition, committed.as_ref()).map_or(Offset::Beginning, Offset::Offset);
            starts.add_partition_offset(element.topic(), element.partition(), start)?;
            self.fetcher.forward(&partition);
            assigned.push((partition, committed));
        }
        change_assignment(consumer, true, &starts);
        Ok(GroupEvent::Assigned(assigned))
    }
}

impl Consumer for GroupConsumer {
    type Record = Fetched;

    fn event(&mut self) -> anyhow::Result<Option<GroupEvent>> {
        let reads = self.reads;
        self.event_starting(|_, committed| {
            committed.filter(|_| reads == Reads::FromCommitted).map(SourceCommit::get_fetch_offset)
        })
    }

    fn release(&mut self) {
        if let Some(partitions) = self.revoked.take() {
            change_assignment(&self.fetcher.consumer, false, &partitions);
        }
    }

    #[inline]
    fn poll(&mut self, most: usize, mut visit: impl FnMut(&Partition, &[Fetched])) -> usize {
        self.fetcher.with_batch(most, |batch| {
            for run in batch.chunk_by(Fetched::continues) {
                let (topic, number) = run[0].place();
                let partition = Self::partition(&mut self.topics, &String::from_utf8_lossy(topic), number);
                if run[0].is_corrupt_batch() {
                    // The library fetches the batch again and again, and reports it each time.
                    let offset = run[0].offset();
                    if self.corrupt_offsets.insert(partition.clone(), offset) != Some(offset) {
                        let detail = String::from_utf8_lossy(run[0].value().unwrap_or_default());
                        tracing::error!(%partition, offset, %detail, "a corrupt batch blocks the partition: make a healthy replica its leader, or skip the batch as the runbook describes");
                    }
                } else if run[0].is_error() {
                    tracing::warn!(target: "kafka", %partition, "{}", String::from_utf8_lossy(run[0].value().unwrap_or_default()));
                } else {
                    visit(&partition, run);
                }
            }
            batch.len()
        })
    }

    fn extent(&self, partition: &Partition) -> Extent {
        let mut list = TopicPartitionList::with_capacity(1);
        list.add_partition(&partition.topic, partition.number);
        self.fetcher.positions(&mut list);
        let position = list.elements().first().and_then(|element| element.offset().to_raw());
        let ((first, end), known) = (self.fetcher.watermarks(partition), |offset: &i64| *offset >= 0);
        let corrupt = self.corrupt_offsets.get(partition).copied();
        Extent {
            first: Some(first).filter(known),
            position: position.filter(known),
            end: Some(end).filter(known),
            corrupt,
        }
    }

    fn rewind(&mut self, partition: &Partition) -> anyhow::Result<()> {
        let result = self.fetcher.consumer.seek(&partition.topic, partition.number, Offset::Beginning, ASK_FOR);
        result.with_context(|| format!("cannot seek to the beginning of {partition}"))
    }

    fn commit(&mut self, commits: &[Commit]) {
        let mut list = TopicPartitionList::with_capacity(commits.len());
        let listed = commits.iter().try_for_each(|(partition, committed)| {
            let mut element = list.add_partition(&partition.topic, partition.number);
            if !committed.metadata.is_empty() {
                element.set_metadata(&committed.metadata);
            }
            element.set_offset(Offset::Offset(committed.offset))
        });
        if listed.is_err() || !self.fetcher.commit(&list) {
            self.fetcher.consumer.context().news().push_back(News::Committed { accepted: false });
        }
    }
}

impl Drop for GroupConsumer {
    /// Leaving the group waits for every rebalance to be answered.
    fn drop(&mut self) {
        self.release();
        let consumer = &self.fetcher.consumer;
        consumer.context().is_closing.store(true, Ordering::Relaxed);
        for news in std::mem::take(&mut *consumer.context().news()) {
            match news {
                News::Assign(partitions) => change_assignment(consumer, true, &partitions),
                News::Revoke { partitions, .. } => change_assignment(consumer, false, &partitions),
                News::Committed { .. } => {}
            }
        }
    }
}
