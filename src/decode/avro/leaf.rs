//! Avro's scalar and logical types, each read as the value that its text would be.

use std::fmt::Write;

use apache_avro::schema::{InnerDecimalSchema, UuidSchema};
use apache_avro::{Schema, Uuid};
use bumpalo::Bump;
use bumpalo::collections::String as ArenaString;
use jiff::Timestamp;
use jiff::tz::Offset;

use super::Step;
use crate::decode::scalar::{opaque, single, text, utf8};
use crate::value::Value;
use crate::wire::{Input, Malformed};

const LARGEST_SCALE: i64 = 400;

#[derive(Debug)]
pub(super) enum Leaf {
    Boolean,
    Long,
    Float,
    Double,
    String,
    Enum(Box<[String]>),
    Date,
    /// A time without a zone, with the nanoseconds in its unit.
    Local(i128),
    /// With their length, when the schema fixes it.
    Bytes(Option<usize>, Meaning),
}

#[derive(Debug)]
pub(super) enum Meaning {
    Opaque,
    Uuid,
    Decimal { scale: usize },
    BigDecimal,
}

impl Leaf {
    /// `schema` is a scalar.
    pub fn of(schema: &Schema) -> Self {
        match schema {
            Schema::Boolean => Self::Boolean,
            Schema::Float => Self::Float,
            Schema::Double => Self::Double,
            Schema::String | Schema::Uuid(UuidSchema::String) => Self::String,
            Schema::Enum(choices) => Self::Enum(choices.symbols.as_slice().into()),
            Schema::Date => Self::Date,
            Schema::LocalTimestampMillis => Self::Local(1_000_000),
            Schema::LocalTimestampMicros => Self::Local(1_000),
            Schema::LocalTimestampNanos => Self::Local(1),
            Schema::Bytes => Self::Bytes(None, Meaning::Opaque),
            Schema::Fixed(fixed) | Schema::Duration(fixed) => Self::Bytes(Some(fixed.size), Meaning::Opaque),
            Schema::Uuid(UuidSchema::Bytes) => Self::Bytes(None, Meaning::Uuid),
            Schema::Uuid(UuidSchema::Fixed(fixed)) => Self::Bytes(Some(fixed.size), Meaning::Uuid),
            Schema::BigDecimal => Self::Bytes(None, Meaning::BigDecimal),
            Schema::Decimal(decimal) => {
                let size = if let InnerDecimalSchema::Fixed(fixed) = &decimal.inner { Some(fixed.size) } else { None };
                Self::Bytes(size, Meaning::Decimal { scale: decimal.scale })
            }
            _ => Self::Long,
        }
    }

    /// Whether it can hold JSON or a message.
    pub fn has_content(&self) -> bool {
        matches!(self, Self::String | Self::Bytes(None, Meaning::Opaque))
    }

    pub fn skip(&self) -> Option<Step> {
        Some(match self {
            Self::Long | Self::Enum(_) | Self::Date | Self::Local(_) => Step::SkipVarint,
            Self::String | Self::Bytes(None, _) => Step::SkipBytes,
            Self::Boolean => Step::SkipFixed(1),
            Self::Float => Step::SkipFixed(4),
            Self::Double => Step::SkipFixed(8),
            Self::Bytes(Some(0), _) => return None,
            Self::Bytes(Some(length), _) => Step::SkipFixed(*length),
        })
    }

