//! A field's value. It means what its text means, so the same event agrees in every format.

use std::io::Write;

use bumpalo::Bump;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Value<'a> {
    #[default]
    None,
    Bool(bool),
    Int(i64),
    /// Always finite.
    Float(f64),
    /// UTF-8, and never empty.
    Text(&'a [u8]),
}

impl<'a> Value<'a> {
    #[inline]
    pub fn from_text(text: &'a [u8]) -> Self {
        if text.is_empty() { Self::None } else { Self::Text(text) }
    }

    #[inline]
    pub fn from_float(number: f64) -> Self {
        if number.is_finite() { Self::Float(number) } else { Self::None }
    }

    /// A copy of one that was just written. A plain copy reads it in wider pieces, and waits for the writes to end.
    #[inline(always)]
    pub fn fresh(&self) -> Self {
        match *self {
            Self::Text(text) => Self::from_text(text),
            Self::Int(number) => Self::Int(number),
            Self::None => Self::None,
            other => other,
        }
    }

    #[inline]
    pub fn is_some(self) -> bool {
        !matches!(self, Self::None)
    }

    #[inline]
    pub fn text(self, arena: &'a Bump) -> Option<&'a [u8]> {
        match self {
            Self::Text(text) => Some(text),
            Self::None => None,
            other => Some(other.spell(arena)),
        }
    }

    fn spell(self, arena: &'a Bump) -> &'a [u8] {
        let mut text = smallvec::SmallVec::<[u8; 32]>::new();
        match self {
            Self::Bool(truth) => return if truth { b"true" } else { b"false" },
            Self::Int(number) => text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
            Self::Float(number) => with_decimal(number, |digits| text.extend_from_slice(digits)),
            Self::Text(_) | Self::None => {}
        }
        arena.alloc_slice_copy(&text)
    }

    #[inline]
    pub fn number(self) -> Option<f64> {
        match self {
            Self::Int(number) => Some(number as f64),
            Self::Float(number) => Some(number),
            Self::Text(text) => str::from_utf8(text).ok()?.trim_ascii().parse().ok().filter(|n: &f64| n.is_finite()),
            Self::Bool(_) | Self::None => None,
        }
    }

    pub fn truth(self) -> Option<bool> {
        match self {
            Self::Bool(truth) => Some(truth),
            Self::Int(1) | Self::Float(1.0) | Self::Text(b"1") => Some(true),
            Self::Int(0) | Self::Float(0.0) | Self::Text(b"0") => Some(false),
            Self::Text(text) if text.eq_ignore_ascii_case(b"true") => Some(true),
            Self::Text(text) if text.eq_ignore_ascii_case(b"false") => Some(false),
            _ => None,
        }
    }
}

/// The number as an integer, if it is exactly one.
#[inline]
pub fn whole(number: f64) -> Option<i64> {
    let integer = number as i64;
    (integer as f64 == number && integer != i64::MAX).then_some(integer)
}

/// Lends the shortest decimal text of a finite number: `42` for 42.0, and never an exponent.
#[inline]
pub fn with_decimal<T>(number: f64, read: impl FnOnce(&[u8]) -> T) -> T {
    if let Some(integer) = whole(number) {
        read(itoa::Buffer::new().format(integer).as_bytes())
    } else if (1e-4..1e15).contains(&number.abs()) {
        read(zmij::Buffer::new().format_finite(number).as_bytes())
    } else {
        let mut long = Vec::new();
        let _ = write!(long, "{number}");
        read(&long)
    }
}

/// The text of a `join`, or of a key of several fields. It needs every part.
#[inline]
pub fn join<'a>(mut parts: impl ExactSizeIterator<Item = Value<'a>>, arena: &'a Bump) -> Option<&'a [u8]> {
    if parts.len() == 1 {
        return parts.next()?.text(arena);
    }
    let mut joined = bumpalo::collections::Vec::with_capacity_in(64, arena);
    for (index, part) in parts.enumerate() {
        if index > 0 {
            joined.push(b'|');
        }
        for &byte in part.text(arena)? {
            if matches!(byte, b'|' | b'\\') {
                joined.push(b'\\');
            }
            joined.push(byte);
        }
    }
    Some(joined.into_bump_slice())
}

/// The parts that [`join`] made a text of, if there were several.
pub fn split(joined: &[u8]) -> Vec<Vec<u8>> {
    let (mut parts, mut part, mut bytes) = (Vec::new(), Vec::new(), joined.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'|' => parts.push(std::mem::take(&mut part)),
            b'\\' => part.extend(bytes.next()),
            _ => part.push(*byte),
        }
    }
    parts.push(part);
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_have_one_text() {
        let arena = Bump::new();
        for (number, text) in
            [(42.0, "42"), (-0.0, "0"), (19.9, "19.9"), (1e-7, "0.0000001"), (1e19, "10000000000000000000")]
        {
            assert_eq!(Value::Float(number).text(&arena), Some(text.as_bytes()));
        }
    }

    #[test]
    fn only_finite_text_is_a_number() {
        assert_eq!(Value::Text(b" 1e3 ").number(), Some(1000.0));
        for text in ["NaN", "inf", "free", "1e999"] {
            assert_eq!(Value::Text(text.as_bytes()).number(), None);
        }
    }

    #[test]
    fn joined_parts_cannot_be_confused() {
        let arena = Bump::new();
        let joined = |parts: &[Value<'static>]| join(parts.iter().copied(), &arena).map(<[u8]>::to_vec);
        assert_eq!(joined(&[Value::Text(b"a|b"), Value::Text(b"c\\"), Value::Int(7)]).unwrap(), br"a\|b|c\\|7");
        assert_eq!(joined(&[Value::Text(b"a|b")]).unwrap(), b"a|b");
        assert_eq!(joined(&[Value::Int(1), Value::None]), None);
    }
}
