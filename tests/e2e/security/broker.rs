//! One broker with an authorizer, and a listener for each way in. Only the tests' own, anonymous, user may do anything.

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::{Arc, LazyLock},
};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;

use super::pki::{AUTHORITY, SERVER};
use crate::support::{kafka::Kafka, now, pipeline::Pipeline, process::Port, store::Store};

pub const PASSWORD: &str = "hunter2-right";

pub static BROKER: LazyLock<Broker> = LazyLock::new(Broker::start);

pub struct Broker {
    pub kafka: Arc<Kafka>,
    pub tls: Port,
    pub mutual_tls: Port,
    /// Over TLS. It knows the users `plain` and `scram`, and takes unsigned tokens.
    pub sasl: Port,
}

impl Broker {
    fn start() -> Self {
        let [tls, mutual_tls, sasl] = [(); 3].map(|()| Port::reserve());
        let module = "org.apache.kafka.common.security";
        let settings = format!(
            "listeners+=TLS://{},MUTUAL://{},SASL://{}
            listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,TLS:SSL,MUTUAL:SSL,SASL:SASL_SSL
            authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
            super.users=User:ANONYMOUS
            auto.create.topics.enable=true
            ssl.keystore.type=PEM
            ssl.keystore.location={}
            ssl.truststore.type=PEM
            ssl.truststore.location={}
            listener.name.mutual.ssl.client.auth=required
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512,OAUTHBEARER
            connections.max.reauth.ms=3600000
            listener.name.sasl.plain.sasl.jaas.config={module}.plain.PlainLoginModule required user_plain=\"{PASSWORD}\";
            listener.name.sasl.scram-sha-512.sasl.jaas.config={module}.scram.ScramLoginModule required;
            listener.name.sasl.oauthbearer.sasl.jaas.config={module}.oauthbearer.OAuthBearerLoginModule required;
            --add-scram=SCRAM-SHA-512=[name=scram,password={PASSWORD}]",
            tls.address(),
            mutual_tls.address(),
            sasl.address(),
            SERVER.both,
            AUTHORITY.certificate
        );
        let kafka = Kafka::start_with(1, settings.lines().map(|line| line.trim().into()).collect());
        Self { kafka, tls, mutual_tls, sasl }
    }

    /// One that connects to this listener, over TLS, and has not said who it is yet.
    pub fn pipeline(&self, listener: &Port) -> Pipeline {
        let mut pipeline = Pipeline::on(self.kafka.clone(), Store::standalone());
        let protocol = if listener.number == self.sasl.number { "sasl_ssl" } else { "ssl" };
        pipeline.config["shards"] = json!(2);
        pipeline.config["kafka"]["brokers"] = json!(listener.address());
        pipeline.config["kafka"]["properties"] =
            json!({ "security.protocol": protocol, "ssl.ca.location": AUTHORITY.certificate });
        pipeline
    }

    /// Does what `check` prints for this broker, and nothing more.
    pub fn grant(&self, pipeline: &Pipeline, user: &str) {
        self.follow_lines(pipeline, user, "kafka-acls.sh");
    }

    pub fn grant_removal(&self, pipeline: &Pipeline, user: &str) {
        self.follow_lines(pipeline, user, "# kafka-acls.sh");
    }

    fn follow_lines(&self, pipeline: &Pipeline, user: &str, start: &str) {
        let commands = pipeline.command(&["check", "--acls", &format!("User:{user}")]).succeeded();
        let address = pipeline.config["kafka"]["brokers"].as_str().unwrap();
        for command in commands.lines().filter(|command| command.starts_with(start) && command.contains(address)) {
            let words: Vec<_> = command.split(' ').map(|word| word.trim_matches('\'')).collect();
            let values = |option: &'static str| words.windows(2).filter(move |two| two[0] == option).map(|two| two[1]);
            let mut resources = values("--topic").map(|name| (2, name)).chain(values("--group").map(|name| (3, name)));
            let (resource, principal) = (resources.next().unwrap(), values("--allow-principal").next().unwrap());
            let pattern = if values("--resource-pattern-type").eq(["prefixed"]) { 4 } else { 3 };
            values("--operation").for_each(|operation| self.add_acl(resource, pattern, principal, operation, true));
        }
    }

    pub fn deny_all(&self, user: &str) {
        [2, 3].into_iter().for_each(|kind| self.add_acl((kind, "*"), 3, &format!("User:{user}"), "All", false));
    }

    /// The rdkafka crate has no CreateAcls. The numbers are the protocol's.
    fn add_acl(&self, (kind, name): (u8, &str), pattern: u8, principal: &str, operation: &str, allows: bool) {
        let operations =
            ["All", "Read", "Write", "Create", "Delete", "Alter", "Describe", "", "DescribeConfigs", "AlterConfigs"];
        let operation = 2 + operations.iter().position(|known| *known == operation).unwrap() as u8;
        let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
        let head = [0, 30, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, kind];
        let verdict = [operation, 2 + u8::from(allows)];
        let request = [&head[..], &text(name), &[pattern], &text(principal), &text("*"), &verdict].concat();
        let (mut stream, mut reply) = (TcpStream::connect(&self.kafka.bootstrap).unwrap(), [0; 18]);
        stream.write_all(&[&(request.len() as u32).to_be_bytes(), &request[..]].concat()).unwrap();
        stream.read_exact(&mut reply).unwrap();
        assert_eq!(reply[16..], [0, 0], "the broker's error code");
    }
}

pub fn token(user: &str, lasts_seconds: i64) -> String {
    let claims = json!({ "sub": user, "exp": now() / 1_000 + lasts_seconds });
    [json!({ "alg": "none" }), claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()) + ".").concat()
}
