//! Kafka, through librdkafka.

mod admin;
mod consumer;
mod context;
mod direct;
mod fetch;
mod journal;
mod offsets;
mod positions;
mod producer;
mod removal;
mod rewind;
mod rotation;
mod scan;
mod settings;
mod status;
mod token;
mod topics;

pub use admin::Admin;
pub use consumer::{GroupConsumer, Reads};
pub use context::Logging;
pub(crate) use context::logs_as_usual;
pub use fetch::wake_without_interrupting;
pub use journal::JournalReader;
pub use offsets::{Inspector, seed_offsets, survey};
pub use positions::Surveyor;
pub use producer::{JournalProducer, Stamps};
pub use removal::{GroupState, Remover};
pub use rotation::{Rotation, close_aside};
pub use scan::{Runs, Scan};
pub use settings::{Role, check_properties, client, looking, settings};
pub use status::{StatusReader, StatusWriter};
pub use topics::{Finding, TopicError};
