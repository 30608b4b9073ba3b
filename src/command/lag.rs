use std::io::{IsTerminal, Write, stdout};
use std::sync::Arc;

use clap::Args;
use serde_json::json;

use super::ConfigFile;
use crate::clock::now;
use crate::config::Plan;
use crate::lag::report::PERIOD;
use crate::lag::{Cause, PartitionLag, Picture, StageLag, WithheldStatus};
use crate::monitor::{Look, Watcher, rest_of_period};
use crate::time::{SECOND, format_time};

/// A busy machine may need more than the three looks that a rate takes.
const MOST_LOOKS: usize = 5;
/// For each stage. Those with the oldest records come first.
const MOST_ROWS: usize = 20;

/// Show lag by partition and stage, where it is heading, and why. It watches for a few seconds to tell
#[derive(Args)]
#[command(after_help = "\
Examples:
  freshet lag --config shop.toml
  freshet lag --config shop.toml --watch
  freshet lag --config shop.toml --json | jq '.stages[].cause'")]
pub struct Lag {
    #[command(flatten)]
    config: ConfigFile,
    /// Show it again every two seconds, until Ctrl-C
    #[arg(long)]
    watch: bool,
    /// Print one JSON object, or with --watch one on each line
    #[arg(long)]
    json: bool,
    /// List every partition, and not only the 20 of each stage that lag most
    #[arg(long)]
    all: bool,
}

impl Lag {
    pub async fn run(self) -> anyhow::Result<()> {
        let plan = Arc::new(self.config.load()?);
        tokio::task::spawn_blocking(move || self.follow(&plan)).await?
    }

    fn follow(&self, plan: &Arc<Plan>) -> anyhow::Result<()> {
        // Closing a client can wait for ever for a broker, and the process ends right after.
        let mut watcher = std::mem::ManuallyDrop::new(Watcher::new(plan, PERIOD)?);
        let clear = if self.watch && !self.json && stdout().is_terminal() { "\x1b[H\x1b[2J" } else { "" };
        for looks in 1.. {
            let began = now().steady;
            match watcher.look() {
                Ok(look) if self.watch => writeln!(stdout(), "{clear}{}", self.render(plan, &look))?,
                Ok(look) if look.picture.stages[0].arriving.is_some() || looks >= MOST_LOOKS => {
                    return Ok(writeln!(stdout(), "{}", self.render(plan, &look).trim_end())?);
                }
                Ok(_) => {}
                Err(error) if !self.watch => return Err(error),
                Err(error) if self.json => writeln!(stdout(), "{}", json!({ "error": format!("{error:#}") }))?,
                Err(error) => writeln!(stdout(), "{clear}Lag is unknown: {error:#}")?,
            }
            std::thread::sleep(rest_of_period(began));
        }
        Ok(())
    }

    fn render(&self, plan: &Plan, Look { picture, blind, .. }: &Look) -> String {
        if self.json {
            let mut object = json!(picture);
            object["warning"] = json!(blind);
            return object.to_string();
        }
        let mut text = format!("{} at {}\n\n", plan.name, format_time(picture.time / SECOND * SECOND));
        for stage in &picture.stages {
            text += &format!("{:9}{}\n", stage.stage.name(), summary(stage, blind.is_some()));
            if blind.is_none() {
                text += &format!("{:9}{}\n", "", stage.diagnosis);
            }
        }
        text += &format!("{:9}{}\n\n", "workers", blind.clone().unwrap_or_else(|| pool(picture)));
        text.extend(picture.withheld.iter().map(format_withheld));
        let mut rows =
            vec![["STAGE", "PARTITION", "RECORDS", "OLDEST", "IN/S", "OUT/S", "TREND", "WORKER"].map(String::from)];
        let mut notes = String::new();
        for stage in &picture.stages {
            let (name, mut lags) = (stage.stage.name(), stage.partitions.iter().collect::<Vec<_>>());
            // Whole seconds, so that partitions which keep up stay in their order.
            lags.sort_by_key(|lag| {
                std::cmp::Reverse(lag.seconds.map_or(u64::MAX, |age| if age < 3.0 { 0 } else { age as u64 }))
            });
            let shown = if self.all { lags.len() } else { lags.len().min(MOST_ROWS) };
            rows.extend(lags[..shown].iter().map(|lag| row(name, lag)));
            if shown < lags.len() {
                notes += &format!(
                    "{} more {name} partitions have no older records: --all lists them.\n",
                    lags.len() - shown
                );
            }
            for lag in lags.iter().filter(|lag| lag.deleted_unread > 0) {
                let (count, topic, number) = (grouped(lag.deleted_unread), &lag.topic, lag.partition);
                notes += &format!("Retention has deleted {count} unread records of {topic}[{number}].\n");
            }
            for (lag, offset) in lags.iter().filter_map(|lag| Some((lag, lag.open_transaction_offset?))) {
                notes += &format!("An open transaction blocks {}[{}] at offset {offset}.\n", lag.topic, lag.partition);
            }
        }
        text + &table(&rows) + &notes
    }
}

