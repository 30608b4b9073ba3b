//! `/metrics`, `/healthz` and `/readyz`.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use metrics::gauge;
use metrics_exporter_prometheus::PrometheusHandle;

use super::{Worker, render_afresh};
use crate::clock::now;
use crate::shard::Size;
use crate::stage::{Board, Budget, Hindrance};
use crate::time::{MINUTE, Millis};

/// A step takes milliseconds, and no dependency can hold one up for more than a few seconds.
const STUCK_AFTER: Millis = MINUTE;

/// Serves in the background, and returns the address.
pub async fn listen(address: SocketAddr, routes: Router) -> anyhow::Result<SocketAddr> {
    let listener = tokio::net::TcpListener::bind(address).await;
    let listener = listener
        .with_context(|| format!("cannot listen on {address}: choose another address with `listen` or --listen"))?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(address)
}

impl Worker {
    pub fn routes(&self, metrics: PrometheusHandle) -> Router {
        let ([for_metrics, for_health, for_readiness], budget) =
            (std::array::from_fn(|_| Arc::clone(&self.board)), self.budget);
        let activities = self.activities.clone();
        let render = move || {
            gauge_memory(&for_metrics, budget);
            let text =
                metrics.render() + &render_afresh(|| activities.iter().for_each(|activity| activity.gauge_lag()));
            std::future::ready(([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text))
        };
        Router::new()
            .route("/metrics", get(render))
            .route("/healthz", get(move || std::future::ready(health(&for_health))))
            .route("/readyz", get(move || std::future::ready(readiness(&for_readiness))))
    }
}

fn gauge_memory(board: &Board, budget: Budget) {
    let size: Size = board.statuses().iter().map(|(_, status)| status.size).sum();
    gauge!("freshet_state_bytes", "kind" => "windows").set(size.window_bytes as f64);
    gauge!("freshet_state_bytes", "kind" => "ids").set(size.id_bytes as f64);
    gauge!("freshet_keys").set(size.keys as f64);
    gauge!("freshet_memory_budget_bytes").set(budget.bytes as f64);
    gauge!("freshet_memory_needed_bytes").set(budget.needed_for(size.bytes()) as f64);
    gauge!("freshet_memory_pressure").set(u8::from(budget.is_near(size.bytes())));
}

fn health(board: &Board) -> (StatusCode, String) {
    let stuck = board.statuses().into_iter().filter(|(_, status)| now().steady - status.beat > STUCK_AFTER);
    answer(stuck.map(|(name, _)| format!("{name}: stuck\n")).collect())
}

fn readiness(board: &Board) -> (StatusCode, String) {
    let statuses = board.statuses();
    if statuses.is_empty() {
        return answer("waiting for Kafka, or for a sink to accept the credentials: see the log\n".into());
    }
    let hindered = statuses
        .into_iter()
        .filter_map(|(name, status)| Some((name, status.hindrance.filter(Hindrance::makes_unready)?)));
    answer(hindered.map(|(name, hindrance)| format!("{name}: {hindrance}\n")).collect())
}

fn answer(faults: String) -> (StatusCode, String) {
    if faults.is_empty() { (StatusCode::OK, "ok\n".into()) } else { (StatusCode::SERVICE_UNAVAILABLE, faults) }
}
