//! Copies that some features cannot use, because other definitions wrote them: with other fields, paths or sampling.
//!
//! Such a copy counts in the features that can use it, and its id is remembered with a salt that
//! stands for the others. A later copy that has more, as from an import, then counts in just the features still owed.

use bumpalo::Bump;
use smallvec::SmallVec;

use super::index::scramble;
use super::{Admission, History, Memory};
use crate::config::FieldId;
use crate::journal::Event;
use crate::time::Millis;
use crate::value::Value;
use crate::wire::Malformed;

/// Features that some copies of one kind could not feed.
pub(super) struct Gap {
    kind: usize,
    features: Box<[usize]>,
    /// After this, none of those copies matters.
    pub until: Millis,
}

/// Of a fingerprint's width, and 0 for a copy that lacks nothing.
fn salt(lacking: &[usize]) -> u64 {
    lacking.iter().fold(0, |salt, feature| scramble(salt ^ scramble(*feature as u64 + 1))) >> 8
}

impl Memory {
    /// Whether even a copy that lacks nothing must go through [`Self::admit_partly`].
    pub fn has_gaps(&self) -> bool {
        !self.gaps.is_empty()
    }

    /// As [`Self::admit`], for a copy that cannot feed the `lacking` features.
    #[inline(never)]
    pub fn admit_partly<'a>(
        &mut self,
        history: &mut History,
        (kind, lacking): (usize, &[usize]),
        event: &Event<'_>,
        field: impl Fn(FieldId) -> Value<'a>,
        arena: &'a Bump,
        now: Millis,
    ) -> Result<Admission, Malformed> {
        let until = event.time + self.view.kinds[kind].lifetime;
        match self.gaps.iter_mut().find(|gap| gap.kind == kind && *gap.features == *lacking) {
            Some(gap) => gap.until = gap.until.max(until),
            None if lacking.is_empty() => {}
            None => self.gaps.push(Gap { kind, features: lacking.into(), until }),
        }
        let forms = self.gaps.iter().filter(|gap| gap.kind == kind).map(|gap| &*gap.features).chain([&[][..]]);
        let has_copy = |form: &[usize]| {
            let latest = self.latest_copy(history, event.fingerprint ^ salt(form));
            latest.is_some_and(|latest| event.time <= latest + self.view.horizon)
        };
        let earlier: SmallVec<[_; 4]> = forms.filter(|form| *form != lacking && has_copy(form)).collect();
        let excluded: SmallVec<[_; 32]> = if earlier.is_empty() {
            lacking.into()
        } else {
            let is_fed = |feature: &usize| earlier.iter().any(|form| !form.contains(feature));
            (0..self.view.features.len()).filter(|feature| lacking.contains(feature) || is_fed(feature)).collect()
        };
        let adds_nothing = !earlier.is_empty() && excluded.len() == self.view.features.len();
        drop(earlier);
        let event = Event { fingerprint: event.fingerprint ^ salt(lacking), ..*event };
        let admission = self.admit_without(history, (kind, &excluded), &event, field, arena, now)?;
        Ok(if adds_nothing { Admission::Duplicate } else { admission })
    }
}
