//! Where a field's value comes from.

use crate::config::{Origin, RecordPath, suggestion};

const MOST_PARTS: usize = 32;

pub(super) fn origin(value: &toml::Value) -> Result<Origin, String> {
    const FORMS: &str = "write a path such as \"extra.price\", a list of paths, { join = [...] } or { text = \"...\" }";
    let each = |values: &[toml::Value]| match values {
        [] => Err(format!("the list is empty: {FORMS}")),
        _ => values.iter().map(origin).collect(),
    };
    match value {
        toml::Value::String(path) => origin_of_path(path),
        toml::Value::Array(options) => each(options).map(Origin::First),
        toml::Value::Table(table) if table.len() == 1 => match (table.get("join"), table.get("text")) {
            (Some(toml::Value::Array(parts)), _) => each(parts).map(Origin::Join),
            (_, Some(toml::Value::String(text))) => Ok(Origin::Text(text.clone())),
            _ => Err(format!("`{value}` is not a path: {FORMS}")),
        },
        _ => Err(format!("`{value}` is not a path: {FORMS}")),
    }
}

pub(super) fn list_path(path: &str) -> Result<RecordPath, String> {
    match origin_of_path(path)? {
        Origin::Path(path) => Ok(path),
        _ => Err(format!("`{path}` is no list: name one in the record, or write \".\" if the record is one")),
    }
}

fn origin_of_path(path: &str) -> Result<Origin, String> {
    let within = |path: &str, from_batch| Origin::Path(RecordPath { path: path.to_owned(), from_batch });
    Ok(match path.split_once('.').unwrap_or((path, "")) {
        ("$kafka", "timestamp") => Origin::Timestamp,
        ("$kafka", "key") => Origin::Key,
        ("$kafka", "topic") => Origin::Topic,
        ("$header", name) if !name.is_empty() => Origin::Header(name.to_owned()),
        ("$kafka" | "$header" | "$headers", _) | ("$record", "") => {
            let known = ["$kafka.timestamp", "$kafka.key", "$kafka.topic", "$header.NAME", "$record.PATH"];
            return Err(format!("a record has no `{path}`: {}", suggestion(path, known)));
        }
        _ if path.is_empty() => return Err("the path is empty: name a field of the record".into()),
        _ if path.split('.').count() > MOST_PARTS => return Err(format!("a path has at most {MOST_PARTS} parts")),
        ("$record", rest) => within(rest, true),
        _ => within(path, false),
    })
}
