//! Whether a stored value is the recomputed one. A hot key's owner adds up in another order, and keeps sketches.

use serde_json::Value as Json;

use crate::feature::{Aggregate, View};

const LAST_DIGITS: f64 = 1e-9;
const EXACT_DISTINCT: f64 = 128.0;

/// A row as the journal gives it.
pub(super) struct Recomputed {
    pub exists: bool,
    pub values: Vec<Json>,
    /// Whether a list or a map was made from more texts than its `max_keys`.
    pub has_overflowed: bool,
}

/// `error` gives the share by which two right answers of some size can differ.
fn is_near(left: &Json, right: &Json, error: &impl Fn(f64) -> f64) -> bool {
    match (left, right, left.as_f64().zip(right.as_f64())) {
        (.., Some((left, right))) => {
            let size = left.abs().max(right.abs());
            (left - right).abs() <= (error(size) * size).max(LAST_DIGITS * size.max(1.0))
        }
        (Json::Object(left), Json::Object(right), _) => {
            let is_in_right = |(name, left)| right.get(name).is_some_and(|right| is_near(left, right, error));
            left.len() == right.len() && left.iter().all(is_in_right)
        }
        _ => left == right,
    }
}

impl Recomputed {
    pub fn agrees_in(&self, view: &View, stored: &[Json], cell: usize) -> bool {
        let (value, own) = (&stored[cell], &self.values[cell]);
        let Some(column) = view.columns.get(cell) else {
            // A formula can make much of a small difference that is right.
            let mut inputs = view.formulas[cell - view.columns.len()].sql.reads.iter();
            return is_near(value, own, &|_| 0.0)
                || inputs.any(|input| stored[*input] != self.values[*input] && self.agrees_in(view, stored, *input));
        };
        let feature = &view.features[column.feature];
        let can_overflow = feature.by.is_some() || matches!(feature.aggregate, Aggregate::Top { .. });
        let error = |size| match feature.aggregate {
            Aggregate::Distinct if size > EXACT_DISTINCT => 0.06,
            Aggregate::Quantile { .. } => 0.02,
            Aggregate::Stddev => 1e-6,
            _ => 0.0,
        };
        (can_overflow && self.has_overflowed && !value.is_null()) || is_near(value, own, &error)
    }

    /// A sentence for each cell that differs.
    pub fn differences(&self, view: &View, stored: &[Json]) -> Vec<String> {
        let text = |value: &Json| if value.is_null() { "absent".into() } else { value.to_string() };
        let wrong = view.cell_names().enumerate().filter(|(cell, _)| !self.agrees_in(view, stored, *cell));
        wrong
            .map(|(cell, name)| format!("{name} is {}, not {}", text(&stored[cell]), text(&self.values[cell])))
            .collect()
    }
}
