//! Tranche's own Kafka client: connections, TLS, SASL, and which broker leads what.

mod address;
mod advertised;
mod answer;
mod client;
mod config;
mod connection;
mod errors;
mod fetch;
mod request;
mod sasl;
#[cfg(test)]
mod tests;
mod tls;

use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;

pub(crate) use self::address::Address;
pub(crate) use self::advertised::check_advertised;
pub(crate) use self::client::{Client, CoordinatorKind, Route};
pub(crate) use self::config::WireConfig;
pub(crate) use self::connection::{Connection, Pending};
pub(crate) use self::errors::{broker_error, check, is_unsupported};
pub(crate) use self::fetch::{Ask, Fetch};
pub(crate) use self::request::Request;

pub(crate) fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub(crate) fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}
