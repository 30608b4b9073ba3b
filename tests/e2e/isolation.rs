//! A misconfigured deployment cannot damage a running pipeline, and a replacement keeps its erasures.

use anyhow::ensure;
use serde_json::json;

use crate::oracle::Stored;
use crate::support::{
    eventually,
    kafka::Kafka,
    pipeline::Pipeline,
    store::Store,
    throughout,
    traffic::{click, clicks},
    worker::Worker,
};

fn start_production() -> (Pipeline, Worker) {
    let mut pipeline = Pipeline::new().counting_clicks(&["24h"]);
    let worker = pipeline.start().ready();
    pipeline.send(clicks(50));
    pipeline.expect_progress();
    (pipeline, worker)
}

#[track_caller]
fn assert_config_rejected(pipeline: &mut Pipeline, expected_words: &[&str]) {
    for command in ["check", "run"] {
        pipeline.command(&[command]).refused(&[expected_words, &["accept_change"]].concat());
    }
    pipeline.send(clicks(50));
    pipeline.expect_rows();
}

#[test]
fn the_same_name_on_another_cluster_cannot_write_the_store() {
    let ((mut pipeline, _worker), staging) = (start_production(), Kafka::start(1));
    pipeline.sources().iter().for_each(|topic| staging.create(topic, 1, &[]));
    pipeline.config["kafka"]["brokers"] = json!(staging.bootstrap);
    assert_config_rejected(&mut pipeline, &["has belonged to the pipeline", "on Kafka cluster"]);
}

#[test]
fn a_worker_with_another_store_is_rejected() {
    let ((mut pipeline, _worker), other_store) = (start_production(), Store::standalone());
    pipeline.config["sink"] = json!([other_store.sink()]);
    assert_config_rejected(&mut pipeline, &["would freeze"]);
}

#[test]
fn a_worker_with_rejected_credentials_takes_no_shard_until_they_are_accepted() {
    let (mut pipeline, _worker) = start_production();
    pipeline.config["sink"][0]["url"] = json!(pipeline.store.master().url().replace("://", "://rotated:secret@"));
    let mut rotated = pipeline.start();
    eventually(|| {
        ensure!(rotated.process.output().contains("rejects this worker"));
        Ok(())
    });
    throughout(3, || assert_eq!(rotated.get("/readyz").unwrap().0, 503));
    pipeline.send(clicks(50));
    pipeline.expect_rows();
    pipeline.store.master().run(&["ACL", "SETUSER", "rotated", "on", ">secret", "~*", "+@all"]);
    rotated.expect_ready();
}

#[test]
fn a_pipeline_stops_writing_a_prefix_that_another_has_taken_over() {
    let (mut pipeline, former) = start_production();
    pipeline.config["sink"][0]["prefix"] = json!(pipeline.name);
    pipeline.config["name"] = json!(format!("{}-next", pipeline.name));
    pipeline.config["view"][0]["feature"][0]["name"] = json!("taps");
    pipeline.config["source"][0]["where"] = json!("user_id <> 'u0'");
    pipeline.accept_change();
    let _successor = pipeline.start().ready();
    eventually(|| {
        ensure!(former.process.output().contains(&format!("{}-next.journal", pipeline.name)));
        Ok(())
    });
    pipeline.send(clicks(50));
    let check_rows = || {
        let rows = pipeline.rows();
        let is_expected =
            |row: &Stored| row.get("taps_24h").is_some_and(|taps| taps == "2") && !row.contains_key("clicks_24h");
        ensure!(rows.len() == 49 && rows.values().all(is_expected), "{rows:?}");
        Ok(())
    };
    eventually(check_rows);
    throughout(3, || check_rows().unwrap());
}

#[test]
fn a_replacement_pipeline_keeps_the_erasures() {
    let (mut pipeline, worker) = start_production();
    pipeline.command(&["forget", "user", "u7", "u8"]).succeeded();
    worker.stop();
    pipeline.command(&["remove", "--confirm", &pipeline.name]).succeeded();
    pipeline.send([click("u8")]);
    pipeline.name += "-next";
    pipeline.config["name"] = json!(pipeline.name);
    let _worker = pipeline.start();
    pipeline.expect_progress();
    let counts = ["u6", "u7", "u8"].map(|user| pipeline.value(user, "clicks_24h"));
    assert_eq!(counts, [Some("1".into()), None, Some("1".into())]);
}

#[test]
fn an_inherited_erasure_outlasts_the_rollback_of_its_topic() {
    let (mut pipeline, worker) = start_production();
    worker.stop();
    let with_clicks = json!([pipeline.topic("custom"), pipeline.topic("click")]);
    pipeline.config["source"][0]["topics"] = json!([pipeline.topic("click")]);
    pipeline.command(&["forget", "user", "u7"]).succeeded();
    let without_clicks = json!([pipeline.topic("custom")]);
    pipeline.name += "-next";
    pipeline.config["name"] = json!(pipeline.name);
    for (topics, expected_row_count) in [(&without_clicks, 0), (&with_clicks, 49), (&without_clicks, 49)] {
        pipeline.config["source"][0]["topics"] = topics.clone();
        let is_rollback = *topics == without_clicks && expected_row_count > 0;
        assert_eq!(pipeline.command(&["check"]).succeeded().contains("no source reads the topic"), is_rollback);
        let worker = pipeline.start().ready();
        pipeline.expect_progress();
        assert_eq!((pipeline.rows().len(), pipeline.value("u7", "clicks_24h")), (expected_row_count, None));
        worker.stop();
    }
}
