//! Reads a shard's journal without its events, for commands that need its coverage under some definitions.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Coverage;
use crate::config::{Erasure, Plan};
use crate::feature::Span;
use crate::journal::{Account, Entries, Entry, Mark, Unreadable};
use crate::port::Partition;
use crate::time::Millis;

pub struct CoveragePreview {
    pub coverage: Coverage,
    /// From the latest roster: each view's name, and the names of its columns.
    pub published_columns: Vec<(String, Vec<String>)>,
    /// From the latest progress mark. Empty if ingest has never run.
    pub source_topics: Vec<String>,
    pub erasures: Vec<Erasure>,
    /// Set by the caller: offsets of source partitions. [`Self::get_read_time`] tells when ingest had reached each.
    pub watched_offsets: BTreeMap<Partition, i64>,
    read_times: BTreeMap<Partition, Millis>,
    /// The latest journal record in which a writer accounts for events.
    latest_account: Vec<u8>,
}

impl CoveragePreview {
    pub fn new(plan: &Arc<Plan>) -> Self {
        Self {
            coverage: Coverage::new(plan),
            published_columns: Vec::new(),
            source_topics: Vec::new(),
            erasures: Vec::new(),
            watched_offsets: BTreeMap::new(),
            read_times: BTreeMap::new(),
            latest_account: Vec::new(),
        }
    }

    pub fn read_record(&mut self, offset: i64, appended: Millis, record: &[u8]) -> Result<(), Unreadable> {
        let mut entries = Entries::of(record)?;
        self.coverage.begin_record(offset, appended);
        while let Some(entry) = entries.read()? {
            match entry {
                Entry::Block(mut block) => {
                    let mapping = self.coverage.map_layout(block.layout)?;
                    while let Some(run) = block.next_run()? {
                        self.coverage.apply_run(&mapping, run.strand, run.latest, block.appended.newest);
                    }
                }
                Entry::Account(account) => {
                    self.coverage.apply_account(&account)?;
                    self.record_read_times(&account, appended);
                    if !account.read.is_empty() && !account.views.is_empty() {
                        record.clone_into(&mut self.latest_account);
                    }
                }
                Entry::Roster(roster) => {
                    let views = roster.0.into_iter();
                    self.published_columns = views
                        .map(|(view, columns)| (view.into(), columns.into_iter().map(Into::into).collect()))
                        .collect();
                }
                Entry::Mark(mark) => {
                    self.source_topics = Mark::read(mark)?.topics.into_iter().map(|topic| topic.name).collect();
                }
                Entry::Forget(request) => self.erasures.push(request.to_erasure(&self.coverage.plan, appended)),
                Entry::Claim(_) | Entry::Manifest(_) => {}
            }
        }
        Ok(())
    }

    fn record_read_times(&mut self, account: &Account<'_>, appended: Millis) {
        let is_watching = !self.watched_offsets.is_empty();
        for (topic, ranges) in account.source_ranges.iter().filter(|_| is_watching) {
            let topic = Arc::<str>::from(*topic);
            for range in ranges {
                let partition = Partition { topic: Arc::clone(&topic), number: range.partition };
                match self.watched_offsets.get(&partition) {
                    Some(offset) if range.to >= *offset => _ = self.read_times.entry(partition).or_insert(appended),
                    // The topic may have been recreated, so that an earlier time refers to other records.
                    _ => _ = self.read_times.remove(&partition),
                }
            }
        }
    }

    /// Returns a time by which every record before the partition's watched offset had been appended to the source.
    pub fn get_read_time(&self, partition: &Partition) -> Option<Millis> {
        self.read_times.get(partition).copied()
    }

    pub fn has_read_events(&self) -> bool {
        !self.latest_account.is_empty()
    }

    /// Adds to `coverage` the gaps that result if the latest writer reads an event at `time`, as it would in a deploy.
    pub fn predict_writer_gaps(&self, coverage: &mut Coverage, time: Millis) -> Result<(), Unreadable> {
        if self.has_read_events()
            && let Some(Entry::Account(mut account)) = Entries::of(&self.latest_account)?.read()?
        {
            account.views.iter_mut().for_each(|kept| kept.too_old.clear());
            coverage.apply_account(&Account { views: account.views, read: Span::at(time), ..Account::of_loss(0) })?;
        }
        Ok(())
    }
}
