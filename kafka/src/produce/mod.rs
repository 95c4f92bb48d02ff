//! Writing records: two producers behind one trait, and the topic that holds markers.

mod direct;
mod errors;
mod librdkafka;
mod markers;
mod options;
mod partitioner;
mod patience;
mod records;
mod topics;

use std::time::Duration;

use async_trait::async_trait;
use tranche_common::Result;

use self::direct::DirectProducer;
use self::librdkafka::RdkafkaProducer;
pub use self::markers::MarkerTopic;
pub use self::options::{Codec, ProducerOptions};
pub use self::partitioner::Partitioner;
pub use self::records::{Record, Records};
pub use self::topics::{OutputTopic, OutputTopics};
use crate::Cluster;

const ABORT_TIMEOUT: Duration = Duration::from_secs(2);

/// An idempotent producer: `begin`, any number of `send`s, then `commit` or `abort`.
///
/// It rides out a leader that moves. An error is `Fenced` if another producer has taken the transactional id, an
/// `Outage` if the brokers stayed away for the whole delivery time-out, and `Fatal` if someone must act. After an error,
/// or a call that was cancelled, only `abort` may be called.
#[async_trait]
pub trait Producer: Send {
    fn begin(&mut self) -> Result<()>;

    /// Each partition's records are stored in the order given. It waits while its buffer is full.
    async fn send(&mut self, records: &Records) -> Result<()>;

    /// Returns once every in-sync replica has every record.
    async fn flush(&mut self) -> Result<()>;

    /// Flushes, and commits the transaction if there is one.
    async fn commit(&mut self) -> Result<()>;

    /// Ends the transaction if that takes no more than a moment. If not, the id's next holder ends it.
    async fn abort(&mut self);

    /// False after any disconnect or time-out, even if the commit succeeded: a request that was only delayed could
    /// end the next transaction.
    fn is_reusable(&self) -> bool;
}

/// With a transactional id, this shuts out the id's earlier holders and completes their last transaction.
pub async fn open(
    cluster: &Cluster,
    options: &ProducerOptions,
    transactional_id: Option<&str>,
) -> Result<Box<dyn Producer>> {
    Ok(match cluster.direct() {
        Some(client) => Box::new(DirectProducer::open(client, options, transactional_id).await?),
        None => Box::new(RdkafkaProducer::open(cluster.settings(), options, transactional_id).await?),
    })
}
