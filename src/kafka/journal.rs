//! The journal and compute's commits, seen from outside the pool. These calls block.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use rdkafka::Offset;

use super::{Inspector, Scan, TopicError, looking};
use crate::config::{Manifest, Plan, Side};
use crate::coverage::CoveragePreview;
use crate::journal::{Entries, Entry, Unreadable};
use crate::port::{Partition, Record};
use crate::shard::Checkpoint;
use crate::time::Millis;

const LOOK_EVERY: Duration = Duration::from_millis(200);
/// The search for the latest manifest reads this many records from the end, then eight times as many before those.
const FIRST_SEARCH_LENGTH: i64 = 512;

pub struct JournalReader {
    /// With the stored manifest, if there is one.
    pub plan: Arc<Plan>,
    /// Each shard's offsets when the journal was opened.
    pub initial_offsets: Vec<Range<i64>>,
    inspector: Inspector,
}

impl JournalReader {
    /// Returns `None` if there is no journal yet. Fails unless the journal was written with the plan's `shards`.
    pub fn open(plan: &Plan) -> anyhow::Result<Option<Self>> {
        let inspector = Inspector::with(&looking(plan, Side::Own))?;
        let initial_offsets: Vec<_> = inspector.held([&plan.names.journal])?.into_values().collect();
        if initial_offsets.is_empty() {
            return Ok(None);
        }
        let mut reader = Self { plan: Arc::new(plan.clone()), initial_offsets, inspector };
        Arc::make_mut(&mut reader.plan).stored.manifest = reader.find_latest_manifest()?.map(Arc::new);
        let (topic, shards, stored_shards) = (&plan.names.journal, plan.shards, reader.find_shard_count()?);
        if stored_shards != shards {
            return Err(TopicError::Refused(anyhow!(
                "`shards` is {shards}, but the journal `{topic}` has {stored_shards} shards, and keys cannot move between \
                 them: set `shards = {stored_shards}`, or start a second pipeline under a new `name`"
            ))
            .into());
        }
        reader.initial_offsets.truncate(shards as usize);
        Ok(Some(reader))
    }

    pub fn of_started(plan: &Plan) -> anyhow::Result<Self> {
        let topic = &plan.names.journal;
        Self::open(plan)?
            .with_context(|| format!("there is no journal `{topic}`: check `name`, or start a worker first; `freshet check` says if it was deleted"))
    }

    fn find_latest_manifest(&self) -> anyhow::Result<Option<Manifest>> {
        let (Range { start, mut end }, mut length) = (self.initial_offsets[0].clone(), FIRST_SEARCH_LENGTH);
        let mut latest = None;
        while latest.is_none() && end > start {
            self.scan_entries((end - length).max(start)..end, |entry| {
                if let Entry::Manifest(manifest) = entry {
                    latest = Some(manifest.decode().map_err(Unreadable::from));
                }
                ControlFlow::Continue(())
            })?;
            (end, length) = (end - length, length.saturating_mul(8));
        }
        latest.transpose().with_context(|| format!("cannot read the manifest in `{}`", self.plan.names.journal))
    }

    /// Without a manifest: ingest writes to every shard, so partitions that were added to the topic are the empty ones.
    fn find_shard_count(&self) -> anyhow::Result<u32> {
        let written_count = self.initial_offsets.iter().take_while(|offsets| offsets.end > 0).count();
        Ok(match &self.plan.stored.manifest {
            Some(manifest) => manifest.shards,
            None if written_count < self.initial_offsets.len() && self.has_ingested()? => written_count as u32,
            None => self.initial_offsets.len() as u32,
        })
    }

    /// Whether a worker has ever read the source topics.
    pub fn has_ingested(&self) -> anyhow::Result<bool> {
        let offsets = self.initial_offsets[0].clone();
        let stop_at_mark = |entry: Entry<'_>| {
            if matches!(entry, Entry::Mark(_)) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        Ok(offsets.start > 0 || self.scan_entries(offsets, stop_at_mark)?)
    }