    pub fn read<'a>(&self, mut input: Input<'a>, arena: &'a Bump) -> Result<(Value<'a>, Input<'a>), Malformed> {
        let value = match self {
            Self::Boolean => match input.byte()? {
                truth @ 0..=1 => Value::Bool(truth == 1),
                _ => return Err(Malformed::Choice),
            },
            Self::Long => Value::Int(input.signed()?),
            Self::Float => single(f32::from_le_bytes(input.array()?)),
            Self::Double => Value::from_float(f64::from_le_bytes(input.array()?)),
            Self::String => string(&mut input)?,
            Self::Enum(symbols) => {
                let symbol = usize::try_from(input.signed()?).ok().and_then(|index| symbols.get(index));
                Value::from_text(arena.alloc_str(symbol.ok_or(Malformed::Choice)?).as_bytes())
            }
            Self::Date => date(input.signed()?, arena),
            Self::Local(unit) => civil(input.signed()?, *unit).map_or(Value::None, |time| text(time, arena)),
            Self::Bytes(Some(length), meaning) => meaning.of(input.take(*length)?, arena)?,
            Self::Bytes(None, meaning) => meaning.of(sized(&mut input)?, arena)?,
        };
        Ok((value, input))
    }
}

impl Meaning {
    fn of<'a>(&self, bytes: &'a [u8], arena: &'a Bump) -> Result<Value<'a>, Malformed> {
        Ok(match self {
            Self::Opaque => opaque(bytes, arena),
            Self::Uuid => Uuid::from_slice(bytes).map_or_else(|_| opaque(bytes, arena), |uuid| text(uuid, arena)),
            Self::Decimal { scale } => decimal(bytes, *scale as i64, arena),
            Self::BigDecimal => {
                let mut inner = Input(bytes);
                decimal(sized(&mut inner)?, inner.signed()?, arena)
            }
        })
    }
}

/// Bytes after their length.
#[inline(always)]
pub(super) fn sized<'a>(input: &mut Input<'a>) -> Result<&'a [u8], Malformed> {
    // Rotating a zigzag number's sign bit to the top makes a negative length too long to take.
    let length = input.unsigned()?.rotate_right(1);
    input.take(usize::try_from(length).map_err(|_| Malformed::Range)?)
}

#[inline(always)]
pub(super) fn string<'a>(input: &mut Input<'a>) -> Result<Value<'a>, Malformed> {
    let ahead = input.0;
    let bytes = sized(input)?;
    // One load shows a short string to be ASCII, where a loop would stumble on its length.
    match ahead.first_chunk().map(|bytes| u128::from_le_bytes(*bytes) & u128::from_ne_bytes([0x80; 16])) {
        Some(high_bits) if high_bits.trailing_zeros() as usize / 8 > bytes.len() => Ok(Value::from_text(bytes)),
        _ => utf8(bytes),
    }
}

pub(in crate::decode) fn civil(count: i64, nanoseconds: i128) -> Option<jiff::civil::DateTime> {
    let since_epoch = jiff::SignedDuration::try_from_nanos_i128(i128::from(count) * nanoseconds)?;
    Timestamp::from_duration(since_epoch).ok().map(|time| Offset::UTC.to_datetime(time))
}

pub(in crate::decode) fn date(days: i64, arena: &Bump) -> Value<'_> {
    civil(days, 86_400_000_000_000).map_or(Value::None, |time| text(time.date(), arena))
}

/// Exact text without trailing zeros. A number of over 38 digits is no value.
pub(in crate::decode) fn decimal<'a>(big_endian: &[u8], scale: i64, arena: &'a Bump) -> Value<'a> {
    let sign = big_endian.first().map_or(0, |first| i128::from(*first as i8 >> 7));
    let unscaled = big_endian.iter().try_fold(sign, |sum, byte| sum.checked_mul(256)?.checked_add((*byte).into()));
    let Some(unscaled) = unscaled.filter(|_| (-LARGEST_SCALE..=LARGEST_SCALE).contains(&scale)) else {
        return Value::None;
    };
    let mut digits = ArenaString::from_str_in(if unscaled < 0 { "-" } else { "" }, arena);
    let (places, zeros) = (scale.max(0) as usize, if unscaled == 0 { 0 } else { (-scale).max(0) as usize });
    let _ = write!(digits, "{:0>width$}{:0>zeros$}", unscaled.unsigned_abs(), "", width = places + 1);
    digits.insert(digits.len() - places, '.');
    Value::from_text(digits.into_bump_str().trim_end_matches('0').trim_end_matches('.').as_bytes())
}
