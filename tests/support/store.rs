//! A pipeline's own Redis: standalone, under a Sentinel, or a Cluster.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::{
    eventually,
    process::{Port, Process, launcher, tethered},
    redis::Redis,
};
use crate::oracle::Stored;

const MASTER: &str = "mymaster";

enum Shape {
    Standalone,
    Sentinel(Redis),
    Cluster { _bus_ports: Vec<Port> },
}

pub struct Store {
    pub nodes: Vec<Redis>,
    shape: Shape,
}

impl Store {
    pub fn standalone() -> Self {
        Self { nodes: vec![Redis::start(&[])], shape: Shape::Standalone }
    }

    pub fn valkey() -> Self {
        Self { nodes: vec![Redis::start_program(launcher("valkey"), &[])], shape: Shape::Standalone }
    }

    /// A master, a replica and a Sentinel that fails over only when told to, however busy the machine is.
    pub fn sentinel() -> Self {
        let master = Redis::start(&[]);
        let port = master.port.number.to_string();
        let replica = Redis::start(&["--replicaof", "127.0.0.1", &port]);
        replica.expect_info("master_link_status", |status| status == "up");
        let sentinel = Redis::start_sentinel(&format!(
            "sentinel monitor {MASTER} 127.0.0.1 {port} 1\n\
             sentinel down-after-milliseconds {MASTER} 600000\n\
             sentinel failover-timeout {MASTER} 20000\n"
        ));
        Self { nodes: vec![master, replica], shape: Shape::Sentinel(sentinel) }
    }

    /// Three masters with a replica each, which also fail over only when told to.
    pub fn cluster() -> Self {
        let bus_ports: Vec<_> = (0..6).map(|_| Port::reserve()).collect();
        let node = |bus: &Port| {
            let bus = bus.number.to_string();
            Redis::start(&["--cluster-enabled", "yes", "--cluster-port", &bus, "--cluster-replica-no-failover", "yes"])
        };
        let nodes: Vec<_> = bus_ports.iter().map(node).collect();
        let mut create = tethered("redis-cli");
        create.args(["--cluster", "create"]).args(nodes.iter().map(|node| node.port.address()));
        create.args(["--cluster-replicas", "1", "--cluster-yes"]);
        let mut create = Process::start("redis-cli", create);
        assert!(create.wait().success());
        for node in &nodes {
            eventually(|| {
                ensure!(node.ask::<String>(&["CLUSTER", "INFO"])?.contains("cluster_state:ok"));
                Ok(())
            });
        }
        Self { nodes, shape: Shape::Cluster { _bus_ports: bus_ports } }
    }

    /// The config's `[[sink]]`.
    pub fn sink(&self) -> Value {
        match &self.shape {
            Shape::Standalone => json!({ "type": "redis", "url": self.nodes[0].url() }),
            Shape::Sentinel(sentinel) => json!({ "type": "redis", "url": [sentinel.url()], "master": MASTER }),
            Shape::Cluster { .. } => json!({ "type": "redis", "url": [self.nodes[0].url(), self.nodes[1].url()] }),
        }
    }

    /// Where in `nodes` they are.
    pub fn masters(&self) -> Vec<usize> {
        let is_master = |node: &Redis| match &self.shape {
            Shape::Sentinel(sentinel) => {
                let address: (String, u16) = sentinel.ask(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", MASTER]).unwrap();
                address.1 == node.port.number
            }
            _ => node.is_running() && node.info("role") == "master",
        };
        (0..self.nodes.len()).filter(|&index| is_master(&self.nodes[index])).collect()
    }

    pub fn master(&self) -> &Redis {
        &self.nodes[self.masters()[0]]
    }

    /// Where in `nodes` the master that holds a key is.
    pub fn holder(&self, key: &str) -> usize {
        let holds = |&index: &usize| self.nodes[index].ask(&["EXISTS", key]).unwrap_or(false);
        self.masters().into_iter().find(holds).expect("the key should exist")
    }

    pub fn replica_of(&self, master: usize) -> &Redis {
        let port = self.nodes[master].port.number.to_string();
        self.nodes.iter().find(|node| node.is_running() && node.info("master_port") == port).unwrap()
    }

    /// The hashes under a prefix, by the rest of their keys.
    pub fn hashes(&self, prefix: &str) -> Result<BTreeMap<String, Stored>> {
        let mut hashes = BTreeMap::new();
        for master in self.masters() {
            hashes.extend(self.nodes[master].hashes(prefix)?);
        }
        Ok(hashes)
    }

    /// From now on the master's replica gets no more writes, and keeps what it has.
    pub fn cut_off_replica(&self, master: usize) {
        let replica = self.replica_of(master);
        replica.expect_info("master_link_status", |status| status == "up");
        replica.run(&["CONFIG", "SET", "masteruser", "nobody", "masterauth", "wrong"]);
        self.nodes[master].run(&["CLIENT", "KILL", "TYPE", "replica"]);
        replica.expect_info("master_link_status", |status| status == "down");
    }

    /// Makes the master's replica the master, whether the old one lives or not.
    pub fn promote_replica(&self, master: usize) {
        let replica = self.replica_of(master);
        match &self.shape {
            Shape::Standalone => unreachable!("it has no replica"),
            Shape::Cluster { .. } => replica.run(&["CLUSTER", "FAILOVER", "TAKEOVER"]),
            Shape::Sentinel(sentinel) => eventually(|| {
                if self.masters() == [master] {
                    sentinel.ask::<()>(&["SENTINEL", "FAILOVER", MASTER])?;
                    bail!("the failover has not ended");
                }
                Ok(())
            }),
        }
        replica.run(&["CONFIG", "SET", "masteruser", "", "masterauth", ""]);
    }

    /// Brings a Sentinel's killed node back, as a replica.
    pub fn rejoin(&mut self, node: usize) {
        let port = self.master().port.number.to_string();
        self.nodes[node].launch(&["--replicaof", "127.0.0.1", &port]);
        self.nodes[node].expect_info("master_link_status", |status| status == "up");
    }
}
