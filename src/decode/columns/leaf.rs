//! Parquet's scalar and logical types, each read as the value that it would be in Avro.

use apache_avro::Uuid;
use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Decimal256Type, Float16Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type, Time32MillisecondType, Time64MicrosecondType, Time64NanosecondType, TimestampMicrosecondType,
    TimestampMillisecondType, TimestampNanosecondType, UInt8Type, UInt16Type, UInt32Type, UInt64Type,
};
use arrow_array::{Array, BinaryViewArray, StringViewArray};
use arrow_schema::{DataType, TimeUnit};
use bumpalo::Bump;

use crate::decode::avro::{civil, date, decimal};
use crate::decode::scalar::{opaque, single, text};
use crate::value::Value;

/// What Parquet says of columns and Arrow's types do not. Each is a list of leaves' names.
#[derive(Debug, Default)]
pub struct Marks {
    pub uuids: Vec<String>,
    /// Spark's times, which name no zone and are in UTC.
    pub instants: Vec<String>,
}

/// An array of scalars.
#[derive(Clone, Copy)]
pub enum Leaf<'d> {
    Text(&'d StringViewArray),
    Long(&'d [i64]),
    Double(&'d [f64]),
    Bytes(&'d BinaryViewArray),
    /// Times without a zone, with the nanoseconds in their unit.
    Local(&'d [i64], i32),
    Uuid(&'d dyn Array),
    Other(&'d dyn Array),
}

impl<'d> Leaf<'d> {
    /// `None` for an array that holds no scalars.
    pub fn of(name: &str, array: &'d dyn Array, marks: &Marks) -> Option<Self> {
        let is_among = |names: &[String]| names.iter().any(|own| own == name);
        Some(match array.data_type() {
            DataType::Utf8View => Self::Text(array.as_string_view()),
            DataType::BinaryView => Self::Bytes(array.as_binary_view()),
            DataType::Int64 => Self::Long(array.as_primitive::<Int64Type>().values()),
            DataType::Float64 => Self::Double(array.as_primitive::<Float64Type>().values()),
            DataType::Timestamp(unit, zone) => {
                let (counts, nanoseconds) = match unit {
                    TimeUnit::Second => return None,
                    TimeUnit::Millisecond => (array.as_primitive::<TimestampMillisecondType>().values(), 1_000_000),
                    TimeUnit::Microsecond => (array.as_primitive::<TimestampMicrosecondType>().values(), 1_000),
                    TimeUnit::Nanosecond => (array.as_primitive::<TimestampNanosecondType>().values(), 1),
                };
                let is_instant = zone.is_some() || is_among(&marks.instants);
                if is_instant { Self::Long(counts) } else { Self::Local(counts, nanoseconds) }
            }
            DataType::FixedSizeBinary(16) if is_among(&marks.uuids) => Self::Uuid(array),
            other if other.is_nested() => return None,
            _ => Self::Other(array),
        })
    }

    pub(super) fn content(&self, row: usize) -> &'d [u8] {
        match *self {
            Self::Text(texts) => texts.value(row).as_bytes(),
            Self::Bytes(bytes) => bytes.value(row),
            _ => &[],
        }
    }

    /// Of a row that is not null.
    pub fn value<'a>(&self, row: usize, arena: &'a Bump) -> Value<'a>
    where
        'd: 'a,
    {
        match *self {
            Self::Text(texts) => Value::from_text(texts.value(row).as_bytes()),
            Self::Long(numbers) => Value::Int(numbers[row]),
            Self::Double(numbers) => Value::from_float(numbers[row]),
            Self::Local(counts, unit) => civil(counts[row], unit.into()).map_or(Value::None, |time| text(time, arena)),
            Self::Uuid(array) => Uuid::from_slice(array.as_fixed_size_binary().value(row))
                .map_or(Value::None, |uuid| {
                    Value::Text(uuid.hyphenated().encode_lower(arena.alloc([0; 36])).as_bytes())
                }),
            Self::Other(array) => other_value(array, row, arena),
            Self::Bytes(bytes) => opaque(bytes.value(row), arena),
        }
    }
}

fn other_value<'a>(array: &'a dyn Array, row: usize, arena: &'a Bump) -> Value<'a> {
    macro_rules! at {
        ($kind:ty) => {
            array.as_primitive::<$kind>().value(row)
        };
    }
    match array.data_type() {
        DataType::Boolean => Value::Bool(array.as_boolean().value(row)),
        DataType::Int8 => Value::Int(at!(Int8Type).into()),
        DataType::Int16 => Value::Int(at!(Int16Type).into()),
        DataType::Int32 => Value::Int(at!(Int32Type).into()),
        DataType::UInt8 => Value::Int(at!(UInt8Type).into()),
        DataType::UInt16 => Value::Int(at!(UInt16Type).into()),
        DataType::UInt32 => Value::Int(at!(UInt32Type).into()),
        DataType::UInt64 => at!(UInt64Type).try_into().map_or_else(|_| text(at!(UInt64Type), arena), Value::Int),
        DataType::Float16 => single(at!(Float16Type).to_f32()),
        DataType::Float32 => single(at!(Float32Type)),
        DataType::Time32(TimeUnit::Millisecond) => Value::Int(at!(Time32MillisecondType).into()),
        DataType::Time64(TimeUnit::Microsecond) => Value::Int(at!(Time64MicrosecondType)),
        DataType::Time64(TimeUnit::Nanosecond) => Value::Int(at!(Time64NanosecondType)),
        DataType::Date32 => date(at!(Date32Type).into(), arena),
        DataType::Decimal128(_, scale) => decimal(&at!(Decimal128Type).to_be_bytes(), (*scale).into(), arena),
        DataType::Decimal256(_, scale) => decimal(&at!(Decimal256Type).to_be_bytes(), (*scale).into(), arena),
        DataType::FixedSizeBinary(_) => opaque(array.as_fixed_size_binary().value(row), arena),
        _ => Value::None,
    }
}
