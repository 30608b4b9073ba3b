//! The journal is the only stored state, so a worker refuses one that could lose it.

use anyhow::ensure;
use serde_json::json;

use crate::import::{line, save};
use crate::support::{DAY, eventually, pipeline::Pipeline, process::scratch, traffic::clicks};

/// The shop needs 7 days and a hop for its longest window, 1 for duplicates and 1 for an outage.
const ENOUGH_DAYS: i64 = 10;

fn create_journal(pipeline: &Pipeline, days: i64, changed: &[(&str, &str)]) {
    let retention = (days * DAY).to_string();
    let mut settings = vec![("retention.ms", retention.as_str()), ("message.timestamp.type", "LogAppendTime")];
    settings.retain(|(name, _)| changed.iter().all(|(other, _)| name != other));
    settings.extend(changed);
    pipeline.kafka.create(&pipeline.own("journal"), pipeline.config["shards"].as_i64().unwrap() as i32, &settings);
}

#[track_caller]
fn assert_refused(pipeline: &Pipeline, naming: &[&str]) {
    pipeline.command(&["check"]).refused(naming);
    pipeline.command(&["run"]).refused(naming);
}

#[test]
fn another_shard_count_is_refused_with_the_way_out() {
    let mut pipeline = Pipeline::new();
    pipeline.start().ready().stop();
    for shards in [7, 9] {
        pipeline.config["shards"] = json!(shards);
        assert_refused(&pipeline, &["shards", "name"]);
    }
}

#[test]
fn one_that_is_too_short_is_refused() {
    let pipeline = Pipeline::new();
    create_journal(&pipeline, 8, &[]);
    assert_refused(&pipeline, &["retention.ms"]);
}

#[test]
fn one_that_is_too_short_for_the_longest_outage_is_refused() {
    let mut pipeline = Pipeline::new();
    pipeline.config["journal"] = json!({ "outage": "3d" });
    create_journal(&pipeline, ENOUGH_DAYS, &[]);
    assert_refused(&pipeline, &["retention.ms"]);
}

#[test]
fn one_with_a_setting_that_loses_events_or_their_times_is_refused() {
    for setting in
        [("retention.bytes", "1000000000"), ("message.timestamp.type", "CreateTime"), ("cleanup.policy", "compact")]
    {
        let pipeline = Pipeline::new();
        create_journal(&pipeline, ENOUGH_DAYS, &[setting]);
        assert_refused(&pipeline, &[setting.0]);
    }
}

#[test]
fn without_create_topics_it_says_what_to_create_and_then_runs() {
    let mut pipeline = Pipeline::new();
    pipeline.config["kafka"]["create_topics"] = json!(false);
    let (journal, dead_letters) = (pipeline.own("journal"), pipeline.own("dead-letters"));
    assert_refused(&pipeline, &[&journal, &dead_letters, "retention.ms", "LogAppendTime"]);
    assert_eq!([&journal, &dead_letters].map(|topic| pipeline.kafka.partitions(topic)), [0, 0]);

    create_journal(&pipeline, ENOUGH_DAYS, &[]);
    pipeline.kafka.create(&dead_letters, 1, &[]);
    let _worker = pipeline.start();
    pipeline.send_traffic(500);
    pipeline.expect_rows();
}

#[test]
fn blocks_deleted_before_they_were_read_are_reported() {
    let mut pipeline = Pipeline::new();
    pipeline.config["shards"] = json!(1);
    let _ingest = pipeline.start_with(&["--stage", "ingest"]).ready();
    let compute = pipeline.start_with(&["--stage", "compute"]);
    pipeline.expect_progress();
    compute.stop();

    pipeline.send(clicks(100));
    pipeline.expect_committed();
    let journal = pipeline.own("journal");
    pipeline.kafka.delete_records(&journal, 0, pipeline.kafka.read(&journal).len() as i64);
    let compute = pipeline.start_with(&["--stage", "compute"]);
    eventually(|| {
        ensure!(compute.total("freshet_lost_records_total", &[("topic", &journal)])? > 0.0, "no loss is reported");
        Ok(())
    });
}

/// Its offsets begin again at 0, below the epochs that the store has seen.
#[test]
fn one_that_was_deleted_is_filled_from_the_sources_and_not_fenced_by_the_old() {
    let mut pipeline = Pipeline::new();
    for _ in 0..2 {
        let worker = pipeline.start().ready();
        pipeline.send(clicks(100));
        pipeline.expect_progress();
        worker.stop();
    }
    pipeline.kafka.delete(&pipeline.own("journal"));
    pipeline.send(clicks(100));
    let worker = pipeline.start();
    pipeline.expect_rows();
    assert!(worker.stop().contains("the journal was deleted"));
}

#[test]
fn an_import_does_not_hide_that_it_was_deleted() {
    let (mut pipeline, folder) = (Pipeline::new(), scratch());
    let worker = pipeline.start().ready();
    pipeline.send(clicks(100));
    pipeline.expect_progress();
    worker.stop();
    pipeline.kafka.delete(&pipeline.own("journal"));

    let (history, file) = (Vec::from_iter(clicks(10)), folder.path().join("old.jsonl"));
    history.iter().for_each(|record| pipeline.note(record));
    pipeline.command(&["import", save(&file, history.iter().map(line))]).succeeded();
    let _worker = pipeline.start();
    pipeline.expect_progress();
    pipeline.expect_rows();
}

#[test]
fn one_that_is_deleted_under_a_worker_is_named_by_all_who_look() {
    let mut pipeline = Pipeline::new();
    let worker = pipeline.start().ready();
    pipeline.send(clicks(10));
    pipeline.expect_progress();
    pipeline.kafka.delete(&pipeline.own("journal"));
    eventually(|| {
        ensure!(worker.process.output().contains("was deleted: stop every worker"), "{}", worker.process.output());
        Ok(())
    });
    eventually(|| {
        let said = pipeline.command(&["lag"]).succeeded();
        ensure!(said.contains("was deleted: stop every worker"), "{said}");
        Ok(())
    });
    pipeline.command(&["check"]).refused(&["was deleted: stop every worker"]);
}
