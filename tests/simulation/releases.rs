//! Definitions that differ at random: in features, windows, inputs, views, and what the store is given.

use std::sync::Arc;

use fastrand::Rng;
use freshet::config::Plan;
use freshet::port::{Lookup, Rows};

use crate::oracle::{Aggregate, Feature, View, duration};
use crate::pipeline::{Inputs, VIEWS, index_of, parse_with_inputs, schema_for, view_of};

const RATES: [f64; 3] = [0.25, 0.5, 1.0];

pub struct Release {
    pub plan: Arc<Plan>,
    pub schema: Lookup,
    pub inputs: Inputs,
    /// The oracle's, by their places in [`VIEWS`].
    pub views: Vec<Option<View>>,
    /// The view that only another sink takes, if there is one.
    pub elsewhere: Option<usize>,
    /// Each column's view and name, and all that defines it.
    pub columns: Vec<(usize, String, String)>,
}

/// The forms that each of a view's features can have.
fn catalogue(view: &str, inputs: Inputs) -> Vec<Vec<(Feature, String)>> {
    let is_sampled = inputs.sampling_rate < 1.0;
    let count = |name, events: &[&str], windows: &[&str]| {
        (Feature::new(name, Aggregate::Count, events, windows), "aggregate = 'count'".to_owned())
    };
    let of = |name, (aggregate, rest): (Aggregate, &str), field: &str, event, window| {
        let path = if field == "price" { inputs.price_path } else { field };
        (Feature::new(name, aggregate, &[event], &[window]).of(path), format!("aggregate = {rest}\nvalue = '{field}'"))
    };
    let in_session = |name, event| {
        let (feature, rest) = count(name, &[event], &["session"]);
        (Feature { gap: duration("4s"), longest: duration("20s"), ..feature }, rest + "\ngap = '4s'\nlongest = '20s'")
    };
    let recent = || (Aggregate::Recent { k: 2, distinct: false }, "'recent'\nk = 2");
    let seen = |window| {
        let (feature, rest) = of("seen", (Aggregate::Distinct, "'distinct'"), "item", "view", window);
        (Feature { exact: true, ..feature }, format!("{rest}\nexact = {is_sampled}"))
    };
    let clicks = [&["10s"][..], &["10s", "25s"], &["10s", "1h"]].map(|windows| count("clicks", &["click"], windows));
    match view {
        "user" => vec![
            clicks.into(),
            vec![count("views", &["view"], &["10s"]), count("views", &["view"], &["10s", "1h"])],
            vec![
                of("spend", (Aggregate::Sum, "'sum'"), "price", "order", "1h"),
                of("spend", (Aggregate::Max, "'max'"), "price", "order", "1h"),
                count("spend", &["order"], &["1h"]),
            ],
            vec![of("bought", recent(), "item", "order", "20s"), of("bought", recent(), "item", "order", "1h")],
            vec![seen("15s"), seen("1h")],
            vec![count("all", &[], &["15s"]), count("all", &["click", "order"], &["15s"])],
            vec![in_session("visit", "click"), in_session("visit", "order")],
            vec![in_session("trip", "click")],
        ],
        "item" => vec![vec![of("buyer", recent(), "user", "order", "30s")], clicks.into()],
        _ => vec![clicks.into(), vec![count("orders", &["order"], &["1h"])]],
    }
}

/// Has every key, and reads every event.
pub fn widest_views() -> Vec<View> {
    let all = || vec![Feature::new("all", Aggregate::Count, &[], &["1h"])];
    VIEWS.iter().map(|(name, key)| View::new(name, key, all())).collect()
}

impl Release {
    /// Releases of one `family` agree in most of their choices.
    pub fn random(shards: u32, family: u64, own: &mut Rng) -> Self {
        let mut common = Rng::with_seed(family);
        let mut choose = |among: usize| [common.usize(..among), own.usize(..among)][usize::from(own.u8(..3) == 0)];
        let inputs = Inputs {
            sampling_rate: RATES[choose(RATES.len())],
            price_path: ["price", "cost"][choose(2)],
            excluded_item: (choose(5) == 0).then_some("i1"),
        };
        let elsewhere = Some(choose(12)).filter(|view| (1..3).contains(view));
        let (mut views, mut columns, mut toml) = (Vec::new(), Vec::new(), String::new());
        for (index, (name, _)) in VIEWS.iter().enumerate() {
            let mut features = Vec::new();
            for mut forms in catalogue(name, inputs) {
                let (form, is_in) = (choose(forms.len()), choose(2) == 0);
                features.extend(is_in.then(|| forms.swap_remove(form)));
            }
            if features.is_empty() && index == 0 {
                features.push(catalogue(name, inputs).remove(0).remove(0));
            }
            if features.is_empty() {
                views.push(None);
                continue;
            }
            for (feature, rest) in &features {
                let rate = (feature.events.is_empty() || feature.events[0] == "view").then_some(inputs.sampling_rate);
                let path = rest.contains("price").then_some(inputs.price_path);
                let definition = format!("{:?} {rest}", (&feature.events, rate, path, inputs.excluded_item));
                let column = |window| (index, format!("{}_{window}", feature.name), definition.clone());
                columns.extend(feature.windows.iter().filter(|window| *window != "session").map(column));
            }
            let has = |name| features.iter().any(|(feature, _)| feature.name == name);
            let has_ctr = has("clicks") && has("views");
            let (mut view, text) = view_of(name, features);
            toml += &text;
            if has_ctr {
                toml +=
                    "[[view.feature]]\nname = 'ctr'\nformula = 'clicks / COALESCE(views + 1, 1)'\nwindows = ['10s']\n";
                view = view.formula("ctr", &["10s"], |read| Some(read("clicks")? / (read("views")? + 1.0)));
            }
            views.push(Some(view.sample("view", inputs.sampling_rate)));
        }
        let plan = parse_with_inputs(
            shards,
            inputs,
            &format!("{toml}[[sink]]\ntype = 'redis'\nurl = 'redis://localhost:1'\n"),
        );
        Self { schema: schema_for(&plan), plan, inputs, views, elsewhere, columns }
    }

    pub fn has_made(&self, rows: &Rows) -> bool {
        self.plan.views.iter().any(|view| Arc::ptr_eq(view, &rows.view))
    }

    /// The view that the store is not given.
    pub fn unsent(&self) -> Option<Arc<freshet::feature::View>> {
        self.plan.views.iter().find(|view| Some(index_of(&view.name)) == self.elsewhere).cloned()
    }

    /// The oracle's view, as if it did not have the withheld columns.
    pub fn view_without(&self, view: usize, withheld: &[String]) -> Option<View> {
        let mut view = self.views[view].clone()?;
        let of_features = view.features.iter_mut().map(|feature| (&feature.name, &mut feature.windows));
        let of_formulas = view.formulas.iter_mut().map(|formula| (&formula.name, &mut formula.windows));
        for (name, windows) in of_features.chain(of_formulas) {
            windows.retain(|window| !withheld.contains(&format!("{name}_{window}")));
        }
        Some(view)
    }
}
