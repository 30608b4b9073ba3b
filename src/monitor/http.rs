//! `/metrics`, `/scale`, the probes, and the status page with its data.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Monitor, metrics};
use crate::clock::now;
use crate::lag::Pool;
use crate::lag::report::{Counts, add_counts};
use crate::sink::read_row;
use crate::time::{MINUTE, Millis};

/// A look has a dozen calls, and each gives up after seconds.
const STUCK_AFTER: Millis = 5 * MINUTE;
const MOST_CHART_POINTS: usize = 400;
/// The page runs its own script and nothing else, whatever an event's text holds.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'";

const FILES: [(&str, &str, &str); 3] = [
    ("/", "text/html; charset=utf-8", include_str!("page.html")),
    ("/page.js", "text/javascript; charset=utf-8", include_str!("page.js")),
    ("/page.css", "text/css; charset=utf-8", include_str!("page.css")),
];

type Shared = State<Arc<Monitor>>;
type Answer = Result<Json<Value>, (StatusCode, Json<Value>)>;

fn refusal(status: StatusCode, error: impl Into<String>) -> (StatusCode, Json<Value>) {
    (status, Json(json!({ "error": error.into() })))
}

impl Monitor {
    pub fn routes(self: Arc<Self>) -> Router {
        let files = FILES.into_iter().fold(Router::new(), |router, (path, kind, text)| {
            let headers = [(header::CONTENT_TYPE, kind), (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY)];
            router.route(path, get((headers, text)))
        });
        files
            .route("/metrics", get(exposition))
            .route("/scale", get(scale))
            .route("/status", get(status))
            .route("/row", get(row))
            .route("/healthz", get(health))
            .route("/readyz", get(readiness))
            .with_state(self)
    }
}

async fn exposition(monitor: Shared) -> Response {
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], metrics::render(&monitor.known())).into_response()
}

async fn health(monitor: Shared) -> (StatusCode, &'static str) {
    let is_stuck = now().steady - monitor.known().beat > STUCK_AFTER;
    if is_stuck { (StatusCode::SERVICE_UNAVAILABLE, "watcher: stuck\n") } else { (StatusCode::OK, "ok\n") }
}

/// Once it has tried, it is ready also without Kafka: its page says what is wrong.
async fn readiness(monitor: Shared) -> (StatusCode, &'static str) {
    let known = monitor.known();
    let has_looked = known.latest.is_some() || known.failure.is_some();
    if has_looked { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "waiting for Kafka\n") }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Which {
    stage: Option<Pool>,
}

async fn scale(monitor: Shared, Query(which): Query<Which>) -> Answer {
    let picture = monitor.known().whole_picture().map_err(|error| refusal(StatusCode::SERVICE_UNAVAILABLE, error))?;
    let own = picture.stages.iter().find(|lag| Some(lag.stage.pool()) == which.stage);
    let mut answer = json!(own.map_or(&picture.answer, |lag| &lag.answer));
    for lag in &picture.stages {
        answer["stages"][lag.stage.name()] = json!({
            "desired_replicas": lag.answer.desired_replicas,
            "reason": lag.answer.reason,
            "workers": lag.workers,
            "lag_records": lag.records,
            "lag_seconds": lag.seconds,
            "cause": lag.cause,
        });
    }
    Ok(Json(answer))
}

async fn status(monitor: Shared) -> Json<Value> {
    let (known, plan) = (monitor.known(), &monitor.plan);
    let (mut outcomes, mut dead_letters) = (Counts::new(), Counts::new());
    for point in &known.history {
        add_counts(&mut outcomes, &point.outcomes);
        add_counts(&mut dead_letters, &point.dead_letters);
    }
    let points: Vec<_> = known.history.iter().collect();
    // Of each run of points, the one with the most lag: a peak must not fall between two.
    let thinned = points.chunks(points.len().div_ceil(MOST_CHART_POINTS).max(1)).filter_map(|run| {
        let point = run.iter().max_by_key(|point| (point.lag_seconds[0].max(point.lag_seconds[1]) * 1e3) as i64)?;
        Some(json!({
            "time": point.time,
            "ingest": point.lag_seconds[0],
            "compute": point.lag_seconds[1],
            "arriving": point.arriving,
            "done": point.done,
            "running": point.workers,
            "wanted": point.decisions[Pool::Both as usize].replicas,
        }))
    });
    let views = plan.views.iter().filter(|_| plan.monitor.lookup).map(|view| &view.name);
    Json(json!({
        "name": plan.name,
        "error": known.whole_picture().err(),
        "picture": known.picture().ok().as_deref(),
        "history": thinned.collect::<Vec<_>>(),
        "outcomes": outcomes,
        "dead_letters": dead_letters,
        "views": views.collect::<Vec<_>>(),
    }))
}

#[derive(Deserialize)]
struct RowName {
    view: String,
    key: String,
}

async fn row(monitor: Shared, Query(name): Query<RowName>) -> Answer {
    let plan = &monitor.plan;
    if !plan.monitor.lookup {
        return Err(refusal(
            StatusCode::FORBIDDEN,
            "rows are user data: set `lookup = true` under [monitor] to show them",
        ));
    }
    plan.view_named(&name.view).map_err(|error| refusal(StatusCode::NOT_FOUND, error))?;
    let read = read_row(plan, &name.view, &name.key).await;
    let row = read.map_err(|error| refusal(StatusCode::BAD_GATEWAY, format!("{error:#}")))?;
    Ok(Json(json!({ "as_of": row.as_of, "features": row.features })))
}
