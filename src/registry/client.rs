//! Calls to the schema registry. Its token and certificates are read for each, so new ones need no restart.

use std::collections::HashSet;
use std::error::Error;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use schema_registry_converter::async_impl::schema_registry::{self as api, SrSettings};
use schema_registry_converter::error::SRCError;
use schema_registry_converter::schema_registry_common::{RawError, RegisteredSchema, SchemaType, SuppliedSchema};
use tokio::time::sleep;

use super::Registered;
use crate::config::{self, Authorization, Plan, Secret};
use crate::credentials::{self, Pems, conceal};
use crate::decode::SchemaId;

/// The registry's own code for "schema not found". Any other 404 may be a wrong URL.
const SCHEMA_NOT_FOUND: &[u32] = &[40403];
const SUBJECT_OR_VERSION_NOT_FOUND: &[u32] = &[40401, 40402];
const MOST_REFERENCES: usize = 1_000;
const TIMEOUT: Duration = Duration::from_secs(5);
const REGISTRATION_RETRIES: usize = 6;

#[derive(Clone)]
pub struct Client {
    config: config::Registry,
    latest: Arc<Mutex<Option<Arc<Session>>>>,
}

/// An HTTP client, and what it was made with.
struct Session {
    settings: SrSettings,
    url: String,
    files: (Pems, Option<Secret<String>>),
    secrets: Vec<String>,
}

impl Client {
    pub fn new(plan: &Plan) -> anyhow::Result<Self> {
        let config = plan.registry.clone().context("the config has no [registry]: add one with its `url`")?;
        Ok(Self { config, latest: Arc::default() })
    }

    fn session(&self) -> anyhow::Result<Arc<Session>> {
        let files = self.read_files().context("the registry's credentials")?;
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(session) = latest.as_ref().filter(|session| session.files == files) {
            return Ok(Arc::clone(session));
        }
        // The credentials stay out of the URL, which errors repeat.
        let (url, mut secrets) = (self.config.url.to_string(), Vec::new());
        let mut builder = SrSettings::new_builder(url.clone());
        if let Some(Secret(token)) = &files.1 {
            builder.set_token_authorization(token);
            secrets.push(token.clone());
        }
        if let Some(Authorization::Basic(login)) = &self.config.authorization {
            let username = login.username.as_deref().unwrap_or_default();
            builder.set_basic_authorization(username, login.password());
            let sent = BASE64_STANDARD.encode(format!("{username}:{}", login.password().unwrap_or_default()));
            secrets.extend([sent, login.password().unwrap_or(username).into()]);
        }
        let settings = builder.set_timeout(TIMEOUT).build_with(files.0.http_client()?)?;
        Ok(Arc::clone(latest.insert(Arc::new(Session { settings, url, files, secrets }))))
    }

    fn read_files(&self) -> anyhow::Result<(Pems, Option<Secret<String>>)> {
        let token = match &self.config.authorization {
            Some(Authorization::Bearer(Secret(token))) => Some(credentials::token(token)?),
            Some(Authorization::BearerFile(path)) => Some(credentials::read_token(path)?),
            Some(Authorization::Basic(_)) | None => None,
        };
        Ok((Pems::read(&self.config.tls)?, token))
    }

    /// `None` if the registry says that it has no such schema, or lacks one that it refers to.
    pub async fn by_id(&self, id: &SchemaId) -> anyhow::Result<Option<Registered>> {
        let session = self.session()?;
        let answer = match id {
            SchemaId::Number(number) => api::get_schema_by_id(*number, &session.settings).await,
            other => api::get_schema_by_guid(&other.to_string(), &session.settings).await,
        };
        session.with_references(session.found(answer, SCHEMA_NOT_FOUND)?).await
    }

    pub async fn latest(&self, subject: &str) -> anyhow::Result<Option<Registered>> {
        let session = self.session()?;
        let answer = api::get_schema_by_subject_and_version(&session.settings, subject, None).await;
        session.with_references(session.found(answer, SUBJECT_OR_VERSION_NOT_FOUND)?).await
    }

