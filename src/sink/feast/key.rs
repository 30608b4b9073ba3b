//! From a view's key to the name of its hash, in version 3 of Feast's entity keys.

use bumpalo::Bump;

use crate::config::{Feast, KeyType};
use crate::value::{Value, join, split};
use crate::wire::{Input, Output};

const STRING: u64 = 2;
const INT64: u64 = 4;

pub struct EntityKey {
    /// The count of join keys, and their names.
    head: Vec<u8>,
    /// Sorted by name: where each is in our key, and its type.
    parts: Vec<(usize, KeyType)>,
    project: String,
}

impl EntityKey {
    pub fn new<'a>(fields: impl Iterator<Item = &'a str>, feast: &Feast) -> Self {
        let mut fields: Vec<_> = fields.zip(0..).collect();
        fields.sort_unstable();
        let mut head = Vec::new();
        head.put_fixed::<4>(fields.len() as u64);
        fields.iter().for_each(|(name, _)| put(&mut head, STRING, name.as_bytes()));
        let parts = fields.iter().map(|(name, place)| (*place, feast.key_type(name))).collect();
        Self { head, parts, project: feast.project.clone() }
    }

    /// Replaces `out` with the name. `None` if the key's parts are not of their types.
    pub fn write(&self, out: &mut Vec<u8>, key: &[u8]) -> Option<()> {
        out.clone_from(&self.head);
        if let [(_, only)] = self.parts[..] {
            put_part(out, only, key)?;
        } else {
            let texts = Some(split(key)).filter(|texts| texts.len() == self.parts.len())?;
            self.parts.iter().try_for_each(|(place, key_type)| put_part(out, *key_type, &texts[*place]))?;
        }
        out.extend_from_slice(self.project.as_bytes());
        Some(())
    }

    /// The key that a hash has its name from, if it is of this view. One project's name may end in another's.
    pub fn read(&self, name: &[u8]) -> Option<Vec<u8>> {
        let (mut rest, mut parts) = (Input(name.strip_prefix(&*self.head)?), vec![Value::None; self.parts.len()]);
        for (place, _) in &self.parts {
            let (value_type, length) = (rest.fixed::<4>().ok()?, rest.fixed::<4>().ok()?);
            let bytes = rest.take(length as usize).ok()?;
            parts[*place] = if value_type == INT64 {
                Value::Int(i64::from_le_bytes(bytes.try_into().ok()?))
            } else {
                Value::Text(bytes)
            };
        }
        join(parts.into_iter(), &Bump::new()).filter(|_| rest.0 == self.project.as_bytes()).map(Vec::from)
    }
}

fn put_part(out: &mut Vec<u8>, key_type: KeyType, text: &[u8]) -> Option<()> {
    match key_type {
        KeyType::String => put(out, STRING, text),
        KeyType::Int64 => {
            let number: i64 = str::from_utf8(text).ok()?.parse().ok()?;
            // `7` and `007` are two keys of ours, which would overwrite each other for ever.
            (itoa::Buffer::new().format(number).as_bytes() == text).then(|| put(out, INT64, &number.to_le_bytes()))?
        }
    }
    Some(())
}

fn put(out: &mut Vec<u8>, value_type: u64, bytes: &[u8]) {
    out.put_fixed::<4>(value_type);
    out.put_fixed::<4>(bytes.len() as u64);
    out.extend_from_slice(bytes);
}
