//! Notices new certificates. librdkafka reads them once, so the clients must then be made again.

use std::time::Duration;

use rdkafka::producer::BaseProducer;

use super::{Role, settings};
use crate::config::{Plan, Side};

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Make it just before the clients.
pub struct Rotation<'p> {
    plan: &'p Plan,
    /// The latest contents that clients were made with, or could not be made with.
    tried: Contents,
    seen: Contents,
}

/// By content: a mounted secret is swapped through links, and is often written again unchanged.
type Contents = Vec<Option<Vec<u8>>>;

fn contents(plan: &Plan) -> Contents {
    let files = plan.kafka.sides().flat_map(|side| plan.kafka.cluster(side).tls_files());
    files.map(|file| std::fs::read(file).ok()).collect()
}

impl<'p> Rotation<'p> {
    pub fn new(plan: &'p Plan) -> Self {
        let seen = contents(plan);
        Self { plan, tried: seen.clone(), seen }
    }

    /// Whether the files have changed, have been still since the last call, and can be used.
    pub fn is_due(&mut self) -> bool {
        let before = std::mem::replace(&mut self.seen, contents(self.plan));
        if self.seen != before || self.seen == self.tried {
            return false;
        }
        self.tried = before;
        match self.plan.kafka.sides().try_for_each(|side| try_files(self.plan, side)) {
            Ok(()) => tracing::info!("the certificates have changed; connecting to Kafka again"),
            Err(error) => {
                tracing::warn!("the certificates have changed, but the former ones stay in use: {error:#}");
                return false;
            }
        }
        true
    }

    pub async fn due(mut self) {
        while !self.is_due() {
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}

/// Connects to nothing.
fn try_files(plan: &Plan, side: Side) -> anyhow::Result<()> {
    let mut config = settings(plan, Role::Inspector(side));
    config.remove("bootstrap.servers").create::<BaseProducer>().map(drop).map_err(super::settings::explain)
}

/// Closing a client waits for as long as its brokers are gone.
pub fn close_aside(clients: impl Send + 'static) {
    std::thread::spawn(move || drop(clients));
}
