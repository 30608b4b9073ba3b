//! `import`.

use std::{fs, path::Path};

use anyhow::ensure;
use serde_json::json;

use crate::support::{
    DAY, HOUR, eventually, now,
    pipeline::Pipeline,
    process::scratch,
    throughout,
    traffic::{Record, click, event},
    worker::Worker,
};

pub fn line(record: &Record) -> String {
    let Record { id, kind, time, client_time, user, device, page, item, extra } = record;
    let line = json!({
        "event_id": id, "event_type": kind, "server_time": time, "timestamp": client_time, "user_id": user,
        "device_id": device, "page_id": page, "item_id": item, "extra": extra,
    });
    format!("{line}\n")
}

pub fn save(file: &Path, lines: impl IntoIterator<Item = String>) -> &str {
    fs::write(file, lines.into_iter().collect::<String>()).unwrap();
    file.to_str().unwrap()
}

#[test]
fn history_that_overlaps_the_stream_counts_once_also_after_a_restore() {
    let (mut pipeline, folder) = (Pipeline::new(), scratch());
    let (records, file) = (pipeline.traffic.some(9_000), folder.path().join("old.jsonl"));
    let file = save(&file, records[..6_000].iter().map(line));
    let worker = pipeline.start().ready();
    records[3_000..].iter().for_each(|record| pipeline.produce(record));
    records.iter().for_each(|record| pipeline.note(record));
    for _ in 0..2 {
        assert!(pipeline.command(&["import", file]).succeeded().starts_with("imported 6000 rows"));
        pipeline.expect_progress();
        pipeline.expect_rows();
    }
    worker.stop();
    pipeline.store.master().run(&["FLUSHALL"]);
    let _worker = pipeline.start();
    pipeline.expect_rows();
}

#[test]
fn a_bad_row_is_named_and_nothing_is_imported_unless_it_is_skipped() {
    let (mut pipeline, folder) = (Pipeline::new().counting_clicks(&["24h"]), scratch());
    let (good, file, list) = (
        Vec::from_iter((0..20_000).map(|user| click(user % 50))),
        folder.path().join("old.jsonl"),
        folder.path().join("gone.txt"),
    );
    let bad = ["{\n".into(), line(&event("item_click", "early", now() + DAY))];
    let file = save(&file, good.iter().map(line).chain(bad));
    let _worker = pipeline.start().ready();
    pipeline.command(&["import", file]).refused(&["old.jsonl, line 20001", "line 20002", "ahead", "--skip-bad"]);
    let said = pipeline.command(&["import", file, "--skip-bad", "--dry-run"]).succeeded();
    assert_eq!(said, "would import 20002 rows, 20000 kept, 2 bad\n");
    pipeline.expect_progress();
    assert!(pipeline.rows().is_empty());

    pipeline.command(&["import", file, "--skip-bad", "--exclude", save(&list, ["7\n".into()])]).succeeded();
    good.iter().filter(|record| record.user != "7").for_each(|record| pipeline.note(record));
    pipeline.expect_rows();
    assert!(pipeline.dead_letters().is_empty());
}

#[test]
fn an_import_waits_for_a_worker_that_falls_behind() {
    let (mut pipeline, folder) = (Pipeline::new().counting_clicks(&["24h"]), scratch());
    // With keys this long, it is some 120 MB of journal.
    let records: Vec<_> =
        (0..30_000).map(|user| event("item_click", format!("{:04000}", user % 20), now() - HOUR)).collect();
    let file = folder.path().join("old.jsonl");
    let mut worker = pipeline.start().ready();
    let mut import = Worker::start(&["import", save(&file, records.iter().map(line))], pipeline.config.clone());
    records.iter().for_each(|record| pipeline.note(record));
    eventually(|| {
        ensure!(worker.total("freshet_events_total", &[])? > 0.0);
        Ok(())
    });
    pipeline.send([click("live")]);
    pipeline.expect_progress();
    assert_eq!(pipeline.value("live", "clicks_24h").unwrap(), "1");
    worker.process.signal("STOP");
    throughout(12, || import.process.assert_running());
    worker.process.signal("CONT");
    assert!(import.process.wait().success());
    pipeline.expect_rows();
}
