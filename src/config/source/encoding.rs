//! A source's format, and the Protobuf descriptors that it may need.

use std::path::Path;

use prost_reflect::DescriptorPool;
use schemars::JsonSchema;
use serde::Deserialize;

use super::SourceTable;
use crate::config::problem::{Checked, Problem, parsed, require};
use crate::config::{Descriptors, Format};
use crate::decode::protobuf::{message_named, parse_descriptors};

#[derive(Clone, Copy, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum FormatName {
    Registry,
    Json,
    Protobuf,
}

impl SourceTable {
    pub(super) fn encoding(&self, folder: &Path) -> Checked<(Format, Option<Descriptors>)> {
        let format = match (self.format.as_ref().map(|name| (*name.get_ref(), name)), &self.message) {
            (Some((FormatName::Protobuf, _)), Some(message)) => Format::Protobuf { message: message.to_string() },
            (Some((FormatName::Protobuf, place)), None) => {
                return Err(Problem::at(place, "bare Protobuf needs `message`: name it, as in \"shop.Event\""));
            }
            (_, Some(message)) => {
                return Err(Problem::at(message, "`message` is for format = \"protobuf\": set that, or remove it"));
            }
            (Some((FormatName::Json, _)), None) => Format::Json,
            (Some((FormatName::Registry, _)) | None, None) => Format::Registry,
        };
        let messages: Vec<_> = self.message.iter().chain(self.embedded.values()).collect();
        let Some(given) = &self.descriptors else {
            let remedy = "add `descriptors`, written by protoc --include_imports --descriptor_set_out";
            let needs_them = messages.first().copied().or(self.version_header.as_ref());
            return needs_them.map_or(Ok((format, None)), |place| {
                Err(Problem::at(place, format!("`{place}` needs Protobuf descriptors: {remedy}")))
            });
        };
        require(!messages.is_empty(), given, || "nothing uses `descriptors`: add `message` or `embedded`".into())?;
        let path = folder.join(given.get_ref());
        let has_messages = |pool: &DescriptorPool, file: &Path| {
            let find = |name: &str| message_named(pool, name).map_err(|why| format!("in {}, {why}", file.display()));
            messages.iter().try_for_each(|name| parsed(name, find).map(drop))
        };
        let Some(header) = &self.version_header else {
            require(!path.is_dir(), given, || {
                "`descriptors` is a folder: add `version_header`, or name a file".into()
            })?;
            let pool = parsed(given, |_| load(&path))?;
            has_messages(&pool, &path)?;
            return Ok((format, Some(Descriptors::File(pool))));
        };
        require(format != Format::Registry, header, || {
            "the registry knows each record's version: remove `version_header`, or set `format`".into()
        })?;
        let entries = path.read_dir().map_err(|error| {
            Problem::at(given, format!("cannot list {} ({error}): name the folder of VERSION.pb files", path.display()))
        })?;
        let files = entries.flatten().map(|entry| entry.path()).filter(|file| file.extension() == Some("pb".as_ref()));
        let verdicts = files.map(|file| Ok(has_messages(&parsed(given, |_| load(&file))?, &file)));
        // An old version may lack a message that later ones have.
        let verdict = verdicts.collect::<Checked<Vec<_>>>()?.into_iter().reduce(Result::or);
        verdict.ok_or_else(|| Problem::at(given, format!("{} has no VERSION.pb file: add one", path.display())))??;
        Ok((format, Some(Descriptors::Versions { header: header.to_string(), folder: path })))
    }
}

fn load(path: &Path) -> Result<DescriptorPool, String> {
    let bytes = std::fs::read(path).map_err(|error| format!("{error}: name it relative to the config file"));
    bytes.and_then(|bytes| parse_descriptors(&bytes)).map_err(|why| format!("cannot read {}: {why}", path.display()))
}
