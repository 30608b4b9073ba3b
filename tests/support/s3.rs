//! A real S3 server, with the bucket `lake`.

use anyhow::ensure;

use super::{
    eventually,
    process::{Port, Process, launcher, tethered},
};

const KEYS: [&str; 2] = ["tester", "s3-secret-of-the-test"];

pub struct S3 {
    _process: Process,
    ports: [Port; 8],
}

impl S3 {
    pub fn start() -> Self {
        let (ports, mut command) = ([(); 8].map(|()| Port::reserve()), tethered(launcher("s3")));
        command.args(KEYS).args(ports.iter().map(|port| port.number.to_string()));
        let mut process = Process::start("s3", command);
        eventually(|| {
            process.assert_running();
            ensure!(process.read("stdout").contains("ready"), "the bucket is not there yet");
            Ok(std::net::TcpStream::connect(ports[0].address())?)
        });
        Self { _process: process, ports }
    }

    /// The environment that leads a client here. With keys in it, the client looks nowhere else for any.
    pub fn variables(&self) -> [(&'static str, String); 5] {
        [
            ("AWS_ENDPOINT", format!("http://{}", self.ports[0].address())),
            ("AWS_ALLOW_HTTP", "true".into()),
            ("AWS_REGION", "us-east-1".into()),
            ("AWS_ACCESS_KEY_ID", KEYS[0].into()),
            ("AWS_SECRET_ACCESS_KEY", KEYS[1].into()),
        ]
    }
}
