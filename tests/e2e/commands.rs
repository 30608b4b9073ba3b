//! `get`, `generate`, `demo` and `--help`.

use std::sync::Mutex;

use anyhow::ensure;
use rdkafka::Message;
use serde_json::{Map, Value, json};

use crate::{
    oracle::differences,
    support::{
        eventually, now,
        pipeline::Pipeline,
        process::scratch,
        registry::Gate,
        traffic::{click, order},
        worker::freshet,
    },
};

#[test]
fn get_prints_a_row_or_the_empty_row() {
    let mut pipeline = Pipeline::new();
    assert!(pipeline.command(&["get", "user", "stranger"]).stderr.contains("no worker has written"));
    let _worker = pipeline.start();
    pipeline.send([click("a:b c"), order("a:b c", "19.9")]);
    pipeline.expect_rows();
    for key in ["a:b c", "stranger"] {
        let printed = pipeline.command(&["get", "user", key, "--json"]).succeeded();
        let printed: Map<String, Value> = serde_json::from_str(&printed).unwrap();
        assert_eq!(printed.get("dwell_1h"), Some(&Value::Null));
        // As JSON text, a number that was printed as a string has quotes, and differs.
        let present = printed.into_iter().filter(|(_, value)| !value.is_null());
        let present = present.map(|(name, value)| (name, value.to_string())).collect();
        assert_eq!(differences(&pipeline.oracles[0].row(key, now()), &present), [""; 0]);
    }
    // A careless parser moves its last digit.
    pipeline.send([order("exact", "0.9024390243902439")]);
    pipeline.expect_rows();
    assert!(pipeline.command(&["get", "user", "exact", "--json"]).succeeded().contains(":0.9024390243902439,"));
    let plain = pipeline.command(&["get", "user", "a:b c"]).succeeded();
    assert!(plain.lines().any(|line| line.contains("spend_7d") && line.contains("19.9")), "{plain}");
    pipeline.command(&["get", "usr", "a:b c"]).refused(&["usr", "user"]);
}

/// Generates into topics that do not exist yet. Returns the records' keys, sorted.
fn generate(pipeline: &mut Pipeline, options: &str) -> Vec<Option<Vec<u8>>> {
    // The registry fails one of two registrations that come at once under one subject.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let topics = ["exposure", "click", "conversion", "custom"];
    let run = fastrand::u32(..);
    pipeline.config["source"][0]["topics"] = json!(topics.map(|topic| pipeline.topic(&format!("{run}_{topic}"))));
    pipeline.command(&["generate"].into_iter().chain(options.split(' ')).collect::<Vec<_>>()).succeeded();
    let records = pipeline.sources().into_iter().flat_map(|topic| pipeline.kafka.read(&topic));
    let mut keys: Vec<_> = records.map(|record| record.key().map(Vec::from)).collect();
    keys.sort();
    keys
}

#[test]
fn generate_makes_seeded_traffic_that_a_worker_accepts() {
    let mut pipeline = Pipeline::new();
    let [first, again, other] = [3, 3, 4].map(|seed| {
        generate(&mut pipeline, &format!("--rate 20000 --mix rich --users 100 --events 3000 --seed {seed}"))
    });
    assert_eq!(other.len(), 3_000);
    assert!(first == again && first != other);

    let worker = pipeline.start();
    worker.expect_total(3_000, "freshet_records_total", &[]);
    worker.expect_total(0, "freshet_dead_letters_total", &[]);
    eventually(|| {
        let rows = pipeline.rows().len();
        ensure!((30..=100).contains(&rows), "{rows} rows for 100 users");
        Ok(())
    });
}

#[test]
fn generate_outlasts_a_registry_that_fails_for_a_moment() {
    let (mut pipeline, gate) = (Pipeline::new(), Gate::start());
    pipeline.config["registry"]["url"] = gate.url.as_str().into();
    gate.refuse_next(500, 2);
    assert!(pipeline.command(&["generate", "--events", "3"]).succeeded().contains("sent 3"));
    assert_eq!(gate.refused(), 2);
}

#[test]
fn commands_that_make_the_same_topics_at_once_all_succeed() {
    let mut pipeline = Pipeline::new();
    pipeline.config["source"][0]["format"] = json!("json");
    pipeline.config["source"][0]["topics"] = json!(["a", "b", "c"].map(|topic| pipeline.topic(topic)));
    let config = toml::to_string(&pipeline.config).unwrap();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| freshet(&["generate", "--events", "5"], Some(&config)).succeeded());
        }
    });
    assert_eq!(pipeline.sources().iter().map(|topic| pipeline.kafka.read(topic).len()).sum::<usize>(), 20);
}

#[test]
fn generate_keeps_to_its_rate() {
    let sent = generate(&mut Pipeline::new(), "--rate 200 --mix seed --seconds 2").len();
    assert!((1..=440).contains(&sent), "{sent} events");
}

#[test]
fn the_demo_needs_nothing_else() {
    let shown = freshet(&["demo", "--seconds", "5"], None).succeeded();
    assert!(shown.contains("clicks"), "{shown}");
    assert!(!shown.contains('\x1b'), "a file should get plain lines: {shown:?}");
}

#[test]
fn bash_completes_a_command() {
    let script = freshet(&["completions", "bash"], None).succeeded();
    let ask = "COMP_WORDS=(freshet mon) COMP_CWORD=1; _freshet freshet mon freshet; echo ${COMPREPLY[@]}";
    let folder = scratch();
    std::fs::write(folder.path().join("script"), script + ask).unwrap();
    let answer = std::process::Command::new("bash").arg(folder.path().join("script")).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&answer.stdout), "monitor\n");
}

#[test]
fn help_has_examples() {
    let help = freshet(&["--help"], None).succeeded();
    assert!(["freshet demo", "freshet run"].iter().all(|example| help.contains(example)), "{help}");
}
