//! A weighted quantile: of the values themselves while they are few, and then of a DDSketch.

use datasketches::ddsketch::{DdSketch, DdSketchBuilder, StoreKind};
use smallvec::SmallVec;

/// As many as a log holds, so that only hot keys make sketches.
const MOST_EXACT: usize = 256;
const ACCURACY: f64 = 0.009;
/// Far above any sampling weight. The sketch panics if its total overflows.
const MOST_WEIGHT: f64 = 1e12;
/// For values over six orders of size.
pub const USUAL_BYTES: usize = 8 << 10;

#[derive(Clone, Debug)]
pub struct Quantile {
    q: f64,
    /// Each with its weight. Empty once there is a sketch.
    values: Vec<(f64, f64)>,
    sketch: Option<Box<DdSketch<f64>>>,
}

fn empty_sketch() -> Option<Box<DdSketch<f64>>> {
    // A store that folds its far bins together would break the promised accuracy.
    DdSketchBuilder::new(ACCURACY).store(StoreKind::UnboundedDense).build().ok().map(Box::new)
}

impl Quantile {
    pub fn new(q: f64) -> Self {
        Self { q, values: Vec::new(), sketch: None }
    }

    pub fn add(&mut self, value: f64, weight: f64) {
        if self.values.len() == MOST_EXACT {
            self.continue_in(empty_sketch());
        }
        match &mut self.sketch {
            Some(sketch) => sketch.update_with_weight(value, weight.min(MOST_WEIGHT)),
            None => self.values.push((value, weight)),
        }
    }

    fn continue_in(&mut self, sketch: Option<Box<DdSketch<f64>>>) {
        self.sketch = sketch;
        if self.sketch.is_some() {
            std::mem::take(&mut self.values).into_iter().for_each(|(value, weight)| self.add(value, weight));
        }
    }

    pub fn merge(&mut self, other: &Self) {
        match (&mut self.sketch, &other.sketch) {
            (_, None) => other.values.iter().for_each(|(value, weight)| self.add(*value, *weight)),
            (None, Some(more)) => self.continue_in(Some(more.clone())),
            // Only sketches of different accuracies fail to merge.
            (Some(sketch), Some(more)) => drop(sketch.merge(more)),
        }
    }

    pub fn value(&self) -> Option<f64> {
        let Some(sketch) = &self.sketch else {
            let mut sorted = SmallVec::<[_; 64]>::from_slice(&self.values);
            sorted.sort_unstable_by(|left, right| left.0.total_cmp(&right.0));
            return self.among(sorted.iter().copied());
        };
        Some(self.among(sketch.iter())?.max(sketch.min_value()?).min(sketch.max_value()?))
    }

    fn among(&self, mut rising: impl Iterator<Item = (f64, f64)> + Clone) -> Option<f64> {
        // A share of exactly `q` must not be missed by rounding.
        let wanted = self.q * rising.clone().map(|(_, weight)| weight).sum::<f64>() * (1.0 - 1e-12);
        let mut below = 0.0;
        rising.find_map(|(value, weight)| {
            below += weight;
            (below >= wanted).then_some(value)
        })
    }

    pub fn clear(&mut self) {
        self.values.clear();
        self.sketch = None;
    }

    pub fn bytes(&self) -> usize {
        let sketch = self.sketch.as_deref().map_or(0, |sketch| size_of_val(sketch) + sketch.estimated_size());
        size_of::<Self>() + self.values.capacity() * size_of::<(f64, f64)>() + sketch
    }
}
