//! Decides whether a config may run as a pipeline that already exists, and records that it does. These calls block.
//!
//! [`Deployment::inspect`] compares the config with the stored manifest, the journal's coverage and the sinks' owners,
//! and gives a [`ChangePlan`]. `check` prints it. A worker that may start then calls [`Deployment::register`].

mod change_plan;
mod differences;
mod sinks;

use std::sync::Arc;

use anyhow::{Context, ensure};
use change_plan::Observations;
pub use change_plan::{ChangeKind, ChangePlan, ColumnChange};
use sinks::SinkStates;
use tokio::runtime::Handle;

use crate::clock::now;
use crate::config::definitions::Definitions;
use crate::config::{Erasure, Manifest, Plan, Side, Start};
use crate::coverage::{Coverage, CoveragePreview};
use crate::feed::{JournalAppender, find_deletion_time};
use crate::journal::encode_manifest;
use crate::kafka::{self, Admin, Inspector, JournalReader, TopicError};
use crate::time::Millis;

/// What the caller will do with the config, and so what it can be expected to reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Check,
    Run { ingests: bool, computes: bool },
}

pub struct Deployment {
    pub change_plan: ChangePlan,
    /// With the pipeline id and the stored manifest.
    plan: Arc<Plan>,
    purpose: Purpose,
    definitions: Definitions,
    journal: Option<JournalReader>,
    sinks: SinkStates,
    /// The journal's requests to forget, if it predates the erasures topic.
    unrecorded_erasures: Vec<Erasure>,
}

impl Deployment {
    /// Changes nothing. `admin` is for the pipeline's own cluster.
    pub fn inspect(plan: &Plan, purpose: Purpose, admin: &Admin, runtime: &Handle) -> anyhow::Result<Self> {
        let plan = with_pipeline_id(plan, &admin.inspector)?;
        // First, so that the rows of a worker that starts meanwhile are not taken for another pipeline's.
        let sinks = SinkStates::read(&plan, purpose, admin, runtime)?;
        let journal = JournalReader::open(&plan)?;
        let plan = journal.as_ref().map_or_else(|| Arc::new(plan), |journal| Arc::clone(&journal.plan));
        let definitions = Definitions::from_plan(&plan);
        let has_run = plan.stored.manifest.as_ref().is_some_and(|manifest| manifest.has_run(&definitions));
        let (change_plan, unrecorded_erasures) = Default::default();
        let mut deployment = Self { change_plan, plan, purpose, definitions, journal, sinks, unrecorded_erasures };
        let mut conflicts = deployment.sinks.list_ownership_conflicts(&deployment, runtime)?;
        if purpose == Purpose::Check || !has_run {
            let (observations, change_conflicts) = deployment.observe()?;
            deployment.change_plan = ChangePlan::new(&deployment.plan, &deployment.definitions, &observations, has_run);
            if has_run { &mut deployment.change_plan.notes } else { &mut conflicts }.extend(change_conflicts);
            if deployment.plan.stored.manifest.is_none() {
                deployment.unrecorded_erasures = observations.preview.erasures;
            }
        }
        deployment.change_plan.finish(&deployment.plan, &deployment.definitions, conflicts);
        Ok(deployment)
    }

    fn can_reach_sources(&self) -> bool {
        !matches!(self.purpose, Purpose::Run { ingests: false, .. }) || self.plan.kafka.own.is_none()
    }

    /// Whether no worker has ever read the sources into this journal.
    fn is_first_start(&self) -> anyhow::Result<bool> {
        Ok(!self.journal.as_ref().map_or(Ok(false), JournalReader::has_ingested)?)
    }

    /// Whether the pipeline has run before, though perhaps under the first release, or with a journal that is gone.
    fn has_history(&self) -> anyhow::Result<bool> {
        Ok(!self.is_new()?
            || (self.can_reach_sources() && kafka::had_journal(&Inspector::new(&self.plan)?, &self.plan)?))
    }

