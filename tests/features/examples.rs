//! The configs in `config/`, and the cookbook.

use freshet::state::HOT_AFTER;
use freshet::state::size::{KEY_BYTES, event_bytes};

use crate::oracle::Event;
use crate::rig::{HOUR, MINUTE, Rig, START, parse};

const SHOP: &str = include_str!("../../config/shop.toml");

fn play(config: &str, events: &[Event]) -> Rig {
    let mut rig = Rig::new(config, HOT_AFTER, START);
    rig.send(events);
    rig.settle_at(START);
    rig
}

fn assert_row(rig: &Rig, view: usize, key: &str, expected: &[(&str, &str)]) {
    let row = &rig.store[view][key].cells;
    for (name, value) in expected {
        assert_eq!(row.get(*name).map(String::as_str), Some(*value), "{name} in {row:?}");
    }
}

#[test]
fn the_feed() {
    let event = |id, kind, ago: i64, topic, watch_ms| {
        let fields =
            [("user_id", "u"), ("post_id", id), ("author_id", "eve"), ("topic", topic), ("watch_ms", watch_ms)];
        Event::new(id, kind, START - ago, &fields)
    };
    // It is 09:00 in Berlin.
    let events = [
        event("yesterday", "play", 24 * HOUR, "cats", "600000"),
        event("at dawn", "play", 2 * HOUR, "news", "58000"),
        event("liked", "like", 50 * MINUTE, "cats", ""),
        event("skipped", "play", 25 * MINUTE, "news", "2000"),
        event("watched", "play", 0, "cats", "120000"),
        event("shown", "impression", 0, "cats", ""),
    ];
    let expected = [
        ("plays_session", "2"),
        ("plays_24h", "4"),
        ("likes_session", "1"),
        ("skip_rate_session", "0.5"),
        ("watch_minutes_today", "3"),
        ("median_watch_ms_24h", "58000"),
        ("interest_7d", r#"{"cats":4.5,"news":2}"#),
        ("favourite_authors_7d", r#"["eve"]"#),
        ("seen_1h", r#"["shown"]"#),
    ];
    assert_row(&play(include_str!("../../config/feed.toml"), &events), 0, "u", &expected);
}

#[test]
fn item_popularity() {
    let event = |id: usize, kind, item, price| {
        let user = format!("u{}", id % 200);
        let fields = [("user_id", &*user), ("item_id", item), ("page_id", "home"), ("price", price)];
        Event::new(&id.to_string(), kind, START, &fields)
    };
    let mut events: Vec<_> = (0..2_376).map(|id| event(id, "item_click", "hat", "")).collect();
    events.extend([event(1, "order", "hat", "9.5"), event(2, "order", "hat", "12"), event(3, "order", "cap", "3")]);
    let rig = play(include_str!("../../config/popularity.toml"), &events);
    let expected = [("clicks_1h", "2376"), ("clickers_24h", "200"), ("lowest_price_7d", "9.5"), ("trend_1h", "23.77")];
    assert_row(&rig, 0, "hat", &expected);
    assert_row(&rig, 1, "home", &[("best_sellers_24h", r#"["hat","cap"]"#)]);
}

#[test]
fn the_shop_takes_about_the_memory_that_check_says() {
    let event = |id: usize| {
        let (user, item) = (format!("{:016}", id % 5_120), format!("{id:016}"));
        Event::new(
            &format!("00000000-0000-4000-8000-{id:012x}"),
            "item_click",
            START,
            &[("user_id", &user), ("item_id", &item), ("dwell_ms", "1.5")],
        )
    };
    let rig = play(SHOP, &(0..51_200).map(event).collect::<Vec<_>>());
    assert_row(&rig, 0, &"0".repeat(16), &[("clicks_5m", "10"), ("dwell_1h", "1.5"), ("ctr_1h", "0.55")]);
    let view = &rig.plan.views[0];
    let said = 5_120 * (KEY_BYTES + 10 * event_bytes(&view.kinds[view.kind_of(b"item_click").unwrap()]));
    let taken = rig.shard.size().bytes();
    assert!(taken.abs_diff(said) < said / 4, "it takes {taken} bytes, and {said} were foretold");
}

#[test]
fn the_cookbook_fits_the_shop() {
    let (_, cookbook) = include_str!("../../docs/features.md").split_once("## Cookbook").unwrap();
    let recipes = cookbook.split("```toml").nth(1).unwrap().split("```").next().unwrap();
    let plan = parse(&format!("{SHOP}\n[[view]]\nname = 'recipes'\nkey = 'user_id'\n{recipes}")).unwrap();
    assert!(plan.views[1].width() >= recipes.matches("name =").count());
}
