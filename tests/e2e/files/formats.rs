//! Each format gives the oracle's rows.

use std::{io::Write, sync::Arc};

use apache_avro::{Codec, Schema, types::Value as Avro};
use arrow_array::{
    ArrayRef, Decimal128Array, Int32Array, ListArray, RecordBatch, StringArray, StructArray, TimestampMicrosecondArray,
    builder::{MapBuilder, StringBuilder},
};
use arrow_buffer::OffsetBuffer;
use arrow_schema::Field;
use parquet::{arrow::ArrowWriter, file::properties::WriterProperties};
use serde_json::json;

use super::{Desk, csv, jsonl, table};
use crate::support::traffic::{Record, event, schema};

pub fn avro(records: &[Record], codec: &str) -> Vec<u8> {
    let (schema, codec): (_, Codec) = (Schema::parse_str(&schema().to_string()).unwrap(), codec.parse().unwrap());
    let mut writer = apache_avro::Writer::with_codec(&schema, Vec::new(), codec).unwrap();
    records.iter().for_each(|record| _ = writer.append_value(Avro::Record(record.fields())).unwrap());
    writer.into_inner().unwrap()
}

pub fn parquet_of(columns: Vec<(&str, ArrayRef)>) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(5_000)).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

pub fn texts<T: AsRef<str>>(texts: impl IntoIterator<Item = T>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(texts))
}

pub fn parquet(records: &[Record]) -> Vec<u8> {
    let mut extra = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
    for record in records {
        for (name, text) in &record.extra {
            extra.keys().append_value(name);
            extra.values().append_value(text);
        }
        extra.append(true).unwrap();
    }
    let column = |text: fn(&Record) -> &str| texts(records.iter().map(text));
    let users: StringArray = records.iter().map(|record| Some(&record.user).filter(|user| !user.is_empty())).collect();
    let times = TimestampMicrosecondArray::from_iter_values(records.iter().map(|record| record.time * 1_000 + 999));
    parquet_of(vec![
        ("page_id", column(|record| record.page)),
        ("extra", Arc::new(extra.finish())),
        ("event_id", column(|record| &record.id)),
        ("event_type", column(|record| record.kind)),
        ("server_time", Arc::new(times.with_timezone("+08:00"))),
        ("user_id", Arc::new(users)),
        ("device_id", column(|record| &record.device)),
        ("item_id", column(|record| &record.item)),
    ])
}

pub fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_format_and_compression_in_many_pieces() {
    let (desk, records) = Desk::with_traffic(16_000);
    let (first, second) = records.split_at(7_000);
    let files = [
        ("e.jsonl", jsonl(&records).into_bytes()),
        ("e.csv", csv(&records).into_bytes()),
        ("e.tsv", table(&records, csv::WriterBuilder::new().delimiter(b'\t')).into_bytes()),
        ("joined.csv.gz", [gzip(&csv(first)), gzip(&csv(second))].concat()),
        ("e.ndjson.zst", zstd::encode_all(jsonl(&records).as_bytes(), 1).unwrap()),
        ("e.snappy.parquet", parquet(&records)),
        ("null.avro", avro(&records, "null")),
        ("deflate.avro", avro(&records, "deflate")),
        ("snappy.avro", avro(&records, "snappy")),
        ("zstandard.AVRO", avro(&records, "zstandard")),
    ];
    for (name, content) in files {
        desk.expect(&[&desk.write(name, content), "--threads", "3"], &records);
    }
}

