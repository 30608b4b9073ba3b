//! When a hot key was active. A late event can join two sessions, so earlier ones are kept too.

use std::collections::VecDeque;

use crate::feature::{Span, View, session_end};
use crate::time::Millis;

#[derive(Debug)]
pub(super) struct Activity {
    /// The shortest gap of the view's sessions. Those with a longer one are made of whole runs.
    gap: Millis,
    /// Of the longest.
    reach: Millis,
    /// Oldest first, and more than the gap apart.
    runs: VecDeque<Span>,
}

impl Activity {
    pub fn new(view: &View) -> Self {
        let windows = || view.sessions.iter().map(|column| &view.columns[*column].window);
        Self {
            gap: windows().filter_map(|window| window.gap()).min().unwrap_or(0),
            reach: windows().map(|window| window.reach()).max().unwrap_or(0),
            runs: VecDeque::new(),
        }
    }

    pub fn add(&mut self, time: Millis, now: Millis) {
        let place = self.runs.partition_point(|run| session_end(run.newest, self.gap) <= time);
        let is_near = |run: &Span| run.oldest < session_end(time, self.gap);
        let joined = self.runs.get(place + 1).copied().filter(is_near);
        match self.runs.get_mut(place).filter(|run| is_near(run)) {
            Some(run) => run.include(joined.map_or(time, |next| next.newest)),
            None => self.runs.insert(place, Span::at(time)),
        }
        if joined.is_some() {
            self.runs.remove(place + 1);
        }
        while self.runs.pop_front_if(|run| run.newest + self.reach < now).is_some() {}
    }

    pub fn newest_first(&self) -> impl Iterator<Item = Span> {
        self.runs.iter().rev().copied()
    }

    pub fn heap_bytes(&self) -> usize {
        self.runs.capacity() * size_of::<Span>()
    }
}
