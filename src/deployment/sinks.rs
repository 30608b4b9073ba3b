//! What a deployment's sinks say about who writes them.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use redis::{ErrorKind, RedisError, RedisResult};
use tokio::runtime::Handle;

use super::{Deployment, Purpose};
use crate::clock::now;
use crate::config::definitions::SinkDefinition;
use crate::config::{Plan, Redis, Sink, Target};
use crate::kafka::{Admin, JournalReader, TopicError};
use crate::registry::Client;
use crate::sink::kafka::avro;
use crate::sink::redis::{Connection, OwnerRecord, Ownership, read_withheld};
use crate::time::{Millis, SECOND, format_time};

/// Running workers commit a time at most this old, about every second.
const MAX_COMMIT_AGE: Millis = 5 * SECOND;
const COMMIT_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// A worker that gets this stays unready and tries again, so that a rolling deploy stops at its first pod.
#[derive(Debug, thiserror::Error)]
#[error("{sink} rejects this worker ({cause}), so it takes no shard: check the sink's credentials and permissions")]
struct SinkRejection {
    sink: String,
    cause: String,
}

/// One for each of the plan's sinks. `None` if it is unreachable, which does not keep a worker from starting.
pub(super) struct SinkStates(Vec<Option<SinkState>>);

#[derive(Default)]
struct SinkState {
    /// Whether some pipeline has claimed or written it.
    is_in_use: bool,
    /// This pipeline's record for the prefix.
    own_record: Option<OwnerRecord>,
    foreign_record: Option<OwnerRecord>,
    /// Views and columns.
    withheld: Vec<(String, String)>,
}

impl SinkStates {
    pub fn read(plan: &Plan, purpose: Purpose, admin: &Admin, runtime: &Handle) -> anyhow::Result<Self> {
        let states = plan.sinks.iter().map(|sink| match &sink.target {
            Target::Redis(redis) | Target::Feast(redis, _) => {
                classify_result(plan, sink, redis, purpose, runtime.block_on(read_redis_state(plan, sink, redis)))
            }
            Target::Kafka(topics) => {
                let topics: Vec<_> = sink.views.iter().map(|view| topics.of(&plan.views[*view])).collect();
                if let (Purpose::Run { computes: true, .. }, Some(topic)) = (purpose, topics.first())
                    && let Some(error) = runtime.block_on(Client::new(plan)?.find_rejection(&avro::subject(topic)))
                {
                    return Err(SinkRejection {
                        sink: SinkDefinition::from_sink(plan, sink).to_string(),
                        cause: format!("{error:#}"),
                    }
                    .into());
                }
                // The check of the topics reports why they cannot be read.
                let offsets = admin.inspector.held(&topics).ok();
                Ok(offsets.map(|offsets| SinkState {
                    is_in_use: offsets.values().any(|offsets| offsets.end > 0),
                    ..SinkState::default()
                }))
            }
        });
        states.collect::<anyhow::Result<_>>().map(Self)
    }

    pub fn list_withheld_columns(&self) -> BTreeSet<(String, String)> {
        self.0.iter().flatten().flat_map(|state| state.withheld.iter().cloned()).collect()
    }

    /// Describes each sink that belongs to another pipeline, or is not the store that the running workers write.
    pub fn list_ownership_conflicts(&self, deployment: &Deployment, runtime: &Handle) -> anyhow::Result<Vec<String>> {
        let (plan, mut conflicts) = (&deployment.plan, Vec::new());
        for ((sink, definition), state) in plan.sinks.iter().zip(&deployment.definitions.sinks).zip(&self.0) {
            let Some(state) = state else { continue };
            // Without a manifest, the running workers are known only to write some sink.
            let should_be_in_use = match &plan.stored.manifest {
                Some(manifest) => manifest.definitions.sinks.iter().any(|running| running.has_same_target(definition)),
                None => self.0.iter().all(|state| state.as_ref().is_some_and(|state| !state.is_in_use)),
            };
            if let Some(OwnerRecord { pipeline, claimed_at, .. }) = &state.foreign_record {
                conflicts.push(format!(
                    "{definition} has belonged to the pipeline of the journal {pipeline} since {}; this one has the journal {}. \
                     Choose another `name`, `prefix` or server, unless this pipeline replaces that one",
                    format_time(*claimed_at),
                    plan.stored.pipeline_id.as_deref().unwrap_or_default()
                ));
            } else if state.is_in_use && state.own_record.is_none() && !deployment.has_history()? {
                conflicts.push(format!(
                    "{definition} has rows of another pipeline, since this one has never run. Choose another `name`, \
                     `prefix` or server, unless this pipeline replaces that one"
                ));
            } else if let (Target::Redis(redis) | Target::Feast(redis, _), Some(journal)) =
                (&sink.target, &deployment.journal)
                && should_be_in_use
                && !state.is_in_use
                && are_workers_writing(journal)?
                && runtime.block_on(read_redis_state(plan, sink, redis)).is_ok_and(|state| !state.is_in_use)
            {
                conflicts.push(format!(
                    "the running workers of `{}` do not write {definition}, but another server: the rows of this worker's \
                     shards would freeze there",
                    plan.name
                ));
            }
        }
        Ok(conflicts)
    }

