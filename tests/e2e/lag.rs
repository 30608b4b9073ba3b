//! `freshet lag` and `freshet monitor`.

use anyhow::ensure;
use rdkafka::producer::{BaseRecord, Producer as _};
use serde_json::{Value, json};

use crate::support::{
    MINUTE, PATIENCE, eventually,
    kafka::Producer,
    now,
    pipeline::Pipeline,
    registry::Gate,
    throughout,
    traffic::{click, clicks, order},
    worker::Worker,
};

const INGEST: (&str, &str) = ("stage", "ingest");
const COMPUTE: (&str, &str) = ("stage", "compute");

pub fn monitor(pipeline: &Pipeline) -> Worker {
    Worker::start(&["monitor"], pipeline.config.clone()).ready()
}

/// To partition 1 of the clicks.
fn send_aged(pipeline: &Pipeline, count: usize, age: i64) {
    let (topic, bytes) = (pipeline.topic("click"), click("u1").bytes());
    (0..count).for_each(|_| {
        pipeline.send_raw(BaseRecord::to(&topic).partition(1).timestamp(now() - age).payload(&bytes[..]))
    });
}

#[track_caller]
fn expect_within(server: &Worker, metric: &str, labels: &[(&str, &str)], range: std::ops::Range<f64>) {
    eventually(|| {
        let value = server.total(metric, labels)?;
        ensure!(range.contains(&value), "{metric}{labels:?} is {value}");
        Ok(())
    });
}

#[track_caller]
fn expect_scale(monitor: &Worker, pointer: &str, expected: impl Into<Value>) {
    let expected = expected.into();
    eventually(|| {
        let answer = monitor.json("/scale")?;
        ensure!(answer.pointer(pointer) == Some(&expected), "{pointer} is not {expected} in {answer}");
        Ok(())
    });
}

#[test]
fn lag_is_right_with_no_commit_after_retention_and_at_rest() {
    let pipeline = Pipeline::new();
    send_aged(&pipeline, 20, 60 * MINUTE);
    send_aged(&pipeline, 30, 10 * MINUTE);
    let monitor = monitor(&pipeline);
    monitor.expect_total(50, "freshet_lag_records", &[INGEST]);
    expect_within(&monitor, "freshet_lag_seconds", &[INGEST], 3_600.0..3_800.0);
    pipeline.kafka.delete_records(&pipeline.topic("click"), 1, 20);
    monitor.expect_total(30, "freshet_lag_records", &[INGEST]);
    expect_within(&monitor, "freshet_lag_seconds", &[INGEST], 600.0..800.0);
    expect_scale(&monitor, "/desired_replicas", 1);

    let table = pipeline.command(&["lag"]).succeeded();
    assert!(table.contains("STALLED: 30 records, the oldest 1") && table.contains("no worker is running"), "{table}");
    assert!(
        table.lines().skip_while(|line| !line.starts_with("STAGE")).nth(1).unwrap().contains("_click[1]"),
        "{table}"
    );

    let worker = pipeline.start().ready();
    pipeline.expect_progress();
    monitor.expect_total(0, "freshet_lag_records", &[]);
    // Marks and ticks go on reaching the journal.
    throughout(6, || assert_eq!(monitor.total("freshet_lag_seconds", &[]).unwrap(), 0.0));
    worker.stop();
    eventually(|| {
        let table = pipeline.command(&["lag"]).succeeded();
        ensure!(table.contains("ingest   NO WORKER"), "{table}");
        Ok(())
    });

    send_aged(&pipeline, 10, 0);
    pipeline.kafka.delete_records(&pipeline.topic("click"), 1, 54);
    monitor.expect_total(6, "freshet_lag_records", &[INGEST]);
    monitor.expect_total(4, "freshet_deleted_unread_records", &[INGEST]);
    expect_within(&monitor, "freshet_stalled_seconds", &[INGEST], 1.0..200.0);
    expect_scale(&monitor, "/stages/ingest/cause", "no_worker");
}

#[test]
fn a_new_group_has_the_lag_of_its_start() {
    let mut pipeline = Pipeline::new();
    send_aged(&pipeline, 5, 60 * MINUTE);
    send_aged(&pipeline, 7, MINUTE);
    let monitors = [(json!("latest"), 0), (json!((now() - 30 * MINUTE).to_string()), 7)].map(|(start, expected)| {
        pipeline.config["kafka"]["start"] = start;
        (monitor(&pipeline), expected)
    });
    for (monitor, expected) in monitors {
        expect_scale(&monitor, "/stages/ingest/lag_records", expected);
    }
}

