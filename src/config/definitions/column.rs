//! How events become columns.

use serde::{Deserialize, Serialize};

use super::compute_digest;
use super::inputs::{SourceRule, format_zone};
use crate::config::Plan;
use crate::feature::{Aggregate, Feature, Shape, View, Window};
use crate::time::format_duration;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewDefinition {
    pub name: String,
    pub key: Vec<String>,
    /// In the order of [`View::cell_names`].
    pub columns: Vec<ColumnDefinition>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnDefinition {
    pub name: String,
    pub text: String,
    /// A digest of the other columns that determine its value: a formula's operands, or the features of a session.
    pub dependencies: Option<String>,
    /// Includes those of its dependencies.
    pub requirements: Vec<EventRequirement>,
}

/// The events that one feature reads.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EventRequirement {
    /// `None` for every type.
    pub event_types: Option<Vec<String>>,
    /// Includes the view's key.
    pub fields: Vec<String>,
    pub is_unsampled: bool,
}

impl EventRequirement {
    fn from_feature(plan: &Plan, view: &View, feature: &Feature) -> Self {
        let fields = view.key.iter().chain(feature.fields()).map(|field| plan.fields[*field].clone());
        Self {
            event_types: feature.events.as_ref().map(|events| collect_sorted(events.iter().cloned())),
            fields: collect_sorted(fields),
            is_unsampled: feature.needs_every_event(),
        }
    }

    pub fn depends_on(&self, rule: &SourceRule) -> bool {
        rule.event_type.as_ref().zip(self.event_types.as_ref()).is_none_or(|(name, types)| types.contains(name))
            && rule.field.as_ref().is_none_or(|field| self.fields.contains(field))
    }
}

impl ViewDefinition {
    pub(super) fn from_view(plan: &Plan, view: &View) -> Self {
        let get_requirement = |feature| EventRequirement::from_feature(plan, view, feature);
        let session_features = || view.features.iter().filter(|feature| feature.in_session);
        let mut columns = Vec::<ColumnDefinition>::new();
        for column in &view.columns {
            let (feature, is_session) = (&view.features[column.feature], column.window.gap().is_some());
            let features = session_features().filter(|_| is_session).chain([feature]);
            columns.push(ColumnDefinition {
                name: column.name.clone(),
                text: format!("{}, {}", format_feature(feature), format_window(&column.window)),
                dependencies: is_session
                    .then(|| compute_digest(&collect_sorted(session_features().map(format_feature)))),
                requirements: collect_sorted(features.map(get_requirement)),
            });
        }
        for formula in &view.formulas {
            let operands = || formula.sql.reads.iter().map(|cell| &columns[*cell]);
            let definitions =
                collect_sorted(operands().map(|operand| (&operand.name, &operand.text, &operand.dependencies)));
            columns.push(ColumnDefinition {
                name: formula.name.clone(),
                text: formula.sql.sql.clone(),
                dependencies: Some(compute_digest(&definitions)),
                requirements: collect_sorted(operands().flat_map(|operand| operand.requirements.iter().cloned())),
            });
        }
        let key = view.key.iter().map(|field| plan.fields[*field].clone()).collect();
        Self { name: view.name.clone(), key, columns }
    }

    pub fn find_column(&self, name: &str) -> Option<&ColumnDefinition> {
        self.columns.iter().find(|column| column.name == name)
    }
}

fn collect_sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

fn format_feature(feature: &Feature) -> String {
    let aggregate = match feature.aggregate {
        Aggregate::Count => "count".into(),
        Aggregate::Sum => "sum".into(),
        Aggregate::Mean => "mean".into(),
        Aggregate::Stddev => "stddev".into(),
        Aggregate::Min => "min".into(),
        Aggregate::Max => "max".into(),
        Aggregate::First => "first".into(),
        Aggregate::Last => "last".into(),
        Aggregate::Distinct => "distinct".into(),
        Aggregate::Recent { k, distinct } => format!("recent(k = {k}, distinct = {distinct})"),
        Aggregate::Top { k, max_keys } => format!("top(k = {k}, max_keys = {max_keys})"),
        Aggregate::Quantile { q } => format!("quantile(q = {q})"),
        Aggregate::Decayed { half_life, .. } => format!("decayed(half_life = {})", format_duration(half_life)),
    };
    let events = feature.events.as_ref().map(|events| collect_sorted(events.iter().cloned()).join(", "));
    let parts = [
        feature.exact.then(|| "exact".into()),
        Some(aggregate),
        feature.value.as_ref().map(|value| format!("of {}", value.sql)),
        Some(format!("over {}", events.as_deref().unwrap_or("all events"))),
        feature.filter.as_ref().map(|filter| format!("where {}", filter.sql)),
        feature.by.as_ref().map(|by| format!("by {} (max_keys = {})", by.sql.sql, by.max_keys)),
    ];
    parts.into_iter().flatten().collect::<Vec<String>>().join(" ")
}

/// A hopping window's length is in the column's name.
fn format_window(window: &Window) -> String {
    let hop = format_duration(window.hop);
    match &window.shape {
        Shape::Hopping => format!("hop {hop}"),
        Shape::Session { gap, .. } => {
            format!("hop {hop}, gap {}, longest {}", format_duration(*gap), format_duration(window.length))
        }
        Shape::Today(zone) => format!("hop {hop}, timezone {}", format_zone(zone)),
    }
}
