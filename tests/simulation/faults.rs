//! What goes wrong in a run, and how each fault ends.

use freshet::journal::Forget;
use freshet::port::Committed;
use freshet::sink::redis::Fencing;

use crate::fake::group::Log;
use crate::fake::store::{Data, RowId};
use crate::losses::Loss;
use crate::world::{World, tell};

const LONGEST: i64 = 8_000;
const MOST_WORKERS: usize = 3;
/// Within the tolerance, past it, and far past it.
const CLOCK_ERRORS: [i64; 5] = [1_500, 4_500, 7_000, 40_000, 3_600_000];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Crash,
    /// Every worker, for long enough that windows empty.
    Outage,
    Drain,
    Hire,
    Pause,
    /// The groups go on without a worker that keeps running.
    CutOff,
    /// The worker that was last given a shard is cut off before its claim has landed.
    Usurp,
    Rebalance,
    RewindSource,
    RewindJournal,
    AddPartition,
    SlowFetch,
    SlowProducer,
    LeaderlessShard,
    RegistryDown,
    WorkerClock,
    BrokerClock,
    SlowStore,
    SlowReplies,
    StoreDown,
    Flush,
    Evict,
    StaleReplica,
    Forget,
    /// From now on workers start with another release, and one is replaced.
    Deploy,
    Reprocess,
    Lose(Loss),
}

impl Fault {
    /// Those that need no releases.
    pub const ALL: [Self; 24] = {
        use Fault::*;
        [
            Crash,
            Outage,
            Drain,
            Hire,
            Pause,
            CutOff,
            Usurp,
            Rebalance,
            RewindSource,
            RewindJournal,
            AddPartition,
            SlowFetch,
            SlowProducer,
            LeaderlessShard,
            RegistryDown,
            WorkerClock,
            BrokerClock,
            SlowStore,
            SlowReplies,
            StoreDown,
            Flush,
            Evict,
            StaleReplica,
            Forget,
        ]
    };

    pub fn loses_data(self) -> bool {
        matches!(self, Self::Flush | Self::Evict | Self::StaleReplica)
    }
}

enum Sequel {
    SessionEnds(usize),
    Hire,
    SetClock(usize),
    SetBrokerClock,
    RegistryUp,
    /// To a replica that has only this.
    FailOver(Data),
}

#[derive(Default)]
pub struct Faults {
    /// Each with its time.
    sequels: Vec<(i64, Sequel)>,
    /// Waits for the next assignment.
    usurps: bool,
    /// When the last fault so far ends.
    over_at: i64,
}

impl Faults {
    pub fn are_over(&self, world: &World) -> bool {
        self.sequels.is_empty() && world.strays.is_empty() && world.now >= self.over_at
    }

    fn soon(&mut self, world: &mut World, within: i64, sequel: Sequel) {
        self.sequels.push((world.now + world.random.i64(0..within), sequel));
    }

    fn until(&mut self, world: &mut World) -> i64 {
        let until = world.now + world.random.i64(0..LONGEST);
        self.over_at = self.over_at.max(until);
        until
    }

    pub fn inject(&mut self, world: &mut World, fault: Fault) {
        let ids: Vec<_> = world.workers.keys().copied().collect();
        let Some(&id) = world.random.choice(&ids) else { return };
        let (group, shard) = (world.random.usize(..2), world.random.usize(..world.leaderless_until.len()));
        let clock_error = world.random.choice(CLOCK_ERRORS).unwrap() * if world.random.bool() { 1 } else { -1 };
        tell!(world, "{fault:?} (worker {id}, shard {shard}, clock {clock_error})");
        match fault {
            Fault::Crash => self.crash(world, id),
            Fault::Outage => {
                ids.into_iter().for_each(|id| self.crash(world, id));
                world.now += world.random.i64(0..30_000);
            }
            Fault::Drain if world.worker(id).drained_at.is_none() => {
                world.drain(id);
                self.soon(world, 3_000, Sequel::Hire);
            }
            Fault::Drain => {}
            Fault::Hire => self.soon(world, 1, Sequel::Hire),
            Fault::Pause => {
                world.worker(id).paused_until = self.until(world);
                if world.random.bool() {
                    self.cut_off(world, id);
                }
            }
            Fault::CutOff => self.cut_off(world, id),
            Fault::Usurp => {
                (self.usurps, world.heir) = (true, None);
                world.journal.borrow_mut().rebalance();
            }
            Fault::Rebalance => world.groups()[group].borrow_mut().rebalance(),
            Fault::RewindSource | Fault::RewindJournal => {
                let group = &world.groups()[usize::from(fault == Fault::RewindJournal)];
                // As with Kafka's own tool, the group must be empty, and the commits' metadata goes.
                ids.into_iter().for_each(|id| self.crash(world, id));
                for committed in group.borrow_mut().logs.iter_mut().filter_map(|log| log.committed.as_mut()) {
                    *committed = Committed { offset: world.random.i64(0..=committed.offset), metadata: String::new() };
                }
            }
            Fault::AddPartition => {
                world.source.borrow_mut().logs.push(Log::default());
                world.source.borrow_mut().rebalance();
            }
            Fault::SlowFetch => world.worker(id).fetches_stall_until = self.until(world),
            Fault::SlowProducer => world.worker(id).producers_stall_until = self.until(world),
            Fault::LeaderlessShard => world.leaderless_until[shard] = self.until(world),
            Fault::RegistryDown => {
                world.registry.is_down.set(true);
                self.soon(world, LONGEST, Sequel::RegistryUp);
            }
            Fault::WorkerClock => {
                world.worker(id).clock_error = clock_error;
                self.soon(world, 2 * LONGEST, Sequel::SetClock(id));
            }
            Fault::BrokerClock => {
                world.broker_clock_error = clock_error;
                self.soon(world, 2 * LONGEST, Sequel::SetBrokerClock);
            }
            Fault::SlowStore => world.worker(id).sink_stalls_until = self.until(world),
            Fault::SlowReplies => world.worker(id).replies_stall_until = self.until(world),
            Fault::StoreDown => world.store_down_until = self.until(world),
            Fault::Flush => fall_back(world, Data::default()),
            Fault::StaleReplica => self.soon(world, LONGEST, Sequel::FailOver(world.store.data.clone())),
            Fault::Forget => {
                let users: Vec<_> = (0..2).map(|_| format!("u{}", world.random.u8(..4))).collect();
                tell!(world, "{users:?} are forgotten");
                world.append_to_all(
                    &Forget { fields: vec!["user"], keys: users.iter().map(String::as_bytes).collect() }.record(),
                );
            }
            Fault::Deploy => {
                let (release, next) = (world.random.usize(..world.judge.releases.len()), world.random.usize(..3));
                world.release(release);
                self.inject(world, [Fault::Drain, Fault::Crash, Fault::Hire][next]);
            }
            Fault::Reprocess => world.reprocess(),
            Fault::Lose(loss) => {
                if loss.needs_empty_groups() {
                    ids.into_iter().for_each(|id| self.crash(world, id));
                }
                world.inject_loss(loss);
            }
            Fault::Evict => {
                let evicted: Vec<_> = world.store.data.rows.extract_if(.., |_, _| world.random.bool()).collect();
                world.judge.note_loss(|id| evicted.iter().any(|(own, _)| own == id), false);
            }
        }
    }

