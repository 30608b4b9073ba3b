//! Bad rows, damaged files and runs that fail.

use std::fs;

use super::{
    Desk, csv,
    formats::{avro, gzip, parquet},
    jsonl,
};
use crate::support::{
    eventually, jobs,
    process::{Process, tethered},
    seed,
    traffic::Record,
};

fn names(desk: &Desk) -> Vec<String> {
    let entries = fs::read_dir(desk.folder.path()).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_bad_row_is_reported_by_its_line_and_costs_no_other() {
    let (desk, records) = Desk::with_traffic(14_000);
    let (first, second) = records.split_at(13_000);
    let cases = [
        ("e.csv", csv as fn(&[Record]) -> String, "1,order,1800000000,ann\n", "4 cells for 9 columns"),
        ("e.csv", csv, "1,order,1800000000,\"ann,,,,,\n", "quote"),
        ("e.csv", csv, "1,order,yesterday,ann,,,,,\n", "`time` is `yesterday`"),
        ("e.jsonl", jsonl, "{\"event_id\": \"1\", \"event_ty\n", "not JSON"),
        ("e.jsonl", jsonl, "{\"event_id\": 1, \"event_type\": \"order\", \"server_time\": 1}\n", "key"),
    ];
    for (name, write, bad, cause) in cases {
        let before = write(first);
        let place = format!("{name}, line {}: ", before.lines().count() + 1);
        let file = desk.write(name, before + bad + &write(second));
        desk.at_the_end(&[&file]).refused(&[&place, cause, "1 bad row", "--skip-bad"]);
        let ended = desk.at_the_end(&[&file, "--skip-bad"]);
        assert!(ended.stderr.contains(&place), "{}", ended.stderr);
        desk.expect_rows(&desk.rows(ended), &records, bad);
    }
    let mut records = records;
    records[11_000].id.clear();
    for (name, content) in [("e.parquet", parquet(&records)), ("e.avro", avro(&records, "snappy"))] {
        desk.at_the_end(&[&desk.write(name, content)]).refused(&[&format!("{name}, row 11001: `event_id`")]);
    }
}

#[test]
fn a_damaged_file_never_passes_for_a_short_one() {
    let ((desk, records), mut random) = (Desk::with_traffic(300), fastrand::Rng::with_seed(seed()));
    for (name, whole) in
        [("e.parquet", parquet(&records)), ("e.avro", avro(&records, "null")), ("e.csv.gz", gzip(&csv(&records)))]
    {
        for length in [0, 3, whole.len() / 2, whole.len() - 1] {
            desk.at_the_end(&[&desk.write(name, &whole[..length]), "--skip-bad"]).refused(&[name]);
        }
        for _ in 0..10 {
            let mut damaged = whole.clone();
            (0..5).for_each(|_| damaged[random.usize(..whole.len())] = random.u8(..));
            let ended = desk.at_the_end(&[&desk.write(name, damaged)]);
            assert!(!ended.stderr.contains("panicked"), "{}", ended.stderr);
            assert!(ended.code == Some(0) || ended.code == Some(1) && ended.stderr.contains(name), "{}", ended.stderr);
        }
    }
}

#[test]
fn a_failed_run_leaves_the_old_output_and_nothing_else() {
    let (desk, records) = Desk::with_traffic(5_000);
    let (good, bad) = (desk.write("good.jsonl", jsonl(&records)), desk.write("bad.csv", csv(&records) + "cut"));
    desk.write("out.jsonl", "yesterday's");
    desk.at_the_end(&[&good, &bad]).refused(&["bad.csv"]);
    desk.at_the_end(&[&good, "--memory", "1MiB", "--threads", "8", "--temp", &desk.path("lost")])
        .refused(&["lost", "--temp"]);
    desk.at_the_end(&[&desk.path("*.csv")]).refused(&["*.csv", "no file"]);
    desk.backfill(&[&good, "--at", "1800000000"], "good.jsonl").refused(&["among the files to read"]);
    desk.backfill(&[&good, "--at", "1800000000"], "out.txt").refused(&[".parquet"]);
    desk.backfill(&[&good, "--at", "noon"], "out.jsonl").refused(&["--at", "noon"]);
    assert_eq!(names(&desk), ["bad.csv", "good.jsonl", "out.jsonl"]);
    assert_eq!((desk.read("out.jsonl"), desk.read("good.jsonl")), ("yesterday's".into(), jsonl(&records)));
}

#[test]
fn a_signal_leaves_nothing() {
    let desk = Desk::new();
    // Minutes of reading, in a few megabytes.
    let blank = zstd::encode_all(&vec![b'\n'; 16 << 20][..], 1).unwrap().repeat(5_000);
    let mut command = tethered(env!("CARGO_BIN_EXE_freshet"));
    command.args(["backfill", &desk.write("e.jsonl.zst", blank), "--at", "1800000000", "--threads", "1"]);
    command.args(["--out", &desk.path("out.csv"), "--config", &desk.write("shop.toml", jobs::SHOP)]);
    let mut process = Process::start("backfill", command);
    eventually(|| {
        anyhow::ensure!(names(&desk).len() == 3, "it has not begun its output");
        Ok(())
    });
    process.signal("TERM");
    assert_eq!(process.wait().code(), Some(1));
    assert_eq!(names(&desk), ["e.jsonl.zst", "shop.toml"]);
}
