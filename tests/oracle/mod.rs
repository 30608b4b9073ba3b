//! What features mean, written the slow and obvious way. It shares no code with the product.
//!
//! Describe a [`View`], [`Oracle::add`] events in the order of their arrival, and ask for rows at any time.
#![allow(dead_code, reason = "each test binary uses a part")]

mod aggregate;
mod compare;
mod definition;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;

pub use self::{aggregate::*, compare::*, definition::*};

/// Column to value. An absent feature has no entry.
pub type Row = BTreeMap<String, Value>;

/// The time of a column's window, and the time by which its session is open or over. A stored row may trail the first
/// by more than the second.
type Moment = [i64; 2];

/// An event after aliases and checks. A field without a value has no entry.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub id: String,
    pub kind: String,
    pub time: i64,
    pub fields: BTreeMap<String, String>,
}

impl Event {
    pub fn new(id: &str, kind: &str, time: i64, fields: &[(&str, &str)]) -> Self {
        let fields = fields.iter().filter(|(_, text)| !text.is_empty());
        let fields = fields.map(|(name, text)| (name.to_string(), text.to_string())).collect();
        Self { id: id.into(), kind: kind.into(), time, fields }
    }

    pub fn text(&self, field: &str) -> Option<String> {
        self.fields.get(field).cloned()
    }

    pub fn number(&self, field: &str) -> Option<f64> {
        number(self.fields.get(field)?)
    }
}

pub fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

pub struct Oracle {
    pub view: View,
    /// Key, then feature name, to what it has counted, sorted by time and id.
    points: BTreeMap<String, HashMap<String, Vec<Point>>>,
    /// Key, type and id to the latest time of any copy.
    latest_copy: HashMap<(String, String, String), i64>,
    pub duplicates: usize,
}

impl Oracle {
    pub fn new(view: View) -> Self {
        Self { view, points: BTreeMap::new(), latest_copy: HashMap::new(), duplicates: 0 }
    }

    pub fn add(&mut self, event: &Event) {
        let Some(key) = self.view.key_of(event) else { return };
        let identity = (key.clone(), event.kind.clone(), event.id.clone());
        let latest = self.latest_copy.get(&identity).copied();
        self.latest_copy.insert(identity, latest.unwrap_or(event.time).max(event.time));
        if latest.is_some_and(|latest| event.time <= latest + self.view.horizon) {
            self.duplicates += 1;
            return;
        }
        let weight = self.view.weight(event);
        for feature in &self.view.features {
            if let Some(point) = feature.point(event, weight) {
                let points = self.points.entry(key.clone()).or_default().entry(feature.name.clone()).or_default();
                let place = points.partition_point(|other| (other.time, &other.id) <= (point.time, &point.id));
                points.insert(place, point);
            }
        }
    }

    /// Every key that has ever had a row.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.points.keys().map(String::as_str)
    }

    /// Whether some feature counts one of the key's events.
    pub fn has_row(&self, key: &str, at: i64) -> bool {
        self.view.columns().any(|column| !self.inside(key, &column, [at; 2]).is_empty())
    }

    /// For a key that has no row, this is the empty row.
    pub fn row(&self, key: &str, at: i64) -> Row {
        let values = self.view.columns().filter_map(|column| Some((column.name(), self.value(key, &column, [at; 2])?)));
        self.view.with_formulas(values.collect())
    }

    pub fn rows(&self, at: i64) -> BTreeMap<String, Row> {
        self.keys().filter(|key| self.has_row(key, at)).map(|key| (key.to_owned(), self.row(key, at))).collect()
    }

    fn value(&self, key: &str, column: &Column, at: Moment) -> Option<Value> {
        let points = self.inside(key, column, at);
        let over = |points: &[&Point]| column.feature.aggregate.over(points, at[0], column.hop());
        if column.feature.by.is_none() {
            return over(&points);
        }
        let entry = |group: &String| {
            let own: Vec<_> = points.iter().copied().filter(|point| point.group.as_ref() == Some(group)).collect();
            Some((group.clone(), over(&own)?))
        };
        let groups: BTreeSet<_> = points.iter().flat_map(|point| &point.group).collect();
        Some(Value::Object(groups.into_iter().filter_map(entry).collect()))
    }

    fn points_of(&self, key: &str, feature: &Feature) -> impl Iterator<Item = &Point> + use<'_> {
        self.points.get(key).and_then(|features| features.get(&feature.name)).into_iter().flatten()
    }

    fn inside(&self, key: &str, column: &Column, [at, now]: Moment) -> Vec<&Point> {
        let reaches = column.reaches(at);
        let first = if column.is_session() { self.first_second_of_session(key, column.feature.gap, now) } else { 0 };
        self.points_of(key, column.feature).filter(|point| reaches(point.time) && point.time / 1_000 >= first).collect()
    }

    /// Later than any event if no session is open.
    fn first_second_of_session(&self, key: &str, gap: i64, now: i64) -> i64 {
        let points =
            self.view.columns().filter(Column::is_session).flat_map(|column| self.points_of(key, column.feature));
        let mut seconds: Vec<_> = points.map(|point| point.time / 1_000).collect();
        seconds.sort();
        let sessions = seconds.chunk_by(|earlier, later| later - earlier <= gap / 1_000);
        let open = sessions.last().filter(|latest| now / 1_000 - latest[latest.len() - 1] <= gap / 1_000);
        open.map_or(i64::MAX, |session| session[0])
    }
}
