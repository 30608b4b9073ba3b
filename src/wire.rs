//! Variable-length integers, length-prefixed bytes and tagged values: what Avro, the journal and the state are made of.

use crate::value::{Value, whole};

/// Bytes that are not what they should be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the bytes end too early")]
    Cut,
    #[error("a number or a length is out of range")]
    Range,
    #[error("a string is not UTF-8")]
    Utf8,
    #[error("a union, enum or tag has no such choice")]
    Choice,
    #[error("values are nested over {} deep", crate::decode::DEEPEST)]
    Depth,
    #[error("its lists have over {} elements", crate::decode::MOST_ELEMENTS)]
    Elements,
    #[error("a field is written as another type than its schema says")]
    WireType,
    #[error("the text is not JSON")]
    Syntax,
    #[error("an embedded message is not in base64")]
    Base64,
    #[error("bytes are left after the last field")]
    Trailing,
}

impl Malformed {
    /// Whether the bytes may be sound, and are only past what is read.
    pub fn is_limit(self) -> bool {
        matches!(self, Self::Depth | Self::Elements)
    }
}

const NONE: u8 = 0;
const FALSE: u8 = 1;
const TRUE: u8 = 2;
const INT: u8 = 3;
const FLOAT: u8 = 4;
const TEXT: u8 = 5;

/// Equality that spares short texts, such as names and keys, a call of `memcmp`.
#[inline(always)]
pub fn same(left: &[u8], right: &[u8]) -> bool {
    left.len() == right.len()
        && match left.len() {
            8..=16 => left.first_chunk::<8>() == right.first_chunk() && left.last_chunk::<8>() == right.last_chunk(),
            _ => left == right,
        }
}

/// The bytes still to be read.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline(always)]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        let (taken, rest) = self.0.split_at_checked(length).ok_or(Malformed::Cut)?;
        self.0 = rest;
        Ok(taken)
    }

    #[inline(always)]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (taken, rest) = self.0.split_first_chunk().ok_or(Malformed::Cut)?;
        self.0 = rest;
        Ok(*taken)
    }

    #[inline(always)]
    pub fn byte(&mut self) -> Result<u8, Malformed> {
        self.array().map(|[byte]| byte)
    }

    /// A little-endian number of `N` bytes, at most eight.
    #[inline(always)]
    pub fn fixed<const N: usize>(&mut self) -> Result<u64, Malformed> {
        let mut word = [0; 8];
        word[..N].copy_from_slice(&self.array::<N>()?);
        Ok(u64::from_le_bytes(word))
    }

    #[inline(always)]
    pub fn unsigned(&mut self) -> Result<u64, Malformed> {
        let first = self.byte()?;
        if first < 0x80 {
            return Ok(first.into());
        }
        // With no loop for up to eight bytes, which is any time in milliseconds or microseconds.
        if let Some(word) = self.0.first_chunk().map(|bytes| u64::from_le_bytes(*bytes)) {
            let length = (!word & 0x8080_8080_8080_8080).trailing_zeros() / 8 + 1;
            if length < 8 {
                self.0 = &self.0[length as usize..];
                let word = word & ((1 << (length * 8)) - 1);
                let word = (word & 0x007f_007f_007f_007f) | (word & 0x7f00_7f00_7f00_7f00) >> 1;
                let word = (word & 0x0000_3fff_0000_3fff) | (word & 0x3fff_0000_3fff_0000) >> 2;
                let word = (word & 0x0fff_ffff) | (word & 0x0fff_ffff_0000_0000) >> 4;
                return Ok(word << 7 | u64::from(first & 0x7f));
            }
        }
        let mut number = u64::from(first & 0x7f);
        for shift in (7..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(Malformed::Range)
    }

    #[inline(always)]
    pub fn signed(&mut self) -> Result<i64, Malformed> {
        self.unsigned().map(unzigzag)
    }

    #[inline(always)]
    pub fn count(&mut self) -> Result<usize, Malformed> {
        usize::try_from(self.unsigned()?).map_err(|_| Malformed::Range)
    }

    #[inline(always)]
    pub fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.count()?;
        self.take(length)
    }

    pub fn string(&mut self) -> Result<&'a str, Malformed> {
        str::from_utf8(self.bytes()?).map_err(|_| Malformed::Utf8)
    }

    /// A count, then that many items. Each item must take at least a byte.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T, Malformed>) -> Result<Vec<T>, Malformed> {
        (0..self.count()?).map(|_| item(self)).collect()
    }

    #[inline(always)]
    pub fn value(&mut self) -> Result<Value<'a>, Malformed> {
        Ok(match self.byte()? {
            NONE => Value::None,
            FALSE => Value::Bool(false),
            TRUE => Value::Bool(true),
            INT => Value::Int(self.signed()?),
            FLOAT => Value::from_float(f64::from_le_bytes(self.array()?)),
            TEXT => Value::from_text(self.bytes()?),
            _ => return Err(Malformed::Choice),
        })
    }
}

/// Writes what [`Input`] reads.
pub trait Output {
    fn put_fixed<const N: usize>(&mut self, number: u64);
    fn put_unsigned(&mut self, number: u64);
    fn put_signed(&mut self, number: i64);
    fn put_bytes(&mut self, bytes: &[u8]);
    fn put_list<T>(&mut self, items: &[T], item: impl FnMut(&mut Self, &T));
    fn put_value(&mut self, value: Value<'_>);
}

#[inline(always)]
pub fn unzigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

impl Output for Vec<u8> {
    #[inline]
    fn put_fixed<const N: usize>(&mut self, number: u64) {
        self.extend_from_slice(&number.to_le_bytes()[..N]);
    }

    #[inline]
    fn put_unsigned(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.push(number as u8);
    }

    #[inline]
    fn put_signed(&mut self, number: i64) {
        self.put_unsigned(((number << 1) ^ (number >> 63)) as u64);
    }

    #[inline]
    fn put_bytes(&mut self, bytes: &[u8]) {
        self.put_unsigned(bytes.len() as u64);
        self.extend_from_slice(bytes);
    }

    fn put_list<T>(&mut self, items: &[T], mut item: impl FnMut(&mut Self, &T)) {
        self.put_unsigned(items.len() as u64);
        items.iter().for_each(|each| item(self, each));
    }

    #[inline]
    fn put_value(&mut self, value: Value<'_>) {
        match value {
            Value::None => self.push(NONE),
            Value::Bool(truth) => self.push(if truth { TRUE } else { FALSE }),
            Value::Int(number) => {
                self.push(INT);
                self.put_signed(number);
            }
            Value::Float(number) => match whole(number) {
                Some(integer) => self.put_value(Value::Int(integer)),
                None => {
                    self.push(FLOAT);
                    self.extend_from_slice(&number.to_le_bytes());
                }
            },
            Value::Text(text) => {
                self.push(TEXT);
                self.put_bytes(text);
            }
        }
    }
}
