//! Rows as `write.lua` takes them.
//!
//! They travel as one MessagePack argument, which the script unpacks in C. An argument for each field and value would
//! cost both sides more than the writes themselves.

use rmp::encode::{self as pack, ByteBuf};

use crate::feature::NO_ROW;
use crate::sink::stamp::{DIGEST_DIGITS, digest_text};

pub const WHOLE: u8 = 1;
pub const DELTA: u8 = 2;
pub const DELETE: u8 = 3;
pub const CHECK: u8 = 4;
pub const SET: u8 = 5;
/// Operation, digest, expiry, and the index of the last value.
const HEAD: usize = 4;

/// Writing to memory cannot fail.
#[derive(Default)]
pub struct Packer(ByteBuf);

impl Packer {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.0.as_slice()
    }

    #[inline]
    pub fn raw(&mut self, bytes: &[u8]) {
        self.0.as_mut_vec().extend_from_slice(bytes);
    }

    #[inline]
    pub fn text(&mut self, text: &[u8]) {
        let _ = pack::write_str_len(&mut self.0, text.len() as u32);
        self.raw(text);
    }

    /// A stamp, whose digest is still to come.
    pub fn open_stamp(&mut self, start: &[u8]) {
        let _ = pack::write_str_len(&mut self.0, (start.len() + DIGEST_DIGITS) as u32);
        self.raw(start);
    }

    #[inline]
    fn number(&mut self, number: usize) {
        let _ = pack::write_uint(&mut self.0, number as u64);
    }

    pub fn list(&mut self, length: usize) {
        let _ = pack::write_array_len(&mut self.0, length as u32);
    }

    #[inline]
    pub fn head(&mut self, operation: u8, digest: u64, expires: Option<i64>, values: usize, removals: usize) {
        self.list(HEAD + 2 * values + removals);
        self.number(operation.into());
        self.text(&digest_text(digest)[..if digest == NO_ROW { 0 } else { DIGEST_DIGITS }]);
        match expires {
            Some(expires) => self.text(itoa::Buffer::new().format(expires).as_bytes()),
            None => drop(pack::write_bool(&mut self.0, false)),
        }
        self.number(HEAD + 2 * values);
    }

    pub fn restart(&mut self) {
        self.0.as_mut_vec().clear();
    }
}
