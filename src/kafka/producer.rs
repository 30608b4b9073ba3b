//! Writes the journal and the dead letters, and gives up on neither.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::bail;
use rdkafka::Message;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{DeliveryResult, Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _, ProducerContext};

use super::context::logs_as_usual;
use super::topics::is_missing;
use super::{Role, TopicError, settings};
use crate::clock::now;
use crate::config::{Names, Plan, Side};
use crate::port::{Delivery, Outgoing, OwnedRecord, Producer, Ticket};
use crate::time::Millis;

const GREETING: Duration = Duration::from_millis(250);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// What is kept of a dead letter that its topic will not take whole.
const EXCERPT: usize = 4 << 10;
/// Room for a topic's name.
const SHORTEST_EXCERPT: usize = 256;
const TRUNCATED: &[u8] = b"freshet.truncated";

/// Where a record's append time comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stamps {
    Broker,
    /// The embedded broker shares our clock, and reports no real time.
    Local,
}

pub struct JournalProducer {
    producer: BaseProducer<Reports>,
    reports: Receiver<Report>,
    names: Names,
    stamps: Stamps,
    retries: VecDeque<Box<Parcel>>,
    retry_at: Instant,
    letters: Letters,
}

/// A broker refuses a whole batch as too large. So its dead letters are sent again one at a time, and only one that is
/// refused alone is cut short.
#[derive(Default)]
struct Letters {
    in_flight: usize,
    suspects: VecDeque<Box<Parcel>>,
    /// Whether the one in flight is a suspect.
    is_trying: bool,
    /// Others wait meanwhile.
    held: VecDeque<Box<Parcel>>,
}

struct Parcel {
    record: Arc<Outgoing>,
    ticket: Ticket,
}

impl Parcel {
    fn is_letter(&self) -> bool {
        matches!(*self.record, Outgoing::DeadLetter(_))
    }
}

/// With the append time, if it was delivered.
type Report = (Box<Parcel>, Result<Option<Millis>, KafkaError>);

struct Reports(Sender<Report>);

logs_as_usual!(Reports);

impl ProducerContext for Reports {
    type DeliveryOpaque = Box<Parcel>;

    fn delivery(&self, result: &DeliveryResult<'_>, parcel: Box<Parcel>) {
        let appended =
            result.as_ref().map(|message| message.timestamp().to_millis()).map_err(|(error, _)| error.clone());
        let _ = self.0.send((parcel, appended));
    }
}

impl JournalProducer {
    pub fn new(plan: &Plan, stamps: Stamps) -> anyhow::Result<Self> {
        let (sender, reports) = mpsc::channel();
        let producer: BaseProducer<_> = super::client(&settings(plan, Role::Producer(Side::Own)), Reports(sender))?;
        // The library asks for its producer id after half a second, or when a broker that it keeps sends metadata. The
        // first answer is from a bootstrap address, which it drops.
        let _ =
            (0..2).try_for_each(|_| producer.client().fetch_metadata(Some(&plan.names.journal), GREETING).map(drop));
        Ok(Self {
            producer,
            reports,
            names: plan.names.clone(),
            stamps,
            retries: VecDeque::new(),
            retry_at: Instant::now(),
            letters: Letters::default(),
        })
    }

    fn submit(&mut self, parcel: Box<Parcel>) {
        if parcel.is_letter() && (self.letters.is_trying || !self.letters.suspects.is_empty()) {
            self.letters.held.push_back(parcel);
        } else {
            self.produce(parcel);
        }
    }

    fn send_next_letters(&mut self) {
        while self.letters.in_flight == 0 && (self.letters.is_trying || !self.letters.suspects.is_empty()) {
            let suspect = self.letters.suspects.pop_front();
            self.letters.is_trying = suspect.is_some();
            match suspect {
                Some(suspect) => self.produce(suspect),
                None => std::mem::take(&mut self.letters.held).into_iter().for_each(|parcel| self.submit(parcel)),
            }
        }
    }

    fn produce(&mut self, parcel: Box<Parcel>) {
        // The library copies the bytes. The parcel keeps them too, in case they must be sent again.
        let record = Arc::clone(&parcel.record);
        let outgoing = match &*record {
            Outgoing::Journal { shard, bytes } => {
                BaseRecord::<[u8], [u8], _>::with_opaque_to(&self.names.journal, parcel)
                    .partition(*shard as i32)
                    .payload(bytes)
            }
            Outgoing::DeadLetter(letter) => {
                let headers = letter.headers.iter().fold(OwnedHeaders::new(), |headers, (name, value)| {
                    headers.insert(Header { key: &String::from_utf8_lossy(name), value: value.as_ref() })
                });
                let addressed = BaseRecord::with_opaque_to(&self.names.dead_letters, parcel).headers(headers);
                BaseRecord { key: letter.key.as_deref(), payload: letter.value.as_deref(), ..addressed }
            }
        };
        if let Err((error, refused)) = self.producer.send(outgoing) {
            let parcel = refused.delivery_opaque;
            return self.retry(parcel, &error);
        }
        self.letters.in_flight += usize::from(matches!(*record, Outgoing::DeadLetter(_)));
    }

