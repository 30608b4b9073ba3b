//! What must be true of the cluster and the sinks before a worker joins its groups.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;

use crate::config::{Plan, Side};
use crate::deployment::{ColumnChange, Deployment, Purpose};
use crate::journal::Unreadable;
use crate::kafka::{Admin, Finding, TopicError, close_aside};

/// A topic that was just created takes a moment to reach every broker's metadata.
const SOURCES_APPEAR_WITHIN: Duration = Duration::from_secs(5);

/// Returns the plan with its stored state.
pub(super) async fn prepare_worker(plan: &Arc<Plan>, purpose: Purpose) -> anyhow::Result<Plan> {
    let (plan, runtime) = (Arc::clone(plan), Handle::current());
    let (sender, result) = tokio::sync::oneshot::channel();
    let prepare = move || {
        if matches!(purpose, Purpose::Run { ingests: true, .. }) {
            retry_until_done(&plan, Side::Source, &runtime, |admin| Ok(await_sources(admin, &plan)?))?;
        }
        retry_until_done(&plan, Side::Own, &runtime, |admin| deploy(admin, &plan, purpose, &runtime))
    };
    // A thread that nothing waits for: the calls block, and so does closing the client.
    std::thread::Builder::new().name("prepare".into()).spawn(move || drop(sender.send(prepare())))?;
    result.await?
}

/// Retries after every error but those that need a person.
fn retry_until_done<T>(
    plan: &Plan,
    side: Side,
    runtime: &Handle,
    attempt: impl Fn(&Admin) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let mut pause = Duration::from_millis(100);
    loop {
        // A new client reads the certificates again.
        let admin = Admin::new(plan, side, runtime.clone())?;
        let result = attempt(&admin);
        close_aside(admin);
        match result {
            Err(error)
                if !error.is::<Unreadable>() && !matches!(error.downcast_ref(), Some(TopicError::Refused(_))) =>
            {
                tracing::warn!(brokers = plan.kafka.cluster(side).brokers, "{error:#}; trying again")
            }
            result => return result,
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_secs(3));
    }
}

fn await_sources(admin: &Admin, plan: &Plan) -> Result<(), TopicError> {
    let deadline = Instant::now() + SOURCES_APPEAR_WITHIN;
    loop {
        match admin.check_sources(plan) {
            Err(TopicError::Refused(_)) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(100)),
            checked => return checked.map(drop),
        }
    }
}

fn deploy(admin: &Admin, plan: &Plan, purpose: Purpose, runtime: &Handle) -> anyhow::Result<Plan> {
    // It fails at once, with the remedy, if the journal may not be read.
    admin.count_partitions(&plan.names.journal)?;
    let deployment = Deployment::inspect(plan, purpose, admin, runtime)?;
    deployment.change_plan.require_consent().map_err(TopicError::Refused)?;
    for finding in admin.make_ours(plan)? {
        if let Finding::Risky { topic, advice } = finding {
            tracing::warn!(topic, "{advice}");
        }
    }
    let registered = deployment.register(admin, runtime)?;
    ColumnChange::describe_all(&deployment.change_plan.columns).iter().for_each(|change| tracing::info!("{change}"));
    close_aside(deployment);
    Ok(registered)
}
