//! How much of a worker's memory its state may take.

/// The clients' buffers, for each thread of each stage. A small budget gives them half at most.
const PER_THREAD: u64 = 48 << 20;
/// The allocator holds this much, in hundredths, for each byte of state.
const OVERHEAD: u64 = 125;
/// From this share of the budget on, in hundredths, the worker asks for help.
const NEAR: u64 = 80;

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub bytes: u64,
    reserved: u64,
}

impl Budget {
    pub fn new(bytes: u64, threads: usize) -> Self {
        Self { bytes, reserved: (PER_THREAD * threads as u64).min(bytes / 2) }
    }

    /// The memory that a worker needs to hold this much state.
    pub fn needed_for(self, state_bytes: usize) -> u64 {
        self.reserved + state_bytes as u64 * OVERHEAD / 100
    }

    pub fn is_near(self, state_bytes: usize) -> bool {
        self.needed_for(state_bytes) >= self.bytes / 100 * NEAR
    }

    /// How much of the room for state is taken when this much memory is needed: 1 where the worker asks for help.
    pub fn nearness(self, needed: u64) -> f64 {
        needed.saturating_sub(self.reserved) as f64
            / (self.bytes / 100 * NEAR).saturating_sub(self.reserved).max(1) as f64
    }

    pub fn is_spent(self, state_bytes: usize) -> bool {
        self.needed_for(state_bytes) >= self.bytes
    }
}
