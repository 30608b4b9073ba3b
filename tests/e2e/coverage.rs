//! Each way in which Kafka can lack history gives either the correct value or a withheld column.

use std::fs;

use anyhow::ensure;
use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};

use crate::import::{line, save};
use crate::support::{
    DAY, HOUR, eventually,
    kafka::Kafka,
    now,
    pipeline::Pipeline,
    process::scratch,
    store::Store,
    throughout,
    traffic::{Record, click, event},
};

/// One shard, and one source partition.
fn create_pipeline(kafka: std::sync::Arc<Kafka>) -> Pipeline {
    let mut pipeline =
        Pipeline::on(kafka, Store::standalone()).counting_clicks(&["1h", "24h"]).with_protocol("classic");
    pipeline.config["shards"] = json!(1);
    pipeline.config["source"][0]["topics"] = json!([pipeline.topic("custom")]);
    pipeline
}

fn send_records(pipeline: &Pipeline, records: &[Record]) {
    let (topic, producer) = (pipeline.topic("custom"), pipeline.kafka.producer(&[]));
    for record in records {
        producer.send(BaseRecord::to(&topic).payload(&record.bytes()[..]).timestamp(record.time));
    }
    producer.flush();
}

fn send_clicks(pipeline: &Pipeline, user: &str, count: usize) {
    send_records(pipeline, &Vec::from_iter((0..count).map(|_| click(user))));
}

fn run_until_caught_up(pipeline: &Pipeline) {
    let worker = pipeline.start().ready();
    pipeline.expect_progress();
    pipeline.expect_committed();
    worker.stop();
}

/// Waits for the user's `clicks_1h` and `clicks_24h`, and for the cause in the empty row. `None` is a withheld column.
#[track_caller]
fn expect_counts(pipeline: &Pipeline, user: &str, expected: [Option<u32>; 2], expected_cause: Option<&str>) {
    pipeline.expect_progress();
    eventually(|| {
        let counts =
            ["clicks_1h", "clicks_24h"].map(|column| pipeline.value(user, column).map(|text| text.parse().unwrap()));
        let details = pipeline.hash("user").remove("_withheld_details").unwrap_or("[]".into());
        let details: Value = serde_json::from_str(&details)?;
        ensure!((counts, details[0]["cause"].as_str()) == (expected, expected_cause), "{counts:?} with {details}");
        Ok(())
    });
}

/// Sends a click for each of the last 20 hours, and deletes all but the last three. Returns all of them.
fn send_history_with_deleted_head(pipeline: &Pipeline) -> Vec<Record> {
    let history: Vec<_> =
        (0..20).rev().map(|hours| event("item_click", "ann", now() - hours * HOUR - HOUR / 2)).collect();
    send_records(pipeline, &history);
    pipeline.kafka.delete_records(&pipeline.topic("custom"), 0, 17);
    history
}

#[test]
fn first_start_withholds_windows_beyond_the_retention_until_an_import_covers_them() {
    let (pipeline, directory) = (create_pipeline(Kafka::shared()), scratch());
    let history = send_history_with_deleted_head(&pipeline);
    let output = pipeline.command(&["check"]).succeeded();
    assert!(output.contains("clicks_24h: withheld until") && output.contains("freshet import --complete"), "{output}");
    let _worker = pipeline.start();
    expect_counts(&pipeline, "ann", [Some(1), None], Some("source_loss"));
    assert!(pipeline.command(&["reprocess"]).succeeded().contains("nothing that the source topics can fill"));

    let (path, outlier) = (directory.path().join("history.jsonl"), event("item_click", "bob", now() - 30 * DAY));
    pipeline.command(&["import", save(&path, history[15..].iter().chain([&outlier]).map(line))]).succeeded();
    expect_counts(&pipeline, "ann", [Some(1), None], Some("source_loss"));
    for range in ["202701081830..now", "20270106..now", "2027-01-06..now", "0..20990109000000"] {
        pipeline.command(&["import", "--coverage", range]).refused(&["--coverage has the bound"]);
    }
    let range = format!("{}..now", now() - 2 * DAY);
    pipeline.command(&["import", save(&path, history.iter().map(line)), "--coverage", &range]).succeeded();
    expect_counts(&pipeline, "ann", [Some(1), Some(20)], None);
}