    /// Also returns the conflicts that concern no single column.
    fn observe(&self) -> anyhow::Result<(Observations, Vec<String>)> {
        let (plan, time) = (&self.plan, now().wall);
        let preview =
            self.journal.as_ref().map_or_else(|| Ok(CoveragePreview::new(plan)), JournalReader::read_preview)?;
        let (mut coverage, mut new_topic_gaps, mut writer_gaps) =
            (preview.coverage.clone(), Coverage::new(plan), Coverage::new(plan));
        if plan.stored.manifest.as_ref().is_none_or(|manifest| manifest.definitions != self.definitions) {
            preview.predict_writer_gaps(&mut coverage, time)?;
            preview.predict_writer_gaps(&mut writer_gaps, time)?;
        }
        let (is_first_start, mut conflicts) = (preview.source_topics.is_empty(), self.sinks.list_removed_sinks(self));
        // A worker's first start has nothing to conflict with, and it learns of its gaps by reading.
        if self.can_reach_sources() && (self.purpose == Purpose::Check || !is_first_start) {
            for (partition, range) in kafka::predict_source_ranges(plan, is_first_start, self.journal.is_some())? {
                coverage.apply_source_ranges(&partition.topic, &[range]);
                if !is_first_start && !preview.source_topics.iter().any(|topic| **topic == *partition.topic) {
                    new_topic_gaps.apply_source_ranges(&partition.topic, &[range]);
                }
            }
            conflicts.extend(self.list_removed_topics(&preview)?);
        }
        let mut after_reprocess = coverage.clone();
        if coverage.list_open_gaps(time).any(|(.., gap)| gap.cause.is_reprocessable()) {
            after_reprocess.predict_reprocess(self.find_deletion_time(&preview)? + 1);
        }
        let already_withheld = self.sinks.list_withheld_columns();
        Ok((
            Observations { time, preview, coverage, after_reprocess, new_topic_gaps, writer_gaps, already_withheld },
            conflicts,
        ))
    }

    /// Returns -1 if the sources have all their records, or cannot be reached.
    fn find_deletion_time(&self, preview: &CoveragePreview) -> anyhow::Result<Millis> {
        if !self.can_reach_sources() {
            return Ok(-1);
        }
        let inspector = Inspector::new(&self.plan)?;
        let retained = inspector.held(inspector.source_topics(&self.plan).map_err(TopicError::from)?)?;
        find_deletion_time(&self.plan, &retained, preview)
    }

    fn list_removed_topics(&self, preview: &CoveragePreview) -> anyhow::Result<Vec<String>> {
        let mut topics: Vec<_> =
            preview.source_topics.iter().filter(|topic| self.plan.source_of(topic).is_none()).collect();
        if !topics.is_empty() {
            let existing = Inspector::new(&self.plan)?.held(&topics)?;
            topics.retain(|topic| {
                existing.iter().any(|(partition, offsets)| *partition.topic == ***topic && offsets.end > 0)
            });
        }
        let describe = |topic| {
            format!(
                "no source reads the topic `{topic}`, which the running workers read: columns would count its past events and not its new ones"
            )
        };
        Ok(topics.into_iter().map(describe).collect())
    }

    /// Fails if a worker would refuse to start because it cannot load the erasures.
    pub fn check_erasures(&self, admin: &Admin) -> anyhow::Result<()> {
        Ok(load_erasures(&mut Plan::clone(&self.plan), admin, self.is_new()?)?)
    }

    fn is_new(&self) -> anyhow::Result<bool> {
        Ok(self.plan.stored.manifest.is_none() && self.is_first_start()?)
    }

