//! The file as a whole: its syntax, its variables, and its top-level keys.

use std::collections::BTreeMap;
use std::net::ToSocketAddrs;
use std::path::Path;
use std::sync::Arc;

use serde::de::{Deserialize, IntoDeserializer};
use toml::de::{DeTable, DeValue};

use super::kafka::KafkaTable;
use super::problem::{Checked, Problem, parsed, require};
use super::sampling::{self, Rate};
use super::scaling::{Monitor, ScalingTable};
use super::sink::SinkTable;
use super::small_tables::{JournalTable, NamesTable, RegistryTable};
use super::source::{self, SourceTable};
use super::spanned::Spanned;
use super::values::{Text, duration, integer, kafka_name};
use super::view::ViewTable;
use super::{Plan, Sink, StoredState};
use crate::time::DAY;

const MOST_SHARDS: i64 = 4096;
const LEAST_MEMORY: u64 = 64 << 20;

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "A Freshet pipeline")]
pub(super) struct Document {
    /// Prefixes the groups, the pipeline's topics and the Redis keys.
    name: Text,
    /// The most compute threads in the pool. It is fixed at the first start.
    #[schemars(range(min = 1, max = MOST_SHARDS))]
    shards: Option<Spanned<i64>>,
    /// HOST:PORT for /metrics, /healthz and /readyz.
    listen: Option<Text>,
    /// Such as "2GiB". By default, the container's limit.
    memory: Option<Text>,
    /// Consents to one change that would be refused. `freshet check` prints the digest.
    accept_change: Option<Text>,
    #[serde(default)]
    names: NamesTable,
    kafka: KafkaTable,
    registry: Option<RegistryTable>,
    #[serde(default)]
    journal: JournalTable,
    #[serde(default)]
    dedup: DedupTable,
    #[serde(default)]
    scaling: ScalingTable,
    #[serde(default)]
    monitor: Monitor,
    source: Spanned<Vec<SourceTable>>,
    /// For each event type, the share to keep or a schedule of shares.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    sampling: BTreeMap<Text, Spanned<Rate>>,
    view: Spanned<Vec<ViewTable>>,
    sink: Spanned<Vec<SinkTable>>,
}

#[derive(Default, serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct DedupTable {
    horizon: Option<Text>,
}

pub(super) fn read(text: &str, environment: &dyn Fn(&str) -> Option<String>) -> Checked<Document> {
    let mut table = DeTable::parse(text)?;
    table.get_mut().iter_mut().try_for_each(|(_, value)| expand(value, environment))?;
    Ok(Document::deserialize(table.into_deserializer())?)
}

/// Replaces `${VAR}` after parsing, so that a variable's value is never read as TOML.
fn expand(value: &mut toml::Spanned<DeValue<'_>>, environment: &dyn Fn(&str) -> Option<String>) -> Checked<()> {
    let span = Some(value.span());
    match value.get_mut() {
        DeValue::Table(table) => table.iter_mut().try_for_each(|(_, value)| expand(value, environment)),
        DeValue::Array(array) => array.iter_mut().try_for_each(|value| expand(value, environment)),
        DeValue::String(text) => {
            let (mut expanded, mut rest) = (String::new(), text.as_ref());
            while let Some((before, (name, after))) =
                rest.split_once("${").and_then(|(before, open)| Some((before, open.split_once('}')?)))
            {
                let message = format!("the environment variable {name} is not set: set it, or write the value here");
                expanded += before;
                expanded += &environment(name).ok_or_else(|| Problem { span: span.clone(), message })?;
                rest = after;
            }
            *text = (expanded + rest).into();
            Ok(())
        }
        _ => Ok(()),
    }
}

impl Document {
    pub fn into_plan(self, folder: &Path) -> Checked<Plan> {
        let name = parsed(&self.name, kafka_name)?;
        require(!self.source.get_ref().is_empty(), &self.source, || "add a [[source]]".into())?;
        require(!self.view.get_ref().is_empty(), &self.view, || "add a [[view]]".into())?;
        require(!self.sink.get_ref().is_empty(), &self.sink, || "add a [[sink]]".into())?;
        let names = self.names.check(&name)?;
        let (fields, sources) = source::check_all(self.source.get_ref(), &names, self.registry.is_some(), folder)?;
        let mut plan = Plan {
            shards: integer(&self.shards, "shards", 1..=MOST_SHARDS, 16)? as u32,
            listen: match &self.listen {
                Some(address) => parsed(address, |text| {
                    let address = text.to_socket_addrs().ok().and_then(|mut found| found.next());
                    address.ok_or_else(|| format!("cannot listen on `{text}`: write HOST:PORT, such as 0.0.0.0:9464"))
                })?,
                None => ([127, 0, 0, 1], 9464).into(),
            },
            memory: self.memory.as_ref().map(|size| parsed(size, parse_memory)).transpose()?,
            kafka: self.kafka.check(folder)?,
            registry: self.registry.as_ref().map(|registry| registry.check(folder)).transpose()?,
            journal: self.journal.check()?,
            scaling: self.scaling.check()?,
            monitor: self.monitor,
            horizon: duration(&self.dedup.horizon, DAY)?,
            sampling: sampling::check(&self.sampling, &sources)?,
            views: Vec::new(),
            sinks: Vec::new(),
            accept_change: self.accept_change.as_ref().map(Text::to_string),
            stored: StoredState::default(),
            name,
            names,
            fields,
            sources,
        };
        for table in self.view.get_ref() {
            let view = table.check(&plan)?;
            plan.views.push(Arc::new(view));
        }
        sampling::check_all_are_read(&self.sampling, &plan)?;
        for table in self.sink.get_ref() {
            let sink = table.check(&plan, folder)?;
            plan.sinks.push(sink);
        }
        let is_written = |view: &usize| plan.sinks.iter().any(|sink: &Sink| sink.views.contains(view));
        if let Some(view) = (0..plan.views.len()).find(|view| !is_written(view)) {
            let name = &plan.views[view].name;
            return Err(Problem::anywhere(format!("no sink writes the view `{name}`: add it to a sink's `views`")));
        }
        Ok(plan)
    }
}

fn parse_memory(text: &str) -> Result<u64, String> {
    let size = text.parse::<bytesize::ByteSize>().ok().map(|size| size.0).filter(|bytes| *bytes >= LEAST_MEMORY);
    size.ok_or_else(|| format!("`{text}` is not a size of 64MiB or more: write one such as \"2GiB\""))
}
