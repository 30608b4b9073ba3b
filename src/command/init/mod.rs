mod draft;
mod guess;
mod trees;

use std::fs::File;
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use clap::Args;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use super::sample::latest;
use crate::config::{self, Plan, Side};
use crate::kafka::Admin;
use draft::{Draft, Encoding};
use guess::Guess;

/// Read a topic or a file of events, and write a commented first config from what is there
#[derive(Args)]
#[command(after_help = "\
Options are copied into the config as they are, so write a secret as '${VAR}' and set that variable.

Examples:
  freshet init --topic app_events --brokers localhost:9092 --registry http://localhost:8081
  freshet init --file events.jsonl --out shop.toml
  freshet init --topic raw --descriptors desc.pb --message shop.Event -X 'sasl.password=${KAFKA_PASSWORD}'")]
pub struct Init {
    /// The topic that the config reads. Without --file, its latest records are the sample
    #[arg(long, value_name = "NAME", required_unless_present = "file")]
    topic: Option<String>,
    /// A sample of events: JSON Lines or an Avro file
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
    #[arg(long, value_name = "HOST:PORT", default_value = "localhost:9092")]
    brokers: String,
    /// A librdkafka setting; repeat it for more
    #[arg(long = "property", short = 'X', value_name = "KEY=VALUE")]
    properties: Vec<String>,
    /// The schema registry, for records that name a schema
    #[arg(long, value_name = "URL", default_value = "http://localhost:8081")]
    registry: String,
    /// For bare Protobuf records: their desc.pb, relative to the config
    #[arg(long, value_name = "FILE", requires = "message", conflicts_with = "file")]
    descriptors: Option<String>,
    /// For bare Protobuf records: their message
    #[arg(long, value_name = "NAME", requires = "descriptors")]
    message: Option<String>,
    /// The pipeline's name
    #[arg(long, default_value = "recs")]
    name: String,
    /// Where to write the config. A file that is there is never replaced
    #[arg(long, value_name = "FILE", default_value = "freshet.toml")]
    out: PathBuf,
}

impl Init {
    pub async fn run(self) -> anyhow::Result<()> {
        let out = self.out.display();
        ensure!(!self.out.exists(), "{out} is there already: remove it, or choose another with --out");
        ensure!(self.properties.iter().all(|setting| setting.contains('=')), "write each --property as KEY=VALUE");
        let (encoding, trees) = match &self.file {
            Some(file) => trees::of_file(file).with_context(|| format!("cannot read {}", file.display()))?,
            None => {
                let encoding = if self.message.is_some() { Encoding::Protobuf } else { Encoding::Registry };
                let plan = Arc::new(parse(&self.draft(encoding, &Guess::of(&[])), &self.out)?);
                crate::kafka::check_properties(&plan)?;
                let (looked_for, runtime) = (Arc::clone(&plan), Handle::current());
                let find =
                    move || anyhow::Ok(Admin::new(&looked_for, Side::Source, runtime)?.check_sources(&looked_for)?);
                spawn_blocking(find).await??;
                trees::of_records(&plan, &latest(&plan).await?).await?
            }
        };
        ensure!(!trees.is_empty(), "the topic or file has no events to learn from: send some first");
        let guess = Guess::of(&trees);
        let text = self.draft(encoding, &guess);
        parse(&text, &self.out)?;
        let written = File::create_new(&self.out).and_then(|mut file| file.write_all(text.as_bytes()));
        written.with_context(|| format!("cannot write {out}"))?;
        writeln!(stdout(), "wrote {out} from {} records", trees.len())?;
        if guess.needs_zone {
            writeln!(stdout(), "their times name no zone: set `timezone` in it, or they are dead letters")?;
        }
        Ok(writeln!(
            stdout(),
            "its paths are guesses from their names: read it, then run `freshet check --config {out}`"
        )?)
    }

    fn draft(&self, encoding: Encoding, guess: &Guess) -> String {
        Draft { options: self, encoding, guess }.to_string()
    }
}

fn parse(text: &str, path: &Path) -> anyhow::Result<Plan> {
    config::parse(text, path, &|name| std::env::var(name).ok()).context("the options give no valid config")
}
