//! From the shop's changed rows, whole ones and deltas, to Redis commands. Throughput is in rows.

#[allow(dead_code, reason = "each benchmark uses a part")]
mod common;

use std::hint::black_box;

use common::{Journal, RICH, SHOP, plan};
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use freshet::port::{Body, Request};
use freshet::sink::redis::{Encoder, Fencing};

fn encode(criterion: &mut Criterion) {
    let (plan, mut requests) = (plan(SHOP), Vec::new());
    Journal::of(&plan, RICH).play(Some(&mut |request| requests.push(request)));
    let rows = |request: &Request| if let Body::Rows(rows) = &request.body { rows.changes.len() as u64 } else { 0 };
    let mut encoder = Encoder::new(&plan, &[0], &plan.name);
    let mut group = criterion.benchmark_group("redis");
    group.sample_size(20).throughput(Throughput::Elements(requests.iter().map(rows).sum()));
    for (name, fencing) in [("standalone", Fencing::PerShard), ("cluster", Fencing::PerRow)] {
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                for request in &requests {
                    encoder.encode(request, fencing, |command, _| drop(black_box(command)));
                }
            });
        });
    }
}

criterion_group!(benches, encode);
criterion_main!(benches);
