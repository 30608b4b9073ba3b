//! Scripted runs, for the promises about load, memory and clocks. They count steps, never the machine's time.

use std::ops::Range;

use freshet::port::{Action, Body};
use freshet::sink::redis::Fencing;
use freshet::stage::{Budget, Hindrance, Status};

use crate::oracle::Event;
use crate::world::{START, World};

const TICK: i64 = 100;
const FOR_EVER: i64 = i64::MAX;

/// One shard, and one worker that is serving it.
fn stage_with(prepare: impl FnOnce(&mut World)) -> World {
    let mut world = World::new(1, 1, 1, Fencing::PerShard);
    world.judges_writes = false;
    prepare(&mut world);
    world.hire();
    world.pass(3_000);
    world
}

fn stage() -> World {
    stage_with(|_| {})
}

impl World {
    pub fn pass(&mut self, duration: i64) {
        (0..duration / TICK).for_each(|_| self.tick(TICK));
    }

    #[track_caller]
    pub fn ticks_until(&mut self, most: usize, holds: impl Fn(&World) -> bool) -> usize {
        let ticks = (1..=most).find(|_| {
            self.tick(TICK);
            holds(self)
        });
        ticks.unwrap_or_else(|| panic!("it is not so after {most} ticks"))
    }

    /// An event of this moment for each user, with an id of its own.
    pub fn act(&mut self, kind: &str, users: impl IntoIterator<Item = String>) {
        for user in users {
            let id = self.source.borrow().logs[0].records.len().to_string();
            self.send(&Event::new(&id, kind, self.now, &[("user", &user), ("price", "1")]), 1);
        }
    }

    pub fn field(&self, user: &str, name: &str) -> Option<&str> {
        Some(self.store.data.rows.get(&(0, user.into()))?.fields.get(name)?)
    }

    fn compute(&self) -> Status {
        self.workers.values().next().unwrap().status("compute")
    }

    fn journal_end(&self) -> usize {
        self.journal.borrow().logs[0].records.len()
    }

    fn unread(&self) -> usize {
        self.journal_end() - self.journal.borrow().members[&0].seats[&0].position
    }

    fn replace_worker(&mut self) {
        self.kill(0);
        self.groups().iter().for_each(|group| group.borrow_mut().leave(0));
        self.hire();
    }

    #[track_caller]
    fn assert_right(&mut self) {
        assert_eq!(self.judge.faults(&self.store.data, self.now..=self.now), [""; 0]);
    }
}

fn users(numbers: Range<usize>) -> impl Iterator<Item = String> {
    numbers.map(|number| format!("u{number}"))
}

fn ann() -> [String; 1] {
    ["ann".into()]
}

#[test]
fn a_slow_or_absent_store_bounds_memory_and_never_stops_the_polling() {
    let load = |world: &mut World| {
        for _ in 0..30 {
            world.act("order", users(0..1_000));
            let polls = world.journal.borrow().members[&0].polls;
            world.pass(1_000);
            assert!(world.journal.borrow().members[&0].polls >= polls + 10 && world.unread() <= 1);
            assert!(world.worker(0).sink.sent.borrow().len() <= 32);
        }
        world.compute().size.bytes()
    };
    let usual = load(&mut stage());
    for is_slow in [true, false] {
        let mut world = stage();
        let (end, progress) = (world.journal_end() as i64, world.store.data.progress.clone());
        *if is_slow { &mut world.worker(0).sink_stalls_until } else { &mut world.store_down_until } = FOR_EVER;
        assert!(load(&mut world) <= usual + usual / 10);
        assert_eq!(world.compute().hindrance, Some(Hindrance::Store));
        assert!(world.checkpoint(0).offset <= end && world.store.data.progress == progress);

        (world.worker(0).sink_stalls_until, world.store_down_until) = (0, 0);
        world.pass(3_000);
        world.assert_right();
        assert!(world.checkpoint(0).offset > end && world.compute().hindrance.is_none());
    }
}

