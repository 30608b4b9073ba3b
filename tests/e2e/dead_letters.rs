//! `dead-letters list` and `dead-letters replay`.

use rdkafka::{
    message::{Header, OwnedHeaders},
    producer::BaseRecord,
};
use serde_json::{Value, json};

use crate::support::{
    now,
    pipeline::Pipeline,
    registry::Gate,
    traffic::{Record, click},
};

fn causes(pipeline: &Pipeline, options: &[&str]) -> Vec<(String, u64)> {
    let printed = pipeline.command(&[&["dead-letters", "list", "--json"], options].concat()).succeeded();
    let cause = |line| {
        let cause: Value = serde_json::from_str(line).unwrap();
        (cause["reason"].as_str().unwrap().to_owned(), cause["count"].as_u64().unwrap())
    };
    printed.lines().map(cause).collect()
}

#[test]
fn a_rejected_topic_is_listed_by_cause_and_counts_once_the_config_is_mended() {
    let mut pipeline = Pipeline::new();
    pipeline.command(&["dead-letters", "list"]).refused(&[&pipeline.own("dead-letters"), "no topic"]);
    let right = std::mem::replace(&mut pipeline.config["source"][0]["fields"]["user_id"], json!("uid"));
    let worker = pipeline.start();
    pipeline.send_traffic(3_000);
    pipeline.expect_committed();
    let between = now().to_string();
    let steering = "{\"名\": \"\x1b[2J\u{9b}\u{202e}\r\n\"}".bytes().chain([0xff]).collect::<Vec<_>>();
    pipeline.send_raw(BaseRecord::to(&pipeline.topic("click")).payload(&steering[..]));
    pipeline.expect_committed();
    let log = worker.stop();
    assert!((5..100).contains(&log.matches("as a dead letter").count()), "{log}");

    let listed = pipeline.command(&["dead-letters", "list"]).succeeded();
    assert!(listed.starts_with("3001 dead letters") && listed.contains("`user_id`"), "{listed}");
    assert!(listed.contains(r#"{"名": "\x1b[2J\u{9b}\u{202e}\r\n"}\xff"#), "{listed}");
    assert!(listed.chars().all(|letter| letter == '\n' || !letter.is_control()));
    let by_topic = causes(&pipeline, &["--until", &between]);
    assert_eq!((by_topic.len(), by_topic.iter().map(|(_, count)| count).sum()), (4, 3_000));
    assert_eq!(causes(&pipeline, &["--since", &between]), [("not_framed".into(), 1)]);
    assert_eq!(causes(&pipeline, &["--topic", &pipeline.topic("click"), "--since", "1h"]).len(), 2);
    pipeline.command(&["dead-letters", "list", "--reason", "nokey"]).refused(&["no_key"]);

    pipeline.config["source"][0]["fields"]["user_id"] = right;
    let _worker = pipeline.start().ready();
    let replay = |options: &[&str]| pipeline.command(&[&["dead-letters", "replay"], options].concat()).succeeded();
    assert!(replay(&["--dry-run", "--reason", "no_key"]).starts_with("would replay 3000 dead letters"));
    assert!(replay(&["--reason", "not_framed"]).starts_with("replayed 1 dead letters, 1 still rejected"));
    assert!(replay(&["--since", &between]).starts_with("replayed 1 dead letters"));
    pipeline.expect_progress();
    assert!(pipeline.rows().is_empty());
    for _ in 0..2 {
        assert!(replay(&[]).starts_with("replayed 3001 dead letters"));
        pipeline.expect_progress();
        pipeline.expect_rows();
    }
    assert_eq!(pipeline.sources().iter().map(|topic| pipeline.kafka.read(topic).len()).sum::<usize>(), 3_001);
    assert_eq!(pipeline.dead_letters().len(), 3_001);

    let gate = Gate::start();
    gate.refuse(503);
    pipeline.config["registry"]["url"] = json!(gate.url);
    pipeline.command(&["dead-letters", "replay"]).refused(&["registry", "503"]);
}

#[test]
fn a_replay_has_the_records_own_time_key_and_headers_and_fetches_what_was_cut_short() {
    let mut pipeline = Pipeline::new().counting_clicks(&["5m", "24h"]);
    pipeline.kafka.create(&pipeline.own("dead-letters"), 1, &[("max.message.bytes", "20000")]);
    let fields =
        json!({ "event_id": "$kafka.key", "event_type": "type", "time": "$kafka.timestamp", "user_id": "uid" });
    let topic = pipeline.topic("custom");
    pipeline.config["source"] = json!([{ "topics": [topic], "format": "json", "fields": fields }]);
    let worker = pipeline.start();
    for padding in [60_000, 60_000, 10] {
        let record = Record { time: now() - 3_600_000, ..click("ann") };
        let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(padding).collect();
        let value = json!({ "type": record.kind, "noise": noise }).to_string();
        let headers = OwnedHeaders::new().insert(Header { key: "user", value: Some("ann") });
        let raw = BaseRecord::to(&topic).key(record.id.as_bytes()).payload(value.as_bytes());
        pipeline.send_raw(raw.timestamp(record.time).headers(headers));
        if pipeline.kafka.read(&topic).len() > 1 {
            pipeline.note(&record);
        }
        pipeline.expect_committed();
    }
    worker.stop();
    pipeline.kafka.delete_records(&topic, 0, 1);
    pipeline.config["source"][0]["fields"]["user_id"] = json!("$header.user");
    pipeline.command(&["dead-letters", "replay"]).refused(&["deploy this one first"]);
    let _worker = pipeline.start().ready();
    let said = pipeline.command(&["dead-letters", "replay"]).succeeded();
    assert!(said.contains("2 kept, 1 still rejected") && said.contains("1 truncated"), "{said}");
    pipeline.expect_rows();
}
