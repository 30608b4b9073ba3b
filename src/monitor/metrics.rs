//! The monitor's `/metrics`. What is unknown is left out, and never shown as 0.

use metrics::{describe_gauge, gauge};

use super::Known;
use crate::lag::WithheldStatus;
use crate::worker::{gauge_lag, render_afresh};

pub(super) fn render(known: &Known) -> String {
    render_afresh(|| {
        describe();
        let whole = known.whole_picture();
        gauge!("freshet_monitor_up").set(u8::from(whole.is_ok()));
        for stage in known.picture().iter().flat_map(|picture| &picture.stages) {
            for lag in &stage.partitions {
                let (name, topic, partition) = (stage.stage.name(), &lag.topic, lag.partition);
                let labels =
                    [("stage", name.to_owned()), ("topic", topic.clone()), ("partition", partition.to_string())];
                gauge_lag(&labels, lag.records, lag.seconds);
                gauge!("freshet_stalled_seconds", &labels).set(lag.stalled_seconds);
                gauge!("freshet_deleted_unread_records", &labels).set(lag.deleted_unread as f64);
            }
        }
        // Entries ascend by `until`, so a column that is listed twice for one cause gets the later time.
        for WithheldStatus { entry, .. } in known.picture().iter().flat_map(|picture| &picture.withheld) {
            for column in &entry.columns {
                let labels =
                    [("view", entry.view.clone()), ("column", column.clone()), ("cause", entry.cause.name().into())];
                gauge!("freshet_withheld_until_seconds", &labels).set(entry.until as f64 / 1e3);
            }
        }
        let Ok(picture) = whole else { return };
        gauge!("freshet_desired_replicas").set(picture.answer.desired_replicas);
        for stage in &picture.stages {
            let name = stage.stage.name();
            gauge!("freshet_stage_desired_replicas", "stage" => name).set(stage.answer.desired_replicas);
            gauge!("freshet_workers", "stage" => name).set(stage.workers);
            gauge!("freshet_diagnosis", "stage" => name, "cause" => stage.cause.name()).set(1);
            if let Some((arriving, done)) = stage.arriving.zip(stage.done) {
                gauge!("freshet_arriving_records_per_second", "stage" => name).set(arriving);
                gauge!("freshet_done_records_per_second", "stage" => name).set(done);
            }
        }
    })
}

fn describe() {
    describe_gauge!("freshet_monitor_up", "1 while the monitor knows the lag and hears the workers.");
    describe_gauge!("freshet_stalled_seconds", "For how long a partition has had lag and no commit.");
    describe_gauge!("freshet_deleted_unread_records", "Records past the committed offset that retention has deleted.");
    describe_gauge!("freshet_withheld_until_seconds", "The epoch time until which a column is withheld.");
    describe_gauge!("freshet_desired_replicas", "The wanted number of workers that run both stages, as /scale.");
    describe_gauge!("freshet_stage_desired_replicas", "The wanted number of workers in a pool of one stage.");
    describe_gauge!("freshet_workers", "Workers that have reported lately.");
    describe_gauge!("freshet_diagnosis", "1 for the cause of a stage's lag.");
    describe_gauge!("freshet_arriving_records_per_second", "How fast a stage's topics grow.");
    describe_gauge!("freshet_done_records_per_second", "How fast a stage's commits advance.");
}
