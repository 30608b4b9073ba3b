//! Views and features, with closures where a config has SQL.

use std::sync::Arc;

use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use super::{Aggregate, Event, Point, Row, number};

const HOPS: [&str; 10] = ["1s", "5s", "10s", "30s", "1m", "5m", "15m", "1h", "6h", "1d"];

type OfEvent<T> = Arc<dyn Fn(&Event) -> T + Send + Sync>;
/// Gives a formula a number of the row: `clicks` in the same window, `clicks_5m` in that one.
pub type Numbers<'a> = &'a dyn Fn(&str) -> Option<f64>;
type OfNumbers = Arc<dyn Fn(Numbers) -> Option<f64> + Send + Sync>;

/// In milliseconds.
pub fn duration(text: &str) -> i64 {
    let units = [("ms", 1), ("s", 1_000), ("m", 60_000), ("h", 3_600_000), ("d", 86_400_000)];
    let length = |(unit, length)| Some(text.strip_suffix(unit)?.parse::<i64>().ok()? * length);
    units.into_iter().find_map(length).unwrap_or_else(|| panic!("{text} is no duration"))
}

fn owned(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|text| text.to_string()).collect()
}

#[derive(Clone)]
pub struct View {
    pub name: String,
    pub key: Vec<String>,
    pub features: Vec<Feature>,
    pub formulas: Vec<Formula>,
    pub horizon: i64,
    /// The sampling rate that applies to an event.
    pub rate: OfEvent<f64>,
}

impl View {
    pub fn new(name: &str, key: &[&str], features: Vec<Feature>) -> Self {
        let (horizon, rate) = (duration("24h"), Arc::new(|_: &Event| 1.0));
        Self { name: name.into(), key: owned(key), features, formulas: Vec::new(), horizon, rate }
    }

    pub fn sample(self, kind: &str, rate: f64) -> Self {
        let (kind, others) = (kind.to_owned(), self.rate.clone());
        Self { rate: Arc::new(move |event| if event.kind == kind { rate } else { others(event) }), ..self }
    }

    pub fn formula(
        mut self,
        name: &str,
        windows: &[&str],
        compute: impl Fn(Numbers) -> Option<f64> + Send + Sync + 'static,
    ) -> Self {
        self.formulas.push(Formula { name: name.into(), windows: owned(windows), compute: Arc::new(compute) });
        self
    }

    pub fn key_of(&self, event: &Event) -> Option<String> {
        if let [only] = &self.key[..] {
            return event.text(only);
        }
        let part = |field: &String| Some(event.text(field)?.replace('\\', r"\\").replace('|', r"\|"));
        Some(self.key.iter().map(part).collect::<Option<Vec<_>>>()?.join("|"))
    }

    /// `None` when the event is sampled out.
    pub fn weight(&self, event: &Event) -> Option<f64> {
        let rate = (self.rate)(event);
        (u128::from(xxh3_64(event.id.as_bytes())) < (rate * 2f64.powi(64)) as u128).then_some(1.0 / rate)
    }

    /// Those of the aggregates; formulas come on top.
    pub fn columns(&self) -> impl Iterator<Item = Column<'_>> {
        self.features.iter().flat_map(|feature| feature.windows.iter().map(move |window| Column { feature, window }))
    }

    pub fn with_formulas(&self, mut row: Row) -> Row {
        for formula in &self.formulas {
            for window in &formula.windows {
                let read = |name: &str| row.get(&format!("{name}_{window}")).or(row.get(name))?.as_f64();
                if let Some(result) = (formula.compute)(&read).filter(|result| result.is_finite()) {
                    row.insert(format!("{}_{window}", formula.name), json!(result));
                }
            }
        }
        row
    }
}

#[derive(Clone)]
pub struct Formula {
    pub name: String,
    pub windows: Vec<String>,
    pub compute: OfNumbers,
}

#[derive(Clone)]
pub struct Feature {
    pub name: String,
    pub aggregate: Aggregate,
    /// Empty: every type.
    pub events: Vec<String>,
    pub windows: Vec<String>,
    pub hop: Option<i64>,
    pub exact: bool,
    /// A field.
    pub by: Option<String>,
    /// For the window `session`.
    pub gap: i64,
    pub longest: i64,
    /// For the window `today`.
    pub timezone: String,
    pub filter: OfEvent<bool>,
    pub value: OfEvent<Option<String>>,
}

impl Feature {
    pub fn new(name: &str, aggregate: Aggregate, events: &[&str], windows: &[&str]) -> Self {
        Self {
            name: name.into(),
            aggregate,
            events: owned(events),
            windows: owned(windows),
            hop: None,
            exact: false,
            by: None,
            gap: duration("30m"),
            longest: duration("24h"),
            timezone: "UTC".into(),
            filter: Arc::new(|_| true),
            value: Arc::new(|_| Some("1".into())),
        }
    }

    /// The config's `where`.
    pub fn filter(self, holds: impl Fn(&Event) -> bool + Send + Sync + 'static) -> Self {
        Self { filter: Arc::new(holds), ..self }
    }

    /// The config's `value`, as text.
    pub fn value(self, text: impl Fn(&Event) -> Option<String> + Send + Sync + 'static) -> Self {
        Self { value: Arc::new(text), ..self }
    }

    /// A `value` that is just a field.
    pub fn of(self, field: &str) -> Self {
        let field = field.to_owned();
        self.value(move |event| event.text(&field))
    }

    pub(super) fn point(&self, event: &Event, sampled_weight: Option<f64>) -> Option<Point> {
        let weight = if self.exact { 1.0 } else { sampled_weight? };
        if !(self.events.is_empty() || self.events.contains(&event.kind)) || !(self.filter)(event) {
            return None;
        }
        let text = (self.value)(event).filter(|text| !self.aggregate.needs_numbers() || number(text).is_some())?;
        let group = match &self.by {
            Some(field) => Some(event.text(field)?),
            None => None,
        };
        Some(Point { time: event.time, id: event.id.clone(), weight, text, group })
    }
}

/// One window of one feature.
pub struct Column<'a> {
    pub feature: &'a Feature,
    pub window: &'a str,
}

impl Column<'_> {
    pub fn name(&self) -> String {
        format!("{}_{}", self.feature.name, self.window)
    }

    pub fn is_session(&self) -> bool {
        self.window == "session"
    }

    fn length(&self) -> i64 {
        if self.is_session() { self.feature.longest } else { duration(self.window) }
    }

    pub fn hop(&self) -> i64 {
        self.feature.hop.unwrap_or_else(|| match self.window {
            "today" => duration("5m"),
            _ => HOPS.into_iter().map(duration).filter(|hop| hop * 10 <= self.length()).max().unwrap(),
        })
    }

    /// Whether the window at `at` reaches back to a time, sessions aside.
    pub(super) fn reaches(&self, at: i64) -> Box<dyn Fn(i64) -> bool> {
        if self.window == "today" {
            let zone = jiff::tz::TimeZone::get(&self.feature.timezone).unwrap();
            let date = move |time| zone.to_datetime(jiff::Timestamp::from_millisecond(time).unwrap()).date();
            let today = date(at);
            return Box::new(move |time| date(time) >= today);
        }
        let start = (at - self.length()).div_euclid(self.hop()) * self.hop();
        Box::new(move |time| time >= start)
    }
}
