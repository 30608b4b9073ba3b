//! The records read since the last landing, in a file for each hour.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bumpalo::Bump;
use bytes::Bytes;
use tokio::runtime::Handle;

use super::coverage::{FieldMapping, RowsWithoutRaw};
use super::file::{Columns, File, Row};
use super::format::{self, Contents, StoredSchema};
use crate::clock::now;
use crate::config::{Descriptors, EVENT_ID, EVENT_TYPE, MOST_SKEW, Plan, TIME};
use crate::decode::SchemaId;
use crate::ingest::{Aside, FieldMap, Mapper, Reason};
use crate::port::{Partition, Record};
use crate::registry::{BELIEVED_AFTER, Finder, Shelf, WriterSchema};
use crate::time::{HOUR, Millis};
use crate::value::Value;

const MOST_HOURS: usize = 2_000;

pub(super) struct Batch {
    plan: Arc<Plan>,
    columns: Arc<Columns>,
    without_raw: Vec<String>,
    /// By source.
    mappers: Vec<Mapper>,
    shelf: Shelf,
    arena: Bump,
    /// By the time at which each begins.
    hours: BTreeMap<Millis, Hour>,
    bytes: usize,
    /// By topic.
    pub rows_without_raw: BTreeMap<Arc<str>, RowsWithoutRaw>,
}

struct Hour {
    file: File,
    has_rows_without_raw: bool,
    /// The schemas that its records name, each with their source and topic.
    schemas: BTreeSet<(usize, Option<SchemaId>, Arc<str>)>,
}

impl Batch {
    pub fn new(plan: &Arc<Plan>, without_raw: &[String], runtime: &Handle) -> anyhow::Result<Self> {
        let sources = 0..plan.sources.len();
        let fields = sources.clone().map(|source| FieldMap::whole(plan, source)).collect();
        Ok(Self {
            plan: Arc::clone(plan),
            columns: Columns::of(plan).into(),
            without_raw: without_raw.into(),
            mappers: sources.map(|source| Mapper::new(plan, source)).collect(),
            shelf: Shelf::new(Finder { fields, ..Finder::new(plan)? }, runtime.clone()),
            arena: Bump::new(),
            hours: BTreeMap::new(),
            bytes: 0,
            rows_without_raw: BTreeMap::new(),
        })
    }

    pub fn is_full(&self, size: usize) -> bool {
        self.bytes >= size || self.hours.len() >= MOST_HOURS
    }

    pub fn clear(&mut self) {
        (self.hours, self.bytes) = (BTreeMap::new(), 0);
        self.rows_without_raw.clear();
    }

    pub fn add(&mut self, partition: &Partition, records: &[impl Record]) -> anyhow::Result<()> {
        let Some(source) = self.plan.source_of(&partition.topic) else { return Ok(()) };
        let (wall, began) = (now().wall, Instant::now());
        for record in records {
            // A replica of the registry may not have a new schema yet. An older record has had its time to wait.
            let age = Duration::from_millis((wall - record.timestamp().unwrap_or(wall)).max(0) as u64);
            while !self.try_add(source, partition, record, wall, || age + began.elapsed() < BELIEVED_AFTER)? {
                std::thread::sleep(BELIEVED_AFTER / 50);
            }
        }
        Ok(())
    }

    /// Says whether it was added.
    fn try_add(
        &mut self,
        source: usize,
        partition: &Partition,
        record: &impl Record,
        wall: Millis,
        may_wait: impl Fn() -> bool,
    ) -> anyhow::Result<bool> {
        self.arena.reset();
        let (mapper, arena, own) = (&mut self.mappers[source], &self.arena, &self.plan.sources[source]);
        let schema = (source, mapper.schema_of(record), Arc::clone(&partition.topic));
        // One row's columns cannot stand for several events.
        let goes_without_raw = |fields: &[Value<'_>]| {
            let is_named = |name: &String| fields[EVENT_TYPE].text(arena) == Some(name.as_bytes());
            let is_whole =
                own.each.is_none() && own.emits.is_empty() && fields[EVENT_ID].is_some() && fields[TIME].is_some();
            is_whole && self.without_raw.iter().any(is_named)
        };
        let (status, fields) = match mapper.map(&partition.topic, record, &mut self.shelf, arena) {
            Ok(Some(fields)) if goes_without_raw(fields) => (format::WITHOUT_RAW, fields),
            Ok(Some(fields)) => (format::DECODED, fields),
            Ok(None) => (format::TOMBSTONE, &[][..]),
            Err(Aside::Rejected(why)) if why.reason == Reason::UnknownSchema && may_wait() => return Ok(false),
            Err(Aside::Rejected(why)) => (why.reason.name(), &[][..]),
            Err(Aside::Waiting) => return self.shelf.check().map(|()| false),
        };
        let time = fields.get(TIME).and_then(|time| time.number()).map(|time| time as Millis);
        let time = [time, record.timestamp()].into_iter().flatten().find(|time| (0..wall + MOST_SKEW).contains(time));
        if status == format::WITHOUT_RAW {
            let rows = self.rows_without_raw.entry(Arc::clone(&partition.topic)).or_insert_with(|| RowsWithoutRaw {
                mapping: FieldMapping::new(&self.plan, own),
                event_types: BTreeSet::new(),
                max_time: wall,
            });
            rows.max_time = rows.max_time.max(wall).max(time.unwrap_or(wall));
            let event_type = String::from_utf8_lossy(fields[EVENT_TYPE].text(arena).unwrap_or_default());
            if !rows.event_types.contains(&*event_type) {
                rows.event_types.insert(event_type.into_owned());
            }
        }
        let hour = self.hours.entry(time.unwrap_or(wall) / HOUR * HOUR);
        let hour = hour.or_insert_with(|| Hour {
            file: File::new(&self.columns),
            has_rows_without_raw: false,
            schemas: BTreeSet::new(),
        });
        hour.schemas.insert(schema);
        hour.has_rows_without_raw |= status == format::WITHOUT_RAW;
        self.bytes -= hour.file.bytes();
        hour.file.add(&Row { partition, record, status, fields }, arena)?;
        self.bytes += hour.file.bytes();
        Ok(true)
    }

    /// Takes out one file, with the time at which its hour begins.
    pub fn pop(&mut self) -> anyhow::Result<Option<(Millis, Vec<Bytes>)>> {
        let Some((time, Hour { file, has_rows_without_raw, schemas })) = self.hours.pop_first() else {
            return Ok(None);
        };
        let mut users = BTreeMap::<_, BTreeSet<_>>::new();
        for (source, id, topic) in schemas {
            users.entry((source, id)).or_default().insert(topic.to_string());
        }
        let mut contents =
            Contents { columns: self.columns.by_field_name(&self.plan), has_rows_without_raw, schemas: Vec::new() };
        for ((source, id), topics) in users {
            if let Some(Descriptors::File(pool)) = &self.plan.sources[source].descriptors
                && contents.schemas.iter().all(|stored| stored.id.is_some() || !topics.is_subset(&stored.topics))
            {
                let descriptors = WriterSchema::Descriptors(pool.encode_to_vec());
                contents.schemas.push(StoredSchema::new(None, topics.clone(), &descriptors));
            }
            if let Some(id) = id {
                let schema = self.shelf.schema(source, &id)?;
                contents.schemas.extend(schema.map(|schema| StoredSchema::new(Some(id.to_string()), topics, schema)));
            }
        }
        self.bytes -= file.bytes();
        Ok(Some((time, file.finish(&contents)?)))
    }
}
