#![no_main]

use std::sync::LazyLock;

use freshet::decode::Schema;
use freshet::decode::protobuf::parse_file;
use freshet_fuzz::{PROTO, Registry};

static REGISTRY: LazyLock<Registry> =
    LazyLock::new(|| Registry::of(&Schema::ProtoFile(parse_file(PROTO, &[]).unwrap())).unwrap());

libfuzzer_sys::fuzz_target!(|body: &[u8]| drop(REGISTRY.read(body)));
