//! Lists the sinks' keys for shards that have lost events or have no commit, so that they can delete the rows that they no longer know.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use super::Worker;
use crate::config::{Plan, Target};
use crate::feature::View;
use crate::journal::shard_of;
use crate::sink::RowReader;
use crate::sink::redis::Traces;
use crate::stage::Board;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_secs(30);

impl Worker {
    pub async fn serve_orphan_scans(&self) -> Infallible {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let requests = self.board.orphan_scan_requests.iter().map(|entry| (*entry.key(), *entry));
            let requests: BTreeMap<_, _> = requests.collect();
            if !requests.is_empty()
                && let Err(error) = scan_sinks(&self.plan, &self.board, &requests).await
            {
                tracing::warn!("cannot list the sinks' keys, so rows of lost events may remain: {error:#}");
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
        }
    }
}

async fn scan_sinks(plan: &Plan, board: &Board, requests: &BTreeMap<u32, u64>) -> anyhow::Result<()> {
    let mut keys: BTreeMap<_, _> = requests.keys().map(|shard| (*shard, vec![Vec::new(); plan.views.len()])).collect();
    for sink in &plan.sinks {
        for view in &sink.views {
            for key in list_row_keys(plan, &sink.target, &plan.views[*view]).await? {
                if let Some(keys_by_view) = keys.get_mut(&shard_of(&key, plan.shards)) {
                    keys_by_view[*view].push(key);
                }
            }
        }
    }
    for ((shard, id), keys_by_view) in requests.iter().zip(keys.into_values()) {
        board.orphan_scan_requests.remove_if(shard, |_, latest_id| latest_id == id);
        board.stored_keys.insert(*shard, (*id, keys_by_view));
    }
    Ok(())
}

async fn list_row_keys(plan: &Plan, target: &Target, view: &View) -> anyhow::Result<Vec<Vec<u8>>> {
    let (redis, feast) = match target {
        Target::Redis(redis) => (redis, None),
        Target::Feast(redis, feast) => (redis, Some(feast)),
        Target::Kafka(_) => return RowReader::open(plan, target).await?.keys(view).await,
    };
    // The worker's ACL may deny the keys of pipelines outside its prefix.
    Ok(Traces::open(plan, redis, feast, None, &redis.prefix).await?.list_row_keys(view).await?)
}
