//! From files to events, through a source's fields and the checks that a record from Kafka meets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, ensure};
use clap::Args;

use super::archive::Unarchiver;
use super::read::parquet::ColumnBatch;
use super::read::{Batch, ColumnTypeResolver, DataFile, Decimal, Queue, Reading, TextUsage, without_panic};
use super::text_usage::collect_text_usage;
use super::{Crew, Excluded, Faults, Place, Position};
use crate::config::{CLIENT_TIME, FieldId, Origin, Plan, SKEWED};
use crate::decode::{Constants, Offers};
use crate::ingest::{Bounds, Destination, FieldMap, Outcome, Reader, Tally};
use crate::journal::{Blocks, Event};
use crate::time::Millis;
use crate::value::Value;

/// Rows between two pauses of an [`Intake`].
const STRETCH: usize = 4096;

#[derive(Args)]
pub struct Inputs {
    /// Files of events, or folders of them: .jsonl, .csv, .tsv, .parquet or .avro, also as .gz or .zst. Each is a path,
    /// or a URL such as s3://BUCKET/PATH
    #[arg(required = true, value_name = "FILES")]
    pub files: Vec<String>,
    /// The source whose fields read the files, counted from 0
    #[arg(long, default_value_t = 0, value_name = "N")]
    pub source: usize,
    /// The columns of CSV or TSV files of events that have no header
    #[arg(long, value_delimiter = ',', value_name = "A,B,C")]
    pub columns: Option<Vec<String>>,
    /// Numbers in CSV or TSV files are written as 1.234,5
    #[arg(long)]
    pub decimal_comma: bool,
    /// They are written as 1234.567, though semicolons separate the cells
    #[arg(long, conflicts_with = "decimal_comma")]
    pub decimal_point: bool,
    /// CSV or TSV columns in which `2.0` is text
    #[arg(long, value_delimiter = ',', value_name = "A,B,C")]
    pub text_columns: Vec<String>,
    /// CSV or TSV columns in which `42.0` is the integer 42
    #[arg(long, value_delimiter = ',', value_name = "A,B,C")]
    pub integer_columns: Vec<String>,
    /// Report bad rows and go on without them
    #[arg(long)]
    pub skip_bad: bool,
    /// Leave out every event of the keys in this file, which has one on each line
    #[arg(long, value_name = "FILE")]
    pub exclude: Option<String>,
    /// The view whose keys those are, where views differ in their keys
    #[arg(long, value_name = "VIEW", requires = "exclude")]
    pub exclude_view: Option<String>,
}

/// Takes the events that one thread reads.
pub trait Intake: Destination + Send {
    /// Decides what is too old and what is from the future, until the next pause.
    fn clock(&self) -> Bounds;

    /// The events that follow are of the row at this place.
    #[inline(always)]
    fn begin_row(&mut self, _position: Position) {}

    /// Comes after every few thousand rows, and after the last. It may block, and a failure stops the reading.
    fn pause(&mut self) -> anyhow::Result<()>;
}

/// Files that are found, and not yet read.
pub struct Events {
    pub files: Vec<DataFile>,
    pub excluded: Excluded,
    plan: Arc<Plan>,
    source: usize,
    fields: FieldMap,
    reading: Arc<Reading>,
    skip_bad: bool,
    /// The fields that some file was said to lack.
    lacking: Mutex<BTreeSet<FieldId>>,
}

impl Inputs {
    pub fn decimal(&self) -> Option<Decimal> {
        self.decimal_comma.then_some(Decimal::Comma).or(self.decimal_point.then_some(Decimal::Point))
    }

    pub fn build_column_type_resolver(&self, usage_by_path: BTreeMap<String, TextUsage>) -> ColumnTypeResolver {
        let (text_columns, integer_columns) = (self.text_columns.clone(), self.integer_columns.clone());
        ColumnTypeResolver { text_columns, integer_columns, usage_by_path, warned_paths: Mutex::default() }
    }

