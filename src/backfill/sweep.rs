//! Walks each key's events in order of time, through the state that a worker keeps, and takes its row when asked.

use std::sync::Arc;

use bumpalo::Bump;

use super::answer::put_row;
use super::coverage::IncompleteRowCounter;
use super::deal::event_of;
use super::sorted::{Item, Sorted};
use super::spool::Spool;
use crate::config::{EVENT_TYPE, FieldId, Plan, TIME};
use crate::feature::{Cells, Mark, Spread, View};
use crate::state::{Admission, HOT_AFTER, History, Memory};
use crate::time::Millis;
use crate::value::Value;
use crate::wire::{Input, Output, same};

/// The ids of keys that are done with are dropped once they take this much.
const MOST_ID_BYTES: usize = 256 << 10;

/// What is worth telling the user.
#[derive(Debug, Default)]
pub struct Remarks {
    pub duplicates: u64,
    pub bad_numbers: u64,
    /// The first one's origin, field and text.
    pub bad_number: Option<(u64, FieldId, String)>,
    pub overflows: u64,
    /// Whether any row counts an event.
    pub has_counted: bool,
}

impl Remarks {
    pub fn include(&mut self, other: Self) {
        self.duplicates += other.duplicates;
        self.bad_numbers += other.bad_numbers;
        self.bad_number = self.bad_number.take().into_iter().chain(other.bad_number).min();
        self.overflows += other.overflows;
        self.has_counted |= other.has_counted;
    }
}

/// One thread's.
pub struct Sweep {
    view: Arc<View>,
    memory: Memory,
    field_count: usize,
    numbers: Vec<FieldId>,
    arena: Bump,
    cells: Cells,
    key: Vec<u8>,
    /// The latest row, as an answer has it.
    row: Vec<u8>,
    /// Whether a feature counts any event in it.
    has_row: bool,
    /// When it is out of date.
    due: Millis,
    pub answers: Spool,
    pub remarks: Remarks,
    pub incomplete_rows: IncompleteRowCounter,
}

impl Sweep {
    pub fn new(plan: &Plan, view: &Arc<View>, answers: Spool, incomplete_rows: IncompleteRowCounter) -> Self {
        Self {
            memory: Memory::new(view, HOT_AFTER, fastrand::u64(..)),
            field_count: plan.fields.len(),
            numbers: view.numbers_read().into_iter().collect(),
            view: Arc::clone(view),
            arena: Bump::new(),
            cells: Cells::default(),
            key: Vec::new(),
            row: Vec::new(),
            has_row: false,
            due: Millis::MIN,
            answers,
            remarks: Remarks::default(),
            incomplete_rows,
        }
    }

    /// Answers into the bin of each label's batch, with the label's index in that batch.
    pub fn at_labels(&mut self, events: &mut Sorted<'_>, labels: &mut Sorted<'_>) -> anyhow::Result<()> {
        while let Some((rank, first)) = labels.peek() {
            while events.peek().is_some_and(|(own, event)| own < rank || (own == rank && event.key < first.key)) {
                events.advance()?;
            }
            let mut history = self.open(first.key)?;
            while let Some((_, label)) = labels.peek().filter(|(_, label)| same(label.key, &self.key)) {
                self.evaluate(&mut history, events, label.time)?;
                self.answer((label.origin >> 32) as usize, &(label.origin as u32).to_le_bytes())?;
                self.incomplete_rows.record_row(label.time);
                labels.advance()?;
            }
            self.close(history);
        }
        Ok(())
    }

    /// Answers into one bin, with the key, for each key that has a row. No event is as late as `at`.
    pub fn at_time(&mut self, events: &mut Sorted<'_>, at: Millis, bin: usize) -> anyhow::Result<()> {
        while let Some((_, first)) = events.peek() {
            let mut history = self.open(first.key)?;
            self.evaluate(&mut history, events, at)?;
            if self.has_row {
                self.answer(bin, history.key())?;
                self.incomplete_rows.record_row(at);
            }
            while events.peek().is_some_and(|(_, event)| same(event.key, &self.key)) {
                events.advance()?;
            }
            self.close(history);
        }
        Ok(())
    }

    fn open(&mut self, key: &[u8]) -> anyhow::Result<History> {
        key.clone_into(&mut self.key);
        self.due = Millis::MIN;
        Ok(self.memory.open(key)?)
    }

    fn close(&mut self, history: History) {
        self.memory.close(history);
        if self.memory.id_bytes() > MOST_ID_BYTES {
            self.memory = Memory::new(&self.view, HOT_AFTER, fastrand::u64(..));
        }
    }

    /// Takes in the key's events before `at`, and makes its row.
    fn evaluate(&mut self, history: &mut History, events: &mut Sorted<'_>, at: Millis) -> anyhow::Result<()> {
        while let Some((_, event)) = events.peek().filter(|(_, event)| event.time < at && same(event.key, &self.key)) {
            self.admit(history, &event, at)?;
            events.advance()?;
            self.due = Millis::MIN;
        }
        if at < self.due {
            return Ok(());
        }
        self.cells.rewind(Mark::default());
        let (summary, _) = self.memory.evaluate(history, at, Spread(0), &mut self.cells);
        self.remarks.overflows += std::mem::take(&mut self.cells.overflows);
        self.row.clear();
        put_row(&mut self.row, self.cells.row(summary.mark, self.view.width()));
        (self.has_row, self.due) = (summary.filled != 0, summary.due);
        self.remarks.has_counted |= self.has_row;
        Ok(())
    }

    #[inline]
    fn admit(&mut self, history: &mut History, item: &Item<'_>, at: Millis) -> anyhow::Result<()> {
        let (index, event) = event_of(item)?;
        let kind = &self.view.kinds[index];
        if event.time + kind.lifetime < at {
            return Ok(());
        }
        self.arena.reset();
        let (fields, mut values) =
            (self.arena.alloc_slice_fill_copy(self.field_count, Value::None), Input(event.values));
        for field in &kind.fields {
            fields[*field] = values.value()?;
        }
        fields[EVENT_TYPE] = Value::from_text(kind.event_type.as_ref().map_or(event.event_type, String::as_bytes));
        fields[TIME] = Value::Int(event.time);
        match self.memory.admit(history, index, &event, |field| fields[field], &self.arena, at)? {
            Admission::Duplicate => self.remarks.duplicates += 1,
            Admission::Counted { bad_number: false } => {}
            Admission::Counted { bad_number: true } => {
                let remarks = &mut self.remarks;
                remarks.bad_numbers += 1;
                if remarks.bad_number.as_ref().is_none_or(|(first, ..)| item.origin < *first) {
                    let bad =
                        self.numbers.iter().filter(|field| fields[**field].number().is_none()).find_map(|field| {
                            Some((
                                item.origin,
                                *field,
                                String::from_utf8_lossy(fields[*field].text(&self.arena)?).into(),
                            ))
                        });
                    remarks.bad_number = bad.or(remarks.bad_number.take());
                }
            }
        }
        Ok(())
    }

    fn answer(&mut self, bin: usize, subject: &[u8]) -> anyhow::Result<()> {
        let out = self.answers.room(bin, subject.len() + self.row.len() + 10);
        out.put_bytes(subject);
        out.put_bytes(&self.row);
        self.answers.spill_if_full()
    }
}
