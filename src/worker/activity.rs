//! Measures a loop from outside, by wrapping its steps and its consumer: how busy it is, and how far behind.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::census::Census;
use crate::clock::now;
use crate::config::Plan;
use crate::lag;
use crate::port::{Commit, Consumer, Extent, GroupEvent, Partition, Record};
use crate::stage::{Next, Stage};
use crate::time::{Every, Millis, Now};

const SAMPLE_EVERY: Millis = 500;
/// A sleep that ends later than asked by more than this was kept from a CPU.
const TIMER_SLACK: Duration = Duration::from_millis(1);

/// What one loop has done. The counts are since the last report.
pub struct Activity {
    pub name: String,
    pub stage: lag::Stage,
    pub read: AtomicU64,
    pub busy_micros: AtomicU64,
    /// The time of the steps that did not poll, and of the sleeps after them.
    pub blocked_micros: AtomicU64,
    /// Samples at which it had read all that it knew of at the sample before.
    pub caught_up: AtomicU64,
    polls: AtomicU64,
    unread: Mutex<Vec<Unread>>,
}

/// One of the loop's partitions, as of its latest fetch.
#[derive(Clone)]
pub struct Unread {
    pub partition: Partition,
    pub records: i64,
    pub age: Millis,
}

impl Activity {
    pub fn new(stage: lag::Stage, thread: usize) -> Arc<Self> {
        let (read, busy_micros, blocked_micros, caught_up, polls, unread) = Default::default();
        Arc::new(Self {
            name: format!("{}-{thread}", stage.name()),
            stage,
            read,
            busy_micros,
            blocked_micros,
            caught_up,
            polls,
            unread,
        })
    }

    pub fn unread(&self) -> MutexGuard<'_, Vec<Unread>> {
        self.unread.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The label `thread` tells these from the monitor's, which go by the commits.
    pub fn gauge_lag(&self) {
        for Unread { partition, records, age } in self.unread().iter() {
            let labels = [
                ("stage", self.stage.name().to_owned()),
                ("topic", partition.topic.to_string()),
                ("partition", partition.number.to_string()),
                ("thread", self.name.clone()),
            ];
            super::gauge_lag(&labels, *records, Some(*age as f64 / 1e3));
        }
    }

    pub fn time<S>(self: &Arc<Self>, stage: S) -> Timed<S> {
        Timed { stage, activity: Arc::clone(self), ended: Instant::now(), sleep: Duration::ZERO, was_blocked: false }
    }

    pub fn watch<C>(self: &Arc<Self>, plan: &Plan, consumer: C) -> Watched<C> {
        Watched {
            consumer,
            activity: Arc::clone(self),
            places: BTreeMap::new(),
            sample: Every::new(SAMPLE_EVERY),
            census: (self.stage == lag::Stage::Compute).then(|| Census::new(plan)),
        }
    }
}

/// Goes by the wall clock, so that time in which the loop was throttled or stopped counts as busy.
pub struct Timed<S> {
    stage: S,
    activity: Arc<Activity>,
    ended: Instant,
    /// The longest that the last step asked to sleep for.
    sleep: Duration,
    was_blocked: bool,
}

impl<S: Stage> Stage for Timed<S> {
    fn step(&mut self, now: Now) -> anyhow::Result<Next> {
        let (activity, slept) = (&self.activity, self.ended.elapsed().min(self.sleep));
        let polls = activity.polls.load(Relaxed);
        let next = self.stage.step(now)?;
        let ended = Instant::now();
        let lap = ended - std::mem::replace(&mut self.ended, ended);
        activity.busy_micros.fetch_add(lap.saturating_sub(slept).as_micros() as u64, Relaxed);
        if std::mem::replace(&mut self.was_blocked, polls == activity.polls.load(Relaxed)) {
            activity.blocked_micros.fetch_add(lap.as_micros() as u64, Relaxed);
        }
        self.sleep = match next {
            Next::Within(wait) => Duration::from_millis(wait as u64) + TIMER_SLACK,
            Next::Now | Next::Done => Duration::ZERO,
        };
        Ok(next)
    }

    fn drain(&mut self, now: Now) {
        self.stage.drain(now);
    }
}

pub struct Watched<C> {
    consumer: C,
    activity: Arc<Activity>,
    places: BTreeMap<Partition, Place>,
    sample: Every,
    census: Option<Census>,
}

#[derive(Default)]
struct Place {
    /// What lies before it was read by an earlier owner, and is only replayed.
    committed: i64,
    next: i64,
    /// As of the sample before.
    end: i64,
    /// No unread record is older: it is the last record's timestamp, or when there was none left.
    through: Millis,
}

impl<C: Consumer> Watched<C> {
    fn sample(&mut self, now: Now) {
        let mut has_caught_up = true;
        let unread = self.places.iter_mut().map(|(partition, place)| {
            let extent = self.consumer.extent(partition);
            let read = place.next.max(extent.position.max(extent.first).unwrap_or(0)).max(place.committed);
            let end = extent.end.unwrap_or(read);
            has_caught_up &= read >= std::mem::replace(&mut place.end, end).min(end);
            if read >= end || place.through == 0 {
                place.through = now.wall;
            }
            Unread {
                partition: partition.clone(),
                records: (end - read).max(0),
                age: (now.wall - place.through).max(0),
            }
        });
        *self.activity.unread() = unread.collect();
        self.activity.caught_up.fetch_add(has_caught_up.into(), Relaxed);
        self.census.iter_mut().for_each(Census::flush);
    }
}

impl<C: Consumer> Consumer for Watched<C> {
    type Record = C::Record;

    fn event(&mut self) -> anyhow::Result<Option<GroupEvent>> {
        let event = self.consumer.event()?;
        match &event {
            Some(GroupEvent::Assigned(partitions)) => {
                for (partition, committed) in partitions {
                    let committed = committed.as_ref().map_or(0, |committed| committed.offset);
                    self.places.insert(partition.clone(), Place { committed, ..Place::default() });
                }
            }
            Some(GroupEvent::Revoked { partitions, .. }) => self.places.retain(|own, _| !partitions.contains(own)),
            _ => {
                let now = now();
                if self.sample.is_due(now.steady) {
                    self.sample(now);
                }
            }
        }
        Ok(event)
    }

    fn release(&mut self) {
        self.consumer.release();
    }

    #[inline]
    fn poll(&mut self, most: usize, mut visit: impl FnMut(&Partition, &[C::Record])) -> usize {
        let polled = self.consumer.poll(most, |partition, records| {
            visit(partition, records);
            let (Some(place), Some(last)) = (self.places.get_mut(partition), records.last()) else { return };
            if last.offset() < place.next {
                // The topic was made again.
                place.committed = 0;
            }
            place.next = last.offset() + 1;
            if last.offset() >= place.committed {
                place.through = last.timestamp().unwrap_or(place.through);
            }
            if let Some(census) = &mut self.census {
                let news = records.iter().filter(|record| record.offset() >= place.committed);
                news.for_each(|record| census.note(record.value().unwrap_or_default()));
            }
        });
        self.activity.polls.fetch_add(1, Relaxed);
        self.activity.read.fetch_add(polled as u64, Relaxed);
        polled
    }

    fn extent(&self, partition: &Partition) -> Extent {
        self.consumer.extent(partition)
    }

    fn rewind(&mut self, partition: &Partition) -> anyhow::Result<()> {
        self.consumer.rewind(partition)
    }

    fn commit(&mut self, commits: &[Commit]) {
        self.consumer.commit(commits);
    }
}
