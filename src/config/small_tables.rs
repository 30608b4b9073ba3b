//! `[registry]`, `[journal]` and `[names]`.

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::problem::{Checked, Problem, parsed, require};
use super::values::{Text, duration, endpoint, kafka_name};
use super::{Authorization, Journal, Login, Names, Registry, Secret, Tls};
use crate::time::DAY;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RegistryTable {
    url: Text,
    username: Option<Text>,
    password: Option<Text>,
    token: Option<Text>,
    token_file: Option<Text>,
    ca_file: Option<Text>,
    certificate_file: Option<Text>,
    key_file: Option<Text>,
}

impl RegistryTable {
    pub fn check(&self, folder: &Path) -> Checked<Registry> {
        let url = endpoint(&self.url, &["http", "https"], "http://localhost:8081")?;
        let login = Login::of(&self.username, &self.password).or(url.login());
        let mut ways = [
            (login != Login::default()).then_some(Authorization::Basic(login)),
            self.token.as_ref().map(|token| Authorization::Bearer(Secret(token.to_string()))),
            self.token_file.as_ref().map(|file| Authorization::BearerFile(folder.join(file.get_ref()))),
        ]
        .into_iter()
        .flatten();
        let authorization = ways.next();
        require(ways.next().is_none(), &self.url, || {
            "the registry takes one of a user, `token` and `token_file`: remove the others".into()
        })?;
        let tls = Tls::of([&self.ca_file, &self.certificate_file, &self.key_file], std::slice::from_ref(&url), folder)?;
        Ok(Registry { url, authorization, tls })
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct JournalTable {
    outage: Option<Text>,
    linger: Option<Text>,
}

impl JournalTable {
    pub fn check(&self) -> Checked<Journal> {
        let journal = Journal { outage: duration(&self.outage, DAY)?, linger: duration(&self.linger, 10)? };
        if let Some(linger) = &self.linger {
            require(journal.linger <= 1_000, linger, || "`linger` delays every row: make it 1s or less".into())?;
        }
        Ok(journal)
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NamesTable {
    ingest_group: Option<Text>,
    compute_group: Option<Text>,
    journal: Option<Text>,
    dead_letters: Option<Text>,
    status: Option<Text>,
    erasures: Option<Text>,
}

impl NamesTable {
    pub fn check(&self, pipeline: &str) -> Checked<Names> {
        let parse_name = |given: &Option<Text>, default: String| {
            given.as_ref().map_or(Ok(default), |given| parsed(given, kafka_name))
        };
        let name = |given: &Option<Text>, suffix: &str| parse_name(given, format!("{pipeline}.{suffix}"));
        let names = Names {
            ingest_group: name(&self.ingest_group, "ingest")?,
            compute_group: name(&self.compute_group, "compute")?,
            journal: name(&self.journal, "journal")?,
            dead_letters: name(&self.dead_letters, "dead-letters")?,
            status: name(&self.status, "status")?,
            erasures: parse_name(&self.erasures, "freshet.erasures".into())?,
        };
        let topics =
            std::collections::BTreeSet::from([&names.journal, &names.dead_letters, &names.status, &names.erasures]);
        if names.ingest_group == names.compute_group || topics.len() < 4 {
            return Err(Problem::anywhere("under [names], the two groups must differ, and so must the topics"));
        }
        Ok(names)
    }
}
