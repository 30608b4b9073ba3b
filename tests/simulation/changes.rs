//! Scripted changes of definitions, imports and erasures, with the values worked out by hand.

use freshet::feature::Span;
use freshet::journal::Forget;
use freshet::sink::redis::Fencing;

use crate::oracle::Event;
use crate::pipeline::{parse, schema_for};
use crate::world::World;

const CLICKS: &str = "{ name = 'clicks', aggregate = 'count', events = ['click'], windows = ['1m'] }";
const ORDERS: &str = "{ name = 'orders', aggregate = 'count', events = ['order'], windows = ['1m'] }";
const SPEND: &str = "{ name = 'spend', aggregate = 'sum', value = 'price', events = ['order'], windows = ['1m'] }";
const NOTHING: [&str; 0] = [];

fn view(name: &str, key: &str, features: &[&str]) -> String {
    format!("[[view]]\nname = '{name}'\nkey = {key}\nfeature = [{}]\n", features.join(", "))
}

fn user_view(features: &[&str]) -> String {
    view("user", "'user'", features)
}

/// Two shards, and keys that are hot from the start or never.
fn both_forms(views: &str, test: impl Fn(World)) {
    for hot_after in [0, usize::MAX] {
        let mut world = World::new(1, 2, 1, Fencing::PerShard);
        (world.judges_writes, world.hot_after) = (false, hot_after);
        world.deploy(views);
        test(world);
    }
}

impl World {
    /// Stops every worker, and starts one with these views.
    fn deploy(&mut self, views: &str) {
        self.workers.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.drain(id));
        self.pass(1_000);
        self.start(views);
        self.pass(3_000);
    }

    fn start(&mut self, views: &str) {
        self.plan = parse(2, &format!("{views}[[sink]]\ntype = 'redis'\nurl = 'redis://localhost:1'\n"));
        self.registry.schema = Some(schema_for(&self.plan));
        self.hire();
    }

    /// Sends an event of this age, and waits for its row.
    fn did(&mut self, user: &str, kind: &str, age: i64) -> Event {
        let fields = [("user", user), ("item", "tea"), ("price", "5")];
        let event = Event::new(&self.now.to_string(), kind, self.now - age, &fields);
        self.send(&event, 1);
        self.pass(2_000);
        event
    }

    fn listed(&self) -> Vec<String> {
        self.store.data.rows[&(0, String::new())].withheld()
    }

    fn keys(&self, view: usize) -> Vec<&str> {
        self.store.data.rows.keys().filter(|id| id.0 == view).map(|id| id.1.as_str()).collect()
    }
}

#[test]
fn a_feature_over_what_the_journal_has_starts_full() {
    both_forms(&user_view(&[SPEND]), |mut world| {
        world.did("ann", "order", 0);
        let dearest = "{ name = 'dearest', aggregate = 'max', value = 'price', events = ['order'], windows = ['1h'] }";
        world.deploy(&user_view(&[ORDERS, dearest]));
        let row = ["orders_1m", "dearest_1h", "spend_1m"].map(|name| world.field("ann", name));
        assert_eq!((row, world.listed()), ([Some("1"), Some("5"), None], Vec::new()));
    });
}

#[test]
fn a_feature_without_its_type_is_withheld_until_its_window_is_covered() {
    both_forms(&user_view(&[CLICKS]), |mut world| {
        let dropped = world.did("ann", "order", 0);
        let formula = "{ name = 'any', formula = 'COALESCE(orders, 0)', windows = ['1m'] }";
        world.deploy(&user_view(&[CLICKS, ORDERS, formula]));
        world.did("ann", "order", 0);
        world.did("bob", "click", 0);
        // The hop is five seconds.
        let covered = dropped.time / 5_000 * 5_000 + 65_000;
        world.pass(covered - world.now - 200);
        assert_eq!(world.listed(), ["orders_1m", "any_1m"]);
        assert_eq!((world.keys(0), world.field("bob", "any_1m")), (vec!["", "bob"], None));
        world.pass(1_400);
        assert_eq!(world.listed(), NOTHING);
        assert_eq!([world.field("ann", "orders_1m"), world.field("bob", "any_1m")], [Some("1"), Some("0")]);
    });
}

