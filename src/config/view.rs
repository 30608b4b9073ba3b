//! `[[view]]`: its key, and its features' columns in order.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Plan;
use super::feature::FeatureTable;
use super::problem::{Checked, parsed, require};
use super::source::field_named;
use super::spanned::Spanned;
use super::values::{Text, Texts};
use crate::feature::{Column, Formula, View};

const MOST_COLUMNS: usize = 2_000;
const MOST_EVENT_TYPES: usize = 1_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ViewTable {
    name: Text,
    /// The field or fields that name a row.
    key: Spanned<Texts>,
    feature: Vec<FeatureTable>,
}

impl ViewTable {
    pub fn check(&self, plan: &Plan) -> Checked<View> {
        let name = parsed(&self.name, identifier)?;
        require(plan.view_named(&name).is_err(), &self.name, || format!("two views are called `{name}`: rename one"))?;
        let key = (Texts::of(&self.key, "key")?.iter())
            .map(|field| parsed(field, |field| field_named(&plan.fields, field)))
            .collect::<Checked<_>>()?;

        let (mut features, mut columns, mut formulas) = (Vec::new(), Vec::new(), Vec::new());
        // Every column's name, with whether a formula can read it.
        let mut published: Vec<(String, bool)> = Vec::new();
        let (of_formulas, of_aggregates): (Vec<_>, Vec<_>) = self.feature.iter().partition(|table| table.is_formula());
        for table in of_aggregates {
            let windows = table.windows()?;
            // A feature's windows share one accumulator, unless it ages by their hops.
            for windows in windows.chunk_by(|(_, window), _| !window.ticks) {
                let feature = table.feature(plan, columns.len(), windows)?;
                for (suffix, window) in windows {
                    let name = publish(&table.name, suffix, feature.cell_type().is_number(), &mut published)?;
                    columns.push(Column { name, feature: features.len(), window: window.clone() });
                }
                features.push(feature);
            }
        }
        require(!features.is_empty(), &self.name, || format!("the view `{name}` needs a feature with an `aggregate`"))?;
        for table in of_formulas {
            for suffix in table.window_names()? {
                let sql = table.formula(&suffix, &published)?;
                formulas.push(Formula { name: publish(&table.name, &suffix, true, &mut published)?, sql });
            }
        }
        let view = View::new(name, key, features, columns, formulas, plan.horizon);
        require(view.kinds.len() <= MOST_EVENT_TYPES, &self.name, || {
            format!("a view names at most {MOST_EVENT_TYPES} event types: split it in two")
        })?;
        Ok(view)
    }
}

fn publish(feature: &Text, window: &Text, is_number: bool, published: &mut Vec<(String, bool)>) -> Checked<String> {
    let column = format!("{}_{window}", parsed(feature, identifier)?);
    let is_new = published.iter().all(|(name, _)| *name != column);
    require(is_new, feature, || format!("two features give `{column}`: rename one"))?;
    require(published.len() < MOST_COLUMNS, feature, || {
        format!("a view has at most {MOST_COLUMNS} columns: split it in two")
    })?;
    published.push((column.clone(), is_number));
    Ok(column)
}

/// Names that start with `_` are ours in the store, and `:` separates the parts of its keys.
pub fn identifier(name: &str) -> Result<String, String> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    if name.starts_with(|first: char| first.is_ascii_alphabetic()) && name.bytes().all(is_legal) {
        return Ok(name.to_owned());
    }
    Err(format!("`{name}` cannot be a name: start with a letter, and go on with letters, digits and `_`"))
}
