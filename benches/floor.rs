//! The least that a worker could cost: ingest's own consumer, which fetches records and discards them.
//! `benches/race/run wide floor` runs it as `floor CONFIG RECORDS`. It prints a line when it has had them all.

use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::Context;
use freshet::kafka::{GroupConsumer, Reads, Role, settings};
use freshet::port::Consumer;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> anyhow::Result<()> {
    let usage = "run this through `benches/race/run wide floor`";
    let [_, config, records] = std::env::args().collect::<Vec<_>>().try_into().ok().context(usage)?;
    let (plan, mut left) = (freshet::config::load(Path::new(&config))?, records.parse::<usize>()?);
    let topics: Vec<_> = plan.source_topics().collect();
    let mut consumer =
        GroupConsumer::join(&settings(&plan, Role::Ingest { thread: 0 }), &topics, Reads::FromBeginning)?;
    while left > 0 {
        consumer.event()?;
        while let polled @ 1.. = consumer.poll(plan.kafka.max_poll_records, |_, _| {}) {
            left = left.saturating_sub(polled);
        }
        thread::sleep(Duration::from_micros(1_500));
    }
    println!("done");
    loop {
        thread::park();
    }
}
