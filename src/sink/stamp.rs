//! The text that says who wrote a stored row and what it holds: `FORMAT:VERSION:OFFSET:DIGEST`.

use std::io::Write;

use crate::port::{Request, Version};

const FORMAT_VERSION: &str = "1";
const EPOCH_DIGITS: usize = 11;
const SEQUENCE_DIGITS: usize = 10;
pub const DIGEST_DIGITS: usize = 12;

/// Of fixed width, so that texts sort as versions do.
pub fn version_text(version: Version) -> String {
    format!("{:0EPOCH_DIGITS$x}{:0SEQUENCE_DIGITS$x}", version.epoch, version.sequence)
}

pub fn epoch_of(version_text: &[u8]) -> Option<u64> {
    hex(version_text.get(..EPOCH_DIGITS)?)
}

#[inline]
pub fn digest_text(digest: u64) -> [u8; DIGEST_DIGITS] {
    std::array::from_fn(|place| b"0123456789abcdef"[(digest >> (4 * (DIGEST_DIGITS - 1 - place))) as usize & 15])
}

/// Replaces `out` with what all of a request's rows share: everything before the digest.
pub fn begin(out: &mut Vec<u8>, request: &Request, version_text: &str) {
    out.clear();
    let _ = write!(out, "{FORMAT_VERSION}:{version_text}:{:x}:", request.offset);
}

/// The version and the digest.
pub fn parse(stamp: &[u8]) -> Option<(Version, u64)> {
    let rest = stamp.strip_prefix(FORMAT_VERSION.as_bytes())?.strip_prefix(b":")?;
    let sequence = hex(rest.get(EPOCH_DIGITS..EPOCH_DIGITS + SEQUENCE_DIGITS)?)?;
    Some((Version { epoch: epoch_of(rest)?, sequence }, hex(rest.last_chunk::<DIGEST_DIGITS>()?)?))
}

/// How far the journal had been read.
pub fn offset(stamp: &[u8]) -> Option<i64> {
    parse(stamp).and(hex(stamp.split(|byte| *byte == b':').nth(2)?))?.try_into().ok()
}

fn hex(digits: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}
