//! Features from files, through the ingest and the state that a worker uses.
//!
//! Labels and kept events are dealt into bins by key. Each bin is sorted by key and time, and swept. The rows are
//! dealt back into the order of the labels, and written. Every step runs on all threads, and spills what it cannot hold.

mod answer;
mod coverage;
mod deal;
mod labels;
mod sorted;
mod spool;
mod sweep;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::ensure;
use coverage::{IncompleteRowCounter, InputCoverage};
use deal::Dealer;
pub use deal::{Part, is_within_calendar};
use labels::{Asked, Labels};
use prefetch_index::prefetch_index;
use sorted::Sorted;
use spool::{Bins, Spool};
use sweep::{Remarks, Sweep};

use crate::config::{CLIENT_TIME, Plan, SKEWED};
use crate::feature::{Span, View};
use crate::files::read::DataFile;
use crate::files::write::{Carried, Output, Sheet};
use crate::files::{Crew, Events, Inputs, Place};
use crate::time::Millis;
use crate::value::split;

/// Shares of the memory, in hundredths. The rest is for the readers' and writers' buffers, and the allocator.
const EVENTS_SHARE: usize = 24;
const LABELS_SHARE: usize = 6;
const ANSWERS_SHARE: usize = 16;
const SORT_SHARE: usize = 6;
/// Input for one bin, which then sorts within a core's cache.
const BYTES_A_BIN: u64 = 4 << 20;

pub enum When {
    At(Millis),
    Labels { file: String, delay: Millis },
}

pub struct Job {
    /// Made by [`narrowed`].
    pub plan: Arc<Plan>,
    pub view: Arc<View>,
    pub source: usize,
    pub skip_bad: bool,
    pub part: Part,
    pub threads: usize,
    pub memory: usize,
    pub temp: PathBuf,
    pub crew: Crew,
}

#[derive(Debug, Default)]
pub struct Summary {
    pub rows_read: u64,
    pub rows_written: u64,
    pub duplicates: u64,
    pub spilled: u64,
    input_coverage: InputCoverage,
    incomplete_rows: IncompleteRowCounter,
}

/// A plan that reads no more than one view needs. The others keep their keys, which decide what is a bad row.
pub fn narrowed(mut plan: Plan, view: usize) -> Plan {
    for (_, other) in plan.views.iter_mut().enumerate().filter(|(index, _)| *index != view) {
        *other = View::new(other.name.clone(), other.key.clone(), vec![], vec![], vec![], other.horizon).into();
    }
    let carried = plan.views.iter().flat_map(|view| view.kinds.iter().flat_map(|kind| &kind.fields).chain(&view.key));
    let carried: Vec<_> = carried.collect();
    for source in &mut plan.sources {
        let filters = source.filter.iter().chain(source.emits.iter().flat_map(|emit| &emit.filter));
        let mut read = filters.flat_map(|filter| &filter.reads).chain(carried.iter().copied());
        if !read.any(|field| [CLIENT_TIME, SKEWED].contains(field)) {
            source.fields[CLIENT_TIME] = None;
        }
    }
    plan
}

impl Job {
    pub fn run(&self, inputs: &Inputs, when: &When, out: &Place) -> anyhow::Result<Summary> {
        let events = inputs.open(&self.plan)?;
        let size: u64 = events.files.iter().map(|file| file.stored.size).sum();
        let bins = (size / BYTES_A_BIN).clamp(64, 2048).next_power_of_two() as usize;
        refuse_to_replace(out, &events.files)?;
        let mut summary = Summary::default();
        let delay = match when {
            When::At(at) => {
                self.at_time(&events, *at, bins, out, &mut summary)?;
                0
            }
            When::Labels { file, delay } => {
                self.at_labels(&events, &Labels::open(file, *delay, inputs, self)?, bins, out, &mut summary)?;
                *delay
            }
        };
        let is_filtered = inputs.exclude.is_some() || self.plan.sources.iter().any(|source| source.filter.is_some());
        let type_warnings = summary.input_coverage.format_warnings(is_filtered);
        let window_warnings = summary.incomplete_rows.format_warnings(summary.rows_written, delay);
        type_warnings.iter().chain(&window_warnings).for_each(|warning| self.crew.say(warning));
        Ok(summary)
    }

