//! What is in `deploy/`: the chart against a real API server, the alerts in promtool, and the names that both use.

use std::{collections::BTreeSet, fs, process::Command};

use anyhow::ensure;
use freshet::journal::GapCause;
use rdkafka::producer::BaseRecord;

use crate::{
    lag::monitor,
    support::{
        eventually,
        pipeline::Pipeline,
        process::{Port, Process, tethered},
    },
    withheld_status::{make_entry, report_withheld},
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const ALERTS: &str = include_str!("../../deploy/chart/files/alerts.yaml");
const DASHBOARD: &str = include_str!("../../deploy/chart/files/dashboard.json");
const OPERATIONS: &str = include_str!("../../docs/operations.md");

/// The names of our metrics in a text. Those of recording rules have a colon before them.
fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && !"_:".contains(letter));
    words.filter(|word| word.starts_with("freshet_")).collect()
}

#[test]
fn every_metric_that_is_named_is_served_and_documented() {
    let (mut pipeline, lake) = (Pipeline::new(), crate::support::process::scratch());
    let withholding_pipeline = Pipeline::new();
    withholding_pipeline.start().ready().stop();
    report_withheld(&withholding_pipeline, vec![make_entry(&["clicks_24h"], GapCause::SourceLoss)]);
    let servers = [
        pipeline.start().ready(),
        monitor(&pipeline),
        monitor(&withholding_pipeline),
        crate::archive::archiver(&pipeline, lake.path(), "1s"),
    ];
    pipeline.send_traffic(300);
    pipeline.send_raw(BaseRecord::to(&pipeline.topic("click")).payload(&b"no frame"[..]));
    let autoscaling = include_str!("../../deploy/chart/templates/autoscaling.yaml");
    let named: BTreeSet<_> = [ALERTS, DASHBOARD, autoscaling].into_iter().flat_map(metric_names).collect();
    assert!(named.len() > 20);
    let samples = eventually(|| {
        let texts = servers.iter().map(|server| Ok(server.get("/metrics")?.1)).collect::<anyhow::Result<String>>()?;
        let samples = texts.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join("\n");
        let missing: Vec<_> = named.difference(&metric_names(&samples)).copied().map(String::from).collect();
        ensure!(missing.is_empty(), "no sample of {missing:?}");
        Ok(samples)
    });
    let documented = metric_names(OPERATIONS);
    for name in metric_names(&samples) {
        let family = ["_bucket", "_sum", "_count"].iter().find_map(|suffix| name.strip_suffix(suffix));
        assert!(
            documented.contains(name) || family.is_some_and(|name| documented.contains(name)),
            "docs/operations.md lacks {name}"
        );
    }
}

#[test]
fn every_alert_has_a_runbook_entry_and_a_test_of_each_kind() {
    let (runbook, tests) = (include_str!("../../docs/runbook.md"), include_str!("../deploy/alerts.yaml"));
    let rules: Vec<_> = ALERTS.split("- alert: ").skip(1).collect();
    assert!(rules.len() >= 10);
    for rule in rules {
        let name = rule.lines().next().unwrap();
        assert!(rule.contains(&format!("runbook_url: docs/runbook.md#{}\n", name.to_lowercase())), "{name}");
        assert!(runbook.contains(&format!("# {name}\n")), "{name} is not in the runbook");
        assert!(tests.contains(&format!("alertname: {name} }}")), "no test has {name} quiet");
        assert!(tests.contains(&format!("alertname: {name}\n        exp_alerts:")), "no test has {name} firing");
    }
}

fn run(script: &str, arguments: &[String]) {
    let mut command = tethered(format!("{ROOT}/tests/deploy/{script}"));
    command.args(arguments);
    assert!(Process::start(script, command).wait().success());
}

#[test]
fn the_alerts_fire_and_stay_quiet_and_the_dashboard_parses() {
    let dashboard: serde_json::Value = serde_json::from_str(DASHBOARD).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().filter_map(|panel| panel["targets"].as_array());
    let queries = targets.flatten().map(|target| target["expr"].as_str().unwrap().replace("$__rate_interval", "1m"));
    let rules: Vec<_> = queries.map(|query| serde_json::json!({ "record": "panel", "expr": query })).collect();
    run("prometheus", &[serde_json::json!({ "groups": [{ "name": "dashboard", "rules": rules }] }).to_string()]);
}

#[test]
fn a_real_api_server_accepts_the_chart() {
    let ports = [(); 3].map(|()| Port::reserve());
    run("kubernetes", &ports.each_ref().map(|port| port.number.to_string()));
}

#[test]
fn the_image_holds_all_that_the_binary_loads() {
    let root = crate::support::process::scratch();
    let mut fill = Command::new(format!("{ROOT}/deploy/fill-root"));
    assert!(fill.arg(env!("CARGO_BIN_EXE_freshet")).arg(root.path()).status().unwrap().success());
    fs::write(root.path().join("shop.toml"), crate::support::jobs::SHOP).unwrap();
    // Only root may change its root, and anyone is root in a user namespace of their own.
    let mut inside = Command::new("unshare");
    inside.args(["--map-root-user", "--root"]).arg(root.path()).args([
        "/bin/freshet",
        "check",
        "--offline",
        "--config",
        "/shop.toml",
    ]);
    let output = inside.output().unwrap();
    assert!(output.status.success(), "{output:?}");
}
