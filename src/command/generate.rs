use std::io::{Write, stdout};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use clap::Args;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::DeliveryResult;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer, ProducerContext};
use schema_registry_converter::schema_registry_common::SchemaType;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use super::ConfigFile;
use crate::clock::now;
use crate::config::{Format, Plan, Side};
use crate::kafka::{self, Admin, Role};
use crate::registry;
use crate::traffic::{Encoding, Mix, SCHEMA, Traffic};
use crate::worker::termination;

const PARTITIONS: u32 = 6;
const DELIVER_WITHIN: Duration = Duration::from_secs(30);

/// Write seeded test traffic to the first source's topics: exposures, clicks and conversions, to the first three
#[derive(Args)]
#[command(after_help = "\
The events fit config/shop.toml. Missing topics are created. Do not aim it at topics that hold real traffic.

Examples:
  freshet generate --config shop.toml --rate 5000
  freshet generate --config shop.toml --rate 0 --events 1000000 --mix rich --seed 7
  freshet generate --config shop.toml --format protobuf")]
pub struct Generate {
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten)]
    load: Load,
    /// How to write the events [default: the source's format, and Avro for a registry]
    #[arg(long, value_enum)]
    format: Option<Encoding>,
}

#[derive(Args, Clone)]
pub(super) struct Load {
    /// Events a second; 0 is as fast as possible
    #[arg(long, default_value_t = 1_000, value_name = "N")]
    pub rate: u64,
    #[arg(long, value_enum, default_value = "seed")]
    pub mix: Mix,
    #[arg(long, default_value_t = 10_000, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub users: u32,
    /// The same seed gives the same ids, so a second run is all duplicates
    #[arg(long, default_value_t = 1, value_name = "N")]
    pub seed: u64,
    /// Stop after this many events
    #[arg(long, value_name = "N")]
    pub events: Option<u64>,
    /// Stop after this long. With neither limit, Ctrl-C stops it
    #[arg(long, value_name = "N")]
    pub seconds: Option<u64>,
}

impl Generate {
    pub async fn run(self) -> anyhow::Result<()> {
        let (plan, runtime) = (self.config.load()?, Handle::current());
        let encoding = self.encoding(&plan).await?;
        let (is_stopping, stop) = (Arc::new(AtomicBool::new(false)), termination()?);
        let on_signal = Arc::clone(&is_stopping);
        tokio::spawn(async move {
            stop.await;
            on_signal.store(true, Ordering::Relaxed);
        });
        let sent = spawn_blocking(move || {
            if plan.kafka.create_topics {
                let admin = Admin::new(&plan, Side::Source, runtime)?;
                plan.sources[0].topics.iter().try_for_each(|topic| admin.create(topic, PARTITIONS))?;
            }
            self.load.produce(&plan, encoding, &is_stopping)
        });
        let sent = sent.await??;
        Ok(writeln!(stdout(), "sent {sent} events")?)
    }

    /// With the id of its schema, where the source has a registry.
    async fn encoding(&self, plan: &Plan) -> anyhow::Result<(Encoding, Option<u32>)> {
        ensure!(!plan.sources[0].topics.is_empty(), "the first source has only patterns: name a topic to write to");
        let (encoding, schema_type, suffix) = match (&plan.sources[0].format, self.format) {
            (Format::Json, None | Some(Encoding::Json)) => return Ok((Encoding::Json, None)),
            (Format::Protobuf { .. }, None | Some(Encoding::Protobuf)) => return Ok((Encoding::Protobuf, None)),
            (Format::Registry, None | Some(Encoding::Avro)) => (Encoding::Avro, SchemaType::Avro, ""),
            (Format::Registry, Some(Encoding::Protobuf)) => (Encoding::Protobuf, SchemaType::Protobuf, "-protobuf"),
            (Format::Registry, Some(Encoding::Json)) => (Encoding::Json, SchemaType::Json, "-json"),
            _ => bail!("the first source could not read that --format: leave it out, or set format = \"registry\""),
        };
        let subject = format!("com.recommend.schema.UserBehaviorEvent{suffix}");
        Ok((encoding, Some(registry::Client::new(plan)?.register(&subject, schema_type, encoding.schema()).await?)))
    }
}

#[derive(Default)]
struct Failures(AtomicU64);

kafka::logs_as_usual!(Failures);

impl ProducerContext for Failures {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result
            && self.0.fetch_add(1, Ordering::Relaxed) == 0
        {
            tracing::error!(%error, "an event was not delivered");
        }
    }
}

impl Load {
    /// Blocks, and returns how many events the brokers took.
    pub fn produce(
        &self,
        plan: &Plan,
        (encoding, schema_id): (Encoding, Option<u32>),
        is_stopping: &AtomicBool,
    ) -> anyhow::Result<u64> {
        let mut settings = kafka::settings(plan, Role::Producer(Side::Source));
        settings.set("linger.ms", "10").set("compression.type", "snappy").set("batch.size", "65536");
        settings.set("message.timeout.ms", DELIVER_WITHIN.as_millis().to_string());
        let producer: BaseProducer<Failures> = kafka::client(&settings, Failures::default())?;
        let schema = apache_avro::Schema::parse_str(SCHEMA)?;
        let mut traffic = Traffic::new(&schema, 0, self.mix, self.users, self.seed)?.encoded(encoding, schema_id);
        let (topics, start, mut sent) = (&plan.sources[0].topics, Instant::now(), 0);
        let failures = || producer.context().0.load(Ordering::Relaxed);
        let is_over = |sent| {
            self.events.is_some_and(|events| sent >= events)
                || self.seconds.is_some_and(|seconds| start.elapsed().as_secs() >= seconds)
        };
        while !is_over(sent) && !is_stopping.load(Ordering::Relaxed) && failures() == 0 {
            if self.rate > 0 && sent as f64 >= start.elapsed().as_secs_f64() * self.rate as f64 {
                std::thread::sleep(Duration::from_millis(2));
                producer.poll(Duration::ZERO);
                continue;
            }
            let event = traffic.next(now().wall)?;
            let topic = &topics[event.topic.min(topics.len() - 1)];
            while let Err((error, _)) = producer.send(BaseRecord::to(topic).key(&event.key).payload(&event.value)) {
                ensure!(
                    error == KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull),
                    "cannot write to `{topic}`: {error}"
                );
                producer.poll(Duration::from_millis(5));
            }
            sent += 1;
            if sent.is_multiple_of(64) {
                producer.poll(Duration::ZERO);
            }
        }
        producer.flush(DELIVER_WITHIN).context("Kafka did not take the last events")?;
        ensure!(
            failures() == 0,
            "Kafka refused {} of {sent} events: check that the topics exist and can be written",
            failures()
        );
        Ok(sent)
    }
}
