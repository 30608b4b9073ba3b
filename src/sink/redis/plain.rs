//! Our own layout: a hash for each row, with a text for each feature.

use super::encode::Hashes;
use super::packer::{CHECK, DELETE, DELTA, Packer, WHOLE};
use crate::feature::{Cell, NO_ROW};
use crate::port::{Action, Change, Rows};
use crate::sink::stamp::digest_text;
use crate::time::Millis;

/// The empty row's fields for [`Rows::format_withheld`].
pub const WITHHELD_FIELDS: [&str; 2] = ["_withheld", "_withheld_details"];

/// `key` is `None` for the view's empty row.
pub fn row_key(out: &mut Vec<u8>, prefix: &str, view: &str, key: Option<&[u8]>) {
    out.clear();
    for part in [prefix.as_bytes(), b":", view.as_bytes()] {
        out.extend_from_slice(part);
    }
    if let Some(key) = key {
        out.push(b':');
        out.extend_from_slice(key);
    }
}

pub struct PlainHashes {
    prefix: String,
    /// Each cell's name, already packed.
    names: Vec<Packer>,
    text: Vec<u8>,
    /// What begins each row of the request at hand: `_as_of`, and `_v` up to its digest.
    stamp: Packer,
}

impl PlainHashes {
    pub fn new<'a>(names: impl Iterator<Item = &'a str>, prefix: &str) -> Self {
        let packed = |name: &str| {
            let mut packer = Packer::default();
            packer.text(name.as_bytes());
            packer
        };
        let names = names.map(packed).collect();
        Self { prefix: prefix.to_owned(), names, text: Vec::new(), stamp: Packer::default() }
    }

    #[inline]
    fn pack_row(&mut self, rows: &Rows, change: &Change, packed: &mut Packer) {
        let (operation, base, expires) = match change.action {
            Action::Delete => return packed.head(DELETE, NO_ROW, None, 0, 0),
            Action::Check => return packed.head(CHECK, change.digest, None, 0, 0),
            Action::Whole { expires, .. } => (WHOLE, NO_ROW, expires),
            Action::Delta { base, expires, .. } => (DELTA, base, expires),
        };
        let written = rows.written(change.action);
        let (values, removals) = written.clone().fold((0, 0), |(values, removals), (_, datum)| match datum.cell {
            Cell::Absent => (values, removals + 1),
            _ => (values + 1, removals),
        });
        let withheld = if change.key == Cell::Absent { rows.format_withheld() } else { None };
        packed.head(operation, base, expires, values + 2 + withheld.iter().flatten().count(), removals);
        // First in the hash, where the next delta finds it soonest.
        packed.raw(self.stamp.bytes());
        packed.raw(&digest_text(change.digest));
        for (field, value) in WITHHELD_FIELDS.iter().zip(withheld.iter().flatten()) {
            packed.text(field.as_bytes());
            packed.text(value.as_bytes());
        }
        for (index, datum) in written.clone().filter(|(_, datum)| datum.cell != Cell::Absent) {
            packed.raw(self.names[index].bytes());
            datum.with_text(&mut self.text, |text| packed.text(text));
        }
        if removals > 0 {
            written
                .filter(|(_, datum)| datum.cell == Cell::Absent)
                .for_each(|(index, _)| packed.raw(self.names[index].bytes()));
        }
    }
}

impl Hashes for PlainHashes {
    fn begin(&mut self, as_of: Millis, stamp: &[u8]) {
        self.stamp.restart();
        self.stamp.text(b"_as_of");
        self.stamp.text(itoa::Buffer::new().format(as_of).as_bytes());
        self.stamp.text(b"_v");
        self.stamp.open_stamp(stamp);
    }

    fn pack(&mut self, rows: &Rows, changes: &[Change], packed: &mut Packer) {
        changes.iter().for_each(|change| self.pack_row(rows, change, packed));
    }

    fn key(&self, out: &mut Vec<u8>, rows: &Rows, change: &Change) -> bool {
        row_key(out, &self.prefix, &rows.view.name, rows.key(change));
        true
    }
}
