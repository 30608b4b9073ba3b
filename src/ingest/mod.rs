//! From a source record to its one [`Outcome`], with the kept events added to the journal's open blocks.

mod family;
mod fields;
mod getter;
mod letter;
mod mapper;
mod outcome;
mod reader;
mod route;
mod rows;
mod sample;
mod unpack;

pub use fields::FieldMap;
pub use letter::Letter;
pub use mapper::Mapper;
pub use outcome::{Outcome, Reason, Rejection, Tally};
pub use reader::{Aside, Reader};
pub use route::{Bounds, Destination, LONGEST_KEY, Router};
pub use rows::Rows;
pub use sample::Schedule;
pub use unpack::{LARGEST_RECORD, framed};
