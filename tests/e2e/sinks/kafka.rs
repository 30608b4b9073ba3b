use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use apache_avro::{
    Schema,
    reader::datum::GenericDatumReader,
    schema_compatibility::{Compatibility, SchemaCompatibility},
};
use rdkafka::{Message, message::OwnedMessage, producer::BaseRecord};
use serde_json::{Value, json};

use super::{add_view, as_stored, assert_get_agrees, check, with_every_type};
use crate::{
    oracle::Stored,
    support::{
        eventually, http,
        kafka::Kafka,
        now,
        pipeline::Pipeline,
        registry::{Gate, Registry},
        store::Store,
        throughout,
        traffic::{click, clicks},
        worker::Worker,
    },
};

fn to_kafka(mut pipeline: Pipeline) -> Pipeline {
    pipeline.config["sink"] = json!([{ "type": "kafka" }]);
    pipeline.config["shards"] = json!(3);
    pipeline
}

fn records(pipeline: &Pipeline) -> Vec<OwnedMessage> {
    let topic = pipeline.own("features.user");
    if pipeline.kafka.partitions(&topic) == 0 { Vec::new() } else { pipeline.kafka.read(&topic) }
}

fn schema_of(value: &[u8]) -> Result<Schema> {
    let [0, a, b, c, d, ..] = *value else { anyhow::bail!("no frame") };
    let reply = http::get(&format!("{}/schemas/ids/{}", Registry::shared().url, u32::from_be_bytes([a, b, c, d])))?.1;
    Ok(Schema::parse_str(serde_json::from_str::<Value>(&reply)?["schema"].as_str().context(reply)?)?)
}

/// What compaction would leave.
pub fn rows(pipeline: &Pipeline) -> Result<BTreeMap<String, Stored>> {
    let records = records(pipeline);
    let last: BTreeMap<_, _> = records.iter().map(|record| (record.key().unwrap(), record.payload())).collect();
    let (mut rows, mut schemas) = (BTreeMap::new(), BTreeMap::new());
    for (key, value) in last.into_iter().filter_map(|(key, value)| Some((key, value?))) {
        let (frame, mut body) = value.split_at_checked(5).context("no frame")?;
        if !schemas.contains_key(frame) {
            schemas.insert(frame, schema_of(frame)?);
        }
        let row = GenericDatumReader::builder(&schemas[frame]).build()?.read_value(&mut body)?;
        ensure!(body.is_empty(), "bytes are left");
        rows.insert(String::from_utf8(key.to_vec())?, as_stored(&row.try_into()?));
    }
    Ok(rows)
}

#[track_caller]
fn expect_rows(pipeline: &Pipeline) {
    eventually(|| check(pipeline, rows));
}

/// Waits until the worker has checked all its rows, and has committed.
fn expect_settled(pipeline: &Pipeline, worker: &Worker) {
    pipeline.expect_committed();
    let mut calm = 0;
    eventually(|| {
        let is_calm =
            worker.get("/readyz")?.0 == 200 && worker.total("freshet_shards", &[("state", "healing")])? == 0.0;
        calm = if is_calm { calm + 1 } else { 0 };
        ensure!(calm > 2);
        Ok(())
    });
    throughout(2, || {});
}

#[test]
fn rows_of_every_type_survive_a_restart_unwritten_and_take_a_new_feature() {
    let mut pipeline = to_kafka(with_every_type());
    pipeline.command(&["check"]).succeeded();
    let recent = pipeline.traffic.some(2_000).into_iter().filter(|record| record.time > now() - 7_200_000);
    pipeline.send(recent);
    let worker = pipeline.start();
    expect_rows(&pipeline);
    assert_get_agrees(&pipeline);
    expect_settled(&pipeline, &worker);
    worker.stop();

    let before = records(&pipeline);
    let worker = pipeline.start();
    expect_settled(&pipeline, &worker);
    assert_eq!(records(&pipeline).len(), before.len());
    worker.stop();

    let declared = json!({ "name": "shares", "aggregate": "count", "events": ["share"], "windows": ["24h"] });
    pipeline.config["view"][0]["feature"].as_array_mut().unwrap().push(declared);
    pipeline.command(&["check"]).succeeded();
    let _worker = pipeline.start();
    // A key whose events count nowhere gets a tombstone if they are read in a restore.
    let first = before.iter().find_map(|record| record.payload()).unwrap();
    let old = schema_of(first).unwrap();
    let new = eventually(|| {
        let all = records(&pipeline);
        let last: BTreeMap<_, _> = all.iter().filter_map(|record| Some((record.key(), record.payload()?))).collect();
        ensure!(last.values().all(|value| value[..5] != first[..5]), "a row is as it was");
        schema_of(last.values().next().unwrap())
    });
    assert!(matches!(SchemaCompatibility::mutual_read(&old, &new), Ok(Compatibility::Full)));

    pipeline.config["view"][0]["feature"][1]["aggregate"] = json!("last");
    pipeline.command(&["check"]).refused(&["features.user-value", "give it a new name"]);
}

