//! Whatever happens to the workers, the rows end up as the oracle's.

use anyhow::Context;
use fastrand::Rng;

use crate::{
    rows::click_until_shown,
    support::{
        SECOND, eventually, now,
        pipeline::Pipeline,
        seed, throughout,
        traffic::{click, clicks},
        worker::Worker,
    },
};

#[test]
fn a_restart_replays_the_journal_and_remembers_ids() {
    let mut pipeline = Pipeline::new();
    let early = pipeline.traffic.some(5_000);
    pipeline.send(early.clone());
    let worker = pipeline.start();
    pipeline.expect_rows();
    pipeline.expect_committed();
    worker.stop();

    pipeline.store.master().run(&["FLUSHALL"]);
    pipeline.send(early.into_iter().take(500));
    pipeline.send_traffic(500);
    let worker = pipeline.start();
    worker.expect_total(1_000, "freshet_records_total", &[]);
    pipeline.expect_progress();
    pipeline.expect_rows();
}

#[test]
fn rewound_source_offsets_count_nothing_twice() {
    let mut pipeline = Pipeline::new();
    pipeline.send_traffic(5_000);
    let worker = pipeline.start();
    pipeline.expect_committed();
    worker.stop();

    pipeline.kafka.rewind(&pipeline.own("ingest"), &pipeline.sources());
    let worker = pipeline.start();
    worker.expect_total(5_000, "freshet_records_total", &[]);
    pipeline.expect_progress();
    pipeline.expect_rows();
}

#[test]
fn workers_are_killed_under_traffic() {
    let mut pipeline = Pipeline::new().with_protocol("classic");
    let mut random = Rng::with_seed(seed());
    let mut workers = [pipeline.start(), pipeline.start()].map(|worker| worker.ready());
    for _ in 0..5 {
        pipeline.keep_sending(random.u64(1..9));
        let victim = &mut workers[random.usize(..2)];
        victim.process.assert_running();
        *victim = pipeline.start();
    }
    pipeline.expect_progress();
    pipeline.expect_rows();
    pipeline.expect_committed();
}

#[test]
fn rows_that_a_killed_worker_could_not_write_are_written_by_the_next() {
    let mut pipeline = Pipeline::new().with_protocol("classic");
    let worker = pipeline.start();
    pipeline.send_traffic(1_000);
    pipeline.expect_rows();
    pipeline.store.master().run(&["CLIENT", "PAUSE", "600000", "WRITE"]);
    pipeline.keep_sending(4);
    pipeline.expect_committed();
    drop(worker);
    pipeline.store.master().run(&["CLIENT", "KILL", "TYPE", "normal"]);
    pipeline.store.master().run(&["CLIENT", "UNPAUSE"]);
    let _worker = pipeline.start();
    pipeline.expect_rows();
}

/// With Redis holding writes back, the worker is paused with rows in flight and more to send.
pub fn pause_in_mid_write(pipeline: &mut Pipeline, worker: &mut Worker, send: impl Fn(&mut Pipeline)) {
    pipeline.store.master().run(&["CLIENT", "PAUSE", "600000", "WRITE"]);
    for _ in 0..2 {
        send(pipeline);
        pipeline.expect_committed();
    }
    worker.process.signal("STOP");
    pipeline.store.master().run(&["CLIENT", "UNPAUSE"]);
}

fn a_paused_worker_never_overwrites_its_successor(protocol: &str) {
    let mut pipeline = Pipeline::new().counting_clicks(&["24h"]).with_protocol(protocol);
    let click_each = |pipeline: &mut Pipeline| pipeline.send((0..10).flat_map(|_| clicks(200)));
    let mut first = pipeline.start().ready();
    click_each(&mut pipeline);
    pipeline.expect_rows();

    pause_in_mid_write(&mut pipeline, &mut first, click_each);
    let successor = pipeline.start();
    click_each(&mut pipeline);
    pipeline.expect_rows();

    let mut before = pipeline.rows();
    first.process.signal("CONT");
    throughout(10, || {
        pipeline.check_rows().unwrap();
        let after = pipeline.rows();
        assert!(before.iter().all(|(key, row)| row["_v"] <= after[key]["_v"]), "a row went back to an older version");
        before = after;
    });

    // The one that woke is fit for work again.
    successor.stop();
    click_each(&mut pipeline);
    pipeline.expect_rows();
}

#[test]
fn a_paused_worker_never_overwrites_its_successor_under_the_classic_protocol() {
    a_paused_worker_never_overwrites_its_successor("classic");
}

#[test]
fn a_paused_worker_never_overwrites_its_successor_under_the_consumer_protocol() {
    a_paused_worker_never_overwrites_its_successor("consumer");
}

#[test]
fn a_window_that_emptied_during_an_outage_is_republished() {
    let mut pipeline = Pipeline::new().counting_clicks(&["15s", "24h"]);
    eventually(|| {
        let worker = pipeline.start().ready();
        click_until_shown(&mut pipeline, "idle", "clicks_15s");
        pipeline.expect_progress();
        worker.stop();
        pipeline.value("idle", "clicks_15s").filter(|count| count != "0").context("it emptied before the outage")
    });
    throughout(17, || assert_ne!(pipeline.value("idle", "clicks_15s").unwrap(), "0"));
    let _worker = pipeline.start();
    pipeline.expect_rows();
    assert_eq!(pipeline.value("idle", "clicks_15s").unwrap(), "0");
}

#[test]
fn progress_never_passes_an_event_that_the_rows_lack() {
    let mut pipeline = Pipeline::new().counting_clicks(&["24h"]);
    let _worker = pipeline.start();
    let mut sent = Vec::new();
    eventually(|| {
        let user = format!("u{}", sent.len());
        pipeline.send([click(&user)]);
        sent.push((user, now()));
        let (progress, rows) = (pipeline.progress()?, pipeline.rows());
        assert!(progress <= now());
        let passed: Vec<_> = sent.iter().filter(|(_, time)| *time < progress).collect();
        assert!(passed.iter().all(|(user, _)| rows.contains_key(user)), "progress {progress}, sent {sent:?}: {rows:?}");
        (progress > sent[0].1 + 10 * SECOND).then_some(()).context("progress stands still")
    });
}

#[test]
fn progress_stands_still_while_ingest_does() {
    let pipeline = Pipeline::new().with_protocol("classic");
    let ingest = pipeline.start_with(&["--stage", "ingest"]).ready();
    let _compute = pipeline.start_with(&["--stage", "compute"]).ready();
    pipeline.expect_progress();
    drop(ingest);
    let stopped = now();
    throughout(10, || assert!(pipeline.progress().unwrap() <= stopped));
    let _ingest = pipeline.start_with(&["--stage", "ingest"]);
    pipeline.expect_progress();
}
