//! Tries the field map on the source topics' latest records.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use bumpalo::Bump;

use super::Report;
use super::schemas::{find_lacking_paths, gives_events, makers};
use crate::clock::now;
use crate::command::sample::{Sample, latest};
use crate::config::{CLIENT_TIME, EVENT_TYPE, FieldId, Format, Plan, SKEWED, TIME, suggestion};
use crate::decode::{Offers, SchemaId};
use crate::ingest::{Aside, Bounds, Destination, FieldMap, Outcome, Reader, Reason, Tally};
use crate::journal::Event;
use crate::port::{Lookup, Schemas};
use crate::registry::Finder;
use crate::time::{Millis, format_time};
use crate::value::Value;

const MOST_SCHEMAS: usize = 200;
const TYPES_SHOWN: usize = 5;

pub(super) async fn check(plan: &Arc<Plan>, has_sources: bool, report: &mut Report) {
    let Some(finder) = report.unless_failed(Finder::new(plan)) else { return };
    if let Some(client) = &finder.client {
        let Some(()) = report.unless_failed(client.ping().await) else { return };
        report.right("registry");
    }
    if !has_sources {
        return;
    }
    let Some(samples) = report.unless_failed(latest(plan).await) else { return };
    let mut types = BTreeSet::new();
    for (source, fields) in finder.fields.iter().enumerate() {
        let mut trial = Trial { plan, source, fields, finder: &finder, offers: None, filled: BTreeSet::new() };
        let samples: Vec<_> = samples.iter().filter(|sample| plan.source_of(&sample.topic) == Some(source)).collect();
        for sample in &samples {
            let tried = trial.try_topic(sample, report).await;
            types.extend(report.unless_failed(tried).into_iter().flatten());
        }
        let topics = samples.iter().map(|sample| sample.topic.as_str()).collect::<Vec<_>>().join(", ");
        let faults = report.faults.len();
        trial.offers.iter().for_each(|offers| find_lacking_paths(plan, fields, offers, &topics, report));
        if !trial.filled.is_empty() && report.faults.len() == faults {
            let is_read = |field| makers(fields).any(|emit| fields.can_fill(field, emit, &Offers::default()).is_some());
            for field in (0..plan.fields.len()).filter(|field| is_read(*field) && !trial.filled.contains(field)) {
                let name = &plan.fields[field];
                report.note(format_args!("field {name}: no latest event of {topics} has a value; is its path right?"));
            }
        }
    }
    note_unseen_types(plan, &types, report);
}

/// A misspelt type would leave its features empty for ever.
fn note_unseen_types(plan: &Plan, seen: &BTreeSet<String>, report: &mut Report) {
    let kinds = plan.views.iter().flat_map(|view| &view.kinds);
    let named: BTreeSet<_> = kinds.filter_map(|kind| kind.event_type.as_deref()).collect();
    let unread: Vec<_> = seen.iter().map(String::as_str).filter(|name| !named.contains(name)).collect();
    for name in named.iter().filter(|name| !seen.is_empty() && !seen.contains(**name)) {
        let hint = if unread.is_empty() { "is it rare?".into() } else { suggestion(name, unread.iter().copied()) };
        report.note(format_args!("event type {name}: no latest event has it; {}", hint.escape_debug()));
    }
}

/// Of one source.
struct Trial<'t> {
    plan: &'t Arc<Plan>,
    source: usize,
    fields: &'t FieldMap,
    finder: &'t Finder,
    /// Of all its schemas together.
    offers: Option<Offers>,
    /// The fields that some event had a value for.
    filled: BTreeSet<FieldId>,
}

