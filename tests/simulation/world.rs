//! Workers, Kafka and the store, moved on together in ticks of virtual time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use fastrand::Rng;
use freshet::config::Plan;
use freshet::journal::{Entries, Entry, shard_of};
use freshet::port::{Body, Delivery, Outgoing, Receipt, Request, Verdict};
use freshet::shard::{Checkpoint, Options};
use freshet::sink::redis::Fencing;
use freshet::stage::{Board, Budget, Compute, Ingest, Next, Stage, Status};
use freshet::time::Now;

use crate::fake::group::{FakeConsumer, Group};
use crate::fake::store::{Call, Store, done};
use crate::fake::survey::FakeSurveyor;
use crate::fake::{FakeProducer, FakeRegistry, FakeSink, Shared};
use crate::judge::Judge;
use crate::losses::Loss;
use crate::oracle::Event;
use crate::pipeline::{self, SOURCE};

/// A whole hour, and far enough ahead that a real Redis expires nothing that was written then.
pub const START: i64 = 3_960_000_000_000;
const SURVEY_EVERY: i64 = 2_000;

/// Adds a line to the story of a run, if that is being told.
macro_rules! tell {
    ($world:expr, $($words:tt)*) => {
        if $world.is_told {
            println!("{:>7} {}", $world.now - $crate::world::START, format_args!($($words)*));
        }
    };
}
pub(crate) use tell;

/// A process. Each `_until` is the time when something that is wrong with it ends.
#[derive(Default)]
pub struct Worker {
    /// Ingest and compute, until each is done.
    stages: [Option<Box<dyn Stage>>; 2],
    pub producers: [FakeProducer; 2],
    pub sink: FakeSink,
    board: Arc<Board>,
    started: i64,
    surveyed: i64,
    surveyor: FakeSurveyor,
    pub clock_error: i64,
    pub paused_until: i64,
    pub producers_stall_until: i64,
    pub sink_stalls_until: i64,
    pub fetches_stall_until: i64,
    pub replies_stall_until: i64,
    /// From the store, on their way.
    replies: Vec<Receipt>,
    /// It does not hear that its groups have expelled it.
    pub deaf_until: i64,
    pub drained_at: Option<i64>,
}

/// The chances of the small mishaps of every tick.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    /// Something misses its turn, or a record is overtaken.
    pub delay: f32,
    /// A record is appended, and then sent again.
    pub duplicate: f32,
    /// A connection to the store dies with requests on it.
    pub broken_connection: f32,
}

/// What a dead connection has left in the network.
pub enum Stray {
    Record(Outgoing),
    Calls(Vec<Call>),
}

pub struct World {
    /// That of the workers that start now.
    pub plan: Arc<Plan>,
    /// By worker.
    pub plans: BTreeMap<usize, Arc<Plan>>,
    pub now: i64,
    pub random: Rng,
    pub weather: Weather,
    pub is_told: bool,
    pub hot_after: usize,
    pub budget: Budget,
    pub workers: BTreeMap<usize, Worker>,
    hired: usize,
    pub source: Shared<Group>,
    pub journal: Shared<Group>,
    pub dead_letters: BTreeSet<Vec<u8>>,
    pub registry: FakeRegistry,
    pub broker_clock_error: i64,
    /// By shard.
    pub leaderless_until: Vec<i64>,
    pub store: Store,
    pub store_down_until: i64,
    /// Each with the time when it arrives.
    pub strays: Vec<(i64, Stray)>,
    pub judge: Judge,
    /// The kinds of data loss that a seeded run injects.
    pub losses: Vec<Loss>,
    /// Checking every write takes too long for a flood.
    pub judges_writes: bool,
    /// The worker that was last given a shard.
    pub heir: Option<usize>,
    /// By shard and epoch: the group's assignment under which it was claimed.
    tenures: BTreeMap<(u32, u64), u64>,
    /// If set, gets each request as it reaches the store.
    pub tape: Option<Vec<Arc<Request>>>,
}

#[derive(Clone, Copy)]
enum Actor {
    Coordinator,
    Stage(usize, usize),
    Producer(usize, usize),
    Sink(usize),
}

impl Worker {
    fn clocks(&self, now: i64) -> Now {
        Now { wall: now + self.clock_error, steady: now - self.started }
    }

