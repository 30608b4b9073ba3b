//! What an SRE sees: logs, metrics, probes and SIGTERM.

use anyhow::ensure;
use serde_json::Value;

use crate::support::{eventually, kafka::Kafka, pipeline::Pipeline, store::Store, throughout, traffic::click};

#[test]
fn logs_to_a_file_are_json_lines() {
    let mut pipeline = Pipeline::new();
    let worker = pipeline.start().ready();
    pipeline.send_traffic(200);
    pipeline.expect_rows();
    let log = worker.stop();
    assert!(!log.is_empty());
    for line in log.lines() {
        let entry: Value = serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
        assert!(entry["level"].is_string() && entry["timestamp"].is_string(), "{line}");
    }
}

#[test]
fn metrics_show_freshness_and_state() {
    let mut pipeline = Pipeline::new();
    let worker = pipeline.start().ready();
    // Only a hot key keeps its ids apart from its windows.
    pipeline.send((0..2_000).map(|_| click("bot")));
    eventually(|| {
        ensure!(worker.total("freshet_freshness_seconds_bucket", &[("le", "+Inf")])? > 0.0, "no freshness");
        for kind in ["ids", "windows"] {
            ensure!(worker.total("freshet_state_bytes", &[("kind", kind)])? > 0.0, "no state of {kind}");
        }
        Ok(())
    });
}

#[test]
fn sigterm_commits_all_that_was_read() {
    let mut pipeline = Pipeline::new();
    let worker = pipeline.start().ready();
    pipeline.send_traffic(3_000);
    worker.expect_total(3_000, "freshet_records_total", &[]);
    worker.stop();
    assert_eq!(pipeline.unread(), 0);
}

#[test]
fn without_the_store_it_is_healthy_goes_on_ingesting_and_obeys_sigterm() {
    let mut pipeline = Pipeline::new();
    let worker = pipeline.start().ready();
    pipeline.store.nodes[0].kill();
    pipeline.keep_sending(3);
    pipeline.expect_committed();
    worker.assert_healthy();
    worker.stop();

    // One that starts meanwhile waits for the store.
    let worker = pipeline.start();
    eventually(|| worker.get("/healthz"));
    throughout(3, || worker.assert_healthy());
    pipeline.store.nodes[0].launch(&[]);
    pipeline.expect_rows();
}

#[test]
fn without_kafka_it_is_healthy_and_then_carries_on_or_obeys_sigterm() {
    let mut pipeline = Pipeline::on(Kafka::start(1), Store::standalone()).with_protocol("classic");
    let [stays, leaves] = [pipeline.start(), pipeline.start()].map(|worker| worker.ready());
    pipeline.keep_sending(3);
    pipeline.flush();
    pipeline.kafka.kill(0);
    throughout(10, || stays.assert_healthy());
    leaves.stop();
    pipeline.kafka.launch(0);
    eventually(|| pipeline.kafka.whole());
    pipeline.send_traffic(1_000);
    pipeline.expect_rows();
    stays.ready().stop();
}
