//! `[[source]]`: which topics, and how their records become events.

mod encoding;
mod origin;

use std::collections::BTreeMap;
use std::path::Path;

use jiff::tz::TimeZone;
use regex_lite::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::problem::{Checked, Problem, parsed, require, suggestion};
use super::values::{Text, Texts, kafka_name};
use super::{
    BUILT_IN_FIELDS, CLIENT_TIME, EVENT_ID, EVENT_TYPE, Emit, FieldId, Format, Names, Origin, SKEWED, Source, TIME,
};
use crate::config::spanned::Spanned;
use crate::expr::{self, Comparison, Compiled, Expr};
use encoding::FormatName;
use origin::{list_path, origin};

/// From each other name of an event type to the one that counts.
type Aliases = BTreeMap<String, String>;
type FieldsTable = BTreeMap<Text, Spanned<toml::Value>>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SourceTable {
    /// Names, or regular expressions that start with ^.
    topics: Spanned<Texts>,
    format: Option<Spanned<FormatName>>,
    descriptors: Option<Text>,
    message: Option<Text>,
    version_header: Option<Text>,
    #[serde(default)]
    embedded: BTreeMap<Text, Text>,
    /// The path of a list whose items are the events.
    each: Option<Text>,
    /// For each other name of an event type, the name to use.
    #[serde(default)]
    aliases: BTreeMap<Text, Text>,
    #[schemars(with = "Option<serde_json::Value>")]
    timezone: Option<Spanned<toml::Value>>,
    /// SQL that an event must satisfy.
    #[serde(rename = "where")]
    filter: Option<Text>,
    /// Each field's path in a record.
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    fields: Spanned<FieldsTable>,
    #[serde(default)]
    emit: Vec<EmitTable>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct EmitTable {
    #[serde(rename = "where")]
    filter: Option<Text>,
    each: Option<Text>,
    event_type: Text,
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    fields: FieldsTable,
}

/// The names of all fields, and the sources. Files are looked for in `folder`.
pub(super) fn check_all(
    tables: &[SourceTable],
    ours: &Names,
    has_registry: bool,
    folder: &Path,
) -> Checked<(Vec<String>, Vec<Source>)> {
    let mut fields = Vec::from(BUILT_IN_FIELDS.map(String::from));
    for table in tables {
        for name in table.fields.get_ref().keys().chain(table.emit.iter().flat_map(|emit| emit.fields.keys())) {
            if !fields.contains(name.get_ref()) {
                fields.push(name.get_ref().clone());
            }
        }
    }
    let mut sources: Vec<Source> = Vec::new();
    for table in tables {
        let mut source = table.check(&fields, folder)?;
        require(has_registry || source.format != Format::Registry, &table.topics, || {
            "this source's format is \"registry\": add a [registry] table with its `url`, or set `format`".into()
        })?;
        for given in Texts::of(&table.topics, "topics")? {
            let topic = given.get_ref();
            let has_it = |other: &Source| {
                other.topics.contains(topic) || other.patterns.iter().any(|pattern| pattern.as_str() == topic)
            };
            require(!sources.iter().any(has_it), &given, || {
                format!("another source reads `{topic}`: keep it in one of them")
            })?;
            require(!ours.has_topic(topic), &given, || format!("`{topic}` is this pipeline's own topic: remove it"))?;
            if topic.starts_with('^') {
                source.patterns.push(parsed(&given, pattern)?);
            } else {
                let name =
                    |name: &str| kafka_name(name).map_err(|rule| rule + ", or start a regular expression with ^");
                source.topics.push(parsed(&given, name)?);
            }
        }
        sources.push(source);
    }
    Ok((fields, sources))
}

fn pattern(text: &str) -> Result<Regex, String> {
    Regex::new(text)
        .map_err(|error| format!("`{text}` is no regular expression ({error}): write one such as ^events_.*"))
}

impl SourceTable {
    /// All but its topics.
    fn check(&self, names: &[String], folder: &Path) -> Checked<Source> {
        let mut fields = vec![None; names.len()];
        for (name, field, origin) in origins(self.fields.get_ref(), names)? {
            require(field != SKEWED, name, || "`skewed` follows from `client_time`: choose another name".into())?;
            fields[field] = Some(origin);
        }
        for needed in [EVENT_ID, EVENT_TYPE, TIME] {
            let name = &names[needed];
            require(fields[needed].is_some(), &self.fields, || {
                format!("[source.fields] lacks `{name}`: add its path")
            })?;
        }
        for (alias, target) in &self.aliases {
            let is_chained = alias != target && self.aliases.get(target).is_some_and(|further| further != target);
            require(!is_chained, target, || {
                format!("`{target}` is an alias itself: point `{alias}` at the final name")
            })?;
            require(!target.get_ref().is_empty(), target, || format!("give `{alias}` the type that it stands for"))?;
        }
        let zones = self.timezone.as_ref().map(|given| zones(given.get_ref()).map_err(|why| Problem::at(given, why)));
        let (zone_origin, timezone) = zones.transpose()?.unwrap_or_default();
        if let Some(zone) = zone_origin {
            for time in fields[TIME..=CLIENT_TIME].iter_mut().flatten() {
                *time = Origin::Zoned(Box::new([time.clone(), zone.clone()]));
            }
        }
        let (format, descriptors) = self.encoding(folder)?;
        let renamed = self.aliases.iter().filter(|(alias, target)| alias != target);
        let aliases = renamed.map(|(alias, target)| (alias.to_string(), target.to_string())).collect();
        Ok(Source {
            topics: Vec::new(),
            patterns: Vec::new(),
            embedded: self.embedded.iter().map(|(path, message)| (path.to_string(), message.to_string())).collect(),
            each: self.each.as_ref().map(|path| parsed(path, list_path)).transpose()?,
            filter: self.filter.as_ref().map(|sql| over_fields(sql, names, &aliases)).transpose()?,
            emits: self.emit.iter().map(|emit| emit.check(names, &aliases)).collect::<Checked<_>>()?,
            aliases,
            format,
            descriptors,
            timezone,
            fields,
        })
    }
}

impl EmitTable {
    fn check(&self, names: &[String], aliases: &Aliases) -> Checked<Emit> {
        let event_type = self.event_type.to_string();
        require(!event_type.is_empty(), &self.event_type, || "`event_type` is empty: name the new events".into())?;
        let mut fields = Vec::new();
        for (name, field, origin) in origins(&self.fields, names)? {
            require(field > SKEWED, name, || format!("an emitted event cannot have its own `{name}`: remove it"))?;
            fields.push((field, origin));
        }
        Ok(Emit {
            filter: self.filter.as_ref().map(|sql| over_fields(sql, names, aliases)).transpose()?,
            each: self.each.as_ref().map(|path| parsed(path, list_path)).transpose()?,
            event_type,
            fields,
        })
    }
}

fn origins<'t>(table: &'t FieldsTable, names: &[String]) -> Checked<Vec<(&'t Text, FieldId, Origin)>> {
    let entry = |(name, given): (&'t Text, &Spanned<toml::Value>)| {
        let origin = origin(given.get_ref()).map_err(|message| Problem::at(given, message))?;
        Ok((name, parsed(name, |name| field_named(names, name))?, origin))
    };
    table.iter().map(entry).collect()
}

