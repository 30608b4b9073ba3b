//! What the judge knows of records that Kafka lost. A lost event still counts: its columns must be withheld.

use freshet::port::OwnedRecord;

use super::Judge;
use crate::pipeline::encode;

impl Judge {
    /// The source has dropped `records` at an offset that no worker had reached, which leaves no trace.
    pub fn record_traceless_loss(&mut self, records: &[OwnedRecord]) {
        const FRAME_LENGTH: usize = 5;
        for fact in self.keys.values_mut().flat_map(|key| &mut key.facts) {
            let payload = &encode(&fact.event, 0)[FRAME_LENGTH..];
            fact.is_optional |= records.iter().flat_map(|record| &record.value).any(|value| value.ends_with(payload));
        }
    }

    pub fn record_journal_truncation(&mut self, shard: u32) {
        self.truncated_shards.insert(shard);
        for key in self.keys.values_mut().filter(|key| key.shard == shard) {
            key.latest = None;
            key.facts.iter_mut().flat_map(|fact| &mut fact.offset).for_each(|offset| *offset = -1);
        }
    }
}
