//! A broker inside the process, for the demo.

use std::sync::mpsc;
use std::time::Duration;

use futures::future::try_join_all;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{FutureProducer, FutureRecord};
use tranche_common::job::KafkaSettings;
use tranche_common::{Error, Result};

use crate::native::{self, DropInBackground, ErrorContext};

/// librdkafka's mock cluster, on loopback, until dropped. The mock keeps only the last 5 MiB of a partition, has no
/// real transactions, and takes no admin calls.
pub struct EmbeddedBroker {
    bootstrap: String,
    producer: DropInBackground<FutureProducer<ErrorContext>>,
    /// The mock cannot move between threads, so one thread holds it until this channel closes.
    _alive: mpsc::Sender<()>,
}

impl EmbeddedBroker {
    /// Starts one broker with these topics, each given with its number of partitions.
    pub fn start(topics: &[(&str, i32)]) -> Result<Self> {
        let topics: Vec<_> = topics.iter().map(|(name, partitions)| (name.to_string(), *partitions)).collect();
        let (alive, dropped) = mpsc::channel();
        let (report, started) = mpsc::channel();
        let serve = move || {
            let mock = MockCluster::new(1).and_then(|mock| {
                topics.iter().try_for_each(|(name, partitions)| mock.create_topic(name, *partitions, 1))?;
                Ok(mock)
            });
            let _ = report.send(mock.as_ref().map(MockCluster::bootstrap_servers).map_err(Clone::clone));
            let _ = dropped.recv();
        };
        std::thread::Builder::new().name("embedded-broker".into()).spawn(serve).map_err(cannot_start)?;
        let bootstrap = started.recv().map_err(cannot_start)?.map_err(cannot_start)?;
        let defaults = [("enable.idempotence", "true"), ("message.timeout.ms", "30000")];
        let config = native::client_config(&KafkaSettings::for_bootstrap(&bootstrap), &defaults);
        let producer = DropInBackground::new(native::create(&config, ErrorContext::default())?);
        Ok(Self { bootstrap, producer, _alive: alive })
    }

    pub fn bootstrap(&self) -> &str {
        &self.bootstrap
    }

    /// Appends each value to its partition, in order, and waits until the broker has them all.
    pub async fn feed<V: AsRef<[u8]>>(&self, topic: &str, values: &[(i32, V)]) -> Result<()> {
        let sends = values.iter().map(|(partition, value)| {
            let record = FutureRecord::<(), [u8]>::to(topic).partition(*partition).payload(value.as_ref());
            self.producer.send(record, Duration::from_secs(30))
        });
        let sends: Vec<_> = sends.collect();
        let sent = try_join_all(sends).await;
        sent.map(drop).map_err(|(error, _)| Error::fatal(format!("cannot feed the embedded broker: {error}")))
    }
}

fn cannot_start(error: impl std::fmt::Display) -> Error {
    Error::fatal(format!("cannot start the embedded broker: {error}"))
        .remedy("check that this process may listen on 127.0.0.1")
}
