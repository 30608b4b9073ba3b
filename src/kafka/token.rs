//! Tokens for SASL OAUTHBEARER: from a file, or from an issuer that a thread keeps asking.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use rdkafka::client::OAuthToken;
use serde_json::Value as Json;

use crate::clock::now;
use crate::config::{Issuer, Secret, TokenSource};
use crate::credentials::{self, Pems};
use crate::time::{Millis, SECOND};

/// What a client is told, so that it asks again soon. The broker goes by the token's own expiry.
const LIFETIME: Millis = 2 * SECOND;
const ANSWER_WITHIN: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_secs(2);
const ASSUMED_LIFETIME_SECONDS: f64 = 300.0;

/// The library hands its callback one text and nothing else, so the text is a place in this list.
static SUPPLIES: Mutex<Vec<Arc<Supply>>> = Mutex::new(Vec::new());

/// Shared by all the clients of a cluster.
pub(super) struct Supply {
    source: TokenSource,
    /// An issuer's latest token, or why there has been none.
    issued: Mutex<Option<Result<Secret<String>, String>>>,
    answered: Condvar,
}

impl Supply {
    /// Its name, for [`generate`], and itself.
    pub fn of(source: &TokenSource) -> (String, Arc<Self>) {
        let mut supplies = SUPPLIES.lock().unwrap_or_else(PoisonError::into_inner);
        let place = supplies.iter().position(|supply| supply.source == *source).unwrap_or_else(|| {
            supplies.push(Arc::new(Self { source: source.clone(), issued: None.into(), answered: Condvar::new() }));
            supplies.len() - 1
        });
        (place.to_string(), Arc::clone(&supplies[place]))
    }

    /// It waits only for an issuer's first answer.
    pub fn token(self: &Arc<Self>) -> anyhow::Result<Secret<String>> {
        let issuer = match &self.source {
            TokenSource::File(path) => return credentials::read_token(path),
            TokenSource::Issuer(issuer) => issuer.clone(),
        };
        let mut issued = self.issued.lock().unwrap_or_else(PoisonError::into_inner);
        if issued.is_none() {
            let (supply, runtime) =
                (Arc::clone(self), tokio::runtime::Builder::new_current_thread().enable_all().build()?);
            std::thread::Builder::new().name("token".into()).spawn(move || runtime.block_on(supply.renew(&issuer)))?;
            *issued = Some(Err("the token's issuer has not answered yet".into()));
            issued = self.answered.wait(issued).unwrap_or_else(PoisonError::into_inner);
        }
        issued.clone().context("no token")?.map_err(|cause| anyhow!(cause))
    }

    async fn renew(&self, issuer: &Issuer) {
        loop {
            let answer = ask(issuer).await.with_context(|| format!("no token from {}", issuer.url));
            let pause = answer.as_ref().map_or(RETRY_AFTER, |(_, lifetime)| *lifetime / 2);
            let answer = answer.map(|(token, _)| token).map_err(|error| format!("{error:#}"));
            {
                let mut issued = self.issued.lock().unwrap_or_else(PoisonError::into_inner);
                match (answer, &*issued) {
                    (Err(cause), Some(Ok(_))) => tracing::warn!("{cause}; the last one stays in use"),
                    (answer, _) => *issued = Some(answer),
                }
            }
            self.answered.notify_all();
            tokio::time::sleep(pause).await;
        }
    }
}

/// A token, and how long it lasts.
async fn ask(issuer: &Issuer) -> anyhow::Result<(Secret<String>, Duration)> {
    let form = url::form_urlencoded::Serializer::new(String::new())
        .append_pair("grant_type", "client_credentials")
        .extend_pairs(issuer.scope.iter().map(|scope| ("scope", scope)))
        .finish();
    let client = Pems::read(&issuer.tls)?.http_client()?.timeout(ANSWER_WITHIN).build()?;
    let request = (client.post(issuer.url.with_credentials().clone()))
        .basic_auth(issuer.login.username.as_deref().unwrap_or_default(), issuer.login.password())
        .header("content-type", "application/x-www-form-urlencoded");
    let reply = request.body(form).send().await.map_err(reqwest::Error::without_url)?;
    let status = reply.status();
    ensure!(status.is_success(), "it says {status}; check the client's id, secret and scope");
    let reply: Json = reply.json().await.ok().context("its answer is not JSON")?;
    let token = credentials::token(reply["access_token"].as_str().context("its answer has no `access_token`")?)?;
    let lifetime = &reply["expires_in"];
    let seconds = lifetime.as_f64().or_else(|| lifetime.as_str()?.parse::<u32>().ok().map(f64::from));
    Ok((token, Duration::from_secs_f64(seconds.unwrap_or(ASSUMED_LIFETIME_SECONDS).clamp(2.0, 7_200.0))))
}

/// Answers a client that asks for the token of the [`Supply`] with this name.
pub(super) fn generate(name: Option<&str>) -> anyhow::Result<OAuthToken> {
    let place = name.and_then(|name| name.parse::<usize>().ok());
    let supply = place.and_then(|place| SUPPLIES.lock().unwrap_or_else(PoisonError::into_inner).get(place).cloned());
    let Secret(token) = supply.context("an unsecured token cannot be renewed: use `token_file`")?.token()?;
    let lifetime_ms = now().wall + LIFETIME;
    Ok(OAuthToken { token, principal_name: "freshet".into(), lifetime_ms })
}
