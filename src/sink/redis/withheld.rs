//! Reads which of a view's columns the workers withhold.

use redis::{RedisResult, cmd};
use serde::de::DeserializeOwned;

use super::Connection;
use super::feast::{get_withheld_fields, withheld_key};
use super::plain::{WITHHELD_FIELDS, row_key};
use crate::config::Feast;
use crate::journal::WithheldColumns;

/// Returns the columns' names, and their causes and end times.
pub async fn read_withheld(
    connection: &mut Connection,
    prefix: &str,
    feast: Option<&Feast>,
    view: &str,
) -> RedisResult<(Vec<String>, Vec<WithheldColumns>)> {
    let (mut key, mut fields) = (Vec::new(), WITHHELD_FIELDS.map(String::from));
    match feast {
        Some(feast) => (key, fields) = (withheld_key(prefix, &feast.project).into(), get_withheld_fields(view)),
        None => row_key(&mut key, prefix, view, None),
    }
    let (names, details) = connection.query(cmd("HMGET").arg(key).arg(&fields)).await?;
    Ok((parse_list(names), parse_list(details)))
}

fn parse_list<T: DeserializeOwned>(json: Option<Vec<u8>>) -> Vec<T> {
    json.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
}
