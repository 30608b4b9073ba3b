//! The gaps of one view, and the cells that they withhold.

use std::sync::Arc;

use super::gaps::{Gap, GapSet};
use super::mapping::{LayoutMapping, list_feature_inputs};
use crate::feature::{Span, View};
use crate::journal::{Account, Declaration, GapCause, Kept};
use crate::time::Millis;

#[derive(Clone)]
pub(super) struct ViewCoverage {
    view: Arc<View>,
    /// One for each of [`list_feature_inputs`].
    gaps: Vec<GapSet>,
}

impl ViewCoverage {
    pub fn new(view: &Arc<View>) -> Self {
        Self { view: Arc::clone(view), gaps: list_feature_inputs(view).map(|_| GapSet::default()).collect() }
    }

    pub fn add_gap(&mut self, gap: Gap) {
        self.gaps.iter_mut().for_each(|gaps| gaps.add(gap));
    }

    pub fn apply_declaration(&mut self, declaration: Declaration) {
        self.gaps.iter_mut().for_each(|gaps| gaps.apply_declaration(declaration));
    }

    pub fn apply_run(&mut self, mapping: &LayoutMapping, strand: usize, latest: Millis, offset: i64) {
        for (gaps, input) in
            self.gaps.iter_mut().zip(&mapping.inputs).filter(|(_, input)| input.strands.contains(&strand))
        {
            for unusable in input.unusable_times.iter().filter(|unusable| unusable.oldest <= latest) {
                gaps.add(Gap {
                    times: Span::at(latest.min(unusable.newest)),
                    cause: GapCause::OtherDefinitions,
                    offset,
                });
            }
        }
    }

    pub fn apply_account(&mut self, mapping: &LayoutMapping, account: &Account<'_>, kept: &Kept<'_>, offset: i64) {
        for (gaps, input) in self.gaps.iter_mut().zip(&mapping.inputs) {
            let too_old = kept.too_old.iter().filter(|(strand, _)| input.short_lived_strands.contains(strand));
            let unkept_times =
                too_old.map(|(_, newest)| Span::until(*newest)).chain(input.unusable_times.iter().copied());
            let is_declared = input.strands.iter().any(|strand| kept.complete.contains(strand));
            if let Some(declaration) = account.declaration.filter(|_| is_declared) {
                let overlaps = unkept_times.clone().map(|unkept| unkept.intersection(declaration.times));
                let first_usable =
                    overlaps.filter(|overlap| !overlap.is_empty()).map(|overlap| overlap.newest + 1).max();
                let times = Span { oldest: first_usable.unwrap_or(declaration.times.oldest), ..declaration.times };
                gaps.apply_declaration(Declaration { times, ..declaration });
            }
            for missing in unkept_times {
                gaps.add(Gap { times: missing.intersection(account.read), cause: GapCause::OtherDefinitions, offset });
            }
        }
    }

    /// For each cell with a gap: the time at which its newest gap leaves the window, and that gap's cause and end.
    pub fn list_withholding_ends(&self) -> Vec<Option<(Millis, GapCause, Millis)>> {
        let (view, mut newest_by_feature) = (&self.view, vec![None; self.view.features.len()]);
        for ((_, feature), gaps) in list_feature_inputs(view).zip(&self.gaps) {
            let newest = gaps.iter().map(|gap| (gap.times.newest, gap.cause)).max();
            newest_by_feature[feature] = newest_by_feature[feature].max(newest);
        }
        // An event that one feature lacks may have kept the session open for all.
        let in_sessions = view.features.iter().zip(&newest_by_feature).filter(|(feature, _)| feature.in_session);
        let newest_in_sessions = in_sessions.filter_map(|(_, newest)| *newest).max();
        let columns = view.columns.iter().map(|column| {
            let is_session = column.window.gap().is_some();
            let newest = if is_session { newest_in_sessions } else { newest_by_feature[column.feature] };
            newest.map(|(time, cause)| (column.window.edge(time), cause, time))
        });
        let mut ends: Vec<_> = columns.collect();
        for formula in &view.formulas {
            ends.push(formula.sql.reads.iter().filter_map(|cell| ends[*cell]).max());
        }
        ends
    }

    /// Returns each gap that a window overlaps at `time`, with the index of its kind of event.
    pub fn list_open_gaps(&self, time: Millis) -> impl Iterator<Item = (usize, Gap)> {
        list_feature_inputs(&self.view).zip(&self.gaps).flat_map(move |((kind, feature), gaps)| {
            let (view, feature) = (&self.view, &self.view.features[feature]);
            let is_open = move |gap: &&Gap| {
                let sessions = view.sessions.iter().copied().filter(|_| feature.in_session);
                feature
                    .columns
                    .clone()
                    .chain(sessions)
                    .any(|column| view.columns[column].window.edge(gap.times.newest) > time)
            };
            gaps.iter().filter(is_open).map(move |gap| (kind, *gap))
        })
    }
}
