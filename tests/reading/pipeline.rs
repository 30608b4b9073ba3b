//! A reader with a registry in memory, and the events that it puts in the journal.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use bumpalo::Bump;
use freshet::config::{self, Plan};
use freshet::decode::protobuf::parse_file;
use freshet::decode::{Schema, SchemaId};
use freshet::ingest::{Aside, Bounds, FieldMap, Outcome, Reader, Tally};
use freshet::journal::{Blocks, Entries, Entry, Layout};
use freshet::port::{Lookup, OwnedRecord, Schemas};
use freshet::registry::Finder;
use freshet::wire::Input;

pub const NOW: i64 = 1_800_000_000_000;
pub const PENDING_SCHEMA: u32 = 99;

pub struct Pipeline {
    reader: Reader,
    registry: Registry,
}

/// A schema's id is its place in the list, from 1.
struct Registry(Arc<Plan>, Vec<String>);

impl Schemas for Registry {
    fn decoder(&mut self, source: usize, id: &SchemaId) -> Lookup {
        let number = match id {
            SchemaId::Number(PENDING_SCHEMA) => return Lookup::Pending,
            SchemaId::Number(number) => *number as usize,
            SchemaId::Guid(guid) => guid.as_u128() as usize,
            SchemaId::Version(_) => {
                let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
                return runtime.block_on(Finder::new(&self.0).unwrap().find(source, id)).unwrap();
            }
        };
        let schema = match self.1.get(number - 1) {
            None => return Lookup::Unknown,
            Some(text) if text.starts_with("syntax") => parse_file(text, &[]).map(Schema::ProtoFile),
            Some(text) => Schema::avro(text, &[]),
        };
        let decoder = schema.and_then(|schema| FieldMap::new(&self.0, source).decoder(&schema));
        decoder.map_or_else(|cause| Lookup::Unreadable(cause.into()), |decoder| Lookup::Ready(decoder.into()))
    }
}

/// `tables` are the sources, views and sampling.
pub fn plan(tables: &str) -> Plan {
    let text = format!(
        "name = 'test'\nshards = 1\nkafka.brokers = 'localhost:1'\nregistry.url = 'http://localhost:1'\n\
         sink = [{{ type = 'redis', url = 'redis://localhost:1' }}]\n{tables}"
    );
    config::parse(&text, Path::new("test.toml"), &|_| None).unwrap()
}

#[derive(Debug, Default)]
pub struct Read {
    pub tally: Tally,
    pub asides: Vec<Aside>,
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub view: String,
    pub key: String,
    pub event_type: String,
    pub time: i64,
    pub weight: f64,
    pub fields: BTreeMap<String, String>,
}

impl Read {
    /// Of a lone record: its outcome, the reason of its dead letter, or "waiting".
    pub fn verdict(&self) -> &'static str {
        let counted: Vec<_> = Outcome::NAMES.into_iter().zip(self.tally.outcomes).filter(|each| each.1 > 0).collect();
        match (counted.as_slice(), self.asides.as_slice()) {
            ([], [Aside::Waiting]) => "waiting",
            ([("dead_letter", 1)], [Aside::Rejected(rejection)]) if self.events.is_empty() => rejection.reason.name(),
            ([(outcome, 1)], []) => outcome,
            _ => panic!("not one outcome: {self:?}"),
        }
    }
}

impl Pipeline {
    pub fn new(tables: &str, schemas: &[&str]) -> Self {
        let plan = Arc::new(plan(tables));
        let schemas = schemas.iter().map(ToString::to_string).collect();
        Self { reader: Reader::new(&plan, 0), registry: Registry(plan, schemas) }
    }

    pub fn read_json(&mut self, value: &serde_json::Value) -> Read {
        self.read_one(value.to_string())
    }

    pub fn read_one(&mut self, value: impl Into<Vec<u8>>) -> Read {
        self.read(&[OwnedRecord { value: Some(value.into()), ..OwnedRecord::default() }])
    }

    pub fn read(&mut self, records: &[OwnedRecord]) -> Read {
        let (mut blocks, mut read) = (Blocks::new(&self.registry.0), Read::default());
        let (clock, set_aside) = (Bounds { earliest: NOW, latest: NOW }, |_: &_, aside| read.asides.push(aside));
        read.tally = self.reader.read("events", records, clock, &mut self.registry, &mut blocks, set_aside);
        blocks.cut_all();
        read.events = blocks.take().flat_map(|(_, record)| events_in(&record)).collect();
        read
    }
}

fn events_in(record: &[u8]) -> Vec<Event> {
    let (mut entries, mut events, arena) = (Entries::of(record).unwrap(), Vec::new(), Bump::new());
    let text = |bytes: &[u8]| String::from_utf8(bytes.into()).unwrap();
    while let Some(Entry::Block(mut block)) = entries.read().unwrap() {
        let layout = Layout::read(block.layout).unwrap();
        while let Some(mut run) = block.next_run().unwrap() {
            let strand = &layout.strands[run.strand];
            while let Some(event) = run.next_event(strand).unwrap() {
                let mut values = Input(event.values);
                let field = |name: &String| Some((name.clone(), text(values.value().unwrap().text(&arena)?)));
                events.push(Event {
                    view: layout.view.clone(),
                    key: text(event.key),
                    event_type: strand.event_type.clone().unwrap_or_else(|| text(event.event_type)),
                    time: event.time,
                    weight: event.weight,
                    fields: strand.fields.iter().filter_map(field).collect(),
                });
            }
        }
    }
    events
}
