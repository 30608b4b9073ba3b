//! Scalars that several formats have, each as the value that its text would be.

use std::fmt::Display;

use bumpalo::Bump;

use crate::value::Value;
use crate::wire::Malformed;

#[inline(always)]
pub(super) fn utf8(bytes: &[u8]) -> Result<Value<'_>, Malformed> {
    if bytes.is_ascii() || str::from_utf8(bytes).is_ok() { Ok(Value::from_text(bytes)) } else { Err(Malformed::Utf8) }
}

/// Text if it is UTF-8, and otherwise hex digits.
pub(super) fn opaque<'a>(bytes: &'a [u8], arena: &'a Bump) -> Value<'a> {
    let hex = std::fmt::from_fn(|out| bytes.iter().try_for_each(|byte| write!(out, "{byte:02x}")));
    utf8(bytes).unwrap_or_else(|_| text(hex, arena))
}

/// Through its text, so that 19.9 stays 19.9.
pub(super) fn single(number: f32) -> Value<'static> {
    Value::from_float(zmij::Buffer::new().format(number).parse().unwrap_or(f64::NAN))
}

pub fn text(value: impl Display, arena: &Bump) -> Value<'_> {
    Value::from_text(bumpalo::format!(in arena, "{}", value).into_bump_str().as_bytes())
}
