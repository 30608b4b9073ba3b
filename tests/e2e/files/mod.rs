//! `backfill`, from files to a file.

mod column_types;
mod coverage;
mod failures;
mod formats;
mod labels;
mod objects;
mod saved;
mod serving;

use std::{collections::BTreeMap, fs, path::PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    oracle::{Oracle, differences, stored_form},
    support::{
        jobs, now,
        process::scratch,
        traffic::{Record, Traffic},
        worker::{Ended, freshet},
    },
};

const COLUMNS: [&str; 9] = [
    "event_id",
    "event_type",
    "server_time",
    "user_id",
    "device_id",
    "page_id",
    "item_id",
    "extra.price",
    "extra.duration_ms",
];

fn cells(record: &Record) -> [String; 9] {
    let (time, extra) = (record.time.to_string(), |name| record.extra.get(name).map_or("", String::as_str));
    let Record { id, kind, user, device, page, item, .. } = record;
    [id, *kind, &time, user, device, *page, item, extra("price"), extra("duration_ms")].map(str::to_owned)
}

fn table(records: &[Record], builder: &mut csv::WriterBuilder) -> String {
    let mut writer = builder.from_writer(Vec::new());
    writer.write_record(COLUMNS).unwrap();
    records.iter().for_each(|record| writer.write_record(cells(record)).unwrap());
    String::from_utf8(writer.into_inner().unwrap()).unwrap()
}

fn csv(records: &[Record]) -> String {
    table(records, &mut csv::WriterBuilder::new())
}

fn jsonl(records: &[Record]) -> String {
    let line = |record: &Record| {
        let object = json!({
            "event_id": record.id, "event_type": record.kind, "server_time": record.time, "user_id": record.user,
            "device_id": record.device, "page_id": record.page, "item_id": record.item, "extra": record.extra,
        });
        format!("{object}\n")
    };
    records.iter().map(line).collect()
}

/// A folder to work in, with the job of `config/shop.toml`.
struct Desk {
    folder: TempDir,
    config: Value,
    /// A time after all traffic.
    at: i64,
}

impl Desk {
    fn new() -> Self {
        Self { folder: scratch(), config: jobs::shop_config(), at: now() }
    }

    fn with_traffic(count: usize) -> (Self, Vec<Record>) {
        let records = Traffic::new(100).some(count);
        (Self { at: now() + 1, ..Self::new() }, records)
    }

    fn path(&self, name: &str) -> String {
        self.folder.path().join(name).to_str().unwrap().to_owned()
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        fs::create_dir_all(PathBuf::from(&path).parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn backfill(&self, words: &[&str], out: &str) -> Ended {
        let config = toml::to_string(&self.config).unwrap();
        freshet(&[&["backfill", "--out", &self.path(out)], words].concat(), Some(&config))
    }

    fn at_the_end(&self, words: &[&str]) -> Ended {
        self.backfill(&[words, &["--at", &self.at.to_string()]].concat(), "out.jsonl")
    }

    #[track_caller]
    fn rows(&self, ended: Ended) -> Vec<Value> {
        ended.succeeded();
        self.read("out.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    fn expect(&self, words: &[&str], records: &[Record]) {
        self.expect_rows(&self.rows(self.at_the_end(words)), records, &words.join(" "));
    }

    /// The rows are the oracle's for these records.
    #[track_caller]
    fn expect_rows(&self, rows: &[Value], records: &[Record], case: &str) {
        let mut oracle = Oracle::new(jobs::shop_view());
        records.iter().for_each(|record| oracle.add(&record.event()));
        let expected = oracle.rows(self.at);
        let by_key = rows.iter().map(stored_form).map(|mut row| (row.remove("user_id").unwrap(), row));
        let found: BTreeMap<_, _> = by_key.collect();
        assert!(!expected.is_empty() && rows.len() == found.len() && found.keys().eq(expected.keys()), "{case}");
        for (key, row) in &found {
            assert_eq!(differences(&expected[key], row), [""; 0], "{key} in {case}");
        }
    }
}
