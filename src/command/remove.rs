//! Deletes all that a pipeline has made.

use std::io::{Write, stdout};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::Args;
use tokio::runtime::Handle;

use super::ConfigFile;
use crate::config::{Plan, Redis, Side, Target};
use crate::deployment::with_pipeline_id;
use crate::feature::View;
use crate::kafka::{GroupState, Remover, Runs, TopicError};
use crate::sink::redis::{Ownership, Traces};

/// A worker writes to each of its stores every second.
const WATCH: Duration = Duration::from_millis(2_500);

/// Show a stopped pipeline's groups, topics and rows, and with --confirm delete them. Source topics stay as they are
#[derive(Args)]
#[command(after_help = "\
Examples:
  freshet remove --config shop.toml                    Shows what would be deleted
  freshet remove --config shop.toml --confirm recs     Deletes it")]
pub struct Remove {
    /// The pipeline's name. Without it nothing is deleted
    #[arg(long, value_name = "NAME")]
    confirm: Option<String>,
    /// Leave what the sinks hold, as when another pipeline has taken over their keys or topics
    #[arg(long)]
    keep_rows: bool,
    #[command(flatten)]
    config: ConfigFile,
}

/// What one Redis or Feast sink holds.
struct Store<'p> {
    redis: &'p Redis,
    project: Option<&'p str>,
    traces: Traces<'p>,
    views: Vec<&'p View>,
}

impl Remove {
    pub async fn run(self) -> anyhow::Result<()> {
        let (plan, runtime) = (self.config.load()?, Handle::current());
        if let Some(other) = self.confirm.as_ref().filter(|name| **name != plan.name) {
            bail!(
                "--confirm says `{other}`, but {} is of `{}`: check --config",
                self.config.config.display(),
                plan.name
            );
        }
        tokio::task::spawn_blocking(move || self.remove(&plan, &runtime)).await?
    }

    fn remove(&self, plan: &Plan, runtime: &Handle) -> anyhow::Result<()> {
        let (source, own) = (Remover::new(plan, Side::Source, runtime)?, Remover::new(plan, Side::Own, runtime)?);
        let plan = &with_pipeline_id(plan, &own.inspector)?;
        let (names, sources) = (&plan.names, source.inspector.source_topics(plan).map_err(TopicError::from)?);
        let mut groups = vec![
            (&source, names.ingest_group.clone(), &sources[..]),
            (&own, names.compute_group.clone(), std::slice::from_ref(&names.journal)),
        ];
        let archivers = source.groups()?.into_iter().filter(|group| crate::archive::is_group_of(plan, group));
        groups.extend(archivers.map(|group| (&source, group, &sources[..])));

        let mut shown = Vec::new();
        for (kafka, group, topics) in &groups {
            match kafka.state_of(group, topics)? {
                GroupState::InUse => bail!(
                    "the pipeline `{}` is running: the group `{group}` has members. Stop its workers, archivers and \
                     monitor first; one that was killed stays a member until its session times out",
                    plan.name
                ),
                GroupState::Idle => shown.push(format!("group {group}")),
                GroupState::Blank => {}
            }
        }
        let of_sinks: Vec<_> = plan.feature_topics().filter(|_| !self.keep_rows).collect();
        let mut stores = if self.keep_rows { Vec::new() } else { runtime.block_on(stores(plan))? };
        let held = || own.inspector.held(&of_sinks);
        let (before, pulses) = (held()?, runtime.block_on(pulses(&mut stores))?);
        std::thread::sleep(if self.keep_rows { Duration::ZERO } else { WATCH });
        let ends = |runs: Runs| runs.into_values().map(|run| run.end);
        ensure!(
            ends(before).eq(ends(held()?)) && pulses == runtime.block_on(self::pulses(&mut stores))?,
            "something is writing to the sinks of `{}`: stop its workers, or add --keep-rows if another pipeline has \
             the same `prefix`",
            plan.name
        );

        let mut topics = Vec::new();
        for topic in of_sinks.iter().chain([&names.dead_letters, &names.status, &names.journal]) {
            let held = own.inspector.held([topic])?;
            if !held.is_empty() {
                shown.push(format!(
                    "topic {topic}: {} records",
                    held.values().map(|run| run.end - run.start).sum::<i64>()
                ));
                topics.push(topic);
            }
        }
        for store in &mut stores {
            runtime.block_on(store.survey(&mut shown)).with_context(|| trouble(store.redis))?;
        }
        let (mut out, name) = (stdout().lock(), &plan.name);
        if shown.is_empty() {
            return Ok(writeln!(out, "The pipeline `{name}` has nothing to delete.")?);
        }
        // It goes on to delete even if nobody reads on.
        let _ = writeln!(out, "The pipeline `{name}` has:\n  {}", shown.join("\n  "));
        if self.confirm.is_none() {
            return Ok(writeln!(out, "Nothing was deleted. To delete all this for good, add: --confirm {name}")?);
        }

        // Groups go first: the broker refuses if a worker has joined meanwhile.
        groups.iter().try_for_each(|(kafka, group, _)| kafka.delete_group(group))?;
        for store in &mut stores {
            runtime.block_on(store.delete()).with_context(|| trouble(store.redis))?;
        }
        topics.iter().try_for_each(|topic| own.delete_topic(topic))?;
        Ok(writeln!(out, "Deleted.")?)
    }
}