#[test]
fn late_writes_of_a_former_owner_are_written_over() {
    let mut pipeline = to_kafka(Pipeline::new().counting_clicks(&["24h"]));
    add_view(&mut pipeline, "brief", &["user_id"], "10s");
    pipeline.config["dedup"] = json!({ "horizon": "1s" });
    let former = pipeline.start().ready();
    pipeline.send(clicks(50));
    expect_rows(&pipeline);
    former.stop();
    let topics = ["user", "brief"].map(|view| pipeline.own(&format!("features.{view}")));
    let late: Vec<_> = topics.iter().flat_map(|topic| pipeline.kafka.read(topic)).collect();
    assert!(late.iter().any(|record| record.topic() == topics[1] && record.payload().is_some()));

    let worker = pipeline.start();
    pipeline.send(clicks(25));
    let expect_right = |pipeline: &Pipeline| {
        expect_rows(pipeline);
        eventually(|| {
            let brief = pipeline.kafka.read(&topics[1]);
            let last: BTreeMap<_, _> = brief.iter().map(|record| (record.key(), record.payload())).collect();
            ensure!(last.len() == 50 && last.values().all(Option::is_none), "a row has no tombstone");
            Ok(())
        });
    };
    let arrive_late = |pipeline: &Pipeline| {
        for record in late.iter().filter(|record| record.payload().is_some()) {
            let copy = BaseRecord::to(record.topic()).partition(record.partition()).key(record.key().unwrap());
            pipeline.send_raw(copy.payload(record.payload().unwrap()).headers(record.headers().unwrap().clone()));
        }
    };
    expect_right(&pipeline);
    arrive_late(&pipeline);
    expect_right(&pipeline);

    // And with no owner there to see them come.
    worker.stop();
    arrive_late(&pipeline);
    assert!(check(&pipeline, rows).is_err());
    let worker = pipeline.start();
    expect_right(&pipeline);
    expect_settled(&pipeline, &worker);
    let written = records(&pipeline).len();
    throughout(2, || assert_eq!(records(&pipeline).len(), written));
}

#[test]
fn rows_wait_for_the_registry_and_for_the_broker() {
    let mut pipeline = to_kafka(Pipeline::on(Kafka::start(1), Store::standalone()).counting_clicks(&["24h"]));
    let _ingest = pipeline.start_with(&["--stage", "ingest"]);
    let gate = Gate::start();
    gate.refuse(503);
    pipeline.config["registry"]["url"] = json!(gate.url);
    let compute = pipeline.start_with(&["--stage", "compute"]);
    pipeline.send(clicks(100));
    pipeline.expect_committed();
    eventually(|| {
        ensure!(gate.refused() > 3 && compute.total("freshet_sink_errors_total", &[])? > 0.0);
        Ok(())
    });
    assert!(records(&pipeline).is_empty());
    gate.open();
    expect_rows(&pipeline);

    pipeline.queue((0..20).flat_map(|_| clicks(100)));
    pipeline.flush();
    pipeline.kafka.kill(0);
    throughout(12, || compute.assert_healthy());
    pipeline.kafka.launch(0);
    eventually(|| pipeline.kafka.whole());
    pipeline.send([click("late")]);
    expect_rows(&pipeline);
}

#[test]
fn a_topic_that_is_made_again_fills_again_and_a_wrong_one_is_refused() {
    let mut pipeline = to_kafka(Pipeline::new().counting_clicks(&["24h"]));
    let topic = pipeline.own("features.user");
    for (partitions, policy, remedy) in [(2, "compact", "--partitions 3"), (3, "delete", "cleanup.policy=compact")] {
        pipeline.kafka.create(&topic, partitions, &[("cleanup.policy", policy)]);
        pipeline.command(&["run"]).refused(&[&topic, remedy]);
        pipeline.kafka.delete(&topic);
    }
    let _worker = pipeline.start();
    pipeline.send(clicks(100));
    expect_rows(&pipeline);
    pipeline.kafka.delete(&topic);
    pipeline.kafka.create(&topic, 3, &[("cleanup.policy", "compact")]);
    expect_rows(&pipeline);
}
