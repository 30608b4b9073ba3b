//! The monitor: a thread that keeps looking at the brokers, and what HTTP serves of its latest look.

mod http;
mod metrics;
mod watcher;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use watcher::{Look, Watcher};

use crate::clock::now;
use crate::config::Plan;
use crate::kafka::{Rotation, StatusWriter, close_aside};
use crate::lag::Picture;
use crate::lag::report::{PERIOD, Point};
use crate::time::{HOUR, Millis, SECOND};

/// What the status page shows.
const HISTORY: Millis = HOUR;
/// A look outlasts one that fails, as in a leader election, but not an outage.
const STALE_AFTER: Millis = 15 * SECOND;

pub struct Monitor {
    plan: Arc<Plan>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// With its steady time.
    latest: Option<(Millis, Arc<Picture>)>,
    blind: Option<String>,
    failure: Option<String>,
    /// When a look last ended, well or not.
    beat: Millis,
    history: VecDeque<Point>,
}

impl Known {
    /// The error says why lag is unknown.
    fn picture(&self) -> Result<Arc<Picture>, String> {
        let fresh = self.latest.as_ref().filter(|(time, _)| now().steady - time < STALE_AFTER);
        fresh
            .map(|(_, picture)| Arc::clone(picture))
            .ok_or_else(|| self.failure.clone().unwrap_or("waiting for Kafka".into()))
    }

    /// The same, when it also knows the workers.
    fn whole_picture(&self) -> Result<Arc<Picture>, String> {
        let picture = self.picture()?;
        self.blind.clone().map_or(Ok(picture), Err)
    }
}

impl Monitor {
    pub fn start(plan: Plan) -> anyhow::Result<Arc<Self>> {
        let monitor = Arc::new(Self { plan: Arc::new(plan), known: Mutex::default() });
        let (mut watcher, mut writer) = (Watcher::new(&monitor.plan, HISTORY)?, StatusWriter::new(&monitor.plan)?);
        let own = Arc::clone(&monitor);
        std::thread::Builder::new().name("watcher".into()).spawn(move || {
            let mut rotation = Rotation::new(&own.plan);
            loop {
                let began = now().steady;
                if rotation.is_due() {
                    match watcher.reconnect().and_then(|()| StatusWriter::new(&own.plan)) {
                        Ok(new) => close_aside(std::mem::replace(&mut writer, new)),
                        Err(error) => tracing::warn!("{error:#}"),
                    }
                }
                own.note(watcher.look(), &writer);
                std::thread::sleep(rest_of_period(began));
            }
        })?;
        Ok(monitor)
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn note(&self, look: anyhow::Result<Look>, writer: &StatusWriter) {
        let mut known = self.known();
        known.beat = now().steady;
        let Look { picture, past, point, blind } = match look {
            Ok(look) => look,
            Err(error) => {
                let failure = format!("{error:#}");
                if known.failure.as_ref() != Some(&failure) {
                    tracing::warn!("lag is unknown: {failure}");
                }
                known.failure = Some(failure);
                return;
            }
        };
        if let Some(blind) = blind.as_ref().filter(|_| known.blind.is_none()) {
            tracing::warn!("{blind}");
        }
        let answer = &picture.answer;
        if known.latest.as_ref().is_none_or(|(_, before)| before.answer.desired_replicas != answer.desired_replicas) {
            tracing::info!(replicas = answer.desired_replicas, reason = answer.reason, "the wanted size has changed");
        }
        point.iter().for_each(|point| writer.point(point));
        // The charts do not use `withheld`, which would otherwise be stored once for each point.
        known.history.extend(past.into_iter().chain(point).map(|point| Point { withheld: Vec::new(), ..point }));
        while known.history.pop_front_if(|point| picture.time - point.time > HISTORY).is_some() {}
        (known.latest, known.blind, known.failure) = (Some((known.beat, Arc::new(picture))), blind, None);
    }
}

/// How long to wait for the next look, when the last began at this steady time.
pub fn rest_of_period(began: Millis) -> Duration {
    Duration::from_millis((began + PERIOD - now().steady).max(PERIOD / 10) as u64)
}
