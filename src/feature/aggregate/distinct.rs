//! How many texts there are: a set of their hashes while they are few, and then a HyperLogLog.

use datasketches::hll::{HllType, HllUnion};
use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64;

/// As many as a log holds, so that only hot keys make sketches.
const MOST_EXACT: usize = 256;
/// The standard error is then 0.6%, a fifth of the 3% that is promised.
const REGISTER_BITS: u8 = 15;
pub const MOST_BYTES: usize = 1 << REGISTER_BITS;

#[derive(Clone, Debug, Default)]
pub struct Distinct {
    /// Empty once there is a sketch.
    hashes: HashTable<u64>,
    sketch: Option<HllUnion>,
}

impl Distinct {
    pub fn add(&mut self, text: &[u8]) {
        self.add_hash(xxh3_64(text));
    }

    fn add_hash(&mut self, hash: u64) {
        if let Some(sketch) = &mut self.sketch {
            return sketch.update_value(hash);
        }
        self.hashes.entry(hash, |known| *known == hash, |known| *known).or_insert(hash);
        if self.hashes.len() > MOST_EXACT {
            self.continue_in(HllUnion::new(REGISTER_BITS).ok());
        }
    }

    fn continue_in(&mut self, sketch: Option<HllUnion>) {
        self.sketch = sketch;
        if let Some(sketch) = &mut self.sketch {
            std::mem::take(&mut self.hashes).into_iter().for_each(|hash| sketch.update_value(hash));
        }
    }

    pub fn merge(&mut self, other: &Self) {
        match (&mut self.sketch, &other.sketch) {
            (_, None) => other.hashes.iter().for_each(|hash| self.add_hash(*hash)),
            (None, Some(more)) => self.continue_in(Some(more.clone())),
            (Some(sketch), Some(more)) => sketch.update(&more.to_sketch(HllType::Hll8)),
        }
    }

    /// The composite estimate is the one that does not depend on the order of the texts.
    pub fn count(&self) -> i64 {
        self.sketch.as_ref().map_or(self.hashes.len() as i64, |sketch| sketch.composite_estimate().round() as i64)
    }

    pub fn clear(&mut self) {
        self.hashes.clear();
        self.sketch = None;
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.hashes.allocation_size() + self.sketch.as_ref().map_or(0, HllUnion::estimated_size)
    }
}
