//! The pipeline's topics: making ours, and checking that they and the sources are as the guarantees need.

use std::time::{Duration, Instant};

use anyhow::anyhow;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use super::offsets::REQUEST_TIMEOUT;
use super::rewind::{had_journal, rewind_ingest};
use super::{Admin, Inspector};
use crate::config::{Plan, Side, suggestion};
use crate::time::{DAY, HOUR, Millis, format_duration};

const LARGEST_JOURNAL_RECORD: i64 = 1 << 20;
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// Sorted by the caller's next move.
#[derive(Debug, thiserror::Error)]
pub enum TopicError {
    /// Try again.
    #[error("no answer from Kafka ({0}): check `brokers` and the security settings in `properties`")]
    Unreachable(String),
    /// Try again: the group has members, or had until a moment ago.
    #[error("the journal `{0}` was deleted: stop every worker, then start them, and they read the sources again")]
    JournalLost(String),
    /// A person must act.
    #[error(transparent)]
    Refused(#[from] anyhow::Error),
}

impl From<KafkaError> for TopicError {
    fn from(error: KafkaError) -> Self {
        match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::GroupAuthorizationFailed) => {
                anyhow!("Kafka denies access to the pipeline's group: grant what `freshet check --acls` prints").into()
            }
            _ => Self::Unreachable(error.to_string()),
        }
    }
}

/// What a look at one topic found.
#[derive(Debug)]
pub enum Finding {
    Right {
        topic: String,
        partitions: usize,
    },
    /// It is ours to create.
    Missing {
        topic: String,
    },
    Risky {
        topic: String,
        advice: String,
    },
}

/// One of our topics, as it should be made.
struct Wanted<'a> {
    name: &'a str,
    partitions: u32,
    settings: Vec<(&'static str, String)>,
}

struct StatusCheck {
    finding: Finding,
    /// That creates the topic, when a person must.
    command: Option<String>,
}

pub(super) fn is_missing(error: RDKafkaErrorCode) -> bool {
    matches!(error, RDKafkaErrorCode::UnknownTopicOrPartition | RDKafkaErrorCode::UnknownTopic)
}

impl Admin {
    /// How many partitions the topic has and how many replicas the first, if it is there; and how many brokers.
    fn look_at(&self, topic: &str) -> Result<(Option<(usize, usize)>, usize), TopicError> {
        let metadata = self.metadata(Some(topic))?;
        let (found, brokers) = (metadata.topics().first(), metadata.brokers().len());
        match found.and_then(|found| found.error()).map(RDKafkaErrorCode::from) {
            Some(error) if is_missing(error) => Ok((None, brokers)),
            Some(RDKafkaErrorCode::TopicAuthorizationFailed) => {
                Err(anyhow!("Kafka denies access to the topic `{topic}`: grant what `freshet check --acls` prints")
                    .into())
            }
            Some(error) => Err(KafkaError::MetadataFetch(error).into()),
            None => {
                let partitions = found.map_or(&[][..], |found| found.partitions());
                Ok((partitions.first().map(|first| (partitions.len(), first.replicas().len())), brokers))
            }
        }
    }

    /// Returns `None` if the topic does not exist.
    pub fn count_partitions(&self, topic: &str) -> Result<Option<usize>, TopicError> {
        Ok(self.look_at(topic)?.0.map(|(partitions, _)| partitions))
    }

    /// Does nothing if the topic exists. Only `forget` needs it to.
    pub(super) fn create_erasures_topic(&self, plan: &Plan) -> Result<(), TopicError> {
        let (spec, (found, brokers)) = (erasures(plan), self.look_at(&plan.names.erasures)?);
        if found.is_none() && !plan.kafka.create_topics {
            let command = spec.command(plan, brokers);
            return Err(
                anyhow!("`create_topics` is false, and `{}` is missing. Create it:\n{command}", spec.name).into()
            );
        } else if found.is_none() {
            self.create_wanted(&spec, brokers)?;
            self.await_topic(spec.name)?;
        }
        Ok(())
    }

    /// On the source cluster.
    pub fn check_sources(&self, plan: &Plan) -> Result<Vec<Finding>, TopicError> {
        let check = |topic: &str| match self.look_at(topic)?.0 {
            Some((partitions, _)) => Ok(Finding::Right { topic: topic.to_owned(), partitions }),
            None => {
                let all = self.metadata(None)?;
                let others = all
                    .topics()
                    .iter()
                    .map(|other| other.name())
                    .filter(|name| !name.starts_with("__") && plan.source_of(name).is_none());
                let others: Vec<_> = others.collect();
                let hint = if others.is_empty() {
                    "`freshet generate` makes it and sends test traffic".into()
                } else {
                    suggestion(topic, others)
                };
                Err(anyhow!("the source topic `{topic}` does not exist: create it, or correct its name; {hint}").into())
            }
        };
        let mut findings = plan.source_topics().map(check).collect::<Result<Vec<_>, TopicError>>()?;
        if plan.has_topic_patterns() {
            findings.extend(self.check_patterns(plan)?);
        }
        Ok(findings)
    }

