//! The Feast and Kafka sinks, alone and beside others.

pub mod feast;
mod kafka;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{
    oracle::{Aggregate, Feature, Stored},
    recovery::pause_in_mid_write,
    support::{eventually, now, pipeline::Pipeline, throughout, traffic::clicks},
};

/// Counts clicks, and has one feature of each other type of cell.
fn with_every_type() -> Pipeline {
    let mut pipeline = Pipeline::new().counting_clicks(&["24h"]);
    let recent = Aggregate::Recent { k: 40, distinct: false };
    for (name, declared, aggregate, value) in [
        ("spend", json!({ "aggregate": "sum" }), Aggregate::Sum, "price"),
        ("lowest", json!({ "aggregate": "min" }), Aggregate::Min, "price"),
        ("page", json!({ "aggregate": "last" }), Aggregate::Last, "page_id"),
        ("pages", json!({ "aggregate": "recent", "k": 40 }), recent, "page_id"),
        ("by_page", json!({ "aggregate": "count", "by": "page_id" }), Aggregate::Count, "page_id"),
    ] {
        let mut feature = Feature::new(name, aggregate, &[], &["24h"]).of(value);
        feature.by = declared["by"].as_str().map(Into::into);
        let mut declared = declared;
        (declared["name"], declared["value"], declared["windows"]) = (json!(name), json!(value), json!(["24h"]));
        pipeline.add_feature(declared, feature);
    }
    pipeline
}

pub fn add_view(pipeline: &mut Pipeline, name: &str, key: &[&str], window: &str) {
    let feature = json!({ "name": "clicks", "aggregate": "count", "events": ["item_click"], "windows": [window] });
    pipeline.config["view"].as_array_mut().unwrap().push(json!({ "name": name, "key": key, "feature": [feature] }));
}

fn as_stored(row: &Value) -> Stored {
    let present = row.as_object().unwrap().iter().filter(|(_, value)| !value.is_null());
    present.map(|(name, value)| (name.clone(), value.as_str().map_or_else(|| value.to_string(), Into::into))).collect()
}

fn get(pipeline: &Pipeline, view: &str, key: &str) -> Value {
    serde_json::from_str(&pipeline.command(&["get", "--json", view, key]).succeeded()).unwrap()
}

/// `get` shows what the oracle has for a busy user and for an unknown one.
fn assert_get_agrees(pipeline: &Pipeline) {
    let oracle = &pipeline.oracles[0];
    let length = |key: &&str| json!(oracle.row(key, now())).to_string().len();
    for key in [oracle.keys().max_by_key(length).unwrap(), "nobody"] {
        eventually(|| {
            let faults = crate::oracle::differences(&oracle.row(key, now()), &as_stored(&get(pipeline, "user", key)));
            ensure!(faults.is_empty(), "{key}: {faults:?}");
            Ok(())
        });
    }
}

/// Succeeds when the first view's rows, as `read` finds them, are the oracle's.
fn check(pipeline: &Pipeline, read: impl Fn(&Pipeline) -> Result<BTreeMap<String, Stored>>) -> Result<()> {
    let (before, rows) = (now(), read(pipeline)?);
    let faults = pipeline.oracles[0].faults(&rows, before..=now());
    ensure!(faults.is_empty(), "{} faults, such as {}", faults.len(), faults[0]);
    Ok(())
}

#[test]
fn a_paused_former_owner_leaves_no_row_in_any_sink() {
    let mut pipeline = Pipeline::new().counting_clicks(&["24h"]).with_protocol("classic");
    pipeline.config["sink"] = json!([pipeline.store.sink(), feast::sink(&pipeline), { "type": "kafka" }]);
    let click_each = |pipeline: &mut Pipeline| pipeline.send((0..5).flat_map(|_| clicks(200)));
    let expect_all = |pipeline: &Pipeline| {
        pipeline.expect_rows();
        eventually(|| check(pipeline, feast::counts).and_then(|()| check(pipeline, kafka::rows)));
    };
    let mut first = pipeline.start().ready();
    click_each(&mut pipeline);
    expect_all(&pipeline);

    pause_in_mid_write(&mut pipeline, &mut first, click_each);
    let successor = pipeline.start();
    click_each(&mut pipeline);
    expect_all(&pipeline);

    first.process.signal("CONT");
    throughout(5, || check(&pipeline, feast::counts).unwrap());
    first.expect_ready();
    expect_all(&pipeline);
    successor.stop();
    click_each(&mut pipeline);
    expect_all(&pipeline);
}

#[test]
fn a_mistake_in_a_sink_is_refused_with_its_remedy() {
    let mut pipeline = Pipeline::new();
    let url = "redis://127.0.0.1:1";
    let feast = |more: Value| json!([{ "type": "feast", "url": url, "project": "shop", "key_types": more }]);
    for (sinks, said) in [
        (json!([{ "type": "feast", "url": url }]), "`project` is missing"),
        (json!([{ "type": "feast", "url": url, "project": "a\nb" }]), "Feast does not allow"),
        (feast(json!({ "userid": "int64" })), "did you mean `user_id`?"),
        (feast(json!({ "user_id": "int" })), "did you mean `int64`?"),
        (json!([feast(json!({}))[0], feast(json!({}))[0]]), "merge the two"),
        (json!([{ "type": "kafka", "url": url }]), "has no `url`: remove it"),
        (json!([{ "type": "kafka", "prefix": "a b" }]), "Kafka does not allow"),
        (json!([{ "type": "kafka" }, { "type": "kafka" }]), "the same topic"),
    ] {
        pipeline.config["sink"] = sinks;
        pipeline.command(&["check", "--offline"]).refused(&["freshet.toml:", said]);
    }
}
