//! One Parquet file, built in memory a row group at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow_array::builder::{
    ArrayBuilder, BinaryBuilder, Int32Builder, Int64Builder, StringBuilder, TimestampMillisecondBuilder,
};
use arrow_array::{ArrayRef, ListArray, RecordBatch, StructArray};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field};
use bumpalo::Bump;
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::format::{self, Contents, HEADERS, KEY, OFFSET, PARTITION, STATUS, TIMESTAMP, TOPIC, VALUE};
use crate::config::{CLIENT_TIME, EVENT_ID, FieldId, Plan, SKEWED, TIME};
use crate::port::{Partition, Record};
use crate::value::Value;

/// Before compression.
const ROW_GROUP: usize = 24 << 20;

/// The fields that are columns, each with its column's name.
pub(super) struct Columns(Vec<(FieldId, String)>);

impl Columns {
    pub fn of(plan: &Plan) -> Self {
        // Many readers ignore case, and add the folders' names as columns.
        let ours = [TOPIC, PARTITION, OFFSET, TIMESTAMP, STATUS, KEY, VALUE, HEADERS, "event_date", "event_hour"];
        let mut taken = BTreeSet::from(ours.map(String::from));
        let is_mapped = |field: &FieldId| plan.sources.iter().any(|source| source.fields[*field].is_some());
        let name = |field: FieldId| {
            let mut name = plan.fields[field].clone();
            while !taken.insert(name.to_lowercase()) {
                name.push('_');
            }
            (field, name)
        };
        Self((0..plan.fields.len()).filter(|field| *field != SKEWED).filter(is_mapped).map(name).collect())
    }

    pub fn by_field_name(&self, plan: &Plan) -> BTreeMap<String, String> {
        self.0.iter().map(|(field, column)| (plan.fields[*field].clone(), column.clone())).collect()
    }
}

pub(super) struct Row<'a, R> {
    pub partition: &'a Partition,
    pub record: &'a R,
    pub status: &'a str,
    /// By field. Empty if it has none.
    pub fields: &'a [Value<'a>],
}

pub(super) struct File {
    columns: Arc<Columns>,
    open: Group,
    /// Made with the first row group.
    writer: Option<ArrowWriter<Vec<u8>>>,
    written: Vec<Bytes>,
    written_bytes: usize,
}

/// Rows that are not compressed yet.
struct Group {
    fields: Vec<Column>,
    topic: StringBuilder,
    partition: Int32Builder,
    offset: Int64Builder,
    timestamp: TimestampMillisecondBuilder,
    status: StringBuilder,
    key: BinaryBuilder,
    value: BinaryBuilder,
    header_counts: Vec<usize>,
    header_names: StringBuilder,
    header_values: BinaryBuilder,
    bytes: usize,
}

enum Column {
    Text(StringBuilder),
    Time(TimestampMillisecondBuilder),
}

impl File {
    pub fn new(columns: &Arc<Columns>) -> Self {
        Self {
            columns: Arc::clone(columns),
            open: Group::new(columns),
            writer: None,
            written: Vec::new(),
            written_bytes: 0,
        }
    }

    /// Roughly the memory that it takes.
    pub fn bytes(&self) -> usize {
        self.open.bytes + self.written_bytes
    }

    pub fn add(&mut self, row: &Row<'_, impl Record>, arena: &Bump) -> anyhow::Result<()> {
        self.open.add(&self.columns, row, arena);
        if self.open.bytes >= ROW_GROUP { self.compress() } else { Ok(()) }
    }

    pub fn finish(mut self, contents: &Contents) -> anyhow::Result<Vec<Bytes>> {
        self.compress()?;
        if let Some(mut writer) = self.writer {
            let (version, contents) = (format::VERSION.to_string(), serde_json::to_string(contents)?);
            writer.append_key_value_metadata(KeyValue::new(format::VERSION_KEY.into(), version));
            writer.append_key_value_metadata(KeyValue::new(format::CONTENTS_KEY.into(), contents));
            self.written.push(writer.into_inner()?.into());
        }
        Ok(self.written)
    }

    fn compress(&mut self) -> anyhow::Result<()> {
        if self.open.offset.is_empty() {
            return Ok(());
        }
        let rows = std::mem::replace(&mut self.open, Group::new(&self.columns)).finish(&self.columns)?;
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties(&self.columns)))?),
        };
        writer.write(&rows)?;
        writer.flush()?;
        let piece = std::mem::take(writer.inner_mut()).into_boxed_slice();
        self.written_bytes += piece.len();
        self.written.push(piece.into());
        Ok(())
    }
}

