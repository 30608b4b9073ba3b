//! Files of rows. A file comes apart into pieces that threads read side by side, and a piece gives batches of rows.

pub mod avro;
mod column_type;
mod damage;
mod figures;
mod find;
pub mod lines;
pub mod parquet;
mod queue;
mod split;
pub mod table;

use std::io::{self, BufRead, Read};
use std::sync::Arc;

use bytes::{Buf, Bytes};
pub use column_type::{ColumnTypeResolver, TextUsage};
pub(super) use damage::without_panic;
pub use figures::Decimal;
pub(super) use figures::{is_rounded, without_point};
pub use find::{Compression, DataFile, Format};
pub use queue::{Queue, in_order};

use super::{Crew, Opened};
use crate::decode::{Constants, Found, Offers, Want};
use crate::ingest::{Reason, Rejection, Rows};
use crate::wire::Malformed;

pub(super) const NOT_UTF8: &str = "its text is not UTF-8: save the file as UTF-8";

/// What is wanted of files, and what the user has said of them.
pub struct Reading {
    pub want: Want,
    /// For tables without a header.
    pub columns: Option<Vec<String>>,
    pub decimal: Option<Decimal>,
    /// The paths whose values are read as numbers.
    pub numbers: Vec<String>,
    pub column_types: ColumnTypeResolver,
    /// Whether a JSON record is a list.
    pub is_list: bool,
    /// Whether a batch has every column, or just those that are wanted.
    pub every_column: bool,
    /// About the size of a batch of text, and of one of columns.
    pub batch_bytes: usize,
    pub batch_rows: usize,
}

impl Reading {
    pub fn new(want: Want) -> Self {
        Self {
            want,
            columns: None,
            decimal: None,
            numbers: Vec::new(),
            column_types: ColumnTypeResolver::default(),
            is_list: false,
            every_column: false,
            batch_bytes: 1 << 20,
            batch_rows: 4096,
        }
    }
}

/// Taking a piece is the part of the work that only one thread can do at a time.
pub type Pieces = Box<dyn Iterator<Item = anyhow::Result<Piece>> + Send>;
pub type Piece = Box<dyn Iterator<Item = anyhow::Result<Batch>> + Send>;

pub enum Batch {
    Json(lines::Lines),
    Table(lines::Lines, Arc<table::Table>),
    Avro(avro::Blocks),
    Columns(parquet::ColumnBatch),
}

impl DataFile {
    /// Advances the crew by the file's size in all.
    pub fn pieces(&self, reading: &Arc<Reading>, crew: &Crew) -> anyhow::Result<Pieces> {
        let file = self.stored.open()?;
        let stream = || self.compression.undo(Stream::new(file.clone(), 0, Some(crew.clone())));
        match self.format {
            Format::Json => lines::json_pieces(stream()?, reading),
            Format::Csv | Format::Tsv => table::pieces(stream()?, self.format, reading, crew),
            Format::Avro => avro::pieces(stream()?, reading),
            Format::Parquet => parquet::ParquetFile::open(file, self.compression)?.pieces(reading, crew),
        }
    }
}

impl Batch {
    /// Adds what its columns can fill to `offers`.
    pub fn rows<'d>(&'d self, reading: &'d Reading, constants: &'d Constants, offers: &mut Offers) -> BatchRows<'d> {
        let form = match self {
            Self::Json(lines) => Form::Json(lines::JsonRows::new(lines, &reading.want, offers)),
            Self::Table(lines, table) => Form::Table(table.rows(lines, offers)),
            Self::Avro(blocks) => Form::Avro(blocks.rows(offers)),
            Self::Columns(batch) => Form::Columns(batch.rows(&reading.want, offers)),
        };
        BatchRows { form, constants }
    }
}

pub struct BatchRows<'d> {
    form: Form<'d>,
    constants: &'d Constants,
}

enum Form<'d> {
    Json(lines::JsonRows<'d>),
    Table(table::TableRows<'d>),
    Avro(avro::AvroRows<'d>),
    Columns(parquet::ColumnRows<'d>),
}

type Next = Option<(u64, Result<(), Box<Rejection>>)>;

impl<'d> Rows<'d> for BatchRows<'d> {
    #[inline(always)]
    fn next<'a>(&mut self, found: &mut Found<'a>) -> Next
    where
        'd: 'a,
    {
        let next = match &mut self.form {
            Form::Json(rows) => rows.next(found),
            Form::Table(rows) => rows.next(found),
            Form::Avro(rows) => rows.next(found),
            Form::Columns(rows) => rows.next(found),
        };
        self.constants.fill(found);
        next
    }
}

impl BatchRows<'_> {
    /// Fails if the rows ended before the batch did.
    pub fn finish(self) -> anyhow::Result<()> {
        if let Form::Avro(rows) = self.form { rows.finish() } else { Ok(()) }
    }
}

#[cold]
fn unfit(fault: Malformed) -> Box<Rejection> {
    match fault {
        Malformed::Utf8 => Reason::Malformed.because(NOT_UTF8),
        _ if fault.is_limit() => Reason::TooLarge.because(fault.to_string()),
        _ => Reason::Malformed.because(fault.to_string()),
    }
}

/// Text as UTF-8, whichever encoding its byte-order mark names.
pub(super) fn as_utf8<R: Read>(bytes: R) -> encoding_rs_io::DecodeReaderBytes<R, Vec<u8>> {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// A file from some place to its end.
pub struct Stream {
    file: Opened,
    next: u64,
    /// How much to fetch at a time.
    step: u64,
    fetched: Bytes,
    crew: Option<Crew>,
}

impl Stream {
    fn new(file: Opened, next: u64, crew: Option<Crew>) -> Self {
        Self { step: if file.is_remote() { 8 << 20 } else { 256 << 10 }, file, next, fetched: Bytes::new(), crew }
    }
}

impl BufRead for Stream {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let length = self.step.min(self.file.size.saturating_sub(self.next));
        if self.fetched.is_empty() && length > 0 {
            self.fetched = self.file.bytes_at(self.next, length as usize)?;
            self.next += length;
            self.crew.iter().for_each(|crew| crew.advance(length));
        }
        Ok(&self.fetched)
    }

    fn consume(&mut self, length: usize) {
        self.fetched.advance(length);
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}
