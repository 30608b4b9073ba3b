//! Splits a row of CSV into cells.
//!
//! The `csv` crate does not say whether a cell was quoted, which decides whether its spaces are padding. It also lets
//! one stray quote swallow the rest of a file, where this costs one row.

use memchr::{memchr, memchr2, memchr3};

use super::lines::{after_line_end, count_line_ends, lines_end};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell<'t> {
    /// Without padding or the quotes around it.
    pub raw: &'t [u8],
    pub is_quoted: bool,
    has_doubled_quotes: bool,
}

impl<'t> Cell<'t> {
    pub fn text(self) -> std::borrow::Cow<'t, [u8]> {
        if !self.has_doubled_quotes {
            return self.raw.into();
        }
        let mut is_second = false;
        let is_kept = |byte: &u8| {
            is_second = *byte == b'"' && !is_second;
            !is_second
        };
        self.raw.iter().copied().filter(is_kept).collect()
    }
}

#[derive(Debug, Default)]
pub struct Row<'t> {
    pub cells: Vec<Cell<'t>>,
    /// How many lines it takes.
    pub lines: u64,
    /// Whether a cell opens a quote that it does not close.
    pub has_open_quote: bool,
    /// Whether more text could make it another row.
    is_cut: bool,
}

impl<'t> Row<'t> {
    /// Becomes the first row of `text`, and returns what follows it.
    pub fn split(&mut self, mut text: &'t [u8], separator: u8) -> &'t [u8] {
        self.cells.clear();
        (self.lines, self.has_open_quote, self.is_cut) = (1, false, false);
        loop {
            let (cell, rest) = self.quoted(text, separator).unwrap_or_else(|| {
                let (raw, rest) = text.split_at(memchr3(separator, b'\n', b'\r', text).unwrap_or(text.len()));
                (Cell { raw: raw.trim_ascii(), is_quoted: false, has_doubled_quotes: false }, rest)
            });
            self.cells.push(cell);
            match rest {
                [first, next @ ..] if *first == separator => text = next,
                _ => {
                    self.is_cut |= rest.is_empty();
                    return after_line_end(rest);
                }
            }
        }
    }

    #[inline]
    fn quoted(&mut self, text: &'t [u8], separator: u8) -> Option<(Cell<'t>, &'t [u8])> {
        let inner = after_spaces(text).strip_prefix(b"\"")?;
        let (mut end, mut has_doubled_quotes) = (0, false);
        loop {
            let Some(quote) = memchr(b'"', &inner[end..]) else {
                (self.has_open_quote, self.is_cut) = (true, true);
                return None;
            };
            end += quote;
            if inner.get(end + 1) != Some(&b'"') {
                break;
            }
            (end, has_doubled_quotes) = (end + 2, true);
        }
        let (raw, rest) = (&inner[..end], after_spaces(&inner[end + 1..]));
        let line_ends = if memchr2(b'\n', b'\r', raw).is_some() { count_line_ends(raw) } else { 0 };
        if rest.first().is_some_and(|next| ![separator, b'\n', b'\r'].contains(next)) {
            // Within a line the quotes are plain text, as in `"Best" shoes`.
            self.has_open_quote |= line_ends > 0;
            return None;
        }
        self.lines += line_ends;
        Some((Cell { raw, is_quoted: true, has_doubled_quotes }, rest))
    }

    pub fn is_blank(&self) -> bool {
        self.cells.iter().all(|cell| cell.raw.is_empty())
    }
}

#[inline]
fn after_spaces(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| **byte == b' ').count()..]
}

/// Where the last whole row ends. Only rows with quotes need splitting for that.
pub fn rows_end(text: &[u8], separator: u8) -> usize {
    let (mut rest, mut row) = (text, Row::default());
    while let Some(quote) = memchr(b'"', rest) {
        rest = &rest[lines_end(&rest[..quote])..];
        let next = row.split(rest, separator);
        if row.is_cut {
            return text.len() - rest.len();
        }
        rest = next;
    }
    text.len() - rest.len() + lines_end(rest)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn rows(mut text: &[u8]) -> Vec<Vec<Vec<u8>>> {
        let (mut rows, mut row) = (Vec::new(), Row::default());
        while !text.is_empty() {
            text = row.split(text, b',');
            rows.push(row.cells.iter().map(|cell| cell.text().into_owned()).collect());
        }
        rows
    }

    proptest! {
        #[test]
        fn it_reads_what_the_library_writes(table in prop::collection::vec(["[a,\"\n\r ]{0,5}"; 3], 0..6)) {
            let mut writer = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(Vec::new());
            table.iter().for_each(|row| writer.write_record(row).unwrap());
            let expected: Vec<_> = table.iter().map(|row| row.clone().map(String::into_bytes).to_vec()).collect();
            prop_assert_eq!(rows(&writer.into_inner().unwrap()), expected);
        }

        #[test]
        fn a_cut_changes_no_row(text in "[a,\"\n ]{0,30}", seen in 0..30usize) {
            let text = text.as_bytes();
            let (before, after) = text.split_at(rows_end(&text[..seen.min(text.len())], b','));
            prop_assert_eq!([rows(before), rows(after)].concat(), rows(text));
        }
    }
}
