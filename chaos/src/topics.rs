//! The topics that chaos makes, and nothing else in Kafka.

use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::{Client, DefaultClientContext};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::{ClientConfig, ClientContext};
use tranche_common::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(30);
const ONE_TRY: Duration = Duration::from_secs(5);

pub(super) struct Topics {
    admin: AdminClient<DefaultClientContext>,
    bootstrap: String,
    made: Vec<String>,
}

pub(super) fn client_config(bootstrap: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", bootstrap).set("client.id", "tranche-chaos");
    config
}

/// Asks again while the partition's leader moves.
pub(super) fn end_offset(client: &Client<impl ClientContext>, topic: &str, partition: i32) -> KafkaResult<i64> {
    with_retries(|| client.fetch_watermarks(topic, partition, ONE_TRY)).map(|(_, end)| end)
}

fn with_retries<T>(ask: impl Fn() -> KafkaResult<T>) -> KafkaResult<T> {
    let give_up = Instant::now() + 2 * TIMEOUT;
    loop {
        match ask() {
            Err(_) if Instant::now() < give_up => std::thread::sleep(Duration::from_millis(200)),
            answer => return answer,
        }
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT / 2))
}

impl Topics {
    pub fn new(bootstrap: &str) -> Result<Self> {
        let admin = client_config(bootstrap).create().map_err(|error| Error::bad_job(error).context("--bootstrap"))?;
        Ok(Self { admin, bootstrap: bootstrap.to_owned(), made: Vec::new() })
    }

    pub async fn create(&mut self, name: &str, partitions: i32) -> Result<()> {
        let refuse = |why: String| Error::fatal(format!("cannot create the topic {name} at {}: {why}", self.bootstrap));
        let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(-1));
        let results = self.admin.create_topics([&topic], &options()).await.map_err(|error| {
            refuse(error.to_string()).remedy("check that --bootstrap names a broker that needs no TLS or SASL")
        })?;
        if let Some((_, code)) = results.into_iter().find_map(Result::err) {
            return Err(refuse(code.to_string()).remedy("use a cluster on which this client may create topics"));
        }
        self.made.push(name.to_owned());
        self.wait_for_leaders(name, partitions).map_err(|error| refuse(error.to_string()))
    }

    /// The controller answers before the brokers know of a topic, and a job stops if it misses one.
    fn wait_for_leaders(&self, topic: &str, partitions: i32) -> KafkaResult<()> {
        with_retries(|| {
            // A librdkafka client that knows one topic goes on taking another for unknown, so each try has its own.
            let client: BaseConsumer = client_config(&self.bootstrap).create()?;
            (0..partitions).try_for_each(|partition| client.fetch_watermarks(topic, partition, ONE_TRY).map(drop))
        })
    }

    /// Deletes what was created here, and the marker topic and the group of the job `name`.
    pub async fn delete_all(&self, name: &str) -> Result<()> {
        if self.made.is_empty() {
            return Ok(());
        }
        let markers = [format!("_tranche-{name}"), format!("_tranche-{name}-output-kafka")];
        let topics: Vec<&str> = self.made.iter().chain(&markers).map(String::as_str).collect();
        let failed = |why: String| Error::fatal(format!("cannot delete the topics {}: {why}", topics.join(", ")));
        let results = self.admin.delete_topics(&topics, &options()).await.map_err(|error| failed(error.to_string()))?;
        // A job need not have made markers or a group.
        let _ = self.admin.delete_groups(&[name], &options()).await;
        match results.into_iter().filter_map(Result::err).find(|(topic, _)| !markers.contains(topic)) {
            Some((_, code)) => Err(failed(code.to_string())),
            None => Ok(()),
        }
    }
}
