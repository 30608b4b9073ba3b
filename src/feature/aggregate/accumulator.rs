//! What every aggregate does: add, merge, finish.

use super::distinct::Distinct;
use super::groups::Groups;
use super::numbers::{Decayed, Moments, Sum};
use super::ordered::{First, Recent};
use super::quantile::Quantile;
use super::{Aggregate, Point};
use crate::feature::{Cell, Cells};
use crate::time::Millis;

/// A count that ends in a half is rounded up, also when adding its weights has left it a trace below that.
const HALF: f64 = 0.5 + 1e-7;

/// Any order and any grouping of the same points give the same result. A copy counts twice, so dedup comes first.
#[derive(Clone, Debug)]
pub struct Accumulator(State);

/// The usual aggregates are handled inline and the rest out of line, so that a view pays only for those that it has.
#[derive(Clone, Debug)]
#[repr(u8)]
enum State {
    Count(f64),
    Sum(Sum),
    Mean { weight: Sum, sum: Sum },
    Recent(Box<Recent>),
    Other(Other),
}

#[derive(Clone, Debug)]
enum Other {
    Stddev(Box<Moments>),
    Min(f64),
    Max(f64),
    First(Box<First>),
    Last(Box<Recent>),
    Distinct(Box<Distinct>),
    Quantile(Box<Quantile>),
    Decayed(Box<Decayed>),
    Top(usize, Box<Groups>),
    By(Box<Groups>),
}

impl Accumulator {
    pub fn new(aggregate: Aggregate) -> Self {
        Self(State::Other(match aggregate {
            Aggregate::Count => return Self(State::Count(0.0)),
            Aggregate::Sum => return Self(State::Sum(Sum::default())),
            Aggregate::Mean => return Self(State::Mean { weight: Sum::default(), sum: Sum::default() }),
            Aggregate::Recent { k, distinct } => return Self(State::Recent(Recent::new(k, distinct).into())),
            Aggregate::Stddev => Other::Stddev(Box::default()),
            Aggregate::Min => Other::Min(f64::INFINITY),
            Aggregate::Max => Other::Max(f64::NEG_INFINITY),
            Aggregate::First => Other::First(Box::default()),
            Aggregate::Last => Other::Last(Recent::new(1, false).into()),
            Aggregate::Distinct => Other::Distinct(Box::default()),
            Aggregate::Quantile { q } => Other::Quantile(Quantile::new(q).into()),
            Aggregate::Decayed { half_life, hop } => Other::Decayed(Decayed::new(half_life, hop).into()),
            Aggregate::Top { k, max_keys } => Other::Top(k, Groups::new(max_keys, None).into()),
        }))
    }

    /// One of these for each group.
    pub fn by(self, max_keys: usize) -> Self {
        Self(State::Other(Other::By(Groups::new(max_keys, Some(self)).into())))
    }

    #[inline(always)]
    pub fn add(&mut self, point: &Point<'_>) {
        match &mut self.0 {
            State::Count(weight) => *weight += point.weight,
            State::Sum(sum) => sum.add(point.weight * point.number()),
            State::Mean { weight, sum } => {
                weight.add(point.weight);
                sum.add(point.weight * point.number());
            }
            State::Recent(recent) => recent.add(point),
            State::Other(other) => other.add(*point),
        }
    }

    /// Both come from the same feature.
    #[inline]
    pub fn merge(&mut self, other: &Self) {
        match (&mut self.0, &other.0) {
            (State::Count(weight), State::Count(more)) => *weight += more,
            (State::Sum(sum), State::Sum(more)) => sum.merge(*more),
            (State::Mean { weight, sum }, State::Mean { weight: more_weight, sum: more }) => {
                weight.merge(*more_weight);
                sum.merge(*more);
            }
            (State::Recent(recent), State::Recent(more)) => recent.merge(more),
            (State::Other(other), State::Other(more)) => other.merge(more),
            _ => {}
        }
    }

    /// Hands the result to `put`. Returning it would take it through the stack, which stalls every column of a row.
    #[inline(always)]
    pub fn finish<T>(&self, cells: &mut Cells, put: impl FnOnce(Cell, &mut Cells) -> T) -> T {
        match &self.0 {
            State::Count(weight) => put(Cell::Integer((weight + HALF) as i64), cells),
            State::Sum(sum) => put(Cell::number(sum.total()), cells),
            State::Mean { weight, sum } => put(Cell::number(sum.total() / weight.total()), cells),
            State::Recent(recent) => put(cells.list(recent.texts()), cells),
            State::Other(other) => put(other.finish(cells), cells),
        }
    }

