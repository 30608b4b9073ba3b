//! A block: one view's kept events for one shard, in a run for each type, so that a replay can skip expired runs unread.

use super::Strand;
use crate::feature::Span;
use crate::time::{Millis, TIME_BITS};
use crate::value::Value;
use crate::wire::{Input, Malformed, Output};

#[derive(Clone, Copy)]
pub struct Block<'a> {
    /// Read it with [`super::Layout::read`]. Blocks of one writer have the same bytes here.
    pub layout: &'a [u8],
    /// Whether the writer was working through a backlog.
    pub behind: bool,
    /// When its events were appended to their source topics.
    pub appended: Span,
    runs: Input<'a>,
}

/// Events of one strand, in the order of their arrival.
pub struct Run<'a> {
    pub strand: usize,
    /// The latest of their times.
    pub latest: Millis,
    events: Input<'a>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Event<'a> {
    /// Empty where the strand names it.
    pub event_type: &'a [u8],
    pub time: Millis,
    /// A hash of type and id, of which 56 bits are stored.
    pub fingerprint: u64,
    /// 0 when sampling dropped it.
    pub weight: f64,
    pub key: &'a [u8],
    /// A value for each of the strand's fields.
    pub values: &'a [u8],
}

#[inline]
pub(super) fn time(input: &mut Input<'_>) -> Result<Millis, Malformed> {
    input.fixed::<6>().and_then(|time| if time >> TIME_BITS == 0 { Ok(time as Millis) } else { Err(Malformed::Range) })
}

#[inline]
pub(super) fn put_time(out: &mut Vec<u8>, time: Millis) {
    out.put_fixed::<6>(time.clamp(0, (1 << TIME_BITS) - 1) as u64);
}

impl<'a> Block<'a> {
    pub(super) fn read(mut input: Input<'a>) -> Result<Self, Malformed> {
        let (layout, behind) = (input.bytes()?, input.byte()? != 0);
        Ok(Self {
            layout,
            behind,
            appended: Span { oldest: time(&mut input)?, newest: time(&mut input)? },
            runs: input,
        })
    }

    pub(super) fn put_head(out: &mut Vec<u8>, layout: &[u8], behind: bool, appended: Span) {
        out.put_bytes(layout);
        out.push(behind.into());
        put_time(out, appended.oldest);
        put_time(out, appended.newest);
    }

    pub fn next_run(&mut self) -> Result<Option<Run<'a>>, Malformed> {
        if self.runs.is_empty() {
            return Ok(None);
        }
        Ok(Some(Run { strand: self.runs.count()?, latest: time(&mut self.runs)?, events: Input(self.runs.bytes()?) }))
    }
}

impl<'a> Run<'a> {
    pub(super) fn put(out: &mut Vec<u8>, strand: usize, latest: Millis, events: &[u8]) {
        out.put_unsigned(strand as u64);
        put_time(out, latest);
        out.put_bytes(events);
    }

    #[inline]
    pub fn next_event(&mut self, strand: &Strand) -> Result<Option<Event<'a>>, Malformed> {
        let input = &mut self.events;
        if input.is_empty() {
            return Ok(None);
        }
        Ok(Some(Event {
            event_type: if strand.event_type.is_none() { input.bytes()? } else { &[] },
            time: time(input)?,
            fingerprint: input.fixed::<7>()?,
            weight: input.value()?.number().filter(|weight| *weight >= 0.0).ok_or(Malformed::Range)?,
            key: input.bytes()?,
            values: if strand.fields.is_empty() { &[] } else { input.bytes()? },
        }))
    }
}

impl Event<'_> {
    #[inline]
    pub(super) fn put(&self, out: &mut Vec<u8>) {
        if !self.event_type.is_empty() {
            out.put_bytes(self.event_type);
        }
        put_time(out, self.time);
        out.put_fixed::<7>(self.fingerprint);
        out.put_value(Value::Float(self.weight));
        out.put_bytes(self.key);
        if !self.values.is_empty() {
            out.put_bytes(self.values);
        }
    }
}
