//! What becomes of each source record.

use std::collections::{BTreeSet, HashMap};

use rdkafka::{
    Message,
    message::{Header, Headers, OwnedHeaders},
    producer::{BaseRecord, Producer},
};
use serde_json::json;

use crate::support::{
    DAY, HOUR, MINUTE, PATIENCE, now,
    pipeline::Pipeline,
    traffic::{Record, click, clicks, event},
};

#[test]
fn each_record_has_one_outcome() {
    let mut pipeline = Pipeline::new();
    let worker = pipeline.start().ready();
    let exposures: Vec<_> = (0..2_000).map(|n| event("item_exposure", n % 9, now())).collect();
    let sampled_in = exposures.iter().filter_map(|record| pipeline.oracles[0].view.weight(&record.event())).count();
    pipeline.send(exposures);
    pipeline.send(vec![click("u1"); 3]);
    pipeline.send([
        Record { client_time: now() - 6 * MINUTE, ..click("u2") },
        event("ab_test", "u1", now()),
        event("order", "u1", now() - 30 * DAY),
    ]);
    let topic = pipeline.topic("click");
    pipeline.send_raw(BaseRecord::to(&topic));
    pipeline.send_raw(BaseRecord::to(&topic).payload(&[][..]));

    let outcomes = [
        ("kept", sampled_in + 4),
        ("sampled_out", 2_000 - sampled_in),
        ("ignored", 1),
        ("expired", 1),
        ("tombstone", 2),
    ];
    for (outcome, count) in outcomes {
        worker.expect_total(count, "freshet_records_total", &[("outcome", outcome)]);
    }
    worker.expect_total(2_008, "freshet_records_total", &[]);
    worker.expect_total(6, "freshet_records_total", &[("topic", &topic)]);
    worker.expect_total(2, "freshet_duplicates_total", &[("view", "user")]);
    worker.expect_total(1, "freshet_skewed_total", &[("topic", &topic)]);
    pipeline.expect_rows();
}

