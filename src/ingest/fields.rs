//! From the values at a record's paths to the fields that the config names.

use std::collections::BTreeSet;

use bumpalo::Bump;
use prost_reflect::DescriptorPool;

use super::getter::{Decoded, Getter};
use crate::config::{CLIENT_TIME, Descriptors, EVENT_ID, FieldId, Format, Plan, Source};
use crate::decode::protobuf::message_named;
use crate::decode::{Decoder, Found, List, Offers, Paths, RECORD, Schema, ScopeId, Want};
use crate::port::Record;
use crate::value::Value;

/// One source's fields, as far as anything reads them.
#[derive(Debug)]
pub struct FieldMap {
    pub source: Source,
    paths: Paths,
    /// By [`FieldId`].
    pub(super) getters: Vec<Getter>,
    /// The source's `each`.
    pub(super) batch: Option<List>,
    /// By rule.
    pub(super) emits: Vec<Emitted>,
}

#[derive(Debug)]
pub(super) struct Emitted {
    /// Its `each`, and whether that is a list of the whole record rather than of an element of the batch.
    pub list: Option<(List, bool)>,
    pub getters: Vec<(FieldId, Getter)>,
}

impl FieldMap {
    pub fn new(plan: &Plan, source: usize) -> Self {
        let source = &plan.sources[source];
        let mut read: BTreeSet<FieldId> = (EVENT_ID..=CLIENT_TIME).collect();
        let filters = source.filter.iter().chain(source.emits.iter().flat_map(|emit| &emit.filter));
        read.extend(filters.flat_map(|filter| &filter.reads));
        for view in &plan.views {
            read.extend(view.key.iter().chain(view.kinds.iter().flat_map(|kind| &kind.fields)));
        }
        Self::reading(source, &read)
    }

    /// With the fields that nothing reads, too.
    pub fn whole(plan: &Plan, source: usize) -> Self {
        Self::reading(&plan.sources[source], &(0..plan.fields.len()).collect())
    }

    fn reading(source: &Source, read: &BTreeSet<FieldId>) -> Self {
        let mut paths = Paths::default();
        let batch = source.each.as_ref().map(|each| paths.list(RECORD, &each.path));
        let scope = batch.map_or(RECORD, |batch| batch.elements);
        let getters = source.fields.iter().enumerate().map(|(field, origin)| match origin {
            Some(origin) if read.contains(&field) => Getter::new(origin, scope, &mut paths),
            _ => Getter::Nothing,
        });
        let getters = getters.collect();
        let emits = source.emits.iter().map(|emit| {
            let list = (emit.each.as_ref())
                .map(|each| (paths.list(if each.from_batch { RECORD } else { scope }, &each.path), each.from_batch));
            let scope = list.map_or(scope, |(list, _)| list.elements);
            let own = emit.fields.iter().filter(|(field, _)| read.contains(field));
            let getters = own.map(|(field, origin)| (*field, Getter::new(origin, scope, &mut paths)));
            Emitted { list, getters: getters.collect() }
        });
        Self { emits: emits.collect(), source: source.clone(), paths, getters, batch }
    }

    /// What a decoder must find. `version` has the descriptors, where a header picks them.
    pub fn want(&self, version: Option<&DescriptorPool>) -> Result<Want, String> {
        let embedded = self.source.embedded.iter();
        let embedded = embedded.map(|(path, name)| Ok((path.clone(), message_named(self.pool(version)?, name)?)));
        Ok(self.paths.want(&embedded.collect::<Result<_, String>>()?))
    }

    /// A file has no headers, so where one picks the descriptors, no path goes into an embedded message.
    pub fn want_of_files(&self) -> Want {
        self.want(None).unwrap_or_else(|_| self.paths.want(&Default::default()))
    }

    pub fn decoder(&self, schema: &Schema) -> Result<Decoder, String> {
        Decoder::compile(schema, &self.want(None)?)
    }

    /// For records that no registry describes.
    pub fn bare_decoder(&self, version: Option<&DescriptorPool>) -> Result<Decoder, String> {
        let schema = match &self.source.format {
            Format::Protobuf { message } => Schema::Message(message_named(self.pool(version)?, message)?),
            Format::Json | Format::Registry => Schema::Json,
        };
        Decoder::compile(&schema, &self.want(version)?)
    }

    fn pool<'p>(&'p self, version: Option<&'p DescriptorPool>) -> Result<&'p DescriptorPool, String> {
        match (version, &self.source.descriptors) {
            (Some(pool), _) | (None, Some(Descriptors::File(pool))) => Ok(pool),
            _ => Err("the source's descriptors depend on a header".into()),
        }
    }

    /// For a decoder to fill, record after record.
    pub fn blank<'a>(&self, arena: &'a Bump) -> Found<'a> {
        Found::new(self.paths.size(RECORD), arena)
    }

    /// Whether a record is always one event.
    pub(super) fn is_plain(&self) -> bool {
        self.batch.is_none() && self.emits.is_empty()
    }

    /// Nothing is copied: most records are dropped after a look at a few fields.
    #[inline(always)]
    pub(super) fn get<'a>(&'a self, field: FieldId, from: &Decoded<'_, 'a, impl Record>) -> Value<'a> {
        match &self.getters[field] {
            Getter::Slot(slot) => from.slots[*slot].fresh(),
            Getter::First(options) => match options.first() {
                Some(Getter::Slot(slot)) if from.slots[*slot].is_some() => from.slots[*slot].fresh(),
                _ => self.getters[field].get(from),
            },
            Getter::Nothing => Value::None,
            other => other.get(from),
        }
    }

    /// Whether a schema can give a field a value, in the source's own events or in those of one `emit`.
    /// `None` if nothing reads the field, or the source lacks it.
    pub fn can_fill(&self, field: FieldId, emit: Option<usize>, offers: &Offers) -> Option<bool> {
        let own = emit.map(|rule| &self.emits[rule]).and_then(|emitted| {
            let getter = &emitted.getters.iter().find(|(own, _)| *own == field)?.1;
            Some((getter, emitted.list.map_or(self.scope(), |(list, _)| list.elements)))
        });
        match own.unwrap_or((&self.getters[field], self.scope())) {
            (Getter::Nothing, _) => None,
            (getter, scope) => Some(getter.can_fill(scope, offers)),
        }
    }

    /// Whether a schema can fill a field, but not by the first of its paths.
    pub fn falls_back(&self, field: FieldId, offers: &Offers) -> bool {
        let (getter, can_fill) = (&self.getters[field], |getter: &Getter| getter.can_fill(self.scope(), offers));
        matches!(getter, Getter::First(options) if can_fill(getter) && !options.first().is_some_and(can_fill))
    }

    /// The path of the source's `each`, or of that of one `emit`, if the schema has no list there.
    pub fn lacking_list(&self, emit: Option<usize>, offers: &Offers) -> Option<&str> {
        let (list, each) = match emit {
            Some(rule) => (self.emits[rule].list?.0, &self.source.emits[rule].each),
            None => (self.batch?, &self.source.each),
        };
        each.as_ref().filter(|_| !offers.has_list(list)).map(|each| each.path.as_str())
    }

    fn scope(&self) -> ScopeId {
        self.batch.map_or(RECORD, |batch| batch.elements)
    }
}
