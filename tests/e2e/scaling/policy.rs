use freshet::lag::{Cause, Trend};

use super::model::{Model, rules};

/// 24 partitions, and workers that read 1,000 records a second. It has run at 400 for a minute.
fn pool(lines: &str) -> Model {
    let mut model = Model::new(lines, 24, 1_000.0);
    model.follow(60, 400.0);
    model
}

#[test]
fn any_spike_is_met_in_two_steps_and_left_in_two() {
    for (rate, offset) in (2..=20).flat_map(|times| [0, 4, 9].map(|offset| (400.0 * f64::from(times), offset))) {
        let mut model = pool("");
        assert_eq!(model.follow(offset + 1, 400.0).sizes(), [1]);
        let rising = model.follow(300, rate);
        assert!(rising.sizes().is_sorted() && rising.sizes().len() <= 3, "{rate}: {:?}", rising.sizes());
        let lasting = model.follow(1_500, rate);
        assert!(
            lasting.peak_lag() < 5.0 || lasting.during(600.0..1e9).peak_lag() < 5.0,
            "{rate}: {}",
            lasting.summary()
        );
        assert!(
            lasting.sizes().iter().rev().is_sorted() && lasting.sizes().len() <= 3,
            "{rate}: {:?}",
            lasting.sizes()
        );
        let busy = rate / 1_000.0 / f64::from(*lasting.sizes().last().unwrap());
        assert!((0.4..0.8).contains(&busy), "{rate}: {:?}", lasting.sizes());
        let falling = model.follow(700, 400.0).sizes();
        assert!(falling.len() <= 3 && falling.last() == Some(&1), "{rate}: {falling:?}");
    }
}

#[test]
fn traffic_that_hovers_at_a_size_does_not_move_the_pool() {
    for rate in (600..6_000).step_by(170).map(f64::from) {
        let mut model = pool("");
        model.follow(1_500, rate);
        let from = model.second.into();
        (0..12).for_each(|round| drop(model.follow(150, rate * [0.97, 1.03][round % 2])));
        let sizes = model.run.during(from..1e9).sizes();
        assert!(sizes.len() <= 2, "{rate}: {sizes:?}");
    }
}

#[test]
fn a_failing_registry_adds_no_worker_until_it_is_back() {
    let mut model = pool("");
    model.is_registry_down = true;
    assert_eq!(model.follow(1_800, 400.0).sizes(), [1]);
    let ingest = &model.picture().stages[0];
    assert_eq!((ingest.cause, ingest.trend), (Cause::RegistryFailing, Trend::Stalled));
    assert!(ingest.partitions.iter().all(|lag| lag.stalled_seconds > 1_790.0));

    model.is_registry_down = false;
    model.follow(90, 400.0);
    let ingest = &model.picture().stages[0];
    assert_eq!((ingest.cause, ingest.trend), (Cause::CatchingUp, Trend::Recovering));
    let promised = ingest.catch_up_seconds.unwrap() as u32;
    assert!(promised < 120, "{promised}");
    assert!(model.follow(promised * 3 / 4, 400.0).0.last().unwrap().lag > 5.0);
    model.follow(promised, 400.0);
    assert_eq!(model.picture().stages[0].cause, Cause::Healthy);
}

#[test]
fn open_transaction_adds_no_worker_until_it_ends() {
    let mut model = pool("");
    (model.open_transactions, model.weights[5]) = (5..6, 500.0);
    assert_eq!(model.follow(600, 8_000.0).sizes(), [1]);
    let ingest = &model.picture().stages[0];
    assert_eq!((ingest.cause, ingest.trend), (Cause::OpenTransaction, Trend::Stalled));
    assert!(ingest.diagnosis.contains("(events[5])"), "{}", ingest.diagnosis);
    assert!(ingest.records > 4_000_000 && ingest.seconds > 590.0, "{ingest:?}");
    assert!(ingest.partitions[5].stalled_seconds > 590.0, "{ingest:?}");

    (model.open_transactions, model.weights[5]) = (0..0, 1.0);
    assert_eq!(model.follow(120, 400.0).sizes(), [1, 2]);
}

#[test]
fn spike_is_sized_by_readable_partitions_only() {
    let (mut blocked_model, mut reference_model) = (pool(""), pool(""));
    blocked_model.open_transactions = 0..12;
    reference_model.weights[..12].fill(0.0);
    let expected_sizes = reference_model.follow(300, 3_000.0).sizes();
    assert!(expected_sizes.last() > Some(&3), "{expected_sizes:?}");
    assert_eq!(blocked_model.follow(300, 6_000.0).sizes().last(), expected_sizes.last());
}

#[test]
fn short_transactions_change_neither_diagnosis_nor_pool_size() {
    for duration_seconds in 2..=9 {
        let mut model = pool("");
        let mut max_lag_records = 0;
        for second in 1..600 {
            model.open_transactions = if second % duration_seconds == 0 { 0..0 } else { 0..24 };
            assert_eq!(model.follow(1, 200.0).sizes(), [1]);
            let ingest = &model.picture().stages[0];
            assert_eq!(ingest.cause, Cause::Healthy, "{duration_seconds} s transactions, at second {second}");
            max_lag_records = max_lag_records.max(ingest.records);
        }
        assert!(max_lag_records >= 150 * (duration_seconds - 1), "{duration_seconds} s: {max_lag_records}");
    }
}

