//! The Redis and Feast sinks: rows in hashes, on a single server, behind Sentinel, or on a Cluster.

mod connection;
mod dial;
mod encode;
mod feast;
mod keys;
mod ownership;
mod packer;
mod plain;
mod removal;
mod withheld;

use std::sync::{Arc, mpsc as sync_channel};

pub use connection::Connection;
pub use encode::{Encoder, Fencing};
use feast::withheld_key;
pub use ownership::{OwnerRecord, Ownership};
pub use plain::row_key;
use redis::Value;
pub use removal::{Traces, literally};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
pub use withheld::read_withheld;

use super::stamp;
use super::trouble::{PAUSE_AFTER_FAILURE, REMINDER};
use crate::clock::now;
use crate::config;
use crate::port::{Receipt, Request, Sink, Verdict};
use crate::time::{Every, Millis, SECOND};

/// Requests sent together. The compute thread prepares more meanwhile.
const PIPELINE: usize = 16;
const OWNERSHIP_CHECK_INTERVAL: Millis = SECOND;

/// The compute thread bounds what is in flight, so the channels need no bound.
pub struct RedisSink {
    gathered: Vec<Arc<Request>>,
    requests: mpsc::UnboundedSender<Vec<Arc<Request>>>,
    receipts: sync_channel::Receiver<Receipt>,
}

impl RedisSink {
    /// It connects in the background, and again after every failure.
    pub fn start(encoder: Encoder, target: &config::Redis, ownership: Option<Ownership>, runtime: &Handle) -> Self {
        let ((requests, incoming), (answers, receipts)) = (mpsc::unbounded_channel(), sync_channel::channel());
        let writer = Writer {
            target: target.clone(),
            encoder,
            connection: None,
            reminder: Every::new(REMINDER),
            ownership,
            ownership_check: Every::new(OWNERSHIP_CHECK_INTERVAL),
        };
        runtime.spawn(writer.serve(incoming, answers));
        Self { gathered: Vec::new(), requests, receipts }
    }
}

impl Sink for RedisSink {
    fn submit(&mut self, request: Arc<Request>) {
        self.gathered.push(request);
        if self.gathered.len() == PIPELINE {
            self.flush();
        }
    }

    fn flush(&mut self) {
        if !self.gathered.is_empty() {
            // It fails only once the runtime is gone, with the process about to end.
            let _ = self.requests.send(std::mem::take(&mut self.gathered));
        }
    }

    fn receipt(&mut self) -> Option<Receipt> {
        self.receipts.try_recv().ok()
    }
}

struct Writer {
    target: config::Redis,
    encoder: Encoder,
    connection: Option<Connection>,
    reminder: Every,
    ownership: Option<Ownership>,
    ownership_check: Every,
}

impl Writer {
    async fn serve(
        mut self,
        mut incoming: mpsc::UnboundedReceiver<Vec<Arc<Request>>>,
        answers: sync_channel::Sender<Receipt>,
    ) {
        while let Some(mut requests) = incoming.recv().await {
            while requests.len() < PIPELINE
                && let Ok(more) = incoming.try_recv()
            {
                requests.extend(more);
            }
            let verdicts = match self.write(&requests).await {
                Ok(verdicts) => verdicts,
                Err(error) => {
                    if self.reminder.is_due(now().steady) {
                        tracing::warn!(url = %self.target.urls[0], %error, "cannot write to Redis; rows wait, and none is lost");
                    }
                    tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                    vec![Verdict::Failed; requests.len()]
                }
            };
            for (request, verdict) in requests.iter().zip(verdicts) {
                let _ = answers.send(request.receipt(verdict, now().steady));
            }
        }
    }

    /// After an error the connection is gone: it may lead to a server that is no longer the master.
    async fn write(&mut self, requests: &[Arc<Request>]) -> anyhow::Result<Vec<Verdict>> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                self.ownership_check.hasten();
                Connection::open_for_writing(&self.target).await?
            }
        };
        if let Some(ownership) = self.ownership.as_ref().filter(|_| self.ownership_check.is_due(now().steady))
            && let Some(OwnerRecord { pipeline, .. }) = ownership.renew(&mut connection).await?
        {
            anyhow::bail!(
                "the pipeline of the journal {pipeline} owns the sink's keys: stop this worker, or see `freshet check`"
            );
        }
        let (mut commands, mut origins) = (Vec::new(), Vec::new());
        for (index, request) in requests.iter().enumerate() {
            self.encoder.encode(request, connection.fencing(), |command, first_row| {
                commands.push(command);
                origins.push((index, first_row));
            });
        }
        let mut verdicts = vec![Verdict::Done { mismatched: Vec::new() }; requests.len()];
        for (reply, (index, first_row)) in connection.run_all(commands).await?.iter().zip(origins) {
            let so_far = std::mem::replace(&mut verdicts[index], Verdict::Failed);
            verdicts[index] = so_far.and(verdict(reply, &requests[index], first_row));
        }
        self.connection = Some(connection);
        Ok(verdicts)
    }
}

fn verdict(reply: &Value, request: &Request, first_row: u32) -> Verdict {
    match reply.as_sequence() {
        Some([Value::Int(0), indexes @ ..]) => {
            let index =
                |index: &Value| if let Value::Int(index) = index { Some(first_row + *index as u32) } else { None };
            Verdict::Done { mismatched: indexes.iter().filter_map(index).collect() }
        }
        Some([Value::Int(1), Value::BulkString(later)]) => match stamp::epoch_of(later) {
            Some(epoch) if epoch > request.version.epoch => Verdict::Fenced { epoch },
            _ => Verdict::Failed,
        },
        _ => Verdict::Failed,
    }
}
