use clap::Args;

use super::{ConfigFile, Listen};
use crate::monitor::Monitor;
use crate::worker::{listen, termination};

/// Serve lag, the wanted number of workers and a status page. It asks the brokers, and so works with every worker down
#[derive(Args)]
#[command(after_help = "\
Serves / (the status page), /metrics, /scale, /scale?stage=ingest, /scale?stage=compute, /healthz and /readyz.

Examples:
  freshet monitor --config shop.toml
  freshet monitor --config shop.toml --listen 127.0.0.1:9465    Beside a worker on the same machine")]
pub struct Serve {
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten)]
    listen: Listen,
}

impl Serve {
    pub async fn run(self) -> anyhow::Result<()> {
        let (stop, plan) = (termination()?, self.config.load()?);
        let (address, pipeline) = (self.listen.or(&plan), plan.name.clone());
        let address = listen(address, Monitor::start(plan)?.routes()).await?;
        tracing::info!(version = env!("CARGO_PKG_VERSION"), pipeline, %address, "monitoring");
        stop.await;
        Ok(())
    }
}
