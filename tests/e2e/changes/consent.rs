//! The change plan, and `accept_change`.

use serde_json::{Value, json};

use super::definitions::{add_feature, expect_withheld};
use crate::support::{
    now,
    pipeline::Pipeline,
    traffic::{Record, click, event},
};

/// Runs `clicks_24h` and `spend_24h` over a click, an exposure and an order whose `price` is 10 and `cents` 1000.
fn create_pipeline_with_history() -> Pipeline {
    let mut pipeline = Pipeline::new().counting_clicks(&["24h"]);
    pipeline.config["shards"] = json!(2);
    add_feature(
        &mut pipeline,
        json!({ "name": "spend", "aggregate": "sum", "value": "price", "events": ["order"], "windows": ["24h"] }),
    );
    pipeline.send([click("ann"), create_order()]);
    let worker = pipeline.start();
    pipeline.expect_progress();
    worker.stop();
    pipeline
}

fn create_order() -> Record {
    Record { extra: [("price", "10".into()), ("cents", "1000".into())].into(), ..event("order", "ann", now()) }
}

fn fetch_change_plan(pipeline: &Pipeline) -> Value {
    serde_json::from_str(&pipeline.command(&["check", "--json"]).stdout).unwrap()
}

#[test]
fn a_changed_path_needs_consent_and_reprocess_applies_it_to_the_past() {
    let mut pipeline = create_pipeline_with_history();
    let original = pipeline.config.clone();
    pipeline.config["source"][0]["fields"]["price"] = json!("extra.cents");
    pipeline.command(&["run"]).refused(&["spend_24h", "new name", "accept_change"]);
    pipeline.command(&["reprocess"]).refused(&["spend_24h", "deploy this one first"]);
    pipeline.accept_change();

    let worker = pipeline.start();
    pipeline.send([create_order()]);
    pipeline.expect_progress();
    expect_withheld(&pipeline, Some(r#"["spend_24h"]"#));
    assert_eq!(["clicks_24h", "spend_24h"].map(|column| pipeline.value("ann", column)), [Some("1".into()), None]);
    pipeline.command(&["reprocess"]).succeeded();
    assert_eq!(pipeline.value("ann", "spend_24h").unwrap(), "2000");
    worker.stop();

    pipeline.config["source"][0]["fields"]["price"] = json!("extra.position");
    pipeline.command(&["check"]).refused(&["accept_change"]);

    pipeline.config = original;
    let _worker = pipeline.start().ready();
    pipeline.command(&["reprocess"]).succeeded();
    assert_eq!(pipeline.value("ann", "spend_24h").unwrap(), "20");
}

#[test]
fn the_plan_names_each_change_and_only_a_lost_or_mixed_column_needs_consent() {
    let mut pipeline = create_pipeline_with_history();
    let original = pipeline.config.clone();
    let scrolls = json!({ "name": "scrolls", "aggregate": "count", "events": ["scroll"], "windows": ["1h"] });
    let cases = [
        ("/view/0/feature/0", "where", json!("page_id = 'feed'"), vec![("clicks_24h", "altered")], true),
        ("/view/0/feature/1", "where", json!("price > 1"), vec![("spend_24h", "altered")], false),
        (
            "/source/0",
            "where",
            json!("page_id = 'feed'"),
            vec![("clicks_24h", "altered"), ("spend_24h", "altered")],
            true,
        ),
        ("/view/0/feature/0", "name", json!("taps"), vec![("taps_24h", "new"), ("clicks_24h", "removed")], false),
        (
            "/view/0",
            "feature",
            json!([scrolls]),
            vec![("scrolls_1h", "new"), ("clicks_24h", "removed"), ("spend_24h", "removed")],
            false,
        ),
    ];
    for (pointer, key, value, expected_columns, needs_consent) in cases {
        pipeline.config = original.clone();
        pipeline.config.pointer_mut(pointer).unwrap()[key] = value;
        let plan = fetch_change_plan(&pipeline);
        let columns = plan["columns"].as_array().unwrap().iter();
        let columns: Vec<_> =
            columns.map(|entry| (entry["column"].as_str().unwrap(), entry["change"].as_str().unwrap())).collect();
        assert_eq!((columns, plan["accept_change"].is_string()), (expected_columns, needs_consent), "{plan}");
        assert_eq!(pipeline.command(&["check"]).code, Some(needs_consent.into()), "{plan}");
    }
}

#[test]
fn a_sampling_rate_changes_only_by_the_schedule_that_the_error_prints() {
    let mut pipeline = create_pipeline_with_history();
    pipeline.config["sampling"] = json!({ "item_click": 0.5 });
    pipeline.command(&["run"]).refused(&["item_click", "cannot change for the past"]);
    let result = pipeline.command(&["check"]);
    let output = result.stdout + &result.stderr;
    let schedule = output.lines().find(|line| line.trim_start().starts_with("item_click = [")).unwrap();
    pipeline.config["sampling"] = toml::from_str(schedule).unwrap();
    assert_eq!(pipeline.config["sampling"]["item_click"][1]["rate"], 0.5);
    let _worker = pipeline.start().ready();
    pipeline.expect_progress();
    assert_eq!(pipeline.value("ann", "clicks_24h").unwrap(), "1");
}
