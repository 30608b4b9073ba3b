//! Every field of a record, before any filter or check, as an archive's columns hold them.

use bumpalo::Bump;

use super::getter::Decoded;
use super::unpack::Unpacker;
use super::{Aside, FieldMap};
use crate::config::{CLIENT_TIME, EVENT_TYPE, Plan, TIME};
use crate::decode::SchemaId;
use crate::port::{Record, Schemas};
use crate::time::parse_time;
use crate::value::Value;

/// For one source. Its decoders must be those of [`FieldMap::whole`].
pub struct Mapper {
    fields: FieldMap,
    unpacker: Unpacker,
}

impl Mapper {
    pub fn new(plan: &Plan, source: usize) -> Self {
        let fields = FieldMap::whole(plan, source);
        Self { unpacker: Unpacker::new(source, &fields), fields }
    }

    pub fn schema_of(&self, record: &impl Record) -> Option<SchemaId> {
        self.unpacker.schema_of(record)
    }

    /// By field, with the type's alias applied and times in epoch ms. Of a batch, they are its first element's.
    /// `None` for a record with no bytes.
    pub fn map<'a>(
        &'a mut self,
        topic: &'a str,
        record: &'a impl Record,
        schemas: &mut impl Schemas,
        arena: &'a Bump,
    ) -> Result<Option<&'a [Value<'a>]>, Aside> {
        let (map, mut found) = (&self.fields, self.fields.blank(arena));
        self.unpacker.ask_again();
        if !self.unpacker.unpack(record, schemas, &mut found)? {
            return Ok(None);
        }
        let values = arena.alloc_slice_fill_copy(map.getters.len(), Value::None);
        if let Some(first) = map.batch.map_or(Some(&found), |batch| found.lists[batch.index].first()) {
            let decoded = Decoded { slots: first.slots, batch: found.slots, record, topic, arena };
            values.iter_mut().enumerate().for_each(|(field, value)| *value = map.get(field, &decoded));
        }
        let given = values[EVENT_TYPE].text(arena).and_then(|name| str::from_utf8(name).ok());
        if let Some(name) = given.and_then(|given| map.source.aliases.get(given)) {
            values[EVENT_TYPE] = Value::from_text(name.as_bytes());
        }
        for time in &mut values[TIME..=CLIENT_TIME] {
            *time = parse_time(*time, map.source.timezone.as_ref()).map_or(Value::None, Value::Int);
        }
        Ok(Some(values))
    }
}
