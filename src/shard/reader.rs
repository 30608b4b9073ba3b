//! A shard as a command reads it, from outside the group.

use std::sync::Arc;

use smallvec::SmallVec;

use super::leftovers::keepers;
use super::{Checkpoint, Clock, Counts, Options, Phase, Shard};
use crate::config::Plan;
use crate::journal::Unreadable;
use crate::time::Millis;

impl Shard {
    /// One that never claims, and keeps the events that matter from `as_of` on.
    pub(super) fn reader(plan: &Arc<Plan>, number: u32, as_of: Millis) -> Self {
        let resume =
            Checkpoint { offset: i64::MAX, timers: as_of, keepers: Some(keepers(plan)), ..Checkpoint::default() };
        Self { phase: Phase::Fenced { proof: None }, ..Self::new(plan, number, resume, Options::seeded(0)) }
    }

    /// For a [`Self::reader`].
    pub(super) fn replay(&mut self, offset: i64, appended: Millis, record: &[u8]) -> Result<(), Unreadable> {
        let clock = Clock { time: self.time, broker: self.time, steady: 0, is_trusted: false };
        let mut counts = SmallVec::<[_; 8]>::from_elem(Counts::default(), self.tables.len());
        self.read(offset, appended, record, clock, &mut counts)
    }
}
