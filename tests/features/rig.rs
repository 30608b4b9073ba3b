//! The router, one shard and a store, on a clock that the test moves.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use bumpalo::Bump;
use freshet::config::{self, Plan};
use freshet::feature::{Cell, Datum};
use freshet::ingest::{Bounds, Router};
use freshet::journal::Blocks;
use freshet::port::{Action, Body, Rows, Verdict};
use freshet::shard::{Checkpoint, Clock, Counts, Options, Shard};
use freshet::value::Value;

use crate::oracle::{Event, Stored};

/// 2027-01-15T08:00:00Z.
pub const START: i64 = 1_800_000_000_000;
pub const SECOND: i64 = 1_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const NEVER_HOT: usize = usize::MAX;

/// A config with one view, keyed by `user`. `features` are inline tables, and `more` is any other tables.
pub fn config_of(features: &str, more: &str) -> String {
    format!(
        r#"name = "test"
shards = 1
kafka.brokers = "localhost:9092"
registry.url = "http://localhost:8081"
sink = [{{ type = "redis", url = "redis://localhost:6379" }}]
{more}
[[source]]
topics = ["events"]
format = "registry"
fields = {{ event_id = "id", event_type = "type", time = "time", user = "user", item = "item", page = "page", price = "price" }}

[[view]]
name = "user"
key = "user"
feature = [
{features}
]
"#
    )
}

pub fn parse(config: &str) -> Result<Plan, String> {
    config::parse(config, Path::new("test.toml"), &|_| None).map_err(|error| error.to_string())
}

pub struct StoredRow {
    pub cells: Stored,
    pub expires: i64,
    pub digest: u64,
}

pub struct Rig {
    pub plan: Arc<Plan>,
    pub now: i64,
    /// By view, then key.
    pub store: Vec<BTreeMap<String, StoredRow>>,
    pub writes: usize,
    pub overflows: u64,
    pub counts: Vec<Counts>,
    pub shard: Shard,
    options: Options,
    steady: i64,
    /// That of ingest.
    written_by: Arc<Plan>,
    router: Router,
    journal: Vec<(i64, Vec<u8>)>,
}

impl Rig {
    pub fn new(config: &str, hot_after: usize, now: i64) -> Self {
        let plan = parse(config).unwrap_or_else(|error| panic!("{error}\n{config}"));
        let plan = Arc::new(Plan { shards: 1, ..plan });
        let options = Options { hot_after, ..Options::seeded(1) };
        let mut rig = Self {
            store: plan.views.iter().map(|_| BTreeMap::new()).collect(),
            counts: vec![Counts::default(); plan.views.len()],
            shard: Shard::new(&plan, 0, Checkpoint::default(), options),
            written_by: Arc::clone(&plan),
            router: Router::new(&plan, 0),
            journal: Vec::new(),
            writes: 0,
            overflows: 0,
            steady: 0,
            plan,
            now,
            options,
        };
        rig.restart(0);
        rig
    }

    /// A new owner takes over from the last checkpoint, after an outage.
    pub fn restart(&mut self, outage: i64) {
        self.now += outage;
        self.options.seed += 1;
        self.shard = Shard::new(&self.plan, 0, self.shard.checkpoint(), self.options);
        let claim = self.shard.take_claim_record().unwrap();
        self.append(claim);
        assert!(self.shard.is_serving());
    }

    /// Ingest goes on under another config, and compute under the first.
    pub fn ingest_with(&mut self, config: &str) {
        self.written_by = Arc::new(Plan { shards: 1, ..parse(config).unwrap() });
        self.router = Router::new(&self.written_by, 0);
    }

