//! A view's rows as Avro.

use serde_json::{Value as Json, json};

use crate::feature::{Cell, CellType, Datum, Plain, View};
use crate::time::Millis;
use crate::wire::Output;

pub fn subject(topic: &str) -> String {
    format!("{topic}-value")
}

/// Every feature may be null, and is so by default: then adding or removing one is compatible in both directions.
pub fn schema(view: &View) -> String {
    let plain = |plain| match plain {
        Plain::Integer => json!("long"),
        Plain::Number => json!("double"),
        Plain::Text => json!("string"),
        Plain::List => json!({ "type": "array", "items": "string" }),
    };
    let features = view.cell_names().zip(view.cell_types()).map(|(name, cell_type)| {
        let present = match cell_type {
            CellType::Plain(value) => plain(value),
            CellType::Map(value) => json!({ "type": "map", "values": plain(value) }),
        };
        json!({ "name": name, "type": ["null", present], "default": null })
    });
    let as_of = json!({ "name": "_as_of", "type": { "type": "long", "logicalType": "timestamp-millis" } });
    let fields: Json = std::iter::once(as_of).chain(features).collect();
    json!({ "type": "record", "name": "Row", "namespace": format!("freshet.{}", view.name), "fields": fields })
        .to_string()
}

/// Replaces `out` with the row, in the registry's frame.
pub fn frame<'a>(out: &mut Vec<u8>, schema_id: u32, as_of: Millis, row: impl Iterator<Item = Datum<'a>>) {
    out.clear();
    out.push(0);
    out.extend_from_slice(&schema_id.to_be_bytes());
    out.put_signed(as_of);
    for datum in row {
        out.put_signed((datum.cell != Cell::Absent).into());
        put(out, datum);
    }
}

fn put(out: &mut Vec<u8>, datum: Datum<'_>) {
    match datum.cell {
        Cell::Absent => {}
        Cell::Integer(number) => out.put_signed(number),
        Cell::Number(number) => out.extend_from_slice(&number.to_le_bytes()),
        Cell::Text(..) => {
            let text = datum.string();
            out.put_signed(text.len() as i64);
            out.extend_from_slice(text.as_bytes());
        }
        Cell::List(..) => put_blocks(out, datum.elements(), put),
        Cell::Map(..) => put_blocks(out, datum.entries(), |out, (name, value)| {
            put(out, name);
            put(out, value);
        }),
    }
}

fn put_blocks<T>(out: &mut Vec<u8>, items: impl ExactSizeIterator<Item = T>, put: impl Fn(&mut Vec<u8>, T)) {
    if items.len() > 0 {
        out.put_signed(items.len() as i64);
        items.for_each(|item| put(out, item));
    }
    out.put_signed(0);
}