    pub fn open(&self, plan: &Arc<Plan>) -> anyhow::Result<Events> {
        let (source, last) = (self.source, plan.sources.len() - 1);
        ensure!(source <= last, "there is no source {source}: choose from 0 to {last}");
        let excluded = (self.exclude.as_ref())
            .map(|list| Excluded::load(&list.parse::<Place>()?, self.exclude_view.as_deref(), plan))
            .transpose()?;
        let fields = FieldMap::new(plan, source);
        let reading = Reading {
            columns: self.columns.clone(),
            decimal: self.decimal(),
            numbers: paths_of_numbers(plan, source),
            column_types: self.build_column_type_resolver(collect_text_usage(plan, source)),
            is_list: plan.sources[source].each.as_ref().is_some_and(|each| each.path == "."),
            ..Reading::new(fields.want_of_files())
        };
        Ok(Events {
            files: DataFile::find(&self.files)?,
            excluded: excluded.unwrap_or_default(),
            plan: Arc::clone(plan),
            reading: reading.into(),
            skip_bad: self.skip_bad,
            lacking: Mutex::default(),
            source,
            fields,
        })
    }
}

/// The paths of the fields that something reads as a number.
fn paths_of_numbers(plan: &Plan, source: usize) -> Vec<String> {
    fn add(origin: &Origin, paths: &mut Vec<String>) {
        match origin {
            Origin::Path(at) => paths.push(at.path.clone()),
            Origin::First(options) => options.iter().for_each(|option| add(option, paths)),
            _ => {}
        }
    }
    let (source, mut fields, mut paths) = (&plan.sources[source], BTreeSet::new(), Vec::new());
    let filters = source.filter.iter().chain(source.emits.iter().flat_map(|emit| &emit.filter));
    filters.for_each(|filter| filter.expr.numbers_read(false, &mut fields));
    plan.views.iter().for_each(|view| fields.extend(view.numbers_read()));
    let origins = fields.into_iter().filter(|field| *field > CLIENT_TIME).flat_map(|field| &source.fields[field]);
    origins.for_each(|origin| add(origin, &mut paths));
    paths
}

impl Events {
    /// Reads every row once, in no order, on a thread for each intake. Bad rows are reported at the end.
    pub fn read(&self, intakes: &mut [impl Intake], crew: &Crew) -> anyhow::Result<Tally> {
        self.read_as("Reading events", intakes, crew)
    }

    /// `phase` is what the progress bar says.
    pub fn read_as(&self, phase: &'static str, intakes: &mut [impl Intake], crew: &Crew) -> anyhow::Result<Tally> {
        crew.begin(phase, self.files.iter().map(|file| file.stored.size).sum());
        let (queue, faults) = (Queue::new(&self.files, &self.reading, crew), Faults::new(self.skip_bad));
        let total = Mutex::new((Tally::default(), self.fields_read()));
        crew.each(intakes, |intake| {
            let reader = Reader::new(&self.plan, self.source);
            let destination = Sifted { intake, excluded: &self.excluded, unfilled: self.fields_read() };
            let mut feed = Feed {
                events: self,
                faults: &faults,
                crew,
                reader,
                destination,
                unarchiver: None,
                tally: Tally::default(),
            };
            while !faults.are_enough()
                && let Some((file, mut batches)) = queue.next()?
            {
                without_panic(|| batches.try_for_each(|batch| feed.batch(file, &batch?)))
                    .with_context(|| format!("in {}", self.files[file].stored.place))?;
            }
            let (tally, unfilled) = &mut *total.lock().unwrap_or_else(PoisonError::into_inner);
            tally.include(&feed.tally);
            unfilled.retain(|field| feed.destination.unfilled.contains(field));
            Ok(())
        })?;
        faults.report(&self.files, crew)?;
        let (tally, unfilled) = total.into_inner().unwrap_or_else(PoisonError::into_inner);
        let mut said = self.lacking.lock().unwrap_or_else(PoisonError::into_inner);
        for field in
            unfilled.into_iter().filter(|field| tally.outcomes[Outcome::Kept as usize] > 0 && said.insert(*field))
        {
            crew.say(format_args!(
                "warning: no event has a value for `{}`: check [source.fields]",
                self.plan.fields[field]
            ));
        }
        Ok(tally)
    }

