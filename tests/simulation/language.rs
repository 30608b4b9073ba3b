//! The seeded runs again, over every aggregate and kind of window.
//!
//! Each run has only a few features: among many, one's timers would make up for those that another lacks.

use fastrand::Rng;

use crate::judge::Judge;
use crate::oracle::{Aggregate, Feature, duration};
use crate::pipeline::{parse, view_of};
use crate::seeded::{run_many, world_of};
use crate::world::{START, World};

/// Its midnight is at `START`.
const ZONE: &str = "America/Anchorage";
const AGGREGATES: [(Aggregate, &str); 13] = [
    (Aggregate::Count, "'count'"),
    (Aggregate::Sum, "'sum'"),
    (Aggregate::Mean, "'mean'"),
    (Aggregate::Stddev, "'stddev'"),
    (Aggregate::Quantile { q: 0.5 }, "'quantile'\nq = 0.5"),
    (Aggregate::Decayed { half_life: 5_000 }, "'decayed'\nhalf_life = '5s'"),
    (Aggregate::Min, "'min'"),
    (Aggregate::Max, "'max'"),
    (Aggregate::First, "'first'"),
    (Aggregate::Last, "'last'"),
    (Aggregate::Recent { k: 3, distinct: true }, "'recent'\nk = 3\ndistinct = true"),
    (Aggregate::Distinct, "'distinct'"),
    (Aggregate::Top { k: 2 }, "'top'\nk = 2"),
];
/// Weights correct those before this one.
const FIRST_UNWEIGHTED: usize = 6;

fn feature(random: &mut Rng, number: usize) -> (Feature, String) {
    let choice = random.usize(..AGGREGATES.len());
    let (aggregate, name) = AGGREGATES[choice].clone();
    let events = random.choice([&["click"][..], &["order"], &["click", "order", "view"]]).unwrap();
    let (window, keys) = random
        .choice([
            ("15s", String::new()),
            ("session", "gap = '4s'\nlongest = '25s'".into()),
            ("today", format!("timezone = '{ZONE}'")),
        ])
        .unwrap();
    let by = (random.u8(..4) == 0).then_some("item");
    let exact = events.contains(&"view") && (by.is_some() || choice >= FIRST_UNWEIGHTED);
    let feature = Feature {
        hop: Some(duration("5s")),
        by: by.map(String::from),
        gap: duration("4s"),
        longest: duration("25s"),
        timezone: ZONE.into(),
        exact,
        ..Feature::new(&format!("f{number}"), aggregate, events, &[window]).of("price")
    };
    let by = by.map_or(String::new(), |field| format!("by = '{field}'"));
    // The registry's one decoder gives every field, so each config must read them all.
    let always = "where = 'item IS NOT NULL'";
    (feature, format!("aggregate = {name}\nvalue = 'price'\n{always}\nhop = '5s'\nexact = {exact}\n{by}\n{keys}"))
}

pub fn world_with_other_features(seed: u64) -> World {
    let (mut world, mut random) = (world_of(seed), Rng::with_seed(!seed));
    let (view, toml) = view_of("user", (0..random.usize(1..=3)).map(|number| feature(&mut random, number)).collect());
    world.plan = parse(world.plan.shards, &format!("{toml}[[sink]]\ntype = 'redis'\nurl = 'redis://localhost:1'\n"));
    world.judge = Judge::of(vec![view], world.plan.shards, world.store.fencing);
    world.now = START - random.i64(0..40_000);
    world
}

#[test]
fn midnight_comes_during_the_runs() {
    let start = jiff::Timestamp::from_millisecond(START).unwrap().in_tz(ZONE).unwrap();
    assert_eq!(start.time(), jiff::civil::Time::midnight());
}

#[test]
fn no_run_over_any_aggregate_or_window_breaks_a_promise() {
    run_many(world_with_other_features, 4_000);
}
