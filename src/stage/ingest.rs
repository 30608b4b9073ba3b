//! The ingest loop: source records in, blocks and dead letters out, and offsets committed once those are acknowledged.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::cursor::{Cursor, CursorCheckpoint};
use super::meters::{DeadLetterMeters, Reporter, TopicMeters, report_lost};
use super::outbox::Outbox;
use super::{Board, EXPECTANT, Hindrance, IDLE, Next, Stage, Status};
use crate::config::Plan;
use crate::ingest::{Aside, Bounds, Reader};
use crate::journal::{Blocks, Mark, MarkedTopic};
use crate::ledger::Ledger;
use crate::port::{Commit, Consumer, GroupEvent, Outgoing, OwnedRecord, Partition, Producer, Record, Schemas, Survey};
use crate::time::{Every, MINUTE, Millis, Now, SECOND};

/// Records read in one step, in as many polls as that takes.
const SLICE: usize = 16_000;
/// With more than this to read, blocks are kept open for longer.
const BACKLOG: i64 = 20_000;
const LINGER_WHEN_BEHIND: Millis = 100;
/// With this much waiting for schemas, nothing more is read.
const MOST_WAITING_BYTES: usize = 16 << 20;
const RETRY: Millis = 20;
/// How long revoked partitions are held on to, for what was read from them to be committed.
const HANDOVER: Millis = SECOND;
const LONGEST_DRAIN: Millis = 5 * SECOND;

pub struct Ingest<C, P, S> {
    consumer: C,
    pipe: Pipe<P, S>,
    plan: Arc<Plan>,
    reporter: Reporter,
    cursors: BTreeMap<Partition, Cursor>,
    tenures: u64,
    has_joined: bool,
    /// Set while partitions are being given up. Nothing is read meanwhile.
    leaving: Option<Leaving>,
    is_stopping: bool,
    /// What was committed last. It is forgotten when a commit is refused.
    committed: Vec<Commit>,
    unanswered_commits: usize,
    survey: Option<(Arc<Survey>, Millis)>,
    backlog: i64,
    /// Where a gap ends if no record's timestamp bounds it. The worker's own clock may be wrong.
    max_broker_time: Millis,
    /// Whether a poll has been full since the last review.
    was_busy: bool,
    last_cut: Millis,
    /// When the registry last held nothing up.
    nothing_waited: Millis,
    last_mark: Option<Millis>,
    next_retry: Millis,
    checkpoint: Every,
    /// Without new records, only a repeated account shows a shard that its journal lost the previous one.
    idle_account: Every,
    review: Every,
}

/// What a record passes through once it is polled.
struct Pipe<P, S> {
    /// By source.
    readers: Vec<Reader>,
    schemas: S,
    blocks: Blocks,
    outbox: Outbox<P>,
    ledger: Ledger<Vec<Reached>>,
    dead_letters: DeadLetterMeters,
    waiting_bytes: usize,
}

struct Leaving {
    partitions: Vec<Partition>,
    deadline: Millis,
}

struct Reached {
    partition: Partition,
    tenure: u64,
    checkpoint: Option<CursorCheckpoint>,
}

impl<P: Producer, S: Schemas> Pipe<P, S> {
    fn read(&mut self, partition: &Partition, cursor: &mut Cursor, records: &[impl Record], clock: Bounds, now: Now) {
        let reader = &mut self.readers[cursor.source];
        let tally =
            reader.read(&partition.topic, records, clock, &mut self.schemas, &mut self.blocks, |record, aside| {
                let record = record.to_owned();
                match aside {
                    Aside::Waiting => {
                        self.waiting_bytes += record.bytes();
                        cursor.waiting.push(record);
                    }
                    Aside::Rejected(rejection) => {
                        self.dead_letters.note(partition, record.offset, &rejection, now.steady);
                        let letter = Outgoing::DeadLetter(rejection.dead_letter(partition, record));
                        self.outbox.send(letter, Some(self.ledger.charge()), now);
                    }
                }
            });
        cursor.meters.add(tally);
        self.send_blocks(now);
    }

    fn take_waiting(&mut self, cursor: &mut Cursor) -> Vec<OwnedRecord> {
        self.waiting_bytes -= cursor.waiting.iter().map(OwnedRecord::bytes).sum::<usize>();
        std::mem::take(&mut cursor.waiting)
    }

    fn send_blocks(&mut self, now: Now) {
        for (shard, bytes) in self.blocks.take() {
            self.outbox.send(Outgoing::Journal { shard, bytes }, Some(self.ledger.charge()), now);
        }
    }

