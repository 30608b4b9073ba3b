//! The threads that repeat the loops' steps.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use futures_util::future::select_all;
use tokio::sync::oneshot;

use crate::clock::now;
use crate::stage::{Board, Hindrance, Next, Stage, Status};

#[derive(Default)]
pub(super) struct Threads {
    is_stopping: Arc<AtomicBool>,
    threads: Vec<Thread>,
    ends: Vec<oneshot::Receiver<anyhow::Result<()>>>,
}

impl Threads {
    pub fn stop_flag(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.is_stopping)
    }

    /// `make` runs on the new thread, and is given its name. Records come in bursts, and the first wakes the thread. After
    /// `gather` the others are there too, and one step and one round trip serve all.
    pub fn start<S: Stage>(
        &mut self,
        name: String,
        board: &Board,
        gather: Duration,
        make: impl FnOnce(&str) -> anyhow::Result<S> + Send + 'static,
    ) -> anyhow::Result<()> {
        board.post(
            &name.as_str().into(),
            Status { beat: now().steady, hindrance: Some(Hindrance::Joining), ..Status::default() },
        );
        let ((ended, end), is_stopping) = (oneshot::channel(), self.stop_flag());
        let handle = thread::Builder::new().name(name.clone()).spawn(move || {
            let _ = match make(&name) {
                Err(error) => ended.send(Err(error)),
                Ok(mut stage) => {
                    match repeat(&mut stage, gather, &is_stopping).with_context(|| format!("{name} has stopped")) {
                        Ok(()) => {
                            // Dropping it leaves the group, which can take for ever. A failure is told first.
                            drop(stage);
                            ended.send(Ok(()))
                        }
                        failure => ended.send(failure),
                    }
                }
            };
        })?;
        self.threads.push(handle.thread().clone());
        self.ends.push(end);
        Ok(())
    }

    pub async fn first_failure(&mut self) -> anyhow::Error {
        let (ended, index, _) = select_all(&mut self.ends).await;
        self.ends.remove(index);
        ended.ok().and_then(Result::err).unwrap_or_else(|| anyhow!("a worker thread ended unexpectedly"))
    }

    pub async fn stop(self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        self.threads.iter().for_each(Thread::unpark);
        for end in self.ends {
            if let Ok(Err(error)) = end.await {
                tracing::warn!("{error:#}");
            }
        }
    }
}

fn repeat(stage: &mut impl Stage, gather: Duration, is_stopping: &AtomicBool) -> anyhow::Result<()> {
    let mut is_draining = false;
    loop {
        if !is_draining && is_stopping.load(Ordering::Relaxed) {
            is_draining = true;
            stage.drain(now());
        }
        match stage.step(now())? {
            Next::Done => return Ok(()),
            Next::Now => {}
            Next::Within(wait) => {
                let (wait, parked) = (Duration::from_millis(wait as u64), Instant::now());
                thread::park_timeout(wait);
                if parked.elapsed() < wait {
                    thread::sleep(gather);
                }
            }
        }
    }
}