    pub fn status(&self, stage: &str) -> Status {
        self.board.statuses().into_iter().find(|(name, _)| **name == *stage).unwrap().1
    }

    pub fn is_unhindered(&self) -> bool {
        self.board.statuses().iter().all(|(_, status)| status.hindrance.is_none())
    }
}

/// Answers the shards' requests for their stored keys.
fn scan_store(board: &Board, plan: &Plan, store: &Store) {
    board.orphan_scan_requests.retain(|shard, id| {
        let list_keys = |view: usize| {
            let keys = store.data.rows.keys().filter(|id| id.0 == view && !id.1.is_empty());
            keys.map(|id| id.1.clone().into_bytes()).filter(|key| shard_of(key, plan.shards) == *shard).collect()
        };
        let keys_by_view = plan.views.iter().map(|view| list_keys(pipeline::index_of(&view.name))).collect();
        board.stored_keys.insert(*shard, (*id, keys_by_view));
        false
    });
}

impl World {
    pub fn new(seed: u64, shards: u32, partitions: usize, fencing: Fencing) -> Self {
        let (plan, mut random) = (pipeline::plan(shards), Rng::with_seed(seed));
        Self {
            source: Shared::new(Group::new(SOURCE, partitions, false, random.fork()).into()),
            journal: Shared::new(Group::new(&plan.names.journal, shards as usize, true, random.fork()).into()),
            plan,
            plans: BTreeMap::new(),
            now: START,
            random,
            weather: Weather::default(),
            is_told: false,
            hot_after: Options::seeded(0).hot_after,
            budget: Budget::new(1 << 40, 2),
            workers: BTreeMap::new(),
            hired: 0,
            dead_letters: BTreeSet::new(),
            registry: FakeRegistry::default(),
            broker_clock_error: 0,
            leaderless_until: vec![0; shards as usize],
            store: Store::new(fencing),
            store_down_until: 0,
            strays: Vec::new(),
            judge: Judge::new(shards, fencing),
            losses: Vec::new(),
            judges_writes: true,
            heir: None,
            tenures: BTreeMap::new(),
            tape: None,
        }
    }

    pub fn chance(&mut self, chance: f32) -> bool {
        chance > 0.0 && self.random.f32() < chance
    }

    pub fn groups(&self) -> [Shared<Group>; 2] {
        [Shared::clone(&self.source), Shared::clone(&self.journal)]
    }

    pub fn worker(&mut self, id: usize) -> &mut Worker {
        self.workers.get_mut(&id).unwrap()
    }

    pub fn hire(&mut self) -> usize {
        let (id, mut worker) = (self.hired, Worker { started: self.now, ..Worker::default() });
        let (plan, board, [to_journal, claims]) = (&self.plan, &worker.board, worker.producers.clone());
        let ingest =
            Ingest::new("ingest", plan, board, FakeConsumer::join(&self.source, id), to_journal, self.registry.clone());
        let mut options = Options::seeded(self.random.u64(..));
        options.hot_after = self.hot_after;
        let ports = (FakeConsumer::join(&self.journal, id), claims, worker.sink.clone());
        let compute = Compute::new("compute", plan, board, ports, options, self.budget);
        worker.stages = [Some(Box::new(ingest)), Some(Box::new(compute))];
        self.workers.insert(id, worker);
        self.plans.insert(id, Arc::clone(&self.plan));
        self.hired += 1;
        tell!(self, "worker {id} starts");
        id
    }

    pub fn drain(&mut self, id: usize) {
        let (now, worker) = (self.now, self.worker(id));
        let clocks = worker.clocks(now);
        if worker.drained_at.is_none() {
            worker.drained_at = Some(now);
            worker.stages.iter_mut().flatten().for_each(|stage| stage.drain(clocks));
        }
    }

    /// Some of what it had sent may still arrive. Its groups go on waiting for it.
    pub fn kill(&mut self, id: usize) {
        let worker = self.workers.remove(&id).unwrap();
        let mut records: Vec<_> = worker.producers.iter().flat_map(|producer| producer.sent.take()).collect();
        if self.preserves_producer_order() {
            records.truncate(self.random.usize(..=records.len()));
            let arrival = self.now + self.random.i64(0..6_000);
            self.strays.extend(records.drain(..).map(|(record, _)| (arrival, Stray::Record(record))));
        }
        records.into_iter().for_each(|(record, _)| self.maybe_later(Stray::Record(record)));
        let calls = worker.sink.sent.take().iter().flat_map(|request| self.store.calls(request)).collect();
        self.maybe_later(Stray::Calls(calls));
    }

