//! The open blocks of one ingest thread.

use super::{Account, BLOCK, Block, Event, Kept, Layout, Run, SourceRange, put_entry, shard_of, tick};
use crate::config::Plan;
use crate::config::definitions::Inputs;
use crate::feature::Span;
use crate::time::{Millis, SECOND};

/// A shard's record is cut at about this size.
const FULL: usize = 96 << 10;
/// An event stamped further ahead of the clock than this withholds a feature for no longer.
pub const SLIGHTLY_AHEAD: Millis = 5 * SECOND;

pub struct Blocks {
    /// By view.
    layouts: Vec<Vec<u8>>,
    /// Where each view's strands begin among a shard's runs, and last, how many there are in all.
    first_strand: Vec<usize>,
    shards: Vec<Open>,
    /// The shards with open blocks.
    open: Vec<u32>,
    full: Vec<(u32, Vec<u8>)>,
    /// Goes into the blocks: compute may then write rows less often.
    pub behind: bool,
    /// The rest is for the next account.
    read: Span,
    /// By strand, the latest time that was dropped for its age.
    too_old: Vec<Option<Millis>>,
}

#[derive(Clone)]
struct Open {
    /// Each strand's latest time and its events.
    runs: Vec<(Millis, Vec<u8>)>,
    appended: Span,
    bytes: usize,
    is_listed: bool,
}

impl Blocks {
    pub fn new(plan: &Plan) -> Self {
        let mut first_strand = vec![0];
        for (index, view) in plan.views.iter().enumerate() {
            first_strand.push(first_strand[index] + view.kinds.len());
        }
        let runs = vec![(0, Vec::new()); first_strand[plan.views.len()]];
        let inputs = Inputs::from_plan(plan);
        Self {
            read: Span::EMPTY,
            too_old: vec![None; runs.len()],
            layouts: plan.views.iter().map(|view| Layout::of(plan, view).with_provenance(&inputs).bytes()).collect(),
            shards: vec![Open { runs, appended: Span::EMPTY, bytes: 0, is_listed: false }; plan.shards as usize],
            open: Vec::new(),
            full: Vec::new(),
            behind: false,
            first_strand,
        }
    }

    /// `kind` is an index into the view's kinds, and `appended` is when the source topic got the event.
    #[inline]
    pub fn add(&mut self, view: usize, kind: usize, event: &Event<'_>, appended: Millis) {
        let shard = shard_of(event.key, self.shards.len() as u32);
        let open = &mut self.shards[shard as usize];
        let (latest, events) = &mut open.runs[self.first_strand[view] + kind];
        let before = events.len();
        event.put(events);
        *latest = event.time.max(*latest);
        open.bytes += events.len() - before;
        open.appended.include(appended);
        if !std::mem::replace(&mut open.is_listed, true) {
            self.open.push(shard);
        }
        if open.bytes >= FULL {
            self.cut(shard);
        }
    }

    /// Of every event, whether or not it is added.
    #[inline]
    pub fn note_read(&mut self, time: Millis, now: Millis) {
        self.read.include(time.min(now + SLIGHTLY_AHEAD));
    }

    pub fn note_too_old(&mut self, view: usize, kind: usize, time: Millis) {
        let latest = &mut self.too_old[self.first_strand[view] + kind];
        *latest = Some(time).max(*latest);
    }

    /// Takes over what another thread has to account for, once its blocks are all cut.
    pub fn account_for(&mut self, other: &Self) {
        self.read.cover(other.read);
        self.too_old.iter_mut().zip(&other.too_old).for_each(|(own, other)| *own = *other.max(own));
    }

    /// Whether an event has been read since the last account.
    pub fn has_read_events(&self) -> bool {
        !self.read.is_empty()
    }

    /// Returns the account of the events that were read since the last one. Every shard needs it, after all blocks.
    pub fn take_account<'a>(&'a mut self, source_ranges: Vec<(&'a str, Vec<SourceRange>)>) -> Account<'a> {
        let views = self.layouts.iter().zip(self.first_strand.windows(2)).map(|(layout, strands)| {
            let too_old = self.too_old[strands[0]..strands[1]].iter_mut().enumerate();
            let too_old = too_old.filter_map(|(strand, latest)| Some((strand, latest.take()?)));
            Kept { layout, too_old: too_old.collect(), complete: Vec::new() }
        });
        let (views, read) = (views.collect(), std::mem::replace(&mut self.read, Span::EMPTY));
        Account { read, views, source_ranges, declaration: None }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.full.is_empty()
    }

    pub fn has_closed_records(&self) -> bool {
        !self.full.is_empty()
    }

    /// Closes every open block.
    pub fn cut_all(&mut self) {
        while let Some(shard) = self.open.pop() {
            self.shards[shard as usize].is_listed = false;
            self.cut(shard);
        }
    }

    /// The records that are closed, each with its shard.
    pub fn take(&mut self) -> impl Iterator<Item = (u32, Vec<u8>)> {
        self.full.drain(..)
    }

    fn cut(&mut self, shard: u32) {
        let open = &mut self.shards[shard as usize];
        if open.bytes == 0 {
            return;
        }
        let mut record = tick();
        record.reserve(open.bytes + 256);
        for (layout, strands) in self.layouts.iter().zip(self.first_strand.windows(2)) {
            let runs = &mut open.runs[strands[0]..strands[1]];
            if runs.iter().all(|(_, events)| events.is_empty()) {
                continue;
            }
            put_entry(&mut record, BLOCK, |out| {
                Block::put_head(out, layout, self.behind, open.appended);
                for (strand, (latest, events)) in runs.iter_mut().enumerate().filter(|(_, run)| !run.1.is_empty()) {
                    Run::put(out, strand, std::mem::take(latest), events);
                    // Room for as much again, and not for the largest burst there ever was.
                    events.shrink_to(events.len().max(1024) * 4);
                    events.clear();
                }
            });
        }
        (open.bytes, open.appended) = (0, Span::EMPTY);
        self.full.push((shard, record));
    }
}
