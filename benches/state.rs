//! What an event costs in compute, from the journal's bytes to the changed rows. Throughput is in kept events.

mod common;

use std::time::Duration;

use common::{Journal, Load, RICH, SHOP, plan};
use criterion::{Criterion, Throughput, criterion_group, criterion_main};

const CLICKS: &[(&str, u32)] = &[("item_click", 100)];
/// Ten events a key, and a row for nearly each.
const SMALL: Load = Load { types: CLICKS, users: 5_000, batches: 100, per_batch: 500, pace: 60_000 };
/// One key with 4,000 events a second.
const HOT: Load = Load { types: CLICKS, users: 1, batches: 200, per_batch: 1_000, pace: 250 };
/// One key with a whole day of buckets, and a row for every 50 events.
const WARM: Load = Load { types: CLICKS, users: 1, batches: 2_000, per_batch: 50, pace: 45_000 };

const AGGREGATES: [(&str, &str); 14] = [
    ("count", "aggregate = 'count'"),
    ("sum", "aggregate = 'sum', value = 'price'"),
    ("mean", "aggregate = 'mean', value = 'price'"),
    ("recent", "aggregate = 'recent', value = 'item_id', k = 10"),
    ("stddev", "aggregate = 'stddev', value = 'price'"),
    ("min", "aggregate = 'min', value = 'price'"),
    ("max", "aggregate = 'max', value = 'price'"),
    ("first", "aggregate = 'first', value = 'item_id'"),
    ("last", "aggregate = 'last', value = 'item_id'"),
    ("distinct", "aggregate = 'distinct', value = 'item_id'"),
    ("top", "aggregate = 'top', value = 'item_id', k = 10"),
    ("quantile", "aggregate = 'quantile', value = 'price', q = 0.9"),
    ("decayed", "aggregate = 'decayed', half_life = '2h'"),
    ("count_by", "aggregate = 'count', by = 'page_id'"),
];

/// The shop's config with other views.
fn with_views(views: &str) -> String {
    let (before, after) = (SHOP.find("[[view]]").unwrap(), SHOP.find("[[sink]]").unwrap());
    [&SHOP[..before], views, "\n", &SHOP[after..]].concat()
}

/// `admit` is all that a replay does. `publish` evaluates the rows too.
fn measure(criterion: &mut Criterion, name: &str, config: &str, load: Load) {
    let journal = Journal::of(&plan(config), load);
    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Elements(journal.kept));
    group.bench_function("admit", |bencher| bencher.iter_with_large_drop(|| journal.play(None)));
    group.bench_function("publish", |bencher| bencher.iter_with_large_drop(|| journal.play(Some(&mut drop))));
}

fn aggregates(criterion: &mut Criterion) {
    let windows = [("session", "windows = 'session'"), ("today", "windows = 'today', timezone = 'Europe/Berlin'")];
    let windows = windows.map(|(name, keys)| (name, format!("aggregate = 'count', {keys}")));
    for (name, keys) in
        AGGREGATES.map(|(name, keys)| (name, format!("{keys}, windows = '24h'"))).into_iter().chain(windows)
    {
        let feature = format!("{{ name = 'it', events = 'item_click', {keys} }}");
        let config = with_views(&format!("[[view]]\nname = 'user'\nkey = 'user_id'\nfeature = [{feature}]"));
        measure(criterion, &format!("small/{name}"), &config, SMALL);
        measure(criterion, &format!("hot/{name}"), &config, HOT);
        measure(criterion, &format!("warm/{name}"), &config, WARM);
    }
}

fn jobs(criterion: &mut Criterion) {
    measure(criterion, "job/shop", SHOP, RICH);
    measure(criterion, "job/every_aggregate", &with_views(include_str!("every_aggregate.toml")), RICH);
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(100))
        .measurement_time(Duration::from_millis(300));
    targets = aggregates, jobs
}
criterion_main!(benches);
