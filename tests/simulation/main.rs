//! The product's own loops, over a fake Kafka and a fake store, in virtual time.
//!
//! `SEED` is the first seed and `RUNS` the number of runs: `SEED=7 RUNS=1 cargo test --test simulation seeded`.

#[path = "../oracle/mod.rs"]
mod oracle;
#[path = "../support/mod.rs"]
#[allow(dead_code, reason = "only its Redis is used")]
mod support;

mod audits;
mod changes;
mod claims;
mod contract;
mod deploys;
mod fake;
mod faults;
mod formats;
mod judge;
mod language;
mod losses;
mod pipeline;
mod releases;
mod scenes;
mod seeded;
mod world;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
