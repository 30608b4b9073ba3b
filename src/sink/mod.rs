//! The feature stores.

pub mod feast;
pub mod kafka;
mod lookup;
pub mod memory;
mod read;
pub mod redis;
pub mod stamp;
mod trouble;

use std::collections::VecDeque;
use std::sync::Arc;

pub use lookup::{Found, read_row};
pub use read::{Held, RowReader, from_text};
use tokio::runtime::Handle;

use self::kafka::KafkaSink;
use self::redis::{Encoder, Ownership, RedisSink};
use crate::config::{Plan, Target};
use crate::port::{Receipt, Request, Sink};

/// All of a config's sinks as one: a request is answered when each has answered it.
pub struct Sinks(Vec<(Box<dyn Sink + Send>, VecDeque<Receipt>)>);

impl Sinks {
    pub fn connect(plan: &Plan, runtime: &Handle) -> Self {
        Self::of(plan.sinks.iter().map(|sink| -> Box<dyn Sink + Send> {
            match &sink.target {
                Target::Redis(redis) => Box::new(RedisSink::start(
                    Encoder::new(plan, &sink.views, &redis.prefix),
                    redis,
                    Ownership::new(plan, sink),
                    runtime,
                )),
                Target::Feast(redis, feast) => Box::new(RedisSink::start(
                    Encoder::for_feast(plan, &sink.views, &redis.prefix, feast),
                    redis,
                    Ownership::new(plan, sink),
                    runtime,
                )),
                Target::Kafka(topics) => Box::new(KafkaSink::start(plan, &sink.views, topics, runtime)),
            }
        }))
    }

    pub fn of(sinks: impl IntoIterator<Item = Box<dyn Sink + Send>>) -> Self {
        Self(sinks.into_iter().map(|sink| (sink, VecDeque::new())).collect())
    }
}

impl Sink for Sinks {
    fn submit(&mut self, request: Arc<Request>) {
        self.0.iter_mut().for_each(|(sink, _)| sink.submit(Arc::clone(&request)));
    }

    fn flush(&mut self) {
        self.0.iter_mut().for_each(|(sink, _)| sink.flush());
    }

    fn receipt(&mut self) -> Option<Receipt> {
        for (sink, receipts) in &mut self.0 {
            if receipts.is_empty() {
                receipts.push_back(sink.receipt()?);
            }
        }
        let receipts = self.0.iter_mut().filter_map(|(_, receipts)| receipts.pop_front());
        receipts.reduce(|all, receipt| Receipt {
            verdict: all.verdict.and(receipt.verdict),
            answered: all.answered.max(receipt.answered),
            ..all
        })
    }
}
