//! What each of a view's columns is: its type, how far back it reaches, how wrong it can be, and what it takes.

use bytesize::ByteSize;
use jiff::SignedDuration;

use crate::clock::now;
use crate::config::Plan;
use crate::feature::{Aggregate, CellType, Column, Feature, Plain, Shape, View, Window};
use crate::state::HOT_AFTER;
use crate::state::size::{KEY_BYTES, TEXT_BYTES, event_bytes, hot_bytes};
use crate::time::{DAY, Millis, SECOND};

const EXACT: &str = "none";

/// Lines to print under the view's name.
pub(super) fn explain(plan: &Plan, view: &View) -> Vec<String> {
    let mut rows = vec![["column", "type", "reaches back", "hot key", "error"].map(String::from)];
    let of_column = |column: &Column| {
        let bytes = format!("{:.0}", ByteSize(hot_bytes(view, column) as u64));
        [reach(&column.window), bytes, error(plan, &view.features[column.feature])]
    };
    let mut details: Vec<_> = view.columns.iter().map(of_column).collect();
    for formula in &view.formulas {
        let inexact = formula.sql.reads.iter().filter(|cell| details[**cell][2] != EXACT);
        let inexact: Vec<_> = inexact.filter_map(|cell| view.cell_names().nth(*cell)).collect();
        let error = if inexact.is_empty() { EXACT.into() } else { format!("follows {}", inexact.join(", ")) };
        details.push(["(a formula)".into(), "-".into(), error]);
    }
    for ((name, cell_type), [reach, bytes, error]) in view.cell_names().zip(view.cell_types()).zip(details) {
        rows.push([name.into(), type_name(cell_type), reach, bytes, error]);
    }
    let [a, b, c, d] = [0, 1, 2, 3].map(|place| rows.iter().map(|row| row[place].len()).max().unwrap_or(0));
    let lines = rows
        .iter()
        .map(|[name, kind, reach, bytes, error]| format!("{name:a$}  {kind:b$}  {reach:c$}  {bytes:>d$}  {error}"));
    lines.chain(memory(view)).collect()
}

fn type_name(cell_type: CellType) -> String {
    match cell_type {
        CellType::Plain(Plain::Integer) => "integer".into(),
        CellType::Plain(Plain::Number) => "number".into(),
        CellType::Plain(Plain::Text) => "text".into(),
        CellType::Plain(Plain::List) => "list of text".into(),
        CellType::Map(values) => format!("map of {}", type_name(CellType::Plain(values))),
    }
}

fn spell(duration: Millis) -> String {
    let days = if duration < 3 * DAY { 0 } else { duration / DAY };
    let rest = SignedDuration::from_secs((duration - days * DAY) / SECOND);
    match (days, rest.is_zero()) {
        (0, _) => format!("{rest:#}"),
        (_, true) => format!("{days}d"),
        (_, false) => format!("{days}d {rest:#}"),
    }
}

fn reach(window: &Window) -> String {
    let longest = spell(window.length + window.hop);
    match &window.shape {
        Shape::Hopping => format!("{} to {longest}", spell(window.length)),
        Shape::Session { gap, .. } => format!("to a gap of {}, at most {longest}", spell(*gap)),
        Shape::Today(zone) => format!("to midnight in {}", zone.iana_name().unwrap_or("its zone")),
    }
}

fn error(plan: &Plan, feature: &Feature) -> String {
    let sampled = plan.sampling.iter().filter(|(name, _)| !feature.exact && feature.reads(Some(name)));
    let rate = sampled.map(|(_, schedule)| schedule.rate(now().wall)).fold(1.0, f64::min);
    let percent = |events: f64| 100.0 * ((1.0 - rate) / (rate * events)).sqrt();
    let of_count = format!("±{:.0}% at 100 events, ±{:.1}% at 10,000", percent(100.0), percent(10_000.0));
    let sampling = (rate < 1.0).then(|| match feature.aggregate {
        Aggregate::Count => format!("sampled: {of_count}"),
        Aggregate::Sum | Aggregate::Decayed { .. } => format!("sampled: {of_count}, more if values vary"),
        _ => format!("sampled: taken from 1 event in {:.0}", 1.0 / rate),
    });
    let sketch = match feature.aggregate {
        Aggregate::Distinct => Some(format!("within 3% past {HOT_AFTER} texts")),
        Aggregate::Quantile { .. } => Some(format!("within 1% past {HOT_AFTER} events")),
        Aggregate::Top { max_keys, .. } => Some(format!("approximate past {max_keys} texts")),
        _ => None,
    };
    let cut = feature.by.as_ref().map(|by| format!("only the {} heaviest entries", by.max_keys));
    let causes: Vec<_> = [sampling, sketch, cut].into_iter().flatten().collect();
    if causes.is_empty() { EXACT.into() } else { causes.join("; ") }
}

fn memory(view: &View) -> impl Iterator<Item = String> {
    let head =
        format!("With texts of {TEXT_BYTES} bytes, a key takes about {KEY_BYTES} bytes, and for each kept event:");
    let kinds = view.kinds.iter().map(|kind| {
        let name = kind.event_type.as_deref().unwrap_or("any other type");
        format!("  {name}: {} bytes for {}", event_bytes(kind), spell(kind.lifetime))
    });
    let hot =
        format!("Past {HOT_AFTER} events it is hot: up to the sizes above, and about 25 bytes for each event's id.");
    [head].into_iter().chain(kinds).chain([hot])
}
