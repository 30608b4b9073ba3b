//! `freshet check`.

use serde_json::json;

use crate::support::{
    jobs::SHOP,
    pipeline::Pipeline,
    process::Port,
    traffic::{click, order},
    worker::{Ended, freshet},
};

/// Checks `config/shop.toml` with one change. Nothing listens at its addresses.
fn check_offline(from: &str, to: &str) -> Ended {
    let nowhere = Port::reserve();
    let mut config = SHOP.replacen(from, to, 1);
    for usual in ["localhost:9092", "localhost:8081", "localhost:6379"] {
        config = config.replace(usual, &nowhere.address());
    }
    freshet(&["check", "--offline"], Some(&config))
}

#[test]
fn the_example_passes_offline_with_each_column_explained() {
    let printed = check_offline("", "").succeeded();
    let line = |column: &str| printed.lines().find(|line| line.trim_start().starts_with(column)).unwrap();
    for (column, words) in [
        ("exposures_24h", ["integer", "24h to 25h", "±30% at 100 events"]),
        ("spend_7d", ["number", "7d to 7d 6h", "none"]),
        ("recent_items_24h", ["list of text", "24h to 25h", "KiB"]),
        ("ctr_1h", ["number", "formula", "follows exposures_1h"]),
    ] {
        assert!(words.iter().all(|word| line(column).contains(word)), "{printed}");
    }
}

#[test]
fn a_mistake_is_refused_by_line_and_name_with_the_nearest_right_one() {
    let mistakes: [(&str, &str, &[&str]); 8] = [
        ("max_poll_records", "max_pol_records", &["max_pol_records", "max_poll_records"]),
        ("item_exposure = 0.1", "item_exposure = 10", &["item_exposure"]),
        (r#"key = "user_id""#, r#"key = "userid""#, &["userid", "user_id"]),
        (r#""5m""#, r#""5 parsecs""#, &["parsecs"]),
        (r#""5m""#, r#""5s""#, &["5s", "10s"]),
        (r#"value = "price""#, r#"value = "prise""#, &["prise", "price"]),
        ("(clicks + 1)", "(klicks + 1)", &["klicks", "clicks"]),
        ("redis://localhost:6379", "${NO_SUCH_VARIABLE}", &["NO_SUCH_VARIABLE"]),
    ];
    for (from, to, names) in mistakes {
        let line = SHOP.lines().position(|line| line.contains(from)).unwrap() + 1;
        let ended = check_offline(from, to);
        let mut numbers = ended.stderr.split(|c: char| !c.is_ascii_alphanumeric());
        assert!(numbers.any(|word| word == line.to_string()), "it should name line {line}: {}", ended.stderr);
        ended.refused(names);
    }
}

#[test]
fn an_aggregate_that_weights_cannot_correct_is_refused_over_a_sampled_type() {
    check_offline("k = 5\nevents = [\"item_click\"]", "k = 5\nevents = [\"item_exposure\"]").refused(&["recent_items"]);
}

#[test]
fn a_sound_cluster_passes_before_and_after_the_first_start() {
    let mut pipeline = Pipeline::new();
    pipeline.send_traffic(200);
    pipeline.command(&["check"]).succeeded();
    assert_eq!(pipeline.kafka.partitions(&pipeline.own("journal")), 0, "a check should change nothing");
    let _worker = pipeline.start();
    pipeline.expect_rows();
    pipeline.command(&["check"]).succeeded();
}

#[test]
fn a_missing_source_topic_is_named() {
    let mut pipeline = Pipeline::new();
    let missing = pipeline.topic("clik");
    pipeline.config["source"][0]["topics"][1] = json!(missing);
    pipeline.command(&["check"]).refused(&[&missing]);
    pipeline.command(&["run"]).refused(&[&missing]);
}

#[test]
fn a_store_that_wants_a_password_says_so() {
    let pipeline = Pipeline::new();
    pipeline.store.master().run(&["CONFIG", "SET", "requirepass", "secret"]);
    pipeline.command(&["check"]).refused(&["wants a password", "`password`"]);
}

#[test]
fn a_store_that_is_down_is_named_without_its_password() {
    let (mut pipeline, nowhere) = (Pipeline::new(), Port::reserve());
    pipeline.config["sink"][0]["url"] = json!(format!("redis://:hunter2@{}", nowhere.address()));
    let ended = pipeline.command(&["check"]);
    assert!(!ended.stdout.contains("hunter2") && !ended.stderr.contains("hunter2"), "{}{}", ended.stdout, ended.stderr);
    ended.refused(&[&nowhere.address()]);
}

#[test]
fn an_event_type_that_never_comes_is_named_with_the_nearest() {
    let mut pipeline = Pipeline::new();
    pipeline.send([click("u"), order("u", "5")]);
    let features = pipeline.config["view"][0]["feature"].as_array_mut().unwrap();
    features.iter_mut().filter(|it| it["events"] == json!(["order"])).for_each(|it| it["events"] = json!(["ordr"]));
    let printed = pipeline.command(&["check"]).succeeded();
    assert!(printed.contains("event type ordr: no latest event has it; did you mean `order`?"), "{printed}");
}
