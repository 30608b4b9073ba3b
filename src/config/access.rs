//! Where the servers are, and how to prove who we are to them.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use url::Url;

use super::problem::{Checked, Problem};
use super::values::Text;

/// Which of the two Kafka clusters. Without `[kafka.own]` they are the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// Has the source topics, and the groups that read them. The pipeline writes no topic there.
    Source,
    /// Has the journal, the dead letters, the status topic, the sinks' topics and the compute group.
    Own,
}

#[derive(Clone, Debug)]
pub struct Cluster {
    /// Its table in the config, for messages.
    pub table: &'static str,
    pub brokers: String,
    /// For librdkafka.
    pub properties: BTreeMap<String, Secret<String>>,
    /// For SASL OAUTHBEARER.
    pub token: Option<TokenSource>,
}

impl Cluster {
    pub fn property(&self, key: &str) -> Option<&str> {
        self.properties.get(key).map(|value| value.0.as_str())
    }

    pub fn uses_tls(&self) -> bool {
        self.property("security.protocol").is_some_and(|protocol| protocol.to_lowercase().ends_with("ssl"))
    }

    /// The certificates, keys and revocation lists that a client reads when it is made.
    pub fn tls_files(&self) -> impl Iterator<Item = &Path> {
        TLS_FILES.iter().filter_map(|key| self.property(key)).map(Path::new)
    }
}

pub(super) const TLS_FILES: [&str; 5] =
    ["ssl.ca.location", "ssl.certificate.location", "ssl.key.location", "ssl.keystore.location", "ssl.crl.location"];

#[derive(Clone, Debug, PartialEq)]
pub enum TokenSource {
    File(PathBuf),
    Issuer(Box<Issuer>),
}

/// An OAuth server that gives tokens for client credentials.
#[derive(Clone, Debug, PartialEq)]
pub struct Issuer {
    pub url: Endpoint,
    pub login: Login,
    pub scope: Option<String>,
    pub tls: Tls,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Login {
    pub username: Option<String>,
    pub password: Option<Secret<String>>,
}

impl Login {
    pub(super) fn of(username: &Option<Text>, password: &Option<Text>) -> Self {
        let text = |text: &Option<Text>| text.as_ref().map(Text::to_string).filter(|text| !text.is_empty());
        Self { username: text(username), password: text(password).map(Secret) }
    }

    pub fn or(&self, other: Self) -> Self {
        Self { username: self.username.clone().or(other.username), password: self.password.clone().or(other.password) }
    }

    pub fn password(&self) -> Option<&str> {
        self.password.as_ref().map(|password| password.0.as_str())
    }
}

/// PEM files. With no `ca`, the system's are trusted.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tls {
    pub ca: Option<PathBuf>,
    /// A certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl Tls {
    /// From `ca_file`, `certificate_file` and `key_file`.
    pub(super) fn of(files: [&Option<Text>; 3], urls: &[Endpoint], folder: &Path) -> Checked<Self> {
        let is_plain = urls.iter().any(|url| !url.uses_tls());
        if let Some(file) = files.into_iter().flatten().next().filter(|_| is_plain) {
            return Err(Problem::at(
                file,
                "this file is for TLS, which `url` does not use: write https:// or rediss://",
            ));
        }
        let path = |file: &Text| folder.join(file.get_ref());
        let identity = match files {
            [_, Some(certificate), Some(key)] => Some((path(certificate), path(key))),
            [_, Some(alone), None] | [_, None, Some(alone)] => {
                return Err(Problem::at(alone, "`certificate_file` and `key_file` go together: add the other"));
            }
            [_, None, None] => None,
        };
        Ok(Self { ca: files[0].as_ref().map(path), identity })
    }
}

#[derive(Clone, Debug)]
pub struct Registry {
    pub url: Endpoint,
    pub authorization: Option<Authorization>,
    pub tls: Tls,
}

#[derive(Clone, Debug)]
pub enum Authorization {
    Basic(Login),
    Bearer(Secret<String>),
    BearerFile(PathBuf),
}

/// Never printed.
#[derive(Clone, PartialEq)]
pub struct Secret<T>(pub T);

impl<T> fmt::Debug for Secret<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("***")
    }
}

/// A URL that is printed without its credentials and query.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint(pub Secret<Url>);

impl Endpoint {
    pub(super) fn parse(text: &str, schemes: &[&str]) -> Option<Self> {
        let url = Url::parse(text.trim()).ok()?;
        // An unescaped `/`, `?` or `#` in a password leaves the rest of it where it would be printed.
        let is_whole = !url[url::Position::BeforePath..].contains('@');
        (schemes.contains(&url.scheme()) && url.has_host() && is_whole).then_some(Self(Secret(url)))
    }

    pub fn with_credentials(&self) -> &Url {
        &self.0.0
    }

    pub fn uses_tls(&self) -> bool {
        matches!(self.with_credentials().scheme(), "https" | "rediss")
    }

    /// The one in the URL.
    pub fn login(&self) -> Login {
        let url = self.with_credentials();
        let decode = |text: &str| (!text.is_empty()).then(|| percent_decode_str(text).decode_utf8_lossy().into_owned());
        Login { username: decode(url.username()), password: url.password().and_then(decode).map(Secret) }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = self.with_credentials();
        let place = &url[url::Position::BeforeHost..url::Position::AfterPath];
        write!(formatter, "{}://{}", url.scheme(), place.trim_end_matches('/'))
    }
}