    /// Returns the error if the registry rejects this client's credentials for `subject`, and not if it is down.
    pub async fn find_rejection(&self, subject: &str) -> Option<anyhow::Error> {
        let session = match self.session() {
            Ok(session) => session,
            Err(error) => return Some(error),
        };
        let error = api::get_schema_by_subject_and_version(&session.settings, subject, None).await.err()?;
        matches!(status(&error), Some(401 | 403)).then(|| session.explain(&error))
    }

    pub async fn text_of(&self, id: u32) -> anyhow::Result<String> {
        let session = self.session()?;
        let answer = api::get_schema_by_id(id, &session.settings).await;
        answer.map(|found| found.schema).map_err(|error| session.explain(&error))
    }

    pub async fn ping(&self) -> anyhow::Result<()> {
        let session = self.session()?;
        api::get_all_subjects(&session.settings).await.map(drop).map_err(|error| session.explain(&error))
    }

    pub async fn register(&self, subject: &str, schema_type: SchemaType, schema: &str) -> anyhow::Result<u32> {
        let (session, schema) = (self.session()?, SuppliedSchema::new(None, schema_type, schema.to_owned()));
        let post = || api::post_schema(&session.settings, subject.to_owned(), schema.clone());
        let mut registered = post().await;
        // A registry may fail one of two registrations that come together.
        for _ in 0..REGISTRATION_RETRIES {
            let may_pass = |error: &SRCError| matches!(status(error), Some(429 | 500..));
            if registered.as_ref().is_err_and(may_pass) {
                sleep(Duration::from_millis(fastrand::u64(200..800))).await;
                registered = post().await;
            }
        }
        registered.map(|registered| registered.id).map_err(|error| session.explain(&error))
    }
}

/// The library has the HTTP status only in its message.
fn status(error: &SRCError) -> Option<u16> {
    error.error.split_once("status ")?.1.get(..3)?.parse().ok()
}

impl Session {
    async fn with_references(&self, root: Option<RegisteredSchema>) -> anyhow::Result<Option<Registered>> {
        let Some(root) = root else { return Ok(None) };
        let (mut open, mut done, mut names) = (vec![(String::new(), root)], Vec::new(), HashSet::new());
        while let Some((name, schema)) = open.pop() {
            // JSON is read without its schema. Past the limit, the types that are lacking make the schema unreadable.
            let needs_more = schema.schema_type != SchemaType::Json && names.len() < MOST_REFERENCES;
            match schema.references.iter().find(|next| needs_more && names.insert(next.name.clone())) {
                Some(next) => {
                    let answer = api::get_referenced_schema(&self.settings, next).await;
                    let Some(referred) = self.found(answer, SUBJECT_OR_VERSION_NOT_FOUND)? else { return Ok(None) };
                    let referred = (next.name.clone(), referred);
                    open.extend([(name, schema), referred]);
                }
                None if open.is_empty() => {
                    let RegisteredSchema { id, schema_type, schema, .. } = schema;
                    return Ok(Some(Registered { id, schema_type, text: schema, references: done }));
                }
                None => done.push((name, schema.schema)),
            }
        }
        Ok(None)
    }

    fn found<T>(&self, result: Result<T, SRCError>, not_found: &[u32]) -> anyhow::Result<Option<T>> {
        let code = |error: &SRCError| Some(error.source()?.downcast_ref::<RawError>()?.error_code);
        match result {
            Err(error) if code(&error).is_some_and(|code| not_found.contains(&code)) && status(&error) == Some(404) => {
                Ok(None)
            }
            other => other.map(Some).map_err(|error| self.explain(&error)),
        }
    }

    fn explain(&self, error: &SRCError) -> anyhow::Error {
        let root = std::iter::successors(error.source(), |cause| (*cause).source()).last();
        let cause = root.map(|cause| format!(" ({cause})")).unwrap_or_default();
        let cause = conceal(&cause, self.secrets.iter().map(String::as_str));
        let path =
            if status(error) == Some(404) { ": Apicurio's ends in /apis/ccompat/v7" } else { " and its credentials" };
        anyhow!("the registry at {}: {}{cause:.300}; check [registry] url{path}", self.url, error.error)
    }
}
