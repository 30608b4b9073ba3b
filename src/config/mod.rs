//! From a TOML file to a validated, immutable [`Plan`].

mod access;
pub mod definitions;
mod document;
mod feature;
mod kafka;
mod plan;
mod problem;
mod sampling;
mod scaling;
mod sink;
mod small_tables;
mod source;
mod spanned;
mod stored;
mod values;
mod view;

use std::path::Path;

pub use access::*;
use anyhow::Context;
pub use plan::*;
pub use problem::{ConfigError, suggestion};
pub use scaling::Monitor;
use schemars::generate::SchemaSettings;
pub use stored::{Erasure, Manifest, StoredState};
pub use view::identifier;

pub fn load(path: &Path) -> anyhow::Result<Plan> {
    let text = std::fs::read_to_string(path).with_context(|| {
        format!("cannot read the config {}: name a TOML file in UTF-8 with --config", path.display())
    })?;
    Ok(parse(&text, path, &|name| std::env::var(name).ok())?)
}

/// Keys, types and choices, in the draft that TOML editors read. [`parse`] checks far more.
pub fn schema() -> serde_json::Value {
    SchemaSettings::draft07().into_generator().into_root_schema_for::<document::Document>().to_value()
}

/// `path` names the file in errors and is what other files are relative to, and `environment` gives the values of `${VAR}`.
pub fn parse(text: &str, path: &Path, environment: &dyn Fn(&str) -> Option<String>) -> Result<Plan, ConfigError> {
    document::read(text, environment)
        .and_then(|document| document.into_plan(path.parent().unwrap_or(path)))
        .map_err(|problem| problem.locate(path, text))
}
