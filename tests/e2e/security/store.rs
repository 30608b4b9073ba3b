use std::fs;

use serde_json::{Value, json};

use super::{
    expect_logged,
    pki::{AUTHORITY, Files, SERVER, replace},
};
use crate::support::{pipeline::Pipeline, process::Port, redis::Redis, traffic::click};

const PASSWORD: &str = "p@ss/word#1";

/// It wants a certificate of its clients, as Redis does by default.
fn tls_settings(port: &Port) -> Vec<(&'static str, String)> {
    vec![
        ("tls-cert-file", SERVER.certificate.clone()),
        ("tls-key-file", SERVER.key.clone()),
        ("tls-ca-cert-file", AUTHORITY.certificate.clone()),
        ("tls-port", port.number.to_string()),
    ]
}

/// Gives the pipeline a Redis with TLS, and the user that docs/security.md describes. Returns the sink.
fn lock_down(pipeline: &mut Pipeline, port: &Port, more: &[&str]) -> Value {
    let words: Vec<_> = tls_settings(port).into_iter().flat_map(|(key, value)| [format!("--{key}"), value]).collect();
    let redis = Redis::start(&[&words.iter().map(String::as_str).collect::<Vec<_>>(), more].concat());
    let manual = include_str!("../../../docs/security.md").lines().find(|line| line.starts_with("ACL SETUSER"));
    let rule = manual.unwrap().replace("PASSWORD", PASSWORD).replace("recs", &pipeline.name);
    redis.run(&rule.split(' ').collect::<Vec<_>>());
    pipeline.store.nodes[0] = redis;
    json!({
        "type": "redis", "url": format!("rediss://{}", port.address()), "username": "freshet", "password": PASSWORD,
        "ca_file": AUTHORITY.certificate, "certificate_file": SERVER.certificate, "key_file": SERVER.key,
    })
}

fn expect_it_to_work(pipeline: &mut Pipeline) {
    pipeline.send([click("ann")]);
    pipeline.send_traffic(200);
    pipeline.expect_rows();
    pipeline.command(&["check"]).succeeded();
    assert!(pipeline.command(&["get", "user", "ann", "--json"]).succeeded().contains(r#""clicks_1h":1"#));
}

#[test]
fn a_worker_waits_for_a_certificate_that_redis_accepts() {
    let (mut pipeline, port, stranger) = (Pipeline::new(), Port::reserve(), Files::new("stranger", None));
    pipeline.config["sink"][0] = lock_down(&mut pipeline, &port, &[]);
    pipeline.config["sink"][0]["certificate_file"] = json!(stranger.certificate);
    pipeline.config["sink"][0]["key_file"] = json!(stranger.key);
    let worker = pipeline.start();
    expect_logged(&worker, "rejects this worker");
    replace(&stranger.certificate, fs::read(&SERVER.certificate).unwrap());
    replace(&stranger.key, fs::read(&SERVER.key).unwrap());
    expect_it_to_work(&mut pipeline);
    pipeline.config["sink"][0]["password"] = json!("wrong");
    pipeline.command(&["check"]).refused(&["refuses the user or password"]);
}

#[test]
fn a_cluster_can_have_tls_and_a_user() {
    let (mut pipeline, port, bus) = (Pipeline::new(), Port::reserve(), Port::reserve());
    let cluster = format!(
        "--cluster-enabled yes --tls-cluster yes --cluster-announce-ip 127.0.0.1 --cluster-port {}",
        bus.number
    );
    pipeline.config["sink"][0] = lock_down(&mut pipeline, &port, &cluster.split(' ').collect::<Vec<_>>());
    pipeline.store.nodes[0].run(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    let _worker = pipeline.start();
    expect_it_to_work(&mut pipeline);
}

#[test]
fn sentinels_can_have_tls_and_a_user() {
    let (mut pipeline, port, sentinel_port) = (Pipeline::new(), Port::reserve(), Port::reserve());
    pipeline.config["sink"][0] = lock_down(&mut pipeline, &port, &[]);
    let tls: String = tls_settings(&sentinel_port).iter().map(|(key, value)| format!("{key} {value}\n")).collect();
    let _sentinel = Redis::start_sentinel(&format!(
        "{tls}tls-replication yes\nsentinel monitor main 127.0.0.1 {} 1\n",
        port.number
    ));
    pipeline.config["sink"][0]["url"] = json!(format!("rediss://{}", sentinel_port.address()));
    pipeline.config["sink"][0]["master"] = json!("main");
    let _worker = pipeline.start();
    expect_it_to_work(&mut pipeline);
}
