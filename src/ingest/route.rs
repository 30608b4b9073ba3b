//! From an event's fields to the journal: aliases, the source's `where`, checks, sampling, and a block for each view.

use std::sync::Arc;

use bumpalo::Bump;
use hashbrown::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::{Outcome, Reason, Rejection, Schedule};
use crate::config::{CLIENT_TIME, EVENT_ID, EVENT_TYPE, FieldId, MOST_SKEW, Plan, SKEWED, TIME};
use crate::expr::{Compiled, Scope};
use crate::journal::{Blocks, Event};
use crate::time::{Millis, SECOND, format_time, parse_time, unreadable_time};
use crate::value::{Value, join};
use crate::wire::{Output, same};

pub const LONGEST_KEY: usize = 4 << 10;
/// For the event's type and the fields that one view reads of it.
const MOST_CARRIED: usize = 256 << 10;

/// The clock, as far as it is known: the two differ only when the worker's and the broker's disagree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    /// Decides what is too old.
    pub earliest: Millis,
    /// Decides what is from the future.
    pub latest: Millis,
}

/// Takes what is routed.
pub trait Destination {
    /// `kind` is an index into the view's kinds, and `appended` is when the source got the event.
    fn add(&mut self, view: usize, kind: usize, event: &Event<'_>, appended: Millis);

    /// Whether an event with these fields is to be ignored.
    #[inline(always)]
    fn refuses<'v>(&self, _field: impl Fn(FieldId) -> Value<'v>) -> bool {
        false
    }

    /// Where the events end up, if that is the journal. Its blocks must also account for those that are left out.
    #[inline(always)]
    fn blocks(&mut self) -> Option<&mut Blocks> {
        None
    }

    /// Sees the fields of each event that passes the checks, whether or not it is kept.
    #[inline(always)]
    fn observe<'v>(&mut self, _outcome: Outcome, _field: impl Fn(FieldId) -> Value<'v>) {}
}

impl Destination for Blocks {
    #[inline(always)]
    fn add(&mut self, view: usize, kind: usize, event: &Event<'_>, appended: Millis) {
        Blocks::add(self, view, kind, event, appended);
    }

    #[inline(always)]
    fn blocks(&mut self) -> Option<&mut Blocks> {
        Some(self)
    }
}

/// The fields of an event that are not as the source gave them.
#[derive(Clone, Copy)]
pub(super) struct Head<'a> {
    /// An index into the router's types.
    event_type: usize,
    given_name: &'a [u8],
    time: Option<Millis>,
    client_time: Option<Millis>,
    pub skewed: bool,
}

impl Head<'_> {
    #[inline(always)]
    fn field<'v, 'a: 'v>(&self, field: FieldId, name: &'v [u8], raw: &impl Fn(FieldId) -> Value<'a>) -> Value<'v> {
        match field {
            EVENT_TYPE => Value::from_text(name),
            TIME => self.time.map_or(Value::None, Value::Int),
            CLIENT_TIME => self.client_time.map_or(Value::None, Value::Int),
            SKEWED => Value::Bool(self.skewed),
            other => raw(other),
        }
    }
}

/// Routes the events of one source.
pub struct Router {
    pub(super) plan: Arc<Plan>,
    source: usize,
    /// From each name and alias to its index in `types`.
    names: HashMap<Box<[u8]>, usize>,
    /// The first is for every type that the config does not name. That of each `emit` follows.
    types: Vec<EventType>,
    /// The name looked up last, with its index: a topic's records mostly have the same type.
    last: (Vec<u8>, usize),
    bounds: Bounds,
    values: Vec<u8>,
}

struct EventType {
    name: Option<Box<[u8]>>,
    name_hash: u64,
    schedule: Option<Schedule>,
    routes: Vec<Route>,
}

/// A view that reads a type.
struct Route {
    view: usize,
    kind: usize,
    exact: bool,
    lifetime: Millis,
    /// The earliest time that counts now.
    start: Millis,
}

impl Router {
    pub fn new(plan: &Arc<Plan>, source: usize) -> Self {
        let describe = |name: Option<&str>| {
            let routes = plan.views.iter().enumerate().filter_map(|(index, view)| {
                let kind = view.kind_of(name.unwrap_or("").as_bytes())?;
                Some(Route {
                    view: index,
                    kind,
                    exact: view.kinds[kind].exact,
                    lifetime: view.kinds[kind].lifetime,
                    start: 0,
                })
            });
            EventType {
                name: name.map(|name| name.as_bytes().into()),
                name_hash: xxh3_64(name.unwrap_or("").as_bytes()),
                schedule: name.and_then(|name| plan.sampling.get(name)).cloned(),
                routes: routes.collect(),
            }
        };
        let aliases = &plan.sources[source].aliases;
        let read = plan.views.iter().flat_map(|view| &view.kinds).filter_map(|kind| kind.event_type.as_ref());
        let (mut names, mut types) = (HashMap::new(), vec![describe(None)]);
        types.extend(plan.sources[source].emits.iter().map(|emit| describe(Some(&emit.event_type))));
        for name in read.chain(plan.sampling.keys()).chain(aliases.keys()) {
            names.entry(name.as_bytes().into()).or_insert_with(|| {
                types.push(describe(Some(aliases.get(name).unwrap_or(name))));
                types.len() - 1
            });
        }
        let bounds = Bounds { earliest: Millis::MIN, latest: Millis::MIN };
        Self { plan: Arc::clone(plan), source, names, types, last: (Vec::new(), 0), bounds, values: Vec::new() }
    }

