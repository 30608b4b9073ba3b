//! How records become events: the sources' paths, aliases, `where` and `emit`, and the sampling rates.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::config::{CLIENT_TIME, EVENT_ID, FieldId, Origin, Plan, RecordPath, SKEWED, Source, TIME};
use crate::expr::Compiled;
use crate::feature::Span;
use crate::time::Millis;

/// Each rate with the event time from which it applies, in ascending order. Without a step the rate is 1.
pub type RateSteps = Vec<(Millis, f64)>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inputs {
    pub sources: Vec<SourceDefinition>,
    /// By event type.
    pub sampling: BTreeMap<String, RateSteps>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceDefinition {
    /// Names, and patterns that start with `^`.
    pub topics: Vec<String>,
    pub rules: Vec<SourceRule>,
}

/// One setting of a source, with the events and the field that it affects.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceRule {
    /// `None` if it affects every event type.
    pub event_type: Option<String>,
    /// `None` if it determines which events exist, or their ids, types or times.
    pub field: Option<String>,
    pub text: String,
}

impl Inputs {
    pub fn from_plan(plan: &Plan) -> Self {
        Self {
            sources: plan.sources.iter().map(|source| SourceDefinition::from_source(plan, source)).collect(),
            sampling: plan.sampling.iter().map(|(name, schedule)| (name.clone(), schedule.list_steps())).collect(),
        }
    }
}

impl SourceDefinition {
    fn from_source(plan: &Plan, source: &Source) -> Self {
        let format_field = |field: FieldId| {
            let origin = source.fields[if field == SKEWED { CLIENT_TIME } else { field }].as_ref()?;
            Some(format!("{} = {}", plan.fields[field], format_origin(origin)))
        };
        let format_filter = |filter: &Compiled| {
            let mut paths: Vec<_> = filter.reads.iter().filter_map(|field| format_field(*field)).collect();
            paths.sort();
            format!("where = \"{}\" ({})", filter.sql, paths.join(", "))
        };
        let mut rules = Vec::new();
        let mut add_rule = |event_type: Option<&String>, field: Option<FieldId>, text: String| {
            let field = field.map(|field| plan.fields[field].clone());
            rules.push(SourceRule { event_type: event_type.cloned(), field, text });
        };
        let event_settings = ((EVENT_ID..=TIME).filter_map(format_field))
            .chain(source.each.as_ref().map(|each| format!("each = {}", format_path(each))))
            .chain(source.timezone.as_ref().map(|zone| format!("timezone = {}", format_zone(zone))))
            .chain(source.filter.as_ref().map(format_filter));
        event_settings.for_each(|text| add_rule(None, None, text));
        for field in CLIENT_TIME..plan.fields.len() {
            format_field(field).into_iter().for_each(|text| add_rule(None, Some(field), text));
        }
        for (alias, target) in &source.aliases {
            for event_type in [alias, target] {
                add_rule(Some(event_type), None, format!("alias {alias} = \"{target}\""));
            }
        }
        // The index is part of an emitted event's id.
        for (index, emit) in source.emits.iter().enumerate() {
            let each = emit.each.iter().map(|each| format!(", each = {}", format_path(each)));
            let settings: String =
                each.chain(emit.filter.iter().map(|sql| format!(", {}", format_filter(sql)))).collect();
            add_rule(Some(&emit.event_type), None, format!("emit {index}: {}{settings}", emit.event_type));
            for (field, origin) in &emit.fields {
                let text = format!("emit {index}: {} = {}", plan.fields[*field], format_origin(origin));
                add_rule(Some(&emit.event_type), Some(*field), text);
            }
        }
        rules.sort_by(|left, right| left.text.cmp(&right.text));
        let mut topics: Vec<_> = source.list_subscriptions().collect();
        topics.sort();
        Self { topics, rules }
    }
}

fn format_path(path: &RecordPath) -> String {
    format!("\"{}{}\"", if path.from_batch { "$record." } else { "" }, path.path)
}

fn format_origin(origin: &Origin) -> String {
    let format_list = |origins: &[Origin]| origins.iter().map(format_origin).collect::<Vec<_>>().join(", ");
    match origin {
        Origin::Path(path) => format_path(path),
        Origin::Timestamp => "\"$kafka.timestamp\"".into(),
        Origin::Key => "\"$kafka.key\"".into(),
        Origin::Topic => "\"$kafka.topic\"".into(),
        Origin::Header(name) => format!("\"$header.{name}\""),
        Origin::Text(text) => format!("{{ text = \"{text}\" }}"),
        Origin::First(options) if options.len() == 1 => format_list(options),
        Origin::First(options) => format!("[{}]", format_list(options)),
        Origin::Join(parts) => format!("{{ join = [{}] }}", format_list(parts)),
        Origin::Zoned(parts) => format!("{} in the zone {}", format_origin(&parts[0]), format_origin(&parts[1])),
    }
}

pub(super) fn format_zone(zone: &TimeZone) -> String {
    let offset = || zone.to_fixed_offset().map(|offset| offset.to_string()).unwrap_or_default();
    zone.iana_name().map_or_else(offset, String::from)
}

/// Returns the ranges of event time in which two schedules have different rates.
pub fn find_rate_differences(left: &[(Millis, f64)], right: &[(Millis, f64)]) -> Vec<Span> {
    let get_rate = |steps: &[(Millis, f64)], time| steps.iter().rfind(|step| step.0 <= time).map_or(1.0, |step| step.1);
    let mut starts: Vec<_> = left.iter().chain(right).map(|step| step.0.max(0)).chain([0]).collect();
    starts.sort_unstable();
    starts.dedup();
    let ends = starts.iter().skip(1).map(|next| next - 1).chain([Millis::MAX]);
    let ranges = starts.iter().zip(ends).map(|(oldest, newest)| Span { oldest: *oldest, newest });
    ranges.filter(|range| get_rate(left, range.oldest) != get_rate(right, range.oldest)).collect()
}
