//! The compute loop: the journal in, changed rows out, and checkpoints committed once the sinks have those.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;

use super::meters::{ComputeMeters, Reporter, report_lost};
use super::outbox::Outbox;
use super::{Board, Budget, EXPECTANT, Hindrance, IDLE, Next, Stage, Status};
use crate::config::Plan;
use crate::journal::{self, Roster, WithheldColumns};
use crate::port::{
    Action, Body, Committed, Consumer, GroupEvent, Outgoing, Partition, Producer, Record, Sink, Verdict,
};
use crate::shard::{Checkpoint, Clock, Options, Shard, Size};
use crate::time::{Every, HOUR, MINUTE, Millis, Now, SECOND, format_duration};

/// Journal bytes read in one step: about ten milliseconds of work.
const SLICE: usize = 1 << 20;
const POLL: usize = 16;
/// Requests in flight. While the store is slow, rows stay dirty instead, which costs no memory.
const MOST_IN_FLIGHT: usize = 32;
const STALLED_AFTER: Millis = 3 * SECOND;
const CLAIM_TIMEOUT: Millis = 5 * SECOND;
/// What is not written by then, the next owner writes: it is waiting.
const LONGEST_DRAIN: Millis = SECOND;

pub struct Compute<C, P, S> {
    consumer: C,
    outbox: Outbox<P>,
    sink: S,
    plan: Arc<Plan>,
    options: Options,
    budget: Budget,
    reporter: Reporter,
    meters: ComputeMeters,
    owned: BTreeMap<i32, Owned>,
    has_joined: bool,
    drain_by: Option<Millis>,
    in_flight: usize,
    /// The shard that was last to send.
    last_turn: i32,
    /// When the sinks last did as they were asked, or were asked nothing.
    sink_moved: Millis,
    commits_sent: u64,
    commits_answered: u64,
    /// The state of the worker's other threads.
    size_elsewhere: usize,
    commit: Every,
    review: Every,
    memory_warning: Every,
    /// Retention takes the one that came with a claim.
    roster: Every,
    manifest: Every,
    /// As last logged.
    withheld: Arc<[WithheldColumns]>,
}

struct Owned {
    partition: Partition,
    shard: Shard,
    /// The first offset of the replay, and when it began.
    replay: Option<(i64, Millis)>,
    /// Since this monotonic time, the claim is acknowledged and the journal is read to its end, without the claim.
    claim_missing_since: Option<Millis>,
}

impl<C: Consumer, P: Producer, S: Sink> Compute<C, P, S> {
    pub fn new(
        name: &str,
        plan: &Arc<Plan>,
        board: &Arc<Board>,
        ports: (C, P, S),
        options: Options,
        budget: Budget,
    ) -> Self {
        let (consumer, producer, sink) = ports;
        Self {
            consumer,
            outbox: Outbox::new(producer, plan.shards),
            sink,
            plan: Arc::clone(plan),
            options,
            budget,
            reporter: Reporter::new(name, board),
            meters: ComputeMeters::new(plan, name),
            owned: BTreeMap::new(),
            has_joined: false,
            drain_by: None,
            in_flight: 0,
            last_turn: -1,
            sink_moved: 0,
            commits_sent: 0,
            commits_answered: 0,
            size_elsewhere: 0,
            commit: Every::new(SECOND),
            review: Every::new(IDLE),
            memory_warning: Every::new(MINUTE),
            roster: Every::new(HOUR),
            manifest: Every::new(MINUTE),
            withheld: Arc::default(),
        }
    }

    fn follow_group(&mut self, now: Now) -> anyhow::Result<()> {
        while let Some(event) = self.consumer.event()? {
            match event {
                GroupEvent::Assigned(partitions) => {
                    self.has_joined = true;
                    for (partition, committed) in partitions {
                        self.take_over(partition, committed.as_ref(), now);
                    }
                    self.review.hasten();
                }
                GroupEvent::Revoked { partitions, lost } => {
                    self.has_joined &= !lost;
                    if !lost {
                        self.commit();
                    }
                    for partition in partitions {
                        tracing::info!(shard = partition.number, lost, "gave up a shard");
                        self.owned.remove(&partition.number);
                    }
                    self.consumer.release();
                }
                GroupEvent::Committed { accepted } => {
                    self.commits_answered += 1;
                    self.owned
                        .values_mut()
                        .for_each(|owned| owned.shard.commit_answered(self.commits_answered, accepted));
                }
            }
        }
        Ok(())
    }

