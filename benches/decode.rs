//! CPU time for a source record, with the same events in each format: decoding alone, and all that the reader does.

use std::hint::black_box;
use std::path::Path;
use std::sync::Arc;

use bumpalo::Bump;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use freshet::config;
use freshet::decode::protobuf::parse_file;
use freshet::decode::{Decoder, Schema, SchemaId};
use freshet::ingest::{Bounds, FieldMap, Reader};
use freshet::journal::Blocks;
use freshet::port::{Lookup, OwnedRecord, Schemas};
use freshet::traffic::{Encoding, Mix, SCHEMA, Traffic};

const NOW: i64 = 1_800_000_000_000;
const RECORDS: usize = 10_000;

struct OneSchema(Arc<Decoder>);

impl Schemas for OneSchema {
    fn decoder(&mut self, _: usize, _: &SchemaId) -> Lookup {
        Lookup::Ready(Arc::clone(&self.0))
    }
}

/// By topic, as a consumer gets them.
fn records(encoding: Encoding, mix: Mix) -> Vec<OwnedRecord> {
    let schema = apache_avro::Schema::parse_str(SCHEMA).unwrap();
    let mut traffic = Traffic::new(&schema, 1, mix, 100_000, 1).unwrap().encoded(encoding, Some(1));
    let mut events: Vec<_> = (0..RECORDS).map(|_| traffic.next(NOW).unwrap().clone()).collect();
    events.sort_by_key(|event| event.topic);
    let values = events.into_iter().map(|event| Some(event.value));
    values.map(|value| OwnedRecord { value, timestamp: Some(NOW), ..OwnedRecord::default() }).collect()
}

fn reading(criterion: &mut Criterion) {
    let plan = config::parse(include_str!("../config/shop.toml"), Path::new("shop.toml"), &|_| None).unwrap();
    let (fields, plan) = (FieldMap::new(&plan, 0), Arc::new(plan));
    let formats = [
        ("avro", Encoding::Avro, Schema::avro(SCHEMA, &[]).unwrap()),
        ("protobuf", Encoding::Protobuf, Schema::ProtoFile(parse_file(Encoding::Protobuf.schema(), &[]).unwrap())),
        ("json", Encoding::Json, Schema::Json),
    ];
    for (format, encoding, schema) in formats {
        let (decoder, seed) = (Arc::new(fields.decoder(&schema).unwrap()), records(encoding, Mix::Seed));
        let mut group = criterion.benchmark_group(format);
        group.throughput(Throughput::Elements(RECORDS as u64));
        group.bench_function("decode", |bencher| {
            bencher.iter(|| {
                let arena = Bump::new();
                let mut found = fields.blank(&arena);
                for value in seed.iter().flat_map(|record| &record.value) {
                    decoder.decode(&value[5..], black_box(&mut found)).unwrap();
                }
            });
        });
        for (name, records) in [("read/seed", seed), ("read/rich", records(encoding, Mix::Rich))] {
            let (mut reader, mut blocks) = (Reader::new(&plan, 0), Blocks::new(&plan));
            let (mut schemas, clock) = (OneSchema(Arc::clone(&decoder)), Bounds { earliest: NOW, latest: NOW });
            group.bench_function(name, |bencher| {
                bencher.iter(|| {
                    for batch in records.chunks(plan.kafka.max_poll_records) {
                        reader.read("events", batch, clock, &mut schemas, &mut blocks, |_, aside| panic!("{aside:?}"));
                    }
                    blocks.cut_all();
                    blocks.take().count()
                });
            });
        }
    }
}

criterion_group!(benches, reading);
criterion_main!(benches);
