//! The simulated pipeline: its features, said once to the product and once to the oracle, and its events.

use std::fmt::{Display, Write};
use std::path::Path;
use std::sync::{Arc, LazyLock};

use freshet::config::{self, Plan};
use freshet::decode::Schema;
use freshet::ingest::FieldMap;
use freshet::port::Lookup;
use freshet::wire::Output;
use serde_json::json;

use crate::oracle::{Aggregate, Event, Feature, View, duration};

pub const SOURCE: &str = "events";
pub const MOST_SHARDS: u32 = 3;
/// Besides id, type and time. All are text on the wire.
const FIELDS: [&str; 4] = ["user", "item", "price", "cost"];
/// Each view that any definitions have, with its key.
pub const VIEWS: [(&str, &[&str]); 3] = [("user", &["user"]), ("item", &["item"]), ("pair", &["item", "user"])];
const HORIZON: &str = "5s";

/// Each feature with what its config says besides name, events and windows.
///
/// Short windows make timers fire and rows go. Only orders have a long one, which keeps a lost event in sight.
fn user_features() -> Vec<(Feature, &'static str)> {
    vec![
        (Feature::new("clicks", Aggregate::Count, &["click"], &["10s", "25s"]), "aggregate = 'count'"),
        (Feature::new("views", Aggregate::Count, &["view"], &["10s"]), "aggregate = 'count'"),
        (Feature::new("spend", Aggregate::Sum, &["order"], &["1h"]).of("price"), "aggregate = 'sum'\nvalue = 'price'"),
        (
            Feature::new("basket", Aggregate::Mean, &["order"], &["15s"])
                .of("price")
                .filter(|event| event.number("price").is_some_and(|price| price > 2.0)),
            "aggregate = 'mean'\nvalue = 'price'\nwhere = 'price > 2'",
        ),
    ]
}

/// An event often leaves these values as they were, and moves only the row's expiry.
fn item_features() -> Vec<(Feature, &'static str)> {
    let buyer = Feature::new("buyer", Aggregate::Recent { k: 1, distinct: false }, &["order"], &["30s"]).of("user");
    vec![(Feature { hop: Some(duration("3s")), ..buyer }, "aggregate = 'recent'\nk = 1\nvalue = 'user'\nhop = '3s'")]
}

/// The oracle's views, and the same in TOML.
fn definitions() -> (Vec<View>, String) {
    let (user, user_toml) = view_of("user", user_features());
    let ctr = "[[view.feature]]\nname = 'ctr'\nformula = 'clicks / views'\nwindows = ['10s']\n";
    let user = user.formula("ctr", &["10s"], |read| Some(read("clicks")? / read("views")?));
    let (item, item_toml) = view_of("item", item_features());
    (vec![user, item], user_toml + ctr + &item_toml)
}

pub fn index_of(view: &str) -> usize {
    VIEWS.iter().position(|(name, _)| *name == view).unwrap()
}

/// One of [`VIEWS`], for the oracle and in TOML.
pub fn view_of(view: &str, features: Vec<(Feature, impl Display)>) -> (View, String) {
    let key = VIEWS[index_of(view)].1;
    let mut toml = format!("[[view]]\nname = '{view}'\nkey = {key:?}\n");
    for (Feature { name, events, windows, .. }, rest) in &features {
        let events = if events.is_empty() { String::new() } else { format!("events = {events:?}") };
        writeln!(toml, "[[view.feature]]\nname = '{name}'\n{events}\nwindows = {windows:?}\n{rest}").unwrap();
    }
    let view = View::new(view, key, features.into_iter().map(|(feature, _)| feature).collect());
    (View { horizon: duration(HORIZON), ..view }.sample("view", 0.5), toml)
}

pub fn views() -> Vec<View> {
    static USUAL: LazyLock<Vec<View>> = LazyLock::new(|| definitions().0);
    USUAL.clone()
}

/// `rest` has the views and the sinks.
pub fn parse(shards: u32, rest: &str) -> Arc<Plan> {
    parse_with_inputs(shards, Inputs::default(), rest)
}

/// How events are derived from source records.
#[derive(Clone, Copy, Debug)]
pub struct Inputs {
    pub sampling_rate: f64,
    /// The record's field that the definitions call `price`.
    pub price_path: &'static str,
    /// The source's `where` drops the events of this item.
    pub excluded_item: Option<&'static str>,
}

