//! How far the sources have been read, from the marks of every ingest thread.

use std::collections::BTreeMap;

use crate::journal::Mark;
use crate::time::Millis;

#[derive(Default)]
pub(super) struct Progress {
    surveyed: Millis,
    /// By topic, then by partition.
    through: BTreeMap<String, Vec<Option<Millis>>>,
}

impl Progress {
    pub fn note(&mut self, mark: &Mark) {
        // The latest survey says which partitions there are.
        if mark.surveyed >= self.surveyed {
            self.surveyed = mark.surveyed;
            self.through.retain(|name, _| mark.topics.iter().any(|topic| topic.name == *name));
            for topic in &mark.topics {
                self.through.entry(topic.name.clone()).or_default().resize(topic.partitions, None);
            }
        }
        for topic in &mark.topics {
            let Some(partitions) = self.through.get_mut(&topic.name) else { continue };
            for partition in &topic.read {
                if let Some(through) = partitions.get_mut(*partition) {
                    *through = (*through).max(Some(mark.through));
                }
            }
        }
    }

    /// Unknown until every partition has been heard of.
    pub fn through(&self) -> Option<Millis> {
        self.through.values().flatten().copied().min().flatten()
    }
}
