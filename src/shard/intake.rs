//! From a block of the journal to the tables, whichever definitions wrote it.

use bumpalo::Bump;

use super::Books;
use super::table::{DIRTY, Table, UNKNOWN, Urgency, seconds};
use crate::config::{EVENT_TYPE, FieldId, Plan, TIME};
use crate::coverage::{Coverage, StrandMapping};
use crate::feature::{ColumnMask, NO_ROW};
use crate::journal::{Block, Event, Run, key_hash};
use crate::state::{Admission, SlotId};
use crate::time::Millis;
use crate::value::Value;
use crate::wire::{Input, Malformed, same};

/// Events whose slots are fetched from memory together, before any is needed.
const GROUP: usize = 32;
/// The least time between two writes of a hot key's row.
const HOT_PAUSE: Millis = 250;

/// For one view, of the events that are news.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub events: u64,
    pub duplicates: u64,
    pub bad_numbers: u64,
}

/// What to do with a block's events.
#[derive(Clone, Copy, Debug)]
pub(super) struct Treatment {
    /// What is too old at this time is skipped.
    pub as_of: Millis,
    pub steady: Millis,
    /// `None` when the sinks have these events already, and only the timers after `as_of` are owed.
    pub urgency: Option<Urgency>,
    pub restoring: bool,
    pub appended: Millis,
    /// When the journal got the block.
    pub journalled: Millis,
}

pub(super) struct Intake {
    field_count: usize,
    arena: Bump,
}

impl Intake {
    pub fn new(plan: &Plan) -> Self {
        Self { field_count: plan.fields.len(), arena: Bump::new() }
    }

    pub fn apply(
        &mut self,
        mut block: Block<'_>,
        treatment: Treatment,
        coverage: &mut Coverage,
        tables: &mut [Table],
        books: &mut Books,
        counts: &mut [Counts],
    ) -> Result<(), Malformed> {
        let mapping = coverage.map_layout(block.layout)?;
        let Some(view) = mapping.view else { return Ok(()) };
        while let Some(run) = block.next_run()? {
            let mapped = mapping.strands.get(run.strand).ok_or(Malformed::Choice)?;
            coverage.apply_run(&mapping, run.strand, run.latest, block.appended.newest);
            if run.latest + mapped.lifetime >= treatment.as_of {
                self.arena.reset();
                let fields = self.arena.alloc_slice_fill_copy(self.field_count, Value::None);
                let (table, counts) = (&mut tables[view], &mut counts[view]);
                let is_plain = mapped.is_fully_usable() && !table.memory.has_gaps() && table.takes_every_key();
                Feed { table, books, counts, treatment, mapped, is_plain, fields, arena: &self.arena }.run(run)?;
            }
        }
        Ok(())
    }
}

/// One run on its way into a table.
struct Feed<'f, 'a> {
    table: &'f mut Table,
    books: &'f mut Books,
    counts: &'f mut Counts,
    treatment: Treatment,
    mapped: &'a StrandMapping,
    /// Whether no key is left out and every feature can use every copy.
    is_plain: bool,
    /// By [`FieldId`].
    fields: &'f mut [Value<'a>],
    arena: &'a Bump,
}

