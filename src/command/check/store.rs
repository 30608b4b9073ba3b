//! Whether a sink can be written, and is set up to hold rows cheaply.

use std::collections::HashMap;

use anyhow::{Context, ensure};
use apache_avro::Schema;
use apache_avro::schema_compatibility::{Compatibility, SchemaCompatibility};

use super::Report;
use crate::config::{Plan, Redis, Sink, Target};
use crate::feature::View;
use crate::registry::Client;
use crate::sink::kafka::avro;
use crate::sink::redis::{Connection, Fencing};

/// Enough for a list of a dozen ids.
const LISTPACK_VALUE: u64 = 256;

pub(super) async fn check(plan: &Plan, sink: &Sink, report: &mut Report) {
    match &sink.target {
        Target::Redis(target) => check_redis(plan, &sink.views, target, "", report).await,
        Target::Feast(target, feast) => {
            check_redis(plan, &sink.views, target, &format!(", for the Feast project {}", feast.project), report).await
        }
        Target::Kafka(topics) => {
            for view in sink.views.iter().map(|view| &plan.views[*view]) {
                let subject = avro::subject(&topics.of(view));
                if report.unless_failed(check_subject(plan, view, &subject).await).is_some() {
                    report.right(format_args!("subject {subject}: the rows' schema is compatible"));
                }
            }
        }
    }
}

/// The registry is not asked for its verdict, since some have no call for that.
async fn check_subject(plan: &Plan, view: &View, subject: &str) -> anyhow::Result<()> {
    let registry = Client::new(plan)?;
    let Some(latest) = registry.latest(subject).await? else { return Ok(()) };
    let (old, new) = (Schema::parse_str(&registry.text_of(latest.id).await?), Schema::parse_str(&avro::schema(view))?);
    ensure!(
        old.is_ok_and(|old| matches!(SchemaCompatibility::can_read(&old, &new), Ok(Compatibility::Full))),
        "the schema of the view `{}` cannot read rows of the latest one under `{subject}`: if a feature has changed \
         its type, give it a new name",
        view.name
    );
    Ok(())
}

async fn check_redis(plan: &Plan, views: &[usize], target: &Redis, purpose: &str, report: &mut Report) {
    let url = &target.urls[0];
    let opened = async {
        let mut connection = Connection::open_for_writing(target).await?;
        connection.test_write(&target.prefix).await?;
        redis::RedisResult::Ok(connection)
    };
    let opened = opened
        .await
        .with_context(|| format!("cannot write to Redis at {url} (check the sink's `url` and the user's rights)"));
    let Some(mut connection) = report.unless_failed(opened) else { return };
    report.right(format_args!(
        "Redis{} at {url}{purpose}",
        if connection.fencing() == Fencing::PerRow { " Cluster" } else { "" }
    ));

    // Managed services often hide their settings, and then there is nothing to say.
    let setting = "hash-max-listpack-value";
    let settings: HashMap<String, u64> =
        connection.query(redis::cmd("CONFIG").arg("GET").arg(setting)).await.unwrap_or_default();
    let has_long_values =
        views.iter().flat_map(|view| &plan.views[*view].features).any(|feature| !feature.cell_type().is_number());
    if let Some(limit) = settings.get(setting).filter(|limit| has_long_values && **limit < LISTPACK_VALUE) {
        report.note(format_args!(
            "Redis at {url}: a list of over {limit} bytes makes its row three times as large; set {setting} to 512"
        ));
    }
}
