//! From a schema's id to its decoder, by the registry or a folder of descriptors. One that fails is asked again, for ever.

mod client;
mod shelf;

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
pub use client::Client;
use moka::sync::Cache;
use schema_registry_converter::schema_registry_common::SchemaType;
pub use shelf::Shelf;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use crate::config::{Descriptors, Format, Plan};
use crate::decode::protobuf::{parse_descriptors, parse_file};
use crate::decode::{Decoder, Schema, SchemaId};
use crate::ingest::FieldMap;
use crate::port::{Lookup, Schemas};

/// A replica of the registry can lag behind the one that took the schema.
pub const BELIEVED_AFTER: Duration = Duration::from_secs(10);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(70);
const CALLS_AT_ONCE: usize = 8;
const MOST_SCHEMAS: u64 = 200_000;

/// A schema as the registry holds it.
pub struct Registered {
    pub id: u32,
    pub schema_type: SchemaType,
    pub text: String,
    /// Names and texts, each after those that it needs.
    pub references: Vec<(String, String)>,
}

impl Registered {
    pub fn parse(&self) -> Result<Schema, String> {
        let references = self.references.iter().map(|(name, text)| (name.as_str(), text.as_str()));
        match &self.schema_type {
            SchemaType::Avro => Schema::avro(&self.text, &references.map(|(_, text)| text).collect::<Vec<_>>()),
            SchemaType::Protobuf => parse_file(&self.text, &references.collect::<Vec<_>>()).map(Schema::ProtoFile),
            SchemaType::Json => Ok(Schema::Json),
            other => Err(format!("it is {other:?}, and only Avro, Protobuf and JSON are read")),
        }
    }

    pub fn compile(&self, fields: &FieldMap) -> Lookup {
        lookup_of(self.parse().and_then(|schema| fields.decoder(&schema)))
    }
}

/// What a schema's id stands for.
pub enum WriterSchema {
    Registered(Registered),
    /// A file of the folder `descriptors`.
    Descriptors(Vec<u8>),
}

impl WriterSchema {
    pub fn compile(&self, fields: &FieldMap) -> Lookup {
        match self {
            Self::Registered(registered) => registered.compile(fields),
            Self::Descriptors(bytes) => {
                lookup_of(parse_descriptors(bytes).and_then(|pool| fields.bare_decoder(Some(&pool))))
            }
        }
    }
}

fn lookup_of(decoder: Result<Decoder, String>) -> Lookup {
    decoder.map_or_else(|cause| Lookup::Unreadable(cause.into()), |decoder| Lookup::Ready(decoder.into()))
}

/// Asks once, and remembers nothing.
pub struct Finder {
    /// Only if a source needs it.
    pub client: Option<Client>,
    /// By source.
    pub fields: Vec<FieldMap>,
}

impl Finder {
    pub fn new(plan: &Plan) -> anyhow::Result<Self> {
        let is_needed = plan.sources.iter().any(|source| source.format == Format::Registry);
        let fields = (0..plan.sources.len()).map(|source| FieldMap::new(plan, source)).collect();
        Ok(Self { client: is_needed.then(|| Client::new(plan)).transpose()?, fields })
    }

    pub async fn find(&self, source: usize, id: &SchemaId) -> anyhow::Result<Lookup> {
        Ok(self.fetch(source, id).await?.map_or(Lookup::Unknown, |found| found.compile(&self.fields[source])))
    }

    pub async fn fetch(&self, source: usize, id: &SchemaId) -> anyhow::Result<Option<WriterSchema>> {
        match (&self.fields[source].source.descriptors, &self.client) {
            (Some(Descriptors::Versions { folder, .. }), _) => match std::fs::read(folder.join(id.to_string())) {
                Ok(bytes) => Ok(Some(WriterSchema::Descriptors(bytes))),
                Err(error) if error.kind() == ErrorKind::NotFound && folder.is_dir() => Ok(None),
                Err(error) => Err(error).with_context(|| format!("cannot read {id} in {}", folder.display())),
            },
            (_, Some(client)) => Ok(client.by_id(id).await?.map(WriterSchema::Registered)),
            (_, None) => Ok(None),
        }
    }
}

/// Shared by a worker's ingest threads.
#[derive(Clone)]
pub struct Registry(Arc<Shared>);

struct Shared {
    finder: Finder,
    runtime: Handle,
    decoders: Cache<(usize, SchemaId), Lookup>,
    calls: Semaphore,
    /// Each fetch that has had no answer, or last had an error, holds a clone.
    unanswered: Arc<()>,
}

impl Registry {
    pub fn new(plan: &Plan, runtime: Handle) -> anyhow::Result<Self> {
        let (decoders, calls) = (Cache::new(MOST_SCHEMAS), Semaphore::new(CALLS_AT_ONCE));
        Ok(Self(Arc::new(Shared { finder: Finder::new(plan)?, runtime, decoders, calls, unanswered: Arc::default() })))
    }
}

impl Schemas for Registry {
    fn decoder(&mut self, source: usize, id: &SchemaId) -> Lookup {
        let entry = self.0.decoders.entry((source, id.clone())).or_insert(Lookup::Pending);
        if entry.is_fresh() {
            self.0.runtime.spawn(fetch(Arc::clone(&self.0), source, id.clone()));
        }
        entry.into_value()
    }

    fn lacks_answers(&self) -> bool {
        Arc::strong_count(&self.0.unanswered) > 1
    }
}

async fn fetch(shared: Arc<Shared>, source: usize, id: SchemaId) {
    let (mut missing_since, mut pause) = (None, Duration::from_millis(100));
    let mut unanswered = Some(Arc::clone(&shared.unanswered));
    for attempt in 0_u64.. {
        let answer = {
            let _turn = shared.calls.acquire().await;
            shared.finder.find(source, &id).await
        };
        let was_unanswered =
            std::mem::replace(&mut unanswered, answer.is_err().then(|| Arc::clone(&shared.unanswered))).is_some();
        if was_unanswered && matches!(answer, Ok(Lookup::Unknown)) {
            tracing::warn!(%id, "no such schema is known: its records wait, and then become dead letters; check their producer");
        }
        // What a registry holds never changes, but a file may be half written.
        let may_change = |lookup: &Lookup| match lookup {
            Lookup::Unreadable(_) => matches!(id, SchemaId::Version(_)),
            other => !matches!(other, Lookup::Ready(_)),
        };
        let lookup = match answer {
            Ok(lookup) if may_change(&lookup) => match missing_since.get_or_insert_with(Instant::now).elapsed() {
                missing if missing >= FORGOTTEN_AFTER => return shared.decoders.invalidate(&(source, id)),
                missing if missing >= BELIEVED_AFTER => lookup,
                _ => Lookup::Pending,
            },
            Ok(lookup) => {
                tracing::info!(%id, readable = matches!(lookup, Lookup::Ready(_)), "fetched a schema");
                return shared.decoders.insert((source, id), lookup);
            }
            Err(error) => {
                metrics::counter!("freshet_registry_errors_total").increment(1);
                if attempt.is_multiple_of(15) {
                    tracing::warn!(%id, "records wait for their schema: {error:#}");
                }
                missing_since = None;
                Lookup::Pending
            }
        };
        let longest = Duration::from_secs(if matches!(lookup, Lookup::Pending) { 1 } else { 5 });
        shared.decoders.insert((source, id.clone()), lookup);
        pause = (pause * 2).min(longest);
        sleep(pause).await;
    }
}