    fn take_over(&mut self, partition: Partition, committed: Option<&Committed>, now: Now) {
        let (number, shards) = (partition.number, self.plan.shards);
        if !(0..shards as i32).contains(&number) {
            return tracing::warn!(%partition, shards, "ignoring a partition that was added to the journal");
        }
        let resume = committed.map(Checkpoint::from_committed).unwrap_or_default();
        let outage = now.wall - resume.timers;
        if resume.timers > 0 && outage > self.plan.journal.outage {
            let outage = format_duration(outage - outage % SECOND);
            tracing::warn!(
                shard = number,
                outage,
                "the shard was unserved for longer than [journal] outage: every row is checked"
            );
        }
        tracing::info!(shard = number, "restoring a shard");
        let shard = Shard::new(&self.plan, number as u32, resume, next_options(&mut self.options));
        if shard.needs_proof() {
            self.commit.hasten();
        }
        self.owned.insert(number, Owned { partition, shard, replay: None, claim_missing_since: None });
    }

    fn take_receipts(&mut self, time: Millis, now: Now) {
        while let Some(receipt) = self.sink.receipt() {
            self.in_flight -= 1;
            self.meters.note(&receipt.verdict);
            if receipt.verdict != Verdict::Failed {
                self.sink_moved = now.steady;
            }
            if let Some(owned) = self.owned.get_mut(&(receipt.shard as i32)) {
                let stored = time - (now.steady - receipt.answered);
                let fresh = |appended: Millis| self.meters.freshness.record((stored - appended).max(0) as f64 / 1e3);
                self.meters.repairs.increment(owned.shard.acknowledge(&receipt, fresh) as u64);
            }
        }
    }

    fn size(&self) -> Size {
        self.owned.values().map(|owned| owned.shard.size()).sum()
    }

    fn is_out_of_memory(&self) -> bool {
        self.budget.is_spent(self.size().bytes() + self.size_elsewhere)
    }

    /// Says whether it stopped only because the slice was over.
    fn read(&mut self, clock: Clock) -> anyhow::Result<bool> {
        let (mut bytes, mut result, mut truncated) = (0, Ok(()), Vec::new());
        while bytes < SLICE && result.is_ok() {
            let polled = self.consumer.poll(POLL, |partition, records| {
                let Some(owned) = self.owned.get_mut(&partition.number) else { return };
                for record in records {
                    let (offset, value) = (record.offset(), record.value().unwrap_or_default());
                    bytes += value.len() + 64;
                    if offset < owned.shard.next_offset() || truncated.contains(partition) {
                        return truncated.push(partition.clone());
                    }
                    if result.is_ok() {
                        owned.record_offset(offset, clock);
                        let read = owned.shard.read(
                            offset,
                            record.timestamp().unwrap_or(0),
                            value,
                            clock,
                            &mut self.meters.counts,
                        );
                        result = read.with_context(|| format!("cannot read offset {offset} of {partition}"));
                    }
                }
            });
            if polled < POLL {
                break;
            }
        }
        truncated.dedup();
        truncated.iter().try_for_each(|partition| self.restore_truncated_shard(partition, clock))?;
        result.map(|()| bytes >= SLICE)
    }

    fn restore_truncated_shard(&mut self, partition: &Partition, clock: Clock) -> anyhow::Result<()> {
        let Some(owned) = self.owned.get_mut(&partition.number) else { return Ok(()) };
        tracing::error!(%partition, "the journal was truncated or recreated: restoring the shard from what remains");
        self.consumer.rewind(partition)?;
        let resume = owned.shard.checkpoint();
        owned.shard = Shard::new(&self.plan, partition.number as u32, resume, next_options(&mut self.options));
        owned.shard.report_truncation(clock.time);
        owned.replay = None;
        Ok(())
    }

    /// Each shard in turn sends a request, while there is room.
    fn publish(&mut self, now: Now) {
        let mut declined = 0;
        while self.in_flight < MOST_IN_FLIGHT && declined < self.owned.len() {
            let next = self.owned.range(self.last_turn + 1..).next().or(self.owned.first_key_value());
            self.last_turn = next.map_or(-1, |(number, _)| *number);
            let Some(request) = self.owned.get_mut(&self.last_turn).and_then(|owned| owned.shard.request(now.steady))
            else {
                declined += 1;
                continue;
            };
            if let Body::Rows(rows) = &request.body {
                let writes = rows
                    .changes
                    .iter()
                    .filter(|change| !matches!(change.action, Action::Check) && rows.key(change).is_some());
                self.meters.rows.increment(writes.count() as u64);
                self.meters.overflows.get(rows.index).inspect(|meter| meter.increment(rows.cells.overflows));
            }
            (self.in_flight, declined) = (self.in_flight + 1, 0);
            self.sink.submit(Arc::new(request));
        }
        self.sink.flush();
    }