    /// An idempotent producer does. Only the detection of lost records relies on it: an account follows its blocks.
    fn preserves_producer_order(&self) -> bool {
        !self.losses.is_empty()
    }

    fn maybe_later(&mut self, stray: Stray) {
        if self.chance(self.weather.delay + 0.2) {
            self.strays.push((self.now + self.random.i64(0..6_000), stray));
        }
    }

    /// A copy goes by [`Self::send_bytes`].
    pub fn send(&mut self, event: &Event, schema: u32) {
        self.judge.note_sent(event, self.now);
        self.send_bytes(pipeline::encode(event, schema));
    }

    pub fn send_bytes(&mut self, bytes: Vec<u8>) {
        let mut source = self.source.borrow_mut();
        let partition = self.random.usize(..source.logs.len());
        source.append(partition, bytes, self.now);
    }

    pub fn checkpoint(&self, shard: usize) -> Checkpoint {
        self.journal.borrow().logs[shard].committed.as_ref().map(Checkpoint::from_committed).unwrap_or_default()
    }

    /// Each loop takes one step, and each queue is carried once. In bad weather they do so in any order, or not at all.
    pub fn tick(&mut self, length: i64) {
        self.now += length;
        self.store.expire(self.now);
        let mut actors = vec![Actor::Coordinator];
        for stage in 0..2 {
            actors.extend(self.workers.keys().flat_map(|id| [Actor::Stage(*id, stage), Actor::Producer(*id, stage)]));
        }
        actors.extend(self.workers.keys().copied().map(Actor::Sink));
        if self.weather.delay > 0.0 {
            self.random.shuffle(&mut actors);
            actors.retain(|_| self.random.f32() >= self.weather.delay);
        }
        for actor in actors {
            let awake = |id| self.workers.get(&id).filter(|worker| worker.paused_until <= self.now);
            match actor {
                Actor::Coordinator => self.coordinate(),
                Actor::Stage(id, stage) if awake(id).is_some() => self.step(id, stage),
                Actor::Producer(id, stage)
                    if awake(id).is_some_and(|worker| worker.producers_stall_until <= self.now) =>
                {
                    self.carry_records(id, stage);
                }
                Actor::Sink(id) if awake(id).is_some_and(|worker| worker.sink_stalls_until <= self.now) => {
                    if self.workers[&id].replies.is_empty() {
                        self.carry_requests(id);
                    }
                    let (now, worker) = (self.now, self.worker(id));
                    if worker.replies_stall_until <= now {
                        worker.sink.answers.borrow_mut().extend(worker.replies.drain(..));
                    }
                }
                _ => {}
            }
        }
        let now = self.now;
        for (_, stray) in self.strays.extract_if(.., |(at, _)| *at <= now).collect::<Vec<_>>() {
            match stray {
                Stray::Record(record) => _ = self.append(record),
                Stray::Calls(calls) => calls.iter().for_each(|call| _ = self.call(call)),
            }
        }
        if self.judges_writes {
            self.judge.check_progress(&self.store.data, now);
        }
    }

    fn coordinate(&mut self) {
        for (id, _) in self.workers.iter().filter(|(_, worker)| worker.deaf_until <= self.now) {
            self.source.borrow_mut().tell_if_expelled(*id);
            self.journal.borrow_mut().tell_if_expelled(*id);
        }
        self.source.borrow_mut().coordinate();
        self.heir = self.journal.borrow_mut().coordinate().or(self.heir);
    }