    pub fn set_clock(&mut self, bounds: Bounds) {
        if bounds.earliest / SECOND != self.bounds.earliest / SECOND {
            for route in self.types.iter_mut().flat_map(|event_type| &mut event_type.routes) {
                route.start = self.plan.views[route.view].kinds[route.kind].start(bounds.earliest);
            }
        }
        self.bounds = bounds;
    }

    /// `raw` reads a field as the source gave it, and `appended` says when the source got the event.
    /// Returns the outcome, and whether the client's clock was off.
    #[inline]
    pub fn route<'a>(
        &mut self,
        raw: impl Fn(FieldId) -> Value<'a>,
        appended: impl Fn() -> Option<Millis>,
        arena: &'a Bump,
        destination: &mut impl Destination,
    ) -> Result<(Outcome, bool), Box<Rejection>> {
        let head = self.head(&raw, arena);
        if !self.passes_source_filter(&head, &raw, arena, destination) {
            return Ok((Outcome::Ignored, false));
        }
        let outcome = self.place(&head, raw, appended, arena, destination)?;
        Ok((outcome.ok_or_else(|| no_key(&self.plan))?, head.skewed))
    }

    #[inline(always)]
    pub(super) fn head<'a>(&mut self, raw: &impl Fn(FieldId) -> Value<'a>, arena: &'a Bump) -> Head<'a> {
        let zone = self.plan.sources[self.source].timezone.as_ref();
        let given_name = raw(EVENT_TYPE).text(arena).unwrap_or_default();
        if !same(&self.last.0, given_name) {
            self.last.1 = self.names.get(given_name).copied().unwrap_or(0);
            given_name.clone_into(&mut self.last.0);
        }
        let (time, client_time) = (parse_time(raw(TIME), zone), parse_time(raw(CLIENT_TIME), zone));
        let skewed = time.zip(client_time).is_some_and(|(time, client)| time.abs_diff(client) > MOST_SKEW as u64);
        Head { event_type: self.last.1, given_name, time, client_time, skewed }
    }

    /// Of the events that one `emit` makes.
    pub(super) fn emitted<'a>(parent: &Head<'a>, rule: usize) -> Head<'a> {
        Head { event_type: 1 + rule, ..*parent }
    }

    #[inline(always)]
    pub(super) fn holds<'a>(
        &self,
        filter: Option<&Compiled>,
        head: &Head<'a>,
        raw: &impl Fn(FieldId) -> Value<'a>,
        arena: &'a Bump,
    ) -> bool {
        let Some(filter) = filter else { return true };
        let name = self.types[head.event_type].name.as_deref().unwrap_or(head.given_name);
        Scope::new(|field| head.field(field, name, raw), arena).holds(&filter.expr)
    }

    /// Evaluates the source's `where`. An event that it drops is still accounted for: other definitions may keep it.
    #[inline(always)]
    pub(super) fn passes_source_filter<'a>(
        &self,
        head: &Head<'a>,
        raw: &impl Fn(FieldId) -> Value<'a>,
        arena: &'a Bump,
        destination: &mut impl Destination,
    ) -> bool {
        let passes = self.holds(self.plan.sources[self.source].filter.as_ref(), head, raw, arena);
        if !passes && let Some((blocks, time)) = destination.blocks().zip(head.time) {
            blocks.note_read(time, self.bounds.latest);
        }
        passes
    }

    /// Checks and samples an event, and adds it for each view that wants it. `None` if it has no view's key.
    #[inline(always)]
    pub(super) fn place<'a>(
        &mut self,
        head: &Head<'a>,
        raw: impl Fn(FieldId) -> Value<'a>,
        appended: impl Fn() -> Option<Millis>,
        arena: &'a Bump,
        destination: &mut impl Destination,
    ) -> Result<Option<Outcome>, Box<Rejection>> {
        let (plan, bounds, event_type) = (&*self.plan, self.bounds, &self.types[head.event_type]);
        let name = event_type.name.as_deref().unwrap_or(head.given_name);
        let field = |field: FieldId| head.field(field, name, &raw);
        let id = raw(EVENT_ID).text(arena).ok_or_else(|| missing(plan, EVENT_ID))?;
        if name.is_empty() {
            return Err(missing(plan, EVENT_TYPE));
        }
        let time = head.time.ok_or_else(|| bad_time(plan, raw(TIME).text(arena)))?;
        if time > bounds.latest + MOST_SKEW {
            return Err(from_the_future(time, bounds.latest));
        }
        let has_key = |view: usize| match plan.views[view].key.as_slice() {
            [only] if *only > SKEWED => raw(*only).is_some(),
            parts => parts.iter().all(|part| field(*part).is_some()),
        };
        let (mut outcome, mut is_keyed) = (Outcome::Ignored, false);
        let id_hash = xxh3_64(id);
        let schedule = event_type.schedule.as_ref();
        let weight = schedule.map_or(1.0, |schedule| schedule.weight(id_hash, time));
        let mut events = smallvec::SmallVec::<[_; 4]>::new();
        self.values.clear();
        for route in &event_type.routes {
            if !has_key(route.view) {
                continue;
            }
            is_keyed = true;
            let is_wanted = weight > 0.0 || route.exact;
            outcome = match outcome {
                Outcome::Ignored | Outcome::Expired if time < route.start => Outcome::Expired,
                _ if time < route.start => outcome,
                Outcome::Kept => Outcome::Kept,
                _ if is_wanted => Outcome::Kept,
                _ => Outcome::SampledOut,
            };
            // An event that does not count still goes in while a later copy of it would.
            let matters = is_wanted || schedule.is_some_and(|rates| rates.may_keep_a_copy(id_hash, time, plan.horizon));
            if !matters {
                continue;
            } else if time < bounds.earliest - route.lifetime {
                destination.blocks().into_iter().for_each(|blocks| blocks.note_too_old(route.view, route.kind, time));
                continue;
            }
            let (view, start) = (&plan.views[route.view], self.values.len());
            let kind = &view.kinds[route.kind];
            let key = join(view.key.iter().map(|part| field(*part)), arena).unwrap_or_default();
            kind.fields.iter().for_each(|carried| self.values.put_value(field(*carried)));
            if key.len() > LONGEST_KEY || name.len() + self.values.len() - start > MOST_CARRIED {
                return Err(too_large(&view.name));
            }
            events.push((route, key, if kind.event_type.is_none() { name } else { &[] }, start..self.values.len()));
        }
        if !is_keyed && !(0..plan.views.len()).any(has_key) {
            return Ok(None);
        }
        if let Some(blocks) = destination.blocks() {
            blocks.note_read(time, bounds.latest);
        }
        if destination.refuses(field) {
            return Ok(Some(Outcome::Ignored));
        }
        destination.observe(outcome, field);
        // Only now, so that a dead letter counts in no view.
        for (route, key, carried_name, values) in events {
            let fingerprint = id_hash ^ if event_type.name.is_some() { event_type.name_hash } else { xxh3_64(name) };
            let event =
                Event { event_type: carried_name, time, fingerprint, weight, key, values: &self.values[values] };
            destination.add(route.view, route.kind, &event, appended().unwrap_or(bounds.earliest));
        }
        Ok(Some(outcome))
    }
}

