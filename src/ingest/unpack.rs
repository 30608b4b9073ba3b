//! Finds the decoder for each record, and runs it.

use std::sync::Arc;

use hashbrown::HashMap;

use super::{Aside, FieldMap, Reason};
use crate::config::{Descriptors, Format};
use crate::decode::{Decoder, FRAME_HEADER, Found, SchemaId, unframe};
use crate::port::{Lookup, Record, Schemas};
use crate::wire::Malformed;

pub const LARGEST_RECORD: usize = 16 << 20;
/// Decoders that a thread keeps at hand. Past that it starts over from the shared cache.
const MOST_DECODERS: usize = 256;

pub(super) struct Unpacker {
    source: usize,
    naming: Naming,
    decoders: HashMap<SchemaId, Arc<Decoder>>,
    /// The schema that the record before named: a topic's records mostly have the same.
    last: Option<(SchemaId, Lookup)>,
}

/// How a record names its schema.
enum Naming {
    Frame,
    Header(String),
    /// It has no need to.
    Fixed(Result<Arc<Decoder>, String>),
}

impl Unpacker {
    pub fn new(source: usize, fields: &FieldMap) -> Self {
        let naming = match (&fields.source.format, &fields.source.descriptors) {
            (Format::Registry, _) => Naming::Frame,
            (_, Some(Descriptors::Versions { header, .. })) => Naming::Header(header.clone()),
            _ => Naming::Fixed(fields.bare_decoder(None).map(Arc::new)),
        };
        Self { source, naming, decoders: HashMap::new(), last: None }
    }

    /// A schema that was lacking may have come since.
    pub fn ask_again(&mut self) {
        self.last.take_if(|(_, lookup)| !matches!(lookup, Lookup::Ready(_)));
    }

    /// `None` if the record names none, or has no need to.
    pub fn schema_of(&self, record: &impl Record) -> Option<SchemaId> {
        match &self.naming {
            Naming::Frame => framed(record).map(|(id, ..)| id),
            Naming::Header(name) => record.header(name).and_then(SchemaId::from_version),
            Naming::Fixed(_) => None,
        }
    }

    /// Says whether the record has any bytes.
    #[inline(always)]
    pub fn unpack<'a>(
        &mut self,
        record: &'a impl Record,
        schemas: &mut impl Schemas,
        found: &mut Found<'a>,
    ) -> Result<bool, Aside> {
        let bytes = record.value().unwrap_or_default();
        // Headers are dear to look at, and a record that the last frame's schema reads whole has none that matter.
        if let (Some((SchemaId::Number(known), Lookup::Ready(decoder))), Some((id, body))) =
            (&self.last, unframe(bytes))
            && id == *known
            && bytes.len() <= LARGEST_RECORD
            && decoder.decode(body, found).is_ok()
        {
            return Ok(true);
        }
        self.unpack_any(record, bytes, schemas, found)
    }

    #[inline(never)]
    fn unpack_any<'a>(
        &mut self,
        record: &'a impl Record,
        bytes: &'a [u8],
        schemas: &mut impl Schemas,
        found: &mut Found<'a>,
    ) -> Result<bool, Aside> {
        if bytes.is_empty() {
            return Ok(false);
        } else if bytes.len() > LARGEST_RECORD {
            return Err(rejected(Reason::TooLarge, format!("it has {} bytes, over {LARGEST_RECORD}", bytes.len())));
        }
        let (id, indexes, body) = match &self.naming {
            Naming::Fixed(decoder) => {
                let decoder = decoder.as_ref().map_err(|cause| rejected(Reason::UnreadableSchema, cause))?;
                return decoder.decode(bytes, found).map(|()| true).map_err(|fault| unfit(fault, decoder, None, bytes));
            }
            Naming::Header(name) => {
                (record.header(name).and_then(SchemaId::from_version).ok_or_else(|| no_version(name))?, None, bytes)
            }
            Naming::Frame => framed(record).ok_or_else(|| not_framed(bytes))?,
        };
        let (id, lookup) = match &mut self.last {
            Some(last) if last.0 == id => last,
            other => {
                let lookup = look_up(&mut self.decoders, schemas, self.source, &id);
                other.insert((id, lookup))
            }
        };
        let Lookup::Ready(decoder) = lookup else { return Err(without_decoder(id, lookup)) };
        decoder.decode_apart(indexes, body, found).map(|()| true).map_err(|fault| unfit(fault, decoder, Some(id), body))
    }
}

