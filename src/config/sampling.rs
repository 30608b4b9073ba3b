//! `[sampling]`.

use std::collections::BTreeMap;

use super::problem::{Checked, Problem, parsed, require, suggestion};
use super::source::{common_aliases, refuse_alias};
use super::spanned::Spanned;
use super::values::{TIME_EXAMPLE, Text, moment};
use super::{Plan, Source};
use crate::ingest::Schedule;
use crate::time::Millis;

const LEAST_RATE: f64 = 1e-6;
const MOST_STEPS: usize = 100;

/// A number, or a list of `{ from, rate }`.
pub(super) type Rate = toml::Value;

pub(super) fn check(table: &BTreeMap<Text, Spanned<Rate>>, sources: &[Source]) -> Checked<BTreeMap<String, Schedule>> {
    let (mut schedules, aliases) = (BTreeMap::new(), common_aliases(sources));
    for (event_type, rate) in table {
        parsed(event_type, |name| refuse_alias(name, &aliases))?;
        let steps =
            steps(rate.get_ref()).map_err(|cause| Problem::at(rate, format!("sampling of `{event_type}`: {cause}")))?;
        schedules.insert(event_type.to_string(), Schedule::new(&steps));
    }
    Ok(schedules)
}

/// A misspelt type would quietly leave the real one unsampled.
pub(super) fn check_all_are_read(table: &BTreeMap<Text, Spanned<Rate>>, plan: &Plan) -> Checked<()> {
    let kinds = || plan.views.iter().flat_map(|view| &view.kinds);
    for sampled in table.keys() {
        let name = sampled.get_ref();
        let is_read = kinds().any(|kind| kind.event_type.as_ref().is_none_or(|read| read == name));
        let unsampled =
            kinds().filter_map(|kind| kind.event_type.as_deref()).filter(|read| !plan.sampling.contains_key(*read));
        let alike: Vec<_> = unsampled.filter(|read| strsim::damerau_levenshtein(read, name) <= 2).collect();
        require(is_read || alike.is_empty(), sampled, || {
            format!("no feature reads `{name}`: {}", suggestion(name, alike))
        })?;
    }
    Ok(())
}

fn steps(given: &Rate) -> Result<Vec<(Millis, f64)>, String> {
    let Some(schedule) = given.as_array() else { return Ok(vec![(Millis::MIN, rate(Some(given))?)]) };
    if !(1..=MOST_STEPS).contains(&schedule.len()) {
        return Err(format!("a schedule has from 1 to {MOST_STEPS} steps"));
    }
    let mut steps: Vec<(Millis, f64)> = Vec::new();
    for step in schedule {
        let step = step.as_table().ok_or("write each step as { from = \"TIME\", rate = 0.1 }")?;
        if let Some(key) = step.keys().find(|key| !["from", "rate"].contains(&key.as_str())) {
            return Err(format!("unknown key `{key}`: {}", suggestion(key, ["from", "rate"])));
        }
        let from = match (step.get("from"), steps.last()) {
            (None, None) => Millis::MIN,
            (Some(_), None) => return Err("the first step is the rate until the second: remove its `from`".into()),
            (from, Some((before, _))) => (from.and_then(moment).filter(|from| from > before)).ok_or_else(|| {
                format!("each later step needs a `from` after the one before it: write {TIME_EXAMPLE}")
            })?,
        };
        steps.push((from, rate(step.get("rate"))?));
    }
    Ok(steps)
}

fn rate(given: Option<&toml::Value>) -> Result<f64, String> {
    let given = given.ok_or("a step lacks its `rate`")?;
    (given.as_float().or(given.as_integer().map(|rate| rate as f64)))
        .filter(|rate| (LEAST_RATE..=1.0).contains(rate))
        .ok_or_else(|| format!("{given} is not a rate: write the share to keep, above 0 and up to 1, such as 0.1"))
}