impl Default for Inputs {
    fn default() -> Self {
        Self { sampling_rate: 0.5, price_path: "price", excluded_item: None }
    }
}

pub fn parse_with_inputs(shards: u32, inputs: Inputs, rest: &str) -> Arc<Plan> {
    let Inputs { sampling_rate, price_path, excluded_item } = inputs;
    let fields = ["event_id", "event_type", "time", "user", "item"].iter().map(|name| format!("{name} = '{name}'\n"));
    let filter = excluded_item.map(|item| format!("where = \"item <> '{item}'\"\n")).unwrap_or_default();
    let text = format!(
        "name = 'sim'\nshards = {shards}\n[kafka]\nbrokers = 'localhost:1'\n[registry]\nurl = 'http://localhost:1'\n\
         [dedup]\nhorizon = '{HORIZON}'\n[sampling]\nview = {sampling_rate:?}\n\
         [[source]]\ntopics = ['{SOURCE}']\nformat = 'registry'\n{filter}[source.fields]\nprice = '{price_path}'\n{}{rest}",
        fields.collect::<String>()
    );
    Arc::new(config::parse(&text, Path::new("simulation.toml"), &|_| None).unwrap_or_else(|error| panic!("{error}")))
}

pub fn plan_with_store(shards: u32, url: &str) -> Arc<Plan> {
    parse(shards, &format!("{}[[sink]]\ntype = 'redis'\nurl = '{url}'\n", definitions().1))
}

/// Nothing connects to the addresses in it.
pub fn plan(shards: u32) -> Arc<Plan> {
    static PLANS: LazyLock<Vec<Arc<Plan>>> =
        LazyLock::new(|| (1..=MOST_SHARDS).map(|shards| plan_with_store(shards, "redis://localhost:1")).collect());
    Arc::clone(&PLANS[shards as usize - 1])
}

/// What the registry has under every id.
pub fn schema() -> Lookup {
    static USUAL: LazyLock<Lookup> = LazyLock::new(|| schema_for(&plan(1)));
    USUAL.clone()
}

/// Compiled for the fields that this plan reads.
pub fn schema_for(plan: &Arc<Plan>) -> Lookup {
    static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
        let texts =
            ["event_id", "event_type"].iter().chain(&FIELDS).map(|name| json!({"name": name, "type": "string"}));
        let fields: Vec<_> = texts.chain([json!({"name": "time", "type": "long"})]).collect();
        Schema::avro(&json!({"type": "record", "name": "Event", "fields": fields}).to_string(), &[]).unwrap()
    });
    Lookup::Ready(Arc::new(FieldMap::new(plan, 0).decoder(&SCHEMA).unwrap()))
}

pub fn encode(event: &Event, schema: u32) -> Vec<u8> {
    let mut bytes = freshet::decode::frame(schema);
    let fields = FIELDS.iter().map(|name| event.fields.get(*name).map_or("", String::as_str));
    for text in [event.id.as_str(), &event.kind].into_iter().chain(fields) {
        bytes.put_signed(text.len() as i64);
        bytes.extend(text.as_bytes());
    }
    bytes.put_signed(event.time);
    bytes
}

/// Mostly of the present, but also late, too late, or ahead of the clock.
pub fn random_event(random: &mut fastrand::Rng, number: usize, now: i64) -> Event {
    let kind = ["click", "click", "view", "order", "order"][random.usize(..5)];
    let age = match random.u8(..10) {
        0 => random.i64(0..40_000),
        1 | 2 => random.i64(0..10_000),
        3 => -random.i64(0..3_000),
        _ => 0,
    };
    // The judge knows an event in the journal by its time, so no two have the same milliseconds.
    let time = (now - age) / 1_000 * 1_000 + number as i64;
    let users = random.u8(1..=8);
    let (user, item) = (format!("u{}", random.u8(..users)), format!("i{}", random.u8(..2)));
    let price = random.u8(1..6);
    let fields =
        [("user", user.as_str()), ("item", &item), ("price", &price.to_string()), ("cost", &(price + 10).to_string())];
    Event::new(&format!("e{number}"), kind, time, &fields)
}
