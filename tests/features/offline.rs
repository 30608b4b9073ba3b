//! `backfill` over random views and events, in memory and spilled.

use std::fs;
use std::process::Command;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::oracle::{Event, Oracle, Stored, differences, stored_form};
use crate::random;
use crate::rig::START;

/// So little memory that every bin is sorted in runs.
const SPILLED: &[&str] = &["--memory", "1MiB", "--threads", "8"];

fn backfill(folder: &std::path::Path, words: &[&[&str]]) -> (Vec<Stored>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_freshet"));
    command.current_dir(folder).args(["backfill", "0.jsonl", "1.jsonl", "--out", "out.jsonl"]);
    let output = command.args(words.concat()).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{said}");
    let rows = fs::read_to_string(folder.join("out.jsonl")).unwrap();
    (rows.lines().map(|line| stored_form(&serde_json::from_str(line).unwrap())).collect(), said)
}

fn lines(rows: impl Iterator<Item = Value>) -> String {
    rows.map(|row| format!("{row}\n")).collect()
}

fn record(event: &Event) -> Value {
    let mut record = json!(event.fields);
    (record["id"], record["type"], record["time"]) = (json!(event.id), json!(event.kind), json!(event.time));
    record
}

/// Says whether it spilled.
fn run(seed: u64) -> bool {
    let (mut random, folder) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
    let ((config, view), mut now) = (random::view(&mut random), START);
    let (mut events, mut labels) = (Vec::new(), Vec::new());
    // One user then has more events than a log holds.
    for _ in 0..random::pick(&mut random, &[20, 300]) {
        for _ in 0..random::pick(&mut random, &[0, 1, 2, 8]) {
            events.push(random::event(&mut random, now, &events));
        }
        if random.u8(..3) == 0 {
            labels.push((now + random.i64(0..2), random::pick(&mut random, &["ann", "ann", "bo", "cy", "stranger"])));
        }
        now += random::span(&mut random) / random::pick(&mut random, &[1, 10]);
    }
    let at = START + random.i64(0..=now - START);
    random.shuffle(&mut events);
    random.shuffle(&mut labels);
    let write = |name: &str, text: String| fs::write(folder.path().join(name), text).unwrap();
    let (first, second) = events.split_at(events.len() / 2);
    write("freshet.toml", config.clone());
    write("0.jsonl", lines(first.iter().map(record)));
    write("1.jsonl", lines(second.iter().map(record)));
    write("labels.jsonl", lines(labels.iter().map(|(time, user)| json!({ "user": user, "time": time + 1_500 }))));

    // Of copies with one time, the first in the files counts.
    events.sort_by_key(|event| event.time);
    let mut moments: Vec<_> = labels.iter().map(|(time, _)| *time).zip(0..).chain([(at, usize::MAX)]).collect();
    moments.sort();
    let (mut oracle, mut unseen) = (Oracle::new(view), events.iter().peekable());
    let (mut expected, mut snapshot) = (vec![Default::default(); labels.len()], Default::default());
    for (time, label) in moments {
        std::iter::from_fn(|| unseen.next_if(|event| event.time < time)).for_each(|event| oracle.add(event));
        match labels.get(label) {
            Some((_, user)) => expected[label] = oracle.row(user, time),
            None => snapshot = oracle.rows(time),
        }
    }

    let mut spilled = false;
    for settings in [&[], SPILLED] {
        let case = format!("seed {seed} with {settings:?}:\n{config}");
        let (rows, said) = backfill(folder.path(), &[&["--labels", "labels.jsonl", "--delay", "1500ms"], settings]);
        spilled |= said.contains("spilled");
        assert_eq!(rows.len(), labels.len(), "{case}");
        for ((mut row, (time, user)), expected) in rows.into_iter().zip(&labels).zip(&expected) {
            let carried = ["user", "time"].map(|name| row.remove(name).unwrap());
            assert_eq!(carried, [user.to_string(), (time + 1_500).to_string()], "{case}");
            assert_eq!(differences(expected, &row), [""; 0], "{user} at {time}, {case}");
        }
        let (rows, _) = backfill(folder.path(), &[&["--at", &at.to_string()], settings]);
        assert_eq!(rows.len(), snapshot.len(), "{case}");
        for mut row in rows {
            assert_eq!(differences(&snapshot[&row.remove("user").unwrap()], &row), [""; 0], "at {at}, {case}");
        }
    }
    spilled
}

#[test]
fn every_row_is_the_oracles_as_of_its_own_time() {
    let first = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    assert!((first..first + 30).filter(|seed| run(*seed)).count() >= 3, "too few cases spilled");
}
