use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use freshet::decode::protobuf::parse_file;
use freshet::decode::{FRAME_HEADER, frame};
use freshet::ingest::{Aside, LARGEST_RECORD};
use freshet::port::OwnedRecord;
use freshet::time::HOUR;
use serde_json::{Value, json};

use crate::pipeline::{NOW, Pipeline, Read};
use crate::random_avro::{long, sized};

const FIELDS: &str = "fields = { event_id = 'id', event_type = 'type', time = 'at', user = 'user', item = 'item' }";
const VIEW: &str = r#"
    [[view]]
    name = "user"
    key = "user"
    feature = [{ name = "items", aggregate = "recent", value = "item", k = 3, windows = "1d" }]
"#;

fn source(keys: &str, schemas: &[&str]) -> Pipeline {
    Pipeline::new(&format!("[[source]]\ntopics = 'events'\n{keys}\n{VIEW}"), schemas)
}

fn json_source(keys: &str) -> Pipeline {
    source(&format!("format = 'json'\n{keys}"), &[])
}

/// Each event's type, id, key and item.
fn events(read: Read) -> Vec<String> {
    let event = |event: &crate::pipeline::Event| {
        let item = event.fields.get("item").map_or("-", |item| item);
        format!("{} {} {} {item}", event.event_type, event.fields["event_id"], event.key)
    };
    assert!(read.asides.is_empty(), "{:?}", read.asides);
    read.events.iter().map(event).collect()
}

fn with_header(name: &str, header: &[u8], value: &[u8]) -> [OwnedRecord; 1] {
    [OwnedRecord { value: Some(value.into()), headers: vec![(name.into(), Some(header.into()))], ..Default::default() }]
}

fn detail(read: &Read) -> &str {
    let [Aside::Rejected(rejection)] = read.asides.as_slice() else { panic!("{read:?}") };
    &rejection.detail
}

#[test]
fn an_id_can_be_joined_and_a_field_can_be_a_constant() {
    let mut pipeline = json_source(
        "fields = { event_id = { join = ['d', 'n'] }, event_type = { text = 'tap' }, time = 'at', \
         user = '$kafka.topic', item = ['sku', { text = 'none' }] }",
    );
    assert_eq!(events(pipeline.read_json(&json!({ "d": "a|b", "n": 7.0, "at": NOW }))), [r"tap a\|b|7 events none"]);
    assert_eq!(pipeline.read_json(&json!({ "d": "a", "at": NOW })).verdict(), "missing_field");
}

const EMITS: &str = r#"
    aliases = { buy = "order", line = "other" }
    where = "item IS NULL OR item <> 'test'"
    fields = { event_id = 'id', event_type = 'type', time = 'at', user = 'user', item = 'item' }
    emit = [
        { where = "event_type = 'order'", each = "cart.lines", event_type = "line", fields = { item = "sku" } },
        { each = "friends", event_type = "gift", fields = { user = "." } },
        { where = "item = 'pet'", event_type = "adopted", fields = { item = "cart.name" } },
    ]
"#;

#[test]
fn emit_adds_events_that_inherit_what_they_do_not_name() {
    let mut pipeline = json_source(EMITS);
    let cart = json!({ "name": "rex", "lines": [{ "sku": "a" }, {}] });
    let mut order = json!({ "id": 9, "type": "buy", "at": NOW, "user": "u", "item": "pet", "cart": cart });
    order["friends"] = json!([null, "f"]);
    let all = ["order 9 u pet", "line 9:0:0 u a", "line 9:0:1 u -", "gift 9:1:1 f pet", "adopted 9:2:0 u rex"];
    assert_eq!(events(pipeline.read_json(&order)), all);

    order["user"] = Value::Null;
    assert_eq!(events(pipeline.read_json(&order)), ["gift 9:1:1 f pet"]);
    order["friends"] = json!("f");
    assert_eq!(pipeline.read_json(&order).verdict(), "no_key");
    order["item"] = json!("test");
    assert_eq!(pipeline.read_json(&order).verdict(), "ignored");
}

const BATCHES: &str = r#"
    each = "events"
    fields = { event_id = 'id', event_type = 'type', time = 'at', user = '$record.who.id', item = 'item' }
    emit = [
        { each = "shown", event_type = "shown", fields = { item = ["sku", "$record.page"] } },
        { where = "event_id = '2'", each = "$record.tags", event_type = "tag", fields = { item = "." } },
    ]
"#;

