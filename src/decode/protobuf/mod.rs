//! Protobuf, read by a plan that is compiled once for each message. It skips what no path wants, and borrows text
//! from the record.

mod compile;
mod read;
mod schema;
mod wire;

use std::sync::Arc;

pub use schema::{message_at, message_named, parse_descriptors, parse_file};
use wire::{Scalar, Wire};

use super::Want;
use super::paths::Each;

#[derive(Debug, Default)]
pub(super) struct Message {
    /// By slot, the text of what a field that is not written stands for.
    defaults: Vec<(usize, String)>,
    /// Each goes over all the bytes. There is one, unless a field is wanted in several ways.
    passes: Vec<Vec<Field>>,
    /// The slot for a `Timestamp` as a whole.
    time: Option<usize>,
}

/// A file's messages, each with those declared within it.
#[derive(Debug)]
pub(super) struct Messages(Vec<(Message, Messages)>);

#[derive(Debug)]
struct Field {
    number: u32,
    /// What is wanted of the other fields of its `oneof`.
    replaces: Vec<Want>,
    reading: Option<Reading>,
}

#[derive(Debug)]
enum Reading {
    Scalar(Wire, Scalar, usize),
    /// Text or bytes that paths go on into.
    Content(Scalar, Box<Want>),
    Message(Wire, Box<Message>),
    /// Elements of this wire type, packed or not.
    List(Wire, Arc<Each>, Option<Box<Reading>>),
    Map(Box<Map>),
}

#[derive(Debug)]
struct Map {
    key: (Wire, Scalar),
    value: Wire,
    wanted: Vec<(Box<str>, Want, Option<Reading>)>,
}
