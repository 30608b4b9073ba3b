//! Parquet: a piece is a row group, of which only the wanted columns are fetched.

use std::io::Read;
use std::sync::Arc;

use anyhow::{Context, ensure};
use arrow_array::RecordBatch;
use bytes::{Buf, Bytes};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::arrow::{ArrowBinaryType, ArrowStringType, ProjectionMask};
use parquet::basic::{LogicalType, Type};
use parquet::file::reader::{ChunkReader, Length};

use super::{Batch, Compression, Next, Piece, Pieces, Reading, Stream, unfit};
use crate::archive::format::Contents;
use crate::decode::columns::{Columns, Marks, wanted_leaves};
use crate::decode::{Found, Offers, Want};
use crate::files::{Crew, Opened, archive};

/// In bytes. It holds back batches of wide rows.
const LARGEST_BATCH: f64 = 16e6;
const DAMAGED: &str = "it is cut off, damaged or no Parquet file";

/// Texts and bytes come as Arrow's view arrays, which point into the pages.
#[derive(Clone)]
pub struct ParquetFile {
    file: Opened,
    pub metadata: ArrowReaderMetadata,
}

pub struct ColumnBatch {
    pub columns: RecordBatch,
    /// From 1.
    pub first_row: u64,
    pub marks: Arc<Marks>,
    /// If the file is an archive's.
    pub archived: Option<Arc<Contents>>,
}

impl ParquetFile {
    pub fn open(file: Opened, compression: Compression) -> anyhow::Result<Self> {
        ensure!(compression == Compression::None, "Parquet is compressed inside: unpack the file, or drop its ending");
        let options = ArrowReaderOptions::new()
            .with_skip_arrow_metadata(true)
            .with_arrow_string_type(Some(ArrowStringType::Utf8View))
            .with_arrow_binary_type(Some(ArrowBinaryType::BinaryView));
        let chunks = Chunks { file: file.clone(), fetched: Vec::new() };
        Ok(Self { metadata: ArrowReaderMetadata::load(&chunks, options).context(DAMAGED)?, file })
    }

    pub(super) fn pieces(self, reading: &Reading, crew: &Crew) -> anyhow::Result<Pieces> {
        let file = self.metadata.metadata().file_metadata();
        if let Some(contents) = archive::contents_of(file)?.filter(|_| !reading.every_column).map(Arc::new) {
            let is_needed = |leaf: &usize| archive::needs(&contents, file.schema_descr().get_column_root(*leaf).name());
            let leaves = (0..file.schema_descr().num_columns()).filter(is_needed).collect();
            let wrap = move |batch| Batch::Columns(ColumnBatch { archived: Some(Arc::clone(&contents)), ..batch });
            return Ok(self.pieces_of(leaves, reading.batch_rows, crew, wrap));
        }
        let wanted = wanted_leaves(self.metadata.schema().fields(), &reading.want);
        let leaves = (0..self.metadata.parquet_schema().num_columns())
            .filter(|leaf| reading.every_column || wanted.get(*leaf) == Some(&true));
        let leaves = leaves.collect();
        Ok(self.pieces_of(leaves, reading.batch_rows, crew, Batch::Columns))
    }

    /// Reads these leaf columns, and has `wrap` make a batch of every so many rows.
    pub fn pieces_of(
        self,
        leaves: Vec<usize>,
        batch_rows: usize,
        crew: &Crew,
        wrap: impl Fn(ColumnBatch) -> Batch + Clone + Send + 'static,
    ) -> Pieces {
        let (marks, crew, mut next_row) = (Arc::new(self.marks()), crew.clone(), 1u64);
        let bytes_a_row = self.file.size as f64 / self.metadata.metadata().file_metadata().num_rows().max(1) as f64;
        Box::new((0..self.metadata.metadata().num_row_groups()).map(move |group| {
            let (file, leaves, marks, crew, wrap) =
                (self.clone(), leaves.clone(), marks.clone(), crew.clone(), wrap.clone());
            let mut first_row = next_row;
            next_row = next_row.saturating_add(self.metadata.metadata().row_group(group).num_rows() as u64);
            let batches = std::iter::once_with(move || file.read_group(group, &leaves, batch_rows));
            let batches =
                batches.flat_map(|opened| opened.unwrap_or_else(|error| Box::new(std::iter::once(Err(error)))));
            Ok(Box::new(batches.map(move |columns| {
                let columns = columns.with_context(|| format!("it cannot be read at or after row {first_row}"))?;
                let (rows, batch) =
                    (columns.num_rows(), ColumnBatch { columns, first_row, marks: Arc::clone(&marks), archived: None });
                first_row += rows as u64;
                crew.advance((rows as f64 * bytes_a_row) as u64);
                Ok(wrap(batch))
            })) as Piece)
        }))
    }

