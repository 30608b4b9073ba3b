//! The threads of a job over files: they share its progress, and stop together.

use std::io::{self, IsTerminal, Write};
use std::num::NonZero;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::ensure;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Between two lines of progress, where there is no terminal for a bar.
const QUIET: Duration = Duration::from_secs(10);

/// The cores are those that the container may use.
pub fn threads_or_cores(threads: Option<u16>) -> usize {
    threads.map_or_else(|| std::thread::available_parallelism().map_or(1, NonZero::get), usize::from)
}

#[derive(Clone)]
pub struct Crew(Arc<Shared>);

struct Shared {
    bar: ProgressBar,
    last_line: Option<Mutex<Instant>>,
    is_stopped: AtomicBool,
}

impl Default for Crew {
    fn default() -> Self {
        let style = ProgressStyle::with_template("{msg:24} {wide_bar} {percent:>3}%, {eta} left");
        let bar = ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        let last_line = (!io::stderr().is_terminal()).then(|| Mutex::new(Instant::now()));
        Self(Arc::new(Shared { bar: bar.with_finish(ProgressFinish::AndClear), last_line, is_stopped: false.into() }))
    }
}

impl Crew {
    /// A phase with so much work, in any unit.
    pub fn begin(&self, phase: &'static str, work: u64) {
        self.0.bar.reset();
        self.0.bar.set_length(work);
        self.0.bar.set_message(phase);
    }

    pub fn advance(&self, work: u64) {
        let bar = &self.0.bar;
        bar.inc(work);
        if let Some(mut last) = self.0.last_line.as_ref().and_then(|last| last.try_lock().ok())
            && last.elapsed() >= QUIET
        {
            *last = Instant::now();
            let percent = 100 * bar.position() / bar.length().unwrap_or(0).max(1);
            self.say(format_args!("{}: {percent}%", bar.message()));
        }
    }

    /// A line on standard error, clear of the bar.
    pub fn say(&self, line: impl std::fmt::Display) {
        self.0.bar.suspend(|| drop(writeln!(io::stderr(), "{line}")));
    }

    /// Takes the bar off the screen.
    pub fn end(&self) {
        self.0.bar.finish_and_clear();
    }

    pub fn stop(&self) {
        self.0.is_stopped.store(true, Ordering::Relaxed);
    }

    /// Fails once the job is stopped. Threads call it between pieces of work.
    pub fn go_on(&self) -> anyhow::Result<()> {
        ensure!(!self.0.is_stopped.load(Ordering::Relaxed), "stopped before the end");
        Ok(())
    }

    /// Runs a thread for each of `states`. The first failure stops the others, and is the one returned.
    pub fn each<S: Send>(
        &self,
        states: &mut [S],
        work: impl Fn(&mut S) -> anyhow::Result<()> + Sync,
    ) -> anyhow::Result<()> {
        let failure = OnceLock::new();
        std::thread::scope(|scope| {
            for state in states {
                scope.spawn(|| {
                    if let Err(error) = work(state) {
                        let _ = failure.set(error);
                        self.stop();
                    }
                });
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}
