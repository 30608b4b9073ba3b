//! Where ingest will begin in each source partition, and which records that leaves out. These calls block.

use std::collections::BTreeMap;

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use super::{Inspector, Runs, Scan, TopicError, looking};
use crate::clock::now;
use crate::config::{Plan, Side, Start};
use crate::journal::SourceRange;
use crate::port::{Committed, Extent, OwnedRecord, Partition, Record};
use crate::stage::{Continuity, SourceCommit};
use crate::time::Millis;

/// Commits the offsets that `start` selects, unless the group has a commit. A partition without one is read whole.
pub fn commit_start_offsets(inspector: &Inspector, plan: &Plan) -> Result<(), TopicError> {
    if !inspector.fetch_commits(inspector.source_partitions(plan, Offset::Invalid)?)?.is_empty() {
        return Ok(());
    }
    let mut list = TopicPartitionList::new();
    for (partition, committed) in find_start_offsets(inspector, plan, &inspector.held(inspector.source_topics(plan)?)?)?
    {
        let mut element = list.add_partition(&partition.topic, partition.number);
        element.set_metadata(&committed.metadata);
        element.set_offset(Offset::Offset(committed.offset))?;
    }
    if list.count() > 0 {
        inspector.0.commit(&list, CommitMode::Sync)?;
    }
    Ok(())
}

/// `retained` was fetched first: a partition without a record since `start` begins at that end offset, and so skips no
/// record that arrived meanwhile.
fn find_start_offsets(
    inspector: &Inspector,
    plan: &Plan,
    retained: &Runs,
) -> Result<BTreeMap<Partition, Committed>, TopicError> {
    let (time, offsets) = match plan.kafka.start {
        Start::Earliest => return Ok(BTreeMap::new()),
        Start::Latest => (now().wall, BTreeMap::new()),
        Start::At(time) => (time.min(now().wall + 1) - 1, inspector.find_offsets_at(retained.keys(), time)?),
    };
    let commits = retained.iter().map(|(partition, retained)| {
        let offset = offsets.get(partition).copied().unwrap_or(retained.end);
        // At the first retained offset, retention may have deleted records that are newer than `time`.
        let skipped_until = (offset > retained.start).then_some(time);
        (partition.clone(), SourceCommit::from_start(skipped_until).to_committed(offset))
    });
    Ok(commits.collect())
}

/// Returns the first range that ingest would report, for each partition where that does not continue a worker's commit.
pub fn predict_source_ranges(
    plan: &Plan,
    is_first_start: bool,
    has_journal: bool,
) -> anyhow::Result<Vec<(Partition, SourceRange)>> {
    let inspector = Inspector::new(plan)?;
    let mut commits = inspector.fetch_commits(inspector.source_partitions(plan, Offset::Invalid)?)?;
    let retained = inspector.held(inspector.source_topics(plan)?)?;
    if commits.is_empty() && is_first_start {
        commits = find_start_offsets(&inspector, plan, &retained)?;
    } else if !has_journal && commits.values().any(|committed| SourceCommit::from_committed(committed).is_from_worker())
    {
        commits.clear();
    }
    let unread = retained.iter().filter_map(|(partition, retained)| {
        let committed = commits.get(partition);
        let start = committed.map_or(retained.start, |committed| committed.offset.clamp(retained.start, retained.end));
        let is_continued =
            committed.is_some_and(|own| own.offset == start && SourceCommit::from_committed(own).is_from_worker());
        (start > 0 && !is_continued).then(|| (partition.clone(), start..retained.end))
    });
    let unread: Runs = unread.collect();
    let timestamps = read_first_timestamps(plan, &unread)?;
    let ranges = unread.into_iter().filter_map(|(partition, offsets)| {
        // The logic of a worker, given the first record that it would read.
        let committed = commits.get(&partition).map(|own| Committed {
            metadata: SourceCommit::from_start(SourceCommit::from_committed(own).skipped_until)
                .to_committed(0)
                .metadata,
            offset: own.offset.min(offsets.start),
        });
        let mut continuity = Continuity::new(committed.as_ref());
        let timestamp = timestamps.get(&partition).copied();
        continuity.accept_records(&[OwnedRecord { offset: offsets.start, timestamp, ..OwnedRecord::default() }]);
        continuity.classify_gaps(Extent { first: Some(retained[&partition].start), ..Extent::default() }, now().wall);
        let (from, start) = continuity.get_range_start()?;
        let range = SourceRange { partition: partition.number, from, to: from, start };
        Some((partition, range))
    });
    Ok(ranges.collect())
}

/// Returns the timestamp of the first record in each of `ranges` that has one.
pub fn read_first_timestamps(plan: &Plan, ranges: &Runs) -> anyhow::Result<BTreeMap<Partition, Millis>> {
    let mut timestamps = BTreeMap::new();
    if ranges.values().all(std::ops::Range::is_empty) {
        return Ok(timestamps);
    }
    let mut scan = Scan::new(&looking(plan, Side::Source), ranges.clone())?;
    let mut has_more = true;
    while has_more {
        let mut finished = Vec::new();
        has_more = scan.next(|partition, records| {
            timestamps.entry(partition.clone()).or_insert(records[0].timestamp().unwrap_or(now().wall));
            finished.push(partition.clone());
            Ok(())
        })?;
        finished.iter().try_for_each(|partition| scan.close_partition(partition))?;
    }
    Ok(timestamps)
}
