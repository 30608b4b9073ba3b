//! Certificates and tokens, as their files hold them now.

use std::path::Path;

use anyhow::{Context, ensure};
use native_tls::{Certificate, Identity, TlsConnector, TlsConnectorBuilder};
use openssl::pkey::PKey;
use openssl::x509::X509;

use crate::config::{Secret, Tls};

/// The contents of a [`Tls`].
#[derive(Clone, Default, PartialEq)]
pub struct Pems {
    pub ca: Option<Vec<u8>>,
    /// A certificate chain, and its key as PKCS #8.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl Pems {
    pub fn read(tls: &Tls) -> anyhow::Result<Self> {
        let identity = tls.identity.as_ref().map(|(certificate, key)| read_identity(certificate, key, ""));
        Ok(Self { ca: tls.ca.as_deref().map(read_certificates).transpose()?, identity: identity.transpose()? })
    }

    /// A private CA is trusted in place of the system's.
    pub fn connector(&self) -> anyhow::Result<TlsConnectorBuilder> {
        let mut builder = TlsConnector::builder();
        if let Some(ca) = &self.ca {
            for certificate in Certificate::stack_from_pem(ca)? {
                builder.add_root_certificate(certificate).disable_built_in_roots(true);
            }
        }
        if let Some((chain, key)) = &self.identity {
            builder.identity(Identity::from_pkcs8(chain, key)?);
        }
        Ok(builder)
    }

    pub fn http_client(&self) -> anyhow::Result<reqwest::ClientBuilder> {
        Ok(reqwest::Client::builder().tls_backend_preconfigured(self.connector()?.build()?))
    }
}

/// A secret that was written in place of its file's path would be printed with it.
fn name(path: &Path) -> String {
    let name = path.display().to_string();
    let is_content = name.contains(['\n', '=']) || name.contains("-----") || name.contains("eyJ");
    if is_content { "(a file's content, where its path should be)".into() } else { name }
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", name(path)))
}

pub fn read_certificates(path: &Path) -> anyhow::Result<Vec<u8>> {
    let pem = read(path)?;
    let has_any = X509::stack_from_pem(&pem).is_ok_and(|certificates| !certificates.is_empty());
    ensure!(has_any, "{} holds no certificate in PEM form", name(path));
    Ok(pem)
}

pub fn read_identity(certificate: &Path, key: &Path, passphrase: &str) -> anyhow::Result<(Vec<u8>, Vec<u8>)> {
    let chain = read_certificates(certificate)?;
    let private = PKey::private_key_from_pem_passphrase(&read(key)?, passphrase.replace('\0', "").as_bytes());
    let private = private.ok().with_context(|| format!("{} holds no key in PEM form, or it is locked", name(key)))?;
    let fits = X509::from_pem(&chain)?.public_key()?.public_eq(&private);
    ensure!(fits, "{} is not the key of the certificate {}", name(key), name(certificate));
    Ok((chain, private.private_key_to_pem_pkcs8()?))
}

pub fn read_token(path: &Path) -> anyhow::Result<Secret<String>> {
    token(&String::from_utf8_lossy(&read(path)?)).with_context(|| format!("cannot use {}", name(path)))
}

/// Without the line end or byte order mark that an editor adds.
pub fn token(text: &str) -> anyhow::Result<Secret<String>> {
    let token = text.trim_start_matches('\u{feff}').trim();
    let is_one_word = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(is_one_word, "a token must be one word of ASCII, with no `Bearer` before it");
    Ok(Secret(token.into()))
}

/// A server's complaint may repeat what it was sent.
pub fn conceal<'s>(message: &str, secrets: impl IntoIterator<Item = &'s str>) -> String {
    let secrets = secrets.into_iter().filter(|secret| !secret.is_empty());
    secrets.fold(message.to_owned(), |message, secret| message.replace(secret, "***"))
}
