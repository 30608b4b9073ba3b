//! Walks the names of a server's hashes, or those of every master of a Cluster.

use std::collections::HashMap;

use redis::cluster_routing::{RoutingInfo, SingleNodeRoutingInfo};
use redis::{RedisResult, Value, cmd, from_redis_value};

use super::Connection;

const PAGE: usize = 2_000;

pub(super) struct Keys {
    pattern: String,
    /// The masters still to be asked, the current one last. `None` is the only server.
    nodes: Vec<Option<(String, u16)>>,
    cursor: u64,
}

impl Connection {
    pub(super) async fn hashes(&mut self, pattern: &str) -> RedisResult<Keys> {
        let mut nodes = vec![None];
        if let Self::Cluster(_) = self {
            let slots: Vec<Vec<Value>> = self.query(cmd("CLUSTER").arg("SLOTS")).await?;
            let masters = slots.iter().filter_map(|range| range.get(2)?.as_sequence()?.get(..2));
            let address = |master: &[Value]| Ok(Some(from_redis_value(Value::Array(master.into()))?));
            nodes = masters.map(address).collect::<RedisResult<_>>()?;
            nodes.sort();
            nodes.dedup();
        }
        Ok(Keys { pattern: pattern.to_owned(), nodes, cursor: 0 })
    }

    /// What `pick` makes of each name that matches. One may come twice.
    pub async fn find_hashes<T>(&mut self, pattern: &str, pick: impl Fn(&[u8]) -> Option<T>) -> RedisResult<Vec<T>> {
        let (mut keys, mut found) = (self.hashes(pattern).await?, Vec::new());
        while let Some(page) = keys.next(self).await? {
            found.extend(page.iter().filter_map(|name| pick(name)));
        }
        Ok(found)
    }

    /// In order. One that is not there is empty.
    pub async fn read_hashes(&mut self, names: &[&Vec<u8>]) -> RedisResult<Vec<HashMap<Vec<u8>, Vec<u8>>>> {
        let replies = self.run_all(names.iter().map(|name| cmd("HGETALL").arg(name).clone()).collect()).await?;
        replies.into_iter().map(|reply| Ok(from_redis_value(reply)?)).collect()
    }
}

impl Keys {
    pub async fn next(&mut self, connection: &mut Connection) -> RedisResult<Option<Vec<Vec<u8>>>> {
        let Some(node) = self.nodes.last().cloned() else { return Ok(None) };
        let mut scan = cmd("SCAN");
        scan.arg(self.cursor).arg("MATCH").arg(&self.pattern).arg("COUNT").arg(PAGE).arg("TYPE").arg("hash");
        let (cursor, page) = match (connection, node) {
            (Connection::Cluster(cluster), Some((host, port))) => {
                let route = RoutingInfo::SingleNode(SingleNodeRoutingInfo::ByAddress { host, port });
                from_redis_value(cluster.route_command(scan, route).await?)?
            }
            (connection, _) => connection.query(&scan).await?,
        };
        self.cursor = cursor;
        if cursor == 0 {
            self.nodes.pop();
        }
        Ok(Some(page))
    }
}
