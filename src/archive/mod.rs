//! Lands the source topics as Parquet, each record once. `docs/formats.md` spells out what is stored.
//!
//! An archiver gathers a [`batch`] of files in memory, and lands it through the archive's own log of [`commits`].

mod archiver;
mod batch;
mod commits;
mod coverage;
mod file;
pub mod format;

pub use archiver::{Archiver, Landed, Options};
pub use coverage::{ArchiveCoverage, read_coverage};

use crate::config::Plan;

/// Each archive has its own, or two archives would each get a part of the partitions.
pub fn group_of(plan: &Plan, archive: &str) -> String {
    format!("{}.archive.{archive}", plan.name)
}

pub fn is_group_of(plan: &Plan, group: &str) -> bool {
    let is_id = |id: &str| id.len() == 8 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    group.strip_prefix(&group_of(plan, "")).is_some_and(is_id)
}