impl<'a> Feed<'_, 'a> {
    fn run(mut self, mut run: Run<'a>) -> Result<(), Malformed> {
        loop {
            let mut group = smallvec::SmallVec::<[(Event<'a>, u64, Option<SlotId>); GROUP]>::new();
            while group.len() < GROUP
                && let Some(event) = run.next_event(&self.mapped.strand)?
            {
                group.push((event, key_hash(event.key), None));
            }
            // Each key costs three cache misses, one after another. In loops of their own, those of a group overlap.
            let Table { slots, memory, .. } = &*self.table;
            group.iter().for_each(|(_, hash, _)| slots.prefetch_entry(*hash));
            group.iter_mut().for_each(|(_, hash, likely)| *likely = slots.prefetch_slot(*hash));
            for (event, _, likely) in &group {
                likely.inspect(|id| memory.prefetch(&slots[*id].history, event.fingerprint));
            }
            for (event, hash, likely) in &group {
                self.event(event, *hash, *likely)?;
            }
            if group.len() < GROUP {
                return Ok(());
            }
        }
    }

    #[inline]
    fn event(&mut self, event: &Event<'a>, hash: u64, likely: Option<SlotId>) -> Result<(), Malformed> {
        let (table, treatment) = (&mut *self.table, &self.treatment);
        let (event_type, kind) = match &self.mapped.strand.event_type {
            Some(name) => (name.as_bytes(), self.mapped.kind),
            None => (event.event_type, table.view.kind_of(event.event_type)),
        };
        let matters =
            |kind: &usize| event.time + table.view.kinds[*kind].lifetime >= treatment.as_of && !event.key.is_empty();
        let Some(kind) = kind.filter(matters) else { return Ok(()) };
        if !self.is_plain && table.sample.as_ref().is_some_and(|sample| !sample.has(hash)) {
            return Ok(());
        }
        let is_erased = !self.is_plain && table.is_erased(event, hash, self.books);
        let mut values = Input(event.values);
        for field in &self.mapped.fields {
            let value = values.value()?;
            if let Some(field) = field {
                self.fields[*field] = value;
            }
        }
        (self.fields[EVENT_TYPE], self.fields[TIME]) = (Value::from_text(event_type), Value::Int(event.time));

        let known = likely.filter(|id| same(table.slots[*id].history.key(), event.key));
        let id = match known.or_else(|| table.find(event.key, hash)) {
            Some(id) => id,
            None => table.open(event.key, hash, if treatment.restoring { UNKNOWN } else { NO_ROW })?,
        };
        let (slot, fields) = (&mut table.slots[id], &*self.fields);
        let was_hot = slot.history.is_hot();
        let (history, field) = (&mut slot.history, |field: FieldId| fields[field]);
        let admission = if self.is_plain {
            table.memory.admit(history, kind, event, field, self.arena, treatment.as_of)?
        } else if is_erased {
            table.memory.admit_erased(history, kind, event, self.arena, treatment.as_of)?
        } else {
            let lacking = &*self.mapped.list_unusable_features(&table.view, kind, event_type, event.time);
            if !lacking.is_empty() {
                table.erasures.note_partial_copy(event, hash, treatment.journalled);
            }
            table.memory.admit_partly(history, (kind, lacking), event, field, self.arena, treatment.as_of)?
        };
        if slot.history.is_hot() != was_hot {
            // Buckets add up in another order than the log did, which can move the last digit of any column.
            slot.changed = ColumnMask::MAX;
        }
        let kind = &table.view.kinds[kind];
        let Some(mut urgency) = treatment.urgency else {
            let dues =
                kind.windows.iter().filter_map(|window| window.next_due(event.time, treatment.as_of, slot.spread));
            let due = dues.min().unwrap_or(event.time + kind.lifetime);
            table.set_timer(id, due);
            return Ok(());
        };
        self.counts.events += 1;
        match admission {
            Admission::Counted { bad_number } => self.counts.bad_numbers += u64::from(bad_number),
            Admission::Duplicate => self.counts.duplicates += 1,
        }
        if admission == Admission::Duplicate {
            return Ok(());
        }
        slot.changed |= kind.columns;
        if slot.since == 0 {
            slot.since = (treatment.appended as u32).max(1);
        }
        // A held row must keep its turn: if it went sooner, that turn would come as well.
        if was_hot && urgency == Urgency::Fresh && (slot.is(DIRTY) || slot.evaluated == seconds(treatment.as_of)) {
            urgency = Urgency::After(treatment.steady + HOT_PAUSE);
        }
        table.mark_dirty(id, urgency, self.books);
        Ok(())
    }
}
