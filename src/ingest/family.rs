//! The several events of one record: the elements of a batch, and what `emit` adds to each.

use bumpalo::collections::Vec as ArenaVec;

use super::getter::Decoded;
use super::route::{Destination, Head, no_key};
use super::{FieldMap, Outcome, Reason, Rejection, Router};
use crate::config::{EVENT_ID, FieldId};
use crate::decode::{Found, MOST_ELEMENTS, scalar};
use crate::journal::{Blocks, Event};
use crate::port::Record;
use crate::time::Millis;
use crate::value::Value;

/// For the fields of all of a record's events. Each may repeat what the record holds once.
const MOST_TEXT: usize = 64 << 20;

type Routed<T> = Result<T, Box<Rejection>>;

/// Routes a record's events, all or none. Returns the best of their outcomes, and how many had a skewed clock.
pub(super) fn route_all<'a>(
    (map, router): (&'a FieldMap, &mut Router),
    found: &Found<'a>,
    whole: &Decoded<'_, 'a, impl Record>,
    destination: &mut impl Destination,
) -> Routed<(Outcome, u64)> {
    let held = Held { events: ArenaVec::new_in(whole.arena), destination };
    let mut family = Family { map, router, held, outcome: Outcome::Ignored, skewed: 0, events: 0, text: 0 };
    let fields = whole.arena.alloc_slice_fill_copy(map.getters.len(), Value::None);
    for element in map.batch.map_or(std::slice::from_ref(found), |batch| &found.lists[batch.index]) {
        let decoded = Decoded { slots: element.slots, ..*whole };
        fields.iter_mut().enumerate().for_each(|(field, value)| *value = map.get(field, &decoded));
        family.route(fields, [found, element], &decoded)?;
    }
    for (view, kind, event, appended) in &family.held.events {
        family.held.destination.add(*view, *kind, event, *appended);
    }
    Ok((family.outcome, family.skewed))
}

struct Family<'r, 'a, D> {
    map: &'a FieldMap,
    router: &'r mut Router,
    held: Held<'r, 'a, D>,
    outcome: Outcome,
    skewed: u64,
    events: usize,
    text: usize,
}

impl<'a, D: Destination> Family<'_, 'a, D> {
    /// One element of the batch, or the whole record, with what it emits.
    fn route<R: Record>(
        &mut self,
        fields: &[Value<'a>],
        [whole, found]: [&Found<'a>; 2],
        from: &Decoded<'_, 'a, R>,
    ) -> Routed<()> {
        let (map, arena, raw) = (self.map, from.arena, |field: FieldId| fields[field]);
        self.count(fields)?;
        let head = self.router.head(&raw, arena);
        if !self.router.passes_source_filter(&head, &raw, arena, &mut self.held) {
            return Ok(());
        }
        let mut is_keyed = self.place(&head, fields, from)?;
        self.skewed += u64::from(head.skewed);
        for (rule, (emit, emitted)) in map.source.emits.iter().zip(&map.emits).enumerate() {
            if !self.router.holds(emit.filter.as_ref(), &head, &raw, arena) {
                continue;
            }
            let elements = emitted.list.map_or(std::slice::from_ref(found), |(list, from_batch)| {
                &if from_batch { whole } else { found }.lists[list.index]
            });
            let parent = String::from_utf8_lossy(fields[EVENT_ID].text(arena).unwrap_or_default());
            let (head, own) = (Router::emitted(&head, rule), arena.alloc_slice_copy(fields));
            for (index, element) in elements.iter().enumerate() {
                let from = Decoded { slots: element.slots, ..*from };
                emitted.getters.iter().for_each(|(field, getter)| own[*field] = getter.get(&from));
                own[EVENT_ID] = scalar::text(format_args!("{parent}:{rule}:{index}"), arena);
                self.count(own)?;
                is_keyed |= self.place(&head, own, &from)?;
            }
        }
        if is_keyed { Ok(()) } else { Err(no_key(&self.router.plan)) }
    }

    /// Says whether the event has any view's key.
    fn place(&mut self, head: &Head<'a>, fields: &[Value<'a>], from: &Decoded<'_, 'a, impl Record>) -> Routed<bool> {
        let placed =
            self.router.place(head, |field| fields[field], || from.record.timestamp(), from.arena, &mut self.held)?;
        let ranking = [Outcome::Kept, Outcome::SampledOut, Outcome::Expired];
        let best = ranking.into_iter().find(|outcome| [placed, Some(self.outcome)].contains(&Some(*outcome)));
        self.outcome = best.unwrap_or(Outcome::Ignored);
        Ok(placed.is_some())
    }

    fn count(&mut self, fields: &[Value<'_>]) -> Routed<()> {
        self.events += 1;
        self.text +=
            fields.iter().map(|value| if let Value::Text(text) = value { text.len() } else { 0 }).sum::<usize>();
        if self.events > MOST_ELEMENTS || self.text > MOST_TEXT {
            return Err(Reason::TooLarge.because(format!(
                "it stands for over {MOST_ELEMENTS} events, or their fields have over {MOST_TEXT} bytes: send smaller batches"
            )));
        }
        Ok(())
    }
}

/// Keeps events back until the last is checked, so that a dead letter counts nowhere.
struct Held<'r, 'a, D> {
    events: ArenaVec<'a, (usize, usize, Event<'a>, Millis)>,
    destination: &'r mut D,
}

impl<D: Destination> Destination for Held<'_, '_, D> {
    fn add(&mut self, view: usize, kind: usize, event: &Event<'_>, appended: Millis) {
        let arena = self.events.bump();
        let [event_type, key, values] =
            [event.event_type, event.key, event.values].map(|bytes| &*arena.alloc_slice_copy(bytes));
        let Event { time, fingerprint, weight, .. } = *event;
        self.events.push((view, kind, Event { event_type, key, values, time, fingerprint, weight }, appended));
    }

    fn refuses<'v>(&self, field: impl Fn(FieldId) -> Value<'v>) -> bool {
        self.destination.refuses(field)
    }

    fn observe<'v>(&mut self, outcome: Outcome, field: impl Fn(FieldId) -> Value<'v>) {
        self.destination.observe(outcome, field);
    }

    #[inline(always)]
    fn blocks(&mut self) -> Option<&mut Blocks> {
        self.destination.blocks()
    }
}
