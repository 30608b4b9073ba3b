//! CSV columns whose values end in `.0`: version strings, or integers that pandas exported as floats.

use serde_json::{Value, json};

use super::Desk;
use crate::support::worker::Ended;

/// Creates a fixture with the fields `version` and `item_id`, and one feature whose column is `result_1h`.
fn create_fixture(mut feature: Value) -> Desk {
    let mut fixture = Desk::new();
    feature["name"] = "result".into();
    feature["windows"] = "1h".into();
    fixture.config.as_object_mut().unwrap().remove("sampling");
    fixture.config["source"][0]["fields"]["version"] = "version".into();
    fixture.config["view"][0]["feature"] = json!([feature]);
    fixture
}

/// Runs `backfill` on one event of the user `ann` per element of `cells`, which is raw CSV for `column`.
fn run_backfill(fixture: &Desk, column: &str, cells: &[&str], options: &[&str]) -> Ended {
    let format_row = |(index, cell)| format!("e{index},order,{},ann,{cell}\n", fixture.at - 10_000 + index as i64);
    let rows: String = cells.iter().enumerate().map(format_row).collect();
    let path = fixture.write("events.csv", format!("event_id,event_type,server_time,user_id,{column}\n{rows}"));
    fixture.at_the_end(&[&[path.as_str()], options].concat())
}

#[track_caller]
fn compute_result(fixture: &Desk, column: &str, cells: &[&str], options: &[&str]) -> Value {
    fixture.rows(run_backfill(fixture, column, cells, options))[0]["result_1h"].take()
}

fn create_last_value_fixture(field: &str) -> Desk {
    create_fixture(json!({ "aggregate": "last", "value": field }))
}

#[test]
fn literal_in_filter_selects_column_type() {
    let (quoted, unquoted) = (["\"2.0\"", "\"2.0\"", "\"3.0\""], ["2.0", "2.0", "3.0"]);
    for (filter, cells, expected_count) in [
        ("version = '2.0'", quoted, 2),
        ("version <> '2'", quoted, 3),
        ("version = '2.0'", unquoted, 2),
        ("LOWER(version) IN ('3.0', '3.1')", unquoted, 1),
        ("version LIKE '2.%'", unquoted, 2),
        ("version = '2'", unquoted, 2),
        ("version = 2", unquoted, 2),
        ("version", ["1.0", "0.0", ""], 1),
    ] {
        let fixture = create_fixture(json!({ "aggregate": "count", "where": filter }));
        assert_eq!(compute_result(&fixture, "version", &cells, &[]), expected_count, "{filter} on {cells:?}");
    }
    let fixture = create_fixture(json!({ "aggregate": "count", "where": "version IN ('2', '3.0')" }));
    run_backfill(&fixture, "version", &unquoted, &[]).refused(&["column `version`", "--text-columns version"]);
}

#[test]
fn ambiguous_column_requires_an_option() {
    let fixture = create_last_value_fixture("version");
    run_backfill(&fixture, "version", &["2.0"], &[]).refused(&["events.csv", "`version`", "`2.0`", "--text-columns"]);
    assert_eq!(compute_result(&fixture, "version", &["2.0"], &["--text-columns", "version"]), "2.0");
    assert_eq!(compute_result(&fixture, "version", &["2.0"], &["--integer-columns", "version"]), "2");
    assert_eq!(compute_result(&fixture, "version", &["\"2.0\""], &[]), "2.0");
    run_backfill(&fixture, "version", &["2.0"], &["--text-columns", "version", "--integer-columns", "version"])
        .refused(&["in both"]);
}

#[test]
fn pandas_ids_are_read_as_integers_with_a_warning() {
    for (column, cells) in [("item_id", &["42.0"][..]), ("version", &["", "42.0"])] {
        let fixture = create_last_value_fixture(column);
        let output = run_backfill(&fixture, column, cells, &[]);
        assert!(output.stderr.contains(&format!("warning: column `{column}`")), "{}", output.stderr);
        assert_eq!(fixture.rows(output)[0]["result_1h"], "42");
    }
}

#[test]
fn quotes_do_not_imply_text_when_every_value_is_quoted() {
    let fixture = create_last_value_fixture("version");
    let text = format!(
        "event_id,event_type,server_time,user_id,version\n\"e\",\"order\",\"{}\",\"42.0\",\"2.0\"\n",
        fixture.at - 1
    );
    let path = fixture.write("events.csv", text);
    fixture.at_the_end(&[&path]).refused(&["column `version`"]);
    let rows = fixture.rows(fixture.at_the_end(&[&path, "--text-columns", "version"]));
    assert_eq!(rows, [json!({ "user_id": "42", "result_1h": "2.0" })]);
}

#[test]
fn cell_that_contradicts_the_sample_is_a_bad_row() {
    let fixture = create_last_value_fixture("item_id");
    for (sampled_cell, last_cell) in [("2.0", "2.1"), ("", "2.0")] {
        let cells = [vec![sampled_cell; 1_000], vec![last_cell]].concat();
        run_backfill(&fixture, "item_id", &cells, &[]).refused(&["line 1002", "`item_id`", "--text-columns item_id"]);
        assert_eq!(compute_result(&fixture, "item_id", &cells, &["--text-columns", "item_id"]), last_cell);
    }
}

#[test]
fn label_keys_follow_the_same_rules_as_event_keys() {
    let fixture = create_fixture(json!({ "aggregate": "count" }));
    let rows = format!("a,order,{0},42\nb,order,{0},42.0\nc,order,{0},42.0\n", fixture.at - 1);
    let events = fixture.write("events.csv", format!("event_id,event_type,server_time,user_id\n{rows}"));
    for (key, options, expected_count) in
        [("42.0", &[][..], 1), ("\"42.0\"", &[], 2), ("42.0", &["--text-columns", "user_id"], 2)]
    {
        let labels = fixture.write("labels.csv", format!("user_id,time\n{key},{}\n", fixture.at));
        let output = fixture.backfill(&[&[&*events, "--labels", &labels], options].concat(), "out.jsonl");
        assert_eq!(fixture.rows(output)[0]["result_1h"], expected_count, "{key} with {options:?}");
    }
}

#[test]
fn cell_split_by_the_read_buffer_is_not_sampled() {
    let fixture = create_last_value_fixture("item_id");
    let header = "event_id,event_type,server_time,user_id,padding,item_id\n";
    let format_row = |event_id, padding: &str| format!("{event_id},order,{},ann,{padding},42.0\n", fixture.at - 1);
    // The first 1 MiB read ends after `42.` in the second row.
    let padding = "x".repeat((1 << 20) + "0\n".len() - header.len() - 2 * format_row("a", "").len());
    let path = fixture.write("events.csv", [header, &format_row("a", &padding), &format_row("b", "")].concat());
    assert_eq!(fixture.rows(fixture.at_the_end(&[&path]))[0]["result_1h"], "42");
}