    /// Applies `start`, claims the sinks, and stores the config as the running one. The pipeline's topics must exist.
    /// Returns the plan with its stored state.
    pub fn register(&self, admin: &Admin, runtime: &Handle) -> anyhow::Result<Plan> {
        let (plan, stored) = (&self.plan, self.plan.stored.manifest.as_deref());
        let is_new = self.is_new()?;
        let manifest = match stored {
            Some(stored) => stored.with_definitions(self.definitions.clone()),
            None => Manifest::new(plan.shards, if is_new { now().wall } else { 0 }, self.definitions.clone()),
        };
        let mut registered = Plan::clone(plan);
        registered.stored.manifest = Some(Arc::new(manifest.clone()));
        load_erasures(&mut registered, admin, is_new)?;
        if matches!(self.purpose, Purpose::Run { ingests: true, .. })
            && plan.kafka.start != Start::Earliest
            && self.is_first_start()?
        {
            kafka::commit_start_offsets(&Inspector::new(plan)?, plan)?;
        }
        self.sinks.claim(self, runtime)?;
        if !self.unrecorded_erasures.is_empty()
            && let Err(error) = kafka::append_erasures(admin, plan, &self.unrecorded_erasures)
        {
            tracing::error!(
                "earlier erasures will last only as long as the journal, unless `freshet forget` repeats them: {error:#}"
            );
        }
        if stored != Some(&manifest) {
            let mut appender = JournalAppender::new(plan)?;
            appender.append(0, encode_manifest(&manifest))?;
            appender.flush()?;
            kafka::close_aside(appender);
        }
        Ok(registered)
    }
}

/// Returns `plan` with the id that identifies the pipeline to its sinks. `inspector` is for its own cluster.
pub fn with_pipeline_id(plan: &Plan, inspector: &Inspector) -> Result<Plan, TopicError> {
    let mut plan = plan.clone();
    plan.stored.pipeline_id =
        Some(format!("{} on Kafka cluster {}", plan.names.journal, inspector.fetch_cluster_id(&plan.names.journal)?));
    Ok(plan)
}

/// Loads the erasures that can still affect a row. An existing pipeline has its recent ones in its journal, so it goes
/// on if it may not read the topic.
fn load_erasures(plan: &mut Plan, admin: &Admin, is_new_pipeline: bool) -> Result<(), TopicError> {
    let created_at = plan.stored.manifest.as_ref().map_or(0, |manifest| manifest.created_at);
    match kafka::read_erasures(admin, plan, created_at) {
        Ok(mut erasures) => {
            erasures.retain(|erasure| erasure.until + plan.retention() >= now().wall);
            plan.stored.erasures = erasures.into();
        }
        Err(TopicError::Refused(error)) if !is_new_pipeline => tracing::warn!("cannot load the erasures: {error:#}"),
        Err(error) => return Err(error),
    }
    Ok(())
}

/// Returns `journal`'s plan with its erasures, as a worker has it.
pub fn load_stored_state(journal: &JournalReader, runtime: &Handle) -> anyhow::Result<Arc<Plan>> {
    let mut plan = Plan::clone(&journal.plan);
    let admin = Admin::new(&plan, Side::Own, runtime.clone())?;
    load_erasures(&mut plan, &admin, false).context("cannot load the erasures")?;
    Ok(Arc::new(plan))
}

/// Fails if events that are written to the journal under `plan` would withhold a column of the running workers.
pub fn require_running_definitions(plan: &Plan) -> anyhow::Result<()> {
    let Some(running) = plan.stored.manifest.as_ref().map(|manifest| &manifest.definitions) else { return Ok(()) };
    let own = Definitions::from_plan(plan);
    let mut causes = differences::list_past_rate_changes(running, &own, plan, now().wall);
    for (view, column) in running.views.iter().flat_map(|view| view.columns.iter().map(move |column| (view, column))) {
        let name = format!("{}.{}", view.name, column.name);
        match differences::compare_column(running, &own, &view.name, &column.name) {
            None => causes.push(format!("it lacks {name}")),
            Some(changes) => {
                causes.extend(changes.list_descriptions().next().map(|change| format!("{name}: {change}")))
            }
        }
    }
    causes.truncate(3);
    ensure!(
        causes.is_empty(),
        "this config differs from the running workers', whose columns would be withheld ({}): use their config, or \
         deploy this one first",
        causes.join("; ")
    );
    Ok(())
}