    fn retry(&mut self, mut parcel: Box<Parcel>, error: &KafkaError) {
        let is_too_large = matches!(
            error.rdkafka_error_code(),
            Some(RDKafkaErrorCode::MessageSizeTooLarge | RDKafkaErrorCode::MessageBatchTooLarge)
        );
        let topic = match &*parcel.record {
            Outgoing::DeadLetter(_) if is_too_large && !self.letters.is_trying => {
                return self.letters.suspects.push_back(parcel);
            }
            Outgoing::DeadLetter(letter) if is_too_large && excerpt(letter).bytes() < letter.bytes() => {
                parcel.record = Outgoing::DeadLetter(excerpt(letter)).into();
                return self.letters.suspects.push_front(parcel);
            }
            Outgoing::DeadLetter(_) => &self.names.dead_letters,
            Outgoing::Journal { .. } => &self.names.journal,
        };
        if self.retries.is_empty() {
            tracing::warn!(topic, %error, "a record was refused, and will be sent again");
            // A topic never has fewer partitions than before, unless it is gone.
            let is_gone = |code| is_missing(code) || code == RDKafkaErrorCode::UnknownPartition;
            if *topic == self.names.journal && error.rdkafka_error_code().is_some_and(is_gone) {
                tracing::error!("{}", TopicError::JournalLost(topic.clone()));
            }
            self.retry_at = Instant::now() + RETRY_AFTER;
        }
        self.retries.push_back(parcel);
    }
}

/// Its headers still say where the whole record is.
fn excerpt(letter: &OwnedRecord) -> OwnedRecord {
    let most = (letter.bytes() / 4).clamp(SHORTEST_EXCERPT, EXCERPT);
    let start = |bytes: &Option<Vec<u8>>| bytes.as_ref().map(|bytes| bytes[..bytes.len().min(most)].to_vec());
    let ours = letter.headers.iter().filter(|(name, _)| name.starts_with(b"freshet.") && name != TRUNCATED);
    let headers = ours.rev().take(8).map(|(name, value)| (name[..name.len().min(64)].to_vec(), start(value)));
    let mut headers: Vec<_> = headers.collect();
    headers.reverse();
    headers.push((TRUNCATED.into(), Some(b"true".into())));
    OwnedRecord { key: start(&letter.key), value: start(&letter.value), headers, ..OwnedRecord::default() }
}

impl Producer for JournalProducer {
    fn send(&mut self, record: Outgoing, ticket: Ticket) {
        self.submit(Box::new(Parcel { record: record.into(), ticket }));
    }

    fn delivered(&mut self) -> anyhow::Result<Option<Delivery>> {
        if !self.retries.is_empty() && Instant::now() >= self.retry_at {
            if let Some((code, reason)) = self.producer.client().fatal_error() {
                bail!("Kafka has shut this producer out: {code} {reason}");
            }
            std::mem::take(&mut self.retries).into_iter().for_each(|parcel| self.submit(parcel));
        }
        loop {
            self.send_next_letters();
            let report = self.reports.try_recv().ok().or_else(|| {
                // A poll serves one event, which may be a log line. The count is of records and events alike.
                (0..self.producer.in_flight_count().min(3)).find_map(|_| {
                    self.producer.poll(Duration::ZERO);
                    self.reports.try_recv().ok()
                })
            });
            self.letters.in_flight -= usize::from(report.as_ref().is_some_and(|(parcel, _)| parcel.is_letter()));
            match report {
                None => return Ok(None),
                Some((parcel, Err(error))) => self.retry(parcel, &error),
                Some((parcel, Ok(appended))) => {
                    let appended = match (&*parcel.record, self.stamps) {
                        (Outgoing::DeadLetter(_), _) => None,
                        (Outgoing::Journal { .. }, Stamps::Broker) => appended,
                        (Outgoing::Journal { .. }, Stamps::Local) => Some(now().wall),
                    };
                    return Ok(Some(Delivery { ticket: parcel.ticket, appended }));
                }
            }
        }
    }
}
