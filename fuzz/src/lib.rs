//! A source of every shape, for the targets to feed.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use freshet::config::{self, Descriptors, Plan};
use freshet::decode::protobuf::parse_file;
use freshet::decode::{Decoder, Schema, SchemaId};
use freshet::ingest::{Bounds, FieldMap, Reader};
use freshet::journal::Blocks;
use freshet::port::{Lookup, OwnedRecord, Schemas};

pub const NOW: i64 = 1_800_000_000_000;

/// Ends inside `[[source]]`. Its paths are short and have last resorts, so that a fuzzer soon gets past the checks.
pub const CONFIG: &str = r#"
name = "fuzz"
shards = 1
kafka.brokers = "localhost:1"
registry.url = "http://localhost:1"
sink = [{ type = "redis", url = "redis://localhost:1" }]

[[view]]
name = "user"
key = "user"
feature = [
  { name = "events", aggregate = "count", windows = "1h" },
  { name = "spend", aggregate = "sum", value = "item", events = "line", where = "item > 0", windows = "1h" },
  { name = "items", aggregate = "recent", value = "item", k = 3, windows = "1h" },
]

[[source]]
topics = "events"
timezone = { path = "z" }
fields.event_id = [{ join = ["a", "b"] }, { text = "id" }]
fields.event_type = ["k", { text = "click" }]
fields.time = ["t", "$kafka.timestamp"]
fields.user = ["m.a", "r.r.a", "s.a.b", "e.m.a", "e.r.k", { text = "user" }]
fields.item = ["d", "f", "x", "w.a"]
emit = [
  { each = "l", event_type = "line", fields.item = [".", "a", "m.a.b", "$record.a"] },
  { each = "s.l", event_type = "line", fields.item = "." },
  { each = "p", event_type = "line", fields.item = "." },
]
"#;

pub const PROTO: &str = r#"syntax = "proto2";
import "google/protobuf/struct.proto"; import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";
message Event {
  enum Kind { click = 0; line = 1; }
  oneof id { string a = 1; Event r = 2; }
  optional uint64 b = 3 [default = 7];
  optional Kind k = 4;
  optional google.protobuf.Timestamp t = 5;
  map<string, string> m = 6;
  optional string s = 7;
  optional bytes e = 8;
  repeated group L = 9 { optional sint32 a = 1; map<int32, Event> m = 2; }
  repeated float p = 10;
  optional google.protobuf.DoubleValue d = 11;
  optional google.protobuf.Struct w = 12;
}"#;

pub static PLAN: LazyLock<Arc<Plan>> = LazyLock::new(|| {
    let mut plan = config::parse(CONFIG, Path::new("fuzz.toml"), &|_| None).unwrap();
    plan.sources[0].descriptors = Some(Descriptors::File(parse_file(PROTO, &[]).unwrap().parent_pool().clone()));
    plan.sources[0].embedded.insert("e".into(), "Event".into());
    Arc::new(plan)
});

/// A registry in which every id is this schema's.
#[derive(Clone)]
pub struct Registry(Arc<Decoder>);

impl Schemas for Registry {
    fn decoder(&mut self, _: usize, _: &SchemaId) -> Lookup {
        Lookup::Ready(Arc::clone(&self.0))
    }
}

impl Registry {
    pub fn of(schema: &Schema) -> Option<Self> {
        FieldMap::new(&PLAN, 0).decoder(schema).ok().map(|decoder| Self(decoder.into()))
    }

    /// The journal's records for one source record, or `None` if it is a dead letter.
    pub fn read(&self, body: &[u8]) -> Option<Vec<Vec<u8>>> {
        let value = Some([&freshet::decode::frame(1), body].concat());
        let records = [OwnedRecord { value, timestamp: Some(NOW), ..OwnedRecord::default() }];
        let (mut blocks, clock, mut is_dead) = (Blocks::new(&PLAN), Bounds { earliest: NOW, latest: NOW }, false);
        let tally = Reader::new(&PLAN, 0)
            .read("events", &records, clock, &mut self.clone(), &mut blocks, |_, _| is_dead = true);
        assert_eq!(tally.outcomes.iter().sum::<u64>(), 1);
        assert!(!is_dead || blocks.is_empty(), "a dead letter counts");
        blocks.cut_all();
        (!is_dead).then(|| blocks.take().map(|(_, record)| record).collect())
    }
}