    /// Describes each sink, or view of a sink, that the running workers write and this config does not.
    pub fn list_removed_sinks(&self, deployment: &Deployment) -> Vec<String> {
        let own = &deployment.definitions;
        let running_sinks = deployment.plan.stored.manifest.iter().flat_map(|manifest| &manifest.definitions.sinks);
        let conflicts = running_sinks.filter_map(|running| {
            let is_successor = |(sink, state): &(&SinkDefinition, &Option<SinkState>)| {
                // The owner record shows that a new address leads to the same server.
                let known_servers =
                    state.as_ref().and_then(|state| state.own_record.as_ref()).map(|record| record.servers.clone());
                running.has_same_target(sink)
                    || known_servers
                        .is_some_and(|servers| running.has_same_target(&SinkDefinition { servers, ..(*sink).clone() }))
            };
            let is_written = |view: &String| {
                own.sinks.iter().zip(&self.0).filter(is_successor).any(|(sink, _)| sink.views.contains(view))
            };
            let frozen: Vec<_> = running
                .views
                .iter()
                .filter(|view| own.find_view(view).is_some() && !is_written(view))
                .cloned()
                .collect();
            (!frozen.is_empty()).then(|| {
                format!(
                    "the running workers write `{}` to {running}, and this config does not: those rows would freeze",
                    frozen.join("`, `")
                )
            })
        });
        conflicts.collect()
    }

    /// Stores this pipeline as the owner of each Redis and Feast sink. An unreachable one is claimed at its first write.
    pub fn claim(&self, deployment: &Deployment, runtime: &Handle) -> anyhow::Result<()> {
        let plan = &deployment.plan;
        for ((sink, definition), state) in plan.sinks.iter().zip(&deployment.definitions.sinks).zip(&self.0) {
            let (Target::Redis(redis) | Target::Feast(redis, _), Some(state), Some(ownership)) =
                (&sink.target, state, Ownership::new(plan, sink))
            else {
                continue;
            };
            let has_moved = state.own_record.as_ref().is_some_and(|record| record.servers != definition.servers);
            let claim = async {
                let mut connection = Connection::open(redis).await?;
                if has_moved || state.foreign_record.is_some() {
                    ownership.take_over(&mut connection).await?;
                }
                connection.test_write(&redis.prefix).await?;
                ownership.renew(&mut connection).await
            };
            if let Some(Some(other)) = classify_result(plan, sink, redis, deployment.purpose, runtime.block_on(claim))?
            {
                return Err(TopicError::Refused(anyhow::anyhow!(
                    "the pipeline of the journal {} has just claimed {definition}",
                    other.pipeline
                ))
                .into());
            }
        }
        Ok(())
    }
}

async fn read_redis_state(plan: &Plan, sink: &Sink, redis: &Redis) -> RedisResult<SinkState> {
    let Some(ownership) = Ownership::new(plan, sink) else { return Ok(SinkState::default()) };
    let mut connection = Connection::open_for_writing(redis).await?;
    let records = ownership.read_records(&mut connection).await?;
    let mut state = SinkState {
        is_in_use: records.iter().any(Option::is_some) || ownership.has_fence(&mut connection).await?,
        own_record: records.first().cloned().flatten().filter(|record| !ownership.is_foreign(record)),
        foreign_record: records.into_iter().flatten().find(|record| ownership.is_foreign(record)),
        withheld: Vec::new(),
    };
    let feast = if let Target::Feast(_, feast) = &sink.target { Some(feast) } else { None };
    for view in sink.views.iter().map(|view| &plan.views[*view].name) {
        let (columns, _) = read_withheld(&mut connection, &redis.prefix, feast, view).await?;
        state.withheld.extend(columns.into_iter().map(|column| (view.clone(), column)));
    }
    Ok(state)
}

/// Returns `None` for a failure that does not keep the caller from going on.
fn classify_result<T>(
    plan: &Plan,
    sink: &Sink,
    redis: &Redis,
    purpose: Purpose,
    result: RedisResult<T>,
) -> anyhow::Result<Option<T>> {
    match result {
        Err(error) if matches!(purpose, Purpose::Run { computes: true, .. }) && is_rejection(&error, redis) => {
            Err(SinkRejection { sink: SinkDefinition::from_sink(plan, sink).to_string(), cause: error.to_string() }
                .into())
        }
        result => Ok(result.ok()),
    }
}

/// A TLS handshake that fails, as for a wrong certificate, is reported as an I/O error.
fn is_rejection(error: &RedisError, redis: &Redis) -> bool {
    let is_outage = error.is_connection_refusal() || error.is_timeout();
    matches!(error.kind(), ErrorKind::AuthenticationFailed | ErrorKind::InvalidClientConfig)
        || matches!(error.code(), Some("NOAUTH" | "NOPERM" | "WRONGPASS"))
        || error.to_string().contains("can't run this command")
        || (error.is_io_error() && !is_outage && redis.urls.iter().any(|url| url.uses_tls()))
}

/// Whether some worker's sinks acknowledge a write that was made after this call began.
fn are_workers_writing(journal: &JournalReader) -> anyhow::Result<bool> {
    let fetch_latest_time =
        || anyhow::Ok(journal.commits()?.iter().map(|checkpoint| checkpoint.timers).max().unwrap_or(0));
    let (first_time, deadline) = (fetch_latest_time()?, Instant::now() + Duration::from_millis(MAX_COMMIT_AGE as u64));
    while now().wall - first_time < 2 * MAX_COMMIT_AGE && Instant::now() < deadline {
        std::thread::sleep(COMMIT_POLL_INTERVAL);
        // A commit covers the writes before its time, and the first commit was up to two seconds old.
        if fetch_latest_time()? >= first_time + 3 * SECOND {
            return Ok(true);
        }
    }
    Ok(false)
}
