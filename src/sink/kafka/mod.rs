//! The Kafka sink: a compacted topic for each view, with a partition for each shard.
//!
//! A broker takes a former owner's late write like any other. So the owner reads its partitions back, and has every row
//! written again whose last record is not its own. That also answers checks, so a new owner rewrites only what is wrong.

pub mod avro;
mod follower;
mod mirror;
mod producer;
mod read;
mod writer;

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use anyhow::Context;
pub use read::{RowDecoder, last_records};
use schema_registry_converter::schema_registry_common::SchemaType;
use tokio::runtime::Handle;
use writer::Writer;

use super::trouble::{PAUSE_AFTER_FAILURE, REMINDER};
use crate::clock::now;
use crate::config::{Plan, Topics};
use crate::port::{Receipt, Request, Sink, Verdict};
use crate::registry::Client;
use crate::time::Every;

const STAMP_HEADER: &str = "freshet.v";
const IDLE: Duration = Duration::from_millis(100);

/// The compute thread bounds what is in flight, so the channels need no bound.
pub struct KafkaSink {
    gathered: Vec<Arc<Request>>,
    requests: Sender<Vec<Arc<Request>>>,
    receipts: Receiver<Receipt>,
}

impl KafkaSink {
    /// It registers its schemas and connects on a thread of its own, and connects again after every failure.
    pub fn start(plan: &Plan, views: &[usize], topics: &Topics, runtime: &Handle) -> Self {
        let ((requests, incoming), (answers, receipts)) = (mpsc::channel(), mpsc::channel());
        let service = Service {
            topics: views.iter().map(|view| (*view, topics.of(&plan.views[*view]))).collect(),
            plan: plan.clone(),
            runtime: runtime.clone(),
            schema_ids: Vec::new(),
            writer: None,
            is_in_doubt: Vec::new(),
            reminder: Every::new(REMINDER),
        };
        std::thread::spawn(move || service.serve(&incoming, &answers));
        Self { gathered: Vec::new(), requests, receipts }
    }
}

impl Sink for KafkaSink {
    fn submit(&mut self, request: Arc<Request>) {
        self.gathered.push(request);
    }

    fn flush(&mut self) {
        if !self.gathered.is_empty() {
            let _ = self.requests.send(std::mem::take(&mut self.gathered));
        }
    }

    fn receipt(&mut self) -> Option<Receipt> {
        self.receipts.try_recv().ok()
    }
}

struct Service {
    plan: Plan,
    runtime: Handle,
    /// Each with its view.
    topics: Vec<(usize, String)>,
    /// For the topics whose schema is registered so far.
    schema_ids: Vec<u32>,
    writer: Option<Writer>,
    /// By shard: a failure has come since its last request, and it must be told to check its rows.
    is_in_doubt: Vec<bool>,
    reminder: Every,
}

impl Service {
    fn serve(mut self, incoming: &Receiver<Vec<Arc<Request>>>, answers: &Sender<Receipt>) {
        let mut has_more = false;
        loop {
            let mut requests = match incoming.recv_timeout(if has_more { Duration::ZERO } else { IDLE }) {
                Err(RecvTimeoutError::Disconnected) => return,
                requests => requests.unwrap_or_default(),
            };
            requests.extend(incoming.try_iter().flatten());
            let verdicts;
            (verdicts, has_more) = self.step(&requests).unwrap_or_else(|error| {
                self.fail(&error);
                (vec![Verdict::Failed; requests.len()], false)
            });
            for (request, mut verdict) in requests.iter().zip(verdicts) {
                if self.is_in_doubt.get_mut(request.shard as usize).is_some_and(std::mem::take) {
                    verdict = verdict.and(Verdict::Failed);
                }
                let _ = answers.send(request.receipt(verdict, now().steady));
            }
        }
    }

    /// Also says whether there is more to read.
    fn step(&mut self, requests: &[Arc<Request>]) -> anyhow::Result<(Vec<Verdict>, bool)> {
        let writer = match &mut self.writer {
            Some(writer) => writer,
            None if requests.is_empty() => return Ok((Vec::new(), false)),
            None => {
                self.register()?;
                let topics = self.topics.iter().zip(&self.schema_ids);
                let topics = topics.map(|((view, topic), id)| (*view, topic.clone(), *id));
                self.writer.insert(Writer::open(&self.plan, topics)?)
            }
        };
        let has_more = writer.follow()?;
        Ok((writer.answer(requests)?, has_more))
    }

    fn register(&mut self) -> anyhow::Result<()> {
        for (view, topic) in &self.topics[self.schema_ids.len()..] {
            let (subject, schema) = (avro::subject(topic), avro::schema(&self.plan.views[*view]));
            let id = self
                .runtime
                .block_on(async { Client::new(&self.plan)?.register(&subject, SchemaType::Avro, &schema).await });
            self.schema_ids.push(id.with_context(|| format!("cannot register a schema under `{subject}`"))?);
        }
        Ok(())
    }

    fn fail(&mut self, error: &anyhow::Error) {
        if self.reminder.is_due(now().steady) {
            tracing::warn!("cannot write rows to Kafka; they wait, and none is lost: {error:#}");
        }
        self.writer = None;
        self.is_in_doubt = vec![true; self.plan.shards as usize];
        std::thread::sleep(PAUSE_AFTER_FAILURE);
    }
}
