//! What is read back from a store, a commit or the status topic, where anything may have written it.
#![no_main]

use freshet::journal::EncodedManifest;
use freshet::lag::report::{Point, Report, decode};
use freshet::port::Committed;
use freshet::shard::Checkpoint;
use freshet::sink::feast::value;
use freshet::sink::stamp;
use freshet::stage::SourceCommit;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = (stamp::parse(bytes), stamp::epoch_of(bytes), value::read(bytes), value::read_time(bytes));
    let _ = (decode::<Report>(bytes), decode::<Point>(bytes), freshet::value::split(bytes));
    let committed = Committed { offset: 0, metadata: String::from_utf8_lossy(bytes).into() };
    let _ = (Checkpoint::from_committed(&committed), SourceCommit::from_committed(&committed));
    let _ = EncodedManifest(bytes).decode();
});