#[test]
fn import_complete_without_files_serves_partial_windows() {
    let pipeline = create_pipeline(Kafka::shared());
    send_history_with_deleted_head(&pipeline);
    let worker = pipeline.start();
    expect_counts(&pipeline, "ann", [Some(1), None], Some("source_loss"));
    pipeline.command(&["import", "--complete"]).succeeded();
    expect_counts(&pipeline, "ann", [Some(1), Some(3)], None);
    worker.stop();
    let _worker = pipeline.start();
    expect_counts(&pipeline, "ann", [Some(1), Some(3)], None);
}

#[test]
fn import_complete_before_the_first_start_withholds_nothing() {
    let pipeline = create_pipeline(Kafka::shared());
    send_history_with_deleted_head(&pipeline);
    pipeline.command(&["import", "--complete"]).succeeded();
    let _worker = pipeline.start();
    expect_counts(&pipeline, "ann", [Some(1), Some(3)], None);
}

#[test]
fn the_plan_says_which_columns_reprocess_cannot_fill() {
    let mut pipeline = create_pipeline(Kafka::shared());
    send_records(&pipeline, &[9, 8, 0].map(|hours| event("item_click", "ann", now() - hours * HOUR)));
    run_until_caught_up(&pipeline);
    pipeline.kafka.delete_records(&pipeline.topic("custom"), 0, 1);
    pipeline.config["view"][0]["feature"][0]["where"] = json!("page_id = 'feed'");
    let plan: Value = serde_json::from_str(&pipeline.command(&["check", "--json"]).stdout).unwrap();
    assert_eq!(
        [0, 1].map(|index| plan["columns"][index]["withheld"]["until_after_reprocess"].is_null()),
        [true, false]
    );
    pipeline.command(&["check"]).refused(&["`freshet reprocess` leaves it withheld", "freshet import"]);
    pipeline.accept_change();
    let _worker = pipeline.start().ready();
    pipeline.command(&["reprocess"]).succeeded();
    expect_counts(&pipeline, "ann", [Some(1), None], Some("other_definitions"));
}

#[test]
fn an_archive_covers_the_records_that_retention_has_deleted() {
    let (pipeline, directory) = (create_pipeline(Kafka::shared()), scratch());
    let archive = directory.path().to_str().unwrap();
    send_records(&pipeline, &[9, 8, 7].map(|hours| event("item_click", "ann", now() - hours * HOUR)));
    pipeline.command(&["archive", "--once", "--out", archive]).succeeded();
    pipeline.kafka.delete_records(&pipeline.topic("custom"), 0, 2);
    let _worker = pipeline.start();
    expect_counts(&pipeline, "ann", [None, None], Some("source_loss"));
    pipeline.command(&["import", archive]).succeeded();
    expect_counts(&pipeline, "ann", [Some(0), Some(3)], None);
}

#[test]
fn reprocess_reads_the_records_that_start_skipped() {
    let mut pipeline = create_pipeline(Kafka::shared());
    pipeline.config["kafka"]["start"] = json!("latest");
    send_clicks(&pipeline, "ann", 5);
    let _worker = pipeline.start().ready();
    send_clicks(&pipeline, "ann", 1);
    expect_counts(&pipeline, "ann", [None, None], Some("source_skipped"));
    assert!(pipeline.command(&["reprocess"]).succeeded().starts_with("reprocessed 6 records"));
    expect_counts(&pipeline, "ann", [Some(6), Some(6)], None);
}

#[test]
fn start_does_not_apply_after_the_offsets_have_expired() {
    let mut pipeline = create_pipeline(Kafka::shared());
    pipeline.config["kafka"]["start"] = json!("latest");
    run_until_caught_up(&pipeline);
    send_clicks(&pipeline, "ann", 5);
    run_until_caught_up(&pipeline);
    send_clicks(&pipeline, "ann", 101);
    ["ingest", "compute"].iter().for_each(|stage| pipeline.kafka.delete_group(&pipeline.own(stage)));
    let _worker = pipeline.start();
    expect_counts(&pipeline, "ann", [Some(106), Some(106)], None);
}

#[test]
fn a_source_topic_that_is_recreated_under_a_worker_is_read_from_its_beginning() {
    let pipeline = create_pipeline(Kafka::shared());
    let mut worker = pipeline.start().ready();
    send_clicks(&pipeline, "ann", 100);
    expect_counts(&pipeline, "ann", [Some(100), Some(100)], None);
    // The worker then finds its old offset within the new topic.
    worker.process.signal("STOP");
    pipeline.kafka.delete(&pipeline.topic("custom"));
    pipeline.kafka.create(&pipeline.topic("custom"), 1, &[]);
    send_clicks(&pipeline, "ann", 300);
    worker.process.signal("CONT");
    expect_counts(&pipeline, "ann", [None, None], Some("source_reset"));
    pipeline.command(&["import", "--complete"]).succeeded();
    expect_counts(&pipeline, "ann", [Some(400), Some(400)], None);
}

