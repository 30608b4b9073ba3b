//! Text in runs of whole rows, and JSON Lines.

use std::io::Read;

use anyhow::{Context, ensure};
use memchr::{memchr_iter, memchr2, memrchr2};

use super::{Batch, Next, Piece, Pieces, Reading, as_utf8, unfit};
use crate::decode::{Found, Offers, Want, read_json};
use crate::ingest::{LARGEST_RECORD, Reason};
use crate::wire::Malformed;

pub struct Lines {
    pub(super) text: Vec<u8>,
    /// The number of the first, from 1.
    pub(super) first: u64,
}

/// Cuts a stream of text into [`Lines`].
pub(super) struct Cutter {
    stream: Box<dyn Read + Send>,
    size: usize,
    /// Read, and not yet handed out.
    pub ahead: Lines,
    pub is_at_end: bool,
}

impl Cutter {
    pub fn new(stream: Box<dyn Read + Send>, size: usize) -> anyhow::Result<Self> {
        let ahead = Lines { text: Vec::new(), first: 1 };
        let mut cutter = Self { stream: Box::new(as_utf8(stream)), size, ahead, is_at_end: false };
        cutter.read(size)?;
        Ok(cutter)
    }

    fn read(&mut self, more: usize) -> anyhow::Result<()> {
        self.ahead.text.reserve_exact(more);
        let read = (&mut self.stream).take(more as u64).read_to_end(&mut self.ahead.text);
        let line = || self.ahead.first + count_line_ends(&self.ahead.text);
        self.is_at_end =
            read.with_context(|| format!("it is cut off, damaged or out of reach near line {}", line()))? < more;
        Ok(())
    }

    /// The first so many bytes.
    pub fn take(&mut self, length: usize) -> Lines {
        let rest = self.ahead.text.split_off(length);
        let rest = Lines { text: rest, first: self.ahead.first + count_line_ends(&self.ahead.text) };
        std::mem::replace(&mut self.ahead, rest)
    }

    /// `rows_end` says where the last whole row of a text ends.
    fn next(&mut self, rows_end: &impl Fn(&[u8]) -> usize) -> anyhow::Result<Option<Lines>> {
        if !self.is_at_end && self.ahead.text.len() < self.size {
            self.read(self.size)?;
        }
        while !self.is_at_end {
            // A line feed may follow.
            let text = self.ahead.text.strip_suffix(b"\r").unwrap_or(&self.ahead.text);
            let is_overlong = text.len() > LARGEST_RECORD;
            match rows_end(text) {
                0 if is_overlong => {
                    let (end, line) = (lines_end(text), self.ahead.first);
                    ensure!(end > 0, "line {line} has over {LARGEST_RECORD} bytes: write one record on each line");
                    return Ok(Some(self.take(end)));
                }
                0 => self.read(text.len().max(1))?,
                end => return Ok(Some(self.take(end))),
            }
        }
        Ok(Some(self.take(self.ahead.text.len())).filter(|lines| !lines.text.is_empty()))
    }

    pub fn pieces(
        mut self,
        rows_end: impl Fn(&[u8]) -> usize + Send + 'static,
        batch: impl Fn(Lines) -> Batch + Send + 'static,
    ) -> Pieces {
        let piece = move |lines| Box::new(std::iter::once(Ok(batch(lines)))) as Piece;
        Box::new(std::iter::from_fn(move || self.next(&rows_end).map(|lines| lines.map(&piece)).transpose()))
    }
}

/// Where the last whole line ends.
pub(super) fn lines_end(text: &[u8]) -> usize {
    memrchr2(b'\n', b'\r', text).map_or(0, |last| last + 1)
}

/// Of any of the three kinds.
pub(super) fn count_line_ends(text: &[u8]) -> u64 {
    let lone_returns = memchr_iter(b'\r', text).filter(|at| text.get(at + 1) != Some(&b'\n'));
    (memchr_iter(b'\n', text).count() + lone_returns.count()) as u64
}

/// What follows the line end that the text starts with.
pub(super) fn after_line_end(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"\r\n").or(text.get(1..)).unwrap_or_default()
}

impl Lines {
    /// Those that are not blank, each with its number.
    pub fn numbered(&self) -> Numbered<'_> {
        Numbered { rest: &self.text, next: self.first }
    }
}

pub struct Numbered<'d> {
    rest: &'d [u8],
    next: u64,
}

impl<'d> Iterator for Numbered<'d> {
    type Item = (u64, &'d [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        while !self.rest.is_empty() {
            let (line, rest) = self.rest.split_at(memchr2(b'\n', b'\r', self.rest).unwrap_or(self.rest.len()));
            (self.rest, self.next) = (after_line_end(rest), self.next + 1);
            // Files that are joined end to end each bring their byte-order mark.
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
            if !line.is_empty() {
                return Some((self.next - 1, line));
            }
        }
        None
    }
}

pub(super) fn json_pieces(stream: Box<dyn Read + Send>, reading: &Reading) -> anyhow::Result<Pieces> {
    let cutter = Cutter::new(stream, reading.batch_bytes)?;
    let first = cutter.ahead.numbered().next().map_or(&[][..], |(_, line)| line);
    ensure!(
        reading.is_list || !first.starts_with(b"["),
        "it holds a JSON array, and not a record on each line: convert it with jq -c '.[]'"
    );
    ensure!(first != b"{", "its JSON is spread over lines: put each record on one, with jq -c .");
    Ok(cutter.pieces(lines_end, Batch::Json))
}

pub(super) struct JsonRows<'d> {
    lines: Numbered<'d>,
    want: &'d Want,
}

impl<'d> JsonRows<'d> {
    pub fn new(lines: &'d Lines, want: &'d Want, offers: &mut Offers) -> Self {
        offers.anything(want);
        Self { lines: lines.numbered(), want }
    }

    pub fn next<'a>(&mut self, found: &mut Found<'a>) -> Next
    where
        'd: 'a,
    {
        let (number, line) = self.lines.next()?;
        let explain = |fault: Malformed| match serde_json::from_slice::<serde::de::IgnoredAny>(line) {
            Err(syntax) if !fault.is_limit() && fault != Malformed::Utf8 => {
                Reason::Malformed.because(not_json(&syntax))
            }
            _ => unfit(fault),
        };
        Some((number, read_json(self.want, line, found).map_err(explain)))
    }
}

pub fn not_json(syntax: &serde_json::Error) -> String {
    format!("it is not JSON: {}", syntax.to_string().replace(" line 1 ", " "))
}