/// A record's schema id, what follows that if it is in a header, and the body.
type Framed<'r> = (SchemaId, Option<&'r [u8]>, &'r [u8]);

pub fn framed(record: &impl Record) -> Option<Framed<'_>> {
    let bytes = record.value()?;
    match record.header(FRAME_HEADER) {
        Some(header) => SchemaId::from_header(header).map(|(id, indexes)| (id, Some(indexes), bytes)),
        None => unframe(bytes).map(|(id, body)| (SchemaId::Number(id), None, body)),
    }
}

fn look_up(
    at_hand: &mut HashMap<SchemaId, Arc<Decoder>>,
    schemas: &mut impl Schemas,
    source: usize,
    id: &SchemaId,
) -> Lookup {
    if let Some(decoder) = at_hand.get(id) {
        return Lookup::Ready(Arc::clone(decoder));
    }
    let lookup = schemas.decoder(source, id);
    if let Lookup::Ready(decoder) = &lookup {
        if at_hand.len() >= MOST_DECODERS {
            at_hand.clear();
        }
        at_hand.insert(id.clone(), Arc::clone(decoder));
    }
    lookup
}

fn rejected(reason: Reason, detail: impl Into<String>) -> Aside {
    Aside::Rejected(reason.because(detail))
}

#[cold]
fn not_framed(bytes: &[u8]) -> Aside {
    let remedy = match bytes {
        [b'{' | b'[', ..] => "for plain JSON, set format = \"json\"",
        _ => "check the producer's serializer",
    };
    rejected(Reason::NotFramed, format!("neither its first bytes nor a header give a schema id: {remedy}"))
}

#[cold]
fn no_version(header: &str) -> Aside {
    rejected(Reason::NotFramed, format!("it has no header `{header}` that can name a file: check `version_header`"))
}

#[cold]
fn without_decoder(id: &SchemaId, lookup: &Lookup) -> Aside {
    match (lookup, id) {
        (Lookup::Unknown, SchemaId::Version(_)) => {
            rejected(Reason::UnknownSchema, format!("the folder `descriptors` has no {id}: add it"))
        }
        (Lookup::Unknown, _) => rejected(
            Reason::UnknownSchema,
            format!("the registry has no schema {id}: check that the producer uses the same registry"),
        ),
        (Lookup::Unreadable(cause), _) => {
            rejected(Reason::UnreadableSchema, format!("schema {id} cannot be used: {cause:.500}"))
        }
        (Lookup::Pending | Lookup::Ready(_), _) => Aside::Waiting,
    }
}

#[cold]
fn unfit(fault: Malformed, decoder: &Decoder, id: Option<&SchemaId>, body: &[u8]) -> Aside {
    if fault.is_limit() {
        return rejected(Reason::TooLarge, fault.to_string());
    }
    // The library's parser can say where the text goes wrong.
    let syntax = decoder.is_json().then(|| serde_json::from_slice::<serde::de::IgnoredAny>(body).err()).flatten();
    let detail = match (syntax, id) {
        (_, None) if unframe(body).is_some() => {
            "it starts as a registry's frame does: set format = \"registry\"".into()
        }
        (Some(syntax), _) => format!("it is not JSON: {syntax}"),
        (None, Some(id)) => format!("the bytes do not fit schema {id}: {fault}"),
        (None, None) => format!("the bytes do not fit the source's format: {fault}"),
    };
    rejected(Reason::Malformed, detail)
}