    fn at_time(
        &self,
        events: &Events,
        at: Millis,
        bins: usize,
        out: &Place,
        summary: &mut Summary,
    ) -> anyhow::Result<()> {
        let names: Vec<_> = self.view.key.iter().map(|field| self.plan.fields[*field].clone()).collect();
        let carried = Carried::texts(&names);
        let output = Output::create(out, &carried, &self.view)?;
        let dealt = self.deal(events, Span::at(at), bins, summary)?;
        let answers =
            self.sweep(events, &dealt, bins, summary, |sweep, [sorted, _], bin| sweep.at_time(sorted, at, bin))?;
        let groups = in_groups(&answers.sizes, (self.memory / self.threads / 64).min(16 << 20));
        self.crew.begin("Writing", groups.len() as u64);
        self.each_of(groups.len(), &mut vec![Vec::new(); self.threads], |bytes, number| {
            let answers = answer::take(&answers, groups[number].clone(), bytes)?;
            let keys = answers.iter().map(|[key, _]| if names.len() == 1 { vec![key.to_vec()] } else { split(key) });
            write(&output, number, &carried.columns_of_texts(keys), &answers)
        })?;
        summary.rows_written = output.finish()?;
        Ok(())
    }

    fn at_labels(
        &self,
        events: &Events,
        labels: &Labels,
        bins: usize,
        out: &Place,
        summary: &mut Summary,
    ) -> anyhow::Result<()> {
        refuse_to_replace(out, &labels.files)?;
        let Asked { spools, times, carried, row_counts } =
            labels.ask(self, self.spools(bins, LABELS_SHARE).collect(), &events.excluded)?;
        let (asked, output) = (Bins::gather(spools), Output::create(out, &carried, &self.view)?);
        summary.spilled += asked.spilled;
        let dealt = self.deal(events, times, bins, summary)?;
        let answers = self.sweep(events, &dealt, row_counts.len(), summary, |sweep, [sorted, questions], bin| {
            questions.load(asked.take(bin))?;
            sweep.at_labels(sorted, questions)
        })?;
        let (written, changed) = (AtomicUsize::new(0), "the labels changed while they were read");
        labels.each_batch(
            ("Writing", &self.crew),
            &mut vec![Vec::new(); self.threads],
            |bytes, number, _, batch| {
                ensure!(number < row_counts.len(), changed);
                let mut by_label = vec![None; row_counts[number]];
                for answer in answer::take(&answers, number..number + 1, bytes)? {
                    by_label[u32::from_le_bytes(answer[0].try_into()?) as usize] = Some(answer);
                }
                let chosen: Vec<_> = by_label.iter().map(Option::is_some).collect();
                let columns = carried.columns_of(batch, &chosen, output.keeps_text())?;
                written.fetch_add(1, Ordering::Relaxed);
                write(&output, number, &columns, &by_label.into_iter().flatten().collect::<Vec<_>>())
            },
        )?;
        ensure!(written.into_inner() == row_counts.len(), changed);
        summary.rows_written = output.finish()?;
        Ok(())
    }

    /// One for each thread.
    fn spools(&self, bins: usize, share: usize) -> impl Iterator<Item = Spool> {
        (0..self.threads).map(move |_| Spool::new(bins, self.memory / 100 * share / self.threads, &self.temp))
    }

    fn deal(&self, events: &Events, asked: Span, bins: usize, summary: &mut Summary) -> anyhow::Result<Bins> {
        summary.input_coverage = InputCoverage::new(&self.view);
        let create_dealer = |spool| Dealer::new(spool, summary.input_coverage.clone(), self.part, asked);
        let mut dealers: Vec<_> = self.spools(bins, EVENTS_SHARE).map(create_dealer).collect();
        summary.rows_read = events.read(&mut dealers, &self.crew)?.records();
        Ok(Bins::gather(dealers.into_iter().map(|dealer| {
            summary.input_coverage.merge(dealer.coverage);
            dealer.spool
        })))
    }