/// Where a record names its zone, and the zone of one that does not.
fn zones(given: &toml::Value) -> Result<(Option<Origin>, Option<TimeZone>), String> {
    const FORMS: &str = "write one such as \"Asia/Shanghai\", or { path = \"context.zone\", default = \"UTC\" }";
    let zone = |name: &toml::Value| name.as_str().map_or_else(|| Err(format!("`{name}` is no zone: {FORMS}")), zone);
    let Some(table) = given.as_table() else { return Ok((None, Some(zone(given)?))) };
    if let Some(key) = table.keys().find(|key| !["path", "default"].contains(&key.as_str())) {
        return Err(format!("unknown key `{key}`: {}", suggestion(key, ["path", "default"])));
    }
    let path = table.get("path").ok_or(format!("`timezone` lacks its `path`: {FORMS}"))?;
    Ok((Some(origin(path)?), table.get("default").map(zone).transpose()?))
}

pub(super) fn zone(name: &str) -> Result<TimeZone, String> {
    crate::time::parse_zone(name)
        .ok_or_else(|| format!("no time zone is called `{name}`: write one such as Asia/Shanghai"))
}

pub(super) fn field_named(names: &[String], name: &str) -> Result<FieldId, String> {
    names.iter().position(|own| own == name).ok_or_else(|| {
        format!("[source.fields] has no field `{name}`: {}", suggestion(name, names.iter().map(String::as_str)))
    })
}

pub(super) fn over_fields(sql: &Text, names: &[String], aliases: &Aliases) -> Checked<Compiled> {
    parsed(sql, |sql| {
        let compiled = expr::compile(sql, |name| field_named(names, name).map(Expr::Field))?;
        for (field, comparison, text) in &compiled.matches {
            match (*field, comparison) {
                (EVENT_TYPE, Comparison::Equal | Comparison::NotEqual) => refuse_alias(text, aliases)?,
                (TIME | CLIENT_TIME, _) if text.parse::<u64>().is_err() => {
                    return Err(format!("`{}` is in epoch milliseconds: write a number for '{text}'", names[*field]));
                }
                _ => {}
            }
        }
        Ok(compiled)
    })
}

/// The names that no source gives an event.
pub(super) fn common_aliases(sources: &[Source]) -> Aliases {
    let mut aliases = sources.first().map(|source| source.aliases.clone()).unwrap_or_default();
    let never_gives = |source: &Source, name: &str| {
        source.aliases.contains_key(name) && source.emits.iter().all(|emit| emit.event_type != name)
    };
    aliases.retain(|name, _| sources.iter().all(|source| never_gives(source, name)));
    aliases
}

/// An event has lost its alias before it is filtered, sampled or counted, so naming one would match nothing.
pub(super) fn refuse_alias(name: &str, aliases: &Aliases) -> Result<(), String> {
    aliases.get(name).map_or(Ok(()), |target| Err(format!("`{name}` is an alias: write `{target}` here")))
}
