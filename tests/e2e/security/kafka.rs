use std::fs;

use anyhow::ensure;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{
    broker::{BROKER, PASSWORD, token},
    expect_logged,
    pki::{AUTHORITY, Files, SERVER, replace},
    serve_https,
};
use crate::support::{
    eventually, kafka::Kafka, pipeline::Pipeline, process::scratch, throughout, traffic::click, worker::Worker,
};

fn with_password(mechanism: &str, user: &str) -> Pipeline {
    let mut pipeline = BROKER.pipeline(&BROKER.sasl);
    let properties = &mut pipeline.config["kafka"]["properties"];
    properties["sasl.mechanism"] = json!(mechanism);
    properties["sasl.username"] = json!(user);
    properties["sasl.password"] = json!(PASSWORD);
    pipeline
}

fn with_token() -> Pipeline {
    let mut pipeline = BROKER.pipeline(&BROKER.sasl);
    pipeline.config["kafka"]["properties"]["sasl.mechanism"] = json!("OAUTHBEARER");
    pipeline
}

fn expect_rows_for_more(pipeline: &mut Pipeline) {
    pipeline.send_traffic(200);
    pipeline.expect_rows();
    pipeline.expect_committed();
}

/// That takes both groups' offsets, and a worker's reports.
fn expect_one_worker(monitor: &Worker) {
    eventually(|| {
        let status = monitor.json("/status")?;
        ensure!(status["picture"]["workers"].as_array().is_some_and(|workers| workers.len() == 1), "{status}");
        monitor.json("/scale")
    });
}

fn expect_commands_to_work(pipeline: &Pipeline) {
    let lake = scratch();
    let lake = lake.path().to_str().unwrap();
    for command in [
        &["check"][..],
        &["lag"],
        &["get", "user", "ann"],
        &["dead-letters", "list"],
        &["dead-letters", "replay"],
        &["archive", "--once", "--out", lake],
        &["import", lake, "--skip-bad"],
    ] {
        pipeline.command(command).succeeded();
    }
}

/// Its workers must have stopped.
fn expect_removal_to_work(pipeline: &Pipeline, user: &str) {
    let remove = ["remove", "--confirm", &pipeline.name];
    pipeline.command(&remove).refused(&[&pipeline.own("ingest")]);
    BROKER.grant_removal(pipeline, user);
    pipeline.command(&remove).succeeded();
    eventually(|| {
        ensure!(pipeline.command(&["remove"]).stdout.contains("nothing to delete"));
        Ok(())
    });
}

#[test]
fn tls_trusts_only_the_named_ca() {
    let (mut pipeline, other) = (BROKER.pipeline(&BROKER.tls), Files::new("other", None));
    let _worker = pipeline.start();
    expect_rows_for_more(&mut pipeline);
    pipeline.config["kafka"]["properties"]["ssl.ca.location"] = json!(other.certificate);
    pipeline.command(&["check"]).refused(&["certificate verify failed"]);
}

#[test]
fn the_printed_acls_are_enough_for_every_part() {
    let mut pipeline = with_password("SCRAM-SHA-512", "scram");
    pipeline.config["sink"] = json!([{ "type": "kafka" }, pipeline.store.sink()]);
    pipeline.config["kafka"]["start"] = json!("2020-01-01T00:00:00Z");
    pipeline.config["source"][0]["topics"] = json!([pipeline.topic("click"), format!("^{}_(ex|c)", pipeline.name)]);
    pipeline.command(&["check"]).refused(&["denies access", "--acls"]);
    BROKER.grant(&pipeline, "scram");
    pipeline.send([click("ann")]);
    pipeline.command(&["check"]).succeeded();
    assert_eq!(pipeline.kafka.partitions(&pipeline.own("journal")), 0, "the broker made a topic that was asked about");

    let (worker, monitor) = (pipeline.start(), Worker::start(&["monitor"], pipeline.config.clone()));
    pipeline.send_raw(rdkafka::producer::BaseRecord::to(&pipeline.topic("click")).payload(b"junk"));
    pipeline.send_traffic(200);
    pipeline.expect_rows();
    pipeline.expect_progress();
    assert_eq!(pipeline.dead_letters().len(), 1);
    assert!(!pipeline.kafka.read(&pipeline.own("features.user")).is_empty());
    expect_one_worker(&monitor);
    expect_commands_to_work(&pipeline);
    let log = worker.stop() + &monitor.stop();
    assert!(!log.to_lowercase().contains("authorization"), "{log}");
    expect_removal_to_work(&pipeline, "scram");
}

#[test]
fn without_create_topics_no_right_to_create_is_needed() {
    let mut pipeline = with_password("PLAIN", "plain");
    pipeline.config["kafka"]["create_topics"] = json!(false);
    assert!(!pipeline.command(&["check", "--acls"]).succeeded().contains("Create"));
    BROKER.grant(&pipeline, "plain");
    let said = pipeline.command(&["run"]).stderr.replace("\\n", "\n");
    for command in said.lines().filter(|line| line.contains("kafka-topics.sh")) {
        let words: Vec<_> = command.split([' ', '"']).collect();
        let values = |option: &'static str| words.windows(2).filter(move |two| two[0] == option).map(|two| two[1]);
        let settings: Vec<_> = values("--config").filter_map(|setting| setting.split_once('=')).collect();
        let partitions = values("--partitions").next().unwrap().parse().unwrap();
        pipeline.kafka.create(values("--topic").next().unwrap(), partitions, &settings);
    }
    let _worker = pipeline.start();
    expect_rows_for_more(&mut pipeline);
}

