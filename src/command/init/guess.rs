//! Which path is the id, the type, the time and the user, going by names and values.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use jiff::tz::TimeZone;
use serde_json::Value as Tree;

use crate::time::{Millis, parse_time};
use crate::value::Value;

// The likeliest first, in lower case and without separators.
const IDS: &str = "eventid messageid eventuuid uuid insertid eid id";
const TYPES: &str = "eventtype eventname event action behaviortype behavior type kind name";
const SERVER_TIMES: &str = "servertime servertimestamp receivedat collectortstamp ingestedat";
const TIMES: &str = "eventtime eventtimestamp timestamp occurredat createdat time ts at datetime";
const USERS: &str = "userid uid customerid memberid accountid distinctid user";
const VISITORS: &str = "anonymousid deviceid visitorid clientid sessionid session";
const ITEMS: &str = "itemid productid skuid sku contentid videoid aid item";
const PRICES: &str = "price amount revenue total";

/// From 2001 to 2100: a number outside it is more likely a count or an id.
const LIKELY_TIMES: std::ops::Range<Millis> = 978_307_200_000..4_102_444_800_000;
const DEEPEST: usize = 8;

pub(super) struct Guess {
    pub each: Option<String>,
    pub id: Option<String>,
    /// Named like an id, though the sample repeats its values.
    pub weak_id: Option<String>,
    pub event_type: Option<String>,
    pub time: Option<String>,
    pub client_time: Option<String>,
    pub needs_zone: bool,
    pub user: Vec<String>,
    pub item: Option<String>,
    pub price: Option<String>,
    /// With how many events each has, the commonest first.
    pub types: Vec<(String, usize)>,
    /// The texts that the events have at each path.
    pub paths: BTreeMap<String, Vec<String>>,
}

impl Guess {
    pub fn of(records: &[Tree]) -> Self {
        let plain = Survey::of(records.iter().map(|record| (record, None)));
        let as_batches = plain.lists.iter().map(|path| {
            let elements = records.iter().flat_map(|record| {
                let list = path.split('.').filter(|key| !key.is_empty()).fold(record, |tree, key| &tree[key]);
                list.as_array().into_iter().flatten().map(move |element| (element, Some(record)))
            });
            (path, Survey::of(elements))
        });
        let has_own = |survey: &Survey, names| survey.named(names, |_| true).is_some_and(|path| !is_outer(&path));
        let batch = as_batches.filter(|_| !has_own(&plain, TYPES)).find(|(_, survey)| has_own(survey, TYPES));
        match batch.map(|(path, survey)| (path.clone(), survey)) {
            Some((path, survey)) => survey.guess(Some(path)),
            None => plain.guess(None),
        }
    }
}

fn is_outer(path: &str) -> bool {
    path.starts_with("$record.")
}

#[derive(Default)]
struct Survey {
    events: usize,
    paths: BTreeMap<String, Vec<String>>,
    lists: BTreeSet<String>,
}

impl Survey {
    /// Each event, with the batch around it.
    fn of<'t>(events: impl Iterator<Item = (&'t Tree, Option<&'t Tree>)>) -> Self {
        let mut survey = Self::default();
        for (event, batch) in events {
            survey.events += 1;
            survey.visit(event, &[]);
            batch.into_iter().for_each(|batch| survey.visit(batch, &["$record"]));
        }
        survey
    }

    fn visit(&mut self, tree: &Tree, keys: &[&str]) {
        let path = || if keys.is_empty() { ".".to_owned() } else { keys.join(".") };
        // A config would take these for something other than text.
        let is_plain = |key: &str| !key.contains("${") && !["", "$kafka", "$header", "$record"].contains(&key);
        match tree {
            Tree::Object(object) if keys.len() < DEEPEST && !keys.last().is_some_and(|key| key.contains('.')) => {
                for (key, inner) in object.iter().filter(|(key, _)| key.split('.').all(is_plain)) {
                    self.visit(inner, &[keys, &[key]].concat());
                }
            }
            Tree::Array(_) => _ = self.lists.insert(path()),
            Tree::String(text) => match text.starts_with('{').then(|| serde_json::from_str(text)) {
                Some(Ok(inner)) => self.visit(&inner, keys),
                _ if text.is_empty() => {}
                _ => self.paths.entry(path()).or_default().push(text.clone()),
            },
            Tree::Bool(_) | Tree::Number(_) => self.paths.entry(path()).or_default().push(tree.to_string()),
            Tree::Null | Tree::Object(_) => {}
        }
    }

    /// The path with the likeliest of these names whose values fit. `user.id` answers to `userid`.
    fn named(&self, names: &str, fits: impl Fn(&[String]) -> bool) -> Option<String> {
        let rank = |path: &str| {
            let keys: Vec<_> = path.trim_start_matches("$record.").split('.').collect();
            let ending = |count: usize| {
                let ending = keys[keys.len().saturating_sub(count)..].concat();
                ending.replace(|letter: char| !letter.is_alphanumeric(), "").to_lowercase()
            };
            // A short name, such as `id` or `name`, deep in a record is something else's.
            let answers = |name: &str| name == ending(2) || (name == ending(1) && (name.len() > 4 || keys.len() == 1));
            Some((is_outer(path), names.split(' ').position(answers)?, keys.len()))
        };
        let ranked = self.paths.iter().filter_map(|(path, values)| Some((rank(path).filter(|_| fits(values))?, path)));
        ranked.min().map(|(_, path)| path.clone())
    }

    fn guess(self, each: Option<String>) -> Guess {
        let time_of = |text: &String, zone| parse_time(Value::from_text(text.as_bytes()), zone);
        let (utc, most) = (TimeZone::UTC, |count: usize| 2 * count > self.events);
        let are_times = |values: &[String]| {
            most(
                values
                    .iter()
                    .filter_map(|text| time_of(text, Some(&utc)))
                    .filter(|at| LIKELY_TIMES.contains(at))
                    .count(),
            )
        };
        let sounds_like_time = |path: &str| ["time", "date", "_at", "_ts"].iter().any(|sign| path.contains(sign));
        let mut any_time =
            self.paths.iter().filter(|(path, values)| sounds_like_time(&path.to_lowercase()) && are_times(values));
        let (server_time, own_time) = (self.named(SERVER_TIMES, are_times), self.named(TIMES, are_times));
        let time = server_time.clone().or(own_time.clone()).or_else(|| Some(any_time.next()?.0.clone()));
        let event_type = self.named(TYPES, |values| most(values.len()));
        let mut types = BTreeMap::<_, usize>::new();
        for name in event_type.iter().flat_map(|path| &self.paths[path]).filter(|name| !name.contains("${")) {
            *types.entry(name.clone()).or_default() += 1;
        }
        let mut types = Vec::from_iter(types);
        types.sort_by_key(|(_, count)| Reverse(*count));
        let are_numbers = |values: &[String]| values.iter().any(|text| text.parse::<f64>().is_ok());
        Guess {
            id: self.named(IDS, |values| most(BTreeSet::from_iter(values).len())).filter(|path| !is_outer(path)),
            weak_id: self.named(IDS, |_| true),
            client_time: own_time.filter(|_| server_time.is_some()),
            needs_zone: (time.iter().flat_map(|path| &self.paths[path]))
                .any(|text| time_of(text, None).is_none() && time_of(text, Some(&utc)).is_some()),
            user: [USERS, VISITORS].into_iter().filter_map(|names| self.named(names, |_| true)).collect(),
            item: self.named(ITEMS, |_| true),
            price: self.named(PRICES, are_numbers),
            each,
            event_type,
            time,
            types,
            paths: self.paths,
        }
    }
}
