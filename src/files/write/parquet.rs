//! Parquet, with a row group for each group. A column's type follows from its feature, whatever its values are.

use std::sync::Arc;

use arrow_array::builder::BinaryBuilder;
use arrow_array::{ArrayRef, Float64Array, Int64Array, ListArray, MapArray, StringArray, StructArray};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field, Fields, Schema, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves,
};
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;

use super::kind::element;
use super::{Carried, Column, Sheet};
use crate::feature::{Cell, CellType, Datum, Plain, View};
use crate::files::Draft;

pub type File = SerializedFileWriter<Draft>;
pub type RowGroup = Vec<ArrowColumnChunk>;

pub struct Encoder {
    schema: SchemaRef,
    types: Vec<CellType>,
    writers: ArrowRowGroupWriterFactory,
}

pub fn start(draft: Draft, carried: &Carried, view: &View) -> anyhow::Result<(Encoder, File)> {
    let types: Vec<_> = view.cell_types().collect();
    let features = view.cell_names().zip(&types).map(|(name, own)| Field::new(name, data_type(*own), true));
    let schema = Arc::new(Schema::new(carried.fields().chain(features).collect::<Fields>()));
    let mut properties = WriterProperties::builder()
        // A column whose values outgrow this gains little from a dictionary.
        .set_dictionary_page_size_limit(128 << 10)
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::Chunk);
    // Such values seldom repeat.
    for field in schema.fields().iter().filter(|field| *field.data_type() == DataType::Float64) {
        properties = properties.set_column_dictionary_enabled(field.name().as_str().into(), false);
    }
    // With Arrow's own schema in the file, readers would give view arrays, which many tools cannot take.
    let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    let (file, writers) =
        ArrowWriter::try_new_with_options(draft, Arc::clone(&schema), options)?.into_serialized_writer()?;
    Ok((Encoder { schema, types, writers }, file))
}

pub fn append(file: &mut File, chunks: RowGroup) -> anyhow::Result<()> {
    let mut group = file.next_row_group()?;
    chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
    Ok(group.close().map(drop)?)
}

impl Encoder {
    pub fn group(&self, number: usize, carried: &[Column]) -> anyhow::Result<OpenGroup<'_>> {
        let mut writers = self.writers.create_column_writers(number)?;
        let fields = self.schema.fields();
        let first_feature = write(fields, carried.iter().map(|column| Ok(column.array())), &mut writers)?;
        Ok(OpenGroup { fields: &fields[carried.len()..], types: &self.types, writers, first_feature })
    }
}

pub struct OpenGroup<'g> {
    fields: &'g [Arc<Field>],
    types: &'g [CellType],
    /// By leaf.
    writers: Vec<ArrowColumnWriter>,
    first_feature: usize,
}

impl OpenGroup<'_> {
    pub fn add(&mut self, sheet: &Sheet) -> anyhow::Result<()> {
        let arrays = self.types.iter().enumerate().map(|(index, own)| {
            let column = sheet.rows[index..].iter().step_by(self.types.len()).map(|cell| sheet.cells.datum(*cell));
            match own {
                CellType::Plain(plain) => array(*plain, column),
                CellType::Map(plain) => map(*plain, column),
            }
        });
        write(self.fields, arrays, &mut self.writers[self.first_feature..]).map(drop)
    }

    pub fn close(self) -> anyhow::Result<RowGroup> {
        Ok(self.writers.into_iter().map(ArrowColumnWriter::close).collect::<Result<_, _>>()?)
    }
}

/// Returns how many leaves the arrays have.
fn write(
    fields: &[Arc<Field>],
    arrays: impl Iterator<Item = anyhow::Result<ArrayRef>>,
    writers: &mut [ArrowColumnWriter],
) -> anyhow::Result<usize> {
    let mut leaves = 0;
    for (field, array) in fields.iter().zip(arrays) {
        for leaf in compute_leaves(field, &array?)? {
            writers[leaves].write(&leaf)?;
            leaves += 1;
        }
    }
    Ok(leaves)
}

fn data_type(own: CellType) -> DataType {
    match own {
        CellType::Plain(Plain::Integer) => DataType::Int64,
        CellType::Plain(Plain::Number) => DataType::Float64,
        CellType::Plain(Plain::Text) => DataType::Utf8,
        CellType::Plain(Plain::List) => DataType::List(element(DataType::Utf8)),
        CellType::Map(values) => DataType::Map(entries(values), false),
    }
}

fn entry_fields(values: Plain) -> Fields {
    let value = Field::new("value", data_type(CellType::Plain(values)), true);
    [Field::new("key", DataType::Utf8, false), value].into_iter().collect()
}

fn entries(values: Plain) -> Arc<Field> {
    Field::new("key_value", DataType::Struct(entry_fields(values)), false).into()
}

fn array<'a>(plain: Plain, column: impl Iterator<Item = Datum<'a>> + Clone) -> anyhow::Result<ArrayRef> {
    Ok(match plain {
        Plain::Integer => {
            let integer = |datum: Datum<'_>| if let Cell::Integer(number) = datum.cell { Some(number) } else { None };
            Arc::new(column.map(integer).collect::<Int64Array>())
        }
        Plain::Number => Arc::new(column.map(|datum| datum.cell.value().number()).collect::<Float64Array>()),
        Plain::Text => texts(column)?,
        Plain::List => {
            let offsets = OffsetBuffer::from_lengths(column.clone().map(|list| list.elements().len()));
            Arc::new(ListArray::try_new(
                element(DataType::Utf8),
                offsets,
                texts(column.flat_map(Datum::elements))?,
                None,
            )?)
        }
    })
}

fn texts<'a>(column: impl Iterator<Item = Datum<'a>>) -> anyhow::Result<ArrayRef> {
    let mut texts = BinaryBuilder::new();
    column.for_each(|text| texts.append_option((text.cell != Cell::Absent).then(|| text.bytes())));
    Ok(Arc::new(StringArray::try_from_binary(texts.finish())?))
}

fn map<'a>(plain: Plain, column: impl Iterator<Item = Datum<'a>> + Clone) -> anyhow::Result<ArrayRef> {
    let offsets = OffsetBuffer::from_lengths(column.clone().map(|map| map.entries().len()));
    let (names, values): (Vec<_>, Vec<_>) = column.flat_map(Datum::entries).unzip();
    let arrays = vec![texts(names.into_iter())?, array(plain, values.iter().copied())?];
    let pairs = StructArray::try_new(entry_fields(plain), arrays, None)?;
    Ok(Arc::new(MapArray::try_new(entries(plain), offsets, pairs, None, false)?))
}
