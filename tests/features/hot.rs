//! A key that gets events from everyone.

use freshet::state::HOT_AFTER;

use crate::rig::{Rig, SECOND, START, config_of, event};

#[test]
fn a_hot_keys_row_is_written_a_few_times_a_second_whatever_its_traffic() {
    for per_batch in [1, 50] {
        let mut rig = Rig::new(&config_of("{ name = 'n', aggregate = 'count', windows = '1h' }", ""), HOT_AFTER, START);
        let mut ids = 0..;
        let mut send = |rig: &mut Rig, count| {
            let events: Vec<_> = ids.by_ref().take(count).map(|id| event(id, "click", rig.now, &[])).collect();
            rig.send(&events);
        };
        send(&mut rig, 1_000);
        for _ in 0..1_000 {
            send(&mut rig, per_batch);
            rig.pass(10);
        }
        assert!((10..=55).contains(&rig.writes), "{} writes in 10 s", rig.writes);
        rig.pass(SECOND / 2);
        assert_eq!(rig.cell("n_1h").unwrap(), (1_000 + 1_000 * per_batch).to_string());
    }
}

#[test]
fn a_hot_keys_buckets_do_not_grow_with_its_traffic() {
    let aggregates =
        ["'sum'", "'recent', k = 9", "'distinct'", "'top', k = 3", "'quantile', q = 0.5", "'max', by = 'price'"];
    let table = |(index, keys)| {
        format!("{{ name = 'f{index}', aggregate = {keys}, value = 'price', windows = ['1h', 'session'] }},")
    };
    let features: String = aggregates.into_iter().enumerate().map(table).collect();
    let mut rig = Rig::new(&config_of(&features, ""), HOT_AFTER, START);
    let [few, many] = [0..10_000, 10_000..100_000].map(|ids| {
        let events: Vec<_> = ids.map(|id| event(id, "order", START, &[("price", &id.to_string())])).collect();
        rig.send(&events);
        rig.settle_at(START);
        rig.shard.size().window_bytes
    });
    assert!(many < few * 5 / 4, "{few} bytes became {many} with ten times the events");
}
