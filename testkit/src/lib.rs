//! Real servers for Tranche's tests: Apache Kafka, PostgreSQL, Debezium, S3 and an Iceberg catalog, each on loopback.
//!
//! Everything here blocks, may be called inside a `tokio` test, and panics when it fails. Nothing that it starts
//! outlives the test process. It uses no other Tranche crate, so what it reads is an independent answer.

mod certificates;
mod debezium;
mod iceberg;
mod install;
mod kafka;
mod msk;
mod net;
mod postgres;
mod process;
mod s3;
mod wait;

pub use certificates::Certificates;
pub use debezium::Debezium;
pub use iceberg::Catalog;
pub use kafka::{
    Access, Kafka, KafkaOptions, Message, Producer, Properties, Record, Resource, Right, TokenIssuer, properties,
};
pub use msk::signed_by_aws;
pub use net::{HttpReply, free_address, free_port, http};
pub use nix::sys::signal::Signal;
pub use postgres::{Pooler, Postgres};
pub use process::{Process, Scratch, output_of};
pub use s3::S3;
pub use wait::{PATIENCE, wait_for, wait_for_some};

/// `prefix` and ten random hexadecimal digits: a name for a topic, a job or a table.
pub fn unique_name(prefix: &str) -> String {
    format!("{prefix}{}", &uuid::Uuid::new_v4().simple().to_string()[..10])
}
