//! Where windows begin, and when they move. Every edge falls on a whole second.

use std::ops::Range;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::Span;
use crate::time::{DAY, HOUR, MINUTE, Millis, SECOND, format_duration};

const HOPS: [Millis; 10] =
    [SECOND, 5 * SECOND, 10 * SECOND, 30 * SECOND, MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 6 * HOUR, DAY];
const SHORTEST: Millis = 10 * SECOND;
/// For one column of a hot key.
const MOST_BUCKETS: Millis = 20_160;
/// Some zones have put their clocks back by three hours.
const LONGEST_DAY: Millis = 27 * HOUR;
/// Short, since rows trail midnight by a tenth of it.
const TODAYS_HOP: Millis = 5 * MINUTE;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    /// For a session or a day, the longest that it can be.
    pub length: Millis,
    pub hop: Millis,
    pub shape: Shape,
    /// Whether its value changes at every hop, even when no event leaves.
    pub ticks: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shape {
    Hopping,
    /// The part of a hopping window that is in the key's current session. `grain` divides the hop and is within the
    /// gap, so that no bucket of that length holds two sessions.
    Session {
        gap: Millis,
        grain: Millis,
    },
    Today(TimeZone),
}

/// A key's place within the first tenth of a hop, so that the keys do not all fall due in one second.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spread(pub u16);

impl Window {
    pub fn hopping(length: Millis, hop: Option<Millis>) -> Result<Self, String> {
        let name = format_duration(length);
        if length < SHORTEST || length % SECOND != 0 {
            return Err(format!("the window {name} is not possible: make it a whole number of seconds, 10s or more"));
        }
        let hop = hop.unwrap_or_else(|| HOPS.into_iter().rfind(|hop| hop * 10 <= length).unwrap_or(SECOND));
        let least = least_bucket(length);
        if hop % SECOND != 0 || !(least..=length).contains(&hop) {
            let (hop, least) = (format_duration(hop), format_duration(least));
            return Err(format!(
                "the hop {hop} does not fit the window {name}: make it whole seconds, from {least} to {name}"
            ));
        }
        Ok(Self { length, hop, shape: Shape::Hopping, ticks: false })
    }

    pub fn session(gap: Millis, longest: Millis, hop: Option<Millis>) -> Result<Self, String> {
        let (window, least) = (Self::hopping(longest, hop)?, least_bucket(longest));
        let [gap_text, least_text, longest_text] = [gap, least, longest].map(format_duration);
        if gap % SECOND != 0 || !(least..=longest).contains(&gap) {
            return Err(format!(
                "the gap {gap_text} does not fit a session of up to {longest_text}: \
                 make it whole seconds, from {least_text} to {longest_text}, or change `longest`"
            ));
        }
        let grains =
            (1..=MOST_BUCKETS).filter(|parts| window.hop % (parts * SECOND) == 0).map(|parts| window.hop / parts);
        match grains.take_while(|grain| *grain >= least).find(|grain| *grain <= gap) {
            Some(grain) => Ok(Self { shape: Shape::Session { gap, grain }, ..window }),
            None => Err(format!("the gap {gap_text} does not fit the session's hop: set `hop` to a multiple of it")),
        }
    }

    pub fn today(zone: TimeZone, hop: Option<Millis>) -> Result<Self, String> {
        Ok(Self { length: LONGEST_DAY, shape: Shape::Today(zone), ..Self::hopping(DAY, hop.or(Some(TODAYS_HOP)))? })
    }

    pub fn gap(&self) -> Option<Millis> {
        if let Shape::Session { gap, .. } = self.shape { Some(gap) } else { None }
    }

    /// The start of the hop that holds `time`.
    #[inline]
    pub fn floor(&self, time: Millis) -> Millis {
        floor(time, self.hop)
    }

    /// The earliest event time that can count at `at`.
    #[inline]
    pub fn start(&self, at: Millis) -> Millis {
        match &self.shape {
            Shape::Today(zone) => day_of(at, zone).start,
            _ => self.floor(at - self.length),
        }
    }

    /// When an event of this time stops counting, unless its session ends sooner.
    #[inline]
    pub fn edge(&self, time: Millis) -> Millis {
        match &self.shape {
            Shape::Today(zone) => day_of(time, zone).end,
            _ => self.floor(time) + self.hop + self.length,
        }
    }

