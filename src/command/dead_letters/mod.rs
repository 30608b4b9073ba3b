//! `dead-letters list` and `dead-letters replay`.

mod causes;
mod replay;

use std::io::{Write, stdout};
use std::sync::Arc;

use anyhow::{Context, ensure};
use causes::Causes;
use clap::builder::PossibleValuesParser;
use clap::{Args, Subcommand};
use tokio::runtime::Handle;

use super::ConfigFile;
use crate::clock::now;
use crate::config::{Plan, Side, suggestion};
use crate::ingest::{Letter, Reason};
use crate::kafka::{Inspector, Scan, looking};
use crate::port::Record;
use crate::time::{Millis, parse_duration, parse_time};
use crate::value::Value;

/// Show the records that were set aside, or feed them in again
#[derive(Args)]
#[command(after_help = "\
Examples:
  freshet dead-letters list --since 2h --config shop.toml
  freshet dead-letters replay --reason no_key --since 2027-03-01T08:00:00Z --config shop.toml")]
pub struct DeadLetters {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    config: ConfigFile,
}

#[derive(Subcommand)]
enum Action {
    /// Count them by topic and reason, with the latest of each
    List {
        #[command(flatten)]
        choice: Choice,
        /// Print one JSON object for each cause
        #[arg(long)]
        json: bool,
    },
    /// Read them again with this config, and put their events into the journal. Repeating it does no harm
    Replay {
        #[command(flatten)]
        choice: Choice,
        /// Say what would become of them, and write nothing
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Args)]
struct Choice {
    /// Only those set aside for these reasons
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(Reason::ALL.map(Reason::name)))]
    reason: Vec<String>,
    /// Only those from these source topics
    #[arg(long, value_delimiter = ',')]
    topic: Vec<String>,
    /// Only those set aside from this time on, or within this duration, such as 2h
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Millis>,
    /// Only those set aside before this time, or longer ago than this duration
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Millis>,
}

fn moment(text: &str) -> Result<Millis, &'static str> {
    (parse_duration(text).ok().map(|ago| now().wall - ago))
        .or_else(|| parse_time(Value::from_text(text.as_bytes()), None))
        .ok_or("write a time with its zone, such as 2027-03-01T08:00:00Z, or a duration such as 2h")
}

impl DeadLetters {
    pub async fn run(self) -> anyhow::Result<()> {
        let (plan, runtime) = (Arc::new(self.config.load()?), Handle::current());
        let work = move || match self.action {
            Action::List { choice, json } => list(&plan, &choice, json),
            Action::Replay { choice, dry_run } => replay::replay(&plan, &choice, dry_run, &runtime),
        };
        tokio::task::spawn_blocking(work).await?
    }
}

fn list(plan: &Plan, choice: &Choice, json: bool) -> anyhow::Result<()> {
    let mut causes = Causes::default();
    choice.visit(plan, |letter| {
        causes.add(letter);
        Ok(())
    })?;
    let mut out = stdout().lock();
    if json {
        return Ok(causes.write_json(&mut out)?);
    }
    writeln!(out, "{} dead letters in {}", causes.total(), plan.names.dead_letters)?;
    // A topic that is no source any more can still have dead letters.
    for topic in choice.topic.iter().filter(|topic| causes.total() == 0 && plan.source_of(topic).is_none()) {
        writeln!(out, "no source reads `{topic}`: {}", suggestion(topic, plan.source_topics()))?;
    }
    Ok(causes.write(&mut out)?)
}

impl Choice {
    /// Of those that the topic holds now.
    fn visit(&self, plan: &Plan, mut visit: impl FnMut(Letter) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let (topic, times) = (&plan.names.dead_letters, self.since.unwrap_or(0)..self.until.unwrap_or(Millis::MAX));
        ensure!(!times.is_empty(), "`--since` must be earlier than `--until`");
        let config = looking(plan, Side::Own);
        let runs = Inspector::with(&config)?.held([topic])?;
        ensure!(!runs.is_empty(), "there is no topic `{topic}`: a worker makes it when it starts; check `name`");
        let allows = |given: &[String], own: &str| given.is_empty() || given.iter().any(|given| given == own);
        let read = Scan::new(&config, runs)?.finish(|_, records| {
            let timely = records.iter().filter(|record| record.timestamp().is_some_and(|time| times.contains(&time)));
            (timely.filter_map(Letter::read))
                .filter(|letter| allows(&self.reason, &letter.reason) && allows(&self.topic, &letter.partition.topic))
                .try_for_each(&mut visit)
        });
        read.with_context(|| format!("stopped before the end of `{topic}`"))
    }
}
