use freshet::decode::frame;
use freshet::ingest::{Outcome, Reason};
use freshet::port::{OwnedRecord, Partition};
use freshet::time::{DAY, HOUR, MINUTE};
use xxhash_rust::xxh3::xxh3_64;

use crate::pipeline::{NOW, PENDING_SCHEMA, Pipeline};
use crate::random_avro::{long, sized};

const TEXTS: &str = r#"{"type": "map", "values": "string"}"#;
const TABLES: &str = r#"
    sampling.exposure = 0.25

    [[source]]
    topics = "events"
    aliases = { tap = "click" }
    where = "env IS NULL OR env = 'prod'"
    [source.fields]
    event_id = "id"
    event_type = "type"
    time = ["at", "$kafka.timestamp"]
    client_time = "sent"
    user = ["user", "$kafka.key"]
    item = "item"
    price = "price"
    env = ["env", "$header.env"]

    [[view]]
    name = "user"
    key = "user"
    feature = [
        { name = "events", aggregate = "count", events = ["click", "exposure"], windows = "1h" },
        { name = "spend", aggregate = "sum", value = "price", events = "order", windows = "1h" },
    ]

    [[view]]
    name = "pair"
    key = ["user", "item"]
    feature = [{ name = "orders", aggregate = "count", events = "order", windows = "1h" }]
"#;