    fn append(&mut self, now: Now) {
        let is_roster_due = self.roster.is_due(now.steady);
        let is_manifest_due = self.manifest.is_due(now.steady);
        for (number, owned) in &mut self.owned {
            if is_manifest_due {
                owned.shard.refresh_manifest();
            }
            for (shard, bytes) in owned.shard.take_outgoing_records() {
                self.outbox.send(Outgoing::Journal { shard, bytes }, None, now);
            }
            if let Some(record) = owned.shard.take_claim_record().or_else(|| is_roster_due.then(journal::tick)) {
                let bytes = Roster::of(&self.plan).added_to(record);
                self.outbox.send(Outgoing::Journal { shard: *number as u32, bytes }, None, now);
            }
        }
    }

    fn commit(&mut self) {
        let wanted = self.owned.values_mut().filter(|owned| !owned.shard.is_restoring() || owned.shard.needs_proof());
        let commits: Vec<_> = wanted
            .map(|owned| {
                owned.shard.commit_sent(self.commits_sent + 1);
                (owned.partition.clone(), owned.shard.checkpoint().committed())
            })
            .collect();
        if !commits.is_empty() {
            self.commits_sent += 1;
            self.consumer.commit(&commits);
        }
    }

    /// Passes the shards' requests for their stored keys to the board, and its responses to the shards.
    fn exchange_orphan_scans(&mut self) {
        let board = &self.reporter.board;
        for (number, owned) in &mut self.owned {
            if let Some(id) = owned.shard.take_orphan_scan_request() {
                board.orphan_scan_requests.insert(*number as u32, id);
            }
            if let Some((_, (id, keys_by_view))) = board.stored_keys.remove(&(*number as u32)) {
                owned.shard.delete_orphan_rows(id, &keys_by_view);
            }
        }
    }

    /// Logs the withheld columns when their names or causes change. Only the owner of shard 0 has any to log.
    fn log_withheld_columns(&mut self) {
        let Some(owned) = self.owned.get(&0).filter(|owned| owned.shard.is_serving()) else {
            return self.withheld = Arc::default();
        };
        let earlier = std::mem::replace(&mut self.withheld, owned.shard.get_withheld_columns());
        if Arc::ptr_eq(&earlier, &self.withheld) {
            return;
        }
        for group in self.withheld.iter() {
            let is_alike = |other: &&WithheldColumns| (&other.view, other.cause) == (&group.view, group.cause);
            let was_logged = |column| earlier.iter().filter(is_alike).any(|other| other.columns.contains(column));
            if !group.columns.iter().all(was_logged) {
                tracing::warn!("{group}");
            }
        }
        if self.withheld.is_empty() && !earlier.is_empty() {
            tracing::info!("no column is withheld any more");
        }
    }

    fn review(&mut self, now: Now) {
        self.exchange_orphan_scans();
        self.log_withheld_columns();
        self.meters.flush();
        self.size_elsewhere = self.reporter.board.size_without(&self.reporter.name).bytes();
        let (mut backlog, mut records_left, mut restoring, mut final_bytes) = (0, 0, 0, self.size_elsewhere);
        for owned in self.owned.values_mut() {
            let (end, next) = (self.consumer.extent(&owned.partition).end, owned.shard.next_offset());
            let (left, size) = (end.map_or(0, |end| (end - next).max(0)), owned.shard.size());
            backlog += left;
            owned.replace_lost_claim(left == 0 && self.outbox.is_empty(), now);
            if owned.shard.is_restoring() {
                (restoring, records_left) = (restoring + 1, records_left + left);
                let done = owned.replay.map_or(0, |(first, _)| next - first).max(1);
                final_bytes += (size.bytes() as f64 * (done + left) as f64 / done as f64) as usize;
                continue;
            }
            final_bytes += size.bytes();
            if let Some((first, began)) = owned.replay.take() {
                let (shard, records, milliseconds) = (owned.partition.number, next - first, now.steady - began);
                tracing::info!(shard, records, keys = size.keys, milliseconds, "restored a shard");
            }
        }
        let (size, budget) = (self.size(), self.budget.bytes);
        let (held, needed) = (size.bytes() + self.size_elsewhere, self.budget.needed_for(final_bytes));
        if self.budget.is_near(held) && self.memory_warning.is_due(now.steady) {
            tracing::warn!(needed, budget, "state is near the memory budget: add workers, or raise `memory`");
        }
        if !self.owned.values().any(|owned| owned.shard.is_serving()) {
            self.sink_moved = now.steady;
        }
        let healing = self.owned.values().filter(|owned| owned.shard.is_healing()).count();
        self.meters.set_shards(self.owned.len(), restoring, healing, records_left);
        for (view, gauge) in self.meters.withheld.iter().enumerate() {
            let counts = self.owned.values().map(|owned| owned.shard.count_withheld_cells(view));
            gauge.set(counts.max().unwrap_or(0) as f64);
        }
        let hindrance = (self.drain_by.map(|_| Hindrance::Stopping))
            .or((!self.has_joined).then_some(Hindrance::Joining))
            .or(self.budget.is_spent(held).then_some(Hindrance::Memory { needed: needed + needed / 4, budget }))
            .or(self.outbox.hindrance(now).filter(Hindrance::makes_unready))
            .or((restoring > 0).then_some(Hindrance::Restoring { shards: restoring, records_left }))
            .or((now.steady - self.sink_moved > STALLED_AFTER).then_some(Hindrance::Store));
        // A member with no shard is behind on none. One that is out of its group cannot tell.
        let progress = self.owned.values().map(|owned| owned.shard.progress()).min();
        let progress = progress.unwrap_or(self.has_joined.then_some(now.wall));
        let withheld = Arc::clone(&self.withheld);
        self.reporter.report(Status { beat: now.steady, hindrance, size, backlog, progress, withheld });
    }
}