#[test]
fn bad_records_are_set_aside_whole_and_block_nothing() {
    let mut pipeline = Pipeline::new();
    let good = click("u1").bytes();
    let bad = [
        br#"{"event_id": "JSON on an Avro topic"}"#.to_vec(),
        vec![0, 0],
        good[..20].to_vec(),
        // A schema that the registry does not have.
        [b"\x00\x7f\xff\xff\xff", &good[5..]].concat(),
        // A string of 2^62 bytes.
        [&good[..5], b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f", &good[6..]].concat(),
        Record { id: String::new(), ..click("u1") }.bytes(),
        Record { kind: "", ..click("u1") }.bytes(),
        Record { device: String::new(), ..click("") }.bytes(),
        event("item_click", "u1", now() + HOUR).bytes(),
    ];
    let topic = pipeline.topic("click");
    for bytes in &bad {
        let headers = OwnedHeaders::new().insert(Header { key: "trace", value: Some("t1") });
        pipeline.send_raw(BaseRecord::to(&topic).partition(1).key(&b"k"[..]).payload(&bytes[..]).headers(headers));
    }
    pipeline.send(clicks(30));
    let worker = pipeline.start();
    pipeline.expect_rows();
    pipeline.expect_committed();
    worker.expect_total(bad.len(), "freshet_dead_letters_total", &[]);
    worker.expect_total(bad.len(), "freshet_records_total", &[("outcome", "dead_letter")]);

    let mut offsets = BTreeSet::new();
    for letter in pipeline.dead_letters() {
        let headers = letter.headers().unwrap().iter();
        let headers: HashMap<_, _> = headers.map(|h| (h.key, str::from_utf8(h.value.unwrap()).unwrap())).collect();
        let offset: usize = headers["freshet.offset"].parse().unwrap();
        assert_eq!((letter.key(), letter.payload()), (Some(&b"k"[..]), Some(&bad[offset][..])));
        assert_eq!(["trace", "freshet.topic", "freshet.partition"].map(|name| headers[name]), ["t1", &topic, "1"]);
        assert!(!headers["freshet.reason"].is_empty() && !headers["freshet.detail"].is_empty());
        offsets.insert(offset);
    }
    assert_eq!(offsets.len(), bad.len());
}

#[test]
fn only_a_dead_letter_that_its_topic_cannot_take_is_cut_short() {
    let mut pipeline = Pipeline::new();
    pipeline.kafka.create(&pipeline.own("dead-letters"), 1, &[("max.message.bytes", "3000")]);
    let (topic, producer) = (pipeline.topic("click"), pipeline.kafka.producer(&[]));
    let sizes = [100, 900_000, 2_000, 3_000].repeat(10);
    for size in &sizes {
        producer.send(BaseRecord::to(&topic).partition(0).payload(&vec![b'x'; *size][..]));
    }
    producer.flush();
    pipeline.send(clicks(30));
    let _worker = pipeline.start();
    pipeline.expect_rows();
    pipeline.expect_committed();

    let mut offsets = BTreeSet::new();
    for letter in pipeline.dead_letters() {
        let header = |name| letter.headers().unwrap().iter().find(|header| header.key == name)?.value;
        let offset: usize = str::from_utf8(header("freshet.offset").unwrap()).unwrap().parse().unwrap();
        let fits = sizes[offset] < 3_000;
        assert_eq!(
            [letter.payload().unwrap().len() == sizes[offset], header("freshet.truncated").is_none()],
            [fits; 2]
        );
        offsets.insert(offset);
    }
    assert_eq!(offsets.len(), sizes.len());
}

#[test]
fn aborted_transactions_do_not_count_and_lag_reaches_zero() {
    let mut pipeline = Pipeline::new();
    let _worker = pipeline.start().ready();
    let (topic, producer) = (pipeline.topic("click"), pipeline.kafka.producer(&[("transactional.id", &pipeline.name)]));
    producer.0.init_transactions(PATIENCE).unwrap();
    for commit in [false, true, false] {
        producer.0.begin_transaction().unwrap();
        let clicks: Vec<_> = clicks(20).collect();
        for click in &clicks {
            producer.send(BaseRecord::to(&topic).key(click.user.as_bytes()).payload(&click.bytes()[..]));
        }
        producer.flush();
        if commit {
            producer.0.commit_transaction(PATIENCE).unwrap();
            clicks.iter().for_each(|click| pipeline.note(click));
        } else {
            producer.0.abort_transaction(PATIENCE).unwrap();
        }
    }
    pipeline.expect_committed();
    pipeline.expect_progress();
    pipeline.check_rows().unwrap();
}

/// Grows the click topic under a worker, with a click in a new partition before the worker can know of it.
fn added_partitions_are_read(mut pipeline: Pipeline) {
    let _worker = pipeline.start().ready();
    pipeline.expect_progress();
    let (topic, click) = (pipeline.topic("click"), click("u1"));
    pipeline.kafka.grow(&topic, 5);
    let producer = pipeline.kafka.producer(&[]);
    producer.send(BaseRecord::to(&topic).partition(4).payload(&click.bytes()[..]));
    producer.flush();
    pipeline.note(&click);
    pipeline.expect_rows();
}

#[test]
fn an_added_partition_is_read() {
    added_partitions_are_read(Pipeline::new());
}

fn from_latest() -> Pipeline {
    let mut pipeline = Pipeline::new();
    pipeline.config["kafka"]["start"] = json!("latest");
    pipeline
}

#[test]
fn an_added_partition_is_read_from_its_beginning_also_with_start_latest() {
    added_partitions_are_read(from_latest());
}

#[test]
fn start_latest_skips_only_what_came_before_the_first_start() {
    let mut pipeline = from_latest();
    clicks(50).for_each(|old| pipeline.produce(&old));
    pipeline.flush();
    let worker = pipeline.start().ready();
    pipeline.expect_progress();
    pipeline.command(&["import", "--complete"]).succeeded();
    pipeline.send([click("u1")]);
    pipeline.expect_rows();
    worker.stop();

    // Most partitions have had no record since the first start.
    pipeline.send_traffic(1_000);
    let _worker = pipeline.start();
    pipeline.expect_rows();
}

#[test]
fn records_deleted_before_they_were_read_are_reported() {
    let mut pipeline = Pipeline::new();
    let worker = pipeline.start();
    let scroll = |_| event("scroll", "u1", now());
    pipeline.send((0..1).map(scroll));
    pipeline.expect_committed();
    worker.stop();

    pipeline.send((0..100).map(scroll));
    let topic = pipeline.topic("custom");
    pipeline.kafka.delete_records(&topic, 0, 61);
    let worker = pipeline.start();
    worker.expect_total(60, "freshet_lost_records_total", &[("topic", &topic)]);
    worker.expect_total(40, "freshet_records_total", &[]);
}
