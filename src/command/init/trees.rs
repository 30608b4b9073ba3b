//! Sample records decoded whole, to see every path that they have.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use apache_avro::reader::datum::GenericDatumReader;
use prost_reflect::{DynamicMessage, MessageDescriptor, SerializeOptions};
use serde_json::Value as Tree;

use super::draft::Encoding;
use crate::command::sample::Sample;
use crate::config::{Descriptors, Format, Plan};
use crate::decode::protobuf::{message_at, message_named};
use crate::decode::{Schema, Want};
use crate::files::read::{self, Batch, Compression, DataFile, Reading, in_order};
use crate::files::{Crew, Place};
use crate::ingest::framed;
use crate::port::{OwnedRecord, Record};
use crate::registry::Client;
use crate::wire::Input;

const MOST_RECORDS: usize = 2_000;

pub(super) fn of_file(path: &Path) -> anyhow::Result<(Encoding, Vec<Tree>)> {
    let mut file = BufReader::new(File::open(path)?);
    if file.fill_buf()?.starts_with(b"Obj\x01") {
        return Ok((Encoding::Registry, of_avro_file(path)?));
    }
    if file.fill_buf()?.starts_with("\u{feff}".as_bytes()) {
        file.consume(3);
    }
    let trees = serde_json::Deserializer::from_reader(file).into_iter().take(MOST_RECORDS);
    let trees: Vec<Tree> = trees.collect::<Result<_, _>>().context("give JSON Lines in UTF-8, or an Avro file")?;
    Ok(match trees.as_slice() {
        // An export, where several lists would be batches.
        [Tree::Array(events)] => (Encoding::Json, events.clone()),
        _ => (Encoding::Json, trees),
    })
}

/// The library's own reader refuses schemas that ours takes.
fn of_avro_file(path: &Path) -> anyhow::Result<Vec<Tree>> {
    let stored = Place::from(path.to_owned()).file()?.context("it is gone")?;
    let (files, crew) =
        ([DataFile { stored, format: read::Format::Avro, compression: Compression::None }], Crew::default());
    let (reading, mut trees) = (Arc::new(Reading::new(Want::default())), Vec::new());
    for batch in in_order(&files, &reading, &crew) {
        let (_, Batch::Avro(blocks)) = batch? else { break };
        blocks.each_tree(|tree| Ok(tree.map(|tree| trees.push(tree))?))?;
        if trees.len() >= MOST_RECORDS {
            break;
        }
    }
    trees.truncate(MOST_RECORDS);
    Ok(trees)
}

/// In the encoding that most of the records have. Those that cannot be read are left out.
pub(super) async fn of_records(plan: &Plan, samples: &[Sample]) -> anyhow::Result<(Encoding, Vec<Tree>)> {
    let records = samples.iter().flat_map(|sample| &sample.records).map(|(_, record)| record);
    let records: Vec<_> = records.filter(|record| record.value().is_some_and(|value| !value.is_empty())).collect();
    let values = || records.iter().take(MOST_RECORDS).filter_map(|record| record.value());
    let (encoding, trees): (_, Vec<_>) = match (&plan.sources[0].format, &plan.sources[0].descriptors) {
        (Format::Protobuf { message }, Some(Descriptors::File(pool))) => {
            let message = message_named(pool, message).map_err(|cause| anyhow!(cause))?;
            (Encoding::Protobuf, values().map(|value| of_message(message.clone(), value)).collect())
        }
        _ if 2 * records.iter().filter_map(|record| framed(*record)).count() > records.len() => {
            (Encoding::Registry, of_framed(&Client::new(plan)?, &records).await?)
        }
        _ => (Encoding::Json, values().map(|value| Ok(serde_json::from_slice(value)?)).collect()),
    };
    if let Some(Err(cause)) = trees.first().filter(|_| trees.iter().all(Result::is_err)) {
        bail!("none of the records can be read ({cause:#}): for bare Protobuf, give --descriptors and --message");
    }
    Ok((encoding, trees.into_iter().flatten().collect()))
}

async fn of_framed(client: &Client, records: &[&OwnedRecord]) -> anyhow::Result<Vec<anyhow::Result<Tree>>> {
    let (mut schemas, mut trees) = (BTreeMap::new(), Vec::new());
    for (id, indexes, body) in records.iter().take(MOST_RECORDS).filter_map(|record| framed(*record)) {
        let schema = match schemas.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let unknown = format!("the registry has no schema {}", new.key());
                let found = client.by_id(new.key()).await.context("cannot use the registry of --registry")?;
                new.insert(found.ok_or(unknown).and_then(|found| found.parse()))
            }
        };
        trees.push(schema.as_ref().map_err(|cause| anyhow!("{cause}")).and_then(|schema| tree(schema, indexes, body)));
    }
    Ok(trees)
}

fn tree(schema: &Schema, indexes: Option<&[u8]>, mut body: &[u8]) -> anyhow::Result<Tree> {
    match schema {
        Schema::Avro(writer) => {
            let names = writer.resolved().map_err(|cause| anyhow!(cause))?;
            let reader = GenericDatumReader::builder(writer.root()).resolved_writer_schemata(names).build()?;
            Ok(reader.read_value(&mut body)?.try_into()?)
        }
        Schema::Json => Ok(serde_json::from_slice(body)?),
        Schema::Message(message) => of_message(message.clone(), body),
        Schema::ProtoFile(file) => {
            let mut start = Input(indexes.unwrap_or(body));
            let message = message_at(file, &mut start).context("its schema has no such message")?;
            of_message(message, if indexes.is_some() { body } else { start.0 })
        }
    }
}

fn of_message(message: MessageDescriptor, bytes: &[u8]) -> anyhow::Result<Tree> {
    let options = SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false);
    Ok(DynamicMessage::decode(message, bytes)?.serialize_with_options(serde_json::value::Serializer, &options)?)
}
