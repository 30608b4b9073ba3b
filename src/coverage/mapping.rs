//! How a writer's layout maps onto the reader's definitions: which features can use its events.

use std::borrow::Cow;
use std::collections::BTreeSet;

use crate::config::definitions::{Inputs, find_rate_differences};
use crate::config::{EVENT_ID, EVENT_TYPE, FieldId, Plan, TIME};
use crate::feature::{Feature, Span, View};
use crate::journal::{EventTypes, Layout, Provenance, Strand};
use crate::time::{Millis, SECOND};
use crate::wire::Malformed;

pub struct LayoutMapping {
    pub(super) bytes: Box<[u8]>,
    /// `None` if the reader has no view with the layout's name and key.
    pub view: Option<usize>,
    pub strands: Vec<StrandMapping>,
    /// One for each of [`list_feature_inputs`].
    pub(super) inputs: Vec<InputMapping>,
    /// Whether every feature can use the writer's events, of any time.
    pub(super) is_sufficient: bool,
}

pub struct StrandMapping {
    pub strand: Strand,
    /// For a strand of one event type, the kind that reads it.
    pub kind: Option<usize>,
    pub fields: Vec<Option<FieldId>>,
    /// No event of the strand matters to the reader for longer.
    pub lifetime: Millis,
    /// By kind: the features for which the strand lacks a field, or derives events differently. Empty if there are none.
    unusable_features: Vec<Vec<usize>>,
    /// Event types, each with a time range in which the writer samples it at another rate.
    rate_conflicts: Vec<(String, Span)>,
}

/// What the layout gives one feature, for one kind of event.
pub(super) struct InputMapping {
    /// The strands that carry the kind's event types.
    pub strands: Vec<usize>,
    /// Those of them that drop old events sooner than the feature allows.
    pub short_lived_strands: Vec<usize>,
    /// The event times for which the writer does not keep what the feature needs.
    pub unusable_times: Vec<Span>,
}

/// Returns the index of each kind of event with the index of each feature that reads it.
pub(super) fn list_feature_inputs(view: &View) -> impl Iterator<Item = (usize, usize)> {
    let pairs = (0..view.kinds.len()).flat_map(|kind| (0..view.features.len()).map(move |feature| (kind, feature)));
    pairs.filter(|(kind, feature)| view.features[*feature].reads(view.kinds[*kind].event_type.as_deref()))
}

impl LayoutMapping {
    pub(super) fn new(plan: &Plan, bytes: &[u8]) -> Result<Self, Malformed> {
        let layout = Layout::read(bytes)?;
        let has_key = |view: &View| view.key.iter().map(|field| &plan.fields[*field]).eq(&layout.key);
        let view = plan.views.iter().position(|view| view.name == layout.view && has_key(view));
        let (mut strands, mut inputs) = (Vec::new(), Vec::new());
        if let Some(view) = view {
            let comparison = Comparison::new(plan, &plan.views[view], &layout);
            strands.extend(layout.strands.iter().map(|strand| comparison.map_strand(strand)));
            inputs.extend(
                list_feature_inputs(comparison.view).map(|(kind, feature)| comparison.map_input(kind, feature)),
            );
        }
        let is_sufficient = inputs.iter().all(|input| input.unusable_times.is_empty());
        Ok(Self { bytes: bytes.into(), view, strands, inputs, is_sufficient })
    }
}

impl StrandMapping {
    pub fn is_fully_usable(&self) -> bool {
        self.unusable_features.is_empty() && self.rate_conflicts.is_empty()
    }

    /// Returns the features that cannot count one event of the strand, in ascending order.
    pub fn list_unusable_features(
        &self,
        view: &View,
        kind: usize,
        event_type: &[u8],
        time: Millis,
    ) -> Cow<'_, [usize]> {
        let unusable = self.unusable_features.get(kind).map_or(&[][..], Vec::as_slice);
        if !self.rate_conflicts.iter().any(|(name, times)| name.as_bytes() == event_type && times.contains(time)) {
            return unusable.into();
        }
        let is_weighted =
            |feature: &Feature| !feature.needs_every_event() && feature.reads(view.kinds[kind].event_type.as_deref());
        (0..view.features.len())
            .filter(|index| unusable.contains(index) || is_weighted(&view.features[*index]))
            .collect()
    }
}

/// One of the reader's views beside a writer's layout for it.
struct Comparison<'a> {
    plan: &'a Plan,
    view: &'a View,
    layout: &'a Layout,
    reader: Provenance,
    writer: Provenance,
    rate_conflicts: Vec<(String, Span)>,
}