    fn is_full(&self) -> bool {
        self.outbox.is_full() || self.waiting_bytes >= MOST_WAITING_BYTES
    }
}

impl<C: Consumer, P: Producer, S: Schemas> Ingest<C, P, S> {
    pub fn new(name: &str, plan: &Arc<Plan>, board: &Arc<Board>, consumer: C, producer: P, schemas: S) -> Self {
        let pipe = Pipe {
            readers: (0..plan.sources.len()).map(|source| Reader::new(plan, source)).collect(),
            schemas,
            blocks: Blocks::new(plan),
            outbox: Outbox::new(producer, plan.shards),
            ledger: Ledger::default(),
            dead_letters: DeadLetterMeters::default(),
            waiting_bytes: 0,
        };
        Self {
            consumer,
            pipe,
            plan: Arc::clone(plan),
            reporter: Reporter::new(name, board),
            cursors: BTreeMap::new(),
            tenures: 0,
            has_joined: false,
            leaving: None,
            is_stopping: false,
            committed: Vec::new(),
            unanswered_commits: 0,
            survey: None,
            backlog: 0,
            max_broker_time: 0,
            was_busy: false,
            last_cut: 0,
            nothing_waited: 0,
            last_mark: None,
            next_retry: 0,
            checkpoint: Every::new(SECOND),
            idle_account: Every::new(MINUTE),
            review: Every::new(IDLE),
        }
    }

    fn follow_group(&mut self, now: Now) -> anyhow::Result<()> {
        while let Some(event) = self.consumer.event()? {
            match event {
                GroupEvent::Assigned(partitions) => {
                    tracing::info!(
                        thread = &*self.reporter.name,
                        partitions = partitions.len(),
                        "was assigned source partitions"
                    );
                    (self.has_joined, self.tenures, self.survey) = (true, self.tenures + 1, None);
                    for (partition, committed) in partitions {
                        let Some(source) = self.plan.source_of(&partition.topic) else { continue };
                        let meters = TopicMeters::new(&partition.topic);
                        let cursor = Cursor::new(self.tenures, source, meters, committed.as_ref(), now.steady);
                        self.cursors.insert(partition, cursor);
                    }
                    self.reporter.board.request_survey();
                }
                GroupEvent::Revoked { partitions, lost } => {
                    self.has_joined &= !lost;
                    self.leave(partitions, now.steady + if lost { 0 } else { HANDOVER }, now);
                }
                GroupEvent::Committed { accepted } => {
                    self.unanswered_commits = self.unanswered_commits.saturating_sub(1);
                    if !accepted {
                        self.committed.clear();
                    }
                }
            }
        }
        Ok(())
    }

    fn leave(&mut self, partitions: Vec<Partition>, deadline: Millis, now: Now) {
        self.seal(now);
        self.leaving = Some(Leaving { partitions, deadline });
    }

    /// Says whether it stopped only because the slice was over.
    fn read(&mut self, clock: Bounds, now: Now) -> bool {
        if self.pipe.waiting_bytes > 0 && !self.pipe.outbox.is_full() && now.steady >= self.next_retry {
            for (partition, cursor) in &mut self.cursors {
                let waiting = self.pipe.take_waiting(cursor);
                self.pipe.read(partition, cursor, &waiting, clock, now);
            }
            // Asking again costs in proportion to what waits.
            self.next_retry = now.steady + RETRY + (self.pipe.waiting_bytes >> 15) as Millis;
        }
        let (most, mut has_gaps) = (self.plan.kafka.max_poll_records, false);
        let mut has_more = true;
        for _ in 0..SLICE.div_ceil(most) {
            if self.pipe.is_full() {
                return false;
            }
            let polled = self.consumer.poll(most, |partition, records| {
                let Some(cursor) = self.cursors.get_mut(partition) else { return };
                let records = cursor.continuity.accept_records(records);
                has_gaps |= cursor.continuity.has_unclassified_gaps();
                self.pipe.read(partition, cursor, records, clock, now);
            });
            if std::mem::take(&mut has_gaps) {
                self.classify_gaps();
            }
            has_more = polled == most;
            if !has_more {
                break;
            }
            if !self.was_busy && !self.pipe.blocks.behind {
                self.review.hasten();
            }
            self.was_busy = true;
        }
        has_more
    }

    fn classify_gaps(&mut self) {
        for (partition, cursor) in
            self.cursors.iter_mut().filter(|(_, cursor)| cursor.continuity.has_unclassified_gaps())
        {
            let generation = cursor.continuity.generation();
            report_lost(
                partition,
                cursor.continuity.classify_gaps(self.consumer.extent(partition), self.max_broker_time),
            );
            if cursor.continuity.generation() != generation {
                // The account withholds the affected columns, and a survey can now tell this topic from a recreated one.
                self.checkpoint.hasten();
                self.reporter.board.request_survey();
            }
        }
    }

