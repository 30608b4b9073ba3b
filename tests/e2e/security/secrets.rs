//! Every server refuses its secret, and those that can repeat it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{
    broker::BROKER,
    expect_logged,
    pki::{AUTHORITY, SERVER},
    serve_https,
};
use crate::support::{pipeline::Pipeline, process::Port, redis::Redis, traffic::click, worker::Worker};

const SECRET: &str = "hunter2-wrong";

fn served(worker: Worker) -> String {
    let paths = ["/", "/status", "/scale", "/metrics", "/readyz", "/healthz"];
    paths.map(|path| worker.get(path).unwrap().1).concat() + &worker.stop()
}

fn printed(pipeline: &Pipeline, command: &[&str], naming: &[&str]) -> String {
    let ended = pipeline.command(command);
    let said = format!("{}{}", ended.stdout, ended.stderr);
    ended.refused(naming);
    said
}

#[track_caller]
fn assert_no_secret(said: &[String]) {
    for secret in [SECRET, &BASE64_STANDARD.encode(format!("me:{SECRET}"))] {
        assert_eq!(said.iter().flat_map(|text| text.lines()).find(|line| line.contains(secret)), None);
    }
}

#[test]
fn a_password_that_kafka_refuses_is_named_as_the_cause_and_not_shown() {
    let mut pipeline = BROKER.pipeline(&BROKER.sasl);
    let properties = &mut pipeline.config["kafka"]["properties"];
    properties["sasl"] = json!({ "mechanism": "PLAIN", "username": "plain", "password": SECRET });
    properties["debug"] = json!("all");
    let (worker, monitor) = (pipeline.start(), Worker::start(&["monitor"], pipeline.config.clone()));
    let cause = "Invalid username or password";
    let said = [&["check"], &["lag"]].map(|command| printed(&pipeline, command, &[cause]));
    expect_logged(&worker, "trying again");
    expect_logged(&monitor, "lag is unknown");
    assert_no_secret(&[said.concat(), served(worker), served(monitor)]);
}

#[test]
fn nor_are_those_in_the_urls_of_the_registry_and_redis() {
    let registry = serve_https(SERVER.acceptor(false), |request| {
        Ok((401, json!({ "error_code": 401, "message": format!("{} or {SECRET}", request.authorization) }).to_string()))
    });
    let (mut pipeline, redis) = (Pipeline::new(), Redis::start(&["--rename-command", "AUTH", ""]));
    let with_secret = |url: &str| url.replace("//", &format!("//me:{SECRET}@")) + &format!("?key={SECRET}");
    pipeline.config["registry"] = json!({ "url": with_secret(&registry), "ca_file": AUTHORITY.certificate });
    pipeline.config["sink"] = json!([{ "type": "redis", "url": with_secret(&redis.url()) }, { "type": "kafka" }]);
    pipeline.send([click("ann")]);
    let (worker, monitor) = (pipeline.start(), Worker::start(&["monitor"], pipeline.config.clone()));
    expect_logged(&worker, "rejects this worker");
    // A sink that is down does not keep a worker from starting.
    let (mut config, closed_port) = (pipeline.config.clone(), Port::reserve());
    config["sink"] = json!([{ "type": "redis", "url": with_secret(&format!("redis://{}", closed_port.address())) }]);
    let started_worker = Worker::start(&["run"], config.clone());
    ["wait for their schema", "cannot write to Redis"].iter().for_each(|words| expect_logged(&started_worker, words));
    config["sink"] = json!([{ "type": "kafka" }]);
    let kafka_worker = Worker::start(&["run"], config);
    expect_logged(&kafka_worker, "rejects this worker");
    expect_logged(&monitor, "the wanted size");
    assert_no_secret(&[
        printed(&pipeline, &["check"], &[&registry, &redis.url()]),
        printed(&pipeline, &["get", "user", "ann"], &[&redis.url()]),
        printed(&pipeline, &["generate"], &[&registry]),
        [worker, started_worker, kafka_worker, monitor].map(served).concat(),
    ]);
}
