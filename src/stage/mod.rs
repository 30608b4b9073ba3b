//! The two loops. Each is a `step(now)` that does a bounded slice of work; a thread, or a simulation, repeats it.

mod board;
mod budget;
mod clock;
mod compute;
mod continuity;
mod cursor;
mod ingest;
mod meters;
mod outbox;
mod source_commit;

pub use board::{Board, Hindrance, Status};
pub use budget::Budget;
pub use compute::Compute;
pub(crate) use continuity::Continuity;
pub use ingest::Ingest;
pub(crate) use meters::lost_counter;
pub(crate) use outbox::Outbox;
pub use source_commit::SourceCommit;

use crate::time::{Millis, Now};

/// How long a loop with nothing to do sleeps, unless records wake it.
const IDLE: Millis = 100;
/// The same, when it waits for an answer that does not wake it.
const EXPECTANT: Millis = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Now,
    /// At the latest after this long, and sooner if records come.
    Within(Millis),
    /// It has drained and committed.
    Done,
}

pub trait Stage {
    /// An error ends the worker.
    fn step(&mut self, now: Now) -> anyhow::Result<Next>;
    /// From now on it reads nothing, and finishes what it has read.
    fn drain(&mut self, now: Now);
}
