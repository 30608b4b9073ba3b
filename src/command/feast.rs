use std::collections::BTreeSet;
use std::io::{self, Write, stdout};
use std::sync::Arc;

use anyhow::bail;
use clap::Args;
use serde_json::Value as Json;

use super::ConfigFile;
use crate::config::{self, KeyType, Plan, Target, suggestion};
use crate::feature::{Cell, CellType, Cells, Datum, Evaluator, Plain, View};

/// Print the Python definitions that match the Feast sink, for `feast apply`
#[derive(Args)]
#[command(after_help = "\
Examples:
  freshet feast --config shop.toml > feature_repo/freshet_views.py")]
pub struct Feast {
    /// Which project, if the sinks write several
    #[arg(long, value_name = "NAME")]
    project: Option<String>,
    #[command(flatten)]
    config: ConfigFile,
}

impl Feast {
    pub fn run(self) -> anyhow::Result<()> {
        let plan = self.config.load()?;
        let sinks = plan.sinks.iter().filter_map(|sink| match &sink.target {
            Target::Feast(_, feast) => Some((feast, &sink.views)),
            _ => None,
        });
        let projects: BTreeSet<_> = sinks.clone().map(|(feast, _)| feast.project.as_str()).collect();
        let project = match (self.project.as_deref(), projects.first()) {
            (_, None) => {
                bail!("the config has no Feast sink: add a [[sink]] with type = \"feast\", `url` and `project`")
            }
            (Some(name), _) if projects.contains(name) => name,
            (Some(name), _) => bail!("no sink writes the project `{name}`: {}", suggestion(name, projects)),
            (None, Some(only)) if projects.len() == 1 => only,
            (None, _) => bail!("the sinks write several projects, so add --project: {}", suggestion("", projects)),
        };
        let sinks: Vec<_> = sinks.filter(|(feast, _)| feast.project == project).collect();
        let views = plan.views.iter().enumerate().filter_map(|(index, view)| {
            sinks.iter().find(|(_, views)| views.contains(&index)).map(|(feast, _)| (view, *feast))
        });
        Ok(print(&mut stdout().lock(), &plan, project, &views.collect::<Vec<_>>())?)
    }
}

fn print(out: &mut impl Write, plan: &Plan, project: &str, views: &[(&Arc<View>, &config::Feast)]) -> io::Result<()> {
    writeln!(out, "# Made by `freshet feast`. In feature_store.yaml, set:")?;
    writeln!(out, "#   project: {project}\n#   entity_key_serialization_version: 3")?;
    writeln!(out, "# Freshet writes the online store, so do not materialize these views.\n")?;
    writeln!(out, "from feast import Entity, FeatureView, Field, FileSource, ValueType, types")?;
    let mut entities = BTreeSet::new();
    for (view, feast) in views {
        for &part in view.key.iter().filter(|part| entities.insert(**part)) {
            let (variable, name) = (entity(plan, part), quoted(&plan.fields[part]));
            let value_type = key_type(feast, &plan.fields[part]).to_uppercase();
            writeln!(out, "\n{variable} = Entity(name={name}, join_keys=[{name}], value_type=ValueType.{value_type})")?;
        }
    }
    views.iter().try_for_each(|(view, feast)| print_view(out, plan, view, feast))
}

fn print_view(out: &mut impl Write, plan: &Plan, view: &Arc<View>, feast: &config::Feast) -> io::Result<()> {
    let entities: Vec<_> = view.key.iter().map(|part| entity(plan, *part)).collect();
    // A view's name has only letters, digits and `_`.
    let name = &view.name;
    writeln!(out, "\n{name}_view = FeatureView(\n    name=\"{name}\",")?;
    writeln!(out, "    entities=[{}],\n    schema=[", entities.join(", "))?;
    let keys = view.key.iter().map(|part| plan.fields[*part].as_str()).map(|field| (field, key_type(feast, field)));
    for (field, dtype) in keys.chain(view.cell_names().zip(view.cell_types().map(dtype))) {
        writeln!(out, "        Field(name={}, dtype=types.{dtype}),", quoted(field))?;
    }
    writeln!(out, "    ],\n    # Feast wants an offline source, which serving never reads.")?;
    writeln!(
        out,
        "    source=FileSource(name=\"{name}_history\", path=\"{name}.parquet\", timestamp_field=\"time\"),\n)"
    )?;

    let mut cells = Cells::default();
    let (row, _) = Evaluator::new(Arc::clone(view)).empty_row(&mut cells);
    writeln!(out, "\n# Feast gives None for all of a key that it has never seen. This is what such a key stands for.")?;
    writeln!(out, "{name}_empty_row = {{")?;
    for (field, datum) in view.cell_names().zip(cells.row(row, view.width())) {
        writeln!(out, "    {}: {},", quoted(field), literal(datum))?;
    }
    writeln!(out, "}}")
}

/// A field may be called anything, and a variable may not.
fn entity(plan: &Plan, field: usize) -> String {
    let name = &plan.fields[field];
    if config::identifier(name).is_ok() { format!("{name}_entity") } else { format!("entity_{field}") }
}

/// Every JSON string is the same string in Python.
fn quoted(text: &str) -> String {
    Json::from(text).to_string()
}

fn literal(empty: Datum<'_>) -> String {
    match empty.cell {
        Cell::Absent => "None".to_owned(),
        Cell::Number(number) => format!("{number:?}"),
        _ => serde_json::json!(empty).to_string(),
    }
}

fn key_type(feast: &config::Feast, field: &str) -> &'static str {
    match feast.key_type(field) {
        KeyType::String => "String",
        KeyType::Int64 => "Int64",
    }
}

fn dtype(cell_type: CellType) -> &'static str {
    match cell_type {
        CellType::Plain(Plain::Integer) => "Int64",
        CellType::Plain(Plain::Number) => "Float64",
        CellType::Plain(Plain::Text) => "String",
        CellType::Plain(Plain::List) => "Array(types.String)",
        CellType::Map(_) => "Map",
    }
}
