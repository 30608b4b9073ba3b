//! A run: traffic under faults that its seed picks, then calm, in which all must come right and stay right.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use freshet::sink::redis::Fencing;

use crate::deploys;
use crate::faults::{Fault, Faults};
use crate::oracle::Event;
use crate::pipeline::{MOST_SHARDS, encode, random_event};
use crate::support::{from_env, seed};
use crate::world::{START, Weather, World, tell};

/// From the end of the last fault to right rows, current `_progress` and ready workers.
const HEALS_WITHIN: i64 = 15_000;
const CALM_TICK: i64 = 500;

pub fn world_of(seed: u64) -> World {
    let mut random = Rng::with_seed(seed);
    let fencing = if random.bool() { Fencing::PerShard } else { Fencing::PerRow };
    let mut world = World::new(random.u64(..), random.u32(1..=MOST_SHARDS), random.usize(1..=3), fencing);
    world.hot_after = random.choice([0, 3, usize::MAX]).unwrap();
    world.groups().iter().for_each(|group| group.borrow_mut().is_eager = random.u8(..4) == 0);
    world
}

pub fn run(world: &mut World) {
    // Each run has a few kinds of fault, so that those few meet often.
    let mut kinds: Vec<_> = (0..world.random.usize(1..=8)).map(|_| world.random.choice(Fault::ALL).unwrap()).collect();
    kinds.extend(world.chance(0.3).then_some(Fault::Usurp));
    if kinds.contains(&Fault::WorkerClock) {
        // Two clocks that are wrong together cannot be told from right ones.
        kinds.retain(|kind| *kind != Fault::BrokerClock);
    }
    let has_releases = !world.judge.releases.is_empty();
    if has_releases {
        kinds.extend([Fault::Deploy].repeat(kinds.len().div_ceil(2)));
        kinds.extend(world.chance(0.3).then_some(Fault::Reprocess));
        kinds.retain(|kind| world.losses.iter().all(|loss| loss.is_detectable_with(*kind)));
        kinds.extend(world.losses.iter().copied().map(Fault::Lose));
        if kinds.contains(&Fault::Forget) {
            // A request goes by the broker's time, and one that is dated back misses events that lack a field.
            kinds.retain(|kind| *kind != Fault::BrokerClock);
        }
    }
    // New definitions rest on the sweep. So does a Cluster's deleted row, which has no fence.
    let needs_sweep = has_releases || (kinds.contains(&Fault::Forget) && world.store.fencing == Fencing::PerRow);
    // The sweep would mend what another rule has broken. Where the store loses nothing, most runs get no help from it.
    if !needs_sweep && !kinds.iter().any(|kind| kind.loses_data()) && world.chance(0.75) {
        world.store.blindfold = Some(Default::default());
    }
    let mut chance = |most: f32| world.random.f32() * most * f32::from(world.random.bool());
    let weather = Weather { delay: chance(0.4) + 0.01, duplicate: chance(0.2), broken_connection: chance(0.2) };
    let trouble = chance(0.5);
    let (fencing, is_blind) = (world.store.fencing, world.store.blindfold.is_some());
    tell!(world, "{fencing:?}, blind {is_blind}, hot after {}, {weather:?}, trouble {trouble}", world.hot_after);

    set_weather(world, weather, trouble);
    let (mut faults, sent, bad_records) = storm(world, &kinds);
    set_weather(world, Weather::default(), 0.0);
    faults.stop();
    while !faults.are_over(world) {
        faults.follow_up(world);
        world.tick(CALM_TICK);
    }
    world.finish_deploy();
    if world.judge.has_losses {
        // An idle ingest thread repeats its account only once a minute.
        world.tick(60_000);
    }
    heal(world);
    let are_all_written = world.judge.has_losses || world.dead_letters.is_superset(&bad_records);
    assert!(are_all_written && world.dead_letters.is_subset(&bad_records), "the dead letters are not the bad records");
    for _ in 0..2 {
        let idle = world.random.i64(0..15_000);
        world.tick(idle);
        (0..3).for_each(|_| world.tick(100));
        let faults = world.judge.faults(&world.store.data, world.now..=world.now);
        assert!(faults.is_empty(), "rows went wrong after all had healed: {faults:?}");
    }
    if has_releases {
        deploys::fill(world, &sent);
    }
}

