//! The summary that `import` and `reprocess` end with.

use std::io::{Write, stdout};

use anyhow::Context;

use crate::clock::now;
use crate::config::Plan;
use crate::ingest::{Outcome, Tally};
use crate::kafka::JournalReader;

/// Returns text such as `, 90 kept, 10 bad`.
pub(super) fn format_outcomes(tally: &Tally) -> String {
    let names = Outcome::NAMES.map(|name| if name == "dead_letter" { "bad" } else { name });
    let counts = names.iter().zip(tally.outcomes).filter(|(_, count)| *count > 0);
    counts.map(|(name, count)| format!(", {count} {name}")).collect()
}

pub(super) fn print_withheld_columns(plan: &Plan) -> anyhow::Result<()> {
    let preview = JournalReader::of_started(plan).and_then(|journal| journal.read_preview());
    let preview = preview.context("the journal has the events, but which columns are withheld is unknown")?;
    let groups = preview.coverage.list_withheld_columns(now().wall);
    Ok(groups.iter().try_for_each(|group| writeln!(stdout(), "{group}"))?)
}
