//! Feast's layout in Redis. The Redis sink writes it.

mod key;
pub mod value;

use key::EntityKey;

use crate::config::{Feast, Plan};
use crate::feature::View;

/// Where one view's rows are.
pub struct Layout {
    pub key: EntityKey,
    /// For each cell.
    pub fields: Vec<[u8; 4]>,
    pub time_field: String,
    /// Ours. Each view has its own, since views with the same key share a hash.
    pub version_field: String,
}

pub fn field(view: &str, feature: &str) -> [u8; 4] {
    murmur3::murmur3_32_of_slice(format!("{view}:{feature}").as_bytes(), 0).to_le_bytes()
}

impl Layout {
    pub fn new(plan: &Plan, view: &View, feast: &Feast) -> Self {
        Self {
            key: EntityKey::new(view.key.iter().map(|part| plan.fields[*part].as_str()), feast),
            fields: view.cell_names().map(|name| field(&view.name, name)).collect(),
            time_field: format!("_ts:{}", view.name),
            version_field: format!("_v:{}", view.name),
        }
    }
}