#[test]
fn markers_and_aborted_records_alone_are_no_lag() {
    let pipeline = Pipeline::new();
    let (producer, topic) = (pipeline.kafka.producer(&[("transactional.id", &pipeline.name)]), pipeline.topic("click"));
    let begin = || {
        producer.0.begin_transaction().unwrap();
        producer.send(BaseRecord::to(&topic).partition(0).payload(&click("u1").bytes()[..]));
        producer.flush();
    };
    producer.0.init_transactions(PATIENCE).unwrap();
    begin();
    producer.0.abort_transaction(PATIENCE).unwrap();
    send_aged(&pipeline, 1, 0);
    let monitor = monitor(&pipeline);
    expect_scale(&monitor, "/stages/ingest/lag_records", 1);
    begin();
    producer.0.commit_transaction(PATIENCE).unwrap();
    // By offsets: two records and two markers there, and the one record of the other partition.
    monitor.expect_total(5, "freshet_lag_records", &[INGEST]);
    let _worker = pipeline.start();
    monitor.expect_total(0, "freshet_lag_records", &[]);
}

/// Returns a producer whose transactions do not time out during a test.
fn create_transactional_producer(pipeline: &Pipeline, id_suffix: &str) -> Producer {
    let transactional_id = pipeline.own(id_suffix);
    let producer =
        pipeline.kafka.producer(&[("transactional.id", &transactional_id), ("transaction.timeout.ms", "600000")]);
    producer.0.init_transactions(PATIENCE).unwrap();
    producer
}

/// Begins a transaction with one record of age `age_ms` in partition 1 of the click topic.
fn open_transaction(pipeline: &Pipeline, producer: &Producer, age_ms: i64) {
    let (topic, payload) = (pipeline.topic("click"), click("u1").bytes());
    producer.0.begin_transaction().unwrap();
    producer.send(BaseRecord::to(&topic).partition(1).timestamp(now() - age_ms).payload(&payload[..]));
    producer.flush();
}

#[test]
fn open_transaction_is_lag_until_commit_or_abort() {
    let pipeline = Pipeline::new();
    let (_worker, monitor) = (pipeline.start().ready(), monitor(&pipeline));
    let producer = create_transactional_producer(&pipeline, "first");
    send_aged(&pipeline, 5, 0);
    pipeline.expect_committed();
    open_transaction(&pipeline, &producer, 10 * MINUTE);
    send_aged(&pipeline, 2_000, 0);
    expect_scale(&monitor, "/stages/ingest/cause", "open_transaction");
    monitor.expect_total(2_001, "freshet_lag_records", &[INGEST]);
    expect_within(&monitor, "freshet_lag_seconds", &[INGEST], 600.0..800.0);
    expect_within(&monitor, "freshet_stalled_seconds", &[INGEST], 5.0..200.0);
    assert_eq!(monitor.json("/scale").unwrap()["desired_replicas"], 1);

    let (output, partition) = (pipeline.command(&["lag"]).succeeded(), format!("{}[1]", pipeline.topic("click")));
    let diagnosis = format!("blocks a source partition ({partition}). Have its producer commit or abort it");
    for expected in ["STALLED: 2,001 records, the oldest 1", &diagnosis, &format!("{partition} at offset 5.")] {
        assert!(output.contains(expected), "expected {expected:?} in {output}");
    }
    let output: Value = serde_json::from_str(&pipeline.command(&["lag", "--json"]).succeeded()).unwrap();
    let ingest = &output["stages"][0];
    assert_eq!((&ingest["cause"], &ingest["records"]), (&json!("open_transaction"), &json!(2_001)));
    producer.0.commit_transaction(PATIENCE).unwrap();
    monitor.expect_total(0, "freshet_lag_records", &[]);
    expect_scale(&monitor, "/stages/ingest/cause", "healthy");

    // The first transaction's abort marker follows the second's record, so no consumer's position reaches the last
    // stable offset.
    let second_producer = create_transactional_producer(&pipeline, "second");
    open_transaction(&pipeline, &producer, 0);
    open_transaction(&pipeline, &second_producer, 0);
    producer.0.abort_transaction(PATIENCE).unwrap();
    expect_scale(&monitor, "/stages/ingest/cause", "open_transaction");
    second_producer.0.abort_transaction(PATIENCE).unwrap();
    monitor.expect_total(0, "freshet_lag_records", &[]);
    monitor.expect_total(0, "freshet_lag_seconds", &[]);
    expect_scale(&monitor, "/stages/ingest/cause", "healthy");
}

#[test]
fn short_transactions_with_old_timestamps_keep_ingest_healthy() {
    let pipeline = Pipeline::new();
    let (_worker, monitor) = (pipeline.start().ready(), monitor(&pipeline));
    let producer = create_transactional_producer(&pipeline, "short");
    expect_scale(&monitor, "/stages/ingest/cause", "healthy");
    let mut max_lag_seconds = 0.0_f64;
    for _ in 0..4 {
        open_transaction(&pipeline, &producer, 10 * MINUTE);
        throughout(6, || {
            let ingest = monitor.json("/scale").unwrap()["stages"]["ingest"].take();
            assert_eq!(ingest["cause"], "healthy", "{ingest}");
            max_lag_seconds = max_lag_seconds.max(ingest["lag_seconds"].as_f64().unwrap());
        });
        producer.0.commit_transaction(PATIENCE).unwrap();
    }
    assert!(max_lag_seconds >= 600.0, "the open transactions' records were not counted: {max_lag_seconds}");
}

