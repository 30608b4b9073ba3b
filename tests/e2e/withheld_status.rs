//! Withheld columns in `freshet lag` and the monitor, from status reports that the tests write.

use anyhow::ensure;
use freshet::{
    journal::{GapCause, WithheldColumns},
    lag::{
        Stage, Tracker,
        report::{self, LoopReport, Report},
    },
};
use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};

use crate::{
    lag::monitor,
    support::{eventually, jobs::SHOP, pipeline::Pipeline},
};

/// 2100-01-01T00:00:00Z.
const UNTIL_MS: i64 = 4_102_444_800_000;
const METRIC: &str = "freshet_withheld_until_seconds";

pub fn make_entry(columns: &[&str], cause: GapCause) -> WithheldColumns {
    let columns = columns.iter().map(|column| column.to_string()).collect();
    WithheldColumns { view: "user".into(), columns, cause, gap_end: 1_000, until: UNTIL_MS }
}

fn make_report(stage: Stage, partition: i32, hindrance: Option<&str>, withheld: Vec<WithheldColumns>) -> Report {
    let loop_report = LoopReport {
        stage,
        partitions: [("topic".into(), vec![partition])].into(),
        read: 0,
        busy: 0.0,
        blocked: 0.0,
        behind: false,
        hindrance: hindrance.map(String::from),
    };
    Report { worker: "test".into(), span: 2_000, loops: vec![loop_report], withheld, ..Report::default() }
}

fn send_report(pipeline: &Pipeline, report: &Report) {
    pipeline.send_raw(BaseRecord::to(&pipeline.own("status")).partition(0).payload(&report::encode(report)[..]));
}

/// Reports `withheld` as the owner of shard 0. The status topic must exist, and no worker may be running.
pub fn report_withheld(pipeline: &Pipeline, withheld: Vec<WithheldColumns>) {
    send_report(pipeline, &make_report(Stage::Compute, 0, None, withheld));
}

fn create_tracker() -> Tracker {
    Tracker::new(freshet::config::parse(SHOP, "shop.toml".as_ref(), &|_| None).unwrap().scaling)
}

fn get_entries(tracker: &mut Tracker, now_ms: i64) -> Vec<WithheldColumns> {
    tracker.look(now_ms, &[]).0.withheld.into_iter().map(|status| status.entry).collect()
}

#[test]
fn list_is_kept_until_owner_of_shard_zero_replaces_it_or_it_expires() {
    let long_entry = make_entry(&["clicks_24h"], GapCause::SourceLoss);
    let short_entry = WithheldColumns { until: 60_000, ..make_entry(&["clicks_5m"], GapCause::SourceLoss) };
    let (mut tracker, entries) = (create_tracker(), vec![short_entry, long_entry.clone()]);
    tracker.hear(0, make_report(Stage::Compute, 0, None, entries.clone()));
    for ignored_report in [
        make_report(Stage::Compute, 1, None, Vec::new()),
        make_report(Stage::Ingest, 0, None, Vec::new()),
        make_report(Stage::Compute, 0, Some("restoring"), Vec::new()),
        Report { worker: "test".into(), ..Report::default() },
    ] {
        tracker.hear(0, ignored_report.clone());
        assert_eq!(get_entries(&mut tracker, 59_999), entries, "after {ignored_report:?}");
    }
    assert_eq!(get_entries(&mut tracker, 60_000), [long_entry]);
    tracker.hear(60_000, make_report(Stage::Compute, 0, None, Vec::new()));
    assert_eq!(get_entries(&mut tracker, 60_000), []);
}

#[test]
fn new_monitor_restores_list_unless_owner_has_reported() {
    let (mut first_tracker, entries) = (create_tracker(), vec![make_entry(&["clicks_24h"], GapCause::JournalLoss)]);
    first_tracker.hear(0, make_report(Stage::Compute, 0, None, entries.clone()));
    let point = report::decode(&report::encode(&first_tracker.look(0, &[]).1));

    let mut tracker = create_tracker();
    tracker.resume(point.as_ref());
    assert_eq!(get_entries(&mut tracker, 1), entries);

    let mut tracker = create_tracker();
    tracker.hear(1, make_report(Stage::Compute, 0, None, Vec::new()));
    tracker.resume(point.as_ref());
    assert_eq!(get_entries(&mut tracker, 1), []);
}

#[test]
fn lag_and_metrics_show_withheld_columns_with_no_worker_running() {
    let pipeline = Pipeline::new();
    pipeline.start().ready().stop();
    let monitor = monitor(&pipeline);
    let entries = vec![
        make_entry(&["clicks_1h", "clicks_24h"], GapCause::SourceLoss),
        WithheldColumns { until: UNTIL_MS - 1_000, ..make_entry(&["clicks_24h"], GapCause::SourceLoss) },
        make_entry(&["ctr_1h"], GapCause::OtherDefinitions),
    ];
    report_withheld(&pipeline, entries);
    send_report(&pipeline, &Report { worker: "test".into(), ..Report::default() });
    for (column, cause) in
        [("clicks_1h", "source_loss"), ("clicks_24h", "source_loss"), ("ctr_1h", "other_definitions")]
    {
        monitor.expect_total(
            UNTIL_MS as usize / 1_000,
            METRIC,
            &[("view", "user"), ("column", column), ("cause", cause)],
        );
    }

    let output = pipeline.command(&["lag"]).succeeded();
    for expected in [
        "WITHHELD user: clicks_1h, clicks_24h",
        "until 2100-01-01T00:00:00Z, because source records were deleted",
        "freshet import FILES --coverage FROM..TO",
        "freshet reprocess",
    ] {
        assert!(output.contains(expected), "expected {expected:?} in {output}");
    }
    let output: Value = serde_json::from_str(&pipeline.command(&["lag", "--json"]).succeeded()).unwrap();
    let expected = json!({
        "view": "user",
        "columns": ["ctr_1h"],
        "cause": "other_definitions",
        "gap_end": 1_000,
        "until": UNTIL_MS,
        "description": GapCause::OtherDefinitions.description(),
        "hint": GapCause::OtherDefinitions.hint(),
    });
    assert_eq!(output["withheld"][2], expected);

    report_withheld(&pipeline, Vec::new());
    eventually(|| {
        let metrics = monitor.get("/metrics")?.1;
        ensure!(metrics.contains("freshet_lag_records{") && !metrics.contains(METRIC), "{metrics}");
        Ok(())
    });
    let output = pipeline.command(&["lag"]).succeeded();
    assert!(!output.contains("WITHHELD"), "{output}");
}
