//! Real Apache Kafka, and librdkafka as an independent client of it.

mod admin;
pub(crate) mod java;
mod nodes;
mod options;
mod producer;
mod reading;
mod rights;
mod security;
mod tokens;

use std::collections::BTreeMap;
use std::env;
use std::process::Command;
use std::sync::{LazyLock, OnceLock};

use nix::sys::signal::Signal;
use rdkafka::ClientConfig;
use rdkafka::admin::AdminClient;
use rdkafka::client::DefaultClientContext;

use self::nodes::Nodes;
pub use self::options::{KafkaOptions, Properties, properties};
pub use self::producer::{Producer, Record};
pub use self::reading::Message;
pub use self::rights::{Resource, Right};
pub use self::security::Access;
use self::security::Security;
pub use self::tokens::TokenIssuer;
use crate::{Certificates, wait_for};

pub struct Kafka {
    admin: OnceLock<AdminClient<DefaultClientContext>>,
    bootstrap: String,
    /// Absent for a cluster that someone else runs.
    nodes: Option<Nodes>,
}

impl Kafka {
    /// The SASL user of [`Self::secured`].
    pub const USER: &str = "alice";
    /// A second user of SASL PLAIN, with the same password and only the rights that [`Self::grant`] gives.
    pub const GUEST: &str = "guest";
    pub const PASSWORD: &str = "kafka-s3cr3t-word";

    /// One broker for the whole test process, which no test may kill or pause. If `TRANCHE_TEST_KAFKA` holds the
    /// address of a running broker, that one is used.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Kafka> = LazyLock::new(|| match env::var("TRANCHE_TEST_KAFKA") {
            Ok(bootstrap) if !bootstrap.is_empty() => Kafka { admin: OnceLock::new(), bootstrap, nodes: None },
            _ => Kafka::start(KafkaOptions::default()),
        });
        &SHARED
    }

    /// One broker for the whole test process, with a listener for each [`Access`]. The methods of this type use its
    /// open listener.
    pub fn secured() -> &'static Self {
        static SECURED: LazyLock<Kafka> =
            LazyLock::new(|| Kafka::start(KafkaOptions { is_secured: true, ..KafkaOptions::default() }));
        &SECURED
    }

    /// A new cluster whose broker N, of 1 to 3, is on host `127.0.0.1N`. Topics have three copies.
    pub fn three() -> Self {
        let hosts = (1..=3).map(|broker| format!("127.0.0.1{broker}")).collect();
        Self::start(KafkaOptions { hosts, ..KafkaOptions::default() })
    }

    /// A new cluster, which ends when it is dropped.
    pub fn start(options: KafkaOptions) -> Self {
        let nodes = Nodes::start(&options);
        let bootstrap = nodes.brokers.values().cloned().collect::<Vec<_>>().join(",");
        let kafka = Self { admin: OnceLock::new(), bootstrap, nodes: Some(nodes) };
        wait_for("every broker to join", || kafka.live_brokers().len() == options.hosts.len());
        kafka
    }

    pub fn bootstrap(&self) -> &str {
        &self.bootstrap
    }

    /// Each broker's id and `host:port`.
    pub fn brokers(&self) -> &BTreeMap<i32, String> {
        &self.nodes().brokers
    }

    /// What a client needs to get into [`Self::secured`] that way, `bootstrap.servers` included.
    pub fn client_settings(&self, access: Access) -> Properties {
        self.security().client_settings(access)
    }

    pub fn certificates(&self) -> &Certificates {
        &self.security().certificates
    }

    /// Whose tokens [`Self::secured`] takes.
    pub fn issuer(&self) -> &TokenIssuer {
        &self.security().issuer
    }

    /// A bootstrap address of [`Self::secured`] that answers, and the dead address that it advertises for broker 1.
    pub fn misadvertised(&self) -> (&str, &str) {
        (&self.security().misadvertised, &self.security().nowhere)
    }

    /// Settings for any librdkafka client of this cluster.
    pub fn client_config(&self, overrides: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.bootstrap).set("reconnect.backoff.max.ms", "500");
        for &(key, value) in overrides {
            config.set(key, value);
        }
        config
    }

    /// One of Kafka's own Java tools, such as `org.apache.kafka.tools.ConsoleProducer`, aimed at this cluster.
    pub fn java_tool(&self, class: &str) -> Command {
        let scratch = self.nodes.as_ref().map_or_else(env::temp_dir, |nodes| nodes.scratch().to_owned());
        let mut command = java::java(class, &scratch);
        command.args(["--bootstrap-server", &self.bootstrap]);
        command
    }

    pub fn kill_broker(&self, id: i32) {
        self.nodes().kill(id);
    }

    /// Starts a killed broker again, on its old address and data, and returns once it answers.
    pub fn start_broker(&self, id: i32) {
        self.nodes().launch(&[id]);
    }

    /// Freezes a broker: its connections stay open, and nothing answers on them.
    pub fn pause_broker(&self, id: i32) {
        self.nodes().signal(id, Signal::SIGSTOP);
    }

    pub fn resume_broker(&self, id: i32) {
        self.nodes().signal(id, Signal::SIGCONT);
    }

    fn nodes(&self) -> &Nodes {
        self.nodes.as_ref().expect("this needs a cluster that the test started, not the one in TRANCHE_TEST_KAFKA")
    }

    fn security(&self) -> &Security {
        self.nodes().security.as_ref().expect("this needs Kafka::secured()")
    }
}
