use std::io::{Write, stdout};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, anyhow};
use axum::Router;
use axum::routing::get;
use bytesize::ByteSize;
use clap::Args;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use super::ConfigFile;
use crate::archive::{Archiver, Landed, Options};
use crate::files::Place;
use crate::time::{Millis, parse_duration};
use crate::worker::{LONGEST_STOP, install_metrics, listen, termination};

/// Land the source topics as Parquet, each record once. Start as many as you need: they share the work through Kafka
#[derive(Args)]
#[command(after_help = "\
Examples:
  freshet archive --out s3://lake/events --config shop.toml
  freshet archive --out lake --once --config shop.toml")]
pub struct Archive {
    #[command(flatten)]
    config: ConfigFile,
    /// A folder, or a URL such as s3://BUCKET/PATH
    #[arg(long, value_name = "DIR")]
    out: String,
    /// Land what the topics hold now, and stop
    #[arg(long)]
    pub(super) once: bool,
    /// Write files once this much is gathered in memory
    #[arg(long, default_value = "128MiB", value_name = "BYTES", value_parser = size)]
    size: usize,
    /// Write files and record the coverage at least this often
    #[arg(long, default_value = "15m", value_name = "DURATION", value_parser = parse_duration, conflicts_with = "once")]
    every: Millis,
    /// Keep only the mapped fields of these event types. No other field of theirs can ever be read
    #[arg(long, value_delimiter = ',', value_name = "TYPE,...")]
    without_raw: Vec<String>,
    /// Serve /metrics, /healthz and /readyz here
    #[arg(long, value_name = "IP:PORT", conflicts_with = "once")]
    listen: Option<SocketAddr>,
}

fn size(text: &str) -> Result<usize, &'static str> {
    let size = text.parse::<ByteSize>().ok().filter(|size| (ByteSize::kib(64)..=ByteSize::gib(4)).contains(size));
    size.map(|size| size.0 as usize).ok_or("write a size from 64KiB to 4GiB")
}

impl Archive {
    pub async fn run(self) -> anyhow::Result<()> {
        let (plan, place, runtime) = (self.config.load()?, self.out.parse::<Place>()?, Handle::current());
        let options = Options { size: self.size, every: self.every, without_raw: self.without_raw };
        let trouble = format!("cannot archive to {place}");
        let open = move || Archiver::open(plan, place.store()?, options, runtime);
        if self.once {
            let Landed { records, files, bytes } = spawn_blocking(|| open()?.once()).await?.context(trouble)?;
            return Ok(writeln!(stdout(), "archived {records} records in {files} files, {}", ByteSize(bytes))?);
        }

        let (stop, is_stopping) = (termination()?, Arc::new(AtomicBool::new(false)));
        if let Some(address) = self.listen {
            let (metrics, fine) = (install_metrics()?, || get(async || "ok\n"));
            let routes = Router::new().route("/metrics", get(async move || metrics.render()));
            listen(address, routes.route("/healthz", fine()).route("/readyz", fine())).await?;
        }
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "archiving");
        let mut work = spawn_blocking({
            let is_stopping = Arc::clone(&is_stopping);
            move || open().map(|archiver| archiver.serve(&is_stopping))
        });
        tokio::select! {
            ended = &mut work => return Err(ended?.err().unwrap_or(anyhow!("it ended unexpectedly")).context(trouble)),
            () = stop => is_stopping.store(true, Ordering::Relaxed),
        }
        if tokio::time::timeout(LONGEST_STOP, work).await.is_err() {
            tracing::warn!("stopped before the last files were written; their records will be read again");
        }
        Ok(())
    }
}
