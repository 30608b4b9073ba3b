//! Writer schemas that change, and a registry that fails.

use std::thread;

use anyhow::ensure;
use apache_avro::types::Value as Avro;
use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};

use crate::support::{
    HOUR, eventually, now,
    pipeline::Pipeline,
    registry::{Gate, Registry},
    throughout,
    traffic::{self, click, event},
    worker::Worker,
};

type Fields = Vec<(String, Avro)>;

fn wider(schema: &mut Vec<Value>, record: &mut Fields) {
    let path = json!({ "name": "path", "type": { "type": "array", "items": "double" } });
    schema.push(json!({ "name": "place", "type": ["null", { "type": "record", "name": "Place", "fields": [path] }] }));
    let place = Avro::Record(vec![("path".into(), Avro::Array(vec![1.5.into(), 2.5.into()]))]);
    record.push(("place".into(), Avro::Union(1, Box::new(place))));
    schema.reverse();
    record.reverse();
}

fn retyped(schema: &mut [Value], record: &mut Fields, time: i64) {
    schema[1]["type"] = json!({ "type": "enum", "name": "Kind", "symbols": ["order", "item_click"] });
    record[1].1 = Avro::Enum(1, "item_click".into());
    schema[3]["type"] = json!("long");
    record[3].1 = Avro::Long(42);
    schema[8]["type"] = json!(["null", { "type": "long", "logicalType": "timestamp-micros" }]);
    record[8].1 = Avro::Union(1, Box::new(Avro::TimestampMicros(time * 1_000)));
}

/// Without `server_time`, the record's Kafka timestamp is its time.
fn older(schema: &mut Vec<Value>, record: &mut Fields) {
    schema.truncate(7);
    record.truncate(7);
}

#[test]
fn change_while_it_runs() {
    let mut pipeline = Pipeline::new();
    let worker = pipeline.start().ready();
    pipeline.send([click(42)]);
    pipeline.expect_rows();

    let (topic, time) = (pipeline.topic("click"), now() - 3 * HOUR);
    let mut send_changed = |change: &dyn Fn(&mut Vec<Value>, &mut Fields)| {
        let click = event("item_click", 42, time);
        let (mut schema, mut fields) = (traffic::schema(), click.fields());
        change(schema["fields"].as_array_mut().unwrap(), &mut fields);
        let bytes = Registry::shared().writer(&schema).frame(fields);
        pipeline.send_raw(BaseRecord::to(&topic).payload(&bytes[..]).timestamp(time));
        pipeline.note(&click);
        pipeline.expect_rows();
    };
    send_changed(&wider);
    send_changed(&|schema, record| retyped(schema, record, time));
    send_changed(&older);
    assert_eq!(pipeline.value("42", "clicks_24h").unwrap(), "4");
    worker.expect_total(0, "freshet_dead_letters_total", &[]);
}

/// Waits longer than the 10 s after which a schema that is not found makes dead letters.
fn assert_paused(pipeline: &Pipeline, worker: &Worker, sent: i64) {
    throughout(14, || worker.assert_healthy());
    assert_eq!(pipeline.unread(), sent);
    assert_eq!(pipeline.dead_letters().len(), 0);
}

fn a_refusal_pauses(status: u16) {
    let (mut pipeline, gate) = (Pipeline::new(), Gate::start());
    pipeline.config["registry"]["url"] = json!(gate.url);
    let worker = pipeline.start().ready();
    gate.refuse(status);
    pipeline.send_traffic(1_000);
    let sent = now();
    eventually(|| {
        ensure!(gate.refused() > 0, "the worker has not asked for the schema");
        Ok(())
    });
    assert_paused(&pipeline, &worker, 1_000);
    if let Ok(progress) = pipeline.progress() {
        assert!(progress <= sent, "progress has passed records that wait for their schema");
    }
    gate.open();
    pipeline.expect_rows();
    pipeline.expect_committed();
    assert_eq!(pipeline.dead_letters().len(), 0);
}

#[test]
fn a_failing_registry_pauses_and_loses_nothing() {
    thread::scope(|scope| {
        // This 404 is not the registry's own "schema not found".
        for status in [401, 404, 429, 500] {
            scope.spawn(move || a_refusal_pauses(status));
        }
    });
}

#[test]
fn an_id_that_no_schema_has_is_blamed_on_its_producer_and_not_on_the_registry() {
    let pipeline = Pipeline::new();
    let worker = pipeline.start().ready();
    pipeline.send_raw(BaseRecord::to(&pipeline.topic("click")).payload(&freshet::decode::frame(987_654)));
    worker.expect_total(1, "freshet_dead_letters_total", &[("reason", "unknown_schema")]);
    let log = worker.stop();
    assert!(log.contains("check their producer") && !log.contains("waiting for the schema registry"), "{log}");
}

#[test]
fn a_wrong_registry_url_pauses_and_loses_nothing() {
    let mut pipeline = Pipeline::new();
    let registry = Registry::shared();
    pipeline.config["registry"]["url"] = json!(format!("http://{}/no/such/path", registry.port.address()));
    pipeline.send_traffic(1_000);
    let worker = pipeline.start();
    eventually(|| {
        ensure!(worker.process.output().to_lowercase().contains("registry"), "the log should name the registry");
        worker.get("/healthz")
    });
    assert_paused(&pipeline, &worker, 1_000);
    worker.stop();

    pipeline.config["registry"]["url"] = json!(registry.url);
    let _worker = pipeline.start();
    pipeline.expect_rows();
}
