//! The seeded runs again, with workers of several releases coming and going.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;

use fastrand::Rng;
use freshet::feature::Span;
use freshet::ingest::{Bounds, Reader};
use freshet::journal::{Blocks, Declaration, SLIGHTLY_AHEAD};
use freshet::port::{Outgoing, OwnedRecord};

use crate::fake::FakeRegistry;
use crate::judge::Judge;
use crate::oracle::{Event, duration};
use crate::pipeline::{SOURCE, encode, random_event};
use crate::releases::Release;
use crate::seeded::{heal, run_many, world_of};
use crate::world::{World, tell};

pub fn world_with_releases(seed: u64) -> World {
    create_world(seed, 2..=3)
}

pub fn create_world(seed: u64, release_count: RangeInclusive<usize>) -> World {
    let (mut world, mut random) = (world_of(seed), Rng::with_seed(!seed));
    let (shards, family) = (world.plan.shards, random.u64(..));
    let releases = (0..random.usize(release_count)).map(|_| Rc::new(Release::random(shards, family, &mut random)));
    world.judge = Judge::of_releases(releases.collect(), shards, world.store.fencing);
    world.store.unsent = world.judge.releases.iter().filter_map(|release| release.unsent()).collect();
    world.release(0);
    world
}

impl World {
    /// Workers that start from now on have this one.
    pub fn release(&mut self, index: usize) {
        let release = Rc::clone(&self.judge.releases[index]);
        tell!(self, "release {index}: {:?}, {:?}", release.columns, release.inputs);
        (self.plan, self.registry.schema) = (Arc::clone(&release.plan), Some(release.schema.clone()));
        self.judge.current = index;
    }

    /// Replaces the workers of other releases, one after another.
    pub fn finish_deploy(&mut self) {
        let is_old = |world: &World, id: &usize| !Arc::ptr_eq(&world.plans[id], &world.plan);
        while let Some(id) = self.workers.keys().copied().find(|id| is_old(self, id)) {
            self.hire();
            self.drain(id);
            while self.workers.contains_key(&id) {
                self.tick(200);
            }
        }
        // What they had sent may still arrive, and a late claim costs the owner a moment.
        while !self.strays.is_empty() {
            self.tick(200);
        }
    }

    /// As `freshet import --coverage` does, with the current definitions.
    pub fn import(&mut self, events: &[Event], coverage: Option<Span>) {
        tell!(self, "{} events are imported", events.len());
        let record = |event| OwnedRecord { value: Some(encode(event, 1)), ..OwnedRecord::default() };
        self.feed_journal(&events.iter().map(record).collect::<Vec<_>>(), coverage, false);
    }

    /// As `freshet reprocess` does, with the current definitions.
    pub fn reprocess(&mut self) {
        tell!(self, "the source is reprocessed");
        let (mut records, mut oldest) = (Vec::new(), 0);
        for log in &self.source.borrow().logs {
            records.extend_from_slice(&log.records[log.first..]);
            let first_timestamp = log.records.get(log.first).and_then(|record| record.timestamp).unwrap_or(self.now);
            oldest = oldest.max(if log.first > 0 { first_timestamp + 1 } else { 0 });
        }
        self.feed_journal(&records, Some(Span { oldest, newest: i64::MAX }), true);
    }

    fn feed_journal(&mut self, records: &[OwnedRecord], coverage: Option<Span>, is_reprocessed: bool) {
        let plan = Arc::clone(&self.plan);
        let start_offsets: Vec<_> = self.journal.borrow().logs.iter().map(|log| log.records.len() as i64).collect();
        let (mut blocks, mut reader) = (Blocks::new(&plan), Reader::new(&plan, 0));
        let mut registry = FakeRegistry { schema: self.registry.schema.clone(), ..FakeRegistry::default() };
        reader.read(
            SOURCE,
            records,
            Bounds { earliest: self.now, latest: self.now },
            &mut registry,
            &mut blocks,
            |_, _| {},
        );
        blocks.cut_all();
        for (shard, bytes) in blocks.take() {
            self.append(Outgoing::Journal { shard, bytes });
        }
        let mut account = blocks.take_account(Vec::new());
        let kinds: Vec<Vec<_>> = plan.views.iter().map(|view| (0..view.kinds.len()).collect()).collect();
        for (shard, start_offset) in (0..).zip(start_offsets) {
            coverage.inspect(|&times| account.declare(Declaration { times, start_offset, is_reprocessed }, &kinds));
            self.append(Outgoing::Journal { shard, bytes: account.record() });
        }
    }

    /// The range of `--coverage ..now`.
    pub fn get_span_until_now(&self) -> Option<Span> {
        Some(Span::until(self.now + SLIGHTLY_AHEAD))
    }

    pub fn withheld(&self) -> BTreeSet<String> {
        self.store
            .data
            .rows
            .iter()
            .filter(|(id, _)| self.judge.is_stored(id.0))
            .flat_map(|(_, row)| row.withheld())
            .collect()
    }
}

/// With only one release left, an import, a reprocess of complete sources or the passing of the longest window ends all withholding.
pub fn fill(world: &mut World, sent: &[Event]) {
    if let Some(event) = sent.first().filter(|_| world.judge.has_losses) {
        // A recreated partition that stays empty may be recognized only by its first record.
        let partition_count = world.source.borrow().logs.len();
        (0..partition_count).for_each(|index| _ = world.source.borrow_mut().append(index, encode(event, 1), world.now));
        heal(world);
    }
    match world.random.u8(..3) {
        0 => world.import(sent, world.get_span_until_now()),
        1 if world.losses.iter().all(|loss| loss.is_reprocessable()) => world.reprocess(),
        _ => world.tick(duration("66m")),
    }
    for number in sent.len()..sent.len() + 5 {
        let event = random_event(&mut world.random, number, world.now);
        world.send(&event, 1);
    }
    heal(world);
    assert!(world.withheld().is_empty(), "{:?} are still withheld", world.withheld());
}

#[test]
fn no_run_with_changing_definitions_breaks_a_promise() {
    run_many(world_with_releases, 4_000);
}
