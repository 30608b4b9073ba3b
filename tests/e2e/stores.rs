//! Whatever happens to Redis, it heals, and never holds part of a row.

use anyhow::ensure;

use crate::support::{
    eventually,
    kafka::Kafka,
    now,
    pipeline::Pipeline,
    store::Store,
    traffic::{click, clicks, event},
    worker::Worker,
};

/// A running pipeline whose rows are right.
fn filled(store: Store) -> (Pipeline, Worker) {
    let mut pipeline = Pipeline::on(Kafka::shared(), store);
    let worker = pipeline.start();
    pipeline.send_traffic(3_000);
    pipeline.expect_rows();
    (pipeline, worker)
}

/// Without new events to prompt it.
fn expect_healed(pipeline: &Pipeline) {
    pipeline.expect_rows();
    eventually(|| {
        ensure!(!pipeline.hash("user").is_empty(), "no empty row");
        pipeline.progress()
    });
}

fn send_and_see_only_whole_rows(pipeline: &mut Pipeline) {
    for _ in 0..4 {
        pipeline.keep_sending(1);
        pipeline.assert_whole_rows();
    }
}

fn heals_after_a_flush_and_a_restart(store: Store) {
    let (mut pipeline, worker) = filled(store);
    pipeline.store.master().run(&["FLUSHALL"]);
    expect_healed(&pipeline);

    pipeline.store.nodes[0].kill();
    pipeline.keep_sending(3);
    worker.assert_healthy();
    pipeline.store.nodes[0].launch(&[]);
    expect_healed(&pipeline);

    pipeline.store.master().run(&["SCRIPT", "FLUSH"]);
    pipeline.send_traffic(500);
    pipeline.expect_rows();
}

#[test]
fn redis_heals_after_a_flush_and_a_restart() {
    heals_after_a_flush_and_a_restart(Store::standalone());
}

#[test]
fn valkey_heals_after_a_flush_and_a_restart() {
    let store = Store::valkey();
    assert_eq!(store.master().info("server_name"), "valkey");
    heals_after_a_flush_and_a_restart(store);
}

#[test]
fn a_deleted_row_comes_back_whole() {
    let (mut pipeline, _worker) = filled(Store::standalone());
    let key = pipeline.key("u_1");
    for _ in 0..5 {
        pipeline.store.master().run(&["DEL", &key]);
        pipeline.send([event("add_to_cart", "u_1", now())]);
        eventually(|| {
            pipeline.assert_whole_rows();
            pipeline.check_rows()
        });
        assert!(pipeline.store.master().ask::<i64>(&["TTL", &key]).unwrap() > 0);
    }
}

#[test]
fn evicted_rows_come_back_once_there_is_room() {
    let (mut pipeline, _worker) = filled(Store::standalone());
    pipeline.send(clicks(3_000));
    pipeline.expect_rows();
    let redis = pipeline.store.master();
    let too_little = redis.info("used_memory").parse::<u64>().unwrap() - 800_000;
    redis.run(&["CONFIG", "SET", "maxmemory-policy", "allkeys-random", "maxmemory", &too_little.to_string()]);
    send_and_see_only_whole_rows(&mut pipeline);
    pipeline.store.master().expect_info("evicted_keys", |count| count != "0");
    pipeline.store.master().run(&["CONFIG", "SET", "maxmemory", "0"]);
    expect_healed(&pipeline);
}

#[test]
fn a_full_store_that_refuses_writes_catches_up_once_there_is_room() {
    let (mut pipeline, worker) = filled(Store::standalone());
    pipeline.store.master().run(&["CONFIG", "SET", "maxmemory-policy", "noeviction", "maxmemory", "1"]);
    pipeline.send(clicks(100));
    send_and_see_only_whole_rows(&mut pipeline);
    pipeline.store.master().expect_info("errorstat_OOM", |errors| !errors.is_empty());
    pipeline.expect_committed();
    worker.assert_healthy();
    pipeline.command(&["check"]).refused(&["maxmemory"]);
    pipeline.store.master().run(&["CONFIG", "SET", "maxmemory", "0"]);
    expect_healed(&pipeline);
}

/// The master dies with rows that its replica never got. No event comes afterwards.
fn fail_over_to_a_stale_replica(pipeline: &mut Pipeline) -> usize {
    let master = pipeline.store.holder(&pipeline.key("u_1"));
    let replica = pipeline.store.replica_of(master);
    replica.expect_info("db0", |keys| !keys.is_empty());
    pipeline.store.cut_off_replica(master);
    pipeline.send([click("u_1")]);
    pipeline.send_traffic(2_000);
    pipeline.expect_progress();
    pipeline.expect_rows();
    pipeline.store.nodes[master].kill();
    pipeline.store.promote_replica(master);
    expect_healed(pipeline);
    master
}

#[test]
fn sentinel_fails_over_to_a_stale_replica_and_back() {
    let (mut pipeline, _worker) = filled(Store::sentinel());
    let first = fail_over_to_a_stale_replica(&mut pipeline);

    // This time the old master lives on, and takes writes until the Sentinel demotes it.
    pipeline.store.rejoin(first);
    pipeline.store.promote_replica(1 - first);
    send_and_see_only_whole_rows(&mut pipeline);
    pipeline.expect_rows();
    assert!(pipeline.command(&["get", "user", "u_1"]).succeeded().contains("clicks_24h"));
}

#[test]
fn a_cluster_fails_over_to_a_stale_replica() {
    let (mut pipeline, _worker) = filled(Store::cluster());
    fail_over_to_a_stale_replica(&mut pipeline);
    send_and_see_only_whole_rows(&mut pipeline);
    pipeline.expect_rows();
    assert!(pipeline.command(&["get", "user", "u_1"]).succeeded().contains("clicks_24h"));
}

#[test]
fn a_cluster_moves_a_slot() {
    let (mut pipeline, _worker) = filled(Store::cluster());
    let key = pipeline.key("u_1");
    let (from, masters) = (pipeline.store.holder(&key), pipeline.store.masters());
    let to = *masters.iter().find(|&&master| master != from).unwrap();
    let slot = pipeline.store.master().ask::<u16>(&["CLUSTER", "KEYSLOT", &key]).unwrap().to_string();
    let set_slot = |pipeline: &Pipeline, node: usize, state: &str, other: usize| {
        let other: String = pipeline.store.nodes[other].ask(&["CLUSTER", "MYID"]).unwrap();
        pipeline.store.nodes[node].run(&["CLUSTER", "SETSLOT", &slot, state, &other]);
    };
    let click_and_see = |pipeline: &mut Pipeline| {
        pipeline.send([click("u_1")]);
        pipeline.expect_rows();
    };

    set_slot(&pipeline, to, "IMPORTING", from);
    set_slot(&pipeline, from, "MIGRATING", to);
    click_and_see(&mut pipeline);

    // The old node now answers ASK.
    let (source, port) = (&pipeline.store.nodes[from], pipeline.store.nodes[to].port.number.to_string());
    for key in source.ask::<Vec<String>>(&["CLUSTER", "GETKEYSINSLOT", &slot, "1000"]).unwrap() {
        source.run(&["MIGRATE", "127.0.0.1", &port, &key, "0", "60000"]);
    }
    click_and_see(&mut pipeline);

    // And now MOVED.
    [to, from].into_iter().for_each(|node| set_slot(&pipeline, node, "NODE", to));
    click_and_see(&mut pipeline);
    assert_eq!(pipeline.store.holder(&key), to);
}
