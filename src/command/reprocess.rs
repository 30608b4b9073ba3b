use std::io::{Write, stdout};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use clap::Args;
use tokio::runtime::Handle;

use super::ConfigFile;
use super::withheld::{format_outcomes, print_withheld_columns};
use crate::clock::now;
use crate::config::Plan;
use crate::config::definitions::Definitions;
use crate::deployment::require_running_definitions;
use crate::feed::reprocess_sources;
use crate::files::{Crew, threads_or_cores};
use crate::kafka::{JournalReader, StatusReader};
use crate::lag::report::PERIOD;
use crate::time::{Millis, format_duration, parse_duration};

/// A worker that has not reported for this long is gone.
const MAX_REPORT_AGE: Millis = 4 * PERIOD;
const ROW_TIMEOUT: Duration = Duration::from_secs(30);

/// Fill withheld columns by reading the source topics again, as far back as they reach. Workers keep running
#[derive(Args)]
#[command(after_help = "\
Examples:
  freshet reprocess --config shop.toml
  freshet reprocess --config shop.toml --threads 8 --timeout 10m")]
pub struct Reprocess {
    /// How long to wait until every running worker has this config's definitions
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_duration)]
    timeout: Millis,
    /// Threads that read. By default, one for each core
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    threads: Option<u16>,
    #[command(flatten)]
    config: ConfigFile,
}

impl Reprocess {
    pub async fn run(self) -> anyhow::Result<()> {
        let (plan, runtime, crew) = (Arc::new(self.config.load()?), Handle::current(), Crew::default());
        let result = tokio::task::spawn_blocking(move || {
            let result = self.reprocess(&plan, &runtime, &crew);
            crew.end();
            result
        });
        result.await?
    }

    fn reprocess(&self, plan: &Arc<Plan>, runtime: &Handle, crew: &Crew) -> anyhow::Result<()> {
        let has_workers = self.wait_for_deploy(plan, crew)?;
        let journal = JournalReader::of_started(plan)?;
        if !has_workers {
            require_running_definitions(&journal.plan)?;
        }
        let began = Instant::now();
        let tally = reprocess_sources(&journal, threads_or_cores(self.threads), runtime, crew)?;
        crew.end();
        match tally {
            None => writeln!(stdout(), "there is nothing that the source topics can fill")?,
            Some(tally) => {
                let (count, seconds) = (tally.records(), began.elapsed().as_secs_f64());
                writeln!(stdout(), "reprocessed {count} records in {seconds:.1} s{}", format_outcomes(&tally))?;
                if !(has_workers && journal.await_rows(ROW_TIMEOUT)?) {
                    writeln!(stdout(), "the workers have not written all rows yet: see `freshet lag`")?;
                }
            }
        }
        print_withheld_columns(plan)
    }

    /// Waits while a worker with other definitions runs, since it keeps adding gaps. Returns whether any worker runs.
    fn wait_for_deploy(&self, plan: &Plan, crew: &Crew) -> anyhow::Result<bool> {
        let (digest, status) = (Definitions::from_plan(plan).compute_feature_digest(), StatusReader::new(plan)?);
        let (deadline, mut is_announced) = (now().steady + self.timeout, false);
        while status.exists()? {
            let since = now().wall - MAX_REPORT_AGE;
            let reports = status.reports(since)?.into_iter().filter(|(time, _)| *time >= since);
            let mut latest: std::collections::BTreeMap<_, _> =
                reports.map(|(_, report)| (report.worker.clone(), report)).collect();
            latest.retain(|_, report| !report.loops.is_empty());
            let Some(other) = latest.values().find(|report| report.definitions != digest) else {
                return Ok(!latest.is_empty());
            };
            let (worker, timeout) = (other.worker.escape_debug(), format_duration(self.timeout));
            ensure!(
                now().steady < deadline,
                "after {timeout}, the worker {worker} still has other definitions: finish the deploy, or use its config"
            );
            if !std::mem::replace(&mut is_announced, true) {
                crew.say(format_args!(
                    "waiting up to {timeout} for workers with other definitions to stop, such as {worker}"
                ));
            }
            std::thread::sleep(Duration::from_secs(1));
        }
        Ok(false)
    }
}
