//! What becomes of labels' own columns, and of types and texts in each output.

use std::{fs::File, sync::Arc};

use apache_avro::{Schema, types::Value as Avro};
use arrow_array::{Float32Array, TimestampMillisecondArray};
use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::{Value, json};

use super::{
    Desk, csv,
    formats::{parquet_of, texts},
};
use crate::support::traffic::{Record, event};

/// 2027-01-15T08:00:00Z.
const AT: i64 = 1_800_000_000_000;

/// A view with a feature of each type, and one click by each of these users on an item of the same name.
fn desk(users: &[&str]) -> (Desk, String) {
    let mut desk = Desk { at: AT, ..Desk::new() };
    desk.config.as_object_mut().unwrap().remove("sampling");
    desk.config["view"][0]["feature"] = json!([
        { "name": "n", "aggregate": "count", "windows": "1h" },
        { "name": "low", "aggregate": "min", "value": "-1.5", "windows": "1h" },
        { "name": "last", "aggregate": "last", "value": "item_id", "windows": "1h" },
        { "name": "list", "aggregate": "recent", "k": 2, "value": "item_id", "windows": "1h" },
        { "name": "map", "aggregate": "recent", "k": 2, "value": "item_id", "by": "page_id", "windows": "1h" },
    ]);
    let clicks = users.iter().map(|user| Record { item: user.to_string(), ..event("item_click", user, AT - 1) });
    let events = desk.write("e.csv", csv(&clicks.collect::<Vec<_>>()));
    (desk, events)
}

/// Each leaf's path and type, and each row as text.
fn read_parquet(path: &str) -> (Vec<String>, Vec<String>) {
    let reader = SerializedFileReader::new(File::open(path).unwrap()).unwrap();
    let leaves = reader.metadata().file_metadata().schema_descr().columns().iter();
    let leaves = leaves.map(|leaf| format!("{} {}", leaf.path().string(), leaf.physical_type())).collect();
    (leaves, reader.get_row_iter(None).unwrap().map(|row| row.unwrap().to_string()).collect())
}

#[test]
fn parquet_has_types_lists_and_maps() {
    let (desk, events) = desk(&["ann"]);
    let labels = desk.write("l.csv", format!("user_id,time,hit,share,zip\nann,{AT},True,1,007\nbo,{AT},,0.5,12\n"));
    desk.backfill(&[&events, "--labels", &labels], "out.parquet").succeeded();
    let (leaves, rows) = read_parquet(&desk.path("out.parquet"));
    let expected = "user_id BYTE_ARRAY, time INT64, hit BOOLEAN, share DOUBLE, zip BYTE_ARRAY, n_1h INT64, low_1h DOUBLE, \
        last_1h BYTE_ARRAY, list_1h.list.element BYTE_ARRAY, map_1h.key_value.key BYTE_ARRAY, \
        map_1h.key_value.value.list.element BYTE_ARRAY";
    assert_eq!(leaves.join(", "), expected);
    let expected = [
        r#"hit: true, share: 1.0, zip: "007", n_1h: 1, low_1h: -1.5E0, last_1h: "ann", list_1h: ["ann"], map_1h: {"feed" -> ["ann"]}}"#,
        r#"hit: null, share: 0.5, zip: "12", n_1h: 0, low_1h: null, last_1h: null, list_1h: [], map_1h: {}}"#,
    ];
    assert!(rows.len() == 2 && rows.iter().zip(expected).all(|(row, end)| row.ends_with(end)), "{rows:#?}");

    desk.backfill(&[&events, "--labels", &desk.write("none.csv", "user_id,time\n")], "out.parquet").succeeded();
    let (leaves, rows) = read_parquet(&desk.path("out.parquet"));
    assert_eq!((leaves.len(), rows.len()), (8, 0));
}

