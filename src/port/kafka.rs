//! Reading and writing Kafka.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::ledger::Generation;
use crate::time::Millis;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition {
    pub topic: Arc<str>,
    pub number: i32,
}

impl fmt::Display for Partition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}[{}]", self.topic, self.number)
    }
}

pub trait Record {
    fn offset(&self) -> i64;
    fn timestamp(&self) -> Option<Millis>;
    fn key(&self) -> Option<&[u8]>;
    fn value(&self) -> Option<&[u8]>;
    fn headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)>;

    /// The last of that name.
    fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers().filter(|header| header.0 == name.as_bytes()).last()?.1
    }

    fn to_owned(&self) -> OwnedRecord {
        OwnedRecord {
            offset: self.offset(),
            timestamp: self.timestamp(),
            key: self.key().map(Vec::from),
            value: self.value().map(Vec::from),
            headers: self.headers().map(|(name, value)| (name.into(), value.map(Vec::from))).collect(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct OwnedRecord {
    pub offset: i64,
    pub timestamp: Option<Millis>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

impl OwnedRecord {
    /// Roughly the memory that it takes.
    pub fn bytes(&self) -> usize {
        let length = |bytes: &Option<Vec<u8>>| bytes.as_ref().map_or(0, Vec::len);
        let headers: usize = self.headers.iter().map(|(name, value)| 48 + name.len() + length(value)).sum();
        size_of::<Self>() + length(&self.key) + length(&self.value) + headers
    }
}

impl Record for OwnedRecord {
    fn offset(&self) -> i64 {
        self.offset
    }

    fn timestamp(&self) -> Option<Millis> {
        self.timestamp
    }

    fn key(&self) -> Option<&[u8]> {
        self.key.as_deref()
    }

    fn value(&self) -> Option<&[u8]> {
        self.value.as_deref()
    }

    fn headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        self.headers.iter().map(|(name, value)| (name.as_slice(), value.as_deref()))
    }
}

/// A member of a consumer group.
pub trait Consumer {
    type Record: Record;

    /// An error is one that the client cannot recover from.
    fn event(&mut self) -> anyhow::Result<Option<GroupEvent>>;
    /// Answers a [`GroupEvent::Revoked`]: until then, the partitions can still be committed.
    fn release(&mut self);
    /// Visits at most `most` records, in runs from one partition each, and returns how many there were.
    fn poll(&mut self, most: usize, visit: impl FnMut(&Partition, &[Self::Record])) -> usize;
    fn extent(&self, partition: &Partition) -> Extent;
    /// Continues from the partition's first offset. Records that were fetched before are not polled.
    fn rewind(&mut self, partition: &Partition) -> anyhow::Result<()>;
    /// Answered by one [`GroupEvent::Committed`].
    fn commit(&mut self, commits: &[Commit]);
}

#[derive(Clone, Debug)]
pub enum GroupEvent {
    /// Possibly no partition at all: that too says that the member has joined.
    Assigned(Vec<(Partition, Option<Committed>)>),
    /// They are `lost` when the group has already gone on without this member.
    Revoked {
        partitions: Vec<Partition>,
        lost: bool,
    },
    Committed {
        accepted: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    /// Of the next record to read.
    pub offset: i64,
    pub metadata: String,
}

pub type Commit = (Partition, Committed);

/// What the latest fetch said of a partition.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extent {
    pub first: Option<i64>,
    /// Past the last record polled, and past the transaction markers that follow it.
    pub position: Option<i64>,
    pub end: Option<i64>,
    /// The first offset of the latest batch that failed its CRC check.
    pub corrupt: Option<i64>,
}

impl Extent {
    /// Returns how many of the skipped offsets `gap` were deleted or corrupt. Transaction markers and compaction skip
    /// offsets too, but not below the first offset.
    pub fn count_missing(self, gap: Range<i64>) -> i64 {
        let is_corrupt = self.corrupt.is_some_and(|offset| gap.contains(&offset));
        let end = if is_corrupt { gap.end } else { self.first.unwrap_or(0).min(gap.end) };
        (end - gap.start).max(0)
    }
}

/// The high watermark of every source partition, asked no earlier than `steady`.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub steady: Millis,
    /// By topic, then by partition.
    pub ends: BTreeMap<Arc<str>, Vec<Option<i64>>>,
    /// The partitions that were recreated or truncated, each with the monotonic time of the survey that found it.
    pub resets: BTreeMap<Partition, Millis>,
}

/// Delivers each record at least once, trying for as long as it takes.
pub trait Producer {
    fn send(&mut self, record: Outgoing, ticket: Ticket);
    /// An error is one that the client cannot recover from.
    fn delivered(&mut self) -> anyhow::Result<Option<Delivery>>;
}

#[derive(Clone, Debug)]
pub enum Outgoing {
    Journal { shard: u32, bytes: Vec<u8> },
    DeadLetter(OwnedRecord),
}

/// Comes back with the delivery.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub generation: Option<Generation>,
    pub sent: Millis,
    pub bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    pub ticket: Ticket,
    /// The broker's time when it appended a journal record.
    pub appended: Option<Millis>,
}
