//! The values of rows. Many rows share a few buffers, so that making one allocates nothing.

use std::borrow::Cow;

use serde::{Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::value::{Value, whole, with_decimal};

/// The digest that stands for no row at all. No row has it, nor 0.
pub const NO_ROW: u64 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Cell {
    #[default]
    Absent,
    Integer(i64),
    Number(f64),
    /// A range of [`Cells`]' text.
    Text(u32, u32),
    /// A range of [`Cells`]' elements.
    List(u32, u32),
    /// A range of [`Cells`]' entries, sorted by name. No value in it is absent.
    Map(u32, u32),
}

/// What a cell holds whenever it is not absent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CellType {
    Plain(Plain),
    /// From texts to values of this type.
    Map(Plain),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plain {
    Integer,
    Number,
    Text,
    /// Of texts.
    List,
}

impl CellType {
    pub fn is_number(self) -> bool {
        matches!(self, Self::Plain(Plain::Integer | Plain::Number))
    }
}

impl Cell {
    #[inline]
    pub fn number(number: f64) -> Self {
        if number.is_finite() { Self::Number(number) } else { Self::Absent }
    }

    /// As a formula reads it.
    #[inline]
    pub fn value(self) -> Value<'static> {
        match self {
            Self::Integer(number) => Value::Int(number),
            Self::Number(number) => Value::Float(number),
            _ => Value::None,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Cells {
    /// Row after row.
    pub(super) rows: Vec<Cell>,
    elements: Vec<Cell>,
    entries: Vec<[Cell; 2]>,
    text: Vec<u8>,
    /// How many lists and maps were made from more texts than their `max_keys`.
    pub overflows: u64,
}

/// Where a row begins in [`Cells`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Mark {
    pub(super) row: usize,
    elements: u32,
    entries: u32,
    text: usize,
}

impl Cells {
    pub fn with_capacity(cells: usize) -> Self {
        Self {
            rows: Vec::with_capacity(cells),
            elements: Vec::with_capacity(cells / 8),
            entries: Vec::new(),
            text: Vec::with_capacity(cells * 2),
            overflows: 0,
        }
    }

    pub fn mark(&self) -> Mark {
        let (elements, entries) = (self.elements.len() as u32, self.entries.len() as u32);
        Mark { row: self.rows.len(), elements, entries, text: self.text.len() }
    }

    /// Takes back all that was added since the mark.
    pub fn rewind(&mut self, mark: Mark) {
        self.rows.truncate(mark.row);
        self.elements.truncate(mark.elements as usize);
        self.entries.truncate(mark.entries as usize);
        self.text.truncate(mark.text);
    }

    pub fn text_bytes(&self) -> usize {
        self.text.len()
    }

    #[inline]
    pub fn text(&mut self, text: &[u8]) -> Cell {
        let start = self.text.len();
        self.text.extend_from_slice(text);
        Cell::Text(start as u32, self.text.len() as u32)
    }

    #[inline]
    pub fn list<'a>(&mut self, texts: impl Iterator<Item = &'a [u8]>) -> Cell {
        let start = self.elements.len();
        for text in texts {
            let element = self.text(text);
            self.elements.push(element);
        }
        Cell::List(start as u32, self.elements.len() as u32)
    }

    /// `entries` are sorted by name, and `value` makes a cell that is no map. An absent one is left out.
    pub fn map<'a, T>(
        &mut self,
        entries: impl Iterator<Item = (&'a [u8], T)>,
        mut value: impl FnMut(T, &mut Self) -> Cell,
    ) -> Cell {
        let start = self.entries.len();
        for (name, source) in entries {
            let value = value(source, self);
            if value != Cell::Absent {
                let name = self.text(name);
                self.entries.push([name, value]);
            }
        }
        Cell::Map(start as u32, self.entries.len() as u32)
    }

    #[inline]
    pub fn datum(&self, cell: Cell) -> Datum<'_> {
        Datum { cell, cells: self }
    }

    #[inline]
    pub fn row(&self, mark: Mark, width: usize) -> impl Iterator<Item = Datum<'_>> + Clone {
        self.rows[mark.row..][..width].iter().map(|cell| self.datum(*cell))
    }

    /// 48 bits that any worker derives from the same values.
    pub(super) fn digest(&self, mark: Mark, seed: u64) -> u64 {
        (self.mix_all(seed, &self.rows[mark.row..]) >> 16).max(NO_ROW + 1)
    }

    fn mix_all(&self, hash: u64, cells: &[Cell]) -> u64 {
        cells.iter().fold(hash, |hash, cell| self.mix(hash, *cell))
    }

    #[inline(always)]
    fn mix(&self, hash: u64, cell: Cell) -> u64 {
        let word = match cell {
            Cell::Absent => f64::NAN.to_bits(),
            Cell::Integer(number) => number as u64,
            Cell::Number(number) => number.to_bits(),
            Cell::Text(..) => xxh3_64_with_seed(self.datum(cell).bytes(), hash),
            Cell::List(start, end) => self.mix_all(!hash, &self.elements[start as usize..end as usize]),
            Cell::Map(start, end) => self.mix_all(!hash, self.entries[start as usize..end as usize].as_flattened()),
        };
        let product = u128::from(hash.rotate_left(23) ^ word ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
        (product >> 64) as u64 ^ product as u64
    }
}

