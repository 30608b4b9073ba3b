//! Whether a schema that a producer is about to use would break a feature.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use clap::Args;

use super::Report;
use super::schemas::{gives_events, makers};
use crate::config::{FieldId, Format, Plan, suggestion};
use crate::decode::protobuf::{message_named, parse_descriptors, parse_file};
use crate::decode::{Offers, Schema, json_schema};
use crate::feature::{Feature, View};
use crate::ingest::FieldMap;

#[derive(Args)]
pub(super) struct Proposal {
    /// Connect to nothing, and fail if records of this schema would break a feature: .avsc, .proto, .pb or JSON Schema
    #[arg(long, value_name = "FILE")]
    schema: Option<PathBuf>,
    /// A file that the schema refers to or imports. Repeat it, with what a file needs first
    #[arg(long, value_name = "FILE", requires = "schema")]
    reference: Vec<PathBuf>,
    /// The Protobuf message of the records [default: the source's, or the file's first]
    #[arg(long, value_name = "NAME", requires = "schema")]
    message: Option<String>,
    /// The event types that the schema is for [default: all]
    #[arg(long, value_name = "TYPES", value_delimiter = ',', requires = "schema")]
    events: Vec<String>,
    /// The source that would read them, counted from 0
    #[arg(long, value_name = "N", default_value_t = 0, requires = "schema")]
    source: usize,
}

impl Proposal {
    /// Says whether there was one.
    pub fn check(&self, plan: &Plan, report: &mut Report) -> anyhow::Result<bool> {
        let Some(path) = &self.schema else { return Ok(false) };
        if self.source >= plan.sources.len() {
            bail!("there is no source {}: choose from 0 to {}", self.source, plan.sources.len() - 1);
        }
        self.check_events(plan)?;
        let (fields, place) = (FieldMap::new(plan, self.source), || format!("schema {}", path.display()));
        let offers = self.offers(path, &fields).map_err(|cause| anyhow!(cause)).with_context(place)?;
        gives_events(plan, &fields, &offers).with_context(place)?;
        let mut broken = BTreeSet::new();
        for view in &plan.views {
            for feature in &view.features {
                let lacking =
                    makers(&fields).find_map(|emit| self.lacking(plan, &fields, emit, (view, feature), &offers));
                broken
                    .extend(lacking.map(|what| format!("`{}` of the view `{}` needs {what}", feature.name, view.name)));
            }
        }
        for (_, name) in plan.fields.iter().enumerate().filter(|(field, _)| fields.falls_back(*field, &offers)) {
            report.note(format_args!(
                "{}: it lacks the first path of `{name}`, which will come from a later one",
                place()
            ));
        }
        if broken.is_empty() {
            report.right(format_args!("{}: every feature keeps its fields", place()));
        }
        let remedy = "keep it, or first add its new path to the config";
        report.faults.extend(broken.into_iter().map(|cause| anyhow!("{}: {cause}, which it lacks: {remedy}", place())));
        Ok(true)
    }

    /// A misspelt type would leave out every feature, and so pass any schema.
    fn check_events(&self, plan: &Plan) -> anyhow::Result<()> {
        let features = || plan.views.iter().flat_map(|view| &view.features);
        let aliases = &plan.sources[self.source].aliases;
        for name in &self.events {
            if !features().any(|feature| feature.reads(Some(aliases.get(name).unwrap_or(name)))) {
                let known: BTreeSet<_> = features().flat_map(|feature| feature.events.iter().flatten()).collect();
                bail!("no feature reads `{name}`: {}", suggestion(name, known.into_iter().map(String::as_str)));
            }
        }
        Ok(())
    }

