//! Reads the source topics again, for the kinds of event that have gaps. These calls block.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Context;
use tokio::runtime::Handle;

use super::{CompleteRange, Feeder, Load, REPROCESS_RATE};
use crate::clock::now;
use crate::config::{MOST_SKEW, Plan};
use crate::coverage::CoveragePreview;
use crate::feature::Span;
use crate::files::Crew;
use crate::ingest::{Bounds, Destination, Reader, Tally};
use crate::journal::{Blocks, Event};
use crate::kafka::{Inspector, JournalReader, Role, Runs, Scan, TopicError, read_first_timestamps, settings};
use crate::port::{Partition, Record};
use crate::registry::{Finder, Shelf};
use crate::time::Millis;

/// Returns `None` if no withheld column can be filled from the source topics.
pub fn reprocess_sources(
    journal: &JournalReader,
    thread_count: usize,
    runtime: &Handle,
    crew: &Crew,
) -> anyhow::Result<Option<Tally>> {
    let (plan, inspector) = (&journal.plan, Inspector::new(&journal.plan)?);
    // The journal was opened before this, so every gap that it had by then concerns records before these end offsets.
    let retained = inspector.held(inspector.source_topics(plan).map_err(TopicError::from)?)?;
    let mut preview = CoveragePreview::new(plan);
    preview.watched_offsets = retained.iter().map(|(partition, offsets)| (partition.clone(), offsets.start)).collect();
    journal.fill_preview(&mut preview)?;
    let time = now().wall;
    let deleted_until = find_deletion_time(plan, &retained, &preview)?;
    let gaps = preview.coverage.list_open_gaps(time);
    let fillable = gaps.filter(|(.., gap)| gap.cause.is_reprocessable() && gap.times.newest > deleted_until);
    let kinds: BTreeSet<_> = fillable.map(|(view, kind, _)| (view, kind)).collect();
    let Some(lifetime) = kinds.iter().map(|(view, kind)| plan.views[*view].kinds[*kind].lifetime).max() else {
        return Ok(None);
    };
    let kinds_by_view: Vec<Vec<_>> = (0..plan.views.len())
        .map(|view| kinds.range((view, 0)..(view + 1, 0)).map(|(_, kind)| *kind).collect())
        .collect();

    // An event's time is at most `MOST_SKEW` after its record's timestamp.
    let start_offsets =
        inspector.find_offsets_at(retained.keys(), time - lifetime - MOST_SKEW).map_err(TopicError::from)?;
    let ranges = start_offsets
        .into_iter()
        .filter_map(|(partition, start)| Some((start..retained.get(&partition)?.end, partition)));
    let mut ranges: Vec<_> = ranges.filter(|(offsets, _)| !offsets.is_empty()).collect();
    ranges.sort_by_key(|(offsets, _)| offsets.start - offsets.end);
    crew.begin("Reprocessing", ranges.iter().map(|(offsets, _)| (offsets.end - offsets.start) as u64).sum());
    let mut tasks: Vec<_> =
        (0..thread_count.min(ranges.len())).map(|_| ReaderTask::new(plan, &kinds_by_view)).collect();
    for (offsets, partition) in ranges {
        let count_records =
            |task: &&mut ReaderTask<'_>| task.ranges.values().map(|range| range.end - range.start).sum::<i64>();
        tasks.iter_mut().min_by_key(count_records).map(|task| task.ranges.insert(partition, offsets));
    }
    let feeder = Mutex::new(Feeder::connect(plan, Some(journal), REPROCESS_RATE, runtime)?);
    crew.each(&mut tasks, |task| task.read_ranges(plan, &feeder, runtime, crew))
        .context("no column was filled, and running this again does no harm")?;

    let deleted_until = tasks.iter().map(|task| task.deleted_until).fold(deleted_until, Millis::max);
    let times = Span { oldest: (deleted_until + 1).max(time - lifetime), newest: Millis::MAX };
    let complete = CompleteRange { times, kinds: kinds_by_view.clone(), is_reprocessed: true };
    let mut feeder = feeder.into_inner().unwrap_or_else(PoisonError::into_inner);
    feeder.append_account(tasks.iter().map(|task| &task.destination.load), Some(complete))?;
    let mut total = Tally::default();
    tasks.iter().for_each(|task| total.include(&task.tally));
    Ok(Some(total))
}

