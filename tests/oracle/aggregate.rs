//! From the events in a window to a feature's value.

use std::{cmp::Reverse, collections::BTreeSet};

use serde_json::{Value, json};

use super::number;

/// What one event gives one feature.
#[derive(Clone, Debug)]
pub struct Point {
    pub time: i64,
    pub id: String,
    pub weight: f64,
    pub text: String,
    pub group: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Aggregate {
    Count,
    Sum,
    Mean,
    Stddev,
    Min,
    Max,
    First,
    Last,
    Recent { k: usize, distinct: bool },
    Distinct,
    Top { k: usize },
    Quantile { q: f64 },
    Decayed { half_life: i64 },
}

impl Aggregate {
    /// Whether it has no use for a value that is not a number.
    pub fn needs_numbers(&self) -> bool {
        matches!(
            self,
            Self::Sum
                | Self::Mean
                | Self::Stddev
                | Self::Min
                | Self::Max
                | Self::Quantile { .. }
                | Self::Decayed { .. }
        )
    }

    /// The points are sorted by time and id. `None` is absent. It is exact even where the product may use a sketch.
    pub fn over(&self, points: &[&Point], at: i64, hop: i64) -> Option<Value> {
        let value = |point: &Point| number(&point.text).unwrap();
        let weighted =
            |term: &dyn Fn(&Point) -> f64| points.iter().map(|point| point.weight * term(point)).sum::<f64>();
        let mean = |term: &dyn Fn(&Point) -> f64| points.first().map(|_| weighted(term) / weighted(&|_| 1.0));
        let texts = || points.iter().map(|point| &point.text).collect::<BTreeSet<_>>();
        Some(match *self {
            Self::Count => json!((weighted(&|_| 1.0) + 0.5).floor()),
            Self::Sum => json!(weighted(&value)),
            Self::Mean => json!(mean(&value)?),
            Self::Stddev => {
                let centre = mean(&value)?;
                json!(mean(&|point| (value(point) - centre).powi(2))?.sqrt())
            }
            Self::Min => json!(points.iter().map(|point| value(point)).reduce(f64::min)?),
            Self::Max => json!(points.iter().map(|point| value(point)).reduce(f64::max)?),
            Self::First => json!(points.first()?.text),
            Self::Last => json!(points.last()?.text),
            Self::Distinct => json!(texts().len()),
            Self::Top { k } => {
                let mut texts = Vec::from_iter(texts());
                texts.sort_by_cached_key(|text| {
                    let times: Vec<_> =
                        points.iter().filter(|point| point.text == **text).map(|point| point.time).collect();
                    Reverse((times.len(), times.last().copied()))
                });
                json!(texts[..k.min(texts.len())])
            }
            Self::Quantile { q } => {
                let mut values: Vec<_> = points.iter().map(|point| value(point)).collect();
                values.sort_by(f64::total_cmp);
                let share = |limit: f64| mean(&|point| f64::from(value(point) <= limit)).unwrap();
                json!(values.get(values.partition_point(|limit| share(*limit) < q - 1e-12))?)
            }
            Self::Decayed { half_life } => {
                let age = |point: &Point| (at / hop - point.time / hop).max(0) * hop;
                json!(weighted(&|point| value(point) * 0.5f64.powf(age(point) as f64 / half_life as f64)))
            }
            Self::Recent { k, distinct } => {
                let mut texts = Vec::new();
                for point in points.iter().rev() {
                    if texts.len() < k && !(distinct && texts.contains(&&point.text)) {
                        texts.push(&point.text);
                    }
                }
                json!(texts)
            }
        })
    }
}
