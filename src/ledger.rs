//! Commit order: a checkpoint is released only when all the work begun before it is acknowledged.

use std::collections::VecDeque;

/// Checkpoints that may wait at once. While a dependency is down, further work joins the open generation.
const MOST_SEALED: usize = 64;

/// The work begun between two checkpoints.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Generation(u8);

#[derive(Debug)]
pub struct Ledger<Checkpoint> {
    oldest: u8,
    /// Each with the work that its generation still owes.
    sealed: VecDeque<(u64, Checkpoint)>,
    owed_by_open: u64,
}

impl<Checkpoint> Default for Ledger<Checkpoint> {
    fn default() -> Self {
        Self { oldest: 0, sealed: VecDeque::new(), owed_by_open: 0 }
    }
}

impl<Checkpoint> Ledger<Checkpoint> {
    /// Notes a piece of work. Every later checkpoint waits until it is settled.
    #[inline]
    pub fn charge(&mut self) -> Generation {
        self.owed_by_open += 1;
        Generation(self.oldest.wrapping_add(self.sealed.len() as u8))
    }

    #[inline]
    pub fn settle(&mut self, generation: Generation) {
        match self.sealed.get_mut(usize::from(generation.0.wrapping_sub(self.oldest))) {
            Some((owed, _)) => *owed -= 1,
            None => self.owed_by_open -= 1,
        }
    }

    pub fn seal(&mut self, checkpoint: Checkpoint) {
        if self.sealed.len() < MOST_SEALED {
            self.sealed.push_back((std::mem::take(&mut self.owed_by_open), checkpoint));
        }
    }

    /// The newest checkpoint that waits for nothing, if there is a new one.
    pub fn release(&mut self) -> Option<Checkpoint> {
        let mut newest = None;
        while let Some((_, checkpoint)) = self.sealed.pop_front_if(|(owed, _)| *owed == 0) {
            self.oldest = self.oldest.wrapping_add(1);
            newest = Some(checkpoint);
        }
        newest
    }

    pub fn waiting(&mut self) -> impl Iterator<Item = &mut Checkpoint> {
        self.sealed.iter_mut().map(|(_, checkpoint)| checkpoint)
    }

    pub fn is_settled(&self) -> bool {
        self.owed_by_open == 0 && self.sealed.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_waits_for_all_earlier_work() {
        let mut ledger = Ledger::default();
        for round in 0..300 {
            let early = ledger.charge();
            ledger.seal((round, "first"));
            let late = ledger.charge();
            ledger.seal((round, "second"));
            ledger.settle(late);
            assert_eq!(ledger.release(), None);
            ledger.settle(early);
            assert_eq!(ledger.release(), Some((round, "second")));
            assert!(ledger.is_settled());
        }
    }
}
