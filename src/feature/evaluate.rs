//! Makes one key's row at one time: every window in a single pass from the newest event back, then the formulas.

use std::sync::Arc;

use bumpalo::Bump;

use super::window::{current_session, floor};
use super::{Accumulator, Cell, Cells, ColumnMask, Mark, NO_ROW, Point, Shape, Spread, View, Window};
use crate::expr::Scope;
use crate::time::{Millis, SECOND};

/// Reused from key to key.
pub struct Evaluator {
    view: Arc<View>,
    at: Millis,
    /// Each column with the earliest time that counts in it, latest start first.
    starts: Vec<(Millis, usize)>,
    /// By column.
    reaches: Vec<Reach>,
    /// The columns of each window.
    twins: Vec<Vec<usize>>,
    /// By feature.
    running: Vec<(Accumulator, Span)>,
    withheld: Vec<usize>,
    arena: Bump,
}

/// Where a column's window stands at the time of an evaluation.
#[derive(Clone, Copy, Debug)]
pub struct Reach {
    /// Nothing before this counts for any key, now or later.
    pub earliest: Millis,
    /// Nothing before this counts for the key at hand.
    pub start: Millis,
    /// When the key's session is over, or the day.
    end: Millis,
    last_move: Millis,
}

impl Reach {
    #[inline(always)]
    fn new(window: &Window, at: Millis) -> Self {
        let start = window.start(at);
        Self { earliest: start, start, end: window.edge(at), last_move: window.last_move(at) }
    }

    /// For a column that counts `span`: when it must next be written, and when it is empty.
    #[inline(never)]
    fn changes(&self, window: &Window, span: Span, at: Millis, spread: Spread) -> (Millis, Millis) {
        let delay = window.delay(spread);
        let (due, emptied) = match window.shape {
            Shape::Session { .. } => (self.end.min(window.edge(span.oldest) + delay), self.end),
            // It spares the calendar for all but the events stamped ahead of the clock.
            Shape::Today(_) if span.newest < self.end => (self.end + delay, self.end),
            _ => (window.edge(span.oldest) + delay, window.edge(span.newest)),
        };
        (if window.ticks { due.min(window.floor(at) + window.hop + delay) } else { due }, emptied)
    }
}

/// The times of the oldest and the newest event that something counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub oldest: Millis,
    pub newest: Millis,
}

impl Span {
    pub const EMPTY: Self = Self { oldest: Millis::MAX, newest: Millis::MIN };

    pub fn at(time: Millis) -> Self {
        Self { oldest: time, newest: time }
    }

    #[inline]
    pub fn include(&mut self, time: Millis) {
        *self = Self { oldest: self.oldest.min(time), newest: self.newest.max(time) };
    }

    pub fn cover(&mut self, other: Self) {
        *self = Self { oldest: self.oldest.min(other.oldest), newest: self.newest.max(other.newest) };
    }

    pub fn is_empty(self) -> bool {
        self.oldest > self.newest
    }

    /// All times up to and including `newest`.
    pub fn until(newest: Millis) -> Self {
        Self { oldest: 0, newest }
    }

    pub fn contains(self, time: Millis) -> bool {
        (self.oldest..=self.newest).contains(&time)
    }