    /// Reads each partition that was recreated or truncated from its beginning. Events that were read before are duplicates.
    fn rewind_reset_partitions(&mut self, now: Now) -> anyhow::Result<()> {
        for (partition, cursor) in self.cursors.iter_mut().filter(|(_, cursor)| cursor.continuity.needs_reset) {
            tracing::error!(%partition, "the source partition was recreated or truncated: reading it from its beginning");
            self.consumer.rewind(partition)?;
            self.pipe.take_waiting(cursor);
            cursor.reset(self.max_broker_time, now.steady);
            self.reporter.board.request_survey();
        }
        Ok(())
    }

    fn cut(&mut self, now: Now) {
        self.pipe.blocks.cut_all();
        self.pipe.send_blocks(now);
        self.last_cut = now.steady;
    }

    /// Takes a checkpoint, which is committed once all that was produced before it is acknowledged.
    fn seal(&mut self, now: Now) {
        self.cut(now);
        let reached = self.cursors.iter_mut().map(|(partition, cursor)| {
            let checkpoint = cursor.take_checkpoint(partition.number);
            Reached { partition: partition.clone(), tenure: cursor.tenure, checkpoint }
        });
        let reached: Vec<_> = reached.collect();
        // Once the offsets are committed, only the account tells compute which records were read and which were dropped.
        let is_repeat_due = self.idle_account.is_due(now.steady);
        let mut checkpoints = reached.iter().flat_map(|reached| &reached.checkpoint);
        if self.pipe.blocks.has_read_events() || checkpoints.any(|checkpoint| checkpoint.is_new || is_repeat_due) {
            let ranges =
                reached.chunk_by(|left, right| left.partition.topic == right.partition.topic).map(|of_topic| {
                    let checkpoints = of_topic.iter().flat_map(|reached| &reached.checkpoint);
                    (&*of_topic[0].partition.topic, checkpoints.map(|checkpoint| checkpoint.range).collect())
                });
            let bytes = self.pipe.blocks.take_account(ranges.collect()).record();
            self.pipe.outbox.send_to_all(&bytes, || Some(self.pipe.ledger.charge()), now);
        }
        self.pipe.ledger.seal(reached);
    }

    fn take_survey(&mut self, clock: Bounds, now: Now) {
        let is_new = |survey: &Arc<Survey>| self.survey.as_ref().is_none_or(|(known, _)| !Arc::ptr_eq(known, survey));
        let Some(survey) = self.reporter.board.survey().filter(is_new) else { return };
        let time = clock.earliest - (now.steady - survey.steady).max(0);
        for (partition, cursor) in &mut self.cursors {
            cursor.continuity.needs_reset |= survey.resets.get(partition).is_some_and(|time| *time > cursor.started_at);
            let end_offset = survey.ends.get(&partition.topic).and_then(|ends| *ends.get(partition.number as usize)?);
            if let Some(end_offset) = end_offset.filter(|_| survey.steady > cursor.started_at) {
                cursor.check_end_offset(end_offset, survey.steady, now.steady);
                cursor.continuity.apply_end_offset(
                    end_offset,
                    self.consumer.extent(partition),
                    time,
                    self.max_broker_time,
                );
                cursor.record_end_offset(time, end_offset);
            }
        }
        self.survey = Some((survey, time));
    }

    fn commit(&mut self, mut reached: Vec<Reached>, now: Now) {
        reached.retain(|reached| {
            self.cursors.get(&reached.partition).is_some_and(|cursor| cursor.tenure == reached.tenure)
        });
        let mut commits = Vec::new();
        for Reached { partition, checkpoint, .. } in &reached {
            if let Some((cursor, checkpoint)) = self.cursors.get_mut(partition).zip(checkpoint.as_ref()) {
                cursor.continuity.acknowledge(checkpoint.generation, checkpoint.range.to);
                commits.push((partition.clone(), checkpoint.committed.clone()));
            }
        }
        // Commits do not pile up behind a broker that is down, but the last one before leaving always goes.
        if !commits.is_empty() && commits != self.committed && (self.unanswered_commits == 0 || self.leaving.is_some())
        {
            self.consumer.commit(&commits);
            (self.committed, self.unanswered_commits) = (commits, self.unanswered_commits + 1);
        }
        self.mark(&reached, now);
    }

