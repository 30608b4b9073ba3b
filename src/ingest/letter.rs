//! A dead letter: its headers, written and read back.

use std::str::FromStr;

use super::Rejection;
use crate::port::{OwnedRecord, Partition, Record};
use crate::time::Millis;

#[derive(Clone, Debug)]
pub struct Letter {
    pub reason: String,
    pub detail: String,
    /// When it was set aside.
    pub rejected: Millis,
    /// Where the source had it.
    pub partition: Partition,
    /// As the source had it, unless it `is_truncated`.
    pub record: OwnedRecord,
    pub is_truncated: bool,
}

impl Rejection {
    /// The record as it came, with headers that say where from and why.
    pub fn dead_letter(&self, partition: &Partition, mut record: OwnedRecord) -> OwnedRecord {
        let ours = [
            ("freshet.reason", self.reason.name().to_owned()),
            ("freshet.detail", self.detail.clone()),
            ("freshet.topic", partition.topic.to_string()),
            ("freshet.partition", partition.number.to_string()),
            ("freshet.offset", record.offset.to_string()),
        ];
        // The dead letter's own timestamp is when it was rejected: with an old one, retention could take it at once.
        let timestamp = record.timestamp.take().map(|timestamp| ("freshet.timestamp", timestamp.to_string()));
        record.headers.extend(ours.into_iter().chain(timestamp).map(|(name, value)| (name.into(), Some(value.into()))));
        record
    }
}

impl Letter {
    /// `None` for a record that no worker wrote.
    pub fn read(letter: &impl Record) -> Option<Self> {
        let mut record = letter.to_owned();
        // Ours come last: the record may have been another pipeline's dead letter, with such headers of its own.
        let first = record.headers.iter().rposition(|(name, _)| name == b"freshet.reason")?;
        let ours = OwnedRecord { headers: record.headers.split_off(first), ..OwnedRecord::default() };
        let text = |name| Some(String::from_utf8_lossy(ours.header(name)?).into_owned());
        (record.offset, record.timestamp) = (number(&ours, "freshet.offset")?, number(&ours, "freshet.timestamp"));
        Some(Self {
            reason: text("freshet.reason")?,
            detail: text("freshet.detail")?,
            rejected: letter.timestamp()?,
            partition: Partition { topic: text("freshet.topic")?.into(), number: number(&ours, "freshet.partition")? },
            is_truncated: ours.header("freshet.truncated").is_some(),
            record,
        })
    }
}

fn number<T: FromStr>(record: &OwnedRecord, header: &str) -> Option<T> {
    str::from_utf8(record.header(header)?).ok()?.parse().ok()
}
