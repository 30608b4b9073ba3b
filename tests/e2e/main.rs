//! The `freshet` binary from outside, on real Kafka, Redis and a schema registry. `tests/run` installs those.
//!
//! Tests share one broker and one registry, and each has its own topics and its own Redis.

#[path = "../oracle/mod.rs"]
mod oracle;
#[path = "../support/mod.rs"]
mod support;

mod archive;
mod changes;
mod chaos;
mod check;
mod commands;
mod coverage;
mod dead_letters;
mod deploy;
mod files;
mod groups;
mod import;
mod ingest;
mod isolation;
mod journal;
mod lag;
mod memory;
mod operations;
mod oracle_by_hand;
mod page;
mod recovery;
mod rows;
mod scaling;
mod schemas;
mod security;
mod shapes;
mod sinks;
mod starting_over;
mod stores;
mod withheld_status;