    pub fn intersection(self, other: Self) -> Self {
        Self { oldest: self.oldest.max(other.oldest), newest: self.newest.min(other.newest) }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Summary {
    pub mark: Mark,
    /// The columns that count an event. With none, the key has no row.
    pub filled: ColumnMask,
    /// When time alone next changes the row.
    pub due: Millis,
    /// When the row is gone, if no more events come.
    pub expires: Millis,
    pub digest: u64,
}

impl Evaluator {
    pub fn new(view: Arc<View>) -> Self {
        let running = view.features.iter().map(|feature| (feature.accumulator(), Span::EMPTY)).collect();
        let mut twins = Vec::<Vec<usize>>::new();
        for (index, column) in view.columns.iter().enumerate() {
            match twins.iter_mut().find(|twins| view.columns[twins[0]].window == column.window) {
                Some(twins) => twins.push(index),
                None => twins.push(vec![index]),
            }
        }
        let reaches = view.columns.iter().map(|column| Reach::new(&column.window, 0)).collect();
        let (starts, withheld) = Default::default();
        let mut evaluator =
            Self { at: Millis::MIN, starts, reaches, twins, running, withheld, arena: Bump::new(), view };
        evaluator.withhold(&[]);
        evaluator
    }

    /// From now on these cells are absent, and keep no row.
    pub fn withhold(&mut self, cells: &[usize]) {
        (self.withheld, self.at) = (cells.into(), Millis::MIN);
        let published = (0..self.view.columns.len()).filter(|column| !cells.contains(column));
        self.starts = published.map(|column| (0, column)).collect();
    }

    /// Starts a row, which goes at the end of `cells`.
    #[inline]
    pub fn begin<'e>(&'e mut self, at: Millis, spread: Spread, cells: &'e mut Cells) -> Evaluation<'e> {
        self.move_to(at);
        for (accumulator, span) in &mut self.running {
            accumulator.clear(at);
            *span = Span::EMPTY;
        }
        let mark = cells.mark();
        cells.rows.resize(mark.row + self.view.width(), Cell::Absent);
        let summary = Summary { mark, filled: 0, due: Millis::MAX, expires: Millis::MIN, digest: NO_ROW };
        let bound = self.starts.first().map_or(Millis::MIN, |(start, _)| *start);
        Evaluation { evaluator: self, cells, spread, summary, closed: 0, bound }
    }

    /// The values of a key with no events, and their digest.
    pub fn empty_row(&mut self, cells: &mut Cells) -> (Mark, u64) {
        let mark = self.begin(self.at.max(0), Spread(0), cells).finish().mark;
        (mark, cells.digest(mark, self.view.shape))
    }

    #[inline]
    fn move_to(&mut self, at: Millis) {
        let at = floor(at, SECOND);
        if at != self.at {
            self.at = at;
            for twins in &self.twins {
                let reach = Reach::new(&self.view.columns[twins[0]].window, at);
                twins.iter().for_each(|column| self.reaches[*column] = reach);
            }
            self.starts.iter_mut().for_each(|(start, column)| *start = self.reaches[*column].start);
            self.sort_starts();
        }
    }

    fn sort_starts(&mut self) {
        self.starts.sort_unstable_by_key(|&(start, column)| (-start, column));
    }

    /// The columns that time alone may have changed between `earlier` and the latest evaluation.
    #[inline]
    pub fn moved_since(&self, earlier: Millis) -> ColumnMask {
        let moved = self.reaches.iter().enumerate().filter(|(_, reach)| earlier < reach.last_move);
        moved.fold(0, |mask, (column, _)| mask | View::bit(column))
    }
}

/// A row in the making.
pub struct Evaluation<'e> {
    evaluator: &'e mut Evaluator,
    cells: &'e mut Cells,
    spread: Spread,
    summary: Summary,
    /// How many of the evaluator's `starts` have their cell.
    closed: usize,
    /// The start of the next column to close.
    bound: Millis,
}

impl Evaluation<'_> {
    /// Comes before any event. `activity` gives the times that keep the key's sessions open, newest first.
    #[inline]
    pub fn find_sessions<I: Iterator<Item = Span>>(&mut self, activity: impl Fn() -> I) {
        if !self.evaluator.view.sessions.is_empty() {
            self.narrow_to_sessions(activity);
        }
    }

