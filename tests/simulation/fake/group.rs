//! A topic and the consumer group that reads it.
//!
//! As in Kafka, a member that the group has expelled can go on fetching until it is told, and only its commits fail.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use fastrand::Rng;
use freshet::port::{Commit, Committed, Consumer, Extent, GroupEvent, OwnedRecord, Partition};
use freshet::stage::SourceCommit;

use super::Shared;

pub struct Group {
    topic: Arc<str>,
    pub logs: Vec<Log>,
    pub members: BTreeMap<usize, Member>,
    replays: bool,
    /// Whether a rebalance takes every partition away, and not only those that move.
    pub is_eager: bool,
    /// The chance that a commit is refused, or a fetch brings less than there is.
    pub trouble: f32,
    /// While set, a fetch brings nothing.
    pub withholds: bool,
    random: Rng,
    tenures: u64,
    needs_rebalance: bool,
}

#[derive(Default)]
pub struct Log {
    pub records: Vec<OwnedRecord>,
    /// Retention has taken those before this one.
    pub first: usize,
    pub committed: Option<Committed>,
    pub owner: Option<usize>,
    heir: Option<usize>,
    must_move: bool,
}

#[derive(Default)]
pub struct Member {
    standing: Standing,
    news: VecDeque<News>,
    /// To its commits, still on their way.
    answers: Vec<bool>,
    /// What it believes that it owns, by partition.
    pub seats: BTreeMap<usize, Seat>,
    /// What it has heard is revoked, and whether that was lost.
    releasing: Option<(Vec<usize>, bool)>,
    owes_release: bool,
    pub polls: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Standing {
    #[default]
    Joining,
    In,
    Expelled,
    Told,
}

pub struct Seat {
    pub position: usize,
    /// Rises with every assignment that the group makes.
    pub tenure: u64,
    pub found: Option<Committed>,
}

enum News {
    Assign(Vec<usize>, u64),
    Revoke(Vec<usize>),
    Lost,
    Committed(bool),
}

impl Group {
    /// A group that `replays` reads each assigned partition from its beginning.
    pub fn new(topic: &str, partitions: usize, replays: bool, random: Rng) -> Self {
        let (logs, members) = ((0..partitions).map(|_| Log::default()).collect(), BTreeMap::new());
        let topic = topic.into();
        Self {
            topic,
            logs,
            members,
            replays,
            is_eager: false,
            trouble: 0.0,
            withholds: false,
            random,
            tenures: 0,
            needs_rebalance: false,
        }
    }

    pub fn append(&mut self, partition: usize, value: Vec<u8>, time: i64) -> i64 {
        let records = &mut self.logs[partition].records;
        let offset = records.len() as i64;
        records.push(OwnedRecord { offset, timestamp: Some(time), value: Some(value), ..OwnedRecord::default() });
        offset
    }

    /// Removes the records from `end` on, and returns them. Consumers move back, as they do at a new leader epoch.
    pub fn truncate(&mut self, partition: usize, end: usize) -> Vec<OwnedRecord> {
        let seats = self.members.values_mut().filter_map(|member| member.seats.get_mut(&partition));
        seats.for_each(|seat| seat.position = seat.position.min(end));
        let log = &mut self.logs[partition];
        log.first = log.first.min(end);
        log.records.split_off(end)
    }

    pub fn rebalance(&mut self) {
        self.needs_rebalance = true;
    }

    pub fn expel(&mut self, id: usize) {
        if let Some(member) = self.members.get_mut(&id).filter(|member| member.standing == Standing::In) {
            member.standing = Standing::Expelled;
            self.logs.iter_mut().for_each(|log| _ = log.owner.take_if(|owner| *owner == id));
            self.rebalance();
        }
    }

    pub fn tell_if_expelled(&mut self, id: usize) {
        if let Some(member) = self.members.get_mut(&id).filter(|member| member.standing == Standing::Expelled) {
            member.standing = Standing::Told;
            member.news.push_back(News::Lost);
        }
    }

    pub fn leave(&mut self, id: usize) {
        self.expel(id);
        self.members.remove(&id);
    }

    pub fn is_stable(&self) -> bool {
        self.members.values().all(|member| member.standing == Standing::In && !member.owes_release)
            && self.logs.iter().all(|log| log.owner.is_some() && log.owner == log.heir)
    }

