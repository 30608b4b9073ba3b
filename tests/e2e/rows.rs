//! What a recommender reads.

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use crate::{
    oracle::{Aggregate, Feature, Oracle, View, differences},
    support::{
        DAY, HOUR, MINUTE, eventually, now,
        pipeline::Pipeline,
        traffic::{Record, click, event, order},
    },
};

#[test]
fn equal_the_oracles_over_all_four_codecs() {
    let mut pipeline = Pipeline::new();
    pipeline.send_traffic(15_000);
    let worker = pipeline.start().ready();
    pipeline.send_traffic(5_000);
    pipeline.expect_rows();
    worker.expect_total(20_000, "freshet_records_total", &[]);
    worker.expect_total(0, "freshet_dead_letters_total", &[]);
    pipeline.expect_committed();
    worker.stop();
}

#[test]
fn where_and_a_second_view() {
    let mut pipeline = Pipeline::new();
    let big_spend = Feature::new("big_spend", Aggregate::Sum, &["order"], &["7d"]).of("price");
    pipeline.add_feature(
        json!({
            "name": "big_spend", "aggregate": "sum", "value": "price", "events": ["order"], "windows": ["7d"],
            "where": "price >= 100 AND NOT skewed",
        }),
        big_spend.filter(|order| order.number("price") >= Some(100.0) && order.fields["skewed"] == "false"),
    );
    let seen = json!({ "name": "seen", "aggregate": "count", "windows": ["1h"] });
    pipeline.config["view"]
        .as_array_mut()
        .unwrap()
        .push(json!({ "name": "item", "key": "item_id", "feature": [seen] }));
    let items = View::new("item", &["item_id"], vec![Feature::new("seen", Aggregate::Count, &[], &["1h"])]);
    pipeline.oracles.push(Oracle::new(items.sample("item_exposure", 0.1)));

    let _worker = pipeline.start();
    pipeline.send_traffic(6_000);
    pipeline.expect_rows();
}

#[test]
fn texts_and_maps_reach_the_store_and_get() {
    let mut pipeline = Pipeline::new();
    let last =
        json!({ "name": "last", "aggregate": "last", "value": "price", "events": "order", "windows": "session" });
    pipeline.add_feature(last, Feature::new("last", Aggregate::Last, &["order"], &["session"]).of("price"));
    let by =
        json!({ "name": "by", "aggregate": "count", "by": "price", "max_keys": 1, "events": "order", "windows": "1h" });
    let by_price = Feature::new("by", Aggregate::Count, &["order"], &["1h"]);
    pipeline.add_feature(by, Feature { by: Some("price".into()), ..by_price });
    let worker = pipeline.start();
    pipeline.send([order("ann", "42"), order("ann", "42")]);
    pipeline.expect_rows();
    worker.expect_total(0, "freshet_max_keys_exceeded_total", &[]);
    let get = |pipeline: &mut Pipeline| {
        serde_json::from_str::<Value>(&pipeline.command(&["get", "user", "ann", "--json"]).succeeded()).unwrap()
    };
    assert_eq!(get(&mut pipeline)["last_session"], json!("42"));
    pipeline.send([order("ann", "7")]);
    eventually(|| {
        ensure!(worker.total("freshet_max_keys_exceeded_total", &[])? > 0.0, "the overflow is not counted");
        ensure!(get(&mut pipeline)["orders_24h"] == 3, "the last order is not in the row");
        Ok(())
    });
    assert_eq!(get(&mut pipeline)["by_1h"], json!({ "42": 2 }));
}

/// Clicks until the row is seen with a click in this window, which a busy machine can let pass unseen.
pub fn click_until_shown(pipeline: &mut Pipeline, user: &str, column: &str) {
    eventually(|| {
        pipeline.send([click(user)]);
        pipeline.value(user, column).filter(|count| count != "0").context("the click is not in the row")
    });
}

#[test]
fn an_idle_users_count_falls_to_zero() {
    let mut pipeline = Pipeline::new().counting_clicks(&["10s", "24h"]);
    let _worker = pipeline.start().ready();
    click_until_shown(&mut pipeline, "idle", "clicks_10s");
    eventually(|| pipeline.value("idle", "clicks_10s").filter(|count| count == "0").context("the count stays"));
    pipeline.expect_rows();
}

#[test]
fn a_row_goes_when_its_last_window_empties() {
    let mut pipeline = Pipeline::new().counting_clicks(&["10s"]);
    let _worker = pipeline.start().ready();
    click_until_shown(&mut pipeline, "idle", "clicks_10s");
    eventually(|| {
        ensure!(pipeline.rows().is_empty(), "the row stays");
        Ok(())
    });
}

#[test]
fn a_row_has_a_version_a_time_and_an_expiry() {
    let mut pipeline = Pipeline::new();
    let _worker = pipeline.start();
    let mut versions = Vec::new();
    // Twelve, because 10 sorts before 9 as plain text. The order makes the row outlast its first expiry.
    for record in (0..11).map(|_| click("u")).chain([order("u", "5")]) {
        let (sent, lasts) = (now(), record.time + if record.kind == "order" { 7 * DAY } else { DAY });
        pipeline.send([record]);
        pipeline.expect_rows();
        let row = pipeline.hash("user:u");
        assert!((sent - MINUTE..=now()).contains(&row["_as_of"].parse().unwrap()), "{row:?}");
        let expiry: i64 = pipeline.store.master().ask(&["PEXPIRETIME", &pipeline.key("u")]).unwrap();
        assert!(expiry > lasts, "the row would expire at {expiry}, while it counts an event until {lasts}");
        versions.push(row["_v"].clone());
    }
    assert!(versions.is_sorted_by(|earlier, later| earlier < later), "{versions:?}");
}

#[test]
fn the_store_has_the_empty_row() {
    let pipeline = Pipeline::new();
    let _worker = pipeline.start();
    let empty = eventually(|| Some(pipeline.hash("user")).filter(|row| !row.is_empty()).context("no empty row"));
    assert_eq!(differences(&pipeline.oracles[0].row("stranger", now()), &empty), [""; 0]);
}

#[test]
fn one_user_with_most_of_the_traffic() {
    let mut pipeline = Pipeline::new();
    let start = now();
    let bot_click = |n: i64| Record { item: format!("sku_{n}"), ..event("item_click", "bot", start - n * 2_500) };
    let clicks: Vec<_> = (0..40_000).rev().map(bot_click).collect();
    pipeline.send(clicks.iter().cloned());
    let _worker = pipeline.start();
    pipeline.send(clicks.into_iter().step_by(20));
    pipeline.send_traffic(2_000);
    pipeline.expect_progress();
    pipeline.expect_rows();
}

#[test]
fn a_copy_counts_again_only_past_the_horizon_of_every_copy_before_it() {
    let mut pipeline = Pipeline::new().counting_clicks(&["24h"]);
    pipeline.config["dedup"] = json!({ "horizon": "1h" });
    pipeline.oracles[0].view.horizon = HOUR;
    let first = event("item_click", "u", now() - 10 * HOUR);
    let copy = |after| Record { time: first.time + after, ..first.clone() };
    // One partition keeps the copies in order.
    pipeline.send([0, HOUR, 2 * HOUR, 3 * HOUR + 1, -HOUR].map(copy));
    pipeline.send([Record { user: "other".into(), ..first.clone() }]);
    let worker = pipeline.start();
    worker.expect_total(3, "freshet_duplicates_total", &[("view", "user")]);
    pipeline.expect_rows();
    assert_eq!(pipeline.value("u", "clicks_24h").unwrap(), "2");
}
