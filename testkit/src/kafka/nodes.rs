//! The Java processes of one cluster.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nix::sys::signal::Signal;

use super::java::java;
use super::options::{KafkaOptions, Properties, properties};
use super::security::Security;
use crate::process::{assert_alive, log_to};
use crate::{Process, Scratch, free_address, free_port, output_of, wait_for};

const CLUSTER_ID: &str = "dHJhbmNoZS10ZXN0cy0wMQ";
const SEPARATE_CONTROLLER: i32 = 100;

/// One broker is its own controller. Several have a separate one, so that any of them may be killed.
pub(super) struct Nodes {
    running: Mutex<BTreeMap<i32, Process>>,
    pub brokers: BTreeMap<i32, String>,
    pub security: Option<Security>,
    controller: i32,
    quorum: String,
    folder: Scratch,
}

impl Nodes {
    pub fn start(options: &KafkaOptions) -> Self {
        assert!(!options.is_secured || options.hosts.len() == 1, "a secured cluster has one broker");
        let nodes = Self {
            running: Mutex::default(),
            brokers: (1..).zip(&options.hosts).map(|(id, host)| (id, format!("{host}:{}", free_port()))).collect(),
            security: options.is_secured.then(Security::new),
            controller: if options.hosts.len() == 1 { 1 } else { SEPARATE_CONTROLLER },
            quorum: free_address(),
            folder: Scratch::new("kafka"),
        };
        let mut ids: Vec<i32> = nodes.brokers.keys().copied().chain([nodes.controller]).collect();
        ids.dedup();
        for &id in &ids {
            let mut settings = nodes.settings(id);
            settings.extend(options.settings.clone());
            let lines: String = settings.iter().map(|(key, value)| format!("{key}={value}\n")).collect();
            fs::write(nodes.file(id, "properties"), lines).expect("a broker's settings");
            nodes.format(id);
        }
        nodes.launch(&ids);
        nodes
    }

    /// Returns once each of the brokers among `ids` answers.
    pub fn launch(&self, ids: &[i32]) {
        for &id in ids {
            let mut command = java("kafka.Kafka", self.scratch());
            let keys = self.folder.join("keys.json");
            command.env(
                "JAVA_TOOL_OPTIONS",
                format!("-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls=file:{}", keys.display()),
            );
            log_to(command.arg(self.file(id, "properties")), &self.file(id, "log"));
            self.running().entry(id).or_insert_with(|| Process::spawn(&mut command));
        }
        for address in ids.iter().filter_map(|id| self.brokers.get(id)) {
            wait_for("Kafka to start", || {
                self.running().iter_mut().for_each(|(id, process)| assert_alive(process, &self.file(*id, "log")));
                ask_api_versions(address).is_ok()
            });
        }
    }

    pub fn kill(&self, id: i32) {
        self.running().remove(&id).expect("a running broker");
    }

    pub fn signal(&self, id: i32, signal: Signal) {
        self.running()[&id].signal(signal);
    }

    pub fn scratch(&self) -> &Path {
        self.folder.path()
    }

    fn running(&self) -> MutexGuard<'_, BTreeMap<i32, Process>> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn file(&self, id: i32, extension: &str) -> PathBuf {
        self.folder.join(format!("{id}.{extension}"))
    }

    fn format(&self, id: i32) {
        if id == self.controller {
            let mut command = java("kafka.tools.StorageTool", self.scratch());
            command.args(["format", "--cluster-id", CLUSTER_ID, "--config"]).arg(self.file(id, "properties"));
            output_of(command.args(self.security.iter().flat_map(|_| Security::format_arguments())));
        } else {
            // This file is all that a plain broker needs of the tool, and it spares the start of a JVM.
            let identity = format!("version=1\ncluster.id={CLUSTER_ID}\nnode.id={id}\n");
            fs::create_dir(self.file(id, "data")).expect("a broker's folder");
            fs::write(self.file(id, "data").join("meta.properties"), identity).expect("a broker's identity");
        }
    }

    fn settings(&self, id: i32) -> Properties {
        let open = self.brokers.get(&id).map(|address| format!("PLAINTEXT://{address}"));
        let controller = format!("CONTROLLER://{}", self.quorum);
        let (roles, listeners) = match &open {
            Some(open) if id == self.controller => ("broker,controller", format!("{open},{controller}")),
            Some(open) => ("broker", open.clone()),
            None => ("controller", controller.clone()),
        };
        let copies = self.brokers.len().min(3);
        let mut settings = properties(&[
            ("node.id", &id.to_string()),
            ("process.roles", roles),
            ("listeners", &listeners),
            ("controller.listener.names", "CONTROLLER"),
            ("controller.quorum.voters", &format!("{}@{}", self.controller, self.quorum)),
            ("log.dirs", &self.file(id, "data").display().to_string()),
            ("broker.rack", &format!("r{id}")),
            ("auto.create.topics.enable", "false"),
            ("auto.leader.rebalance.enable", "false"),
            ("default.replication.factor", &copies.to_string()),
            ("offsets.topic.replication.factor", &copies.to_string()),
            ("offsets.topic.num.partitions", "3"),
            ("transaction.state.log.replication.factor", &copies.to_string()),
            ("transaction.state.log.min.isr", &copies.min(2).to_string()),
            ("transaction.state.log.num.partitions", "3"),
            ("transaction.abort.timed.out.transaction.cleanup.interval.ms", "500"),
            ("group.initial.rebalance.delay.ms", "0"),
            ("broker.heartbeat.interval.ms", "500"),
            // A lone broker has nobody to hand over to, so a stall must not cost it its partitions.
            ("broker.session.timeout.ms", if copies == 1 { "120000" } else { "4000" }),
            ("log.retention.ms", "-1"),
            ("log.cleaner.backoff.ms", "500"),
            ("log.cleaner.dedupe.buffer.size", "16777216"),
            ("num.network.threads", "2"),
            ("num.io.threads", "4"),
        ]);
        if let (Some(security), Some(open)) = (&self.security, &open) {
            settings.extend(security.broker_settings(open, &controller, self.scratch()));
        }
        settings
    }
}

/// A broker opens its port some time before it serves requests.
fn ask_api_versions(address: &str) -> io::Result<()> {
    // Length 10, API 18, version 0, correlation id 1, no client id.
    const REQUEST: [u8; 14] = [0, 0, 0, 10, 0, 18, 0, 0, 0, 0, 0, 1, 0xff, 0xff];
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(2)))?;
    stream.write_all(&REQUEST)?;
    stream.read_exact(&mut [0; 4])
}