fn pipeline() -> Pipeline {
    Pipeline::new(TABLES, &[TEXTS, r#"{"type": "Undefined"}"#])
}

/// A click of now, but for these fields.
fn click(changes: &[(&str, &str)]) -> Vec<u8> {
    let now = NOW.to_string();
    let fields = [&[("id", "e1"), ("type", "click"), ("at", &now), ("user", "u1")], changes].concat();
    let entries = fields.iter().flat_map(|(name, value)| [sized(name), sized(value)].concat());
    [frame(1), long(fields.len() as i64), entries.collect(), long(0)].concat()
}

fn click_at(time: i64) -> Vec<u8> {
    click(&[("at", &time.to_string())])
}

#[test]
fn every_record_has_one_outcome() {
    let cases = [
        (click(&[]), "kept"),
        (click(&[("type", "scroll")]), "ignored"),
        (click(&[("env", "test"), ("id", "")]), "ignored"),
        (click_at(NOW - HOUR), "kept"),
        (click_at(NOW - HOUR - 1), "expired"),
        (click_at(NOW + 5 * MINUTE), "kept"),
        (click_at(NOW + 5 * MINUTE + 1), "future_time"),
        (Vec::new(), "tombstone"),
        (b"{}".to_vec(), "not_framed"),
        (vec![0, 0, 0], "not_framed"),
        (frame(1), "malformed"),
        (frame(2), "unreadable_schema"),
        (frame(3), "unknown_schema"),
        (frame(PENDING_SCHEMA), "waiting"),
        (click(&[("id", "")]), "missing_field"),
        (click(&[("type", "")]), "missing_field"),
        (click(&[("at", "")]), "missing_field"),
        (click(&[("at", "yesterday")]), "bad_time"),
        (click(&[("at", "2027-01-15 08:00:00")]), "bad_time"),
        (click(&[("user", "")]), "no_key"),
        (click(&[("user", ""), ("type", "scroll")]), "no_key"),
        (click(&[("user", &"u".repeat(5_000))]), "too_large"),
        // It fits the first view, and must not count there either.
        (click(&[("type", "order"), ("item", &"i".repeat(5_000))]), "too_large"),
        (click(&[("type", "order"), ("price", &"9".repeat(300_000))]), "too_large"),
    ];
    let (mut pipeline, mut sum) = (pipeline(), [0; 6]);
    for (index, (value, verdict)) in cases.iter().enumerate() {
        let read = pipeline.read_one(value.clone());
        assert_eq!(read.verdict(), *verdict, "case {index}");
        sum.iter_mut().zip(read.tally.outcomes).for_each(|(sum, count)| *sum += count);
    }
    let together = cases.map(|(value, _)| OwnedRecord { value: Some(value), ..OwnedRecord::default() });
    assert_eq!(pipeline.read(&together).tally.outcomes, sum);
    assert_eq!(pipeline.read(&[OwnedRecord::default()]).verdict(), "tombstone");
}

#[test]
fn sampling_goes_by_the_hash_of_the_id_and_weighs_what_it_keeps() {
    let mut pipeline = pipeline();
    for id in (0..200).map(|n| format!("e{n}")) {
        let read = pipeline.read_one(click(&[("id", &id), ("type", "exposure")]));
        let expected = if xxh3_64(id.as_bytes()) < 1 << 62 { ("kept", vec![4.0]) } else { ("sampled_out", vec![]) };
        assert_eq!((read.verdict(), read.events.iter().map(|event| event.weight).collect()), expected);
    }
}

#[test]
fn an_event_goes_to_each_view_that_it_has_a_key_for() {
    let mut pipeline = pipeline();
    let events = pipeline.read_one(click(&[("type", "order"), ("item", "a|b"), ("price", "9.5")])).events;
    let keys: Vec<_> = events.iter().map(|event| (&*event.view, &*event.key)).collect();
    assert_eq!(keys, [("user", "u1"), ("pair", r"u1|a\|b")]);
    assert_eq!(events[0].fields["price"], "9.5");
    assert_eq!(pipeline.read_one(click(&[("type", "order")])).events.len(), 1);
}

#[test]
fn an_aliased_event_from_a_skewed_client_still_counts() {
    let mut pipeline = pipeline();
    for (off, skewed) in [(5 * MINUTE, 0), (5 * MINUTE + 1, 1), (-DAY, 1)] {
        let read = pipeline.read_one(click(&[("type", "tap"), ("sent", &(NOW + off).to_string())]));
        assert_eq!((&*read.events[0].event_type, read.events[0].time, read.tally.skewed), ("click", NOW, skewed));
    }
}

#[test]
fn an_expired_event_is_carried_for_as_long_as_a_copy_of_it_could_count() {
    for (age, carried) in [(DAY, 1), (2 * DAY, 0)] {
        let read = pipeline().read_one(click_at(NOW - age));
        assert_eq!((read.verdict(), read.events.len()), ("expired", carried));
    }
}

#[test]
fn fields_can_come_from_around_the_value() {
    let record = |env: &str| OwnedRecord {
        offset: 0,
        timestamp: Some(NOW - 7),
        key: Some("u9".into()),
        value: Some(click(&[("at", ""), ("user", "")])),
        headers: vec![("env".into(), Some(env.into()))],
    };
    let read = pipeline().read(&[record("prod"), record("test")]);
    assert_eq!(read.events.iter().map(|event| (&*event.key, event.time)).collect::<Vec<_>>(), [("u9", NOW - 7)]);
    assert_eq!(read.tally.outcomes[Outcome::Ignored as usize], 1);
}

#[test]
fn a_dead_letter_keeps_the_record_and_says_where_from_and_why() {
    let (key, value) = (Some(vec![1]), Some(vec![0xff]));
    let record = OwnedRecord { offset: 12, timestamp: None, key, value, headers: vec![("trace".into(), None)] };
    let partition = Partition { topic: "events".into(), number: 3 };
    let letter = Reason::NoKey.because("why").dead_letter(&partition, record.clone());
    assert_eq!((&letter.key, &letter.value, &letter.headers[0]), (&record.key, &record.value, &record.headers[0]));
    let ours = [("reason", "no_key"), ("detail", "why"), ("topic", "events"), ("partition", "3"), ("offset", "12")];
    assert_eq!(letter.headers[1..], ours.map(|(name, value)| (format!("freshet.{name}").into(), Some(value.into()))));
}

#[test]
fn a_record_that_is_dropped_costs_no_allocation() {
    let mut pipeline = pipeline();
    let ids = (0..).map(|n| format!("e{n}")).filter(|id| xxh3_64(id.as_bytes()) >= 1 << 62).take(1_000);
    let values = ids.map(|id| Some(click(&[("id", &id), ("type", "exposure")])));
    let records: Vec<_> = values.map(|value| OwnedRecord { value, ..OwnedRecord::default() }).collect();
    let mut allocations = |records| allocation_counter::measure(|| drop(pipeline.read(records))).count_total;
    allocations(&records);
    assert_eq!(allocations(&records), allocations(&records[..1]));
}