#[cold]
fn missing(plan: &Plan, field: FieldId) -> Box<Rejection> {
    Reason::MissingField.because(format!("`{}` has no value: check its path in [source.fields]", plan.fields[field]))
}

#[cold]
fn bad_time(plan: &Plan, given: Option<&[u8]>) -> Box<Rejection> {
    let Some(given) = given else { return missing(plan, TIME) };
    Reason::BadTime.because(unreadable_time(given))
}

#[cold]
fn from_the_future(time: Millis, now: Millis) -> Box<Rejection> {
    let (time, now) = (format_time(time), format_time(now));
    Reason::FutureTime.because(format!("`time` is {time}, over 5 minutes ahead of {now}: check the producer's clock"))
}

#[cold]
pub(super) fn no_key(plan: &Plan) -> Box<Rejection> {
    let keys = plan
        .views
        .iter()
        .map(|view| view.key.iter().map(|part| plan.fields[*part].as_str()).collect::<Vec<_>>().join("+"));
    let keys = keys.collect::<Vec<_>>().join("`, `");
    Reason::NoKey.because(format!("no view's key has a value (`{keys}`): check the paths in [source.fields]"))
}

#[cold]
fn too_large(view: &str) -> Box<Rejection> {
    Reason::TooLarge.because(format!(
        "for the view `{view}`, the key is over {LONGEST_KEY} bytes or the fields that it reads are over {MOST_CARRIED}"
    ))
}