#[test]
fn each_stage_names_what_holds_it_up_and_asks_for_no_worker() {
    let (mut pipeline, gate) = (Pipeline::new(), Gate::start());
    pipeline.config["registry"]["url"] = json!(gate.url);
    gate.refuse(503);
    let ingest = pipeline.start_with(&["--stage", "ingest"]).ready();
    let monitor = monitor(&pipeline);
    pipeline.send(clicks(3_000));
    expect_scale(&monitor, "/stages/ingest/cause", "registry_failing");
    expect_scale(&monitor, "/stages/compute/cause", "no_worker");
    assert_eq!(monitor.total("freshet_lag_records", &[COMPUTE]).unwrap(), 0.0);
    let printed: Value = serde_json::from_str(&pipeline.command(&["lag", "--json"]).succeeded()).unwrap();
    assert_eq!((&printed["stages"][0]["trend"], &printed["stages"][0]["records"]), (&json!("stalled"), &json!(3_000)));
    assert_eq!(monitor.json("/scale?stage=ingest").unwrap()["desired_replicas"], 1);

    gate.open();
    expect_scale(&monitor, "/stages/ingest/cause", "healthy");
    ingest.expect_total(0, "freshet_lag_records", &[INGEST]);
    expect_within(&monitor, "freshet_lag_seconds", &[COMPUTE], 1.0..2_000.0);

    let compute = pipeline.start_with(&["--stage", "compute"]).ready();
    expect_scale(&monitor, "/stages/compute/cause", "healthy");
    pipeline.store.master().run(&["CONFIG", "SET", "min-replicas-to-write", "1"]);
    pipeline.send(clicks(3_000));
    expect_scale(&monitor, "/stages/compute/cause", "store_slow");
    expect_within(&compute, "freshet_progress_age_seconds", &[], 5.0..200.0);
    assert_eq!(monitor.json("/scale?stage=compute").unwrap()["desired_replicas"], 1);
    assert_eq!(monitor.get("/scale?stage=ingets").unwrap().0, 400);
}

#[test]
fn a_worker_short_of_memory_gets_help_and_a_new_monitor_agrees() {
    let mut pipeline = Pipeline::new().counting_clicks(&["24h"]);
    pipeline.config["memory"] = json!("64MiB");
    let (worker, first) = (pipeline.start().ready(), monitor(&pipeline));
    let mut users = (0..).map(|user| click(format!("{user:03000}")));
    while worker.total("freshet_memory_pressure", &[]).unwrap() == 0.0 {
        pipeline.send(users.by_ref().take(1_000));
        pipeline.expect_committed();
    }
    eventually(|| {
        let answer = first.json("/scale")?;
        ensure!(
            answer["desired_replicas"].as_u64() > Some(1) && answer["reason"].to_string().contains("memory"),
            "{answer}"
        );
        Ok(())
    });
    // With the worker gone, only the first monitor's points can tell the second.
    worker.stop();
    expect_scale(&first, "/stages/compute/cause", "no_worker");
    let wanted = first.json("/scale").unwrap()["desired_replicas"].clone();
    drop(first);
    assert_eq!(monitor(&pipeline).json("/scale").unwrap()["desired_replicas"], wanted);
}

#[test]
fn what_is_unknown_is_an_error_and_no_series() {
    let mut pipeline = Pipeline::new();
    pipeline.start().ready().stop();
    pipeline.config["names"] = json!({ "status": pipeline.own("elsewhere") });
    let deaf = monitor(&pipeline);
    let port = crate::support::process::Port::reserve();
    pipeline.config["kafka"]["brokers"] = json!(port.address());
    let cut_off = monitor(&pipeline);
    for (monitor, cause, knows_lag) in [(deaf, ".elsewhere", true), (cut_off, "no answer from Kafka", false)] {
        let (status, body) = monitor.get("/scale").unwrap();
        assert!(status == 503 && body.contains(cause), "{status} {body}");
        let metrics = monitor.get("/metrics").unwrap().1;
        assert!(
            metrics.contains("\nfreshet_monitor_up 0") && !metrics.contains("freshet_desired_replicas"),
            "{metrics}"
        );
        assert_eq!(metrics.contains("freshet_lag_records{"), knows_lag);
        monitor.assert_healthy();
        monitor.stop();
    }
    pipeline.command(&["lag"]).refused(&["no answer from Kafka", &port.address()]);
}

#[test]
fn a_field_that_loses_its_value_shows_in_the_counts_and_a_restore_counts_nothing() {
    let mut pipeline = Pipeline::new();
    let worker = pipeline.start();
    pipeline.send((0..100).map(|user| order(user, if user < 30 { "9.5" } else { "" })));
    worker.expect_total(100, "freshet_typed_events_total", &[("event_type", "order")]);
    worker.expect_total(30, "freshet_field_values_total", &[("event_type", "order"), ("field", "price")]);
    pipeline.expect_progress();
    worker.stop();
    let worker = pipeline.start().ready();
    pipeline.send([order("u1", "1")]);
    worker.expect_total(1, "freshet_typed_events_total", &[]);
}
