//! `[[view.feature]]`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Plan;
use super::problem::{Checked, Problem, parsed, require, suggestion};
use super::source::{common_aliases, over_fields, refuse_alias, zone};
use super::spanned::Spanned;
use super::values::{Text, Texts, duration, integer};
use crate::expr::{self, Compiled, Expr};
use crate::feature::{Aggregate, By, Feature, Window};
use crate::time::{DAY, MINUTE, Millis, parse_duration};

const LONGEST_LIST: i64 = 1_000;
const MOST_KEYS: i64 = 10_000;
const USUAL_KEYS: i64 = 256;
const SESSION: &str = "session";
const TODAY: &str = "today";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct FeatureTable {
    /// A column is called `NAME_WINDOW`.
    pub name: Text,
    /// Durations such as "5m", "1h" or "7d", "session" or "today".
    windows: Spanned<Texts>,
    /// In place of `aggregate`: SQL over earlier columns.
    formula: Option<Text>,
    aggregate: Option<Spanned<AggregateName>>,
    /// The event types that it counts, after aliases. By default, all.
    events: Option<Spanned<Texts>>,
    /// A field, or SQL over fields. An event for which it has no value is not counted.
    value: Option<Text>,
    /// SQL that an event must satisfy.
    #[serde(rename = "where")]
    filter: Option<Text>,
    /// Makes the column a map, with a result for each text of this field or SQL.
    by: Option<Text>,
    /// How far the window's old end moves at a time.
    hop: Option<Text>,
    /// Also counts the events that sampling drops.
    exact: Option<Spanned<bool>>,
    /// For `recent` and `top`: the length of the list.
    #[schemars(range(min = 1, max = LONGEST_LIST))]
    k: Option<Spanned<i64>>,
    /// For `recent`: drops repeats.
    distinct: Option<Spanned<bool>>,
    /// For `quantile`: from 0 to 1.
    q: Option<Spanned<f64>>,
    /// For `decayed`: a duration.
    half_life: Option<Text>,
    /// For `top` and `by`: how many texts are exact.
    #[schemars(range(min = 1, max = MOST_KEYS))]
    max_keys: Option<Spanned<i64>>,
    /// For a session: the longest silence within one.
    gap: Option<Text>,
    /// For a session: how far back it reaches at most.
    longest: Option<Text>,
    /// For `today`: a name such as "Europe/Berlin".
    timezone: Option<Text>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
enum AggregateName {
    Count,
    Sum,
    Mean,
    Stddev,
    Min,
    Max,
    First,
    Last,
    Recent,
    Distinct,
    Top,
    Quantile,
    Decayed,
}

impl FeatureTable {
    pub fn is_formula(&self) -> bool {
        self.formula.is_some()
    }

    fn is(&self, aggregate: AggregateName) -> bool {
        self.aggregate.as_ref().is_some_and(|own| *own.get_ref() == aggregate)
    }

    pub fn window_names(&self) -> Checked<Vec<Text>> {
        let names = Texts::of(&self.windows, "windows")?;
        for name in names.iter().filter(|name| ![SESSION, TODAY].contains(&name.get_ref().as_str())) {
            require(name.get_ref().starts_with(|first: char| first.is_ascii_digit()), name, || {
                format!("`{name}` is not a window: write a duration such as 5m, or `{SESSION}` or `{TODAY}`")
            })?;
            parsed(name, parse_duration)?;
        }
        self.refuse_needless_keys(|window| names.iter().any(|name| name.get_ref() == window))?;
        Ok(names)
    }

    /// A key that would do nothing is most likely a mistake.
    fn refuse_needless_keys(&self, has_window: impl Fn(&str) -> bool) -> Checked<()> {
        use AggregateName::{Decayed, Quantile, Recent, Top};
        let keys = [
            ("aggregate", place(&self.aggregate), None),
            ("events", place(&self.events), None),
            ("value", place(&self.value), None),
            ("where", place(&self.filter), None),
            ("by", place(&self.by), None),
            ("hop", place(&self.hop), None),
            ("exact", place(&self.exact), None),
            ("k", place(&self.k), Some((self.is(Recent) || self.is(Top), "`recent` or `top`"))),
            ("distinct", place(&self.distinct), Some((self.is(Recent), "`recent`"))),
            ("q", place(&self.q), Some((self.is(Quantile), "`quantile`"))),
            ("half_life", place(&self.half_life), Some((self.is(Decayed), "`decayed`"))),
            ("max_keys", place(&self.max_keys), Some((self.is(Top) || self.by.is_some(), "`top` or `by`"))),
            ("gap", place(&self.gap), Some((has_window(SESSION), "the window `session`"))),
            ("longest", place(&self.longest), Some((has_window(SESSION), "the window `session`"))),
            ("timezone", place(&self.timezone), Some((has_window(TODAY), "the window `today`"))),
        ];
        for (key, given, taker) in keys {
            let Some(given) = given else { continue };
            let reason = match taker {
                _ if self.is_formula() => "a formula only reads other features".to_owned(),
                Some((false, taker)) => format!("only {taker} takes it"),
                _ => continue,
            };
            return Err(Problem::at(&given, format!("remove `{key}` from `{}`: {reason}", self.name)));
        }
        Ok(())
    }

    fn needed<'t, T>(&self, given: &'t Option<T>, key: &str, meaning: &str) -> Checked<&'t T> {
        let cause = place(&self.aggregate).unwrap_or(Spanned::new(self.name.span(), ()));
        let missing = || Problem::at(&cause, format!("the feature `{}` needs {key}: {meaning}", self.name));
        given.as_ref().ok_or_else(missing)
    }

    fn chosen(&self) -> Checked<AggregateName> {
        let chosen = self.needed(&self.aggregate, "an `aggregate` or a `formula`", "such as aggregate = \"count\"")?;
        Ok(*chosen.get_ref())
    }

    /// Each with its name.
    pub fn windows(&self) -> Checked<Vec<(Text, Window)>> {
        let ticks = self.chosen()? == AggregateName::Decayed;
        let hop = self.hop.as_ref().map(|hop| parsed(hop, parse_duration)).transpose()?;
        let with_window = |name: Text| {
            let window = match name.get_ref().as_str() {
                SESSION => Window::session(duration(&self.gap, 30 * MINUTE)?, duration(&self.longest, DAY)?, hop),
                TODAY => {
                    let meaning = "where its day begins, such as \"Europe/Berlin\" or \"UTC\"";
                    Window::today(parsed(self.needed(&self.timezone, "a `timezone`", meaning)?, zone)?, hop)
                }
                _ => Window::hopping(parsed(&name, parse_duration)?, hop),
            };
            let window = window.map_err(|message| Problem::at(&name, message))?;
            Ok((name, Window { ticks, ..window }))
        };
        self.window_names()?.into_iter().map(with_window).collect()
    }

    /// For these of its windows, which are the view's columns from `first_column` on.
    pub fn feature(&self, plan: &Plan, first_column: usize, windows: &[(Text, Window)]) -> Checked<Feature> {
        let max_keys = integer(&self.max_keys, "max_keys", 1..=MOST_KEYS, USUAL_KEYS)? as usize;
        let aggregate = self.aggregate(max_keys, windows[0].1.hop)?;
        if aggregate.needs_value() {
            self.needed(&self.value, "a `value`", "name a field, or write an expression")?;
        }
        let events = self.events.as_ref().map(|events| Texts::of(events, "events")).transpose()?;
        let aliases = common_aliases(&plan.sources);
        for event_type in events.iter().flatten() {
            require(!event_type.get_ref().is_empty(), event_type, || "an event type is empty: name it".into())?;
            parsed(event_type, |name| refuse_alias(name, &aliases))?;
        }
        let compiled =
            |sql: &Option<Text>| sql.as_ref().map(|sql| over_fields(sql, &plan.fields, &aliases)).transpose();
        let feature = Feature {
            name: self.name.to_string(),
            aggregate,
            events: events.map(|events| events.into_iter().map(Spanned::into_inner).collect()),
            value: compiled(&self.value)?,
            filter: compiled(&self.filter)?,
            by: compiled(&self.by)?.map(|sql| By { sql, max_keys }),
            exact: self.exact.as_ref().is_some_and(|exact| *exact.get_ref()),
            columns: first_column..first_column + windows.len(),
            in_session: windows.iter().any(|(_, window)| window.gap().is_some()),
        };
        let is_right_when_sampled = feature.exact || !feature.needs_every_event();
        let sampled = plan.sampling.iter().find(|(name, schedule)| schedule.drops_any() && feature.reads(Some(name)));
        if let (Some((sampled, _)), false) = (sampled, is_right_when_sampled) {
            let message = format!(
                "the feature `{}` reads `{sampled}`, which is sampled, and no weight can correct its {}: \
                 add `exact = true`, or leave that type out of `events`",
                feature.name,
                if aggregate.is_weighted() { "`by`" } else { "aggregate" }
            );
            return Err(Problem::at(&self.name, message));
        }
        Ok(feature)
    }

    fn aggregate(&self, max_keys: usize, hop: Millis) -> Checked<Aggregate> {
        let k = || {
            self.needed(&self.k, "`k`", "how many to keep")?;
            integer(&self.k, "k", 1..=LONGEST_LIST, 1).map(|k| k as usize)
        };
        Ok(match self.chosen()? {
            AggregateName::Count => Aggregate::Count,
            AggregateName::Sum => Aggregate::Sum,
            AggregateName::Mean => Aggregate::Mean,
            AggregateName::Stddev => Aggregate::Stddev,
            AggregateName::Min => Aggregate::Min,
            AggregateName::Max => Aggregate::Max,
            AggregateName::First => Aggregate::First,
            AggregateName::Last => Aggregate::Last,
            AggregateName::Distinct => Aggregate::Distinct,
            AggregateName::Recent => Aggregate::Recent {
                k: k()?,
                distinct: self.distinct.as_ref().is_some_and(|distinct| *distinct.get_ref()),
            },
            AggregateName::Top => {
                let k = k()?;
                require(k <= max_keys, &self.name, || {
                    format!("`k` is {k}, above `max_keys`: raise that to {k} or more")
                })?;
                Aggregate::Top { k, max_keys }
            }
            AggregateName::Quantile => {
                let given = self.needed(&self.q, "`q`", "such as 0.5 for the median")?;
                let q = *given.get_ref();
                require((0.0..=1.0).contains(&q), given, || {
                    format!("`q` is {q}: write a share from 0 to 1, such as 0.9")
                })?;
                Aggregate::Quantile { q }
            }
            AggregateName::Decayed => {
                let given = self.needed(&self.half_life, "a `half_life`", "a duration, such as \"2h\"")?;
                let half_life = parsed(given, parse_duration)?;
                require(half_life > 0, given, || "`half_life` is 0: make it longer".into())?;
                Aggregate::Decayed { half_life, hop }
            }
        })
    }

    /// `published` has each earlier column's name, with whether it is a number.
    pub fn formula(&self, window: &Text, published: &[(String, bool)]) -> Checked<Compiled> {
        let suffix = format!("_{window}");
        let resolve = |name: &str| {
            let find = |wanted: &str| published.iter().position(|(column, _)| column == wanted);
            match find(&format!("{name}{suffix}")).or_else(|| find(name)) {
                Some(column) if published[column].1 => Ok(Expr::Column(column)),
                Some(_) => Err(format!("`{name}` is not a number, and a formula reads only numbers")),
                None => {
                    let columns = || published.iter().map(|(column, _)| column.as_str());
                    let feature_of = |column: &str| column.rsplit_once('_').map(|(feature, _)| feature.to_owned());
                    let meant = [Some(name.to_owned()), feature_of(name)];
                    let siblings: Vec<_> = columns().filter(|column| meant.contains(&feature_of(column))).collect();
                    let remedy = if siblings.is_empty() {
                        suggestion(name, columns().map(|column| column.strip_suffix(&suffix).unwrap_or(column)))
                    } else {
                        format!("add the window to its feature, or write one of `{}`", siblings.join("`, `"))
                    };
                    Err(format!("no aggregate or earlier formula gives `{name}` or `{name}{suffix}`: {remedy}"))
                }
            }
        };
        let sql = self.formula.as_ref().unwrap_or(&self.name);
        parsed(sql, |sql| expr::compile(sql, resolve))
    }
}

fn place<T>(given: &Option<Spanned<T>>) -> Option<Spanned<()>> {
    given.as_ref().map(|given| Spanned::new(given.span(), ()))
}
