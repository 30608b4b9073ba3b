//! A shard reads the input as a record, and a sound record with the input as changes to its bytes.
#![no_main]

use std::sync::LazyLock;

use freshet::decode::Schema;
use freshet::journal::{Mark, MarkedTopic};
use freshet::shard::{Checkpoint, Clock, Counts, Options, Shard};
use freshet::time::HOUR;
use freshet_fuzz::{NOW, PLAN, Registry};

static SOUND: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let block = Registry::of(&Schema::Json).unwrap().read(br#"{"d": "x", "l": [1, 2.5]}"#).unwrap().remove(0);
    let topics = vec![MarkedTopic { name: "events".into(), partitions: 2, read: vec![0, 1] }];
    [&block[..], &Mark { through: NOW, surveyed: NOW, topics }.record()[1..]].concat()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut changed = SOUND.clone();
    for [high, low, byte] in bytes.as_chunks().0 {
        changed[usize::from(u16::from_be_bytes([*high, *low])) % SOUND.len()] = *byte;
    }
    let clock = |time| Clock { time, broker: time, steady: time - NOW, is_trusted: true };
    let mut shard = Shard::new(&PLAN, 0, Checkpoint::default(), Options::seeded(1));
    let claim = shard.take_claim_record().unwrap();
    for (record, offset) in [&claim[..], &SOUND, &changed, bytes].into_iter().zip(0..) {
        drop(shard.read(offset, NOW, record, clock(NOW), &mut [Counts::default()]));
    }
    for time in [NOW, NOW + 2 * HOUR] {
        shard.advance(clock(time));
        shard.seal();
        while shard.request(time - NOW).is_some() {}
    }
});
