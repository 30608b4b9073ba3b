#![no_main]

use std::sync::LazyLock;

use bumpalo::Bump;
use freshet::decode::{Decoder, Found, Paths, RECORD, Schema};
use freshet_fuzz::Registry;

static REGISTRY: LazyLock<Registry> = LazyLock::new(|| Registry::of(&Schema::Json).unwrap());

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    REGISTRY.read(body);
    let Ok(tree) = serde_json::from_slice::<serde_json::Value>(body) else { return };
    let (mut paths, arena) = (Paths::default(), Bump::new());
    let slot = paths.slot(RECORD, "a");
    let (want, mut found) = (paths.want(&Default::default()), Found::new(paths.size(RECORD), &arena));
    Decoder::compile(&Schema::Json, &want).unwrap().decode(body, &mut found).unwrap();
    if let Some(text) = tree["a"].as_str() {
        assert_eq!(found.slots[slot].text(&arena).unwrap_or_default(), text.as_bytes());
    }
});
