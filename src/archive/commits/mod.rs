//! The archive's own log, which alone says what has landed.
//!
//! Files are first staged where no reader looks. Commit N, which only one archiver can create, names them and the
//! offsets that they reach. Then they are moved into place, and whoever would create commit N + 1 finishes that first.
//! So a crash, or an archiver that wakes after its partitions have moved on, never lands a record twice.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::buffered::BufWriter;
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;

use super::coverage::{Coverage, SourceCoverage};
use super::format::VERSION;
use crate::clock::now;
use crate::port::Partition;
use crate::time::Millis;

pub(super) const COMMITS: &str = "_commits";
const STAGING: &str = "_staging";
const HOUR_DIRECTORY_FORMAT: &str = "event_date=%Y-%m-%d/event_hour=%H";
const MOVES_AT_ONCE: usize = 8;

/// Each has the whole state, so only the latest is ever read.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Commit {
    version: u32,
    archive: String,
    pub number: u64,
    /// By topic and partition.
    partitions: BTreeMap<String, BTreeMap<i32, Position>>,
    /// From where each file of this commit was staged to where it belongs.
    pub files: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub coverage: Option<Coverage>,
}

impl Commit {
    pub fn parse(path: &Path, bytes: &[u8]) -> anyhow::Result<Self> {
        let read: serde_json::Value = serde_json::from_slice(bytes).with_context(|| format!("{path} is damaged"))?;
        if read["version"] != VERSION {
            bail!("{path} is not in version {VERSION} of the archive's format: run the release that wrote it");
        }
        let commit: Self = serde_json::from_value(read).with_context(|| format!("{path} is damaged"))?;
        ensure!(*path == path_of(commit.number), "{path} holds another commit: remove what was copied there");
        Ok(commit)
    }

    fn format_data_path(&self, hour: Millis, number: u64) -> anyhow::Result<String> {
        let directory = jiff::Timestamp::from_millisecond(hour)?.strftime(HOUR_DIRECTORY_FORMAT);
        Ok(format!("{directory}/{number:012}-{}.parquet", self.archive))
    }