    /// What the feature needs of the source's own events, or of those of one `emit`, and would not get.
    fn lacking(
        &self,
        plan: &Plan,
        fields: &FieldMap,
        emit: Option<usize>,
        (view, feature): (&View, &Feature),
        offers: &Offers,
    ) -> Option<String> {
        let source = &fields.source;
        let rule = emit.map(|rule| &source.emits[rule]);
        let is_emitted = |name: &String| source.emits.iter().any(|rule| rule.event_type == *name);
        let is_read = match (rule, self.events.as_slice()) {
            (Some(rule), []) => feature.reads(Some(&rule.event_type)),
            (Some(rule), types) => types.contains(&rule.event_type) && feature.reads(Some(&rule.event_type)),
            (None, []) => feature.events.as_ref().is_none_or(|types| !types.iter().all(is_emitted)),
            (None, types) => (types.iter().filter(|name| !is_emitted(name)))
                .any(|name| feature.reads(Some(source.aliases.get(name).unwrap_or(name)))),
        };
        if !is_read {
            return None;
        } else if let Some(path) = fields.lacking_list(emit, offers) {
            return Some(format!("the list `{path}`"));
        }
        let is_lacking = |emit, field: &&FieldId| fields.can_fill(**field, emit, offers) == Some(false);
        let filters = source.filter.iter().chain(rule.and_then(|rule| rule.filter.as_ref()));
        let mut own = feature.fields().chain(&view.key);
        let field = (filters.flat_map(|sql| &sql.reads).find(|field| is_lacking(None, field)))
            .or_else(|| own.find(|field| is_lacking(emit, field)))?;
        Some(format!("the field `{}`", plan.fields[*field]))
    }

    fn offers(&self, path: &Path, fields: &FieldMap) -> Result<Offers, String> {
        let unread = |path: &Path, error| format!("cannot read {}: {error}", path.display());
        let text_of = |path: &Path| match std::fs::read_to_string(path) {
            Ok(text) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
            Err(error) => Err(unread(path, error)),
        };
        let references = self.reference.iter().map(|path| Ok((path.to_string_lossy(), text_of(path)?)));
        let references = references.collect::<Result<Vec<_>, String>>()?;
        let references: Vec<_> = references.iter().map(|(name, text)| (&**name, text.as_str())).collect();
        let message = match &fields.source.format {
            Format::Protobuf { message } => Some(self.message.as_ref().unwrap_or(message)),
            _ => self.message.as_ref(),
        };
        let (pool, first) = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("json") if !is_avro(&text_of(path)?) => {
                return json_schema::declared(&text_of(path)?, &references, &fields.want(None)?);
            }
            Some("avsc" | "json") => {
                let texts: Vec<_> = references.iter().map(|(_, text)| *text).collect();
                return Ok(fields.decoder(&Schema::avro(&text_of(path)?, &texts)?)?.offers);
            }
            Some("proto") => {
                // An import names the end of a file's path.
                let imports = references.iter().flat_map(|&(path, text)| {
                    [0].into_iter()
                        .chain(path.match_indices('/').map(|(at, _)| at + 1))
                        .map(move |at| (&path[at..], text))
                });
                let file = parse_file(&text_of(path)?, &imports.collect::<Vec<_>>())?;
                (file.parent_pool().clone(), file.messages().next())
            }
            Some("pb" | "desc" | "binpb") => {
                (parse_descriptors(&std::fs::read(path).map_err(|error| unread(path, error))?)?, None)
            }
            _ => return Err("its name must end in .avsc, .proto, .pb, or .json for a JSON Schema".into()),
        };
        if fields.source.format == Format::Json && fields.source.embedded.is_empty() && self.message.is_none() {
            return Err("it is Protobuf, and the source reads JSON: give a JSON Schema, or another --source".into());
        } else if fields.source.format != Format::Registry && self.message.is_none() {
            return Ok(fields.bare_decoder(Some(&pool))?.offers);
        }
        let message = message.map(|name| message_named(&pool, name)).transpose()?.or(first);
        Ok(fields.decoder(&Schema::Message(message.ok_or("name the records' message with --message")?))?.offers)
    }
}

fn is_avro(text: &str) -> bool {
    serde_json::from_str::<serde_json::Value>(text).is_ok_and(|schema| schema["type"] == "record" || schema.is_array())
}
