//! A set of time ranges in which events may be missing.

use crate::feature::Span;
use crate::journal::{Declaration, GapCause};
use crate::time::{MINUTE, Millis};

/// Gaps of one cause that are this close become one. Merging only ever withholds more.
const MERGE_DISTANCE: Millis = MINUTE;
/// With this many gaps, a new one is merged with the nearest of its cause at any distance.
const MAX_GAP_COUNT: usize = 32;
/// Forgetting a declared range only ever withholds more.
const MAX_IMPORTED_RANGE_COUNT: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    pub times: Span,
    pub cause: GapCause,
    /// The offset of the latest journal record that added to it.
    pub offset: i64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct GapSet {
    gaps: Vec<Gap>,
    /// Imported files contained every event of these ranges, so records that a source loses later do not matter there.
    imported: Vec<Span>,
}

impl GapSet {
    pub fn iter(&self) -> impl Iterator<Item = &Gap> {
        self.gaps.iter()
    }

    pub fn add(&mut self, gap: Gap) {
        let mut parts = vec![gap];
        for imported in self.imported.iter().filter(|_| is_in_source(gap.cause)) {
            parts = parts.into_iter().flat_map(|part| part.subtract(*imported)).collect();
        }
        parts.into_iter().filter(|part| !part.times.is_empty()).for_each(|part| self.merge(part));
    }

    fn merge(&mut self, gap: Gap) {
        let is_full = self.gaps.len() >= MAX_GAP_COUNT;
        let get_distance = |other: &Gap| {
            let overlap = other.times.intersection(gap.times);
            overlap.oldest - overlap.newest
        };
        let nearest =
            self.gaps.iter_mut().filter(|other| other.cause == gap.cause).min_by_key(|other| get_distance(other));
        match nearest.filter(|nearest| is_full || get_distance(nearest) <= MERGE_DISTANCE) {
            Some(nearest) => {
                nearest.times.cover(gap.times);
                nearest.offset = gap.offset;
            }
            None => self.gaps.push(gap),
        }
    }

    pub fn apply_declaration(&mut self, declaration: Declaration) {
        let Declaration { times, start_offset, is_reprocessed } = declaration;
        let is_filled = |gap: &Gap| match is_reprocessed {
            true => gap.offset < start_offset && gap.cause.is_reprocessable(),
            false => gap.offset < start_offset || is_in_source(gap.cause),
        };
        let remainders =
            self.gaps.iter().flat_map(|gap| gap.subtract(if is_filled(gap) { times } else { Span::EMPTY }));
        self.gaps = remainders.collect();
        if !is_reprocessed && !times.is_empty() {
            self.imported.drain(..self.imported.len().saturating_sub(MAX_IMPORTED_RANGE_COUNT));
            self.imported.push(times);
        }
    }
}

fn is_in_source(cause: GapCause) -> bool {
    matches!(cause, GapCause::SourceSkipped | GapCause::SourceLoss | GapCause::SourceReset)
}

impl Gap {
    /// Returns the non-empty parts before and after `times`.
    fn subtract(self, times: Span) -> impl Iterator<Item = Self> {
        let parts = match self.times.intersection(times) {
            overlap if overlap.is_empty() => [self.times, Span::EMPTY],
            overlap => {
                [Span { newest: overlap.oldest - 1, ..self.times }, Span { oldest: overlap.newest + 1, ..self.times }]
            }
        };
        parts.into_iter().filter(|times| !times.is_empty()).map(move |times| Self { times, ..self })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::HOUR;

    fn to_span([oldest, newest]: [Millis; 2]) -> Span {
        Span { oldest: oldest * HOUR, newest: newest * HOUR }
    }

    fn declare(gaps: &mut GapSet, hours: [Millis; 2], is_reprocessed: bool) {
        gaps.apply_declaration(Declaration { times: to_span(hours), start_offset: 10, is_reprocessed });
    }

    fn get_newest_hour(gaps: &GapSet) -> Option<Millis> {
        gaps.iter().map(|gap| (gap.times.newest + 1) / HOUR).max()
    }

    #[test]
    fn declared_ranges_accumulate_in_any_order() {
        let mut gaps = GapSet::default();
        gaps.add(Gap { times: to_span([1, 9]), cause: GapCause::OtherDefinitions, offset: 0 });
        for (hours, expected) in [([3, 5], Some(9)), ([7, 12], Some(7)), ([5, 7], Some(3)), ([0, 3], None)] {
            declare(&mut gaps, hours, false);
            assert_eq!(get_newest_hour(&gaps), expected, "after {hours:?}");
        }
    }

    #[test]
    fn reprocess_fills_only_earlier_gaps_that_the_sources_can_fill() {
        for (cause, offset, expected) in [
            (GapCause::JournalLoss, 9, None),
            (GapCause::OtherDefinitions, 10, Some(9)),
            (GapCause::SourceReset, 9, Some(9)),
        ] {
            let mut gaps = GapSet::default();
            gaps.add(Gap { times: to_span([1, 9]), cause, offset });
            declare(&mut gaps, [0, 12], true);
            assert_eq!(get_newest_hour(&gaps), expected, "{cause:?} at offset {offset}");
        }
    }

    #[test]
    fn import_covers_later_source_loss_but_no_later_journal_loss() {
        for (cause, expected) in [(GapCause::SourceLoss, 2), (GapCause::JournalLoss, 9)] {
            let mut gaps = GapSet::default();
            declare(&mut gaps, [2, 12], false);
            gaps.add(Gap { times: to_span([0, 9]), cause, offset: 20 });
            assert_eq!(get_newest_hour(&gaps), Some(expected), "{cause:?}");
        }
    }

    #[test]
    fn gap_count_is_bounded_and_no_time_is_dropped() {
        let mut gaps = GapSet::default();
        (0..1_000)
            .for_each(|hour| gaps.add(Gap { times: to_span([hour, hour]), cause: GapCause::JournalLoss, offset: 0 }));
        assert_eq!(gaps.iter().count(), MAX_GAP_COUNT);
        assert!((0..1_000).all(|hour| gaps.iter().any(|gap| gap.times.contains(hour * HOUR))));
    }
}
