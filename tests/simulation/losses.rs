//! The seeded runs again, with Kafka losing records and offsets. Each column must be correct or withheld.

use std::collections::BTreeMap;

use freshet::journal::{Entries, Entry};
use freshet::port::{Committed, OwnedRecord};
use freshet::stage::SourceCommit;

use crate::deploys::create_world;
use crate::faults::Fault;
use crate::seeded::run_many;
use crate::world::{Stray, World, tell};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    SourceRetention,
    ExpiredOffsets,
    /// An operator resets the ingest group's offsets forward.
    SkippedOffsets,
    SourceTruncation,
    SourceRecreation,
    JournalRetention,
    JournalTruncation,
    JournalDeletion,
}

impl Loss {
    const OF_OFFSETS: [Self; 3] = [Self::SourceRetention, Self::ExpiredOffsets, Self::SkippedOffsets];
    const OF_SOURCE: [Self; 2] = [Self::SourceTruncation, Self::SourceRecreation];
    const OF_JOURNAL: [Self; 3] = [Self::JournalRetention, Self::JournalTruncation, Self::JournalDeletion];

    pub fn needs_empty_groups(self) -> bool {
        matches!(self, Self::ExpiredOffsets | Self::SkippedOffsets | Self::JournalDeletion)
    }

    pub fn is_reprocessable(self) -> bool {
        self != Self::SourceRetention && !Self::OF_SOURCE.contains(&self)
    }

    /// False for the combinations that `docs/guarantees.md` lists as limits.
    pub fn is_detectable_with(self, fault: Fault) -> bool {
        match fault {
            // A gap ends at the broker's time.
            Fault::BrokerClock => false,
            // A reset of the offsets deletes the fingerprint of the last record.
            Fault::RewindSource => !Self::OF_SOURCE.contains(&self),
            // Until ingest has detected the rewrite, `reprocess` takes the source for complete.
            Fault::Reprocess => !Self::OF_SOURCE.contains(&self),
            Fault::Forget => !Self::OF_JOURNAL.contains(&self),
            _ => true,
        }
    }
}

/// Returns the offset that the accounts in `records` reach, by source partition.
fn find_accounted_offsets(records: &[OwnedRecord]) -> BTreeMap<usize, i64> {
    let mut offsets = BTreeMap::<usize, i64>::new();
    for record in records.iter().flat_map(|record| &record.value) {
        let Some(Entry::Account(account)) = Entries::of(record).unwrap().read().unwrap() else { continue };
        for range in account.source_ranges.iter().flat_map(|(_, ranges)| ranges) {
            let offset = offsets.entry(range.partition as usize).or_default();
            *offset = range.to.max(*offset);
        }
    }
    offsets
}

impl World {
    pub fn inject_loss(&mut self, loss: Loss) {
        self.judge.has_losses = true;
        let group = &self.groups()[usize::from(Loss::OF_JOURNAL.contains(&loss))];
        let partition_count = group.borrow().logs.len();
        let partition = self.random.usize(..partition_count);
        let (first, end) = group.borrow().logs.get(partition).map(|log| (log.first, log.records.len())).unwrap();
        let offset = self.random.usize(first..=end);
        tell!(self, "{loss:?} of partition {partition}, at {offset} of {first}..{end}");
        if Loss::OF_JOURNAL.contains(&loss) && self.judge.releases.len() > 1 {
            self.judge.excuse(|_| true);
        }
        match loss {
            Loss::SourceRetention | Loss::JournalRetention => group.borrow_mut().logs[partition].first = offset,
            Loss::ExpiredOffsets => group.borrow_mut().logs.iter_mut().for_each(|log| log.committed = None),
            Loss::SkippedOffsets => {
                let committed = Committed { offset: offset as i64, metadata: String::new() };
                group.borrow_mut().logs[partition].committed = Some(committed);
            }
            Loss::SourceTruncation => self.truncate_source(partition, offset),
            Loss::SourceRecreation => {
                (0..partition_count).for_each(|partition| self.truncate_source(partition, 0));
                group.borrow_mut().logs.iter_mut().for_each(|log| log.committed = None);
            }
            Loss::JournalTruncation if self.is_journal_truncation_detectable(partition, offset) => {
                self.truncate_journal(partition, offset);
            }
            Loss::JournalTruncation => {}
            Loss::JournalDeletion => {
                (0..partition_count).for_each(|shard| self.truncate_journal(shard, 0));
                group.borrow_mut().logs.iter_mut().for_each(|log| log.committed = None);
            }
        }
    }

    fn truncate_source(&mut self, partition: usize, end: usize) {
        let records = self.source.borrow_mut().truncate(partition, end);
        self.judge.record_traceless_loss(&records);
    }

    fn truncate_journal(&mut self, shard: usize, end: usize) {
        self.journal.borrow_mut().truncate(shard, end);
        // The broker rejects a dead producer's remaining records, since their sequence numbers no longer follow.
        self.strays.retain(|(_, stray)| !matches!(stray, Stray::Record(_)));
        self.judge.record_journal_truncation(shard as u32);
    }

    /// Whether a commit of either group refers to the records from `end` on. If none does, they leave no trace.
    fn is_journal_truncation_detectable(&self, shard: usize, end: usize) -> bool {
        let accounted_offsets = find_accounted_offsets(&self.journal.borrow().logs[shard].records[..end]);
        let is_ahead = |(partition, committed): (usize, &Committed)| {
            SourceCommit::from_committed(committed).is_from_worker()
                && accounted_offsets.get(&partition).is_some_and(|offset| *offset < committed.offset)
        };
        let source = self.source.borrow();
        let mut commits =
            source.logs.iter().enumerate().filter_map(|(index, log)| Some((index, log.committed.as_ref()?)));
        // An account in flight could cover the lost blocks, though a broker would reject its sequence number.
        let is_idle = self.workers.values().all(|worker| worker.producers[0].sent.borrow().is_empty());
        is_idle && (self.checkpoint(shard).offset > end as i64 || commits.any(is_ahead))
    }
}

fn create_world_with_losses(seed: u64) -> World {
    let mut world = create_world(seed, 1..=2);
    let kinds = match world.random.u8(..4) {
        0 => Loss::OF_OFFSETS.to_vec(),
        1 => Loss::OF_SOURCE.to_vec(),
        2 => Loss::OF_JOURNAL.to_vec(),
        _ => [Loss::OF_OFFSETS, Loss::OF_JOURNAL].concat(),
    };
    world.losses = (0..world.random.u8(1..=2)).map(|_| *world.random.choice(&kinds).unwrap()).collect();
    world
}

#[test]
fn seeded_runs_with_lost_records_serve_no_wrong_value() {
    run_many(create_world_with_losses, 4_000);
}
