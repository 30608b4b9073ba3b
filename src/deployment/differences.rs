//! Compares two sets of definitions.

use std::collections::BTreeSet;

use crate::config::Plan;
use crate::config::definitions::{
    ColumnDefinition, Definitions, SourceDefinition, ViewDefinition, find_rate_differences,
};
use crate::feature::Span;
use crate::time::{HOUR, MINUTE, Millis, format_time};

/// How a column differs between two definitions.
#[derive(Default)]
pub(super) struct ColumnDifferences {
    /// In the view's key or the column's own definition.
    pub of_column: Vec<String>,
    /// In how the sources derive its events.
    pub of_inputs: Vec<String>,
}

impl ColumnDifferences {
    pub fn list_descriptions(self) -> impl Iterator<Item = String> {
        self.of_column.into_iter().chain(self.of_inputs)
    }
}

/// Returns `None` unless both have the column.
pub(super) fn compare_column(
    old: &Definitions,
    new: &Definitions,
    view: &str,
    column: &str,
) -> Option<ColumnDifferences> {
    let (old_view, new_view) = (old.find_view(view)?, new.find_view(view)?);
    let (old_column, new_column) = (old_view.find_column(column)?, new_view.find_column(column)?);
    let mut differences = ColumnDifferences::default();
    if old_view.key != new_view.key {
        differences.of_column.push(format!(
            "the key `{}` becomes `{}`",
            old_view.key.join(", "),
            new_view.key.join(", ")
        ));
    }
    if old_column.text != new_column.text {
        differences.of_column.push(format!("`{}` becomes `{}`", old_column.text, new_column.text));
    } else if old_column.dependencies != new_column.dependencies {
        differences.of_column.push("a column that it depends on changes".into());
    }
    let (old_sources, new_sources) = (&old.inputs.sources, &new.inputs.sources);
    for (index, new_source) in new_sources.iter().enumerate() {
        let shares_topic = |old: &&SourceDefinition| old.topics.iter().any(|topic| new_source.topics.contains(topic));
        let mut predecessors: Vec<_> = old_sources.iter().filter(shares_topic).collect();
        if predecessors.is_empty() && old_sources.len() == new_sources.len() {
            predecessors.push(&old_sources[index]);
        }
        for old_source in predecessors {
            let [old_rules, new_rules] = [old_source, new_source].map(|source| list_rules(source, new_column));
            let list_missing =
                |from: &BTreeSet<&str>, other| from.difference(other).copied().collect::<Vec<_>>().join("`, `");
            differences.of_inputs.extend(
                match (list_missing(&old_rules, &new_rules), list_missing(&new_rules, &old_rules)) {
                    (removed, added) if removed.is_empty() && added.is_empty() => None,
                    (removed, added) if removed.is_empty() => Some(format!("its source gains `{added}`")),
                    (removed, added) if added.is_empty() => Some(format!("its source loses `{removed}`")),
                    (removed, added) => Some(format!("in its source, `{removed}` becomes `{added}`")),
                },
            );
        }
    }
    Some(differences)
}

fn list_rules<'s>(source: &'s SourceDefinition, column: &ColumnDefinition) -> BTreeSet<&'s str> {
    let rules = source.rules.iter().filter(|rule| column.requirements.iter().any(|required| required.depends_on(rule)));
    rules.map(|rule| rule.text.as_str()).collect()
}

/// Describes what `plan` does not keep of the events that a removed column reads. Empty if it keeps all.
pub(super) fn list_unkept_inputs(plan: &Plan, old_view: &ViewDefinition, column: &ColumnDefinition) -> Vec<String> {
    let has_key = |view: &crate::feature::View| view.key.iter().map(|field| &plan.fields[*field]).eq(&old_view.key);
    let Some(view) = plan.views.iter().find(|view| view.name == old_view.name && has_key(view)) else {
        return vec!["every event of the view".into()];
    };
    let (layout, mut unkept) = (crate::journal::Layout::of(plan, view), BTreeSet::new());
    for requirement in &column.requirements {
        let all_types =
            || layout.strands.iter().filter_map(|strand| strand.event_type.as_deref()).chain([""]).collect();
        let event_types: Vec<_> =
            requirement.event_types.as_ref().map_or_else(all_types, |names| names.iter().map(String::as_str).collect());
        for event_type in event_types {
            let events =
                if event_type.is_empty() { "events of other types".into() } else { format!("`{event_type}` events") };
            let Some(strand) = view.kind_of(event_type.as_bytes()).map(|kind| &layout.strands[kind]) else {
                unkept.insert(events);
                continue;
            };
            let is_kept = |field: &&String| {
                layout.key.contains(field)
                    || strand.fields.contains(field)
                    || ["event_type", "time"].contains(&field.as_str())
            };
            unkept.extend(
                requirement.fields.iter().filter(|field| !is_kept(field)).map(|field| format!("`{field}` of {events}")),
            );
            unkept.extend((requirement.is_unsampled && strand.is_sampled).then(|| format!("the sampled-out {events}")));
        }
    }
    unkept.into_iter().collect()
}

/// Returns an error message for each event type whose rate differs for times that have passed and still matter.
pub(super) fn list_past_rate_changes(old: &Definitions, new: &Definitions, plan: &Plan, now: Millis) -> Vec<String> {
    let is_read = |definitions: &Definitions, name: &String| {
        let mut requirements =
            definitions.views.iter().flat_map(|view| &view.columns).flat_map(|column| &column.requirements);
        requirements.any(|requirement| requirement.event_types.as_ref().is_none_or(|types| types.contains(name)))
    };
    let names: BTreeSet<_> = old.inputs.sampling.keys().chain(new.inputs.sampling.keys()).collect();
    let past = Span { oldest: now - plan.retention(), newest: now };
    let errors = names.into_iter().filter(|name| is_read(old, name) && is_read(new, name)).filter_map(|name| {
        let [old_steps, new_steps] =
            [old, new].map(|definitions| definitions.inputs.sampling.get(name).cloned().unwrap_or(vec![(Millis::MIN, 1.0)]));
        find_rate_differences(&old_steps, &new_steps).iter().find(|times| !times.intersection(past).is_empty())?;
        let mut steps: Vec<_> = old_steps.into_iter().filter(|(from, _)| *from <= now).collect();
        let final_rate = new_steps.last().map(|(_, rate)| *rate).filter(|rate| steps.last().is_none_or(|last| last.1 != *rate));
        steps.extend(final_rate.map(|rate| ((now + HOUR) / (5 * MINUTE) * (5 * MINUTE), rate)));
        let steps = steps.iter().map(|(from, rate)| match *from {
            Millis::MIN => format!("{{ rate = {rate:?} }}"),
            from => format!("{{ from = \"{}\", rate = {rate:?} }}", format_time(from)),
        });
        let key = if name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)) { name.clone() } else { toml::Value::from(name.as_str()).to_string() };
        Some(format!(
            "the sampling rate of `{name}` cannot change for the past. Under [sampling], write this schedule, with a last \
             `from` after the end of the deploy:\n  {key} = [{}]",
            steps.collect::<Vec<_>>().join(", ")
        ))
    });
    errors.collect()
}
