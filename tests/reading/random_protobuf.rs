//! Random Protobuf schemas and messages, and what prost-reflect reads in them.

use fastrand::Rng;
use prost::Message;
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage, Value};
use serde_json::Value as Tree;

use crate::trees::{any_integer, any_text, number, opaque, pick};

const KEYS: [&str; 12] = [
    "int32", "int64", "uint32", "uint64", "sint32", "sint64", "fixed32", "fixed64", "sfixed32", "sfixed64", "bool",
    "string",
];
const OTHERS: [&str; 10] = ["string", "string", "bytes", "float", "double", "Kind", "M0", "M1", "M2", "M0.Inner"];
const KNOWN: [&str; 7] = ["Timestamp", "StringValue", "UInt64Value", "DoubleValue", "BoolValue", "Struct", "ListValue"];

/// Its first message is `M0`.
pub fn any_file(random: &mut Rng) -> String {
    let is_proto2 = random.bool();
    let mut text = format!("syntax = \"proto{}\";\n", if is_proto2 { 2 } else { 3 });
    text.extend(["timestamp", "wrappers", "struct"].map(|name| format!("import \"google/protobuf/{name}.proto\";\n")));
    let any_type = |random: &mut Rng| match random.u8(..6) {
        0 => format!("google.protobuf.{}", pick(random, &KNOWN)),
        1 | 2 => pick(random, &KEYS).to_owned(),
        _ => pick(random, &OTHERS).to_owned(),
    };
    for message in 0..3 {
        text += &format!("message M{message} {{\n  message Inner {{ optional sint32 n = 1; }}\n");
        for index in 0..random.u32(..9) {
            let (kind, other) = (any_type(random), any_type(random));
            let (n, label) = (index * pick(random, &[2, 2_000]) + 1, if is_proto2 { "optional" } else { "" });
            text += &match random.u8(..12) {
                0 => format!("repeated {kind} f{n} = {n};\n"),
                1 => format!("repeated {} f{n} = {n} [packed = {}];\n", pick(random, &KEYS[..11]), random.bool()),
                2 => format!("map<string, {kind}> f{n} = {n};\n"),
                3 => format!("map<{}, {kind}> f{n} = {n};\n", pick(random, &KEYS)),
                4 => format!("oneof o{n} {{ {kind} f{n} = {n}; {other} g{n} = {}; }}\n", n + 1),
                5 => format!("optional {kind} f{n} = {n};\n"),
                6 if is_proto2 => {
                    let label = pick(random, &["optional", "repeated"]);
                    format!("{label} group G{n} = {n} {{ optional {kind} a = 1; optional group H = 2 {{}} }}\n")
                }
                7 if is_proto2 => {
                    let stated = [("sint64", "-7"), ("string", "\"web\""), ("Kind", "order"), ("double", "1.50")];
                    let (kind, default) = pick(random, &stated);
                    format!("optional {kind} f{n} = {n} [default = {default}];\n")
                }
                _ => format!("{label} {kind} f{n} = {n};\n"),
            };
        }
        text += "}\n";
    }
    text + "enum Kind { unset = 0; click = 1; order = 900; refund = -3; }\n"
}

/// Fields in any order, and a `oneof` set twice, as when messages are merged.
pub fn any_bytes(random: &mut Rng, descriptor: &MessageDescriptor) -> Vec<u8> {
    let mut parts = Vec::new();
    for field in descriptor.fields().chain(descriptor.fields()) {
        let mut part = DynamicMessage::new(descriptor.clone());
        if random.bool() {
            part.set_field(&field, any_field(random, &field, 3));
        }
        parts.push(part.encode_to_vec());
    }
    random.shuffle(&mut parts);
    parts.concat()
}

fn any_field(random: &mut Rng, field: &FieldDescriptor, depth: u32) -> Value {
    match field.kind() {
        // One entry, since prost-reflect writes several in no fixed order.
        Kind::Message(entry) if field.is_map() => {
            let key = match any_value(random, &entry.map_entry_key_field().kind(), 0).into_map_key().unwrap() {
                MapKey::String(_) => {
                    MapKey::String(pick(random, &["a", "f1", "a.f1", "a.a"][..if depth == 3 { 4 } else { 2 }]).into())
                }
                other => other,
            };
            Value::Map([(key, any_value(random, &entry.map_entry_value_field().kind(), depth))].into())
        }
        kind if field.is_list() => Value::List((0..random.u8(..4)).map(|_| any_value(random, &kind, depth)).collect()),
        kind => any_value(random, &kind, depth),
    }
}

