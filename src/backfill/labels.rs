//! Labels are read twice: for the key and time that each asks about, and again to be written beside the answers.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, bail};
use bumpalo::Bump;

use super::Job;
use super::deal::is_within_calendar;
use super::sorted::Item;
use super::spool::Spool;
use crate::config::FieldId;
use crate::decode::{Constants, Found, Offers, Paths, RECORD};
use crate::feature::Span;
use crate::files::read::{Batch, DataFile, Reading, in_order};
use crate::files::write::Carried;
use crate::files::{Crew, Excluded, Faults, Inputs, Position, collect_field_usage};
use crate::ingest::{LONGEST_KEY, Rows};
use crate::time::{Millis, format_time, parse_time, unreadable_time};
use crate::value::{Value, join};

pub struct Labels {
    pub files: Vec<DataFile>,
    reading: Arc<Reading>,
    paths: Paths,
    /// The key's fields, then `time`. Each is the slot of its index.
    names: Vec<String>,
    delay: Millis,
}

/// What the first reading found.
pub struct Asked {
    pub spools: Vec<Spool>,
    pub times: Span,
    pub carried: Carried,
    /// By batch.
    pub row_counts: Vec<usize>,
}

impl Labels {
    pub fn open(given: &str, delay: Millis, inputs: &Inputs, job: &Job) -> anyhow::Result<Self> {
        let key = job.view.key.iter().map(|field| job.plan.fields[*field].clone());
        let (names, mut paths): (Vec<_>, _) = (key.chain(["time".into()]).collect(), Paths::default());
        names.iter().for_each(|name| _ = paths.slot(RECORD, name));
        // A batch becomes a row group of the output. One with many columns must not take all the memory.
        let batch_rows = (job.memory / job.threads / 256 / job.view.width().max(16)).clamp(256, 1 << 16);
        // A key column must be read as it is in the events, or its labels match no event.
        let key_usage = |field: &FieldId| {
            let usage = collect_field_usage(&job.plan, job.source, *field);
            (job.plan.fields[*field].clone(), usage)
        };
        let reading = Reading {
            every_column: true,
            decimal: inputs.decimal(),
            column_types: inputs.build_column_type_resolver(job.view.key.iter().map(key_usage).collect()),
            batch_bytes: batch_rows * 48,
            batch_rows,
            ..Reading::new(paths.want(&BTreeMap::new()))
        };
        Ok(Self { files: DataFile::find(&[given.to_owned()])?, reading: reading.into(), paths, names, delay })
    }

    /// Visits every batch with its number, on a thread for each of `states`.
    pub fn each_batch<S: Send>(
        &self,
        (phase, crew): (&'static str, &Crew),
        states: &mut [S],
        visit: impl Fn(&mut S, usize, usize, &Batch) -> anyhow::Result<()> + Sync,
    ) -> anyhow::Result<()> {
        crew.begin(phase, self.files.iter().map(|file| file.stored.size).sum());
        let batches = Mutex::new(in_order(&self.files, &self.reading, crew).enumerate());
        let next = || batches.lock().unwrap_or_else(PoisonError::into_inner).next();
        crew.each(states, |state| {
            while let Some((number, batch)) = next() {
                let (file, batch) = batch?;
                visit(state, number, file, &batch)?;
                crew.go_on()?;
            }
            Ok(())
        })
    }

    pub fn ask(&self, job: &Job, mut spools: Vec<Spool>, excluded: &Excluded) -> anyhow::Result<Asked> {
        let (faults, found) = (Faults::new(job.skip_bad), Mutex::new(BTreeMap::new()));
        self.each_batch(("Reading labels", &job.crew), &mut spools, |spool, number, file, batch| {
            let mut asking = Asking { labels: self, job, excluded, spool, times: Span::EMPTY };
            let reject = |row, cause| faults.add(Position { file, row }, cause);
            let (columns, rows) =
                asking.batch(number, batch, reject).with_context(|| format!("in {}", self.files[file].stored.place))?;
            found.lock().unwrap_or_else(PoisonError::into_inner).insert(number, (columns, rows, asking.times));
            spool.spill_if_full()
        })?;
        faults.report(&self.files, &job.crew)?;
        let (mut whole, mut row_counts, mut times) = (Carried::default(), Vec::new(), Span::EMPTY);
        for (columns, rows, span) in found.into_inner().unwrap_or_else(PoisonError::into_inner).into_values() {
            whole.include(columns)?;
            row_counts.push(rows);
            times = Span { oldest: times.oldest.min(span.oldest), newest: times.newest.max(span.newest) };
        }
        let carried = if whole.names().len() == 0 { Carried::texts(&self.names) } else { whole };
        Ok(Asked { spools, times, carried, row_counts })
    }
}

struct Asking<'a> {
    labels: &'a Labels,
    job: &'a Job,
    excluded: &'a Excluded,
    spool: &'a mut Spool,
    times: Span,
}

impl Asking<'_> {
    /// Returns what columns it has, and how many rows.
    fn batch(
        &mut self,
        number: usize,
        batch: &Batch,
        reject: impl Fn(u64, String),
    ) -> anyhow::Result<(Carried, usize)> {
        let (labels, arena, constants, mut offers) =
            (self.labels, Bump::new(), Constants::default(), Offers::default());
        let mut rows = batch.rows(&labels.reading, &constants, &mut offers);
        if let Some(lacking) = (0..labels.paths.size(RECORD).slots).find(|slot| !offers.has_slot(RECORD, *slot)) {
            bail!("there is no column `{}`: labels need `{}`", labels.names[lacking], labels.names.join("`, `"));
        }
        let (columns, mut unfit) = Carried::of(batch)?;
        let (mut found, mut index) = (Found::new(labels.paths.size(RECORD), &arena), 0);
        while let Some((row, decoded)) = rows.next(&mut found) {
            let origin = (number as u64) << 32 | index as u64;
            let decoded = decoded.map_err(|rejection| rejection.detail).and(unfit.remove(&index).map_or(Ok(()), Err));
            decoded.and_then(|()| self.label(found.slots, origin, &arena)).unwrap_or_else(|cause| reject(row, cause));
            index += 1;
        }
        rows.finish()?;
        Ok((columns, index))
    }

    fn label<'v>(&mut self, slots: &[Value<'v>], origin: u64, arena: &'v Bump) -> Result<(), String> {
        let (job, names) = (self.job, &self.labels.names);
        if let Some(empty) = slots.iter().position(|value| !value.is_some()) {
            return Err(format!("`{}` has no value: labels need `{}`", names[empty], names.join("`, `")));
        }
        let (parts, given) = (&slots[..job.view.key.len().min(slots.len())], slots[slots.len() - 1]);
        let time = parse_time(given, job.plan.sources[job.source].timezone.as_ref())
            .ok_or_else(|| unreadable_time(given.text(arena).unwrap_or_default()))?;
        let at = time.saturating_sub(self.labels.delay);
        if !is_within_calendar(at) {
            return Err(format!("`time` is {}, which is not from 1970 to 2108: check its unit", format_time(time)));
        }
        let key = join(parts.iter().copied(), arena).filter(|key| key.len() <= LONGEST_KEY);
        let key = key.ok_or_else(|| format!("its key has over {LONGEST_KEY} bytes"))?;
        let field =
            |field: FieldId| job.view.key.iter().zip(parts).find(|(own, _)| **own == field).map(|(_, part)| *part);
        if !self.excluded.covers(|wanted| field(wanted).unwrap_or_default())
            && job.part.deal(&Item { key, time: at, origin, body: &[] }, self.spool)
        {
            self.times.include(at);
        }
        Ok(())
    }
}
