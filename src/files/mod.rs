//! Files, on a disk or in an object store: where they are, how they become events, and how rows are written.

mod archive;
mod crew;
mod events;
mod exclude;
mod faults;
mod key_list;
mod place;
pub mod read;
mod text_usage;
pub mod write;

pub use crew::{Crew, threads_or_cores};
pub use events::{Events, Inputs, Intake};
pub use exclude::Excluded;
pub use faults::{Faults, Position};
pub use place::{Draft, Opened, Place, Stored, read_ahead};
pub use text_usage::collect_field_usage;
