//! What the writer and the reader of an archive's files agree on.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use schema_registry_converter::schema_registry_common::SchemaType;
use serde::{Deserialize, Serialize};

use crate::registry::{Registered, WriterSchema};

pub const VERSION: u32 = 1;
/// In a file's key-value metadata.
pub const VERSION_KEY: &str = "freshet.archive.version";
pub const CONTENTS_KEY: &str = "freshet.archive.contents";

pub const TOPIC: &str = "_topic";
pub const PARTITION: &str = "_partition";
pub const OFFSET: &str = "_offset";
pub const TIMESTAMP: &str = "_timestamp";
pub const STATUS: &str = "_status";
pub const KEY: &str = "_key";
pub const VALUE: &str = "_value";
pub const HEADERS: &str = "_headers";

/// What the status can be, besides the reason why a record could not be decoded.
pub const DECODED: &str = "decoded";
pub const WITHOUT_RAW: &str = "without_raw";
pub const TOMBSTONE: &str = "tombstone";

/// What a file says about itself.
#[derive(Deserialize, Serialize)]
pub struct Contents {
    /// From each field's name to its column's.
    pub columns: BTreeMap<String, String>,
    pub has_rows_without_raw: bool,
    pub schemas: Vec<StoredSchema>,
}

#[derive(Deserialize, Serialize)]
pub struct StoredSchema {
    /// As records name it. `None` for a source's one file of descriptors.
    pub id: Option<String>,
    pub topics: BTreeSet<String>,
    #[serde(rename = "type")]
    kind: Kind,
    /// Descriptors are in base64.
    text: String,
    /// Names and texts, each after those that it needs.
    references: Vec<(String, String)>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Avro,
    Protobuf,
    Json,
    Descriptors,
    Other(String),
}

impl StoredSchema {
    pub fn new(id: Option<String>, topics: BTreeSet<String>, schema: &WriterSchema) -> Self {
        let (kind, text, references) = match schema {
            WriterSchema::Descriptors(bytes) => (Kind::Descriptors, STANDARD.encode(bytes), Vec::new()),
            WriterSchema::Registered(Registered { schema_type, text, references, .. }) => {
                let kind = match schema_type {
                    SchemaType::Avro => Kind::Avro,
                    SchemaType::Protobuf => Kind::Protobuf,
                    SchemaType::Json => Kind::Json,
                    other => Kind::Other(format!("{other:?}")),
                };
                (kind, text.clone(), references.clone())
            }
        };
        Self { id, topics, kind, text, references }
    }

    pub fn schema(&self) -> Result<WriterSchema, base64::DecodeError> {
        let schema_type = match &self.kind {
            Kind::Descriptors => return STANDARD.decode(&self.text).map(WriterSchema::Descriptors),
            Kind::Avro => SchemaType::Avro,
            Kind::Protobuf => SchemaType::Protobuf,
            Kind::Json => SchemaType::Json,
            Kind::Other(name) => SchemaType::Other(name.clone()),
        };
        let (text, references) = (self.text.clone(), self.references.clone());
        Ok(WriterSchema::Registered(Registered { id: 0, schema_type, text, references }))
    }
}
