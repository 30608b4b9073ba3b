//! What deploying a config does to each column, and whether it needs the user's consent.

use std::collections::BTreeSet;

use anyhow::anyhow;
use serde::Serialize;

use super::differences::{compare_column, list_past_rate_changes, list_unkept_inputs};
use crate::config::Plan;
use crate::config::definitions::{Definitions, compute_digest};
use crate::coverage::{Coverage, CoveragePreview};
use crate::journal::GapCause;
use crate::time::{Millis, format_time};

/// What is known about the running pipeline, evaluated under the new definitions.
pub(super) struct Observations {
    pub time: Millis,
    pub preview: CoveragePreview,
    /// The journal's gaps, and those that the deploy will add.
    pub coverage: Coverage,
    /// The gaps that `reprocess` cannot fill.
    pub after_reprocess: Coverage,
    /// Only the gaps of source topics that the pipeline did not read before.
    pub new_topic_gaps: Coverage,
    /// Only the gaps that the latest writer's definitions cause.
    pub writer_gaps: Coverage,
    /// The views and columns that a sink lists as withheld.
    pub already_withheld: BTreeSet<(String, String)>,
}

#[derive(Debug, Default, Serialize)]
pub struct ChangePlan {
    /// Each column that is new, altered, withheld or removed.
    pub columns: Vec<ColumnChange>,
    /// Other reasons why the deploy needs `accept_change`.
    pub conflicts: Vec<String>,
    /// What would be a conflict, if the deploy were not a rollback.
    pub notes: Vec<String>,
    /// Changes that cannot be accepted.
    pub errors: Vec<String>,
    /// The value of `accept_change` that the deploy needs, if it needs one.
    pub accept_change: Option<String>,
    pub is_accepted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    New,
    Altered,
    Unchanged,
    Removed,
}

#[derive(Debug, Serialize)]
pub struct ColumnChange {
    pub view: String,
    pub column: String,
    pub change: ChangeKind,
    /// For an altered column.
    pub differences: Vec<String>,
    /// Whether some difference is in a source, so that it affects the feature under any name.
    #[serde(skip)]
    has_altered_inputs: bool,
    pub withheld: Option<Withholding>,
    /// For a removed column: the inputs that the journal will not have. `None` if its definition was not stored.
    pub rollback_lacks: Option<Vec<String>>,
    /// The column is being served, and would be withheld or would mix two definitions.
    pub needs_acceptance: bool,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Withholding {
    pub cause: GapCause,
    pub gap_end: Millis,
    pub until: Millis,
    /// When the column is served if `reprocess` runs. `None` if that fills it.
    pub until_after_reprocess: Option<Millis>,
    pub hint: &'static str,
}

impl ChangePlan {
    pub(super) fn new(plan: &Plan, own: &Definitions, observed: &Observations, is_rollback: bool) -> Self {
        let running = plan.stored.manifest.as_ref().map(|manifest| &manifest.definitions);
        // Without stored definitions, only the columns' names are known.
        let running_columns: Vec<(&str, &str)> = match running {
            Some(running) => (running.views.iter())
                .flat_map(|view| view.columns.iter().map(|column| (&*view.name, &*column.name)))
                .collect(),
            None => (observed.preview.published_columns.iter())
                .flat_map(|(view, columns)| columns.iter().map(move |column| (&**view, &**column)))
                .collect(),
        };
        let [withheld, after_reprocess, by_new_topics, by_writer] =
            [&observed.coverage, &observed.after_reprocess, &observed.new_topic_gaps, &observed.writer_gaps]
                .map(|coverage| coverage.list_withheld_columns(observed.time));
        let mut columns = Vec::new();
        for (view, column) in
            own.views.iter().flat_map(|view| view.columns.iter().map(|column| (&view.name, &column.name)))
        {
            let [withheld, after_reprocess, by_new_topics, by_writer] =
                [&withheld, &after_reprocess, &by_new_topics, &by_writer]
                    .map(|groups| groups.iter().find(|group| group.view == *view && group.columns.contains(column)));
            let is_running = running_columns.contains(&(view, column));
            let mut differences =
                running.and_then(|running| compare_column(running, own, view, column)).unwrap_or_default();
            if running.is_none() && is_running && by_writer.is_some() {
                differences.of_column.push("it reads events or fields that the running workers do not keep".into());
            }
            let has_altered_inputs = !differences.of_inputs.is_empty();
            let mixes_definitions = has_altered_inputs && observed.preview.has_read_events();
            let differences: Vec<_> = differences.list_descriptions().collect();
            let becomes_withheld = withheld.is_some() && (!differences.is_empty() || by_new_topics.is_some());
            let is_served = is_running && !observed.already_withheld.contains(&(view.clone(), column.clone()));
            let change = match (is_running || running_columns.is_empty(), differences.is_empty()) {
                (false, _) => ChangeKind::New,
                (true, false) => ChangeKind::Altered,
                (true, true) => ChangeKind::Unchanged,
            };
            columns.extend((change != ChangeKind::Unchanged || withheld.is_some()).then(|| ColumnChange {
                view: view.clone(),
                column: column.clone(),
                change,
                differences,
                has_altered_inputs,
                withheld: withheld.map(|group| Withholding {
                    cause: group.cause,
                    gap_end: group.gap_end,
                    until: group.until,
                    until_after_reprocess: after_reprocess.map(|group| group.until),
                    hint: group.cause.hint(),
                }),
                rollback_lacks: None,
                needs_acceptance: is_served && !is_rollback && (becomes_withheld || mixes_definitions),
            }));
        }
        let is_removed =
            |(view, column): &&(&str, &str)| own.find_view(view).and_then(|view| view.find_column(column)).is_none();
        columns.extend(running_columns.iter().filter(is_removed).map(|(view, column)| {
            let old_view = running.and_then(|running| running.find_view(view));
            ColumnChange {
                view: (*view).into(),
                column: (*column).into(),
                change: ChangeKind::Removed,
                differences: Vec::new(),
                has_altered_inputs: false,
                withheld: None,
                rollback_lacks: old_view
                    .and_then(|view| Some(list_unkept_inputs(plan, view, view.find_column(column)?))),
                needs_acceptance: false,
            }
        }));
        let errors =
            running.filter(|_| !is_rollback).map(|running| list_past_rate_changes(running, own, plan, observed.time));
        Self { columns, errors: errors.unwrap_or_default(), ..Self::default() }
    }

