//! An archiver that stops at the topics' ends, and joins no group.

use std::collections::BTreeMap;
use std::ops::Range;

use super::progress::{WatermarkClient, Watermarks};
use super::{Archiver, Landed, Overtaken, require_topics};
use crate::kafka::{Inspector, Runs, Scan, TopicError};
use crate::port::Partition;

impl Archiver {
    /// Lands all that the topics hold now, alone.
    pub fn once(mut self) -> anyhow::Result<Landed> {
        let watermarks = WatermarkClient::new(&self.plan)?.fetch_watermarks(&self.plan)?;
        let inspector = Inspector::new(&self.plan)?;
        let topics = inspector.source_topics(&self.plan).map_err(TopicError::from)?;
        let held = inspector.held(&topics)?;
        require_topics(&topics, &held)?;
        // An offset past the end means that the topic was made again. Later, it means that another archiver is ahead.
        let is_new = |(partition, held): (&Partition, &Range<i64>)| {
            let position = self.commits.position(partition);
            (position.next > Some(held.end)).then(|| (partition.clone(), position))
        };
        let made_again: BTreeMap<_, _> = held.iter().filter_map(is_new).collect();
        loop {
            self.forget();
            self.bases = held.keys().map(|partition| (partition.clone(), self.commits.position(partition))).collect();
            for (partition, position) in &made_again {
                self.record_truncation(partition);
                if self.bases[partition] == *position {
                    self.set_next_offset(partition, held[partition].start);
                }
            }
            let runs = held.iter().map(|(partition, held)| {
                (partition.clone(), self.get_next_offset(partition).unwrap_or(held.start)..held.end)
            });
            match self.drain(Scan::new(&self.settings(), runs.collect())?, &held, &watermarks) {
                Err(error) if error.is::<Overtaken>() => {}
                ended => return ended.map(|()| self.landed),
            }
        }
    }

    /// `scanned_offsets` end at the last stable offsets.
    fn drain(&mut self, mut scan: Scan, scanned_offsets: &Runs, watermarks: &Watermarks) -> anyhow::Result<()> {
        loop {
            let has_more = scan.next(|partition, records| self.take(partition, records))?;
            if !has_more {
                scanned_offsets.iter().for_each(|(partition, offsets)| self.skip_to_end(partition, offsets.end));
            }
            self.report_gaps(|partition| {
                scan.extent(partition).first.max(scanned_offsets.get(partition).map(|offsets| offsets.start))
            });
            if !has_more {
                self.record_partition_counts(watermarks);
                for (partition, offsets) in &watermarks.offsets {
                    if self.get_next_offset(partition).unwrap_or(0) >= offsets.end {
                        self.coverage.get_topic_mut(&partition.topic).record_end(partition.number, watermarks.time_ms);
                    }
                }
                return self.land().map(drop);
            } else if self.batch.is_full(self.options.size) {
                self.land()?;
            }
        }
    }
}
