//! Everything that is asked of brokers but records, through our own client or through librdkafka.

mod admin;
mod direct;
mod group;
mod interface;
mod librdkafka;
mod waiting;

pub(crate) use self::admin::broker_config;
pub(crate) use self::direct::DirectLookup;
pub(crate) use self::interface::Lookup;
pub(crate) use self::librdkafka::RdkafkaLookup;