#[test]
fn an_import_adds_the_missing_field_and_counts_nothing_twice() {
    both_forms(&user_view(&[CLICKS, ORDERS]), |mut world| {
        let sent = ["order", "click", "order", "click"].map(|kind| world.did("ann", kind, 0));
        world.deploy(&user_view(&[CLICKS, ORDERS, SPEND]));
        let span_of = |events: &[Event]| Some(Span { oldest: events[0].time, newest: events[events.len() - 1].time });
        // No coverage, and then two ranges whose union lacks the oldest event.
        for (files, coverage) in
            [(&sent[..], None), (&sent[1..3], span_of(&sent[1..3])), (&sent[2..], span_of(&sent[2..]))]
        {
            world.import(files, coverage);
            world.pass(2_000);
            assert_eq!((world.listed(), world.field("ann", "spend_1m")), (vec!["spend_1m".into()], None));
        }
        for _ in 0..2 {
            world.import(&sent, span_of(&sent));
            world.pass(2_000);
            let row = ["clicks_1m", "orders_1m", "spend_1m"].map(|name| world.field("ann", name));
            assert_eq!((row, world.listed()), ([Some("2"), Some("2"), Some("10")], Vec::new()));
            world.deploy(&user_view(&[CLICKS, ORDERS, SPEND]));
        }
    });
}

#[test]
fn a_longer_window_is_withheld_only_for_events_that_were_dropped() {
    let longer = user_view(&[&CLICKS.replace("'1m'", "'1m', '5m', '1h'")]);
    both_forms(&user_view(&[CLICKS]), |mut world| {
        world.did("ann", "click", 600_000);
        world.did("ann", "click", 0);
        world.pass(120_000);
        world.deploy(&longer);
        assert_eq!((world.field("ann", "clicks_5m"), world.listed()), (Some("1"), vec!["clicks_1h".into()]));
    });
}

#[test]
fn a_window_that_reaches_past_the_start_of_any_shard_is_listed() {
    both_forms(&user_view(&[CLICKS]), |mut world| {
        world.did("ann", "click", 0);
        world.pass(120_000);
        world.journal.borrow_mut().logs[1].first = 5;
        world.deploy(&user_view(&[&CLICKS.replace("'1m'", "'1m', '5m'")]));
        assert_eq!(world.listed(), ["clicks_5m"]);
    });
}

#[test]
fn an_aggregate_that_needs_every_event_is_withheld_over_a_sampled_past() {
    let views = "{ name = 'views', aggregate = 'count', events = ['view'], windows = ['1m'] }";
    both_forms(&user_view(&[views]), |mut world| {
        world.did("ann", "view", 0);
        world.deploy(&user_view(&[views, &views.replace("'views',", "'all', exact = true,")]));
        assert_eq!(world.listed(), ["all_1m"]);
    });
}

#[test]
fn rows_go_with_the_feature_the_window_the_key_or_the_view_that_kept_them() {
    let (longer, by_item) = (CLICKS.replace("'1m'", "'1h'"), view("item", "'item'", &[&ORDERS.replace("1m", "1h")]));
    both_forms(&(user_view(&[&longer, ORDERS]) + &by_item), |mut world| {
        world.did("ann", "click", 0);
        world.pass(120_000);
        world.did("bob", "order", 0);
        world.did("cyd", "click", 0);
        assert_eq!([world.keys(0), world.keys(1)], [vec!["", "ann", "bob", "cyd"], vec!["", "tea"]]);
        world.deploy(&user_view(&[CLICKS]));
        assert_eq!([world.keys(0), world.keys(1)], [vec!["", "cyd"], vec![]]);
        world.deploy(&view("user", "'item'", &[CLICKS]));
        assert_eq!((world.keys(0), world.listed()), (vec![""], vec!["clicks_1m".into()]));
    });
}