#[test]
fn a_folder_of_mixed_files_with_columns_in_its_names() {
    let (desk, records) = Desk::with_traffic(2_000);
    let (orders, others): (Vec<_>, Vec<_>) = records.iter().cloned().partition(|record| record.kind == "order");
    desk.write("lake/day=1/event_type=order/part-0.jsonl", jsonl(&orders).replace(r#""event_type":"order","#, ""));
    desk.write("lake/a.parquet", parquet(&others[..900]));
    desk.write("lake/deep/er/b.csv", csv(&others[800..]));
    for name in ["_SUCCESS", "_temporary/c.csv", ".a.parquet.crc", "README.md", "empty.csv"] {
        desk.write(&format!("lake/{name}"), if name == "empty.csv" { "" } else { "no data" });
    }
    desk.expect(&[&desk.path("lake")], &records);
    desk.write("lake/more.csv.bz2", "data");
    desk.at_the_end(&[&desk.path("lake")]).refused(&["more.csv.bz2", "format"]);
}

#[test]
fn lists_structs_decimals_and_local_times_in_parquet() {
    let mut desk = Desk { at: 1_800_000_000_000, ..Desk::new() };
    let items = StructArray::try_from(vec![
        ("unread", texts(["x", "y", "z"])),
        ("cents", Arc::new(Decimal128Array::from(vec![1_990, 5, 700]).with_precision_and_scale(9, 2).unwrap())),
    ]);
    let items = Arc::new(items.unwrap()) as ArrayRef;
    let field = Field::new_list_field(items.data_type().clone(), true).into();
    let buyer =
        StructArray::try_from(vec![("name", texts(["a", "b"])), ("id", Arc::new(Int32Array::from(vec![7, 8])))]);
    let local = (desk.at - 1 + 8 * 3_600_000) * 1_000;
    let file = parquet_of(vec![
        ("items", Arc::new(ListArray::new(field, OffsetBuffer::from_lengths([2, 1]), items, None))),
        ("buyer", Arc::new(buyer.unwrap())),
        ("note", texts([r#"{"id": "first"}"#, r#"{"id": "second"}"#])),
        ("at", Arc::new(TimestampMicrosecondArray::from(vec![local, local + 1_000]))),
    ]);
    let second = json!({
        "topics": ["orders"], "format": "json", "timezone": "+08:00",
        "fields": { "event_id": "note.id", "event_type": { "text": "checkout" }, "time": "at", "user_id": "buyer.id" },
        "emit": [{ "each": "items", "event_type": "order", "fields": { "price": "cents" } }],
    });
    desk.config["source"].as_array_mut().unwrap().push(second);
    let rows = desk.rows(desk.at_the_end(&[&desk.write("orders.parquet", file), "--source", "1"]));
    let rows: Vec<_> = rows.iter().map(|row| json!([row["user_id"], row["orders_24h"], row["spend_24h"]])).collect();
    assert_eq!(rows, [json!(["7", 2, 19.95])]);
    desk.at_the_end(&[&desk.path("orders.parquet"), "--source", "2"]).refused(&["no source 2"]);
}

#[test]
fn parts_share_the_keys() {
    let (desk, records) = Desk::with_traffic(3_000);
    let file = desk.write("e.csv", csv(&records));
    let parts = ["0/3", "1/3", "2/3"].map(|part| desk.rows(desk.at_the_end(&[&file, "--part", part])));
    assert!(parts.iter().all(|rows| rows.len() > 10));
    desk.expect_rows(&parts.concat(), &records, "three parts");
    desk.at_the_end(&[&file, "--part", "3/3"]).refused(&["from 0"]);
}

#[test]
fn excluded_keys_count_in_no_view_and_lose_their_labels() {
    let mut desk = Desk::new();
    let click = |user, item: &str| Record { item: item.into(), ..event("item_click", user, desk.at - 1) };
    let file =
        desk.write("e.csv", csv(&[click("ann", "bo"), click("bo", "hat"), click("cy", "hat"), click("a|b", "hat")]));
    let list = desk.write("erased.txt", "\u{feff} \"bo\", \r\n\r\na|b\r\n");
    let users =
        json!([{ "name": "users", "aggregate": "recent", "k": 5, "value": "user_id", "exact": true, "windows": "1h" }]);
    let views = desk.config["view"].as_array_mut().unwrap();
    views.push(json!({ "name": "pair", "key": ["user_id", "item_id"], "feature": users }));
    let sorted = |desk: &Desk, words: &[&str], columns: [&str; 2]| {
        let rows = desk.rows(desk.at_the_end(&[&[&file, "--exclude", &list], words].concat()));
        let mut rows: Vec<_> = rows.iter().map(|row| json!(columns.map(|name| &row[name])).to_string()).collect();
        rows.sort();
        rows
    };
    assert_eq!(sorted(&desk, &["--view", "pair"], ["user_id", "item_id"]), [r#"["ann","bo"]"#, r#"["cy","hat"]"#]);

    for (name, table) in
        [("erased.csv", "bo,2026\n"), ("bare.txt", "bo,2026\n"), ("table.txt", "User_ID;when\nbo;2026\n")]
    {
        desk.at_the_end(&[&file, "--exclude", &desk.write(name, table)]).refused(&[name, "line 1", "several columns"]);
    }

    let labels = desk.write("labels.csv", format!("user_id,time\nbo,{0}\ncy,{0}\n", desk.at));
    let rows = desk.rows(desk.backfill(&[&file, "--labels", &labels, "--exclude", &list], "out.jsonl"));
    assert_eq!(rows.iter().map(|row| &row["user_id"]).collect::<Vec<_>>(), ["cy"]);

    desk.config["view"].as_array_mut().unwrap().push(json!({ "name": "item", "key": "item_id", "feature": users }));
    desk.at_the_end(&[&file, "--exclude", &list]).refused(&["--exclude-view"]);
    let items = sorted(&desk, &["--view", "item", "--exclude-view", "user"], ["item_id", "users_1h"]);
    assert_eq!(items, [r#"["bo",["ann"]]"#, r#"["hat",["cy"]]"#]);
    desk.at_the_end(&[&file, "--exclude", "lost.txt", "--exclude-view", "user"]).refused(&["lost.txt"]);
}

#[test]
fn key_list_line_excludes_exactly_one_key() {
    let fixture = Desk::new();
    let records = ["ann", "ann;", " ann", "\"ann\"", "bo"].map(|user| event("item_click", user, fixture.at - 1));
    let events = fixture.write("e.jsonl", jsonl(&records));
    let text = "\u{feff}user_id\r\n\"ann;\"\r\n\r\n\" ann\"\r\n\"\"\"ann\"\"\"\r\n bo \r\n";
    for encoded in [text.as_bytes().to_vec(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        let output = fixture.at_the_end(&[&events, "--exclude", &fixture.write("keys.csv", encoded)]);
        assert!(output.stderr.contains("keys.csv, line 1: skipped as a header"), "{}", output.stderr);
        assert_eq!(fixture.rows(output).iter().map(|row| &row["user_id"]).collect::<Vec<_>>(), ["ann"]);
    }
    let output = fixture.at_the_end(&[&events, "--exclude", &fixture.write("keys.csv", "bo\nann;\n")]);
    output.refused(&["keys.csv, line 2", "ends with a separator", "double quotes"]);
}

#[test]
fn a_field_that_no_event_fills_is_named() {
    let desk = Desk::new();
    let events = jsonl(&[Record { time: desk.at - 1_000, ..crate::support::traffic::order("ann", "5") }]);
    let warned = |events: &str| desk.at_the_end(&[&desk.write("e.jsonl", events)]).stderr.contains("value for `price`");
    assert!(!warned(&events) && warned(&events.replace("price", "cost")));
}

#[test]
fn a_long_id_that_was_saved_as_a_float_keeps_its_digits() {
    let desk = Desk::new();
    let events = desk.write(
        "e.jsonl",
        jsonl(&[crate::support::traffic::click("9007199254740993")].map(|it| Record { time: desk.at - 1, ..it })),
    );
    let labels = desk.write("labels.csv", format!("user_id,time\n9007199254740993.0,{}\n", desk.at));
    let rows = desk.rows(desk.backfill(&[&events, "--labels", &labels], "out.jsonl"));
    assert_eq!(json!([rows[0]["user_id"], rows[0]["clicks_1h"]]), json!(["9007199254740993.0", 1]));
}
