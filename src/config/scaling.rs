//! `[scaling]` and `[monitor]`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::problem::{Checked, Problem, require};
use super::spanned::Spanned;
use super::values::{TIME_EXAMPLE, Text, duration, integer, moment};
use crate::lag::{Floor, Limits, Pool, Scaling};
use crate::time::{HOUR, MINUTE, Millis, SECOND};

const MOST_REPLICAS: i64 = 10_000;

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Monitor {
    /// Whether the status page may show a key's row, which is user data.
    #[serde(default)]
    pub lookup: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ScalingTable {
    min_replicas: Option<Spanned<i64>>,
    max_replicas: Option<Spanned<i64>>,
    catch_up: Option<Text>,
    scale_down_delay: Option<Text>,
    target_busy: Option<Spanned<f64>>,
    #[serde(default)]
    ingest: LimitsTable,
    #[serde(default)]
    compute: LimitsTable,
    #[serde(default)]
    floor: Vec<FloorTable>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct LimitsTable {
    min_replicas: Option<Spanned<i64>>,
    max_replicas: Option<Spanned<i64>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FloorTable {
    #[schemars(with = "serde_json::Value")]
    from: Spanned<toml::Value>,
    #[schemars(with = "serde_json::Value")]
    until: Spanned<toml::Value>,
    replicas: Spanned<i64>,
    stage: Option<Pool>,
}

impl ScalingTable {
    pub fn check(&self) -> Checked<Scaling> {
        let both = limits(&self.min_replicas, &self.max_replicas, Limits { min: 1, max: MOST_REPLICAS as u32 })?;
        let own = |table: &LimitsTable| limits(&table.min_replicas, &table.max_replicas, both);
        let mut scaling = Scaling {
            limits: [both, own(&self.ingest)?, own(&self.compute)?],
            catch_up: wait(&self.catch_up, "catch_up", 2 * MINUTE)?,
            scale_down_delay: wait(&self.scale_down_delay, "scale_down_delay", 5 * MINUTE)?,
            target_busy: self.target_busy.as_ref().map_or(0.7, |share| *share.get_ref()),
            floors: Vec::new(),
        };
        if let Some(share) = &self.target_busy {
            let message = || "`target_busy` is a share of a worker's time: make it from 0.1 to 0.9".into();
            require((0.1..=0.9).contains(share.get_ref()), share, message)?;
        }
        for table in &self.floor {
            let floor = table.check(&scaling)?;
            scaling.floors.push(floor);
        }
        Ok(scaling)
    }
}

fn limits(min: &Option<Spanned<i64>>, max: &Option<Spanned<i64>>, default: Limits) -> Checked<Limits> {
    let limits = Limits {
        min: integer(min, "min_replicas", 1..=MOST_REPLICAS, default.min.into())? as u32,
        max: integer(max, "max_replicas", 1..=MOST_REPLICAS, default.max.into())? as u32,
    };
    if let Some(given) = max.as_ref().or(min.as_ref()) {
        let Limits { min, max } = limits;
        require(min <= max, given, || format!("`min_replicas` ({min}) is above `max_replicas` ({max}): change one"))?;
    }
    Ok(limits)
}

fn wait(given: &Option<Text>, key: &str, default: Millis) -> Checked<Millis> {
    let wait = duration(given, default)?;
    if let Some(given) = given {
        require((10 * SECOND..=24 * HOUR).contains(&wait), given, || format!("make `{key}` from 10s to 24h"))?;
    }
    Ok(wait)
}

impl FloorTable {
    fn check(&self, scaling: &Scaling) -> Checked<Floor> {
        let time = |given: &Spanned<toml::Value>| {
            moment(given.get_ref()).ok_or_else(|| Problem::at(given, format!("write {TIME_EXAMPLE}")))
        };
        let during = time(&self.from)?..time(&self.until)?;
        require(!during.is_empty(), &self.until, || "`until` must be later than `from`".into())?;
        let (replicas, max) = (*self.replicas.get_ref(), scaling.limits[self.stage.unwrap_or(Pool::Both) as usize].max);
        require((1..=max.into()).contains(&replicas), &self.replicas, || {
            format!("`replicas` is {replicas}: make it from 1 to `max_replicas` ({max}), or raise that")
        })?;
        Ok(Floor { during, replicas: replicas as u32, pool: self.stage })
    }
}
