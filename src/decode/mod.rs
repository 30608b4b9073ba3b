//! From a record's bytes to the values at the wanted paths, in Avro, Protobuf or JSON.

pub mod avro;
mod cells;
pub mod columns;
mod found;
mod frame;
mod json;
pub mod json_schema;
mod paths;
pub mod protobuf;
pub mod scalar;

pub use cells::{Constants, Header};
pub use found::Found;
pub use frame::{FRAME_HEADER, SchemaId, frame, unframe};
pub use paths::{List, Offers, Paths, RECORD, ScopeId, Size, Want};
use prost_reflect::{FileDescriptor, MessageDescriptor};

use crate::wire::{Input, Malformed};

pub const DEEPEST: u32 = 256;
/// In all the lists of a record that are read.
pub const MOST_ELEMENTS: usize = 50_000;

/// What wrote a record.
#[derive(Debug)]
pub enum Schema {
    Avro(Box<avro::Writer>),
    Json,
    Message(MessageDescriptor),
    /// Each record says which of its messages it is.
    ProtoFile(FileDescriptor),
}

impl Schema {
    /// `references` are the schemas that define the types which it names, each after those that it needs.
    pub fn avro(text: &str, references: &[&str]) -> Result<Self, String> {
        avro::Writer::parse(text, references).map(|writer| Self::Avro(writer.into()))
    }
}

/// One JSON record, which needs no plan.
pub fn read_json<'a>(want: &Want, text: &'a [u8], found: &mut Found<'a>) -> Result<(), Malformed> {
    found.start_record();
    json::read(want, text, found)
}

/// Reads the records of one schema.
#[derive(Debug)]
pub struct Decoder {
    plan: Plan,
    pub offers: Offers,
}

#[derive(Debug)]
enum Plan {
    Avro(avro::Plan),
    Json(Want),
    Message(protobuf::Message),
    ProtoFile(protobuf::Messages),
}

impl Decoder {
    pub fn compile(schema: &Schema, want: &Want) -> Result<Self, String> {
        let mut offers = Offers::default();
        let plan = match schema {
            Schema::Avro(writer) => Plan::Avro(avro::Plan::compile(writer, want, &mut offers)?),
            Schema::Json => {
                offers.anything(want);
                Plan::Json(want.clone())
            }
            Schema::Message(message) => Plan::Message(protobuf::Message::compile(message, want, &mut offers)),
            Schema::ProtoFile(file) => Plan::ProtoFile(protobuf::Messages::compile(file, want, &mut offers)),
        };
        Ok(Self { plan, offers })
    }

    /// `body` is all that follows the schema's id.
    #[inline(always)]
    pub fn decode<'a>(&self, body: &'a [u8], found: &mut Found<'a>) -> Result<(), Malformed> {
        self.decode_apart(None, body, found)
    }

    /// `indexes` is what follows the schema's id when that is in a header.
    #[inline(always)]
    pub fn decode_apart<'a>(
        &self,
        indexes: Option<&[u8]>,
        body: &'a [u8],
        found: &mut Found<'a>,
    ) -> Result<(), Malformed> {
        found.start_record();
        match &self.plan {
            Plan::Avro(plan) => plan.read(body, found),
            Plan::Json(want) => json::read(want, body, found),
            Plan::Message(message) => message.read(body, found),
            Plan::ProtoFile(messages) => messages.read(indexes.map(Input), Input(body), found),
        }
    }

    /// For Avro records that lie end to end. Returns the length of the first.
    pub fn decode_first<'a>(&self, records: &'a [u8], found: &mut Found<'a>) -> Result<usize, Malformed> {
        let Plan::Avro(plan) = &self.plan else { return self.decode(records, found).map(|()| records.len()) };
        found.start_record();
        Ok(records.len() - plan.read_first(records, found)?.0.len())
    }

    pub fn is_json(&self) -> bool {
        matches!(self.plan, Plan::Json(_))
    }
}
