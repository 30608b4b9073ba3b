//! Other formats and shapes of event, topics by pattern, and the commands that look at records.

use std::fs;

use anyhow::ensure;
use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};

use crate::support::{
    eventually, now,
    pipeline::Pipeline,
    process::scratch,
    traffic::{self, click},
    worker::freshet,
};

fn send_json(pipeline: &Pipeline, topic: &str, records: impl IntoIterator<Item = Value>) {
    let producer = pipeline.kafka.producer(&[]);
    records.into_iter().for_each(|record| producer.send(BaseRecord::to(topic).payload(record.to_string().as_bytes())));
    producer.flush();
}

#[test]
fn json_batches_on_topics_that_match_a_pattern_join_avro_in_one_view() {
    let mut pipeline = Pipeline::new().counting_clicks(&["1h"]);
    let fields = json!({ "event_id": "id", "event_type": "type", "time": "at", "user_id": "$record.user" });
    // It matches the other source's topics and the pipeline's own as well.
    let apps = json!({ "topics": format!("^{}", pipeline.name), "format": "json", "each": "events", "fields": fields });
    pipeline.config["source"].as_array_mut().unwrap().push(apps);
    let send_batch = |pipeline: &mut Pipeline, topic: &str| {
        let (topic, clicks) = (pipeline.topic(topic), [click("ann"), click("ann")]);
        pipeline.kafka.create(&topic, 2, &[]);
        let events = clicks.each_ref().map(|click| json!({ "id": click.id, "type": click.kind, "at": click.time }));
        send_json(pipeline, &topic, vec![json!({ "user": "ann", "events": events }); 2]);
        clicks.iter().for_each(|click| pipeline.note(click));
    };
    send_batch(&mut pipeline, "ios");
    pipeline.send([click("ann")]);
    let worker = pipeline.start();
    pipeline.expect_rows();
    send_batch(&mut pipeline, "android");
    pipeline.expect_rows();
    pipeline.expect_progress();
    assert_eq!(pipeline.value("ann", "clicks_1h").unwrap(), "5");
    worker.expect_total(5, "freshet_records_total", &[]);
}

#[test]
fn the_same_events_in_three_formats_are_copies_of_each_other() {
    let pipeline = Pipeline::new().counting_clicks(&["1h"]);
    let generate = |format| {
        let load = ["generate", "--rate", "0", "--events", "300", "--users", "1", "--mix", "rich", "--format", format];
        pipeline.command(&load).succeeded();
        pipeline.expect_progress();
        pipeline.value("user_0", "clicks_1h").unwrap()
    };
    let worker = pipeline.start().ready();
    let clicks = generate("protobuf");
    assert!(clicks.parse::<u32>().unwrap() > 30);
    assert_eq!([generate("json"), generate("avro")], [&*clicks; 2]);
    worker.expect_total(900, "freshet_records_total", &[]);
    assert!(pipeline.dead_letters().is_empty());
}

#[test]
fn check_shows_the_events_and_fails_when_most_records_are_dead_letters() {
    let mut pipeline = Pipeline::new().counting_clicks(&["1h"]);
    let fields = json!({ "event_id": "id", "event_type": "type", "time": "at", "user_id": "who.id" });
    pipeline.config["source"] = json!([{ "topics": pipeline.topic("custom"), "format": "json", "fields": fields }]);
    pipeline.config.as_object_mut().unwrap().remove("registry");
    let record = |(id, kind)| json!({ "id": id, "type": kind, "at": now(), "who": { "id": "ann" } });
    let records = [(1, "item_click"), (2, "item_click"), (3, "scroll"), (4, "")].map(record);
    send_json(&pipeline, &pipeline.topic("custom"), records);
    let said = pipeline.command(&["check"]).succeeded();
    for part in ["50.0% kept, 25.0% ignored, 25.0% dead_letter", r#""user_id":"ann""#, "offset 3: `event_type`"] {
        assert!(said.contains(part), "{said}");
    }
    pipeline.config["source"][0]["fields"]["user_id"] = json!("who.name");
    pipeline.command(&["check"]).refused(&["3 of 4", "no_key", "user_id"]);
}

