use std::thread;

use rdkafka::producer::BaseRecord;
use serde_json::json;

use super::with_every_sink;
use crate::{
    sinks::feast,
    support::{
        kafka::Kafka,
        pipeline::Pipeline,
        store::Store,
        traffic::{click, clicks},
        worker::freshet,
    },
};

#[test]
fn right_rows_pass_while_traffic_runs() {
    let mut pipeline = with_every_sink(Pipeline::new());
    pipeline.config["view"][0]["feature"][1]["windows"].as_array_mut().unwrap().push(json!("10s"));
    let _worker = pipeline.start().ready();
    pipeline.send_traffic(5_000);
    pipeline.expect_progress();
    let config = toml::to_string(&pipeline.config).unwrap();
    let verifying = thread::spawn(move || {
        [&["verify"][..], &["verify", "--sample", "40"]].map(|words| freshet(words, Some(&config)).succeeded())
    });
    while !verifying.is_finished() {
        pipeline.keep_sending(1);
    }
    let [all, sample] = verifying.join().unwrap();
    let compared =
        |said: &str| Vec::from_iter(said.lines().map(|line| line.rsplit(' ').nth(4).unwrap().parse::<u32>().unwrap()));
    assert!(matches!(compared(&all)[..], [300..600, 300..600, 300..600]), "{all}");
    assert!(matches!(compared(&sample)[..], [30..60, 30..60, 30..60]), "{sample}");
}

#[test]
fn changed_stale_missing_and_surplus_rows_are_named_in_every_sink() {
    let mut pipeline = with_every_sink(Pipeline::new().counting_clicks(&["24h"]));
    pipeline.command(&["verify"]).refused(&["there is no journal"]);
    let worker = pipeline.start().ready();
    pipeline.send(["ann", "bob", "cyd", "dan", "eve"].map(click));
    pipeline.expect_progress();
    let key = |pipeline: &Pipeline, user| pipeline.key(user);
    pipeline.store.master().run(&["COPY", &key(&pipeline, "bob"), "saved"]);
    pipeline.send([click("bob")]);
    pipeline.expect_progress();
    worker.stop();
    pipeline.command(&["verify"]).succeeded();

    let (redis, [ann, bob, cyd, dan, zoe]) =
        (pipeline.store.master(), ["ann", "bob", "cyd", "dan", "zoe"].map(|user| key(&pipeline, user)));
    redis.run(&["HSET", &ann, "clicks_24h", "7"]);
    redis.run(&["RENAME", "saved", &bob]);
    redis.run(&["RENAME", &cyd, &zoe]);
    redis.run(&["HSET", &dan, "likes_1h", "1"]);
    let in_feast = feast::hashes(&pipeline).unwrap().into_keys().next_back().unwrap();
    redis::cmd("DEL").arg(in_feast).exec(&mut redis.connect().unwrap()).unwrap();
    let (topic, shard) = (pipeline.own("features.user"), freshet::journal::shard_of(b"dan", 3));
    pipeline.send_raw(BaseRecord::to(&topic).partition(shard as i32).key(b"dan"));

    let ended = pipeline.command(&["verify"]);
    let found: Vec<_> = ended.stdout.lines().filter_map(|line| line.strip_prefix("  ")).collect();
    let wanted = [
        r#"changed  user "ann": clicks_24h is 7, not 1"#,
        r#"stale    user "bob": clicks_24h is 1, not 2"#,
        r#"missing  user "cyd": the journal gives it a row"#,
        r#"changed  user "dan": likes_1h is no feature of the view"#,
        r#"surplus  user "zoe": the journal gives it no row"#,
        r#"missing  user "eve": the journal gives it a row"#,
        r#"missing  user "dan": the journal gives it a row"#,
    ];
    assert_eq!((ended.code, found), (Some(1), wanted.into()), "{}", ended.stderr);

    redis.run(&["FLUSHALL"]);
    pipeline.command(&["verify", "--sample", "2"]).refused(&["missing"]);
}

#[test]
fn it_reads_every_node_of_a_cluster() {
    let mut pipeline = Pipeline::on(Kafka::shared(), Store::cluster()).counting_clicks(&["24h"]);
    let worker = pipeline.start();
    pipeline.send(clicks(200));
    pipeline.expect_progress();
    worker.stop();
    assert!(pipeline.command(&["verify"]).succeeded().contains("200 rows compared, 0 wrong"));
}
