use clap::Args;
use futures_util::FutureExt;
use tokio::runtime::Handle;

use super::{ConfigFile, Listen};
use crate::kafka::{Rotation, Stamps};
use crate::sink::Sinks;
use crate::worker::{Stages, Worker, install_metrics, listen, termination};

/// Run a worker. Start as many as you need: they share the work through Kafka
#[derive(Args)]
#[command(after_help = "\
Examples:
  freshet run --config shop.toml
  freshet run --config shop.toml --stage ingest --threads 4")]
pub struct Run {
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten)]
    listen: Listen,
    /// Ingest holds no state, so a large site can scale it on its own
    #[arg(long, value_enum, default_value = "both")]
    stage: Stages,
    /// Threads for each stage
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    threads: u16,
}

impl Run {
    pub async fn run(self) -> anyhow::Result<()> {
        let stop = termination()?.shared();
        let mut worker = Worker::new(self.config.load()?, self.stage, self.threads.into());
        let metrics = install_metrics()?;
        let address = listen(self.listen.or(&worker.plan), worker.routes(metrics.clone())).await?;
        let (pipeline, memory) = (&worker.plan.name, bytesize::ByteSize(worker.budget.bytes));
        tracing::info!(version = env!("CARGO_PKG_VERSION"), pipeline, %address, %memory, "starting");
        tokio::select! {
            prepared = worker.prepare() => prepared?,
            () = stop.clone() => return Ok(()),
        }
        loop {
            let rotation = Rotation::new(&worker.plan);
            let end = async {
                tokio::select! {
                    () = stop.clone() => {}
                    () = rotation.due() => {}
                }
            };
            let work = worker.run(Stamps::Broker, || Sinks::connect(&worker.plan, &Handle::current()), end);
            tokio::select! {
                result = worker.reporting(metrics.clone(), work) => result?,
                never = worker.serve_orphan_scans() => match never {},
            }
            if stop.clone().now_or_never().is_some() {
                return Ok(());
            }
        }
    }
}
