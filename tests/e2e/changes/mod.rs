//! Changing definitions, `forget` and `verify`, with a sink of each kind.

mod consent;
mod definitions;
mod forget;
mod verify;

use anyhow::ensure;
use serde_json::{Value, json};

use crate::{
    sinks::feast,
    support::{eventually, pipeline::Pipeline, worker::Ended},
};

fn with_every_sink(mut pipeline: Pipeline) -> Pipeline {
    pipeline.config["shards"] = json!(3);
    pipeline.config["sink"] = json!([pipeline.store.sink(), feast::sink(&pipeline), { "type": "kafka" }]);
    pipeline
}

/// Runs a command as if the config had only this one of its sinks.
fn command_on(pipeline: &mut Pipeline, sink: usize, words: &[&str]) -> Ended {
    let only = json!([pipeline.config["sink"][sink]]);
    let all = std::mem::replace(&mut pipeline.config["sink"], only);
    let ended = pipeline.command(words);
    pipeline.config["sink"] = all;
    ended
}

#[track_caller]
fn expect_in_every_sink(pipeline: &mut Pipeline, view: &str, key: &str, row: Value) {
    for sink in 0..3 {
        eventually(|| {
            let found: Value = serde_json::from_str(&command_on(pipeline, sink, &["get", "--json", view, key]).stdout)?;
            ensure!(found == row, "sink {sink} has {found} for {key}");
            Ok(())
        });
    }
}
