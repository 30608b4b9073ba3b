//! Finds and deletes what one sink has written, and nothing else that shares its server.

use std::collections::{BTreeSet, HashMap};

use redis::{Cmd, RedisResult, cmd, from_redis_value};

use super::{Connection, Ownership};
use crate::config::{Feast, Plan, Redis};
use crate::feature::View;
use crate::sink::feast::Layout;
use crate::sink::stamp;

const FENCE: &str = ":_fence";

pub struct Traces<'p> {
    connection: Connection,
    plan: &'p Plan,
    prefix: &'p str,
    feast: Option<&'p Feast>,
    ownership: Option<Ownership>,
    /// Of the other pipelines on this server.
    others: Vec<Other>,
}

struct Other {
    prefix: String,
    /// Of its shards' latest owners.
    epochs: BTreeSet<u64>,
}

/// What a view has in the store.
#[derive(Default)]
pub struct Found {
    pub rows: u64,
    /// The prefix of another pipeline that writes under the same names.
    pub shared_with: Option<String>,
}

impl<'p> Traces<'p> {
    /// Looks for other pipelines whose prefixes start with `search_prefix`.
    pub async fn open(
        plan: &'p Plan,
        redis: &'p Redis,
        feast: Option<&'p Feast>,
        ownership: Option<Ownership>,
        search_prefix: &str,
    ) -> RedisResult<Self> {
        let connection = Connection::open(redis).await?;
        let mut traces = Self { connection, plan, prefix: &redis.prefix, feast, ownership, others: Vec::new() };
        let mut fences = Vec::new();
        let mut keys = traces.connection.hashes(&format!("{}*{FENCE}*", literally(search_prefix))).await?;
        while let Some(page) = keys.next(&mut traces.connection).await? {
            fences.extend(page.into_iter().filter_map(|key| String::from_utf8(key).ok()));
        }
        for fence in fences {
            let prefix = fence.rsplit_once(FENCE).map_or("", |(prefix, _)| prefix);
            // A row whose key only looks like a fence has no epochs.
            let epochs = traces.epochs(&fence).await?;
            if prefix != traces.prefix && !epochs.is_empty() {
                traces.others.push(Other { prefix: prefix.to_owned(), epochs });
            }
        }
        Ok(traces)
    }

    async fn versions(&mut self, fence: &str) -> RedisResult<HashMap<Vec<u8>, Vec<u8>>> {
        self.connection.query(cmd("HGETALL").arg(fence)).await
    }

    async fn epochs(&mut self, fence: &str) -> RedisResult<BTreeSet<u64>> {
        let versions = self.versions(fence).await?.into_iter();
        let of_shards = versions.filter(|(shard, _)| shard.iter().all(u8::is_ascii_digit));
        Ok(of_shards.filter_map(|(_, version)| stamp::epoch_of(&version)).collect())
    }

    /// Its progress, and then its fence.
    pub fn bookkeeping(&self) -> [String; 2] {
        let project = self.feast.map(|feast| feast.project.as_str());
        [
            super::encode::progress_key(self.prefix),
            super::encode::fence_key(self.prefix, project, self.connection.fencing()),
        ]
    }

    /// Changes every second while a worker writes under this prefix.
    pub async fn pulse(&mut self) -> RedisResult<HashMap<Vec<u8>, Vec<u8>>> {
        self.versions(&self.bookkeeping()[1]).await
    }

    /// Returns the id of the pipeline that owns the prefix, if that is another one.
    pub async fn find_foreign_owner(&mut self) -> RedisResult<Option<String>> {
        let Some(ownership) = &self.ownership else { return Ok(None) };
        let record = ownership.read_records(&mut self.connection).await?.into_iter().next().flatten();
        Ok(record.filter(|record| ownership.is_foreign(record)).map(|record| record.pipeline))
    }

    pub async fn delete_bookkeeping(&mut self) -> RedisResult<()> {
        if let Some(ownership) = &self.ownership {
            ownership.release(&mut self.connection).await?;
        }
        let withheld = self.feast.map(|feast| super::withheld_key(self.prefix, &feast.project));
        let commands = self.bookkeeping().into_iter().chain(withheld).map(|key| cmd("DEL").arg(key).clone());
        self.connection.run_all(commands.collect()).await.map(drop)
    }

