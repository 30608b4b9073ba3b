//! Freshet turns a Kafka stream of user behaviour into real-time features.
//!
//! An event passes through the modules in this order: [`decode`], [`ingest`], [`journal`], [`state`], [`feature`],
//! [`coverage`], [`shard`]. They are pure: they take time as an argument and know no client. [`stage`] runs them as two loops over
//! the traits of [`port`], which [`kafka`], [`registry`] and [`sink`] implement and [`worker`] wires together.
//! [`lag`], which is pure too, judges the pool from outside, and [`monitor`] feeds and serves it.

pub mod archive;
pub mod backfill;
pub mod clock;
pub mod command;
pub mod config;
pub mod coverage;
pub mod credentials;
pub mod decode;
pub mod deployment;
pub mod expr;
pub mod feature;
pub mod feed;
pub mod files;
pub mod ingest;
pub mod journal;
pub mod kafka;
pub mod lag;
pub mod ledger;
pub mod monitor;
pub mod port;
pub mod registry;
pub mod shard;
pub mod sink;
pub mod stage;
pub mod state;
pub mod time;
pub mod traffic;
pub mod value;
pub mod wire;
pub mod worker;
