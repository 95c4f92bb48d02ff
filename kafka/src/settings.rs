//! Checks `[kafka]` against librdkafka's own table of properties. A value may be a secret, so none is ever shown.

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;
use tranche_common::job::{JobSpec, KafkaSettings};
use tranche_common::{Error, Result};

use crate::wire::{Address, is_checked_here};

const REFERENCE: &str = "https://github.com/confluentinc/librdkafka/blob/master/CONFIGURATION.md";

/// The names that a misspelling is compared with.
const USUAL: &[&str] = &[
    "acks",
    "aws.region",
    "batch.size",
    "bootstrap.servers",
    "client.id",
    "client.rack",
    "compression.type",
    "enable.ssl.certificate.verification",
    "fetch.max.bytes",
    "fetch.wait.max.ms",
    "isolation.level",
    "linger.ms",
    "max.partition.fetch.bytes",
    "message.max.bytes",
    "partitioner",
    "receive.message.max.bytes",
    "sasl.mechanism",
    "sasl.oauthbearer.client.id",
    "sasl.oauthbearer.client.secret",
    "sasl.oauthbearer.extensions",
    "sasl.oauthbearer.method",
    "sasl.oauthbearer.scope",
    "sasl.oauthbearer.token.endpoint.url",
    "sasl.oauthbearer.token.file",
    "sasl.password",
    "sasl.username",
    "security.protocol",
    "socket.timeout.ms",
    "ssl.ca.location",
    "ssl.ca.pem",
    "ssl.certificate.location",
    "ssl.certificate.pem",
    "ssl.endpoint.identification.algorithm",
    "ssl.key.location",
    "ssl.key.password",
    "ssl.key.pem",
    "transaction.timeout.ms",
];

/// Refuses any wrong property as [`crate::Cluster::new`] does, and also shows the line of the job file.
pub fn validate_job(spec: &JobSpec) -> Result<()> {
    spec.check_kafka_properties(validate_property)
}

pub(crate) fn validate(settings: &KafkaSettings) -> Result<()> {
    for (name, value) in &settings.0 {
        validate_property(name, value)?;
    }
    Address::parse_list(settings.bootstrap()).map(drop)
}

/// Refuses a property that librdkafka does not know, a value that it would not take, and a malformed address.
fn validate_property(name: &str, value: &str) -> Result<()> {
    if matches!(name, "bootstrap.servers" | "metadata.broker.list") && !value.is_empty() {
        Address::parse_list(value)?;
    }
    if let Some(instead) = instead_of_java(name) {
        return Err(Error::bad_job(format!("the Kafka property {name} belongs to the Java client")).remedy(instead));
    }
    if is_checked_here(name) {
        return Ok(());
    }
    match ClientConfig::new().set(name, value).create_native_config() {
        Ok(_) => Ok(()),
        Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => {
            let distances = USUAL.iter().map(|usual| (strsim::damerau_levenshtein(name, usual), usual));
            let remedy = match distances.min().filter(|(distance, _)| *distance <= 3) {
                Some((_, nearest)) => format!("did you mean {nearest}?"),
                None => format!("use librdkafka's property names: {REFERENCE}"),
            };
            Err(Error::bad_job(format!("unknown Kafka property {name}")).remedy(remedy))
        }
        Err(KafkaError::ClientConfig(_, why, ..)) if is_left_out_of_build(&why) => {
            Err(Error::bad_job(format!("this build of Tranche does not support the Kafka property {name}"))
                .remedy("build with `--features kerberos` for Kerberos, or `--features oidc` for OIDC"))
        }
        Err(_) => Err(Error::bad_job(format!("the Kafka property {name} has a value that it cannot take"))
            .remedy(allowed_values(name).map_or_else(|| format!("see {REFERENCE}"), |values| format!("use {values}")))),
    }
}

/// librdkafka gives a missing feature the same code as a bad value, so only the text tells the two apart.
fn is_left_out_of_build(why: &str) -> bool {
    why.contains("not supported in this build")
}

fn instead_of_java(name: &str) -> Option<&'static str> {
    match name {
        "sasl.jaas.config" => {
            Some("set sasl.username and sasl.password, or for OAuth the sasl.oauthbearer.* properties")
        }
        _ if name.ends_with("callback.handler.class") => Some("remove it: sasl.mechanism is enough"),
        "fetch.max.wait.ms" => Some("set fetch.wait.max.ms"),
        "max.request.size" => Some("set message.max.bytes"),
        _ if name.starts_with("ssl.truststore.") => Some("set ssl.ca.location to a PEM file"),
        "max.poll.records" => Some("set max_batch_records in [rate]"),
        _ if name.starts_with("schema.registry.") || name.starts_with("basic.auth.") => {
            Some("set url, username and password in [registry]")
        }
        _ if name.ends_with("serializer") => Some("set format in the source or sink"),
        _ => None,
    }
}

fn allowed_values(name: &str) -> Option<&'static str> {
    match name {
        "security.protocol" => Some("plaintext, ssl, sasl_plaintext or sasl_ssl"),
        "isolation.level" => Some("read_committed or read_uncommitted"),
        "compression.type" | "compression.codec" => Some("none, gzip, snappy, lz4 or zstd"),
        "ssl.endpoint.identification.algorithm" => Some("https or none"),
        _ => None,
    }
}

#[cfg(test)]
mod tests;
