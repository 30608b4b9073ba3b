//! Events that are read again after their sampling rate has changed.

use crate::oracle::Event;
use crate::rig::{NEVER_HOT, Rig, SECOND, START, config_of, event};

const FEATURES: &str = "
    { name = 'n', aggregate = 'count', events = 'view', windows = ['1h', 'session'] },
    { name = 'sum', aggregate = 'sum', value = 'price', events = 'view', where = 'price > 9', windows = '1h' },
    { name = 'mean', aggregate = 'mean', value = 'price', events = 'view', windows = '1h' },
    { name = 'spread', aggregate = 'stddev', value = 'price', events = 'view', windows = '1h' },
    { name = 'fading', aggregate = 'decayed', half_life = '10m', events = 'view', windows = '1h' },
    { name = 'median', aggregate = 'quantile', q = 0.5, value = 'price', events = 'view', windows = '1h' },";

/// Prices rise with time, so that a wrong weight for the earlier half shows in every aggregate.
fn views(count: i64) -> Vec<Event> {
    (0..count).map(|id| event(id, "view", START - (count - id) * 100 + 50, &[("price", &id.to_string())])).collect()
}

#[test]
fn events_sampled_at_another_rate_withhold_the_weighted_columns_only() {
    let exact = "{ name = 'all', aggregate = 'count', events = 'view', exact = true, windows = '1h' }";
    let get_config = |rate: f64| config_of(&format!("{FEATURES}{exact}"), &format!("sampling.view = {rate}"));
    for (hot_after, writer_rate) in [(0, 0.25), (0, 0.8), (NEVER_HOT, 0.25), (NEVER_HOT, 0.8)] {
        let mut rig = Rig::new(&get_config(0.5), hot_after, START);
        rig.ingest_with(&get_config(writer_rate));
        rig.send(&views(200));
        for _ in 0..2 {
            rig.settle_at(rig.now);
            assert_eq!(rig.rows(0)["ann"], [("all_1h".into(), "200".into())].into());
            rig.restart(SECOND);
        }
    }
}

#[test]
fn a_copy_stamped_under_another_step_of_a_schedule_changes_no_weight() {
    let schedule = "sampling.view = [{ rate = 0.25 }, { from = '2027-01-15T08:00:00Z', rate = 1 }]";
    for hot_after in [0, NEVER_HOT] {
        let (mut rig, events) = (Rig::new(&config_of(FEATURES, schedule), hot_after, START), views(100));
        rig.send(&events);
        rig.settle_at(START);
        let before = rig.rows(0);
        let copies: Vec<_> = events.iter().map(|event| Event { time: START, ..event.clone() }).collect();
        rig.send(copies.iter().chain(&events).chain(&copies));
        rig.settle_at(START);
        assert_eq!(rig.rows(0), before);
    }
}
