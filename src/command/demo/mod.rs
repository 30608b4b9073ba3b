mod screen;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::routing::get;
use axum::{Json, Router};
use clap::Args;
use rdkafka::mocking::MockCluster;
use screen::Screen;

use super::generate::Load;
use crate::config::{self, Endpoint, Plan, Secret};
use crate::kafka::Stamps;
use crate::port::Sink;
use crate::sink::Sinks;
use crate::sink::memory::MemorySink;
use crate::traffic::{Encoding, Mix, SCHEMA};
use crate::worker::{Stages, Worker, install_metrics, listen, termination};

const CONFIG: &str = include_str!("../../../config/shop.toml");
const SCHEMA_ID: u32 = 1;

/// Watch the real pipeline work, on an embedded broker, registry and store
#[derive(Args)]
#[command(after_help = "\
Examples:
  freshet demo
  freshet demo --seconds 10 --rate 50000")]
pub struct Demo {
    /// Stop after this long, if Ctrl-C does not come first
    #[arg(long, default_value_t = 60, value_name = "N")]
    seconds: u64,
    /// Events a second
    #[arg(long, default_value_t = 10_000, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=500_000))]
    rate: u64,
}

impl Demo {
    pub async fn run(self) -> anyhow::Result<()> {
        let interrupted = termination()?;
        let broker = MockCluster::new(1)?;
        let plan = embedded_plan(broker.bootstrap_servers()).await?;
        for topic in plan.source_topics().chain([plan.names.dead_letters.as_str()]) {
            broker.create_topic(topic, 4, 1)?;
        }
        broker.create_topic(&plan.names.journal, plan.shards as i32, 1)?;

        let (worker, store) = (Worker::new(plan, Stages::Both, 1), Arc::default());
        let mut screen = Screen::new(&worker, install_metrics()?, &store);
        let load = Load { rate: self.rate, mix: Mix::Rich, users: 20_000, seed: 1, events: None, seconds: None };
        let (plan, is_stopping) = (Arc::clone(&worker.plan), Arc::new(AtomicBool::new(false)));
        let stops_traffic = Arc::clone(&is_stopping);
        let traffic =
            tokio::task::spawn_blocking(move || load.produce(&plan, (Encoding::Avro, Some(SCHEMA_ID)), &stops_traffic));

        let mut shown = Ok(());
        let show = async {
            tokio::select! {
                () = interrupted => {}
                result = screen.show_for(Duration::from_secs(self.seconds)) => shown = result,
            }
            is_stopping.store(true, Ordering::Relaxed);
        };
        let sinks = || Sinks::of([Box::new(MemorySink::new(&store)) as Box<dyn Sink + Send>]);
        worker.run(Stamps::Local, sinks, show).await?;
        traffic.await??;
        Ok(shown.and_then(|()| screen.close())?)
    }
}

/// The shop example, pointed at the embedded broker and at a registry that this starts.
async fn embedded_plan(brokers: String) -> anyhow::Result<Plan> {
    let schema = get(|| async { Json(serde_json::json!({ "schema": SCHEMA })) });
    let registry =
        listen(([127, 0, 0, 1], 0).into(), Router::new().route(&format!("/schemas/ids/{SCHEMA_ID}"), schema)).await?;
    let mut plan = config::parse(CONFIG, Path::new("config/shop.toml"), &|_| None)?;
    let url = Endpoint(Secret(format!("http://{registry}").parse()?));
    plan.registry = Some(config::Registry { url, authorization: None, tls: config::Tls::default() });
    plan.kafka.source.brokers = brokers;
    // Under the classic protocol, the embedded broker keeps a new group waiting for three seconds.
    plan.kafka.source.properties.insert("group.protocol".into(), Secret("consumer".into()));
    Ok(plan)
}
