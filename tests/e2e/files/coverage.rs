//! The warnings of `backfill` about history and event types that the files lack.

use serde_json::json;

use super::{Desk, jsonl};
use crate::support::{DAY, HOUR, MINUTE, SECOND, traffic::event};

/// 2027-01-01T00:00:00Z.
const OLDEST_EVENT_TIME: i64 = 1_798_761_600_000;

/// Returns the fixture and the path of its events. The oldest event has a type that no feature reads.
fn create_window_fixture() -> (Desk, String) {
    let mut fixture = Desk::new();
    fixture.config.as_object_mut().unwrap().remove("sampling");
    fixture.config["view"][0]["feature"] = json!([
        { "name": "clicks", "aggregate": "count", "events": "item_click", "windows": ["5m", "1h"] },
        { "name": "share", "formula": "clicks_5m / clicks", "windows": "1h" },
        { "name": "percent", "formula": "100 * share", "windows": "1h" },
    ]);
    let click = |user| event("item_click", user, OLDEST_EVENT_TIME + MINUTE);
    let path = fixture.write("e.jsonl", jsonl(&[click("ann"), event("scroll", "cy", OLDEST_EVENT_TIME), click("bo")]));
    (fixture, path)
}

/// Runs `backfill` and returns the lines of stderr that contain `pattern`.
#[track_caller]
fn collect_warnings(fixture: &Desk, arguments: &[&str], pattern: &str) -> Vec<String> {
    let output = fixture.backfill(arguments, "out.jsonl");
    let warnings = output.stderr.lines().filter(|line| line.contains(pattern)).map(str::to_owned).collect();
    output.succeeded();
    warnings
}

fn format_window_warning(row_counts: &str, columns: &str, first_complete_time: &str) -> String {
    format!(
        "warning: in {row_counts} rows, the window of {columns} starts before the oldest event (2027-01-01T00:00:00Z), \
         so events may be missing: add older files, or use times from 2027-01-01T{first_complete_time}Z"
    )
}

const HOURLY_COLUMNS: &str = "`clicks_1h`, `share_1h`, `percent_1h`";

#[test]
fn snapshot_reports_windows_that_start_before_the_oldest_event() {
    let (fixture, events) = create_window_fixture();
    let collect_at = |offset: i64| {
        collect_warnings(&fixture, &[&events, "--at", &(OLDEST_EVENT_TIME + offset).to_string()], "oldest event")
    };
    assert_eq!(collect_at(HOUR - 1), [format_window_warning("2 of 2", HOURLY_COLUMNS, "01:00:00")]);
    assert_eq!(collect_at(HOUR), [""; 0]);
}

#[test]
fn labels_are_counted_per_window_after_the_delay() {
    let (fixture, events) = create_window_fixture();
    let labels = [("ann", 5 * MINUTE), ("unknown", 10 * MINUTE), ("bo", HOUR + SECOND), ("ann", 2 * HOUR)];
    let rows = labels.map(|(user, offset)| format!("{user},{}\n", OLDEST_EVENT_TIME + offset)).concat();
    let labels = fixture.write("labels.csv", format!("user_id,time\n{rows}"));
    let collect_with_options = |options: &[&str]| {
        collect_warnings(&fixture, &[&[&*events, "--labels", &labels], options].concat(), "oldest event")
    };
    assert_eq!(collect_with_options(&[]), [format_window_warning("2 of 4", HOURLY_COLUMNS, "01:00:00")]);
    assert_eq!(
        collect_with_options(&["--delay", "2s", "--threads", "3"]),
        [
            format_window_warning("3 of 4", HOURLY_COLUMNS, "01:00:02"),
            format_window_warning("1 of 4", "`clicks_5m`", "00:05:02")
        ]
    );
}

#[test]
fn only_event_types_that_never_occur_are_reported() {
    let mut fixture = Desk::new();
    fixture.config["sampling"]["item_exposure"] = 0.001.into();
    let event_types = ["item_clik", "item_click", "item_exposure", "order", "add_to_cart"];
    fixture.config["view"][0]["feature"] =
        json!([{ "name": "events", "aggregate": "count", "events": event_types, "windows": "1h" }]);
    let at = fixture.at;
    // Aliased, sampled out, expired, and later than `--at`. Separate files go to separate threads.
    let records =
        [("click_item", at - 1), ("item_exposure", at - 1), ("order", at - 30 * DAY), ("add_to_cart", at + HOUR)];
    for (event_type, time) in records {
        fixture.write(&format!("events/{event_type}.jsonl"), jsonl(&[event(event_type, "ann", time)]));
    }
    for part in ["0/2", "1/2"] {
        let arguments = [&fixture.path("events"), "--at", &at.to_string(), "--part", part, "--threads", "4"];
        assert_eq!(
            collect_warnings(&fixture, &arguments, "never occurs"),
            ["warning: event type `item_clik` in `events` never occurs in the files: did you mean `item_click`?"]
        );
    }
}
