//! Reading `[from, until)`. A range ends when the fetch position reaches `until`: gaps from compaction, transaction
//! markers and aborted records are normal, and a time-out never means the end.

mod consumer;
mod cursor;
mod direct;
mod events;
mod fetch_limit;
mod followers;
mod librdkafka;
mod loss;
mod partition;
mod reader;
mod silence;
mod sizing;

pub(crate) use self::direct::DirectReader;
pub(crate) use self::librdkafka::RdkafkaReader;
pub use self::reader::RangeReader;
