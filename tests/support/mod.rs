//! Real servers, worker processes and seeded traffic, for tests that see the binary from outside.
//!
//! `SEED` picks the traffic, and `FRESHET` a binary other than this checkout's.

pub mod http;
pub mod jobs;
pub mod kafka;
pub mod pipeline;
pub mod process;
pub mod redis;
pub mod registry;
pub mod s3;
pub mod store;
pub mod traffic;
pub mod worker;

use std::{
    str::FromStr,
    thread::sleep,
    time::{Duration, Instant, SystemTime},
};

pub const SECOND: i64 = 1_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

/// How long anything may take. It ends a test that would hang, and says nothing about speed.
pub const PATIENCE: Duration = Duration::from_secs(150);

/// Epoch milliseconds.
pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

pub fn from_env<T: FromStr>(name: &str, default: T) -> T {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name}={text} is not a valid number"));
    std::env::var(name).map_or(default, parse)
}

pub fn seed() -> u64 {
    from_env("SEED", 1)
}

/// Repeats a check until it succeeds.
#[track_caller]
pub fn eventually<T>(mut check: impl FnMut() -> anyhow::Result<T>) -> T {
    let started = Instant::now();
    loop {
        match check() {
            Ok(value) => return value,
            Err(error) if started.elapsed() > PATIENCE => panic!("after {PATIENCE:?}, with SEED={}: {error:#}", seed()),
            Err(_) => sleep((started.elapsed() / 8).clamp(Duration::from_millis(50), Duration::from_secs(1))),
        }
    }
}

/// Repeats assertions for some seconds, to show that something does not happen.
pub fn throughout(seconds: u64, mut check: impl FnMut()) {
    let started = Instant::now();
    while started.elapsed() < Duration::from_secs(seconds) {
        sleep(Duration::from_millis(200));
        check();
    }
}