    /// A pattern may wait for its first topic, unless the pipeline would have none at all.
    fn check_patterns(&self, plan: &Plan) -> Result<Vec<Finding>, TopicError> {
        let all = self.metadata(None)?;
        let read: Vec<_> = all.topics().iter().filter(|topic| plan.source_of(topic.name()).is_some()).collect();
        let mut findings = Vec::new();
        for pattern in plan.sources.iter().flat_map(|source| &source.patterns) {
            if read.is_empty() {
                return Err(anyhow!("no topic matches `{pattern}`: create one, or correct `topics`").into());
            } else if !read.iter().any(|topic| pattern.is_match(topic.name())) {
                findings.push(Finding::Risky { topic: pattern.to_string(), advice: "no topic matches it yet".into() });
            }
        }
        let matched = read.iter().filter(|topic| plan.source_topics().all(|named| named != topic.name()));
        let right =
            matched.map(|topic| Finding::Right { topic: topic.name().into(), partitions: topic.partitions().len() });
        Ok(right.chain(findings).collect())
    }

    /// Checks our own topics and the sinks', on our own cluster.
    pub fn check_ours(&self, plan: &Plan) -> Result<Vec<Finding>, TopicError> {
        let journal = &plan.names.journal;
        if self.look_at(journal)?.0.is_none() && had_journal(&Inspector::new(plan)?, plan)? {
            return Err(TopicError::JournalLost(journal.clone()));
        }
        self.review_ours(plan, false)
    }

    /// Also makes those that are missing. Whoever writes to the journal calls this first.
    pub fn make_ours(&self, plan: &Plan) -> Result<Vec<Finding>, TopicError> {
        // First, so that a crash in between leaves the loss to be found again.
        if self.look_at(&plan.names.journal)?.0.is_none() || self.is_unwritten(&plan.names.journal)? {
            rewind_ingest(plan)?;
        }
        self.review_ours(plan, true)
    }

    fn is_unwritten(&self, topic: &str) -> Result<bool, TopicError> {
        Ok(self.inspector.held([topic])?.values().all(|run| run.end == 0))
    }

    fn review_ours(&self, plan: &Plan, may_create: bool) -> Result<Vec<Finding>, TopicError> {
        let (status, mut commands) = (self.check_status(plan, may_create)?, Vec::new());
        let mut findings = Vec::new();
        let of_sinks: Vec<_> = plan.feature_topics().collect();
        for wanted in
            [journal(plan), dead_letters(plan)].into_iter().chain(of_sinks.iter().map(|name| features(plan, name)))
        {
            let (topic, (mut found, brokers)) = (wanted.name.to_owned(), self.look_at(wanted.name)?);
            if found.is_none() && may_create && plan.kafka.create_topics {
                let Some(theirs) = self.create_wanted(&wanted, brokers)? else { continue };
                found = Some(theirs);
            }
            match found {
                None if !plan.kafka.create_topics => commands.push(wanted.command(plan, brokers)),
                None => findings.push(Finding::Missing { topic }),
                Some((partitions, replicas)) => {
                    if topic == plan.names.journal {
                        findings.extend(self.check_journal(plan, partitions, replicas, brokers)?);
                    }
                    if of_sinks.contains(&topic) {
                        self.check_features(plan, &wanted, partitions)?;
                    }
                    findings.push(Finding::Right { topic, partitions });
                }
            }
        }
        if !commands.is_empty() {
            commands.extend(status.command);
            if let Ok((None, brokers)) = self.look_at(&plan.names.erasures) {
                commands.push(erasures(plan).command(plan, brokers));
            }
            return Err(anyhow!(
                "`create_topics` is false, and topics are missing. Create them:\n{}",
                commands.join("\n")
            )
            .into());
        }
        findings.push(status.finding);
        Ok(findings)
    }

