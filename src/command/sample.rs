//! The source topics' latest records, for `check` and `init` to look at.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;

use crate::config::{Plan, Side};
use crate::kafka::{Inspector, Scan, close_aside, looking};
use crate::port::{OwnedRecord, Partition, Record};

const RECORDS_PER_PARTITION: i64 = 50;
/// What has not come by then is left out.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Sample {
    pub topic: String,
    /// Each with its partition.
    pub records: Vec<(i32, OwnedRecord)>,
}

/// One for each source topic, also for an empty one.
pub(super) async fn latest(plan: &Arc<Plan>) -> anyhow::Result<Vec<Sample>> {
    let plan = Arc::clone(plan);
    let samples = tokio::task::spawn_blocking(move || {
        let inspector = Inspector::new(&plan)?;
        let topics = inspector.source_topics(&plan)?;
        let mut runs = inspector.held(&topics)?;
        runs.values_mut().for_each(|run| run.start = run.start.max(run.end - RECORDS_PER_PARTITION));
        let mut samples: Vec<_> = topics.into_iter().map(|topic| Sample { topic, records: Vec::new() }).collect();
        let (mut scan, began) = (Scan::new(&looking(&plan, Side::Source), runs)?, Instant::now());
        let mut keep = |partition: &Partition, records: &[_]| {
            for sample in samples.iter_mut().filter(|sample| *sample.topic == *partition.topic) {
                sample.records.extend(records.iter().map(|record| (partition.number, Record::to_owned(record))));
            }
            Ok(())
        };
        while scan.next(&mut keep)? && began.elapsed() < PATIENCE {}
        close_aside(inspector);
        anyhow::Ok(samples)
    });
    samples.await?.context("cannot read the source topics")
}