    /// Adds `conflicts`, and compares the digest of the whole change with the config's `accept_change`.
    pub(super) fn finish(&mut self, plan: &Plan, own: &Definitions, conflicts: Vec<String>) {
        let running = plan.stored.manifest.as_ref().map(|manifest| &manifest.definitions);
        let needs_acceptance = !conflicts.is_empty() || self.columns.iter().any(|column| column.needs_acceptance);
        self.accept_change = needs_acceptance.then(|| compute_digest(&(running, own, &conflicts)));
        self.is_accepted = needs_acceptance && self.accept_change == plan.accept_change;
        self.conflicts = conflicts;
    }

    /// Fails, with the user's options, unless a worker may start.
    pub fn require_consent(&self) -> anyhow::Result<()> {
        let mut messages = self.errors.clone();
        if let Some(digest) = self.accept_change.as_ref().filter(|_| !self.is_accepted) {
            let refused: Vec<_> = self.columns.iter().filter(|column| column.needs_acceptance).collect();
            let reasons =
                ColumnChange::describe_all(refused.iter().copied()).into_iter().chain(self.conflicts.iter().cloned());
            let alternative = if refused.iter().any(|column| column.has_altered_inputs) {
                "To keep these columns served, declare a changed path as a new field and add its features under a new name; \
                 for any other change to a source, start a second pipeline. Or accept"
            } else if refused.iter().any(|column| column.change == ChangeKind::Altered) {
                "To keep these columns served, add each altered feature under a new name, beside the old one. Or accept"
            } else {
                "Correct the config, or accept"
            };
            messages.push(format!(
                "this config would affect what is being served:\n{}{alternative} this one change with a line at the top of the config:\n  accept_change = \"{digest}\"",
                reasons.map(|reason| format!("  - {reason}\n")).collect::<String>()
            ));
        }
        if messages.is_empty() { Ok(()) } else { Err(anyhow!(messages.join("\n"))) }
    }
}

impl ColumnChange {
    /// Returns one sentence for each group of columns to which the same happens.
    pub fn describe_all<'c>(changes: impl IntoIterator<Item = &'c Self>) -> Vec<String> {
        let mut groups = Vec::<((&str, String), Vec<&str>)>::new();
        for change in changes {
            let key = (change.view.as_str(), change.describe());
            match groups.iter_mut().find(|(other, _)| *other == key) {
                Some((_, columns)) => columns.push(&change.column),
                None => groups.push((key, vec![&change.column])),
            }
        }
        groups
            .into_iter()
            .map(|((view, text), columns)| format!("view {view}: {}: {text}", columns.join(", ")))
            .collect()
    }

    fn describe(&self) -> String {
        let change = match self.change {
            ChangeKind::New => "new, and ".into(),
            ChangeKind::Altered => format!("altered ({}), and ", self.differences.join("; ")),
            ChangeKind::Unchanged => String::new(),
            ChangeKind::Removed => "removed from every row".into(),
        };
        let result = match (self.withheld, &self.rollback_lacks) {
            (Some(Withholding { cause, gap_end, until, until_after_reprocess, .. }), _) => {
                let remainder = until_after_reprocess.filter(|_| cause.is_reprocessable()).map(|until| {
                    let until = format_time(until);
                    format!("; the source topics lack older records, so `freshet reprocess` leaves it withheld until {until}")
                });
                let (until, cause, gap_end) = (format_time(until), cause.description(), format_time(gap_end));
                format!("withheld until {until}, because {cause}, up to {gap_end}{}", remainder.unwrap_or_default())
            }
            (None, Some(unkept)) if unkept.is_empty() => "; a rollback would lack nothing".into(),
            (None, Some(unkept)) => {
                format!("; a rollback would lack {}, and withhold it until `freshet reprocess`", unkept.join(", "))
            }
            (None, None) if self.change == ChangeKind::Removed => String::new(),
            (None, None) if self.needs_acceptance => "would mix both definitions until its window has passed".into(),
            (None, None) => "complete at once".into(),
        };
        change + &result
    }
}
