//! The number of committed data files by event hour, in bounded space, to detect deleted files.

use serde::{Deserialize, Serialize};

use crate::feature::Span;
use crate::time::{HOUR, Millis};

const MAX_BUCKETS: usize = 256;

/// Sorted and disjoint.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) struct FileCounts(Vec<Bucket>);

/// The files of the hours in `start..end`.
#[derive(Clone, Copy, Deserialize, Serialize)]
struct Bucket {
    start: Millis,
    end: Millis,
    count: u64,
}

impl FileCounts {
    pub fn add_files(&mut self, file_hours: impl Iterator<Item = Millis>) {
        for hour in file_hours {
            let index = self.0.partition_point(|bucket| bucket.end <= hour);
            match self.0.get_mut(index).filter(|bucket| bucket.start <= hour) {
                Some(bucket) => bucket.count = bucket.count.saturating_add(1),
                None => self.0.insert(index, Bucket { start: hour, end: hour + HOUR, count: 1 }),
            }
        }
        while self.0.len() > MAX_BUCKETS {
            self.merge_narrowest_pair();
        }
    }

    /// Width is relative to age, so that a deleted file costs a small fraction of the range that follows it.
    fn merge_narrowest_pair(&mut self) {
        let latest_end = self.0.last().map_or(0.0, |bucket| bucket.end as f64);
        let get_relative_width = |index: &usize| {
            let (start, end) = (self.0[index - 1].start as f64, self.0[*index].end as f64);
            (end - start) / (latest_end - start)
        };
        let narrowest =
            (1..self.0.len()).min_by(|left, right| get_relative_width(left).total_cmp(&get_relative_width(right)));
        if let Some(index) = narrowest {
            let (removed, merged) = (self.0.remove(index), &mut self.0[index - 1]);
            (merged.end, merged.count) = (removed.end, merged.count.saturating_add(removed.count));
        }
    }

    /// The latest part of `range` in which no file is missing. `file_hours` has the hour of each existing file.
    pub fn find_complete_range(&self, mut range: Span, mut file_hours: Vec<Millis>) -> Span {
        file_hours.sort_unstable();
        let count_before = |time: Millis| file_hours.partition_point(|hour| *hour < time) as u64;
        let is_incomplete =
            |bucket: &&Bucket| count_before(bucket.end).checked_sub(count_before(bucket.start)) != Some(bucket.count);
        for bucket in self.0.iter().rev().filter(is_incomplete) {
            if bucket.end <= range.newest {
                return Span { oldest: range.oldest.max(bucket.end), ..range };
            }
            range.newest = range.newest.min(bucket.start.saturating_sub(1));
        }
        range
    }
}
