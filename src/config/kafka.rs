//! `[kafka]` and `[kafka.own]`.

use std::collections::BTreeMap;
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::access::TLS_FILES;
use super::problem::{Checked, Problem, require};
use super::spanned::Spanned;
use super::values::{TIME_EXAMPLE, Text, Texts, integer, moment};
use super::{Cluster, Endpoint, Issuer, Kafka, Login, Secret, Start, Tls, TokenSource};

/// Settings that the guarantees rest on or that would do nothing, with what to use instead.
const RESERVED: [(&str, &str); 16] = [
    ("bootstrap.servers", "use `brokers`"),
    ("metadata.broker.list", "use `brokers`"),
    ("group.id", "use `ingest_group` and `compute_group` under [names]"),
    ("auto.offset.reset", "use `start`"),
    ("max.poll.records", "use `max_poll_records`"),
    ("enable.auto.commit", "offsets are committed only once their records are safe"),
    ("enable.auto.offset.store", "offsets are committed only once their records are safe"),
    ("enable.idempotence", "the journal needs it"),
    ("acks", "the journal needs all replicas"),
    ("request.required.acks", "the journal needs all replicas"),
    ("isolation.level", "aborted records must not count"),
    ("transactional.id", "the journal uses no transactions"),
    ("delivery.report.only.error", "commits wait for every report"),
    ("allow.auto.create.topics", "a topic that the broker makes has the wrong settings; use `create_topics`"),
    ("sasl.jaas.config", "it is Java's; use `sasl.username` and `sasl.password`"),
    ("sasl.oauthbearer.extensions", "SASL extensions are not supported"),
];

const LARGEST_POLL: i64 = 1_000_000;

type Properties = BTreeMap<String, Secret<String>>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct KafkaTable {
    brokers: Spanned<Texts>,
    #[schemars(range(min = 1, max = LARGEST_POLL))]
    max_poll_records: Option<Spanned<i64>>,
    #[schemars(with = "Option<serde_json::Value>")]
    start: Option<Spanned<toml::Value>>,
    create_topics: Option<bool>,
    token_file: Option<Text>,
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    properties: BTreeMap<Text, toml::Value>,
    own: Option<OwnTable>,
}

/// It inherits nothing, so that one cluster's credentials are never sent to the other.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OwnTable {
    brokers: Spanned<Texts>,
    token_file: Option<Text>,
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    properties: BTreeMap<Text, toml::Value>,
}

impl KafkaTable {
    pub fn check(&self, folder: &Path) -> Checked<Kafka> {
        let start = match &self.start {
            None => Start::Earliest,
            Some(start) => match start.get_ref().as_str() {
                Some("earliest") => Start::Earliest,
                Some("latest") => Start::Latest,
                _ => Start::At(moment(start.get_ref()).ok_or_else(|| {
                    let given = start.get_ref();
                    Problem::at(start, format!("`start` is {given}: write \"earliest\", \"latest\" or {TIME_EXAMPLE}"))
                })?),
            },
        };
        let own = |own: &OwnTable| cluster("[kafka.own]", &own.brokers, &own.properties, &own.token_file, folder);
        Ok(Kafka {
            source: cluster("[kafka]", &self.brokers, &self.properties, &self.token_file, folder)?,
            own: self.own.as_ref().map(own).transpose()?,
            max_poll_records: integer(&self.max_poll_records, "max_poll_records", 1..=LARGEST_POLL, 1_000)? as usize,
            create_topics: self.create_topics.unwrap_or(true),
            start,
        })
    }
}

fn cluster(
    table: &'static str,
    addresses: &Spanned<Texts>,
    given: &BTreeMap<Text, toml::Value>,
    token_file: &Option<Text>,
    folder: &Path,
) -> Checked<Cluster> {
    let brokers: Vec<_> = Texts::of(addresses, "brokers")?.into_iter().map(Spanned::into_inner).collect();
    let is_address =
        |broker: &String| !broker.trim().is_empty() && !broker.contains(['@', '?']) && has_own_scheme(broker);
    require(brokers.iter().all(is_address), addresses, || "write each broker as HOST:PORT".into())?;
    let mut properties = Properties::new();
    for (key, value) in given {
        flatten(key.get_ref(), value, &mut properties).map_err(|message| Problem::at(key, message))?;
    }
    for (key, Secret(value)) in &mut properties {
        if TLS_FILES.contains(&key.as_str()) && !["", "probe"].contains(&value.as_str()) {
            *value = folder.join(&value).display().to_string();
        }
    }
    let token = token_source(&mut properties, token_file, folder);
    let token = token.map_err(|message| Problem::anywhere(format!("under {table}, {message}")))?;
    Ok(Cluster { table, brokers: brokers.join(","), properties, token })
}

