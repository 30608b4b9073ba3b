use std::io::{Write, stdout};
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use clap::Args;
use tokio::runtime::Handle;

use super::ConfigFile;
use crate::clock::now;
use crate::config::{Plan, Sink, Target};
use crate::deployment::load_stored_state;
use crate::journal::{key_hash, shard_of};
use crate::kafka::JournalReader;
use crate::shard::{Audit, Checkpoint, Fault, Finding, Sample};
use crate::sink::{Held, RowReader};

/// For the workers to commit what a first look saw under way. There may be none.
const PATIENCE: Duration = Duration::from_secs(5);

/// Recompute rows from the journal, and compare them with every sink. Traffic may go on; it changes nothing
#[derive(Args)]
#[command(after_help = "\
Examples:
  freshet verify --config shop.toml
  freshet verify --sample 10000 --config shop.toml")]
pub struct Verify {
    /// Take about this many of each sink's rows at random, and look for missing ones in the same share of the keys
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    sample: Option<u64>,
    #[command(flatten)]
    config: ConfigFile,
}

/// A view's index, and a key.
type RowId = (usize, Vec<u8>);

struct Auditor<'a> {
    plan: &'a Arc<Plan>,
    journal: &'a JournalReader,
    runtime: &'a Handle,
    sink: &'a Sink,
    reader: RowReader<'a>,
}

impl Verify {
    pub async fn run(self) -> anyhow::Result<()> {
        let (plan, runtime) = (Arc::new(self.config.load()?), Handle::current());
        tokio::task::spawn_blocking(move || self.verify(&plan, &runtime)).await?
    }

    fn verify(&self, plan: &Arc<Plan>, runtime: &Handle) -> anyhow::Result<()> {
        let (journal, mut wrong) = (&JournalReader::of_started(plan)?, 0);
        let plan = &load_stored_state(journal, runtime)?;
        for sink in &plan.sinks {
            let reader = runtime.block_on(RowReader::open(plan, &sink.target))?;
            let (rows, findings) = Auditor { plan, journal, runtime, sink, reader }.look_twice(self.sample)?;
            wrong += findings.len();
            // The verdict is the exit status, even if nobody reads on.
            let _ = report(plan, sink, rows, &findings);
        }
        ensure!(
            wrong == 0,
            "rows that differ from the journal: {wrong}. If the workers have this config and none is healing, delete \
             the rows and restart the workers, which then write all that is missing"
        );
        Ok(())
    }
}

impl Auditor<'_> {
    fn commits(&self) -> anyhow::Result<Vec<Checkpoint>> {
        let commits = self.journal.commits()?;
        ensure!(
            commits.iter().all(|commit| commit.timers > 0),
            "not every shard has been served yet, so its rows are not due: start a worker, and wait until it is ready"
        );
        Ok(commits)
    }

    /// A row can go and come back, or be healed, while it is looked at. So what seems wrong is looked at again.
    /// Also returns how many rows were compared.
    fn look_twice(&mut self, most: Option<u64>) -> anyhow::Result<(usize, Vec<Finding>)> {
        let commits = self.commits().or_else(|_| self.journal.await_rows(PATIENCE).and_then(|_| self.commits()))?;
        let mut ids = Vec::new();
        for view in &self.sink.views {
            let keys = self.runtime.block_on(self.reader.keys(&self.plan.views[*view]))?;
            ids.extend(keys.into_iter().map(|key| (*view, key)));
        }
        let seed = fastrand::u64(..);
        let mut ranks: Vec<_> = ids.iter().map(|(_, key)| Sample::rank(seed, key_hash(key))).collect();
        let last =
            most.filter(|most| *most < ranks.len() as u64).map(|most| *ranks.select_nth_unstable(most as usize - 1).1);
        let sample = Sample::Share { seed, last: last.unwrap_or(u64::MAX) };
        ids.retain(|(_, key)| sample.has(key_hash(key)));
        let (rows, suspects) = self.look(commits, ids, &sample)?;
        if suspects.is_empty() {
            return Ok((rows, suspects));
        }

        self.journal.await_rows(PATIENCE)?;
        let sample = Sample::Only(Arc::new(suspects.iter().map(|suspect| key_hash(&suspect.key)).collect()));
        // A sample is of keys, in every view.
        let ids = suspects.iter().flat_map(|suspect| self.sink.views.iter().map(|view| (*view, suspect.key.clone())));
        let (_, mut findings) = self.look(self.commits()?, ids.collect(), &sample)?;
        findings.sort_by(|left, right| (left.view, &left.key).cmp(&(right.view, &right.key)));
        Ok((rows, findings))
    }

    /// `ids` has all the sample's keys that may have a row. One shard at a time is in memory.
    fn look(
        &mut self,
        commits: Vec<Checkpoint>,
        ids: Vec<RowId>,
        sample: &Sample,
    ) -> anyhow::Result<(usize, Vec<Finding>)> {
        let plan = self.plan;
        let of_view =
            |view| if self.sink.views.contains(&view) { sample.clone() } else { Sample::Only(Arc::default()) };
        let samples: Vec<_> = (0..plan.views.len()).map(of_view).collect();
        let mut keys = vec![vec![Vec::new(); plan.views.len()]; commits.len()];
        ids.into_iter().for_each(|(view, key)| keys[shard_of(&key, plan.shards) as usize][view].push(key));
        let (mut compared, mut findings) = (0, Vec::new());
        for ((shard, commit), keys) in (0..).zip(commits).zip(keys) {
            if matches!(sample, Sample::Only(_)) && keys.iter().all(Vec::is_empty) {
                continue;
            }
            let (mut rows, mut unfit) = (Vec::new(), std::collections::HashSet::new());
            for (view, mut keys) in keys.into_iter().enumerate() {
                keys.sort_unstable();
                keys.dedup();
                let held = self.runtime.block_on(self.reader.rows(&plan.views[view], &keys))?;
                for (key, held) in keys.into_iter().zip(held) {
                    match held {
                        Held::Row(row) => rows.push(((view, key), row)),
                        Held::Unfit => drop(unfit.insert((view, key))),
                        Held::Nothing => {}
                    }
                }
            }
            compared += rows.len();
            let mut audit = Audit::new((plan, shard), &samples, commit, rows, now().wall);
            let end = self.journal.replay(shard, |offset, appended, record| audit.read(offset, appended, record))?;
            findings.extend(
                audit.finish(end).into_iter().filter(|found| !unfit.contains(&(found.view, found.key.clone()))),
            );
        }
        Ok((compared, findings))
    }
}

fn report(plan: &Plan, sink: &Sink, rows: usize, findings: &[Finding]) -> std::io::Result<()> {
    let mut out = stdout().lock();
    let place = match &sink.target {
        Target::Redis(redis) => format!("Redis at {}", redis.urls[0]),
        Target::Feast(redis, feast) => format!("the Feast project {} at {}", feast.project, redis.urls[0]),
        Target::Kafka(topics) => format!("the topics {}.features.*", topics.prefix),
    };
    writeln!(out, "{place}: {rows} rows compared, {} wrong", findings.len())?;
    for Finding { view, key, fault } in findings {
        let (kind, detail) = match fault {
            Fault::Changed(fields) => ("changed", fields.join("; ")),
            Fault::Stale(fields) => ("stale", fields.join("; ")),
            Fault::Missing => ("missing", "the journal gives it a row".into()),
            Fault::Surplus => ("surplus", "the journal gives it no row".into()),
        };
        writeln!(out, "  {kind:7}  {} {:?}: {detail}", plan.views[*view].name, String::from_utf8_lossy(key))?;
    }
    Ok(())
}