    /// Only the monitor needs this topic, so nothing that is wrong with it stops a worker.
    fn check_status(&self, plan: &Plan, may_create: bool) -> Result<StatusCheck, TopicError> {
        let (wanted, topic, mut command) = (status(plan), plan.names.status.clone(), None);
        let found = self.look_at(wanted.name).and_then(|(mut found, brokers)| {
            if found.is_none() && !plan.kafka.create_topics {
                let command = command.insert(wanted.command(plan, brokers));
                return Err(anyhow!("it is missing. Create it:\n{command}").into());
            } else if found.is_none() && may_create {
                found = self.create_wanted(&wanted, brokers)?.or(Some((wanted.partitions as usize, 0)));
            }
            match found.map(|(partitions, _)| partitions) {
                Some(partitions) if partitions < wanted.partitions as usize => {
                    Err(anyhow!("it has too few partitions: give it {}", wanted.partitions).into())
                }
                partitions => Ok(partitions),
            }
        });
        let finding = match found {
            Ok(Some(partitions)) => Finding::Right { topic, partitions },
            Ok(None) => Finding::Missing { topic },
            Err(TopicError::Refused(error)) => {
                Finding::Risky { topic, advice: format!("autoscaling needs it, but {error}") }
            }
            Err(unreachable) => return Err(unreachable),
        };
        Ok(StatusCheck { finding, command })
    }

    fn check_journal(
        &self,
        plan: &Plan,
        partitions: usize,
        replicas: usize,
        brokers: usize,
    ) -> Result<Option<Finding>, TopicError> {
        let (topic, shards) = (&plan.names.journal, plan.shards);
        if partitions < shards as usize {
            return Err(anyhow!(
                "`shards` is {shards}, but the journal `{topic}` has only {partitions} partitions, and keys cannot move \
                 between shards: set `shards` as at the first start, or start a second pipeline under a new `name`"
            )
            .into());
        }
        let actual = self.describe(topic)?;
        let text = |key: &str| actual.get(key).map_or("", String::as_str);
        let number = |key: &str| text(key).parse::<i64>().unwrap_or(-1);
        let too_short = format!("windows, dedup horizon and outage need {}", format_duration(retention(plan)));
        let rules = [
            (
                "message.timestamp.type",
                text("message.timestamp.type") == "LogAppendTime",
                "claims and timers go by the broker's time",
            ),
            ("cleanup.policy", text("cleanup.policy") == "delete", "compaction would drop events"),
            ("retention.bytes", number("retention.bytes") < 0, "a size limit would drop events that still count"),
            ("retention.ms", !(0..plan.retention()).contains(&number("retention.ms")), &too_short),
            (
                "max.message.bytes",
                !(0..LARGEST_JOURNAL_RECORD).contains(&number("max.message.bytes")),
                "a block may take 1 MiB",
            ),
        ];
        if let Some((key, _, reason)) = rules.into_iter().find(|(_, holds, _)| !holds) {
            return Err(journal(plan).refusal(plan, "the journal", (key, text(key)), reason));
        }
        let advice = "one broker's loss can lose its records: give it 3 replicas and min.insync.replicas=2".to_owned();
        Ok((brokers > 1 && (replicas < 2 || number("min.insync.replicas") < 2))
            .then(|| Finding::Risky { topic: topic.clone(), advice }))
    }

    fn check_features(&self, plan: &Plan, wanted: &Wanted<'_>, partitions: usize) -> Result<(), TopicError> {
        let (topic, shards) = (wanted.name, plan.shards);
        if partitions < shards as usize {
            return Err(anyhow!(
                "the topic `{topic}` has {partitions} partitions, and needs one for each shard. Mend it:\n  \
                 kafka-topics.sh --bootstrap-server {} --alter --topic {topic} --partitions {shards}",
                own_brokers(plan)
            )
            .into());
        }
        let actual = self.describe(topic)?;
        let text = |key: &str| actual.get(key).map_or("", String::as_str);
        let (key, reason) = if text("cleanup.policy") != "compact" {
            ("cleanup.policy", "a row that does not change must stay")
        } else if text("max.message.bytes").parse().is_ok_and(|limit: i64| limit < LARGEST_JOURNAL_RECORD) {
            ("max.message.bytes", "a row may take 1 MiB")
        } else {
            return Ok(());
        };
        Err(wanted.refusal(plan, "the topic", (key, text(key)), reason))
    }

    /// Makes a topic with the broker's defaults, unless it is there.
    pub fn create(&self, name: &str, partitions: u32) -> Result<(), TopicError> {
        match self.look_at(name)? {
            (None, brokers) => {
                self.create_wanted(&Wanted { name, partitions, settings: Vec::new() }, brokers).map(drop)
            }
            _ => Ok(()),
        }
    }

    /// If another client was first, returns the partitions and replicas of what it made, which must be checked.
    fn create_wanted(&self, wanted: &Wanted<'_>, brokers: usize) -> Result<Option<(usize, usize)>, TopicError> {
        let (replicas, in_sync) = replication(brokers);
        let (name, settings) = (wanted.name, wanted.settings.iter().map(|(key, value)| (*key, value.as_str())));
        let settings: Vec<_> = settings.chain([("min.insync.replicas", in_sync)]).collect();
        match self.create_topic(name, (wanted.partitions as i32, replicas as i16), &settings)? {
            RDKafkaErrorCode::NoError => {
                tracing::info!(topic = name, partitions = wanted.partitions, replicas, "created a topic");
                Ok(None)
            }
            RDKafkaErrorCode::TopicAlreadyExists | RDKafkaErrorCode::RequestTimedOut => {
                self.await_topic(name).map(Some)
            }
            code => Err(anyhow!(
                "cannot create the topic `{name}` ({code}): set `create_topics = false` to see the command that does"
            )
            .into()),
        }
    }

