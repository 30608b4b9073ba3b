//! The oracle itself, against values worked out by hand.

use std::collections::BTreeMap;

use serde_json::json;

use crate::{
    oracle::{Aggregate, Event, Feature, Oracle, Stored, View},
    support::{DAY, HOUR, MINUTE, SECOND, jobs::shop_view},
};

const NOON: i64 = 20_000 * DAY + 12 * HOUR;

fn oracle_of(view: View, events: &[Event]) -> Oracle {
    let mut oracle = Oracle::new(view);
    events.iter().for_each(|event| oracle.add(event));
    oracle
}

fn click(id: &str, time: i64, item: &str, dwell: &str) -> Event {
    Event::new(id, "item_click", time, &[("user_id", "u"), ("item_id", item), ("dwell_ms", dwell)])
}

#[test]
fn values() {
    let clicks = [
        click("b", NOON, "second", "100"),
        click("a", NOON, "first", "NaN"),
        click("b", NOON + DAY, "copy", "7"),
        click("c", NOON - 5 * MINUTE, "on the edge", "200"),
    ];
    let oracle = oracle_of(shop_view(), &clicks);
    let row = oracle.row("u", NOON + 29 * SECOND);
    assert_eq!([&row["clicks_5m"], &row["dwell_1h"], &row["ctr_1h"]], [3.0, 150.0, 0.2]);
    assert_eq!(row["recent_items_24h"], json!(["second", "first", "on the edge"]));
    assert_eq!(oracle.row("u", NOON + 30 * SECOND)["clicks_5m"], 2.0);
    assert!(oracle.has_row("u", NOON + 25 * HOUR - 1) && !oracle.has_row("u", NOON + 25 * HOUR));
    assert!(!oracle.row("stranger", NOON).contains_key("dwell_1h"));
}

#[test]
fn a_stored_row_may_trail_an_edge_by_a_tenth_of_the_hop_and_a_second() {
    let windows = Feature::new("clicks", Aggregate::Count, &[], &["5m", "1h"]);
    let oracle = oracle_of(View::new("user", &["user_id"], vec![windows]), &[click("a", NOON, "", "")]);
    let faults = |key: &str, short: &str, at: i64| {
        let row = Stored::from([("clicks_5m".into(), short.into()), ("clicks_1h".into(), "1".into())]);
        oracle.faults(&BTreeMap::from([(key.into(), row)]), at..=at).len()
    };
    let edge = NOON + 5 * MINUTE + 30 * SECOND;
    assert_eq!([edge - 1, edge + 3_999, edge + 4_000].map(|at| faults("u", "1", at)), [0, 0, 1]);
    assert_eq!([edge - 1, edge].map(|at| faults("u", "0", at)), [1, 0]);
    assert_eq!(faults("other", "1", NOON), 2, "one row is missing and one is stray");
}
