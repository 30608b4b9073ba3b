//! Puts events into the journal from outside a worker, as `import`, `reprocess` and `dead-letters replay` do.

mod appender;
mod pace;
mod reprocess;

use std::sync::Arc;

pub use appender::JournalAppender;
pub use pace::IMPORT_RATE;
use pace::Pace;
use pace::REPROCESS_RATE;
pub use reprocess::{find_deletion_time, reprocess_sources};
use tokio::runtime::Handle;

use crate::clock::now;
use crate::config::{Plan, Side};
use crate::feature::Span;
use crate::ingest::{Bounds, Destination};
use crate::journal::{Blocks, Declaration, Event};
use crate::kafka::{Admin, JournalReader, Surveyor};
use crate::lag::Stage;
use crate::time::{Every, Millis, SECOND};

/// Compute writes the rows of a block that is this late after those of live events.
const LATENESS: Millis = 2 * SECOND;

/// One thread's events on their way to a [`Feeder`].
pub struct Load {
    blocks: Blocks,
    appended: Millis,
}

impl Load {
    pub fn new(plan: &Plan) -> Self {
        let mut blocks = Blocks::new(plan);
        blocks.behind = true;
        Self { blocks, appended: now().wall - LATENESS }
    }

    fn has_full_blocks(&self) -> bool {
        self.blocks.has_closed_records()
    }
}

impl Destination for Load {
    #[inline]
    fn add(&mut self, view: usize, kind: usize, event: &Event<'_>, _: Millis) {
        self.blocks.add(view, kind, event, self.appended);
    }

    #[inline(always)]
    fn blocks(&mut self) -> Option<&mut Blocks> {
        Some(&mut self.blocks)
    }
}

/// The events that a writer has added to the journal completely.
pub struct CompleteRange {
    pub times: Span,
    /// By view: the indexes of the kinds of event.
    pub kinds: Vec<Vec<usize>>,
    pub is_reprocessed: bool,
}

/// Its calls block, so make them off the runtime's thread.
pub struct Feeder {
    plan: Arc<Plan>,
    appender: JournalAppender,
    /// Each shard's end offset before any event was read.
    start_offsets: Vec<i64>,
    compute: Surveyor,
    pace: Pace,
    look: Every,
}

impl Feeder {
    /// Makes and checks the pipeline's topics, as a worker does. Open `journal` before reading any event.
    pub fn connect(
        plan: &Arc<Plan>,
        journal: Option<&JournalReader>,
        initial_rate: f64,
        runtime: &Handle,
    ) -> anyhow::Result<Self> {
        Admin::new(plan, Side::Own, runtime.clone())?.make_ours(plan)?;
        let get_end_offset = |shard: usize| journal.map_or(0, |journal| journal.initial_offsets[shard].end);
        Ok(Self {
            appender: JournalAppender::new(plan)?,
            start_offsets: (0..plan.shards as usize).map(get_end_offset).collect(),
            compute: Surveyor::new(plan, Stage::Compute)?,
            plan: Arc::clone(plan),
            pace: Pace::new(initial_rate),
            look: Every::new(pace::LOOK_EVERY),
        })
    }

    pub fn clock(&mut self) -> anyhow::Result<Bounds> {
        self.appender.read_clock()
    }

    /// Sends the blocks that are full. It waits while the journal is slow, or compute falls behind.
    pub fn send(&mut self, load: &mut Load) -> anyhow::Result<()> {
        for (shard, bytes) in load.blocks.take() {
            while !self.pace.admit(bytes.len(), now().steady) {
                std::thread::sleep(appender::POLL_INTERVAL);
                self.look_at_compute()?;
            }
            self.look_at_compute()?;
            self.appender.append(shard, bytes)?;
        }
        load.appended = self.clock()?.earliest - LATENESS;
        Ok(())
    }

    /// Sends the rest of a load, and returns once the journal has all that was sent.
    pub fn finish(&mut self, load: &mut Load) -> anyhow::Result<()> {
        load.blocks.cut_all();
        self.send(load)?;
        self.appender.flush()
    }

    /// Tells every shard what these loads have read, and what is complete now. Call it once they are finished.
    pub fn append_account<'l>(
        &mut self,
        loads: impl Iterator<Item = &'l Load>,
        complete: Option<CompleteRange>,
    ) -> anyhow::Result<()> {
        let mut all = Blocks::new(&self.plan);
        loads.for_each(|load| all.account_for(&load.blocks));
        let mut account = all.take_account(Vec::new());
        for (shard, start_offset) in (0..).zip(self.start_offsets.iter().copied()) {
            if let Some(CompleteRange { times, kinds, is_reprocessed }) = &complete {
                account.declare(Declaration { times: *times, start_offset, is_reprocessed: *is_reprocessed }, kinds);
            }
            self.appender.append(shard, account.record())?;
        }
        self.appender.flush()
    }

    fn look_at_compute(&mut self) -> anyhow::Result<()> {
        if self.look.is_due(now().steady) {
            // Without an answer the pace stays as it is, and the journal's own silence ends the wait.
            let positions = self.compute.positions(&self.plan).unwrap_or_default();
            self.pace.observe(positions.iter().map(|position| position.next..position.end).collect(), now().steady);
            self.clock()?;
        }
        Ok(())
    }
}
