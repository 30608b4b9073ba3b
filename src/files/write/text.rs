//! JSON Lines and CSV.

use std::ops::Range;

use serde_json::Value as Json;

use super::kind::is_number;
use super::{Column, Sheet};
use crate::feature::Cell;

pub struct Encoder {
    pub is_csv: bool,
    names: Vec<String>,
    /// By column, what comes before its value.
    leads: Vec<Vec<u8>>,
}

impl Encoder {
    pub fn new(names: &[&str], is_csv: bool) -> Self {
        let lead = |(index, name): (usize, &&str)| match (is_csv, index) {
            (true, 0) => String::new(),
            (true, _) => ",".into(),
            (false, 0) => format!("{{{}:", Json::from(*name)),
            (false, _) => format!(",{}:", Json::from(*name)),
        };
        let leads = names.iter().enumerate().map(lead).map(String::into_bytes).collect();
        Self { is_csv, names: names.iter().map(|name| name.to_string()).collect(), leads }
    }

    pub fn header(&self) -> Vec<u8> {
        let mut out = Vec::new();
        if self.is_csv {
            for (lead, name) in self.leads.iter().zip(&self.names) {
                out.extend(lead);
                put_cell(&mut out, name.as_bytes());
            }
            out.push(b'\n');
        }
        out
    }

    /// `rows` are those of `carried` that go with the sheet's.
    pub fn put_rows(
        &self,
        out: &mut Vec<u8>,
        carried: &[Column],
        rows: Range<usize>,
        sheet: &Sheet,
    ) -> anyhow::Result<()> {
        let ((before, features), mut scratch) = (self.leads.split_at(carried.len()), Vec::new());
        for (row, cells) in rows.zip(sheet.rows.chunks(features.len().max(1))) {
            for (lead, column) in before.iter().zip(carried) {
                out.extend(lead);
                match (self.is_csv, &*column.json(row)) {
                    (true, Json::Null) => {}
                    (true, Json::String(text)) => put_cell(out, text.as_bytes()),
                    (true, other) => put_cell(out, other.to_string().as_bytes()),
                    (false, value) => serde_json::to_writer(&mut *out, value)?,
                }
            }
            for (lead, cell) in features.iter().zip(cells) {
                out.extend(lead);
                let datum = sheet.cells.datum(*cell);
                match (self.is_csv, cell) {
                    (true, Cell::Integer(_) | Cell::Number(_)) => {
                        datum.with_text(&mut scratch, |text| out.extend(text))
                    }
                    (true, _) => datum.with_text(&mut scratch, |text| put_cell(out, text)),
                    (false, _) => serde_json::to_writer(&mut *out, &datum)?,
                }
            }
            out.extend(if self.is_csv { &b"\n"[..] } else { b"}\n" });
        }
        Ok(())
    }
}

/// Text that a spreadsheet would run as a formula gets an apostrophe before it. A number such as -15 is no formula.
fn put_cell(out: &mut Vec<u8>, text: &[u8]) {
    // Past apostrophes, so that taking one off such a cell always gives the text back.
    let first = text.iter().find(|byte| !b" '\n".contains(byte));
    let is_formula = first.is_some_and(|first| b"=+-@\t\r".contains(first)) && !is_number(text);
    if !is_formula && text.trim_ascii() == text && !text.iter().any(|byte| b",;\t\"\r\n".contains(byte)) {
        return out.extend(text);
    }
    out.extend(if is_formula { &b"\"'"[..] } else { b"\"" });
    for &byte in text {
        out.extend(std::iter::repeat_n(byte, if byte == b'"' { 2 } else { 1 }));
    }
    out.push(b'"');
}
