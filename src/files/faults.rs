//! Rows that cannot be used, and where they are.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use anyhow::ensure;

use super::Crew;
use super::read::DataFile;

/// Bad rows that are shown. Unless they are to be skipped, reading stops after as many.
const MOST_SHOWN: usize = 100;

/// A row's place among the files. It sorts as they are given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub file: usize,
    /// From 1. In a file of text, the line that the row starts on.
    pub row: u64,
}

pub struct Faults {
    skip: bool,
    count: AtomicU64,
    first: Mutex<BTreeMap<Position, String>>,
}

impl Faults {
    pub fn new(skip: bool) -> Self {
        Self { skip, count: 0.into(), first: Mutex::default() }
    }

    pub fn add(&self, position: Position, cause: String) {
        self.count.fetch_add(1, Ordering::Relaxed);
        let mut first = self.first.lock().unwrap_or_else(PoisonError::into_inner);
        first.insert(position, cause);
        if first.len() > MOST_SHOWN {
            first.pop_last();
        }
    }

    /// Whether reading on is of no use.
    pub fn are_enough(&self) -> bool {
        !self.skip && self.count.load(Ordering::Relaxed) > MOST_SHOWN as u64
    }

    /// Shows them, and fails if there are any that are not to be skipped.
    pub fn report(self, files: &[DataFile], crew: &Crew) -> anyhow::Result<()> {
        let (at_least, count) = (if self.are_enough() { "at least " } else { "" }, self.count.into_inner());
        let lines =
            self.first.into_inner().unwrap_or_else(PoisonError::into_inner).into_iter().map(|(position, cause)| {
                // The cause may quote the file, which must not steer the terminal.
                format!(
                    "{}: {}",
                    files[position.file].locate(position.row),
                    cause.replace(char::is_control, "\u{fffd}")
                )
            });
        let lines: Vec<_> = lines.collect();
        let Some(first) = lines.first() else { return Ok(()) };
        let rows = if count == 1 { "1 bad row".to_owned() } else { format!("{at_least}{count} bad rows") };
        lines.iter().filter(|_| self.skip || count > 1).for_each(|line| crew.say(line));
        ensure!(self.skip, "{first} ({rows} in all, which --skip-bad leaves out)");
        crew.say(format_args!("Skipped {rows}."));
        Ok(())
    }
}
