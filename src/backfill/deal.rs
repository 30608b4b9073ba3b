//! Deals keys into bins, so that all of one key's events and labels meet in one.

use std::str::FromStr;

use super::coverage::InputCoverage;
use super::sorted::Item;
use super::spool::Spool;
use crate::config::{EVENT_TYPE, FieldId, MOST_SKEW, TIME};
use crate::feature::Span;
use crate::files::{Intake, Position};
use crate::ingest::{Bounds, Destination, Outcome};
use crate::journal::{Event, key_hash};
use crate::time::{Millis, TIME_BITS};
use crate::value::Value;
use crate::wire::{Input, Malformed, Output};

const ROW_BITS: u32 = 40;

/// One of several shares of the keys.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    index: u32,
    count: u32,
}

impl FromStr for Part {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let part = || text.split_once('/').and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
        let part = part().map(|(index, count)| Self { index, count }).filter(|part| part.index < part.count);
        part.ok_or("write I/N, where I counts from 0: the parts of four are 0/4 to 3/4")
    }
}

impl Part {
    /// Adds the item to its key's bin, if that key is in this share. There is a power of two of bins.
    #[inline]
    pub(super) fn deal(self, item: &Item<'_>, spool: &mut Spool) -> bool {
        let hash = key_hash(item.key);
        let is_ours = ((hash >> 32) * u64::from(self.count)) >> 32 == u64::from(self.index);
        if is_ours {
            item.add_to(spool, hash as usize & (spool.bins() - 1));
        }
        is_ours
    }
}

pub fn is_within_calendar(time: Millis) -> bool {
    time >> TIME_BITS == 0
}

/// Takes one thread's events.
pub struct Dealer {
    pub spool: Spool,
    pub coverage: InputCoverage,
    part: Part,
    /// The times that rows are wanted at.
    asked: Span,
    origin: u64,
    body: Vec<u8>,
}

impl Dealer {
    pub fn new(spool: Spool, coverage: InputCoverage, part: Part, asked: Span) -> Self {
        Self { spool, coverage, part, asked, origin: 0, body: Vec::new() }
    }
}

impl Destination for Dealer {
    #[inline]
    fn add(&mut self, _: usize, kind: usize, event: &Event<'_>, _: Millis) {
        if event.time < self.asked.newest {
            self.body.clear();
            self.body.put_unsigned(kind as u64);
            self.body.put_fixed::<7>(event.fingerprint);
            self.body.put_value(Value::Float(event.weight));
            self.body.put_bytes(event.event_type);
            self.body.extend_from_slice(event.values);
            let item = Item { key: event.key, time: event.time.max(0), origin: self.origin, body: &self.body };
            self.part.deal(&item, &mut self.spool);
        }
    }

    #[inline(always)]
    fn observe<'v>(&mut self, _: Outcome, field: impl Fn(FieldId) -> Value<'v>) {
        if let (Value::Text(event_type), Value::Int(time)) = (field(EVENT_TYPE), field(TIME)) {
            self.coverage.record_event(event_type, time);
        }
    }
}

/// The event that a [`Dealer`] made this item of, with its kind.
#[inline]
pub fn event_of<'a>(item: &Item<'a>) -> Result<(usize, Event<'a>), Malformed> {
    let mut body = Input(item.body);
    let (kind, fingerprint, weight) =
        (body.count()?, body.fixed::<7>()?, body.value()?.number().ok_or(Malformed::Range)?);
    Ok((kind, Event { event_type: body.bytes()?, time: item.time, fingerprint, weight, key: item.key, values: body.0 }))
}

pub fn position_of(origin: u64) -> Position {
    Position { file: (origin >> ROW_BITS) as usize, row: origin & ((1 << ROW_BITS) - 1) }
}

impl Intake for Dealer {
    /// No event in a file is from the future.
    fn clock(&self) -> Bounds {
        Bounds { earliest: self.asked.oldest.min(1 << TIME_BITS), latest: Millis::MAX - MOST_SKEW }
    }

    #[inline(always)]
    fn begin_row(&mut self, position: Position) {
        self.origin = (position.file as u64) << ROW_BITS | position.row;
    }

    fn pause(&mut self) -> anyhow::Result<()> {
        self.spool.spill_if_full()
    }
}
