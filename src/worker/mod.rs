//! A worker process: a thread for each loop, and one runtime thread for HTTP, the registry and the stores.

mod activity;
mod census;
mod cpu;
mod http;
mod orphan_scan;
mod prepare;
mod report;
mod telemetry;
mod threads;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use activity::Activity;
pub use http::listen;
pub use telemetry::{Logs, gauge_lag, install_logs, install_metrics, render_afresh};
use threads::Threads;
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::clock::now;
use crate::config::Plan;
use crate::deployment::Purpose;
use crate::kafka::{self, GroupConsumer, JournalProducer, Reads, Role, SourceSurveyor, Stamps};
use crate::lag::Stage;
use crate::registry::Registry;
use crate::shard::Options;
use crate::sink::Sinks;
use crate::stage::{Board, Budget, Compute, Ingest};

/// Kubernetes is promised an exit within 10 s. What is not committed by then is read again.
pub const LONGEST_STOP: Duration = Duration::from_secs(8);
const SURVEY_EVERY: Duration = Duration::from_secs(2);
/// How long a burst lasts: one fetch of the sources, and the blocks made from it, which a broker appends one by one.
const SOURCE_BURST: Duration = Duration::from_micros(700);
const JOURNAL_BURST: Duration = Duration::from_millis(4);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Stages {
    Both,
    Ingest,
    Compute,
}

pub struct Worker {
    pub plan: Arc<Plan>,
    pub board: Arc<Board>,
    pub stages: Stages,
    /// For each stage.
    pub threads: usize,
    pub budget: Budget,
    /// One for each thread.
    activities: Vec<Arc<Activity>>,
}

impl Worker {
    pub fn new(plan: Plan, stages: Stages, threads: usize) -> Self {
        let budget =
            Budget::new(plan.memory.unwrap_or_else(memory_limit), threads * if stages == Stages::Both { 2 } else { 1 });
        let own = [(Stage::Ingest, Stages::Compute), (Stage::Compute, Stages::Ingest)]
            .into_iter()
            .filter(|(_, other)| stages != *other);
        let activities =
            own.flat_map(|(stage, _)| (0..threads).map(move |thread| Activity::new(stage, thread))).collect();
        Self { plan: Arc::new(plan), board: Arc::default(), stages, threads, budget, activities }
    }

    fn activities(&self, stage: Stage) -> impl Iterator<Item = Arc<Activity>> {
        self.activities.iter().filter(move |activity| activity.stage == stage).cloned()
    }

    /// Checks and registers the config, and creates the topics. It waits while Kafka is down or a sink rejects it.
    pub async fn prepare(&mut self) -> anyhow::Result<()> {
        let purpose = Purpose::Run { ingests: self.stages != Stages::Compute, computes: self.stages != Stages::Ingest };
        self.plan = Arc::new(prepare::prepare_worker(&self.plan, purpose).await?);
        Ok(())
    }

    /// Works until `stop` comes or a loop fails. `sinks` is called for each compute thread.
    pub async fn run(
        &self,
        stamps: Stamps,
        sinks: impl Fn() -> Sinks,
        stop: impl Future<Output = ()>,
    ) -> anyhow::Result<()> {
        kafka::wake_without_interrupting();
        let mut threads = Threads::default();
        if self.stages != Stages::Compute {
            self.start_ingest(&mut threads, stamps)?;
        }
        if self.stages != Stages::Ingest {
            self.start_compute(&mut threads, stamps, sinks)?;
        }
        let result = tokio::select! {
            () = stop => Ok(()),
            failure = threads.first_failure() => Err(failure),
        };
        tracing::info!("stopping");
        if tokio::time::timeout(LONGEST_STOP, threads.stop()).await.is_err() {
            tracing::warn!("stopped without an answer from Kafka; what was not committed will be read again");
        }
        result
    }

    fn start_ingest(&self, threads: &mut Threads, stamps: Stamps) -> anyhow::Result<()> {
        let registry = Registry::new(&self.plan, Handle::current())?;
        let named = self.plan.source_topics().filter(|_| !self.plan.has_topic_patterns()).map(String::from);
        let topics = watch::Sender::new(std::collections::BTreeSet::from_iter(named).into_iter().collect());
        for (thread, activity) in self.activities(Stage::Ingest).enumerate() {
            let (plan, board, registry) = (Arc::clone(&self.plan), Arc::clone(&self.board), registry.clone());
            let topics = topics.subscribe();
            threads.start(activity.name.clone(), &self.board, SOURCE_BURST, move |name| {
                let settings = kafka::settings(&plan, Role::Ingest { thread });
                let producer = JournalProducer::new(&plan, stamps)?;
                let consumer = GroupConsumer::follow(&settings, topics)?;
                Ok(activity.time(Ingest::new(name, &plan, &board, activity.watch(&plan, consumer), producer, registry)))
            })?;
        }
        let (plan, board, is_stopping) = (Arc::clone(&self.plan), Arc::clone(&self.board), threads.stop_flag());
        let surveyor = SourceSurveyor::new(&plan)?;
        std::thread::Builder::new()
            .name("survey".into())
            .spawn(move || keep_surveying(surveyor, &plan, &board, &topics, &is_stopping))?;
        Ok(())
    }

    fn start_compute(&self, threads: &mut Threads, stamps: Stamps, sinks: impl Fn() -> Sinks) -> anyhow::Result<()> {
        for (thread, activity) in self.activities(Stage::Compute).enumerate() {
            let (plan, board, sinks, budget) = (Arc::clone(&self.plan), Arc::clone(&self.board), sinks(), self.budget);
            threads.start(activity.name.clone(), &self.board, JOURNAL_BURST, move |name| {
                let settings = kafka::settings(&plan, Role::Compute { thread });
                let producer = JournalProducer::new(&plan, stamps)?;
                let consumer = GroupConsumer::join(&settings, &[&plan.names.journal], Reads::FromBeginning)?;
                let seed = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), name);
                let ports = (activity.watch(&plan, consumer), producer, sinks);
                Ok(activity.time(Compute::new(name, &plan, &board, ports, Options::seeded(seed), budget)))
            })?;
        }
        Ok(())
    }
}

/// The ends of the source partitions are what progress is measured against.
fn keep_surveying(
    mut surveyor: SourceSurveyor,
    plan: &Plan,
    board: &Board,
    topics: &watch::Sender<Vec<String>>,
    is_stopping: &AtomicBool,
) {
    while !is_stopping.load(Ordering::Relaxed) {
        if let Some(matched) =
            surveyor.inspector.source_topics(plan).ok().filter(|matched| *matched != *topics.borrow())
        {
            tracing::info!(topics = matched.len(), "found the topics that match");
            topics.send_replace(matched);
        }
        match surveyor.run_survey(plan, now()) {
            Ok(survey) => board.post_survey(survey),
            Err(error) => tracing::debug!(%error, "cannot find the ends of the source partitions"),
        }
        board.wait_for_survey_request(SURVEY_EVERY);
        // Ingest uses only a survey that began in a later millisecond than its assignment.
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// The container's limit, or else the machine's memory.
pub fn memory_limit() -> u64 {
    let Ok(mut system) = sysinfo::System::new() else { return u64::MAX };
    system.refresh_memory();
    system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
}

/// Ends at SIGTERM or Ctrl-C. Either is caught from this call on, also before the future is awaited.
pub fn termination() -> anyhow::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
