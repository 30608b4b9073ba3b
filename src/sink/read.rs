//! Reading rows back from a sink.

use std::collections::{HashMap, HashSet};

use anyhow::Context;
use serde_json::Value as Json;

use super::feast::{Layout, value};
use super::kafka::{RowDecoder, last_records};
use super::redis::{Connection, literally, read_withheld, row_key};
use super::stamp;
use crate::config::{Feast, Plan, Redis, Target, Topics};
use crate::feature::{Cell, CellType, Cells, NO_ROW, Plain, View};
use crate::journal::{WithheldColumns, shard_of};
use crate::port::StoredRow;

type Hash = HashMap<Vec<u8>, Vec<u8>>;

pub struct RowReader<'p> {
    plan: &'p Plan,
    source: Source<'p>,
}

enum Source<'p> {
    /// With Feast's settings, if the layout is that one.
    Hashes(Box<Connection>, &'p Redis, Option<&'p Feast>),
    Topics(&'p Topics, RowDecoder),
}

/// What a sink has for a key.
pub enum Held {
    Row(StoredRow),
    Nothing,
    /// The sink cannot hold this key, or a row of this size.
    Unfit,
}

fn unreadable(redis: &Redis) -> String {
    format!("cannot read Redis at {}: check the sink's `url`", redis.urls[0])
}

impl<'p> RowReader<'p> {
    pub async fn open(plan: &'p Plan, target: &'p Target) -> anyhow::Result<Self> {
        let (redis, feast) = match target {
            Target::Redis(redis) => (redis, None),
            Target::Feast(redis, feast) => (redis, Some(feast)),
            Target::Kafka(topics) => return Ok(Self { plan, source: Source::Topics(topics, RowDecoder::default()) }),
        };
        let connection = Connection::open(redis).await.with_context(|| unreadable(redis))?;
        Ok(Self { plan, source: Source::Hashes(Box::new(connection), redis, feast) })
    }

    /// Every key that has a row. In Feast, also those that had one. A key may come twice.
    pub async fn keys(&mut self, view: &View) -> anyhow::Result<Vec<Vec<u8>>> {
        match &mut self.source {
            Source::Hashes(connection, redis, None) => {
                let stem = format!("{}:{}:", redis.prefix, view.name);
                let key = |name: &[u8]| name.strip_prefix(stem.as_bytes()).map(Vec::from);
                connection.find_hashes(&(literally(&stem) + "*"), key).await.with_context(|| unreadable(redis))
            }
            Source::Hashes(connection, redis, Some(feast)) => {
                let (layout, pattern) = (Layout::new(self.plan, view, feast), format!("*{}", feast.project));
                connection.find_hashes(&pattern, |name| layout.key.read(name)).await.with_context(|| unreadable(redis))
            }
            Source::Topics(topics, _) => {
                let (topic, mut keys) = (topics.of(view), Vec::new());
                for shard in 0..self.plan.shards {
                    keys.extend(
                        last_records(self.plan, (&topic, shard), |_, last| last.value.map(drop)).await?.into_keys(),
                    );
                }
                Ok(keys)
            }
        }
    }

    /// One for each of the keys, which are all of one shard.
    pub async fn rows(&mut self, view: &View, keys: &[Vec<u8>]) -> anyhow::Result<Vec<Held>> {
        let about = |key: &[u8]| format!("cannot read the row of {:?}", String::from_utf8_lossy(key));
        let (plan, mut rows) = (self.plan, Vec::with_capacity(keys.len()));
        match &mut self.source {
            Source::Hashes(connection, redis, feast) => {
                let layout = feast.map(|feast| Layout::new(plan, view, feast));
                let name = |key: &Vec<u8>| {
                    let mut name = Vec::new();
                    match &layout {
                        Some(layout) => layout.key.write(&mut name, key)?,
                        None => row_key(&mut name, &redis.prefix, &view.name, Some(key)),
                    }
                    Some(name)
                };
                for keys in keys.chunks(1_000) {
                    let names: Vec<_> = keys.iter().map(name).collect();
                    let hashes = connection.read_hashes(&Vec::from_iter(names.iter().flatten())).await;
                    let mut hashes = hashes.with_context(|| unreadable(redis))?.into_iter();
                    for (key, name) in keys.iter().zip(names) {
                        rows.push(match (name.and_then(|_| hashes.next()), &layout) {
                            (None, _) => Held::Unfit,
                            (Some(hash), None) => from_redis(view, &hash),
                            (Some(hash), Some(layout)) => {
                                from_feast(view, layout, &hash).with_context(|| about(key))?
                            }
                        });
                    }
                }
            }
            Source::Topics(topics, decoder) => {
                let Some(shard) = keys.first().map(|key| shard_of(key, plan.shards)) else { return Ok(rows) };
                let wanted: HashSet<_> = keys.iter().cloned().collect();
                let keep = move |key: &[u8], last| wanted.contains(key).then_some(last);
                let records = last_records(plan, (&topics.of(view), shard), keep).await?;
                for key in keys {
                    rows.push(match records.get(key).map(|last| (&last.stamp, &last.value)) {
                        Some((stamp, Some(value))) => {
                            from_kafka(view, stamp, &decoder.decode(plan, value).await.with_context(|| about(key))?)
                        }
                        Some((stamp, None)) if stamp::parse(stamp).is_some_and(|(_, digest)| digest != NO_ROW) => {
                            Held::Unfit
                        }
                        _ => Held::Nothing,
                    });
                }
            }
        }
        Ok(rows)
    }

