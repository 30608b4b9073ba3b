//! The metadata of the ingest group's commits. `docs/formats.md` has the encoding.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::port::{Committed, Record};
use crate::time::Millis;

/// From this version on, the journal's accounts reach the committed offset.
const VERSION: u32 = 2;

/// The default is that of a commit that no worker made, as by an offset reset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceCommit {
    #[serde(rename = "v")]
    version: u32,
    /// The last record before the offset. The next owner fetches it again, to detect a rewritten partition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_record: Option<RecordFingerprint>,
    /// For a commit that applies `start`: no record before the offset is newer than this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped_until: Option<Millis>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordFingerprint {
    pub offset: i64,
    hash: u32,
}

impl RecordFingerprint {
    #[inline]
    pub fn from_record(record: &impl Record) -> Self {
        let hash = xxh3_64_with_seed(record.value().unwrap_or_default(), record.timestamp().unwrap_or(0) as u64);
        Self { offset: record.offset(), hash: hash as u32 }
    }
}

impl SourceCommit {
    pub fn from_worker(last_record: Option<RecordFingerprint>) -> Self {
        Self { version: VERSION, last_record, skipped_until: None }
    }

    pub fn from_start(skipped_until: Option<Millis>) -> Self {
        Self { skipped_until, ..Self::default() }
    }

    pub fn from_committed(committed: &Committed) -> Self {
        let commit: Self = serde_json::from_str(&committed.metadata).unwrap_or_default();
        Self { last_record: commit.last_record.filter(|last| (0..committed.offset).contains(&last.offset)), ..commit }
    }

    pub fn to_committed(self, offset: i64) -> Committed {
        Committed { offset, metadata: serde_json::to_string(&self).unwrap_or_default() }
    }

    /// Whether a worker made the commit, so that the journal had the events before the offset.
    pub fn is_from_worker(self) -> bool {
        self.version > 0
    }

    pub fn is_accounted_for(self) -> bool {
        self.version >= VERSION
    }

    /// Returns the offset from which ingest fetches a partition that has this commit.
    pub fn get_fetch_offset(committed: &Committed) -> i64 {
        Self::from_committed(committed).last_record.map_or(committed.offset, |last| last.offset)
    }
}