impl<'a> Comparison<'a> {
    fn new(plan: &'a Plan, view: &'a View, layout: &'a Layout) -> Self {
        let inputs = Inputs::from_plan(plan);
        let initial_inputs = plan.stored.manifest.as_ref().map_or(&inputs, |manifest| &manifest.initial_inputs);
        let writer = layout.provenance.clone().unwrap_or_else(|| Provenance::new(initial_inputs, layout));
        let reader = Provenance::new(&inputs, &Layout::of(plan, view));
        let sampled_types: BTreeSet<_> = reader.sampling.keys().chain(writer.sampling.keys()).collect();
        let rate_conflicts = sampled_types.into_iter().flat_map(|name| {
            let [left, right] = [&reader, &writer].map(|side| side.sampling.get(name).map_or(&[][..], Vec::as_slice));
            find_rate_differences(left, right).into_iter().map(|times| (name.clone(), times))
        });
        Self { rate_conflicts: rate_conflicts.collect(), plan, view, layout, reader, writer }
    }

    /// Whether the strand has the fields that `feature` reads of `kind`, with the reader's meaning.
    fn is_usable(&self, strand: &Strand, kind: usize, feature: &Feature) -> bool {
        let mut carried = feature.fields().copied().chain(feature.aggregate.is_ordered().then_some(EVENT_ID));
        let named_types: Vec<_> = self.view.kinds.iter().filter_map(|kind| kind.event_type.as_deref()).collect();
        let event_types =
            self.view.kinds[kind].event_type.as_deref().map_or(EventTypes::AllExcept(&named_types), EventTypes::Only);
        let fields: Vec<_> =
            self.view.key.iter().chain(feature.fields()).map(|field| &*self.plan.fields[*field]).collect();
        carried.all(|field| [EVENT_TYPE, TIME].contains(&field) || strand.fields.contains(&self.plan.fields[field]))
            && self.reader.is_compatible(&self.writer, event_types, &fields)
    }

    fn map_strand(&self, strand: &Strand) -> StrandMapping {
        let view = self.view;
        let kind = strand.event_type.as_ref().and_then(|name| view.kind_of(name.as_bytes()));
        let is_reader = |index: usize| strand.event_type.is_none() || kind == Some(index);
        let lifetimes = (0..view.kinds.len()).filter(|index| is_reader(*index)).map(|index| view.kinds[index].lifetime);
        let mut unusable_features = Vec::new();
        for (kind, feature) in list_feature_inputs(view).filter(|(kind, _)| is_reader(*kind)) {
            if !self.is_usable(strand, kind, &view.features[feature]) {
                unusable_features.resize(view.kinds.len(), Vec::new());
                unusable_features[kind].push(feature);
            }
        }
        let is_carried = |(name, _): &&(String, Span)| strand.event_type.as_ref().is_none_or(|own| own == name);
        StrandMapping {
            strand: strand.clone(),
            kind,
            fields: strand.fields.iter().map(|name| self.plan.fields.iter().position(|own| own == name)).collect(),
            lifetime: lifetimes.max().unwrap_or(Millis::MIN / 2),
            unusable_features,
            rate_conflicts: self.rate_conflicts.iter().filter(is_carried).cloned().collect(),
        }
    }

    fn map_input(&self, kind: usize, feature: usize) -> InputMapping {
        let (view, all_strands, feature) = (self.view, &self.layout.strands, &self.view.features[feature]);
        let find_strand = |name: &Option<String>| all_strands.iter().position(|strand| strand.event_type == *name);
        let main_strand = find_strand(&view.kinds[kind].event_type).or_else(|| find_strand(&None));
        // The writer may name event types that are among the reader's other types.
        let is_of_kind = |name: &String| view.kind_of(name.as_bytes()) == Some(kind);
        let carries_kind = |index: &usize| {
            Some(*index) == main_strand || all_strands[*index].event_type.as_ref().is_some_and(is_of_kind)
        };
        let strands: Vec<_> = (0..all_strands.len()).filter(carries_kind).collect();
        let is_sufficient = |strand: &Strand| {
            self.is_usable(strand, kind, feature) && !(strand.is_sampled && feature.needs_every_event())
        };
        let unusable_times = if main_strand.is_some() && strands.iter().all(|index| is_sufficient(&all_strands[*index]))
        {
            let conflicts =
                self.rate_conflicts.iter().filter(|(name, _)| is_of_kind(name) && !feature.needs_every_event());
            conflicts.map(|(_, times)| *times).collect()
        } else {
            vec![Span::until(Millis::MAX)]
        };
        let reach = view.columns[feature.columns.clone()].iter().map(|column| column.window.reach()).max();
        let is_short_lived = |index: &usize| Some(all_strands[*index].lifetime + SECOND - view.horizon) <= reach;
        InputMapping {
            short_lived_strands: strands.iter().copied().filter(is_short_lived).collect(),
            strands,
            unusable_times,
        }
    }
}
