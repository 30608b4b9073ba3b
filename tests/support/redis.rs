//! One real Redis or Valkey process.

use std::{collections::BTreeMap, fs, path::PathBuf};

use anyhow::{Result, ensure};
use redis::{Connection, FromRedisValue};

use super::{
    PATIENCE, eventually,
    process::{Port, Process, scratch, tethered},
};
use crate::oracle::Stored;

pub struct Redis {
    process: Option<Process>,
    program: PathBuf,
    pub port: Port,
}

impl Redis {
    pub fn start(words: &[&str]) -> Self {
        Self::start_program("redis-server".into(), words)
    }

    pub fn start_program(program: PathBuf, words: &[&str]) -> Self {
        let mut redis = Self { process: None, program, port: Port::reserve() };
        redis.launch(words);
        redis
    }

    pub fn start_sentinel(config: &str) -> Self {
        // A Sentinel rewrites its config, so the file must stay.
        let file = scratch().keep().join("sentinel.conf");
        fs::write(&file, config).unwrap();
        Self::start(&[file.to_str().unwrap(), "--sentinel"])
    }

    /// Starts it empty, on the same port as before.
    pub fn launch(&mut self, words: &[&str]) {
        let mut command = tethered(&self.program);
        command.args(words).args(["--bind", "127.0.0.1", "--port", &self.port.number.to_string()]);
        command.args(["--save", "", "--repl-diskless-sync-delay", "0", "--loglevel", "warning"]);
        let mut process = Process::start(&self.url(), command);
        eventually(|| {
            process.assert_running();
            self.ask::<String>(&["PING"])
        });
        self.process = Some(process);
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.port.address())
    }

    pub fn connect(&self) -> Result<Connection> {
        let connection = redis::Client::open(self.url())?.get_connection_with_timeout(PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        Ok(connection)
    }

    pub fn ask<T: FromRedisValue>(&self, words: &[&str]) -> Result<T> {
        Ok(redis::cmd(words[0]).arg(&words[1..]).query(&mut self.connect()?)?)
    }

    #[track_caller]
    pub fn run(&self, words: &[&str]) {
        self.ask::<()>(words).unwrap();
    }

    /// One field of `INFO`; empty when there is none.
    pub fn info(&self, field: &str) -> String {
        let info: String = self.ask(&["INFO", "everything"]).unwrap();
        info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap_or_default().into()
    }

    #[track_caller]
    pub fn expect_info(&self, field: &str, holds: impl Fn(&str) -> bool) {
        eventually(|| {
            let value = self.info(field);
            ensure!(holds(&value), "{field} is {value:?}");
            Ok(())
        });
    }

    /// The hashes under a prefix, by the rest of their keys.
    pub fn hashes(&self, prefix: &str) -> Result<BTreeMap<String, Stored>> {
        let keys: Vec<String> = self.ask(&["KEYS", &format!("{prefix}*")])?;
        if keys.is_empty() {
            return Ok(BTreeMap::new());
        }
        let (mut reads, clustered) = (redis::pipe(), self.info("cluster_enabled") == "1");
        for key in &keys {
            if clustered {
                // Else a node would not show the keys of a slot that is still moving to it.
                reads.cmd("ASKING").ignore();
            }
            reads.hgetall(key);
        }
        let hashes: Vec<Stored> = reads.query(&mut self.connect()?)?;
        let names = keys.iter().map(|key| key[prefix.len()..].to_owned());
        Ok(names.zip(hashes).filter(|(_, hash)| !hash.is_empty()).collect())
    }
}
