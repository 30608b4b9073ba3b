//! A private CA, and the certificates that it signs.

use std::{fs, path::Path, sync::LazyLock};

use openssl::{
    asn1::Asn1Time,
    bn::BigNum,
    ec::{EcGroup, EcKey},
    hash::MessageDigest,
    nid::Nid,
    pkey::{PKey, Private},
    ssl::{SslAcceptor, SslFiletype, SslMethod, SslVerifyMode},
    x509::{
        X509, X509Name,
        extension::{BasicConstraints, SubjectAlternativeName},
    },
};
use tempfile::TempDir;

use crate::support::process::scratch;

pub static AUTHORITY: LazyLock<Files> = LazyLock::new(|| Files::new("authority", None));
pub static SERVER: LazyLock<Files> = LazyLock::new(|| Files::signed("server"));

/// A certificate for 127.0.0.1, and its key.
pub struct Files {
    pub certificate: String,
    /// In the form of its curve, as cert-manager writes it.
    pub key: String,
    /// The key as PKCS #8 and then the certificate, as Java wants them.
    pub both: String,
    signer: (X509, PKey<Private>),
    _folder: TempDir,
}

impl Files {
    pub fn signed(name: &str) -> Self {
        Self::new(name, Some(&AUTHORITY))
    }

    /// Without an issuer, it is a CA.
    pub fn new(name: &str, issuer: Option<&Self>) -> Self {
        let curve = EcKey::generate(&EcGroup::from_curve_name(Nid::X9_62_PRIME256V1).unwrap()).unwrap();
        let key = PKey::from_ec_key(curve.clone()).unwrap();
        let certificate = sign(name, &key, issuer.map(|issuer| &issuer.signer)).unwrap();
        let (folder, pem) = (scratch(), certificate.to_pem().unwrap());
        let write = |name: &str, bytes: &[u8]| {
            fs::write(folder.path().join(name), bytes).unwrap();
            folder.path().join(name).display().to_string()
        };
        Self {
            certificate: write("tls.crt", &pem),
            key: write("tls.key", &curve.private_key_to_pem().unwrap()),
            both: write("both.pem", &[key.private_key_to_pem_pkcs8().unwrap(), pem].concat()),
            signer: (certificate, key),
            _folder: folder,
        }
    }

    /// For a server that wants its clients to have a certificate too.
    pub fn acceptor(&self, is_mutual: bool) -> SslAcceptor {
        let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
        acceptor.set_certificate_chain_file(&self.certificate).unwrap();
        acceptor.set_private_key_file(&self.key, SslFiletype::PEM).unwrap();
        if is_mutual {
            acceptor.set_ca_file(&AUTHORITY.certificate).unwrap();
            acceptor.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
        }
        acceptor.build()
    }
}

fn sign(name: &str, key: &PKey<Private>, issuer: Option<&(X509, PKey<Private>)>) -> anyhow::Result<X509> {
    let (mut subject, mut builder) = (X509Name::builder()?, X509::builder()?);
    subject.append_entry_by_nid(Nid::COMMONNAME, name)?;
    let subject = subject.build();
    builder.set_version(2)?;
    builder.set_serial_number(&*BigNum::from_u32(fastrand::u32(1..))?.to_asn1_integer()?)?;
    builder.set_subject_name(&subject)?;
    builder.set_issuer_name(issuer.map_or(&*subject, |(certificate, _)| certificate.subject_name()))?;
    builder.set_pubkey(key)?;
    builder.set_not_before(&*Asn1Time::from_unix(0)?)?;
    builder.set_not_after(&*Asn1Time::days_from_now(2)?)?;
    builder.append_extension(match issuer {
        None => BasicConstraints::new().critical().ca().build()?,
        Some(_) => SubjectAlternativeName::new().ip("127.0.0.1").build(&builder.x509v3_context(None, None))?,
    })?;
    builder.sign(issuer.map_or(key, |(_, key)| key), MessageDigest::sha256())?;
    Ok(builder.build())
}

/// All at once, as a mounted secret changes.
pub fn replace(file: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
    let new = file.as_ref().with_extension("new");
    fs::write(&new, bytes).and_then(|()| fs::rename(new, file)).unwrap();
}
