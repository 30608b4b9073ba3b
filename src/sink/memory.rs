//! The demo's store. It has one writer and loses nothing, so it needs no fence and no checks.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use dashmap::DashMap;

use crate::clock::now;
use crate::feature::Cell;
use crate::port::{Action, Body, Receipt, Request, Rows, Sink, Verdict};

/// By view and key: the text of each cell that is not absent, by its index.
pub type Store = DashMap<(usize, Vec<u8>), BTreeMap<usize, String>>;

pub struct MemorySink {
    store: Arc<Store>,
    receipts: VecDeque<Receipt>,
}

impl MemorySink {
    pub fn new(store: &Arc<Store>) -> Self {
        Self { store: Arc::clone(store), receipts: VecDeque::new() }
    }

    fn write(&self, rows: &Rows) {
        let mut scratch = Vec::new();
        for change in rows.changes.iter().filter(|change| !matches!(change.action, Action::Check)) {
            let key = (rows.index, rows.key(change).unwrap_or_default().to_vec());
            if matches!(change.action, Action::Whole { .. } | Action::Delete) {
                self.store.remove(&key);
            }
            for (index, datum) in rows.written(change.action) {
                let mut row = self.store.entry(key.clone()).or_default();
                match datum.cell {
                    Cell::Absent => row.remove(&index),
                    _ => row.insert(
                        index,
                        datum.with_text(&mut scratch, |text| String::from_utf8_lossy(text).into_owned()),
                    ),
                };
            }
        }
    }
}

impl Sink for MemorySink {
    fn submit(&mut self, request: Arc<Request>) {
        if let Body::Rows(rows) = &request.body {
            self.write(rows);
        }
        let verdict = Verdict::Done { mismatched: Vec::new() };
        self.receipts.push_back(request.receipt(verdict, now().steady));
    }

    fn receipt(&mut self) -> Option<Receipt> {
        self.receipts.pop_front()
    }
}