    /// By some feature, beyond those that every event has.
    fn fields_read(&self) -> Vec<FieldId> {
        let kinds = self.plan.views.iter().flat_map(|view| &view.kinds);
        let fields: BTreeSet<_> =
            kinds.flat_map(|kind| &kind.fields).copied().filter(|field| *field > SKEWED).collect();
        Vec::from_iter(fields)
    }

    fn note_lacking(&self, file: usize, offers: &Offers, crew: &Crew) {
        for (field, name) in self.plan.fields.iter().enumerate() {
            if field != CLIENT_TIME
                && self.fields.can_fill(field, None, offers) == Some(false)
                && self.lacking.lock().unwrap_or_else(PoisonError::into_inner).insert(field)
            {
                let place = &self.files[file].stored.place;
                crew.say(format_args!("warning: {place} has no column for `{name}`: check [source.fields]"));
            }
        }
    }
}

/// One thread's way from batches to its intake.
struct Feed<'f, I> {
    events: &'f Events,
    faults: &'f Faults,
    crew: &'f Crew,
    reader: Reader,
    destination: Sifted<'f, I>,
    /// For the archive's file that was read last.
    unarchiver: Option<Unarchiver>,
    tally: Tally,
}

impl<I: Intake> Feed<'_, I> {
    fn batch(&mut self, file: usize, batch: &Batch) -> anyhow::Result<()> {
        if let Batch::Columns(ColumnBatch { columns, first_row, archived: Some(contents), .. }) = batch {
            self.crew.go_on()?;
            self.unarchiver.take_if(|last| !Arc::ptr_eq(&last.contents, contents));
            let new = || Unarchiver::new(&self.events.plan, contents, self.events.source);
            let position = |index: usize| Position { file, row: first_row + index as u64 };
            self.tally.include(&self.unarchiver.get_or_insert_with(new).read(
                columns,
                self.destination.intake.clock(),
                &mut self.destination,
                |destination, index| destination.intake.begin_row(position(index)),
                |index, cause| self.faults.add(position(index), cause),
            )?);
            return self.destination.intake.pause();
        }
        let (events, mut offers) = (self.events, Offers::default());
        let constants = Constants::new(&events.files[file].folder_columns(), &events.reading.want, &mut offers);
        let mut rows = batch.rows(&events.reading, &constants, &mut offers);
        events.note_lacking(file, &offers, self.crew);
        loop {
            self.crew.go_on()?;
            let tally = self.reader.read_rows(
                (&mut rows, STRETCH),
                self.destination.intake.clock(),
                &mut self.destination,
                |destination, row| destination.intake.begin_row(Position { file, row }),
                |row, rejection| self.faults.add(Position { file, row }, rejection.detail),
            );
            self.tally.include(&tally);
            self.destination.intake.pause()?;
            if tally.records() < STRETCH as u64 {
                return rows.finish();
            }
        }
    }
}

/// An intake that the events of excluded keys do not reach.
struct Sifted<'s, I> {
    intake: &'s mut I,
    excluded: &'s Excluded,
    /// The fields that no kept event has had a value for yet.
    unfilled: Vec<FieldId>,
}

impl<I: Intake> Destination for Sifted<'_, I> {
    #[inline(always)]
    fn add(&mut self, view: usize, kind: usize, event: &Event<'_>, appended: Millis) {
        self.intake.add(view, kind, event, appended);
    }

    #[inline(always)]
    fn refuses<'v>(&self, field: impl Fn(FieldId) -> Value<'v>) -> bool {
        self.excluded.covers(field)
    }

    #[inline(always)]
    fn observe<'v>(&mut self, outcome: Outcome, field: impl Fn(FieldId) -> Value<'v>) {
        if outcome == Outcome::Kept && !self.unfilled.is_empty() {
            self.unfilled.retain(|wanted| !field(*wanted).is_some());
        }
        self.intake.observe(outcome, field);
    }

    #[inline(always)]
    fn blocks(&mut self) -> Option<&mut Blocks> {
        self.intake.blocks()
    }
}
