//! Reads the files of an archive as the records that they were, with the schemas that they hold.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, ensure};
use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMillisecondType;
use arrow_array::{
    Array, ArrayAccessor, BinaryViewArray, ListArray, RecordBatch, StringViewArray, TimestampMillisecondArray,
};
use parquet::file::metadata::FileMetaData;

use crate::archive::format::{self, Contents};
use crate::config::{FieldId, Plan};
use crate::decode::SchemaId;
use crate::ingest::{Aside, Bounds, Destination, FieldMap, Outcome, Reader, Tally};
use crate::journal::{Blocks, Event};
use crate::port::{Lookup, Record, Schemas};
use crate::time::Millis;
use crate::value::Value;

const ALTERED: &str = "it is an archive's file, but its columns have been changed";

/// `None` for any other Parquet file.
pub(super) fn contents_of(file: &FileMetaData) -> anyhow::Result<Option<Contents>> {
    let value = |key| file.key_value_metadata()?.iter().find(|entry| entry.key == key)?.value.as_deref();
    let Some(version) = value(format::VERSION_KEY) else { return Ok(None) };
    ensure!(
        version == format::VERSION.to_string(),
        "it is not in version {} of the archive's format: run the release that wrote it, or a later one",
        format::VERSION
    );
    serde_json::from_str(value(format::CONTENTS_KEY).unwrap_or_default()).context("its list of schemas is damaged")
}

/// Whether reading the records takes this column.
pub(super) fn needs(contents: &Contents, column: &str) -> bool {
    let ours = [format::TOPIC, format::TIMESTAMP, format::STATUS, format::KEY, format::VALUE, format::HEADERS];
    ours.contains(&column) || contents.has_rows_without_raw
}

/// For one file. Another may come from another registry, where the same ids mean other schemas.
pub(super) struct Unarchiver {
    plan: Arc<Plan>,
    pub contents: Arc<Contents>,
    /// For the topics that no source reads.
    default_source: usize,
    topics: HashMap<String, Topic>,
}

struct Topic {
    source: usize,
    reader: Reader,
    schemas: Stored,
}

struct Stored {
    topic: String,
    contents: Arc<Contents>,
    fields: FieldMap,
}

impl Schemas for Stored {
    fn decoder(&mut self, _: usize, id: &SchemaId) -> Lookup {
        let (id, mut all) = (Some(id.to_string()), self.contents.schemas.iter());
        match all.find(|stored| stored.id == id && stored.topics.contains(&self.topic)).map(|stored| stored.schema()) {
            Some(Ok(schema)) => schema.compile(&self.fields),
            Some(Err(error)) => Lookup::Unreadable(error.to_string().into()),
            None => Lookup::Unreadable("it was not to be found when the record was archived".into()),
        }
    }
}

impl Unarchiver {
    pub fn new(plan: &Arc<Plan>, contents: &Arc<Contents>, default_source: usize) -> Self {
        Self { plan: Arc::clone(plan), contents: Arc::clone(contents), default_source, topics: HashMap::new() }
    }

    /// `begin` comes before each row's events, and `reject` is told of the bad ones. Both get the row's index.
    pub fn read<D: Destination>(
        &mut self,
        batch: &RecordBatch,
        clock: Bounds,
        destination: &mut D,
        mut begin: impl FnMut(&mut D, usize),
        mut reject: impl FnMut(usize, String),
    ) -> anyhow::Result<Tally> {
        let (plan, columns, mut tally) = (&self.plan, &Columns::of(batch).context(ALTERED)?, Tally::default());
        let column = |name: &String| batch.column_by_name(self.contents.columns.get(name)?).map(|array| &**array);
        let mapped: Vec<_> = plan.fields.iter().map(column).collect();
        let mut rows = (0..batch.num_rows()).peekable();
        while let Some(name) = rows.peek().map(|row| columns.topic.value(*row)) {
            let Topic { source, reader, schemas } = self.topics.entry(name.to_owned()).or_insert_with(|| {
                let source = plan.source_of(name).unwrap_or(self.default_source);
                let (contents, fields) = (Arc::clone(&self.contents), FieldMap::new(plan, source));
                Topic {
                    source,
                    reader: Reader::new(plan, source),
                    schemas: Stored { topic: name.into(), contents, fields },
                }
            });
            while let Some(row) = rows.next_if(|row| columns.topic.value(*row) == name) {
                begin(destination, row);
                if columns.status.value(row) == format::WITHOUT_RAW {
                    let outcome = read_columns((plan, *source), reader, (&mapped, row), clock, destination);
                    tally.outcomes[outcome.map_err(|why| reject(row, why)).unwrap_or(Outcome::DeadLetter) as usize] +=
                        1;
                    continue;
                }
                tally.include(&reader.read(name, &[Row { columns, row }], clock, schemas, destination, |_, aside| {
                    if let Aside::Rejected(rejection) = aside {
                        reject(row, rejection.detail);
                    }
                }));
            }
        }
        Ok(tally)
    }
}

