//! The manual's rules, on cases small enough to work out by hand.

use crate::rig::{HOUR, MINUTE, NEVER_HOT, Rig, SECOND, START, config_of, event};

/// The same view with its keys in logs, and in buckets.
pub fn rigs(features: &str, more: &str, now: i64) -> [Rig; 2] {
    [NEVER_HOT, 0].map(|hot_after| Rig::new(&config_of(features, more), hot_after, now))
}

#[test]
fn an_idle_key_falls_to_zero_and_then_loses_its_row() {
    for mut rig in rigs("{ name = 'n', aggregate = 'count', windows = ['5m', '1h'] }", "", START) {
        rig.send(&[event(1, "click", START, &[])]);
        rig.settle_at(START + 5 * MINUTE + 30 * SECOND - 1);
        assert_eq!((rig.cell("n_5m"), rig.cell("n_1h")), (Some("1"), Some("1")));
        rig.settle_at(START + 5 * MINUTE + 34 * SECOND);
        assert_eq!((rig.cell("n_5m"), rig.cell("n_1h")), (Some("0"), Some("1")));
        rig.settle_at(START + HOUR + 5 * MINUTE + 31 * SECOND);
        assert!(rig.store[0].is_empty());
    }
}

#[test]
fn the_horizon_runs_from_the_latest_copy_counted_or_not() {
    let count = "{ name = 'n', aggregate = 'count', windows = '1h' }";
    for mut rig in rigs(count, "dedup.horizon = '1m'", START + 10 * MINUTE) {
        for (after, expected) in [(0, "1"), (MINUTE, "1"), (2 * MINUTE, "1"), (0, "1"), (3 * MINUTE + 1, "2")] {
            rig.send(&[event("same", "click", START + after, &[])]);
            rig.settle_at(rig.now);
            assert_eq!(rig.cell("n_1h"), Some(expected));
        }
        rig.send(&[event("same", "order", START, &[])]);
        rig.settle_at(rig.now);
        assert_eq!((rig.cell("n_1h"), rig.counts[0].duplicates), (Some("3"), 3));
    }
}

#[test]
fn a_late_event_joins_two_sessions_and_silence_ends_them() {
    let features = "{ name = 'carts', aggregate = 'count', events = 'cart', windows = 'session' },
                    { name = 'entry', aggregate = 'first', value = 'page', events = 'click', windows = 'session' }";
    for mut rig in rigs(features, "", START) {
        let click = |page, ago| event(page, "click", START - ago, &[("page", page)]);
        rig.send(&[click("home", 70 * MINUTE), event(1, "cart", START - HOUR, &[]), click("search", 0)]);
        rig.send(&[event(2, "unread", START - 30 * MINUTE, &[]), click("too early", 30 * MINUTE + 1)]);
        rig.settle_at(START);
        assert_eq!((rig.cell("carts_session"), rig.cell("entry_session")), (Some("0"), Some("search")));
        rig.send(&[click("late", 30 * MINUTE)]);
        rig.settle_at(START + 30 * MINUTE + 999);
        assert_eq!((rig.cell("carts_session"), rig.cell("entry_session")), (Some("1"), Some("home")));
        rig.restart(1);
        rig.settle_at(rig.now);
        assert!(rig.store[0].is_empty());
    }
}

#[test]
fn a_session_that_never_ends_reaches_back_no_further_than_its_longest() {
    for mut rig in rigs("{ name = 'n', aggregate = 'count', windows = 'session' }", "", START) {
        for step in 0..=100 {
            rig.settle_at(START + step * 30 * MINUTE);
            rig.send(&[event(step, "click", rig.now, &[])]);
        }
        rig.settle_at(rig.now);
        assert_eq!(rig.cell("n_session"), Some("49"));
    }
}

#[test]
fn today_runs_from_midnight_to_midnight_when_the_clocks_change() {
    let days = [
        ("Europe/Berlin", "2027-03-27T23:00:00Z", 23 * HOUR),
        ("Europe/Berlin", "2027-10-30T22:00:00Z", 25 * HOUR),
        ("Australia/Lord_Howe", "2027-04-03T13:00:00Z", 24 * HOUR + 30 * MINUTE),
        ("Asia/Kathmandu", "2027-06-01T18:15:00Z", 24 * HOUR),
        // Here the clocks skip midnight, and then show it twice.
        ("America/Havana", "2024-03-10T05:00:00Z", 23 * HOUR),
        ("America/Havana", "2024-11-03T04:00:00Z", 25 * HOUR),
    ];
    for (zone, midnight, length) in days {
        let midnight = midnight.parse::<jiff::Timestamp>().unwrap().as_millisecond();
        let feature = format!("{{ name = 'n', aggregate = 'count', windows = 'today', timezone = '{zone}' }}");
        for mut rig in rigs(&feature, "dedup.horizon = '1s'", midnight) {
            rig.send(&[event(1, "click", midnight - 1, &[]), event(2, "click", midnight, &[])]);
            rig.settle_at(midnight + length - 2);
            rig.restart(1);
            rig.send(&[event(3, "click", rig.now, &[])]);
            rig.settle_at(rig.now);
            assert_eq!(rig.cell("n_today"), Some("2"), "{zone}");
            rig.settle_at(midnight + length + 31 * SECOND);
            assert!(rig.store[0].is_empty(), "{zone}");
        }
    }
}

#[test]
fn a_decayed_value_goes_on_halving_under_a_new_owner() {
    for mut rig in rigs("{ name = 'n', aggregate = 'decayed', half_life = '1h', windows = '24h' }", "", START) {
        rig.send(&[event(1, "click", START, &[])]);
        rig.settle_at(START + HOUR + 7 * MINUTE);
        assert_eq!(rig.cell("n_24h"), Some("0.5"));
        rig.restart(HOUR);
        rig.settle_at(rig.now);
        assert_eq!(rig.cell("n_24h"), Some("0.25"));
    }
}

#[test]
fn a_small_spread_of_large_values_is_not_lost() {
    for mut rig in rigs("{ name = 'n', aggregate = 'stddev', value = 'time', windows = '1h' }", "", START) {
        rig.send(&[event(1, "click", START - 1, &[]), event(2, "click", START + 2, &[])]);
        rig.settle_at(START);
        assert_eq!(rig.cell("n_1h"), Some("1.5"));
    }
}
