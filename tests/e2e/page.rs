//! The monitor's status page, in headless Chromium.

use anyhow::{Context, Result, ensure};
use freshet::journal::GapCause;
use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};

use crate::{
    lag::monitor,
    support::{
        eventually, http,
        pipeline::Pipeline,
        process::{Port, Process, tethered},
        traffic::{Record, click},
    },
    withheld_status::{make_entry, report_withheld},
};

const MARKUP: &str = "<img src=x onerror=document.title='run'><b>&amp;";

struct Browser {
    session: String,
    _browser: Process,
    _driver: Process,
}

impl Browser {
    /// The test starts the browser itself, so that it cannot outlive the test.
    fn start() -> Self {
        let (debugging, port) = (Port::reserve(), Port::reserve());
        let mut browser = tethered("chromium");
        let quiet = "--headless --disable-gpu --disable-quic --no-first-run --no-proxy-server --disable-sync \
                     --disable-background-networking --disable-component-update --user-data-dir=profile";
        browser.args(quiet.split_whitespace()).arg(format!("--remote-debugging-port={}", debugging.number));
        browser.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        if std::os::unix::fs::MetadataExt::uid(&std::fs::metadata("/proc/self").unwrap()) == 0 {
            browser.arg("--no-sandbox");
        }
        browser.arg("about:blank");
        let mut driver = tethered("chromedriver");
        driver.arg(format!("--port={}", port.number));
        let (browser, driver) = (Process::start("chromium", browser), Process::start("chromedriver", driver));
        let wanted = json!({ "alwaysMatch": { "goog:chromeOptions": { "debuggerAddress": debugging.address() } } });
        let sessions = format!("http://{}/session", port.address());
        let session = eventually(|| call(&sessions, json!({ "capabilities": wanted })));
        Self {
            session: format!("{sessions}/{}", session["sessionId"].as_str().unwrap()),
            _browser: browser,
            _driver: driver,
        }
    }

    fn ask(&self, path: &str, body: Value) -> Result<Value> {
        call(&format!("{}/{path}", self.session), body)
    }

    fn evaluate(&self, expression: &str) -> Result<Value> {
        self.ask("execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// `\u{e007}` is the Enter key.
    fn type_into(&self, selector: &str, text: &str) {
        let found = self.ask("element", json!({ "using": "css selector", "value": selector })).unwrap();
        let element = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.ask(&format!("element/{element}/value"), json!({ "text": text })).unwrap();
    }

    /// Waits until the element visibly says all of these.
    #[track_caller]
    fn expect(&self, selector: &str, texts: &[&str]) {
        eventually(|| {
            let shown = self.evaluate(&format!("document.querySelector('{selector}').innerText"))?;
            ensure!(texts.iter().all(|text| shown.as_str().unwrap().contains(text)), "{selector} says {shown}");
            Ok(())
        });
    }
}

fn call(url: &str, body: Value) -> Result<Value> {
    let mut answer: Value = serde_json::from_str(&http::post(url, "application/json", &body.to_string())?)?;
    ensure!(answer["value"]["error"].is_null(), "{answer}");
    Ok(answer["value"].take())
}

#[test]
fn the_page_shows_the_pipeline_and_keeps_the_text_of_events_as_text() {
    let mut pipeline = Pipeline::new();
    let private = monitor(&pipeline);
    pipeline.config["monitor"] = json!({ "lookup": true });
    let (worker, open, browser) = (pipeline.start().ready(), monitor(&pipeline), Browser::start());
    eventually(|| open.json("/status")?["history"].get(0).cloned().context("no point yet"));
    pipeline.send([Record { item: MARKUP.into(), ..click(MARKUP) }, click("u2"), click("u3")]);
    pipeline.send_raw(BaseRecord::to(&pipeline.topic("click")).payload(&b"no frame"[..]));
    pipeline.expect_rows();

    browser.ask("url", json!({ "url": open.url("/") })).unwrap();
    browser.expect("#cards", &["caught up", "the workers keep up", "1 running, 1 wanted"]);
    browser.expect("#workers", &["0 1 2 3 4 5 6 7"]);
    browser.expect("#outcomes", &["kept\t3\t75%", "dead letter\t1"]);
    browser.expect("#dead-letters", &["not framed\t1"]);
    browser.expect("#partitions", &[&format!("{}[2]", pipeline.topic("click"))]);
    let drawn = "[...document.querySelectorAll('svg path')].filter((line) => line.getTotalLength() > 0).length";
    eventually(|| (browser.evaluate(drawn)? == 6).then_some(()).context("a line is missing"));

    browser.type_into("#lookup input", &format!("{MARKUP}\u{e007}"));
    browser.expect("#row", &[&format!("{MARKUP} as of"), &format!("[\"{MARKUP}\"]"), "clicks_5m\t1"]);
    assert_eq!(browser.evaluate("document.querySelectorAll('img, b').length").unwrap(), 0);
    assert_eq!(browser.evaluate("document.title").unwrap(), format!("Freshet: {}", pipeline.name));

    worker.stop();
    browser.expect("#workers", &["No worker is running"]);
    let is_withheld_visible =
        || browser.evaluate("document.querySelector('#withheld').checkVisibility()").unwrap() == true;
    assert!(!is_withheld_visible());
    report_withheld(&pipeline, vec![make_entry(&["clicks_24h", MARKUP], GapCause::JournalLoss)]);
    let columns = format!("user\tclicks_24h, {MARKUP}");
    browser.expect("#withheld", &[&columns, "the journal lost records", "run `freshet reprocess`"]);
    assert!(is_withheld_visible());
    assert_eq!(browser.evaluate("document.querySelectorAll('img, b').length").unwrap(), 0);
    report_withheld(&pipeline, Vec::new());
    eventually(|| (!is_withheld_visible()).then_some(()).context("#withheld is still visible"));
    open.stop();
    browser.expect("body", &["Lag is unknown: the monitor does not answer"]);

    browser.ask("url", json!({ "url": private.url("/#view=user&key=u2") })).unwrap();
    browser.expect("body", &["Off, as rows are user data"]);
    browser.expect("#row", &["set `lookup = true`"]);
    assert_eq!(private.get("/row?view=user&key=u2").unwrap().0, 403);
}