    /// `visit` gets a bin's sorted events, and room to sort its labels in.
    fn sweep(
        &self,
        events: &Events,
        dealt: &Bins,
        answer_bins: usize,
        summary: &mut Summary,
        visit: impl Fn(&mut Sweep, &mut [Sorted<'_>; 2], usize) -> anyhow::Result<()> + Sync,
    ) -> anyhow::Result<Bins> {
        let sorted = |()| Sorted::new(self.memory / 100 * SORT_SHARE / self.threads, &self.temp);
        summary.incomplete_rows = IncompleteRowCounter::new(&self.view, &summary.input_coverage);
        let state = |answers| {
            (Sweep::new(&self.plan, &self.view, answers, summary.incomplete_rows.clone()), [(); 2].map(sorted))
        };
        let mut states: Vec<_> = self.spools(answer_bins, ANSWERS_SHARE).map(state).collect();
        self.crew.begin("Computing", dealt.sizes.len() as u64);
        self.each_of(dealt.sizes.len(), &mut states, |(sweep, sorted), bin| {
            sorted[0].load(dealt.take(bin))?;
            visit(sweep, sorted, bin)
        })?;
        let mut remarks = Remarks::default();
        let answers = Bins::gather(states.into_iter().map(|(sweep, _)| {
            remarks.include(sweep.remarks);
            summary.incomplete_rows.merge(&sweep.incomplete_rows);
            sweep.answers
        }));
        self.warn(&remarks, &events.files);
        summary.duplicates = remarks.duplicates;
        summary.spilled += dealt.spilled + answers.spilled;
        Ok(answers)
    }

    /// Shares the numbers below `count` among the threads.
    fn each_of<S: Send>(
        &self,
        count: usize,
        states: &mut [S],
        visit: impl Fn(&mut S, usize) -> anyhow::Result<()> + Sync,
    ) -> anyhow::Result<()> {
        let next = AtomicUsize::new(0);
        self.crew.each(states, |state| {
            while let Some(number) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|number| *number < count) {
                self.crew.go_on()?;
                visit(state, number)?;
                self.crew.advance(1);
            }
            Ok(())
        })
    }

    fn warn(&self, remarks: &Remarks, files: &[DataFile]) {
        if let Some((origin, field, text)) = &remarks.bad_number {
            let (position, name) = (deal::position_of(*origin), &self.plan.fields[*field]);
            self.crew.say(format_args!(
                "warning: {}: `{name}` is {:?}, which is no number and so counts as no value (events with such text: {})",
                files[position.file].locate(position.row),
                format!("{text:.64}"),
                remarks.bad_numbers,
            ));
        }
        if !remarks.has_counted {
            self.crew
                .say("warning: no event counts in any row: check that the files cover the keys and times asked for");
        }
        if remarks.overflows > 0 {
            let count = remarks.overflows;
            self.crew
                .say(format_args!("warning: {count} lists or maps had more texts than `max_keys`: the heaviest stay"));
        }
    }
}

fn refuse_to_replace(out: &Place, inputs: &[DataFile]) -> anyhow::Result<()> {
    let identity = out.identity();
    let is_input = inputs.iter().any(|file| file.stored.place.identity() == identity);
    ensure!(!is_input, "{out} is among the files to read: name another with --out");
    Ok(())
}

/// Neighbouring bins, with about so many bytes in each group.
fn in_groups(sizes: &[usize], bytes: usize) -> Vec<Range<usize>> {
    let (mut groups, mut start, mut sum) = (Vec::new(), 0, 0);
    for (bin, size) in sizes.iter().enumerate() {
        sum += size;
        if sum >= bytes || bin + 1 == sizes.len() {
            groups.push(start..bin + 1);
            (start, sum) = (bin + 1, 0);
        }
    }
    groups
}

fn write(
    output: &Output,
    number: usize,
    carried: &[crate::files::write::Column],
    answers: &[[&[u8]; 2]],
) -> anyhow::Result<()> {
    let (mut group, mut sheet) = (output.group(number, carried)?, Sheet::default());
    // A few rows at a time, which stay in the cache while each of their columns is written.
    for some in answers.chunks(1024) {
        sheet.clear();
        some.iter().for_each(|[_, row]| (0..row.len() + 63).step_by(64).for_each(|place| prefetch_index(row, place)));
        some.iter().try_for_each(|[_, row]| answer::read_row(row, &mut sheet.rows, &mut sheet.cells))?;
        group.add(&sheet, some.len())?;
    }
    group.finish()
}
