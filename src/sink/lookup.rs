//! One key's row as a reader should take it: from the quickest sink, and the empty row where it has none.

use anyhow::{Context, anyhow, bail};
use serde_json::{Map, Value as Json, json};

use super::{Held, RowReader};
use crate::clock::now;
use crate::config::{Plan, Target};
use crate::feature::{Cells, Evaluator};
use crate::journal::WithheldColumns;
use crate::kafka::JournalReader;
use crate::port::StoredRow;
use crate::time::Millis;

pub struct Found {
    /// When the row was computed, if the key has one.
    pub as_of: Option<Millis>,
    pub features: Map<String, Json>,
    pub withheld: Vec<String>,
    pub withheld_details: Vec<WithheldColumns>,
    /// The store has nothing of the view, so that this key's having no row says nothing.
    pub is_unserved: bool,
}

pub async fn read_row(plan: &Plan, name: &str, key: &str) -> anyhow::Result<Found> {
    let index = plan.view_named(name).map_err(|message| anyhow!(message))?;
    let targets = plan.sinks.iter().filter(|sink| sink.views.contains(&index)).map(|sink| &sink.target);
    // A topic has to be read through, so it comes last.
    let target = targets.min_by_key(|target| matches!(target, Target::Kafka(_)));
    let (target, view) = (target.with_context(|| format!("no sink writes the view `{name}`"))?, &plan.views[index]);
    let mut reader = RowReader::open(plan, target).await?;
    let held = reader.rows(view, &[key.into()]).await?.pop();
    let (withheld, withheld_details) = match reader.withheld(view).await? {
        Some(names) => names,
        None => read_withheld_from_journal(plan.clone(), name).await?,
    };
    let row = match (held, target) {
        (Some(Held::Row(row)), _) => row,
        (Some(Held::Unfit), Target::Feast(..)) => bail!(
            "Feast cannot hold the key {key:?}: give every part, joined by `|`, and an int64 as a plain whole number"
        ),
        (Some(Held::Unfit), _) => {
            bail!("the row of {key:?} is over 1 MB, so its topic lacks it: lower `k` or `max_keys`")
        }
        _ => {
            let (mut evaluator, mut cells) = (Evaluator::new(view.clone()), Cells::default());
            evaluator.withhold(&Vec::from_iter(
                view.cell_names()
                    .zip(0..)
                    .filter(|(name, _)| withheld.iter().any(|own| own == name))
                    .map(|(_, cell)| cell),
            ));
            let (mark, _) = evaluator.empty_row(&mut cells);
            StoredRow {
                values: cells.row(mark, view.width()).map(|datum| json!(datum)).collect(),
                ..StoredRow::default()
            }
        }
    };
    let is_unserved = row.as_of.is_none() && reader.is_unserved(view).await?;
    let features = view.cell_names().map(str::to_owned).zip(row.values).collect();
    Ok(Found { as_of: row.as_of, features, withheld, withheld_details, is_unserved })
}

async fn read_withheld_from_journal(plan: Plan, view: &str) -> anyhow::Result<(Vec<String>, Vec<WithheldColumns>)> {
    let preview = tokio::task::spawn_blocking(move || JournalReader::of_started(&plan)?.read_preview()).await??;
    let mut groups = preview.coverage.list_withheld_columns(now().wall);
    groups.retain(|group| group.view == view);
    Ok((groups.iter().flat_map(|group| group.columns.clone()).collect(), groups))
}