fn properties(columns: &Columns) -> WriterProperties {
    let mut properties = WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
    for unique in [&*columns.0[EVENT_ID].1, VALUE, OFFSET] {
        properties = properties.set_column_dictionary_enabled(unique.into(), false);
    }
    let properties = properties.set_column_encoding(OFFSET.into(), Encoding::DELTA_BINARY_PACKED);
    properties.set_column_statistics_enabled(VALUE.into(), EnabledStatistics::None).build()
}

impl Group {
    /// It starts with no room, since late events can open files for many hours at once.
    fn new(columns: &Columns) -> Self {
        let (text, bytes) = (|| StringBuilder::with_capacity(0, 0), || BinaryBuilder::with_capacity(0, 0));
        let time = || TimestampMillisecondBuilder::with_capacity(0).with_timezone("UTC");
        let column = |(field, _): &(FieldId, String)| match *field {
            TIME | CLIENT_TIME => Column::Time(time()),
            _ => Column::Text(text()),
        };
        Self {
            fields: columns.0.iter().map(column).collect(),
            topic: text(),
            partition: Int32Builder::with_capacity(0),
            offset: Int64Builder::with_capacity(0),
            timestamp: time(),
            status: text(),
            key: bytes(),
            value: bytes(),
            header_counts: Vec::new(),
            header_names: text(),
            header_values: bytes(),
            bytes: 0,
        }
    }

    fn add(&mut self, columns: &Columns, row: &Row<'_, impl Record>, arena: &Bump) {
        let Row { partition, record, status, fields } = *row;
        let length = |bytes: Option<&[u8]>| 8 + bytes.map_or(0, <[u8]>::len);
        for ((field, _), column) in columns.0.iter().zip(&mut self.fields) {
            let value = fields.get(*field).copied().unwrap_or_default();
            match column {
                Column::Time(times) => {
                    times.append_option(if let Value::Int(time) = value { Some(time) } else { None });
                    self.bytes += 8;
                }
                Column::Text(texts) => {
                    let text = value.text(arena);
                    texts.append_option(text.map(String::from_utf8_lossy));
                    self.bytes += length(text);
                }
            }
        }
        let raw = record.value().filter(|_| status != format::WITHOUT_RAW);
        self.topic.append_value(&partition.topic);
        self.partition.append_value(partition.number);
        self.offset.append_value(record.offset());
        self.timestamp.append_option(record.timestamp());
        self.status.append_value(status);
        self.key.append_option(record.key());
        self.value.append_option(raw);
        let before = self.header_names.len();
        for (name, value) in record.headers() {
            self.header_names.append_value(String::from_utf8_lossy(name));
            self.header_values.append_option(value);
            self.bytes += name.len() + length(value);
        }
        self.header_counts.push(self.header_names.len() - before);
        self.bytes += 32 + partition.topic.len() + status.len() + length(record.key()) + length(raw);
    }

    fn finish(mut self, columns: &Columns) -> anyhow::Result<RecordBatch> {
        let array = |builder: &mut dyn ArrayBuilder| builder.finish();
        let header = vec![Field::new("name", DataType::Utf8, false), Field::new("value", DataType::Binary, true)];
        let parts = vec![array(&mut self.header_names), array(&mut self.header_values)];
        let headers: ArrayRef = Arc::new(ListArray::try_new(
            Field::new("element", DataType::Struct(header.clone().into()), false).into(),
            OffsetBuffer::from_lengths(self.header_counts),
            Arc::new(StructArray::try_new(header.into(), parts, None)?),
            None,
        )?);
        let fields = columns.0.iter().zip(&mut self.fields).map(|((_, name), column)| match column {
            Column::Text(texts) => (name.as_str(), array(texts)),
            Column::Time(times) => (name.as_str(), array(times)),
        });
        let ours = [
            (TOPIC, array(&mut self.topic)),
            (PARTITION, array(&mut self.partition)),
            (OFFSET, array(&mut self.offset)),
            (TIMESTAMP, array(&mut self.timestamp)),
            (STATUS, array(&mut self.status)),
            (KEY, array(&mut self.key)),
            (VALUE, array(&mut self.value)),
            (HEADERS, headers),
        ];
        Ok(RecordBatch::try_from_iter_with_nullable(fields.chain(ours).map(|(name, array)| (name, array, true)))?)
    }
}