    pub async fn find(&mut self, view: &View) -> RedisResult<Found> {
        self.walk(view, |_, _| None).await
    }

    pub async fn delete(&mut self, view: &View) -> RedisResult<()> {
        self.walk(view, |name, layout| Some(removal(name, layout))).await.map(drop)
    }

    /// Returns the view's keys that have a row, or none if another pipeline's prefix lies within the view's names.
    pub async fn list_row_keys(&mut self, view: &View) -> RedisResult<Vec<Vec<u8>>> {
        let (mut keys, stem) = (Vec::new(), format!("{}:{}:", self.prefix, view.name));
        let collect_key = |name: &[u8], layout: Option<&Layout>| {
            let strip_stem = || name.strip_prefix(stem.as_bytes()).map(Vec::from);
            keys.extend(layout.map_or_else(strip_stem, |layout| layout.key.read(name)));
            None
        };
        let is_shared = self.walk(view, collect_key).await?.shared_with.is_some() && self.feast.is_none();
        Ok(if is_shared { Vec::new() } else { keys })
    }

    /// A hash counts as ours only if both its name and its stamp say so. Runs the commands that `visit` returns.
    async fn walk(
        &mut self,
        view: &View,
        mut visit: impl FnMut(&[u8], Option<&Layout>) -> Option<Cmd>,
    ) -> RedisResult<Found> {
        let (layout, stem) =
            (self.feast.map(|feast| Layout::new(self.plan, view, feast)), format!("{}:{}", self.prefix, view.name));
        let pattern = self.feast.map_or_else(|| literally(&stem) + "*", |feast| format!("*{}", feast.project));
        let stamp_field = layout.as_ref().map_or("_v", |layout| &layout.version_field);
        let own_epochs = self.epochs(&self.bookkeeping()[1]).await?;
        let (mut found, mut keys) = (Found::default(), self.connection.hashes(&pattern).await?);
        // Another pipeline's prefix can begin as our rows do, as `recs:user` does.
        let within = self.others.iter().find(|other| layout.is_none() && is_within(other.prefix.as_bytes(), &stem));
        found.shared_with = within.map(|other| other.prefix.clone());
        while let Some(mut page) = keys.next(&mut self.connection).await? {
            page.retain(|key| {
                layout.as_ref().map_or_else(|| is_within(key, &stem), |layout| layout.key.read(key).is_some())
            });
            let asked = page.iter().map(|key| cmd("HGET").arg(key).arg(stamp_field).clone());
            let (stamps, mut removals) = (self.connection.run_all(asked.collect()).await?, Vec::new());
            for (key, stamp) in page.iter().zip(stamps) {
                let stamp: Option<Vec<u8>> = from_redis_value(stamp)?;
                let Some((version, _)) = stamp.and_then(|stamp| stamp::parse(&stamp)) else { continue };
                let writer = self.others.iter().find(|other| other.epochs.contains(&version.epoch));
                if let Some(other) = writer.filter(|_| layout.is_some() && !own_epochs.contains(&version.epoch)) {
                    found.shared_with = Some(other.prefix.clone());
                }
                found.rows += u64::from(key != stem.as_bytes());
                removals.extend(visit(key, layout.as_ref()));
            }
            self.connection.run_all(removals).await?;
        }
        Ok(found)
    }
}

fn is_within(key: &[u8], stem: &str) -> bool {
    matches!(key.strip_prefix(stem.as_bytes()), Some([] | [b':', ..]))
}

/// In Feast, other views share the hash.
fn removal(key: &[u8], layout: Option<&Layout>) -> Cmd {
    let mut command = cmd(if layout.is_some() { "HDEL" } else { "DEL" });
    command.arg(key);
    if let Some(Layout { fields, time_field, version_field, .. }) = layout {
        command.arg(time_field).arg(version_field);
        fields.iter().for_each(|field| _ = command.arg(&field[..]));
    }
    command
}

/// As a pattern that matches only this text.
pub fn literally(text: &str) -> String {
    text.chars().flat_map(|letter| r"\*?[]".contains(letter).then_some('\\').into_iter().chain([letter])).collect()
}
