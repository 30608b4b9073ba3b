//! The binary under test, as a command and as a running worker.

use std::{env, fs, path::PathBuf};

use anyhow::{Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use super::{
    eventually, http,
    process::{Port, Process, scratch, tethered},
};

/// Starts `freshet WORDS`, with `--config` when there is one.
fn start(words: &[&str], config: Option<&str>) -> (Process, TempDir) {
    let binary = env::var_os("FRESHET").map_or(env!("CARGO_BIN_EXE_freshet").into(), PathBuf::from);
    let (mut command, folder) = (tethered(binary.canonicalize().unwrap()), scratch());
    command.args(words);
    if let Some(config) = config {
        let file = folder.path().join("freshet.toml");
        fs::write(&file, config).unwrap();
        command.arg("--config").arg(file);
    }
    (Process::start(&format!("freshet {}", words.join(" ")), command), folder)
}

/// A command that has ended.
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn freshet(words: &[&str], config: Option<&str>) -> Ended {
    let (mut process, _folder) = start(words, config);
    Ended { code: process.wait().code(), stdout: process.read("stdout"), stderr: process.read("stderr") }
}

impl Ended {
    /// Returns what it printed.
    #[track_caller]
    pub fn succeeded(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// It failed in good order, and said all of these.
    #[track_caller]
    pub fn refused(self, naming: &[&str]) {
        let said = self.stdout + &self.stderr;
        assert!(self.code.is_some_and(|code| code != 0), "it ended with {:?}: {said}", self.code);
        assert!(!said.contains("panicked"), "{said}");
        assert!(naming.iter().all(|word| said.contains(word)), "it should name {naming:?}: {said}");
    }
}

/// A process that serves on `listen`. Dropping it is `kill -9`.
pub struct Worker {
    pub process: Process,
    port: Port,
    _folder: TempDir,
}

impl Worker {
    pub fn start(words: &[&str], mut config: Value) -> Self {
        let port = Port::reserve();
        config["listen"] = port.address().into();
        let (process, folder) = start(words, Some(&toml::to_string(&config).unwrap()));
        Self { process, port, _folder: folder }
    }

    /// For a command that serves only where `--listen` says.
    pub fn start_listening(words: &[&str], config: Value) -> Self {
        let port = Port::reserve();
        let (process, folder) =
            start(&[words, &["--listen", &port.address()]].concat(), Some(&toml::to_string(&config).unwrap()));
        Self { process, port, _folder: folder }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.port.address())
    }

    pub fn get(&self, path: &str) -> Result<(u16, String)> {
        http::get(&self.url(path))
    }

    pub fn json(&self, path: &str) -> Result<Value> {
        let (status, body) = self.get(path)?;
        ensure!(status == 200, "{path} says {status} {body}");
        Ok(serde_json::from_str(&body)?)
    }

    #[track_caller]
    pub fn ready(mut self) -> Self {
        self.expect_ready();
        self
    }

    #[track_caller]
    pub fn expect_ready(&mut self) {
        eventually(|| {
            self.process.assert_running();
            let (status, body) = self.get("/readyz")?;
            ensure!(status == 200, "not ready: {body}");
            Ok(())
        });
    }

    #[track_caller]
    pub fn assert_healthy(&self) {
        let (status, body) = self.get("/healthz").unwrap();
        assert_eq!(status, 200, "{body}");
    }

    /// The sum of a metric's samples that have these labels.
    pub fn total(&self, metric: &str, labels: &[(&str, &str)]) -> Result<f64> {
        let (status, text) = self.get("/metrics")?;
        ensure!(status == 200);
        let samples = text.lines().filter(|line| line.split(['{', ' ']).next() == Some(metric));
        let samples =
            samples.filter(|line| labels.iter().all(|(name, value)| line.contains(&format!("{name}=\"{value}\""))));
        samples.map(|line| Ok(line.rsplit(' ').next().unwrap().parse::<f64>()?)).sum()
    }

    #[track_caller]
    pub fn expect_total(&self, expected: usize, metric: &str, labels: &[(&str, &str)]) {
        eventually(|| {
            let total = self.total(metric, labels)?;
            ensure!(total == expected as f64, "{metric}{labels:?} is {total}, expected {expected}");
            Ok(())
        });
    }

    /// Sends SIGTERM, which must end it with status 0. Returns its log.
    #[track_caller]
    pub fn stop(mut self) -> String {
        self.process.signal("TERM");
        assert_eq!(self.process.wait().code(), Some(0));
        let log = self.process.output();
        assert!(!log.contains("panicked"));
        log
    }
}
