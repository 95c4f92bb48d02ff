//! Writing records: two producers behind one trait, and the topic that holds markers.

mod direct;
mod errors;
mod librdkafka;
mod markers;
mod options;
mod partitioner;
mod producer;
mod records;
mod retry;
mod topics;

use tranche_common::Result;

use self::direct::DirectProducer;
use self::librdkafka::RdkafkaProducer;
pub use self::markers::MarkerTopic;
pub use self::options::{Codec, ProducerOptions};
pub use self::partitioner::Partitioner;
pub use self::producer::Producer;
pub use self::records::{Record, Records};
pub use self::topics::{OutputTopic, OutputTopics};
use crate::Cluster;

/// With a transactional id, opening shuts out the id's earlier holders and completes their last transaction.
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