fn batch(events: impl IntoIterator<Item = Value>) -> Value {
    json!({ "events": Value::from_iter(events), "who": { "id": "u" }, "page": "home", "tags": ["t"] })
}

#[test]
fn each_element_of_a_batch_is_read_as_a_record() {
    let first = json!({ "id": 1, "type": "view", "at": NOW, "shown": [{ "sku": "a" }, {}] });
    let second = json!({ "id": 2, "type": "view", "at": NOW, "item": "b" });
    let mut pipeline = json_source(BATCHES);
    let read = pipeline.read_json(&batch([first.clone(), second]));
    assert_eq!(read.verdict(), "kept");
    assert_eq!(events(read), ["view 1 u -", "shown 1:0:0 u a", "shown 1:0:1 u home", "view 2 u b", "tag 2:1:0 u t"]);
    assert_eq!(pipeline.read_json(&batch([])).verdict(), "ignored");
    // A dead letter counts nowhere, so neither does the element before the bad one.
    assert_eq!(pipeline.read_json(&batch([first, json!({ "id": 3 })])).verdict(), "missing_field");

    let list = json!([{ "id": 1, "type": "view", "at": NOW, "user": "u" }]);
    assert_eq!(events(json_source(&format!("each = '.'\n{FIELDS}")).read_json(&list)), ["view 1 u -"]);
}

#[test]
fn a_record_past_a_limit_is_a_dead_letter() {
    let mut pipeline = json_source(BATCHES);
    let view = |id: usize, shown: usize| json!({ "id": id, "type": "view", "at": NOW, "shown": vec![0; shown] });
    assert_eq!(pipeline.read_json(&batch([view(1, 49_000)])).events.len(), 49_001);
    assert_eq!(pipeline.read_json(&batch([view(1, 30_000), view(1, 30_000)])).verdict(), "too_large");
    let mut multiplied = batch(vec![view(2, 0); 20_000]);
    multiplied["tags"] = json!(vec![0; 20_000]);
    assert_eq!(pipeline.read_json(&multiplied).verdict(), "too_large");
    let mut repeated = batch([view(1, 40_000)]);
    repeated["page"] = "p".repeat(200_000).into();
    assert_eq!(pipeline.read_json(&repeated).verdict(), "too_large");
    assert_eq!(pipeline.read_one("[".repeat(1_000)).verdict(), "too_large");
    assert_eq!(pipeline.read_one(vec![b' '; LARGEST_RECORD + 1]).verdict(), "too_large");
}

#[test]
fn a_time_can_have_its_zone_in_another_field() {
    let mut pipeline = json_source(&format!("timezone = {{ path = 'zone', default = 'Etc/GMT-3' }}\n{FIELDS}"));
    let mut read = |at: &str, zone: &str| {
        let read = pipeline.read_json(&json!({ "id": 1, "type": "tap", "user": "u", "at": at, "zone": zone }));
        read.events.first().map(|event| NOW - event.time).ok_or(read.verdict())
    };
    let now = "2027-01-15 08:00:00";
    for (zone, hours) in [("Asia/Shanghai", 8), ("+08:00", 8), ("+0200", 2), ("UTC+1", 1), ("Z", 0), ("", 3)] {
        assert_eq!(read(now, zone), Ok(hours * HOUR), "{zone}");
    }
    assert_eq!(read("2027-01-15 04:30:00", "GMT-03:30"), Ok(0));
    assert_eq!(read("2027-01-15T08:00:00Z", "Asia/Shanghai"), Ok(0));
    assert_eq!(read(now, "Mars/Olympus"), Err("bad_time"));
    assert_eq!(read(now, "480"), Err("bad_time"));
}

const PROTO: &str = r#"syntax = "proto3"; package shop;
    message Event { string id = 1; string type = 2; fixed64 at = 3; string user = 4; bytes item = 5; }"#;

fn message(item: &[u8]) -> Vec<u8> {
    [b"\x0a\x01e\x12\x03tap\x19", &NOW.to_le_bytes()[..], b"\x22\x01u\x2a", &[item.len() as u8], item].concat()
}

fn descriptors() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let bytes = parse_file(PROTO, &[]).unwrap().parent_pool().encode_to_vec();
    std::fs::write(folder.path().join("v1.pb"), bytes).unwrap();
    folder
}

