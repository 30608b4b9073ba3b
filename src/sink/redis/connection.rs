//! One connection to a Redis of any shape.

use futures_util::future::try_join_all;
use redis::aio::MultiplexedConnection;
use redis::cluster_async::ClusterConnection;
use redis::{Arg, Cmd, ErrorKind, FromRedisValue, RedisResult, ServerErrorKind, Value};

use super::dial::{self, Node};
use super::encode::{Fencing, SOURCE};
use crate::config;

pub enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection<Node>),
}

impl Connection {
    pub async fn open(target: &config::Redis) -> RedisResult<Self> {
        let mut first = dial::server(target).await?;
        if target.master.is_some() {
            return Ok(Self::Single(first));
        }
        // A single server refuses the command.
        match redis::cmd("CLUSTER").arg("INFO").exec_async(&mut first).await {
            Err(error) if error.is_io_error() => Err(error),
            Err(error) if error.code() == Some("NOAUTH") => {
                Err((ErrorKind::AuthenticationFailed, "Redis wants a password: set the sink's `password`").into())
            }
            Err(_) => Ok(Self::Single(first)),
            Ok(()) => dial::cluster(target).await.map(Self::Cluster),
        }
    }

    pub async fn open_for_writing(target: &config::Redis) -> RedisResult<Self> {
        let mut connection = Self::open(target).await?;
        if let Self::Single(single) = &mut connection {
            redis::cmd("SCRIPT").arg("LOAD").arg(SOURCE).exec_async(single).await?;
        }
        Ok(connection)
    }

    /// A write of nothing, which a replica, a full server or a user without the permission refuses all the same.
    pub async fn test_write(&mut self, prefix: &str) -> RedisResult<()> {
        let script = "return redis.call('SETRANGE', KEYS[1], 0, '')";
        self.query(redis::cmd("EVAL").arg(script).arg(1).arg(format!("{prefix}:_check"))).await
    }

    pub fn fencing(&self) -> Fencing {
        if matches!(self, Self::Cluster(_)) { Fencing::PerRow } else { Fencing::PerShard }
    }

    pub async fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> RedisResult<T> {
        match self {
            Self::Single(connection) => command.query_async(connection).await,
            Self::Cluster(connection) => command.query_async(connection).await,
        }
    }

    /// The replies, in order.
    pub(super) async fn run_all(&mut self, calls: Vec<Cmd>) -> RedisResult<Vec<Value>> {
        match self {
            _ if calls.is_empty() => Ok(Vec::new()),
            Self::Single(connection) => {
                let mut pipeline = redis::Pipeline::with_capacity(calls.len());
                for call in calls {
                    pipeline.add_command(call);
                }
                pipeline.query_async(connection).await
            }
            Self::Cluster(connection) => {
                try_join_all(calls.iter().map(|call| run_on_its_node(call, connection.clone()))).await
            }
        }
    }
}

/// Nodes come and go, so each is given the script when it turns out to lack it.
async fn run_on_its_node(call: &Cmd, mut cluster: ClusterConnection<Node>) -> RedisResult<Value> {
    match call.query_async(&mut cluster).await {
        Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
            let mut with_source = redis::cmd("EVAL");
            with_source.arg(SOURCE);
            for argument in call.args_iter().skip(2) {
                if let Arg::Simple(bytes) = argument {
                    with_source.arg(bytes);
                }
            }
            with_source.query_async(&mut cluster).await
        }
        other => other,
    }
}
