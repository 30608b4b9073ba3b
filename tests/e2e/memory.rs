//! The memory budget, and the soak that `tests/soak` runs.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::ensure;
use serde_json::json;

use crate::support::{
    eventually, from_env,
    pipeline::Pipeline,
    throughout,
    traffic::{Record, click, clicks},
    worker::Worker,
};

const MIB: f64 = 1_048_576.0;

fn expect_out_of_memory(worker: &mut Worker) {
    eventually(|| {
        worker.process.assert_running();
        let (status, body) = worker.get("/readyz")?;
        ensure!(status == 503 && body.contains("memory"), "/readyz says {status} {body}");
        ensure!(worker.process.output().contains("memory"), "the log does not say what it needs");
        Ok(())
    });
}

#[test]
fn a_worker_that_cannot_hold_its_shards_says_so_and_drops_nothing() {
    let mut pipeline = Pipeline::new();
    pipeline.config["memory"] = json!("64MiB");
    let mut worker = pipeline.start();
    // 60 MB of items, each of which a row must show.
    pipeline.send(clicks(15_000).map(|click| Record { item: click.id.repeat(125), ..click }));
    expect_out_of_memory(&mut worker);
    pipeline.expect_committed();
    throughout(3, || worker.assert_healthy());
    worker.stop();

    // Nor does a restart end in a loop of restarts.
    let mut worker = pipeline.start();
    expect_out_of_memory(&mut worker);
    worker.stop();

    pipeline.config["memory"] = json!("1GiB");
    let _worker = pipeline.start().ready();
    pipeline.expect_progress();
    pipeline.expect_rows();
}

fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

/// Compares the last third of the samples with the first.
fn assert_flat(what: &str, samples: &[f64], slack: f64) {
    let third = samples.len() / 3;
    let (early, late) = (median(&samples[..third]), median(&samples[samples.len() - third..]));
    println!("{what}: {early:.1} early, {late:.1} late");
    assert!(early > 0.0 && late <= early * 1.1 + slack, "{what} grows");
}

#[test]
#[ignore = "tests/soak runs it"]
fn soak() {
    const USERS_A_SECOND: u64 = 3_000;
    const SAMPLE_EVERY: Duration = Duration::from_secs(5);
    /// Twice the longest window plus the horizon.
    const FULL_AFTER: Duration = Duration::from_secs(60);
    let length = Duration::from_secs_f64(60.0 * from_env("MINUTES", 30.0));
    assert!(length >= 2 * FULL_AFTER, "a soak takes at least two minutes");

    let mut pipeline = Pipeline::new();
    for feature in pipeline.config["view"][0]["feature"].as_array_mut().unwrap() {
        feature["windows"] = json!(["10s", "20s"]);
    }
    pipeline.config["dedup"] = json!({ "horizon": "10s" });
    let mut worker = pipeline.start().ready();

    println!("seconds      users   RSS MiB  state MiB     rows");
    let (started, mut users, mut next_sample) = (Instant::now(), 0, SAMPLE_EVERY);
    let (mut resident, mut state, mut stored) = (Vec::new(), Vec::new(), Vec::new());
    while started.elapsed() < length {
        sleep(Duration::from_millis(100));
        let due = started.elapsed().as_millis() as u64 * USERS_A_SECOND / 1_000;
        (users..due).for_each(|user| pipeline.produce(&click(format!("user_{user}"))));
        users = due;
        if started.elapsed() < next_sample {
            continue;
        }
        next_sample += SAMPLE_EVERY;
        worker.process.assert_running();
        let (rss, held) =
            (worker.process.resident_bytes() / MIB, worker.total("freshet_state_bytes", &[]).unwrap() / MIB);
        let rows: f64 = pipeline.store.master().ask(&["DBSIZE"]).unwrap();
        println!("{:7} {users:10} {rss:9.1} {held:10.1} {rows:8}", started.elapsed().as_secs());
        if started.elapsed() > FULL_AFTER {
            resident.push(rss);
            state.push(held);
            stored.push(rows);
        }
    }

    // Memory would also be flat in a worker that had stopped working.
    pipeline.expect_progress();
    worker.expect_total(users as usize, "freshet_records_total", &[("outcome", "kept")]);
    assert_flat("RSS in MiB", &resident, 2.0);
    assert_flat("state in MiB", &state, 1.0);
    assert_flat("rows", &stored, 0.0);
    worker.stop();
}
