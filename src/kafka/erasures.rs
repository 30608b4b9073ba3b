//! The erasures topic, which outlives every journal. These calls block.
//!
//! A journal keeps a request to forget only for its own retention. Source topics and archives can reach further back,
//! and a replacement pipeline reads them again.

use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use anyhow::Context;
use rdkafka::error::KafkaError;
use rdkafka::message::DeliveryResult;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer, ProducerContext};
use regex_lite::Regex;

use super::context::logs_as_usual;
use super::{Admin, Role, Scan, TopicError, looking, settings};
use crate::config::definitions::compute_digest;
use crate::config::{Erasure, Plan, Side};
use crate::port::Record;
use crate::time::Millis;

const DELIVERY_TIMEOUT: Duration = Duration::from_secs(30);

/// Returns the erasures that apply to `plan`: those of its own pipeline, and those that pipelines with a common source
/// topic requested before `created_at`. Later requests of other pipelines, such as staging's, do not apply.
pub fn read_erasures(admin: &Admin, plan: &Plan, created_at: Millis) -> Result<Vec<Erasure>, TopicError> {
    let topic = &plan.names.erasures;
    if admin.count_partitions(topic)?.is_none() {
        return Ok(Vec::new());
    }
    let (mut erasures, mut parse_error) = (Vec::new(), None);
    let scan = Scan::new(&looking(plan, Side::Own), admin.inspector.held([topic])?)?;
    let result = scan.finish(|partition, records| {
        for record in records {
            match record.value().map(serde_json::from_slice::<Erasure>) {
                Some(Ok(erasure)) => erasures.push(erasure),
                Some(Err(error)) => parse_error = Some(format!("offset {} of {partition}: {error}", record.offset())),
                None => {}
            }
        }
        Ok(())
    });
    result.map_err(|error| TopicError::Unreachable(format!("{error:#}")))?;
    parse_error.iter().for_each(|error| tracing::error!("ignoring a record that is not an erasure, at {error}"));
    erasures.retain(|erasure| {
        erasure.journal == plan.names.journal
            || (erasure.until <= created_at && has_common_topic(plan, &erasure.topics))
    });
    Ok(erasures)
}

fn has_common_topic(plan: &Plan, subscriptions: &[String]) -> bool {
    let is_match = |pattern: &str, topic: &str| {
        pattern == topic || (pattern.starts_with('^') && Regex::new(pattern).is_ok_and(|regex| regex.is_match(topic)))
    };
    let former = plan.stored.manifest.iter().flat_map(|manifest| manifest.topics.iter().cloned());
    let mut own = plan.sources.iter().flat_map(|source| source.list_subscriptions()).chain(former);
    own.any(|own| subscriptions.iter().any(|other| is_match(&own, other) || is_match(other, &own)))
}

struct DeliveryErrors(Sender<KafkaError>);

logs_as_usual!(DeliveryErrors);

impl ProducerContext for DeliveryErrors {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        result.as_ref().err().into_iter().for_each(|(error, _)| drop(self.0.send(error.clone())));
    }
}

/// Creates the topic if it is missing.
pub fn append_erasures(admin: &Admin, plan: &Plan, erasures: &[Erasure]) -> anyhow::Result<()> {
    let topic = &plan.names.erasures;
    admin.create_erasures_topic(plan)?;
    let (sender, errors) = mpsc::channel();
    let producer: BaseProducer<_> = super::client(&settings(plan, Role::Producer(Side::Own)), DeliveryErrors(sender))?;
    let append_all = || {
        for erasure in erasures {
            // The topic is compacted, so each request has its own key.
            let (key, value) = (compute_digest(erasure), serde_json::to_vec(erasure)?);
            producer.send(BaseRecord::to(topic).key(&key).payload(&value)).map_err(|(error, _)| error)?;
            producer.flush(DELIVERY_TIMEOUT)?;
        }
        errors.try_recv().ok().map_or(anyhow::Ok(()), |error| Err(error.into()))
    };
    append_all().with_context(|| format!("cannot write to `{topic}`: grant what `freshet check --acls` prints"))
}
