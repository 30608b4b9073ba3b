//! How near a stored row must be to the oracle's.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use serde_json::Value;

use super::{Column, Moment, Oracle, Row, number};

/// A row as a store has it: numbers as decimal text, lists and maps as JSON. Names that start with `_` are ignored.
pub type Stored = BTreeMap<String, String>;

/// Of a row that is a JSON object, with null for what is absent.
pub fn stored_form(row: &Value) -> Stored {
    let cells = row.as_object().unwrap().iter().filter(|(_, value)| !value.is_null());
    cells.map(|(name, value)| (name.clone(), value.as_str().map_or(value.to_string(), str::to_owned))).collect()
}

fn same(want: &Value, got: &Value) -> bool {
    match (want, got) {
        (Value::Number(want), Value::Number(got)) => {
            let (want, got) = (want.as_f64().unwrap(), got.as_f64().unwrap());
            (want - got).abs() <= 1e-9 * want.abs().max(1_000.0)
        }
        (Value::Object(want), Value::Object(got)) => {
            want.len() == got.len() && want.iter().all(|(name, want)| got.get(name).is_some_and(|got| same(want, got)))
        }
        _ => want == got,
    }
}

fn agrees(want: Option<&Value>, got: Option<&String>) -> bool {
    match (want, got) {
        (Some(Value::String(want)), Some(got)) => want == got,
        (Some(want @ Value::Number(_)), Some(got)) => number(got).is_some_and(|got| same(want, &got.into())),
        (Some(want), Some(got)) => serde_json::from_str(got).is_ok_and(|got| same(want, &got)),
        _ => want.is_none() && got.is_none(),
    }
}

/// One line for each value that differs.
pub fn differences(want: &Row, got: &Stored) -> Vec<String> {
    let names: BTreeSet<_> = want.keys().chain(got.keys()).filter(|name| !name.starts_with('_')).collect();
    let wrong = names.into_iter().filter(|name| !agrees(want.get(*name), got.get(*name)));
    let line = |name: &String| {
        let want = want.get(name).map_or("absent".into(), Value::to_string);
        format!("{name} is {}, expected {want}", got.get(name).map_or("absent", String::as_str))
    };
    wrong.map(line).collect()
}

impl Column<'_> {
    /// Newest first, a time for each position of the window that a row read during `read` may show.
    fn recent_times(&self, read: &RangeInclusive<i64>) -> impl Iterator<Item = Moment> {
        let oldest = read.start() - (self.hop() / 10 + 1_000);
        let (step, lately) = (if self.is_session() { 1_000 } else { self.hop() }, read.start() - 1_000);
        let times = (lately..=*read.end()).rev().step_by(step as usize).chain([lately, oldest]);
        times.map(move |at| [at, at.max(lately)])
    }
}

impl Oracle {
    /// One line for each missing row, stray row and wrong value in a store that was read during `read`.
    /// A value may trail its window's edge by a tenth of the hop, plus a second, and a session's end by a second.
    pub fn faults(&self, stored: &BTreeMap<String, Stored>, read: RangeInclusive<i64>) -> Vec<String> {
        let keys: BTreeSet<_> = self.keys().chain(stored.keys().map(String::as_str)).collect();
        let lines = keys.into_iter().flat_map(|key| {
            self.faults_of(key, stored.get(key), &read).into_iter().map(move |fault| format!("{key}: {fault}"))
        });
        lines.collect()
    }

    pub fn faults_of(&self, key: &str, stored: Option<&Stored>, read: &RangeInclusive<i64>) -> Vec<String> {
        let Some(stored) = stored else {
            return if self.has_row(key, *read.end()) { vec!["no row".into()] } else { Vec::new() };
        };
        let counted = |column: Column| column.recent_times(read).any(|at| !self.inside(key, &column, at).is_empty());
        if !self.view.columns().any(counted) {
            return vec![format!("a row that should not be there: {stored:?}")];
        }
        let nearest = self.view.columns().filter_map(|column| {
            let mut allowed = column.recent_times(read).map(|at| self.value(key, &column, at));
            let shown = allowed.find(|value| agrees(value.as_ref(), stored.get(&column.name())));
            Some((column.name(), shown.unwrap_or_else(|| self.value(key, &column, [*read.end(); 2]))?))
        });
        differences(&self.view.with_formulas(nearest.collect()), stored)
    }
}
