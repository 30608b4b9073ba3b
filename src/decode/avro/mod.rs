//! Avro, read by a plan that is compiled once for each writer schema. It skips what no path wants, and borrows text
//! from the record.

mod compile;
mod essence;
mod leaf;
mod read;
mod schema;

use std::sync::Arc;

use leaf::Leaf;
pub(super) use leaf::{civil, date, decimal};
pub use schema::{Writer, allow_any_name};

use super::Want;
use super::paths::Each;

#[derive(Debug)]
pub(super) struct Plan {
    root: Steps,
    /// How to skip each named record, which may refer to itself.
    named: Vec<Steps>,
}

type Steps = Box<[Step]>;

/// A number is a slot to fill, unless the step skips.
#[derive(Debug)]
#[repr(u8)]
enum Step {
    SkipVarint,
    SkipBytes,
    SkipFixed(usize),
    SkipNamed(usize),
    /// Strings and longs are most of what events hold, so they do not go through [`Leaf`].
    String(usize),
    Long(usize),
    Read(usize, Box<Leaf>),
    Clear(Box<Want>),
    /// Follows paths into text or bytes, which it leaves for the next step.
    LookInto {
        want: Box<Want>,
        is_text: bool,
    },
    Element(Box<(Arc<Each>, Steps)>),
    /// Leaves the bytes for the next step to read again.
    Peek(Steps),
    Union(Box<[Steps]>),
    Array(Steps),
    Map(Box<MapSteps>),
}

#[derive(Debug)]
struct MapSteps {
    wanted: Box<[(Box<[u8]>, Steps)]>,
    others: Steps,
}
