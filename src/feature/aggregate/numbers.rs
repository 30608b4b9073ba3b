//! Sums whose last digits do not depend on the order of their terms, so that every worker makes the same row.

use super::Point;
use crate::feature::window::floor;
use crate::time::Millis;

/// It carries what each addition rounds away (Knuth's two-sum), and so rounds only once.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sum {
    rounded: f64,
    lost: f64,
}

impl Sum {
    #[inline(always)]
    pub fn add(&mut self, term: f64) {
        let rounded = self.rounded + term;
        let taken = rounded - self.rounded;
        self.lost += (self.rounded - (rounded - taken)) + (term - taken);
        self.rounded = rounded;
    }

    #[inline]
    pub fn merge(&mut self, other: Self) {
        self.add(other.rounded);
        self.lost += other.lost;
    }

    #[inline]
    pub fn total(self) -> f64 {
        self.rounded + self.lost
    }
}

/// For results that are products too, where order does reach the last few digits.
fn to_ten_digits(number: f64) -> f64 {
    if !(1e-290..1e290).contains(&number.abs()) {
        return number;
    }
    let decimals = 9 - number.abs().log10().floor() as i32;
    let scale = 10f64.powi(decimals.abs());
    if decimals >= 0 { (number * scale).round() / scale } else { (number / scale).round() * scale }
}

/// Taken about the first value, so that a small spread of large values does not cancel to nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moments {
    origin: f64,
    weight: f64,
    offsets: f64,
    squares: f64,
}

impl Moments {
    pub fn add(&mut self, point: &Point<'_>) {
        self.merge(&Self { origin: point.number(), weight: point.weight, offsets: 0.0, squares: 0.0 });
    }

    pub fn merge(&mut self, other: &Self) {
        if self.weight == 0.0 {
            *self = *other;
        } else if other.weight != 0.0 {
            let shift = other.origin - self.origin;
            self.squares += other.squares + shift * (2.0 * other.offsets + shift * other.weight);
            self.offsets += other.offsets + shift * other.weight;
            self.weight += other.weight;
        }
    }

    /// NaN when empty.
    pub fn deviation(&self) -> f64 {
        let mean = self.offsets / self.weight;
        to_ten_digits((self.squares / self.weight - mean * mean).abs().sqrt())
    }
}

#[derive(Clone, Debug)]
pub struct Decayed {
    half_life: Millis,
    hop: Millis,
    /// The start of the hop whose events have age 0, as have those of later hops.
    now: Millis,
    sum: Sum,
}

impl Decayed {
    pub fn new(half_life: Millis, hop: Millis) -> Self {
        Self { half_life, hop, now: 0, sum: Sum::default() }
    }

    fn factor(&self, time: Millis) -> f64 {
        if time >= self.now { 1.0 } else { ((floor(time, self.hop) - self.now) as f64 / self.half_life as f64).exp2() }
    }

    pub fn add(&mut self, point: &Point<'_>) {
        self.sum.add(point.weight * point.number() * self.factor(point.time));
    }

    /// `other` holds one hop, or has our `now`.
    pub fn merge(&mut self, other: &Self) {
        self.sum.add(other.sum.total() * self.factor(other.now));
    }

    pub fn total(&self) -> f64 {
        to_ten_digits(self.sum.total())
    }

    pub fn clear(&mut self, at: Millis) {
        (self.now, self.sum) = (floor(at, self.hop), Sum::default());
    }
}
