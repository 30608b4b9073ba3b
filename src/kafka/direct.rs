//! Admin requests on a connection of our own, for a cluster that wants an OAUTHBEARER token.
//!
//! A client asks for its token when it is polled, and the rdkafka crate's admin client cannot be polled.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use bytes::{Buf, BufMut, Bytes};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::types::RDKafkaRespErr;

use super::offsets::REQUEST_TIMEOUT;
use super::token::Supply;
use crate::config::{Cluster, Secret, TokenSource};
use crate::credentials::{Pems, read_certificates, read_identity};

/// Each request's key, and the oldest version of it that Kafka 4 takes.
type Api = (i16, i16);
const SASL_HANDSHAKE: Api = (17, 1);
const SASL_AUTHENTICATE: Api = (36, 0);
const CREATE_TOPICS: Api = (19, 2);
const DELETE_TOPICS: Api = (20, 1);
const DESCRIBE_CONFIGS: Api = (32, 1);
const DELETE_GROUPS: Api = (42, 0);

const TOPIC_RESOURCE: i8 = 2;
const LONGEST_REPLY: u32 = 1 << 20;

trait Stream: Read + Write {}
impl<S: Read + Write> Stream for S {}

pub(super) struct Connection(Box<dyn Stream>);

impl Connection {
    pub fn open(cluster: &Cluster, token: &TokenSource, (host, port): (&str, u16)) -> anyhow::Result<Self> {
        let mut addresses = (host, port).to_socket_addrs()?;
        let socket = addresses.find_map(|address| TcpStream::connect_timeout(&address, REQUEST_TIMEOUT).ok());
        let socket = socket.with_context(|| format!("cannot connect to {host}:{port}"))?;
        socket.set_read_timeout(Some(REQUEST_TIMEOUT * 2))?;
        socket.set_write_timeout(Some(REQUEST_TIMEOUT))?;
        let mut connection = Self(if cluster.uses_tls() {
            Box::new(connector(cluster)?.connect(host, socket)?)
        } else {
            Box::new(socket)
        });
        connection.authenticate(&Supply::of(token).1.token()?)?;
        Ok(connection)
    }

    fn authenticate(&mut self, Secret(token): &Secret<String>) -> anyhow::Result<()> {
        let mut body = Vec::new();
        put_text(&mut body, "OAUTHBEARER");
        ensure!(self.call(SASL_HANDSHAKE, &body)?.try_get_i16()? == 0, "the broker does not offer OAUTHBEARER");
        let message = format!("n,,\x01auth=Bearer {token}\x01\x01");
        let mut reply =
            self.call(SASL_AUTHENTICATE, &[&(message.len() as i32).to_be_bytes(), message.as_bytes()].concat())?;
        let (code, _, challenge_length) = (reply.try_get_i16()?, text(&mut reply)?, reply.try_get_i32()?);
        ensure!(code == 0 && challenge_length <= 0, "the broker refuses the token");
        Ok(())
    }

    /// Empty if they may not be read.
    pub fn describe(&mut self, topic: &str) -> anyhow::Result<HashMap<String, String>> {
        let mut body = Vec::new();
        body.put_i32(1);
        body.put_i8(TOPIC_RESOURCE);
        put_text(&mut body, topic);
        // Every key, and no synonyms.
        body.put_i32(-1);
        body.put_u8(0);
        let reply = &mut self.call(DESCRIBE_CONFIGS, &body)?;
        let (_throttle, _results, _code) = (reply.try_get_i32()?, reply.try_get_i32()?, reply.try_get_i16()?);
        let (_message, _kind, _name) = (text(reply)?, reply.try_get_i8()?, text(reply)?);
        let mut settings = HashMap::new();
        for _ in 0..reply.try_get_i32()? {
            settings.extend(text(reply)?.zip(text(reply)?));
            let (_flags, _synonyms) = (reply.try_get_uint(3)?, reply.try_get_i32()?);
        }
        Ok(settings)
    }

