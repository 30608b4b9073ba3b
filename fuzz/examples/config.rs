//! The input goes on from a sound config, where it cannot set `listen`, whose name would be looked up.
#![no_main]

use std::path::Path;
use std::sync::Arc;

use freshet::ingest::Reader;
use freshet_fuzz::CONFIG;

libfuzzer_sys::fuzz_target!(|text: &str| {
    // It would name a file to read.
    if text.contains("descriptors") || text.contains('\\') {
        return;
    }
    match freshet::config::parse(&format!("{CONFIG}{text}"), Path::new("fuzz.toml"), &|name| Some(name.into())) {
        Ok(plan) => {
            let plan = Arc::new(plan);
            (0..plan.sources.len()).for_each(|source| drop(Reader::new(&plan, source)));
        }
        Err(error) => assert!(error.to_string().starts_with("fuzz.toml")),
    }
});
