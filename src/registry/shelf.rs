//! Schemas for a command that can wait for each. Its calls block, so make them off the runtime's thread.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;

use super::{Finder, WriterSchema};
use crate::decode::SchemaId;
use crate::port::{Lookup, Schemas};

/// Garbage can name any number of schemas.
const MOST_SCHEMAS: usize = 10_000;
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(1);

pub struct Shelf {
    finder: Finder,
    runtime: Handle,
    known: HashMap<(usize, SchemaId), Shelved>,
    failure: Option<anyhow::Error>,
}

struct Shelved {
    schema: Option<WriterSchema>,
    lookup: Lookup,
    asked: Instant,
}

impl Shelf {
    pub fn new(finder: Finder, runtime: Handle) -> Self {
        Self { finder, runtime, known: HashMap::new(), failure: None }
    }

    pub fn schema(&mut self, source: usize, id: &SchemaId) -> anyhow::Result<Option<&WriterSchema>> {
        Ok(self.get(source, id)?.schema.as_ref())
    }

    /// Fails if a record was left waiting since the last call.
    pub fn check(&mut self) -> anyhow::Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }

    fn get(&mut self, source: usize, id: &SchemaId) -> anyhow::Result<&Shelved> {
        let key = (source, id.clone());
        let holds =
            |known: &Shelved| matches!(known.lookup, Lookup::Ready(_)) || known.asked.elapsed() < ASK_AGAIN_AFTER;
        if !self.known.get(&key).is_some_and(holds) {
            if self.known.len() >= MOST_SCHEMAS {
                self.known.clear();
            }
            let schema = self.runtime.block_on(self.finder.fetch(source, id))?;
            let lookup = schema.as_ref().map_or(Lookup::Unknown, |schema| schema.compile(&self.finder.fields[source]));
            self.known.insert(key.clone(), Shelved { schema, lookup, asked: Instant::now() });
        }
        Ok(&self.known[&key])
    }
}

impl Schemas for Shelf {
    fn decoder(&mut self, source: usize, id: &SchemaId) -> Lookup {
        self.get(source, id).map(|known| known.lookup.clone()).unwrap_or_else(|error| {
            self.failure = Some(error);
            Lookup::Pending
        })
    }
}