#[test]
fn the_memory_budget_stops_reading_drops_nothing_and_resumes() {
    let mut world = stage_with(|world| world.budget = Budget::new(1 << 20, 2));
    world.act("order", ann());
    world.act("click", users(0..4_000));
    world.pass(1_000);
    let Some(hindrance @ Hindrance::Memory { needed, budget }) = &world.compute().hindrance else {
        panic!("it should say that it is out of memory: {:?}", world.compute())
    };
    assert!(needed > budget && hindrance.makes_unready());

    let (sent, keys) = (world.now, world.compute().size.keys);
    world.act("order", ann());
    world.pass(12_000);
    assert_eq!((world.compute().size.keys, keys), (4_001, 4_001));
    assert_eq!(world.field("ann", "spend_1h"), Some("1"));
    assert!(world.unread() > 0 && world.store.data.progress[&0] <= sent);
    assert_eq!([world.field("u7", "clicks_10s"), world.field("u7", "clicks_25s")], [Some("0"), Some("1")]);

    // The clicks expire, which makes room.
    world.ticks_until(400, |world| world.field("ann", "spend_1h") == Some("2"));
    assert_eq!(world.compute().hindrance, None);
    world.assert_right();
}

#[test]
fn a_wrong_clock_holds_timers_and_makes_the_worker_unready() {
    for error in [-3_600_000, -8_000, 8_000, 3_600_000] {
        let mut world = stage();
        world.act("click", ann());
        world.act("order", ann());
        world.pass(1_000);
        let since = world.now;
        world.worker(0).clock_error = error;
        world.pass(20_000);
        let Some(hindrance @ Hindrance::Clock { ahead_by }) = &world.compute().hindrance else {
            panic!("it should say that its clock is wrong: {:?}", world.compute())
        };
        assert!((ahead_by - error).abs() <= 2 * TICK && hindrance.makes_unready());
        assert!(world.field("ann", "clicks_10s") == Some("1") && world.checkpoint(0).timers <= since);

        world.worker(0).clock_error = 0;
        world.pass(3_000);
        assert!(world.field("ann", "clicks_10s") == Some("0") && world.checkpoint(0).timers > since + 20_000);
        assert_eq!(world.compute().hindrance, None);
    }
}

#[test]
fn timers_are_spread_over_a_tenth_of_the_hop() {
    let mut world = stage();
    world.act("order", users(0..3_000));
    world.pass(20_000);
    // They leave the window of an hour, whose hop is five minutes, at the same edge.
    world.now = START + 65 * 60_000 - 2_000;
    world.pass(1_000);
    world.tape = Some(Vec::new());
    world.pass(35_000);
    let mut deletes = [0; 30];
    for request in world.tape.unwrap() {
        let Body::Rows(rows) = &request.body else { continue };
        for _ in rows.changes.iter().filter(|change| matches!(change.action, Action::Delete)) {
            deletes[((request.as_of - START) / 1_000 - 65 * 60) as usize] += 1;
        }
    }
    assert!(
        deletes.iter().sum::<i32>() == 3_000 && deletes.iter().all(|count| (60..140).contains(count)),
        "{deletes:?}"
    );
}

/// The steps from Ann's click to her row, with `others` acting just before her and in every step after.
fn steps_to_a_row(world: &mut World, others: impl Fn(&mut World, usize)) -> usize {
    for step in 0..10 {
        others(world, step);
        world.tick(TICK);
    }
    let steps = (1..100).find(|step| {
        others(world, 10 + step);
        world.act("click", ann().into_iter().filter(|_| *step == 1));
        world.tick(TICK);
        world.field("ann", "clicks_10s").is_some()
    });
    steps.unwrap()
}

#[test]
fn a_bot_delays_no_other_key() {
    let mut world = stage();
    world.tape = Some(Vec::new());
    let steps = steps_to_a_row(&mut world, |world, _| world.act("click", vec!["bot".into(); 10_000]));
    assert_eq!(steps, steps_to_a_row(&mut stage(), |_, _| {}));
    let writes = world.tape.take().unwrap().into_iter().filter(|request| {
        matches!(&request.body, Body::Rows(rows) if rows.changes.iter().any(|change| matches!(change.action, Action::Delta { .. })))
    });
    assert!(writes.count() <= 6, "its row should be written about four times a second");
    world.pass(1_000);
    assert_eq!(world.field("bot", "clicks_10s"), Some(&*((10 + steps) * 10_000).to_string()));
}

