//! Finds a Redis server and logs in. Certificates are read for each connection, so new ones need no restart.

use std::sync::OnceLock;
use std::time::Duration;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClient;
use redis::cluster_async::{ClusterConnection, Connect};
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, Cmd, ConnectionAddr, ConnectionInfo, ErrorKind, IntoConnectionInfo,
    Pipeline, RedisConnectionInfo, RedisError, RedisFuture, RedisResult, TlsCertificates, Value,
};

use crate::config::{Endpoint, Login, Redis, Tls};
use crate::credentials::Pems;

const CONNECT_WITHIN: Duration = Duration::from_secs(2);
const ANSWER_WITHIN: Duration = Duration::from_secs(10);

/// The library connects to a Cluster's nodes through a function with no state, which finds the files here.
static CLUSTER_TLS: OnceLock<Tls> = OnceLock::new();

/// The first of the URLs that answers, or the master that it names.
pub(super) async fn server(target: &Redis) -> RedisResult<MultiplexedConnection> {
    let mut server = Err(misconfigured("no URL"));
    for url in &target.urls {
        server = match &target.master {
            Some(name) => master(target, url, name).await,
            None => connect(with_login(url, &target.login)?, &target.tls, &timeouts()).await,
        };
        if server.is_ok() {
            break;
        }
    }
    server
}

async fn master(target: &Redis, sentinel: &Endpoint, name: &str) -> RedisResult<MultiplexedConnection> {
    let sentinel = with_login(sentinel, &Login::default())?;
    let mut asked = connect(sentinel.clone(), &target.tls, &timeouts()).await?;
    let found: Option<(String, u16)> =
        redis::cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name).query_async(&mut asked).await?;
    let (host, port) = found.ok_or_else(|| misconfigured(format!("the Sentinel knows no master `{name}`")))?;
    let address = match sentinel.addr() {
        ConnectionAddr::TcpTls { insecure, .. } => {
            ConnectionAddr::TcpTls { host, port, insecure: *insecure, tls_params: None }
        }
        _ => ConnectionAddr::Tcp(host, port),
    };
    let info = sentinel.set_addr(address).set_redis_settings(logged_in(RedisConnectionInfo::default(), &target.login));
    let mut server = connect(info, &target.tls, &timeouts()).await?;
    // A Sentinel may not have heard of a failover yet.
    let role: Vec<Value> = redis::cmd("ROLE").query_async(&mut server).await?;
    match role.first() {
        Some(Value::BulkString(role)) if role == b"master" => Ok(server),
        _ => Err((ErrorKind::MasterNameNotFoundBySentinel, "the server that the Sentinel names is no master").into()),
    }
}

pub(super) async fn cluster(target: &Redis) -> RedisResult<ClusterConnection<Node>> {
    if target.urls.iter().any(Endpoint::uses_tls) && *CLUSTER_TLS.get_or_init(|| target.tls.clone()) != target.tls {
        return Err(misconfigured("all sinks on Redis Clusters must name the same TLS files"));
    }
    let nodes = target.urls.iter().map(|url| with_login(url, &target.login)).collect::<RedisResult<Vec<_>>>()?;
    let builder = ClusterClient::builder(nodes).connection_timeout(CONNECT_WITHIN).response_timeout(ANSWER_WITHIN);
    builder.retries(4).min_retry_wait(20).max_retry_wait(200).build()?.get_async_generic_connection().await
}

fn with_login(url: &Endpoint, login: &Login) -> RedisResult<ConnectionInfo> {
    let info = url.with_credentials().as_str().into_connection_info()?;
    let settings = logged_in(info.redis_settings().clone(), login);
    Ok(info.set_redis_settings(settings))
}

fn logged_in(mut settings: RedisConnectionInfo, login: &Login) -> RedisConnectionInfo {
    if let Some(username) = &login.username {
        settings = settings.set_username(username);
    }
    if let Some(password) = login.password() {
        settings = settings.set_password(password);
    }
    settings
}

fn timeouts() -> AsyncConnectionConfig {
    AsyncConnectionConfig::new().set_connection_timeout(Some(CONNECT_WITHIN)).set_response_timeout(Some(ANSWER_WITHIN))
}

async fn connect(
    info: ConnectionInfo,
    tls: &Tls,
    config: &AsyncConnectionConfig,
) -> RedisResult<MultiplexedConnection> {
    let client = if matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
        let Pems { ca, identity } = Pems::read(tls).map_err(|error| misconfigured(format!("{error:#}")))?;
        let client_tls = identity.map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
        Client::build_with_tls(info, TlsCertificates { client_tls, root_cert: ca })?
    } else {
        Client::open(info)?
    };
    client.get_multiplexed_async_connection_with_config(config).await.map_err(|error| {
        // A server that lacks the command repeats its first arguments, and so part or all of the password.
        let is_about_login = error.kind() == ErrorKind::AuthenticationFailed || error.to_string().contains("with args");
        if is_about_login {
            (ErrorKind::AuthenticationFailed, "Redis refuses the user or password").into()
        } else {
            error
        }
    })
}

fn misconfigured(cause: impl Into<String>) -> RedisError {
    (ErrorKind::InvalidClientConfig, "cannot connect", cause.into()).into()
}

/// A connection to one node of a Cluster.
#[derive(Clone)]
pub struct Node(MultiplexedConnection);

impl Connect for Node {
    fn connect_with_config<'a, T>(info: T, config: AsyncConnectionConfig) -> RedisFuture<'a, Self>
    where
        T: IntoConnectionInfo + Send + 'a,
    {
        let tls = CLUSTER_TLS.get().cloned().unwrap_or_default();
        Box::pin(async move { connect(info.into_connection_info()?, &tls, &config).await.map(Self) })
    }
}

impl ConnectionLike for Node {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        self.0.req_packed_command(command)
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        commands: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        self.0.req_packed_commands(commands, offset, count)
    }

    fn get_db(&self) -> i64 {
        self.0.get_db()
    }
}
