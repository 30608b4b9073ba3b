use std::io::{Write, stdout};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, ensure};
use clap::Args;
use tokio::runtime::Handle;

use super::ConfigFile;
use super::withheld::{format_outcomes, print_withheld_columns};
use crate::archive::{ArchiveCoverage, read_coverage};
use crate::clock::now;
use crate::config::Plan;
use crate::deployment::require_running_definitions;
use crate::feature::Span;
use crate::feed::{CompleteRange, Feeder, IMPORT_RATE, Load};
use crate::files::{Crew, Events, Inputs, Intake, threads_or_cores};
use crate::ingest::{Bounds, Destination, Tally};
use crate::journal::{Blocks, Event, SLIGHTLY_AHEAD};
use crate::kafka::JournalReader;
use crate::time::{DAY, Millis, format_time, parse_time};
use crate::value::Value;

/// A compact date such as 202703011830 would otherwise pass for an epoch number, and cover far more than was meant.
const EARLIEST_BOUND: Millis = 1_009_843_200_000;
const MAX_BOUND_AHEAD: Millis = 366 * DAY;

/// Load history from files into a pipeline. It may overlap the stream, and repeating it does no harm
#[derive(Args)]
#[command(
    mut_arg("files", |files| files.required(false).required_unless_present_any(["coverage", "complete"])),
    after_help = "\
Examples:
  freshet import s3://lake/events                                   An archive, which records its own coverage
  freshet import orders.csv --coverage 2027-03-01T00:00:00Z..now    Files with every event of that range
  freshet import --complete                                         No files: serve partial windows"
)]
pub struct Import {
    #[command(flatten)]
    inputs: Inputs,
    /// Say what would become of the rows, and connect to nothing but the files
    #[arg(long)]
    dry_run: bool,
    /// Declare that the files contain every event from FROM to TO, so that columns are no longer withheld for that range.
    /// Each is an epoch number or a date and time; FROM may be empty, and TO may be `now`
    #[arg(long, value_name = "FROM..TO")]
    coverage: Option<String>,
    /// Short for --coverage ..now: serve every withheld column afterwards, whatever its window lacks
    #[arg(long, conflicts_with = "coverage")]
    complete: bool,
    /// Threads that read. By default, one for each core
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    threads: Option<u16>,
    #[command(flatten)]
    config: ConfigFile,
}

impl Import {
    pub async fn run(self) -> anyhow::Result<()> {
        let (plan, runtime, crew, dry_run) =
            (Arc::new(self.config.load()?), Handle::current(), Crew::default(), self.dry_run);
        let shared = Arc::clone(&plan);
        let tally = tokio::task::spawn_blocking(move || {
            let tally = self.import(&shared, &runtime, &crew);
            crew.end();
            tally
        });
        let tally = tally.await??;
        let (verb, outcomes) = (if dry_run { "would import" } else { "imported" }, format_outcomes(&tally));
        writeln!(stdout(), "{verb} {} rows{outcomes}", tally.records())?;
        if dry_run { Ok(()) } else { tokio::task::spawn_blocking(move || print_withheld_columns(&plan)).await? }
    }

    /// Returns the event times for which the files are complete. An open end is `Millis::MAX`.
    fn find_coverage(&self, plan: &Plan, crew: &Crew) -> anyhow::Result<Option<Span>> {
        let Some(range) = self.coverage.as_deref().or(self.complete.then_some("..now")) else {
            return Ok(match read_coverage(plan, &self.inputs.files)? {
                ArchiveCoverage::Covered(times) => Some(times),
                ArchiveCoverage::NotAnArchive => None,
                ArchiveCoverage::Uncovered(reason) => {
                    crew.say(format_args!("the archive covers no time range: {reason}"));
                    None
                }
            });
        };
        let zone = plan.sources.get(self.inputs.source).and_then(|source| source.timezone.as_ref());
        let (from, to) = range.split_once("..").with_context(|| format!("--coverage is `{range}`: write FROM..TO"))?;
        let parse_bound = |text: &str| match text.trim() {
            text if text.eq_ignore_ascii_case("now") => Ok(Millis::MAX),
            "0" => Ok(0),
            text => parse_time(Value::from_text(text.as_bytes()), zone)
                .filter(|time| (EARLIEST_BOUND..now().wall + MAX_BOUND_AHEAD).contains(time))
                .with_context(|| {
                    format!(
                        "--coverage has the bound `{text}`: write a date and time with its zone, such as \
                         2027-03-01T00:00:00Z, or an epoch number, from the year 2002 to a year ahead"
                    )
                }),
        };
        let times =
            Span { oldest: if from.trim().is_empty() { 0 } else { parse_bound(from)? }, newest: parse_bound(to)? };
        ensure!(
            times.oldest <= times.newest.min(now().wall),
            "--coverage is `{range}`: FROM must not be after TO, or in the future"
        );
        Ok(Some(times))
    }

