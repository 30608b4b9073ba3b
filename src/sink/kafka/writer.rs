//! Answers requests: it checks rows against the mirrors, and writes those that the topics lack.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::avro;
use super::follower::Follower;
use super::producer::RowProducer;
use crate::config::Plan;
use crate::feature::NO_ROW;
use crate::port::{Action, Body, Request, Rows, Verdict};
use crate::sink::trouble::Unfit;

/// With its key and header, it fits a broker's default limit.
const LARGEST_ROW: usize = 1_000_000;
/// Checks wait this long for a mirror. After that they fail and come again, so that rows need not wait behind them.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Writer {
    producer: RowProducer,
    outlets: Vec<Outlet>,
    row: Vec<u8>,
}

/// One view's topic.
struct Outlet {
    view: usize,
    schema_id: u32,
    follower: Follower,
    unfit: Unfit,
}

impl Writer {
    /// `topics` has each one's view, name and schema id.
    pub fn open(plan: &Plan, topics: impl Iterator<Item = (usize, String, u32)>) -> anyhow::Result<Self> {
        let outlet = |(view, topic, schema_id): (usize, String, u32)| {
            let unfit = Unfit::new("kafka", &plan.views[view].name, "it is over 1 MB; lower `k` or `max_keys`");
            Ok(Outlet { view, schema_id, follower: Follower::new(plan, topic)?, unfit })
        };
        let outlets = topics.map(outlet).collect::<anyhow::Result<_>>()?;
        Ok(Self { producer: RowProducer::new(plan)?, outlets, row: Vec::new() })
    }

    /// Reads the topics for a moment. Says whether there may be more.
    pub fn follow(&mut self) -> anyhow::Result<bool> {
        self.outlets.iter_mut().try_fold(false, |more, outlet| Ok(outlet.follower.read(Duration::ZERO)? | more))
    }

    /// After an error, it is unknown what the topics hold, and the writer is of no more use.
    pub fn answer(&mut self, requests: &[Arc<Request>]) -> anyhow::Result<Vec<Verdict>> {
        // All checks come first: one was asked before any write of its row among these requests.
        let began = Instant::now();
        let verdicts = requests.iter().map(|request| self.judge(request, began)).collect::<anyhow::Result<Vec<_>>>()?;
        let mut tidied = HashSet::new();
        for (request, _) in
            requests.iter().zip(&verdicts).filter(|(_, verdict)| matches!(verdict, Verdict::Done { .. }))
        {
            self.producer.begin(request);
            if tidied.insert(request.shard) {
                self.remove_strays(request.shard)?;
            }
            if let Body::Rows(rows) = &request.body {
                self.write(request, rows)?;
            }
        }
        while let Some(place) = self.producer.delivered()? {
            if let Some(outlet) = self.outlets.iter_mut().find(|outlet| outlet.view == place.view) {
                outlet.follower.note_written(place.shard, place.offset)?;
            }
        }
        Ok(verdicts)
    }

    fn judge(&mut self, request: &Request, began: Instant) -> anyhow::Result<Verdict> {
        let mut verdict = Verdict::Done { mismatched: Vec::new() };
        for outlet in &mut self.outlets {
            if let Body::Rows(rows) = &request.body
                && rows.index == outlet.view
                && rows.changes.iter().any(|change| matches!(change.action, Action::Check))
            {
                verdict = verdict.and(outlet.check(request, rows, began)?);
            }
            let mirror = &mut outlet.follower.follow(request.shard)?.mirror;
            if mirror.latest_epoch() > request.version.epoch {
                verdict = verdict.and(Verdict::Fenced { epoch: mirror.latest_epoch() });
            } else if mirror.take_late_writes() {
                // As when a store has lost writes, the owner then checks every row.
                verdict = verdict.and(Verdict::Failed);
            }
        }
        Ok(verdict)
    }

    fn remove_strays(&mut self, shard: u32) -> anyhow::Result<()> {
        for outlet in &mut self.outlets {
            let topic = outlet.topic();
            let followed = outlet.follower.follow(shard)?;
            // Else a row of ours may already have come after the stray.
            if followed.is_current() {
                let mut strays = followed.mirror.strays();
                strays.try_for_each(|key| self.producer.send((outlet.view, &topic), key, NO_ROW, None))?;
            }
        }
        Ok(())
    }

    fn write(&mut self, request: &Request, rows: &Rows) -> anyhow::Result<()> {
        let Some(outlet) = self.outlets.iter_mut().find(|outlet| outlet.view == rows.index) else { return Ok(()) };
        let topic = outlet.topic();
        let followed = outlet.follower.follow(request.shard)?;
        let mirror = followed.is_current().then_some(&followed.mirror);
        for change in &rows.changes {
            // Another sink's repairs and retries come here too, as do rows of which only the expiry has moved.
            let is_news = |key: &&[u8]| !mirror.is_some_and(|mirror| mirror.holds(key, change.digest));
            let Some(key) = rows.key(change).filter(is_news) else { continue };
            let row = match change.action {
                Action::Check => continue,
                Action::Delete => None,
                Action::Whole { row, .. } | Action::Delta { row, .. } => {
                    avro::frame(&mut self.row, outlet.schema_id, request.as_of, rows.cells.row(row, rows.view.width()));
                    if self.row.len() > LARGEST_ROW {
                        outlet.unfit.note();
                    }
                    // Its tombstone has the row's digest, so that checks of it pass.
                    Some(self.row.as_slice()).filter(|row| row.len() <= LARGEST_ROW)
                }
            };
            self.producer.send((outlet.view, &topic), key, change.digest, row)?;
        }
        Ok(())
    }
}

impl Outlet {
    fn topic(&self) -> String {
        self.follower.topic.clone()
    }

    fn check(&mut self, request: &Request, rows: &Rows, began: Instant) -> anyhow::Result<Verdict> {
        loop {
            let followed = self.follower.follow(request.shard)?;
            if followed.is_current() {
                followed.mirror.raise(request.version.epoch);
                let wrong = rows.changes.iter().zip(0..).filter(|(change, _)| {
                    let is_held = rows.key(change).is_none_or(|key| followed.mirror.holds(key, change.digest));
                    matches!(change.action, Action::Check) && !is_held
                });
                return Ok(Verdict::Done { mismatched: wrong.map(|(_, index)| index).collect() });
            }
            if (if followed.is_loaded { began } else { followed.since }).elapsed() > PATIENCE {
                return Ok(Verdict::Failed);
            }
            self.follower.read(Duration::from_millis(5))?;
        }
    }
}