/// A row without its raw bytes has only the fields that were mapped then.
fn read_columns(
    (plan, source): (&Plan, usize),
    reader: &mut Reader,
    (mapped, row): (&[Option<&dyn Array>], usize),
    clock: Bounds,
    destination: &mut impl Destination,
) -> Result<Outcome, String> {
    let (source, lacking) = (&plan.sources[source], Cell::new(None));
    if source.each.is_some() || !source.emits.is_empty() {
        return Err("it was archived without its raw bytes, which `each` and `emit` need".into());
    }
    let value = |field: FieldId| match mapped[field] {
        _ if source.fields[field].is_none() => Value::None,
        Some(array) if array.is_null(row) => Value::None,
        Some(array) => (array.as_string_view_opt().map(|texts| Value::from_text(texts.value(row).as_bytes())))
            .or(array.as_primitive_opt::<TimestampMillisecondType>().map(|times| Value::Int(times.value(row))))
            .unwrap_or_default(),
        None => {
            lacking.set(Some(field));
            Value::None
        }
    };
    let routed = reader.read_fields(value, clock, &mut UnlessLacking { destination, lacking: &lacking });
    match lacking.get() {
        Some(field) => {
            Err(format!("it was archived without its raw bytes, and before `{}` was a field", plan.fields[field]))
        }
        None => routed.map_err(|rejection| rejection.detail),
    }
}

struct UnlessLacking<'d, D> {
    destination: &'d mut D,
    lacking: &'d Cell<Option<FieldId>>,
}

impl<D: Destination> Destination for UnlessLacking<'_, D> {
    fn add(&mut self, view: usize, kind: usize, event: &Event<'_>, appended: Millis) {
        self.destination.add(view, kind, event, appended);
    }

    fn refuses<'v>(&self, field: impl Fn(FieldId) -> Value<'v>) -> bool {
        self.destination.refuses(field) || self.lacking.get().is_some()
    }

    fn observe<'v>(&mut self, outcome: Outcome, field: impl Fn(FieldId) -> Value<'v>) {
        self.destination.observe(outcome, field);
    }

    #[inline(always)]
    fn blocks(&mut self) -> Option<&mut Blocks> {
        self.destination.blocks()
    }
}

struct Columns<'b> {
    topic: &'b StringViewArray,
    status: &'b StringViewArray,
    timestamp: &'b TimestampMillisecondArray,
    key: &'b BinaryViewArray,
    value: &'b BinaryViewArray,
    headers: &'b ListArray,
    header_names: &'b StringViewArray,
    header_values: &'b BinaryViewArray,
}

impl<'b> Columns<'b> {
    fn of(batch: &'b RecordBatch) -> Option<Self> {
        let headers = batch.column_by_name(format::HEADERS)?.as_list_opt()?;
        let [names, values] = headers.values().as_struct_opt()?.columns() else { return None };
        Some(Self {
            topic: batch.column_by_name(format::TOPIC)?.as_string_view_opt()?,
            status: batch.column_by_name(format::STATUS)?.as_string_view_opt()?,
            timestamp: batch.column_by_name(format::TIMESTAMP)?.as_primitive_opt()?,
            key: batch.column_by_name(format::KEY)?.as_binary_view_opt()?,
            value: batch.column_by_name(format::VALUE)?.as_binary_view_opt()?,
            header_names: names.as_string_view_opt()?,
            header_values: values.as_binary_view_opt()?,
            headers,
        })
    }
}

struct Row<'b> {
    columns: &'b Columns<'b>,
    row: usize,
}

fn cell<A: ArrayAccessor>(array: A, row: usize) -> Option<A::Item> {
    array.is_valid(row).then(|| array.value(row))
}

impl Record for Row<'_> {
    /// No path reads it.
    fn offset(&self) -> i64 {
        0
    }

    fn timestamp(&self) -> Option<Millis> {
        cell(self.columns.timestamp, self.row)
    }

    fn key(&self) -> Option<&[u8]> {
        cell(self.columns.key, self.row)
    }

    fn value(&self) -> Option<&[u8]> {
        cell(self.columns.value, self.row)
    }

    fn headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let Columns { headers, header_names, header_values, .. } = *self.columns;
        let places = headers.value_offsets()[self.row] as usize..headers.value_offsets()[self.row + 1] as usize;
        places.map(move |place| (header_names.value(place).as_bytes(), cell(header_values, place)))
    }
}