fn any_value(random: &mut Rng, kind: &Kind, depth: u32) -> Value {
    let bits = any_integer(random);
    match kind {
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Value::I32(bits as i32),
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => Value::I64(bits),
        Kind::Uint32 | Kind::Fixed32 => Value::U32(bits as u32),
        Kind::Uint64 | Kind::Fixed64 => Value::U64(bits as u64),
        Kind::Bool => Value::Bool(random.bool()),
        Kind::Float => Value::F32(pick(random, &[0.0, 19.9, -3e30])),
        Kind::Double => Value::F64(f64::from(bits as i32) / 100.0),
        Kind::String => Value::String(any_text(random)),
        Kind::Bytes => Value::Bytes(bits.to_le_bytes()[..random.usize(..4)].to_vec().into()),
        Kind::Enum(_) => Value::EnumNumber(pick(random, &[0, 1, 900, -3, 77])),
        Kind::Message(descriptor) => {
            let mut message = DynamicMessage::new(descriptor.clone());
            if descriptor.name() == "Timestamp" {
                message.set_field_by_number(1, Value::I64(random.i64(1..1 << 33)));
                message.set_field_by_number(2, Value::I32(random.i32(1..1_000_000_000)));
                return Value::Message(message);
            }
            for field in descriptor.fields().filter(|_| depth > 0) {
                if random.u8(..3) > 0 {
                    message.set_field(&field, any_field(random, &field, depth - 1));
                }
            }
            Value::Message(message)
        }
    }
}

pub fn as_prost_reads(descriptor: &MessageDescriptor, bytes: &[u8]) -> Option<Tree> {
    DynamicMessage::decode(descriptor.clone(), bytes).ok().map(|message| message_tree(&message))
}

fn message_tree(message: &DynamicMessage) -> Tree {
    let descriptor = message.descriptor();
    let has_value = |field: &FieldDescriptor| {
        message.has_field(field) || !field.supports_presence() || field.field_descriptor_proto().default_value.is_some()
    };
    let present = descriptor.fields().filter(has_value);
    let mut fields = present.map(|field| (field.name().to_owned(), tree(&message.get_field(&field), &field.kind())));
    let part = |number| message.get_field_by_number(number).unwrap();
    match descriptor.full_name().strip_prefix("google.protobuf.") {
        Some("Timestamp") => {
            let time =
                i128::from(part(1).as_i64().unwrap()) * 1_000 + i128::from(part(2).as_i32().unwrap() / 1_000_000);
            i64::try_from(time).ok().map(|time| time.to_string()).into()
        }
        Some(_) => fields.find(|(name, _)| name != "null_value").map_or(Tree::Null, |(_, tree)| tree),
        None => fields.collect(),
    }
}

fn tree(value: &Value, kind: &Kind) -> Tree {
    match value {
        Value::Bool(truth) => truth.to_string().into(),
        Value::I32(count) => count.to_string().into(),
        Value::I64(count) => count.to_string().into(),
        Value::U32(count) => count.to_string().into(),
        Value::U64(count) => count.to_string().into(),
        Value::F32(single) => number(single.to_string().parse().unwrap()),
        Value::F64(double) => number(*double),
        Value::String(text) => text.as_str().into(),
        Value::Bytes(bytes) => opaque(bytes),
        Value::EnumNumber(choice) => {
            kind.as_enum().unwrap().get_value(*choice).map_or("UNKNOWN".into(), |choice| choice.name().into())
        }
        Value::Message(message) => message_tree(message),
        Value::List(items) => items.iter().map(|item| tree(item, kind)).collect(),
        Value::Map(entries) => {
            let values = kind.as_message().unwrap().map_entry_value_field().kind();
            let key = |key: &MapKey| tree(&key.clone().into(), kind).as_str().unwrap().to_owned();
            let sorted: std::collections::BTreeMap<_, _> = entries.iter().collect();
            sorted.into_iter().map(|(name, value)| (key(name), tree(value, &values))).collect()
        }
    }
}