#[test]
fn a_message_can_be_embedded_as_base64_or_as_bytes() {
    let folder = descriptors();
    let keys = format!(
        "descriptors = '{}/v1.pb'\nembedded = {{ body = 'shop.Event' }}\n{}",
        folder.path().display(),
        FIELDS.replace("= '", "= 'body.")
    );
    let (mut pipeline, bytes) = (json_source(&keys), message(b"\xff\xff\xfe\xfb"));
    let standard = BASE64_STANDARD.encode(&bytes);
    let in_lines = format!("{}\n{}\n", &standard[..8], &standard[8..]);
    for body in [BASE64_URL_SAFE_NO_PAD.encode(&bytes), standard, in_lines] {
        assert_eq!(events(pipeline.read_json(&json!({ "body": body }))), ["tap e u fffffefb"]);
    }
    assert!(detail(&pipeline.read_json(&json!({ "body": "not base64!" }))).contains("base64"));

    let schema = r#"{"type": "record", "name": "Envelope", "fields": [{"name": "body", "type": "bytes"}]}"#;
    assert_eq!(events(source(&keys, &[schema]).read_one([frame(1), sized(message(b"a"))].concat())), ["tap e u a"]);
}

#[test]
fn bare_protobuf_takes_its_descriptors_from_a_file_or_by_a_header() {
    let folder = descriptors();
    let keys =
        format!("format = 'protobuf'\nmessage = 'shop.Event'\n{FIELDS}\ndescriptors = '{}", folder.path().display());
    assert_eq!(events(source(&format!("{keys}/v1.pb'"), &[]).read_one(message(b"a"))), ["tap e u a"]);

    let mut pipeline = source(&format!("{keys}'\nversion_header = 'schema'"), &[]);
    let mut read = |version: &str| pipeline.read(&with_header("schema", version.as_bytes(), &message(b"a"))).verdict();
    assert_eq!(
        [read("v1"), read("v2"), read("../v1"), read("")],
        ["kept", "unknown_schema", "not_framed", "not_framed"]
    );
    std::fs::copy(folder.path().join("v1.pb"), folder.path().join("v2.pb")).unwrap();
    assert_eq!(read("v2"), "kept");
}

#[test]
fn a_header_names_the_schema_even_when_the_value_looks_framed() {
    let fields = ["a", "b", "c", "d", "e"].map(|name| json!({ "name": name, "type": "int" }));
    let texts = ["id", "type", "at", "user"].map(|name| json!({ "name": name, "type": "string" }));
    let avro = json!({ "type": "record", "name": "Event", "fields": ([&fields[..], &texts].concat()) }).to_string();
    let mut pipeline = source(FIELDS, &[&avro, PROTO]);
    let body = [vec![0; 4], long(1), sized("e"), sized("tap"), sized(NOW.to_string()), sized("u")].concat();
    assert_eq!(events(pipeline.read_one([frame(2), vec![0], message(b"a")].concat())), ["tap e u a"]);
    let guid = |id: u128| [&[1][..], &id.to_be_bytes()].concat();
    for header in [guid(1), frame(1)] {
        assert_eq!(events(pipeline.read(&with_header(FRAME_HEADER, &header, &body))), ["tap e u -"]);
    }
    for header in [guid(2), [guid(2), vec![2, 0]].concat()] {
        assert_eq!(events(pipeline.read(&with_header(FRAME_HEADER, &header, &message(b"a")))), ["tap e u a"]);
    }
    assert_eq!(pipeline.read(&with_header(FRAME_HEADER, &[1, 2], &body)).verdict(), "not_framed");
}

#[test]
fn a_record_in_the_wrong_format_names_the_right_one() {
    assert!(detail(&source(FIELDS, &[]).read_one("{\"id\": 1}")).contains("format = \"json\""));
    assert!(detail(&json_source(FIELDS).read_one([frame(1), "{}".into()].concat())).contains("format = \"registry\""));
    assert!(detail(&json_source(FIELDS).read_one("{\"id\": 1,}")).contains("line 1 column 10"));
}

#[test]
fn a_pattern_takes_neither_named_topics_nor_the_pipelines_own() {
    let tables =
        format!("[[source]]\ntopics = '^.*s'\n{FIELDS}\n[[source]]\ntopics = ['orders', '^t']\n{FIELDS}\n{VIEW}");
    let plan = crate::pipeline::plan(&tables);
    let topics =
        ["clicks", "orders", "tap", "view", "test.status", "test.dead-letters", "test.features.user", "__offsets"];
    assert_eq!(topics.map(|topic| plan.source_of(topic)), [Some(0), Some(1), Some(1), None, None, None, None, None]);
}