#[test]
fn check_names_the_features_that_a_new_schema_would_break() {
    let folder = scratch();
    let check = |name: &str, schema: String, options: &[&str]| {
        let file = folder.path().join(name);
        fs::write(&file, schema).unwrap();
        let words = [&["check", "--schema", file.to_str().unwrap()], options].concat();
        freshet(&words, Some(include_str!("../../config/shop.toml")))
    };
    let avro = |from: &str, to: &str| traffic::schema().to_string().replace(from, to);
    check("new.avsc", avro("page_id", "page"), &[]).succeeded();
    check("new.avsc", avro(r#""extra""#, r#""more","aliases":["extra"]"#), &[]).succeeded();
    check("new.avsc", avro("extra", "more"), &[]).refused(&["`spend`", "`price`", "`dwell`"]);
    check("new.avsc", avro("extra", "more"), &["--events", "item_exposure"]).succeeded();
    check("new.avsc", avro("extra", "more"), &["--events", "ordr"]).refused(&["`ordr`", "`order`"]);
    check("avro.json", avro("extra", "more"), &[]).refused(&["`spend`"]);
    assert!(check("new.avsc", avro("user_id", "uid"), &[]).succeeded().contains("first path of `user_id`"));
    check("new.avsc", avro("event_id", "id"), &[]).refused(&["`event_id`", "dead letters"]);

    let proto = "syntax = 'proto3'; message E { string event_id = 1; string event_type = 2; uint64 user_id = 3; }";
    check("new.proto", proto.into(), &["--events", "add_to_cart"]).succeeded();
    check("new.proto", proto.into(), &["--events", "click_item"]).refused(&["`recent_items`", "`item_id`"]);

    let properties = json!({ "event_id": {}, "event_type": {}, "user_id": {}, "extra": { "$ref": "#/$defs/extra" } });
    let schema = |extra: Value| json!({ "properties": properties, "$defs": { "extra": { "properties": extra } } });
    check("new.json", schema(json!({ "price": {} })).to_string(), &["--events", "order"]).succeeded();
    check("new.json", schema(json!({ "cost": {} })).to_string(), &["--events", "order"]).refused(&["`spend`"]);
    check("wrapped.json", json!({ "schema": "{}" }).to_string(), &[]).refused(&["no `properties`"]);

    let with_reference = |name: &str, text: String, (own_name, own): (&str, String)| {
        fs::write(folder.path().join(name), text).unwrap();
        check(own_name, own, &["--events", "order", "--reference", folder.path().join(name).to_str().unwrap()])
    };
    let referring = schema(json!({})).to_string().replace("#/$defs/extra", "https://example.com/extra.json");
    check("new.json", referring.clone(), &[]).refused(&["extra.json", "--reference"]);
    let extra = json!({ "properties": { "cost": {} } }).to_string();
    with_reference("extra.json", extra, ("new.json", referring)).refused(&["`spend`"]);
    let importing = proto.replace("message E {", "import 'extra.proto'; message E { Extra extra = 4;");
    let extra = "syntax = 'proto3'; message Extra { double price = 1; }";
    with_reference("extra.proto", extra.into(), ("new.proto", importing)).succeeded();
}

#[test]
fn a_new_schema_must_keep_the_field_that_a_feature_is_grouped_by() {
    let folder = scratch();
    let file = folder.path().join("new.avsc");
    fs::write(&file, traffic::schema().to_string().replace("page_id", "page")).unwrap();
    let config =
        include_str!("../../config/shop.toml").replace("name = \"carts\"", "name = \"carts\"\nby = \"page_id\"");
    freshet(&["check", "--schema", file.to_str().unwrap()], Some(&config)).refused(&["`carts`", "`page_id`"]);
}

#[test]
fn init_writes_a_config_that_gives_rows() {
    let (mut pipeline, folder) = (Pipeline::new(), scratch());
    pipeline.send([click("ann"), click("ann")]);
    let (topic, file) = (pipeline.topic("click"), folder.path().join("first.toml"));
    let registry = pipeline.config["registry"]["url"].as_str().unwrap().to_owned();
    let words = ["init", "--topic", &topic, "--brokers", &pipeline.kafka.bootstrap, "--registry", &registry];
    let words = [&words[..], &["--name", &pipeline.name, "--out", file.to_str().unwrap()]].concat();
    let misspelt = format!("{topic}k");
    freshet(&[&["init", "--topic", &misspelt], &words[3..]].concat(), None)
        .refused(&["does not exist", "did you mean"]);
    freshet(&words, None).succeeded();
    freshet(&words, None).refused(&["is there already"]);
    pipeline.config = toml::from_str(&fs::read_to_string(file).unwrap()).unwrap();
    pipeline.config["sink"] = json!([pipeline.store.sink()]);
    let _worker = pipeline.start();
    eventually(|| {
        ensure!(pipeline.value("ann", "item_click_1h").as_deref() == Some("2"));
        Ok(())
    });
}

#[test]
fn init_finds_the_events_in_a_file_of_batches_and_keeps_their_text_text() {
    let folder = scratch();
    let (sample, file) = (folder.path().join("sample.jsonl"), folder.path().join("first.toml"));
    let event = |kind| json!({ "action": kind, "ts": "2027-01-02 03:04:05", "note": "a\nname = 1", "${HOME}": 1 });
    let batch = json!({ "user": { "id": 7 }, "batch": (["点击", "a\"]\n", "${HOME}", "events"].map(event)) });
    fs::write(&sample, format!("\u{feff}{batch}\r\n\r\n{batch}\r\n")).unwrap();
    let said =
        freshet(&["init", "--file", sample.to_str().unwrap(), "--out", file.to_str().unwrap()], None).succeeded();
    assert!(said.contains("timezone"), "{said}");
    let text = fs::read_to_string(file).unwrap();
    let config: Value = toml::from_str(&text).unwrap();
    let source = &config["source"][0];
    assert_eq!([&source["each"], &source["fields"]["user_id"]], ["batch", "$record.user.id"]);
    let counted =
        config["view"][0]["feature"].as_array().unwrap().iter().filter_map(|feature| feature["events"][0].as_str());
    assert_eq!(counted.collect::<Vec<_>>(), ["a\"]\n", "events", "点击"]);
    freshet(&["check", "--offline"], Some(&text)).succeeded();
}
