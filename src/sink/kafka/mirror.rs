//! What one partition of a features topic will hold once it is compacted. It knows no client.

use hashbrown::{HashMap, HashSet};

use crate::feature::NO_ROW;
use crate::journal::key_hash;
use crate::port::Version;

/// No row has this digest, so the owner's check fails even if a late row happens to be right. It would otherwise stay
/// in the topic, and look late to every later owner.
const LATE: u64 = 0;

#[derive(Default)]
pub struct Mirror {
    /// By the hash of the key.
    digests: HashMap<u64, u64>,
    /// Keys that had no row until a late write gave them one. The owner may have forgotten them, and would never check.
    strays: HashSet<Vec<u8>>,
    /// Of the records, and of the owner that has checked rows against them.
    latest: Version,
    has_late_writes: bool,
}

impl Mirror {
    /// Takes the next record's version and digest. One that is not ours has epoch 0.
    pub fn read(&mut self, key: &[u8], version: Version, digest: u64) {
        let is_late = version.epoch == 0 || version < self.latest;
        self.latest = self.latest.max(version);
        self.has_late_writes |= is_late;
        let before = match digest {
            NO_ROW => self.digests.remove(&key_hash(key)),
            _ => self.digests.insert(key_hash(key), if is_late { LATE } else { digest }),
        };
        if !is_late || digest == NO_ROW {
            self.strays.remove(key);
        } else if before.is_none() {
            self.strays.insert(key.to_vec());
        }
    }

    /// From now on, a record of an earlier epoch may undo what this one has checked.
    pub fn raise(&mut self, epoch: u64) {
        self.latest = self.latest.max(Version { epoch, sequence: 0 });
    }

    pub fn latest_epoch(&self) -> u64 {
        self.latest.epoch
    }

    pub fn holds(&self, key: &[u8], digest: u64) -> bool {
        self.digests.get(&key_hash(key)).copied().unwrap_or(NO_ROW) == digest
    }

    pub fn strays(&self) -> impl Iterator<Item = &[u8]> {
        self.strays.iter().map(Vec::as_slice)
    }

    /// Whether any came since it was last asked.
    pub fn take_late_writes(&mut self) -> bool {
        std::mem::take(&mut self.has_late_writes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(epoch: u64) -> Version {
        Version { epoch, sequence: 1 }
    }

    #[test]
    fn a_late_row_matches_nothing_until_the_owner_writes_again() {
        let mut mirror = Mirror::default();
        mirror.read(b"a", of(5), 50);
        mirror.read(b"a", of(7), 70);
        assert!(mirror.holds(b"a", 70) && mirror.holds(b"b", NO_ROW) && !mirror.take_late_writes());
        mirror.read(b"a", of(5), 70);
        assert!(!mirror.holds(b"a", 70) && mirror.take_late_writes());
        assert_eq!(mirror.strays().count(), 0);
        mirror.read(b"a", of(7), 70);
        assert!(mirror.holds(b"a", 70) && !mirror.take_late_writes());
    }

    #[test]
    fn a_row_that_a_late_write_brings_back_is_a_stray() {
        let mut mirror = Mirror::default();
        mirror.read(b"a", of(5), 50);
        mirror.read(b"a", of(5), NO_ROW);
        mirror.raise(7);
        mirror.read(b"a", of(5), 51);
        mirror.read(b"a", of(5), 52);
        assert_eq!(mirror.strays().collect::<Vec<_>>(), [b"a"]);
        mirror.read(b"a", of(7), NO_ROW);
        assert_eq!(mirror.strays().count(), 0);
    }
}
