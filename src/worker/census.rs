//! Counts the journal's events by type, and how often each of their fields has a value: a producer that renames
//! `price` breaks no schema, and only this shows it. Above a small rate it counts a weighted sample of the records.

use metrics::{Counter, counter};

use crate::config::{EVENT_ID, Plan};
use crate::journal::{Block, Entries, Entry, Layout, Strand, Unreadable};
use crate::wire::Input;

/// After each so many events between two flushes, one record fewer in proportion is looked at.
const EVENTS_PER_STRIDE: u64 = 1_000;

pub(super) struct Census {
    /// Only blocks that were written under our own definitions are counted.
    views: Vec<(Layout, Vec<Tally>)>,
    /// The bytes of layouts already read, each with its place in `views`.
    known: Vec<(Box<[u8]>, Option<usize>)>,
    events: u64,
    random: fastrand::Rng,
}

/// For one strand.
struct Tally {
    events: Count,
    /// None for the id, which every event has.
    fields: Vec<Option<Count>>,
}

struct Count(u64, Counter);

impl Tally {
    fn new(plan: &Plan, view: &str, strand: &Strand) -> Self {
        let event_type = strand.event_type.clone().unwrap_or("(other)".into());
        let labels = [("view", view.to_owned()), ("event_type", event_type)];
        let field = |name: &String| {
            let labels = [&labels[..], &[("field", name.clone())]].concat();
            (*name != plan.fields[EVENT_ID]).then(|| Count(0, counter!("freshet_field_values_total", &labels)))
        };
        Self {
            events: Count(0, counter!("freshet_typed_events_total", &labels)),
            fields: strand.fields.iter().map(field).collect(),
        }
    }
}

impl Census {
    pub fn new(plan: &Plan) -> Self {
        let views = plan.views.iter().map(|view| {
            let layout = Layout::of(plan, view);
            let tallies = layout.strands.iter().map(|strand| Tally::new(plan, &view.name, strand)).collect();
            (layout, tallies)
        });
        Self { views: views.collect(), known: Vec::new(), events: 0, random: fastrand::Rng::new() }
    }

    pub fn note(&mut self, record: &[u8]) {
        let stride = 1 + self.events / EVENTS_PER_STRIDE;
        if self.random.u64(..stride) == 0 {
            // The loop itself reports a record that cannot be read.
            let _ = self.count_record(record, stride);
        }
    }

    fn count_record(&mut self, record: &[u8], weight: u64) -> Result<(), Unreadable> {
        let mut entries = Entries::of(record)?;
        while let Some(entry) = entries.read()? {
            if let Entry::Block(block) = entry {
                self.count_block(block, weight)?;
            }
        }
        Ok(())
    }

    fn count_block(&mut self, mut block: Block<'_>, weight: u64) -> Result<(), Unreadable> {
        let view = match self.known.iter().find(|(bytes, _)| **bytes == *block.layout) {
            Some((_, view)) => *view,
            None => {
                let layout = Layout { provenance: None, ..Layout::read(block.layout)? };
                let view = self.views.iter().position(|(own, _)| *own == layout);
                self.known.truncate(2 * self.views.len());
                self.known.insert(0, (block.layout.into(), view));
                view
            }
        };
        let Some((layout, tallies)) = view.map(|view| &mut self.views[view]) else { return Ok(()) };
        while let Some(mut run) = block.next_run()? {
            let Some((strand, tally)) = layout.strands.get(run.strand).zip(tallies.get_mut(run.strand)) else { break };
            while let Some(event) = run.next_event(strand)? {
                self.events += weight;
                tally.events.0 += weight;
                let mut values = Input(event.values);
                for field in &mut tally.fields {
                    if let (true, Some(field)) = (values.value()?.is_some(), field) {
                        field.0 += weight;
                    }
                }
            }
        }
        Ok(())
    }

    pub fn flush(&mut self) {
        self.events = 0;
        for tally in self.views.iter_mut().flat_map(|(_, tallies)| tallies) {
            for Count(count, counter) in tally.fields.iter_mut().flatten().chain([&mut tally.events]) {
                counter.increment(std::mem::take(count));
            }
        }
    }
}
