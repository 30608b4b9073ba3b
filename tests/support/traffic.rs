//! Seeded behaviour events with the mess of real ones: aliases, resends, late arrivals, bad clocks, guests.

use std::{collections::HashMap, sync::LazyLock};

use apache_avro::types::Value as Avro;
use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    DAY, HOUR, MINUTE, SECOND, now,
    registry::{Registry, Writer},
    seed,
};
use crate::oracle::Event;

/// A type, its share of the traffic, and its topic. Far richer in clicks than real traffic, so that small tests have some.
const TYPES: [(&str, u32, &str); 8] = [
    ("item_exposure", 60, "exposure"),
    ("item_click", 14, "click"),
    ("click_item", 4, "click"),
    ("productClick", 3, "click"),
    ("add_to_cart", 6, "conversion"),
    ("order", 5, "conversion"),
    ("scroll", 6, "custom"),
    ("ab_test", 2, "custom"),
];
const PAGES: [&str; 6] = ["homepage_recommend", "Search", "首页", "cart", "a \"quoted\", page", ""];
const ODD_ITEMS: [&str; 4] = ["", "连衣裙", "a \"quoted\" \\ item", "two\nlines"];
const ODD_PRICES: [&str; 5] = ["", "NaN", "free", "-15", "1e3"];
const AGES: [i64; 5] = [20 * SECOND, 6 * MINUTE, 70 * MINUTE, 26 * HOUR, 8 * DAY];

pub fn schema() -> Value {
    json!({
        "namespace": "com.recommend.schema", "type": "record", "name": "UserBehaviorEvent",
        "fields": [
            { "name": "event_id", "type": "string" },
            { "name": "event_type", "type": "string" },
            { "name": "timestamp", "type": "long" },
            { "name": "user_id", "type": "string" },
            { "name": "device_id", "type": "string" },
            { "name": "page_id", "type": "string" },
            { "name": "item_id", "type": "string" },
            { "name": "extra", "type": { "type": "map", "values": "string" }, "default": {} },
            { "name": "server_time", "type": ["null", "long"], "default": null },
        ],
    })
}

/// A `UserBehaviorEvent`.
#[derive(Clone, Debug, Default)]
pub struct Record {
    pub id: String,
    pub kind: &'static str,
    pub time: i64,
    pub client_time: i64,
    pub user: String,
    pub device: String,
    pub page: &'static str,
    pub item: String,
    pub extra: HashMap<&'static str, String>,
}

/// One plain event with an id of its own.
pub fn event(kind: &'static str, user: impl ToString, time: i64) -> Record {
    let (id, user) = (format!("{:032x}", fastrand::u128(..)), user.to_string());
    let (device, item) = ("d_1".into(), "sku_1".into());
    Record { id, kind, time, client_time: time, user, device, page: "feed", item, extra: HashMap::new() }
}

pub fn click(user: impl ToString) -> Record {
    event("item_click", user, now())
}

pub fn order(user: impl ToString, price: &str) -> Record {
    Record { extra: [("price", price.into())].into(), ..event("order", user, now()) }
}

/// A click by each of `u0`, `u1` and so on.
pub fn clicks(users: usize) -> impl Iterator<Item = Record> {
    (0..users).map(|user| click(format!("u{user}")))
}

impl Record {
    /// The last word of its topic's name.
    pub fn topic(&self) -> &'static str {
        TYPES.iter().find(|(kind, ..)| *kind == self.kind).map_or("custom", |(.., topic)| topic)
    }

    /// In the order of [`schema`].
    pub fn fields(&self) -> Vec<(String, Avro)> {
        let extra = self.extra.iter().map(|(name, text)| (name.to_string(), text.as_str().into()));
        let fields = [
            ("event_id", self.id.as_str().into()),
            ("event_type", self.kind.into()),
            ("timestamp", self.client_time.into()),
            ("user_id", self.user.as_str().into()),
            ("device_id", self.device.as_str().into()),
            ("page_id", self.page.into()),
            ("item_id", self.item.as_str().into()),
            ("extra", Avro::Map(extra.collect())),
            ("server_time", Avro::Union(1, Box::new(self.time.into()))),
        ];
        fields.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }

    /// Framed for the shared registry.
    pub fn bytes(&self) -> Vec<u8> {
        static WRITER: LazyLock<Writer> = LazyLock::new(|| Registry::shared().writer(&schema()));
        WRITER.frame(self.fields())
    }

    /// What the source of `config/shop.toml` makes of it.
    pub fn event(&self) -> Event {
        let kind = if ["click_item", "productClick"].contains(&self.kind) { "item_click" } else { self.kind };
        let extra = |name| self.extra.get(name).map_or("", String::as_str);
        let fields = [
            ("user_id", if self.user.is_empty() { self.device.as_str() } else { &self.user }),
            ("item_id", &self.item),
            ("page_id", self.page),
            ("price", extra("price")),
            ("dwell_ms", extra("duration_ms")),
            ("skewed", if (self.time - self.client_time).abs() > 5 * MINUTE { "true" } else { "false" }),
        ];
        Event::new(&self.id, kind, self.time, &fields)
    }
}

/// Endless events from the last eight days, in no order of time. About 3% come twice.
pub struct Traffic {
    random: Rng,
    users: f64,
    sent: Vec<Record>,
}

impl Traffic {
    pub fn new(users: u32) -> Self {
        Self { random: Rng::with_seed(seed()), users: users.into(), sent: Vec::new() }
    }

    pub fn some(&mut self, count: usize) -> Vec<Record> {
        (0..count).map(|_| self.record()).collect()
    }

    fn record(&mut self) -> Record {
        if self.random.u8(..100) < 3
            && let Some(copy) = self.random.choice(&self.sent)
        {
            return copy.clone();
        }
        let record = self.fresh();
        if self.sent.len() == 5_000 {
            self.sent.swap_remove(self.random.usize(..5_000));
        }
        self.sent.push(record.clone());
        record
    }

    fn fresh(&mut self) -> Record {
        let random = &mut self.random;
        // A user's share goes as one over their rank.
        let user = self.users.powf(random.f64()) as u32;
        let mut draw = random.u32(..100);
        let (kind, ..) =
            *TYPES.iter().find(|(_, share, _)| draw.checked_sub(*share).map(|d| draw = d).is_none()).unwrap();
        // Round times make ties, and put some events exactly on a window's edge.
        let (age, step) = (random.choice(AGES).unwrap(), random.choice([1, SECOND, MINUTE]).unwrap());
        let time = (now() - random.i64(0..age)) / step * step;
        let skew =
            if random.u8(..20) == 0 { random.choice([-9, 11, 600]).unwrap() * MINUTE } else { random.i64(0..2_000) };
        let mut extra = HashMap::from([("position", random.u8(..20).to_string())]);
        if random.u8(..10) > 0 {
            extra.insert("duration_ms", random.u32(100..30_000).to_string());
        }
        if matches!(kind, "order" | "add_to_cart") {
            let price = format!("{:.2}", random.f64() * 900.0);
            extra.insert("price", ODD_PRICES.get(random.usize(..20)).map_or(price, |odd| odd.to_string()));
        }
        let item = format!("sku_{}", 2_000f64.powf(random.f64()) as u32);
        Record {
            id: format!("{:032x}", random.u128(..)),
            kind,
            time,
            client_time: time - skew,
            user: if user % 25 == 7 { String::new() } else { format!("u_{user}") },
            device: format!("d_{user}"),
            page: random.choice(PAGES).unwrap(),
            item: ODD_ITEMS.get(random.usize(..80)).map_or(item, |odd| odd.to_string()),
            extra,
        }
    }
}
