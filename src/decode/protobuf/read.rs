//! Runs a message's plan over a record. A plan is only as deep as the paths, so nesting needs no limit here.

use super::wire::{Raw, Scalar, Wire, field};
use super::{Map, Message, Messages, Reading};
use crate::decode::Found;
use crate::time::SECOND;
use crate::value::Value;
use crate::wire::{Input, Malformed, same};

impl Messages {
    /// The message's indexes come before the body, unless they came `apart`.
    pub fn read<'a>(
        &self,
        apart: Option<Input<'_>>,
        mut body: Input<'a>,
        found: &mut Found<'a>,
    ) -> Result<(), Malformed> {
        let message = match apart {
            Some(mut indexes) => self.pick(&mut indexes)?,
            None => self.pick(&mut body)?,
        };
        message.read(body.0, found)
    }

    fn pick(&self, indexes: &mut Input<'_>) -> Result<&Message, Malformed> {
        let (mut within, mut picked) = (self, None);
        for index in message_indexes(indexes)? {
            let (message, nested) = within.0.get(index?).ok_or(Malformed::Choice)?;
            (within, picked) = (nested, Some(message));
        }
        picked.ok_or(Malformed::Choice)
    }
}

/// Where a message is declared in its file. No index at all stands for the first.
pub(super) fn message_indexes(
    input: &mut Input<'_>,
) -> Result<impl Iterator<Item = Result<usize, Malformed>>, Malformed> {
    let count = if input.is_empty() { 0 } else { input.signed()? };
    let mut next = move || if count == 0 { Ok(0) } else { input.signed() };
    let length = if count == 0 { 1 } else { count };
    Ok((0..length).map(move |_| usize::try_from(next()?).map_err(|_| Malformed::Range)))
}

impl Message {
    /// Adds to what is found, as a message that is written in several parts must.
    pub fn read<'a>(&self, bytes: &'a [u8], found: &mut Found<'a>) -> Result<(), Malformed> {
        for (slot, text) in &self.defaults {
            if !found.slots[*slot].is_some() {
                found.slots[*slot] = Value::from_text(found.arena.alloc_str(text).as_bytes());
            }
        }
        for fields in &self.passes {
            let mut input = Input(bytes);
            while !input.is_empty() {
                let (number, raw) = field(&mut input)?;
                let Some(wanted) = fields.iter().find(|wanted| wanted.number == number) else { continue };
                wanted.replaces.iter().for_each(|other| found.clear(other));
                match &wanted.reading {
                    Some(Reading::Scalar(wire, scalar, slot)) => {
                        found.slots[*slot] = scalar.value(raw.of(*wire)?, found.arena)?;
                    }
                    Some(reading) => reading.run(raw, found)?,
                    None => {}
                }
            }
        }
        if let Some(slot) = self.time {
            let [seconds, nanoseconds] = pair(bytes, [Wire::Varint; 2])?.map(|raw| raw.bits as i64);
            let time = seconds.checked_mul(SECOND).and_then(|time| time.checked_add(nanoseconds / 1_000_000));
            found.slots[slot] = time.map_or(Value::None, Value::Int);
        }
        Ok(())
    }
}

impl Reading {
    fn run<'a>(&self, raw: Raw<'a>, found: &mut Found<'a>) -> Result<(), Malformed> {
        match self {
            Self::Scalar(wire, scalar, slot) => found.slots[*slot] = scalar.value(raw.of(*wire)?, found.arena)?,
            Self::Content(scalar, want) => {
                found.look_into(want, raw.of(Wire::Sized)?.bytes, matches!(scalar, Scalar::String))?;
                if let Some(slot) = want.slot {
                    found.slots[slot] = scalar.value(raw, found.arena)?;
                }
            }
            Self::Message(wire, message) => message.read(raw.of(*wire)?.bytes, found)?,
            Self::List(wire, each, reading) => {
                let mut add =
                    |raw| found.add_element(each, |element| reading.iter().try_for_each(|how| how.run(raw, element)));
                if raw.wire == *wire {
                    return add(raw);
                }
                let mut packed = Input(raw.of(Wire::Sized)?.bytes);
                while !packed.is_empty() {
                    add(Raw::read(*wire, &mut packed)?)?;
                }
            }
            Self::Map(map) => map.read_entry(raw.of(Wire::Sized)?.bytes, found)?,
        }
        Ok(())
    }
}

impl Map {
    fn read_entry<'a>(&self, entry: &'a [u8], found: &mut Found<'a>) -> Result<(), Malformed> {
        let [key, value] = pair(entry, [self.key.0, self.value])?;
        let key = match &self.key.1 {
            Scalar::String => key.bytes,
            number => number.value(key, found.arena)?.text(found.arena).unwrap_or_default(),
        };
        let Some((_, want, reading)) = self.wanted.iter().find(|(wanted, ..)| same(wanted.as_bytes(), key)) else {
            return Ok(());
        };
        found.clear(want);
        reading.iter().try_for_each(|reading| reading.run(value, found))
    }
}

/// The fields 1 and 2 of a message.
#[inline]
fn pair(bytes: &[u8], wires: [Wire; 2]) -> Result<[Raw<'_>; 2], Malformed> {
    let (mut input, mut pair) = (Input(bytes), wires.map(Raw::zero));
    while !input.is_empty() {
        let (number, raw) = field(&mut input)?;
        if let Some(known) = pair.get_mut(number as usize - 1) {
            *known = raw.of(known.wire)?;
        }
    }
    Ok(pair)
}