fn set_weather(world: &mut World, weather: Weather, trouble: f32) {
    world.weather = weather;
    world.groups().iter().for_each(|group| group.borrow_mut().trouble = trouble);
}

/// Returns the faults that are still under way, the events, and the records that are no events.
fn storm(world: &mut World, kinds: &[Fault]) -> (Faults, Vec<Event>, BTreeSet<Vec<u8>>) {
    let (mut faults, mut sent, mut bad_records) = (Faults::default(), Vec::new(), BTreeSet::new());
    (0..world.random.u8(1..=2)).for_each(|_| _ = world.hire());
    let (ticks, fault_chance) = (world.random.usize(30..120), 0.03 + world.random.f32() * 0.2);
    for tick in 0..ticks {
        // Producers move on to new schemas, which a worker must then fetch.
        let schema = world.random.u32(..=tick as u32 / 10);
        match world.random.u8(..50) {
            0 => {
                bad_records.insert(vec![1, tick as u8]);
                world.send_bytes(vec![1, tick as u8]);
            }
            1..=3 if !sent.is_empty() => {
                let copy = world.random.choice(&sent).unwrap();
                world.send_bytes(encode(copy, schema));
            }
            4..=20 => {
                // A lost event is assumed to be no newer than the timestamps of the records after it.
                let delay = if world.losses.is_empty() { 0 } else { 4_000 };
                let event = random_event(&mut world.random, sent.len(), world.now - delay);
                tell!(world, "{} {} at {}: {:?}", event.id, event.kind, event.time - START, event.fields);
                world.send(&event, schema);
                sent.push(event);
            }
            _ => {}
        }
        if world.chance(fault_chance) {
            let fault = *world.random.choice(kinds).unwrap();
            faults.inject(world, fault);
        }
        faults.follow_up(world);
        let length = world.random.choice([0, 50, 200, 400, 600, 1_000]).unwrap();
        world.tick(length);
    }
    (faults, sent, bad_records)
}

pub fn heal(world: &mut World) {
    tell!(world, "the last fault is over");
    let since = world.now;
    loop {
        world.tick(CALM_TICK);
        let progress = &world.store.data.progress;
        let faults = if !world.groups().iter().all(|group| group.borrow().is_stable()) {
            vec!["a group is still rebalancing".into()]
        } else if progress.values().filter(|through| **through > since).count() < world.plan.shards as usize {
            vec!["_progress is behind".into()]
        } else if !world.workers.values().all(|worker| worker.is_unhindered()) {
            vec!["a worker is hindered".into()]
        } else {
            world.judge.faults(&world.store.data, world.now..=world.now)
        };
        if faults.is_empty() {
            return world.judge.note_healed();
        }
        assert!(world.now < since + HEALS_WITHIN, "not healed {HEALS_WITHIN} ms after the last fault: {faults:?}");
    }
}

#[test]
fn no_run_breaks_a_promise() {
    run_many(world_of, 10_000);
}

pub fn run_many(world_of: fn(u64) -> World, usual_runs: u64) {
    let (first, runs) = (seed(), from_env("RUNS", usual_runs));
    for seed in first..first + runs {
        let mut world = world_of(seed);
        world.is_told = runs == 1;
        let outcome = catch_unwind(AssertUnwindSafe(|| run(&mut world)));
        assert!(outcome.is_ok(), "SEED={seed} has failed. With RUNS=1 it tells its story.");
    }
}

#[test]
fn a_seed_gives_the_same_run_every_time() {
    for seed in 1..=20 {
        let [first, second] = [(); 2].map(|()| {
            let mut world = world_of(seed);
            world.tape = Some(Vec::new());
            run(&mut world);
            world
                .tape
                .unwrap()
                .iter()
                .map(|request| (request.version, request.offset, request.as_of))
                .collect::<Vec<_>>()
        });
        assert!(!first.is_empty() && first == second, "SEED={seed}");
    }
}
