//! How much state there is.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub keys: usize,
    /// Keys, their logs and buckets, and timers.
    pub window_bytes: usize,
    /// The ids of hot keys. Those of other keys are part of their logs.
    pub id_bytes: usize,
}

impl Size {
    pub fn bytes(self) -> usize {
        self.window_bytes + self.id_bytes
    }
}

impl std::iter::Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), |sum, size| Self {
            keys: sum.keys + size.keys,
            window_bytes: sum.window_bytes + size.window_bytes,
            id_bytes: sum.id_bytes + size.id_bytes,
        })
    }
}
