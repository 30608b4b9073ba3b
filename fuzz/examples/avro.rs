#![no_main]

use std::sync::LazyLock;

use freshet::decode::Schema;
use freshet_fuzz::Registry;

const SCHEMA: &str = r#"{"type": "record", "name": "Event", "fields": [
  {"name": "a", "type": ["null", "string", "double", "float", "boolean", {"type": "int", "logicalType": "date"}]},
  {"name": "d", "aliases": ["b"], "type": ["null",
    {"type": "bytes", "logicalType": "big-decimal"},
    {"type": "fixed", "name": "Money", "size": 3, "logicalType": "decimal", "precision": 6, "scale": 2},
    {"type": "enum", "name": "Kind", "symbols": ["click", "line"]}]},
  {"name": "t", "type": ["null", "string", {"type": "long", "logicalType": "local-timestamp-micros"}]},
  {"name": "m", "type": {"type": "map", "values": ["string", "Event"]}},
  {"name": "l", "type": {"type": "array", "items": ["null", "long", "Event"]}},
  {"name": "p", "type": {"type": "array", "items": "null"}},
  {"name": "s", "aliases": ["e", "z"], "type": "bytes"},
  {"name": "r", "type": ["null", "Event"]}
]}"#;

static REGISTRY: LazyLock<Registry> = LazyLock::new(|| Registry::of(&Schema::avro(SCHEMA, &[]).unwrap()).unwrap());

libfuzzer_sys::fuzz_target!(|body: &[u8]| drop(REGISTRY.read(body)));
