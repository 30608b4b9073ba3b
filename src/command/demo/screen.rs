//! What the demo shows: a live view on a terminal, and a line a second elsewhere.

use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write, stdout};
use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics_exporter_prometheus::PrometheusHandle;

use crate::ingest::Outcome;
use crate::sink::memory::Store;
use crate::worker::Worker;

/// The most active of the generated users.
const USER: &str = "user_0";
const BOLD: &str = "\x1b[1m";
const GREEN: &str = "\x1b[32m";
const PLAIN: &str = "\x1b[0m";

pub(super) struct Screen<'a> {
    worker: &'a Worker,
    metrics: PrometheusHandle,
    store: Arc<Store>,
    is_terminal: bool,
    start: Instant,
    last: Sample,
}

#[derive(Clone, Default)]
struct Sample {
    at: Duration,
    /// By [`Outcome`].
    outcomes: [f64; Outcome::NAMES.len()],
    duplicates: f64,
    rows_written: f64,
    /// The sum of the measured delays, and their number.
    freshness: (f64, f64),
    /// By cell.
    features: Vec<Option<String>>,
}

impl<'a> Screen<'a> {
    pub fn new(worker: &'a Worker, metrics: PrometheusHandle, store: &Arc<Store>) -> Self {
        let (store, is_terminal) = (Arc::clone(store), stdout().is_terminal());
        Self { worker, metrics, store, is_terminal, start: Instant::now(), last: Sample::default() }
    }

    pub async fn show_for(&mut self, duration: Duration) -> io::Result<()> {
        let period = Duration::from_millis(if self.is_terminal { 500 } else { 1_000 });
        let mut ticks = tokio::time::interval_at((self.start + period).into(), period);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
        if self.is_terminal {
            write!(stdout(), "\x1b[2J")?;
        }
        while self.start.elapsed() < duration {
            ticks.tick().await;
            let sample = self.sample();
            let text = if self.is_terminal { self.page(&sample) } else { self.line(&sample) };
            stdout().write_all(text.as_bytes())?;
            stdout().flush()?;
            self.last = sample;
        }
        Ok(())
    }

    pub fn close(&self) -> io::Result<()> {
        if !self.is_terminal {
            write!(stdout(), "{}", self.features(&self.last))?;
        }
        writeln!(
            stdout(),
            "\nThat was config/shop.toml. For your own cluster, copy it and run: freshet check --config FILE"
        )
    }

    fn sample(&self) -> Sample {
        let exposition = self.metrics.render();
        let total = |name: &str, label: &str| -> f64 {
            let series = exposition.lines().filter(|line| line.starts_with(name) && line.contains(label));
            series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).fold(0.0, |sum, value| sum + value)
        };
        let row = self.store.get(&(0, USER.into()));
        Sample {
            at: self.start.elapsed(),
            outcomes: Outcome::NAMES.map(|outcome| total("freshet_records_total", &format!("outcome=\"{outcome}\""))),
            duplicates: total("freshet_duplicates_total", ""),
            rows_written: total("freshet_rows_written_total", ""),
            freshness: (total("freshet_freshness_seconds_sum", ""), total("freshet_freshness_seconds_count", "")),
            features: (0..self.worker.plan.views[0].width()).map(|cell| row.as_ref()?.get(&cell).cloned()).collect(),
        }
    }

    fn rate(&self, sample: &Sample, total: impl Fn(&Sample) -> f64) -> f64 {
        (total(sample) - total(&self.last)) / (sample.at - self.last.at).as_secs_f64()
    }

    fn lag(&self, sample: &Sample) -> String {
        let records: i64 = self.worker.board.statuses().iter().map(|(_, status)| status.backlog).sum();
        let seconds = self.rate(sample, |sample| sample.freshness.0) / self.rate(sample, |sample| sample.freshness.1);
        if seconds.is_finite() {
            format!("lag {records} records, {:.0} ms from event to row", seconds * 1e3)
        } else {
            "starting".into()
        }
    }

    fn line(&self, sample: &Sample) -> String {
        let clicks =
            self.worker.plan.views[0].cell_names().zip(&sample.features).find(|(name, _)| name.starts_with("clicks"));
        format!(
            "{:>3}s  {:.0} records/s, {:.0} kept/s, {:.0} rows/s; {}; {USER} has {} clicks\n",
            sample.at.as_secs(),
            self.rate(sample, |sample| sample.outcomes.iter().sum()),
            self.rate(sample, |sample| sample.outcomes[Outcome::Kept as usize]),
            self.rate(sample, |sample| sample.rows_written),
            self.lag(sample),
            clicks.and_then(|(_, clicks)| clicks.as_deref()).unwrap_or("0"),
        )
    }

    fn page(&self, sample: &Sample) -> String {
        let mut page = format!("{BOLD}Freshet demo{PLAIN}  {} s; Ctrl-C stops it\n\n", sample.at.as_secs());
        let _ = writeln!(page, "{BOLD}{:24}{:>12}{:>12}{PLAIN}", "", "a second", "in all");
        let mut count = |name: &str, total: &dyn Fn(&Sample) -> f64| {
            let _ = writeln!(page, "{name:24}{:>12.0}{:>12.0}", self.rate(sample, total), total(sample));
        };
        count("records", &|sample| sample.outcomes.iter().sum());
        for outcome in [Outcome::Kept, Outcome::SampledOut, Outcome::DeadLetter] {
            count(&format!("  {}", Outcome::NAMES[outcome as usize]), &|sample| sample.outcomes[outcome as usize]);
        }
        count("duplicates dropped", &|sample| sample.duplicates);
        count("rows written", &|sample| sample.rows_written);
        let _ = writeln!(page, "{}; {} users", self.lag(sample), self.store.len().saturating_sub(1));
        page += &self.features(sample);
        // From the top left, clearing the rest of each line and of the screen, so that nothing flickers.
        format!("\x1b[H{}\x1b[J", page.replace('\n', "\x1b[K\n"))
    }

    /// A line for each feature, with its windows side by side. On a terminal, what has just changed is green.
    fn features(&self, sample: &Sample) -> String {
        let (mut text, mut feature) = (format!("\nFeatures of {USER}"), "");
        for (cell, (column, value)) in self.worker.plan.views[0].cell_names().zip(&sample.features).enumerate() {
            let (name, window) = column.rsplit_once('_').unwrap_or((column, ""));
            if std::mem::replace(&mut feature, name) != name {
                let _ = write!(text, "\n  {name:13}");
            }
            let (on, off) =
                if self.is_terminal && self.last.features.get(cell) != Some(value) { (GREEN, PLAIN) } else { ("", "") };
            let value = value.as_deref().unwrap_or("absent");
            let value = value
                .parse::<f64>()
                .map_or_else(|_| value.replace('"', ""), |number| ((number * 1e3).round() / 1e3).to_string());
            let _ = write!(text, "{window:>4}: {on}{value:12}{off}");
        }
        text + "\n"
    }
}
