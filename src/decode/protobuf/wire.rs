//! Protobuf's wire format: numbered fields, and the scalars that their bits stand for.

use bumpalo::Bump;

use crate::decode::DEEPEST;
use crate::decode::scalar::{opaque, single, utf8};
use crate::value::Value;
use crate::wire::{Input, Malformed, unzigzag};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wire {
    Varint,
    Fixed64,
    Sized,
    Group,
    GroupEnd,
    Fixed32,
}

/// A field's value before its type is known: bits for a number, and bytes for the rest.
#[derive(Clone, Copy)]
pub(super) struct Raw<'a> {
    pub wire: Wire,
    pub bits: u64,
    pub bytes: &'a [u8],
}

impl<'a> Raw<'a> {
    /// What a field that is not written holds.
    pub fn zero(wire: Wire) -> Self {
        Self { wire, bits: 0, bytes: &[] }
    }

    /// Another wire type means that another schema wrote the record.
    #[inline(always)]
    pub fn of(self, wire: Wire) -> Result<Self, Malformed> {
        if self.wire == wire { Ok(self) } else { Err(Malformed::WireType) }
    }

    /// Not for groups, which end at a tag.
    #[inline(always)]
    pub fn read(wire: Wire, input: &mut Input<'a>) -> Result<Self, Malformed> {
        let zero = Self::zero(wire);
        Ok(match wire {
            Wire::Varint => Self { bits: input.unsigned()?, ..zero },
            Wire::Sized => Self { bytes: input.bytes()?, ..zero },
            Wire::Fixed64 => Self { bits: input.fixed::<8>()?, ..zero },
            Wire::Fixed32 => Self { bits: input.fixed::<4>()?, ..zero },
            Wire::Group | Wire::GroupEnd => return Err(Malformed::Choice),
        })
    }
}

/// The next field's number and value.
#[inline(always)]
pub(super) fn field<'a>(input: &mut Input<'a>) -> Result<(u32, Raw<'a>), Malformed> {
    match tag(input)? {
        (number, Wire::Group) => {
            let bytes;
            (bytes, *input) = group(number, *input, 0)?;
            Ok((number, Raw { bytes, ..Raw::zero(Wire::Group) }))
        }
        (number, wire) => Ok((number, Raw::read(wire, input)?)),
    }
}

#[inline(always)]
fn tag(input: &mut Input<'_>) -> Result<(u32, Wire), Malformed> {
    const WIRES: [Wire; 6] = [Wire::Varint, Wire::Fixed64, Wire::Sized, Wire::Group, Wire::GroupEnd, Wire::Fixed32];
    let tag = u32::try_from(input.unsigned()?).ok().filter(|tag| *tag >= 8).ok_or(Malformed::Range)?;
    Ok((tag >> 3, *WIRES.get(tag as usize & 7).ok_or(Malformed::Choice)?))
}

/// A group's fields, and what follows its end.
#[cold]
fn group(number: u32, mut input: Input<'_>, depth: u32) -> Result<(&[u8], Input<'_>), Malformed> {
    if depth >= DEEPEST {
        return Err(Malformed::Depth);
    }
    let start = input.0;
    loop {
        let length = start.len() - input.0.len();
        match tag(&mut input)? {
            (end, Wire::GroupEnd) if end == number => return Ok((&start[..length], input)),
            (inner, Wire::Group) => input = group(inner, input, depth + 1)?.1,
            (_, wire) => _ = Raw::read(wire, &mut input)?,
        }
    }
}

#[derive(Debug)]
pub(super) enum Scalar {
    Int32,
    Int64,
    Uint32,
    Uint64,
    Zigzag32,
    Zigzag64,
    Bool,
    Float,
    Double,
    /// By rising number.
    Enum(Box<[(i32, String)]>),
    String,
    Bytes,
}

impl Scalar {
    #[inline(always)]
    pub fn value<'a>(&self, raw: Raw<'a>, arena: &'a Bump) -> Result<Value<'a>, Malformed> {
        let (bits, zigzag) = (raw.bits, |bits: u64| Value::Int(unzigzag(bits)));
        let copied = |text: &str| Value::from_text(arena.alloc_str(text).as_bytes());
        Ok(match self {
            Self::String => utf8(raw.bytes)?,
            Self::Bytes => opaque(raw.bytes, arena),
            Self::Int32 => Value::Int((bits as i32).into()),
            Self::Int64 => Value::Int(bits as i64),
            Self::Uint32 => Value::Int((bits as u32).into()),
            Self::Uint64 => bits.try_into().map_or_else(|_| copied(itoa::Buffer::new().format(bits)), Value::Int),
            Self::Zigzag32 => zigzag((bits as u32).into()),
            Self::Zigzag64 => zigzag(bits),
            Self::Bool => Value::Bool(bits != 0),
            Self::Float => single(f32::from_bits(bits as u32)),
            Self::Double => Value::from_float(f64::from_bits(bits)),
            Self::Enum(names) => match names.binary_search_by_key(&(bits as i32), |(number, _)| *number) {
                Ok(index) => copied(&names[index].1),
                Err(_) => Value::Text(b"UNKNOWN"),
            },
        })
    }
}