    #[inline(never)]
    fn narrow_to_sessions<I: Iterator<Item = Span>>(&mut self, activity: impl Fn() -> I) {
        let Evaluator { view, at, starts, reaches, .. } = self.evaluator;
        let (mut found_for, mut session) = (None, None);
        for &column in &view.sessions {
            let (gap, reach) = (view.columns[column].window.gap(), &mut reaches[column]);
            if gap != found_for {
                (found_for, session) = (gap, gap.and_then(|gap| current_session(activity(), gap, *at)));
            }
            let session = session.clone().unwrap_or(Millis::MAX..Millis::MAX);
            (reach.start, reach.end) = (session.start.max(reach.earliest), session.end);
        }
        starts.iter_mut().for_each(|(start, column)| *start = reaches[*column].start);
        self.evaluator.sort_starts();
        self.bound = self.evaluator.starts.first().map_or(Millis::MIN, |(start, _)| *start);
    }

    /// Closes the columns that do not reach back to `time`, and says whether any does. Times must not rise.
    #[inline(always)]
    pub fn reaches(&mut self, time: Millis) -> bool {
        if time < self.bound {
            self.close_before(time);
        }
        self.closed < self.evaluator.starts.len()
    }

    #[inline(always)]
    pub fn add(&mut self, feature: usize, point: &Point<'_>) {
        let (accumulator, span) = &mut self.evaluator.running[feature];
        accumulator.add(point);
        span.include(point.time);
    }

    fn close_before(&mut self, time: Millis) {
        self.bound = Millis::MIN;
        while let Some(&(start, column)) = self.evaluator.starts.get(self.closed) {
            if start <= time {
                self.bound = start;
                return;
            }
            self.close(column);
        }
    }

    /// In place of events: `gather` merges all that a column counts into an empty accumulator.
    pub fn gather(&mut self, mut gather: impl FnMut(usize, &Reach, &mut Accumulator) -> Span) {
        while let Some(&(_, column)) = self.evaluator.starts.get(self.closed) {
            let (accumulator, span) = &mut self.evaluator.running[self.evaluator.view.columns[column].feature];
            accumulator.clear(self.evaluator.at);
            *span = gather(column, &self.evaluator.reaches[column], accumulator);
            self.close(column);
        }
    }

    #[inline(always)]
    fn close(&mut self, index: usize) {
        let (view, summary) = (&self.evaluator.view, &mut self.summary);
        let column = &view.columns[index];
        let (accumulator, span) = &self.evaluator.running[column.feature];
        let place = summary.mark.row + index;
        accumulator.finish(self.cells, |cell, cells| cells.rows[place] = cell);
        if !span.is_empty() {
            summary.filled |= View::bit(index);
            let window = &column.window;
            let (due, emptied) = match window {
                Window { shape: Shape::Hopping, ticks: false, .. } => {
                    // Most columns have one event, or all in one hop, and a division is dear.
                    let emptied = window.edge(span.newest);
                    let is_one_hop = span.oldest + window.length + window.hop >= emptied;
                    (if is_one_hop { emptied } else { window.edge(span.oldest) } + window.delay(self.spread), emptied)
                }
                _ => self.evaluator.reaches[index].changes(window, *span, self.evaluator.at, self.spread),
            };
            summary.due = summary.due.min(due);
            summary.expires = summary.expires.max(emptied + window.grace());
        }
        self.closed += 1;
    }

    pub fn finish(mut self) -> Summary {
        self.close_before(Millis::MIN);
        let Evaluator { view, arena, withheld, .. } = self.evaluator;
        let row = &mut self.cells.rows[self.summary.mark.row..];
        for (formula, index) in view.formulas.iter().zip(view.columns.len()..) {
            let result = Scope::new(|cell| row[cell].value(), arena).number(&formula.sql.expr);
            row[index] = result.map_or(Cell::Absent, Cell::Number);
        }
        withheld.iter().for_each(|cell| row[*cell] = Cell::Absent);
        arena.reset();
        if self.summary.filled != 0 {
            // Else a stale copy with the same values would pass for the row, and then expire too soon.
            self.summary.digest = self.cells.digest(self.summary.mark, view.shape ^ self.summary.expires as u64);
        }
        self.summary
    }
}
