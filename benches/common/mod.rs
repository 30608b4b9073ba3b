//! Configs, and seeded journal records for them.

use std::path::Path;
use std::sync::Arc;

use bumpalo::Bump;
use freshet::config::{self, Plan};
use freshet::ingest::{Bounds, Outcome, Router};
use freshet::journal::Blocks;
use freshet::port::{Request, Verdict};
use freshet::shard::{Checkpoint, Clock, Counts, Options, Shard};
use freshet::time::Millis;
use freshet::value::Value;

pub const SHOP: &str = include_str!("../../config/shop.toml");
const START: Millis = 1_800_000_000_000;
const PAGES: [&str; 4] = ["homepage_recommend", "search_results", "item_detail_related", "category_feed"];

pub fn plan(config: &str) -> Arc<Plan> {
    let plan = config::parse(config, Path::new("bench.toml"), &|_| None).unwrap_or_else(|error| panic!("{error}"));
    Arc::new(Plan { shards: 1, ..plan })
}

/// The shape of some traffic.
#[derive(Clone, Copy)]
pub struct Load {
    /// Each with its share in a hundred.
    pub types: &'static [(&'static str, u32)],
    pub users: u32,
    pub batches: i64,
    pub per_batch: usize,
    /// The time between batches.
    pub pace: Millis,
}

/// The race's `rich` mix.
pub const RICH: Load = Load {
    types: &[("item_exposure", 70), ("item_click", 22), ("add_to_cart", 5), ("order", 3)],
    users: 10_000,
    batches: 100,
    per_batch: 1_000,
    pace: 10_000,
};

pub struct Journal {
    plan: Arc<Plan>,
    /// Each with its time.
    records: Vec<(Millis, Vec<u8>)>,
    /// Source events that went into it.
    pub kept: u64,
}

impl Journal {
    pub fn of(plan: &Arc<Plan>, load: Load) -> Self {
        let (mut router, mut blocks) = (Router::new(plan, 0), Blocks::new(plan));
        let (mut random, mut arena) = (fastrand::Rng::with_seed(1), Bump::new());
        let types: Vec<_> = load.types.iter().flat_map(|(name, share)| vec![*name; *share as usize]).collect();
        let mut journal = Self { plan: Arc::clone(plan), records: Vec::new(), kept: 0 };
        for now in (0..load.batches).map(|batch| START + batch * load.pace) {
            router.set_clock(Bounds { earliest: now, latest: now });
            for index in (0..load.per_batch as i64).rev() {
                let texts = [
                    ("event_id", format!("{:036x}", random.u128(..))),
                    ("event_type", types[random.usize(..types.len())].to_owned()),
                    ("time", (now - index * load.pace / load.per_batch as i64).to_string()),
                    ("user_id", format!("user_{}", random.u32(..load.users))),
                    ("item_id", format!("sku_{}", 10_000f64.powf(random.f64()) as u32)),
                    ("page_id", PAGES[random.usize(..PAGES.len())].to_owned()),
                    ("price", format!("{}.{:02}", random.u32(1..900), random.u32(..100))),
                    ("dwell_ms", random.u32(100..30_000).to_string()),
                ];
                let text = |field: usize| texts.iter().find(|(name, _)| *name == plan.fields[field]);
                let field = |field| text(field).map_or(Value::None, |(_, text)| Value::Text(text.as_bytes()));
                let (outcome, _) = router.route(field, || Some(now), &arena, &mut blocks).unwrap();
                journal.kept += u64::from(outcome == Outcome::Kept);
                arena.reset();
            }
            blocks.cut_all();
            journal.records.extend(blocks.take().map(|(_, record)| (now, record)));
        }
        journal
    }

    /// Feeds it all to a new shard. With a `sink`, rows and timers are evaluated after each record.
    pub fn play(&self, mut sink: Option<&mut dyn FnMut(Request)>) -> Shard {
        let clock = |time| Clock { time, broker: time, steady: time - START, is_trusted: true };
        let mut shard = Shard::new(&self.plan, 0, Checkpoint::default(), Options::seeded(1));
        let mut counts = vec![Counts::default(); self.plan.views.len()];
        let claim = (START, shard.take_claim_record().unwrap());
        for ((time, record), offset) in [&claim].into_iter().chain(&self.records).zip(0..) {
            shard.read(offset, *time, record, clock(*time), &mut counts).unwrap();
            let Some(sink) = &mut sink else { continue };
            shard.advance(clock(*time));
            while let Some(request) = shard.request(time - START) {
                let verdict = Verdict::Done { mismatched: Vec::new() };
                shard.acknowledge(&request.receipt(verdict, 0), |_| {});
                sink(request);
            }
        }
        shard
    }
}
