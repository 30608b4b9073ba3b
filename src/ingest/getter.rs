//! How one field gets its value from a decoded record.

use bumpalo::Bump;

use crate::config::Origin;
use crate::decode::{Offers, Paths, RECORD, ScopeId, scalar};
use crate::port::Record;
use crate::time::{format_time, parse_time, parse_zone};
use crate::value::{Value, join};

#[derive(Debug)]
pub(super) enum Getter {
    Nothing,
    Slot(usize),
    /// Of the whole record, from within one of its lists.
    BatchSlot(usize),
    Timestamp,
    Key,
    Topic,
    Header(String),
    Text(String),
    First(Vec<Getter>),
    Join(Vec<Getter>),
    /// A time, and its zone.
    Zoned(Box<[Getter; 2]>),
}

/// A record, with the values at its paths.
pub(super) struct Decoded<'s, 'a, R> {
    pub slots: &'s [Value<'a>],
    /// The whole record's, where `slots` are an element's.
    pub batch: &'s [Value<'a>],
    pub record: &'a R,
    pub topic: &'a str,
    pub arena: &'a Bump,
}

impl Getter {
    pub fn new(origin: &Origin, scope: ScopeId, paths: &mut Paths) -> Self {
        let mut inner = |origin: &Origin| Self::new(origin, scope, paths);
        match origin {
            Origin::First(options) => Self::First(options.iter().map(inner).collect()),
            Origin::Join(parts) => Self::Join(parts.iter().map(inner).collect()),
            Origin::Zoned(parts) => Self::Zoned(Box::new([inner(&parts[0]), inner(&parts[1])])),
            Origin::Path(at) if at.from_batch && scope != RECORD => Self::BatchSlot(paths.slot(RECORD, &at.path)),
            Origin::Path(at) => Self::Slot(paths.slot(scope, &at.path)),
            Origin::Timestamp => Self::Timestamp,
            Origin::Key => Self::Key,
            Origin::Topic => Self::Topic,
            Origin::Header(name) => Self::Header(name.clone()),
            Origin::Text(text) => Self::Text(text.clone()),
        }
    }

    pub fn get<'a>(&'a self, from: &Decoded<'_, 'a, impl Record>) -> Value<'a> {
        let text = |bytes: Option<&'a [u8]>| {
            bytes.filter(|bytes| str::from_utf8(bytes).is_ok()).map_or(Value::None, Value::from_text)
        };
        match self {
            Self::Nothing => Value::None,
            Self::Slot(slot) => from.slots[*slot],
            Self::BatchSlot(slot) => from.batch[*slot],
            Self::Timestamp => from.record.timestamp().map_or(Value::None, Value::Int),
            Self::Key => text(from.record.key()),
            Self::Topic => Value::from_text(from.topic.as_bytes()),
            Self::Header(name) => text(from.record.header(name)),
            Self::Text(text) => Value::from_text(text.as_bytes()),
            Self::First(options) => {
                options.iter().map(|option| option.get(from)).find(|value| value.is_some()).unwrap_or_default()
            }
            Self::Join(parts) => {
                join(parts.iter().map(|part| part.get(from)), from.arena).map_or(Value::None, Value::from_text)
            }
            Self::Zoned(parts) => zoned(parts[0].get(from), parts[1].get(from), from.arena),
        }
    }

    pub fn can_fill(&self, scope: ScopeId, offers: &Offers) -> bool {
        match self {
            Self::Slot(slot) => offers.has_slot(scope, *slot),
            Self::BatchSlot(slot) => offers.has_slot(RECORD, *slot),
            Self::First(options) => options.iter().any(|option| option.can_fill(scope, offers)),
            Self::Join(parts) => parts.iter().all(|part| part.can_fill(scope, offers)),
            Self::Zoned(parts) => parts[0].can_fill(scope, offers),
            _ => true,
        }
    }
}

fn zoned<'a>(time: Value<'a>, zone: Value<'a>, arena: &'a Bump) -> Value<'a> {
    let (Value::Text(written), Some(zone), None) = (time, zone.text(arena), parse_time(time, None)) else {
        return time;
    };
    let zone = String::from_utf8_lossy(zone);
    match parse_zone(&zone).and_then(|zone| parse_time(time, Some(&zone))) {
        Some(time) => scalar::text(format_time(time), arena),
        // Not the time alone, which the default zone would make a wrong one.
        None => scalar::text(format_args!("{} in the zone {zone}", String::from_utf8_lossy(written)), arena),
    }
}
