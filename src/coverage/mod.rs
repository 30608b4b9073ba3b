//! Which events the journal lacks, and therefore which columns are withheld.
//!
//! Every way in which history can be missing is a [`Gap`]: a range of event time with a cause. Writers append
//! accounts that say which source offsets they read, and under which definitions. A gap is recorded when those
//! definitions do not supply a feature ([`mapping`]), when the offsets are not contiguous ([`positions`]), or when the
//! journal's own offsets are not. `import` and `reprocess` append declarations, which remove gaps. A column is withheld
//! while its window overlaps a gap ([`view`]).
//!
//! [`Coverage`] is a function of one shard's journal and the definitions, so every reader computes the same result.

mod gaps;
mod mapping;
mod positions;
mod preview;
mod view;

use std::sync::Arc;

pub use gaps::Gap;
pub use mapping::{LayoutMapping, StrandMapping};
use positions::SourcePositions;
pub use preview::CoveragePreview;
use smallvec::SmallVec;
use view::ViewCoverage;

use crate::config::Plan;
use crate::feature::Span;
use crate::journal::{Account, Declaration, GapCause, SLIGHTLY_AHEAD, SourceRange, WithheldColumns};
use crate::time::Millis;
use crate::wire::Malformed;

const MAX_LAYOUTS_PER_VIEW: usize = 64;

#[derive(Clone)]
pub struct Coverage {
    plan: Arc<Plan>,
    mappings: Vec<Arc<LayoutMapping>>,
    views: Vec<ViewCoverage>,
    positions: SourcePositions,
    /// The offset and the append time of the current journal record.
    offset: i64,
    appended: Millis,
    has_changed: bool,
}

impl Coverage {
    pub fn new(plan: &Arc<Plan>) -> Self {
        Self {
            plan: Arc::clone(plan),
            mappings: Vec::new(),
            views: plan.views.iter().map(ViewCoverage::new).collect(),
            positions: SourcePositions::default(),
            offset: -1,
            appended: 0,
            has_changed: false,
        }
    }

    /// Call it before the entries of each record. The journal is not compacted, so a skipped offset is a lost record.
    #[inline]
    pub fn begin_record(&mut self, offset: i64, appended: Millis) {
        let expected_offset = std::mem::replace(&mut self.offset, offset) + 1;
        self.appended = appended;
        if offset > expected_offset {
            self.positions.lacks_journal_start |= expected_offset == 0;
            self.add_gap(GapCause::JournalLoss, Span::until(appended));
        }
    }

    #[inline]
    pub fn map_layout(&mut self, layout: &[u8]) -> Result<Arc<LayoutMapping>, Malformed> {
        if let Some(mapping) = self.mappings.iter().rfind(|mapping| *mapping.bytes == *layout) {
            return Ok(Arc::clone(mapping));
        }
        let mapping = Arc::new(LayoutMapping::new(&self.plan, layout)?);
        self.mappings.drain(..self.mappings.len().saturating_sub(MAX_LAYOUTS_PER_VIEW * self.views.len()));
        self.mappings.push(Arc::clone(&mapping));
        Ok(mapping)
    }

    /// A run precedes its writer's account. Meanwhile rows must not count it in some features and not in others.
    /// `source_time` is its block's newest source timestamp. It bounds `latest` if the journal's append time is earlier.
    #[inline]
    pub fn apply_run(&mut self, mapping: &LayoutMapping, strand: usize, latest: Millis, source_time: Millis) {
        if let Some(view) = mapping.view.filter(|_| !mapping.is_sufficient) {
            let latest = latest.min(self.appended.max(source_time) + SLIGHTLY_AHEAD);
            self.views[view].apply_run(mapping, strand, latest, self.offset);
            self.has_changed = true;
        }
    }

    pub fn apply_account(&mut self, account: &Account<'_>) -> Result<(), Malformed> {
        let mut is_kept = SmallVec::<[bool; 16]>::from_elem(false, self.views.len());
        for kept in &account.views {
            let mapping = self.map_layout(kept.layout)?;
            let Some(view) = mapping.view else { continue };
            is_kept[view] = true;
            if !mapping.is_sufficient || !kept.too_old.is_empty() || account.declaration.is_some() {
                self.views[view].apply_account(&mapping, account, kept, self.offset);
                self.has_changed = true;
            }
        }
        let cause = if account.views.is_empty() { GapCause::JournalLoss } else { GapCause::OtherDefinitions };
        for (view, _) in self.views.iter_mut().zip(is_kept).filter(|(_, is_kept)| !is_kept) {
            view.add_gap(Gap { times: account.read, cause, offset: self.offset });
            self.has_changed = true;
        }
        account.source_ranges.iter().for_each(|(topic, ranges)| self.apply_source_ranges(topic, ranges));
        Ok(())
    }

    pub fn apply_source_ranges(&mut self, topic: &str, ranges: &[SourceRange]) {
        for (cause, newest) in self.positions.apply_ranges(topic, ranges, self.appended) {
            self.add_gap(cause, Span::until(newest));
        }
    }

    /// Records that any event of `times` may be missing, in every view.
    pub fn add_gap(&mut self, cause: GapCause, times: Span) {
        self.views.iter_mut().for_each(|view| view.add_gap(Gap { times, cause, offset: self.offset }));
        self.has_changed = true;
    }

    /// Removes the gaps that `reprocess` would fill if the source topics had every event from `oldest` on.
    pub fn predict_reprocess(&mut self, oldest: Millis) {
        let times = Span { oldest, newest: Millis::MAX };
        let declaration = Declaration { times, start_offset: i64::MAX, is_reprocessed: true };
        self.views.iter_mut().for_each(|view| view.apply_declaration(declaration));
    }

    /// Returns whether gaps may have changed since the last call.
    pub fn take_change(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    /// Returns the indexes of the view's cells that are withheld at `time`.
    pub fn list_withheld_cells(&self, view: usize, time: Millis) -> Vec<usize> {
        let ends = self.views[view].list_withholding_ends();
        (0..ends.len()).filter(|cell| ends[*cell].is_some_and(|(until, ..)| until > time)).collect()
    }

    pub fn list_withheld_columns(&self, time: Millis) -> Vec<WithheldColumns> {
        let mut groups = Vec::<WithheldColumns>::new();
        for (view, coverage) in self.plan.views.iter().zip(&self.views) {
            let first_group = groups.len();
            for (name, end) in view.cell_names().zip(coverage.list_withholding_ends()) {
                let Some((until, cause, gap_end)) = end.filter(|(until, ..)| *until > time) else { continue };
                match groups[first_group..].iter_mut().find(|group| (group.until, group.cause) == (until, cause)) {
                    Some(group) => {
                        group.columns.push(name.into());
                        group.gap_end = group.gap_end.max(gap_end);
                    }
                    None => groups.push(WithheldColumns {
                        view: view.name.clone(),
                        columns: vec![name.into()],
                        cause,
                        gap_end,
                        until,
                    }),
                }
            }
            groups[first_group..].sort_by_key(|group| group.until);
        }
        groups
    }

    /// Returns each gap that a window overlaps at `time`, with the index of its view and of its kind of event.
    pub fn list_open_gaps(&self, time: Millis) -> impl Iterator<Item = (usize, usize, Gap)> {
        let views = self.views.iter().enumerate();
        views.flat_map(move |(index, view)| view.list_open_gaps(time).map(move |(kind, gap)| (index, kind, gap)))
    }
}