#[test]
fn a_hot_partition_is_named_and_costs_one_worker() {
    let mut model = pool("");
    model.weights[5] = 200.0;
    let sizes = model.follow(3_600, 3_000.0).sizes();
    assert!(sizes.iter().all(|size| *size <= 3), "{sizes:?}");
    let ingest = &model.picture().stages[0];
    assert_eq!((ingest.cause, ingest.trend), (Cause::HotPartition, Trend::FallingBehind));
    assert!(ingest.diagnosis.contains("(events[5])"), "{}", ingest.diagnosis);
}

#[test]
fn two_heavy_partitions_on_one_worker_are_split_up() {
    let mut model = pool("");
    // Among 2, 3 or 4 workers, one gets both.
    (model.weights[0], model.weights[12]) = (100.0, 100.0);
    assert_eq!(model.follow(200, 1_400.0).sizes().last(), Some(&5));
    assert!(model.follow(3_600, 1_400.0).peak_lag() < 60.0, "{}", model.run.summary());
}

#[test]
fn partitions_and_the_maximum_cap_the_pool() {
    let mut model = pool("");
    assert_eq!(model.follow(900, 100_000.0).sizes().last(), Some(&24));
    assert_eq!(model.picture().stages[0].cause, Cause::TooFewPartitions);

    let mut model = pool("max_replicas = 3");
    assert_eq!(model.follow(900, 4_000.0).sizes(), [1, 3]);
    assert_eq!(model.picture().stages[0].cause, Cause::TooFewWorkers);
    assert!(model.picture().answer.reason.contains("max_replicas"));
}

#[test]
fn the_pool_holds_while_shards_are_restored() {
    let mut model = pool("");
    model.restore_seconds = 900;
    let size = *model.follow(100, 4_000.0).sizes().last().unwrap();
    assert_eq!(model.follow(300, 20_000.0).sizes(), [size]);
    assert_eq!(model.follow(400, 10.0).sizes(), [size]);
    assert_eq!(model.picture().stages[1].cause, Cause::Restoring);
}

#[test]
fn the_lag_of_a_restore_after_shrinking_does_not_grow_the_pool_again() {
    for restore_seconds in 59..63 {
        let mut model = pool("");
        model.restore_seconds = restore_seconds;
        model.follow(1_200, 7_000.0);
        let sizes = model.follow(3_600, 4_000.0).sizes();
        assert_eq!(sizes[1..], [6], "{restore_seconds}");
    }
}

#[test]
fn state_sets_a_floor_that_idle_workers_do_not_go_below() {
    let mut model = pool("");
    model.state = 2.9;
    // Three would hold it, but for the one that gets six of the sixteen shards.
    assert_eq!(model.follow(3_600, 10.0).sizes(), [1, 4]);
    assert!(model.picture().answer.reason.contains("memory"));
    assert_eq!(model.picture().stages.each_ref().map(|stage| stage.answer.desired_replicas), [1, 4]);
    model.state = 0.5;
    assert_eq!(model.follow(600, 10.0).sizes(), [4, 1]);
}

#[test]
fn a_scheduled_floor_meets_a_sale_with_no_lag() {
    let mut model =
        pool("[[scaling.floor]]\nfrom = 2027-03-01T00:10:00Z\nuntil = '2027-03-01T08:30:00+08:00'\nreplicas = 8");
    assert_eq!(model.follow(530, 400.0).sizes(), [1]);
    assert_eq!(model.follow(310, 400.0).sizes(), [1, 8]);
    assert!(model.picture().answer.reason.contains("until 2027-03-01T00:30:00Z"));
    assert_eq!(model.follow(600, 4_000.0).peak_lag(), 0.0);
    assert_eq!(model.follow(290, 400.0).sizes(), [8]);
    assert_eq!(model.follow(400, 400.0).sizes(), [8, 1]);
}

#[test]
fn a_monitor_that_keeps_restarting_gives_the_same_answers() {
    let [mut lasting, mut restarting] = [pool(""), pool("")];
    for (rate, minutes) in [(4_000.0, 15), (400.0, 8)] {
        for _ in 0..minutes {
            restarting.restart_monitor();
            for _ in 0..4 {
                let [expected, found] = [&mut lasting, &mut restarting].map(|model| model.follow(15, rate).sizes());
                // One that starts in the first seconds of a spike sees it a few seconds later.
                assert!(expected == found || rate > 400.0, "at {}: {found:?}, not {expected:?}", lasting.second);
            }
        }
    }
    assert_eq!(restarting.run.sizes().len(), lasting.run.sizes().len());
    assert_eq!(restarting.run.sizes().last(), Some(&1));
}

#[test]
fn a_wrong_scaling_table_is_refused_with_its_place() {
    let floor = "[[scaling.floor]]\nfrom = 2027-03-01T00:00:00Z";
    let cases = [
        ("min_replicas = 5\nmax_replicas = 2".to_owned(), "above `max_replicas`"),
        ("max_replicas = 2\n[scaling.compute]\nmin_replicas = 3".into(), "above `max_replicas`"),
        ("min_replicas = 0".into(), "from 1 to"),
        ("catchup = '1m'".into(), "did you mean `catch_up`"),
        ("catch_up = '0s'".into(), "from 10s"),
        ("target_busy = 70".into(), "from 0.1 to 0.9"),
        (format!("{floor}\nuntil = 2027-02-01T00:00:00Z\nreplicas = 3"), "later than `from`"),
        (format!("{floor}\nuntil = 2027-04-01T00:00:00\nreplicas = 3"), "with its zone"),
        (format!("max_replicas = 2\n{floor}\nuntil = 2027-04-01T00:00:00Z\nreplicas = 3"), "`max_replicas` (2)"),
    ];
    for (lines, expected) in cases {
        let error = rules(&lines).unwrap_err();
        assert!(error.starts_with("shop.toml:") && error.contains(expected), "{lines}: {error}");
    }
}
