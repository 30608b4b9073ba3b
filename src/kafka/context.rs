//! What every client shares: librdkafka's log as ours, and the way to a token.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rdkafka::client::{ClientContext, OAuthToken};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

const REPEAT_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default)]
pub struct Logging;

impl ClientContext for Logging {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, supply: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        super::token::generate(supply).map_err(|error| {
            tracing::warn!("no token for Kafka: {error:#}");
            format!("{error:#}").into()
        })
    }

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        match (level, facility) {
            // One list of properties serves consumers and producers, and each would remark on the other's.
            (_, "CONFWARN") => {}
            (_, "FAIL") if is_repeat(message) => {}
            (RDKafkaLogLevel::Debug | RDKafkaLogLevel::Info | RDKafkaLogLevel::Notice, _) => {
                tracing::info!(target: "kafka", facility, "{message}")
            }
            _ => tracing::warn!(target: "kafka", facility, "{message}"),
        }
    }

    /// The log has the same errors, without their repeats.
    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(target: "kafka", %error, "{reason}");
    }
}

impl ConsumerContext for Logging {}

/// With no broker to reach, each client reports the same failure many times a second.
fn is_repeat(message: &str) -> bool {
    static SAID: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());
    let gist = message.rsplit_once(" (after ").map_or(message, |(gist, _)| gist);
    let mut said = SAID.lock().unwrap_or_else(PoisonError::into_inner);
    said.retain(|_, when| when.elapsed() < REPEAT_AFTER);
    said.contains_key(gist) || said.insert(gist.into(), Instant::now()).is_some()
}

/// Also remembers why it could not connect. The call that fails for it only says that it timed out.
#[derive(Debug, Default)]
pub struct Witness {
    failure: Mutex<Option<String>>,
    calls: AtomicU64,
}

impl Witness {
    /// How many events it has served.
    pub fn calls(&self) -> u64 {
        self.calls.load(Relaxed)
    }

    pub fn take_failure(&self) -> Option<String> {
        self.failure.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

impl ClientContext for Witness {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, supply: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        self.calls.fetch_add(1, Relaxed);
        Logging.generate_oauth_token(supply)
    }

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.calls.fetch_add(1, Relaxed);
        Logging.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{Authentication, BrokerTransportFailure, Resolve, SSL};
        let mut failure = self.failure.lock().unwrap_or_else(PoisonError::into_inner);
        match error.rdkafka_error_code() {
            Some(Authentication | SSL) => *failure = Some(reason.into()),
            Some(BrokerTransportFailure | Resolve) if failure.is_none() => *failure = Some(reason.into()),
            _ => {}
        }
        self.calls.fetch_add(1, Relaxed);
        Logging.error(error, reason);
    }
}

impl ConsumerContext for Witness {}

/// Gives a context with callbacks of its own the same logging and tokens.
macro_rules! logs_as_usual {
    ($context:ty) => {
        impl rdkafka::client::ClientContext for $context {
            const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

            fn generate_oauth_token(
                &self,
                supply: Option<&str>,
            ) -> Result<rdkafka::client::OAuthToken, Box<dyn std::error::Error>> {
                $crate::kafka::Logging.generate_oauth_token(supply)
            }

            fn log(&self, level: rdkafka::config::RDKafkaLogLevel, facility: &str, message: &str) {
                $crate::kafka::Logging.log(level, facility, message);
            }

            fn error(&self, error: rdkafka::error::KafkaError, reason: &str) {
                $crate::kafka::Logging.error(error, reason);
            }
        }
    };
}
pub(crate) use logs_as_usual;