impl Owned {
    /// A truncation can remove a claim before its owner has read it.
    fn replace_lost_claim(&mut self, is_caught_up: bool, now: Now) {
        let is_missing = is_caught_up && self.shard.is_claim_pending();
        self.claim_missing_since = is_missing.then(|| self.claim_missing_since.unwrap_or(now.steady));
        if self.claim_missing_since.is_some_and(|since| now.steady - since > CLAIM_TIMEOUT) {
            self.shard.restart_claim();
        }
    }

    /// The journal has no markers and is not compacted, so its offsets have no gaps.
    fn record_offset(&mut self, offset: i64, clock: Clock) {
        if self.shard.is_restoring() && self.replay.is_none() {
            self.replay = Some((offset, clock.steady));
            let resume = self.shard.checkpoint();
            report_lost(&self.partition, if resume.timers > 0 { offset - resume.offset } else { 0 });
        } else {
            report_lost(&self.partition, offset - self.shard.next_offset());
        }
    }
}

/// No two shards get the same seed, so no two claims are alike.
fn next_options(options: &mut Options) -> Options {
    options.seed = fastrand::Rng::with_seed(options.seed).u64(..);
    *options
}

impl<C: Consumer, P: Producer, S: Sink> Stage for Compute<C, P, S> {
    fn step(&mut self, now: Now) -> anyhow::Result<Next> {
        self.follow_group(now)?;
        let clock = self.outbox.poll(now, drop)?.map(|reading| reading.shard);
        let mut has_more = false;
        if let Some(clock) = clock {
            self.take_receipts(clock.time, now);
            has_more = self.drain_by.is_none() && !self.is_out_of_memory() && self.read(clock)?;
            self.owned.values_mut().for_each(|owned| owned.shard.advance(clock));
            self.publish(now);
        }
        self.append(now);
        if self.commits_answered >= self.commits_sent && self.commit.is_due(now.steady) {
            self.commit();
        }
        if self.review.is_due(now.steady) {
            self.review(now);
        }

        if let Some(deadline) = self.drain_by {
            self.owned.values_mut().for_each(|owned| owned.shard.seal());
            if now.steady >= deadline || self.owned.values().all(|owned| owned.shard.is_settled()) {
                self.commit();
                return Ok(Next::Done);
            }
        }
        let has_rows = self.owned.values().any(|owned| owned.shard.has_rows_ready());
        let has_room = self.in_flight < MOST_IN_FLIGHT;
        Ok(match () {
            () if has_more || (has_rows && has_room && clock.is_some()) => Next::Now,
            () if !has_room || clock.is_none() || self.drain_by.is_some() => Next::Within(EXPECTANT),
            () if self.owned.values().any(|owned| owned.shard.is_busy()) => Next::Within(IDLE / 10),
            () => Next::Within(IDLE),
        })
    }

    fn drain(&mut self, now: Now) {
        self.drain_by = Some(now.steady + LONGEST_DRAIN);
        self.owned.values_mut().for_each(|owned| owned.shard.hurry());
        self.review.hasten();
    }
}