    /// The shard reads the events, and writes nothing yet.
    pub fn send<'e>(&mut self, events: impl IntoIterator<Item = &'e Event>) {
        let (mut blocks, arena) = (Blocks::new(&self.written_by), Bump::new());
        self.router.set_clock(Bounds { earliest: self.now, latest: self.now });
        for event in events {
            let field = |field: usize| match self.written_by.fields[field].as_str() {
                "event_id" => Value::from_text(event.id.as_bytes()),
                "event_type" => Value::from_text(event.kind.as_bytes()),
                "time" => Value::Int(event.time),
                name => Value::from_text(event.fields.get(name).map_or(&[], String::as_bytes)),
            };
            self.router.route(field, || Some(self.now), &arena, &mut blocks).unwrap();
        }
        blocks.cut_all();
        blocks.take().for_each(|(_, record)| self.append(record));
    }

    fn append(&mut self, record: Vec<u8>) {
        self.journal.push((self.now, record));
        for (offset, (appended, record)) in self.journal.iter().enumerate().skip(self.shard.next_offset() as usize) {
            self.shard.read(offset as i64, *appended, record, self.clock(), &mut self.counts).unwrap();
        }
    }

    fn clock(&self) -> Clock {
        Clock { time: self.now, broker: self.now, steady: self.steady, is_trusted: true }
    }

    /// Moves the clocks on, and stores the rows that the shard offers by then.
    pub fn pass(&mut self, time: i64) {
        (self.now, self.steady) = (self.now + time, self.steady + time);
        self.shard.advance(self.clock());
        loop {
            let Some(request) = self.shard.request(self.steady) else {
                if self.shard.has_rows_ready() { continue } else { return }
            };
            if let Body::Rows(rows) = &request.body {
                self.write(rows);
            }
            let verdict = Verdict::Done { mismatched: Vec::new() };
            self.shard.acknowledge(&request.receipt(verdict, 0), |_| {});
        }
    }

    /// Stores every row that is owed at this time, and takes a checkpoint.
    pub fn settle_at(&mut self, time: i64) {
        self.steady += 10 * SECOND;
        self.pass(time - self.now);
        self.shard.seal();
        assert!(self.shard.is_settled());
    }

    /// Checks always pass and rows never expire, so that neither can make up for a write that is missing.
    fn write(&mut self, rows: &Rows) {
        let names: Vec<_> = rows.view.cell_names().collect();
        let text = |datum: Datum| datum.with_text(&mut Vec::new(), |text| String::from_utf8(text.to_vec()).unwrap());
        let store = &mut self.store[rows.index];
        if rows.changes.iter().any(|change| !matches!(change.action, Action::Check)) {
            self.overflows += rows.cells.overflows;
        }
        for change in &rows.changes {
            let Some(key) = rows.key(change).map(|key| String::from_utf8(key.to_vec()).unwrap()) else { continue };
            let (mark, mut row) = match change.action {
                Action::Check => continue,
                Action::Delete => {
                    store.remove(&key);
                    continue;
                }
                Action::Whole { row, expires } => {
                    (row, StoredRow { cells: Stored::new(), expires: expires.unwrap(), digest: change.digest })
                }
                Action::Delta { row, base, expires, .. } => {
                    let stored = store.remove(&key).expect("a delta needs a row");
                    assert_eq!(stored.digest, base);
                    (row, StoredRow { expires: expires.unwrap_or(stored.expires), digest: change.digest, ..stored })
                }
            };
            for (index, datum) in rows.written(change.action) {
                match datum.cell {
                    Cell::Absent => row.cells.remove(names[index]),
                    _ => row.cells.insert(names[index].into(), text(datum)),
                };
            }
            let cells = names.iter().zip(rows.cells.row(mark, names.len()));
            let present = cells.filter(|(_, datum)| datum.cell != Cell::Absent);
            let whole: Stored = present.map(|(name, datum)| (name.to_string(), text(datum))).collect();
            assert_eq!(row.cells, whole, "a write of {key} at {} left out a field that had changed", self.now);
            store.insert(key, row);
            self.writes += 1;
        }
    }

    pub fn rows(&self, view: usize) -> BTreeMap<String, Stored> {
        self.store[view].iter().map(|(key, row)| (key.clone(), row.cells.clone())).collect()
    }

    /// A field of the first view's row for the key `ann`.
    pub fn cell(&self, name: &str) -> Option<&str> {
        self.store[0].get("ann")?.cells.get(name).map(String::as_str)
    }
}

/// An event of the key `ann`.
pub fn event(id: impl ToString, kind: &str, time: i64, fields: &[(&str, &str)]) -> Event {
    Event::new(&id.to_string(), kind, time, &[&[("user", "ann")], fields].concat())
}
