//! What features mean, checked against the oracle from an event's fields to the stored row. It needs no server.

#[path = "../oracle/mod.rs"]
mod oracle;

mod by_hand;
mod examples;
mod hot;
mod large;
mod mistakes;
mod offline;
mod random;
mod rates;
mod rig;
mod windows;