#[test]
fn a_row_goes_with_its_window_though_the_groups_offsets_were_reset_meanwhile() {
    both_forms(&user_view(&[CLICKS]), |mut world| {
        world.did("ann", "click", 0);
        world.pass(120_000);
        world.deploy(&user_view(&[&CLICKS.replace("'1m'", "'1h'")]));
        assert_eq!(world.keys(0), ["", "ann"]);
        world.workers.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| world.drain(id));
        world.pass(1_000);
        world
            .journal
            .borrow_mut()
            .logs
            .iter_mut()
            .flat_map(|log| &mut log.committed)
            .for_each(|committed| committed.metadata.clear());
        world.deploy(&user_view(&[CLICKS]));
        assert_eq!(world.keys(0), [""]);
    });
}

#[test]
fn a_removed_views_empty_row_goes_though_its_first_owner_never_reaches_the_store() {
    both_forms(&(user_view(&[CLICKS]) + &view("item", "'item'", &[CLICKS])), |mut world| {
        world.store_down_until = i64::MAX;
        world.deploy(&user_view(&[CLICKS]));
        world.workers.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| world.drain(id));
        world.pass(2_000);
        assert_eq!(world.keys(1), [""]);
        world.store_down_until = 0;
        world.deploy(&user_view(&[CLICKS]));
        assert_eq!(world.keys(1), NOTHING);
    });
}

#[test]
fn a_rollback_deletes_the_rows_of_a_release_that_died_after_its_first_write() {
    both_forms(&user_view(&[CLICKS]), |mut world| {
        world.did("ann", "click", 0);
        world.pass(120_000);
        world.drain(0);
        world.pass(1_000);
        world.start(&user_view(&[&CLICKS.replace("'1m'", "'1h'")]));
        world.ticks_until(50, |world| world.field("ann", "clicks_1h").is_some());
        world.kill(1);
        world.groups().iter().for_each(|group| group.borrow_mut().leave(1));
        world.deploy(&user_view(&[CLICKS]));
        assert_eq!(world.keys(0), [""]);
    });
}

#[test]
fn an_import_adds_no_field_to_an_erased_event_that_was_stamped_ahead() {
    both_forms(&user_view(&[ORDERS]), |mut world| {
        let ahead = world.did("ann", "order", -30_000);
        world.append_to_all(&Forget { fields: vec!["user"], keys: vec![b"ann"] }.record());
        world.deploy(&user_view(&[ORDERS, SPEND]));
        world.import(&[ahead], world.get_span_until_now());
        world.pass(2_000);
        assert_eq!((world.keys(0), world.listed()), (vec![""], Vec::new()));
    });
}

#[test]
fn a_forgotten_user_goes_from_every_view_with_that_key_and_can_come_back() {
    let views =
        user_view(&[CLICKS]) + &view("item", "'item'", &[CLICKS]) + &view("pair", "['item', 'user']", &[CLICKS]);
    both_forms(&views, |mut world| {
        let [past, ahead, _] =
            [("a|b", 0), ("a|b", -30_000), ("a", 0)].map(|(user, age)| world.did(user, "click", age));
        world.append_to_all(&Forget { fields: vec!["user"], keys: vec![b"a|b"] }.record());
        world.pass(1_000);
        for _ in 0..2 {
            assert_eq!([world.keys(0), world.keys(2)], [["", "a"], ["", "tea|a"]]);
            let (unseen, restamped) =
                (Event { id: "late".into(), ..past.clone() }, Event { time: ahead.time + 1, ..ahead.clone() });
            world.import(&[past.clone(), ahead.clone(), unseen, restamped], None);
            world.deploy(&views);
        }
        world.did("a|b", "click", 0);
        world.deploy(&views);
        assert_eq!(world.store.data.rows[&(2, r"tea|a\|b".into())].fields["clicks_1m"], "1");
        assert_eq!(world.field("a|b", "clicks_1m"), Some("1"));
    });
}
