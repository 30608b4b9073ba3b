//! CSV and TSV, as spreadsheets and exports write them.

use std::borrow::Cow;
use std::io::Read;
use std::sync::Arc;

use anyhow::{Context, bail};

use super::column_type::{ColumnSample, ColumnType};
use super::figures::{Decimal, is_rounded, with_point};
use super::lines::{Cutter, Lines, count_line_ends};
use super::split::{Row, rows_end};
use super::{Batch, Format, Next, Pieces, Reading, unfit};
use crate::decode::{Found, Header, Offers};
use crate::files::Crew;
use crate::ingest::{Reason, Rejection};

/// A title and notes may stand above the header.
const MOST_TITLE_ROWS: usize = 30;
/// Column types are inferred from at most this many rows.
const MAX_SAMPLE_ROWS: usize = 1_000;

/// How one file is laid out.
pub struct Table {
    /// Up to the last column that has one.
    pub names: Vec<String>,
    separator: u8,
    header: Header,
    /// The columns that are read as numbers.
    numbers: Vec<usize>,
    /// By column index.
    column_types: Vec<ColumnType>,
    pub decimal: Decimal,
}

pub(super) fn pieces(
    stream: Box<dyn Read + Send>,
    format: Format,
    reading: &Reading,
    crew: &Crew,
) -> anyhow::Result<Pieces> {
    let mut cutter = Cutter::new(stream, reading.batch_bytes)?;
    if cutter.ahead.numbered().next().is_none() {
        return Ok(Box::new(std::iter::empty()));
    }
    // Of two that fit equally well, the later is taken.
    let separators = if format == Format::Tsv { *b"|;,\t" } else { *b"|\t;," };
    let (names, separator, end) = match &reading.columns {
        Some(names) => {
            let line = cutter.ahead.numbered().next().map_or(&[][..], |(_, line)| line);
            let count = |separator| names_in(&mut { line }, separator).len();
            let separator = separators.into_iter().max_by_key(|each| (count(*each) == names.len(), count(*each)));
            (names.iter().map(|name| name.trim().to_owned()).collect(), separator.unwrap_or(b','), 0)
        }
        None => find_header(&cutter.ahead.text, separators, reading)?,
    };
    cutter.take(end);
    let header = Header::new(&names, &reading.want).map_err(anyhow::Error::msg)?;
    let numbers = header.columns().filter(|(_, key)| reading.numbers.iter().any(|path| path == key));
    let numbers = numbers.map(|(column, _)| column).collect();
    // Labels with commas between their cells come from elsewhere than events with commas in their numbers.
    let decimal = reading.decimal.filter(|_| !reading.every_column || separator != b',');
    let decimal = decimal.unwrap_or(if separator == b';' { Decimal::Doubtful } else { Decimal::Point });
    let mut table = Table { names, separator, header, numbers, column_types: Vec::new(), decimal };
    table.column_types = table.infer_column_types(&cutter, reading, crew)?;
    let table = Arc::new(table);
    Ok(cutter.pieces(move |text| rows_end(text, separator), move |lines| Batch::Table(lines, Arc::clone(&table))))
}

/// Takes the first row off the text.
fn names_in(text: &mut &[u8], separator: u8) -> Vec<String> {
    let mut row = Row::default();
    *text = row.split(text, separator);
    let named = row.cells.iter().rposition(|cell| !cell.raw.is_empty()).map_or(0, |last| last + 1);
    row.cells[..named].iter().map(|cell| String::from_utf8_lossy(&cell.text()).trim().to_owned()).collect()
}

/// The header is the first row that names the most of the wanted columns. Returns its names, separator and end.
fn find_header(text: &[u8], separators: [u8; 4], reading: &Reading) -> anyhow::Result<(Vec<String>, u8, usize)> {
    let candidates = separators.into_iter().flat_map(|separator| {
        let mut rest = text;
        (0..MOST_TITLE_ROWS).map(move |_| (names_in(&mut rest, separator), separator, text.len() - rest.len()))
    });
    let score = |names: &[String]| {
        let is_wanted = |name: &&String| {
            Header::new(std::slice::from_ref(name), &reading.want).is_ok_and(|header| header.columns().count() > 0)
        };
        names.iter().filter(is_wanted).count()
    };
    let best = candidates.max_by_key(|(names, _, end)| (score(names), std::cmp::Reverse(*end)));
    let best = best.context("it has no header")?;
    // One name alone can be a value that happens to be spelled like a column.
    if score(&best.0) < 2 && count_line_ends(&text[..best.2]) > 1 || score(&best.0) == 0 {
        let wanted = reading.want.paths().collect::<Vec<_>>().join("`, `");
        let remedy = if reading.every_column { "add one" } else { "add one, or name the columns with --columns" };
        bail!("it has no header that names the columns `{wanted}`: {remedy}");
    }
    Ok(best)
}