    fn import(&self, plan: &Arc<Plan>, runtime: &Handle, crew: &Crew) -> anyhow::Result<Tally> {
        let coverage = self.find_coverage(plan, crew)?;
        if let Some(Span { oldest, newest }) = coverage {
            let from = if oldest > 0 { format_time(oldest) } else { "the beginning".into() };
            crew.say(format_args!("coverage: every event from {from} to {}", format_time(newest.min(now().wall))));
        }
        let (events, threads) = (self.inputs.open(plan)?, threads_or_cores(self.threads));
        if self.dry_run {
            return rehearse(&events, threads, Bounds { earliest: now().wall, latest: now().wall }, crew);
        }
        let has_files = !self.inputs.files.is_empty();
        let journal = JournalReader::open(plan)?;
        journal.iter().filter(|_| has_files).try_for_each(|journal| require_running_definitions(&journal.plan))?;
        let mut feeder = Feeder::connect(plan, journal.as_ref(), IMPORT_RATE, runtime)?;
        // What the journal has taken cannot be taken back.
        if !self.inputs.skip_bad {
            rehearse(&events, threads, feeder.clock()?, crew).context("nothing was imported")?;
        }
        let (clock, feeder) = (feeder.clock()?, Mutex::new(feeder));
        let mut loaders: Vec<_> =
            (0..threads).map(|_| Loader { load: Load::new(plan), clock, feeder: &feeder }).collect();
        let tally = events.read_as("Importing", &mut loaders, crew).and_then(|tally| {
            let mut feeder = feeder.lock().unwrap_or_else(PoisonError::into_inner);
            loaders.iter_mut().try_for_each(|loader| feeder.finish(&mut loader.load))?;
            // Files cannot contain events that had not happened when they were read.
            let complete = coverage.map(|times| CompleteRange {
                times: times.intersection(Span::until(clock.latest + SLIGHTLY_AHEAD)),
                kinds: plan.views.iter().map(|view| (0..view.kinds.len()).collect()).collect(),
                is_reprocessed: false,
            });
            feeder.append_account(loaders.iter().map(|loader| &loader.load), complete).map(|()| tally)
        });
        tally.context("a part may be imported, and importing it again does no harm")
    }
}

fn rehearse(events: &Events, threads: usize, clock: Bounds, crew: &Crew) -> anyhow::Result<Tally> {
    events.read_as("Checking", &mut vec![Rehearsal(clock); threads], crew)
}

#[derive(Clone)]
struct Rehearsal(Bounds);

impl Destination for Rehearsal {
    fn add(&mut self, _: usize, _: usize, _: &Event<'_>, _: Millis) {}
}

impl Intake for Rehearsal {
    fn clock(&self) -> Bounds {
        self.0
    }

    fn pause(&mut self) -> anyhow::Result<()> {
        Ok(())
    }
}

struct Loader<'f> {
    load: Load,
    clock: Bounds,
    feeder: &'f Mutex<Feeder>,
}

impl Destination for Loader<'_> {
    #[inline]
    fn add(&mut self, view: usize, kind: usize, event: &Event<'_>, appended: Millis) {
        self.load.add(view, kind, event, appended);
    }

    #[inline(always)]
    fn blocks(&mut self) -> Option<&mut Blocks> {
        self.load.blocks()
    }
}

impl Intake for Loader<'_> {
    fn clock(&self) -> Bounds {
        self.clock
    }

    fn pause(&mut self) -> anyhow::Result<()> {
        let mut feeder = self.feeder.lock().unwrap_or_else(PoisonError::into_inner);
        feeder.send(&mut self.load)?;
        self.clock = feeder.clock()?;
        Ok(())
    }
}
