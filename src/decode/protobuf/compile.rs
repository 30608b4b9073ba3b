//! From a message's descriptor and the wanted paths to the plan that reads it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bumpalo::Bump;
use prost_reflect::{FieldDescriptor, FileDescriptor, Kind, MessageDescriptor};

use super::wire::{Raw, Scalar, Wire};
use super::{Field, Map, Message, Messages, Reading};
use crate::decode::{Offers, Want};
use crate::value::Value;

/// The files whose messages stand for what they hold, as they do in JSON.
const TRANSPARENT: [&str; 2] = ["google/protobuf/wrappers.proto", "google/protobuf/struct.proto"];

impl Messages {
    pub fn compile(file: &FileDescriptor, want: &Want, offers: &mut Offers) -> Self {
        Self::of(file.messages().collect(), want, offers)
    }

    fn of(messages: Vec<MessageDescriptor>, want: &Want, offers: &mut Offers) -> Self {
        let compile = |message: &MessageDescriptor| {
            (Message::compile(message, want, offers), Self::of(message.child_messages().collect(), want, offers))
        };
        Self(messages.iter().map(compile).collect())
    }
}

impl Message {
    pub fn compile(descriptor: &MessageDescriptor, want: &Want, offers: &mut Offers) -> Self {
        let mut message = Self::default();
        if TRANSPARENT.contains(&descriptor.parent_file().name()) && (want.slot.is_some() || want.goes_on()) {
            message.add(descriptor, &|_| Some(want), offers);
        }
        message.add(descriptor, &|field| want.key(field.name()), offers);
        if descriptor.full_name() == "google.protobuf.Timestamp" {
            offers.scalar(want);
            message.time = want.slot;
        }
        message
    }

    fn add<'w>(
        &mut self,
        descriptor: &MessageDescriptor,
        want_of: &dyn Fn(&FieldDescriptor) -> Option<&'w Want>,
        offers: &mut Offers,
    ) {
        let (mut fields, mut dotted_keys) = (Vec::new(), Vec::new());
        for field in descriptor.fields() {
            let rivals = field.containing_oneof().into_iter().flat_map(|oneof| oneof.fields().collect::<Vec<_>>());
            let replaces = rivals.filter(|rival| *rival != field).filter_map(|rival| want_of(&rival).cloned());
            let mut planned = Field { number: field.number(), replaces: replaces.collect(), reading: None };
            match (want_of(&field), field.kind()) {
                (None, _) => {}
                (_, Kind::Enum(choices)) if choices.full_name() == "google.protobuf.NullValue" => {}
                (Some(want), Kind::Message(entry)) if field.is_map() => {
                    let [plain, dotted] = want.passes().map(|keys| map(&entry, &keys, offers));
                    planned.reading = plain;
                    dotted_keys.extend(dotted.map(|map| Field { replaces: Vec::new(), reading: Some(map), ..planned }));
                }
                (Some(want), _) if field.is_list() => {
                    planned.reading = want.each.as_ref().map(|each| {
                        offers.list(each);
                        let element = single(&field, &each.element, offers).map(Box::new);
                        Reading::List(form(&field).0, Arc::clone(each), element)
                    });
                }
                (Some(want), _) => {
                    planned.reading = single(&field, want, offers);
                    self.defaults.extend(want.slot.zip(default_text(&field)));
                }
            }
            if planned.reading.is_some() || !planned.replaces.is_empty() {
                fields.push(planned);
            }
        }
        self.passes.extend([fields, dotted_keys].into_iter().filter(|pass| !pass.is_empty()));
    }
}

/// For one value of the field.
fn single(field: &FieldDescriptor, want: &Want, offers: &mut Offers) -> Option<Reading> {
    Some(match form(field) {
        (wire, Err(message)) => Reading::Message(wire, Message::compile(&message, want, offers).into()),
        (Wire::Sized, Ok(scalar)) if want.goes_on() => {
            offers.anything(want);
            Reading::Content(scalar, want.clone().into())
        }
        (wire, Ok(scalar)) => {
            offers.scalar(want);
            Reading::Scalar(wire, scalar, want.slot?)
        }
    })
}

fn map(entry: &MessageDescriptor, keys: &[(&str, &Want)], offers: &mut Offers) -> Option<Reading> {
    let ((wire, key), value) = (form(&entry.get_field(1)?), entry.get_field(2).filter(|_| !keys.is_empty())?);
    let wanted = keys.iter().map(|(key, want)| ((*key).into(), (*want).clone(), single(&value, want, offers)));
    Some(Reading::Map(Map { key: (wire, key.ok()?), value: form(&value).0, wanted: wanted.collect() }.into()))
}

/// How a value is written, and the scalar that it is or else the message.
fn form(field: &FieldDescriptor) -> (Wire, Result<Scalar, MessageDescriptor>) {
    let (wire, scalar) = match field.kind() {
        Kind::Message(message) => return (if field.is_group() { Wire::Group } else { Wire::Sized }, Err(message)),
        Kind::Double => (Wire::Fixed64, Scalar::Double),
        Kind::Float => (Wire::Fixed32, Scalar::Float),
        Kind::Int32 => (Wire::Varint, Scalar::Int32),
        Kind::Int64 => (Wire::Varint, Scalar::Int64),
        Kind::Uint32 => (Wire::Varint, Scalar::Uint32),
        Kind::Uint64 => (Wire::Varint, Scalar::Uint64),
        Kind::Sint32 => (Wire::Varint, Scalar::Zigzag32),
        Kind::Sint64 => (Wire::Varint, Scalar::Zigzag64),
        Kind::Fixed32 => (Wire::Fixed32, Scalar::Uint32),
        Kind::Fixed64 => (Wire::Fixed64, Scalar::Uint64),
        Kind::Sfixed32 => (Wire::Fixed32, Scalar::Int32),
        Kind::Sfixed64 => (Wire::Fixed64, Scalar::Int64),
        Kind::Bool => (Wire::Varint, Scalar::Bool),
        Kind::String => (Wire::Sized, Scalar::String),
        Kind::Bytes => (Wire::Sized, Scalar::Bytes),
        Kind::Enum(choices) => {
            // Of several names for a number, the first is its own.
            let names = choices.enum_descriptor_proto().value.iter().rev();
            let names: BTreeMap<_, _> = names.map(|choice| (choice.number(), choice.name().to_owned())).collect();
            (Wire::Varint, Scalar::Enum(names.into_iter().collect()))
        }
    };
    (wire, Ok(scalar))
}

/// Zero where a writer leaves zeros out, and otherwise only a default that the schema states.
fn default_text(field: &FieldDescriptor) -> Option<String> {
    let (arena, (wire, scalar)) = (Bump::new(), form(field));
    let value = match (&field.field_descriptor_proto().default_value, scalar.ok()?) {
        (None, scalar) if !field.supports_presence() => scalar.value(Raw::zero(wire), &arena).ok()?,
        (Some(text), Scalar::Float | Scalar::Double) => Value::from_float(text.parse().ok()?),
        (Some(text), _) if field.containing_oneof().is_none() => Value::from_text(text.as_bytes()),
        _ => Value::None,
    };
    String::from_utf8(value.text(&arena)?.into()).ok()
}