impl Table {
    fn infer_column_types(&self, cutter: &Cutter, reading: &Reading, crew: &Crew) -> anyhow::Result<Vec<ColumnType>> {
        let mut rows = self.cells(&cutter.ahead);
        if !cutter.is_at_end {
            // The buffer can end inside a cell.
            rows.rest = &rows.rest[..rows_end(rows.rest, self.separator)];
        }
        let mut samples: Vec<_> = self.header.columns().map(|_| ColumnSample::default()).collect();
        let mut is_fully_quoted = true;
        for _ in 0..MAX_SAMPLE_ROWS {
            let Some((_, Ok(()))) = rows.advance() else { continue };
            is_fully_quoted &= rows.row.cells.iter().all(|cell| cell.is_quoted || cell.raw.is_empty());
            for ((column, _), sample) in self.header.columns().zip(&mut samples) {
                sample.add_cell(rows.row.cells[column]);
            }
        }
        let mut column_types = vec![ColumnType::Text; self.names.len()];
        for ((column, path), sample) in self.header.columns().zip(&samples) {
            column_types[column] =
                reading.column_types.resolve_type((&self.names[column], path), sample, is_fully_quoted, crew)?;
        }
        Ok(column_types)
    }

    pub fn cells<'d>(&'d self, lines: &'d Lines) -> TableRows<'d> {
        TableRows { table: self, rest: &lines.text, line: lines.first, row: Row::default() }
    }

    pub(super) fn rows<'d>(&'d self, lines: &'d Lines, offers: &mut Offers) -> TableRows<'d> {
        self.header.offer(offers);
        self.cells(lines)
    }
}

pub struct TableRows<'d> {
    table: &'d Table,
    rest: &'d [u8],
    line: u64,
    row: Row<'d>,
}

impl<'d> TableRows<'d> {
    /// To the next row, past blank ones and repeats of the header. One that is not refused has every column.
    pub fn advance(&mut self) -> Next {
        let names = &self.table.names;
        while !self.rest.is_empty() {
            self.rest = self.row.split(self.rest, self.table.separator);
            let (line, cells) = (self.line, &self.row.cells);
            self.line += self.row.lines;
            let is_header =
                || cells.iter().map(|cell| cell.raw).take(names.len()).eq(names.iter().map(String::as_bytes));
            if self.row.is_blank() || is_header() {
                continue;
            }
            let cause = match cells.get(names.len()..) {
                _ if self.row.has_open_quote => "a quote is opened and not closed: double a quote within a cell".into(),
                Some(spare) if spare.iter().all(|cell| cell.raw.is_empty()) => return Some((line, Ok(()))),
                spare => format!(
                    "it has {} cells for {} columns: {}",
                    cells.len(),
                    names.len(),
                    if spare.is_some() {
                        "quote a cell that holds the separator"
                    } else {
                        "the row is cut off, or no data"
                    }
                ),
            };
            return Some((line, Err(Reason::Malformed.because(cause))));
        }
        None
    }

    pub fn cell(&self, column: usize) -> Cow<'d, [u8]> {
        self.row.cells[column].text()
    }

    pub(super) fn next<'a>(&mut self, found: &mut Found<'a>) -> Next
    where
        'd: 'a,
    {
        let (line, shape) = self.advance()?;
        Some((line, shape.and_then(|()| self.read(found))))
    }

    fn read<'a>(&self, found: &mut Found<'a>) -> Result<(), Box<Rejection>>
    where
        'd: 'a,
    {
        let (table, arena) = (self.table, found.arena());
        let plain = |column| match self.cell(column) {
            Cow::Borrowed(text) => text,
            Cow::Owned(text) => &*arena.alloc_slice_copy(&text),
        };
        let cell = |column| match plain(column) {
            text if table.decimal == Decimal::Comma && table.numbers.contains(&column) => {
                with_point(text).map_or(text, |number| arena.alloc_slice_copy(number.as_bytes()))
            }
            text => table.column_types[column].normalize_text(text),
        };
        for (column, path) in table.header.columns() {
            let remedy = match self.row.cells[column].raw {
                text if table.numbers.contains(&column) => table.decimal.remedy(text),
                text => is_rounded(text).then_some("a spreadsheet has rounded it: export the column as text"),
            };
            let check_type = || table.column_types[column].check_cell(self.row.cells[column], path);
            if let Some(remedy) = remedy.map(str::to_owned).or_else(check_type) {
                let (name, text) = (&table.names[column], String::from_utf8_lossy(plain(column)));
                return Err(Reason::Malformed.because(format!("`{name}` is `{text:.64}`: {remedy}")));
            }
        }
        table.header.read(cell, found).map_err(unfit)
    }
}
