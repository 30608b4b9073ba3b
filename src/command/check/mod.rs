mod acls;
mod changes;
mod columns;
mod proposal;
mod records;
mod schemas;
mod store;

use std::io::{Write, stdout};
use std::sync::Arc;

use anyhow::{anyhow, bail};
use clap::Args;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use super::{ConfigFile, in_words};
use crate::config::{Plan, Side};
use crate::deployment::ChangePlan;
use crate::kafka::{Admin, Finding, TopicError};

/// Validate a config, try it against the cluster, and show what deploying it would change. It changes nothing
#[derive(Args)]
#[command(after_help = "\
Examples:
  freshet check --config shop.toml --offline
  freshet check --config shop.toml
  freshet check --config shop.toml --json | jq '.columns'
  freshet check --config shop.toml --acls User:freshet
  freshet check --config shop.toml --schema order.avsc --events order,add_to_cart")]
pub struct Check {
    #[command(flatten)]
    config: ConfigFile,
    /// Stop after the config: connect to nothing
    #[arg(long)]
    offline: bool,
    /// Print the change plan and the errors as one JSON object
    #[arg(long, conflicts_with_all = ["acls", "schema"])]
    json: bool,
    /// Only print the commands that grant this Kafka user, such as User:freshet, what the pipeline needs
    #[arg(long, value_name = "PRINCIPAL", num_args = 0..=1, default_missing_value = "User:freshet")]
    acls: Option<String>,
    #[command(flatten)]
    proposal: proposal::Proposal,
}

/// Prints what is right as it goes, and keeps what is wrong for the end.
#[derive(Default)]
struct Report {
    faults: Vec<anyhow::Error>,
    is_silent: bool,
}

impl Report {
    fn print_line(&self, label: &str, text: impl std::fmt::Display) {
        if !self.is_silent {
            let _ = writeln!(stdout(), "{label:6}{text}");
        }
    }

    fn right(&self, text: impl std::fmt::Display) {
        self.print_line("ok", text);
    }

    fn note(&self, text: impl std::fmt::Display) {
        self.print_line("note", text);
    }

    fn detail(&self, text: impl std::fmt::Display) {
        self.print_line("", text);
    }

    fn verdict(mut self) -> anyhow::Result<()> {
        match self.faults.len() {
            0 => Ok(()),
            1 => Err(self.faults.remove(0)),
            count => {
                bail!(
                    "{count} faults{}",
                    self.faults.iter().map(|fault| format!("\n- {}", in_words(fault))).collect::<String>()
                )
            }
        }
    }

    fn unless_failed<T>(&mut self, result: anyhow::Result<T>) -> Option<T> {
        result.map_err(|fault| self.faults.push(fault)).ok()
    }
}

impl Check {
    pub async fn run(self) -> anyhow::Result<()> {
        let (plan, mut report) = (Arc::new(self.config.load()?), Report { is_silent: self.json, ..Report::default() });
        if let Some(principal) = &self.acls {
            return Ok(write!(stdout(), "{}", acls::commands(&plan, principal))?);
        }
        report.right(format_args!("config {}", self.config.config.display()));
        if self.proposal.check(&plan, &mut report)? {
            return report.verdict();
        }
        for view in &plan.views {
            report.right(format_args!("view {}\n      {}", view.name, columns::explain(&plan, view).join("\n      ")));
        }
        acls::tell(&plan, &report);
        let change_plan = if self.offline { None } else { check_cluster(&plan, &mut report).await? };
        if self.json {
            let mut object = serde_json::json!(change_plan.unwrap_or_default());
            object["errors"] = report.faults.iter().map(in_words).collect();
            writeln!(stdout(), "{object}")?;
        }
        report.verdict()
    }
}

async fn check_cluster(plan: &Arc<Plan>, report: &mut Report) -> anyhow::Result<Option<ChangePlan>> {
    let has_sources = topics(plan, report).await?;
    records::check(plan, has_sources, report).await;
    for sink in &plan.sinks {
        store::check(plan, sink, report).await;
    }
    if has_sources { changes::check(plan, report).await } else { Ok(None) }
}

/// Says whether the source topics are there.
async fn topics(plan: &Arc<Plan>, report: &mut Report) -> anyhow::Result<bool> {
    let (shared, runtime) = (Arc::clone(plan), Handle::current());
    let results = spawn_blocking(move || {
        let admin = |side| Admin::new(&shared, side, runtime.clone());
        anyhow::Ok(match admin(Side::Source)?.check_sources(&shared) {
            unreachable @ Err(TopicError::Unreachable(_)) if shared.kafka.own.is_none() => vec![unreachable],
            sources => vec![sources, admin(Side::Own)?.check_ours(&shared)],
        })
    });
    let results = results.await??;
    let has_sources = results[0].is_ok();
    for (result, side) in results.into_iter().zip([Side::Source, Side::Own]) {
        let result = result.map_err(|error| anyhow!("Kafka at {}: {error}", plan.kafka.cluster(side).brokers));
        for finding in report.unless_failed(result).into_iter().flatten() {
            match finding {
                Finding::Right { topic, partitions } => {
                    report.right(format_args!("topic {topic}: {partitions} partitions"))
                }
                Finding::Missing { topic } => report.note(format_args!("topic {topic}: `run` will create it")),
                Finding::Risky { topic, advice } => report.note(format_args!("topic {topic}: {advice}")),
            }
        }
    }
    Ok(has_sources)
}
