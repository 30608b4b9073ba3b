//! Whether the schemas that the source topics use can fill the field map.

use anyhow::{anyhow, bail};

use super::Report;
use crate::config::{EVENT_ID, EVENT_TYPE, FieldId, Plan, TIME};
use crate::decode::Offers;
use crate::ingest::FieldMap;

/// The source's own events, then those of each `emit`.
pub(super) fn makers(fields: &FieldMap) -> impl Iterator<Item = Option<usize>> + Clone {
    [None].into_iter().chain((0..fields.source.emits.len()).map(Some))
}

/// Fails if no record of the schema can give an event.
pub(super) fn gives_events(plan: &Plan, fields: &FieldMap, offers: &Offers) -> anyhow::Result<()> {
    if let Some(path) = fields.lacking_list(None, offers) {
        bail!("it has no list at `{path}`, so its records give no events: correct `each`");
    }
    let lacks = |emit, field: &FieldId| fields.can_fill(*field, emit, offers) != Some(true);
    let mut keys = makers(fields)
        .flat_map(|emit| plan.views.iter().map(move |view| view.key.iter().copied().find(|part| lacks(emit, part))));
    let lacking_key = keys.clone().all(|lacking| lacking.is_some()).then(|| keys.next()).flatten().flatten();
    match [EVENT_ID, EVENT_TYPE, TIME].into_iter().find(|field| lacks(None, field)).or(lacking_key) {
        Some(field) => bail!(
            "it has no path of `{}`, so its records are dead letters: correct [source.fields]",
            plan.fields[field]
        ),
        None => Ok(()),
    }
}

/// `offers` are those of all the schemas of these topics together.
pub(super) fn find_lacking_paths(plan: &Plan, fields: &FieldMap, offers: &Offers, topics: &str, report: &mut Report) {
    for path in makers(fields).filter_map(|emit| fields.lacking_list(emit, offers)) {
        report.faults.push(anyhow!("no schema of {topics} has a list at `{path}`: correct `each`"));
    }
    for (field, name) in plan.fields.iter().enumerate() {
        if makers(fields).any(|emit| fields.can_fill(field, emit, offers) == Some(false)) {
            report.faults.push(anyhow!("no schema of {topics} has a path of `{name}`: correct it in [source.fields]"));
        }
    }
}
