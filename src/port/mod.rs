//! What the loops need of the world. Every call is for a batch, and none blocks or is async.

mod kafka;
mod store;

use std::sync::Arc;

pub use kafka::*;
pub use store::*;

use crate::decode::{Decoder, SchemaId};

/// The schema registry, with each schema compiled for a source's paths.
pub trait Schemas {
    /// Starts fetching a schema that it lacks.
    fn decoder(&mut self, source: usize, id: &SchemaId) -> Lookup;

    /// Whether some lookup is pending for want of an answer, and not just until "not found" is believed.
    fn lacks_answers(&self) -> bool {
        true
    }
}

#[derive(Clone, Debug)]
pub enum Lookup {
    Ready(Arc<Decoder>),
    /// Not yet answered, or the registry is failing. Ask again later.
    Pending,
    /// The registry itself keeps saying that it has no such schema.
    Unknown,
    /// The schema is there, but cannot be used, for this reason.
    Unreadable(Arc<str>),
}
