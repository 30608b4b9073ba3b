//! The type of a column that came without one, as its values show it.

use std::sync::Arc;

use crate::files::read::Decimal;
use arrow_array::{ArrayRef, BooleanArray, Float64Array, Int64Array, ListArray, StringArray};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field};
use serde_json::Value as Json;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Kind {
    #[default]
    Unknown,
    Bool,
    Integer,
    Number,
    List(Box<Kind>),
    /// Also for objects and for mixed values, which are written as JSON.
    Text,
}

impl Kind {
    pub fn of(value: &Json) -> Self {
        match value {
            Json::Null => Self::Unknown,
            Json::Bool(_) => Self::Bool,
            Json::Number(number) if number.is_i64() => Self::Integer,
            Json::Number(number) if number.is_f64() => Self::Number,
            Json::Array(items) => Self::List(items.iter().map(Self::of).fold(Self::Unknown, Self::or).into()),
            _ => Self::Text,
        }
    }

    /// The narrowest that holds both.
    pub fn or(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unknown, kind) | (kind, Self::Unknown) => kind,
            (Self::Integer, Self::Number) | (Self::Number, Self::Integer) => Self::Number,
            (Self::List(left), Self::List(right)) => Self::List(left.or(*right).into()),
            (left, right) if left == right => left,
            _ => Self::Text,
        }
    }

    pub fn data_type(&self) -> DataType {
        match self {
            Self::Bool => DataType::Boolean,
            Self::Integer => DataType::Int64,
            Self::Number => DataType::Float64,
            Self::List(items) => DataType::List(element(items.data_type())),
            Self::Unknown | Self::Text => DataType::Utf8,
        }
    }

    pub fn array(&self, values: &[&Json]) -> ArrayRef {
        let each = || values.iter().copied();
        match self {
            Self::Bool => Arc::new(each().map(Json::as_bool).collect::<BooleanArray>()),
            Self::Integer => Arc::new(each().map(Json::as_i64).collect::<Int64Array>()),
            Self::Number => Arc::new(each().map(Json::as_f64).collect::<Float64Array>()),
            Self::List(items) => Arc::new(ListArray::new(
                element(items.data_type()),
                OffsetBuffer::from_lengths(each().map(|list| list.as_array().map_or(0, Vec::len))),
                items.array(&each().filter_map(Json::as_array).flatten().collect::<Vec<_>>()),
                Some(each().map(Json::is_array).collect::<NullBuffer>()),
            )),
            Self::Unknown | Self::Text => {
                let text = |value: &Json| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                Arc::new(each().map(|value| (!value.is_null()).then(|| text(value))).collect::<StringArray>())
            }
        }
    }
}

pub fn element(data_type: DataType) -> Arc<Field> {
    Field::new("element", data_type, true).into()
}

/// As JSON writes one, so `007` and `+1` are not.
pub fn is_number(text: &[u8]) -> bool {
    matches!(text, [b'-' | b'0'..=b'9', ..])
        && text.trim_ascii() == text
        && serde_json::from_slice::<serde_json::Number>(text).is_ok()
}

/// What a table's cell is, unless it is text. A whole number that is too long for 64 bits is text.
pub fn typed(text: &str, decimal: Decimal) -> Option<Json> {
    match text {
        "" | "NaN" | "nan" => Some(Json::Null),
        "true" | "True" | "TRUE" => Some(true.into()),
        "false" | "False" | "FALSE" => Some(false.into()),
        _ => typed_number(&decimal.spelled_plainly(text)?),
    }
}

fn typed_number(text: &str) -> Option<Json> {
    match text {
        _ if !is_number(text.as_bytes()) => None,
        // An id that pandas wrote as a float would become another id.
        _ if text.strip_suffix(".0").is_some_and(|whole| whole.trim_start_matches('-').len() > 15) => None,
        _ if text.contains(['.', 'e', 'E']) => text.parse::<f64>().ok().map(Json::from),
        _ => text.parse::<i64>().ok().map(Json::from),
    }
}
