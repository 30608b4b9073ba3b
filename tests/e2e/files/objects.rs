//! Files in a real S3 server.

use std::process::Command;

use futures_util::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt};
use serde_json::Value;

use super::{
    Desk, csv,
    formats::{avro, gzip, parquet},
};
use crate::support::{jobs, s3::S3, worker::Ended};

#[test]
fn events_labels_and_output_in_a_bucket() {
    let (s3, (desk, records)) = (S3::start(), Desk::with_traffic(12_000));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (store, _) = object_store::parse_url_opts(&"s3://lake".parse().unwrap(), s3.variables()).unwrap();
    let put = |name: &str, bytes: Vec<u8>| runtime.block_on(store.put(&name.into(), bytes.into())).unwrap();
    let get = |name: &str| runtime.block_on(async { store.get(&name.into()).await?.bytes().await }).unwrap();
    let backfill = |words: &[&str], more: &[(&str, &str)]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_freshet"));
        command.env_clear().envs(s3.variables()).envs(more.iter().copied()).arg("backfill").args(words);
        let output = command.args(["--config", &desk.write("shop.toml", jobs::SHOP)]).output().unwrap();
        Ended { code: output.status.code(), stdout: String::new(), stderr: String::from_utf8(output.stderr).unwrap() }
    };
    put("events/day=1/a b.parquet", parquet(&records[..8_000]));
    put("events/day=2/b.csv.gz", gzip(&csv(&records[8_000..10_000])));
    put("events/c.avro", avro(&records[10_000..], "deflate"));
    put("events/_SUCCESS", Vec::new());
    put("events-old/d.csv", b"not ours".into());
    let at = desk.at.to_string();
    backfill(&["s3://lake/events/", "--at", &at, "--out", "s3://lake/out/rows.jsonl"], &[]).succeeded();
    let rows =
        serde_json::Deserializer::from_slice(&get("out/rows.jsonl")).into_iter().collect::<Result<Vec<Value>, _>>();
    desk.expect_rows(&rows.unwrap(), &records, "a bucket");

    // Larger than one request reads, and than one part of an upload.
    let line = |n| format!("u_{},{at},{n:x>1000}\n", n % 100);
    let labels = "user_id,time,note\n".to_owned() + &(0..20_000).map(line).collect::<String>();
    put("labels.csv", labels.clone().into());
    backfill(&["s3://lake/events", "--labels", "s3://lake/labels.csv", "--out", "s3://lake/out/set.csv"], &[])
        .succeeded();
    desk.backfill(&[&desk.write("e.csv", csv(&records)), "--labels", &desk.write("l.csv", labels)], "set.csv")
        .succeeded();
    assert!(get("out/set.csv") == desk.read("set.csv"));

    let failing = |files, more: &[_]| backfill(&[files, "--at", &at, "--out", "s3://lake/out/failed.csv"], more);
    failing("s3://lake/events-old", &[]).refused(&["s3://lake/events-old/d.csv"]);
    failing("s3://lake/nothing", &[]).refused(&["s3://lake/nothing", "no file"]);
    let refused = failing("s3://lake/events", &[("AWS_SECRET_ACCESS_KEY", "a-wrong-secret")]);
    assert!(!refused.stderr.contains("a-wrong-secret"));
    refused.refused(&["s3://lake/events", "403"]);
    let written: Vec<_> = runtime.block_on(store.list(Some(&"out".into())).try_collect()).unwrap();
    assert_eq!(
        written.iter().map(|file| file.location.as_ref()).collect::<Vec<_>>(),
        ["out/rows.jsonl", "out/set.csv"]
    );
}