    fn crash(&mut self, world: &mut World, id: usize) {
        world.kill(id);
        self.soon(world, 3_000, Sequel::SessionEnds(id));
        self.soon(world, 3_000, Sequel::Hire);
    }

    fn cut_off(&mut self, world: &mut World, id: usize) {
        let pause = (world.worker(id).paused_until.max(world.worker(id).producers_stall_until) - world.now).max(0);
        world.worker(id).deaf_until = self.until(world) + pause;
        self.over_at = self.over_at.max(world.worker(id).deaf_until);
        self.soon(world, 1_000, Sequel::SessionEnds(id));
        self.soon(world, 1_000, Sequel::Hire);
    }

    /// Call it before each tick.
    pub fn follow_up(&mut self, world: &mut World) {
        if let Some(id) = world.heir.take().filter(|id| self.usurps && world.workers.contains_key(id)) {
            tell!(world, "worker {id} is cut off with its claim unsent");
            (self.usurps, world.worker(id).producers_stall_until) = (false, self.until(world));
            self.cut_off(world, id);
            if world.random.bool() {
                // Its writes are of an earlier time than its successor's, and arrive after those.
                let worker = world.worker(id);
                (worker.clock_error, worker.sink_stalls_until) = (-40_000, worker.deaf_until + 4_000);
                self.sequels.push((worker.sink_stalls_until, Sequel::SetClock(id)));
            }
        }
        let now = world.now;
        for (_, sequel) in self.sequels.extract_if(.., |(at, _)| *at <= now) {
            match sequel {
                Sequel::SessionEnds(id) => {
                    tell!(world, "the sessions of worker {id} end");
                    for group in world.groups() {
                        let mut group = group.borrow_mut();
                        if world.workers.contains_key(&id) { group.expel(id) } else { group.leave(id) }
                    }
                }
                Sequel::Hire
                    if world.workers.values().filter(|worker| worker.drained_at.is_none()).count() < MOST_WORKERS =>
                {
                    world.hire();
                }
                Sequel::Hire => {}
                Sequel::SetClock(id) => {
                    world.workers.get_mut(&id).into_iter().for_each(|worker| worker.clock_error = 0)
                }
                Sequel::SetBrokerClock => world.broker_clock_error = 0,
                Sequel::RegistryUp => world.registry.is_down.set(false),
                Sequel::FailOver(replica) => fall_back(world, replica),
            }
        }
    }

    pub fn stop(&mut self) {
        self.usurps = false;
    }
}

/// A single server goes back as a whole. Of a Cluster's two nodes only one does, and that may be the one with `_progress`.
fn fall_back(world: &mut World, older: Data) {
    let (is_whole, node) = (world.store.fencing == Fencing::PerShard, world.random.u8(..2));
    tell!(world, "the store falls back (node {node})");
    let is_lost = |id: &RowId| is_whole || id.1.bytes().last().unwrap_or(0) % 2 == node;
    let data = &mut world.store.data;
    data.rows.retain(|id, _| !is_lost(id));
    data.rows.extend(older.rows.into_iter().filter(|(id, _)| is_lost(id)));
    if is_whole || node == 0 {
        (data.fences, data.progress) = (older.fences, older.progress);
    }
    world.judge.note_loss(is_lost, is_whole);
    world.judge.excuse(is_lost);
}
