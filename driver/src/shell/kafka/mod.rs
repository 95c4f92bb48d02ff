//! The driver's requests to the Kafka clusters that a job reads.

mod leader;
mod lookup;
mod mirror;
mod poller;
mod request;
mod source;

pub(crate) use self::lookup::OffsetLookup;
pub(crate) use self::mirror::{GroupMirror, job_in_group, mirrored_batches};
pub(crate) use self::poller::OffsetPoller;
pub(crate) use self::source::{KafkaSource, SubscribedPartition, wait_for_data};