/// Runs the pipeline over 10 clicks and then 40 more, and truncates `topic` to its length after the first 10.
fn truncate_after_fifty_clicks(pipeline: &Pipeline, topic: &str) {
    let path = pipeline.kafka.get_segment_path(topic);
    send_clicks(pipeline, "ann", 10);
    run_until_caught_up(pipeline);
    let length = fs::metadata(&path).unwrap().len();
    send_clicks(pipeline, "ann", 40);
    run_until_caught_up(pipeline);
    pipeline.kafka.kill(0);
    fs::File::options().write(true).open(path).unwrap().set_len(length).unwrap();
    pipeline.kafka.launch(0);
    eventually(|| pipeline.kafka.whole());
}

#[test]
fn a_source_partition_that_regrew_past_the_commit_is_read_again() {
    let pipeline = create_pipeline(Kafka::start(1));
    truncate_after_fifty_clicks(&pipeline, &pipeline.topic("custom"));
    send_clicks(&pipeline, "ann", 50);
    let _worker = pipeline.start();
    expect_counts(&pipeline, "ann", [None, None], Some("source_reset"));
    pipeline.command(&["import", "--complete"]).succeeded();
    expect_counts(&pipeline, "ann", [Some(100), Some(100)], None);
}

#[test]
fn reprocess_restores_the_lost_tail_of_the_journal() {
    let pipeline = create_pipeline(Kafka::start(1));
    truncate_after_fifty_clicks(&pipeline, &pipeline.own("journal"));
    send_clicks(&pipeline, "ann", 1);
    let _worker = pipeline.start();
    expect_counts(&pipeline, "ann", [None, None], Some("journal_loss"));
    pipeline.command(&["reprocess"]).succeeded();
    expect_counts(&pipeline, "ann", [Some(51), Some(51)], None);
}

#[test]
fn a_deleted_journal_with_short_sources_withholds_and_deletes_the_rows_of_unknown_keys() {
    let pipeline = create_pipeline(Kafka::shared());
    send_records(
        &pipeline,
        &[("bob", 5), ("ann", 4), ("ann", 3)].map(|(user, hours)| event("item_click", user, now() - hours * HOUR)),
    );
    send_clicks(&pipeline, "ann", 1);
    run_until_caught_up(&pipeline);
    assert_eq!(pipeline.value("bob", "clicks_24h").unwrap(), "1");
    pipeline.kafka.delete(&pipeline.own("journal"));
    pipeline.kafka.delete_records(&pipeline.topic("custom"), 0, 2);
    let _worker = pipeline.start();
    expect_counts(&pipeline, "ann", [Some(1), None], Some("source_loss"));
    expect_counts(&pipeline, "bob", [None, None], Some("source_loss"));
}

#[test]
fn partitions_that_are_added_to_the_journal_change_no_row() {
    let mut pipeline = create_pipeline(Kafka::shared());
    (0..20).for_each(|user| send_clicks(&pipeline, &user.to_string(), 1));
    run_until_caught_up(&pipeline);
    pipeline.kafka.grow(&pipeline.own("journal"), 4);
    pipeline.config["shards"] = json!(4);
    pipeline.command(&["run"]).refused(&["shards = 1"]);
    pipeline.config["shards"] = json!(1);
    let _worker = pipeline.start();
    (0..20).for_each(|user| send_clicks(&pipeline, &user.to_string(), 1));
    pipeline.expect_progress();
    assert_eq!(Vec::from_iter(pipeline.rows().values().map(|row| &row["clicks_24h"])), ["2"; 20]);
}

#[test]
fn a_batch_with_a_flipped_bit_is_not_counted_and_progress_stops_before_it() {
    let pipeline = create_pipeline(Kafka::shared());
    send_clicks(&pipeline, "user_a", 1);
    let (path, sent_at) = (pipeline.kafka.get_segment_path(&pipeline.topic("custom")), now());
    let index = fs::read(&path).unwrap().windows(6).position(|bytes| bytes == b"user_a").unwrap();
    let file = fs::File::options().write(true).open(path).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&file, b"user_c", index as u64).unwrap();
    let worker = pipeline.start();
    eventually(|| {
        ensure!(worker.process.output().contains("a corrupt batch blocks the partition"));
        Ok(())
    });
    throughout(5, || assert!(pipeline.rows().is_empty() && pipeline.progress().unwrap_or(0) < sent_at));
}
