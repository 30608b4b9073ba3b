//! Polls the source partitions' end offsets, and detects partitions that were rewritten. These calls block.
//!
//! librdkafka does not report that a topic was recreated, and continues at the old offset if the new topic has reached
//! it. But in a log that is only appended to, the first offset with a timestamp of at least T never decreases. Each
//! survey stores that offset for its own time, and the next one requests it again.

use std::collections::BTreeMap;

use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use super::{Inspector, looking};
use crate::config::{Plan, Side};
use crate::port::{Partition, Survey};
use crate::time::{Millis, Now};

pub struct SourceSurveyor {
    pub inspector: Inspector,
    /// By partition: a time, and an offset before which no record had a timestamp that late.
    baselines: BTreeMap<Partition, (Millis, i64)>,
    resets: BTreeMap<Partition, Millis>,
}

impl SourceSurveyor {
    pub fn new(plan: &Plan) -> anyhow::Result<Self> {
        // With read_committed, the end offset would stop at an open transaction, and progress would pass later records.
        let inspector = Inspector::with(looking(plan, Side::Source).set("isolation.level", "read_uncommitted"))?;
        Ok(Self { inspector, baselines: BTreeMap::new(), resets: BTreeMap::new() })
    }

    pub fn run_survey(&mut self, plan: &Plan, now: Now) -> KafkaResult<Survey> {
        let mut survey = Survey { steady: now.steady, ..Survey::default() };
        let mut end_offsets = BTreeMap::new();
        for element in self.inspector.resolve(self.inspector.source_partitions(plan, Offset::End)?)?.elements() {
            let partition = Partition { topic: element.topic().into(), number: element.partition().max(0) };
            let end_offset = element.offset().to_raw().filter(|end| *end >= 0 && element.error().is_ok());
            let ends = survey.ends.entry(partition.topic.clone()).or_default();
            ends.resize(ends.len().max(partition.number as usize + 1), None);
            ends[partition.number as usize] = end_offset;
            end_offsets.extend(end_offset.map(|end_offset| (partition, end_offset)));
        }
        // The new baselines are taken before the old ones are checked, so that no rewrite falls between the two.
        let current = self.find_offsets(&end_offsets, |_| Some(now.wall))?;
        let repeated =
            self.find_offsets(&end_offsets, |partition| self.baselines.get(partition).map(|(time, _)| *time))?;
        for (partition, offset) in current {
            let baseline = self.baselines.insert(partition.clone(), (now.wall, offset));
            if baseline.zip(repeated.get(&partition)).is_some_and(|((_, expected), actual)| *actual < expected) {
                self.resets.insert(partition, now.steady);
            }
        }
        Ok(Survey { resets: self.resets.clone(), ..survey })
    }

    /// Returns the first offset at each partition's time, or its end offset if that is lower.
    fn find_offsets(
        &self,
        end_offsets: &BTreeMap<Partition, i64>,
        get_time: impl Fn(&Partition) -> Option<Millis>,
    ) -> KafkaResult<BTreeMap<Partition, i64>> {
        let mut list = TopicPartitionList::new();
        for (partition, time) in end_offsets.keys().filter_map(|partition| Some((partition, get_time(partition)?))) {
            list.add_partition_offset(&partition.topic, partition.number, Offset::Offset(time.max(0)))?;
        }
        let list = self.inspector.resolve(list)?;
        let offsets = list.elements().into_iter().filter(|element| element.error().is_ok()).filter_map(|element| {
            let partition = Partition { topic: element.topic().into(), number: element.partition() };
            let offset = element.offset().to_raw().filter(|offset| *offset >= 0).unwrap_or(i64::MAX);
            Some((partition.clone(), offset.min(*end_offsets.get(&partition)?)))
        });
        Ok(offsets.collect())
    }
}