fn summary(stage: &StageLag, is_blind: bool) -> String {
    let mut text = match (stage.partitions.is_empty(), stage.records, stage.cause) {
        (true, ..) => "NO TOPIC".into(),
        (_, 0, Cause::NoWorker) if !is_blind => "NO WORKER".into(),
        _ => stage.trend.words().to_uppercase(),
    };
    if stage.records > 0 {
        text += &format!(": {} records, the oldest {} old", grouped(stage.records), span(stage.seconds));
    }
    if let Some((arriving, done)) = stage.arriving.zip(stage.done).filter(|_| stage.records > 0) {
        text += &format!("; {} a second in, {} out", grouped(arriving.round() as i64), grouped(done.round() as i64));
    }
    if let Some(seconds) = stage.catch_up_seconds {
        text += &format!("; caught up in about {}", span(seconds));
    }
    text
}

fn format_withheld(WithheldStatus { entry, description, hint }: &WithheldStatus) -> String {
    let names = format!("{}: {}", entry.view, entry.columns.join(", "));
    let until = format_time(entry.until.saturating_add(SECOND - 1) / SECOND * SECOND);
    format!("WITHHELD {}\n{:9}until {until}, because {description}\n{:9}{hint}\n\n", names.escape_debug(), "", "")
}

fn pool(picture: &Picture) -> String {
    let describe = |running, answer: &crate::lag::Answer| {
        format!("{running} running, {} wanted ({})", answer.desired_replicas, answer.reason)
    };
    if picture.workers.iter().all(|worker| worker.stages.len() > 1) {
        return describe(picture.workers.len(), &picture.answer);
    }
    let pools = picture
        .stages
        .each_ref()
        .map(|stage| format!("{}: {}", stage.stage.name(), describe(stage.workers as usize, &stage.answer)));
    pools.join(&format!("\n{:9}", ""))
}

fn row(stage: &str, lag: &PartitionLag) -> [String; 8] {
    let rate = |rate: Option<f64>| rate.map_or("?".into(), |rate| grouped(rate.round() as i64));
    [
        stage.into(),
        format!("{}[{}]", lag.topic, lag.partition),
        grouped(lag.records),
        lag.seconds.map_or("?".into(), span),
        rate(lag.arriving),
        rate(lag.done),
        lag.trend.words().into(),
        lag.worker.as_ref().map_or("-".into(), |name| name.escape_debug().to_string()),
    ]
}

fn table(rows: &[[String; 8]]) -> String {
    let widths: [_; 8] = std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |row: &[String; 8]| {
        let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| match column {
            2..=5 => format!("{cell:>width$}"),
            _ => format!("{cell:width$}"),
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

fn grouped(number: i64) -> String {
    if number < 1_000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1_000), number % 1_000) }
}

fn span(seconds: f64) -> String {
    match seconds as u64 {
        _ if seconds == 0.0 => "0s".into(),
        ..10 => format!("{seconds:.1}s"),
        whole @ ..60 => format!("{whole}s"),
        whole @ ..3_600 => format!("{}m {:02}s", whole / 60, whole % 60),
        whole @ ..172_800 => format!("{}h {:02}m", whole / 3_600, whole / 60 % 60),
        whole => format!("{}d {:02}h", whole / 86_400, whole / 3_600 % 24),
    }
}
