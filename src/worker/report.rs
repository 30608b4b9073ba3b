//! Tells the monitor, through the status topic, what this worker is doing.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use metrics::gauge;
use metrics_exporter_prometheus::PrometheusHandle;

use super::Worker;
use super::cpu::CpuMeter;
use super::telemetry::totals_by;
use crate::clock::now;
use crate::config::definitions::Definitions;
use crate::kafka::{StatusWriter, close_aside};
use crate::lag::Stage;
use crate::lag::report::{Counts, LoopReport, PERIOD, Report};
use crate::stage::Hindrance;
use crate::time::{Millis, Now};

const FAREWELL_WITHIN: Duration = Duration::from_millis(300);

struct Reporter<'a> {
    worker: &'a Worker,
    metrics: PrometheusHandle,
    name: String,
    definitions: String,
    cpu: CpuMeter,
    reported: Millis,
    /// The totals at the last report.
    outcomes: Counts,
    dead_letters: Counts,
    /// The last that was known of each compute loop. While it is unknown, as in a restore, it ages.
    progress: BTreeMap<String, Millis>,
}

impl Worker {
    /// Reports for as long as `work` runs, and then that the worker has left.
    pub async fn reporting<T>(
        &self,
        metrics: PrometheusHandle,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        let writer = StatusWriter::new(&self.plan)?;
        // The counters outlive this call, which is made again when certificates are renewed.
        let exposition = metrics.render();
        let mut reporter = Reporter {
            worker: self,
            metrics,
            name: format!("{}/{}", sysinfo::System::host_name().unwrap_or_default(), std::process::id()),
            definitions: Definitions::from_plan(&self.plan).compute_feature_digest(),
            cpu: CpuMeter::new(),
            reported: now().steady,
            outcomes: outcomes(&exposition),
            dead_letters: dead_letters(&exposition),
            progress: BTreeMap::new(),
        };
        let mut work = std::pin::pin!(work);
        let result = loop {
            match tokio::time::timeout(Duration::from_millis(PERIOD as u64), &mut work).await {
                Ok(result) => break result,
                Err(_) => writer.report(&reporter.report()),
            }
        };
        writer.report(&Report { loops: Vec::new(), ..reporter.report() });
        let delivered = async {
            while !writer.is_delivered() {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        let _ = tokio::time::timeout(FAREWELL_WITHIN, delivered).await;
        close_aside(writer);
        result
    }
}

fn outcomes(exposition: &str) -> Counts {
    totals_by(exposition, "freshet_records_total", "outcome")
}

fn dead_letters(exposition: &str) -> Counts {
    totals_by(exposition, "freshet_dead_letters_total", "reason")
}

impl Reporter<'_> {
    fn report(&mut self) -> Report {
        let (Now { steady, wall }, statuses, budget) = (now(), self.worker.board.statuses(), self.worker.budget);
        let span = (steady - std::mem::replace(&mut self.reported, steady)).max(1);
        let share = |micros: &AtomicU64| rounded((micros.swap(0, Relaxed) as f64 / 1e3 / span as f64).min(1.0));
        let loops = self.worker.activities.iter().map(|activity| {
            let mut partitions = BTreeMap::<_, Vec<_>>::new();
            for unread in activity.unread().iter() {
                partitions.entry(unread.partition.topic.to_string()).or_default().push(unread.partition.number);
            }
            let status = statuses.iter().find(|(name, _)| **name == activity.name).map(|(_, status)| status);
            let hindrance = status.map_or(Some(&Hindrance::Joining), |status| status.hindrance.as_ref());
            let busy = share(&activity.busy_micros);
            gauge!("freshet_busy_ratio", "thread" => activity.name.clone()).set(busy);
            if activity.stage == Stage::Compute {
                let known = self.progress.entry(activity.name.clone()).or_insert(wall);
                *known = status.and_then(|status| status.progress).unwrap_or(*known);
                gauge!("freshet_progress_age_seconds", "thread" => activity.name.clone())
                    .set((wall - *known).max(0) as f64 / 1e3);
            }
            LoopReport {
                stage: activity.stage,
                partitions,
                read: activity.read.swap(0, Relaxed),
                busy,
                blocked: share(&activity.blocked_micros),
                behind: activity.caught_up.swap(0, Relaxed) == 0,
                hindrance: hindrance.map(|hindrance| hindrance.name().to_owned()),
            }
        });
        let state_bytes = statuses.iter().map(|(_, status)| status.size.bytes()).sum();
        // A worker that has stopped reading holds less than its shards need.
        let foreseen = statuses.iter().filter_map(|(_, status)| match status.hindrance {
            Some(Hindrance::Memory { needed, .. }) => Some(needed),
            _ => None,
        });
        let (cpu, exposition) = (rounded(self.cpu.share(span)), self.metrics.render());
        gauge!("freshet_cpu_ratio").set(cpu);
        Report {
            worker: self.name.clone(),
            span,
            cpu,
            loops: loops.collect(),
            state_bytes: state_bytes as u64,
            memory: rounded(budget.nearness(foreseen.fold(budget.needed_for(state_bytes), u64::max))),
            outcomes: increase(&mut self.outcomes, outcomes(&exposition)),
            dead_letters: increase(&mut self.dead_letters, dead_letters(&exposition)),
            withheld: statuses.iter().flat_map(|(_, status)| status.withheld.iter().cloned()).collect(),
            definitions: self.definitions.clone(),
        }
    }
}

fn rounded(share: f64) -> f64 {
    (share * 1e4).ceil() / 1e4
}

fn increase(before: &mut Counts, totals: Counts) -> Counts {
    let before = std::mem::replace(before, totals.clone());
    let rise = |(name, total): (String, u64)| {
        let rise = total.saturating_sub(before.get(&name).copied().unwrap_or(0));
        (rise > 0).then_some((name, rise))
    };
    totals.into_iter().filter_map(rise).collect()
}