    /// Visits the entries of shard 0 at `offsets`. Returns whether `visit` stopped the scan.
    fn scan_entries(
        &self,
        offsets: Range<i64>,
        mut visit: impl FnMut(Entry<'_>) -> ControlFlow<()>,
    ) -> anyhow::Result<bool> {
        let (mut scan, mut is_stopped) = (self.start_scan(0, offsets)?, false);
        while !is_stopped
            && scan.next(|partition, records| {
                read_records(partition, records, |_, _, record| {
                    let mut entries = Entries::of(record)?;
                    while let Some(entry) = entries.read()? {
                        is_stopped = is_stopped || visit(entry).is_break();
                    }
                    Ok(())
                })
            })?
        {}
        Ok(is_stopped)
    }

    fn start_scan(&self, shard: u32, offsets: Range<i64>) -> anyhow::Result<Scan> {
        let partition = Partition { topic: self.plan.names.journal.as_str().into(), number: shard as i32 };
        Scan::new(&looking(&self.plan, Side::Own), [(partition, offsets)].into())
    }

    /// Each shard's offsets.
    pub fn held(&self) -> anyhow::Result<Vec<Range<i64>>> {
        Ok(self.inspector.held([&self.plan.names.journal])?.into_values().take(self.plan.shards as usize).collect())
    }

    /// By shard.
    pub fn commits(&self) -> anyhow::Result<Vec<Checkpoint>> {
        let partitions = self.inspector.partitions_of([&self.plan.names.journal], Offset::Invalid);
        let group = &self.plan.names.compute_group;
        let commits = (partitions.and_then(|partitions| self.inspector.fetch_commits(partitions)))
            .map_err(|error| anyhow!("cannot read the offsets of `{group}`: {}", self.inspector.explain(&error)))?;
        let mut checkpoints = vec![Checkpoint::default(); self.plan.shards as usize];
        for (partition, committed) in commits {
            if let Some(checkpoint) = checkpoints.get_mut(partition.number as usize) {
                *checkpoint = Checkpoint::from_committed(&committed);
            }
        }
        Ok(checkpoints)
    }

    /// Waits until the sinks have the rows of all that the journal holds now. Says whether that came in time.
    pub fn await_rows(&self, patience: Duration) -> anyhow::Result<bool> {
        let (held, deadline) = (self.held()?, Instant::now() + patience);
        while self.commits()?.iter().zip(&held).any(|(commit, held)| commit.offset < held.end) {
            if Instant::now() >= deadline {
                return Ok(false);
            }
            std::thread::sleep(LOOK_EVERY);
        }
        Ok(true)
    }

    /// Gives `read` each of a shard's records so far, with its offset and append time. Returns the offset after them.
    pub fn replay(
        &self,
        shard: u32,
        mut read: impl FnMut(i64, Millis, &[u8]) -> Result<(), Unreadable>,
    ) -> anyhow::Result<i64> {
        let topic = &self.plan.names.journal;
        let held = self.held()?.get(shard as usize).cloned().with_context(|| format!("{topic}[{shard}] is gone"))?;
        self.start_scan(shard, held.clone())?
            .finish(|partition, records| read_records(partition, records, &mut read))?;
        Ok(held.end)
    }

    /// Reads shard 0, to which the other shards report their losses, into `preview`.
    pub fn fill_preview(&self, preview: &mut CoveragePreview) -> anyhow::Result<()> {
        self.replay(0, |offset, appended, record| preview.read_record(offset, appended, record)).map(drop)
    }

    pub fn read_preview(&self) -> anyhow::Result<CoveragePreview> {
        let mut preview = CoveragePreview::new(&self.plan);
        self.fill_preview(&mut preview).map(|()| preview)
    }
}

fn read_records(
    partition: &Partition,
    records: &[impl Record],
    mut read: impl FnMut(i64, Millis, &[u8]) -> Result<(), Unreadable>,
) -> anyhow::Result<()> {
    records.iter().try_for_each(|record| {
        read(record.offset(), record.timestamp().unwrap_or(0), record.value().unwrap_or_default())
            .with_context(|| format!("cannot read offset {} of {partition}", record.offset()))
    })
}