#[test]
fn labels_keep_their_own_columns_in_every_format() {
    let (desk, events) = desk(&["ann"]);
    let first_row = |name: &str, content: &[u8]| {
        desk.backfill(&[&events, "--labels", &desk.write(name, content)], "out.jsonl").succeeded();
        desk.read("out.jsonl").split_once(r#","n_1h":1,"#).unwrap().0.to_owned() + "}"
    };
    // The fraction is one that a quick parser gets wrong.
    let line = format!(r#"{{"y":[0.21291890726713458],"time":{AT},"user_id":"ann","more":{{"a":null}}}}"#);
    assert_eq!(first_row("l.jsonl", line.as_bytes()), line);
    let python = line.replace(r#"{"a":null}"#, r#"["NaN",NaN,-Infinity]"#);
    assert_eq!(first_row("l.jsonl", python.as_bytes()), python.replace("NaN,-Infinity", "null,null"));

    let file = parquet_of(vec![
        ("user_id", texts(["ann"])),
        ("time", Arc::new(TimestampMillisecondArray::from(vec![AT]).with_timezone("+00:00"))),
        ("y", Arc::new(Float32Array::from(vec![0.1]))),
    ]);
    assert_eq!(first_row("l.parquet", &file), r#"{"user_id":"ann","time":"2027-01-15T08:00:00Z","y":0.1}"#);
    desk.backfill(&[&events, "--labels", &desk.path("l.parquet")], "out.parquet").succeeded();
    let [(_, given), (leaves, written)] = ["l.parquet", "out.parquet"].map(|name| read_parquet(&desk.path(name)));
    assert!(leaves[2] == "y FLOAT" && written[0].starts_with(given[0].trim_end_matches('}')), "{written:?}");

    let fields = json!([{ "name": "user_id", "type": "string" }, { "name": "time", "type": "long" }]);
    let schema =
        Schema::parse_str(&json!({ "type": "record", "name": "Label", "fields": fields }).to_string()).unwrap();
    let mut writer = apache_avro::Writer::new(&schema, Vec::new()).unwrap();
    writer.append_value(Avro::Record(vec![("user_id".into(), "ann".into()), ("time".into(), AT.into())])).unwrap();
    assert_eq!(first_row("l.avro", &writer.into_inner().unwrap()), format!(r#"{{"user_id":"ann","time":{AT}}}"#));
}

#[test]
fn many_labels_stay_in_order_through_spills_parts_and_bad_rows() {
    let (desk, events) = desk(&["u1", "u2"]);
    let line =
        |n: i64| format!("{n},u{},{}\n", n % 7, if n == 9_000 { "soon".into() } else { (AT - n % 2).to_string() });
    let labels = desk.write("l.csv", "n,user_id,time\n".to_owned() + &(0..20_000).map(line).collect::<String>());
    let words = [&events, "--labels", &labels, "--memory", "1MiB", "--threads", "3"];
    desk.backfill(&words, "out.jsonl").refused(&["l.csv, line 9002", "`soon`"]);
    let mut numbers = Vec::new();
    for part in ["0/2", "1/2"] {
        let rows = desk.rows(desk.backfill(&[&words[..], &["--skip-bad", "--part", part]].concat(), "out.jsonl"));
        let number = |row: &Value| row["n"].as_i64().unwrap();
        assert!(!rows.is_empty() && rows.is_sorted_by_key(number));
        for row in &rows {
            assert_eq!(row["n_1h"], i64::from([1, 2].contains(&(number(row) % 7)) && number(row) % 2 == 0), "{row}");
        }
        numbers.extend(rows.iter().map(number));
    }
    numbers.sort();
    assert!(numbers.into_iter().eq((0..20_000).filter(|n| *n != 9_000)));
}

#[test]
fn labels_that_do_not_fit_are_refused() {
    let (desk, events) = desk(&["ann"]);
    for (name, text, naming) in [
        ("l.csv", "user_id,when\nann,1\n", "no column `time`"),
        ("l.csv", "user_id,time,n_1h\nann,1,0\n", "two columns called `n_1h`"),
        ("l.csv", "user_id,time\nann,-5\n", "1970"),
        ("l.jsonl", r#"{"user": "ann", "time": 1}"#, "`user_id` has no value"),
    ] {
        desk.backfill(&[&events, "--labels", &desk.write(name, text)], "out.csv").refused(&[naming]);
    }
}

#[test]
fn csv_keeps_text_from_being_a_formula_and_numbers_as_they_are() {
    let given = ["=1+1", "@SUM(A1)", "+49", "-2+3", "'=1", "-15", "'tis", "a,\"b\"\nc"];
    let safe = ["'=1+1", "'@SUM(A1)", "'+49", "'-2+3", "''=1", "-15", "'tis", "a,\"b\"\nc"];
    let (desk, events) = desk(&given);
    let labels = given.map(|user| json!({ "user_id": user, "time": AT, "=y": -0.5 }).to_string()).join("\n");
    desk.backfill(&[&events, "--labels", &desk.write("l.jsonl", labels)], "out.csv").succeeded();
    let mut reader = csv::Reader::from_path(desk.path("out.csv")).unwrap();
    assert_eq!(&reader.headers().unwrap()[2], "'=y");
    let rows: Vec<_> = reader.records().map(Result::unwrap).collect();
    assert_eq!(rows.len(), given.len());
    for ((row, given), safe) in rows.iter().zip(given).zip(safe) {
        let (list, map) = (json!([given]).to_string(), json!({ "feed": [given] }).to_string());
        assert_eq!(*row, vec![safe, &AT.to_string(), "-0.5", "1", "-1.5", safe, &list, &map]);
    }
}