    /// The blocks that it covers are acknowledged, so the mark lands behind them.
    fn mark(&mut self, reached: &[Reached], now: Now) {
        let through = reached.iter().map(|reached| reached.checkpoint.as_ref()?.through).min().flatten();
        let (Some(through), Some((survey, surveyed))) = (through.filter(|_| through != self.last_mark), &self.survey)
        else {
            return;
        };
        let topics = survey.ends.iter().map(|(topic, ends)| {
            let read = reached.iter().filter(|reached| reached.partition.topic == *topic);
            MarkedTopic {
                name: topic.to_string(),
                partitions: ends.len(),
                read: read.map(|reached| reached.partition.number as usize).collect(),
            }
        });
        let bytes = Mark { through, surveyed: *surveyed, topics: topics.collect() }.record();
        self.pipe.outbox.send_to_all(&bytes, || None, now);
        self.last_mark = Some(through);
    }

    fn review(&mut self, now: Now) {
        let was_busy = std::mem::take(&mut self.was_busy) || self.pipe.is_full();
        if was_busy || self.backlog > 0 {
            self.backlog =
                self.cursors.iter().map(|(partition, cursor)| cursor.backlog(self.consumer.extent(partition))).sum();
            // Records in an open transaction are a backlog that cannot be read.
            self.pipe.blocks.behind = was_busy && self.backlog > BACKLOG;
        }
        let hindrance = (self.is_stopping.then_some(Hindrance::Stopping))
            .or((!self.has_joined).then_some(Hindrance::Joining))
            .or(self.pipe.outbox.hindrance(now))
            .or((now.steady - self.nothing_waited > SECOND).then_some(Hindrance::Registry));
        self.reporter.report(Status { beat: now.steady, hindrance, backlog: self.backlog, ..Status::default() });
    }
}

impl<C: Consumer, P: Producer, S: Schemas> Stage for Ingest<C, P, S> {
    fn step(&mut self, now: Now) -> anyhow::Result<Next> {
        if self.leaving.is_none() {
            self.follow_group(now)?;
        }
        let reading = self.pipe.outbox.poll(now, |generation| self.pipe.ledger.settle(generation))?;
        self.max_broker_time = reading.map_or(0, |reading| reading.max_broker_time);
        let clock = reading.map(|reading| reading.ingest).filter(|_| self.leaving.is_none() && !self.is_stopping);
        let has_more = clock.is_some_and(|clock| self.read(clock, now));
        // A few records with an id that no schema has are no fault of the registry's, and must not hold the pool's size.
        let waiting = self.pipe.waiting_bytes;
        if waiting == 0 || (waiting < MOST_WAITING_BYTES && !self.pipe.schemas.lacks_answers()) {
            self.nothing_waited = now.steady;
        }
        let linger = self.plan.journal.linger.max(if self.pipe.blocks.behind { LINGER_WHEN_BEHIND } else { 0 });
        if !self.pipe.blocks.is_empty() && now.steady >= self.last_cut + linger {
            self.cut(now);
        }
        if let Some(clock) = clock.filter(|_| self.checkpoint.is_due(now.steady)) {
            if !has_more && !self.pipe.is_full() {
                for (partition, cursor) in &mut self.cursors {
                    report_lost(partition, cursor.continuity.advance_to_position(self.consumer.extent(partition)));
                }
            }
            self.take_survey(clock, now);
            self.seal(now);
        }
        clock.map_or(Ok(()), |_| self.rewind_reset_partitions(now))?;
        if let Some(reached) = self.pipe.ledger.release() {
            self.commit(reached, now);
        }
        if self.review.is_due(now.steady) {
            self.review(now);
        }

        let is_settled = self.pipe.ledger.is_settled();
        if let Some(leaving) = self.leaving.take_if(|leaving| is_settled || now.steady >= leaving.deadline) {
            if self.is_stopping {
                return Ok(Next::Done);
            }
            for partition in &leaving.partitions {
                if let Some(mut cursor) = self.cursors.remove(partition) {
                    self.pipe.take_waiting(&mut cursor);
                }
            }
            self.consumer.release();
            return Ok(Next::Now);
        }
        Ok(match () {
            () if has_more => Next::Now,
            () if clock.is_none() || self.pipe.outbox.is_full() => Next::Within(EXPECTANT),
            () if !self.pipe.blocks.is_empty() => Next::Within((self.last_cut + linger - now.steady).clamp(1, IDLE)),
            () if self.pipe.waiting_bytes > 0 => Next::Within(RETRY),
            () => Next::Within(IDLE),
        })
    }

    fn drain(&mut self, now: Now) {
        self.is_stopping = true;
        self.review.hasten();
        self.leave(Vec::new(), now.steady + LONGEST_DRAIN, now);
    }
}
