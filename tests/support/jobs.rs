//! The job of `config/shop.toml`: its config, and the same again for the oracle.

use serde_json::Value;

use crate::oracle::{
    Aggregate::{Count, Mean, Recent, Sum},
    Feature, View,
};

pub const SHOP: &str = include_str!("../../config/shop.toml");

/// As JSON, which is easy to change.
pub fn shop_config() -> Value {
    toml::from_str(SHOP).unwrap()
}

pub fn shop_view() -> View {
    let features = vec![
        Feature::new("exposures", Count, &["item_exposure"], &["5m", "1h", "24h"]),
        Feature::new("clicks", Count, &["item_click"], &["5m", "1h", "24h"]),
        Feature::new("carts", Count, &["add_to_cart"], &["1h", "24h"]),
        Feature::new("orders", Count, &["order"], &["24h", "7d"]),
        Feature::new("spend", Sum, &["order"], &["24h", "7d"]).of("price"),
        Feature::new("dwell", Mean, &["item_click"], &["1h", "24h"]).of("dwell_ms"),
        Feature::new("recent_items", Recent { k: 5, distinct: false }, &["item_click"], &["24h"]).of("item_id"),
    ];
    let view = View::new("user", &["user_id"], features).sample("item_exposure", 0.1);
    view.formula("ctr", &["1h", "24h"], |row| Some(((row("clicks")? + 1.0) / (row("exposures")? + 20.0)).min(1.0)))
}
