//! A progress mark: how far one ingest thread has read its partitions.

use super::{MARK, record_of};
use crate::time::Millis;
use crate::wire::{Input, Malformed, Output};

const MOST_PARTITIONS: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mark {
    /// All that the listed partitions held at this time is in the journal, before this mark.
    pub through: Millis,
    /// When the partitions were counted.
    pub surveyed: Millis,
    /// Every source topic, so that a shard knows which partitions it has not heard of.
    pub topics: Vec<MarkedTopic>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MarkedTopic {
    pub name: String,
    pub partitions: usize,
    pub read: Vec<usize>,
}

impl Mark {
    pub fn record(&self) -> Vec<u8> {
        record_of(MARK, |out| {
            out.put_signed(self.through);
            out.put_signed(self.surveyed);
            out.put_list(&self.topics, |out, topic| {
                out.put_bytes(topic.name.as_bytes());
                out.put_unsigned(topic.partitions as u64);
                out.put_list(&topic.read, |out, partition| out.put_unsigned(*partition as u64));
            });
        })
    }

    pub fn read(mut input: Input<'_>) -> Result<Self, Malformed> {
        let (through, surveyed) = (input.signed()?, input.signed()?);
        let topics = input.list(|input| {
            Ok(MarkedTopic {
                name: input.string()?.to_owned(),
                partitions: input.count()?,
                read: input.list(Input::count)?,
            })
        })?;
        let partitions = topics.iter().fold(0, |sum: usize, topic| sum.saturating_add(topic.partitions));
        if partitions <= MOST_PARTITIONS { Ok(Self { through, surveyed, topics }) } else { Err(Malformed::Range) }
    }
}
