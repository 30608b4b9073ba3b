//! Random views, each as a config and as the oracle's definition, and random events for them.

use std::sync::Arc;

use fastrand::Rng;

use crate::oracle::{Aggregate, Event, Feature, View, duration};
use crate::rig::{MINUTE, SECOND, START, config_of};

const TYPES: [&str; 4] = ["click", "order", "seen", "other"];
/// Sampled, at a rate that changes at this time.
const SAMPLED: &str = "seen";
const RATE_CHANGES: i64 = START + 10 * MINUTE;
const WINDOWS: [&str; 9] = ["10s", "47s", "1m", "5m", "25m", "1h", "24h", "session", "today"];
/// In each, midnight comes within two hours of the start.
const ZONES: [&str; 4] = ["America/Los_Angeles", "America/Anchorage", "Pacific/Marquesas", "Pacific/Honolulu"];

pub fn pick<T: Copy>(random: &mut Rng, options: &[T]) -> T {
    options[random.usize(..options.len())]
}

fn some_of<'a>(random: &mut Rng, options: &[&'a str], count: usize) -> Vec<&'a str> {
    let mut options = options.to_vec();
    random.shuffle(&mut options);
    options[..count].to_vec()
}

pub fn view(random: &mut Rng) -> (String, View) {
    // Now and then, more columns than a mask of changed ones has bits.
    let count = pick(random, &[1, 2, 3, 5, 8, 24]);
    let (mut tables, features): (Vec<_>, Vec<_>) = (0..count).map(|index| feature(random, index)).unzip();
    let mut view = View::new("user", &["user"], features);
    let plain = || view.features.iter().filter(|feature| feature.by.is_none()).cloned();
    let number = plain().find(|feature| feature.aggregate.needs_numbers());
    if let (Some(first), Some(last)) = (number, plain().find(|feature| matches!(feature.aggregate, Aggregate::Count))) {
        let (above, window, below) =
            (first.name.clone(), &first.windows[0], format!("{}_{}", last.name, last.windows[0]));
        tables.push(format!(r#"{{ name = "ratio", formula = "{above} / {below}", windows = "{window}" }}"#));
        view = view.formula("ratio", &[window], move |row| Some(row(&above)? / row(&below)?));
    }
    let (horizon, before, after) =
        (pick(random, &["5s", "2m", "24h"]), pick(random, &[0.1, 0.3, 0.5]), pick(random, &[0.25, 0.7, 1.0]));
    view.horizon = duration(horizon);
    view.rate = Arc::new(move |event| match event.kind.as_str() {
        SAMPLED if event.time < RATE_CHANGES => before,
        SAMPLED => after,
        _ => 1.0,
    });
    let more = format!(
        r#"dedup.horizon = "{horizon}"
sampling.{SAMPLED} = [{{ rate = {before} }}, {{ from = "{RATE_CHANGES}", rate = {after} }}]"#
    );
    (config_of(&tables.join(",\n"), &more), view)
}

fn aggregate(random: &mut Rng) -> (String, Aggregate, Option<&'static str>) {
    let (k, distinct, q) = (random.usize(1..6), random.bool(), pick(random, &[0.0, 0.25, 0.5, 0.9, 1.0]));
    let decayed = |half_life| {
        (format!("'decayed', half_life = '{half_life}'"), Aggregate::Decayed { half_life: duration(half_life) })
    };
    let (choice, aggregate) = match random.u8(..15) {
        0..3 => ("'count'".into(), Aggregate::Count),
        3 => ("'sum'".into(), Aggregate::Sum),
        4 => ("'mean'".into(), Aggregate::Mean),
        5 => ("'stddev'".into(), Aggregate::Stddev),
        6 => ("'min'".into(), Aggregate::Min),
        7 => ("'max'".into(), Aggregate::Max),
        8 => ("'first'".into(), Aggregate::First),
        9 => ("'last'".into(), Aggregate::Last),
        10 => (format!("'recent', k = {k}, distinct = {distinct}"), Aggregate::Recent { k, distinct }),
        11 => ("'distinct'".into(), Aggregate::Distinct),
        12 => (format!("'top', k = {k}"), Aggregate::Top { k }),
        13 => (format!("'quantile', q = {q}"), Aggregate::Quantile { q }),
        _ => decayed(pick(random, &["20s", "2h"])),
    };
    let value = match aggregate {
        Aggregate::Count | Aggregate::Decayed { .. } if random.bool() => None,
        _ if aggregate.needs_numbers() => Some("price"),
        _ => Some(pick(random, &["item", "item", "price"])),
    };
    (choice, aggregate, value)
}

fn feature(random: &mut Rng, index: usize) -> (String, Feature) {
    let (choice, aggregate, value) = aggregate(random);
    let (type_count, window_count) = (random.usize(..3), random.usize(1..4));
    let (events, windows) = (some_of(random, &TYPES[..3], type_count), some_of(random, &WINDOWS, window_count));
    let mut feature = Feature::new(&format!("f{index}"), aggregate, &events, &windows);
    let mut table = format!("name = 'f{index}', aggregate = {choice}, windows = {windows:?}");
    if !events.is_empty() {
        table += &format!(", events = {events:?}");
    }
    if let Some(field) = value {
        table += &format!(", value = '{field}'");
        feature = feature.of(field);
    }
    if random.u8(..4) == 0 {
        table += r#", where = "price > 20 OR page = 'home'""#;
        let is_dear = |event: &Event| event.number("price").is_some_and(|price| price > 20.0);
        feature = feature.filter(move |event| is_dear(event) || event.text("page").is_some_and(|page| page == "home"));
    }
    if random.u8(..4) == 0 {
        let hop = pick(random, &["5s", "7s", "10s"]);
        table += &format!(", hop = '{hop}'");
        feature.hop = Some(duration(hop));
    }
    if random.u8(..4) == 0 {
        table += ", by = 'page'";
        feature.by = Some("page".into());
    }
    if windows.contains(&"session") && random.u8(..4) > 0 {
        let (gap, longest) = (pick(random, &["5s", "13s", "1m", "5m"]), pick(random, &["5m", "17m", "24h"]));
        // Seven seconds cannot be cut into buckets that are within a gap of five, and few enough.
        let gap = if feature.hop == Some(7 * SECOND) { "13s" } else { gap };
        table += &format!(", gap = '{gap}', longest = '{longest}'");
        (feature.gap, feature.longest) = (duration(gap), duration(longest));
    }
    if windows.contains(&"today") {
        feature.timezone = pick(random, &ZONES).into();
        table += &format!(", timezone = '{}'", feature.timezone);
    }
    let is_weighted = feature.by.is_none()
        && ["count", "sum", "mean", "stddev", "quantile", "decayed"].iter().any(|name| choice.contains(name));
    feature.exact = random.u8(..5) == 0 || (!is_weighted && (events.is_empty() || events.contains(&SAMPLED)));
    (format!("{{ {table}, exact = {} }}", feature.exact), feature)
}

/// A span of time of any order of size, and often one that lands on an edge.
pub fn span(random: &mut Rng) -> i64 {
    let longest = pick(random, &[2, 2, 15, 15, 15, 90, 90, 400, 4_000]) * SECOND;
    let span = random.i64(0..longest);
    if random.bool() { span } else { span / SECOND * SECOND }
}

/// On time, late, early, or a copy of an earlier one with another time and other fields.
pub fn event(random: &mut Rng, now: i64, earlier: &[Event]) -> Event {
    let time = match random.u8(..20) {
        0 => now + span(random).min(5 * MINUTE),
        1 => now / (10 * SECOND) * (10 * SECOND) - random.i64(0..2),
        2..10 => now - span(random),
        _ => now,
    };
    let price = match random.u8(..10) {
        0 => pick(random, &["", "free", "0", "-3.5"]).to_owned(),
        _ => format!("{}.{:02}", random.u8(..60), random.u8(..100)),
    };
    let long = "x".repeat(1_500);
    let fields = [
        ("user", pick(random, &["ann", "ann", "ann", "bo", "cy"])),
        ("item", pick(random, &["a", "a", "b", "b", "c", "42", "\"é\"", "", &long])),
        ("page", pick(random, &["home", "home", "search", "首页", ""])),
        ("price", &price),
    ];
    let mut event = Event::new(&format!("{:x}", random.u32(..)), pick(random, &TYPES), time, &fields);
    if !earlier.is_empty() && random.u8(..4) == 0 {
        let original = &earlier[random.usize(earlier.len().saturating_sub(20)..earlier.len())];
        (event.id, event.kind) = (original.id.clone(), original.kind.clone());
        event.time = pick(random, &[time, time, original.time, (original.time + 5 * SECOND).min(now)]);
        event.fields.extend(original.text("user").filter(|_| random.u8(..8) > 0).map(|user| ("user".into(), user)));
    }
    event
}
