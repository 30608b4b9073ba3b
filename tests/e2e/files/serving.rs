//! A training set has the values that Redis served.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{json, value::RawValue};

use super::{Desk, jsonl};
use crate::{
    oracle::Stored,
    support::{
        HOUR, MINUTE, SECOND, now,
        pipeline::Pipeline,
        traffic::{Record, click},
    },
};

/// What a recommender read for a user, and when.
struct Served {
    user: String,
    time: i64,
    row: Stored,
}

/// Reads each user's row, or else the empty row, as a recommender does.
fn serve(pipeline: &Pipeline, users: &BTreeSet<String>) -> Vec<Served> {
    let (rows, empty, time) = (pipeline.rows(), pipeline.hash("user"), now());
    let served = users.iter().map(|user| {
        let mut row = rows.get(user).unwrap_or(&empty).clone();
        row.retain(|name, _| !name.starts_with('_'));
        Served { user: user.clone(), time, row }
    });
    served.collect()
}

/// The rows that `backfill` gives for the same users and moments.
fn train(pipeline: &Pipeline, sent: &[Record], served: &[Served], delay: i64) -> Vec<Stored> {
    let desk = Desk { config: pipeline.config.clone(), ..Desk::new() };
    let labels = served.iter().map(|served| format!("{}\n", json!({ "user_id": served.user, "time": served.time })));
    let (events, labels) = (desk.write("e.jsonl", jsonl(sent)), desk.write("l.jsonl", labels.collect::<String>()));
    desk.backfill(&[&events, "--labels", &labels, "--delay", &format!("{delay}ms")], "out.jsonl").succeeded();
    // Each value's own text, to the last digit.
    let features = |line| {
        let cells = serde_json::from_str::<BTreeMap<String, &RawValue>>(line).unwrap().into_iter();
        let cells = cells.map(|(name, value)| (name, value.to_string()));
        cells.filter(|(name, value)| !["user_id", "time"].contains(&name.as_str()) && value != "null").collect()
    };
    desk.read("out.jsonl").lines().map(features).collect()
}

/// A stored row may trail a window's edge, so no event is where an edge passes in the next ten minutes.
fn is_clear_of_edges(record: &Record) -> bool {
    let windows = [(HOUR, 5 * MINUTE), (24 * HOUR, HOUR), (7 * 24 * HOUR, 6 * HOUR)];
    let edges = windows.map(|(length, hop)| record.time / hop * hop + hop + length - now());
    windows.iter().zip(edges).all(|((_, hop), edge)| !(-hop / 10 - MINUTE..10 * MINUTE).contains(&edge))
}

fn pipeline() -> Pipeline {
    let mut pipeline = Pipeline::new();
    for feature in pipeline.config["view"][0]["feature"].as_array_mut().unwrap() {
        feature["windows"].as_array_mut().unwrap().retain(|window| window != "5m");
    }
    pipeline
}

#[test]
fn with_no_late_events_every_value_is_the_same() {
    let mut pipeline = pipeline();
    let _worker = pipeline.start().ready();
    let mut sent: Vec<_> = pipeline.traffic.some(4_000).into_iter().filter(is_clear_of_edges).collect();
    pipeline.send(sent.clone());
    let users = sent.iter().map(|record| record.event().fields["user_id"].clone()).chain(["stranger".into()]).collect();
    let mut served = Vec::new();
    for round in 0..4 {
        let fresh = pipeline.traffic.some(500).into_iter().zip(0..);
        let fresh: Vec<_> = fresh.map(|(old, n)| Record { id: format!("{round}-{n}"), time: now(), ..old }).collect();
        pipeline.send(fresh.clone());
        sent.extend(fresh);
        pipeline.expect_progress();
        served.extend(serve(&pipeline, &users));
    }
    let trained = train(&pipeline, &sent, &served, 0);
    assert!(
        trained.len() == served.len()
            && served[..users.len()].iter().map(|one| &one.row).ne(&trained[3 * users.len()..])
    );
    for (served, trained) in served.iter().zip(&trained) {
        assert_eq!(served.row, *trained, "{} at {}", served.user, served.time);
    }
}

#[test]
fn a_delay_leaves_out_what_had_not_arrived() {
    let mut pipeline = pipeline();
    let _worker = pipeline.start().ready();
    let arrived = Record { time: now() - 10 * MINUTE, ..click("ann") };
    pipeline.send([arrived.clone()]);
    pipeline.expect_progress();
    let served = serve(&pipeline, &["ann".into()].into());
    // It happened before the read, and reaches the files after it.
    let sent = [arrived, Record { time: served[0].time - 2 * SECOND, ..click("ann") }];
    assert_eq!(served[0].row["clicks_1h"], "1");
    assert_eq!(train(&pipeline, &sent, &served, 0)[0]["clicks_1h"], "2");
    assert_eq!(train(&pipeline, &sent, &served, 3 * SECOND)[0], served[0].row);
}
