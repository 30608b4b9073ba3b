//! Cells as Feast's Protobuf message `Value`, and times as `Timestamp`.

use serde_json::Value as Json;

use crate::feature::{Cell, Datum};
use crate::time::{Millis, SECOND};
use crate::wire::{Input, Malformed, Output};

const VARINT: u64 = 0;
const FIXED64: u64 = 1;
const DELIMITED: u64 = 2;

const STRING: u64 = 2 << 3 | DELIMITED;
const INT64: u64 = 4 << 3 | VARINT;
const DOUBLE: u64 = 5 << 3 | FIXED64;
const STRING_LIST: u64 = 12 << 3 | DELIMITED;
const MAP: u64 = 20 << 3 | DELIMITED;
/// An element of a list, an entry of a map, or an entry's name.
const ITEM: u64 = 1 << 3 | DELIMITED;
const ENTRY_VALUE: u64 = 2 << 3 | DELIMITED;
const SECONDS: u64 = 1 << 3 | VARINT;
const NANOSECONDS: u64 = 2 << 3 | VARINT;

/// An absent cell is the empty message, which Feast reads as null.
pub fn put(out: &mut Vec<u8>, datum: Datum<'_>) {
    match datum.cell {
        Cell::Absent => {}
        Cell::Integer(number) => put_varint(out, INT64, number),
        Cell::Number(number) => {
            out.put_unsigned(DOUBLE);
            out.extend_from_slice(&number.to_le_bytes());
        }
        Cell::Text(..) => put_string(out, STRING, datum),
        Cell::List(..) => put_message(out, STRING_LIST, |out| datum.elements().for_each(|e| put_string(out, ITEM, e))),
        Cell::Map(..) => put_message(out, MAP, |out| {
            for (name, value) in datum.entries() {
                put_message(out, ITEM, |out| {
                    put_string(out, ITEM, name);
                    put_message(out, ENTRY_VALUE, |out| put(out, value));
                });
            }
        }),
    }
}

pub fn put_time(out: &mut Vec<u8>, time: Millis) {
    put_varint(out, SECONDS, time.div_euclid(SECOND));
    put_varint(out, NANOSECONDS, time.rem_euclid(SECOND) * 1_000_000);
}

fn put_varint(out: &mut Vec<u8>, tag: u64, number: i64) {
    out.put_unsigned(tag);
    out.put_unsigned(number as u64);
}

fn put_string(out: &mut Vec<u8>, tag: u64, text: Datum<'_>) {
    out.put_unsigned(tag);
    out.put_bytes(text.string().as_bytes());
}

fn put_message(out: &mut Vec<u8>, tag: u64, body: impl FnOnce(&mut Vec<u8>)) {
    out.put_unsigned(tag);
    let start = out.len();
    body(out);
    // The length is known only now, and belongs in front.
    let end = out.len();
    out.put_unsigned((end - start) as u64);
    let digits = out.len() - end;
    out[start..].rotate_right(digits);
}

/// Reads what [`put`] writes.
pub fn read(bytes: &[u8]) -> Result<Json, Malformed> {
    read_within(bytes, false)
}

fn read_within(bytes: &[u8], is_in_map: bool) -> Result<Json, Malformed> {
    let mut input = Input(bytes);
    if input.is_empty() {
        return Ok(Json::Null);
    }
    Ok(match input.unsigned()? {
        INT64 => (input.unsigned()? as i64).into(),
        DOUBLE => f64::from_le_bytes(input.array()?).into(),
        STRING => input.string()?.into(),
        STRING_LIST => Json::Array(items(input.bytes()?, |item| Ok(item.string()?.into()))?),
        MAP if !is_in_map => Json::Object(items(input.bytes()?, |item| {
            let mut entry = Input(item.bytes()?);
            let name = field(&mut entry, ITEM)?.string()?.to_owned();
            Ok((name, read_within(field(&mut entry, ENTRY_VALUE)?.bytes()?, true)?))
        })?),
        _ => return Err(Malformed::Choice),
    })
}

pub fn read_time(bytes: &[u8]) -> Result<Millis, Malformed> {
    let mut input = Input(bytes);
    let seconds = field(&mut input, SECONDS)?.unsigned()? as Millis;
    let nanoseconds = field(&mut input, NANOSECONDS).and_then(Input::unsigned).unwrap_or(0);
    Ok(seconds.saturating_mul(SECOND).saturating_add((nanoseconds / 1_000_000) as Millis))
}

fn field<'i, 'a>(input: &'i mut Input<'a>, tag: u64) -> Result<&'i mut Input<'a>, Malformed> {
    if input.unsigned()? == tag { Ok(input) } else { Err(Malformed::Choice) }
}

fn items<T, All: FromIterator<T>>(
    bytes: &[u8],
    item: impl Fn(&mut Input<'_>) -> Result<T, Malformed>,
) -> Result<All, Malformed> {
    let mut input = Input(bytes);
    std::iter::from_fn(|| (!input.is_empty()).then(|| item(field(&mut input, ITEM)?))).collect()
}