    /// The times that are always counted together with this one, and in the same way.
    pub fn bucket(&self, time: Millis) -> Range<Millis> {
        let of_length = |length| floor(time, length)..floor(time, length) + length;
        match &self.shape {
            Shape::Hopping => of_length(self.hop),
            Shape::Session { grain, .. } => of_length(*grain),
            Shape::Today(zone) if self.ticks => {
                let (day, hop) = (day_of(time, zone), of_length(self.hop));
                day.start.max(hop.start)..day.end.min(hop.end)
            }
            Shape::Today(zone) => day_of(time, zone),
        }
    }

    /// Of one column of a hot key.
    pub fn most_buckets(&self) -> usize {
        match self.shape {
            Shape::Today(_) if !self.ticks => 1,
            Shape::Session { grain, .. } => ((self.length + self.hop) / grain) as usize,
            _ => (self.length / self.hop + 1) as usize,
        }
    }

    /// How long after an edge a key's row is written.
    #[inline]
    pub fn delay(&self, spread: Spread) -> Millis {
        ((self.hop * Millis::from(spread.0)) >> 16) / (10 * SECOND) * SECOND
    }

    /// The latest time, up to the whole second `at`, when its value may have changed without a new event.
    pub fn last_move(&self, at: Millis) -> Millis {
        let edge = match self.shape {
            Shape::Hopping => self.start(at) + self.length,
            Shape::Session { .. } => at,
            Shape::Today(_) => self.start(at),
        };
        if self.ticks { edge.max(self.floor(at)) } else { edge }
    }

    /// The first time after `after` at which a row may have to be written because it counts an event of this time.
    /// It knows no other event, so it can be early, and is never late.
    #[inline]
    pub fn next_due(&self, time: Millis, after: Millis, spread: Spread) -> Option<Millis> {
        let delay = self.delay(spread);
        let mut due = Some(self.edge(time) + delay).filter(|due| *due > after)?;
        if self.ticks {
            due = due.min(self.floor(after - delay) + self.hop + delay);
        }
        let end = self.gap().map(|gap| session_end(time, gap)).filter(|end| *end > after);
        Some(end.map_or(due, |end| end.min(due)))
    }

    /// How long a stored row may trail an edge.
    #[inline]
    pub fn grace(&self) -> Millis {
        self.hop / 10 + SECOND
    }

    /// The longest that an event can show in a stored row.
    pub fn reach(&self) -> Millis {
        self.length + self.hop + self.grace()
    }
}

#[inline]
pub(super) fn floor(time: Millis, step: Millis) -> Millis {
    time - time.rem_euclid(step)
}

fn least_bucket(length: Millis) -> Millis {
    ((length + MOST_BUCKETS * SECOND - 1) / (MOST_BUCKETS * SECOND)) * SECOND
}

/// From one midnight to the next. Where the clocks skip midnight, a day begins at the change.
#[inline(never)]
fn day_of(time: Millis, zone: &TimeZone) -> Range<Millis> {
    let day = || {
        let date = zone.to_datetime(Timestamp::from_millisecond(time)?).date();
        let [start, end] = [date, date.tomorrow()?].map(|date| zone.to_timestamp(date.into()));
        Ok::<_, jiff::Error>(start?.as_millisecond()..end?.as_millisecond())
    };
    // The calendar ends with the year 9999.
    day().unwrap_or(floor(time, DAY)..floor(time, DAY) + DAY)
}

/// The first moment that is too late to be in one session with `time`.
#[inline]
pub fn session_end(time: Millis, gap: Millis) -> Millis {
    floor(time, SECOND) + gap + SECOND
}

/// From the first event of the session that is open at `at` to its end. `activity` comes newest first, in spans that
/// have no gap inside.
pub(super) fn current_session(
    mut activity: impl Iterator<Item = Span>,
    gap: Millis,
    at: Millis,
) -> Option<Range<Millis>> {
    let latest = activity.next()?;
    let mut session = Some(latest.oldest..session_end(latest.newest, gap)).filter(|session| at < session.end)?;
    for earlier in activity {
        if session_end(earlier.newest, gap) <= session.start {
            break;
        }
        session.start = earlier.oldest;
    }
    Some(session)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timers_fill_the_first_tenth_of_a_hop() {
        let day = Window::hopping(DAY, None).unwrap();
        let delays: std::collections::BTreeSet<_> =
            (0..=u16::MAX).map(|key| day.next_due(0, 0, Spread(key)).unwrap() - 25 * HOUR).collect();
        assert!(delays.into_iter().eq((0..360).map(|second| second * SECOND)));
    }
}