/// The library takes a listener's form too, such as `SASL_SSL://HOST:PORT`, and skips a broker with any other scheme.
fn has_own_scheme(brokers: &str) -> bool {
    let mut schemes = brokers.split([',', ' ']).filter_map(|broker| Some(broker.split_once("://")?.0.to_lowercase()));
    schemes.all(|scheme| ["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"].contains(&scheme.as_str()))
}

/// TOML reads an unquoted `session.timeout.ms` as tables within tables.
fn flatten(key: &str, value: &toml::Value, properties: &mut Properties) -> Result<(), String> {
    if let Some((_, remedy)) = RESERVED.iter().find(|(reserved, _)| *reserved == key) {
        return Err(format!("`{key}` cannot be set: {remedy}; remove it"));
    }
    let text = match value {
        toml::Value::String(text) if TLS_FILES.contains(&key) && text.contains("-----") => {
            return Err(format!("`{key}` is a file's content: write its path, or use the setting that ends in `.pem`"));
        }
        toml::Value::Table(table) => {
            return table.iter().try_for_each(|(inner, value)| flatten(&format!("{key}.{inner}"), value, properties));
        }
        toml::Value::Array(_) => return Err(format!("`{key}` is a list: write one text, with commas")),
        toml::Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    properties.insert(key.to_owned(), Secret(text));
    Ok(())
}

fn token_source(
    properties: &mut Properties,
    file: &Option<Text>,
    folder: &Path,
) -> Result<Option<TokenSource>, String> {
    let issuer = take_issuer(properties, folder)?;
    let is = |key: &str, value: &str| properties.get(key).is_some_and(|given| given.0.eq_ignore_ascii_case(value));
    let wants_one = (is("sasl.mechanism", "OAUTHBEARER") || is("sasl.mechanisms", "OAUTHBEARER"))
        && (is("security.protocol", "sasl_ssl") || is("security.protocol", "sasl_plaintext"))
        && !is("enable.sasl.oauthbearer.unsecure.jwt", "true");
    match (file, issuer) {
        (Some(_), Some(_)) => Err("both `token_file` and `sasl.oauthbearer.method` give a token: remove one".into()),
        (None, None) if wants_one => {
            Err("OAUTHBEARER needs a token: set `token_file`, or `sasl.oauthbearer.method` to \"oidc\"".into())
        }
        (None, None) => Ok(None),
        _ if !wants_one => {
            Err("a token needs `security.protocol` \"sasl_ssl\" and `sasl.mechanism` \"OAUTHBEARER\": set them".into())
        }
        (Some(file), None) => Ok(Some(TokenSource::File(folder.join(file.get_ref())))),
        (None, Some(issuer)) => Ok(Some(TokenSource::Issuer(issuer.into()))),
    }
}

/// librdkafka is built without its HTTP client, so these settings of its are ours to follow.
fn take_issuer(properties: &mut Properties, folder: &Path) -> Result<Option<Issuer>, String> {
    let mut take = |key: &str| properties.remove(key).map(|value| value.0);
    match take("sasl.oauthbearer.method").map(|method| method.to_lowercase()).as_deref() {
        None | Some("default") => return Ok(None),
        Some("oidc") => {}
        Some(_) => return Err("`sasl.oauthbearer.method` is not known: write \"oidc\", or remove it".into()),
    }
    let (scope, ca) = (take("sasl.oauthbearer.scope"), take("https.ca.location").filter(|ca| ca != "probe"));
    let mut need = |key: &str| take(key).ok_or_else(|| format!("\"oidc\" needs the property `{key}`: add it"));
    let url = Endpoint::parse(&need("sasl.oauthbearer.token.endpoint.url")?, &["http", "https"])
        .ok_or("`sasl.oauthbearer.token.endpoint.url` is not valid: write one such as https://HOST/oauth2/token")?;
    let (id, secret) = (need("sasl.oauthbearer.client.id")?, need("sasl.oauthbearer.client.secret")?);
    if let Some(key) = properties.keys().find(|key| key.starts_with("sasl.oauthbearer.")) {
        return Err(format!("`{key}` is not supported: use a client's id and secret, or `token_file`"));
    }
    let login = Login { username: Some(id), password: Some(Secret(secret)) };
    Ok(Some(Issuer { url, login, scope, tls: Tls { ca: ca.map(|ca| folder.join(ca)), identity: None } }))
}
