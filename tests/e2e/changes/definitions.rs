use anyhow::ensure;
use serde_json::{Value, json};

use super::{command_on, expect_in_every_sink, with_every_sink};
use crate::{
    import::{line, save},
    sinks::{add_view, feast},
    support::{
        eventually, now,
        pipeline::Pipeline,
        process::scratch,
        throughout,
        traffic::{click, clicks, event, order},
    },
};

pub(super) fn add_feature(pipeline: &mut Pipeline, feature: Value) {
    pipeline.config["view"][0]["feature"].as_array_mut().unwrap().push(feature);
}

#[track_caller]
pub(super) fn expect_withheld(pipeline: &Pipeline, names: Option<&str>) {
    eventually(|| {
        let empty = pipeline.hash("user");
        ensure!(!empty.is_empty() && empty.get("_withheld").map(String::as_str) == names, "{empty:?}");
        Ok(())
    });
}

#[test]
fn a_rolling_deploy_withholds_an_import_fills_and_a_rollback_removes() {
    let (mut pipeline, folder) = (with_every_sink(Pipeline::new().counting_clicks(&["24h"])), scratch());
    add_feature(
        &mut pipeline,
        json!({ "name": "orders", "aggregate": "count", "events": ["order"], "windows": ["24h"] }),
    );
    let (old_config, old) = (pipeline.config.clone(), pipeline.start().ready());
    let mut history = vec![click("ann"), order("ann", "5"), event("scroll", "bob", now())];
    pipeline.send(history.clone());
    pipeline.expect_progress();

    for feature in [
        json!({ "name": "spend", "aggregate": "sum", "value": "price", "events": ["order"], "windows": ["24h"] }),
        json!({ "name": "scrolls", "aggregate": "count", "events": ["scroll"], "windows": ["24h"] }),
        json!({ "name": "either", "aggregate": "count", "events": ["order", "item_click"], "windows": ["24h"] }),
        json!({ "name": "paid", "formula": "COALESCE(spend, 0) + 1", "windows": ["24h"] }),
    ] {
        add_feature(&mut pipeline, feature);
    }
    let output = pipeline.command(&["check"]).succeeded();
    for expected in
        ["spend_24h, scrolls_24h, paid_24h: new, and withheld until", "either_24h: new, and complete at once"]
    {
        assert!(output.contains(expected), "{output}");
    }

    let new = pipeline.start().ready();
    throughout(3, || {
        history.push(order("cyd", "1"));
        pipeline.send(history.last().cloned());
        assert!(pipeline.rows().values().all(|row| !row.contains_key("spend_24h") && !row.contains_key("paid_24h")));
    });
    pipeline.expect_progress();
    old.stop();
    expect_withheld(&pipeline, Some(r#"["spend_24h","scrolls_24h","paid_24h"]"#));
    let row = |counts: [u8; 3], [spend, scrolls, paid]: [Option<u8>; 3]| {
        json!({
            "clicks_24h": counts[0], "orders_24h": counts[1], "spend_24h": spend, "scrolls_24h": scrolls,
            "either_24h": counts[2], "paid_24h": paid,
        })
    };
    expect_in_every_sink(&mut pipeline, "user", "ann", row([1, 1, 2], [None; 3]));
    expect_in_every_sink(&mut pipeline, "user", "bob", row([0; 3], [None; 3]));
    assert!(command_on(&mut pipeline, 1, &["get", "user", "ann"]).succeeded().contains("spend_24h    withheld"));
    new.expect_total(3, "freshet_withheld_features", &[]);
    pipeline.command(&["verify"]).succeeded();

    let file = folder.path().join("history.jsonl");
    let said =
        pipeline.command(&["import", save(&file, history[1..].iter().filter(|one| one.kind == "order").map(line))]);
    assert!(said.succeeded().contains("scrolls_24h"), "it should say what is still withheld");
    let said = pipeline.command(&["import", save(&file, history.iter().map(line)), "--coverage", "0..now"]).succeeded();
    assert!(!said.contains("withheld"), "{said}");
    expect_withheld(&pipeline, None);
    expect_in_every_sink(&mut pipeline, "user", "ann", row([1, 1, 2], [Some(5), Some(0), Some(6)]));
    expect_in_every_sink(&mut pipeline, "user", "bob", row([0; 3], [Some(0), Some(1), Some(1)]));
    expect_in_every_sink(&mut pipeline, "user", "nobody", row([0; 3], [Some(0), Some(0), Some(1)]));
    pipeline.command(&["verify"]).succeeded();

    pipeline.config = old_config;
    assert!(
        pipeline
            .command(&["check"])
            .succeeded()
            .contains("scrolls_24h: removed from every row; a rollback would lack `scroll` events")
    );
    let _old = pipeline.start().ready();
    new.stop();
    pipeline.expect_progress();
    let mut rows = pipeline.rows();
    assert_eq!(rows.keys().collect::<Vec<_>>(), ["ann", "cyd"]);
    assert_eq!(
        rows.remove("ann").unwrap().into_keys().collect::<Vec<_>>(),
        ["_as_of", "_v", "clicks_24h", "orders_24h"]
    );
    let fields: Vec<_> = feast::hashes(&pipeline).unwrap().values().map(|hash| hash.len()).collect();
    assert_eq!(fields, [4; 3], "two features, the time and the version");
    pipeline.command(&["verify"]).succeeded();
}

#[test]
fn a_short_window_is_published_once_it_has_passed() {
    let mut pipeline = Pipeline::new().counting_clicks(&["24h"]);
    pipeline.send([click("ann"), event("scroll", "ann", now())]);
    let worker = pipeline.start();
    pipeline.expect_progress();
    drop(worker.stop());
    add_feature(
        &mut pipeline,
        json!({ "name": "scrolls", "aggregate": "count", "events": ["scroll"], "windows": ["10s", "1h"] }),
    );
    let _worker = pipeline.start();
    expect_withheld(&pipeline, Some(r#"["scrolls_1h"]"#));
    pipeline.expect_progress();
    assert_eq!(["scrolls_10s", "scrolls_1h"].map(|name| pipeline.value("ann", name)), [Some("0".into()), None]);

    let (folder, words) = (scratch(), ["import", "--complete"]);
    let file = folder.path().join("history.jsonl");
    pipeline.command(&[&words[..], &[save(&file, [line(&click("ann"))])]].concat()).succeeded();
    expect_withheld(&pipeline, None);
}

#[test]
fn a_removed_view_goes_and_an_added_sink_is_filled() {
    let mut pipeline = Pipeline::new().counting_clicks(&["24h"]);
    add_view(&mut pipeline, "pair", &["user_id", "page_id"], "24h");
    let old = pipeline.start().ready();
    pipeline.send(clicks(100));
    pipeline.expect_progress();
    assert_eq!(pipeline.rows_of("pair").unwrap().len(), 100);

    pipeline.config["view"].as_array_mut().unwrap().pop();
    pipeline.config["sink"] = json!([pipeline.store.sink(), feast::sink(&pipeline)]);
    assert!(pipeline.command(&["check"]).succeeded().contains("view pair: its rows will be deleted"));
    let _new = pipeline.start().ready();
    old.stop();
    eventually(|| {
        ensure!(pipeline.store.hashes(&format!("{}:pair", pipeline.name))?.is_empty(), "rows are left");
        ensure!(feast::counts(&pipeline)?.len() == 100, "Feast lacks rows");
        Ok(())
    });
    pipeline.expect_rows();
}
