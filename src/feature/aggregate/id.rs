//! An event's id as the ordered aggregates keep it, to break ties in time. Most ids are UUIDs, whose text would be half
//! of all that is kept of such an event.

use std::cmp::Ordering;

use apache_avro::Uuid;

use crate::wire::Output;

/// No text starts with this.
const PACKED: u8 = 0xff;
const UUID_TEXT: usize = 36;

/// It sorts as its text does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Id<'a>(pub &'a [u8]);

impl Id<'_> {
    pub const UUID_BYTES: usize = 17;

    /// Writes the bytes of the id with this text, after their length.
    #[inline]
    pub fn put(out: &mut Vec<u8>, text: &[u8]) {
        let is_usual = |text: &&[u8; UUID_TEXT]| !text.iter().fold(false, |any, byte| any | byte.is_ascii_uppercase());
        match text.try_into().ok().filter(is_usual).and_then(|text| Uuid::try_parse_ascii(text).ok()) {
            Some(uuid) => {
                out.extend([Self::UUID_BYTES as u8, PACKED]);
                out.extend_from_slice(uuid.as_bytes());
            }
            None => out.put_bytes(text),
        }
    }

    fn text<'t>(&'t self, room: &'t mut [u8; UUID_TEXT]) -> &'t [u8] {
        match self.0.strip_prefix(&[PACKED]).and_then(|bytes| Uuid::from_slice(bytes).ok()) {
            Some(uuid) => uuid.hyphenated().encode_lower(room).as_bytes(),
            None => self.0,
        }
    }
}

impl Ord for Id<'_> {
    #[cold]
    fn cmp(&self, other: &Self) -> Ordering {
        self.text(&mut [0; UUID_TEXT]).cmp(other.text(&mut [0; UUID_TEXT]))
    }
}

impl PartialOrd for Id<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packed_and_other_ids_sort_together_by_their_text() {
        let mut random = fastrand::Rng::with_seed(1);
        let spellings = |uuid: Uuid| {
            let text = uuid.to_string();
            [text.to_uppercase(), text.replace('-', "_"), text[..35].into(), uuid.simple().to_string(), text]
        };
        let texts: Vec<_> = (0..40).flat_map(|_| spellings(Uuid::from_u128(random.u128(..)))).collect();
        let stored = |text: &String| {
            let mut out = Vec::new();
            Id::put(&mut out, text.as_bytes());
            out.split_off(1)
        };
        assert_eq!(texts.iter().filter(|text| stored(text).len() == Id::UUID_BYTES).count(), 40);
        for (left, right) in texts.iter().flat_map(|left| texts.iter().map(move |right| (left, right))) {
            assert_eq!(Id(&stored(left)).cmp(&Id(&stored(right))), left.cmp(right));
        }
    }
}
