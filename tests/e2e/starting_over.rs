//! A second pipeline in the place of a wrong one, and `remove`. `docs/history.md` has the recipe.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use serde_json::{Value, json};

use crate::support::{
    eventually,
    kafka::Kafka,
    now,
    pipeline::Pipeline,
    store::Store,
    traffic::{click, clicks},
    worker::{Ended, Worker, freshet},
};

fn remove(config: &Value, options: &[&str]) -> Ended {
    freshet(&[&["remove"], options].concat(), Some(&toml::to_string(config).unwrap()))
}

fn confirmed(config: &Value, options: &[&str]) -> Ended {
    remove(config, &[&["--confirm", config["name"].as_str().unwrap()], options].concat())
}

/// The names of the fields of every hash.
fn everything(store: &Store) -> BTreeMap<Vec<u8>, BTreeSet<Vec<u8>>> {
    let mut all = BTreeMap::new();
    for master in store.masters() {
        let mut connection = store.nodes[master].connect().unwrap();
        for key in redis::cmd("KEYS").arg("*").query::<Vec<Vec<u8>>>(&mut connection).unwrap() {
            all.insert(key.clone(), redis::cmd("HKEYS").arg(key).query(&mut connection).unwrap_or_default());
        }
    }
    all
}

/// Runs a pipeline until the store has all that the sources hold.
fn fill(pipeline: &Pipeline, config: &Value) -> Worker {
    let (worker, began) = (Worker::start(&["run"], config.clone()), now());
    let prefix = config["sink"][0]["prefix"].as_str().or(config["name"].as_str()).unwrap();
    eventually(|| {
        let marks = pipeline.store.hashes(&format!("{}:_progress", prefix))?.remove("").unwrap_or_default();
        ensure!(marks.values().filter(|mark| mark.parse::<i64>().unwrap() > began).count() == config["shards"]);
        Ok(())
    });
    worker
}

#[test]
fn a_second_pipeline_from_a_chosen_time_takes_over_and_the_first_is_removed() {
    let mut pipeline = Pipeline::new().with_protocol("consumer");
    let mut first = pipeline.config.clone();
    first["name"] = json!(format!("{}-wrong", pipeline.name));
    first["source"][0]["fields"]["price"] = json!("extra.position");
    first["sink"].as_array_mut().unwrap().push(json!({ "type": "kafka" }));
    pipeline.traffic.some(300).iter().for_each(|record| pipeline.produce(record));
    pipeline.flush();
    let wrong = fill(&pipeline, &first);

    pipeline.config["kafka"]["start"] = json!(jiff::Timestamp::now().to_string());
    pipeline.send_traffic(2_000);
    let _second = pipeline.start();
    pipeline.expect_progress();
    assert!(pipeline.rows().is_empty(), "every window reaches before `start`");
    pipeline.command(&["import", "--complete"]).succeeded();
    pipeline.expect_rows();

    confirmed(&first, &[]).refused(&["is running", "-wrong.ingest"]);
    wrong.stop();
    remove(&first, &["--confirm", &pipeline.name]).refused(&[&pipeline.name, "--config"]);
    let own =
        ["journal", "dead-letters", "status", "features.user"].map(|own| format!("{}-wrong.{own}", pipeline.name));
    let old_rows = || pipeline.store.hashes(&format!("{}-wrong:", pipeline.name)).unwrap().len();
    let (before, shown) = (old_rows(), remove(&first, &[]).succeeded());
    for part in own.iter().map(String::as_str).chain(["-wrong.ingest", "-wrong.compute", "-wrong:user:*", "--confirm"])
    {
        assert!(shown.contains(part), "{shown}");
    }
    assert!(before > 100 && old_rows() > 100 && own.iter().all(|topic| pipeline.kafka.partitions(topic) > 0));

    confirmed(&first, &[]).succeeded();
    assert_eq!(old_rows(), 0);
    eventually(|| {
        ensure!(own.iter().all(|topic| pipeline.kafka.partitions(topic) == 0));
        Ok(())
    });
    assert_eq!(pipeline.kafka.unread(&format!("{}-wrong.ingest", pipeline.name), &pipeline.sources()), 2_300);
    assert!(confirmed(&first, &[]).succeeded().contains("nothing to delete"));
    pipeline.send_traffic(200);
    pipeline.expect_rows();
}

