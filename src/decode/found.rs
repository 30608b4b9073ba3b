//! The values that a decoder found at the wanted paths.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;

use super::paths::Each;
use super::{MOST_ELEMENTS, Size, Want, json};
use crate::value::Value;
use crate::wire::Malformed;

/// For a record, or for one element of a list. Text is borrowed from the record, or else lies in the arena.
pub struct Found<'a> {
    pub slots: &'a mut [Value<'a>],
    pub lists: &'a mut [ArenaVec<'a, Found<'a>>],
    pub(super) arena: &'a Bump,
    /// How many more elements the record's lists may have.
    room: usize,
}

impl<'a> Found<'a> {
    pub fn new(size: Size, arena: &'a Bump) -> Self {
        let slots = arena.alloc_slice_fill_copy(size.slots, Value::None);
        Self { slots, lists: arena.alloc_slice_fill_with(size.lists, |_| ArenaVec::new_in(arena)), arena, room: 0 }
    }

    pub fn arena(&self) -> &'a Bump {
        self.arena
    }

    #[inline(always)]
    pub(super) fn start_record(&mut self) {
        self.slots.fill(Value::None);
        self.lists.iter_mut().for_each(ArenaVec::clear);
        self.room = MOST_ELEMENTS;
    }

    /// For a value that replaces an earlier one.
    #[inline]
    pub(super) fn clear(&mut self, want: &Want) {
        self.set(want, Value::None);
        if let Some(each) = &want.each {
            self.lists[each.index].clear();
        }
        want.keys.iter().for_each(|(_, inner)| self.clear(inner));
    }

    #[inline(always)]
    pub(super) fn set(&mut self, want: &Want, value: Value<'a>) {
        if let Some(slot) = want.slot {
            self.slots[slot] = value;
        }
    }

    pub(super) fn add_element<T>(
        &mut self,
        each: &Each,
        read: impl FnOnce(&mut Self) -> Result<T, Malformed>,
    ) -> Result<T, Malformed> {
        let room = self.room.checked_sub(1).ok_or(Malformed::Elements)?;
        let mut element = Self { room, ..Self::new(each.size, self.arena) };
        let result = read(&mut element);
        self.room = element.room;
        self.lists[each.index].push(element);
        result
    }

    /// Follows paths into a field's content: an embedded message, in base64 if the field `is_text`, or else JSON.
    pub(super) fn look_into(&mut self, want: &Want, content: &'a [u8], is_text: bool) -> Result<(), Malformed> {
        self.clear(want);
        match (&want.embedded, content.trim_ascii_start()) {
            _ if content.is_empty() => Ok(()),
            (Some(embedded), _) => embedded.0.read(if is_text { base64(content, self.arena)? } else { content }, self),
            (None, [b'{' | b'[', ..]) => json::read(want, content, self).or_else(|fault| {
                // Text that only looks like JSON has no such paths.
                self.clear(want);
                if fault.is_limit() { Err(fault) } else { Ok(()) }
            }),
            (None, _) => Ok(()),
        }
    }
}

/// In either alphabet, padded or not, and in lines as Android writes it.
fn base64<'a>(text: &[u8], arena: &'a Bump) -> Result<&'a [u8], Malformed> {
    let letters = text.iter().filter(|letter| !letter.is_ascii_whitespace()).map(|letter| match letter {
        b'-' => b'+',
        b'_' => b'/',
        other => *other,
    });
    let mut standard = ArenaVec::with_capacity_in(text.len(), arena);
    standard.extend(letters);
    let bytes = arena.alloc_slice_fill_copy(base64::decoded_len_estimate(standard.len()), 0);
    let length = STANDARD_PAD_INDIFFERENT.decode_slice(&standard, bytes).map_err(|_| Malformed::Base64)?;
    Ok(&bytes[..length])
}