fn trouble(redis: &Redis) -> String {
    format!("cannot use Redis at {} (mend that and run this again, or add --keep-rows)", redis.urls[0])
}

async fn stores(plan: &Plan) -> anyhow::Result<Vec<Store<'_>>> {
    let mut stores = Vec::new();
    for sink in &plan.sinks {
        let (redis, feast) = match &sink.target {
            Target::Redis(redis) => (redis, None),
            Target::Feast(redis, feast) => (redis, Some(feast)),
            Target::Kafka(_) => continue,
        };
        let mut traces =
            Traces::open(plan, redis, feast, Ownership::new(plan, sink), "").await.with_context(|| trouble(redis))?;
        if let Some(owner) = traces.find_foreign_owner().await.with_context(|| trouble(redis))? {
            bail!("the prefix `{}` belongs to the pipeline of the journal {owner}: add --keep-rows", redis.prefix);
        }
        let views = sink.views.iter().map(|view| &*plan.views[*view]).collect();
        stores.push(Store { redis, project: feast.map(|feast| &*feast.project), traces, views });
    }
    Ok(stores)
}

async fn pulses(stores: &mut [Store<'_>]) -> anyhow::Result<Vec<impl PartialEq + use<>>> {
    let mut pulses = Vec::new();
    for store in stores {
        pulses.push(store.traces.pulse().await.with_context(|| trouble(store.redis))?);
    }
    Ok(pulses)
}

impl Store<'_> {
    /// Keeps only the views whose rows are this pipeline's alone.
    async fn survey(&mut self, shown: &mut Vec<String>) -> anyhow::Result<()> {
        let (url, prefix) = (&self.redis.urls[0], &self.redis.prefix);
        for view in std::mem::take(&mut self.views) {
            let (found, name) = (self.traces.find(view).await?, &view.name);
            let rows = match self.project {
                Some(project) => {
                    format!("the fields of the view {name} in {} hashes of the Feast project {project}", found.rows)
                }
                None => format!("{} rows at {prefix}:{name}:*, and their empty row", found.rows),
            };
            match found.shared_with {
                Some(other) => {
                    _ = writeln!(stdout(), "These stay, as the pipeline `{other}` writes there too: {rows}.")
                }
                None => {
                    shown.extend((found.rows > 0).then(|| format!("{url}: {rows}")));
                    self.views.push(view);
                }
            }
        }
        if !self.traces.pulse().await?.is_empty() {
            shown.push(format!("{url}: {}", self.traces.bookkeeping().join(" and ")));
        }
        Ok(())
    }

    async fn delete(&mut self) -> anyhow::Result<()> {
        for view in &self.views {
            self.traces.delete(view).await?;
        }
        Ok(self.traces.delete_bookkeeping().await?)
    }
}
