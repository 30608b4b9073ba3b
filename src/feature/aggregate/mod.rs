//! The aggregates. Each one's arithmetic is written once, for logs, hot buckets and files alike.

mod accumulator;
mod distinct;
mod groups;
mod id;
mod numbers;
mod ordered;
mod quantile;

pub use accumulator::Accumulator;
pub use id::Id;

use super::Plain;
use crate::time::Millis;
use crate::value::Value;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Aggregate {
    Count,
    Sum,
    Mean,
    Stddev,
    Min,
    Max,
    First,
    Last,
    Recent {
        k: usize,
        distinct: bool,
    },
    Distinct,
    Top {
        k: usize,
        max_keys: usize,
    },
    Quantile {
        q: f64,
    },
    /// Ages go by the hop, so each window has a feature of its own.
    Decayed {
        half_life: Millis,
        hop: Millis,
    },
}

/// What an aggregate needs of an event's `value`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reads {
    Presence,
    Number,
    Text,
}

impl Aggregate {
    pub fn reads(self) -> Reads {
        match self {
            Self::Count => Reads::Presence,
            Self::First | Self::Last | Self::Recent { .. } | Self::Distinct | Self::Top { .. } => Reads::Text,
            _ => Reads::Number,
        }
    }

    pub fn gives(self) -> Plain {
        match self {
            Self::Count | Self::Distinct => Plain::Integer,
            Self::First | Self::Last => Plain::Text,
            Self::Recent { .. } | Self::Top { .. } => Plain::List,
            _ => Plain::Number,
        }
    }

    pub fn needs_value(self) -> bool {
        !matches!(self, Self::Count | Self::Decayed { .. })
    }

    /// Whether weights correct it for sampling.
    pub fn is_weighted(self) -> bool {
        self.reads() != Reads::Text && !matches!(self, Self::Min | Self::Max)
    }

    /// Whether it orders events by time and id.
    pub fn is_ordered(self) -> bool {
        matches!(self, Self::First | Self::Last | Self::Recent { .. })
    }

    /// About the most that one accumulator takes, with short texts and numbers of a few orders of size.
    pub fn most_bytes(self, by_max_keys: Option<usize>) -> usize {
        let heap = match self {
            Self::Count | Self::Sum | Self::Mean | Self::Min | Self::Max => 0,
            Self::Stddev => size_of::<numbers::Moments>(),
            Self::Decayed { .. } => size_of::<numbers::Decayed>(),
            Self::First | Self::Last => ordered::most_bytes(1),
            Self::Recent { k, .. } => ordered::most_bytes(k),
            Self::Distinct => distinct::MOST_BYTES,
            Self::Top { max_keys, .. } => groups::most_bytes(max_keys, 0),
            Self::Quantile { .. } => quantile::USUAL_BYTES,
        };
        size_of::<Accumulator>() + by_max_keys.map_or(heap, |max_keys| groups::most_bytes(max_keys, heap))
    }
}

/// What one event gives one feature.
#[derive(Clone, Copy, Debug)]
pub struct Point<'a> {
    pub time: Millis,
    pub weight: f64,
    /// Of the kind that the aggregate [`Reads`], if the feature has a `value`.
    pub value: Value<'a>,
    /// Empty unless the aggregate is ordered.
    pub id: Id<'a>,
    /// Empty unless the feature has a `by`.
    pub group: &'a [u8],
}

impl<'a> Point<'a> {
    /// An event without a `value` is worth 1.
    #[inline(always)]
    fn number(&self) -> f64 {
        match self.value {
            Value::Float(number) => number,
            Value::Int(number) => number as f64,
            _ => 1.0,
        }
    }

    #[inline(always)]
    fn text(&self) -> &'a [u8] {
        if let Value::Text(text) = self.value { text } else { &[] }
    }
}