#[test]
fn remove_leaves_all_that_is_not_the_pipelines_own_on_a_cluster() {
    let mut pipeline = Pipeline::on(Kafka::shared(), Store::cluster()).counting_clicks(&["24h"]);
    pipeline.config["shards"] = json!(2);
    pipeline.send(clicks(50).chain([click("x:_fence"), click("*")]));
    let (name, redis) = (pipeline.name.clone(), pipeline.store.sink());
    let sink = |settings: Value| {
        let mut sink = redis.clone();
        sink.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        sink
    };
    let feast = |project: &str| sink(json!({ "type": "feast", "project": project }));
    // Its keys begin as ours do. In Feast it has another view in our project.
    let mut other = pipeline.config.clone();
    (other["name"], other["view"][0]["name"]) = (json!(format!("{name}-other")), json!("user2"));
    other["sink"] = json!([sink(json!({ "prefix": format!("{name}:user2") })), feast("shop")]);
    // Our view's name, in a project whose name ends as ours does.
    let mut third = pipeline.config.clone();
    (third["name"], third["sink"]) = (json!(format!("{name}-third")), json!([feast("workshop")]));
    [&other, &third].map(|config| fill(&pipeline, config)).into_iter().for_each(|worker| drop(worker.stop()));
    let (note, text) = (format!("{name}:user:note"), format!("{name}:user:text"));
    for words in [["HSET", &note, "by", "hand"].as_slice(), &["SET", &text, "by hand"]] {
        assert!(pipeline.store.nodes.iter().any(|node| node.ask::<()>(words).is_ok()));
    }
    let before = everything(&pipeline.store);

    pipeline.config["sink"] = json!([redis, feast("shop")]);
    fill(&pipeline, &pipeline.config).stop();
    assert!(everything(&pipeline.store).len() > before.len() + 52);
    let shown = confirmed(&pipeline.config, &[]).succeeded();
    assert!(shown.contains("52 rows") && shown.contains("52 hashes"), "{shown}");
    assert_eq!(everything(&pipeline.store), before);
}

#[test]
fn rows_that_another_pipeline_has_taken_over_stay() {
    let mut pipeline = Pipeline::new().counting_clicks(&["24h"]);
    pipeline.config["shards"] = json!(2);
    let mut feast = pipeline.store.sink();
    (feast["type"], feast["project"]) = (json!("feast"), json!("shop"));
    let [mut same_prefix, mut same_view] = [(); 2].map(|()| pipeline.config.clone());
    same_prefix["name"] = json!(format!("{}-a", pipeline.name));
    same_prefix["sink"][0]["prefix"] = json!(pipeline.name);
    (same_view["name"], same_view["sink"]) = (json!(format!("{}-b", pipeline.name)), json!([feast]));
    pipeline.send(clicks(20));
    [&same_prefix, &same_view].map(|config| fill(&pipeline, config)).into_iter().for_each(|old| drop(old.stop()));

    pipeline.config["sink"].as_array_mut().unwrap().push(feast);
    let mut within = pipeline.store.sink();
    within["prefix"] = json!(format!("{}-a:user", pipeline.name));
    pipeline.config["sink"].as_array_mut().unwrap().push(within);
    pipeline.send(clicks(20));
    pipeline.accept_change();
    let worker = fill(&pipeline, &pipeline.config);
    confirmed(&same_prefix, &[]).refused(&["belongs to the pipeline", "--keep-rows"]);
    worker.stop();
    let mut before = everything(&pipeline.store);
    confirmed(&same_prefix, &["--keep-rows"]).succeeded();
    same_prefix["sink"][0]["prefix"] = same_prefix["name"].clone();
    assert!(confirmed(&same_prefix, &[]).succeeded().contains("These stay"));
    assert!(confirmed(&same_view, &[]).succeeded().contains("These stay"));
    before.retain(|key, _| !key.starts_with(format!("{}-b:", pipeline.name).as_bytes()));
    assert_eq!(everything(&pipeline.store), before);
    pipeline.check_rows().unwrap();
}
