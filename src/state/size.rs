//! What state will take, judged from a view's definition alone.

use super::buckets::Buckets;
use super::log::TAIL;
use crate::feature::{Column, Id, Input, Kind, Reads, View};

/// Ids are taken to be UUIDs, and keys and other texts to be of this length.
pub const TEXT_BYTES: usize = 16;
/// Its slot, its share of the index and of the timers, and the key itself.
pub const KEY_BYTES: usize = 64 + 16 + 8 + TEXT_BYTES;

/// In a key's log, for an event that every feature of its kind counts.
pub fn event_bytes(kind: &Kind) -> usize {
    let of_input = |input: &Input| {
        let value = match input.reads {
            Reads::Number if input.value.is_some() => size_of::<f64>(),
            Reads::Text => 1 + TEXT_BYTES,
            _ => 0,
        };
        2 + value + if input.by.is_some() { 1 + TEXT_BYTES } else { 0 }
    };
    let id = usize::from(!kind.inputs.is_empty()) + if kind.ordered { Id::UUID_BYTES } else { 0 };
    TAIL + id + kind.inputs.iter().map(of_input).sum::<usize>()
}

/// About the most that a column takes for a hot key.
pub fn hot_bytes(view: &View, column: &Column) -> usize {
    Buckets::most_bytes(&view.features[column.feature], &column.window)
}
