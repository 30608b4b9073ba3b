//! Keys with more texts and values than are kept exactly.

use fastrand::Rng;
use freshet::state::HOT_AFTER;
use serde_json::{Map, Value};

use crate::oracle::{Aggregate, Event, Feature, Oracle, View};
use crate::rig::{HOUR, NEVER_HOT, Rig, START, config_of, event};

fn played(features: &str, more: &str, hot_after: usize, events: &[Event]) -> Rig {
    let mut rig = Rig::new(&config_of(features, more), hot_after, START);
    for batch in events.chunks(1_000) {
        rig.send(batch);
        rig.settle_at(START);
    }
    rig
}

fn number(rig: &Rig, name: &str) -> f64 {
    rig.cell(name).unwrap().parse().unwrap()
}

#[test]
fn distinct_is_exact_and_then_within_three_percent() {
    for (texts, error) in [(256, 0.0), (257, 0.03), (3_000, 0.03), (100_000, 0.03)] {
        let click = |id: i64| event(id, "click", START - id * 7_919 % HOUR, &[("item", &(id % texts).to_string())]);
        let events: Vec<_> = (0..2 * texts).map(click).collect();
        let rig = played("{ name = 'n', aggregate = 'distinct', value = 'item', windows = '1h' }", "", 0, &events);
        assert!((number(&rig, "n_1h") / texts as f64 - 1.0).abs() <= error, "{:?} of {texts}", rig.cell("n_1h"));
    }
}

#[test]
fn quantiles_of_weighted_values_of_any_size_are_within_one_percent() {
    let mut random = Rng::with_seed(1);
    let event = |id| {
        let price = [-1.0, 0.0, 1.0, 1.0, 1.0][random.usize(..5)] * 10f64.powf(60.0 * random.f64() - 30.0);
        let kind = if price > 1.0 { "seen" } else { "click" };
        event(id, kind, START - random.i64(0..HOUR), &[("price", &price.to_string())])
    };
    let events: Vec<_> = (0..6_000).map(event).collect();
    for q in [0.0, 0.1, 0.3, 0.45, 0.9, 0.999, 1.0] {
        let feature = Feature::new("p", Aggregate::Quantile { q }, &[], &["1h"]).of("price");
        let mut oracle = Oracle::new(View::new("user", &["user"], vec![feature]).sample("seen", 0.3));
        events.iter().for_each(|event| oracle.add(event));
        let table = format!("{{ name = 'p', aggregate = 'quantile', q = {q}, value = 'price', windows = '1h' }}");
        let got = number(&played(&table, "sampling.seen = 0.3", HOT_AFTER, &events), "p_1h");
        let want = oracle.row("ann", START)["p_1h"].as_f64().unwrap();
        assert!((got - want).abs() <= 0.01 * want.abs(), "q = {q} is {got}, expected {want}");
    }
}

#[test]
fn the_heaviest_texts_stay_even_if_they_begin_late_and_memory_is_bounded() {
    let features = "{ name = 'top', aggregate = 'top', k = 2, value = 'item', windows = '1h' },
                    { name = 'by', aggregate = 'count', by = 'item', max_keys = 3, windows = '1h' }";
    let item = |id: usize| match id {
        ..20_000 => format!("early {}", id % 2_000),
        _ if id.is_multiple_of(100) => "hit".into(),
        _ if id % 150 == 1 => "runner-up".into(),
        _ => format!("once {id}"),
    };
    let events: Vec<_> = (0..80_000).map(|id| event(id, "click", START, &[("item", &item(id))])).collect();
    let rig = played(features, "", HOT_AFTER, &events);
    assert_eq!(rig.cell("top_1h"), Some(r#"["hit","runner-up"]"#));
    let by: Map<String, Value> = serde_json::from_str(rig.cell("by_1h").unwrap()).unwrap();
    assert_eq!((by.len(), &by["hit"], &by["runner-up"]), (3, &600.into(), &400.into()));
    assert!(rig.overflows > 0 && rig.shard.size().window_bytes < 300_000, "{:?}", rig.shard.size());
}

#[test]
fn a_map_is_whole_up_to_max_keys() {
    let feature = "{ name = 'by', aggregate = 'count', by = 'item', windows = '1h' }";
    for (texts, overflows) in [(256, 0), (257, 1)] {
        let click = |id: i64| event(id, "click", START - id * 3_000, &[("item", &(id % texts).to_string())]);
        let rig = played(feature, "", HOT_AFTER, &(0..3 * texts).map(click).collect::<Vec<_>>());
        let by: Map<String, Value> = serde_json::from_str(rig.cell("by_1h").unwrap()).unwrap();
        assert!(by.len() == 256 && by.values().all(|count| count == 3));
        assert_eq!(rig.overflows, overflows);
    }
}

#[test]
fn a_row_is_the_same_to_the_bit_in_any_order_from_logs_or_buckets() {
    let aggregates = [
        "'sum'",
        "'mean'",
        "'stddev'",
        "'min'",
        "'first'",
        "'last'",
        "'distinct'",
        "'quantile', q = 0.9",
        "'decayed', half_life = '20m'",
        "'sum', by = 'page'",
    ];
    let table =
        |(index, keys)| format!("{{ name = 'f{index}', aggregate = {keys}, value = 'price', windows = '1h' }},");
    let features: String = aggregates.into_iter().enumerate().map(table).collect();
    let mut random = Rng::with_seed(2);
    let order = |id: usize| {
        let fields = [("price", &*format!("{:.2}", 900.0 * random.f64())), ("page", &*(id % 20).to_string())];
        event(id, "order", START - 1_000 * random.i64(0..3_600), &fields)
    };
    let mut events: Vec<_> = (0..5_000).map(order).collect();
    let first = played(&features, "", NEVER_HOT, &events);
    for hot_after in [NEVER_HOT, 0, HOT_AFTER] {
        random.shuffle(&mut events);
        let other = played(&features, "", hot_after, &events);
        assert_eq!(other.rows(0), first.rows(0));
        assert_eq!(other.store[0]["ann"].digest, first.store[0]["ann"].digest);
    }
}
