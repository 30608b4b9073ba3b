use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use clap::{ArgGroup, Args};

use super::ConfigFile;
use crate::backfill::{Job, Part, When, is_within_calendar, narrowed};
use crate::files::write::output_format;
use crate::files::{Crew, Inputs, Place, threads_or_cores};
use crate::time::{Millis, parse_duration, parse_time};
use crate::value::Value;
use crate::worker::{memory_limit, termination};

/// What a thread's readers and writers need.
const MEMORY_A_THREAD: u64 = 128 << 20;

/// Compute features from files of events: at one time, or at each label's time. It needs no server
#[derive(Args)]
#[command(
    group(ArgGroup::new("when").required(true)),
    after_help = "\
Examples:
  freshet backfill events/ --at 2026-11-11T12:00:00Z --out rows.csv
  freshet backfill s3://lake/events --labels labels.parquet --delay 2s --out train.parquet"
)]
pub struct Backfill {
    #[command(flatten)]
    inputs: Inputs,
    /// Write a row for each key at this time: an epoch number, or a date and time
    #[arg(long, group = "when", value_name = "TIME")]
    at: Option<String>,
    /// Write each row of this file or folder with the features at its time. It has the key's fields and `time`
    #[arg(long, group = "when", value_name = "FILE")]
    labels: Option<String>,
    /// Take each label's features this long before its time, as a served row trails the events
    #[arg(long, conflicts_with = "at", value_name = "DURATION", value_parser = parse_duration)]
    delay: Option<Millis>,
    /// A path or URL that ends in .parquet, .jsonl or .csv. It appears only if the run succeeds
    #[arg(long, short, value_name = "FILE")]
    out: String,
    /// The view to compute [default: the first]
    #[arg(long)]
    view: Option<String>,
    /// Compute one of N shares of the keys, counted from 0
    #[arg(long, value_name = "I/N", default_value = "0/1")]
    part: Part,
    /// [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    threads: Option<u16>,
    /// Spill to disk to stay within this, such as 2GiB [default: the container's limit, or the machine's memory]
    #[arg(long, value_name = "SIZE")]
    memory: Option<ByteSize>,
    /// Where to spill [default: $TMPDIR, or /tmp]
    #[arg(long, value_name = "FOLDER")]
    temp: Option<PathBuf>,
    #[command(flatten)]
    config: ConfigFile,
}

impl Backfill {
    pub async fn run(self) -> anyhow::Result<()> {
        let (stop, crew) = (termination()?, Crew::default());
        let mut work = tokio::task::spawn_blocking({
            let crew = crew.clone();
            move || self.work(&crew)
        });
        let result = tokio::select! {
            result = &mut work => result,
            // The work ends by itself, and so removes its unfinished file.
            () = stop => {
                crew.stop();
                work.await
            }
        };
        crew.end();
        result?
    }

    fn work(self, crew: &Crew) -> anyhow::Result<()> {
        let (plan, out) = (self.config.load()?, self.out.parse::<Place>()?);
        output_format(&out)?;
        let view = self.view.as_deref().map_or(Ok(0), |name| plan.view_named(name)).map_err(anyhow::Error::msg)?;
        let when = match self.labels {
            Some(file) => When::Labels { file, delay: self.delay.unwrap_or(0) },
            None => {
                let given = self.at.unwrap_or_default();
                let zone = plan.sources.get(self.inputs.source).and_then(|source| source.timezone.as_ref());
                let at = parse_time(Value::from_text(given.as_bytes()), zone).filter(|at| is_within_calendar(*at));
                When::At(at.with_context(|| {
                    format!("--at is `{given}`: write a time from 1970 to 2108 with its zone, as 2026-11-11T12:00:00Z")
                })?)
            }
        };
        let memory = self.memory.map_or_else(memory_limit, |size| size.0);
        ensure!(memory >= 1 << 20, "--memory is {memory} bytes: give it a unit, as in 2GiB");
        let most_threads = if self.threads.is_some() { u64::MAX } else { (memory / MEMORY_A_THREAD).max(1) };
        let plan = Arc::new(narrowed(plan, view));
        let job = Job {
            view: Arc::clone(&plan.views[view]),
            source: self.inputs.source,
            skip_bad: self.inputs.skip_bad,
            part: self.part,
            threads: threads_or_cores(self.threads).min(most_threads as usize),
            memory: memory as usize,
            temp: self.temp.unwrap_or_else(std::env::temp_dir),
            crew: crew.clone(),
            plan,
        };
        let summary = job.run(&self.inputs, &when, &out)?;
        crew.end();
        let spilled =
            if summary.spilled > 0 { format!(", {} spilled", ByteSize(summary.spilled)) } else { String::new() };
        crew.say(format_args!(
            "Wrote {} rows of the view `{}` to {out} ({} rows read, {} duplicates{spilled}).",
            summary.rows_written, job.view.name, summary.rows_read, summary.duplicates
        ));
        Ok(())
    }
}
