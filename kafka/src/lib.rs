//! All that speaks to Kafka's brokers. Start at [`Cluster`].

mod batch;
mod chunk;
mod cluster;
mod embedded;
mod lookup;
mod metadata;
mod native;
pub mod produce;
mod properties;
mod read;
mod settings;
mod varint;
mod wire;

pub use chunk::{Chunk, Header, Headers, Record, Span};
pub use cluster::Cluster;
pub use embedded::EmbeddedBroker;
pub use metadata::{
    Broker, FoundOffset, GroupOffset, Leadership, Metadata, NewTopic, OffsetQuery, OpenTransaction, Topic,
    TopicPartition,
};
pub use read::RangeReader;
pub use settings::validate_job;