/// Returns a time that no event of a deleted source record is after, or -1 if none was deleted.
pub fn find_deletion_time(plan: &Plan, retained: &Runs, preview: &CoveragePreview) -> anyhow::Result<Millis> {
    let mut shortened = retained.clone();
    shortened.retain(|_, offsets| offsets.start > 0);
    let first_timestamps = read_first_timestamps(plan, &shortened)?;
    let bounds = shortened.keys().map(|partition| {
        let known = first_timestamps.get(partition).copied().into_iter().chain(preview.get_read_time(partition));
        known.fold(now().wall, Millis::min)
    });
    Ok(bounds.max().unwrap_or(-1))
}

/// One thread's share of the partitions.
struct ReaderTask<'k> {
    /// The offsets that remain.
    ranges: Runs,
    destination: KindFilter<'k>,
    tally: Tally,
    /// As [`find_deletion_time`], for records that retention deletes while the task reads.
    deleted_until: Millis,
}

impl<'k> ReaderTask<'k> {
    fn new(plan: &Plan, kinds_by_view: &'k [Vec<usize>]) -> Self {
        let destination = KindFilter { load: Load::new(plan), kinds_by_view };
        Self { ranges: BTreeMap::new(), destination, tally: Tally::default(), deleted_until: -1 }
    }

    fn read_ranges(
        &mut self,
        plan: &Arc<Plan>,
        feeder: &Mutex<Feeder>,
        runtime: &Handle,
        crew: &Crew,
    ) -> anyhow::Result<()> {
        let lock_feeder = || feeder.lock().unwrap_or_else(PoisonError::into_inner);
        let mut readers: Vec<_> = (0..plan.sources.len()).map(|source| Reader::new(plan, source)).collect();
        let mut schemas = Shelf::new(Finder::new(plan)?, runtime.clone());
        let mut config = settings(plan, Role::Ingest { thread: 0 });
        let mut scan = Scan::new(config.remove("group.instance.id"), self.ranges.clone())?;
        let (mut clock, mut skipped): (Bounds, Vec<(Partition, _, _)>) = (lock_feeder().clock()?, Vec::new());
        let mut has_more = true;
        while has_more {
            crew.go_on()?;
            has_more = scan.next(|partition, records| {
                let (Some(source), Some(range)) = (plan.source_of(&partition.topic), self.ranges.get_mut(partition))
                else {
                    return Ok(());
                };
                let start = range.start;
                for record in records {
                    if record.offset() > range.start {
                        skipped.push((partition.clone(), range.start..record.offset(), record.timestamp()));
                    }
                    range.start = record.offset() + 1;
                }
                crew.advance((range.start - start).max(0) as u64);
                // Ingest has dead-lettered the invalid records, or will.
                self.tally.include(&readers[source].read(
                    &partition.topic,
                    records,
                    clock,
                    &mut schemas,
                    &mut self.destination,
                    |_, _| {},
                ));
                schemas.check().context("cannot fetch a schema")
            })?;
            for of_partition in skipped.chunk_by(|left, right| left.0 == right.0) {
                let extent = scan.extent(&of_partition[0].0);
                let lost = of_partition.iter().filter(|(_, offsets, _)| extent.count_missing(offsets.clone()) > 0);
                self.deleted_until =
                    lost.map(|(.., timestamp)| timestamp.unwrap_or(clock.latest)).fold(self.deleted_until, Millis::max);
            }
            skipped.clear();
            if self.destination.load.has_full_blocks() {
                let mut feeder = lock_feeder();
                feeder.send(&mut self.destination.load)?;
                clock = feeder.clock()?;
            }
        }
        if self.ranges.iter().any(|(partition, range)| scan.extent(partition).count_missing(range.clone()) > 0) {
            self.deleted_until = now().wall;
        }
        lock_feeder().finish(&mut self.destination.load)
    }
}

/// Drops the events of the kinds that have no gap, of which the journal has copies already.
struct KindFilter<'k> {
    load: Load,
    kinds_by_view: &'k [Vec<usize>],
}

impl Destination for KindFilter<'_> {
    #[inline]
    fn add(&mut self, view: usize, kind: usize, event: &Event<'_>, appended: Millis) {
        if self.kinds_by_view[view].contains(&kind) {
            self.load.add(view, kind, event, appended);
        }
    }

    #[inline(always)]
    fn blocks(&mut self) -> Option<&mut Blocks> {
        self.load.blocks()
    }
}
