//! The broker's time, kept on the worker's steady clock, so that a wrong or jumping wall clock is noticed at once.

use crate::ingest::Bounds;
use crate::shard::Clock;
use crate::time::{Millis, Now, SECOND};

const TOLERANCE: Millis = 5 * SECOND;

#[derive(Debug, Default)]
pub(super) struct BrokerClock(Option<Offset>);

/// The broker's time less our steady time was between `least` and `most`, as learnt at the steady time `at`.
#[derive(Clone, Copy, Debug)]
struct Offset {
    least: Millis,
    most: Millis,
    at: Millis,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Reading {
    pub shard: Clock,
    pub ingest: Bounds,
    pub max_broker_time: Millis,
    /// By how much the wall clock is ahead of the broker's, when that is too much either way.
    pub error: Option<Millis>,
}

impl BrokerClock {
    /// The broker stamped a record `appended` at some moment between two steady times.
    pub fn observe(&mut self, appended: Millis, sent: Millis, acknowledged: Millis) {
        let mut new = Offset { least: appended - acknowledged, most: appended - sent, at: acknowledged };
        // A slow answer says little, so what was known stays, widened by a thousandth for drift.
        if let Some(old) = self.0 {
            let drift = (acknowledged - old.at) / 1_000 + 1;
            let (least, most) = (new.least.max(old.least - drift), new.most.min(old.most + drift));
            if least <= most {
                new = Offset { least, most, ..new };
            }
        }
        self.0 = Some(new);
    }

    /// Whether the broker's time is known closely, and the wall clock agrees with it.
    pub fn is_sure(&self, now: Now) -> bool {
        self.0.is_some_and(|offset| (now.wall - now.steady - offset.least).abs() <= TOLERANCE)
    }

    pub fn read(&self, now: Now) -> Option<Reading> {
        let offset = self.0?;
        let (broker, latest) = (now.steady + offset.least, now.steady + offset.most);
        let is_trusted = (broker - TOLERANCE..=latest + TOLERANCE).contains(&now.wall);
        // Either clock may be the wrong one. Too early a time loses nothing, and too late a time drops events for good.
        let earliest = now.wall.min(broker);
        // After a slow answer the bounds are far apart, and a clock that is well ahead can lie between them.
        let time = if is_trusted { now.wall.min(broker + TOLERANCE) } else { earliest };
        Some(Reading {
            shard: Clock { time, broker, steady: now.steady, is_trusted },
            ingest: Bounds { earliest, latest: now.wall.max(broker) },
            max_broker_time: latest,
            error: (!is_trusted).then_some(now.wall - broker),
        })
    }
}