    /// Whether the store shows that no worker writes the view there. Only our own layout does, by its empty row.
    pub async fn is_unserved(&mut self, view: &View) -> anyhow::Result<bool> {
        let Source::Hashes(connection, redis, None) = &mut self.source else { return Ok(false) };
        let mut name = Vec::new();
        row_key(&mut name, &redis.prefix, &view.name, None);
        Ok(!connection.query::<bool>(redis::cmd("EXISTS").arg(name)).await.with_context(|| unreadable(redis))?)
    }

    /// Returns the names of the withheld columns, and their causes and end times. A topic does not have them.
    pub async fn withheld(&mut self, view: &View) -> anyhow::Result<Option<(Vec<String>, Vec<WithheldColumns>)>> {
        let Source::Hashes(connection, redis, feast) = &mut self.source else { return Ok(None) };
        read_withheld(connection, &redis.prefix, *feast, &view.name).await.map(Some).with_context(|| unreadable(redis))
    }
}

/// Whole numbers have no point, and maps are sorted.
fn as_redis_has_it(value: &Json) -> Json {
    match (value, value.as_f64()) {
        (Json::Object(entries), _) => {
            let mut map: Json = entries.iter().map(|(name, value)| (name.as_str(), as_redis_has_it(value))).collect();
            map.sort_all_objects();
            map
        }
        (_, Some(number)) if value.is_f64() => serde_json::json!(Cells::default().datum(Cell::number(number))),
        _ => value.clone(),
    }
}

/// A field of a row in Redis.
pub fn from_text(text: &str, cell_type: CellType) -> Json {
    match cell_type {
        CellType::Plain(Plain::Text) => text.into(),
        _ => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
    }
}

fn strangers(view: &View, names: impl Iterator<Item = impl AsRef<str>>) -> Vec<String> {
    let is_strange = |name: &str| !name.starts_with('_') && view.cell_names().all(|own| own != name);
    names.filter(|name| is_strange(name.as_ref())).map(|name| name.as_ref().into()).collect()
}

fn from_redis(view: &View, hash: &Hash) -> Held {
    if hash.is_empty() {
        return Held::Nothing;
    }
    let text = |name: &str| hash.get(name.as_bytes()).map(|text| String::from_utf8_lossy(text));
    let value = |(name, cell_type)| text(name).map_or(Json::Null, |text| from_text(&text, cell_type));
    Held::Row(StoredRow {
        offset: text("_v").and_then(|text| stamp::offset(text.as_bytes())),
        as_of: text("_as_of").and_then(|time| time.parse().ok()),
        values: view.cell_names().zip(view.cell_types()).map(value).collect(),
        strangers: strangers(view, hash.keys().map(|name| String::from_utf8_lossy(name))),
    })
}

fn from_feast(view: &View, layout: &Layout, hash: &Hash) -> anyhow::Result<Held> {
    let has_row = |stamp: &&Vec<u8>| stamp::parse(stamp).is_some_and(|(_, digest)| digest != NO_ROW);
    let Some(stamp) = hash.get(layout.version_field.as_bytes()).filter(has_row) else { return Ok(Held::Nothing) };
    let values = layout.fields.iter().zip(view.cell_names()).map(|(field, name)| {
        let value = hash.get(field.as_slice()).map_or(Ok(Json::Null), |bytes| value::read(bytes));
        value
            .map(|value| as_redis_has_it(&value))
            .with_context(|| format!("something else has written `{name}` in Feast"))
    });
    Ok(Held::Row(StoredRow {
        offset: stamp::offset(stamp),
        as_of: hash.get(layout.time_field.as_bytes()).and_then(|time| value::read_time(time).ok()),
        values: values.collect::<anyhow::Result<_>>()?,
        strangers: Vec::new(),
    }))
}

fn from_kafka(view: &View, stamp: &[u8], row: &Json) -> Held {
    Held::Row(StoredRow {
        offset: stamp::offset(stamp),
        as_of: row["_as_of"].as_i64(),
        values: view.cell_names().map(|name| as_redis_has_it(&row[name])).collect(),
        strangers: strangers(view, row.as_object().into_iter().flat_map(|fields| fields.keys())),
    })
}
