//! `verify`'s comparison, at any moment of a run with traffic: it finds what was done to the store, and nothing else.

use freshet::journal::shard_of;
use freshet::port::StoredRow;
use freshet::shard::{Audit, Fault, Finding, Sample};
use serde_json::Value as Json;

use crate::deploys::world_with_releases;
use crate::fake::store::Row;
use crate::faults::{Fault as Mishap, Faults};
use crate::language::world_with_other_features;
use crate::pipeline::{index_of, random_event};
use crate::seeded::{heal, world_of};
use crate::support::{from_env, seed};
use crate::world::World;

fn traffic(world: &mut World, sent: &mut usize, most_ticks: usize) {
    for _ in 0..world.random.usize(..=most_ticks) {
        if world.chance(0.4) {
            let event = random_event(&mut world.random, *sent, world.now);
            world.send(&event, 1);
            *sent += 1;
        }
        if world.chance(0.01) {
            Faults::default().inject(world, Mishap::Forget);
        }
        let length = world.random.choice([0, 100, 500, 1_000]).unwrap();
        world.tick(length);
    }
}

fn read_back(view: &freshet::feature::View, row: &Row) -> StoredRow {
    let values = view.cell_names().zip(view.cell_types()).map(|(name, cell_type)| {
        row.fields.get(name).map_or(Json::Null, |text| freshet::sink::from_text(text, cell_type))
    });
    StoredRow { offset: Some(row.offset), as_of: Some(row.as_of), values: values.collect(), strangers: Vec::new() }
}

/// `meanwhile` comes between the readings of the commits, the rows and the journal.
fn audit(world: &mut World, mut meanwhile: impl FnMut(&mut World)) -> Vec<Finding> {
    let commits: Vec<_> = (0..world.plan.shards as usize).map(|shard| world.checkpoint(shard)).collect();
    meanwhile(world);
    let rows = world.store.data.rows.clone();
    meanwhile(world);
    let (plan, mut findings) = (&world.plan, Vec::new());
    let samples = vec![Sample::Share { seed: 0, last: u64::MAX }; plan.views.len()];
    for (commit, shard) in commits.into_iter().zip(0..) {
        let own = rows.iter().filter(|(id, _)| !id.1.is_empty() && shard_of(id.1.as_bytes(), plan.shards) == shard);
        let own = own.map(|((view, key), row)| {
            let view = plan.views.iter().position(|own| index_of(&own.name) == *view).unwrap();
            ((view, key.clone().into_bytes()), read_back(&plan.views[view], row))
        });
        let mut audit = Audit::new((plan, shard), &samples, commit, own, world.now);
        let records = &world.journal.borrow().logs[shard as usize].records;
        for record in records {
            audit.read(record.offset, record.timestamp.unwrap(), record.value.as_ref().unwrap()).unwrap();
        }
        findings.extend(audit.finish(records.len() as i64));
    }
    findings
}

#[test]
fn right_rows_pass_while_traffic_runs() {
    for seed in seed()..seed() + from_env("RUNS", 600) {
        let mut world = [world_of, world_with_other_features, world_with_releases][seed as usize % 3](seed);
        let mut sent = 0;
        world.store.unsent.clear();
        world.hire();
        traffic(&mut world, &mut sent, 60);
        if !world.judge.releases.is_empty() {
            world.release(1);
            world.finish_deploy();
        }
        heal(&mut world);
        for _ in 0..3 {
            traffic(&mut world, &mut sent, 30);
            // A row can change and change back between two readings. As the command does, it looks again.
            let [first, second] = [(); 2].map(|()| {
                (0..4).for_each(|_| world.tick(500));
                audit(&mut world, |world| traffic(world, &mut sent, 3))
            });
            let twice = first.iter().find(|one| second.iter().any(|two| (one.view, &one.key) == (two.view, &two.key)));
            assert_eq!(twice, None, "SEED={seed}");
        }
    }
}

#[test]
fn changed_stale_missing_and_surplus_rows_are_found() {
    let mut world = world_of(1);
    world.judges_writes = false;
    world.hire();
    let id = |user: &str| (0, user.to_owned());
    world.act("order", ["ann", "bob", "cyd", "dan", "eve"].map(String::from));
    world.act("click", ["eve".into()]);
    world.pass(3_000);
    let earlier = world.store.data.rows.clone();
    world.act("order", ["bob".into()]);
    world.pass(15_000);
    assert_eq!(audit(&mut world, |_| {}), []);

    let rows = &mut world.store.data.rows;
    rows.get_mut(&id("ann")).unwrap().fields.insert("spend_1h".into(), "7".into());
    // One lacks an event, and the other a timer.
    rows.extend(["bob", "eve"].map(|user| (id(user), earlier[&id(user)].clone())));
    let moved = rows.remove(&id("cyd")).unwrap();
    rows.insert(id("zoe"), moved);
    let mut found = audit(&mut world, |_| {});
    found.sort_by(|left, right| left.key.cmp(&right.key));
    let faults = [
        ("ann", Fault::Changed(vec!["spend_1h is 7, not 1".into()])),
        ("bob", Fault::Stale(vec!["spend_1h is 1, not 2".into()])),
        ("cyd", Fault::Missing),
        ("eve", Fault::Stale(vec!["clicks_10s is 1, not 0".into()])),
        ("zoe", Fault::Surplus),
    ];
    assert_eq!(found, faults.map(|(key, fault)| Finding { view: 0, key: key.into(), fault }));
}