#[test]
fn a_flood_of_new_keys_delays_another_key_by_its_share_at_most() {
    let alone = steps_to_a_row(&mut stage(), |_, _| {});
    let steady = |world: &mut World, step: usize| world.act("click", users(step * 3_000..(step + 1) * 3_000));
    assert_eq!(steps_to_a_row(&mut stage(), steady), alone);
    // A step writes up to 4,096 rows, in the order of their events.
    let burst = |world: &mut World, step| world.act("click", users(0..if step == 11 { 40_000 } else { 0 }));
    assert!(steps_to_a_row(&mut stage(), burst) <= alone + 40_000 / 4_096 + 1);
}

#[test]
fn a_fresh_event_goes_before_a_burst_of_timers() {
    let mut world = stage();
    world.act("click", users(0..60_000));
    world.pass(10_000);
    let steps = steps_to_a_row(&mut world, |_, _| {});
    let waiting = users(0..60_000).filter(|user| world.field(user, "clicks_10s") == Some("1")).count();
    assert!((10_000..60_000).contains(&waiting), "the timers should be under way, but {waiting} are left");
    assert_eq!(steps, steps_to_a_row(&mut stage(), |_, _| {}));
}

/// Damages the events of a run of clicks, and restores after a while.
fn restore_with_damaged_clicks(after: i64) -> World {
    let mut world = stage();
    world.act("order", ann());
    world.pass(1_000);
    world.act("click", users(0..100));
    world.pass(after);
    let mut journal = world.journal.borrow_mut();
    let clicks =
        journal.logs[0].records.iter_mut().flat_map(|record| &mut record.value).max_by_key(|value| value.len());
    clicks.unwrap().iter_mut().rev().take(500).for_each(|byte| *byte = 0xff);
    drop(journal);
    world.replace_worker();
    world.store.data = Default::default();
    world.pass(5_000);
    world
}

#[test]
fn a_replay_skips_expired_runs_unread() {
    restore_with_damaged_clicks(40_000).assert_right();
}

#[test]
#[should_panic = "it is damaged"]
fn a_damaged_run_that_still_counts_stops_the_worker() {
    restore_with_damaged_clicks(5_000);
}

#[test]
fn a_claim_that_the_journal_loses_before_it_is_read_is_replaced() {
    let mut world = World::new(1, 1, 1, Fencing::PerShard);
    world.hire();
    world.worker(0).fetches_stall_until = START + 1_000;
    world.pass(500);
    assert!(!world.journal.borrow_mut().truncate(0, 0).is_empty());
    world.ticks_until(150, |world| !world.store.data.progress.is_empty());
}

#[test]
fn a_source_that_regrows_past_the_consumers_position_is_read_from_its_beginning() {
    let mut world = stage();
    let send_orders = |world: &mut World, ids: Range<usize>| {
        ids.for_each(|id| {
            world.send(&Event::new(&id.to_string(), "order", world.now, &[("user", "ann"), ("price", "1")]), 1)
        });
    };
    send_orders(&mut world, 0..10);
    world.pass(5_000);
    world.source.borrow_mut().logs[0].records.clear();
    send_orders(&mut world, 10..40);
    world.pass(5_000);
    assert_eq!(world.field("ann", "spend_1h"), None);
    world.import(&[], world.get_span_until_now());
    world.pass(2_000);
    assert_eq!(world.field("ann", "spend_1h"), Some("40"));
}

#[test]
fn progress_waits_until_a_large_store_has_healed() {
    let mut world = stage();
    world.act("order", users(0..20_000));
    world.pass(20_000);
    world.store.data = Default::default();
    world.ticks_until(300, |world| !world.store.data.progress.is_empty());
    world.assert_right();
}

#[test]
fn a_slow_first_answer_does_not_vouch_for_a_clock_that_is_ahead() {
    let mut world = World::new(1, 1, 1, Fencing::PerShard);
    world.hire();
    (world.worker(0).producers_stall_until, world.worker(0).clock_error) = (START + 9_000, 12_000);
    // The judge refuses a row of a time to come.
    world.pass(12_000);
    assert!(!world.store.data.rows.is_empty() && matches!(world.compute().hindrance, Some(Hindrance::Clock { .. })));
}
