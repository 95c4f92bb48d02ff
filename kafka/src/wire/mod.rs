//! Tranche's own Kafka client: connections, TLS, SASL, and which broker leads what.

mod address;
mod advertised;
mod client;
mod config;
mod connection;
mod errors;
mod fetch;
mod request;
mod response;
mod sasl;
mod socket;
#[cfg(test)]
mod tests;
mod text;
mod tls;

pub(crate) use self::address::Address;
pub(crate) use self::advertised::check_advertised;
pub(crate) use self::client::{Client, CoordinatorKind, Route};
pub(crate) use self::config::WireConfig;
pub(crate) use self::connection::{Connection, Pending};
pub(crate) use self::errors::{RequestError, broker_error, check, is_unreachable};
pub(crate) use self::fetch::{Fetch, PartitionFetch, fetch_error};
pub(crate) use self::request::Request;
pub(crate) use self::sasl::{OWN_PROPERTIES, is_checked_here, librdkafka_lacks};
pub(crate) use self::text::{text, topic_name};
