//! The process's clocks. The pure modules are told the time instead.

use std::sync::LazyLock;
use std::time::Instant;

use crate::time::{Millis, Now};

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn now() -> Now {
    Now { wall: jiff::Timestamp::now().as_millisecond(), steady: START.elapsed().as_millis() as Millis }
}