    fn step(&mut self, id: usize, index: usize) {
        [&self.source, &self.journal][index].borrow_mut().withholds = self.workers[&id].fetches_stall_until > self.now;
        let worker = self.workers.get_mut(&id).unwrap();
        let clocks = worker.clocks(self.now);
        if index == 0 && self.now >= worker.surveyed + SURVEY_EVERY {
            worker.board.post_survey(worker.surveyor.run_survey(&self.source.borrow(), clocks));
            worker.surveyed = self.now;
        }
        if index == 1 && self.store_down_until <= self.now {
            scan_store(&worker.board, &self.plans[&id], &self.store);
        }
        let Some(stage) = &mut worker.stages[index] else { return };
        let already_sent = worker.sink.sent.borrow().len();
        let next = stage.step(clocks).unwrap_or_else(|error| panic!("worker {id} has failed: {error:#}"));
        let sent = Shared::clone(&worker.sink.sent);
        sent.borrow().iter().skip(already_sent).for_each(|request| self.note_epoch(id, request));
        if next == Next::Done {
            self.groups()[index].borrow_mut().leave(id);
            self.worker(id).stages[index] = None;
            if self.worker(id).stages.iter().all(Option::is_none) {
                tell!(self, "worker {id} has drained");
                self.kill(id);
            }
        }
    }

    /// No two owners share an epoch, and none computes rows for a time before the one that it found committed.
    fn note_epoch(&mut self, id: usize, request: &Request) {
        let (journal, shard, epoch) = (self.journal.borrow(), request.shard, request.version.epoch);
        let seat = &journal.members[&id].seats[&(shard as usize)];
        if let Some(known) = self.tenures.insert((shard, epoch), seat.tenure) {
            return assert_eq!(known, seat.tenure, "two owners of shard {shard} have the epoch {epoch}");
        }
        tell!(
            self,
            "worker {id} serves shard {shard} in epoch {}, tenure {}, from {:?}",
            epoch as i64 - START,
            seat.tenure,
            seat.found
        );
        let timers = seat.found.as_ref().map_or(0, |found| Checkpoint::from_committed(found).timers);
        assert!(request.as_of >= timers, "shard {shard} went back in time, from {timers} to {}", request.as_of);
        assert!(timers <= self.now, "shard {shard} committed a time that has not come");
        let mut latest = 0;
        let claims = self.tenures.range((shard, 0)..=(shard, u64::MAX));
        let usurped = claims.filter(|(_, tenure)| {
            latest = latest.max(**tenure);
            **tenure < latest
        });
        let (claims, tenures): (Vec<(u32, u64)>, BTreeSet<u64>) = usurped.unzip();
        assert!(claims.len() == tenures.len(), "a former owner of shard {shard} has taken it back twice");
        self.store.blindfold.iter_mut().for_each(|blindfold| blindfold.usurpers.extend(&claims));
    }

    fn carry_records(&mut self, id: usize, stage: usize) {
        if self.workers[&id].producers[stage].sent.borrow().is_empty() {
            return;
        }
        let producer = self.workers[&id].producers[stage].clone();
        for (record, ticket) in producer.sent.take() {
            let get_shard =
                |record: &Outgoing| if let Outgoing::Journal { shard, .. } = record { Some(*shard) } else { None };
            let is_behind_another = self.preserves_producer_order()
                && producer.sent.borrow().iter().any(|(earlier, _)| get_shard(earlier) == get_shard(&record));
            let is_leaderless =
                matches!(record, Outgoing::Journal { shard, .. } if self.leaderless_until[shard as usize] > self.now);
            if is_behind_another || is_leaderless || self.chance(self.weather.delay) {
                producer.sent.borrow_mut().push_back((record, ticket));
            } else if self.chance(self.weather.duplicate) {
                self.append(record.clone());
                producer.sent.borrow_mut().push_back((record, ticket));
            } else {
                producer.answers.borrow_mut().push_back(Delivery { ticket, appended: self.append(record) });
            }
        }
    }

    pub fn append_to_all(&mut self, record: &[u8]) {
        (0..self.plan.shards).for_each(|shard| _ = self.append(Outgoing::Journal { shard, bytes: record.into() }));
    }