impl Trial<'_> {
    /// Returns the event types that it saw.
    async fn try_topic(&mut self, sample: &Sample, report: &mut Report) -> anyhow::Result<BTreeSet<String>> {
        let (topic, mut asked) = (&sample.topic, Asked::default());
        // The first reading only shows which schemas to fetch.
        self.read(sample, &mut asked);
        for (id, lookup) in asked.0.iter_mut().take(MOST_SCHEMAS) {
            *lookup = self.finder.find(self.source, id).await?;
        }
        match &self.finder.client {
            Some(client) if self.fields.source.format == Format::Registry && asked.0.is_empty() => {
                let latest = client.latest(&format!("{topic}-value")).await?;
                let latest = latest.map(|latest| (SchemaId::Number(latest.id), latest.compile(self.fields)));
                asked.0.extend(latest);
            }
            _ if asked.0.is_empty() => {
                self.offers = self.offers.take().or_else(|| Some(self.fields.bare_decoder(None).ok()?.offers));
            }
            _ => {}
        }
        for (id, lookup) in &asked.0 {
            let verdict = match lookup {
                Lookup::Ready(decoder) => {
                    self.offers.get_or_insert_default().include(&decoder.offers);
                    gives_events(self.plan, self.fields, &decoder.offers)
                }
                Lookup::Unreadable(cause) => Err(anyhow!("it cannot be used: {cause:.500}")),
                Lookup::Pending | Lookup::Unknown => continue,
            };
            if report.unless_failed(verdict.with_context(|| format!("schema {id} of the topic {topic}"))).is_some() {
                report.right(format_args!("topic {topic}: schema {id} has an id, a type, a time and a key"));
            }
        }
        let seen = self.read(sample, &mut asked);
        self.filled.extend(seen.events.iter().flat_map(|(_, fields)| fields.keys()));
        seen.tell(self.plan, topic, report);
        Ok(seen.types)
    }

    fn read(&self, sample: &Sample, schemas: &mut Asked) -> Seen {
        let mut reader = Reader::new(self.plan, self.source);
        let mut seen = Seen { field_count: self.plan.fields.len(), ..Seen::default() };
        let clock = Bounds { earliest: now().wall, latest: now().wall };
        for (partition, record) in &sample.records {
            let (records, before, mut aside) = (std::slice::from_ref(record), seen.events.len(), None);
            let tally = reader.read(&sample.topic, records, clock, schemas, &mut seen, |_, why| aside = Some(why));
            seen.tally.include(&tally);
            if let Some(Aside::Rejected(rejection)) = aside {
                seen.events.truncate(before);
                let example = format!("partition {partition}, offset {}: {}", record.offset, rejection.detail);
                seen.rejections.entry(rejection.reason).or_insert((0, example)).0 += 1;
            }
        }
        seen
    }
}

#[derive(Default)]
struct Asked(BTreeMap<SchemaId, Lookup>);

impl Schemas for Asked {
    fn decoder(&mut self, _: usize, id: &SchemaId) -> Lookup {
        self.0.entry(id.clone()).or_insert(Lookup::Pending).clone()
    }
}

/// What became of a topic's records.
#[derive(Default)]
struct Seen {
    tally: Tally,
    /// How many for each reason, and one of them.
    rejections: BTreeMap<Reason, (u64, String)>,
    /// Only those that show a new type or a new field.
    events: Vec<(Outcome, BTreeMap<FieldId, String>)>,
    types: BTreeSet<String>,
    field_count: usize,
}

impl Destination for Seen {
    fn add(&mut self, _: usize, _: usize, _: &Event<'_>, _: Millis) {}

    fn observe<'v>(&mut self, outcome: Outcome, field: impl Fn(FieldId) -> Value<'v>) {
        let arena = Bump::new();
        let text = |id| match (id, field(id)) {
            (SKEWED, Value::Bool(false)) => None,
            (TIME | CLIENT_TIME, Value::Int(time)) => Some((id, format_time(time))),
            (_, value) => Some((id, format!("{:.80}", String::from_utf8_lossy(value.text(&arena)?)))),
        };
        let fields: BTreeMap<_, _> = (0..self.field_count).filter_map(text).collect();
        self.types.extend(fields.get(&EVENT_TYPE).cloned());
        let known = || self.events.iter().map(|(_, known)| known);
        let is_new_type = known().all(|known| known.get(&EVENT_TYPE) != fields.get(&EVENT_TYPE));
        let has_new_field = fields.keys().any(|field| known().all(|known| !known.contains_key(field)));
        if has_new_field || (is_new_type && self.events.len() < TYPES_SHOWN) {
            self.events.push((outcome, fields));
        }
    }
}

impl Seen {
    fn tell(&self, plan: &Plan, topic: &str, report: &mut Report) {
        let (total, count) = (self.tally.records(), |outcome: Outcome| self.tally.outcomes[outcome as usize]);
        if total == 0 {
            return report.note(format_args!("topic {topic}: no records yet to try the field map on"));
        }
        let shares = Outcome::NAMES.iter().zip(self.tally.outcomes).filter(|(_, count)| *count > 0);
        let shares: Vec<_> =
            shares.map(|(name, count)| format!("{:.1}% {name}", 100.0 * count as f64 / total as f64)).collect();
        let summary = format!("topic {topic}: of the latest {total} records, {}", shares.join(", "));
        let is_failing = 2 * count(Outcome::DeadLetter) > total - count(Outcome::Tombstone);
        if is_failing || count(Outcome::Kept) + count(Outcome::SampledOut) == 0 {
            report.note(summary);
        } else {
            report.right(summary);
        }
        for (outcome, fields) in &self.events {
            let event: serde_json::Value = fields.iter().map(|(field, text)| (&plan.fields[*field], &**text)).collect();
            report.detail(format_args!("{:<11} {event}", Outcome::NAMES[*outcome as usize]));
        }
        let commonest = self.rejections.values().map(|(count, _)| *count).max();
        for (reason, (count, example)) in &self.rejections {
            let (reason, example) = (reason.name(), example.replace(char::is_control, " "));
            let text = format!("topic {topic}: {count} of {total} are dead letters for {reason}, as at {example}");
            if is_failing && Some(*count) == commonest { report.faults.push(anyhow!(text)) } else { report.note(text) }
        }
    }
}