    fn read_group(
        self,
        group: usize,
        leaves: &[usize],
        batch_rows: usize,
    ) -> anyhow::Result<Box<dyn Iterator<Item = anyhow::Result<RecordBatch>> + Send>> {
        let mut fetched = Vec::new();
        // A request or a seek for each page would take far longer than the reading.
        for &leaf in leaves {
            let (start, length) = self.metadata.metadata().row_group(group).column(leaf).byte_range();
            fetched.extend(self.file.fetch_ahead(start, length)?.map(|bytes| (start, bytes)));
        }
        let rows = self.metadata.metadata().row_group(group);
        let bytes = leaves.iter().map(|leaf| rows.column(*leaf).uncompressed_size() as f64).sum::<f64>();
        let batch_rows = batch_rows.min((LARGEST_BATCH * rows.num_rows() as f64 / bytes) as usize).max(1);
        let mask = ProjectionMask::leaves(self.metadata.parquet_schema(), leaves.iter().copied());
        let builder =
            ParquetRecordBatchReaderBuilder::new_with_metadata(Chunks { file: self.file, fetched }, self.metadata);
        let reader = builder.with_row_groups(vec![group]).with_projection(mask).with_batch_size(batch_rows).build()?;
        Ok(Box::new(reader.map(|batch| Ok(batch?))))
    }

    fn marks(&self) -> Marks {
        let mut marks = Marks::default();
        for column in self.metadata.parquet_schema().columns() {
            if matches!(column.logical_type_ref(), Some(LogicalType::Uuid)) {
                marks.uuids.push(column.name().to_owned());
            } else if column.physical_type() == Type::INT96 {
                marks.instants.push(column.name().to_owned());
            }
        }
        marks
    }
}

/// A file, with the parts that were fetched ahead.
struct Chunks {
    file: Opened,
    fetched: Vec<(u64, Bytes)>,
}

impl Chunks {
    fn fetched_from(&self, start: u64) -> Option<Bytes> {
        let (at, bytes) = self.fetched.iter().find(|(at, bytes)| (*at..at + bytes.len() as u64).contains(&start))?;
        Some(bytes.slice((start - at) as usize..))
    }
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.file.size
    }
}

impl ChunkReader for Chunks {
    type T = Box<dyn Read>;

    /// For a page's header, which is short.
    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(match self.fetched_from(start) {
            Some(bytes) => Box::new(bytes.reader()),
            None => Box::new(Stream { step: 1024, ..Stream::new(self.file.clone(), start, None) }),
        })
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        match self.fetched_from(start).filter(|bytes| bytes.len() >= length) {
            Some(bytes) => Ok(bytes.slice(..length)),
            None => Ok(self.file.bytes_at(start, length)?),
        }
    }
}

impl ColumnBatch {
    pub(super) fn rows<'d>(&'d self, want: &'d Want, offers: &mut Offers) -> ColumnRows<'d> {
        let columns = Columns::bind(&self.columns, want, &self.marks, offers);
        ColumnRows { columns, rows: 0..self.columns.num_rows(), first_row: self.first_row }
    }
}

pub(super) struct ColumnRows<'d> {
    columns: Columns<'d>,
    rows: std::ops::Range<usize>,
    first_row: u64,
}

impl<'d> ColumnRows<'d> {
    #[inline(always)]
    pub fn next<'a>(&mut self, found: &mut Found<'a>) -> Next
    where
        'd: 'a,
    {
        let row = self.rows.next()?;
        Some((self.first_row + row as u64, self.columns.read(row, found).map_err(unfit)))
    }
}