    pub fn append(&mut self, record: Outgoing) -> Option<i64> {
        match record {
            Outgoing::DeadLetter(letter) => {
                self.dead_letters.extend(letter.value);
                None
            }
            Outgoing::Journal { shard, bytes } => {
                let (mut journal, stamp) = (self.journal.borrow_mut(), self.now + self.broker_clock_error);
                if self.judges_writes {
                    self.judge.note_journalled(shard, journal.logs[shard as usize].records.len() as i64, stamp, &bytes);
                }
                if let Some(Entry::Account(account)) =
                    self.is_told.then(|| Entries::of(&bytes).ok()?.read().ok()?).flatten()
                {
                    let offset = journal.logs[shard as usize].records.len();
                    tell!(
                        self,
                        "  account at offset {offset} of shard {shard}: {:?} {:?}",
                        account.read,
                        account.source_ranges
                    );
                }
                journal.append(shard as usize, bytes, stamp);
                Some(stamp)
            }
        }
    }

    /// As the real sink does: some requests go together, and an error fails them all.
    fn carry_requests(&mut self, id: usize) {
        let sink = self.workers[&id].sink.clone();
        let mut requests: VecDeque<_> = sink.sent.take();
        if !requests.is_empty() && self.chance(self.weather.delay) {
            *sink.sent.borrow_mut() = requests.split_off(self.random.usize(..requests.len()));
        }
        if requests.is_empty() {
            return;
        }
        let numbered = requests.iter().enumerate();
        let mut calls: Vec<_> =
            numbered.flat_map(|(index, request)| self.store.calls(request).map(move |call| (index, call))).collect();
        if self.store.fencing == Fencing::PerRow && self.chance(self.weather.delay) {
            self.random.shuffle(&mut calls);
        }
        let is_down = self.store_down_until > self.now;
        let fails = is_down || self.chance(self.weather.broken_connection);
        let unsent = calls.split_off(if is_down {
            0
        } else if fails {
            self.random.usize(..=calls.len())
        } else {
            calls.len()
        });
        let mut verdicts = vec![done(); requests.len()];
        for (index, call) in calls {
            verdicts[index] = verdicts[index].clone().and(self.call(&call));
        }
        if fails && !is_down {
            tell!(self, "worker {id} loses its connection to the store");
            self.maybe_later(Stray::Calls(unsent.into_iter().map(|(_, call)| call).collect()));
        }
        for (request, verdict) in requests.into_iter().zip(verdicts) {
            let verdict = if fails { Verdict::Failed } else { verdict };
            self.worker(id).replies.push(request.receipt(verdict, 0));
        }
    }

    fn call(&mut self, call: &Call) -> Verdict {
        let request = &call.request;
        if let Some(tape) = self.tape.as_mut().filter(|tape| tape.last().is_none_or(|last| !Arc::ptr_eq(last, request)))
        {
            tape.push(Arc::clone(request));
        }
        let Request { shard, version, offset, as_of, .. } = **request;
        let (epoch, sequence) = (version.epoch as i64 - START, version.sequence);
        let data = &self.store.data;
        let promised = data.progress.get(&shard).copied().filter(|_| data.fences.get(&shard) <= Some(&version));
        let tenures = || self.tenures.range((shard, 0)..=(shard, u64::MAX)).map(|(_, tenure)| tenure);
        let has_later_epoch = self.tenures.range((shard, version.epoch + 1)..=(shard, u64::MAX)).next().is_some();
        let is_late = (!self.judge.releases.is_empty() && self.tenures.get(&(shard, version.epoch)) < tenures().max())
            || (self.judge.has_losses && has_later_epoch && self.store.fencing == Fencing::PerRow);
        if let (Body::Rows(rows), true) = (&request.body, self.judges_writes) {
            self.judge.check_withholding(request, rows, self.now);
        }
        let verdict = self.store.run(call, self.now, |id, replaces, row| {
            if is_late {
                self.judge.excuse(|own| own == id);
            }
            if !id.1.is_empty() {
                let row = row.map(|row| (&row.fields, row.expires.map(|at| at - START)));
                tell!(
                    self,
                    "  shard {shard} {epoch}.{sequence} offset {offset} as of {}: {} = {row:?}",
                    as_of - START,
                    id.1
                );
            }
            if self.judges_writes {
                self.judge.check_write(id, (replaces, row), request, promised, self.now);
            }
        });
        match request.body {
            _ if verdict != done() => tell!(self, "  shard {shard} {epoch}.{sequence}: {verdict:?}"),
            Body::Progress(Some(through)) => {
                tell!(self, "  shard {shard} {epoch}.{sequence}: progress {}", through - START)
            }
            _ => {}
        }
        verdict
    }
}
