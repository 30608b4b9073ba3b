//! Which pipeline owns a sink's keys, so that two pipelines never overwrite each other's rows.

use redis::{RedisResult, cmd};
use serde::{Deserialize, Serialize};

use super::Connection;
use super::encode::fence_key;
use crate::clock::now;
use crate::config::definitions::SinkDefinition;
use crate::config::{Plan, Sink, Target};
use crate::time::Millis;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OwnerRecord {
    pub pipeline: String,
    /// The addresses by which the owner knows this Redis.
    pub servers: Vec<String>,
    pub claimed_at: Millis,
}

/// The owner records of one Redis or Feast sink.
#[derive(Clone, Debug)]
pub struct Ownership {
    own_record: OwnerRecord,
    /// The key and the field of each record: one for the prefix, and in Feast one for each view.
    locations: Vec<(String, String)>,
    prefix: String,
    project: Option<String>,
}

impl Ownership {
    /// Returns `None` for a Kafka sink, or if the plan has no pipeline id.
    pub fn new(plan: &Plan, sink: &Sink) -> Option<Self> {
        let (prefix, project) = match &sink.target {
            Target::Redis(redis) => (redis.prefix.clone(), None),
            Target::Feast(redis, feast) => (redis.prefix.clone(), Some(feast.project.clone())),
            Target::Kafka(_) => return None,
        };
        let SinkDefinition { servers, views, .. } = SinkDefinition::from_sink(plan, sink);
        let of_views = project
            .iter()
            .flat_map(|project| views.iter().map(move |view| (format!("_freshet:{project}:_owner"), view.clone())));
        let locations = [(format!("{prefix}:_owner"), "prefix".into())].into_iter().chain(of_views).collect();
        let own_record = OwnerRecord { pipeline: plan.stored.pipeline_id.clone()?, servers, claimed_at: now().wall };
        Some(Self { own_record, locations, prefix, project })
    }

    /// Returns one entry for each location. That of the prefix is first.
    pub async fn read_records(&self, connection: &mut Connection) -> RedisResult<Vec<Option<OwnerRecord>>> {
        let commands = self.locations.iter().map(|(key, field)| cmd("HGET").arg(key).arg(field).clone());
        let records = connection.run_all(commands.collect()).await?.into_iter().map(|reply| {
            let json: Option<Vec<u8>> = redis::from_redis_value(reply)?;
            Ok(json.and_then(|json| serde_json::from_slice(&json).ok()))
        });
        records.collect()
    }

    pub fn is_foreign(&self, record: &OwnerRecord) -> bool {
        record.pipeline != self.own_record.pipeline
    }

    /// Whether any worker has written rows or progress under the prefix.
    pub async fn has_fence(&self, connection: &mut Connection) -> RedisResult<bool> {
        let key = fence_key(&self.prefix, self.project.as_deref(), connection.fencing());
        connection.query(cmd("EXISTS").arg(key)).await
    }

    /// Writes the records that are missing, as after a flush. Returns the record of another pipeline, if there is one.
    pub async fn renew(&self, connection: &mut Connection) -> RedisResult<Option<OwnerRecord>> {
        let mut records = self.read_records(connection).await?;
        if records.iter().any(Option::is_none) && !records.iter().flatten().any(|record| self.is_foreign(record)) {
            self.write_records(connection, "HSETNX").await?;
            records = self.read_records(connection).await?;
        }
        Ok(records.into_iter().flatten().find(|record| self.is_foreign(record)))
    }

    /// Replaces every record, whoever wrote it.
    pub async fn take_over(&self, connection: &mut Connection) -> RedisResult<()> {
        self.write_records(connection, "HSET").await
    }

    /// Deletes the records of this pipeline.
    pub async fn release(&self, connection: &mut Connection) -> RedisResult<()> {
        let records = self.read_records(connection).await?;
        let owned = self
            .locations
            .iter()
            .zip(records)
            .filter(|(_, record)| record.as_ref().is_some_and(|own| !self.is_foreign(own)));
        connection
            .run_all(owned.map(|((key, field), _)| cmd("HDEL").arg(key).arg(field).clone()).collect())
            .await
            .map(drop)
    }

    async fn write_records(&self, connection: &mut Connection, command: &str) -> RedisResult<()> {
        let json = serde_json::to_string(&self.own_record).unwrap_or_default();
        let commands = self.locations.iter().map(|(key, field)| cmd(command).arg(key).arg(field).arg(&json).clone());
        connection.run_all(commands.collect()).await.map(drop)
    }
}