/// A cell with the buffers that it points into.
#[derive(Clone, Copy)]
pub struct Datum<'a> {
    pub cell: Cell,
    cells: &'a Cells,
}

impl<'a> Datum<'a> {
    /// Empty unless it is text.
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        if let Cell::Text(start, end) = self.cell { &self.cells.text[start as usize..end as usize] } else { &[] }
    }

    pub fn string(self) -> Cow<'a, str> {
        str::from_utf8(self.bytes()).map_or_else(|_| String::from_utf8_lossy(self.bytes()), Cow::Borrowed)
    }

    /// Empty unless it is a list.
    #[inline]
    pub fn elements(self) -> impl ExactSizeIterator<Item = Datum<'a>> {
        let range = if let Cell::List(start, end) = self.cell { start as usize..end as usize } else { 0..0 };
        self.cells.elements[range].iter().map(move |cell| self.cells.datum(*cell))
    }

    /// Each name with its value, sorted by name. Empty unless it is a map.
    pub fn entries(self) -> impl ExactSizeIterator<Item = (Datum<'a>, Datum<'a>)> {
        let range = if let Cell::Map(start, end) = self.cell { start as usize..end as usize } else { 0..0 };
        self.cells.entries[range].iter().map(move |[name, value]| (self.cells.datum(*name), self.cells.datum(*value)))
    }

    /// Lends what a store of texts holds: a decimal number, plain text, or JSON. `scratch` is reused between calls.
    #[inline]
    pub fn with_text<T>(self, scratch: &mut Vec<u8>, read: impl FnOnce(&[u8]) -> T) -> T {
        match self.cell {
            Cell::Integer(number) => read(itoa::Buffer::new().format(number).as_bytes()),
            Cell::Number(number) => with_decimal(number, read),
            Cell::Absent | Cell::Text(..) => read(self.bytes()),
            Cell::List(..) | Cell::Map(..) => {
                scratch.clear();
                // Writing to memory cannot fail.
                let _ = serde_json::to_writer(&mut *scratch, &self);
                read(scratch)
            }
        }
    }
}

impl Serialize for Datum<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.cell {
            Cell::Absent => serializer.serialize_none(),
            Cell::Integer(number) => serializer.serialize_i64(number),
            Cell::Number(number) => match whole(number) {
                Some(integer) => serializer.serialize_i64(integer),
                None => serializer.serialize_f64(number),
            },
            Cell::Text(..) => serializer.serialize_str(&self.string()),
            Cell::List(..) => serializer.collect_seq(self.elements()),
            Cell::Map(..) => serializer.collect_map(self.entries()),
        }
    }
}