#[test]
fn our_own_topics_can_be_on_a_second_cluster() {
    let (mut pipeline, own) = (with_password("PLAIN", "plain"), Kafka::shared());
    pipeline.config["kafka"]["own"] = json!({ "brokers": own.bootstrap });
    pipeline.config["sink"] = json!([{ "type": "kafka" }, pipeline.store.sink()]);
    let commands = pipeline.command(&["check", "--acls"]).succeeded();
    let mut of_source =
        commands.lines().filter(|command| !command.starts_with('#') && command.contains(&BROKER.sasl.address()));
    assert!(of_source.all(|command| command.matches("--operation").count() == 1 && command.contains(" Read ")));
    BROKER.grant(&pipeline, "plain");

    let (_worker, monitor) = (pipeline.start(), Worker::start(&["monitor"], pipeline.config.clone()));
    pipeline.send_raw(rdkafka::producer::BaseRecord::to(&pipeline.topic("click")).payload(b"junk"));
    pipeline.send([click("ann")]);
    expect_rows_for_more(&mut pipeline);
    expect_one_worker(&monitor);
    expect_commands_to_work(&pipeline);
    for topic in ["journal", "dead-letters", "status", "features.user"].map(|topic| pipeline.own(topic)) {
        assert!(pipeline.kafka.partitions(&topic) == 0 && !own.read(&topic).is_empty(), "{topic}");
    }
}

#[test]
fn a_new_certificate_needs_no_restart_and_half_of_one_does_no_harm() {
    let (mut pipeline, old, new) = (BROKER.pipeline(&BROKER.mutual_tls), Files::signed("old"), Files::signed("new"));
    pipeline.config["kafka"]["properties"]["ssl.certificate.location"] = json!(old.certificate);
    pipeline.config["kafka"]["properties"]["ssl.key.location"] = json!(old.key);
    BROKER.grant(&pipeline, "CN=old");
    BROKER.grant(&pipeline, "CN=new");
    let (worker, monitor) = (pipeline.start(), Worker::start(&["monitor"], pipeline.config.clone()));
    let archiver = Worker::start(&["archive", "--out", "lake", "--every", "1s"], pipeline.config.clone());
    expect_rows_for_more(&mut pipeline);
    expect_one_worker(&monitor);
    expect_logged(&archiver, "landed a batch");

    replace(&old.certificate, fs::read(&new.certificate).unwrap());
    expect_logged(&worker, "the former ones stay in use");
    expect_rows_for_more(&mut pipeline);

    replace(&old.key, fs::read(&new.key).unwrap());
    [&worker, &monitor, &archiver].into_iter().for_each(|process| expect_logged(process, "connecting to Kafka again"));
    BROKER.deny_all("CN=old");
    expect_rows_for_more(&mut pipeline);
    eventually(|| {
        let log = archiver.process.output();
        let landed = log.lines().filter(|line| line.contains("landed a batch"));
        let records =
            landed.filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok()?["records"].as_u64());
        ensure!(records.sum::<u64>() == 600, "{log}");
        Ok(())
    });
    expect_one_worker(&monitor);
    worker.stop();
}

#[test]
fn a_token_file_is_read_again() {
    let (mut pipeline, folder) = (with_token(), scratch());
    let file = folder.path().join("token");
    pipeline.config["kafka"]["token_file"] = json!(file);
    pipeline.config["sink"] = json!([pipeline.store.sink(), { "type": "kafka" }]);
    BROKER.grant(&pipeline, "file");
    pipeline.command(&["check"]).refused(&["cannot read", file.to_str().unwrap()]);

    replace(&file, token("file", -60));
    let (worker, monitor) = (pipeline.start(), Worker::start(&["monitor"], pipeline.config.clone()));
    expect_logged(&worker, "invalid_token");
    // Each ends long before the test does.
    let renew = |seconds| replace(&file, token("file", seconds) + "\r\n");
    eventually(|| {
        renew(8);
        ensure!(worker.get("/readyz")?.0 == 200);
        Ok(())
    });
    renew(600);
    throughout(9, || worker.assert_healthy());
    expect_rows_for_more(&mut pipeline);
    expect_one_worker(&monitor);
    expect_commands_to_work(&pipeline);
    pipeline.config["journal"] = json!({ "outage": "30d" });
    pipeline.command(&["check"]).refused(&["retention.ms"]);
    drop((worker.stop(), monitor.stop()));
    expect_removal_to_work(&pipeline, "file");
}

#[test]
fn tokens_can_come_from_an_issuer() {
    let issuer = serve_https(SERVER.acceptor(false), |request| {
        let is_known = request.authorization == format!("Basic {}", BASE64_STANDARD.encode(format!("id:{PASSWORD}")))
            && request.body == "grant_type=client_credentials&scope=kafka";
        let reply = json!({ "access_token": token("issued", 8), "expires_in": 4 });
        Ok(if is_known { (200, reply.to_string()) } else { (401, request.authorization.clone()) })
    });
    let mut pipeline = with_token();
    let properties = &mut pipeline.config["kafka"]["properties"];
    properties["https.ca.location"] = json!(AUTHORITY.certificate);
    properties["sasl"] = json!({ "oauthbearer": {
        "method": "oidc", "token.endpoint.url": issuer, "client.id": "id", "client.secret": PASSWORD, "scope": "kafka",
    }});
    BROKER.grant(&pipeline, "issued");
    let worker = pipeline.start().ready();
    throughout(9, || worker.assert_healthy());
    expect_rows_for_more(&mut pipeline);
    pipeline.config["kafka"]["properties"]["sasl"]["oauthbearer"]["client.secret"] = json!("wrong");
    pipeline.command(&["check"]).refused(&[&issuer, "401"]);
}