    /// Empties it, and keeps its memory. Ages are counted from `at`.
    #[inline(always)]
    pub fn clear(&mut self, at: Millis) {
        match &mut self.0 {
            State::Count(weight) => *weight = 0.0,
            State::Sum(sum) => *sum = Sum::default(),
            State::Mean { weight, sum } => (*weight, *sum) = (Sum::default(), Sum::default()),
            State::Recent(recent) => recent.clear(),
            State::Other(other) => other.clear(at),
        }
    }

    /// After merging, brings it back within the size that adding keeps it to.
    pub fn trim(&mut self) {
        if let State::Other(Other::Top(_, groups) | Other::By(groups)) = &mut self.0 {
            groups.trim();
        }
    }

    pub fn heap_bytes(&self) -> usize {
        match &self.0 {
            State::Count(_) | State::Sum(_) | State::Mean { .. } | State::Other(Other::Min(_) | Other::Max(_)) => 0,
            State::Recent(recent) | State::Other(Other::Last(recent)) => recent.bytes(),
            State::Other(Other::Stddev(_)) => size_of::<Moments>(),
            State::Other(Other::Decayed(_)) => size_of::<Decayed>(),
            State::Other(Other::First(first)) => first.bytes(),
            State::Other(Other::Distinct(distinct)) => distinct.bytes(),
            State::Other(Other::Quantile(quantile)) => quantile.bytes(),
            State::Other(Other::Top(_, groups) | Other::By(groups)) => groups.bytes(),
        }
    }
}

impl Other {
    #[inline(never)]
    fn add(&mut self, point: Point<'_>) {
        match self {
            Self::Stddev(moments) => moments.add(&point),
            Self::Min(least) => *least = least.min(point.number()),
            Self::Max(most) => *most = most.max(point.number()),
            Self::First(first) => first.add(&point),
            Self::Last(recent) => recent.add(&point),
            Self::Distinct(distinct) => distinct.add(point.text()),
            Self::Quantile(quantile) => quantile.add(point.number(), point.weight),
            Self::Decayed(decayed) => decayed.add(&point),
            Self::Top(_, groups) => groups.add(point.text(), &point),
            Self::By(groups) => groups.add(point.group, &point),
        }
    }

    #[inline(never)]
    fn merge(&mut self, other: &Self) {
        match (self, other) {
            (Self::Stddev(moments), Self::Stddev(more)) => moments.merge(more),
            (Self::Min(least), Self::Min(other)) => *least = least.min(*other),
            (Self::Max(most), Self::Max(other)) => *most = most.max(*other),
            (Self::First(first), Self::First(other)) => first.merge(other),
            (Self::Last(recent), Self::Last(more)) => recent.merge(more),
            (Self::Distinct(distinct), Self::Distinct(more)) => distinct.merge(more),
            (Self::Quantile(quantile), Self::Quantile(more)) => quantile.merge(more),
            (Self::Decayed(decayed), Self::Decayed(more)) => decayed.merge(more),
            (Self::Top(_, groups), Self::Top(_, more)) | (Self::By(groups), Self::By(more)) => groups.merge(more),
            _ => {}
        }
    }

    #[inline(never)]
    fn finish(&self, cells: &mut Cells) -> Cell {
        match self {
            Self::Stddev(moments) => Cell::number(moments.deviation()),
            Self::Min(number) | Self::Max(number) => Cell::number(*number),
            Self::First(first) => first.text().map_or(Cell::Absent, |text| cells.text(text)),
            Self::Last(recent) => recent.texts().next().map_or(Cell::Absent, |text| cells.text(text)),
            Self::Distinct(distinct) => Cell::Integer(distinct.count()),
            Self::Quantile(quantile) => quantile.value().map_or(Cell::Absent, Cell::number),
            Self::Decayed(decayed) => Cell::number(decayed.total()),
            Self::Top(k, groups) => groups.top(*k, cells),
            Self::By(groups) => groups.map(cells),
        }
    }

    #[inline(never)]
    fn clear(&mut self, at: Millis) {
        match self {
            Self::Stddev(moments) => **moments = Moments::default(),
            Self::Min(least) => *least = f64::INFINITY,
            Self::Max(most) => *most = f64::NEG_INFINITY,
            Self::First(first) => first.clear(),
            Self::Last(recent) => recent.clear(),
            Self::Distinct(distinct) => distinct.clear(),
            Self::Quantile(quantile) => quantile.clear(),
            Self::Decayed(decayed) => decayed.clear(at),
            Self::Top(_, groups) | Self::By(groups) => groups.clear(at),
        }
    }
}