    pub fn create(
        &mut self,
        topic: &str,
        (partitions, replicas): (i32, i16),
        settings: &[(&str, &str)],
    ) -> anyhow::Result<RDKafkaErrorCode> {
        let mut body = Vec::new();
        body.put_i32(1);
        put_text(&mut body, topic);
        body.put_i32(partitions);
        body.put_i16(replicas);
        // No assignments.
        body.put_i32(0);
        body.put_i32(settings.len() as i32);
        settings.iter().flat_map(|(key, value)| [key, value]).for_each(|text| put_text(&mut body, text));
        body.put_i32(REQUEST_TIMEOUT.as_millis() as i32);
        // Not a dry run.
        body.put_u8(0);
        only_verdict(self.call(CREATE_TOPICS, &body)?)
    }

    pub fn delete_topic(&mut self, topic: &str) -> anyhow::Result<RDKafkaErrorCode> {
        let mut body = Vec::new();
        body.put_i32(1);
        put_text(&mut body, topic);
        body.put_i32(REQUEST_TIMEOUT.as_millis() as i32);
        only_verdict(self.call(DELETE_TOPICS, &body)?)
    }

    pub fn delete_group(&mut self, group: &str) -> anyhow::Result<RDKafkaErrorCode> {
        let mut body = Vec::new();
        body.put_i32(1);
        put_text(&mut body, group);
        only_verdict(self.call(DELETE_GROUPS, &body)?)
    }

    fn call(&mut self, (key, version): Api, body: &[u8]) -> anyhow::Result<Bytes> {
        // One request at a time needs no correlation id.
        let mut head = [&key.to_be_bytes()[..], &version.to_be_bytes(), &[0; 4]].concat();
        put_text(&mut head, "freshet");
        self.0.write_all(&[&((head.len() + body.len()) as u32).to_be_bytes(), &head[..], body].concat())?;
        let mut length = [0; 4];
        self.0.read_exact(&mut length)?;
        let length = u32::from_be_bytes(length);
        ensure!((4..=LONGEST_REPLY).contains(&length), "its answer is not a broker's");
        let mut reply = vec![0; length as usize];
        self.0.read_exact(&mut reply)?;
        Ok(Bytes::from(reply).slice(4..))
    }
}

/// Of a reply about one name.
fn only_verdict(mut reply: Bytes) -> anyhow::Result<RDKafkaErrorCode> {
    let (_throttle, _results, _name) = (reply.try_get_i32()?, reply.try_get_i32()?, text(&mut reply)?);
    let code = RDKafkaRespErr::try_from(i32::from(reply.try_get_i16()?));
    Ok(code.map_or(RDKafkaErrorCode::Unknown, Into::into))
}

fn put_text(body: &mut Vec<u8>, text: &str) {
    body.put_i16(text.len() as i16);
    body.put_slice(text.as_bytes());
}

fn text(reply: &mut Bytes) -> anyhow::Result<Option<String>> {
    let Ok(length) = usize::try_from(reply.try_get_i16()?) else { return Ok(None) };
    ensure!(length <= reply.len(), "its answer is cut short");
    Ok(Some(String::from_utf8_lossy(&reply.split_to(length)).into_owned()))
}

/// By the same settings as librdkafka's.
fn connector(cluster: &Cluster) -> anyhow::Result<native_tls::TlsConnector> {
    let file = |key| cluster.property(key).filter(|file| !["", "probe"].contains(file)).map(Path::new);
    let ca = match file("ssl.ca.location") {
        Some(folder) if folder.is_dir() => Some(
            folder.read_dir()?.flatten().filter_map(|file| read_certificates(&file.path()).ok()).flatten().collect(),
        ),
        Some(file) => Some(read_certificates(file)?),
        None => cluster.property("ssl.ca.pem").map(Vec::from),
    };
    let passphrase = cluster.property("ssl.key.password").unwrap_or_default();
    let identity = file("ssl.certificate.location").zip(file("ssl.key.location"));
    let identity = identity.map(|(certificate, key)| read_identity(certificate, key, passphrase)).transpose()?;
    let is = |key, value| cluster.property(key).is_some_and(|given| given.eq_ignore_ascii_case(value));
    Pems { ca, identity }
        .connector()?
        .danger_accept_invalid_certs(is("enable.ssl.certificate.verification", "false"))
        .danger_accept_invalid_hostnames(is("ssl.endpoint.identification.algorithm", "none"))
        .build()
        .map_err(|error| anyhow!("cannot set up TLS: {error}"))
}
