//! Reads the source topics from where the archive ends, and lands a batch when it is large or old. These calls block.

mod once;
mod progress;
mod serve;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use metrics::counter;
use object_store::ObjectStore;
use tokio::runtime::Handle;

use super::batch::Batch;
use super::commits::{Advance, Commits, Position};
use super::coverage::SourceCoverage;
use crate::clock::now;
use crate::config::Plan;
use crate::kafka::{Role, Runs, settings};
use crate::port::{Partition, Record};
use crate::time::Millis;
use progress::OffsetGap;

pub struct Options {
    /// A batch lands when it takes this many bytes,
    pub size: usize,
    /// or this long after the previous one.
    pub every: Millis,
    /// Event types whose raw bytes are left out.
    pub without_raw: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Landed {
    pub records: u64,
    pub files: usize,
    pub bytes: u64,
}

pub struct Archiver {
    plan: Arc<Plan>,
    options: Options,
    runtime: Handle,
    commits: Commits,
    batch: Batch,
    /// Where each partition that it reads stood when the batch began.
    bases: BTreeMap<Partition, Position>,
    advances: BTreeMap<Partition, Advance>,
    batch_record_count: u64,
    /// On the monotonic clock.
    batch_start_ms: Millis,
    gaps: Vec<OffsetGap>,
    /// Holds once the batch is committed.
    coverage: SourceCoverage,
    landed: Landed,
}

#[derive(Debug, thiserror::Error)]
#[error("another archiver has landed the same records")]
struct Overtaken;

impl Archiver {
    pub fn open(plan: Plan, store: Arc<dyn ObjectStore>, options: Options, runtime: Handle) -> anyhow::Result<Self> {
        let plan = Arc::new(plan);
        Ok(Self {
            batch: Batch::new(&plan, &options.without_raw, &runtime)?,
            commits: runtime.block_on(Commits::open(store))?,
            bases: BTreeMap::new(),
            advances: BTreeMap::new(),
            batch_record_count: 0,
            batch_start_ms: now().steady,
            coverage: SourceCoverage::default(),
            gaps: Vec::new(),
            landed: Landed::default(),
            plan,
            options,
            runtime,
        })
    }

    fn settings(&self) -> rdkafka::ClientConfig {
        let mut config = settings(&self.plan, Role::Ingest { thread: 0 });
        config.set("group.id", super::group_of(&self.plan, self.commits.archive())).remove("group.instance.id");
        config
    }

    fn forget(&mut self) {
        self.batch.clear();
        (self.bases, self.advances, self.gaps, self.coverage) = Default::default();
        (self.batch_record_count, self.batch_start_ms) = (0, now().steady);
    }

    fn take(&mut self, partition: &Partition, records: &[impl Record]) -> anyhow::Result<()> {
        let Some(last) = records.last().filter(|_| self.bases.contains_key(partition)) else { return Ok(()) };
        let mut next_offset = self.get_next_offset(partition);
        for record in records {
            let (offset, expected_offset) = (record.offset(), next_offset.unwrap_or(0));
            if offset > expected_offset {
                let (partition, next_timestamp) = (partition.clone(), record.timestamp());
                self.gaps.push(OffsetGap { partition, start: next_offset, end: offset, next_timestamp });
            } else if offset < expected_offset {
                self.record_truncation(partition);
            }
            next_offset = Some(offset + 1);
        }
        self.set_next_offset(partition, last.offset() + 1);
        self.batch_record_count += records.len() as u64;
        self.batch.add(partition, records)
    }

    /// A batch without records still makes a commit if it changes a position or the coverage.
    fn land(&mut self) -> anyhow::Result<BTreeMap<Partition, Advance>> {
        let (advances, mut coverage) = (std::mem::take(&mut self.advances), std::mem::take(&mut self.coverage));
        let records = std::mem::take(&mut self.batch_record_count);
        self.batch_start_ms = now().steady;
        if advances.is_empty() && coverage == SourceCoverage::default() {
            return Ok(advances);
        }
        for (topic, rows) in std::mem::take(&mut self.batch.rows_without_raw) {
            coverage.get_topic_mut(&topic).record_rows_without_raw(&rows);
        }
        let (mut files, mut bytes) = (Vec::new(), 0);
        while let Some((partition, advance)) = advances.first_key_value()
            && let Some((hour, pieces)) = self.batch.pop()?
        {
            bytes += pieces.iter().map(|piece| piece.len() as u64).sum::<u64>();
            let staged = self.runtime.block_on(self.commits.stage((partition, advance.from), hour, pieces));
            files.push(staged.context("cannot write a file")?);
        }
        let is_committed = self.runtime.block_on(self.commits.land(&advances, &files, &coverage));
        ensure!(is_committed.context("cannot commit")?, Overtaken);
        self.bases.extend(advances.keys().map(|partition| (partition.clone(), self.commits.position(partition))));
        if records > 0 {
            tracing::info!(records, files = files.len(), bytes, "landed a batch");
        }
        counter!("freshet_archive_records_total").increment(records);
        counter!("freshet_archive_bytes_total").increment(bytes);
        self.landed.records += records;
        self.landed.files += files.len();
        self.landed.bytes += bytes;
        Ok(advances)
    }
}

fn require_topics(topics: &[String], held: &Runs) -> anyhow::Result<()> {
    if let Some(missing) = topics.iter().find(|topic| held.keys().all(|found| *found.topic != **topic)) {
        bail!("the source topic `{missing}` does not exist: create it, or correct `topics`");
    }
    ensure!(!held.is_empty(), "no topic matches the config's `topics`: create one, or correct them");
    Ok(())
}
