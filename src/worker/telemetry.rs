//! Logs and the metrics recorder.

use std::io::IsTerminal;
use std::time::Duration;

use metrics::{describe_counter, describe_gauge, describe_histogram, gauge};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tracing_subscriber::EnvFilter;

use crate::lag::report::Counts;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logs {
    /// For a service.
    Full,
    /// For a command that reports its own failures.
    ErrorsOnly,
}

/// Logs go to standard error: lines for a person on a terminal, and JSON otherwise. `RUST_LOG` filters them.
pub fn install_logs(logs: Logs) {
    let default = if logs == Logs::Full { "info" } else { "error,apache_avro=off" };
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(default));
    // With the reader of a pipe gone, a line is dropped and the work goes on.
    let builder =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).log_internal_errors(false);
    if std::io::stderr().is_terminal() {
        builder.with_target(false).init()
    } else {
        builder.json().flatten_event(true).init()
    }
}

/// Call it on the runtime.
pub fn install_metrics() -> anyhow::Result<PrometheusHandle> {
    let seconds = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 1800.0];
    let handle = PrometheusBuilder::new().set_buckets(&seconds)?.install_recorder()?;
    describe();
    let upkept = handle.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkept.run_upkeep();
        }
    });
    Ok(handle)
}

/// For series that come and go: the recorder would keep a partition's last value after it has moved.
pub fn render_afresh(record: impl FnOnce()) -> String {
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || {
        describe_gauge!("freshet_lag_records", "Records that a stage has yet to do.");
        describe_gauge!("freshet_lag_seconds", "The age of the oldest of those; 0 when there is none.");
        record();
    });
    recorder.handle().render()
}

pub fn gauge_lag(labels: &[(&'static str, String)], records: i64, seconds: Option<f64>) {
    gauge!("freshet_lag_records", labels).set(records as f64);
    seconds.iter().for_each(|seconds| gauge!("freshet_lag_seconds", labels).set(*seconds));
}

/// A counter's sums for each value of one label.
pub fn totals_by(exposition: &str, counter: &str, label: &str) -> Counts {
    let (mut totals, opening) = (Counts::new(), format!("{label}=\""));
    for series in exposition.lines().filter_map(|line| line.strip_prefix(counter)) {
        let name = series.split_once(&opening).and_then(|(_, rest)| rest.split('"').next());
        if let Some((name, total)) = name.zip(series.rsplit(' ').next().and_then(|total| total.parse::<u64>().ok())) {
            *totals.entry(name.to_owned()).or_default() += total;
        }
    }
    totals
}

fn describe() {
    describe_counter!("freshet_records_total", "Source records, each under its one outcome.");
    describe_counter!("freshet_dead_letters_total", "Records set aside, by reason.");
    describe_counter!("freshet_archive_records_total", "Records that have landed in the archive.");
    describe_counter!("freshet_archive_bytes_total", "The size of the files that they landed in.");
    describe_counter!("freshet_archive_failures_total", "Times that an archiver began again after a failure.");
    describe_gauge!("freshet_archive_unread_records", "Records that an archiver has yet to read.");
    describe_gauge!("freshet_archive_held_records", "Records that it has read, and not landed.");
    describe_counter!("freshet_skewed_total", "Events whose client clock was over 5 minutes off.");
    describe_counter!("freshet_lost_records_total", "Records deleted by retention before they were read.");
    describe_counter!("freshet_registry_errors_total", "Failed calls to the schema registry.");
    describe_counter!("freshet_events_total", "Events that reached a view, copies included.");
    describe_counter!("freshet_duplicates_total", "Copies dropped.");
    describe_counter!("freshet_bad_numbers_total", "Events with text that was used as a number and is none.");
    describe_counter!("freshet_max_keys_exceeded_total", "Lists and maps made from more texts than `max_keys`.");
    describe_counter!("freshet_rows_written_total", "Rows sent to the sinks.");
    describe_counter!("freshet_rows_repaired_total", "Rows that a sink did not hold as they were last written.");
    describe_counter!("freshet_unfit_rows_total", "Rows left out because a sink cannot hold their key or size.");
    describe_counter!("freshet_sink_errors_total", "Requests that a sink failed, or refused for a later owner.");
    describe_histogram!("freshet_freshness_seconds", "From source append to acknowledged row, for a sample of rows.");
    describe_gauge!("freshet_withheld_features", "Features that are not published, for want of history.");
    describe_gauge!("freshet_state_bytes", "Memory held by state.");
    describe_counter!("freshet_typed_events_total", "Events that reached a view, by type. Estimated at high rates.");
    describe_counter!("freshet_field_values_total", "Those of them in which a field had a value.");
    describe_gauge!("freshet_busy_ratio", "The share of its time in which a thread works, or waits for a CPU.");
    describe_gauge!("freshet_cpu_ratio", "The share of its CPU limit that the worker uses.");
    describe_gauge!("freshet_progress_age_seconds", "How far the rows of a thread's shards are behind the sources.");
    describe_gauge!("freshet_keys", "Keys held in state.");
    describe_gauge!("freshet_memory_budget_bytes", "The memory that the worker may use.");
    describe_gauge!("freshet_memory_needed_bytes", "The memory that the worker needs for the state that it holds.");
    describe_gauge!("freshet_memory_pressure", "1 while the worker is near its budget, and needs more workers.");
    describe_gauge!("freshet_shards", "Shards that a thread owns, is restoring, or is checking in the store.");
    describe_gauge!("freshet_restore_remaining_records", "Journal records left to replay.");
    describe_gauge!("freshet_hindered", "1 for the cause that keeps a thread from doing all of its work.");
}
