//! A schema in any language, then a zero byte, then a record of it.
#![no_main]

use freshet::decode::protobuf::parse_file;
use freshet::decode::{Schema, SchemaId, json_schema};
use freshet::ingest::FieldMap;
use freshet_fuzz::{PLAN, Registry};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    SchemaId::from_header(bytes);
    let (text, body) = bytes.split_at(bytes.iter().position(|byte| *byte == 0).unwrap_or(bytes.len()));
    let Ok(text) = str::from_utf8(text) else { return };
    drop(json_schema::declared(text, &[("a", text)], &FieldMap::new(&PLAN, 0).want(None).unwrap()));
    let schema = Schema::avro(text, &[]).or_else(|_| parse_file(text, &[]).map(Schema::ProtoFile));
    if let Some(registry) = schema.ok().and_then(|schema| Registry::of(&schema)) {
        registry.read(body.get(1..).unwrap_or_default());
    }
});
