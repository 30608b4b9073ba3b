//! The source's end offsets, and the lookup by time that detects a rewritten partition.

use std::collections::BTreeMap;

use freshet::port::{Partition, Survey};
use freshet::time::Now;

use super::group::{Group, Log};
use crate::pipeline::SOURCE;

#[derive(Default)]
pub struct FakeSurveyor {
    /// By partition: the previous survey's time, and the first offset at that time.
    baselines: BTreeMap<usize, (i64, usize)>,
    resets: BTreeMap<Partition, i64>,
}

fn find_offset(log: &Log, time: i64) -> usize {
    log.first + log.records[log.first..].partition_point(|record| record.timestamp < Some(time))
}

impl FakeSurveyor {
    pub fn run_survey(&mut self, source: &Group, now: Now) -> Survey {
        for (number, log) in source.logs.iter().enumerate() {
            let baseline = self.baselines.insert(number, (now.wall, find_offset(log, now.wall)));
            if baseline.is_some_and(|(time, expected)| find_offset(log, time) < expected) {
                self.resets.insert(Partition { topic: SOURCE.into(), number: number as i32 }, now.steady);
            }
        }
        let ends = source.logs.iter().map(|log| Some(log.records.len() as i64)).collect();
        Survey { steady: now.steady, ends: [(SOURCE.into(), ends)].into(), resets: self.resets.clone() }
    }
}
