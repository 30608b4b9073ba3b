//! The encoding of a [`Manifest`]: compressed JSON after an empty roster, which workers of the first release skip.

use super::{ROSTER, record_of};
use crate::config::Manifest;
use crate::wire::{Malformed, Output};

const MAX_JSON_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug)]
pub struct EncodedManifest<'a>(pub &'a [u8]);

impl EncodedManifest<'_> {
    pub fn decode(self) -> Result<Manifest, Malformed> {
        let decoder = zstd::Decoder::with_buffer(self.0).map_err(|_| Malformed::Syntax)?;
        let json = std::io::BufReader::new(std::io::Read::take(decoder, MAX_JSON_BYTES as u64));
        serde_json::from_reader(json).map_err(|_| Malformed::Syntax)
    }
}

/// Returns a journal record.
pub fn encode_manifest(manifest: &Manifest) -> Vec<u8> {
    let json = serde_json::to_vec(manifest).unwrap_or_default();
    record_of(ROSTER, |out| {
        out.put_unsigned(0);
        out.extend(zstd::bulk::compress(&json, 1).unwrap_or_default());
    })
}