    /// A new topic takes a moment to reach every broker's metadata.
    fn await_topic(&self, name: &str) -> Result<(usize, usize), TopicError> {
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        while Instant::now() < deadline {
            if let Ok((Some(found), _)) = self.look_at(name) {
                return Ok(found);
            }
            std::thread::sleep(LOOK_EVERY);
        }
        Err(TopicError::Unreachable(format!("the new topic `{name}` has not appeared")))
    }
}

fn own_brokers(plan: &Plan) -> &str {
    &plan.kafka.cluster(Side::Own).brokers
}

fn replication(brokers: usize) -> (usize, &'static str) {
    (brokers.clamp(1, 3), if brokers > 1 { "2" } else { "1" })
}

/// In whole hours.
fn retention(plan: &Plan) -> Millis {
    (plan.retention() + HOUR - 1) / HOUR * HOUR
}

fn journal(plan: &Plan) -> Wanted<'_> {
    let settings = vec![
        ("message.timestamp.type", "LogAppendTime".into()),
        ("cleanup.policy", "delete".into()),
        ("retention.bytes", "-1".into()),
        ("retention.ms", retention(plan).to_string()),
        // Retention deletes whole segments, and a replay fetches all that is left.
        ("segment.ms", (retention(plan) / 20).max(HOUR).to_string()),
        ("max.message.bytes", (16 * LARGEST_JOURNAL_RECORD).to_string()),
        ("unclean.leader.election.enable", "false".into()),
    ];
    Wanted { name: &plan.names.journal, partitions: plan.shards, settings }
}

fn dead_letters(plan: &Plan) -> Wanted<'_> {
    let settings = vec![
        ("cleanup.policy", "delete".into()),
        ("retention.ms", (14 * DAY).to_string()),
        ("max.message.bytes", (32 << 20).to_string()),
    ];
    Wanted { name: &plan.names.dead_letters, partitions: plan.shards.min(4), settings }
}

fn status(plan: &Plan) -> Wanted<'_> {
    let settings = vec![
        ("message.timestamp.type", "LogAppendTime".into()),
        ("cleanup.policy", "delete".into()),
        ("retention.ms", (6 * HOUR).to_string()),
        ("segment.ms", HOUR.to_string()),
    ];
    Wanted { name: &plan.names.status, partitions: super::status::PARTITIONS, settings }
}

fn erasures(plan: &Plan) -> Wanted<'_> {
    let settings =
        vec![("cleanup.policy", "compact".into()), ("max.message.bytes", (2 * LARGEST_JOURNAL_RECORD).to_string())];
    Wanted { name: &plan.names.erasures, partitions: 1, settings }
}

fn features<'a>(plan: &Plan, name: &'a str) -> Wanted<'a> {
    let settings = vec![
        ("cleanup.policy", "compact".into()),
        // The open segment is never compacted, and a new owner reads all that is there.
        ("segment.bytes", (64 << 20).to_string()),
        ("segment.ms", HOUR.to_string()),
        ("max.message.bytes", (2 * LARGEST_JOURNAL_RECORD).to_string()),
    ];
    Wanted { name, partitions: plan.shards, settings }
}

impl Wanted<'_> {
    fn refusal(&self, plan: &Plan, what: &str, (key, actual): (&str, &str), reason: &str) -> TopicError {
        let right = self.settings.iter().find(|(own, _)| *own == key).map_or("", |(_, value)| value);
        let (topic, brokers) = (self.name, own_brokers(plan));
        TopicError::Refused(anyhow!(
            "{what} `{topic}` has {key}={actual}, but {reason}. Mend it:\n  \
             kafka-configs.sh --bootstrap-server {brokers} --alter --topic {topic} --add-config {key}={right}"
        ))
    }

    fn command(&self, plan: &Plan, brokers: usize) -> String {
        let (replicas, in_sync) = replication(brokers);
        let settings: String = self.settings.iter().map(|(key, value)| format!(" --config {key}={value}")).collect();
        format!(
            "  kafka-topics.sh --bootstrap-server {} --create --topic {} --partitions {} --replication-factor {replicas} \
             --config min.insync.replicas={in_sync}{settings}",
            own_brokers(plan),
            self.name,
            self.partitions
        )
    }
}
