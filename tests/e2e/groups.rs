//! How workers share the work.

use anyhow::ensure;
use serde_json::json;

use crate::support::{eventually, pipeline::Pipeline, worker::Worker};

/// Sends traffic until the worker has some of both stages' work.
fn expect_a_share(pipeline: &mut Pipeline, worker: &Worker) {
    eventually(|| {
        pipeline.keep_sending(1);
        ensure!(worker.total("freshet_records_total", &[])? > 0.0, "it ingests nothing");
        ensure!(worker.total("freshet_freshness_seconds_count", &[])? > 0.0, "it writes no rows");
        Ok(())
    });
}

fn the_pool_grows_and_shrinks(protocol: &str) {
    let mut pipeline = Pipeline::new().with_protocol(protocol);
    let [first, second, last] = [(); 3].map(|()| {
        let worker = pipeline.start();
        expect_a_share(&mut pipeline, &worker);
        worker
    });
    pipeline.expect_rows();
    for worker in [first, second] {
        pipeline.keep_sending(1);
        worker.stop();
        pipeline.keep_sending(1);
    }
    pipeline.expect_progress();
    pipeline.expect_rows();
    pipeline.expect_committed();
    last.ready().stop();
}

#[test]
fn the_pool_grows_and_shrinks_under_the_classic_protocol() {
    the_pool_grows_and_shrinks("classic");
}

#[test]
fn the_pool_grows_and_shrinks_under_the_consumer_protocol() {
    the_pool_grows_and_shrinks("consumer");
}

fn a_rebalance_moves_only_what_it_must(protocol: &str) {
    let mut pipeline = Pipeline::new().with_protocol(protocol);
    pipeline.config["shards"] = json!(6);
    let first = pipeline.start().ready();
    first.expect_total(6, "freshet_shards", &[("state", "owned")]);
    let second = pipeline.start();
    second.expect_total(3, "freshet_shards", &[("state", "owned")]);
    pipeline.keep_sending(1);
    pipeline.expect_rows();
    let log = first.process.output();
    assert_eq!(["restoring a shard", "gave up a shard"].map(|said| log.matches(said).count()), [6, 3], "{log}");
}

#[test]
fn a_rebalance_moves_only_what_it_must_under_the_classic_protocol() {
    a_rebalance_moves_only_what_it_must("classic");
}

#[test]
fn a_rebalance_moves_only_what_it_must_under_the_consumer_protocol() {
    a_rebalance_moves_only_what_it_must("consumer");
}

/// With sessions so long that the test would time out before the group missed a member.
fn with_endless_sessions() -> Pipeline {
    let mut pipeline = Pipeline::new().with_protocol("classic");
    pipeline.config["kafka"]["properties"]["session.timeout.ms"] = json!("290000");
    pipeline
}

#[test]
fn a_stopped_worker_leaves_its_groups() {
    let mut pipeline = with_endless_sessions();
    let [stays, leaves] = [pipeline.start(), pipeline.start()];
    expect_a_share(&mut pipeline, &stays);
    expect_a_share(&mut pipeline, &leaves);
    leaves.stop();
    pipeline.send_traffic(1_000);
    pipeline.expect_rows();
}

#[test]
fn a_static_member_that_is_killed_takes_its_place_again() {
    let mut pipeline = with_endless_sessions();
    let start = |pipeline: &mut Pipeline, id: &str| {
        pipeline.config["kafka"]["properties"]["group.instance.id"] = json!(id);
        let worker = pipeline.start_with(&["--threads", "2"]).ready();
        expect_a_share(pipeline, &worker);
        worker
    };
    let _stays = start(&mut pipeline, "worker-0");
    let killed = start(&mut pipeline, "worker-1");
    pipeline.expect_progress();
    drop(killed);
    let _back = start(&mut pipeline, "worker-1");
    pipeline.expect_rows();
    pipeline.expect_committed();
}

#[test]
fn each_stage_runs_alone() {
    let mut pipeline = Pipeline::new();
    pipeline.send_traffic(3_000);
    let ingest = pipeline.start_with(&["--stage", "ingest"]).ready();
    pipeline.expect_committed();
    ingest.stop();
    assert!(pipeline.rows().is_empty());

    let unread = pipeline.traffic.some(100);
    unread.iter().for_each(|record| pipeline.produce(record));
    let _compute = pipeline.start_with(&["--stage", "compute"]).ready();
    pipeline.expect_rows();
    assert_eq!(pipeline.unread(), 100);
}

#[test]
fn two_threads_for_each_stage() {
    let mut pipeline = Pipeline::new();
    pipeline.send_traffic(5_000);
    let worker = pipeline.start_with(&["--threads", "2"]).ready();
    pipeline.keep_sending(3);
    pipeline.expect_progress();
    pipeline.expect_rows();
    pipeline.expect_committed();
    worker.stop();
}