    /// The hour and commit number, if `path` is that of a data file of this archive.
    pub fn parse_data_path(&self, path: &str) -> Option<(Millis, u64)> {
        let (directory, name) = path.rsplit_once('/')?;
        let hour = jiff::civil::DateTime::strptime(HOUR_DIRECTORY_FORMAT, directory).ok()?;
        let hour = jiff::tz::Offset::UTC.to_timestamp(hour).ok()?.as_millisecond();
        let number = name.split_once('-')?.0.parse().ok()?;
        (self.format_data_path(hour, number).ok()? == path).then_some((hour, number))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub(super) struct Position {
    /// The offset after the last record that has landed.
    pub next: Option<i64>,
    /// The commit that last moved it. Unlike an offset, that still rises when the topic is made again.
    pub commit: u64,
}

/// How far a batch takes one partition.
#[derive(Clone, Copy, Debug)]
pub(super) struct Advance {
    pub from: Position,
    pub to: i64,
}

pub(super) struct Staged {
    name: String,
    hour: Millis,
}

pub(super) struct Commits {
    store: Arc<dyn ObjectStore>,
    /// Its files are in place.
    latest: Commit,
}

pub(super) fn path_of(number: u64) -> Path {
    format!("{COMMITS}/_{number:012}.json").into()
}

pub(super) fn parse_commit_number(file_name: &str) -> Option<u64> {
    file_name.strip_prefix('_')?.strip_suffix(".json")?.parse().ok()
}

impl Commits {
    pub async fn open(store: Arc<dyn ObjectStore>) -> anyhow::Result<Self> {
        let archive = format!("{:08x}", fastrand::u32(..));
        let first = Commit {
            version: VERSION,
            archive,
            number: 0,
            partitions: BTreeMap::new(),
            files: BTreeMap::new(),
            coverage: None,
        };
        let folders = store.list_with_delimiter(None).await?.common_prefixes;
        let mut commits = Self { store, latest: first };
        while !commits.find_latest().await? {
            ensure!(
                !folders.iter().any(|folder| folder.as_ref().starts_with("event_date=")),
                "it has files but no {COMMITS}, so records could land twice: restore that folder, or choose an empty place"
            );
            commits.create(&commits.latest).await?;
        }
        ensure!(
            !commits.create(&commits.latest).await?,
            "the store ignores a write's condition (If-None-Match), so records could land twice: use one that keeps it"
        );
        Ok(commits)
    }

    /// Tells this archive from any other.
    pub fn archive(&self) -> &str {
        &self.latest.archive
    }

    pub fn position(&self, partition: &Partition) -> Position {
        let of_topic = self.latest.partitions.get(&*partition.topic);
        of_topic.and_then(|positions| positions.get(&partition.number)).copied().unwrap_or_default()
    }

    pub fn list_covered_topics(&self) -> impl Iterator<Item = &str> {
        self.latest.coverage.iter().flat_map(|coverage| coverage.sources.topics.keys()).map(String::as_str)
    }

    /// Learns what others have committed, and finishes what they left undone.
    pub async fn catch_up(&mut self) -> anyhow::Result<()> {
        self.find_latest().await?;
        self.sweep().await
    }

    /// The name says which state it builds on, so that anyone can tell when it can no longer land.
    pub async fn stage(&self, on: (&Partition, Position), hour: Millis, pieces: Vec<Bytes>) -> anyhow::Result<Staged> {
        let (Partition { topic, number }, commit) = (on.0, on.1.commit);
        let name = format!("{STAGING}/_{:016x}={commit}={number}={topic}=", fastrand::u64(..));
        let mut writer = BufWriter::new(Arc::clone(&self.store), Path::parse(&name)?);
        for piece in pieces {
            writer.put(piece).await?;
        }
        writer.shutdown().await?;
        Ok(Staged { name, hour })
    }

    /// Says whether they landed. They do not if another archiver has moved one of the partitions meanwhile.
    pub async fn land(
        &mut self,
        advances: &BTreeMap<Partition, Advance>,
        files: &[Staged],
        coverage_update: &SourceCoverage,
    ) -> anyhow::Result<bool> {
        loop {
            self.catch_up().await?;
            if advances.iter().any(|(partition, advance)| self.position(partition) != advance.from) {
                return Ok(false);
            }
            let mut next = Commit { number: self.latest.number + 1, files: BTreeMap::new(), ..self.latest.clone() };
            for (partition, advance) in advances {
                let position = Position { next: Some(advance.to), commit: next.number };
                next.partitions.entry(partition.topic.to_string()).or_default().insert(partition.number, position);
            }
            for Staged { name, hour } in files {
                next.files.insert(name.clone(), next.format_data_path(*hour, next.number)?);
            }
            let archived_topics = self.latest.partitions.keys();
            let coverage = next.coverage.get_or_insert_with(|| Coverage::new(next.number, archived_topics, now().wall));
            coverage.add_commit(coverage_update, files.iter().map(|file| file.hour));
            if self.create(&next).await? {
                return self.adopt(next).await.map(|()| true);
            }
        }
    }

    /// Says whether this call made it.
    async fn create(&self, commit: &Commit) -> anyhow::Result<bool> {
        let bytes = serde_json::to_vec(commit)?;
        match self.store.put_opts(&path_of(commit.number), bytes.into(), PutMode::Create.into()).await {
            Ok(_) => Ok(true),
            Err(Error::AlreadyExists { .. }) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// Says whether there is any.
    async fn find_latest(&mut self) -> anyhow::Result<bool> {
        let (folder, known) = (Path::from(COMMITS), self.latest.number);
        let listed = match known {
            0 => self.store.list(Some(&folder)),
            _ => self.store.list_with_offset(Some(&folder), &path_of(known)),
        };
        let number = |path: &Path| parse_commit_number(path.filename()?);
        let latest = listed.try_fold(None, async |latest, found| Ok(number(&found.location).max(latest))).await?;
        let Some(path) = latest.map(path_of) else { return Ok(known > 0) };
        let bytes = self.store.get(&path).await?.bytes().await?;
        self.adopt(Commit::parse(&path, &bytes)?).await.map(|()| true)
    }

    async fn adopt(&mut self, commit: Commit) -> anyhow::Result<()> {
        let moves = stream::iter(&commit.files).map(async |(staged, place)| {
            let staged = Path::parse(staged)?;
            match self.store.rename(&staged, &Path::parse(place)?).await {
                // It was moved before. Stores differ in what they answer to a copy of nothing.
                Err(_) if matches!(self.store.head(&staged).await, Err(Error::NotFound { .. })) => anyhow::Ok(()),
                moved => Ok(moved?),
            }
        });
        moves.buffer_unordered(MOVES_AT_ONCE).try_collect::<()>().await?;
        self.latest = commit;
        Ok(())
    }

    /// Deletes the staged files whose partition has moved on without them.
    async fn sweep(&self) -> anyhow::Result<()> {
        let is_stale = |path: &Path| {
            let [_, commit, number, topic, _] = path.filename()?.split('=').collect::<Vec<_>>()[..] else {
                return None;
            };
            let position = self.position(&Partition { topic: topic.into(), number: number.parse().ok()? });
            Some(position.commit > commit.parse().ok()?)
        };
        let staged: Vec<_> = self.store.list(Some(&STAGING.into())).try_collect().await?;
        for file in staged.iter().filter(|file| is_stale(&file.location) == Some(true)) {
            match self.store.delete(&file.location).await {
                Ok(()) | Err(Error::NotFound { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
