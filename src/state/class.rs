//! A class is a kind of event, with its weight in each feature. An entry names its class, and holds only what differs between events.

use std::sync::Arc;

use bumpalo::Bump;

use crate::config::{EVENT_ID, FieldId};
use crate::expr::Scope;
use crate::feature::{Id, Point, Reads, View};
use crate::time::Millis;
use crate::value::Value;
use crate::wire::{Input, Malformed, Output};

pub(super) const CLASS_BITS: u32 = 12;

/// One remembered event.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry<'a> {
    pub time: Millis,
    pub class: usize,
    pub fingerprint: u64,
    /// Empty, or the id and then each of the kind's inputs that the event has: twice its index, its value, and if the
    /// doubled index has 1 added, its group.
    pub payload: &'a [u8],
}

/// A copy of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Seen {
    pub time: Millis,
    pub class: usize,
}

pub(super) struct Classes {
    view: Arc<View>,
    all: Vec<Class>,
    /// By kind.
    known: Vec<Vec<Known>>,
}

#[derive(Clone)]
struct Known {
    weight: Option<f64>,
    excluded: Box<[usize]>,
    class: usize,
}

struct Class {
    kind: usize,
    lifetime: Millis,
    plain: Feeds,
    /// By input.
    inputs: Vec<Feeds>,
}

/// Features, each with the weight that it gives the event.
type Feeds = Vec<(usize, f64)>;

impl Classes {
    pub fn new(view: &Arc<View>) -> Self {
        Self { view: Arc::clone(view), all: Vec::new(), known: vec![Vec::new(); view.kinds.len()] }
    }

    /// An event with no `weight` counts nowhere: only its id is remembered. None counts in the `excluded` features.
    #[inline(always)]
    pub fn intern(&mut self, kind: usize, weight: Option<f64>, excluded: &[usize]) -> Result<usize, Malformed> {
        match self.known[kind].iter().find(|known| known.weight == weight && known.excluded.iter().eq(excluded)) {
            Some(known) => Ok(known.class),
            None => self.add_class(kind, weight, excluded),
        }
    }

    #[cold]
    fn add_class(&mut self, index: usize, weight: Option<f64>, excluded: &[usize]) -> Result<usize, Malformed> {
        let (class, kind) = (self.all.len(), &self.view.kinds[index]);
        if class >> CLASS_BITS != 0 {
            return Err(Malformed::Range);
        }
        let list_weights = |features: &[usize]| -> Feeds {
            let weighted = features.iter().filter_map(|feature| {
                let weight = weight.filter(|_| !excluded.contains(feature))?;
                Some((*feature, if self.view.features[*feature].needs_every_event() { 1.0 } else { weight }))
            });
            weighted.filter(|(_, weight)| *weight > 0.0).collect()
        };
        let inputs = kind.inputs.iter().map(|input| list_weights(&input.features)).collect();
        self.all.push(Class { kind: index, lifetime: kind.lifetime, plain: list_weights(&kind.plain), inputs });
        self.known[index].push(Known { weight, excluded: excluded.into(), class });
        Ok(class)
    }

    pub fn kind(&self, class: usize) -> usize {
        self.all[class].kind
    }

    #[inline(always)]
    pub fn lifetime(&self, class: usize) -> Millis {
        self.all[class].lifetime
    }

    /// Whether a copy could still be the duplicate of one that was seen.
    #[inline(always)]
    pub fn matters_at(&self, now: Millis) -> impl Fn(Seen) -> bool {
        move |seen| seen.time + self.lifetime(seen.class) >= now
    }

    /// Evaluates every `where`, `value` and `by`, once and for all. Says whether one used text that is no number as a number.
    #[inline]
    pub fn write_payload<'a>(
        &self,
        class: usize,
        field: impl Fn(FieldId) -> Value<'a>,
        arena: &'a Bump,
        out: &mut Vec<u8>,
    ) -> bool {
        let class = &self.all[class];
        if class.inputs.is_empty() {
            return false;
        }
        let kind = &self.view.kinds[class.kind];
        let scope = Scope::new(|id| -> Value<'_> { field(id) }, arena);
        for (index, input) in kind.inputs.iter().enumerate() {
            if class.inputs[index].is_empty() || input.filter.as_ref().is_some_and(|filter| !scope.holds(&filter.expr))
            {
                continue;
            }
            let value = match (&input.value, input.reads) {
                (None, _) => Some(Value::None),
                (Some(sql), Reads::Presence) => scope.value(&sql.expr).is_some().then_some(Value::None),
                (Some(sql), Reads::Number) => scope.number(&sql.expr).map(Value::Float),
                (Some(sql), Reads::Text) => scope.text(&sql.expr).map(Value::Text),
            };
            let group = input.by.as_ref().map(|by| scope.text(&by.expr));
            let (Some(value), None | Some(Some(_))) = (value, group) else { continue };
            if out.is_empty() {
                Id::put(out, if kind.ordered { field(EVENT_ID).text(arena).unwrap_or_default() } else { &[] });
            }
            out.put_unsigned(2 * index as u64 + u64::from(group.is_some()));
            out.put_value(value);
            group.flatten().into_iter().for_each(|group| out.put_bytes(group));
        }
        scope.met_bad_number()
    }

    /// Whether the entry keeps its key's sessions open.
    pub fn is_activity(&self, entry: &Entry<'_>) -> bool {
        let mut is_activity = false;
        self.points(entry, |feature, _| is_activity |= self.view.features[feature].in_session);
        is_activity
    }

    /// Visits each feature that counts the entry.
    #[inline(always)]
    pub fn points(&self, entry: &Entry<'_>, mut visit: impl FnMut(usize, &Point<'_>)) {
        let class = &self.all[entry.class];
        let mut point = Point { time: entry.time, weight: 0.0, value: Value::None, id: Id::default(), group: &[] };
        for &(feature, weight) in &class.plain {
            visit(feature, &Point { weight, ..point });
        }
        let mut payload = Input(entry.payload);
        let Ok(id) = payload.bytes() else { return };
        point.id = Id(id);
        while let Ok(input) = payload.count() {
            point.value = payload.value().unwrap_or_default();
            point.group = if input % 2 == 1 { payload.bytes().unwrap_or_default() } else { &[] };
            for &(feature, weight) in &class.inputs[input / 2] {
                visit(feature, &Point { weight, ..point });
            }
        }
    }
}
