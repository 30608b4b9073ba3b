//! What follows from a journal that is gone: the sources are read again, so that nothing counts from zero.

use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer};

use super::{Inspector, TopicError};
use crate::config::Plan;
use crate::stage::SourceCommit;

/// Whether a worker made the ingest group's commits, and so had a journal. Those that a person made say nothing.
pub fn had_journal(inspector: &Inspector, plan: &Plan) -> Result<bool, TopicError> {
    let commits = inspector.fetch_commits(inspector.source_partitions(plan, Offset::Invalid)?)?;
    Ok(commits.values().any(|committed| SourceCommit::from_committed(committed).is_from_worker()))
}

/// Moves the ingest group to the sources' beginning, if it [`had_journal`].
pub(super) fn rewind_ingest(plan: &Plan) -> Result<(), TopicError> {
    let (inspector, journal) = (Inspector::new(plan)?, &plan.names.journal);
    if !had_journal(&inspector, plan)? {
        return Ok(());
    }
    let firsts = inspector.resolve(inspector.source_partitions(plan, Offset::Beginning)?)?;
    inspector.0.commit(&firsts, CommitMode::Sync).map_err(|_| TopicError::JournalLost(journal.clone()))?;
    tracing::error!(
        journal,
        "the journal was deleted, so the sources are read again from their beginning. Columns whose windows reach further \
         are withheld, and history that was imported must be imported again"
    );
    Ok(())
}
