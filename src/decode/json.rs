//! JSON, checked whole in one pass that builds nothing and keeps only the values at the wanted paths.

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;

use super::scalar::utf8;
use super::{DEEPEST, Found, Want};
use crate::value::Value;
use crate::wire::{Input, Malformed, same};

pub(super) fn read<'a>(want: &Want, text: &'a [u8], found: &mut Found<'a>) -> Result<(), Malformed> {
    utf8(text)?;
    let mut input = Input(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text));
    value(want, &mut input, found, 0)?;
    peek(&mut input).map_or(Ok(()), |_| Err(Malformed::Trailing))
}

fn value<'a>(want: &Want, input: &mut Input<'a>, found: &mut Found<'a>, depth: u32) -> Result<(), Malformed> {
    match (peek(input)?, &want.each) {
        (b'"', _) => {
            let text = string(input)?.unescaped(found.arena);
            if want.goes_on() {
                found.look_into(want, text, true)?;
            }
            found.set(want, Value::from_text(text));
        }
        (b'{', _) if !want.keys.is_empty() => {
            let mut again = *input;
            if object(want, false, input, found, depth)? {
                object(want, true, &mut again, found, depth)?;
            }
        }
        (b'[', Some(each)) => items(input, b']', depth, |input| {
            found.add_element(each, |element| value(&each.element, input, element, depth + 1))
        })?,
        (b'{' | b'[', _) => skip(input, depth)?,
        _ => found.set(want, scalar(word(input)?)),
    }
    Ok(())
}

/// Reads the wanted keys with dots or those without, and says whether it passed any of the other kind.
fn object<'a>(
    want: &Want,
    dotted: bool,
    input: &mut Input<'a>,
    found: &mut Found<'a>,
    depth: u32,
) -> Result<bool, Malformed> {
    let mut has_others = false;
    items(input, b'}', depth, |input| {
        let name = key(input)?.unescaped(found.arena);
        match want.keys.iter().find(|(key, _)| same(key.as_bytes(), name)) {
            Some((_, inner)) if name.contains(&b'.') == dotted => {
                found.clear(inner);
                value(inner, input, found, depth + 1)
            }
            other => {
                has_others |= other.is_some();
                skip(input, depth + 1)
            }
        }
    })?;
    Ok(has_others)
}

fn skip(input: &mut Input<'_>, depth: u32) -> Result<(), Malformed> {
    match peek(input)? {
        b'"' => string(input).map(drop),
        b'{' => items(input, b'}', depth, |input| key(input).and_then(|_| skip(input, depth + 1))),
        b'[' => items(input, b']', depth, |input| skip(input, depth + 1)),
        _ => word(input).map(drop),
    }
}

/// From an opening bracket to `close`.
#[inline(always)]
fn items<'a>(
    input: &mut Input<'a>,
    close: u8,
    depth: u32,
    mut item: impl FnMut(&mut Input<'a>) -> Result<(), Malformed>,
) -> Result<(), Malformed> {
    if depth >= DEEPEST {
        return Err(Malformed::Depth);
    }
    input.byte()?;
    if peek(input)? == close {
        return input.byte().map(drop);
    }
    loop {
        item(input)?;
        match next(input)? {
            b',' => {}
            last if last == close => return Ok(()),
            _ => return Err(Malformed::Syntax),
        }
    }
}

/// The next byte that is not white space.
#[inline(always)]
fn peek(input: &mut Input<'_>) -> Result<u8, Malformed> {
    loop {
        match input.0 {
            [b' ' | b'\t' | b'\n' | b'\r', rest @ ..] => input.0 = rest,
            [byte, ..] => return Ok(*byte),
            [] => return Err(Malformed::Cut),
        }
    }
}

#[inline(always)]
fn next(input: &mut Input<'_>) -> Result<u8, Malformed> {
    peek(input).and_then(|_| input.byte())
}

#[inline(always)]
fn key<'a>(input: &mut Input<'a>) -> Result<Quoted<'a>, Malformed> {
    let key = string(input)?;
    if next(input)? == b':' { Ok(key) } else { Err(Malformed::Syntax) }
}

/// What stands between a string's quotes.
struct Quoted<'a> {
    raw: &'a [u8],
    has_escapes: bool,
}

