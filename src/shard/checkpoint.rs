//! What compute commits for a shard.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::leftovers::{Keeper, Keepers};
use crate::port::Committed;
use crate::time::{Millis, TIME_BITS};

const VERSION: u32 = 1;
/// What a broker takes by default.
const LONGEST_METADATA: usize = 4_096;

/// The default is that of a shard that has never been served: all of its journal is news.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checkpoint {
    /// The sinks have the rows of every record before this one.
    pub offset: i64,
    /// The append time of the record before `offset`. Another time there means that the journal was truncated.
    pub last_appended: Option<Millis>,
    /// The sinks may have rows of keys whose events were lost, and no scan has deleted them yet.
    pub has_orphan_rows: bool,
    /// The sinks also have the rows of every timer due by this time.
    pub timers: Millis,
    /// They have no rows but those that these definitions keep.
    pub keepers: Option<Keepers>,
}

#[derive(Serialize, Deserialize)]
struct Metadata {
    v: u32,
    timers: Millis,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_appended: Option<Millis>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_orphan_rows: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    views: Option<BTreeMap<String, Keeper>>,
}

impl Checkpoint {
    pub fn committed(&self) -> Committed {
        let Self { timers, last_appended, has_orphan_rows, .. } = *self;
        let text =
            |views| serde_json::to_string(&Metadata { v: VERSION, timers, last_appended, has_orphan_rows, views });
        let whole = text(self.keepers.as_deref().cloned()).ok().filter(|whole| whole.len() <= LONGEST_METADATA);
        let metadata = whole.or_else(|| text(None).ok()).unwrap_or_default();
        Committed { offset: self.offset, metadata }
    }

    /// A commit that is not one of ours, as after a reset of the group's offsets, is trusted in nothing: every row is
    /// then written again, which is always right.
    pub fn from_committed(committed: &Committed) -> Self {
        match serde_json::from_str(&committed.metadata) {
            Ok(Metadata { v: VERSION, timers, last_appended, has_orphan_rows, views })
                if (0..1 << TIME_BITS).contains(&timers) =>
            {
                Self {
                    offset: committed.offset,
                    last_appended,
                    has_orphan_rows,
                    timers,
                    keepers: views.map(Keepers::new),
                }
            }
            _ => Self::default(),
        }
    }
}
