//! Feast's layout. Other views share each hash, so nothing is replaced or expires, and only a removed feature's field is removed.

use std::sync::Arc;

use super::encode::Hashes;
use super::packer::{CHECK, DELTA, Packer, SET};
use crate::feature::{Cell, Cells, Evaluator, Mark, NO_ROW, View};
use crate::port::{Action, Change, Rows};
use crate::sink::feast::{Layout, field, value};
use crate::sink::stamp::digest_text;
use crate::sink::trouble::Unfit;
use crate::time::Millis;

/// Feast has no empty row. This hash has a field for each view that withholds features.
pub fn withheld_key(prefix: &str, project: &str) -> String {
    format!("{prefix}:_withheld:{project}")
}

/// That hash's fields for [`Rows::format_withheld`].
pub fn get_withheld_fields(view: &str) -> [String; 2] {
    [view.into(), format!("{view}:details")]
}

pub struct FeastHashes {
    layout: Layout,
    withheld_key: String,
    empty: (Cells, Mark),
    unfit: Unfit,
    scratch: Vec<u8>,
    /// What begins each row of the request at hand: its time, and its version up to the digest.
    stamp: Packer,
}

impl FeastHashes {
    pub fn new(view: &Arc<View>, layout: Layout, withheld_key: String) -> Self {
        let mut cells = Cells::default();
        let (row, _) = Evaluator::new(Arc::clone(view)).empty_row(&mut cells);
        let unfit = Unfit::new("feast", &view.name, "its key is not the plain int64 that `key_types` says");
        Self { layout, withheld_key, empty: (cells, row), unfit, scratch: Vec::new(), stamp: Packer::default() }
    }

    fn pack_row(&mut self, rows: &Rows, change: &Change, packed: &mut Packer) {
        let Some(key) = rows.key(change) else {
            let (fields, values) = (get_withheld_fields(&rows.view.name), rows.format_withheld());
            let value_count = values.iter().flatten().count();
            packed.head(SET, NO_ROW, None, value_count, fields.len() - value_count);
            for (index, field) in fields.iter().enumerate() {
                packed.text(field.as_bytes());
                values.iter().for_each(|values| packed.text(values[index].as_bytes()));
            }
            return;
        };
        if self.layout.key.write(&mut self.scratch, key).is_none() {
            if !matches!(change.action, Action::Check) {
                self.unfit.note();
            }
            return packed.head(SET, NO_ROW, None, 0, 0);
        }
        let (operation, base, cells, row, changed) = match change.action {
            Action::Check => return packed.head(CHECK, change.digest, None, 0, 0),
            Action::Delete => (SET, NO_ROW, &self.empty.0, self.empty.1, None),
            Action::Whole { row, .. } => (SET, NO_ROW, &rows.cells, row, None),
            Action::Delta { row, changed, base, .. } => (DELTA, base, &rows.cells, row, Some(changed)),
        };
        let is_written = |index: usize| changed.is_none_or(|changed| rows.view.depends[index] & changed != 0);
        let written = cells.row(row, rows.view.width()).enumerate().filter(|(index, _)| is_written(*index));
        let removed = if operation == SET { &rows.removed[..] } else { &[] };
        packed.head(operation, base, None, written.clone().count() + 2, removed.len());
        packed.raw(self.stamp.bytes());
        packed.raw(&digest_text(change.digest));
        for (index, datum) in written {
            self.scratch.clear();
            value::put(
                &mut self.scratch,
                if rows.withheld.contains(&index) { cells.datum(Cell::Absent) } else { datum },
            );
            packed.text(&self.layout.fields[index]);
            packed.text(&self.scratch);
        }
        removed.iter().for_each(|name| packed.text(&field(&rows.view.name, name)));
    }
}

impl Hashes for FeastHashes {
    fn begin(&mut self, as_of: Millis, stamp: &[u8]) {
        self.scratch.clear();
        value::put_time(&mut self.scratch, as_of);
        self.stamp.restart();
        self.stamp.text(self.layout.time_field.as_bytes());
        self.stamp.text(&self.scratch);
        self.stamp.text(self.layout.version_field.as_bytes());
        self.stamp.open_stamp(stamp);
    }

    fn pack(&mut self, rows: &Rows, changes: &[Change], packed: &mut Packer) {
        changes.iter().for_each(|change| self.pack_row(rows, change, packed));
        packed.text(self.layout.version_field.as_bytes());
    }

    fn key(&self, out: &mut Vec<u8>, rows: &Rows, change: &Change) -> bool {
        let Some(key) = rows.key(change) else {
            self.withheld_key.as_bytes().clone_into(out);
            return true;
        };
        self.layout.key.write(out, key).is_some()
    }
}
