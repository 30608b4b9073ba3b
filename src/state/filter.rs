//! A Bloom filter of a log's fingerprints, with all of an id's bits in one word.

/// A shorter log is scanned faster than a filter is kept.
const LEAST_LOG: usize = 256;

/// The bytes that a log of this size gives its filter: eight bits or more for each entry.
#[inline(always)]
pub(super) fn size_within(log_bytes: usize) -> usize {
    if log_bytes < LEAST_LOG { 0 } else { log_bytes / 128 * 8 }
}

/// The index of the word, and its bits.
#[inline(always)]
fn place(words: usize, fingerprint: u64) -> (usize, u64) {
    let bits = [0, 6, 12, 18].into_iter().fold(0, |bits, shift| bits | 1 << (fingerprint >> shift & 63));
    ((((fingerprint >> 24 & 0xffff_ffff) * words as u64) >> 32) as usize, bits)
}

/// The offset of the id's word, in a filter of so many bytes.
#[inline(always)]
pub(super) fn word_at(bytes: usize, fingerprint: u64) -> usize {
    place(bytes / 8, fingerprint).0 * 8
}

/// With no filter, it may hold anything.
#[inline(always)]
pub(super) fn may_hold(filter: &[u8], fingerprint: u64) -> bool {
    let (words, _) = filter.as_chunks();
    let (index, bits) = place(words.len(), fingerprint);
    words.get(index).is_none_or(|word| u64::from_ne_bytes(*word) & bits == bits)
}

#[inline(always)]
pub(super) fn add(filter: &mut [u8], fingerprint: u64) {
    let (words, _) = filter.as_chunks_mut();
    let (index, bits) = place(words.len(), fingerprint);
    if let Some(word) = words.get_mut(index) {
        *word = (u64::from_ne_bytes(*word) | bits).to_ne_bytes();
    }
}