#[inline(always)]
fn string<'a>(input: &mut Input<'a>) -> Result<Quoted<'a>, Malformed> {
    if next(input)? != b'"' {
        return Err(Malformed::Syntax);
    }
    let (start, mut has_escapes) = (input.0, false);
    loop {
        pass_plain(input);
        match input.byte()? {
            b'"' => return Ok(Quoted { raw: &start[..start.len() - input.0.len() - 1], has_escapes }),
            b'\\' => has_escapes = escape(input).map(|_| true)?,
            ..b' ' => return Err(Malformed::Syntax),
            _ => {}
        }
    }
}

/// Up to a quote, a backslash or a control character, eight bytes at a time, while there are eight.
#[inline(always)]
fn pass_plain(input: &mut Input<'_>) {
    const ONES: u64 = u64::MAX / 255;
    let below = |word: u64, bound: u8| word.wrapping_sub(ONES * u64::from(bound)) & !word & (ONES << 7);
    while let Some(word) = input.0.first_chunk().map(|bytes| u64::from_le_bytes(*bytes)) {
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let stops = equal(b'"') | equal(b'\\') | below(word, b' ');
        input.0 = &input.0[stops.trailing_zeros() as usize / 8..];
        if stops != 0 {
            return;
        }
    }
}

/// The UTF-16 unit that follows a backslash.
fn escape(input: &mut Input<'_>) -> Result<u16, Malformed> {
    Ok(match input.byte()? {
        same @ (b'"' | b'\\' | b'/') => same.into(),
        b'b' => 0x08,
        b't' => 0x09,
        b'n' => 0x0a,
        b'f' => 0x0c,
        b'r' => 0x0d,
        b'u' => (input.array::<4>()?.into_iter())
            .try_fold(0, |unit, digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
            .ok_or(Malformed::Syntax)?,
        _ => return Err(Malformed::Syntax),
    })
}

impl<'a> Quoted<'a> {
    #[inline(always)]
    fn unescaped(self, arena: &'a Bump) -> &'a [u8] {
        if self.has_escapes { unescape(self.raw, arena) } else { self.raw }
    }
}

fn unescape<'a>(raw: &[u8], arena: &'a Bump) -> &'a [u8] {
    let (mut text, mut input) = (ArenaVec::with_capacity_in(raw.len(), arena), Input(raw));
    while !input.is_empty() {
        let (plain, rest) = input.0.split_at(memchr::memchr(b'\\', input.0).unwrap_or(input.0.len()));
        text.extend_from_slice_copy(plain);
        input.0 = rest;
        let units = std::iter::from_fn(|| {
            input.0 = input.0.strip_prefix(b"\\")?;
            escape(&mut input).ok()
        });
        // A script that cuts text to a length can leave half of an emoji.
        for letter in char::decode_utf16(units).map(|letter| letter.unwrap_or(char::REPLACEMENT_CHARACTER)) {
            text.extend_from_slice_copy(letter.encode_utf8(&mut [0; 4]).as_bytes());
        }
    }
    text.into_bump_slice()
}

/// A number or a keyword, among them those that Python writes for numbers that are not finite.
#[inline]
fn word<'a>(input: &mut Input<'a>) -> Result<&'a [u8], Malformed> {
    let keywords = ["null", "true", "false", "NaN", "Infinity", "-Infinity"].into_iter();
    let keyword = || keywords.map(str::as_bytes).find(|keyword| input.0.starts_with(keyword)).map(<[u8]>::len);
    let length = after_number(input.0).map(|rest| input.0.len() - rest.len()).or_else(keyword);
    input.take(length.ok_or(Malformed::Syntax)?)
}

#[inline]
fn after_number(text: &[u8]) -> Option<&[u8]> {
    fn after_digits(text: &[u8]) -> Option<&[u8]> {
        let count = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then(|| &text[count..])
    }
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let mut rest = unsigned.strip_prefix(b"0").or_else(|| after_digits(unsigned))?;
    if let [b'.', fraction @ ..] = rest {
        rest = after_digits(fraction)?;
    }
    match rest {
        [b'e' | b'E', b'+' | b'-', exponent @ ..] | [b'e' | b'E', exponent @ ..] => after_digits(exponent),
        _ => Some(rest),
    }
}

/// A whole number stays exact however long it is.
#[inline]
fn scalar(word: &[u8]) -> Value<'_> {
    let text = str::from_utf8(word).unwrap_or_default();
    match word {
        b"true" => Value::Bool(true),
        b"false" => Value::Bool(false),
        _ => text.parse().map(Value::Int).unwrap_or_else(|_| match word {
            [_, digits @ ..] if digits.iter().all(u8::is_ascii_digit) => Value::Text(word),
            _ => text.parse().map_or(Value::None, Value::from_float),
        }),
    }
}