    /// One turn of the coordinator. Returns a member that was given partitions, if any was.
    pub fn coordinate(&mut self) -> Option<usize> {
        for member in self.members.values_mut() {
            member.news.extend(member.answers.drain(..).map(News::Committed));
            if member.standing == Standing::Joining {
                (member.standing, self.needs_rebalance) = (Standing::In, true);
                member.news.push_back(News::Assign(Vec::new(), 0));
            }
        }
        if std::mem::take(&mut self.needs_rebalance) {
            let present: Vec<_> = self.members.iter().filter(|(_, member)| member.standing == Standing::In).collect();
            for log in &mut self.logs {
                let anyone = self.random.choice(&present).map(|(id, _)| **id);
                log.heir = log.owner.filter(|_| self.random.bool()).or(anyone);
                log.must_move = self.is_eager || log.heir != log.owner;
            }
        }
        let mut given = None;
        for (id, member) in self.members.iter_mut().filter(|(_, member)| member.standing == Standing::In) {
            let (mut gained, mut revoked) = (Vec::new(), Vec::new());
            for (number, log) in self.logs.iter_mut().enumerate().filter(|_| !member.owes_release) {
                if log.owner.is_none() && log.heir == Some(*id) {
                    (log.owner, log.must_move) = (log.heir, false);
                    gained.push(number);
                } else if log.owner == Some(*id) && log.must_move {
                    revoked.push(number);
                }
            }
            if !gained.is_empty() {
                (self.tenures, given) = (self.tenures + 1, Some(*id));
                member.news.push_back(News::Assign(gained, self.tenures));
            }
            if !revoked.is_empty() {
                member.owes_release = true;
                member.news.push_back(News::Revoke(revoked));
            }
        }
        given
    }
}

fn partition(topic: &Arc<str>, number: usize) -> Partition {
    Partition { topic: Arc::clone(topic), number: number as i32 }
}

pub struct FakeConsumer {
    group: Shared<Group>,
    id: usize,
}

impl FakeConsumer {
    pub fn join(group: &Shared<Group>, id: usize) -> Self {
        group.borrow_mut().members.insert(id, Member::default());
        Self { group: Shared::clone(group), id }
    }
}

impl Consumer for FakeConsumer {
    type Record = OwnedRecord;

    fn event(&mut self) -> anyhow::Result<Option<GroupEvent>> {
        let Group { topic, logs, members, replays, .. } = &mut *self.group.borrow_mut();
        let member = members.get_mut(&self.id).unwrap();
        member.polls += 1;
        let (numbers, lost) = match member.news.pop_front_if(|_| member.releasing.is_none()) {
            None => return Ok(None),
            Some(News::Committed(accepted)) => return Ok(Some(GroupEvent::Committed { accepted })),
            Some(News::Assign(numbers, tenure)) => {
                let assigned = numbers.into_iter().map(|number| {
                    let found = logs[number].committed.clone();
                    let fetch_offset = found.as_ref().filter(|_| !*replays).map(SourceCommit::get_fetch_offset);
                    let position = fetch_offset.map_or(logs[number].first, |offset| offset as usize);
                    member.seats.insert(number, Seat { position, tenure, found: found.clone() });
                    (partition(topic, number), found)
                });
                return Ok(Some(GroupEvent::Assigned(assigned.collect())));
            }
            Some(News::Revoke(numbers)) => (numbers, false),
            Some(News::Lost) => (member.seats.keys().copied().collect(), true),
        };
        let partitions = numbers.iter().map(|number| partition(topic, *number)).collect();
        member.releasing = Some((numbers, lost));
        Ok(Some(GroupEvent::Revoked { partitions, lost }))
    }

    fn release(&mut self) {
        let Group { logs, members, .. } = &mut *self.group.borrow_mut();
        let member = members.get_mut(&self.id).unwrap();
        let (numbers, lost) = member.releasing.take().expect("only what was revoked can be released");
        for number in numbers {
            member.seats.remove(&number);
            logs[number].owner.take_if(|owner| *owner == self.id);
        }
        member.owes_release = false;
        if lost {
            member.standing = Standing::Joining;
        }
    }

    fn poll(&mut self, most: usize, mut visit: impl FnMut(&Partition, &[OwnedRecord])) -> usize {
        let Group { topic, logs, members, random, trouble, withholds, .. } = &mut *self.group.borrow_mut();
        let (most, mut polled) = (if *withholds { 0 } else { most }, 0);
        for (number, seat) in &mut members.get_mut(&self.id).unwrap().seats {
            let log = &logs[*number];
            if !(log.first..=log.records.len()).contains(&seat.position) {
                // As with `auto.offset.reset = earliest`.
                seat.position = log.first;
            }
            let unread = &log.records[seat.position..];
            let mut count = unread.len().min(most - polled);
            if count > 0 && random.f32() < *trouble {
                count = random.usize(..count);
            }
            if count > 0 {
                visit(&partition(topic, *number), &unread[..count]);
                (seat.position, polled) = (seat.position + count, polled + count);
            }
        }
        polled
    }

    fn extent(&self, partition: &Partition) -> Extent {
        let (group, number) = (self.group.borrow(), partition.number as usize);
        let position = group.members[&self.id].seats.get(&number).map(|seat| seat.position as i64);
        Extent {
            first: Some(group.logs[number].first as i64),
            position,
            end: Some(group.logs[number].records.len() as i64),
            corrupt: None,
        }
    }

    fn rewind(&mut self, partition: &Partition) -> anyhow::Result<()> {
        let (Group { logs, members, .. }, number) = (&mut *self.group.borrow_mut(), partition.number as usize);
        members.get_mut(&self.id).unwrap().seats.get_mut(&number).unwrap().position = logs[number].first;
        Ok(())
    }

    /// Like Kafka, it asks only for membership. A commit that is reported as failed may have been taken.
    fn commit(&mut self, commits: &[Commit]) {
        let Group { logs, members, random, trouble, .. } = &mut *self.group.borrow_mut();
        let member = members.get_mut(&self.id).unwrap();
        let (is_member, fails) = (member.standing == Standing::In, random.f32() < *trouble);
        if is_member && (!fails || random.bool()) {
            for (partition, committed) in commits {
                logs[partition.number as usize].committed = Some(committed.clone());
            }
        }
        member.answers.push(is_member && !fails);
    }
}
