//! The state of a deployed pipeline that is not in its config file. `docs/formats.md` has the encodings.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::definitions::{Definitions, Inputs};
use crate::time::Millis;

/// The number of earlier definitions that a rollback can return to.
const MAX_HISTORY_LENGTH: usize = 100;

#[derive(Clone, Debug, Default)]
pub struct StoredState {
    /// Identifies the pipeline to its sinks: the journal topic and the id of its cluster.
    pub pipeline_id: Option<String>,
    pub manifest: Option<Arc<Manifest>>,
    /// The erasures that apply to this pipeline, whether or not its journal has the requests.
    pub erasures: Arc<[Erasure]>,
}

/// What a pipeline stores about itself in shard 0 of its journal. The latest manifest is the current one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub shards: u32,
    /// The pipeline inherits the erasures that other pipelines requested before this time.
    pub created_at: Millis,
    /// Those of the running workers.
    pub definitions: Definitions,
    /// The inputs of the first manifest. They describe the blocks that carry no provenance.
    pub initial_inputs: Inputs,
    /// The digests of the definitions that have run, most recent last.
    pub history: Vec<String>,
    /// Every topic and pattern that the pipeline has read. It keeps the erasures that it inherited for any of them.
    pub topics: BTreeSet<String>,
}

impl Manifest {
    pub fn new(shards: u32, created_at: Millis, definitions: Definitions) -> Self {
        let (initial_inputs, (history, topics)) = (definitions.inputs.clone(), Default::default());
        Self { shards, created_at, definitions: definitions.clone(), initial_inputs, history, topics }
            .with_definitions(definitions)
    }

    /// Returns the manifest that makes `definitions` the running ones.
    pub fn with_definitions(&self, definitions: Definitions) -> Self {
        let digest = definitions.compute_digest();
        let mut history: Vec<_> = self.history.iter().filter(|earlier| **earlier != digest).cloned().collect();
        history.push(digest);
        history.drain(..history.len().saturating_sub(MAX_HISTORY_LENGTH));
        let subscriptions = definitions.inputs.sources.iter().flat_map(|source| &source.topics);
        let topics = self.topics.iter().chain(subscriptions).cloned().collect();
        Self { definitions, history, topics, initial_inputs: self.initial_inputs.clone(), ..*self }
    }

    pub fn has_run(&self, definitions: &Definitions) -> bool {
        self.history.contains(&definitions.compute_digest())
    }
}

/// One record of the erasures topic: no event of `keys` with a time up to `until` may count.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Erasure {
    /// The journal topic of the pipeline that was asked to erase the keys.
    pub journal: String,
    /// That pipeline's source topics.
    pub topics: Vec<String>,
    pub fields: Vec<String>,
    pub keys: Vec<String>,
    pub until: Millis,
}
