//! Prints what deploying this config will do to the pipeline.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use super::Report;
use crate::config::{Plan, Side};
use crate::deployment::{ChangeKind, ChangePlan, ColumnChange, Deployment, Purpose};
use crate::journal::GapCause;
use crate::kafka::{Admin, close_aside};

pub(super) async fn check(plan: &Arc<Plan>, report: &mut Report) -> anyhow::Result<Option<ChangePlan>> {
    let (shared, runtime) = (Arc::clone(plan), Handle::current());
    let result = spawn_blocking(move || {
        let admin = Admin::new(&shared, Side::Own, runtime.clone())?;
        let mut deployment = Deployment::inspect(&shared, Purpose::Check, &admin, &runtime)?;
        deployment.check_erasures(&admin)?;
        let change_plan = std::mem::take(&mut deployment.change_plan);
        close_aside((admin, deployment));
        Ok(change_plan)
    });
    let change_plan = report.unless_failed(result.await?);
    if let Some(change_plan) = &change_plan {
        print_change_plan(plan, change_plan, report);
        report.unless_failed(change_plan.require_consent());
    }
    Ok(change_plan)
}

fn print_change_plan(plan: &Plan, change_plan: &ChangePlan, report: &Report) {
    let (complete, others): (Vec<_>, Vec<_>) =
        change_plan.columns.iter().partition(|column| column.change == ChangeKind::New && column.withheld.is_none());
    ColumnChange::describe_all(complete).into_iter().for_each(|text| report.right(text));
    // The error lists the columns that lack consent.
    let others = others.into_iter().filter(|column| change_plan.is_accepted || !column.needs_acceptance);
    ColumnChange::describe_all(others).iter().chain(&change_plan.notes).for_each(|text| report.note(text));
    let withheld = || change_plan.columns.iter().filter_map(|column| column.withheld);
    for hint in withheld().map(|withheld| withheld.hint).collect::<BTreeSet<_>>() {
        report.detail(format_args!("To serve withheld columns sooner, once the workers have this config, {hint}."));
    }
    if withheld().any(|withheld| withheld.cause == GapCause::OtherDefinitions) {
        report.detail("Those times move on for as long as workers with other definitions run.");
    }
    let views: BTreeSet<_> = change_plan.columns.iter().map(|column| &column.view).collect();
    for view in views.into_iter().filter(|view| plan.view_named(view).is_err()) {
        report
            .note(format_args!("view {view}: its rows will be deleted from Redis sinks, and stay in Feast and Kafka"));
    }
    if change_plan.is_accepted {
        change_plan.conflicts.iter().for_each(|conflict| report.note(conflict));
        report.right("`accept_change` accepts this change");
    } else if plan.accept_change.is_some() && change_plan.accept_change.is_none() {
        report.note("`accept_change` is not needed for this config, and can be removed");
    }
}
